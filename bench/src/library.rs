//! Runs a job through the crate, as a program that embeds it would.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use flumen::{Job, Options, Outcome, Overrides, Restart};

/// The arguments of `flumen run` that the workloads use.
#[derive(clap::Args)]
pub struct Library {
    /// The job file
    job: PathBuf,
    /// Sets a variable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    vars: Vec<(String, String)>,
    /// Writes the rows here
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
}

impl Library {
    /// Runs it from the start, in a spawned task as docs/library.md advises.
    pub fn run(self) -> Result<()> {
        let overrides =
            Overrides { vars: self.vars, output: self.output, restart: Restart::Run, ..Overrides::default() };
        let job = Job::load(self.job, overrides)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let summary = runtime.block_on(runtime.spawn(async move { job.run(Options::default()).await }))?;
        ensure!(summary.outcome == Outcome::Complete, "{}", summary.error.unwrap_or_default());
        Ok(())
    }
}

fn variable(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
