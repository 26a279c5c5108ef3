//! How much one read from a socket may take.
//!
//! When the server is the faster side, each read reopens the TCP window, and costs an acknowledgement and a round
//! of the sender's work. Large reads make those few. Buffers grow to this size only when reads keep filling them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::meter::BURST;

const LARGEST: usize = 2 << 20;

/// How many allowances the process holds.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// One connection's limit. The more connections are open, the less a new one gets, so that memory stays flat.
pub(super) struct Allowance(usize);

impl Allowance {
    pub fn new() -> Self {
        Self((LARGEST / (HELD.fetch_add(1, Relaxed) + 1)).max(BURST))
    }

    pub fn bytes(&self) -> usize {
        self.0
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}
