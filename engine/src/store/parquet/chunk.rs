//! Column chunks, whose pages are compressed on another thread as they fill, while they are still in the cache.

use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use super::column::{Filled, Levels, pack, split, write_runs};
use super::dictionary::Dictionary;
use super::schema::Leaf;
use super::statistics;
use crate::store::Result;

const ZSTD_LEVEL: i32 = 1;
/// The memory of a row group's dictionaries. Beyond it the largest are given up.
const DICTIONARY_BYTES: usize = if cfg!(test) { 2 << 10 } else { 24 << 20 };

/// The thread that makes the chunks of one row group.
pub(super) struct Encoder {
    pages: SyncSender<Vec<Filled>>,
    thread: JoinHandle<Result<Vec<Chunk>>>,
}

impl Encoder {
    pub(super) fn start(leaves: impl Iterator<Item = Leaf>) -> Result<Self> {
        let mut chunks: Vec<_> = leaves.map(Chunk::new).collect();
        let (pages, received) = mpsc::sync_channel::<Vec<Filled>>(1);
        let thread = thread::Builder::new().name("parquet".into()).spawn(move || {
            let mut zstd = Zstd { compressor: Compressor::new(ZSTD_LEVEL)?, plain: Vec::new() };
            for pages in received {
                chunks.iter_mut().zip(pages).try_for_each(|(chunk, page)| chunk.push(page, &mut zstd))?;
                limit_dictionaries(&mut chunks, &mut zstd)?;
            }
            chunks.iter_mut().try_for_each(|chunk| chunk.end(&mut zstd))?;
            Ok(chunks)
        })?;
        Ok(Self { pages, thread })
    }

    /// Takes a page of each column. A failure is for [`finish`](Self::finish) to report.
    pub(super) fn push(&self, pages: Vec<Filled>) {
        _ = self.pages.send(pages);
    }

    pub(super) fn finish(self) -> Result<Vec<Chunk>> {
        drop(self.pages);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn limit_dictionaries(chunks: &mut [Chunk], zstd: &mut Zstd) -> Result<()> {
    let bytes = |chunk: &Chunk| chunk.dictionary.as_ref().map_or(0, Dictionary::bytes);
    while chunks.iter().map(bytes).sum::<usize>() > DICTIONARY_BYTES
        && let Some(largest) = chunks.iter_mut().max_by_key(|chunk| bytes(chunk))
    {
        largest.give_up_dictionary(zstd)?;
    }
    Ok(())
}

struct Zstd {
    compressor: Compressor<'static>,
    /// The page to compress.
    plain: Vec<u8>,
}

/// One column of a row group.
pub(super) struct Chunk {
    leaf: Leaf,
    /// While there is a dictionary, pages wait as their levels and the places of their values.
    dictionary: Option<Dictionary>,
    waiting: Vec<(Levels, Vec<u16>)>,
    out: TrackedWrite<Vec<u8>>,
    uncompressed: i64,
    /// The length of the dictionary's page, if it has one.
    data_offset: i64,
    count: usize,
    present: usize,
    /// The least and the greatest value that is written.
    bounds: Vec<u8>,
}

impl Chunk {
    fn new(leaf: Leaf) -> Self {
        Self {
            leaf,
            dictionary: (leaf != Leaf::Boolean).then(Dictionary::default),
            waiting: Vec::new(),
            out: TrackedWrite::new(Vec::new()),
            uncompressed: 0,
            data_offset: 0,
            count: 0,
            present: 0,
            bounds: Vec::new(),
        }
    }

    /// Its bytes, and their description.
    pub(super) fn close(self, descriptor: ColumnDescPtr, rows: u64) -> Result<(Bytes, ColumnCloseResult)> {
        let bytes = Bytes::from(self.out.into_inner()?);
        let has_dictionary = self.data_offset > 0;
        let encoding = if has_dictionary { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
        let metadata = ColumnChunkMetaData::builder(descriptor)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_num_values(self.count as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(self.uncompressed)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(self.data_offset)
            .set_statistics(statistics::of(self.leaf, &self.bounds, (self.count - self.present) as u64))
            .build()?;
        Ok((bytes, described(metadata, rows)))
    }

    fn push(&mut self, Filled { levels, values }: Filled, zstd: &mut Zstd) -> Result<()> {
        self.count += levels.count;
        self.present += levels.present;
        if let Some(dictionary) = &mut self.dictionary {
            let mut places = Vec::with_capacity(levels.present);
            places.extend(split(self.leaf, &values).map_while(|value| dictionary.place(value)));
            if places.len() == levels.present {
                self.waiting.push((levels, places));
                return Ok(());
            }
            self.give_up_dictionary(zstd)?;
        }
        self.write_plain(&levels, &values, zstd)
    }

    fn end(&mut self, zstd: &mut Zstd) -> Result<()> {
        let Some(dictionary) = self.dictionary.take_if(|dictionary| dictionary.pays()) else {
            return self.give_up_dictionary(zstd);
        };
        self.bound(&dictionary.values);
        let (num_values, encoding) = (dictionary.len() as u32, Encoding::PLAIN);
        // Whole bytes compress better than tightly packed bits.
        let width = if dictionary.len() <= 256 { 8 } else { 16 };
        zstd.plain = dictionary.values;
        self.write(zstd, |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false })?;
        self.data_offset = self.out.bytes_written() as i64;
        for (levels, places) in std::mem::take(&mut self.waiting) {
            zstd.plain.clone_from(&levels.bytes);
            zstd.plain.push(width);
            write_runs(&mut zstd.plain, &places, width.into());
            self.write_data(&levels, Encoding::RLE_DICTIONARY, zstd)?;
        }
        Ok(())
    }

    fn give_up_dictionary(&mut self, zstd: &mut Zstd) -> Result<()> {
        let Some(dictionary) = self.dictionary.take() else { return Ok(()) };
        let mut values = Vec::new();
        for (levels, places) in std::mem::take(&mut self.waiting) {
            values.clear();
            places.iter().for_each(|&place| values.extend_from_slice(dictionary.get(place)));
            self.write_plain(&levels, &values, zstd)?;
        }
        Ok(())
    }

    fn bound(&mut self, values: &[u8]) {
        self.bounds.extend(statistics::bounds(self.leaf, values).unwrap_or_default().concat());
        // Only two values are kept, since they can be long.
        self.bounds = statistics::bounds(self.leaf, &self.bounds).unwrap_or_default().concat();
    }

    fn write_plain(&mut self, levels: &Levels, values: &[u8], zstd: &mut Zstd) -> Result<()> {
        self.bound(values);
        zstd.plain.clone_from(&levels.bytes);
        match self.leaf {
            Leaf::Boolean => pack(&mut zstd.plain, values, 1),
            _ => zstd.plain.extend_from_slice(values),
        }
        self.write_data(levels, Encoding::PLAIN, zstd)
    }

    fn write_data(&mut self, levels: &Levels, encoding: Encoding, zstd: &mut Zstd) -> Result<()> {
        self.write(zstd, |buf| Page::DataPage {
            buf,
            num_values: levels.count as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    fn write(&mut self, zstd: &mut Zstd, page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let page = CompressedPage::new(page(zstd.compressor.compress(&zstd.plain)?.into()), zstd.plain.len());
        self.uncompressed +=
            SerializedPageWriter::new(&mut self.out).write_page(page)?.uncompressed_size as i64;
        Ok(())
    }
}

/// A column chunk as the file writer takes it.
pub(super) fn described(metadata: ColumnChunkMetaData, rows: u64) -> ColumnCloseResult {
    let bytes_written = metadata.compressed_size() as u64;
    ColumnCloseResult {
        bytes_written,
        rows_written: rows,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}
