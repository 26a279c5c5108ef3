//! `flumen test` and `flumen curl`: the first request of one step.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use flumen_codecs::BlockBuilder;
use flumen_codecs::json::Path;
use parking_lot::Mutex;

use super::console::{Console, GOOD, NOTABLE, confirm, failed, label, print, safe, say, usage};
use super::run::JobArguments;
use super::words::{count, duration};
use super::{Exit, preview, runtime};
use crate::author::curl;
use crate::author::detect::{self, Detection};
use crate::author::draft::{Draft, Value};
use crate::author::trial::Trial;
use crate::client::{Level, show_header, show_request};
use crate::exchange::plan::{Mode, Paging, RecordsPath, StepPlan};
use crate::exchange::{Held, Inspector, Sample, Verdict};
use crate::job::{Job, Overrides};
use crate::net::Request;
use crate::run::plan::Planner;
use crate::run::{Hooks, Options, Outcome, Summary, Tap, rehearse};
use crate::secret::MASK;

/// How many rows are shown.
const SHOWN_ROWS: usize = 5;

/// How long a step gets for the rows in a body that goes on, once its start has been read.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    job: JobArguments,
    /// The step's name or number; the steps before it run until they give a row [default: the first]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// Send requests that may change data without asking
    #[arg(long, short)]
    yes: bool,
}

/// Lets the steps before `step` run, and that one make a single request or none.
#[derive(Debug)]
struct Gatekeeper {
    step: String,
    sends: bool,
    asks: bool,
    seen: Mutex<Seen>,
}

#[derive(Debug, Default)]
struct Seen {
    /// The steps that may change data, with the user's leave.
    allowed: Vec<String>,
    refusal: Option<String>,
    /// The step's request, as a curl command.
    request: Option<String>,
    sample: Option<(Sample, Instant)>,
    /// Whether the run was stopped at a request that is not wanted.
    is_stopped: bool,
    /// That request, if it is for another page.
    next: Option<String>,
}

/// What came of a trial.
struct Findings {
    seen: Seen,
    summary: Summary,
    plan: Option<StepPlan>,
    /// The first rows.
    rows: BlockBuilder,
}

pub(super) fn curl(arguments: Arguments) -> Result<Exit, Exit> {
    let Findings { seen, .. } = arguments.attempt(false)?;
    let command = seen.request.unwrap_or_default();
    if command.contains(MASK) {
        label(NOTABLE, "note", format_args!("put the secrets in place of each {MASK}"));
    }
    print(safe(command) + "\n")
}

pub(super) fn test(arguments: Arguments) -> Result<Exit, Exit> {
    let Findings { seen, summary, plan, rows } = arguments.attempt(true)?;
    let Some(((sample, _), plan)) = seen.sample.as_ref().zip(plan) else {
        return Err(failed(summary.error.unwrap_or_else(|| "no response came".into())));
    };
    show_response(sample);
    let error = summary.error.as_ref().filter(|_| !seen.is_stopped);
    match plan.mode {
        _ if error.is_some() => {}
        Mode::Capture => {
            let value = summary.vars.get(&plan.name).map_or("null", |value| value.get());
            label(NOTABLE, &safe(format_args!("var.{}", plan.name)), preview::json(value.as_bytes()));
        }
        _ if plan.response.save.is_some() => label(NOTABLE, "rows", "a run would save this body to a file"),
        Mode::Send if rows.is_empty() => label(NOTABLE, "sent", count(summary.sent, "row")),
        _ => {
            let all =
                if sample.is_whole { count(summary.rows_out, "row") } else { "the body goes on".into() };
            let part = if rows.rows() as u64 == summary.rows_out { "" } else { "; these are the first" };
            label(NOTABLE, "rows", format_args!("{all}{part}"));
            rows.iter().try_for_each(|row| print(safe(String::from_utf8_lossy(row)) + "\n").map(drop))?;
        }
    }
    seen.next.iter().for_each(|next| label(NOTABLE, "next page", next));
    if sample.status.is_success() && plan.response.save.is_none() && plan.mode != Mode::Send {
        suggest(sample, &plan);
    }
    error.map_or(Ok(()), |error| Err(failed(error)))?;
    label(GOOD, "ok", "nothing was written");
    Ok(Exit::Complete)
}

impl Arguments {
    /// Runs the job up to the step's request, and reports why if it does not get there.
    fn attempt(&self, sends: bool) -> Result<Findings, Exit> {
        let job = self.job.load(Overrides::default()).map_err(|_| Exit::Usage)?;
        let trial = Trial::new(&job, self.step.as_deref()).map_err(usage)?;
        let keeper = Arc::new(Gatekeeper {
            step: trial.step().into(),
            sends,
            asks: !self.yes,
            seen: Mutex::default(),
        });
        let (summary, rows) = runtime()?.block_on(drive(&job, &trial, &keeper));
        let seen = std::mem::take(&mut *keeper.seen.lock());
        match (&seen.refusal, &seen.request, summary.outcome) {
            (Some(refusal), ..) => Err(usage(refusal)),
            (_, None, Outcome::Failed) => Err(failed(summary.error.unwrap_or_default())),
            (_, None, _) => {
                Err(failed(format_args!("no row reaches `{}`, so it makes no request", trial.step())))
            }
            _ => Ok(Findings { seen, summary, plan: trial.plan(), rows }),
        }
    }
}

/// Runs `trial` until it ends, or until a body that goes on has given its first rows.
async fn drive(job: &Job, trial: &Trial<'_>, keeper: &Arc<Gatekeeper>) -> (Summary, BlockBuilder) {
    let (tap, mut rows) = (Tap::default(), BlockBuilder::default());
    let options = Options {
        observer: Some(Console::new(Level::Info)),
        hooks: Hooks { tap: Some(tap.clone()), inspector: Some(keeper.clone()) },
        ..Options::default()
    };
    let control = options.control.clone();
    let mut run = pin!(rehearse(trial, job.outline().state.as_deref(), options));
    loop {
        let polled = poll_fn(|cx| {
            let polled = run.as_mut().poll(cx);
            while let Some(mut block) = tap.take() {
                rows.extend(&block.split_to(SHOWN_ROWS - rows.rows()));
            }
            polled
        });
        if let Ok(summary) = tokio::time::timeout(SETTLE / 5, polled).await {
            return (summary, rows);
        }
        if let Some((Sample { is_whole: false, .. }, at)) = &keeper.seen.lock().sample
            && (rows.rows() == SHOWN_ROWS || at.elapsed() >= SETTLE)
        {
            control.interrupt();
        }
    }
}

impl Inspector for Gatekeeper {
    fn before(&self, step: &StepPlan, request: &Request) -> Verdict {
        let seen = &mut *self.seen.lock();
        let is_tried = step.name == self.step;
        if is_tried {
            let command = curl::command(step, request);
            match &seen.request {
                None if self.sends => {
                    label(NOTABLE, "request", &step.name);
                    say(show_request(request));
                }
                Some(first) if *first == command && step.response.poll.is_some() => {}
                first => {
                    if first.as_ref().is_some_and(|first| *first != command) {
                        let body = crate::secret::excerpt(&request.body, 300);
                        seen.next =
                            Some(format!("{} {} {body}", request.method, request.url).trim_end().into());
                    }
                    seen.is_stopped = true;
                }
            }
            seen.request.get_or_insert(command);
        }
        if self.asks && !seen.is_stopped && !request.method.is_safe() && !seen.allowed.contains(&step.name) {
            seen.refusal = confirm(format_args!("{} {} ({})", request.method, request.url, step.name)).err();
            seen.is_stopped = seen.refusal.is_some();
            seen.allowed.push(step.name.clone());
        }
        match (seen.is_stopped, is_tried) {
            (true, _) => Verdict::Withhold,
            (false, true) => Verdict::Sample,
            (false, false) => Verdict::Send,
        }
    }

    fn has_enough(&self, sample: &Sample) -> bool {
        detect::has_records(sample)
    }

    fn sampled(&self, sample: Sample, held: Held) -> Option<Held> {
        self.seen.lock().sample = Some((sample, Instant::now()));
        Some(held)
    }
}

fn show_response(sample: &Sample) {
    label(NOTABLE, "response", format_args!("{} in {}", sample.status, duration(sample.time_to_headers)));
    let mut lines: Vec<_> =
        sample.headers.iter().map(|(name, value)| format!("{name}: {}", show_header(name, value))).collect();
    if !sample.body.is_empty() {
        lines.push(String::new());
        lines.extend(preview::body(&sample.body).lines().map(str::to_owned));
    }
    lines.iter().for_each(|line| say(format!("< {line}").trim_end()));
}

/// Shows the settings that the response calls for and the step lacks, and fields for all that its records have.
fn suggest(sample: &Sample, plan: &StepPlan) {
    let given = match &plan.response.records {
        Some(RecordsPath::Json(path)) => Some(path.clone()),
        None if plan.mode != Mode::Fetch => Path::parse("$").ok(),
        _ => None,
    };
    let mut found = Detection::of(sample, given.as_ref());
    // A path that leads nowhere is better replaced.
    let is_wrong = given.is_some() && !found.is_list && found.fields().is_empty() && plan.mode == Mode::Fetch;
    if is_wrong {
        found = Detection::of(sample, None);
    }
    let mut draft = Draft::default();
    let is_unset = given.is_none() && plan.response.records.is_none();
    if let Some(records) = found.records.as_ref().filter(|_| is_unset || is_wrong) {
        draft.step.add("records", Value::literal(records));
    }
    if plan.mode == Mode::Fetch && matches!(plan.paging, Paging::Unset) {
        found.paging.paginate.iter().for_each(|table| _ = draft.step.add("paginate", table.clone()));
    }
    draft.step.add_table("fields", found.fields());
    if let Some(settings) = draft.to_string().strip_prefix("[[step]]") {
        label(NOTABLE, "suggested", format_args!("\n{}", settings.trim()));
    }
}
