//! A step at run time: its plan, with what all its rows share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use flumen_codecs::Limits;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::gate::{Gate, Permit};
use super::inspect::Inspector;
use super::needs::Needs;
use super::plan::{Concurrency, Mode, Paging, PagingPlan, RecordsPath, StepPlan};
use super::save::Names;
use super::select::Selection;
use super::send::Ack;
use crate::client::{Call, Client, Level, Pacer, Shared};
use crate::expr::{Globals, Scope};

/// JSON values by a bookmark's name, then by the value of its `per`, which is empty without one.
pub type Bookmarks = BTreeMap<String, BTreeMap<String, String>>;

/// What a run lends to each of its steps.
#[derive(Clone, Debug)]
pub struct Context {
    /// The job's name.
    pub job: String,
    /// Variables, bookmarks and the run's start.
    pub globals: Arc<Globals>,
    /// The stored value of each bookmark, for each value of its `per`.
    pub bookmarks: Arc<Bookmarks>,
    /// Whether the run has variables from a capture, which may be a login that expires.
    pub has_captures: bool,
    /// `[max_size]`.
    pub limits: Limits,
    /// What the run's clients share, and the way to the user.
    pub shared: Shared,
    /// Turns true when no further request may start.
    pub stopping: watch::Receiver<bool>,
    /// Has a say in each attempt.
    pub inspector: Option<Arc<dyn Inspector>>,
}

/// A step, ready to take rows.
#[derive(Debug)]
pub struct Step {
    /// What it does.
    pub plan: StepPlan,
    /// Its counters.
    pub stats: Arc<Stats>,
    /// What the run lends to it.
    pub context: Context,
    /// False for a step that runs once, with no row.
    pub has_rows: bool,
    /// How many rows its feeds have handed to the run, in earlier runs too.
    pub followed_rows: AtomicU64,
    pub(super) client: Client,
    pub(super) call: Call,
    pub(super) gate: Arc<Gate>,
    pub(super) needs: Needs,
    /// `records`, if it is a JSONPath.
    pub(super) selection: Option<Arc<Selection>>,
    /// What servers have acknowledged and the run has yet to journal, with the number of its unit.
    pub(super) acks: Mutex<Vec<(u64, Ack)>>,
    pub(super) saved_names: Mutex<Names>,
    /// Bounds the threads that compress its batches: one for each core, and one that is ready to follow.
    pub(super) compressors: Semaphore,
    /// Whether the user has been warned that pages are left unread.
    pub(super) has_told_of_more: AtomicBool,
}

/// A step's counters, read while it runs.
#[derive(Debug, Default)]
pub struct Stats {
    /// Requests made, retries included.
    pub requests: AtomicU64,
    /// Requests made again.
    pub retries: AtomicU64,
    /// Requests that have left and are not yet answered in full.
    pub in_flight: AtomicU64,
    /// Bytes of response bodies, as they crossed the network.
    pub bytes: AtomicU64,
    /// Bytes of request bodies.
    pub bytes_sent: AtomicU64,
    /// The length of the step's one response, if it has only one and knows it.
    pub expected_bytes: AtomicU64,
    /// The `total` of the step's one listing, if it has only one and knows it.
    pub expected_rows: AtomicU64,
    /// What a request last began to wait for, and until when.
    pub waiting: Mutex<Option<(&'static str, Instant)>>,
}

impl Step {
    /// A step that keeps at most `slots` requests open, however high its concurrency.
    pub fn new(
        plan: StepPlan,
        client: Client,
        context: Context,
        stats: Arc<Stats>,
        has_rows: bool,
        slots: usize,
    ) -> Self {
        let call = Call {
            timeouts: plan.timeouts,
            auth: plan.auth,
            home: plan.home.clone(),
            is_send: plan.mode == Mode::Send,
            pace: plan.rate.map(|rate| Arc::new(Pacer::new(rate))),
        };
        let most = plan.concurrency.ceiling().min(slots);
        // A feed keeps its request for good, so one that waited for a turn would never be followed.
        let adapts = matches!(plan.concurrency, Concurrency::Auto(_)) && !plan.response.stream.follow;
        let (gate, needs) = (Arc::new(Gate::new(most, adapts)), Needs::of(&plan));
        let selection = match &plan.response.records {
            Some(RecordsPath::Json(path)) => Some(Selection::new(path.clone())),
            _ => None,
        };
        let compressors = if plan.request.compresses() { crate::cores() + 1 } else { 0 };
        Self {
            plan,
            stats,
            context,
            has_rows,
            followed_rows: AtomicU64::new(0),
            client,
            call,
            gate,
            needs,
            selection,
            acks: Mutex::default(),
            saved_names: Mutex::default(),
            compressors: Semaphore::new(compressors),
            has_told_of_more: AtomicBool::new(false),
        }
    }

    /// The right to start a unit, if the step's concurrency allows one more.
    pub fn try_start(&self) -> Option<Permit> {
        self.gate.try_acquire()
    }

    /// Lets a unit that has become the oldest move on, if it stood back for others.
    pub fn oldest_changed(&self) {
        self.gate.wake_parked();
    }

    /// Takes the acknowledgements that have come since the last call.
    pub fn take_acks(&self) -> Vec<(u64, Ack)> {
        std::mem::take(&mut self.acks.lock())
    }

    /// Calls `look` with what references see of `row` before its unit has started.
    pub fn with_scope<T>(&self, row: &[u8], look: impl FnOnce(&Scope<'_>) -> T) -> T {
        let token = self.needs.token.then(|| self.client.token()).flatten();
        let scope = Scope { token: token.as_deref(), ..Scope::new(&self.context.globals) };
        look(&if self.has_rows { scope.with_row(row) } else { scope })
    }

    /// Tells the user something about this step.
    pub fn tell(&self, level: Level, text: impl FnOnce() -> String) {
        self.context.shared.notice(level, || format!("{}: {}", self.plan.name, text()));
    }

    /// The bytes that one unit may hold back: of a page that is judged whole, or of rows that wait their turn.
    pub(super) fn share_of_memory(&self) -> usize {
        let units = if self.has_rows { self.plan.concurrency.ceiling() } else { 1 };
        ((8 << 20) / units).clamp(128 << 10, 4 << 20)
    }

    pub(super) fn paging(&self) -> Option<&PagingPlan> {
        match &self.plan.paging {
            Paging::On(paging) => Some(paging),
            Paging::Unset | Paging::Off => None,
        }
    }
}

impl Stats {
    pub(super) fn add(counter: &AtomicU64, amount: usize) {
        counter.fetch_add(amount as u64, Ordering::Relaxed);
    }
}
