//! The part of a run in which rows move: building the driver, and polling it between checkpoints.

use std::future::poll_fn;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Session;
use crate::client::Level;
use crate::exchange::plan::{IdempotencyKey, Mode, StepPlan};
use crate::run::driver::{Driver, Last, Outputs};
use crate::run::occurrences::Occurrences;
use crate::run::plan::Pipeline;
use crate::run::saved::{self, Phase};
use crate::run::source::Source;
use crate::run::stage::Stage;
use crate::run::{Halt, bookmarks, rejects};
use crate::secret;
use crate::store::{OutputSettings, StateFile, Store, Target, WriteMode, regular_file};

/// How long the writes in flight may take once a run is stopping.
const GRACE: Duration = Duration::from_secs(60);

impl Session<'_> {
    pub(super) async fn run_rows(
        &mut self,
        state: Option<StateFile>,
        journal: Vec<saved::Entry>,
    ) -> Result<(), Halt> {
        let mut pipeline = self.pipeline()?;
        if pipeline.source.replay.is_some() {
            self.move_outputs_aside(&mut pipeline);
        }
        self.run.keeps_rejects |= pipeline.may_reject;
        let (mut settings, outputs) = self.lay_out(&pipeline);
        // Once it is publishing, the file that is there may be the run's own.
        if self.run.phase == Phase::Rows {
            settings.iter().try_for_each(spare_earlier_rows)?;
        }
        if self.options.hooks.tap.is_none() {
            self.summary.replay_output = replay_output(&pipeline.output);
        }
        let unpublished = rejects::unpublished(&pipeline.rejects);
        if self.run.keeps_rejects && state.is_some() && !self.found_unfinished {
            rejects::spare_unpublished(&pipeline.rejects)?;
        }
        self.summary.rejects_path = Some(pipeline.rejects.target.to_string());
        let steps = || pipeline.stages.iter().map(|stage| &stage.step);
        let sends = steps().any(|step| step.mode == Mode::Send);
        let followed = followed_bookmarks(&pipeline);
        let follows = steps().any(|step| step.response.stream.follow);
        let rows = || settings.iter().filter(|output| !output.rejects);
        let is_fleeting =
            self.options.hooks.tap.is_some() || rows().any(|output| matches!(output.target, Target::Stdout));
        let lasts = |output: &OutputSettings| {
            !matches!(output.target, Target::Stdout) && output.write != WriteMode::Replace
        };
        // A feed's bookmark has moved past the rows that wait for later steps.
        let is_ahead = !followed.is_empty() && steps().count() > 1;
        self.run.may_start_over = !sends && !is_ahead && !rows().any(lasts);
        let stays = |output: &OutputSettings| {
            matches!(output.target, Target::Table { .. }) && output.write == WriteMode::Append
        };
        let is_resumable =
            state.is_some() && (sends || !followed.is_empty() || !is_fleeting || rows().any(stays));
        self.can_roll_back = !sends && !follows && !is_fleeting && !rows().any(stays);
        let has_more_to_do = sends || rows().count() > 1 || !self.outline.captures_after.is_empty();
        let undone = "the reader of the rows has gone, so the job's sends, other outputs or last captures are left \
                      undone; to stop early on purpose, use --limit";
        let judged = |halt| match halt {
            Halt::ReaderGone if has_more_to_do => Halt::Failed(undone.into()),
            halt => halt,
        };

        let mut driver = self.driver(pipeline, outputs, journal)?;
        self.confirm_limits(&driver)?;
        settings.iter_mut().for_each(|output| output.is_piped = driver.source.is_fleeting);
        let is_blank = state.as_ref().is_none_or(StateFile::is_blank);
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
        // Otherwise a checkpoint of no rows would tell the next run nothing.
        let saves_first = !is_blank || !self.can_roll_back || self.run.keeps_rejects;
        let outcome = match self.run.phase {
            Phase::Rows => self.drive(&mut driver, &mut store, saves_first, &mut checkpoint).await,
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
            if let Some(path) = unpublished.filter(|path| path.exists()) {
                self.summary.rejects_path = Some(path.display().to_string());
            }
            return Err(match (halt, suspended) {
                (Halt::Interrupted, Err(error)) => error.into(),
                (halt, _) => judged(halt),
            });
        }
        self.run.phase = Phase::Publishing;
        let finishing = checkpoint(self, &mut driver)?;
        if !driver.has_gap && !driver.source.is_replay() {
            self.saved.bookmarks = std::mem::take(&mut driver.bookmarks);
        }
        self.run.phase = Phase::Captures(0);
        self.summary.resumable = is_resumable;
        let reports =
            store.finish(finishing, self.encode_rest()?).await.map_err(|error| judged(error.into()))?;
        self.summary.resumable = false;
        self.summary.guarded_formulas = reports.iter().map(|report| report.formulas_guarded).sum();
        driver.stages.iter_mut().for_each(|stage| stage.occurrences.remove());
        Ok(())
    }

    /// The way of the rows, for an input that may read the stored bookmarks.
    pub(super) fn pipeline(&self) -> Result<Pipeline, Halt> {
        let mut globals = self.globals.clone();
        for (name, values) in &self.saved.bookmarks {
            globals.bookmarks.extend(values.get("").map(|value| (name.clone(), value.clone().into())));
        }
        self.planner.pipeline(&globals).map_err(Halt::Failed)
    }

    /// Polls the driver to its end, with a checkpoint at every interval, and one at the start if it `saves_first`.
    async fn drive(
        &mut self,
        driver: &mut Driver,
        store: &mut Store,
        saves_first: bool,
        checkpoint: &mut (impl FnMut(&mut Self, &mut Driver) -> Result<Vec<u8>, Halt> + Send),
    ) -> Result<(), Halt> {
        driver.check_rejects()?;
        let has_state = self.outline.state.is_some();
        if has_state && saves_first {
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

    /// Gives a replay its own file beside each output of a step that cannot be appended to.
    fn move_outputs_aside(&self, pipeline: &mut Pipeline) {
        // The same when the replay is continued.
        let tag = format!("-{}", self.run.started.replace(['-', ':'], ""));
        for stage in &mut pipeline.stages {
            let Some(output) = stage.output.as_mut().filter(|output| output.must_be_new) else { continue };
            let Some(path) = replay_path(output, &tag) else { continue };
            self.shared.notice(Level::Info, || {
                format!("{}: replayed rows go to {}", stage.step.name, path.display())
            });
            output.target = Target::File(path);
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
            rejects: self.run.keeps_rejects.then(|| add(&pipeline.rejects)),
            max_rejects: pipeline.max_rejects,
            last: self
                .options
                .hooks
                .tap
                .clone()
                .map_or_else(|| Last::Store(add(&pipeline.output)), Last::Tap),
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
        let is_over = self.run.phase != Phase::Rows;
        let source = Source::open(pipeline.source, names, rows.source, self.outline.limits, is_over)?;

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
        for (index, ack, _) in journal {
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
}

/// Fails if a run that adds rows would replace a file of them.
fn spare_earlier_rows(output: &OutputSettings) -> Result<(), Halt> {
    match regular_file(&output.target) {
        Some(path) if output.must_be_new && path.exists() => Err(Halt::Failed(format!(
            "{} exists, and this run adds rows, but its format cannot be appended to; move the file, give each \
                 run its own name (`{{{{ run.started }}}}` changes every second), or write NDJSON, CSV or a table",
            output.target
        ))),
        _ => Ok(()),
    }
}

/// A free name beside `output`, if a replay could not append to that.
fn replay_output(output: &OutputSettings) -> Option<PathBuf> {
    (1..u16::MAX).map_while(|count| replay_path(output, &count.to_string())).find(|path| !path.exists())
}

/// The name of `output` with `-replay` and `tag` before its extensions, if it is a file that cannot be appended to.
fn replay_path(output: &OutputSettings, tag: &str) -> Option<PathBuf> {
    let Target::File(path) = &output.target else { return None };
    let name = path
        .file_name()?
        .to_str()
        .filter(|_| !output.format.can_append() && regular_file(&output.target).is_some())?;
    let (stem, extensions) = name.split_at(name.find('.').unwrap_or(name.len()));
    Some(path.with_file_name(format!("{stem}-replay{tag}{extensions}")))
}

/// The bookmarks that move at each checkpoint: those of feeds, unless a later step's limit may drop their rows.
fn followed_bookmarks(pipeline: &Pipeline) -> Vec<String> {
    let limited = pipeline.stages.iter().rposition(|stage| stage.step.limit.is_some()).unwrap_or(0);
    let responses = pipeline.stages[limited..].iter().map(|stage| &stage.step.response);
    let feeds = responses.filter(|response| response.stream.follow && pipeline.source.replay.is_none());
    feeds.flat_map(|feed| feed.bookmarks.iter().map(|bookmark| bookmark.name.clone())).collect()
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
