//! Watching and stopping a run from outside.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::summary::{Counts, StepSummary};
use crate::client::Shared;
use crate::exchange::Stats;
use crate::exchange::plan::Mode;

/// Why the step that failed a run stopped.
pub(super) const FAILED: &str = "failed";

/// A handle on one run. Clones share it, and any thread may use them.
#[derive(Clone, Debug, Default)]
pub struct Control(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    interrupted: watch::Sender<bool>,
    board: Mutex<Board>,
}

/// What the run keeps up to date for its watchers.
#[derive(Debug, Default)]
pub(super) struct Board {
    pub steps: Vec<Arc<StepBoard>>,
    pub input: Counts,
    pub input_share: Option<f64>,
    pub rows_out: u64,
    pub shared: Shared,
}

#[derive(Debug)]
pub(super) struct StepBoard {
    pub name: String,
    pub mode: Mode,
    pub stats: Arc<Stats>,
    pub counts: Mutex<Counts>,
    pub stopped: Mutex<Option<String>>,
}

/// How far a run has come.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// The steps that have begun, in order.
    pub steps: Vec<StepProgress>,
    /// The rows taken from the input.
    pub rows_in: u64,
    /// The rows written.
    pub rows_out: u64,
    /// The share of the input that is read, from 0 to 1, if its size is known.
    pub input_share: Option<f64>,
}

/// How far a step has come.
#[derive(Clone, Debug)]
pub struct StepProgress {
    /// Its counts so far.
    pub summary: StepSummary,
    /// Its requests that are open now.
    pub in_flight: u64,
    /// The bytes of its one response, if their number is known.
    pub expected_bytes: Option<u64>,
    /// The records of its one listing, if their number is known.
    pub expected_rows: Option<u64>,
    /// What it waits for, such as `retry` or `poll`, and for how much longer.
    pub waiting: Option<(String, Duration)>,
}

impl Control {
    /// Asks the run to finish the writes that are in flight, take a checkpoint and return.
    pub fn interrupt(&self) {
        self.0.interrupted.send_replace(true);
    }

    /// How far the run has come.
    pub fn progress(&self) -> Progress {
        let board = self.board();
        let paused = board
            .shared
            .waiting()
            .map(|wait| (format!("{} (it answered {})", wait.origin, wait.status), wait.left));
        let progress = |step: &Arc<StepBoard>| {
            let in_flight = step.stats.in_flight.load(Relaxed);
            let own = step
                .stats
                .waiting
                .lock()
                .map(|(what, until)| (what.to_owned(), until.duration_since(Instant::now())));
            StepProgress {
                summary: step.summary(),
                in_flight,
                expected_bytes: Some(step.stats.expected_bytes.load(Relaxed)).filter(|&bytes| bytes > 0),
                expected_rows: Some(step.stats.expected_rows.load(Relaxed)).filter(|&rows| rows > 0),
                waiting: own
                    .filter(|(_, left)| !left.is_zero())
                    .or_else(|| paused.clone().filter(|_| in_flight > 0)),
            }
        };
        Progress {
            steps: board.steps.iter().map(progress).collect(),
            rows_in: board.input.rows_in,
            rows_out: board.rows_out,
            input_share: board.input_share,
        }
    }

    /// Completes once the run is interrupted.
    pub(super) fn interruption(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut interrupted = self.0.interrupted.subscribe();
        async move {
            if interrupted.wait_for(|&interrupted| interrupted).await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    pub(super) fn board(&self) -> parking_lot::MutexGuard<'_, Board> {
        self.0.board.lock()
    }

    /// The board of the step called `name`. A run that starts over keeps its count of requests.
    pub(super) fn step(&self, name: &str, mode: Mode, counts: Counts) -> Arc<StepBoard> {
        let steps = &mut self.board().steps;
        let known = steps.iter().find(|step| step.name == name).cloned();
        let step = known.unwrap_or_else(|| {
            let (counts, stopped) = Default::default();
            let step =
                Arc::new(StepBoard { name: name.into(), mode, stats: Arc::default(), counts, stopped });
            steps.push(step.clone());
            step
        });
        (*step.counts.lock(), *step.stopped.lock()) = (counts, None);
        step
    }
}

impl StepBoard {
    pub fn summary(&self) -> StepSummary {
        StepSummary {
            name: self.name.clone(),
            mode: match self.mode {
                Mode::Fetch => "fetch",
                Mode::Enrich => "enrich",
                Mode::Send => "send",
                Mode::Capture => "capture",
            },
            counts: *self.counts.lock(),
            requests: self.stats.requests.load(Relaxed),
            retries: self.stats.retries.load(Relaxed),
            bytes: self.stats.bytes.load(Relaxed),
            bytes_sent: self.stats.bytes_sent.load(Relaxed),
            stopped: self.stopped.lock().clone(),
        }
    }
}
