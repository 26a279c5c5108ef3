//! Adding batches to the draft: on a thread of its own, if there is a core for it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use parking_lot::{Mutex, MutexGuard};

use super::batch::Batch;
use super::draft::Draft;
use crate::store::sink::Effort;
use crate::store::{Error, Result};

/// How many bytes of rows the thread may fall behind, as it does while it compresses a group's dictionaries.
const BEHIND: usize = 8 << 20;

pub(super) struct Worker {
    draft: Arc<Mutex<Draft>>,
    thread: Option<Thread>,
}

struct Thread {
    full: Sender<Batch>,
    done: Receiver<Result<Batch>>,
    handle: JoinHandle<()>,
    /// The bytes of rows in the batches that have not come back.
    behind: usize,
    spare: Vec<Batch>,
}

impl Worker {
    pub(super) fn start(draft: Draft) -> Result<Self> {
        let draft = Arc::new(Mutex::new(draft));
        let thread = (!Effort::Works.is_inline()).then(|| Thread::spawn(Arc::clone(&draft))).transpose()?;
        Ok(Self { draft, thread })
    }

    /// Adds `batch`, and leaves one to be filled again in its place.
    pub(super) fn push(&mut self, batch: &mut Batch) -> Result<()> {
        let Some(thread) = &mut self.thread else { return self.draft.lock().push(batch) };
        thread.behind += batch.bytes;
        // If the thread has failed, the wait reports it.
        _ = thread.full.send(std::mem::take(batch));
        thread.catch_up(BEHIND)?;
        *batch = thread.spare.pop().unwrap_or_default();
        Ok(())
    }

    /// The draft, once it has every batch.
    pub(super) fn settled(&mut self) -> Result<MutexGuard<'_, Draft>> {
        self.thread.iter_mut().try_for_each(|thread| thread.catch_up(0))?;
        Ok(self.draft.lock())
    }
}

impl Thread {
    fn spawn(draft: Arc<Mutex<Draft>>) -> Result<Self> {
        let ((full, batches), (answers, done)) = (mpsc::channel::<Batch>(), mpsc::channel());
        let handle = thread::Builder::new().name("parquet".into()).spawn(move || {
            for batch in batches {
                let answer = draft.lock().push(&batch).map(|()| batch);
                let has_failed = answer.is_err();
                if answers.send(answer).is_err() || has_failed {
                    break;
                }
            }
        })?;
        Ok(Self { full, done, handle, behind: 0, spare: Vec::new() })
    }

    /// Takes back the batches that are done, and waits until at most `limit` bytes are not.
    fn catch_up(&mut self, limit: usize) -> Result<()> {
        while let Some(answer) =
            if self.behind > limit { self.done.recv().ok() } else { self.done.try_recv().ok() }
        {
            let batch = answer?;
            self.behind -= batch.bytes;
            if batch.bytes <= BEHIND / 16 {
                self.spare.push(batch);
            }
        }
        if self.behind > limit {
            return Err(Error::new("the thread that encodes Parquet stopped unexpectedly"));
        }
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(Thread { full, done, handle, .. }) = self.thread.take() {
            drop((full, done));
            _ = handle.join();
        }
    }
}
