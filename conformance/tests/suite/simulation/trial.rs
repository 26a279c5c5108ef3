//! One seed: running its job, and judging what came of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flumen::{Control, Job, Options, Outcome, Overrides, Summary};
use flumen_conformance::Sandbox;
use futures_util::StreamExt;
use tokio::runtime::{Builder, Handle};
use tokio::time::sleep;

use super::network::Network;
use super::scenario::{Cancel, SECRET};
use super::world::World;

/// Runs a seed. Returns its world, which holds any violations, and a word for how the run ended.
pub fn run(seed: u64) -> (Arc<World>, &'static str) {
    // The engine draws its jitter from this thread's generator.
    fastrand::seed(seed);
    let world = World::new(seed);
    // Only a `send` keeps a state file.
    let sandbox = world.scenario.last().work.is_send().then(Sandbox::new);
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let ending = runtime.block_on(live(&world, sandbox.as_ref().map_or(Path::new(""), Sandbox::dir)));
    (world, ending)
}

async fn live(world: &Arc<World>, dir: &Path) -> &'static str {
    let scenario = &world.scenario;
    let Some(summary) = run_job(world, dir, scenario.cancel.map(|(how, _)| how)).await else {
        return "dropped";
    };
    let is_certain = scenario.is_repeatable() || !has_doubt(world);
    match summary.outcome {
        Outcome::Complete => "complete",
        _ if summary.resumable && is_certain => {
            world.state().next_start = None;
            run_job(world, dir, None).await;
            "resumed"
        }
        Outcome::Interrupted => "interrupted",
        _ => "failed",
    }
}

/// Returns the run's summary, unless it was dropped.
async fn run_job(world: &Arc<World>, dir: &Path, cancel: Option<Cancel>) -> Option<Summary> {
    let job = Job::parse(&world.scenario.job(), dir, Overrides::default())
        .unwrap_or_else(|error| panic!("{error}"));
    let control = Control::default();
    let dialer = Arc::new(Network(world.clone()));
    let mut blocks =
        job.stream(Options { dialer: Some(dialer), control: control.clone(), ..Options::default() });
    let (mut rows, mut has_error) = (Vec::new(), false);
    let summary = loop {
        tokio::select! {
            biased;
            () = world.cancelled.notified(), if cancel.is_some() => match cancel {
                Some(Cancel::Drop) => break None,
                _ => control.interrupt(),
            },
            next = blocks.next() => match next {
                Some(Ok(block)) => {
                    rows.extend(block.iter().map(|row| String::from_utf8_lossy(row).into_owned()));
                    if !world.scenario.rest.is_zero() {
                        sleep(world.scenario.rest).await;
                    }
                }
                Some(Err(_)) => has_error = true,
                None => break blocks.summary().cloned(),
            },
        }
    };
    drop(blocks);

    let is_complete = summary.as_ref().is_some_and(|summary| summary.outcome == Outcome::Complete);
    check_rows(world, &rows, is_complete);
    check_stored(world, is_complete);
    if let Some(summary) = &summary {
        world.require(has_error != is_complete, || "the stream and the summary disagree".into());
        check_ending(world, summary);
    }
    check_nothing_is_left(world, &control).await;
    summary
}

/// Whether `got` is all that is `due`, or a part that a stopped run may leave.
fn is_exact<T: Ord>(got: &[T], due: &[T], is_ordered: bool, is_complete: bool) -> bool {
    let distinct: BTreeSet<_> = got.iter().collect();
    let is_part = match is_ordered {
        true => due.starts_with(got),
        false => distinct.len() == got.len() && got.iter().all(|item| due.contains(item)),
    };
    is_part && (!is_complete || got.len() == due.len())
}

fn check_rows(world: &World, rows: &[String], is_complete: bool) {
    let scenario = &world.scenario;
    let is_edition = |edition| is_exact(rows, &scenario.rows(edition), scenario.is_ordered, is_complete);
    let holds = is_edition(0) || scenario.changes && is_edition(1);
    world.require(holds, || format!("{:?} are due, but the output is:\n{}", scenario.ids(), rows.join("\n")));
}

fn check_stored(world: &World, is_complete: bool) {
    let (scenario, stored) = (&world.scenario, world.state().stored.clone());
    let due = if scenario.last().work.is_post() { scenario.ids() } else { Vec::new() };
    let is_ordered = scenario.is_ordered && scenario.last().concurrency == 1;
    let holds = is_exact(&stored, &due, is_ordered, is_complete);
    world.require(holds, || format!("{due:?} are due, but the server has stored {stored:?}"));
}

fn has_doubt(world: &World) -> bool {
    world.state().faults.iter().any(|fault| fault.leaves_doubt(world.scenario.http2.is_some()))
}

/// A run may fail only for a reason, and may retry only after a fault.
fn check_ending(world: &World, summary: &Summary) {
    let (scenario, error) = (&world.scenario, summary.error.as_deref().unwrap_or_default());
    let is_calm = world.state().faults.is_empty();
    let was_refused_twice = world.state().unauthorized.values().any(|&times| times > 1);
    let may_fail = !is_calm && (!scenario.is_patient || scenario.changes)
        || !scenario.is_repeatable() && has_doubt(world)
        || was_refused_twice && error.contains("401");
    world.require(summary.outcome != Outcome::Failed || may_fail, || format!("the run failed: {error}"));
    world.require(!is_calm || summary.retries == 0, || "a request was retried for no fault".into());
    world.require(!error.contains(SECRET), || format!("a secret shows in: {error}"));
}

async fn check_nothing_is_left(world: &World, control: &Control) {
    sleep(Duration::from_secs(600)).await;
    let requests: u64 = control.progress().steps.iter().map(|step| step.in_flight).sum();
    let connections: usize = world.state().connections.values().sum();
    let tasks = Handle::current().metrics().num_alive_tasks();
    world.require((requests, connections, tasks) == (0, 0, 0), || {
        format!("{requests} requests, {connections} connections and {tasks} tasks outlive the run")
    });
}
