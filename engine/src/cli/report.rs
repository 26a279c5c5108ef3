//! The account of a run: its closing lines, and the file that `--summary` names.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Exit;
use super::console::{BAD, DOUBTFUL, GOOD, NOTABLE, failed, label, say, usage, warn};
use super::words::{bytes, count, duration, grouped, rough};
use crate::author::curl::quote;
use crate::run::{Counts, Outcome, Summary};
use crate::secret;

/// How a run was started, for the advice on what to do next.
#[derive(Debug, Default)]
pub(super) struct Invocation {
    /// The command that names the job and its state.
    pub command: String,
    /// `--output`, which `command` leaves out.
    pub output: Option<PathBuf>,
    pub is_quiet: bool,
    pub is_restart: bool,
}

/// Says how the run ended.
pub(super) fn report(summary: &Summary, invocation: &Invocation) -> Exit {
    summary.error.iter().for_each(|error| _ = failed(error));
    let (style, word, exit) = match summary.outcome {
        Outcome::ReaderGone => return Exit::Complete,
        Outcome::Complete => (GOOD, "done", Exit::Complete),
        Outcome::Failed => (BAD, "failed", Exit::Failed),
        Outcome::Interrupted => (DOUBTFUL, "interrupted", Exit::Interrupted),
    };
    if !invocation.is_quiet && (summary.requests > 0 || summary.outcome != Outcome::Failed) {
        label(style, word, closing_line(summary));
        for step in summary.steps.iter().filter(|_| summary.steps.len() > 1) {
            let mut facts = if step.mode == "capture" { Vec::new() } else { rows(&step.counts) };
            facts.push(requests(step.requests, step.retries));
            say(format_args!(
                "  {}: {}; {}",
                step.name,
                facts.join(", "),
                step.stopped.as_deref().unwrap_or_default()
            ));
        }
    }
    if let (Some(path), Outcome::Complete) = (&summary.rejects_path, summary.outcome) {
        let (rejected, command) = (count(summary.rejected, "rejected row"), &invocation.command);
        let output = summary.replay_output.as_ref().or(invocation.output.as_ref());
        let output = output.map_or(String::new(), |path| {
            format!(" --output {}", quote(&secret::mask(&path.to_string_lossy())))
        });
        warn(format_args!(
            "{rejected} in {path}; once the cause is mended: {command}{output} --replay {}",
            quote(path)
        ));
    }
    if summary.resumable {
        let again = if invocation.is_restart { "again without --restart" } else { "again" };
        let or = if summary.resumed { "; to start over instead, add --restart" } else { "" };
        label(NOTABLE, "to continue", format_args!("run the same command {again}{or}"));
    }
    exit
}

fn closing_line(summary: &Summary) -> String {
    let Summary { rows_in, rows_out, sent, skipped, rejected, continued, .. } = *summary;
    let mut facts = rows(&Counts { rows_in, rows_out, sent, skipped, rejected, continued });
    facts.extend(
        (summary.guarded_formulas > 0).then(|| count(summary.guarded_formulas, "formula") + " guarded"),
    );
    let mut traffic = vec![requests(summary.requests, summary.retries), bytes(summary.bytes) + " received"];
    let bytes_sent: u64 = summary.steps.iter().map(|step| step.bytes_sent).sum();
    traffic.extend((bytes_sent > 0).then(|| bytes(bytes_sent) + " sent"));
    let elapsed = Duration::from_millis(summary.elapsed_ms);
    let mut line = format!("{}; {}; {}", facts.join(", "), traffic.join(", "), duration(elapsed));
    // The rows of a resumed run are not all this one's.
    if summary.resumed {
        line += ", continuing an earlier run";
    } else if summary.elapsed_ms > 0 && rows_out.max(sent) > 1 {
        line += &format!(", {} rows/s", rough(rows_out.max(sent) as f64 / elapsed.as_secs_f64()));
    }
    if let ([step], Outcome::Complete) = (&summary.steps[..], summary.outcome) {
        line.extend(step.stopped.iter().filter(|why| *why != "done").map(|why| format!("; {why}")));
    }
    line
}

fn rows(counts: &Counts) -> Vec<String> {
    let mut facts = Vec::from_iter((counts.rows_in > 0).then(|| count(counts.rows_in, "row") + " in"));
    if counts.rows_out > 0 || counts.sent == 0 {
        let rows = if facts.is_empty() { count(counts.rows_out, "row") } else { grouped(counts.rows_out) };
        facts.push(rows + " out");
    }
    let others = [
        (counts.sent, "sent"),
        (counts.skipped, "skipped"),
        (counts.rejected, "rejected"),
        (counts.continued, "continued with `_error`"),
    ];
    facts.extend(
        others.iter().filter(|(rows, _)| *rows > 0).map(|(rows, what)| format!("{} {what}", grouped(*rows))),
    );
    facts
}

fn requests(requests: u64, retries: u64) -> String {
    match retries {
        0 => count(requests, "request"),
        _ => format!("{} ({})", count(requests, "request"), count(retries, "retry")),
    }
}

/// The file that `--summary` names.
pub(super) struct SummaryFile {
    path: PathBuf,
    file: File,
    /// False for a device or pipe, which cannot take back what it was given.
    is_regular: bool,
}

impl SummaryFile {
    /// Opens the file before the run. It then tells of a failure, so that a killed run leaves no older success.
    pub fn open(path: &Path) -> Result<Self, Exit> {
        let open = || {
            let file = File::options().append(true).create(true).open(path)?;
            // `/dev/stderr` may lead to a log.
            let is_regular = file.metadata()?.is_file() && !path.starts_with("/dev");
            let mut summary = Self { path: path.into(), file, is_regular };
            if is_regular {
                summary.replace(&Summary {
                    error: Some("the run has not ended".into()),
                    ..Summary::default()
                })?;
            }
            io::Result::Ok(summary)
        };
        open()
            .map_err(|error| usage(format_args!("cannot write {}: {error}; check --summary", path.display())))
    }

    pub fn write(mut self, summary: &Summary) -> Result<(), Exit> {
        self.replace(summary)
            .map_err(|error| failed(format_args!("cannot write {}: {error}", self.path.display())))
    }

    fn replace(&mut self, summary: &Summary) -> io::Result<()> {
        if self.is_regular {
            self.file.set_len(0).and_then(|()| self.file.rewind())?;
        }
        self.file.write_all((serde_json::to_string_pretty(summary)? + "\n").as_bytes())
    }
}
