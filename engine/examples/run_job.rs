//! Runs a job file: `cargo run --example run_job -- JOB`.

use std::error::Error;

use flumen::{Job, Options, Outcome, Overrides};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a job file")?;
    let job = Job::load(path, Overrides::default())?;
    let summary = job.run(Options::default()).await;
    if summary.outcome != Outcome::Complete {
        return Err(summary.error.unwrap_or_default().into());
    }
    eprintln!("{} rows in {} requests", summary.rows_out, summary.requests);
    Ok(())
}
