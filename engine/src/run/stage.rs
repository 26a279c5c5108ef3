//! One step of a run: the rows that wait for it, its open units, and their order.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use flumen_codecs::Block;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::coop::unconstrained;
use twox_hash::XxHash3_64;

use super::batcher::Batcher;
use super::control::{FAILED, StepBoard};
use super::ledger::Ledger;
use super::occurrences::Occurrences;
use super::saved;
use crate::client::Level;
use crate::exchange::plan::{IdempotencyKey, Mode};
use crate::exchange::{
    self, Ack, Effect, Failure, Mark, Part, Permit, Position, Severity, Step, Stop, Unit, Work,
};

/// No unit starts while those that have finished and wait their turn hold this many bytes,
const REORDER_BYTES: usize = 8 << 20;
/// or are this many.
const REORDER_UNITS: usize = 4096;

type Running = Pin<Box<dyn Future<Output = (u64, Result<Stop, Failure>)> + Send>>;

pub(super) struct Stage {
    pub step: Arc<Step>,
    pub board: Arc<StepBoard>,
    /// Whether a row is known by its number. Otherwise rows may differ next time, and are known by their hash.
    rows_repeat: bool,
    /// The units that an earlier run left, which start first.
    restored: VecDeque<saved::Unit>,
    /// How many rows had reached the step in earlier runs.
    restored_rows: u64,
    batcher: Batcher,
    taken: u64,
    /// How many rows have reached it.
    received: u64,
    slots: VecDeque<Slot>,
    running: FuturesUnordered<Running>,
    next_number: u64,
    /// The bytes of the slots that have finished.
    finished_bytes: usize,
    pub ledger: Ledger,
    pub occurrences: Occurrences,
    /// It has reached its limit, or a later step has.
    is_closed: bool,
    /// A unit has failed, so no later one starts.
    is_failing: bool,
    has_warned: bool,
    last_stop: Option<Stop>,
}

/// A unit that has started and has not left.
struct Slot {
    unit: Arc<Unit>,
    /// How many rows of the step came before it.
    first: u64,
    /// Where it stood when its last rows left.
    position: Option<Box<Position>>,
    acks: Vec<Ack>,
    outcome: Option<Result<Stop, Failure>>,
    /// What it adds to [`Stage::finished_bytes`].
    bytes: usize,
}

/// What leaves a stage in one go.
#[derive(Default)]
pub(super) struct Delivery {
    pub effect: Effect,
    pub marks: Vec<Mark>,
    /// Whether anything has changed, if only a position.
    pub has_news: bool,
    pub failed: Option<Failed>,
}

/// A unit that has failed the run.
pub(super) struct Failed {
    pub failure: Failure,
    pub unit: Arc<Unit>,
    /// Whether its rows are from an earlier run.
    pub is_restored: bool,
}

impl Stage {
    pub fn new(
        step: Step,
        board: Arc<StepBoard>,
        saved: saved::Stage,
        rows_repeat: bool,
        occurrences: Occurrences,
    ) -> Self {
        let saved::Stage { units, mut queue, acks, taken, is_closed, stopped, .. } = saved;
        let received = taken + queue.rows() as u64;
        let (mut batcher, mut ledger) = (Batcher::default(), Ledger::default());
        queue.drain().for_each(|block| batcher.push(block));
        acks.into_iter().for_each(|ack| ledger.add(ack));
        *board.stopped.lock() = stopped.filter(|why| why != FAILED);
        step.followed_rows.store(board.counts.lock().rows_out, Relaxed);
        let is_closed = is_closed || step.plan.limit == Some(0);
        Self {
            step: Arc::new(step),
            board,
            rows_repeat,
            restored: units.into(),
            restored_rows: received,
            batcher,
            taken,
            received,
            slots: VecDeque::new(),
            running: FuturesUnordered::new(),
            next_number: 0,
            finished_bytes: 0,
            ledger,
            occurrences,
            is_closed,
            is_failing: false,
            has_warned: false,
            last_stop: None,
        }
    }

    pub fn has_room(&self) -> bool {
        self.batcher.has_room()
    }

    pub fn push(&mut self, mut block: Block) {
        if let Some(limit) = self.step.plan.limit.filter(|_| self.sends()) {
            block =
                block.split_to(usize::try_from(limit.saturating_sub(self.received)).unwrap_or(usize::MAX));
        }
        if !self.is_closed && !block.is_empty() {
            self.received += block.rows() as u64;
            self.batcher.push(block);
        }
    }

    /// Whether it wants no more rows, so that earlier steps can stop.
    pub fn is_sated(&self) -> bool {
        self.is_closed || self.sends() && self.step.plan.limit.is_some_and(|limit| self.received >= limit)
    }

    /// How many rows count towards its limit.
    pub fn counted(&self) -> u64 {
        if self.sends() { self.received } else { self.board.counts.lock().rows_out }
    }

    /// Whether it holds no row.
    pub fn is_idle(&self) -> bool {
        self.slots.is_empty() && self.restored.is_empty() && self.batcher.is_empty()
    }

    /// Whether a request is open that would have to be repeated if it were dropped.
    pub fn is_writing(&self) -> bool {
        !self.running.is_empty()
    }

    /// Starts as many units as may run. `is_last` says that no more rows will come.
    pub fn start_units(&mut self, is_last: bool, cx: &mut Context<'_>) -> bool {
        let before = self.next_number;
        let is_last = is_last || self.is_sated();
        while self.may_start()
            && (!self.restored.is_empty() || self.batcher.is_ready(&self.step, is_last, cx))
        {
            let Some(permit) = self.step.try_start() else {
                self.warn_of_unfollowed_rows();
                break;
            };
            let unit = self.restored.pop_front().unwrap_or_else(|| self.cut());
            self.start(unit, permit);
        }
        self.next_number > before
    }

    fn may_start(&self) -> bool {
        let plan = &self.step.plan;
        let finished = self.slots.len().saturating_sub(self.running.len());
        // Each row of `enrich` gives at most one, so no request is made in vain.
        let is_enough = |limit| self.board.counts.lock().rows_out + self.slots.len() as u64 >= limit;
        !self.is_failing
            && finished < REORDER_UNITS
            && self.finished_bytes < REORDER_BYTES
            && !plan.limit.filter(|_| plan.mode == Mode::Enrich).is_some_and(is_enough)
    }

    fn cut(&mut self) -> saved::Unit {
        let (rows, first) = (self.batcher.cut(), self.taken);
        self.taken += rows.rows() as u64;
        let occurrence = match self.step.plan.idempotency_key {
            Some(IdempotencyKey::Derived) => self.occurrences.count(self.step.request_hash(&rows)),
            _ => 0,
        };
        saved::Unit { rows, first, occurrence, position: None }
    }

    fn start(&mut self, saved::Unit { rows, first, occurrence, position }: saved::Unit, permit: Permit) {
        let number = self.next_number;
        self.next_number += 1;
        let mut work = Work { position: position.clone(), ..Work::default() };
        let mut acks = Vec::new();
        if self.sends() {
            let ids = match self.rows_repeat {
                true => (first..first + rows.rows() as u64).collect(),
                false => rows.iter().map(|row| XxHash3_64::oneshot_with_seed(occurrence, row) >> 1).collect(),
            };
            let (unsent, ack) = self.ledger.claim(Part { rows: rows.clone(), ids, label: String::new() });
            work.unsent = unsent;
            acks.extend(ack);
        }
        let unit = Arc::new(Unit::new(number, rows, occurrence));
        if self.slots.is_empty() {
            unit.become_oldest();
        }
        let (step, own) = (self.step.clone(), unit.clone());
        let requests = async move { (number, exchange::run(step, own, work, permit).await) };
        // A reply is short, and to yield in its midst would poll all the others in vain. A stream must yield.
        self.running.push(match self.step.plan.mode {
            Mode::Fetch => Box::pin(requests),
            _ => Box::pin(unconstrained(requests)),
        });
        self.slots.push_back(Slot { unit, first, position, acks, outcome: None, bytes: 0 });
    }

    /// Lets the open units work. Each acknowledgement goes to `journal` before another unit can take its place.
    pub fn poll_units<E>(
        &mut self,
        cx: &mut Context<'_>,
        mut journal: impl FnMut(&Ack) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut has_moved = false;
        loop {
            let finished = self.running.poll_next_unpin(cx);
            if self.sends() {
                for (number, ack) in self.step.take_acks() {
                    let journalled = journal(&ack);
                    slot_of(&mut self.slots, number).into_iter().for_each(|slot| slot.acks.push(ack.clone()));
                    journalled?;
                }
            }
            let Poll::Ready(Some((number, outcome))) = finished else { return Ok(has_moved) };
            has_moved = true;
            self.is_failing |= outcome.is_err();
            if let Some(slot) = slot_of(&mut self.slots, number) {
                let receipts: usize = slot.acks.iter().map(|ack| ack.effect.bytes()).sum();
                slot.bytes = slot.unit.rows.len() + slot.unit.waiting_bytes() + receipts;
                slot.outcome = Some(outcome);
                self.finished_bytes += slot.bytes;
            }
        }
    }

    /// Takes all that may leave: from the oldest units or, in a step that is not ordered, from any.
    pub fn deliver(&mut self) -> Delivery {
        let plan = &self.step.plan;
        let is_ordered = plan.ordered && !self.follows();
        let (mut delivery, mut at, mut rows_in) = (Delivery::default(), 0, 0);
        while let Some(slot) = self.slots.get_mut(at) {
            let is_done = matches!(slot.outcome, Some(Ok(_)));
            if is_done || plan.mode == Mode::Fetch {
                let outbox = slot.unit.take();
                delivery.has_news |= is_done || outbox.position.is_some();
                delivery.effect.append(outbox.effect);
                delivery.marks.extend(outbox.marks);
                slot.position = outbox.position.or(slot.position.take());
            }
            match &slot.outcome {
                Some(Ok(stop)) => {
                    self.last_stop = Some(*stop);
                    self.finished_bytes -= slot.bytes;
                    rows_in += slot.unit.rows.rows() as u64;
                    slot.acks.drain(..).for_each(|ack| delivery.effect.append(ack.effect));
                    self.slots.remove(at);
                }
                Some(Err(failure))
                    if failure.severity() != Severity::Stopped && delivery.failed.is_none() =>
                {
                    let is_restored = slot.first < self.restored_rows;
                    delivery.failed =
                        Some(Failed { failure: failure.clone(), unit: slot.unit.clone(), is_restored });
                    if is_ordered {
                        break;
                    }
                    at += 1;
                }
                _ if is_ordered => break,
                _ => at += 1,
            }
        }
        if let Some(oldest) = self.slots.front().filter(|_| rows_in > 0) {
            oldest.unit.become_oldest();
            self.step.oldest_changed();
        }
        if delivery.has_news {
            self.count(&mut delivery, if self.step.has_rows { rows_in } else { 0 });
        }
        delivery
    }

    /// Counts a delivery, which is cut at the step's limit.
    fn count(&mut self, delivery: &mut Delivery, rows_in: u64) {
        let board = self.board.clone();
        let mut counts = board.counts.lock();
        let room =
            self.step.plan.limit.filter(|_| !self.sends()).map(|limit| limit.saturating_sub(counts.rows_out));
        if let Some(room) = room.filter(|&room| delivery.effect.rows.rows() as u64 >= room) {
            // The row of a failed feed can push out another's, whose bookmark must not pass it.
            if delivery.effect.rows.rows() as u64 > room {
                delivery.marks.clear();
            }
            delivery.effect.rows.truncate(room as usize);
            // What fails behind the limit was never asked for.
            delivery.failed = None;
            self.close("limit reached");
        }
        counts.rows_in += rows_in;
        counts.add(&delivery.effect);
    }

    /// What an earlier run delivered of rows that did not come again.
    pub fn deliver_unclaimed(&mut self) -> Delivery {
        let mut delivery = Delivery::default();
        std::mem::take(&mut self.ledger).acks().for_each(|ack| delivery.effect.append(ack.effect));
        self.count(&mut delivery, 0);
        delivery
    }

    /// Drops the rows that wait, since nothing more is wanted of this step.
    pub fn close(&mut self, reason: &str) {
        self.is_closed = true;
        (self.batcher, self.restored) = Default::default();
        self.drop_reads();
        if self.running.is_empty() && !self.sends() {
            (self.slots, self.finished_bytes) = Default::default();
        }
        self.board.stopped.lock().get_or_insert_with(|| reason.into());
    }

    /// Cancels the open requests, unless one might change something and not be known to have.
    pub fn drop_reads(&mut self) {
        if !self.sends() && (self.step.plan.reads_only || self.step.plan.mode == Mode::Fetch) {
            self.running.clear();
        }
    }

    /// Notes that the step has seen its last row.
    pub fn conclude(&self) {
        let reason = || match self.last_stop {
            _ if self.is_sated() => Stop::Limit.to_string(),
            Some(stop) if stop != Stop::Answered || !self.step.has_rows => stop.to_string(),
            _ => "end of input".into(),
        };
        self.board.stopped.lock().get_or_insert_with(reason);
    }

    pub fn snapshot(&mut self) -> io::Result<saved::Stage> {
        let open = self.slots.iter().map(|slot| saved::Unit {
            rows: slot.unit.rows.clone(),
            first: slot.first,
            occurrence: slot.unit.occurrence,
            position: slot.position.clone(),
        });
        Ok(saved::Stage {
            units: open.chain(self.restored.iter().cloned()).collect(),
            queue: self.batcher.rows(),
            acks: self
                .slots
                .iter()
                .flat_map(|slot| slot.acks.iter().cloned())
                .chain(self.ledger.acks())
                .collect(),
            taken: self.taken,
            occurrences: self.occurrences.sync()?,
            is_closed: self.is_closed,
            counts: *self.board.counts.lock(),
            // A step that has failed goes on in the next run.
            stopped: self.board.stopped.lock().clone().filter(|_| !self.is_failing),
        })
    }

    /// Whether its rows are feeds, which may never end and have no order.
    pub fn follows(&self) -> bool {
        self.step.plan.response.stream.follow
    }

    fn sends(&self) -> bool {
        self.step.plan.mode == Mode::Send
    }

    fn warn_of_unfollowed_rows(&mut self) {
        if self.follows() && !std::mem::replace(&mut self.has_warned, true) {
            let open = self.running.len();
            let text =
                || format!("{open} feeds are followed, and more wait for one to end; raise `concurrency`");
            self.step.tell(Level::Warning, text);
        }
    }
}

fn slot_of(slots: &mut VecDeque<Slot>, number: u64) -> Option<&mut Slot> {
    // In an ordered step the numbers have no gaps.
    let guess = usize::try_from(number.checked_sub(slots.front()?.unit.number)?).ok()?;
    let at = match slots.get(guess) {
        Some(slot) if slot.unit.number == number => guess,
        _ => slots.binary_search_by_key(&number, |slot| slot.unit.number).ok()?,
    };
    slots.get_mut(at)
}
