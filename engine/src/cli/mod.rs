//! The command line. Rows go to standard output, and everything else to standard error.

mod console;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Pulls bulk exports and paged APIs, enriches rows, and sends them in batches.
#[derive(Debug, Parser)]
#[command(name = "flumen", bin_name = "flumen", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a job, or continue one that stopped
    Run(run::Arguments),
    /// Find every error in a job that needs no request
    Check(run::JobArguments),
}

/// How the process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Complete = 0,
    Failed = 1,
    Usage = 2,
    Interrupted = 130,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let exit = match Arguments::parse().command {
        Command::Run(arguments) => run::run(arguments),
        Command::Check(arguments) => run::check(arguments),
    };
    ExitCode::from(exit.unwrap_or_else(|exit| exit) as u8)
}
