//! Compression for text files, in members that can end at any checkpoint.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use sirocco::deflate::{Level, Writer};

use crate::store::{Compression, Result};

const GZIP_LEVEL: u8 = 3;
const ZSTD_LEVEL: i32 = 3;
const BUFFER: usize = 128 << 10;

/// Writes through to `W`, compressing on the way. It buffers only inside a compressor.
pub(super) struct Stream<W> {
    pub(super) target: W,
    compression: Option<Compression>,
    member: Option<Member>,
}

/// An unfinished gzip member or zstd frame.
enum Member {
    Gzip(Box<Writer<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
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

    /// Does `work` on the compressor, and passes on what that produced.
    fn feed(
        &mut self,
        target: &mut impl Write,
        work: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let produced = match self {
            Self::Gzip(encoder) => work(encoder).map(|()| encoder.get_mut()),
            Self::Zstd(encoder) => work(encoder).map(|()| encoder.get_mut()),
        }?;
        target.write_all(produced).map(|()| produced.clear())
    }
}

impl<W: Write> Stream<W> {
    pub(super) fn new(target: W, compression: Option<Compression>) -> Self {
        Self { target, compression, member: None }
    }

    /// Ends the member, so that the bytes so far are a valid file and more can follow.
    pub(super) fn end_member(&mut self) -> io::Result<()> {
        match self.member.take() {
            Some(Member::Gzip(encoder)) => self.target.write_all(&encoder.finish()?),
            Some(Member::Zstd(encoder)) => self.target.write_all(&encoder.finish()?),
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
            slot => slot.insert(Member::new(compression)?),
        };
        member.feed(&mut self.target, |encoder| encoder.write_all(bytes))?;
        Ok(bytes.len())
    }

    /// Lets a reader decompress all that was written.
    fn flush(&mut self) -> io::Result<()> {
        self.member.as_mut().map_or(Ok(()), |member| member.feed(&mut self.target, |encoder| encoder.flush()))
    }
}

/// Reads the text of `file`, whose members are whole from `start` on.
pub(super) fn read(
    mut file: &File,
    start: u64,
    compression: Option<Compression>,
) -> Result<Box<dyn BufRead + '_>> {
    file.seek(SeekFrom::Start(start))?;
    let text: Box<dyn Read> =
        match compression.filter(|_| file.metadata().is_ok_and(|about| about.len() > start)) {
            None => Box::new(file),
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(file)?),
        };
    Ok(Box::new(BufReader::with_capacity(BUFFER, text)))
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
