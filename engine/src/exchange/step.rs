//! A step at run time: its plan, with what all its rows share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use flumen_codecs::Limits;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::gate::{Gate, Permit};
use super::inspect::Inspector;
use super::plan::{
    Concurrency, IdempotencyKey, Mode, Paging, PagingKind, PagingPlan, RecordsPath, Rule, StepPlan,
};
use super::save::Names;
use super::send::Ack;
use crate::client::{Call, Client, Level, Pacer, Shared};
use crate::expr::{Condition, Fields, Globals, Reference, Root, Scope};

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
    /// What servers have acknowledged and the run has yet to journal, with the number of its unit.
    pub(super) acks: Mutex<Vec<(u64, Ack)>>,
    pub(super) saved_names: Mutex<Names>,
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

/// What a step's settings ask of each response, worked out once.
#[derive(Debug, Default)]
pub(super) struct Needs {
    /// Something reads the records, so the body must be parsed.
    pub records: bool,
    /// Something reaches into records by JSONPath or a column's name.
    pub json: bool,
    /// Records must be JSON, since something looks for their members.
    pub members: bool,
    /// Something reads `http.body`.
    pub body: bool,
    /// Something reads a part of a JSON document that splitting it would take away.
    pub document: bool,
    /// No row can be built before the body has ended.
    pub end: bool,
    /// Something looks at the response's body as a whole, whether or not it has records.
    pub subject: bool,
    /// Something reads a page's last record.
    pub last: bool,
    /// Something reads `http.`, and so may ask how long the response took.
    pub elapsed: bool,
    /// A request is rendered from the page before it.
    pub previous: bool,
    /// Something reads `event.`.
    pub events: bool,
    /// Records must be events, since `event.` is read of each.
    pub only_events: bool,
    /// Something reads `token.`.
    pub token: bool,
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
            acks: Mutex::default(),
            saved_names: Mutex::default(),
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

impl Needs {
    fn of(plan: &StepPlan) -> Self {
        let response = &plan.response;
        let mut on_records: Vec<&Reference> = response.fields.iter().flat_map(Fields::references).collect();
        on_records
            .extend(response.filter.iter().chain(&response.stream.until).flat_map(Condition::references));
        let mut on_page: Vec<&Reference> = response.total.iter().collect();
        for bookmark in &response.bookmarks {
            if bookmark.is_max { &mut on_records } else { &mut on_page }.push(&bookmark.from);
        }
        on_page.extend(plan.rules.iter().flat_map(|rule| &rule.when).flat_map(Condition::references));
        on_page.extend(response.poll.iter().flat_map(|poll| poll.until.references()));
        if let Paging::On(paging) = &plan.paging {
            if let PagingKind::NextUrl { from } | PagingKind::Cursor { from, .. } = &paging.kind {
                on_page.push(from);
            }
            on_page.extend(paging.until.iter().flat_map(Condition::references));
            on_page.extend(paging.next.iter().flat_map(|next| next.references()));
        }
        let mut on_request: Vec<&Reference> = plan.request.references().collect();
        if let Some(IdempotencyKey::Template(key)) = &plan.idempotency_key {
            on_request.extend(key.references());
        }
        let any = |test: &dyn Fn(&Reference) -> bool| {
            on_records.iter().chain(&on_page).chain(&on_request).any(|reference| test(reference))
        };
        let has_root = |root: Root| any(&|reference| reference.root() == root);
        let is_body = |reference: &Reference| reference.root() == Root::Http && reference.reads_body();
        let keys = match &response.records {
            Some(RecordsPath::Json(path)) => path.leading_keys(),
            _ => &[],
        };
        let has_results = plan.batch.as_ref().is_some_and(|batch| batch.results.is_some());
        let body = any(&is_body) || has_results || plan.mode == Mode::Capture;
        let subject = on_page.iter().any(|reference| reads_subject(reference));
        let merges = plan.mode == Mode::Enrich && response.fields.is_none();
        Self {
            records: plan.mode == Mode::Fetch
                || merges
                || response.records.is_some()
                || response.stream.until.is_some()
                || on_records.iter().any(|reference| reads_subject(reference)),
            json: merges
                || response.columns.is_some()
                || matches!(response.records, Some(RecordsPath::Json(_)))
                || any(&|reference| {
                    matches!(reference.root(), Root::Subject | Root::Column) && !reference.is_batch()
                }),
            members: response.columns.is_some()
                || matches!(response.records, Some(RecordsPath::Json(_)))
                || !has_root(Root::Xml)
                    && on_records
                        .iter()
                        .filter_map(|reference| reference.path())
                        .any(|path| !path.leading_keys().is_empty()),
            document: body
                || response.whole_page
                || on_page.iter().any(|reference| match reference.path() {
                    Some(path) => path.reaches_into(keys),
                    None => reference.root() == Root::Column,
                }),
            end: plan.mode != Mode::Fetch
                || response.whole_page
                || on_records.iter().any(|reference| is_body(reference))
                || response.poll.as_ref().is_some_and(|poll| reads_content(&poll.until)),
            subject,
            last: subject || has_root(Root::Page),
            elapsed: has_root(Root::Http) || plan.mode == Mode::Capture,
            previous: matches!(&plan.paging, Paging::On(paging) if paging.next.is_some())
                || on_request.iter().any(|reference| reference.root() == Root::Page),
            events: has_root(Root::Event),
            only_events: on_records.iter().any(|reference| reference.root() == Root::Event),
            token: has_root(Root::Token),
            body,
        }
    }
}

impl Rule {
    /// Whether the rule can be tried only on a body or record.
    pub(super) fn reads_content(&self) -> bool {
        self.when.as_ref().is_some_and(reads_content)
    }
}

/// Whether `condition` needs more than the head of a response.
pub(super) fn reads_content(condition: &Condition) -> bool {
    condition.references().any(|reference| reads_subject(reference) || reference.reads_body())
}

fn reads_subject(reference: &Reference) -> bool {
    matches!(reference.root(), Root::Subject | Root::Xml | Root::Column | Root::Event)
}
