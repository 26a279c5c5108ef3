//! A response's body with its codings and charset undone.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use flumen_codecs::Ending;
use flumen_codecs::charset::Transcoder;
use flumen_codecs::compression::{Coding, Decoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use super::fault::Fault;
use super::step::Stats;
use crate::net;

/// The most codings on one body.
const MOST_CODINGS: usize = 3;

/// How many bytes tell a compressed file from another.
const MAGIC: usize = 4;

/// Yields a body's decoded bytes. After a break it can go on from another response's range.
pub(super) struct Body {
    wire: Wire,
    received: u64,
    /// How many must have been received at the end, going by `Content-Range`.
    due: u64,
    has_ended: bool,
    /// Absent for the usual body, which needs no decoding.
    decoding: Option<Box<Decoding>>,
}

/// The bytes as they cross the network.
#[derive(Default)]
pub(super) struct Wire {
    pub read_ahead: VecDeque<Result<Option<Bytes>, net::Error>>,
    /// `None` once it has broken, so that its connection is free for the retry.
    pub body: Option<net::Body>,
}

#[derive(Default)]
struct Decoding {
    /// The outermost first.
    decoders: Vec<Decoder>,
    /// The coding that the file's name or type announces, and the first bytes, until they confirm it.
    download: Option<(Coding, BytesMut)>,
    transcoder: Option<Transcoder>,
}

impl Body {
    pub fn new(wire: Wire) -> Self {
        Self { wire, received: 0, due: 0, has_ended: false, decoding: None }
    }

    /// Undoes `Content-Encoding`.
    pub fn decode_content(&mut self, headers: &HeaderMap) -> Result<(), Fault> {
        for value in headers.get_all(CONTENT_ENCODING).iter().rev() {
            for name in String::from_utf8_lossy(value.as_bytes()).rsplit(',').map(str::trim) {
                if name.is_empty() || name.eq_ignore_ascii_case("identity") {
                    continue;
                }
                let decoders = &mut self.decoding.get_or_insert_default().decoders;
                let coding = Coding::from_name(name).filter(|_| decoders.len() < MOST_CODINGS).ok_or_else(|| {
                    Fault::parse(format!(
                        "cannot undo the Content-Encoding `{name}`: up to {MOST_CODINGS} of gzip, deflate, zstd \
                         and br are known; ask for none with the header `Accept-Encoding = \"identity\"`"
                    ))
                })?;
                decoders.push(Decoder::new(coding));
            }
        }
        Ok(())
    }

    /// Unpacks a compressed file, unless `Content-Encoding` turns out to have done so.
    pub fn decode_download(&mut self, coding: Coding) {
        self.decoding.get_or_insert_default().download = Some((coding, BytesMut::new()));
    }

    /// Turns text in `charset` into UTF-8.
    pub fn decode_charset(&mut self, charset: &str) -> Result<(), Fault> {
        let transcoder = Transcoder::new(charset).ok_or_else(|| {
            Fault::parse(format!(
                "the charset `{charset}` is unknown; keep the bytes with `format = \"binary\"`"
            ))
        })?;
        self.decoding.get_or_insert_default().transcoder = Some(transcoder);
        Ok(())
    }

    /// Whether the decoded bytes are those on the wire.
    pub fn is_plain(&self) -> bool {
        self.decoding.is_none()
    }

    /// How many bytes have crossed the network.
    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn ending(&self) -> Ending {
        match &self.decoding {
            // A coding has an end of its own.
            Some(decoding) if !decoding.decoders.is_empty() => Ending::Certain,
            _ => self.wire.body.as_ref().map_or(Ending::Closed, net::Body::ending),
        }
    }

    /// Whether the body broke off with its decoders still able to go on.
    pub fn is_interrupted(&self) -> bool {
        self.wire.body.is_none()
    }

    /// Goes on with the bytes from [`received`](Self::received).
    pub fn continue_with(&mut self, wire: Wire) {
        self.wire = wire;
    }

    /// Takes an end before `bytes` more have crossed the network for a break.
    pub fn await_at_least(&mut self, bytes: u64) {
        self.due = self.received.saturating_add(bytes);
    }

    /// The next decoded bytes, or `None` at the end.
    pub async fn next(&mut self, stats: &Stats) -> Result<Option<Bytes>, Fault> {
        loop {
            if let Some(decoding) = self.decoding.as_mut().filter(|_| self.received > 0) {
                let pulled =
                    decoding.pull(self.has_ended).map_err(|error| Fault::of_content(&error, true))?;
                if pulled.is_some() {
                    return Ok(pulled);
                }
            }
            if self.has_ended {
                return Ok(None);
            }
            let next = match (self.wire.read_ahead.pop_front(), &mut self.wire.body) {
                (Some(next), _) => next,
                (None, Some(body)) => body.chunk().await,
                (None, None) => return Err(Fault::Broken("the body broke off".into())),
            };
            match next {
                Ok(Some(chunk)) => {
                    self.received += chunk.len() as u64;
                    Stats::add(&stats.bytes, chunk.len());
                    let decoded = match &mut self.decoding {
                        Some(decoding) => {
                            decoding.push(chunk).map_err(|error| Fault::of_content(&error, true))?
                        }
                        None => Some(chunk),
                    };
                    if decoded.is_some() {
                        return Ok(decoded);
                    }
                }
                Ok(None) if self.received < self.due => {
                    self.wire.body = None;
                    return Err(Fault::Broken("it is shorter than its Content-Range".into()));
                }
                Ok(None) => self.has_ended = true,
                Err(error) => {
                    self.wire.body = None;
                    return Err(Fault::Broken(error.to_string()));
                }
            }
        }
    }
}

type Decoded = Result<Option<Bytes>, flumen_codecs::Error>;

impl Decoding {
    fn push(&mut self, chunk: Bytes) -> Decoded {
        match self.decoders.first_mut() {
            Some(outermost) => {
                outermost.push(chunk);
                Ok(None)
            }
            None => self.after_codings(chunk),
        }
    }

    fn pull(&mut self, has_ended: bool) -> Decoded {
        loop {
            while let Some(chunk) = pull_through(&mut self.decoders)? {
                if let Some(decoded) = self.after_codings(chunk)? {
                    return Ok(Some(decoded));
                }
            }
            if !has_ended {
                return Ok(None);
            }
            self.decoders.iter_mut().try_for_each(Decoder::finish)?;
            let Some((_, start)) = self.download.take() else {
                return self.transcoder.take().map(|mut text| text.push(Bytes::new(), true)).transpose();
            };
            if let Some(decoded) = self.after_codings(start.freeze())? {
                return Ok(Some(decoded));
            }
        }
    }

    fn after_codings(&mut self, mut chunk: Bytes) -> Decoded {
        if let Some((coding, mut start)) = self.download.take() {
            start.extend_from_slice(&chunk);
            if start.len() < MAGIC {
                self.download = Some((coding, start));
                return Ok(None);
            }
            chunk = start.freeze();
            if coding.has_magic(&chunk) {
                let mut decoder = Decoder::new(coding);
                decoder.push(chunk);
                self.decoders.push(decoder);
                return Ok(None);
            }
        }
        match &mut self.transcoder {
            Some(transcoder) => transcoder.push(chunk, false).map(Some),
            None => Ok(Some(chunk)),
        }
    }
}

/// The next output of the innermost decoder, fed from those around it.
fn pull_through(decoders: &mut [Decoder]) -> Decoded {
    let Some((innermost, outer)) = decoders.split_last_mut() else { return Ok(None) };
    loop {
        if let Some(chunk) = innermost.pull()? {
            return Ok(Some(chunk));
        }
        let Some(input) = pull_through(outer)? else { return Ok(None) };
        innermost.push(input);
    }
}
