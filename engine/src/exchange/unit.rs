//! A row or batch on its way through a step, and what it hands back to the run.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::fetch::{Position, Stop};
use super::pile::Pile;
use super::send::Part;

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
    /// The rows that a `send` has yet to deliver, the last part first.
    pub unsent: Vec<Part>,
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
