//! Work that is done in order: on a thread of its own if there is a core for it, and otherwise at once.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use crate::store::sink::Effort;
use crate::store::{Error, Result};

pub(super) struct Relay<T, R> {
    /// `None` once it is dropped.
    runner: Option<Runner<T, R>>,
    /// The size of each item whose answer has not been taken, and their sum.
    sizes: VecDeque<usize>,
    behind: usize,
}

enum Runner<T, R> {
    Inline { work: Box<dyn FnMut(T) -> Result<R> + Send>, answers: VecDeque<Result<R>> },
    Thread { items: Sender<T>, answers: Receiver<Result<R>>, handle: JoinHandle<()> },
}

impl<T: Send + 'static, R: Send + 'static> Relay<T, R> {
    pub(super) fn start(name: &str, mut work: impl FnMut(T) -> Result<R> + Send + 'static) -> Result<Self> {
        let runner = if Effort::Works.is_inline() {
            Runner::Inline { work: Box::new(work), answers: VecDeque::new() }
        } else {
            let ((items, received), (answer, answers)) = (mpsc::channel(), mpsc::channel());
            let handle = thread::Builder::new().name(name.into()).spawn(move || {
                for done in received.into_iter().map(&mut work) {
                    let has_failed = done.is_err();
                    if answer.send(done).is_err() || has_failed {
                        break;
                    }
                }
            })?;
            Runner::Thread { items, answers, handle }
        };
        Ok(Self { runner: Some(runner), sizes: VecDeque::new(), behind: 0 })
    }

    /// How many answers have not been taken.
    pub(super) fn pending(&self) -> usize {
        self.sizes.len()
    }

    /// Hands over an item of `size` bytes. A failure is for [`take`](Self::take) to report.
    pub(super) fn give(&mut self, item: T, size: usize) {
        self.sizes.push_back(size.max(1));
        self.behind += size.max(1);
        match &mut self.runner {
            Some(Runner::Inline { work, answers }) => answers.push_back(work(item)),
            Some(Runner::Thread { items, .. }) => _ = items.send(item),
            None => {}
        }
    }

    /// The next answer. It is waited for only if items of more than `limit` bytes are pending.
    pub(super) fn take(&mut self, limit: usize) -> Result<Option<R>> {
        let answer = match &mut self.runner {
            Some(Runner::Inline { answers, .. }) => answers.pop_front(),
            Some(Runner::Thread { answers, .. }) if self.behind <= limit => answers.try_recv().ok(),
            Some(Runner::Thread { answers, .. }) => Some(
                answers
                    .recv()
                    .map_err(|_| Error::new("a thread that encodes Parquet stopped unexpectedly"))?,
            ),
            None => None,
        };
        if answer.is_some() {
            self.behind -= self.sizes.pop_front().unwrap_or(0);
        }
        answer.transpose()
    }
}

impl<T, R> Drop for Relay<T, R> {
    /// Waits for the thread, which may be writing files.
    fn drop(&mut self) {
        if let Some(Runner::Thread { items, answers, handle }) = self.runner.take() {
            drop((items, answers));
            _ = handle.join();
        }
    }
}
