//! Compression for text files, in members that can end at any checkpoint.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use bytes::{Buf, Bytes};
use flumen_codecs::compression::{Coding, Decoder};
use sirocco::deflate::{Level, Writer};

use super::spread::{Piece, Spread, Trial};
use crate::store::{Compression, Result};

const GZIP_LEVEL: u8 = 3;
const ZSTD_LEVEL: i32 = 3;
const BUFFER: usize = 128 << 10;

/// Writes through to `W`, compressing on the way. It buffers only inside a compressor.
pub(super) struct Stream<W> {
    pub(super) target: W,
    compression: Option<Compression>,
    member: Option<Member>,
    spreads: bool,
    /// Of the member, until it is known whether to spread the rest.
    trial: Option<Trial>,
}

/// An unfinished gzip member or zstd frame, or a run of them.
enum Member {
    Gzip(Box<Writer<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Spread(Spread),
}

impl Member {
    fn new(compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::Gzip => {
                Self::Gzip(Writer::new(sirocco::Format::Gzip, Level::new(GZIP_LEVEL), Vec::new()).into())
            }
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Compresses all of a piece at once.
    fn whole(compression: Compression, Piece { text, member }: &mut Piece) -> io::Result<()> {
        match compression {
            Compression::Gzip => {
                *member = sirocco::compress(sirocco::Format::Gzip, Level::new(GZIP_LEVEL), text)
            }
            Compression::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
                compressor.include_checksum(true)?;
                member.reserve_exact(zstd::zstd_safe::compress_bound(text.len()));
                compressor.compress_to_buffer(text, member)?;
            }
        }
        Ok(())
    }

    /// Does `work` on the compressor, passes on what that produced, and says how much it was.
    fn feed(
        &mut self,
        target: &mut impl Write,
        work: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<usize> {
        let produced = match self {
            Self::Gzip(encoder) => work(encoder).map(|()| encoder.get_mut()),
            Self::Zstd(encoder) => work(encoder).map(|()| encoder.get_mut()),
            Self::Spread(encoder) => work(encoder).map(|()| &mut encoder.produced),
        }?;
        target.write_all(produced).map(|()| produced.drain(..).len())
    }
}

impl<W: Write> Stream<W> {
    pub(super) fn new(target: W, compression: Option<Compression>) -> Self {
        Self { target, compression, member: None, spreads: false, trial: None }
    }

    /// Compresses long text in pieces, unless that makes it much larger. It is for a stream that is seldom flushed.
    pub(super) fn spreading(self) -> Self {
        // On one core, only zstd is faster that way.
        Self { spreads: crate::cores() > 1 || matches!(self.compression, Some(Compression::Zstd)), ..self }
    }

    /// Ends the member, so that the bytes so far are a valid file and more can follow.
    pub(super) fn end_member(&mut self) -> io::Result<()> {
        match self.member.take() {
            Some(Member::Gzip(encoder)) => self.target.write_all(&encoder.finish()?),
            Some(Member::Zstd(encoder)) => self.target.write_all(&encoder.finish()?),
            Some(Member::Spread(encoder)) => self.target.write_all(&encoder.finish()?),
            None => Ok(()),
        }?;
        self.target.flush()
    }
}

impl<W: Write> Write for Stream<W> {
    /// Writing no bytes still starts a member, which makes an empty compressed file valid.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(compression) = self.compression else { return self.target.write(bytes) };
        let member = match &mut self.member {
            Some(member) => member,
            slot => {
                self.trial = self.spreads.then(Trial::default);
                slot.insert(Member::new(compression)?)
            }
        };
        let bytes = &bytes[..bytes.len().min(self.trial.as_ref().map_or(usize::MAX, Trial::room))];
        let produced = member.feed(&mut self.target, |encoder| encoder.write_all(bytes))?;
        if let Some(spreads) = self.trial.as_mut().and_then(|trial| trial.count(bytes.len(), produced)) {
            self.trial = None;
            if spreads {
                self.end_member()?;
                self.member = Some(Member::Spread(Spread::new(compression, Member::whole)));
            }
        }
        Ok(bytes.len())
    }

    /// Lets a reader decompress all that was written.
    fn flush(&mut self) -> io::Result<()> {
        let Some(member) = &mut self.member else { return Ok(()) };
        member.feed(&mut self.target, |encoder| encoder.flush()).map(drop)
    }
}

/// Reads the text of `file`, whose members are whole from `start` on.
pub(super) fn read(
    mut file: &File,
    start: u64,
    compression: Option<Compression>,
) -> Result<Box<dyn BufRead + '_>> {
    file.seek(SeekFrom::Start(start))?;
    let coding = match compression {
        None => return Ok(Box::new(BufReader::with_capacity(BUFFER, file))),
        Some(Compression::Gzip) => Coding::Gzip,
        Some(Compression::Zstd) => Coding::Zstd,
    };
    let left = file.metadata()?.len().saturating_sub(start);
    Ok(Box::new(Decompressed { file, left, decoder: Decoder::new(coding), text: Bytes::new() }))
}

/// The text of a compressed file.
struct Decompressed<'a> {
    file: &'a File,
    /// How many of its bytes are still to be read.
    left: u64,
    decoder: Decoder,
    text: Bytes,
}

impl BufRead for Decompressed<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let damaged = |error: flumen_codecs::Error| io::Error::other(error.message);
        while self.text.is_empty() {
            match (self.decoder.pull().map_err(damaged)?, self.left) {
                (Some(text), _) => self.text = text,
                (None, 0) => return self.decoder.finish().map(|()| &[][..]).map_err(damaged),
                // `gzip` stops at padding, so it would never show the rows that are added after it.
                (None, 1) if self.decoder.finish().is_ok() => {
                    return Err(io::Error::other("bytes follow its compressed data; compress it again"));
                }
                (None, left) => {
                    // The last byte goes alone, to see whether a member needs it.
                    let mut chunk = vec![0; (left - 1).clamp(1, BUFFER as u64) as usize];
                    self.file.read_exact(&mut chunk)?;
                    self.left -= chunk.len() as u64;
                    self.decoder.push(chunk.into());
                }
            }
        }
        Ok(&self.text)
    }

    fn consume(&mut self, len: usize) {
        self.text.advance(len);
    }
}

impl Read for Decompressed<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(out).inspect(|&len| self.consume(len))
    }
}

/// The bytes to add to `file` so that its text ends in a line break, as rows that follow need.
pub(super) fn missing_newline(file: &File, compression: Option<Compression>) -> Result<Vec<u8>> {
    let mut last = [b'\n'];
    if compression.is_some() {
        let mut text = read(file, 0, compression)?;
        while let chunk @ &[.., end] = text.fill_buf()? {
            let len = chunk.len();
            last = [end];
            text.consume(len);
        }
    } else if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    let mut missing = Stream::new(Vec::new(), compression);
    if last != [b'\n'] {
        missing.write_all(b"\n")?;
        missing.end_member()?;
    }
    Ok(missing.target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_spread_unless_it_needs_its_history() {
        for (period, is_spread) in [(300_000, false), (1_900_000, false), (4 << 20, true)] {
            let mut text = vec![0; period];
            fastrand::Rng::with_seed(1).fill(&mut text);
            let text = text.repeat((4 << 20) / period);
            let mut stream = Stream::new(Vec::new(), Some(Compression::Zstd)).spreading();
            text.chunks(700_001).for_each(|part| stream.write_all(part).unwrap());
            assert_eq!(matches!(stream.member, Some(Member::Spread(_))), is_spread);
            stream.end_member().unwrap();
            assert!(stream.target.len() < period + period / 10);
            assert!(zstd::decode_all(&stream.target[..]).unwrap() == text);
        }
    }
}
