//! Signals and progress. They have a thread of their own, so that a busy run delays neither.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::oneshot;

use super::console::{DOUBTFUL, failed, label};
use super::progress::Meter;
use super::{Exit, runtime};
use crate::run::Control;

/// Signals this close together count as one: `timeout` signals its child, and then the child's whole group.
const SAME_SIGNAL: Duration = Duration::from_millis(100);

/// Watches a run until it is dropped.
pub(super) struct Watcher(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Watcher {
    pub fn start(control: Control, shows_progress: bool) -> Result<Self, Exit> {
        let runtime = runtime()?;
        // Here and not on the thread, so that no signal comes too early.
        let signals = runtime.block_on(async { Signals::new() }).map_err(failed)?;
        let (end, ended) = oneshot::channel();
        let watch = move || runtime.block_on(watch(control, signals, shows_progress.then(Meter::new), ended));
        Ok(Self(Some((end, thread::Builder::new().name("watch".into()).spawn(watch).map_err(failed)?))))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((end, thread)) = self.0.take() {
            drop(end);
            _ = thread.join();
        }
    }
}

async fn watch(
    control: Control,
    mut signals: Signals,
    mut meter: Option<Meter>,
    mut ended: oneshot::Receiver<()>,
) {
    let mut is_finishing = false;
    loop {
        let interval = meter.as_ref().map_or(Duration::MAX, Meter::interval);
        tokio::select! {
            _ = &mut ended => return,
            () = tokio::time::sleep(interval) => meter.iter_mut().for_each(|meter| meter.show(&control.progress())),
            () = signals.next() => {
                if std::mem::replace(&mut is_finishing, true) {
                    label(DOUBTFUL, "interrupted", "stopped at once; the last checkpoint stands");
                    std::process::exit(Exit::Interrupted as i32);
                }
                control.interrupt();
                _ = tokio::time::timeout(SAME_SIGNAL, async { loop { signals.next().await } }).await;
                label(DOUBTFUL, "stopping", "finishing what is in flight; Ctrl-C again stops at once");
            }
        }
    }
}

#[cfg(unix)]
struct Signals(tokio::signal::unix::Signal, tokio::signal::unix::Signal);

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak);

impl Signals {
    #[cfg(unix)]
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    #[cfg(windows)]
    fn new() -> io::Result<Self> {
        Ok(Self(tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_break()?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
