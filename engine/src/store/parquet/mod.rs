//! Parquet outputs.
//!
//! Rows are parsed into the columns of a row group as they come, and also kept as they are until the group is full.
//! If one does not fit, the columns are widened and the group is parsed again. Its pages are compressed on another
//! thread, and a full group is a piece. A checkpoint covers the pieces, and spools the rows of the open group, so where a group ends
//! depends on the rows alone. At the end the pieces are copied into one file; columns that were added or
//! widened since are encoded again.

mod chunk;
mod column;
mod dictionary;
mod piece;
mod schema;
mod shred;
mod statistics;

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
use super::sink::{self, Effort, Opening, Prepared, Sink};
use super::spool::{End, Spool};
use super::{Error, OutputSettings, Result, columns};

/// The bytes of JSON in a row group. Tests make many groups from few rows.
const GROUP_BYTES: usize = if cfg!(test) { 4 << 10 } else { 64 << 20 };
/// Columns are mostly found in the first rows. While a group is young, parsing it again at once costs less than
/// parsing it twice when it is full.
const YOUNG_BYTES: usize = GROUP_BYTES / 8;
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
    /// How long `rows` were when they were last parsed again.
    parsed_again: usize,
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
    let (mut rows, group) = (Vec::with_capacity(GROUP_BYTES + GROUP_BYTES / 8), None);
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
        parsed_again: 0,
        compressing: None,
        cleared: 0,
    }))
}

impl Parquet {
    fn end_group(&mut self) -> Result<()> {
        let group = match self.group.take() {
            Some(group) => group,
            None => {
                self.widen()?;
                self.ensure_column();
                self.parse()?
            }
        };
        self.join()?;
        let (fields, file) = (self.fields.clone(), self.spool.create(PIECE)?);
        let compress = move || piece::write(group, &fields, file);
        self.compressing = Some(thread::Builder::new().name("parquet".into()).spawn(compress)?);
        self.spool.rotate();
        self.rows.clear();
        self.parsed_again = 0;
        Ok(())
    }

    /// Widens the columns to fit the open group's rows.
    fn widen(&mut self) -> Result<()> {
        self.fields.widen(lines(&self.rows), &self.settings)
    }

    /// A file must have a column.
    fn ensure_column(&mut self) {
        if self.fields.nodes.is_empty() {
            columns::placeholders(&self.settings)
                .iter()
                .for_each(|name| self.fields.add(name, &self.settings));
        }
    }

    /// Parses the open group's rows, which fit the columns.
    fn parse(&mut self) -> Result<Group> {
        let mut group = Group::new(&mut self.fields)?;
        if group.push(&mut self.fields, &self.rows).is_some() {
            return Ok(group);
        }
        // Some object repeats a name.
        let (mut group, mut unique) = (Group::new(&mut self.fields)?, Vec::new());
        for row in lines(&self.rows) {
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
        self.ensure_column();
        let mut file = piece::writer(out, self.fields.lay_out()?.1)?;
        for segment in 0..self.spool.end().segment {
            piece::append(File::open(self.spool.require(segment, PIECE)?)?, &self.fields, &mut file)?;
        }
        Ok(file.close().map(drop)?)
    }
}

impl Sink for Parquet {
    fn write(&mut self, block: &Block) -> Result<()> {
        let mut rest = &block.bytes()[..];
        while !rest.is_empty() {
            if self.rows.is_empty() && !self.fields.nodes.is_empty() {
                self.group = Some(Group::new(&mut self.fields)?);
            }
            let last = GROUP_BYTES.saturating_sub(self.rows.len() + 1);
            let end = rest.get(last..).and_then(|tail| memchr::memchr(b'\n', tail));
            let (rows, after) = rest.split_at(end.map_or(rest.len(), |end| last + end + 1));
            rest = after;
            self.rows.extend_from_slice(rows);
            self.group.take_if(|group| group.push(&mut self.fields, rows).is_none());
            if self.rows.len() >= GROUP_BYTES {
                self.end_group()?;
            } else if self.group.is_none() && (4 * self.parsed_again..YOUNG_BYTES).contains(&self.rows.len())
            {
                self.parsed_again = self.rows.len();
                self.widen()?;
                if !self.fields.nodes.is_empty() {
                    self.group = Some(self.parse()?);
                }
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

    fn effort(&self) -> Effort {
        Effort::Works
    }
}

fn lines(rows: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'\n', rows).scan(0, |start, end| Some(&rows[std::mem::replace(start, end + 1)..end]))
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
