//! What all framers have in common.

use std::fmt;

use bytes::Bytes;

use crate::{Block, Error};

/// Turns one body into records.
///
/// The records do not depend on where the chunks are cut, and each is yielded by the call that completes it.
/// Frames pushed to `out` before an error is returned are good. After an error the framer is spent.
pub trait Framer: Send {
    /// Takes the next chunk of the body.
    fn push(&mut self, chunk: Bytes, out: &mut Vec<Frame>) -> Result<(), Error>;

    /// Takes the end of the body.
    fn finish(&mut self, ending: Ending, out: &mut Vec<Frame>) -> Result<(), Error>;

    /// After [`finish`](Self::finish), the document around the records, for formats that have one.
    fn envelope(&self) -> Option<Bytes> {
        None
    }

    /// After [`finish`](Self::finish), the length of the list that the records were picked from, if they are not
    /// simply its elements.
    fn listed(&self) -> Option<u64> {
        None
    }
}

/// One thing that a [`Framer`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// One or more good records.
    Records(Records),
    /// One bad record, in a format that can go on with the next: lines, CSV rows and events.
    Invalid(Error),
    /// An event stream asks for this many milliseconds before a reconnect.
    Retry(u64),
    /// An event stream's last event ID changed in an event that has no data.
    LastEventId(String),
    /// An event stream ended in the middle of an event, which is dropped.
    UnfinishedEvent,
}

/// Good records, and the position in the body that they complete.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    /// The records.
    pub block: Block,
    /// The place just after the last record and its terminator.
    pub end: Place,
    /// For an event stream, the events of the last `events.len()` records: always the last one's, and every
    /// one's if the framer was asked for them.
    pub events: Vec<Event>,
}

/// The fields of a server-sent event, other than its data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The event's type: `message` unless it names another.
    pub name: Bytes,
    /// The stream's last event ID when the event was dispatched.
    pub id: Bytes,
    /// Whether the event gave that ID itself, rather than inheriting it.
    pub has_own_id: bool,
}

/// How the end of a body is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By a length, a last chunk, the end of a stream or a file: nothing is missing.
    Certain,
    /// Only by the connection closing, so a last line with no terminator may have been cut.
    Closed,
}

/// A position in a body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// How many bytes lie before it.
    pub byte: u64,
    /// How many line ends lie before it.
    pub line: u64,
}

impl fmt::Display for Place {
    /// Counts from one, as editors do.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, byte {}", self.line + 1, self.byte + 1)
    }
}

/// Bounds on what a peer can make a framer hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most bytes in one record: `max_size.record`.
    pub record: usize,
    /// The most bytes in a body that is held whole: `max_size.body`.
    pub body: usize,
    /// The deepest nesting: `max_size.depth`.
    pub depth: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { record: 64 << 20, body: 256 << 20, depth: 512 }
    }
}
