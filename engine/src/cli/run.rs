//! `flumen run` and `flumen check`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{ArgAction, Args};
use tokio::signal::unix::{SignalKind, signal};

use super::Exit;
use super::console::{Console, say};
use crate::client::Level;
use crate::job::{Job, Overrides};
use crate::run::plan::{Restart, Shard};
use crate::run::{Control, Options, Outcome, Summary, execute};

#[derive(Debug, Args)]
pub(super) struct JobArguments {
    /// The job file
    job: PathBuf,
    /// Set a variable of the job
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    vars: Vec<(String, String)>,
    /// Read this file in place of the job's input (- for standard input)
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Write this file in place of the job's output (- for standard output)
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    job: JobArguments,
    /// Keep checkpoints and bookmarks in this file
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Drop an unfinished run; with =all, the bookmarks too
    #[arg(long, value_name = "all", num_args = 0..=1, require_equals = true, default_missing_value = "", value_parser = restart)]
    restart: Option<Restart>,
    /// Run these rejects again, each from the step that failed it
    #[arg(long, value_name = "REJECTS")]
    replay: Option<PathBuf>,
    /// Take every Nth input row, from the Ith (counted from 0)
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    /// Write an account of the run as JSON, also if it fails
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Show only warnings and errors
    #[arg(long, short, conflicts_with = "verbose")]
    quiet: bool,
    /// Show each page; twice, each request as it is sent
    #[arg(long, short, action = ArgAction::Count)]
    verbose: u8,
}

pub(super) fn check(arguments: JobArguments) -> Result<Exit, Exit> {
    arguments.load(Overrides { lenient: true, ..Overrides::default() })?;
    say("the job is sound");
    Ok(Exit::Complete)
}

pub(super) fn run(arguments: Arguments) -> Result<Exit, Exit> {
    let Arguments { job, state, limit, restart, replay, shard, summary: summary_path, quiet, verbose } =
        arguments;
    let restart = restart.unwrap_or_default();
    let job = job.load(Overrides { state, limit, restart, replay, shard, ..Overrides::default() })?;
    let level = if quiet {
        Level::Warning
    } else {
        [Level::Info, Level::Verbose, Level::Trace][verbose.min(2) as usize]
    };
    let options = Options { observer: Some(Arc::new(Console { level })), ..Options::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    runtime.spawn(watch_signals(options.control.clone()));
    // A task wakes more cheaply than the future that a runtime blocks on.
    let summary =
        runtime.block_on(runtime.spawn(async move { execute(&job, options).await })).map_err(failed)?;
    runtime.shutdown_background();
    if let Some(path) = summary_path {
        std::fs::write(&path, serde_json::to_string_pretty(&summary).map_err(failed)? + "\n")
            .map_err(failed)?;
    }
    Ok(report(&summary, quiet))
}

fn report(summary: &Summary, quiet: bool) -> Exit {
    summary.error.iter().for_each(|error| say(format_args!("error: {error}")));
    if !quiet && summary.outcome != Outcome::ReaderGone {
        say(format_args!("{} rows, {} requests", summary.rows_out, summary.requests));
    }
    match summary.outcome {
        Outcome::Complete | Outcome::ReaderGone => Exit::Complete,
        Outcome::Failed => Exit::Failed,
        Outcome::Interrupted => Exit::Interrupted,
    }
}

async fn watch_signals(control: Control) -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    for _ in 0..2 {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        control.interrupt();
    }
    std::process::exit(Exit::Interrupted as i32)
}

impl JobArguments {
    fn load(self, overrides: Overrides) -> Result<Job, Exit> {
        let Self { job, vars, input, output } = self;
        let job = Job::load(&job, Overrides { vars, input, output, ..overrides });
        let job = job.map_err(say).map_err(|()| Exit::Usage)?;
        if !job.warnings().is_empty() {
            say(job.warnings());
        }
        Ok(job)
    }
}

fn failed(error: impl std::fmt::Display) -> Exit {
    say(format_args!("error: {error}"));
    Exit::Failed
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

fn restart(text: &str) -> Result<Restart, &'static str> {
    match text {
        "" => Ok(Restart::Run),
        "all" => Ok(Restart::All),
        _ => Err("write --restart, or --restart=all"),
    }
}

fn shard(text: &str) -> Result<Shard, &'static str> {
    let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    let shard =
        numbers.map(|(index, count)| Shard { index, count }).filter(|shard| shard.index < shard.count);
    shard.ok_or("write it as I/N, with I from 0 to N - 1")
}
