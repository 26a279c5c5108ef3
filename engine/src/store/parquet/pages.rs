//! The working file that compressed pages wait in, in the order in which they filled.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;
use zstd::bulk::Compressor;

use super::unreadable;
use crate::store::Result;
use crate::store::spool::Spool;

const ZSTD_LEVEL: i32 = 1;

pub(super) struct Pages {
    pub(super) spool: Spool,
    zstd: Compressor<'static>,
}

/// Where some bytes are in the file, and their hash.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Span {
    start: u64,
    pub(super) len: usize,
    hash: u64,
}

impl Pages {
    pub(super) fn new(spool: Spool) -> Result<Self> {
        Ok(Self { spool, zstd: Compressor::new(ZSTD_LEVEL)? })
    }

    /// Compresses `plain`, and writes the `page` of it. Also returns its uncompressed length, with its header.
    pub(super) fn write_page(
        &mut self,
        plain: &[u8],
        page: impl FnOnce(Bytes) -> Page,
    ) -> Result<(Span, usize)> {
        let compressed = self.zstd.compress(plain)?;
        let mut out = TrackedWrite::new(Vec::with_capacity(compressed.len() + 64));
        let page = CompressedPage::new(page(compressed.into()), plain.len());
        let written = SerializedPageWriter::new(&mut out).write_page(page)?;
        out.flush()?;
        Ok((self.write(out.inner())?, written.uncompressed_size))
    }

    /// Compresses and writes bytes that are no page.
    pub(super) fn stow(&mut self, plain: &[u8]) -> Result<Span> {
        let compressed = self.zstd.compress(plain)?;
        self.write(&compressed)
    }

    /// Reads what [`stow`](Self::stow) wrote.
    pub(super) fn fetch(&self, spans: &[Span]) -> Result<Vec<u8>> {
        Ok(zstd::decode_all(&self.read(spans)?[..])?)
    }

    /// The bytes of `spans`, joined.
    pub(super) fn read(&self, spans: &[Span]) -> Result<Vec<u8>> {
        let file = File::open(self.spool.require(0)?)?;
        let mut bytes = vec![0; spans.iter().map(|span| span.len).sum()];
        let mut rest = &mut bytes[..];
        for span in spans {
            let part = rest.split_off_mut(..span.len).unwrap_or_default();
            file.read_exact_at(part, span.start)?;
            if XxHash3_64::oneshot(part) != span.hash {
                return Err(unreadable());
            }
        }
        Ok(bytes)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<Span> {
        let start = self.spool.end().len;
        self.spool.append(bytes)?;
        Ok(Span { start, len: bytes.len(), hash: XxHash3_64::oneshot(bytes) })
    }
}
