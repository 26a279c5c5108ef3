//! A response's body.

use std::fmt;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flumen_codecs::Ending;
use tokio::time::Instant;

use super::Error;
use super::host::Lease;
use super::link::{Framing, Piece};
use super::meter::BURST;

/// A piece under this size is copied together with those that have arrived behind it. That costs less than
/// taking each HTTP/2 frame or HTTP/1 chunk through all the stages above.
const SMALL: usize = 32 << 10;

/// A response's body, still in its content coding. Its connection is free again when it ends or is dropped.
pub struct Body {
    /// What has been read, and not yet handed on.
    held: Bytes,
    rest: Rest,
    framing: Framing,
    sent_at: Instant,
}

enum Rest {
    Coming(Lease),
    Ended,
    Failed(Error),
}

impl Body {
    /// Takes what has arrived, so that a small body frees its connection at once, even if it is never read.
    pub(super) fn new(lease: Lease, framing: Framing, sent_at: Instant) -> Self {
        let mut body = Self { held: Bytes::new(), rest: Rest::Coming(lease), framing, sent_at };
        body.held = body.try_piece().map(|piece| body.gather(piece)).unwrap_or_default();
        body
    }

    /// The next chunk, which is never empty, or `None` at the end. A body that breaks off is an error.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// Polls for the next [`chunk`](Self::chunk).
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        while let (true, Rest::Coming(lease)) = (self.held.is_empty(), &mut self.rest) {
            let piece = ready!(lease.link().poll_piece(cx));
            self.held = self.settle(piece).map(|piece| self.gather(piece)).unwrap_or_default();
        }
        if !self.held.is_empty() {
            let is_large = self.held.len() >= 2 * BURST;
            let chunk = if is_large { self.held.split_to(BURST) } else { std::mem::take(&mut self.held) };
            return Poll::Ready(Ok(Some(chunk)));
        }
        Poll::Ready(if let Rest::Failed(error) = &self.rest { Err(error.clone()) } else { Ok(None) })
    }

    /// How the end of this body is known.
    pub fn ending(&self) -> Ending {
        self.framing.ending
    }

    /// The length that the server announced.
    pub fn length(&self) -> Option<u64> {
        self.framing.length
    }

    /// When the request left: after any wait for a connection, and after the dial.
    pub fn sent_at(&self) -> Instant {
        self.sent_at
    }

    fn settle(&mut self, piece: Piece) -> Option<Bytes> {
        self.rest = match piece {
            Ok(Some(piece)) => return Some(piece),
            Ok(None) => Rest::Ended,
            Err(error) => Rest::Failed(error),
        };
        None
    }

    fn try_piece(&mut self) -> Option<Bytes> {
        let Rest::Coming(lease) = &mut self.rest else { return None };
        let Poll::Ready(piece) = lease.link().try_piece() else { return None };
        self.settle(piece)
    }

    fn gather(&mut self, first: Bytes) -> Bytes {
        let Some(second) = (first.len() < SMALL).then(|| self.try_piece()).flatten() else { return first };
        let mut length = first.len() + second.len();
        let mut pieces = vec![first, second];
        while length < BURST
            && let Some(piece) = self.try_piece()
        {
            length += piece.len();
            pieces.push(piece);
        }
        pieces.concat().into()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("length", &self.length()).finish_non_exhaustive()
    }
}
