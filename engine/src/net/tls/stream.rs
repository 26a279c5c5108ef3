//! A TLS stream on rustls's unbuffered API.
//!
//! The buffered API reads 4 KiB a call into a buffer that it resizes for each record. Here one read fetches many
//! records, which are decrypted where they lie.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use rustls::ClientConfig;
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::ServerName;
use rustls::unbuffered::{AppDataRecord, ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::explain::explain;
use crate::net::Stream;
use crate::net::allowance::Allowance;

/// The incoming buffer starts at this size, and doubles up to its [`Allowance`] whenever a read fills it.
const FIRST_BUFFER: usize = 8 << 10;

/// The most plaintext that one write takes.
const MAX_WRITE: usize = 128 << 10;

pub struct TlsStream {
    io: Box<dyn Stream>,
    session: UnbufferedClientConnection,
    incoming: Window,
    allowance: Allowance,
    outgoing: Window,
    /// Plaintext that did not fit the reader's buffer.
    surplus: BytesMut,
    peer_closed: bool,
    sent_close: bool,
    /// After a failure the session is not touched again.
    failure: Option<(io::ErrorKind, String)>,
}

/// A buffer whose bytes from `start` to `end` are yet to be used.
#[derive(Default)]
struct Window {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Window {
    /// Appends what `write` writes. That fails with the room it needs, if it has too little.
    fn append(&mut self, mut write: impl FnMut(&mut [u8]) -> Result<usize, Option<usize>>) -> io::Result<()> {
        let written = write(&mut self.bytes[self.end..]).or_else(|needed| {
            self.bytes.resize(self.end + needed.ok_or(None)?, 0);
            write(&mut self.bytes[self.end..])
        });
        self.end += written.map_err(|_| io::Error::other("the TLS session can send no more"))?;
        Ok(())
    }
}

/// What to do once all the records that have arrived are processed.
enum Then<'a> {
    Nothing,
    Send(&'a [u8]),
    Close,
}

impl TlsStream {
    pub async fn connect(
        io: Box<dyn Stream>,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<Self> {
        let mut stream = Self {
            io,
            session: UnbufferedClientConnection::new(config, name).map_err(io::Error::other)?,
            incoming: Window { bytes: vec![0; FIRST_BUFFER], start: 0, end: 0 },
            allowance: Allowance::new(),
            outgoing: Window::default(),
            surplus: BytesMut::new(),
            peer_closed: false,
            sent_close: false,
            failure: None,
        };
        loop {
            stream.process(None, Then::Nothing)?;
            poll_fn(|cx| Pin::new(&mut stream).poll_flush(cx)).await?;
            if !stream.session.is_handshaking() {
                return Ok(stream);
            }
            poll_fn(|cx| stream.poll_receive(cx)).await?;
        }
    }

    pub fn negotiated_http2(&self) -> bool {
        self.session.alpn_protocol() == Some(b"h2")
    }

    /// Processes the records that have arrived, but stops early if that fills `plain`.
    fn process(&mut self, mut plain: Option<&mut ReadBuf<'_>>, then: Then<'_>) -> io::Result<()> {
        while plain.as_ref().is_none_or(|plain| plain.remaining() > 0) {
            if let Some((kind, message)) = &self.failure {
                return Err(io::Error::new(*kind, message.clone()));
            }
            let handshaking = self.session.is_handshaking();
            let Window { bytes, start, end } = &mut self.incoming;
            let UnbufferedStatus { discard, state } =
                self.session.process_tls_records(&mut bytes[*start..*end]);
            *start += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record() {
                        let AppDataRecord { discard, mut payload } = record.map_err(io::Error::other)?;
                        *start += discard;
                        if let Some(plain) = &mut plain {
                            let fitting;
                            (fitting, payload) = payload.split_at(payload.len().min(plain.remaining()));
                            plain.put_slice(fitting);
                        }
                        self.surplus.extend_from_slice(payload);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut data)) => self.outgoing.append(|room| {
                    data.encode(room).map_err(|error| match error {
                        EncodeError::InsufficientSize(size) => Some(size.required_size),
                        EncodeError::AlreadyEncoded => None,
                    })
                })?,
                // It waits in `outgoing`, ahead of whatever is written next.
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::PeerClosed) => self.peer_closed = true,
                Ok(ConnectionState::WriteTraffic(mut traffic)) => {
                    return self.outgoing.append(|room| {
                        let written = match then {
                            Then::Nothing => Ok(0),
                            Then::Send(data) => traffic.encrypt(data, room),
                            Then::Close => traffic.queue_close_notify(room),
                        };
                        written.map_err(|error| match error {
                            EncryptError::InsufficientSize(size) => Some(size.required_size),
                            EncryptError::EncryptExhausted => None,
                        })
                    });
                }
                Ok(_) if matches!(then, Then::Send(_)) => return Err(io::ErrorKind::BrokenPipe.into()),
                Ok(_) => break,
                Err(error) => self.failure = Some(explain(&error, handshaking)),
            }
        }
        Ok(())
    }

    /// Reads more ciphertext. Without the closure alert, an end may be a cut (RFC 9112, section 9.8).
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Window { bytes, start, end } = &mut self.incoming;
        let was_full = *end == bytes.len();
        bytes.copy_within(*start..*end, 0);
        (*start, *end) = (0, *end - *start);
        if was_full {
            bytes.resize(self.allowance.bytes().min(bytes.len() * 2), 0);
        }
        let mut room = ReadBuf::new(&mut bytes[*end..]);
        ready!(Pin::new(&mut self.io).poll_read(cx, &mut room))?;
        if room.filled().is_empty() {
            let message = "the connection closed without ending its TLS session";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, message)));
        }
        *end += room.filled().len();
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Window { bytes, start, end } = &mut self.outgoing;
        while start < end {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &bytes[*start..*end]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => *start += written,
            }
        }
        (*start, *end) = (0, 0);
        Poll::Ready(Ok(()))
    }

    /// Decrypts into `plain` until that is full, the session ends, or no more has arrived.
    fn poll_fill(&mut self, cx: &mut Context<'_>, plain: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let kept = self.surplus.len().min(plain.remaining());
        plain.put_slice(&self.surplus[..kept]);
        self.surplus.advance(kept);
        loop {
            self.process(Some(plain), Then::Nothing)?;
            if plain.remaining() == 0 || self.peer_closed {
                return Poll::Ready(Ok(()));
            }
            ready!(self.poll_receive(cx))?;
        }
    }
}

impl AsyncRead for TlsStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let outcome = self.poll_fill(cx, buf);
        if buf.filled().len() == before {
            return outcome;
        }
        // What came before a failure is good. The next read reports it.
        if let Poll::Ready(Err(error)) = outcome {
            self.failure = Some((error.kind(), error.to_string()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let mut taken = 0;
        for buf in bufs {
            let data = &buf[..buf.len().min(MAX_WRITE - taken)];
            if !data.is_empty() {
                self.process(None, Then::Send(data))?;
                taken += data.len();
            }
        }
        Poll::Ready(Ok(taken))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.sent_close, true) {
            self.process(None, Then::Close)?;
        }
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
