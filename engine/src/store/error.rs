//! Why an input, an output or the state file failed.

use std::fmt::Display;
use std::io;
use std::path::Path;

/// A result whose error is the store's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an input, an output or the state file failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    ClosedPipe,
    Stale,
    Damaged,
    Changed,
    Other,
}

impl Error {
    /// Whether the program that read the output has gone, as `head` does.
    pub fn is_closed_pipe(&self) -> bool {
        self.kind == Kind::ClosedPipe
    }

    /// Whether an unfinished output no longer matches the checkpoint, so that the run cannot continue from it.
    pub fn is_stale(&self) -> bool {
        self.kind == Kind::Stale
    }

    /// Whether the state file cannot be understood.
    pub fn is_damaged(&self) -> bool {
        self.kind == Kind::Damaged
    }

    /// Whether the input is not the one in which the checkpoint was taken.
    pub fn is_changed(&self) -> bool {
        self.kind == Kind::Changed
    }

    pub(super) fn new(message: impl Display) -> Self {
        Self { kind: Kind::Other, message: message.to_string() }
    }

    pub(super) fn stale(message: impl Display) -> Self {
        Self { kind: Kind::Stale, ..Self::new(message) }
    }

    pub(super) fn damaged(message: impl Display) -> Self {
        Self { kind: Kind::Damaged, ..Self::new(message) }
    }

    pub(super) fn changed(message: impl Display) -> Self {
        Self { kind: Kind::Changed, ..Self::new(message) }
    }

    /// Says what was being done.
    pub(super) fn during(self, action: impl Display) -> Self {
        Self { message: format!("{action}: {}", self.message), ..self }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self { kind: Kind::ClosedPipe, ..Self::new(error) },
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::new(format_args!("{error}; free some space and run the job again"))
            }
            _ => Self::new(error),
        }
    }
}

/// Names the file in the error of an operation on it.
pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::from(error).during(path.display()))
    }
}
