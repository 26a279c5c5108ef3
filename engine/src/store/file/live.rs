//! A text file that a followed feed appends to as its rows come.
//!
//! The rows up to the last checkpoint stay whether or not the run is continued, because its bookmarks moved with
//! them. Those after it are cut off when the file is next opened.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use flumen_codecs::Block;
use serde::{Deserialize, Serialize};

use super::encoder::Encoder;
use super::publish;
use super::stream::{self, Stream};
use crate::store::disk::{self, Extent};
use crate::store::sink::{self, Effort, Opening, Prepared, Sink};
use crate::store::{Error, OutputSettings, Result};

pub(super) struct Live {
    path: PathBuf,
    settings: OutputSettings,
    encoder: Encoder,
    out: Stream<File>,
    /// The names in the file's CSV header.
    header: Vec<String>,
    /// How many CSV records the file had before this encoder's.
    earlier: u64,
    synced: u64,
    at_rest: bool,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    extent: Extent,
    /// With `records`, finds the place again in a CSV file that was widened since.
    header: Vec<String>,
    records: u64,
    /// Tells an empty file from any other, which its extent cannot.
    inode: u64,
    /// The run wrote nothing after it, so whatever follows is somebody else's.
    at_rest: bool,
}

impl Live {
    pub(super) fn open(path: PathBuf, opening: Opening) -> Result<Self> {
        let settings = opening.settings.clone();
        let file = publish::lock(&path, super::mode(&path, &settings))?;
        let (now, inode) = (Extent::of(&file)?, file.metadata()?.ino());
        let mark = opening.mark.and_then(|mark| sink::read_mark::<Mark>(mark).ok());
        let mark = mark.filter(|mark| !mark.at_rest || mark.extent == now);
        let mut known = None;
        if let Some(mark) = &mark
            && (mark.extent.len > 0 || mark.inode == inode)
            && mark.extent.starts(&file)?
        {
            file.set_len(mark.extent.len)?;
            known = Some(mark.records);
        }
        let encoder = Encoder::new(&settings, Some(&file))?;
        let header = encoder.header_of(&file)?;
        let out = Stream::new(file, settings.compression);
        let mut live = Self {
            path,
            settings,
            encoder,
            out,
            header,
            earlier: known.unwrap_or(0),
            synced: 0,
            at_rest: false,
        };
        if known.is_none() {
            live.adopt(mark)?;
        }
        Ok(live)
    }

    /// Takes over a file that no checkpoint describes: a new one, the user's, or one widened after `mark`.
    fn adopt(&mut self, mark: Option<Mark>) -> Result<()> {
        let widened =
            |mark: &Mark| self.header.len() > mark.header.len() && self.header.starts_with(&mark.header);
        if let Some(mark) = mark.filter(widened) {
            self.earlier = self.widen(mark.records)?;
            return Ok(());
        }
        let mut file = &self.out.target;
        file.write_all(&stream::missing_newline(file, self.settings.compression)?)?;
        self.earlier = self.encoder.records_of(file)?;
        Ok(())
    }

    /// Replaces the file by one with the present header and its first `records` records.
    fn widen(&mut self, records: u64) -> Result<u64> {
        self.out.end_member()?;
        let draft = disk::suffixed(&self.path, ".partial");
        let wide = publish::lock(&draft, super::mode(&self.path, &self.settings))?;
        wide.set_len(0)?;
        let records = self.encoder.widen(&[(&self.out.target, None)], records, &wide)?;
        wide.sync_data()?;
        disk::rename(&draft, &self.path)?;
        self.header = self.encoder.header_of(&wide)?;
        (self.out.target, self.synced) = (wide, 0);
        Ok(records)
    }
}

impl Sink for Live {
    fn write(&mut self, block: &Block) -> Result<()> {
        self.encoder.encode(block)?;
        if self.encoder.width() > self.header.len() {
            self.widen(u64::MAX)?;
        }
        self.out.write_all(self.encoder.text(block))?;
        Ok(self.out.flush()?)
    }

    fn prepare(&mut self) -> Result<Prepared> {
        self.out.end_member()?;
        let about = self.out.target.metadata()?;
        if about.nlink() == 0 {
            return Err(Error::new(
                "it was removed or replaced during the run; run the job again to continue",
            ));
        }
        let extent = Extent::of(&self.out.target)?;
        let mut files = Vec::new();
        if std::mem::replace(&mut self.synced, extent.len) != extent.len {
            files = vec![self.out.target.try_clone()?, disk::directory_of(&self.path)?];
        }
        let (records, inode) = (self.earlier + self.encoder.rows, about.ino());
        Prepared::new(
            &Mark { extent, header: self.header.clone(), records, inode, at_rest: self.at_rest },
            files,
        )
    }

    fn rest(&mut self) {
        self.at_rest = true;
    }

    fn seal(&mut self) -> Result<()> {
        self.rest();
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    fn close(&mut self, _complete: bool) -> Result<()> {
        self.out.end_member()?;
        if self.settings.rejects && self.out.target.metadata()?.len() == 0 {
            disk::remove(&self.path)?;
        }
        Ok(())
    }

    fn effort(&self) -> Effort {
        Effort::Works
    }

    fn formulas_guarded(&self) -> u64 {
        self.encoder.formulas_guarded()
    }
}
