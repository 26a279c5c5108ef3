//! One run from its state file to its summary: what to continue, the captures, and the rows between them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::control::{Control, StepBoard};
use super::driver::{Driver, Last, Outputs};
use super::occurrences::Occurrences;
use super::plan::{Outline, Pipeline, Planner, Restart};
use super::saved::{self, Phase, Saved, Unfinished};
use super::source::Source;
use super::stage::Stage;
use super::summary::{Counts, Outcome, Summary};
use super::tap::Tap;
use super::{Halt, bookmarks, capture};
use crate::client::{Client, Level, Observer, Shared};
use crate::exchange::plan::{ConnectionPlan, IdempotencyKey, Mode, StepPlan};
use crate::exchange::{Context, Step};
use crate::expr::Globals;
use crate::net::Dialer;
use crate::secret;
use crate::store::{OutputSettings, StateFile, Store, Target, WriteMode};

/// How long the writes in flight may take once a run is stopping.
const GRACE: Duration = Duration::from_secs(60);

/// How a run meets the program around it.
#[derive(Clone, Default)]
pub struct Options {
    /// Hears warnings and logs.
    pub observer: Option<Arc<dyn Observer>>,
    /// Watches and stops the run.
    pub control: Control,
    /// Takes the rows in place of the job's `[output]`.
    pub tap: Option<Tap>,
    /// Stands in for TCP.
    pub dialer: Option<Arc<dyn Dialer>>,
}

/// Runs a job, or continues it.
pub async fn execute(planner: &dyn Planner, options: Options) -> Summary {
    let began = Instant::now();
    let listener = Arc::new(Listener { observer: options.observer.clone(), token_rotated: Notify::new() });
    let shared = options.dialer.iter().cloned().fold(Shared::new(listener.clone()), Shared::with_dialer);
    options.control.board().shared = shared.clone();
    let outline = planner.outline();
    let mut session = Session {
        planner,
        outline,
        options,
        listener,
        shared,
        clients: Vec::new(),
        globals: outline.globals.clone(),
        saved: Saved::default(),
        run: Unfinished::default(),
        can_roll_back: false,
        has_used_input: false,
        summary: Summary::default(),
    };
    let outcome = Box::pin(session.run()).await;
    session.summarise(outcome, began)
}

struct Session<'a> {
    planner: &'a dyn Planner,
    outline: &'a Outline,
    options: Options,
    listener: Arc<Listener>,
    shared: Shared,
    clients: Vec<(Arc<ConnectionPlan>, Client)>,
    globals: Globals,
    /// What outlives the run. Its `unfinished` is in `run`.
    saved: Saved,
    run: Unfinished,
    /// Whether starting over leaves no trace of the rows so far.
    can_roll_back: bool,
    /// Whether some of an input has been read that cannot be read again.
    has_used_input: bool,
    summary: Summary,
}

/// Passes notices on, and hears when a refresh token must be saved.
struct Listener {
    observer: Option<Arc<dyn Observer>>,
    token_rotated: Notify,
}

impl Session<'_> {
    /// Tries the job, and once more from its start if that is called for and safe.
    async fn run(&mut self) -> Result<(), Halt> {
        let (mut restart, mut forgotten, mut has_restarted) = (self.outline.restart, Vec::new(), false);
        loop {
            let why = match self.try_once(restart, &forgotten).await {
                Err(Halt::Stale(why)) if self.run.may_start_over && self.has_used_input => {
                    let note = "the input cannot be read twice, so it takes another run to start over";
                    return Err(Halt::Failed(format!("cannot continue the unfinished run: {why}\n  {note}")));
                }
                Err(Halt::Stale(why)) if self.summary.resumed && self.run.may_start_over => why,
                Err(Halt::Stale(why)) => {
                    self.summary.resumable = false;
                    return Err(Halt::Failed(format!(
                        "cannot continue the unfinished run: {why}\n  starting over may repeat rows that were \
                         sent or appended; to do so, run with --restart"
                    )));
                }
                Err(Halt::Restart(why, names)) if self.can_roll_back && !has_restarted => {
                    (forgotten, has_restarted) = (names, true);
                    why
                }
                outcome => return outcome,
            };
            self.shared.notice(Level::Info, || format!("starting over: {why}"));
            restart = Restart::Run;
        }
    }

    async fn try_once(&mut self, restart: Restart, forgotten: &[String]) -> Result<(), Halt> {
        let mut state = self.open_state(restart)?;
        let journal = self.load(state.as_ref(), restart)?;
        self.saved.bookmarks.retain(|name, _| !forgotten.contains(name));
        let before = self.outline.captures_before.len();
        if !self.summary.resumed && before > 0 {
            self.run_captures(state, 0..before).await?;
            state = self.open_state(Restart::No)?;
        }
        if let Phase::Captures(_) = self.run.phase {
            // Opening the input checks that it is still the one whose rows are written.
            let source = self.planner.pipeline(&self.globals).map_err(Halt::Failed)?.source;
            Source::open(source, Vec::new(), self.run.rows.source.clone(), self.outline.limits)?;
        } else {
            self.run_rows(state.take(), journal).await?;
        }
        match self.run.phase {
            Phase::Captures(done) if done < self.outline.captures_after.len() => {
                let state = if state.is_some() { state } else { self.open_state(Restart::No)? };
                self.run_captures(state, before + done..before + self.outline.captures_after.len()).await
            }
            _ => Ok(()),
        }
    }

    fn open_state(&self, restart: Restart) -> Result<Option<StateFile>, Halt> {
        let open = |path| match StateFile::open(path) {
            Err(error) if error.is_damaged() && restart == Restart::All => StateFile::open_blank(path),
            opened => opened,
        };
        Ok(self.outline.state.as_ref().map(open).transpose()?)
    }

    /// Reads the state, and either takes up its unfinished run, giving the journal, or begins a new one.
    fn load(&mut self, state: Option<&StateFile>, restart: Restart) -> Result<Vec<saved::Entry>, Halt> {
        let (mut journal, mut is_whole) = (Vec::new(), true);
        self.summary.resumed = false;
        if let Some((state, bytes)) = state.and_then(|state| Some((state, state.checkpoint()?))) {
            let entries = state.journal().iter().map(|entry| saved::decode(entry).map(|(entry, _)| entry));
            match saved::decode(bytes).and_then(|saved| Ok((saved, entries.collect::<Result<_, _>>()?))) {
                Ok(read) => ((self.saved, is_whole), journal) = read,
                Err(_) if restart == Restart::All => {}
                Err(why) => {
                    let path = state.path().display();
                    return Err(Halt::Failed(format!(
                        "{path} is damaged: {why}; to start over, run with --restart=all"
                    )));
                }
            }
        }
        self.shared.set_refresh_tokens(&self.saved.refresh_tokens);
        if restart == Restart::All {
            self.saved.bookmarks.clear();
        }
        let has_progress =
            |run: &Unfinished| run.phase != Phase::Rows || run.rows.has_progress() || !journal.is_empty();
        self.globals = self.outline.globals.clone();
        let Some(run) =
            self.saved.unfinished.take().filter(|run| restart == Restart::No && has_progress(run))
        else {
            let started = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
            self.globals.run_started = Some(started);
            self.run = Unfinished {
                fingerprint: self.outline.fingerprint,
                started: started.to_string(),
                ..Unfinished::default()
            };
            self.show_counts();
            return Ok(Vec::new());
        };
        (self.run, self.summary.resumed) = (run, true);
        match &self.run.spoiled {
            _ if self.run.fingerprint != self.outline.fingerprint => {
                return Err(Halt::Stale("the job has changed".into()));
            }
            _ if !is_whole => return Err(Halt::Stale("a credential that it refers to has changed".into())),
            Some(why) => return Err(Halt::Stale(format!("the last run failed with: {why}"))),
            None => {}
        }
        self.globals.run_started = self.run.started.parse().ok();
        for (name, value) in self.run.captured.clone() {
            self.set_variable(name, value.into());
        }
        self.show_counts();
        let (started, written) = (&self.run.started, self.run.rows.written);
        self.shared
            .notice(Level::Info, || format!("continuing the run of {started}, after {written} rows written"));
        Ok(journal)
    }

    fn show_counts(&self) {
        let mut board = self.options.control.board();
        (board.input, board.rows_out) = (self.run.rows.source.counts, self.run.rows.written);
    }

    fn set_variable(&mut self, name: String, value: Bytes) {
        capture::hide(&value, self.outline.secret_vars.contains(&name));
        self.run.captured.insert(name.clone(), String::from_utf8_lossy(&value).into_owned());
        self.globals.vars.insert(name, value);
    }

    /// The state file's content, with the run in it if it `is_unfinished`.
    fn encode(&mut self, is_unfinished: bool) -> Result<Vec<u8>, Halt> {
        self.saved.refresh_tokens = self.shared.refresh_tokens();
        self.saved.unfinished = is_unfinished.then(|| std::mem::take(&mut self.run));
        let bytes = saved::encode(&self.saved);
        self.saved.unfinished.take().into_iter().for_each(|run| self.run = run);
        bytes.map_err(Halt::Failed)
    }

    /// What the state file keeps once the outputs are in place, if anything.
    fn encode_rest(&mut self) -> Result<Option<Vec<u8>>, Halt> {
        let is_unfinished =
            matches!(self.run.phase, Phase::Captures(done) if done < self.outline.captures_after.len());
        let bytes = self.encode(is_unfinished)?;
        Ok((is_unfinished || !self.saved.bookmarks.is_empty() || !self.saved.refresh_tokens.is_empty())
            .then_some(bytes))
    }

    async fn run_captures(
        &mut self,
        state: Option<StateFile>,
        indexes: std::ops::Range<usize>,
    ) -> Result<(), Halt> {
        let mut store = Store::open(state, Vec::new(), false)?;
        let mut outcome = Ok(());
        for index in indexes {
            outcome = self.capture(index, &mut store).await;
            if outcome.is_err() {
                break;
            }
            if let Phase::Captures(done) = &mut self.run.phase {
                *done += 1;
                store.checkpoint(self.encode(true)?);
            }
        }
        self.summary.resumable =
            outcome.is_err() && self.run.phase != Phase::Rows && self.outline.state.is_some();
        let finished = store.finish(self.encode(self.run.phase != Phase::Rows)?, self.encode_rest()?).await;
        outcome.and(finished.map(drop).map_err(Halt::from))
    }

    async fn capture(&mut self, index: usize, store: &mut Store) -> Result<(), Halt> {
        let plan = self.planner.capture(index, &self.globals).map_err(Halt::Failed)?;
        let name = plan.name.clone();
        let stopping = watch::Sender::new(false);
        let context = self.context(Arc::new(self.globals.clone()), &stopping);
        let (step, board) = self.step(plan, context, Counts::default(), false, 1)?;
        let (listener, mut interruption) = (self.listener.clone(), pin!(self.options.control.interruption()));
        let mut request = pin!(capture::run(step, &board));
        let value = loop {
            tokio::select! {
                value = &mut request => break value?,
                () = &mut interruption => return Err(Halt::Interrupted),
                () = listener.token_rotated.notified() => store.checkpoint(self.encode(self.run.phase != Phase::Rows)?),
            }
        };
        self.set_variable(name, value);
        Ok(())
    }

    async fn run_rows(&mut self, state: Option<StateFile>, journal: Vec<saved::Entry>) -> Result<(), Halt> {
        let pipeline = self.planner.pipeline(&self.globals).map_err(Halt::Failed)?;
        let (settings, outputs) = self.lay_out(&pipeline);
        if let Target::File(path) = &pipeline.rejects.target {
            self.summary.rejects_path = Some(path.display().to_string());
        }
        let steps = || pipeline.stages.iter().map(|stage| &stage.step);
        let sends = steps().any(|step| step.mode == Mode::Send);
        let followed: Vec<String> = steps()
            .filter(|step| step.response.stream.follow)
            .flat_map(|step| step.response.bookmarks.iter().map(|bookmark| bookmark.name.clone()))
            .collect();
        let follows = steps().any(|step| step.response.stream.follow);
        let rows = || settings.iter().filter(|output| !output.rejects);
        let is_fleeting =
            self.options.tap.is_some() || rows().any(|output| matches!(output.target, Target::Stdout));
        let is_resumable = state.is_some() && (sends || !followed.is_empty() || !is_fleeting);
        let lasts = |output: &OutputSettings| {
            !matches!(output.target, Target::Stdout) && output.write != WriteMode::Replace
        };
        self.run.may_start_over = !sends && !rows().any(lasts) || follows && is_fleeting;
        let stays = |output: &OutputSettings| {
            matches!(output.target, Target::Table { .. }) && output.write == WriteMode::Append
        };
        self.can_roll_back = !sends && !follows && !is_fleeting && !rows().any(stays);

        let mut driver = self.driver(pipeline, outputs, journal)?;
        let mut store = Store::open(state, settings, self.summary.resumed)?;
        self.has_used_input = driver.source.is_fleeting;
        self.can_roll_back &= !self.has_used_input;
        let mut checkpoint = |session: &mut Self, driver: &mut Driver| {
            session.run.rows = if is_resumable { driver.snapshot()? } else { saved::Rows::default() };
            session.run.failed_status = driver.failed_status;
            for (name, values) in driver.bookmarks.iter().filter(|(name, _)| followed.contains(name)) {
                session.saved.bookmarks.insert(name.clone(), values.clone());
            }
            session.encode(is_resumable)
        };
        let outcome = match self.run.phase {
            Phase::Rows => self.drive(&mut driver, &mut store, &mut checkpoint).await,
            _ => Ok(()),
        };
        if let Err(halt) = outcome {
            match &halt {
                Halt::Spoiled(why) => self.run.spoiled = Some(secret::mask(why).into_owned()),
                Halt::Stale(why) if self.run.may_start_over => {
                    self.run.spoiled = Some(secret::mask(why).into_owned())
                }
                Halt::Restart(why, names) if !self.can_roll_back => {
                    self.run.spoiled = Some(secret::mask(why).into_owned());
                    self.saved.bookmarks.retain(|name, _| !names.contains(name));
                    driver.bookmarks.retain(|name, _| !names.contains(name));
                }
                _ => {}
            }
            let bytes = checkpoint(self, &mut driver);
            self.summary.resumable =
                is_resumable && self.run.spoiled.is_none() && self.run.rows.has_progress();
            drop(driver);
            let suspended = store.suspend(bytes.ok()).await;
            return Err(match (halt, suspended) {
                (Halt::Interrupted, Err(error)) => error.into(),
                (halt, _) => halt,
            });
        }
        self.run.phase = Phase::Publishing;
        let finishing = checkpoint(self, &mut driver)?;
        if !driver.has_gap && !driver.source.is_replay() {
            self.saved.bookmarks = std::mem::take(&mut driver.bookmarks);
        }
        self.run.phase = Phase::Captures(0);
        self.summary.resumable = is_resumable;
        let reports = store.finish(finishing, self.encode_rest()?).await?;
        self.summary.resumable = false;
        self.summary.guarded_formulas = reports.iter().map(|report| report.formulas_guarded).sum();
        driver.stages.iter_mut().for_each(|stage| stage.occurrences.remove());
        Ok(())
    }

    /// Polls the driver to its end, with a checkpoint first and then at every interval.
    async fn drive(
        &mut self,
        driver: &mut Driver,
        store: &mut Store,
        checkpoint: &mut (impl FnMut(&mut Self, &mut Driver) -> Result<Vec<u8>, Halt> + Send),
    ) -> Result<(), Halt> {
        let has_state = self.outline.state.is_some();
        if has_state {
            store.checkpoint(checkpoint(self, driver)?);
            store.durable().await?;
        }
        let (every, listener) = (self.outline.checkpoint_every, self.listener.clone());
        let mut due = next_checkpoint(store, every, has_state);
        let mut interruption = pin!(self.options.control.interruption());
        let mut stopping = driver.stopping.subscribe();
        let mut grace = pin!(async {
            _ = stopping.wait_for(|&stopping| stopping).await;
            sleep(GRACE).await;
        });
        loop {
            let is_running = driver.halt.is_none();
            let is_urgent = tokio::select! {
                biased;
                () = &mut interruption, if is_running => {
                    driver.stop(Halt::Interrupted);
                    continue;
                }
                () = &mut grace => return Err(driver.halt.take().unwrap_or(Halt::Interrupted)),
                () = listener.token_rotated.notified(), if has_state => true,
                () = &mut due => false,
                outcome = poll_fn(|cx: &mut TaskContext<'_>| -> Poll<_> { driver.poll(store, cx) }) => return outcome,
            };
            match checkpoint(self, driver) {
                Ok(bytes) => store.checkpoint(bytes),
                Err(halt) => _ = driver.stop(halt),
            }
            if !is_urgent {
                due = next_checkpoint(store, every, has_state);
            }
        }
    }

    /// The store's outputs, and which of them takes what.
    fn lay_out(&self, pipeline: &Pipeline) -> (Vec<OutputSettings>, Outputs) {
        let mut settings = Vec::new();
        let mut add = |output: &OutputSettings| {
            settings.push(output.clone());
            settings.len() - 1
        };
        let outputs = Outputs {
            own: pipeline.stages.iter().map(|stage| stage.output.as_ref().map(&mut add)).collect(),
            rejects: add(&pipeline.rejects),
            max_rejects: pipeline.max_rejects,
            last: self.options.tap.clone().map_or_else(|| Last::Store(add(&pipeline.output)), Last::Tap),
        };
        (settings, outputs)
    }

    fn driver(
        &mut self,
        pipeline: Pipeline,
        outputs: Outputs,
        journal: Vec<saved::Entry>,
    ) -> Result<Driver, Halt> {
        let mut rows = std::mem::take(&mut self.run.rows);
        if !self.summary.resumed {
            rows.bookmarks = self.saved.bookmarks.clone();
        }
        let plans: Vec<StepPlan> = pipeline.stages.into_iter().map(|stage| stage.step).collect();
        let mut globals = self.globals.clone();
        plans.iter().for_each(|plan| bookmarks::expose(&self.saved.bookmarks, plan, &mut globals));
        let (globals, stopping) = (Arc::new(globals), watch::Sender::new(false));
        let has_input = pipeline.source.input.is_some();
        let names = plans.iter().map(|plan| plan.name.clone()).collect();
        let source = Source::open(pipeline.source, names, rows.source, self.outline.limits)?;

        let slots: Vec<usize> = plans.iter().map(|plan| share_of_pool(plan, &plans)).collect();
        let mut stages = Vec::new();
        let mut saved_stages = rows.stages.into_iter();
        for (index, (plan, slots)) in plans.into_iter().zip(slots).enumerate() {
            let saved = saved_stages.next().unwrap_or_default();
            let occurrences = match (&plan.idempotency_key, &self.outline.state) {
                (Some(IdempotencyKey::Derived), Some(state)) => {
                    let path = state.with_added_extension(format!("keys{index}"));
                    let lost = |error| Halt::Stale(format!("cannot read {}: {error}", path.display()));
                    Occurrences::open(path.clone(), saved.occurrences).map_err(lost)?
                }
                _ => Occurrences::default(),
            };
            let context = self.context(globals.clone(), &stopping);
            let (step, board) = self.step(plan, context, saved.counts, index > 0 || has_input, slots)?;
            stages.push(Stage::new(step, board, saved, index == 0 && source.repeats(), occurrences));
        }
        for (index, ack) in journal {
            stages.get_mut(index).into_iter().for_each(|stage| stage.ledger.add(ack.clone()));
        }
        Ok(Driver {
            source,
            stages,
            outputs,
            globals,
            control: self.options.control.clone(),
            stopping,
            written: rows.written,
            bookmarks: rows.bookmarks,
            has_gap: rows.has_gap,
            halt: None,
            source_fault: None,
            failed_status: self.run.failed_status,
        })
    }

    fn context(&self, globals: Arc<Globals>, stopping: &watch::Sender<bool>) -> Context {
        Context {
            job: self.outline.name.clone(),
            globals,
            bookmarks: Arc::new(self.saved.bookmarks.clone()),
            has_captures: !self.outline.captures_before.is_empty(),
            limits: self.outline.limits,
            shared: self.shared.clone(),
            stopping: stopping.subscribe(),
        }
    }

    fn step(
        &mut self,
        plan: StepPlan,
        context: Context,
        counts: Counts,
        has_rows: bool,
        slots: usize,
    ) -> Result<(Step, Arc<StepBoard>), Halt> {
        let connection = &plan.connection;
        let client = match self.clients.iter().find(|(known, _)| known == connection) {
            Some((_, client)) => client.clone(),
            None => {
                let client = Client::new(&connection.name, connection.client.clone(), &self.shared);
                let client = client.map_err(|error| Halt::Failed(format!("{}: {error}", plan.name)))?;
                self.clients.push((connection.clone(), client.clone()));
                client
            }
        };
        let board = self.options.control.step(&plan.name, plan.mode, counts);
        Ok((Step::new(plan, client, context, board.stats.clone(), has_rows, slots), board))
    }

    fn summarise(mut self, outcome: Result<(), Halt>, began: Instant) -> Summary {
        let mut summary = std::mem::take(&mut self.summary);
        let (outcome, error, cut_short) = match outcome {
            Ok(()) => (Outcome::Complete, None, "done"),
            Err(Halt::Interrupted) => (Outcome::Interrupted, None, "interrupted"),
            Err(Halt::ReaderGone) => (Outcome::ReaderGone, None, "the reader has gone"),
            Err(Halt::Failed(why) | Halt::Spoiled(why) | Halt::Stale(why)) => {
                (Outcome::Failed, Some(why), "the run failed")
            }
            Err(Halt::Restart(why, _)) => {
                let note =
                    "a rule asks to restart, which here could repeat rows; the bookmarks are forgotten";
                (Outcome::Failed, Some(format!("{why}\n  {note}")), "the run failed")
            }
        };
        (summary.outcome, summary.error) = (outcome, error.map(|error| secret::mask(&error).into_owned()));
        let board = self.options.control.board();
        for step in &board.steps {
            step.stopped.lock().get_or_insert_with(|| cut_short.into());
            summary.steps.push(step.summary());
        }
        summary.add_up(board.input);
        summary.rows_out = board.rows_out;
        summary.rejects_path.take_if(|_| summary.rejected == 0);
        summary.elapsed_ms = began.elapsed().as_millis() as u64;
        summary.show_vars(&self.globals.vars, &self.outline.secret_vars);
        summary
    }
}

/// Completes when the last checkpoint is durable and the next is due.
fn next_checkpoint(
    store: &Store,
    every: Duration,
    has_state: bool,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    if !has_state {
        return Box::pin(std::future::pending());
    }
    let (durable, due) = (store.durable(), sleep(every));
    Box::pin(async {
        // A failure reaches the driver through the store.
        _ = durable.await;
        due.await;
    })
}

/// How many requests `step` may keep open, so that the oldest row of every step can always get a connection.
///
/// Only a `fetch` keeps a connection while it waits for room, so the others share whatever is left.
fn share_of_pool(step: &StepPlan, all: &[StepPlan]) -> usize {
    let peers = || all.iter().filter(|peer| peer.connection == step.connection);
    let fetches = || peers().filter(|peer| peer.mode == Mode::Fetch);
    let for_others = usize::from(peers().any(|peer| peer.mode != Mode::Fetch));
    let free = step.connection.client.net.max_connections.saturating_sub(for_others);
    let wanted = fetches().fold(0, |sum: usize, peer| sum.saturating_add(peer.concurrency.ceiling()));
    if step.mode != Mode::Fetch || wanted <= free { usize::MAX } else { (free / fetches().count()).max(1) }
}

impl Observer for Listener {
    fn notice(&self, level: Level, text: &str) {
        self.observer.iter().for_each(|observer| observer.notice(level, text));
    }

    fn level(&self) -> Level {
        self.observer.as_ref().map_or(Level::Warning, |observer| observer.level())
    }

    fn refresh_token_rotated(&self) {
        self.token_rotated.notify_one();
    }
}
