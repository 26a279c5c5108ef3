//! Runs programs, and measures them.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::report::Sample;

/// Runs a command that must succeed. Its standard error is shown only if it does not.
pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}; run ci/install"))?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// Ports on loopback that nothing listens on.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (mut ports, mut listeners) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        listeners.push(listener);
    }
    Ok(ports)
}

/// Waits until a server that was just started listens on these ports.
pub fn await_ports(name: &str, server: &mut Child, ports: &[u16]) -> Result<()> {
    for _ in 0..1000 {
        ensure!(server.try_wait()?.is_none(), "{name} stopped as it started; run ci/install");
        if ports.iter().all(|&port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()) {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(10));
    }
    bail!("{name} does not answer")
}

/// Runs a line of bash on core 1, with only these variables, and returns its mean cost over `repeats` runs.
///
/// bash gives times to the millisecond. GNU time gives the peak memory of the largest process,
/// which the kernel never reports as less than that of its parent, and so not of ours.
pub fn measure(
    line: &str,
    repeats: u8,
    variables: &[(&str, OsString)],
    stdout: Stdio,
    scratch: &Path,
) -> Result<Sample> {
    let figures = scratch.join("figures");
    fs::write(&figures, "")?;
    let line = vec![line; repeats.into()].join(" && ");
    let script = format!(r#"TIMEFORMAT='%3R %3U %3S'; {{ time {{ {line}; }} 2>&3; }} 3>&2 2>>"$0""#);
    let mut command = Command::new("taskset");
    command.args(["-c", "1", "time", "--append", "--format", "%M", "--output"]).arg(&figures);
    command.args(["bash", "--norc", "-o", "pipefail", "-c", &script]).arg(&figures);
    command.env_clear().env("HOME", scratch).env("PATH", "/usr/bin:/bin").envs(variables.iter().cloned());
    run(command.current_dir(scratch).stdout(stdout))?;
    let text = fs::read_to_string(figures)?;
    let numbers: Vec<f64> = text.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let [wall, user, system, kib] = numbers[..] else { bail!("unexpected timings: {text}") };
    let [cpu_seconds, wall_seconds] = [user + system, wall].map(|seconds| seconds / f64::from(repeats));
    Ok(Sample { cpu_seconds, wall_seconds, peak_mib: kib / 1024.0 })
}
