//! What passes through a stream that hyper or h2 owns.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;

/// The most bytes that are read before they are handed on, so that they are still in the L2 cache by then.
pub(super) const BURST: usize = 256 << 10;

/// The readings of a [`Metered`] stream. Only whoever is polling the connection touches them.
#[derive(Default)]
pub(super) struct Meter {
    read: AtomicUsize,
    unflushed: AtomicBool,
}

impl Meter {
    /// The bytes read since the last call. If they make a [`BURST`], the stream has stopped reading without
    /// arranging a wake-up, and the caller must poll the connection again.
    pub fn take_read(&self) -> usize {
        let read = self.read.load(Relaxed);
        self.read.store(0, Relaxed);
        read
    }

    /// Whether all that was written has left our buffers.
    pub fn is_flushed(&self) -> bool {
        !self.unflushed.load(Relaxed)
    }
}

pub(super) struct Metered {
    stream: Box<dyn Stream>,
    meter: Arc<Meter>,
}

impl Metered {
    pub fn new(stream: Box<dyn Stream>) -> (Self, Arc<Meter>) {
        let meter = Arc::<Meter>::default();
        (Self { stream, meter: meter.clone() }, meter)
    }
}

impl Drop for Metered {
    /// Sends TLS's closure alert (RFC 9112, section 9.8) if that takes no wait. Neither hyper nor h2 does on a drop.
    fn drop(&mut self) {
        _ = Pin::new(&mut self.stream).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (read, filled) = (self.meter.read.load(Relaxed), buf.filled().len());
        if read >= BURST {
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.meter.read.store(read + buf.filled().len() - filled, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.meter.unflushed.store(true, Relaxed);
        match bufs {
            // send(2) is cheaper than writev(2), which goes through the file layer.
            [only] => Pin::new(&mut self.stream).poll_write(cx, only),
            _ => Pin::new(&mut self.stream).poll_write_vectored(cx, bufs),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.meter.is_flushed() {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.meter.unflushed.store(false, Relaxed);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
