//! A response's body with its codings and charset undone.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use flumen_codecs::Ending;
use flumen_codecs::charset::Transcoder;
use flumen_codecs::compression::{Coding, Decoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

use super::decoding::Decoding;
use super::fault::Fault;
use super::offload::{Offload, Turn};
use super::step::Stats;
use crate::net;

/// The most codings on one body.
const MOST_CODINGS: usize = 3;

/// Yields a body's decoded bytes. After a break it can go on from another response's range.
pub(super) struct Body {
    wire: Wire,
    received: u64,
    /// How many must have been received at the end, going by `Content-Range`.
    due: u64,
    has_ended: bool,
    /// Absent for the usual body, which needs no decoding.
    decoding: Option<Box<Decoding>>,
    /// Holds the decoding while another thread does it.
    offload: Option<Box<Offload>>,
}

/// The bytes as they cross the network.
#[derive(Default)]
pub(super) struct Wire {
    pub read_ahead: VecDeque<Result<Option<Bytes>, net::Error>>,
    /// `None` once it has broken, so that its connection is free for the retry.
    pub body: Option<net::Body>,
}

impl Body {
    pub fn new(wire: Wire) -> Self {
        Self { wire, received: 0, due: 0, has_ended: false, decoding: None, offload: None }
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
        self.decoding.is_none() && self.offload.is_none()
    }

    /// How many bytes have crossed the network.
    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn ending(&self) -> Ending {
        // A coding has an end of its own.
        if self.is_compressed() {
            return Ending::Certain;
        }
        self.wire.body.as_ref().map_or(Ending::Closed, net::Body::ending)
    }

    fn is_compressed(&self) -> bool {
        self.offload.is_some() || self.decoding.as_ref().is_some_and(|decoding| !decoding.decoders.is_empty())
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
            if let Some(offload) = &mut self.offload {
                let mut arrived = |cx: &mut Context| {
                    let chunk = self.wire.arrived(cx)?;
                    count(&chunk, &mut self.received, stats);
                    Some(chunk)
                };
                match poll_fn(|cx| offload.poll(cx, &mut arrived)).await? {
                    Turn::Decoded(decoded) => return Ok(Some(decoded)),
                    Turn::CaughtUp(decoding) => (self.decoding, self.offload) = (Some(decoding), None),
                }
            }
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
                    count(&chunk, &mut self.received, stats);
                    let is_worth_a_core = Offload::is_worthwhile(self.received, chunk.len());
                    let decoded = match &mut self.decoding {
                        Some(decoding) => {
                            decoding.push(chunk).map_err(|error| Fault::of_content(&error, true))?
                        }
                        None => Some(chunk),
                    };
                    if decoded.is_some() {
                        return Ok(decoded);
                    }
                    if is_worth_a_core && self.is_compressed() {
                        self.offload = Offload::take(&mut self.decoding);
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

impl Wire {
    /// The next chunk, if it is here. An end or an error stays, for when all before it is decoded.
    fn arrived(&mut self, cx: &mut Context) -> Option<Bytes> {
        if let (true, Some(body)) = (self.read_ahead.is_empty(), &mut self.body)
            && let Poll::Ready(next) = body.poll_chunk(cx)
        {
            self.read_ahead.push_back(next);
        }
        self.read_ahead.pop_front_if(|next| matches!(next, Ok(Some(_))))?.ok()?
    }
}

fn count(chunk: &Bytes, received: &mut u64, stats: &Stats) {
    *received += chunk.len() as u64;
    Stats::add(&stats.bytes, chunk.len());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wire(bytes: &[u8], ends: bool) -> Wire {
        let chunks = bytes.chunks(100_000).map(|chunk| Some(Bytes::copy_from_slice(chunk)));
        Wire { read_ahead: chunks.chain(ends.then_some(None)).map(Ok).collect(), body: None }
    }

    /// Reads to the end or a fault, and says whether another thread helped.
    async fn read(body: &mut Body, text: &mut Vec<u8>) -> (Option<Fault>, bool) {
        let mut was_offloaded = false;
        loop {
            match body.next(&Stats::default()).await {
                Ok(Some(decoded)) => text.extend_from_slice(&decoded),
                end => return (end.err(), was_offloaded),
            }
            was_offloaded |= body.offload.is_some();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_body_keeps_its_order_its_place_and_its_faults_on_another_thread() {
        let mut whole = vec![0; 6 << 20];
        fastrand::Rng::with_seed(1).fill(&mut whole);
        let packed = sirocco::compress(sirocco::Format::Gzip, sirocco::deflate::Level::new(0), &whole);
        let open = |wire| {
            let mut body = Body::new(wire);
            body.decode_download(Coding::Gzip);
            (body, Vec::new())
        };

        let cut = 4 << 20;
        let (mut body, mut text) = open(wire(&packed[..cut], false));
        let reading = tokio::time::timeout(std::time::Duration::from_secs(1), read(&mut body, &mut text));
        let (fault, was_offloaded) = reading.await.expect("a paused clock waits for the thread");
        assert!(matches!(fault, Some(Fault::Broken(_))), "{fault:?}");
        assert_eq!((body.received(), was_offloaded), (cut as u64, crate::cores() > 1));
        body.continue_with(wire(&packed[cut..], true));
        assert!(read(&mut body, &mut text).await.0.is_none());
        assert!(text == whole);

        let mut damaged = packed.clone();
        *damaged.iter_mut().nth_back(5).unwrap() ^= 1;
        for bytes in [&damaged, &packed[..cut]] {
            let (mut body, mut text) = open(wire(bytes, true));
            assert!(read(&mut body, &mut text).await.0.is_some());
            assert!(text.len() > cut / 2 && whole.starts_with(&text));
        }
    }
}
