//! The rows that wait for a step, and how they are cut into units.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Context;

use flumen_codecs::Block;
use tokio::time::{Sleep, sleep};

use crate::exchange::plan::Batching;
use crate::exchange::request::Head;
use crate::exchange::{Pile, Step};
use crate::expr::Scope;

/// A queue takes no more once it holds this many bytes.
const QUEUE_BYTES: usize = 128 << 10;

#[derive(Debug, Default)]
pub(super) struct Batcher {
    /// The batch that is being filled. Its rows come before those of `queue`.
    forming: Forming,
    queue: VecDeque<Block>,
    queued_bytes: usize,
}

#[derive(Debug, Default)]
struct Forming {
    rows: Pile,
    count: usize,
    /// The size of its messages as they are joined, if that matters.
    bytes: usize,
    /// What its body takes beyond the messages: once, and for each.
    overhead: Option<(usize, usize)>,
    /// The method, URL and headers of its rows, if those can differ. `None` inside if they cannot be rendered.
    head: Option<Option<Head>>,
    is_full: bool,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Batcher {
    pub fn push(&mut self, block: Block) {
        self.queued_bytes += block.bytes().len();
        self.queue.push_back(block);
    }

    pub fn has_room(&self) -> bool {
        self.queued_bytes < QUEUE_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.forming.count == 0
    }

    /// A copy of all the rows.
    pub fn rows(&self) -> Pile {
        let mut rows = self.forming.rows.clone();
        self.queue.iter().for_each(|block| rows.push(block.clone()));
        rows
    }

    /// Whether a unit can be [`cut`](Self::cut). `is_last` says that no more rows will come.
    pub fn is_ready(&mut self, step: &Step, is_last: bool, cx: &mut Context<'_>) -> bool {
        let Some(batch) = &step.plan.batch else { return !self.queue.is_empty() };
        while !self.forming.is_full && !self.queue.is_empty() {
            let count = self.queue.front().map_or(0, |block| self.forming.admit(step, batch, block));
            let rows = self.take(count);
            self.forming.rows.push(rows);
        }
        let forming = &mut self.forming;
        if let Some(wait) = batch.wait.filter(|_| forming.count > 0 && !forming.is_full) {
            forming.is_full =
                forming.timer.get_or_insert_with(|| Box::pin(sleep(wait))).as_mut().poll(cx).is_ready();
        }
        forming.is_full || is_last && forming.count > 0
    }

    /// The next unit's rows.
    pub fn cut(&mut self) -> Pile {
        if self.forming.count > 0 { std::mem::take(&mut self.forming).rows } else { self.take(1).into() }
    }

    fn take(&mut self, count: usize) -> Block {
        let taken = self.queue.front_mut().map(|block| block.split_to(count)).unwrap_or_default();
        self.queue.pop_front_if(|block| block.is_empty());
        self.queued_bytes -= taken.bytes().len();
        taken
    }
}

impl Forming {
    /// Counts in as many of the first rows of `block` as fit, and says how many those are.
    fn admit(&mut self, step: &Step, batch: &Batching, block: &Block) -> usize {
        let plan = &step.plan.request;
        let room = batch.size.map_or(usize::MAX, |size| size - self.count);
        let mut admitted = room.min(block.rows());
        if batch.bytes.is_some() || !plan.head_is_constant() {
            let mut message = Vec::new();
            let mut fits =
                |row| step.with_scope(row, |scope| self.fits(step, batch, row, scope, &mut message));
            admitted = block.iter().take(room).take_while(|row| fits(row)).count();
        } else {
            self.count += admitted;
        }
        self.is_full = admitted == room || admitted < block.rows();
        admitted
    }

    /// Counts in `row` if it fits. One that cannot be rendered fails later, in its unit.
    fn fits(
        &mut self,
        step: &Step,
        batch: &Batching,
        row: &[u8],
        scope: &Scope<'_>,
        message: &mut Vec<u8>,
    ) -> bool {
        let plan = &step.plan.request;
        if !plan.head_is_constant() {
            let head = plan.head(scope).ok();
            if *self.head.get_or_insert_with(|| head.clone()) != head {
                return false;
            }
        }
        if let Some(most) = batch.bytes {
            let (fixed, each) = *self.overhead.get_or_insert_with(|| {
                plan.overhead(scope).map_or((0, 0), |overhead| (overhead.fixed, overhead.each))
            });
            message.clear();
            let length = if plan.sends_rows() {
                row.len()
            } else {
                plan.message(scope, message).map_or(0, |()| message.len())
            };
            // A row that is too large by itself goes alone, and the server decides.
            if self.count > 0 && fixed + self.bytes + length + each > most {
                return false;
            }
            self.bytes += length + each;
        }
        self.count += 1;
        true
    }
}
