//! The working file that compressed pages wait in, in the order in which they filled.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;
use zstd::bulk::Compressor;

use super::unreadable;
use crate::store::Result;
use crate::store::relay::Relay;
use crate::store::spool::{End, Spool};

const ZSTD_LEVEL: i32 = 1;
/// How many bytes may wait to be compressed.
const BEHIND: usize = 4 << 20;

/// Bytes to compress and, if they are a page, what makes one of the result.
type Plain = (Vec<u8>, Option<Box<dyn FnOnce(Bytes) -> Page + Send>>);

pub(super) struct Pages {
    spool: Spool,
    /// Answers with the bytes to write, and how many they would be without compression.
    zstd: Relay<Plain, (Vec<u8>, usize)>,
    /// The pages of the row group at hand, by their number.
    spans: Vec<Span>,
    /// What was [`set_aside`](Self::set_aside), and how many more of it are still being compressed.
    aside: Vec<Span>,
    owed: usize,
}

/// Where some compressed bytes are in the file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Span {
    start: u64,
    pub(super) len: usize,
    pub(super) uncompressed: usize,
    hash: u64,
}

impl Pages {
    pub(super) fn new(spool: Spool, spans: Vec<Span>) -> Result<Self> {
        let mut compressor = Compressor::new(ZSTD_LEVEL)?;
        let zstd = Relay::start("zstd", move |(plain, header): Plain| {
            let compressed = compressor.compress(&plain)?;
            let Some(header) = header else { return Ok((compressed, plain.len())) };
            let mut out = TrackedWrite::new(Vec::with_capacity(compressed.len() + 64));
            let page = CompressedPage::new(header(compressed.into()), plain.len());
            let written = SerializedPageWriter::new(&mut out).write_page(page)?;
            Ok((out.into_inner()?, written.uncompressed_size))
        })?;
        Ok(Self { spool, zstd, spans, aside: Vec::new(), owed: 0 })
    }

    /// Has `plain` compressed and written as the page that `header` makes of it, and returns its number.
    pub(super) fn add(
        &mut self,
        plain: Vec<u8>,
        header: impl FnOnce(Bytes) -> Page + Send + 'static,
    ) -> Result<usize> {
        self.give((plain, Some(Box::new(header))))
    }

    /// As [`add`](Self::add), for bytes that are no page.
    pub(super) fn stow(&mut self, plain: Vec<u8>) -> Result<usize> {
        self.give((plain, None))
    }

    /// The pages of the row group at hand, once all are written.
    pub(super) fn spans(&mut self) -> Result<&mut Vec<Span>> {
        if self.zstd.pending() > self.owed {
            self.write(0)?;
        }
        Ok(&mut self.spans)
    }

    /// Starts the next row group, with no wait for the pages of this one.
    pub(super) fn set_aside(&mut self) {
        (self.aside, self.owed) = (std::mem::take(&mut self.spans), self.zstd.pending());
    }

    /// The pages that were set aside, once all are written.
    pub(super) fn take_aside(&mut self) -> Result<Vec<Span>> {
        self.write(0)?;
        Ok(std::mem::take(&mut self.aside))
    }

    /// Reads what [`stow`](Self::stow) wrote.
    pub(super) fn fetch(&self, spans: Vec<Span>) -> Result<Vec<u8>> {
        Ok(zstd::decode_all(self.join(spans)?.get_read(0)?)?)
    }

    pub(super) fn join(&self, spans: Vec<Span>) -> Result<Joined> {
        Ok(Joined { file: Arc::new(File::open(self.spool.require(0)?)?), spans: spans.into() })
    }

    /// How far the file is written, and the handles to sync for that.
    pub(super) fn mark(&mut self) -> Result<(End, Vec<File>)> {
        Ok((self.spool.end(), self.spool.handles()?))
    }

    fn give(&mut self, plain: Plain) -> Result<usize> {
        let (number, size) = (self.spans.len() + self.zstd.pending() - self.owed, plain.0.len());
        self.zstd.give(plain, size);
        self.write(BEHIND).map(|()| number)
    }

    /// Writes what has been compressed, until at most `limit` bytes wait.
    fn write(&mut self, limit: usize) -> Result<()> {
        while let Some((bytes, uncompressed)) = self.zstd.take(limit)? {
            let (start, hash) = (self.spool.end().len, XxHash3_64::oneshot(&bytes));
            self.spool.append(&bytes)?;
            let spans = if self.owed > 0 { &mut self.aside } else { &mut self.spans };
            spans.push(Span { start, len: bytes.len(), uncompressed, hash });
            self.owed = self.owed.saturating_sub(1);
        }
        Ok(())
    }
}

/// Some spans, to be read as if they followed each other.
#[derive(Clone)]
pub(super) struct Joined {
    file: Arc<File>,
    spans: Arc<[Span]>,
}

/// Reads [`Joined`] spans one at a time, and checks each against its hash.
pub(super) struct Reader {
    joined: Joined,
    next: usize,
    /// How much of the next span to pass over.
    skip: u64,
    current: Cursor<Vec<u8>>,
}

impl Length for Joined {
    fn len(&self) -> u64 {
        self.spans.iter().map(|span| span.len as u64).sum()
    }
}

impl ChunkReader for Joined {
    type T = Reader;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Reader> {
        let (mut next, mut skip) = (0, start);
        while let Some(left) = self.spans.get(next).and_then(|span| skip.checked_sub(span.len as u64)) {
            (next, skip) = (next + 1, left);
        }
        Ok(Reader { joined: self.clone(), next, skip, current: Cursor::default() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Some(span) = self.joined.spans.get(self.next)
        {
            let bytes = self.current.get_mut();
            bytes.resize(span.len, 0);
            self.joined.file.read_exact_at(bytes, span.start)?;
            if XxHash3_64::oneshot(bytes) != span.hash {
                return Err(io::Error::other(unreadable()));
            }
            self.current.set_position(std::mem::take(&mut self.skip));
            self.next += 1;
        }
        self.current.read(out)
    }
}
