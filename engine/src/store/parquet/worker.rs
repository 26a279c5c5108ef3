//! Adding batches to the draft while the next ones are shredded.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::batch::Batch;
use super::draft::Draft;
use crate::store::Result;
use crate::store::relay::Relay;
use crate::store::sink::Effort;

/// How many bytes of rows the draft may fall behind, as it does while it ends a row group.
const BEHIND: usize = 8 << 20;

pub(super) struct Worker {
    relay: Relay<Batch, Batch>,
    draft: Arc<Mutex<Draft>>,
    /// Batches that have come back, to be filled again.
    spare: Vec<Batch>,
}

impl Worker {
    pub(super) fn start(draft: Draft) -> Result<Self> {
        let draft = Arc::new(Mutex::new(draft));
        let shared = Arc::clone(&draft);
        let relay = Relay::start("parquet", move |batch| shared.lock().push(&batch).map(|()| batch))?;
        Ok(Self { relay, draft, spare: Vec::new() })
    }

    /// Adds `batch`. The thread gets a copy, since shredding into memory that another core has read is slow.
    pub(super) fn push(&mut self, batch: &Batch) -> Result<()> {
        if Effort::Works.is_inline() || batch.bytes > BEHIND {
            return self.settled()?.push(batch);
        }
        let mut copy = self.spare.pop().unwrap_or_default();
        copy.copy_from(batch);
        self.relay.give(copy, batch.bytes);
        self.catch_up(BEHIND)
    }

    /// The draft, once it has every batch.
    pub(super) fn settled(&mut self) -> Result<MutexGuard<'_, Draft>> {
        self.catch_up(0)?;
        Ok(self.draft.lock())
    }

    fn catch_up(&mut self, limit: usize) -> Result<()> {
        while let Some(batch) = self.relay.take(limit)? {
            self.spare.extend(Some(batch).filter(|batch| batch.bytes <= BEHIND / 8));
        }
        Ok(())
    }
}
