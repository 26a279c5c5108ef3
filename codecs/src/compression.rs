//! Undoing gzip, deflate, zstd and brotli, a bounded piece at a time.

use std::ops::Range;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use bytes::{Buf, Bytes};
use sirocco::{Format, inflate};
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer};

use crate::{Error, ErrorKind, Place};

/// The most bytes that one [`Decoder::pull`] returns.
const PIECE: usize = 256 << 10;
/// The most input that may pass without yielding a byte: headers, padding and empty members.
const MAX_IDLE: usize = 64 << 20;

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    /// RFC 1952, with any number of members.
    Gzip,
    /// RFC 1950, or the bare RFC 1951 that some servers send under this name.
    Deflate,
    /// RFC 8878, with any number of frames and a window of up to 128 MiB, as the `zstd` program accepts.
    Zstd,
    /// RFC 7932, whose window is at most 16 MiB.
    Brotli,
}

impl Coding {
    /// The coding that a `Content-Encoding` token names.
    pub fn from_name(name: &str) -> Option<Self> {
        use Coding::*;
        lookup(
            name.trim(),
            &[("gzip", Gzip), ("x-gzip", Gzip), ("deflate", Deflate), ("zstd", Zstd), ("br", Brotli)],
        )
    }

    /// The coding of a file with this extension, given without its dot.
    pub fn from_extension(extension: &str) -> Option<Self> {
        use Coding::*;
        lookup(extension, &[("gz", Gzip), ("gzip", Gzip), ("zst", Zstd), ("zstd", Zstd)])
    }

    /// Whether data that begins with `start` has this coding's signature, which takes up to four bytes.
    /// Brotli and bare deflate have none.
    pub fn has_magic(self, start: &[u8]) -> bool {
        match (self, start) {
            (Coding::Gzip, [0x1f, 0x8b, ..]) => true,
            (Coding::Zstd, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]) => true,
            (Coding::Deflate, &[method, flags, ..]) => {
                method & 0x8f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31)
            }
            _ => false,
        }
    }

    /// The coding's `Content-Encoding` token.
    pub fn name(self) -> &'static str {
        match self {
            Coding::Gzip => "gzip",
            Coding::Deflate => "deflate",
            Coding::Zstd => "zstd",
            Coding::Brotli => "br",
        }
    }
}

fn lookup(word: &str, table: &[(&str, Coding)]) -> Option<Coding> {
    table.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|&(_, coding)| coding)
}

/// Decompresses one body. After each [`push`](Self::push), [`pull`](Self::pull) until it returns `None`.
pub struct Decoder {
    coding: Coding,
    input: Bytes,
    /// The state of the member that is open, if one is.
    member: Option<Member>,
    /// Whether the last piece was full, so that the member may hold more output with no more input.
    was_full: bool,
    consumed: u64,
    /// How much input was consumed since the last output.
    idle: usize,
}

enum Member {
    Flate(Box<Inflater>),
    Zstd(DCtx<'static>),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
}

/// Inflates into a window of its own, where the text that matches refer to must stay.
struct Inflater {
    decoder: inflate::Decoder,
    window: Vec<u8>,
    /// The part of the window that is yet to be handed out. It ends where the decoder goes on.
    unread: Range<usize>,
    is_full: bool,
    is_done: bool,
}

impl Decoder {
    /// A decoder at the start of a body.
    pub fn new(coding: Coding) -> Self {
        Self { coding, input: Bytes::new(), member: None, was_full: false, consumed: 0, idle: 0 }
    }

    /// Takes the next chunk of compressed bytes.
    pub fn push(&mut self, chunk: Bytes) {
        self.input = if self.input.is_empty() { chunk } else { [&self.input[..], &chunk].concat().into() };
    }

    /// The next piece of output, of at most 256 KiB, or `None` if that takes more input.
    pub fn pull(&mut self) -> Result<Option<Bytes>, Error> {
        if self.input.is_empty() && !self.was_full {
            return Ok(None);
        }
        let room = if self.was_full { PIECE } else { self.input.len().saturating_mul(32).clamp(512, PIECE) };
        let mut out = Vec::with_capacity(room);
        while out.len() < out.capacity() {
            let Some(mut member) = self.member.take().map_or_else(|| self.open(), |open| Ok(Some(open)))?
            else {
                break;
            };
            let (used, ended) = member.run(&self.input, &mut out).map_err(|why| self.damaged(&why))?;
            self.consume(used);
            if !ended {
                self.member = Some(member);
                if used == 0 || self.input.is_empty() {
                    break;
                }
            }
        }
        self.was_full = out.len() == out.capacity();
        if !out.is_empty() {
            self.idle = 0;
            // A piece lives as long as any row in it, so a nearly empty one must not pin its whole buffer.
            return Ok(Some(if out.len() < room / 8 { Bytes::copy_from_slice(&out) } else { out.into() }));
        }
        if self.idle > MAX_IDLE {
            return Err(self.error(ErrorKind::TooLarge, "passes the limit of 64 MiB without any content"));
        }
        Ok(None)
    }

    /// Checks that the body did not end within a member. No input at all is an empty body.
    pub fn finish(&mut self) -> Result<(), Error> {
        if self.member.is_some() || !self.input.is_empty() {
            return Err(self.error(ErrorKind::Truncated, "breaks off before its end"));
        }
        Ok(())
    }

    /// Starts the next member, if enough of it is here.
    fn open(&mut self) -> Result<Option<Member>, Error> {
        if self.coding == Coding::Gzip && self.consumed > 0 {
            // Archives written in blocks are padded with zeros, which `gzip` ignores too.
            self.consume(self.input.iter().take_while(|&&byte| byte == 0).count());
        }
        Ok(Some(match self.coding {
            _ if self.input.is_empty() => return Ok(None),
            Coding::Gzip => Inflater::start(Format::Gzip),
            Coding::Zstd => Member::Zstd(DCtx::create()),
            _ if self.consumed > 0 => return Err(self.damaged("more bytes follow its end")),
            Coding::Deflate if self.input.len() < 2 => return Ok(None),
            Coding::Deflate if self.coding.has_magic(&self.input) => Inflater::start(Format::Zlib),
            Coding::Deflate => Inflater::start(Format::Deflate),
            Coding::Brotli => {
                let heap = StandardAlloc::default;
                Member::Brotli(Box::new(BrotliState::new_strict(heap(), heap(), heap())))
            }
        }))
    }

    fn consume(&mut self, len: usize) {
        self.input.advance(len);
        self.consumed += len as u64;
        self.idle += len;
    }

    fn damaged(&self, why: &str) -> Error {
        self.error(ErrorKind::Invalid, &format!("cannot be decompressed: {why}"))
    }

    fn error(&self, kind: ErrorKind, what: &str) -> Error {
        Error::new(
            kind,
            Place { byte: self.consumed, line: 0 },
            format!("the {} data {what}", self.coding.name()),
        )
    }
}

impl Member {
    /// Fills the spare capacity of `out`. Says how much input that used, and whether the member has ended.
    fn run(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<(usize, bool), String> {
        match self {
            Member::Flate(inflater) => inflater.run(input, out).map_err(|error| error.to_string()),
            Member::Zstd(state) => {
                let (mut input, written) = (InBuffer::around(input), out.len());
                let left = state
                    .decompress_stream(&mut OutBuffer::around_pos(out, written), &mut input)
                    .map_err(|code| zstd::zstd_safe::get_error_name(code).to_lowercase())?;
                Ok((input.pos(), left == 0))
            }
            Member::Brotli(state) => {
                let (mut used, mut written) = (0, out.len());
                let mut room = out.capacity() - written;
                out.resize(out.capacity(), 0);
                let result = BrotliDecompressStream(
                    &mut input.len(),
                    &mut used,
                    input,
                    &mut room,
                    &mut written,
                    out,
                    &mut 0,
                    state,
                );
                out.truncate(written);
                match result {
                    BrotliResult::ResultFailure => Err("it is damaged".into()),
                    other => Ok((used, matches!(other, BrotliResult::ResultSuccess))),
                }
            }
        }
    }
}

impl Inflater {
    fn start(format: Format) -> Member {
        let (decoder, window) = (inflate::Decoder::new(format), vec![0; 4 << 10]);
        Member::Flate(Box::new(Self { decoder, window, unread: 0..0, is_full: false, is_done: false }))
    }

    fn run(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<(usize, bool), inflate::Error> {
        let mut used = 0;
        loop {
            let taken = self.unread.len().min(out.capacity() - out.len());
            out.extend_from_slice(&self.window[self.unread.start..][..taken]);
            self.unread.start += taken;
            if !self.unread.is_empty() || self.is_done || out.len() == out.capacity() {
                return Ok((used, self.is_done && self.unread.is_empty()));
            }
            if !self.is_full && used == input.len() {
                return Ok((used, false));
            }
            // The window grows with the body, so that a small one does not pay for a large one's.
            if self.is_full && self.window.len() < PIECE {
                self.window.resize(self.window.len() * 4, 0);
            } else if self.is_full {
                self.unread.end -= self.decoder.make_room(&mut self.window);
            }
            let progress = self.decoder.decompress(&input[used..], &mut self.window, false)?;
            used += progress.consumed;
            self.unread = self.unread.end..self.unread.end + progress.output.len();
            (self.is_full, self.is_done) = (progress.full, progress.done);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

    use super::*;

    fn all(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// `text` in every coding. The brotli is one stored block, so `text` must be 1 to 65,536 bytes.
    fn samples(text: &[u8]) -> [(Coding, Vec<u8>); 5] {
        let level = Compression::fast();
        let header = ((text.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes();
        [
            (Coding::Gzip, all(GzEncoder::new(text, level))),
            (Coding::Zstd, zstd::encode_all(text, 1).unwrap()),
            (Coding::Deflate, all(ZlibEncoder::new(text, level))),
            (Coding::Deflate, all(DeflateEncoder::new(text, level))),
            (Coding::Brotli, [&header[..3], text, &[3]].concat()),
        ]
    }

    fn decode(coding: Coding, bytes: &[u8], chunk: usize) -> Result<Vec<u8>, ErrorKind> {
        let (mut decoder, mut out) = (Decoder::new(coding), Vec::new());
        for chunk in bytes.chunks(chunk) {
            decoder.push(Bytes::copy_from_slice(chunk));
            while let Some(piece) = decoder.pull().map_err(|error| error.kind)? {
                assert!(piece.len() <= PIECE);
                out.extend(piece);
            }
        }
        decoder.finish().map(|()| out).map_err(|error| error.kind)
    }

    #[test]
    fn any_cut_gives_the_same_bytes_and_any_short_end_is_truncation() {
        let text = "some text, ".repeat(99).into_bytes();
        for (coding, bytes) in samples(&text) {
            for chunk in [1, 2, 7, 1 << 20] {
                assert_eq!(decode(coding, &bytes, chunk).as_ref(), Ok(&text), "{coding:?}");
            }
            for len in 1..bytes.len() {
                assert_eq!(decode(coding, &bytes[..len], 64), Err(ErrorKind::Truncated), "{coding:?} {len}");
            }
            assert_eq!(decode(coding, &[&bytes[..], b"<html>junk"].concat(), 64), Err(ErrorKind::Invalid));
        }
    }

    #[test]
    fn every_member_and_frame_is_read() {
        let text = [b'x'; 65_536];
        for (coding, bytes) in &samples(&text)[..2] {
            for chunk in [1, bytes.len(), 1 << 20] {
                assert_eq!(decode(*coding, &bytes.repeat(9), chunk), Ok(text.repeat(9)));
            }
        }
    }

    #[test]
    fn gzip_checks_its_sum_and_allows_padding() {
        let [(coding, mut bytes), ..] = samples(b"text");
        assert_eq!(decode(coding, &[&bytes[..], &[0; 9]].concat(), 5), Ok(b"text".to_vec()));
        *bytes.iter_mut().nth_back(5).unwrap() ^= 1;
        assert_eq!(decode(coding, &bytes, 64), Err(ErrorKind::Invalid));
    }
}
