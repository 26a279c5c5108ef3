//! Times flumen beside purpose-built programs: `cargo run --release -p flumen-bench`.

mod baseline;
mod chart;
mod data;
mod nginx;
mod process;
mod race;
mod report;
mod wide;
mod workloads;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::race::{PACKAGE, Track};
use crate::report::Report;
use crate::wide::Survey;
use crate::workloads::WORKLOADS;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Times flumen beside purpose-built programs, after checking that their outputs agree.
///
/// Needs Linux, two cores, and what ci/install installs. Fails if a program fails or disagrees,
/// but not for a missed goal.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// The workloads to run [default: all]
    #[arg(value_parser = WORKLOADS.iter().map(|workload| workload.name).collect::<Vec<_>>())]
    workloads: Vec<String>,
    /// Instead, rank these features by their distance from a peer [default: all]
    #[arg(long, value_name = "FEATURE", num_args = 0.., value_parser = wide::names())]
    #[arg(conflicts_with_all = ["workloads", "shape", "tools"])]
    wide: Option<Vec<String>>,
    #[command(flatten)]
    recipe: data::Recipe,
    /// Timed runs of each program [default: 5, or 3 with --wide]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Also time the tools that users have today: curl with jq, DuckDB and dlt
    #[arg(long)]
    tools: bool,
    /// Time this binary, and do not build one
    #[arg(long, value_name = "PATH")]
    flumen: Option<PathBuf>,
    /// Where to write the results [default: target/bench/results.json, or wide.json]
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run one baseline against a server that is already up
    Baseline(baseline::Baseline),
    /// Print an SVG bar chart of earlier results
    Chart {
        /// The file that a run wrote
        json: PathBuf,
    },
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.action {
        Some(Action::Baseline(baseline)) => baseline.run(),
        Some(Action::Chart { json }) => {
            let text = fs::read(&json).with_context(|| format!("cannot read {}", json.display()))?;
            print!("{}", chart::draw(&serde_json::from_slice(&text)?));
            Ok(())
        }
        None => compare(arguments),
    }
}

fn compare(arguments: Arguments) -> Result<()> {
    ensure!(!cfg!(debug_assertions), "the baselines are part of this program, so run it with --release");
    let program = env::current_exe()?;
    let target = program.ancestors().nth(2).context("this program is not in cargo's target folder")?;
    let flumen = match arguments.flumen {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?,
        // Alone, as a user would, so that no feature of a baseline's dependencies reaches it.
        None => build("flumen", "flumen", target)?,
    };
    let (cache, mut failed) = (target.join("bench"), Vec::new());
    let (name, text) = if let Some(features) = &arguments.wide {
        let (runs, library) = (arguments.runs.unwrap_or(3), &build("flumen-bench", "library", target)?);
        let survey =
            Survey { features, recipe: &arguments.recipe, cache: &cache, flumen: &flumen, library, runs };
        ("wide.json", serde_json::to_string_pretty(&survey.run(processor()?, &mut failed)?)?)
    } else {
        let track = Track::new(arguments.recipe.make(&cache)?, &flumen, arguments.runs.unwrap_or(5))?;
        let report =
            yardstick(&Track { tools: arguments.tools, ..track }, &arguments.workloads, &mut failed)?;
        ("results.json", serde_json::to_string_pretty(&report)?)
    };

    let json = arguments.json.unwrap_or_else(|| cache.join(name));
    fs::write(&json, text + "\n").with_context(|| format!("cannot write {}", json.display()))?;
    eprintln!("wrote {}", json.display());
    ensure!(failed.is_empty(), "no result for {}", failed.join(", "));
    Ok(())
}

/// Races the named workloads, or all, and prints each result as it comes.
fn yardstick(track: &Track, names: &[String], failed: &mut Vec<String>) -> Result<Report> {
    let mut report =
        Report { machine: processor()?, data: track.data.description.clone(), races: Vec::new() };
    println!("{}", report.heading());
    let chosen = WORKLOADS.iter().filter(|workload| is_chosen(names, workload.name));
    report
        .races
        .extend(chosen.filter_map(|workload| track.race(workload, failed)).inspect(|race| print!("{race}")));
    Ok(report)
}

/// Naming none chooses all.
fn is_chosen(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|given| given == name)
}

fn build(package: &str, binary: &str, target: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .args(["build", "--release", "--package", package, "--bin", binary, "--target-dir"])
        .arg(target)
        .current_dir(PACKAGE);
    ensure!(cargo.status().context("cannot run cargo")?.success(), "{binary} does not build");
    Ok(target.join("release").join(binary))
}

fn processor() -> Result<String> {
    let info = fs::read_to_string("/proc/cpuinfo")?;
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(model.map_or(env::consts::ARCH, |(_, name)| name).to_owned())
}
