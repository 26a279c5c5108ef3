//! Runs programs, and measures them.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::report::Sample;

/// Runs a command that must succeed. Its standard error is shown only if it does not.
pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}; run ci/install"))?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Runs a line of bash on core 1, with only these variables, and returns what it cost.
///
/// bash gives times to the millisecond. GNU time gives the peak memory of the largest process,
/// which the kernel never reports as less than that of its parent, and so not of ours.
pub fn measure(line: &str, variables: &[(&str, OsString)], stdout: Stdio, scratch: &Path) -> Result<Sample> {
    let figures = scratch.join("figures");
    fs::write(&figures, "")?;
    let script = format!(r#"TIMEFORMAT='%3R %3U %3S'; {{ time {{ {line}; }} 2>&3; }} 3>&2 2>>"$0""#);
    let mut command = Command::new("taskset");
    command.args(["-c", "1", "time", "--append", "--format", "%M", "--output"]).arg(&figures);
    command.args(["bash", "--norc", "-o", "pipefail", "-c", &script]).arg(&figures);
    command.env_clear().env("HOME", scratch).env("PATH", "/usr/bin:/bin").envs(variables.iter().cloned());
    run(command.current_dir(scratch).stdout(stdout))?;
    let text = fs::read_to_string(figures)?;
    let numbers: Vec<f64> = text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let [wall, user, system, kib] = numbers[..] else { bail!("unexpected timings: {text}") };
    Ok(Sample { cpu_seconds: user + system, wall_seconds: wall, peak_mib: kib / 1024.0 })
}
