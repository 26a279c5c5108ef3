//! Parquet outputs.
//!
//! Rows are gathered into a batch that fits the processor's cache, and [`shred`] splits it into a track for each
//! node of the [`schema`]. The open [`group`] turns the tracks into [`levels`], and each leaf's [`chunk`] makes
//! pages of them, which go to the disk as they fill. Given more cores, those two steps and compression have a
//! thread each. At the end, [`file`](mod@file) copies the [`pages`] into the output, column by column.
//!
//! If a batch does not fit, the schema is widened, and [`recode`] makes the columns that changed again from their
//! pages: at once in the open group, and at the end in the others. The rows themselves are not kept.
//!
//! A checkpoint saves the [`draft`] as it stands, so the file depends on the rows alone.

mod batch;
mod buffer;
mod chunk;
mod dictionary;
mod draft;
mod encoding;
mod file;
mod group;
mod lanes;
mod leaf;
mod levels;
mod page;
mod pages;
mod recode;
mod replay;
mod scalar;
mod schema;
mod shred;
mod statistics;
mod unique;
mod worker;

use std::io::Write;

use flumen_codecs::Block;
use parquet::errors::ParquetError;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::batch::Batch;
use self::buffer::Buffer;
use self::draft::{Draft, State};
use self::schema::Fields;
use self::shred::Shredder;
use self::worker::Worker;
use super::disk::Extent;
use super::file::publish::{Partial, Plan};
use super::file::{Device, regular_file};
use super::sink::{self, Effort, Opening, Prepared, Sink};
use super::{Error, OutputSettings, Result, columns};

/// A batch ends with the row that reaches this many bytes. Tests make many batches from few rows.
const BATCH_BYTES: usize = if cfg!(test) { 512 } else { 256 << 10 };
/// Parquet counts the bytes and the values of a page in 31 bits.
const MAX_BATCH_BYTES: usize = 1 << 30;

struct Parquet {
    /// It is dropped first, since its thread writes files.
    worker: Worker,
    settings: OutputSettings,
    /// `None` for a device or standard output.
    partial: Option<Partial>,
    plan: Option<Plan>,
    fields: Fields,
    shredder: Shredder,
    /// The rows of the next batch, as NDJSON.
    rows: Buffer,
    batch: Batch,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mark<S> {
    Draft(S),
    /// The partial file is complete.
    Sealed(Plan),
}

pub(super) fn open(opening: Opening) -> Result<Box<dyn Sink>> {
    let settings = opening.settings.clone();
    if settings.compression.is_some() {
        return Err(Error::new("Parquet is compressed already; leave `.gz` or `.zst` off its `path`"));
    }
    let partial = regular_file(&settings.target).map(|path| Partial::open(path, &settings)).transpose()?;
    let (state, plan) = match opening.resumed()? {
        None => (State::default(), None),
        Some(Mark::Draft(saved)) => (State::read(&saved)?, None),
        Some(Mark::Sealed(plan)) => {
            partial.iter().try_for_each(|partial| partial.check(&plan))?;
            (State::default(), Some(plan))
        }
    };
    let (mut draft, rows) = Draft::open(opening.work, state)?;
    let mut fields = draft.fields().clone();
    fields.add(&settings.columns, &settings);
    draft.widen(&fields)?;
    let (shredder, batch) = (Shredder::new(&fields), Batch::default());
    let worker = Worker::start(draft)?;
    Ok(Box::new(Parquet { worker, settings, partial, plan, fields, shredder, rows, batch }))
}

impl Parquet {
    fn end_batch(&mut self) -> Result<()> {
        if self.rows.len() > MAX_BATCH_BYTES {
            return Err(Error::new("a row is too large for Parquet; choose less of it with `fields`"));
        }
        if self.shredder.shred(&self.rows, &mut self.batch).is_none() {
            self.widen_and_shred()?;
        }
        self.rows.clear();
        self.worker.push(&self.batch)
    }

    fn widen_and_shred(&mut self) -> Result<()> {
        self.shredder.report(&mut self.fields);
        self.fields.widen(&self.rows, &self.settings)?;
        self.worker.settled()?.widen(&self.fields)?;
        self.shredder = Shredder::new(&self.fields);
        let Self { shredder, fields, rows, batch, .. } = self;
        // Now only an object that repeats a name can fail.
        let shredded =
            shredder.shred(rows, batch).or_else(|| shredder.shred(&unique::rows(rows, fields), batch));
        shredded.ok_or_else(|| Error::new("a row does not fit its columns; make them \"json\" in `types`"))
    }

    fn assemble(&mut self, out: impl Write + Send) -> Result<()> {
        // A file must have a column.
        if self.fields.nodes.is_empty() {
            self.fields.add(&columns::placeholders(&self.settings), &self.settings);
        }
        self.worker.settled()?.assemble(&self.fields, out)
    }
}

impl Sink for Parquet {
    fn write(&mut self, block: &Block) -> Result<()> {
        let mut rest = &block.bytes()[..];
        while !rest.is_empty() {
            let last = BATCH_BYTES.saturating_sub(self.rows.len() + 1);
            let end = rest.get(last..).and_then(|tail| memchr::memchr(b'\n', tail));
            let (rows, after) = rest.split_at(end.map_or(rest.len(), |end| last + end + 1));
            rest = after;
            self.rows.tail().extend_from_slice(rows);
            if self.rows.len() >= BATCH_BYTES {
                self.end_batch()?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self) -> Result<Prepared> {
        if let Some((partial, plan)) = self.partial.as_ref().zip(self.plan.clone()) {
            return Prepared::new(&Mark::<State>::Sealed(plan), partial.handles()?);
        }
        self.shredder.report(&mut self.fields);
        let mut draft = self.worker.settled()?;
        draft.widen(&self.fields)?;
        let (state, files) = draft.save(&mut self.rows)?;
        Prepared::new(&Mark::Draft(state), files)
    }

    fn commit(&mut self, mark: &Value) -> Result<()> {
        match mark.get("draft") {
            Some(state) => self.worker.settled()?.remove_logs_before(sink::read_mark(&state["log"])?),
            None => Ok(()),
        }
    }

    fn seal(&mut self) -> Result<()> {
        if !self.rows.is_empty() {
            self.end_batch()?;
        }
        self.worker.settled()?.end_group()?;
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
        drop(self.worker.settled()?);
        self.partial.iter().try_for_each(|partial| partial.close(complete))
    }

    fn effort(&self) -> Effort {
        Effort::Works
    }
}

/// The error for working files that do not hold what was written to them.
fn unreadable() -> Error {
    Error::stale("the unfinished file cannot be read back; start over with `--restart`")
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
