//! A row or batch on its way through a step, and what it hands back to the run.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

use bytes::Bytes;
use flumen_codecs::{Block, BlockBuilder};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fetch::{Position, Stop};
use super::send::Part;

/// Blocks under this size are copied together, so that later stages do not pay by the row.
const SMALL_BLOCK: usize = 4 << 10;

/// What the unit whose rows can leave may hand over before it waits. Little, so that they leave hot in cache.
const LEADING_BYTES: usize = 32 << 10;

/// One row or batch. The run and the unit's requests share it.
#[derive(Debug)]
pub struct Unit {
    /// Its place among the units of its step.
    pub number: u64,
    /// The rows.
    pub rows: Pile,
    /// How many units before it made the very same request, if the step derives idempotency keys.
    pub occurrence: u64,
    is_oldest: AtomicBool,
    outbox: Mutex<(Outbox, Option<Waker>)>,
}

/// What is left to do for a [`Unit`].
#[derive(Debug, Default)]
pub struct Work {
    /// Where a `fetch` continues.
    pub position: Option<Box<Position>>,
    /// The rows that a `send` has yet to deliver.
    pub unsent: Part,
}

/// All that a unit has produced since the run last looked. The run takes it whole, so the rows and the position
/// always agree.
#[derive(Debug, Default)]
pub struct Outbox {
    /// Rows, rejects and counts.
    pub effect: Effect,
    /// New values for bookmarks.
    pub marks: Vec<Mark>,
    /// Where the unit stands after these rows.
    pub position: Option<Box<Position>>,
}

/// What became of some rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Effect {
    /// The rows that go on.
    pub rows: Pile,
    /// Lines for the rejects.
    pub rejects: Pile,
    /// How many rows a server accepted.
    pub sent: u64,
    /// How many rows or records were dropped by `skip`.
    pub skipped: u64,
    /// How many went on with an `_error`.
    pub continued: u64,
    /// Whether a request was given up, so that bookmarks must not move.
    pub has_gap: bool,
}

/// News of a bookmark.
#[derive(Clone, Debug)]
pub struct Mark {
    /// Its place among the step's bookmarks.
    pub bookmark: usize,
    /// The value of `per`, or empty.
    pub key: String,
    /// The value seen, or `None` to forget the bookmark.
    pub value: Option<Bytes>,
}

/// Rows in order, in as few blocks as they came in or as is cheap. It is stored as NDJSON text.
#[derive(Clone, Debug, Default)]
pub struct Pile {
    /// Held apart, so that a pile of one block allocates nothing.
    first: Block,
    more: Vec<Block>,
    /// The rows after those blocks.
    open: BlockBuilder,
}

impl Unit {
    /// A unit that has produced nothing yet.
    pub fn new(number: u64, rows: Pile, occurrence: u64) -> Self {
        Self { number, rows, occurrence, is_oldest: AtomicBool::new(false), outbox: Mutex::default() }
    }

    /// Notes that no earlier unit of the step is unfinished.
    pub fn become_oldest(&self) {
        self.is_oldest.store(true, Ordering::Relaxed);
    }

    /// Takes the outbox, and lets the unit fill it again.
    pub fn take(&self) -> Outbox {
        let (outbox, waker) = std::mem::take(&mut *self.outbox.lock());
        waker.into_iter().for_each(Waker::wake);
        outbox
    }

    /// The bytes that wait in the outbox.
    pub fn waiting_bytes(&self) -> usize {
        self.outbox.lock().0.effect.bytes()
    }

    pub(super) fn is_oldest(&self) -> bool {
        self.is_oldest.load(Ordering::Relaxed)
    }

    pub(super) fn hand_over(&self, news: Outbox) {
        let outbox = &mut self.outbox.lock().0;
        outbox.effect.append(news.effect);
        outbox.marks.extend(news.marks);
        outbox.position = news.position.or(outbox.position.take());
    }

    pub(super) fn finish_with(&self, effect: Effect) -> Stop {
        self.hand_over(Outbox { effect, ..Outbox::default() });
        Stop::Answered
    }

    /// Waits until the outbox has room: `share` bytes, for a unit whose rows must wait their turn.
    pub(super) async fn room(&self, share: usize) {
        poll_fn(|cx| {
            let (outbox, waker) = &mut *self.outbox.lock();
            if outbox.effect.bytes() < if self.is_oldest() { LEADING_BYTES } else { share } {
                return Poll::Ready(());
            }
            *waker = Some(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

impl Effect {
    /// Adds what became of later rows.
    pub fn append(&mut self, later: Effect) {
        self.rows.append(later.rows);
        self.rejects.append(later.rejects);
        self.sent += later.sent;
        self.skipped += later.skipped;
        self.continued += later.continued;
        self.has_gap |= later.has_gap;
    }

    /// The bytes of its rows and rejects.
    pub fn bytes(&self) -> usize {
        self.rows.len() + self.rejects.len()
    }
}

impl Pile {
    /// Adds the rows of `block`.
    pub fn push(&mut self, block: Block) {
        if block.bytes().len() < SMALL_BLOCK && !self.is_empty() {
            self.open.extend(&block);
        } else {
            self.seal();
            self.push_sealed(block);
        }
    }

    /// Adds the rows of `later`.
    pub fn append(&mut self, mut later: Pile) {
        if self.is_empty() {
            *self = later;
        } else if later.first.is_empty() && later.open.len() < SMALL_BLOCK {
            self.open.append(&later.open);
        } else {
            later.drain().for_each(|block| self.push(block));
        }
    }

    /// The place to build further rows in.
    pub fn builder(&mut self) -> &mut BlockBuilder {
        &mut self.open
    }

    /// Removes all rows, as blocks that are not empty.
    pub fn drain(&mut self) -> impl Iterator<Item = Block> + use<> {
        self.seal();
        let Self { first, more, .. } = std::mem::take(self);
        (!first.is_empty()).then_some(first).into_iter().chain(more)
    }

    /// Keeps only the first `rows` rows.
    pub fn truncate(&mut self, mut rows: usize) {
        for mut block in self.drain() {
            let kept = block.split_to(rows);
            rows -= kept.rows();
            self.push(kept);
        }
    }

    /// A copy of the rows in `range`.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let mut slice = Self::default();
        self.iter().take(range.end).skip(range.start).for_each(|row| slice.open.push(row));
        slice
    }

    /// Each row.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.sealed().flatten().chain(self.open.iter())
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.sealed().map(Block::rows).sum::<usize>() + self.open.rows()
    }

    /// How many bytes they take up.
    pub fn len(&self) -> usize {
        self.sealed().map(|block| block.bytes().len()).sum::<usize>() + self.open.len()
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.first.is_empty() && self.open.is_empty()
    }

    fn sealed(&self) -> impl Iterator<Item = &Block> + Clone {
        std::iter::once(&self.first).chain(&self.more)
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            let block = self.open.finish();
            self.push_sealed(block);
        }
    }

    fn push_sealed(&mut self, block: Block) {
        if self.first.is_empty() {
            self.first = block;
        } else {
            self.more.push(block);
        }
    }
}

impl From<Block> for Pile {
    fn from(first: Block) -> Self {
        Self { first, ..Self::default() }
    }
}

impl Serialize for Pile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut all = BlockBuilder::with_capacity(self.len());
        self.sealed().for_each(|block| all.extend(block));
        all.append(&self.open);
        serializer.serialize_str(std::str::from_utf8(all.buffer()).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Pile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if !text.is_empty() && !text.ends_with('\n') {
            return Err(serde::de::Error::custom("the last row is cut"));
        }
        let rows = memchr::memchr_iter(b'\n', text.as_bytes()).count();
        Ok(Block::new(text.into(), rows).into())
    }
}
