//! Runs the binary in a folder of its own, cut off from the developer's environment.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, fs};

use tempfile::{NamedTempFile, TempDir, TempPath};

use crate::Outcome;
use crate::process::{PATIENCE, has_ended, holds_within, signal};

/// A temporary folder: the working and home directory of the runs begun from it.
pub struct Sandbox(TempDir);

impl Default for Sandbox {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Sandbox {
    /// An empty sandbox.
    pub fn new() -> Self {
        Self::default()
    }

    /// The folder itself.
    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    /// The absolute path of a file in it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Writes a file, making its folders, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Reads a text file that must exist.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// Whether the file exists.
    pub fn exists(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// Prepares `flumen ARGS`. The environment holds only `HOME`, `TMPDIR`, `FLUMEN_SIMD` and `FLUMEN_STATUS`.
    pub fn flumen(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Invocation {
        let mut command = Command::new(Self::binary());
        command
            .args(args)
            .current_dir(self.dir())
            .env_clear()
            .env("HOME", self.dir())
            .env("TMPDIR", self.dir());
        command.envs(env::var_os("FLUMEN_SIMD").map(|backend| ("FLUMEN_SIMD", backend)));
        Invocation { command, stdin: None, summary: None, limit: PATIENCE, holds_stdout: false }
    }

    /// Writes `job.toml`, and prepares `flumen run job.toml --summary summary.json`.
    pub fn job(&self, toml: impl AsRef<[u8]>) -> Invocation {
        self.write("job.toml", toml);
        let summary = self.path("summary.json");
        _ = fs::remove_file(&summary);
        Invocation { summary: Some(summary), ..self.flumen(["run", "job.toml", "--summary", "summary.json"]) }
    }

    /// The path of the binary under test.
    pub fn binary() -> PathBuf {
        env::var_os("CARGO_BIN_EXE_flumen-under-test").expect("cargo runs this test").into()
    }
}

/// A command line that has not been run yet.
#[must_use]
pub struct Invocation {
    command: Command,
    stdin: Option<Vec<u8>>,
    summary: Option<PathBuf>,
    limit: Duration,
    holds_stdout: bool,
}

impl Invocation {
    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Adds `--var NAME=VALUE`.
    pub fn var(self, name: &str, value: impl ToString) -> Self {
        self.args(["--var", &format!("{name}={}", value.to_string())])
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Feeds these bytes to standard input, and then closes it.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Some(bytes.into()), ..self }
    }

    /// Replaces the minute after which the run is killed and the test fails.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Leaves standard output unread, for the test to take by [`Running::take_stdout`].
    pub fn hold_stdout(self) -> Self {
        Self { holds_stdout: true, ..self }
    }

    /// Runs it to its end.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    /// Starts it.
    pub fn spawn(mut self) -> Running {
        let status = NamedTempFile::new().unwrap().into_temp_path();
        self.command.env("FLUMEN_STATUS", &status);
        let piped = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let mut stdin = child.stdin.take();
        if let Some(bytes) = self.stdin {
            let mut pipe = stdin.take().unwrap();
            thread::spawn(move || pipe.write_all(&bytes));
        }
        let stdout = Capture::start(child.stdout.take_if(|_| !self.holds_stdout));
        let stderr = Capture::start(child.stderr.take());
        let child = Arc::new(Mutex::new(child));
        let watched = Arc::clone(&child);
        let watchdog = Some(thread::spawn(move || watch(&watched, self.limit)));
        Running { child, stdin, stdout, stderr, watchdog, summary: self.summary, status }
    }
}

/// A run in progress. Dropping it kills the process.
pub struct Running {
    child: Arc<Mutex<Child>>,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
    watchdog: Option<JoinHandle<bool>>,
    summary: Option<PathBuf>,
    /// Where the process leaves its status from `/proc`.
    status: TempPath,
}

impl Running {
    /// Writes to standard input, which stays open until [`wait`](Self::wait).
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stdin.as_mut().expect("standard input is open").write_all(bytes.as_ref()).unwrap();
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// The pipe that [`Invocation::hold_stdout`] left unread. Dropping it closes the pipe.
    pub fn take_stdout(&self) -> ChildStdout {
        self.child.lock().unwrap().stdout.take().expect("standard output is held")
    }

    /// Whether the process has ended.
    pub fn has_ended(&self) -> bool {
        has_ended(&mut self.child.lock().unwrap())
    }

    /// Polls until `condition` holds, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let mut held = false;
        holds_within(Duration::MAX, || {
            let is_over = self.has_ended() && self.stdout.is_complete() && self.stderr.is_complete();
            held = condition();
            held || is_over
        });
        assert!(held, "flumen ended before {what}:\n{}", self.stderr());
    }

    /// Waits until standard output holds at least this many whole lines.
    #[track_caller]
    pub fn wait_for_rows(&self, count: usize) {
        self.wait_until(&format!("{count} rows were written"), || {
            self.stdout().matches('\n').count() >= count
        });
    }

    /// Sends a signal by name: `"INT"`, `"TERM"`.
    pub fn signal(&self, name: &str) {
        signal(&mut self.child.lock().unwrap(), name);
    }

    /// Sends SIGKILL this instant, unless the process has ended.
    #[track_caller]
    pub fn kill(self) -> Outcome {
        self.child.lock().unwrap().kill().unwrap();
        self.wait()
    }

    /// Closes standard input, and waits for the end.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        self.stdin = None;
        let in_time = self.watchdog.take().unwrap().join().unwrap();
        let outcome = Outcome {
            code: self.child.lock().unwrap().wait().unwrap().code(),
            stdout: self.stdout.finish(),
            stderr: String::from_utf8_lossy(&self.stderr.finish()).into_owned(),
            summary: self.summary.as_ref().and_then(|path| fs::read_to_string(path).ok()),
            peak_kib: peak_kib(&self.status),
        };
        assert!(in_time, "flumen hung, and was killed: {outcome:?}");
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(mut child) = self.child.lock() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

/// Waits for the child to end, and kills it at `limit`. Says whether it ended in time.
fn watch(child: &Mutex<Child>, limit: Duration) -> bool {
    let in_time = holds_within(limit, || has_ended(&mut child.lock().unwrap()));
    child.lock().unwrap().kill().unwrap();
    in_time
}

fn peak_kib(status: &Path) -> Option<u64> {
    fs::read_to_string(status).ok()?.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

/// A pipe drained on a thread, and readable meanwhile.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn start(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = Arc::clone(&bytes);
        let reader = pipe.map(|mut pipe| {
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                    sink.lock().unwrap().extend_from_slice(&buffer[..length]);
                }
            })
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn is_complete(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn finish(&mut self) -> Vec<u8> {
        if let Some(reader) = self.reader.take() {
            reader.join().unwrap();
        }
        std::mem::take(&mut self.bytes.lock().unwrap())
    }
}
