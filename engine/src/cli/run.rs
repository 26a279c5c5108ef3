//! `flumen run` and `flumen check`, and what `get` and `demo` share with them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{ArgAction, Args};
use tokio::runtime::Runtime;

use super::console::{Console, GOOD, diagnose, failed, label, usage};
use super::report::{Invocation, SummaryFile, report};
use super::watch::Watcher;
use super::words::count;
use super::{Exit, runtime};
use crate::author::curl::quote;
use crate::client::Level;
use crate::exchange::Inspector;
use crate::job::{Diagnostics, Job, Overrides};
use crate::run::plan::{Restart, Shard};
use crate::run::{Control, Hooks, Options, Summary, execute};
use crate::secret;

// A job file, and what makes it one job among others. Clap would take a doc comment here for the help of a command.
#[derive(Debug, Args)]
pub(super) struct JobArguments {
    /// The job file
    pub job: PathBuf,
    /// Set a variable of the job
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    vars: Vec<(String, String)>,
    /// Read this file in place of the job's input (- for standard input)
    #[arg(long, short, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Write this file in place of the job's output (- for standard output)
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep checkpoints and bookmarks in this file
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
}

// How any run is bounded and shown.
#[derive(Debug, Default, Args)]
pub(super) struct RunArguments {
    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Drop an unfinished run; with =all, the bookmarks too
    #[arg(long, value_name = "all", num_args = 0..=1, require_equals = true, default_missing_value = "", value_parser = restart)]
    restart: Option<Restart>,
    /// Write an account of the run as JSON, also if it fails
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Show only warnings and errors
    #[arg(long, short, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Show each page; twice, each request as it is sent
    #[arg(long, short, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Debug, Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    job: JobArguments,
    /// Run these rejects again, each from the step that failed it
    #[arg(long, value_name = "REJECTS")]
    replay: Option<PathBuf>,
    /// Take every Nth input row, from the Ith (counted from 0)
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    #[command(flatten)]
    run: RunArguments,
}

/// One command's runs, with their signals, progress and account.
pub(super) struct Runner {
    pub runtime: Runtime,
    /// What the flags add to a job.
    pub overrides: Overrides,
    console: Arc<Console>,
    control: Control,
    invocation: Invocation,
    summary: Option<SummaryFile>,
    watcher: Watcher,
}

pub(super) fn check(arguments: JobArguments) -> Result<Exit, Exit> {
    let job = arguments.load(Overrides { lenient: true, ..Overrides::default() }).map_err(|_| Exit::Usage)?;
    let steps = count(job.step_names().len() as u64, "step");
    label(GOOD, "ok", format_args!("{} has {steps} and no error", arguments.job.display()));
    Ok(Exit::Complete)
}

pub(super) fn run(Arguments { job, replay, shard, run }: Arguments) -> Result<Exit, Exit> {
    let mut command = job.command();
    command.extend(shard.map(|Shard { index, count }| format!(" --shard {index}/{count}")));
    let files =
        [Some(&job.job), job.input.as_ref(), job.output.as_ref(), job.state.as_ref(), replay.as_ref()];
    let mut runner = Runner::new(&run, command, files.into_iter().flatten())?;
    runner.invocation.output.clone_from(&job.output);
    let loaded = job.load(Overrides { replay, shard, ..runner.overrides.clone() });
    runner.complete(loaded)
}

impl Runner {
    /// `command` runs the same job again. `files` are those that the command line names.
    pub fn new<'a>(
        arguments: &RunArguments,
        command: String,
        mut files: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Self, Exit> {
        let RunArguments { limit, restart, ref summary, quiet, verbose } = *arguments;
        if let Some(path) = summary.as_ref().filter(|path| files.any(|file| is_same(file, path))) {
            return Err(usage(format_args!(
                "--summary would overwrite {}; name another file",
                path.display()
            )));
        }
        let levels = [Level::Info, Level::Verbose, Level::Trace];
        let control = Control::default();
        Ok(Self {
            runtime: runtime()?,
            overrides: Overrides { limit, restart: restart.unwrap_or_default(), ..Overrides::default() },
            console: Console::new(if quiet { Level::Warning } else { levels[usize::from(verbose.min(2))] }),
            invocation: Invocation { command, output: None, is_quiet: quiet, is_restart: restart.is_some() },
            summary: summary.as_deref().map(SummaryFile::open).transpose()?,
            watcher: Watcher::start(control.clone(), !quiet)?,
            control,
        })
    }

    /// Runs a job that has loaded, and accounts for it either way.
    pub fn complete(self, loaded: Result<Job, Diagnostics>) -> Result<Exit, Exit> {
        match loaded {
            Ok(job) => {
                let summary = self.execute(job, None)?;
                self.finish(&summary)
            }
            Err(diagnostics) => self.refuse(&diagnostics),
        }
    }

    pub fn execute(&self, job: Job, inspector: Option<Arc<dyn Inspector>>) -> Result<Summary, Exit> {
        let options = Options {
            observer: Some(self.console.clone()),
            control: self.control.clone(),
            hooks: Hooks { inspector, tap: None },
            ..Options::default()
        };
        // A task wakes more cheaply than the future that a runtime blocks on.
        self.runtime.block_on(self.runtime.spawn(async move { execute(&job, options).await })).map_err(failed)
    }

    pub fn finish(self, summary: &Summary) -> Result<Exit, Exit> {
        self.runtime.shutdown_background();
        drop(self.watcher);
        let exit = report(summary, &self.invocation);
        self.summary.map_or(Ok(()), |file| file.write(summary)).map(|()| exit)
    }

    /// Accounts for a job whose errors have been shown.
    pub fn refuse(self, diagnostics: &Diagnostics) -> Result<Exit, Exit> {
        let text = diagnostics.to_string();
        let error = Some(secret::mask(text.strip_prefix("error: ").unwrap_or(&text)).into_owned());
        self.summary.map_or(Ok(()), |file| file.write(&Summary { error, ..Summary::default() }))?;
        Err(Exit::Usage)
    }
}

impl JobArguments {
    /// Loads the job, and shows its errors and warnings.
    pub fn load(&self, overrides: Overrides) -> Result<Job, Diagnostics> {
        let Self { job, vars, input, output, state } = self;
        let (vars, input, output, state) = (vars.clone(), input.clone(), output.clone(), state.clone());
        shown(Job::load(job, Overrides { vars, input, output, state, ..overrides }))
    }

    fn command(&self) -> String {
        let word = |text: &str| quote(&secret::mask(text));
        let mut command = format!("flumen run {}", word(&self.job.to_string_lossy()));
        for (name, value) in &self.vars {
            let value = if secret::is_secret_name(name) { secret::MASK } else { value };
            command += &format!(" --var {}", word(&format!("{name}={value}")));
        }
        for (flag, path) in [("--input", &self.input), ("--state", &self.state)] {
            command.extend(path.iter().map(|path| format!(" {flag} {}", word(&path.to_string_lossy()))));
        }
        command
    }
}

/// Shows the errors or warnings of a job.
pub(super) fn shown(loaded: Result<Job, Diagnostics>) -> Result<Job, Diagnostics> {
    loaded.inspect(|job| diagnose(job.warnings())).inspect_err(diagnose)
}

fn is_same(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it lacks the `=`")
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
