//! The rows of a table or a query.
//!
//! A thread takes the result as fast as the database gives it, and what the run is not ready for waits in a nameless
//! temporary file. So the query's locks last for one scan and not for the run, which may then write to the very
//! table that it reads.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{env, thread};

use flumen_codecs::{Block, BlockBuilder, Limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::typed::Types;
use super::{Error, Item, QuerySettings, Result, Rows, STEP};
use crate::store::columns::Columns;
use crate::store::sink::Effort;
use crate::store::{Database, disk};

/// How many bytes of rows may wait in memory.
const IN_MEMORY: usize = 4 << 20;
/// A block ends with the row that takes it past [`STEP`].
const BLOCK: usize = STEP + STEP / 8;

pub(super) struct Query {
    name: String,
    types: Types,
    parts: mpsc::UnboundedReceiver<Result<Part>>,
    /// The next part, if polling has found it.
    arrived: Option<Result<Part>>,
    offset: u64,
    rows: u64,
}

enum Part {
    Columns(Vec<String>),
    /// Rows, with their share of [`IN_MEMORY`].
    Held(Block, OwnedSemaphorePermit),
    /// The next bytes of the file.
    Spooled {
        file: Arc<File>,
        len: usize,
        count: usize,
    },
    End,
}

/// Takes a query's result from the database.
pub(in crate::store) struct Collector {
    /// Made when it is first needed.
    file: Option<Arc<File>>,
    parts: mpsc::UnboundedSender<Result<Part>>,
    memory: Arc<Semaphore>,
    rows: BlockBuilder,
    max_row: usize,
}

impl Query {
    pub(super) fn open(settings: &QuerySettings, types: Types, limits: Limits) -> Result<Self> {
        let (sender, parts) = mpsc::unbounded_channel();
        let mut out = Collector {
            file: None,
            parts: sender,
            memory: Arc::new(Semaphore::new(IN_MEMORY)),
            rows: BlockBuilder::default(),
            max_row: limits.record,
        };
        let QuerySettings { database, select } = settings.clone();
        thread::Builder::new().name("query".into()).spawn(move || {
            let read = match &database {
                #[cfg(feature = "sqlite")]
                Database::Sqlite(path) => crate::store::sqlite::read(path, &select, &mut out),
                #[cfg(feature = "postgres")]
                Database::Postgres(url) => crate::store::postgres::read(url, &select, &mut out),
                #[cfg(not(all(feature = "sqlite", feature = "postgres")))]
                _ => Err(Error::new("flumen was built without the feature for that database")),
            };
            let end = read.and_then(|()| out.flush()).map(|()| Part::End);
            _ = out.parts.send(end);
        })?;
        Ok(Self { name: settings.to_string(), types, parts, arrived: None, offset: 0, rows: 0 })
    }

    fn next(&mut self, out: &mut Vec<Item>) -> Result<bool> {
        let block =
            match self.arrived.take().or_else(|| self.parts.blocking_recv()).unwrap_or_else(stopped)? {
                Part::Columns(names) => return self.types.bind(&names, true).map(|()| true),
                Part::Held(block, _share) => block,
                Part::Spooled { file, len, count } => {
                    let mut bytes = vec![0; len];
                    file.read_exact_at(&mut bytes, self.offset)?;
                    self.offset += len as u64;
                    Block::new(bytes.into(), count)
                }
                Part::End => return Ok(false),
            };
        let first = self.rows + 1;
        self.rows += block.rows() as u64;
        self.types.apply(block, |index| format!("{}, row {}", self.name, first + index as u64), out);
        Ok(true)
    }
}

impl Rows for Query {
    fn read(&mut self, out: &mut Vec<Item>) -> Result<bool> {
        self.next(out).map_err(|error| error.during(format_args!("cannot read {}", self.name)))
    }

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<()> {
        if self.arrived.is_none() {
            self.arrived = Some(ready!(self.parts.poll_recv(cx)).unwrap_or_else(stopped));
        }
        Poll::Ready(())
    }

    fn effort(&self) -> Effort {
        // Only converting the rows is worth a second thread.
        if self.types.is_empty() { Effort::Trivial } else { Effort::Waits }
    }

    fn progress(&self) -> Option<f64> {
        None
    }
}

fn stopped() -> Result<Part> {
    Err(Error::new("the query's thread stopped unexpectedly"))
}

impl Collector {
    /// Announces the result's columns.
    pub(in crate::store) fn columns(&mut self, names: Vec<String>) -> Result<Columns> {
        let mut columns = Columns::default();
        if let Some((_, name)) = names.iter().enumerate().find(|(place, name)| columns.add(name) != *place) {
            return Err(Error::new(format_args!(
                "it has two columns called `{name}`; rename one with AS in `query`"
            )));
        }
        self.send(Part::Columns(names)).map(|()| columns)
    }

    /// Adds the row that `write` appends.
    pub(in crate::store) fn row(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.rows.len();
        write(self.rows.buffer())?;
        if self.rows.len() - start > self.max_row {
            return Err(Error::new(format_args!(
                "a row has more than {} bytes; raise `max_size.record`",
                self.max_row
            )));
        }
        self.rows.end_row();
        if self.rows.len() >= STEP {
            self.flush()?;
            self.rows = BlockBuilder::with_capacity(BLOCK);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let block = self.rows.finish();
        if block.is_empty() {
            return Ok(());
        }
        let len = u32::try_from(block.bytes().len()).unwrap_or(u32::MAX);
        if let Ok(share) = Arc::clone(&self.memory).try_acquire_many_owned(len) {
            return self.send(Part::Held(block, share));
        }
        let file = self
            .spool(block.bytes())
            .map_err(|error| error.during("its rows wait in the directory that TMPDIR names"))?;
        self.send(Part::Spooled { file, len: block.bytes().len(), count: block.rows() })
    }

    fn spool(&mut self, rows: &[u8]) -> Result<Arc<File>> {
        let mut file = match &self.file {
            Some(file) => Arc::clone(file),
            None => {
                let path = env::temp_dir().join(format!("flumen-input-{:016x}", fastrand::u64(..)));
                let file = disk::create(&path, disk::PRIVATE)?;
                disk::remove(&path)?;
                Arc::clone(self.file.insert(file.into()))
            }
        };
        file.write_all(rows)?;
        Ok(file)
    }

    fn send(&self, part: Part) -> Result<()> {
        self.parts.send(Ok(part)).map_err(|_| Error::new("no more rows are wanted"))
    }
}
