//! Runs a job through the crate, as a program that embeds it would.
//!
//! It is apart from the harness, which holds the peers: they would otherwise pay at each start for loading flumen.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use flumen::{Job, Options, Outcome, Overrides, Restart};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The arguments of `flumen run` that the workloads use.
#[derive(Parser)]
struct Arguments {
    /// The job file
    job: PathBuf,
    /// Sets a variable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    vars: Vec<(String, String)>,
    /// Writes the rows here
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
}

/// Runs the job from its start, in a spawned task as docs/library.md advises.
fn main() -> Result<()> {
    let Arguments { job, vars, output } = Arguments::parse();
    let overrides = Overrides { vars, output, restart: Restart::Run, ..Overrides::default() };
    let job = Job::load(job, overrides)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let summary = runtime.block_on(runtime.spawn(async move { job.run(Options::default()).await }))?;
    ensure!(summary.outcome == Outcome::Complete, "{}", summary.error.unwrap_or_default());
    Ok(())
}

fn variable(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
