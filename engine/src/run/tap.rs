//! A run's rows, handed to the program around it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use flumen_codecs::Block;
use parking_lot::Mutex;

/// Takes the place of a job's `[output]`. The run waits while blocks lie in it.
#[derive(Clone, Debug, Default)]
pub struct Tap(Arc<Mutex<(VecDeque<Block>, Option<Waker>)>>);

impl Tap {
    /// The next block. Whoever polls the run should look after each poll.
    pub fn take(&self) -> Option<Block> {
        let (blocks, waker) = &mut *self.0.lock();
        let block = blocks.pop_front();
        waker.take_if(|_| blocks.is_empty()).into_iter().for_each(Waker::wake);
        block
    }

    pub(super) fn poll_ready(&self, cx: &Context<'_>) -> Poll<()> {
        let (blocks, waker) = &mut *self.0.lock();
        if blocks.is_empty() {
            return Poll::Ready(());
        }
        *waker = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn write(&self, block: Block) {
        self.0.lock().0.push_back(block);
    }
}
