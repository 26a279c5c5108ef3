//! Parquet outputs.
//!
//! Rows are parsed into the columns of a row group as they come, and also kept as they are until the group is full.
//! If one does not fit, the columns are widened and the group is parsed again. A full group is compressed on another
//! thread into a piece. A checkpoint covers the pieces, and spools the rows of the open group, so where a group ends
//! depends on the rows alone. At the end the pieces are copied into one file; columns that were added or
//! widened since are encoded again.

mod column;
mod piece;
mod schema;
mod shred;

use std::fs::File;
use std::io::Write;
use std::thread::{self, JoinHandle};

use flumen_codecs::Block;
use parquet::errors::ParquetError;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::schema::{Fields, MAX_DEPTH};
use self::shred::Group;
use super::disk::Extent;
use super::file::publish::{Partial, Plan};
use super::file::{self, Device};
use super::sink::{self, Opening, Prepared, Sink};
use super::spool::{End, Spool};
use super::{Error, OutputSettings, Result, columns};

/// The bytes of JSON in a row group. Tests make many groups from few rows.
const GROUP_BYTES: usize = if cfg!(test) { 4 << 10 } else { 32 << 20 };
const PIECE: &str = "parquet";

struct Parquet {
    settings: OutputSettings,
    /// `None` for a device or standard output.
    partial: Option<Partial>,
    plan: Option<Plan>,
    spool: Spool,
    fields: Fields,
    /// The rows of the open group, as NDJSON.
    rows: Vec<u8>,
    /// The same in columns. `None` once a row did not fit.
    group: Option<Group>,
    compressing: Option<JoinHandle<Result<()>>>,
    /// The spooled rows before this segment have been removed.
    cleared: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Mark {
    fields: Fields,
    /// There is a piece for each segment before this.
    end: End,
    plan: Option<Plan>,
}

pub(super) fn open(opening: Opening) -> Result<Box<dyn Sink>> {
    let settings = opening.settings.clone();
    if settings.compression.is_some() {
        return Err(Error::new("Parquet is compressed already; leave `.gz` or `.zst` off its `path`"));
    }
    let partial =
        file::regular_file(&settings.target).map(|path| Partial::open(path, &settings)).transpose()?;
    let Mark { mut fields, end, plan } = opening.resumed()?.unwrap_or_default();
    settings.columns.iter().for_each(|name| fields.add(name, &settings));
    let spool = Spool::open(opening.work, end)?;
    let (mut rows, group) = (Vec::new(), None);
    match partial.as_ref().zip(plan.as_ref()) {
        Some((partial, plan)) => partial.check(plan)?,
        None => (0..end.segment).try_for_each(|segment| spool.require(segment, PIECE).map(drop))?,
    }
    if end.len > 0 {
        spool.read(end.segment, &mut |block| Ok(rows.write_all(block.bytes())?))?;
    }
    Ok(Box::new(Parquet {
        settings,
        partial,
        plan,
        spool,
        fields,
        rows,
        group,
        compressing: None,
        cleared: 0,
    }))
}

impl Parquet {
    fn end_group(&mut self) -> Result<()> {
        let group = self.group.take().map_or_else(|| self.widen(), Ok)?;
        self.join()?;
        let (fields, file) = (self.fields.clone(), self.spool.create(PIECE)?);
        let compress = move || piece::write(group, &fields, file);
        self.compressing = Some(thread::Builder::new().name("parquet".into()).spawn(compress)?);
        self.spool.rotate();
        self.rows.clear();
        Ok(())
    }

    /// Widens the columns to fit the open group's rows, and parses them again.
    fn widen(&mut self) -> Result<Group> {
        let lines = || {
            memchr::memchr_iter(b'\n', &self.rows)
                .scan(0, |start, end| Some(&self.rows[std::mem::replace(start, end + 1)..end]))
        };
        self.fields.widen(lines(), &self.settings)?;
        if self.fields.nodes.is_empty() {
            columns::placeholders(&self.settings)
                .iter()
                .for_each(|name| self.fields.add(name, &self.settings));
        }
        let mut group = Group::new(&mut self.fields)?;
        if lines().all(|row| group.push(&mut self.fields, row).is_some()) {
            return Ok(group);
        }
        // Some object repeats a name.
        let (mut group, mut unique) = (Group::new(&mut self.fields)?, Vec::new());
        for row in lines() {
            unique.clear();
            shred::write_unique(&mut unique, row, MAX_DEPTH + 1);
            group.push(&mut self.fields, &unique).ok_or_else(|| {
                Error::new("a row's nested values are too large for columns; make them \"json\" in `types`")
            })?;
        }
        Ok(group)
    }

    fn join(&mut self) -> Result<()> {
        let joined = self.compressing.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn assemble(&mut self, out: impl Write + Send) -> Result<()> {
        if self.fields.nodes.is_empty() {
            self.widen()?;
        }
        let mut file = piece::writer(out, self.fields.lay_out()?.1)?;
        for segment in 0..self.spool.end().segment {
            piece::append(File::open(self.spool.require(segment, PIECE)?)?, &self.fields, &mut file)?;
        }
        Ok(file.close().map(drop)?)
    }
}

impl Sink for Parquet {
    fn write(&mut self, block: &Block) -> Result<()> {
        for row in block {
            if self.rows.is_empty() {
                self.group = Some(Group::new(&mut self.fields)?).filter(|group| !group.columns.is_empty());
            }
            self.rows.extend_from_slice(row);
            self.rows.push(b'\n');
            self.group.take_if(|group| group.push(&mut self.fields, row).is_none());
            if self.rows.len() >= GROUP_BYTES {
                self.end_group()?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self) -> Result<Prepared> {
        self.spool.append(self.rows.get(self.spool.end().len as usize..).unwrap_or_default())?;
        self.join()?;
        let files = match &self.partial {
            Some(partial) if self.plan.is_some() => partial.handles()?,
            _ => self.spool.handles()?,
        };
        Prepared::new(
            &Mark { fields: self.fields.clone(), end: self.spool.end(), plan: self.plan.clone() },
            files,
        )
    }

    fn commit(&mut self, mark: &Value) -> Result<()> {
        let covered = sink::read_mark::<End>(&mark["end"])?.segment;
        (std::mem::replace(&mut self.cleared, covered)..covered)
            .try_for_each(|segment| self.spool.remove(segment))
    }

    fn seal(&mut self) -> Result<()> {
        if !self.rows.is_empty() {
            self.end_group()?;
        }
        self.join()?;
        if let Some(partial) = self.partial.as_ref().filter(|_| self.plan.is_none()) {
            let file = partial.file.try_clone()?;
            file.set_len(0)?;
            self.assemble(&file)?;
            self.plan = Some(Plan::Rename { rewritten: false, content: Extent::of(&file)? });
        }
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        match self.partial.as_ref().zip(self.plan.as_ref()) {
            Some((partial, plan)) => partial.publish(plan),
            None => self.assemble(Device::open(&self.settings.target)?),
        }
    }

    fn close(&mut self, complete: bool) -> Result<()> {
        self.join()?;
        self.partial.iter().try_for_each(|partial| partial.close(complete))
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => {
                cause.downcast::<std::io::Error>().map_or_else(Error::new, |io| (*io).into())
            }
            other => Error::new(other),
        }
    }
}
