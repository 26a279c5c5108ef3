//! Where reading stands, and getting back there.
//!
//! A position is a count of items, and a source is resumed by reading it again and passing over that many. That is
//! exact for every format, compressed or piped, and costs far less than the requests that the rows once made.
//! Their hash proves that they are the same; what comes after them may have been mended or added to.

use std::hash::Hasher;
use std::task::{Context, Poll};

use flumen_codecs::Block;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Error, Item, Result, Rows, STEP, Step};

/// A place between two items of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    items: u64,
    /// The hash of the items before this place.
    check: u64,
}

impl Position {
    /// How many rows, valid or not, lie before it.
    pub fn items(&self) -> u64 {
        self.items
    }
}

/// Gives each item of a source its position, and passes over those before the start.
pub(super) struct Tracker {
    rows: Box<dyn Rows>,
    name: String,
    hasher: XxHash3_64,
    items: u64,
    /// Where to start, until that is reached.
    start: Option<Position>,
}

impl Tracker {
    pub(super) fn new(rows: Box<dyn Rows>, name: String, from: Option<Position>) -> Self {
        Self { rows, name, hasher: XxHash3_64::new(), items: 0, start: from.filter(|from| from.items > 0) }
    }

    /// The position after the items so far, or the start if they do not reach it.
    pub(super) fn position(&self) -> Position {
        self.start.unwrap_or_else(|| Position { items: self.items, check: self.hasher.finish() })
    }

    /// Reads the source once, when that takes no wait.
    pub(super) fn poll_step(&mut self, cx: &mut Context) -> Poll<Step> {
        self.rows.poll_ready(cx).map(|()| self.step(1))
    }

    /// Reads the source up to `reads` times, and no more once the rows are as large as so many reads.
    pub(super) fn step(&mut self, reads: usize) -> Step {
        let (mut found, mut items) = (Vec::new(), Vec::new());
        let (mut read, mut bytes) = (Ok(true), 0);
        for _ in 0..reads {
            let more = self.rows.read(&mut found);
            bytes += found.iter().map(|item| contents(item).0.len()).sum::<usize>();
            read = found.drain(..).try_for_each(|item| self.take(item, &mut items)).and(more);
            if !matches!(read, Ok(true)) || bytes >= reads * STEP {
                break;
            }
        }
        let end = match read {
            Ok(true) => None,
            Ok(false) if self.start.is_some() => Some(Err(self.changed())),
            last => Some(last.map(drop)),
        };
        Step { items, progress: self.rows.progress(), notice: self.rows.take_notice(), end }
    }

    fn take(&mut self, mut item: Item, out: &mut Vec<(Item, Position)>) -> Result<()> {
        if let Some(start) = self.start {
            let left = usize::try_from(start.items - self.items).unwrap_or(usize::MAX);
            let passed = match &mut item {
                Item::Rows(block) => Item::Rows(block.split_to(left)),
                invalid => std::mem::replace(invalid, Item::Rows(Block::default())),
            };
            self.count(&passed);
            self.start = Some(start).filter(|start| start.items > self.items);
            if self.position() != start {
                return Err(self.changed());
            }
        }
        if self.count(&item) > 0 {
            out.push((item, self.position()));
        }
        Ok(())
    }

    /// Moves past `item`, and says how many rows that is.
    fn count(&mut self, item: &Item) -> usize {
        let (bytes, rows) = contents(item);
        self.hasher.write(bytes);
        self.items += rows as u64;
        rows
    }

    fn changed(&self) -> Error {
        Error::changed(format_args!("{} has changed in the rows that the run had read", self.name))
    }
}

/// An item's text, and how many rows that is.
fn contents(item: &Item) -> (&[u8], usize) {
    match item {
        Item::Rows(block) => (block.bytes(), block.rows()),
        Item::Invalid { text, .. } => (text.as_bytes(), 1),
    }
}
