//! What every kind of output does for the store.

use std::fs::File;
use std::path::Path;

use flumen_codecs::Block;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Error, OutputSettings, Result};

/// One output's writer. Its calls may block.
///
/// A checkpoint is [`prepare`](Self::prepare), then the replacement of the state file, then
/// [`commit`](Self::commit); rows keep coming in between. A complete run ends with [`seal`](Self::seal), a
/// checkpoint, [`publish`](Self::publish), the replacement of the state file, and [`close`](Self::close). After a
/// crash anywhere, a sink that is opened with the mark in the state file stands exactly at that mark.
///
/// Where publishing replaces all that was there, a run that has taken no checkpoint may leave both out.
pub(super) trait Sink: Send {
    fn write(&mut self, block: &Block) -> Result<()>;

    /// Marks the rows written so far.
    fn prepare(&mut self) -> Result<Prepared>;

    /// Tells the sink that the state file now holds `mark`.
    fn commit(&mut self, _mark: &Value) -> Result<()> {
        Ok(())
    }

    /// Does a short piece of work that was put off. False if there was none.
    fn advance(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Tells the sink that the run stops unfinished, and no row follows the next mark.
    fn rest(&mut self) {}

    /// Gets ready to publish: no row follows.
    fn seal(&mut self) -> Result<()>;

    /// Makes the result visible. Repeating it after a crash changes nothing.
    fn publish(&mut self) -> Result<()>;

    /// Removes what is no longer needed: after a `complete` run, all that served to resume it.
    fn close(&mut self, complete: bool) -> Result<()>;

    /// How much of the caller's time a write or a read can take.
    fn effort(&self) -> Effort {
        Effort::Waits
    }

    /// How many cells were guarded against running as formulas.
    fn formulas_guarded(&self) -> u64 {
        0
    }
}

/// How much of the caller's time a write can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effort {
    /// Less than handing the block to a thread would.
    Trivial,
    /// Processor time in proportion to the block.
    Works,
    /// Any amount.
    Waits,
}

impl Effort {
    /// Whether the caller does better to do it than to hand it to a thread.
    pub(super) fn is_inline(self) -> bool {
        match self {
            Effort::Trivial => true,
            Effort::Works => crate::cores() == 1,
            Effort::Waits => false,
        }
    }
}

/// A position that a sink can return to once `files` are synced.
#[derive(Debug, Default)]
pub(super) struct Prepared {
    pub(super) mark: Value,
    pub(super) files: Vec<File>,
}

impl Prepared {
    pub(super) fn new(mark: &impl Serialize, files: Vec<File>) -> Result<Self> {
        Ok(Self { mark: serde_json::to_value(mark).map_err(Error::new)?, files })
    }
}

/// What a sink is opened with.
#[derive(Clone, Copy, Debug)]
pub(super) struct Opening<'a> {
    pub(super) settings: &'a OutputSettings,
    /// A directory of this output and run, not yet created, that lasts until the run is complete.
    pub(super) work: &'a Path,
    /// Its mark in the state file, from a run that did not complete.
    pub(super) mark: Option<&'a Value>,
    /// Whether that run is continued or abandoned.
    pub(super) resume: bool,
}

impl Opening<'_> {
    /// The mark to continue from.
    pub(super) fn resumed<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.mark.filter(|_| self.resume).map(read_mark).transpose()
    }
}

pub(super) fn read_mark<T: DeserializeOwned>(mark: &Value) -> Result<T> {
    T::deserialize(mark).map_err(|_| Error::stale("the checkpoint is of another kind of output"))
}
