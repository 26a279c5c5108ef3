//! Fewer wake-ups in a fast download.
//!
//! A reader that keeps up is woken for every packet or two, which costs more than the reading. So after a run of
//! data, the kernel is told to wake it only for a whole batch (`SO_RCVLOWAT`), until the flow first falters.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use nix::sys::socket::setsockopt;
use nix::{libc, setsockopt_impl, sockopt_impl};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

sockopt_impl!(
    /// How many bytes make a socket readable.
    LowWater,
    SetOnly,
    libc::SOL_SOCKET,
    libc::SO_RCVLOWAT,
    usize
);

const BATCH: usize = 128 << 10;

/// The batch while several of this size come in a tick. It is under half of the usual HTTP/2 window, since the
/// server would otherwise stop before a batch was full.
const LARGE_BATCH: usize = 384 << 10;

/// Batching ends when a tick passes without a batch, so bytes are held back for two ticks at most.
const TICK: Duration = Duration::from_millis(2);

/// The bytes that come before batching is tried.
const FIRST_RUN: u64 = 1 << 20;

/// Batching that ends sooner than this was not worth the delay at its end. The run before the next try is then
/// doubled, so pages and feeds meet that delay only a few times.
const WORTHWHILE: u64 = 16 << 20;

pub(super) struct Batching {
    socket: TcpStream,
    /// Present while batching.
    tick: Option<Pin<Box<Sleep>>>,
    /// How many bytes make the socket readable.
    low_water: usize,
    /// The bytes read since batching last started or ended, and how many they were at the last tick.
    read: u64,
    read_by_tick: u64,
    run: u64,
}

impl Batching {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, tick: None, low_water: 1, read: 0, read_by_tick: 0, run: FIRST_RUN }
    }

    /// Starts, continues or ends batching, before a wait for more bytes.
    fn prepare_wait(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.tick.is_none() && self.read >= self.run {
            self.set_low_water(BATCH)?;
            (self.tick, self.read, self.read_by_tick) = (Some(Box::pin(sleep(TICK))), 0, 0);
        }
        while let Some(tick) = &mut self.tick
            && tick.as_mut().poll(cx).is_ready()
        {
            let in_tick = self.read - self.read_by_tick;
            if in_tick >= BATCH as u64 {
                tick.as_mut().reset(Instant::now() + TICK);
                self.read_by_tick = self.read;
                self.set_low_water(if in_tick >= 4 * LARGE_BATCH as u64 { LARGE_BATCH } else { BATCH })?;
            } else {
                // Linux then reports the bytes that it was holding back.
                self.set_low_water(1)?;
                self.run = if self.read >= WORTHWHILE { FIRST_RUN } else { self.run.saturating_mul(2) };
                (self.tick, self.read) = (None, 0);
            }
        }
        Ok(())
    }

    fn set_low_water(&mut self, bytes: usize) -> io::Result<()> {
        if std::mem::replace(&mut self.low_water, bytes) != bytes {
            setsockopt(&self.socket, LowWater, &bytes)?;
        }
        Ok(())
    }
}

impl AsyncRead for Batching {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let outcome = Pin::new(&mut self.socket).poll_read(cx, buf);
        self.read += (buf.filled().len() - before) as u64;
        if outcome.is_pending() {
            self.prepare_wait(cx)?;
        }
        outcome
    }
}

impl AsyncWrite for Batching {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_few_bytes_after_a_burst_still_arrive_and_the_next_try_is_put_off() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut reader = Batching::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
        let (mut writer, _) = listener.accept().await.unwrap();
        reader.read = FIRST_RUN;
        let mut tail = [0; 4];
        let both = async { tokio::join!(biased; reader.read_exact(&mut tail), writer.write_all(b"tail")) };
        let (read, written) = tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
        assert_eq!((read.unwrap(), written.unwrap(), &tail), (4, (), b"tail"));
        assert_eq!((reader.tick.is_none(), reader.run), (true, 2 * FIRST_RUN));
    }
}
