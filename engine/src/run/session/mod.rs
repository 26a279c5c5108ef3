//! One run from its state file to its summary: what to continue, the captures, and the rows between them.

mod captures;
mod resume;
mod rows;

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::client::{Client, Level, Observer, Shared};
use crate::exchange::plan::{ConnectionPlan, StepPlan};
use crate::exchange::{Context, Inspector, Step};
use crate::expr::Globals;
use crate::net::Dialer;
use crate::run::control::{Control, StepBoard};
use crate::run::plan::{Outline, Planner, Restart};
use crate::run::saved::{self, Phase, Saved, Unfinished};
use crate::run::summary::{Counts, Outcome, Summary};
use crate::run::tap::Tap;
use crate::run::{Halt, capture};
use crate::secret;
use crate::store::StateFile;

/// How a run meets the program around it.
#[derive(Clone, Default)]
pub struct Options {
    /// Hears warnings and logs.
    pub observer: Option<Arc<dyn Observer>>,
    /// Watches and stops the run.
    pub control: Control,
    /// Stands in for TCP.
    pub dialer: Option<Arc<dyn Dialer>>,
    #[doc(hidden)]
    pub hooks: Hooks,
}

/// The options that only this crate can set.
#[derive(Clone, Default)]
pub struct Hooks {
    /// Takes the rows in place of the job's `[output]`.
    pub(crate) tap: Option<Tap>,
    /// Has a say in each request.
    pub(crate) inspector: Option<Arc<dyn Inspector>>,
}

/// Runs a job, or continues it.
pub async fn execute(planner: &dyn Planner, options: Options) -> Summary {
    execute_from(planner, options, Saved::default()).await
}

/// Runs a job, with `saved` in place of a state file if it has none.
pub(super) async fn execute_from(planner: &dyn Planner, options: Options, saved: Saved) -> Summary {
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
        saved,
        run: Unfinished::default(),
        can_roll_back: false,
        has_used_input: false,
        found_unfinished: false,
        may_log_in: !outline.logins.is_empty(),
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
    /// Whether the state held an unfinished run, continued or not.
    found_unfinished: bool,
    /// Whether a new login could still help.
    may_log_in: bool,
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
                Err(Halt::Stale(why))
                    if self.may_log_in && self.was_logged_out() && !self.run.may_start_over =>
                {
                    self.may_log_in = false;
                    if self.has_used_input {
                        return Err(Halt::Failed(format!(
                            "{why}\n  the next run logs in again, and continues"
                        )));
                    }
                    continue;
                }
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
        if self.summary.resumed {
            self.confirm_input(&journal).await?;
        }
        self.capture_first(state.as_ref()).await?;
        if !matches!(self.run.phase, Phase::Captures(_)) {
            self.run_rows(state.take(), journal).await?;
        }
        match self.run.phase {
            Phase::Captures(done) if done < self.outline.captures_after.len() => {
                let state = if state.is_some() { state } else { self.open_state(Restart::No)? };
                self.capture_last(state, done).await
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
        self.found_unfinished |= self.saved.unfinished.is_some();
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
        let stages = &self.run.rows.stages;
        let acked = !journal.is_empty() || stages.iter().any(|stage| !stage.acks.is_empty());
        let done = match stages.iter().map(|stage| stage.counts.sent).sum::<u64>() {
            // The journal knows of rows that were sent after the checkpoint.
            0 if acked => "the rows already sent".into(),
            0 => format!("{written} rows written"),
            sent if acked => format!("at least {sent} rows sent"),
            sent => format!("{sent} rows sent"),
        };
        self.shared.notice(Level::Info, || format!("continuing the run of {started}, after {done}"));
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

    fn context(&self, globals: Arc<Globals>, stopping: &watch::Sender<bool>) -> Context {
        Context {
            job: self.outline.name.clone(),
            globals,
            bookmarks: Arc::new(self.saved.bookmarks.clone()),
            has_captures: !self.outline.captures_before.is_empty(),
            limits: self.outline.limits,
            shared: self.shared.clone(),
            stopping: stopping.subscribe(),
            inspector: self.options.hooks.inspector.clone(),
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

impl Observer for Listener {
    fn notice(&self, level: Level, text: &str) {
        self.observer.iter().for_each(|observer| observer.notice(level, text));
    }

    fn level(&self) -> Level {
        self.observer.as_ref().map_or(Level::Warning, |observer| observer.level())
    }

    fn refresh_token_rotated(&self) {
        self.token_rotated.notify_one();
        self.observer.iter().for_each(|observer| observer.refresh_token_rotated());
    }
}
