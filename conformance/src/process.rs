//! Small helpers for child processes and for waiting.

use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before a test gives up. Generous, for loaded machines.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds, and panics with `what` if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, condition), "gave up waiting until {what}");
}

pub(crate) fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// Sends the signal `name` unless the child has been reaped, when its id may be another's.
pub(crate) fn signal(child: &mut Child, name: &str) {
    if !has_ended(child) {
        output_of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &child.id().to_string()]));
    }
}

pub(crate) fn has_ended(child: &mut Child) -> bool {
    child.try_wait().unwrap().is_some()
}
