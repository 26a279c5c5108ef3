//! What one request has to itself: an HTTP/1 connection, or a stream of an HTTP/2 connection.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flumen_codecs::Ending;

use super::watch::{Expired, Watch};
use super::{Delivery, Error, ErrorKind, Request, Timeouts, http1, http2};

/// The most bytes in a response's headers.
pub(super) const MAX_HEAD: usize = 128 << 10;

/// The most bytes before a final response: `100 Continue` and its kin can come without end.
pub(super) const MAX_INTERIM: usize = 1 << 20;

pub(super) struct Link {
    pub watch: Watch,
    pub protocol: Protocol,
}

pub(super) enum Protocol {
    Http1(Box<http1::Connection>),
    Http2(http2::Channel),
}

/// A response without its body, which stays in the link.
pub(super) type Head = http::Response<Framing>;

pub(super) struct Framing {
    pub length: Option<u64>,
    pub ending: Ending,
}

/// A piece of a body, or `None` at its end.
pub(super) type Piece = Result<Option<Bytes>, Error>;

impl Link {
    /// Sends the request and waits for the head of its response. The request can be sent again if the error is
    /// [`Delivery::Unsent`]; otherwise its headers and body may be gone.
    pub async fn send(
        &mut self,
        request: &mut Request,
        timeouts: &Timeouts,
        waited: Duration,
    ) -> Result<Head, Error> {
        self.watch.limit(timeouts.read, timeouts.total, waited);
        let head = match &mut self.protocol {
            Protocol::Http1(connection) => connection.send(request, &mut self.watch).await,
            Protocol::Http2(channel) => channel.send(request, &mut self.watch).await,
        };
        head.unwrap_or_else(|limit| Err(self.expire(limit)))
    }

    /// Waits for the next piece of the body.
    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Piece> {
        let piece = ready!(self.watch.poll(cx, |cx| self.protocol.poll_piece(cx)));
        Poll::Ready(piece.unwrap_or_else(|limit| Err(self.expire(limit))))
    }

    /// The next piece of the body if it has arrived. Starts no wait.
    pub fn try_piece(&mut self) -> Poll<Piece> {
        self.protocol.poll_piece(&mut self.watch.context())
    }

    fn expire(&mut self, limit: Expired) -> Error {
        if let Protocol::Http2(channel) = &mut self.protocol {
            channel.distrust_connection();
        }
        let message = match limit {
            Expired::Silence(limit) => {
                format!(
                    "timed out: the server was silent for {limit:?}; raise `timeout.read` if it is just slow"
                )
            }
            Expired::Total(limit) => {
                format!(
                    "timed out: the response took more than {limit:?}; raise `timeout.total` to allow that"
                )
            }
        };
        Error::new(ErrorKind::Timeout, Delivery::MaybeProcessed, message)
    }
}

impl Protocol {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Piece> {
        match self {
            Self::Http1(connection) => connection.poll_piece(cx),
            Self::Http2(channel) => channel.poll_piece(cx),
        }
    }
}

/// The error for a connection or stream that failed before the head of a response.
pub(super) fn no_response(delivery: Delivery, cause: &(dyn std::error::Error + 'static)) -> Error {
    Error::caused_by(ErrorKind::Broken, delivery, "no response came", cause)
}

/// The error for passing [`MAX_INTERIM`].
pub(super) fn endless_interim() -> Error {
    let message = "the server sent over 1 MiB of interim (1xx) responses, and no final one";
    Error::new(ErrorKind::Refused, Delivery::MaybeProcessed, message)
}

/// The error for a body that ended early.
pub(super) fn truncated(cause: &(dyn std::error::Error + 'static)) -> Error {
    Error::caused_by(ErrorKind::Broken, Delivery::MaybeProcessed, "the response was truncated", cause)
}
