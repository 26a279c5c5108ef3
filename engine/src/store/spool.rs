//! Rows kept on disk until their output has them for good.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use flumen_codecs::Block;
use serde::{Deserialize, Serialize};

use super::disk::{self, PRIVATE};
use super::error::At;
use super::{Error, Result};

const CHUNK: u64 = 256 << 10;
/// How many files may wait for a checkpoint to sync them.
const MAX_UNSYNCED: usize = 64;

/// Numbered files with one extension, called segments, in an output's working directory.
#[derive(Debug)]
pub(super) struct Spool {
    directory: PathBuf,
    extension: &'static str,
    end: End,
    file: Option<File>,
    unsynced: Vec<File>,
}

/// How far a spool has been written.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct End {
    /// The segment that rows are added to.
    pub(super) segment: u64,
    pub(super) len: u64,
}

impl Spool {
    /// Opens a spool, and drops all that it got after `end`.
    pub(super) fn open(directory: &Path, extension: &'static str, end: End) -> Result<Self> {
        let spool =
            Self { directory: directory.to_owned(), extension, end, file: None, unsynced: Vec::new() };
        let first_dropped = end.segment + u64::from(end.len > 0);
        for name in disk::list(directory)? {
            let number =
                name.strip_suffix(extension).and_then(|stem| stem.strip_suffix('.')?.parse::<u64>().ok());
            if number.is_some_and(|number| number >= first_dropped) {
                disk::remove(&directory.join(name))?;
            }
        }
        if end.len > 0 {
            let file = disk::open(&spool.require(end.segment)?, PRIVATE)?;
            if file.metadata()?.len() < end.len {
                return Err(spool.missing());
            }
            file.set_len(end.len)?;
        }
        Ok(spool)
    }

    pub(super) fn end(&self) -> End {
        self.end
    }

    /// Adds to the last segment.
    pub(super) fn append(&mut self, rows: &[u8]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut file = self.file.take().map_or_else(|| self.create(), Ok)?;
        file.write_all(rows).at(&self.directory)?;
        self.end.len += rows.len() as u64;
        self.file = Some(file);
        Ok(())
    }

    /// Opens the last segment, and has the next checkpoint sync it.
    fn create(&mut self) -> Result<File> {
        if self.unsynced.len() >= MAX_UNSYNCED {
            self.unsynced.drain(..).try_for_each(|file| file.sync_data()).at(&self.directory)?;
        }
        disk::private_directory(&self.directory)?;
        let file = disk::open(&self.path(self.end.segment), PRIVATE)?;
        self.unsynced.push(file.try_clone()?);
        Ok(file)
    }

    /// Ends the last segment.
    pub(super) fn rotate(&mut self) {
        (self.end, self.file) = (End { segment: self.end.segment + 1, len: 0 }, None);
    }

    /// The handles to sync so that everything written, and the names that lead to it, are durable.
    pub(super) fn handles(&mut self) -> Result<Vec<File>> {
        self.file = None;
        if !self.unsynced.is_empty() {
            self.unsynced.extend([File::open(&self.directory)?, disk::directory_of(&self.directory)?]);
        }
        Ok(std::mem::take(&mut self.unsynced))
    }

    /// The path of a file that the checkpoint needs.
    pub(super) fn require(&self, segment: u64) -> Result<PathBuf> {
        Some(self.path(segment)).filter(|path| path.exists()).ok_or_else(|| self.missing())
    }

    /// Visits the rows of a segment of NDJSON.
    pub(super) fn read(&self, segment: u64, visit: &mut dyn FnMut(&Block) -> Result<()>) -> Result<()> {
        let file = File::open(self.require(segment)?).at(&self.directory)?;
        let mut text = Vec::new();
        loop {
            let searched = text.len();
            text.reserve(CHUNK as usize);
            if (&file).take(CHUNK).read_to_end(&mut text).at(&self.directory)? == 0 {
                return if text.is_empty() { Ok(()) } else { Err(self.missing()) };
            }
            if let Some(last) = memchr::memrchr(b'\n', &text[searched..]) {
                let rest = text.split_off(searched + last + 1);
                let rows = Bytes::from(std::mem::replace(&mut text, rest));
                let count = memchr::memchr_iter(b'\n', &rows).count();
                visit(&Block::new(rows, count))?;
            }
        }
    }

    pub(super) fn remove(&self, segment: u64) -> Result<()> {
        disk::remove(&self.path(segment))
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.directory.join(format!("{segment}.{}", self.extension))
    }

    fn missing(&self) -> Error {
        Error::stale(format_args!(
            "rows that the checkpoint covers are missing from {}",
            self.directory.display()
        ))
    }
}
