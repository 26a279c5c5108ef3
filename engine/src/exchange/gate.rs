//! How many requests a step has open.
//!
//! A unit keeps its permit from its first request to its last, and units start in order, so the oldest always
//! has one. When the limit falls, the others stand back between two requests.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::client::{Adaptive, Signal};

#[derive(Debug)]
pub(super) struct Gate {
    state: Mutex<State>,
    adapts: bool,
    changed: Notify,
}

#[derive(Debug)]
struct State {
    adaptive: Option<Adaptive>,
    limit: usize,
    held: usize,
    /// How many holders stand back.
    parked: usize,
    /// For each free permit whose `pause` may not be over, when it is.
    resting: VecDeque<Instant>,
}

/// The right to have one request open.
#[derive(Debug)]
pub struct Permit {
    gate: Arc<Gate>,
    /// The end of the `pause` after the last response. It passes to the permit's next holder.
    pub(super) rests_until: Option<Instant>,
}

/// Counts a holder as standing back, also if it is dropped while it waits.
struct Parked<'a>(&'a Gate);

impl Gate {
    pub fn new(most: usize, adapts: bool) -> Self {
        let adaptive = adapts.then(|| Adaptive::new(most));
        let limit = adaptive.as_ref().map_or(most, Adaptive::limit);
        let state = State { adaptive, limit, held: 0, parked: 0, resting: VecDeque::new() };
        Self { state: Mutex::new(state), adapts, changed: Notify::new() }
    }

    pub fn try_acquire(self: &Arc<Self>) -> Option<Permit> {
        let mut state = self.state.lock();
        (state.held < state.limit).then(|| {
            state.held += 1;
            Permit { gate: self.clone(), rests_until: state.resting.pop_front() }
        })
    }

    /// Whether the limit follows what is observed.
    pub fn adapts(&self) -> bool {
        self.adapts
    }

    pub fn observe(&self, signal: impl FnOnce() -> Option<Signal>) {
        let Some(signal) = self.adapts.then(signal).flatten() else { return };
        let state = &mut *self.state.lock();
        if let Some(adaptive) = &mut state.adaptive {
            adaptive.observe(signal, Instant::now());
            state.limit = adaptive.limit();
        }
        if state.parked > 0 {
            self.changed.notify_waiters();
        }
    }

    pub fn wake_parked(&self) {
        if self.adapts && self.state.lock().parked > 0 {
            self.changed.notify_waiters();
        }
    }

    /// Whether more holders are at work than the limit allows.
    pub fn is_crowded(&self) -> bool {
        self.adapts && {
            let state = self.state.lock();
            state.held - state.parked > state.limit
        }
    }

    /// Waits until there is room for the caller, who holds a permit, or until it is the oldest.
    pub async fn stand_back(&self, is_oldest: impl Fn() -> bool) {
        while !is_oldest() && self.is_crowded() {
            let changed = self.changed.notified();
            self.state.lock().parked += 1;
            let _parked = Parked(self);
            changed.await;
        }
    }
}

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        self.0.state.lock().parked -= 1;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        state.held -= 1;
        state.resting.extend(self.rests_until);
        if state.parked > 0 {
            self.gate.changed.notify_waiters();
        }
    }
}
