//! The queue in front of one output, and the thread that serves it.
//!
//! Whoever holds the output's lock takes the tasks in order. That is the lane's thread, or the writer itself when
//! a hand-off would cost more than it saves. Where that is always so, there is no thread.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use flumen_codecs::{Block, BlockBuilder};
use futures_util::task::AtomicWaker;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::output::Output;
use super::sink::Effort;
use super::{Error, Result};

/// Smaller blocks are copied together until they reach [`BATCH`].
const SMALL: usize = 16 << 10;
const BATCH: usize = 64 << 10;
/// The writer waits from this many queued bytes until half of them are written. For a file it is half as many.
const FULL: usize = 8 << 20;
/// How long small blocks wait for company once the writer is idle.
const LINGER: Duration = Duration::from_micros(1500);

/// The first error of any output or of the state file, and the task that waits on the store.
#[derive(Debug, Default)]
pub(super) struct Health {
    failure: OnceLock<Error>,
    pub(super) waker: AtomicWaker,
}

impl Health {
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn fail(&self, error: Error) {
        _ = self.failure.set(error);
        self.waker.wake();
    }

    /// Why an answer will never come.
    pub(super) fn cause(&self) -> Error {
        self.check().err().unwrap_or_else(|| Error::new("a thread of the outputs stopped unexpectedly"))
    }
}

/// Something to do with an output. It is dropped undone once the output has failed.
pub(super) type Call = Box<dyn FnOnce(&mut Output) -> Result<()> + Send>;

enum Task {
    Write(Block),
    Call(Call),
    /// Let go of the output, and then of the sender.
    End(oneshot::Sender<()>),
}

pub(super) struct Lane {
    /// Locked before `queue`. `None` once it has failed or ended.
    output: Mutex<Option<Output>>,
    queue: Mutex<Queue>,
    work: Condvar,
    effort: Effort,
    health: Arc<Health>,
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    bytes: usize,
    full: bool,
    /// Rows that come after all `tasks`.
    small: BlockBuilder,
    due: Option<Instant>,
    stopped: bool,
}

impl Queue {
    fn push(&mut self, block: Block) {
        self.bytes += block.bytes().len();
        self.tasks.push_back(Task::Write(block));
    }

    fn push_small(&mut self) {
        if !self.small.is_empty() {
            let block = self.small.finish();
            self.push(block);
        }
    }
}

impl Lane {
    pub(super) fn start(output: Output, health: Arc<Health>) -> Result<Arc<Self>> {
        let effort = output.sink.effort();
        let output = Mutex::new(Some(output));
        let lane = Arc::new(Self { output, queue: Mutex::default(), work: Condvar::new(), effort, health });
        if effort != Effort::Trivial {
            let served = Serving(Arc::clone(&lane));
            thread::Builder::new().name("output".into()).spawn(move || served.run())?;
        }
        Ok(lane)
    }

    pub(super) fn poll_ready(&self, cx: &mut Context) -> Poll<()> {
        let mut queue = self.queue.lock();
        queue.full |= queue.bytes >= self.room();
        if !queue.full {
            return Poll::Ready(());
        }
        self.health.waker.register(cx.waker());
        Poll::Pending
    }

    /// An output that never waits needs less slack, and gains from rows that are still in the cache.
    fn room(&self) -> usize {
        if self.effort == Effort::Works { FULL / 2 } else { FULL }
    }

    pub(super) fn write(&self, block: Block) {
        let mut queue = self.queue.lock();
        if block.bytes().len() < SMALL {
            queue.small.extend(&block);
            if queue.small.len() < BATCH {
                return;
            }
            queue.push_small();
        } else {
            queue.push_small();
            queue.push(block);
        }
        drop(queue);
        self.serve();
    }

    /// Has the queued tasks done, here or by the lane's thread.
    fn serve(&self) {
        if self.effort == Effort::Trivial {
            return self.drain(&mut self.output.lock());
        }
        match self.effort.is_inline().then(|| self.output.try_lock()).flatten() {
            Some(mut output) => self.drain(&mut output),
            None => _ = self.work.notify_one(),
        }
    }

    /// Has the waiting small blocks written soon.
    pub(super) fn idle(&self) {
        let mut queue = self.queue.lock();
        if queue.small.is_empty() {
            return;
        }
        if self.effort == Effort::Trivial {
            // One more write costs less than waking the thread to time a wait.
            queue.push_small();
            drop(queue);
            self.serve();
        } else if queue.due.is_none() {
            queue.due = Some(Instant::now() + LINGER);
            self.work.notify_one();
        }
    }

    /// Has `call` run after the rows written so far.
    pub(super) fn call(&self, call: impl FnOnce(&mut Output) -> Result<()> + Send + 'static) {
        self.add(Task::Call(Box::new(call)));
    }

    /// Completes when the tasks so far are done, and the output's files are closed.
    pub(super) async fn end(&self) {
        let (sender, dropped) = oneshot::channel();
        self.add(Task::End(sender));
        _ = dropped.await;
    }

    /// Queues a task that may wait for the disk or a database.
    fn add(&self, task: Task) {
        let mut queue = self.queue.lock();
        if queue.stopped {
            return;
        }
        queue.push_small();
        queue.tasks.push_back(task);
        drop(queue);
        if self.effort == Effort::Trivial { self.serve() } else { _ = self.work.notify_one() }
    }

    /// Why a call was dropped. The lock is held until the error of a failed call is recorded.
    pub(super) fn failure(&self) -> Error {
        drop(self.output.lock());
        self.health.cause()
    }

    /// Ends the thread, and drops the tasks that are left. `wait` is for the output's files to be closed.
    pub(super) fn stop(&self, wait: bool) {
        let left = std::mem::replace(&mut *self.queue.lock(), Queue { stopped: true, ..Queue::default() });
        drop(left);
        self.work.notify_one();
        if let Some(mut output) = if wait { Some(self.output.lock()) } else { self.output.try_lock() } {
            *output = None;
        }
    }

    fn drain(&self, output: &mut Option<Output>) {
        while let Some(task) = self.next_task() {
            match task {
                Task::Write(block) => _ = self.attempt(output, |output| output.write(&block)),
                Task::Call(call) => _ = self.attempt(output, call),
                Task::End(_sender) => *output = None,
            }
        }
    }

    fn next_task(&self) -> Option<Task> {
        let mut queue = self.queue.lock();
        let task = queue.tasks.pop_front()?;
        if let Task::Write(block) = &task {
            queue.bytes -= block.bytes().len();
            if queue.full && queue.bytes <= self.room() / 2 {
                queue.full = false;
                self.health.waker.wake();
            }
        }
        Some(task)
    }

    fn attempt<T>(
        &self,
        slot: &mut Option<Output>,
        work: impl FnOnce(&mut Output) -> Result<T>,
    ) -> Option<T> {
        let output = slot.as_mut()?;
        let error = match work(output) {
            Ok(done) => return Some(done),
            Err(error) => output.blame(error),
        };
        self.health.fail(error);
        *slot = None;
        None
    }
}

/// The lane's thread. However it ends, nobody is left waiting for it.
struct Serving(Arc<Lane>);

impl Serving {
    fn run(self) {
        let lane = &self.0;
        let mut busy = true;
        let mut queue = lane.queue.lock();
        while !queue.stopped {
            if queue.due.take_if(|due| *due <= Instant::now()).is_some() {
                queue.push_small();
            }
            if busy || !queue.tasks.is_empty() {
                busy = MutexGuard::unlocked(&mut queue, || {
                    let mut output = lane.output.lock();
                    lane.drain(&mut output);
                    lane.attempt(&mut output, |output| output.sink.advance()) == Some(true)
                });
            } else if let Some(due) = queue.due {
                lane.work.wait_until(&mut queue, due);
            } else {
                lane.work.wait(&mut queue);
            }
        }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.health.fail(self.0.health.cause());
        }
        self.0.stop(true);
    }
}
