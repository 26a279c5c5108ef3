//! A run's progress, as lines.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use super::console::{self, DOUBTFUL, GOOD, NOTABLE, paint, safe};
use super::words::{bytes, count, duration, grouped, rough};
use crate::run::{Progress, StepProgress, StepSummary};
use crate::terminal;

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const BAR_WIDTH: usize = 30;

/// Of a longer job, the last steps that have begun are drawn: what scrolls off the screen cannot be redrawn.
const MOST_STEPS: usize = 8;

/// Rates and the time left go by the last this many looks.
const WINDOW: usize = 50;

/// Shows progress: redrawn in place on a terminal, and otherwise as plain lines now and then.
pub(super) struct Meter {
    is_live: bool,
    began: Instant,
    looks: usize,
    history: VecDeque<Look>,
}

struct Look {
    at: Instant,
    /// Of each step.
    rows: Vec<u64>,
    share: Option<f64>,
}

impl Meter {
    pub fn new() -> Self {
        let is_capable = std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let is_live = io::stderr().is_terminal() && is_capable && !stdout_is_pipe();
        Self { is_live, began: Instant::now(), looks: 0, history: VecDeque::new() }
    }

    /// How long to wait before the next look.
    pub fn interval(&self) -> Duration {
        match (self.is_live, self.looks) {
            (true, _) => Duration::from_millis(100),
            (false, 0) => Duration::from_secs(5),
            (false, 1..7) => Duration::from_secs(10),
            (false, _) => Duration::from_secs(30),
        }
    }

    pub fn show(&mut self, progress: &Progress) {
        let rows = progress.steps.iter().map(|step| rows_of(&step.summary)).collect();
        let now = Look { at: Instant::now(), rows, share: share_of(progress) };
        if self.is_live {
            // With standard error gone, there is nobody left to tell.
            _ = terminal::draw(&self.live_lines(progress, &now));
        } else {
            self.print_lines(progress, &now);
        }
        if self.history.len() >= if self.is_live { WINDOW } else { 1 } {
            self.history.pop_front();
        }
        self.history.push_back(now);
        self.looks += 1;
    }

    fn live_lines(&self, progress: &Progress, now: &Look) -> Vec<String> {
        let names = || progress.steps.iter().map(|step| safe(&step.summary.name).replace('\n', " "));
        let width = names().map(|name| name.chars().count()).max().unwrap_or(0);
        let steps = progress.steps.iter().zip(names()).enumerate();
        let mut lines = Vec::new();
        for (index, (step, name)) in steps.skip(progress.steps.len().saturating_sub(MOST_STEPS)) {
            let mark = match step.summary.stopped {
                Some(_) => paint(GOOD, "✓"),
                None => paint(NOTABLE, SPINNER[self.looks % SPINNER.len()]),
            };
            lines.push(format!("{mark} {name:width$}  {}", self.facts(index, step, now).join(" · ")));
            lines.extend(waiting(step).map(|text| format!("  {:width$}  {}", "", paint(DOUBTFUL, &text))));
        }
        if let Some(share) = now.share {
            let filled = (share * BAR_WIDTH as f64) as usize;
            let bar = paint(NOTABLE, &"█".repeat(filled)) + &"░".repeat(BAR_WIDTH - filled);
            lines.push(format!("  {bar} {}", self.outlook(share, now)));
        }
        lines
    }

    fn print_lines(&self, progress: &Progress, now: &Look) {
        let running = progress.steps.iter().enumerate().filter(|(_, step)| step.summary.stopped.is_none());
        for (index, step) in running {
            let mut facts = self.facts(index, step, now);
            facts.extend(waiting(step));
            facts.extend(
                now.share.filter(|_| index + 1 == progress.steps.len()).map(|share| self.outlook(share, now)),
            );
            console::say(format_args!(
                "[{}] {}: {}",
                duration(now.at - self.began),
                step.summary.name,
                facts.join(", ")
            ));
        }
    }

    fn facts(&self, index: usize, step: &StepProgress, now: &Look) -> Vec<String> {
        let StepSummary { counts, retries, stopped, .. } = &step.summary;
        let rows = rows_of(&step.summary);
        let verb = if step.summary.mode == "send" { " sent" } else { "" };
        let mut facts = vec![count(rows, "row") + verb, bytes(step.summary.bytes + step.summary.bytes_sent)];
        // Rows count from the job's start, so only the difference between two looks is this run's.
        let before = self.history.iter().find_map(|look| Some((look.at, *look.rows.get(index)?)));
        if let (Some((at, earlier)), None) = (before, stopped) {
            facts.push(format!(
                "{} rows/s",
                rough(rows.saturating_sub(earlier) as f64 / (now.at - at).as_secs_f64())
            ));
        }
        facts.extend((step.in_flight > 0).then(|| format!("{} in flight", step.in_flight)));
        facts.extend((*retries > 0).then(|| count(*retries, "retry")));
        let failed = counts.skipped + counts.rejected + counts.continued;
        facts.extend((failed > 0).then(|| format!("{} failed", grouped(failed))));
        facts.extend(stopped.as_ref().map(safe));
        facts
    }

    /// The share that is done, and the time left at the recent pace.
    fn outlook(&self, share: f64, now: &Look) -> String {
        let before = self.history.iter().find_map(|look| Some((look.at, look.share?)));
        let left = before.and_then(|(at, earlier)| {
            Duration::try_from_secs_f64((now.at - at).as_secs_f64() * (1.0 - share) / (share - earlier)).ok()
        });
        let left = left.map(|left| format!(", {} left", duration(left.max(Duration::from_secs(1)))));
        format!("{}%{}", (share * 100.0) as u32, left.unwrap_or_default())
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        _ = terminal::draw(&[]);
    }
}

fn rows_of(step: &StepSummary) -> u64 {
    if step.mode == "send" { step.counts.sent } else { step.counts.rows_out }
}

fn waiting(step: &StepProgress) -> Option<String> {
    let (what, left) = step.waiting.as_ref().filter(|_| step.summary.stopped.is_none())?;
    Some(safe(format_args!("waiting {} for {what}", duration(*left))))
}

/// How much of the job is done: of its source, times the share of what has come that each later step has taken.
fn share_of(progress: &Progress) -> Option<f64> {
    let ratio = |done: u64, all: u64| if all == 0 { 0.0 } else { done as f64 / all as f64 };
    let mut steps = progress.steps.iter().filter(|step| step.summary.mode != "capture");
    let (mut share, mut arrived) = match progress.input_share {
        Some(share) => (share, progress.rows_in),
        None => {
            let StepProgress { summary, expected_rows, expected_bytes, .. } = steps.next()?;
            let by_rows = expected_rows.map(|all| ratio(summary.counts.rows_out, all));
            let by_bytes = expected_bytes.map(|all| ratio(summary.bytes, all));
            (summary.stopped.as_ref().map(|_| 1.0).or(by_rows).or(by_bytes)?, summary.counts.rows_out)
        }
    };
    for step in steps {
        share *= ratio(step.summary.counts.rows_in, arrived);
        arrived = step.summary.counts.rows_out;
    }
    Some(share.clamp(0.0, 1.0))
}

/// The program that reads a pipe may write to our terminal, and a redraw would wipe out its lines.
#[cfg(unix)]
fn stdout_is_pipe() -> bool {
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileTypeExt;
    let about = io::stdout().as_fd().try_clone_to_owned().and_then(|fd| std::fs::File::from(fd).metadata());
    about.is_ok_and(|about| about.file_type().is_fifo() || about.file_type().is_socket())
}

#[cfg(not(unix))]
fn stdout_is_pipe() -> bool {
    !io::stdout().is_terminal()
}
