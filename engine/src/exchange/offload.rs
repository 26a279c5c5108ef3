//! Decompressing a large body on another core, for as long as it arrives faster than it is decoded.
//!
//! The work is a blocking task that never waits: it ends when it has no input or no room, and is started again. So a
//! stalled body holds no thread, and a paused clock stands still exactly while there is work.

use std::sync::LazyLock;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::{self, JoinHandle};

use super::decoding::Decoding;
use super::fault::Fault;

/// The start of a body that is decoded in place, and the least chunk that shows the network to be ahead.
const LARGE_BODY: u64 = 256 << 10;
const LARGE_CHUNK: usize = 32 << 10;
/// How many chunks may wait for the task, and how many decoded pieces for the reader. They last the few
/// milliseconds for which another program may take the reader's core.
const CHUNKS: usize = 8;
const PIECES: usize = 4 * BURST;
/// Pieces are passed on this many together, since each time wakes the reader.
const BURST: usize = 8;

/// How many bodies may be away at once. The job's thread could not keep up with more than three.
static SPARE_CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(crate::cores().min(4) - 1));

pub(super) struct Offload {
    chunks: mpsc::Sender<Bytes>,
    pieces: mpsc::Receiver<Bytes>,
    running: Option<JoinHandle<(Worker, Stopped)>>,
    /// Neither this nor `running` is there after a panic.
    resting: Option<(Worker, Stopped)>,
    _core: SemaphorePermit<'static>,
}

/// What comes next from an [`Offload`].
pub(super) enum Turn {
    Decoded(Bytes),
    /// All that had arrived is decoded and taken.
    CaughtUp(Box<Decoding>),
}

struct Worker {
    decoding: Box<Decoding>,
    chunks: mpsc::Receiver<Bytes>,
    pieces: mpsc::Sender<Bytes>,
}

/// Why a worker's task ended.
enum Stopped {
    NoRoom,
    NoInput,
    Failed(flumen_codecs::Error),
}

impl Offload {
    /// Whether to hand over a body that has just reached `received` bytes with a chunk of this length.
    pub fn is_worthwhile(received: u64, chunk: usize) -> bool {
        received >= LARGE_BODY && chunk >= LARGE_CHUNK
    }

    /// Takes `decoding` over, if a core is spare.
    pub fn take(decoding: &mut Option<Box<Decoding>>) -> Option<Box<Self>> {
        let _core = SPARE_CORES.try_acquire().ok()?;
        let ((chunks, input), (output, pieces)) = (mpsc::channel(CHUNKS), mpsc::channel(PIECES));
        let worker = Worker { decoding: decoding.take()?, chunks: input, pieces: output };
        Some(Box::new(Self { chunks, pieces, running: Some(worker.start()), resting: None, _core }))
    }

    /// Feeds the task with the chunks that have `arrived`, and gives what it has made of the earlier ones.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        arrived: &mut impl FnMut(&mut Context) -> Option<Bytes>,
    ) -> Poll<Result<Turn, Fault>> {
        while let Ok(room) = self.chunks.try_reserve()
            && let Some(chunk) = arrived(cx)
        {
            room.send(chunk);
        }
        while let Some(Poll::Ready(ended)) = self.resume().map(|task| task.poll_unpin(cx)) {
            (self.running, self.resting) = (None, ended.ok());
        }
        if let Poll::Ready(Some(piece)) = self.pieces.poll_recv(cx) {
            return Poll::Ready(Ok(Turn::Decoded(piece)));
        }
        // A channel that is not empty may still be pending, to give other tasks a turn.
        if self.running.is_some() || !self.pieces.is_empty() {
            return Poll::Pending;
        }
        if let Some((_, Stopped::Failed(error))) = &self.resting {
            return Poll::Ready(Err(Fault::of_content(error, true)));
        }
        let lost = || Fault::Broken("the thread that decompresses it stopped unexpectedly".into());
        Poll::Ready(self.resting.take().map(|(worker, _)| Turn::CaughtUp(worker.decoding)).ok_or_else(lost))
    }

    /// The running task. It is started again if there is work, and room for a good deal of it.
    fn resume(&mut self) -> Option<&mut JoinHandle<(Worker, Stopped)>> {
        let has_room = self.pieces.capacity() >= 2 * BURST;
        let rested = self.resting.take_if(|(worker, stopped)| match stopped {
            Stopped::NoRoom => has_room,
            Stopped::NoInput => has_room && !worker.chunks.is_empty(),
            Stopped::Failed(_) => false,
        });
        if let Some((worker, _)) = rested {
            self.running = Some(worker.start());
        }
        self.running.as_mut()
    }
}

impl Worker {
    fn start(mut self) -> JoinHandle<(Self, Stopped)> {
        task::spawn_blocking(move || {
            let stopped = self.run();
            (self, stopped)
        })
    }

    fn run(&mut self) -> Stopped {
        let mut burst = Vec::with_capacity(BURST);
        while self.pieces.capacity() >= BURST && !self.pieces.is_closed() {
            let stopped = self.fill(&mut burst).unwrap_or_else(|error| Some(Stopped::Failed(error)));
            // Nobody else sends, so this fails only when the reader has gone.
            burst.drain(..).for_each(|piece| _ = self.pieces.try_send(piece));
            if let Some(stopped) = stopped {
                return stopped;
            }
        }
        Stopped::NoRoom
    }

    fn fill(&mut self, burst: &mut Vec<Bytes>) -> Result<Option<Stopped>, flumen_codecs::Error> {
        while burst.len() < BURST {
            match self.decoding.pull(false)? {
                Some(piece) => burst.push(piece),
                None => match self.chunks.try_recv() {
                    Ok(chunk) => burst.extend(self.decoding.push(chunk)?),
                    Err(_) => return Ok(Some(Stopped::NoInput)),
                },
            }
        }
        Ok(None)
    }
}
