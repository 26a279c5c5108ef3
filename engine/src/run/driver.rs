//! Moves rows from the source through the stages to the outputs.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use flumen_codecs::Block;
use tokio::sync::watch;

use super::control::{Control, FAILED};
use super::source::Source;
use super::stage::{Delivery, Failed, Stage};
use super::tap::Tap;
use super::{Halt, bookmarks, rejects, saved};
use crate::client::Level;
use crate::exchange::plan::Policy;
use crate::exchange::{Bookmarks, Effect, Severity, masked};
use crate::expr::Globals;
use crate::secret;
use crate::store::Store;

/// How many rounds are made before other tasks get a turn. Few, so that a batch whose reply has come soon frees its
/// memory for the next, while that is still in cache.
const ROUNDS: usize = 4;

pub(super) struct Driver {
    pub source: Source,
    pub stages: Vec<Stage>,
    pub outputs: Outputs,
    pub globals: Arc<Globals>,
    pub control: Control,
    /// Tells the stages' requests that no more may start.
    pub stopping: watch::Sender<bool>,
    pub written: u64,
    /// The bookmarks as they will be when the run completes.
    pub bookmarks: Bookmarks,
    pub has_gap: bool,
    /// Why the run is stopping.
    pub halt: Option<Halt>,
    /// What is wrong with the source. It is told once the rows before it are through, unless they are feeds.
    pub source_fault: Option<Halt>,
    /// The status that failed the run before, and then this one.
    pub failed_status: Option<u16>,
}

/// Which of the store's outputs takes what.
pub(super) struct Outputs {
    /// For each stage, its own.
    pub own: Vec<Option<usize>>,
    pub rejects: Option<usize>,
    pub max_rejects: Option<u64>,
    pub last: Last,
}

/// Where the last stage's rows go.
pub(super) enum Last {
    Store(usize),
    Tap(Tap),
}

impl Driver {
    /// Ready once every row is written, or the run has stopped and no write is in flight.
    pub fn poll(&mut self, store: &mut Store, cx: &mut Context<'_>) -> Poll<Result<(), Halt>> {
        for _ in 0..ROUNDS {
            let has_moved = self.round(store, cx).unwrap_or_else(|halt| self.stop(halt));
            if let Some(fault) = self
                .source_fault
                .take_if(|fault| matches!(fault, Halt::Stale(_)) || has_caught_up(&self.stages))
            {
                self.stop(fault);
            }
            if let Some(halt) = self.halt.take_if(|_| !self.stages.iter().any(Stage::is_writing)) {
                return Poll::Ready(Err(halt));
            }
            if self.halt.is_none() && self.source.saved.is_done && self.stages.iter().all(Stage::is_idle) {
                return Poll::Ready(self.conclude(store));
            }
            if !has_moved {
                store.idle();
                return Poll::Pending;
            }
        }
        // Unlike a plain wake-up, this has the runtime look at its sockets first.
        _ = pin!(tokio::task::yield_now()).poll(cx);
        Poll::Pending
    }

    /// Starts nothing more. Says whether that is news; the first reason stands.
    pub fn stop(&mut self, halt: Halt) -> bool {
        let is_news = !self.stopping.send_replace(true);
        self.halt.get_or_insert(halt);
        self.stages.iter_mut().for_each(Stage::drop_reads);
        is_news
    }

    /// For the input and then each stage: its `limit`, and how many rows count towards that.
    pub fn limits(&self) -> impl Iterator<Item = (Option<u64>, u64)> {
        let stages = self.stages.iter().map(|stage| (stage.step.plan.limit, stage.counted()));
        [(self.source.limit(), self.source.saved.counts.rows_in)].into_iter().chain(stages)
    }

    pub fn snapshot(&mut self) -> Result<saved::Rows, Halt> {
        let stages = self.stages.iter_mut().map(Stage::snapshot).collect::<Result<_, _>>();
        Ok(saved::Rows {
            source: self.source.saved.clone(),
            stages: stages
                .map_err(|error| Halt::Failed(format!("cannot write beside the state file: {error}")))?,
            written: self.written,
            bookmarks: self.bookmarks.clone(),
            has_gap: self.has_gap,
        })
    }

    /// One pass over the stages, last first so that each finds room. Says whether anything has moved.
    fn round(&mut self, store: &mut Store, cx: &mut Context<'_>) -> Result<bool, Halt> {
        let mut has_moved = false;
        let position = self.source.saved.position;
        // Acknowledgements are journalled whatever has become of the outputs.
        for (index, stage) in self.stages.iter_mut().enumerate() {
            has_moved |= stage.poll_units(cx, |ack| {
                Ok::<_, Halt>(store.journal(&saved::encode(&(index, ack, position)).map_err(Halt::Failed)?)?)
            })?;
        }
        for index in (0..self.stages.len()).rev() {
            if self.has_room(index + 1, store, cx)? {
                let delivery = self.stages[index].deliver();
                has_moved |= delivery.has_news;
                self.pass_on(index, delivery, store)?;
            }
        }
        if self.halt.is_some() {
            return Ok(has_moved);
        }
        has_moved |= self.read(store, cx)?;
        if !self.source.is_proven
            && self.source_fault.as_ref().is_none_or(|fault| matches!(fault, Halt::Stale(_)))
        {
            return Ok(has_moved);
        }
        self.close_before_limits();
        let mut is_last =
            self.source.saved.is_done || self.source_fault.is_some() || self.source.is_waiting();
        for stage in &mut self.stages {
            has_moved |= stage.start_units(is_last, cx);
            is_last &= stage.is_idle();
            if is_last && self.source.saved.is_done {
                stage.conclude();
            }
        }
        Ok(has_moved)
    }

    /// Whether the outputs have room, and the stage at `index` if there is one.
    fn has_room(&self, index: usize, store: &mut Store, cx: &mut Context<'_>) -> Result<bool, Halt> {
        let is_ready = store.poll_ready(cx)?.is_ready();
        Ok(is_ready
            && match (self.stages.get(index), &self.outputs.last) {
                (Some(stage), _) => stage.has_room(),
                (None, Last::Tap(tap)) => tap.poll_ready(cx).is_ready(),
                (None, Last::Store(_)) => true,
            })
    }

    fn read(&mut self, store: &mut Store, cx: &mut Context<'_>) -> Result<bool, Halt> {
        if self.source.saved.is_done || self.source_fault.is_some() {
            return Ok(false);
        }
        let is_blocked = self.source.is_replay() && !self.stages.iter().all(Stage::has_room);
        if self.source.is_proven && (is_blocked || !self.has_room(0, store, cx)?) {
            return Ok(false);
        }
        match self.source.poll_next(cx, &self.globals, || has_caught_up(&self.stages)) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Err(fault)) => self.source_fault = Some(fault),
            Poll::Ready(Ok(intake)) => {
                intake.rows.into_iter().for_each(|(index, block)| self.push(index, block, store));
                let mut board = self.control.board();
                (board.input, board.input_share) = (self.source.saved.counts, self.source.progress());
                let notice = self.source.take_notice().map(|text| (board.shared.clone(), text));
                drop(board);
                notice.into_iter().for_each(|(shared, text)| shared.notice(Level::Info, || text));
                self.write(intake.effect, None, self.stages.len(), store)?;
            }
        }
        Ok(true)
    }

    fn pass_on(&mut self, index: usize, mut delivery: Delivery, store: &mut Store) -> Result<(), Halt> {
        if !delivery.effect.rejects.is_empty() {
            delivery.effect.rejects = rejects::seal(&delivery.effect.rejects, index == 0);
        }
        for mark in &delivery.marks {
            bookmarks::apply(
                &mut self.bookmarks,
                &self.stages[index].step.plan,
                mark,
                self.globals.run_started,
            );
        }
        self.write(delivery.effect, self.outputs.own[index], index + 1, store)?;
        match delivery.failed {
            Some(failed) if self.halt.is_none() => Err(self.blame(index, failed)),
            _ => Ok(()),
        }
    }

    /// Sends the rows of `effect` to the output `own` and on to the stage at `next`, and its rejects to theirs.
    fn write(
        &mut self,
        mut effect: Effect,
        own: Option<usize>,
        next: usize,
        store: &mut Store,
    ) -> Result<(), Halt> {
        self.has_gap |= effect.has_gap;
        for block in effect.rows.drain() {
            own.into_iter().for_each(|own| store.write(own, block.clone()));
            self.push(next, block, store);
        }
        let Some(rejects) = self.outputs.rejects.filter(|_| !effect.rejects.is_empty()) else {
            return Ok(());
        };
        effect.rejects.drain().for_each(|block| store.write(rejects, block));
        self.check_rejects()
    }

    pub fn check_rejects(&self) -> Result<(), Halt> {
        let of_steps: u64 = self.stages.iter().map(|stage| stage.board.counts.lock().rejected).sum();
        match (of_steps + self.source.saved.counts.rejected, self.outputs.max_rejects) {
            (rejected, Some(max)) if rejected > max => Err(Halt::Failed(format!(
                "{rejected} rows are rejected, which is more than `rejects.max` = {max}; raise it to go on"
            ))),
            _ => Ok(()),
        }
    }

    /// Gives rows to the stage at `index` or, past the last, to the output.
    fn push(&mut self, index: usize, block: Block, store: &mut Store) {
        if let Some(stage) = self.stages.get_mut(index) {
            return stage.push(block);
        }
        self.written += block.rows() as u64;
        self.control.board().rows_out = self.written;
        match &self.outputs.last {
            _ if block.is_empty() => {}
            Last::Store(output) => store.write(*output, block),
            Last::Tap(tap) => tap.write(block),
        }
    }

    /// Stops the source and the steps that feed a step which has reached its limit.
    fn close_before_limits(&mut self) {
        let Some(sated) = self.stages.iter().rposition(Stage::is_sated) else { return };
        (self.has_gap, self.source_fault) = (true, None);
        self.source.close();
        self.stages[..sated].iter_mut().for_each(|stage| stage.close("a later step reached its limit"));
    }

    fn conclude(&mut self, store: &mut Store) -> Result<(), Halt> {
        for index in 0..self.stages.len() {
            self.stages[index].conclude();
            let mut delivery = self.stages[index].deliver_unclaimed();
            // No step is left to take the receipts of rows that the source no longer has.
            if index + 1 < self.stages.len() {
                delivery.effect.rows.truncate(0);
            }
            self.pass_on(index, delivery, store)?;
            let stage = &self.stages[index];
            if !self.has_gap && !self.source.is_replay() && stage.board.counts.lock().rows_out > 0 {
                bookmarks::check_found(&self.bookmarks, &stage.step).map_err(Halt::Spoiled)?;
            }
        }
        self.check_rejects()
    }

    fn blame(&mut self, index: usize, Failed { failure, unit, is_restored }: Failed) -> Halt {
        let stage = &self.stages[index];
        let mut message = format!("{}: {}", stage.step.plan.name, failure.message());
        let quote = |row| secret::excerpt(&masked(row, secret::is_secret_name), 200);
        match (unit.rows.rows(), unit.rows.iter().next().map(quote)) {
            (1, Some(row)) if stage.step.has_rows => message += &format!("\n  the row: {row}"),
            (rows @ 2.., Some(row)) => {
                message += &format!("\n  the first of {rows} rows in the batch: {row}")
            }
            _ => {}
        }
        *stage.board.stopped.lock() = Some(FAILED.into());
        let status = failure.answer().map(|answer| answer.status.as_u16());
        let before = std::mem::replace(&mut self.failed_status, status);
        // What an earlier step or capture gave may have expired since. If it failed like this then, it has not.
        let has_expired = match status {
            Some(403 | 404 | 410) if index > 0 => true,
            Some(401 | 403) => stage.step.context.has_captures,
            _ => false,
        };
        match failure.severity() {
            Severity::Row(Policy::Fail) if is_restored && has_expired && before != status => {
                Halt::Stale(message)
            }
            Severity::Row(_) | Severity::Stopped => Halt::Failed(message),
            Severity::Spoiled => Halt::Spoiled(message),
            Severity::Stale => Halt::Stale(message),
            Severity::Restart => {
                let names = stage.step.plan.response.bookmarks.iter().map(|bookmark| bookmark.name.clone());
                Halt::Restart(message, names.collect())
            }
        }
    }
}

/// Whether no row is left to wait for. A feed never ends, and its rows have no order.
fn has_caught_up(stages: &[Stage]) -> bool {
    stages.iter().all(Stage::is_idle) || stages.iter().any(Stage::follows)
}
