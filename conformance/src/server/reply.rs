//! What the scripted server answers, and how well or badly it delivers that.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;
use std::{iter, thread};

/// A response. Start from a constructor, then chain what should differ.
#[must_use]
pub struct Reply {
    /// `None` sends no head.
    status: Option<u16>,
    headers: Vec<(String, String)>,
    pieces: Box<dyn Iterator<Item = Vec<u8>> + Send>,
    framing: Framing,
    delay: Duration,
    pause: Duration,
    /// Set when the body is left unfinished: how many of its bytes are sent.
    limit: Option<usize>,
    after: After,
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Length(usize),
    Chunked,
    Close,
}

/// What becomes of the connection after a reply.
#[derive(Clone, Copy)]
pub(super) enum After {
    Reuse,
    Close,
    Stall,
}

impl Reply {
    /// This status, with an empty body.
    pub fn empty(status: u16) -> Self {
        Self {
            status: Some(status),
            headers: Vec::new(),
            pieces: Box::new(iter::empty()),
            framing: Framing::Length(0),
            delay: Duration::ZERO,
            pause: Duration::ZERO,
            limit: None,
            after: After::Reuse,
        }
    }

    /// A 200 with this body.
    pub fn new(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self { framing: Framing::Length(body.len()), ..Self::stream(content_type, [body]) }
    }

    /// A 200 with a `json!` value, or with text that is sent exactly as written.
    pub fn json(body: impl Display) -> Self {
        Self::new("application/json", body.to_string())
    }

    /// A 200 with one line for each row.
    pub fn ndjson(rows: impl IntoIterator<Item: Display>) -> Self {
        Self::new("application/x-ndjson", rows.into_iter().map(|row| format!("{row}\n")).collect::<String>())
    }

    /// A chunked 200 that writes each piece as the iterator yields it: it may block, or never end.
    pub fn stream(
        content_type: &str,
        pieces: impl IntoIterator<Item: Into<Vec<u8>> + 'static, IntoIter: Send + 'static>,
    ) -> Self {
        let pieces = Box::new(pieces.into_iter().map(Into::into));
        Self { pieces, framing: Framing::Chunked, ..Self::empty(200) }.header("content-type", content_type)
    }

    /// Exactly these bytes, head included, and then the connection closes.
    pub fn raw(bytes: impl Into<Vec<u8>>) -> Self {
        Self { status: None, ..Self::new("", bytes).close_delimited() }
    }

    /// No answer: the connection closes.
    pub fn hang_up() -> Self {
        Self::raw([])
    }

    /// No answer: the connection stays open until the client gives up.
    pub fn silence() -> Self {
        Self::hang_up().stall_after(0)
    }

    /// Replaces the status.
    pub fn status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Adds a header line. A name may repeat.
    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// Sends the body in chunks, with no `Content-Length`.
    pub fn chunked(self) -> Self {
        Self { framing: Framing::Chunked, ..self }
    }

    /// Ends the body only by closing the connection.
    pub fn close_delimited(self) -> Self {
        Self { framing: Framing::Close, after: After::Close, ..self }
    }

    /// Waits before the head.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Waits before each piece of the body.
    pub fn pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Makes each byte of the body a piece of its own.
    pub fn dribble(self) -> Self {
        Self { pieces: Box::new(self.pieces.flatten().map(|byte| vec![byte])), ..self }
    }

    /// Closes the connection after this many bytes of the body, and never sends the last chunk.
    pub fn cut_after(self, bytes: usize) -> Self {
        Self { limit: Some(bytes), after: After::Close, ..self }
    }

    /// Falls silent after this many bytes of the body, with the connection open.
    pub fn stall_after(self, bytes: usize) -> Self {
        Self { limit: Some(bytes), after: After::Stall, ..self }
    }

    /// Closes the connection after the whole reply, without announcing it.
    pub fn then_close(self) -> Self {
        Self { after: After::Close, ..self }
    }

    /// Writes the reply. `in_flight` is dropped before the write that completes it, so that the
    /// client's next request cannot seem to overlap this one.
    pub(super) fn write<G>(self, out: &mut impl Write, is_head: bool, in_flight: G) -> io::Result<After> {
        let mut in_flight = Some(in_flight);
        let mut send = |bytes: &[u8], completes: bool| {
            in_flight.take_if(|_| completes);
            out.write_all(bytes).and_then(|()| out.flush())
        };
        thread::sleep(self.delay);
        let has_no_body = is_head || self.framing == Framing::Length(0);
        if let Some(status) = self.status {
            send(self.head(status).as_bytes(), has_no_body)?;
        }
        if has_no_body {
            return Ok(self.after);
        }
        let limit = self.limit.unwrap_or(usize::MAX);
        let mut sent = 0;
        for mut piece in self.pieces.filter(|piece| !piece.is_empty()) {
            piece.truncate(limit - sent);
            if piece.is_empty() {
                break;
            }
            sent += piece.len();
            if self.framing == Framing::Chunked {
                piece = [format!("{:x}\r\n", piece.len()).as_bytes(), &piece, b"\r\n"].concat();
            }
            thread::sleep(self.pause);
            send(&piece, self.framing == Framing::Length(sent))?;
            if sent == limit {
                break;
            }
        }
        if self.framing == Framing::Chunked && self.limit.is_none() {
            send(b"0\r\n\r\n", true)?;
        }
        Ok(self.after)
    }

    fn head(&self, status: u16) -> String {
        let reason = http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let framing = match self.framing {
            Framing::Length(length) => format!("content-length: {length}"),
            Framing::Chunked => "transfer-encoding: chunked".to_owned(),
            Framing::Close => "connection: close".to_owned(),
        };
        format!("HTTP/1.1 {status} {}\r\n{headers}{framing}\r\n\r\n", reason.unwrap_or_default())
    }
}
