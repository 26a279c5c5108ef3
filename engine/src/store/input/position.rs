//! Where reading stands, and getting back there.
//!
//! A position is a count of items, and a source is resumed by reading it again and passing over that many. That is
//! exact for every format, compressed or piped, and costs far less than the requests that the rows once made.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Error, Item, Result, Rows, Step};

/// A place between two items of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    items: u64,
    check: Check,
}

/// How to know the input again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Check {
    Fingerprint(u64),
    /// The hash of the first `items` items, which reach at least to the position.
    Prefix {
        items: u64,
        hash: u64,
    },
}

impl Position {
    /// How many rows, valid or not, lie before it.
    pub fn items(&self) -> u64 {
        self.items
    }

    /// This position, from which a pipe yields nothing until it has proved to be the same up to `later`. It is
    /// for a checkpoint that remembers something about the rows between the two.
    #[must_use]
    pub fn checked_through(self, later: Position) -> Self {
        if later.items >= self.items { Self { check: later.check, ..self } } else { self }
    }
}

/// Gives each item of a source its position, and passes over those before the start.
pub(super) struct Tracker {
    rows: Box<dyn Rows>,
    name: String,
    fingerprint: Option<u64>,
    /// Of all items so far, when there is no fingerprint.
    hasher: XxHash3_64,
    items: u64,
    start: u64,
    /// The count and hash of a prefix that has yet to be confirmed.
    expected: Option<(u64, u64)>,
    /// Items past the start. They leave once nothing is expected.
    held: Vec<(Item, Position)>,
}

impl Tracker {
    pub(super) fn new(rows: Box<dyn Rows>, name: String, from: Option<Position>) -> Result<Self> {
        let mut tracker = Self {
            fingerprint: rows.fingerprint(),
            rows,
            name,
            hasher: XxHash3_64::new(),
            items: 0,
            start: from.map_or(0, |from| from.items),
            expected: None,
            held: Vec::new(),
        };
        match (from.map(|from| from.check), tracker.fingerprint) {
            (None | Some(Check::Prefix { items: 0, .. }), _) => {}
            (Some(Check::Fingerprint(then)), Some(now)) if then == now => {}
            (Some(Check::Prefix { items, hash }), None) => tracker.expected = Some((items, hash)),
            _ => return Err(tracker.changed()),
        }
        Ok(tracker)
    }

    /// The position after the items so far, or the start if they do not reach it.
    pub(super) fn position(&self) -> Position {
        let prefix = || {
            let (items, hash) = self.expected.unwrap_or_else(|| (self.items, self.hasher.finish()));
            Check::Prefix { items, hash }
        };
        Position {
            items: self.items.max(self.start),
            check: self.fingerprint.map_or_else(prefix, Check::Fingerprint),
        }
    }

    pub(super) fn step(&mut self) -> Step {
        let mut items = Vec::new();
        let read = self.rows.read(&mut items);
        let end = match items.into_iter().try_for_each(|item| self.take(item)).and(read) {
            Ok(true) => None,
            Ok(false) if self.expected.is_some() || self.items < self.start => Some(Err(self.changed())),
            last => Some(last.map(drop)),
        };
        let items = if self.expected.is_none() { std::mem::take(&mut self.held) } else { Vec::new() };
        Step { items, progress: self.rows.progress(), notice: self.rows.take_notice(), end }
    }

    /// Cuts a block at the start and at the end of the expected prefix.
    fn take(&mut self, item: Item) -> Result<()> {
        let Item::Rows(mut block) = item else { return self.count(item) };
        while !block.is_empty() {
            let marks = [Some(self.start), self.expected.map(|(items, _)| items)];
            let next = marks.into_iter().flatten().find(|&mark| mark > self.items);
            let rows = next.and_then(|mark| usize::try_from(mark - self.items).ok()).unwrap_or(usize::MAX);
            self.count(Item::Rows(block.split_to(rows)))?;
        }
        Ok(())
    }

    fn count(&mut self, item: Item) -> Result<()> {
        let (bytes, count) = match &item {
            Item::Rows(block) => (&block.bytes()[..], block.rows() as u64),
            Item::Invalid { text, .. } => (text.as_bytes(), 1),
        };
        if self.fingerprint.is_none() {
            self.hasher.write(bytes);
        }
        self.items += count;
        if let Some((items, hash)) = self.expected
            && items == self.items
        {
            if hash != self.hasher.finish() {
                return Err(self.changed());
            }
            self.expected = None;
        }
        if self.items > self.start {
            self.held.push((item, self.position()));
        }
        Ok(())
    }

    fn changed(&self) -> Error {
        Error::changed(format_args!("{} has changed since the run that stopped", self.name))
    }
}
