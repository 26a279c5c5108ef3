//! What SQLite and PostgreSQL outputs share: when rows are loaded.
//!
//! Rows are spooled, and reach the table only once a checkpoint covers them. Each segment is loaded in a
//! transaction that also counts it in [`PROGRESS`], so a run that was killed rolls the table forward and never
//! loads a segment twice. `replace` loads all segments in one transaction, when the run completes. A few
//! rows for it stay in memory, until a checkpoint needs them on disk.

mod schema;

use std::ops::Range;

use flumen_codecs::Block;
use flumen_codecs::json::span::{self, Kind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::schema::{Column, Origin, Types, list, misfit, not_a_table, quoted};
use super::columns::{Cells, Columns};
use super::seen::Seen;
use super::sink::{self, Effort, Opening, Prepared, Sink};
use super::spool::{End, Spool};
use super::{Database, Error, OutputSettings, Result, WriteMode};

/// The table that holds, for each unfinished run, how many segments it has loaded.
pub(super) const PROGRESS: &str = "_flumen_progress";
const SEGMENT_BYTES: u64 = 16 << 20;
/// How many bytes of rows `replace` holds before it starts the spool.
const HELD_BYTES: usize = 1 << 20;

/// One database's way to fill a table.
pub(super) trait Loader: Send {
    /// Refuses column names that the database would confuse or change.
    fn check_names(&self, names: &[String]) -> Result<()>;

    /// The names of the table's columns that get no value from the database. None if there is no table.
    fn plain_columns(&mut self) -> Result<Vec<String>>;

    /// How many segments of the run the table has.
    fn progress(&mut self) -> Result<u64>;

    /// Makes the table fit the rows, and loads them in one transaction.
    fn load(&mut self, load: &Load) -> Result<()>;

    /// Drops the run's count from [`PROGRESS`].
    fn forget(&mut self) -> Result<()>;
}

/// A table, and how a run writes it.
#[derive(Clone, Debug)]
pub(super) struct Destination {
    pub(super) table: String,
    pub(super) key: Vec<String>,
    /// Names the run in [`PROGRESS`].
    pub(super) run: String,
    /// The rows that are there go.
    pub(super) replace: bool,
    /// A row takes the place of one with the same key.
    pub(super) merge: bool,
}

/// Rows to load, and their columns.
pub(super) struct Load<'a> {
    pub(super) columns: Vec<Column<'a>>,
    pub(super) segments: Range<u64>,
    names: &'a Columns,
    spool: &'a Spool,
    held: &'a [Block],
}

impl Load<'_> {
    /// Visits each row, with a cell for each of the columns.
    pub(super) fn each_row(&self, mut visit: impl FnMut(Cells) -> Result<()>) -> Result<()> {
        let mut names = self.names.clone();
        self.held.iter().try_for_each(|block| names.each_row(block, &mut visit))?;
        self.segments
            .clone()
            .try_for_each(|segment| self.spool.read(segment, &mut |block| names.each_row(block, &mut visit)))
    }

    /// Whether the rows are still to be loaded into a table that has `loaded` segments.
    pub(super) fn follows(&self, loaded: u64) -> Result<bool> {
        if loaded < self.segments.start {
            return Err(Error::stale(
                "the table has lost rows that this run loaded; start over with `--restart`",
            ));
        }
        Ok(loaded == self.segments.start)
    }
}

struct Table {
    loader: Box<dyn Loader>,
    settings: OutputSettings,
    /// The places of the key's columns.
    key: Vec<usize>,
    spool: Spool,
    /// All the rows so far, while the spool is empty.
    held: Vec<Block>,
    names: Columns,
    seen: Vec<Seen>,
    /// The table's plain columns that no row has named. A merge waits for them or for the last row, since the rows that
    /// lack a column make it null only if another row has it.
    awaited: Vec<String>,
    /// How many segments the table has, and how many a checkpoint covers.
    loaded: u64,
    durable: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Mark {
    names: Columns,
    seen: Vec<Seen>,
    end: End,
}

pub(super) fn open(
    database: &Database,
    table: &str,
    key: &[String],
    opening: Opening,
) -> Result<Box<dyn Sink>> {
    let settings = opening.settings.clone();
    let destination = Destination {
        table: table.to_owned(),
        key: key.to_vec(),
        run: opening.work.file_name().unwrap_or_default().to_string_lossy().into(),
        replace: settings.write == WriteMode::Replace,
        merge: settings.write != WriteMode::Append && !key.is_empty(),
    };
    let Mark { mut names, seen, end } = opening.resumed()?.unwrap_or_default();
    settings.columns.iter().for_each(|name| _ = names.add(name));
    let key = key.iter().map(|name| names.add(name)).collect();
    let may_wait = destination.merge && !destination.replace && !settings.follow && !settings.is_piped;
    let connect = || -> Result<_> {
        let mut loader = connect(database, destination)?;
        let loaded =
            if end.segment > 0 && settings.write != WriteMode::Replace { loader.progress()? } else { 0 };
        let awaited = if may_wait { loader.plain_columns()? } else { Vec::new() };
        Ok((loader, loaded, awaited))
    };
    let (loader, loaded, awaited) = match database {
        // Its client has a runtime of its own, which cannot be entered from the caller's.
        Database::Postgres(_) => std::thread::scope(|scope| scope.spawn(connect).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Database::Sqlite(_) => connect(),
    }?;
    loader.check_names(names.names())?;
    if loaded > end.segment {
        return Err(Error::stale("the table has rows from after the checkpoint"));
    }
    let spool = Spool::open(opening.work, "ndjson", end)?;
    (loaded..end.segment).try_for_each(|segment| spool.require(segment).map(drop))?;
    let mut table = Table {
        loader,
        settings,
        key,
        spool,
        held: Vec::new(),
        names,
        seen,
        awaited,
        loaded,
        durable: end.segment,
    };
    table.note_names(0);
    Ok(Box::new(table))
}

fn connect(database: &Database, destination: Destination) -> Result<Box<dyn Loader>> {
    match database {
        #[cfg(feature = "sqlite")]
        Database::Sqlite(path) => Ok(Box::new(super::sqlite::Loader::open(path, destination)?)),
        #[cfg(feature = "postgres")]
        Database::Postgres(url) => Ok(Box::new(super::postgres::Loader::open(url, destination)?)),
        #[cfg(not(all(feature = "sqlite", feature = "postgres")))]
        _ => Err(Error::new("flumen was built without the feature for that database")),
    }
}

impl Table {
    fn replaces(&self) -> bool {
        self.settings.write == WriteMode::Replace
    }

    /// Stops waiting for the columns from place `first` on.
    fn note_names(&mut self, first: usize) {
        for name in &self.names.names()[first..] {
            let find =
                |is_same: fn(&str, &str) -> bool| self.awaited.iter().position(|own| is_same(own, name));
            if let Some(at) = find(str::eq).or_else(|| find(str::eq_ignore_ascii_case)) {
                self.awaited.swap_remove(at);
            }
        }
    }

    fn load(&mut self, segments: Range<u64>) -> Result<()> {
        let columns = self.names.names().iter().enumerate().map(|(place, name)| Column {
            name,
            seen: self.seen.get(place).copied().unwrap_or_default(),
            given: self.settings.type_of(name),
        });
        self.loader.load(&Load {
            columns: columns.collect(),
            segments,
            names: &self.names,
            spool: &self.spool,
            held: &self.held,
        })
    }

    fn has_spooled(&self) -> bool {
        self.spool.end().segment > 0 || self.spool.end().len > 0
    }

    fn spool_held(&mut self) -> Result<()> {
        self.held.drain(..).try_for_each(|block| self.spool.append(block.bytes()))
    }

    fn end_segment(&mut self) {
        if self.spool.end().len > 0 {
            self.spool.rotate();
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        while self.advance()? {}
        Ok(())
    }
}

impl Sink for Table {
    fn write(&mut self, block: &Block) -> Result<()> {
        let (width, mut keyless) = (self.names.names().len(), None);
        self.names.each_row(block, |cells| {
            self.seen.resize(cells.len(), Seen::default());
            self.seen.iter_mut().zip(cells.iter()).for_each(|(seen, value)| seen.add(value));
            keyless = keyless.or(self.key.iter().find(|&&place| span::kind(cells.get(place)) == Kind::Null));
            Ok(())
        })?;
        if let Some(&place) = keyless {
            return Err(Error::new(format_args!(
                "a row has no value in column `{}`, which is in `key`; correct `key`, or drop such rows with `where`",
                self.names.names()[place]
            )));
        }
        if self.names.names().len() > width {
            self.loader.check_names(self.names.names())?;
            self.note_names(width);
        }
        self.held.extend((!block.is_empty()).then(|| block.clone()));
        let held: usize = self.held.iter().map(|block| block.bytes().len()).sum();
        if !self.replaces() || self.has_spooled() || held > HELD_BYTES {
            self.spool_held()?;
        }
        if self.spool.end().len >= SEGMENT_BYTES {
            self.spool.rotate();
            // One segment out for each one in holds the source to the database's pace.
            self.advance()?;
        }
        Ok(())
    }

    fn prepare(&mut self) -> Result<Prepared> {
        self.spool_held()?;
        if !self.replaces() {
            self.end_segment();
        }
        let mark = Mark { names: self.names.clone(), seen: self.seen.clone(), end: self.spool.end() };
        Prepared::new(&mark, self.spool.handles()?)
    }

    fn commit(&mut self, mark: &Value) -> Result<()> {
        self.durable = sink::read_mark::<End>(&mark["end"])?.segment;
        Ok(())
    }

    fn advance(&mut self) -> Result<bool> {
        if self.replaces() || !self.awaited.is_empty() || self.loaded == self.durable {
            return Ok(false);
        }
        self.load(self.loaded..self.loaded + 1)?;
        self.spool.remove(self.loaded)?;
        self.loaded += 1;
        Ok(true)
    }

    fn seal(&mut self) -> Result<()> {
        self.end_segment();
        if !self.has_spooled() && self.held.is_empty() {
            self.settings.types.iter().for_each(|(name, _)| _ = self.names.add(name));
        }
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        if self.replaces() {
            self.end_segment();
            return self.load(0..self.spool.end().segment);
        }
        self.awaited.clear();
        if self.durable == 0 { self.load(0..0) } else { self.catch_up() }
    }

    fn close(&mut self, complete: bool) -> Result<()> {
        if !complete {
            return self.catch_up();
        }
        if !self.replaces() {
            // The run is complete whatever happens here, and a count that stays behind harms nothing.
            _ = self.loader.forget();
        }
        Ok(())
    }

    fn effort(&self) -> Effort {
        // `replace` leaves the database alone until it is published.
        if self.replaces() { Effort::Works } else { Effort::Waits }
    }
}
