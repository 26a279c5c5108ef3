//! Runs a plan: steps, ordering, batching and checkpoints.
//!
//! One task owns every queue and every unfinished row, so a checkpoint is a plain snapshot of it, taken between
//! two polls: what is written, what waits, and where each open request stood when its last rows left.

mod batcher;
mod bookmarks;
mod capture;
mod control;
mod driver;
mod ledger;
mod occurrences;
pub mod plan;
mod rehearsal;
mod rejects;
mod saved;
mod session;
mod source;
mod stage;
mod summary;
mod tap;

pub use self::control::{Control, Progress, StepProgress};
pub use self::rehearsal::rehearse;
pub use self::saved::{recode_checkpoint, recode_entry};
pub use self::session::{Hooks, Options, execute};
pub use self::summary::{Counts, Outcome, StepSummary, Summary};
pub use self::tap::Tap;

/// Why a run, or one try at it, ended early.
#[derive(Debug)]
enum Halt {
    /// The next run continues from the checkpoint.
    Failed(String),
    /// The checkpoint is of no use to the next run.
    Spoiled(String),
    /// The checkpoint that this run continued is of no use.
    Stale(String),
    /// A rule asks to start over without these bookmarks.
    Restart(String, Vec<String>),
    Interrupted,
    /// Whoever read the rows has gone.
    ReaderGone,
}

impl From<crate::store::Error> for Halt {
    fn from(error: crate::store::Error) -> Self {
        match error {
            _ if error.is_closed_pipe() => Self::ReaderGone,
            _ if error.is_stale() => Self::Stale(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
