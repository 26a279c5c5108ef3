//! What is wrong with a body, and where.

use crate::Place;

/// A fault in the bytes given to a framer or decoder.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Error {
    /// What sort of fault it is.
    pub kind: ErrorKind,
    /// Where in the body it is.
    pub place: Place,
    /// Why it is a fault and, where that is known, what to do. It quotes no value from the body.
    pub message: String,
    /// The offending record or line, up to 64 KiB of it. It may hold secrets: mask it before you shorten it.
    pub text: String,
}

/// The sorts of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The bytes break the rules of their format.
    Invalid,
    /// The body ends in the middle of something. Fetching it again may help.
    Truncated,
    /// One of the [`Limits`](crate::Limits) is passed.
    TooLarge,
    /// The path to the records leads nowhere.
    NoMatch,
}

impl Error {
    /// An error that quotes nothing.
    pub fn new(kind: ErrorKind, place: Place, message: impl Into<String>) -> Self {
        Self { kind, place, message: message.into(), text: String::new() }
    }

    /// Attaches the offending record or line.
    #[must_use]
    pub fn quoting(mut self, text: &[u8]) -> Self {
        self.text = String::from_utf8_lossy(&text[..text.len().min(64 << 10)]).into_owned();
        self
    }
}
