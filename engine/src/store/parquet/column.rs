//! One column of a row group: its buffers, and their encoding as compressed pages.
//!
//! Values are collected in Parquet's plain encoding, so most pages go to the compressor as they are. The library's
//! own column writers would take every value apart again.

use std::collections::HashMap;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::schema::{Leaf, Placed};
use crate::store::Result;

const MAX_DICTIONARY: usize = 1 << 16;
const MAX_DICTIONARY_BYTES: usize = 8 << 20;
const SHORT_VALUE: usize = 16;
/// Longer text is not recorded as a minimum or maximum.
const MAX_BOUND: usize = 128;
/// The most values in one bit-packed run that every reader accepts.
const RUN: usize = 63 * 8;

pub(super) struct Column {
    placed: Placed,
    definitions: Vec<u8>,
    repetitions: Vec<u8>,
    /// In the plain encoding, except that a boolean takes a byte.
    values: Vec<u8>,
    pages: Vec<Filled>,
}

/// A complete page.
struct Filled {
    levels: Vec<u8>,
    /// How many levels it has, and how many of them have a value.
    count: usize,
    present: usize,
    values: Vec<u8>,
}

/// The distinct values of a column, and the place of each value among them.
struct Dictionary {
    values: Vec<u8>,
    len: usize,
    places: Vec<u16>,
}

impl Column {
    pub(super) fn new(placed: Placed) -> Self {
        Self {
            placed,
            definitions: Vec::new(),
            repetitions: Vec::new(),
            values: Vec::new(),
            pages: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn leaf(&self) -> Leaf {
        self.placed.leaf
    }

    #[inline]
    pub(super) fn push_levels(&mut self, definition: u8, repetition: u8) {
        self.definitions.push(definition);
        if self.placed.max_repetition > 0 {
            self.repetitions.push(repetition);
        }
    }

    #[inline]
    pub(super) fn push_fixed<const N: usize>(&mut self, value: [u8; N]) {
        self.values.extend_from_slice(&value);
    }

    /// `None` if the value is too long for a page.
    #[inline]
    pub(super) fn push_bytes(&mut self, value: &[u8]) -> Option<()> {
        self.push_fixed(i32::try_from(value.len()).ok()?.to_le_bytes());
        self.values.extend_from_slice(value);
        Some(())
    }

    pub(super) fn end_page(&mut self) {
        let Placed { max_definition, max_repetition, .. } = self.placed;
        let mut levels = Vec::new();
        for (each, max) in [(&self.repetitions, max_repetition), (&self.definitions, max_definition)] {
            if max > 0 {
                let mut runs = Vec::new();
                write_runs(&mut runs, each, max.ilog2() + 1);
                levels.extend((runs.len() as u32).to_le_bytes().iter().chain(&runs));
            }
        }
        let present = self.definitions.iter().filter(|&&level| level == max_definition).count();
        let next = Vec::with_capacity(self.values.len() + self.values.len() / 8);
        let values = std::mem::replace(&mut self.values, next);
        self.pages.push(Filled { levels, count: self.definitions.len(), present, values });
        self.definitions.clear();
        self.repetitions.clear();
    }

    /// The column chunk's bytes, and their description.
    pub(super) fn encode(
        self,
        descriptor: ColumnDescPtr,
        rows: usize,
        zstd: &mut zstd::bulk::Compressor,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let dictionary = self.dictionary();
        let mut sink = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut uncompressed = 0;
        let mut write = |plain: &[u8], page: &dyn Fn(Bytes) -> Page| -> Result<i64> {
            let written =
                writer.write_page(CompressedPage::new(page(zstd.compress(plain)?.into()), plain.len()))?;
            uncompressed += written.uncompressed_size as i64;
            Ok(written.bytes_written as i64)
        };
        let (mut encoding, mut data_offset) = (Encoding::PLAIN, 0);
        if let Some(Dictionary { values, len, .. }) = &dictionary {
            let num_values = *len as u32;
            data_offset =
                write(values, &|buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false })?;
            encoding = Encoding::RLE_DICTIONARY;
        }
        let (mut plain, mut done) = (Vec::new(), 0);
        for page in &self.pages {
            plain.clone_from(&page.levels);
            match &dictionary {
                Some(Dictionary { len, places, .. }) => {
                    // Whole bytes compress better than tightly packed bits.
                    let width = if *len <= 256 { 8 } else { 16 };
                    plain.push(width as u8);
                    write_runs(&mut plain, &places[done..done + page.present], width);
                }
                None if self.leaf() == Leaf::Boolean => pack(&mut plain, &page.values, 1),
                None => plain.extend_from_slice(&page.values),
            }
            done += page.present;
            write(&plain, &|buf| Page::DataPage {
                buf,
                num_values: page.count as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?;
        }
        let count: usize = self.pages.iter().map(|page| page.count).sum();
        let statistics = match &dictionary {
            Some(dictionary) => self.statistics(&[&dictionary.values], count - done),
            None => self.statistics(
                &self.pages.iter().map(|page| &page.values[..]).collect::<Vec<_>>(),
                count - done,
            ),
        };
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(descriptor)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_num_values(count as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed)
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(data_offset)
            .set_statistics(statistics)
            .build()?;
        Ok((bytes, described(metadata, rows as u64)))
    }

    /// The values in `plain`, each as it is encoded.
    fn split<'a>(&self, mut plain: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let fixed = match self.leaf() {
            Leaf::Boolean => Some(1),
            Leaf::Date => Some(4),
            Leaf::Integer | Leaf::Double | Leaf::Timestamp => Some(8),
            Leaf::Decimal { .. } => Some(16),
            Leaf::Text | Leaf::Json => None,
        };
        std::iter::from_fn(move || {
            let len = fixed.or_else(|| Some(4 + u32::from_le_bytes(*plain.first_chunk()?) as usize))?;
            plain.split_off(..len)
        })
    }

    /// `None` unless each value comes twice on average.
    fn dictionary(&self) -> Option<Dictionary> {
        (self.leaf() != Leaf::Boolean).then_some(())?;
        let count: usize = self.pages.iter().map(|page| page.present).sum();
        let bytes: usize = self.pages.iter().map(|page| page.values.len()).sum();
        // Looking a short value up costs about as much as compressing it, so those must repeat from the start.
        let grace = if bytes < count * SHORT_VALUE { 1024 } else { MAX_DICTIONARY };
        let mut known = HashMap::with_hasher(foldhash::fast::RandomState::default());
        let (mut values, mut places) = (Vec::new(), Vec::with_capacity(count));
        for value in self.pages.iter().flat_map(|page| self.split(&page.values)) {
            let len = known.len();
            let place = *known.entry(value).or_insert(len as u16);
            if known.len() > len {
                values.extend_from_slice(value);
                let repeats = len < (count / 2).min(grace + places.len() / 2).min(MAX_DICTIONARY);
                (repeats && values.len() < MAX_DICTIONARY_BYTES).then_some(())?;
            }
            places.push(place);
        }
        (count > 0).then_some(Dictionary { values, len: known.len(), places })
    }

    fn statistics(&self, plain: &[&[u8]], nulls: usize) -> Statistics {
        let values = plain.iter().flat_map(|plain| self.split(plain));
        let nulls = Some(nulls as u64);
        match self.leaf() {
            Leaf::Boolean => bounded(values.map(|value| value == [1]), nulls, |flag, _| Some(flag)),
            Leaf::Date => {
                bounded(values.flat_map(<_>::try_into).map(i32::from_le_bytes), nulls, |day, _| Some(day))
            }
            Leaf::Integer | Leaf::Timestamp => {
                bounded(values.flat_map(<_>::try_into).map(i64::from_le_bytes), nulls, |whole, _| Some(whole))
            }
            // A bound of zero has to cover both of its signs.
            Leaf::Double => {
                bounded(values.flat_map(<_>::try_into).map(f64::from_le_bytes), nulls, |double, is_max| {
                    Some(if double != 0.0 {
                        double
                    } else if is_max {
                        0.0
                    } else {
                        -0.0
                    })
                })
            }
            Leaf::Decimal { .. } => {
                bounded(values.flat_map(<_>::try_into).map(i128::from_be_bytes), nulls, |scaled, _| {
                    Some(FixedLenByteArray::from(scaled.to_be_bytes().to_vec()))
                })
            }
            Leaf::Text | Leaf::Json => bounded(values.map(|value| &value[4..]), nulls, |text, _| {
                (text.len() <= MAX_BOUND).then(|| ByteArray::from(text))
            }),
        }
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

/// The statistics of `values`. `store` converts a bound, and is told whether it is the maximum.
fn bounded<T: Copy + PartialOrd, S>(
    mut values: impl Iterator<Item = T>,
    nulls: Option<u64>,
    store: impl Fn(T, bool) -> Option<S>,
) -> Statistics
where
    Statistics: From<ValueStatistics<S>>,
{
    let widen = |(min, max), value| {
        if value < min {
            (value, max)
        } else if value > max {
            (min, value)
        } else {
            (min, max)
        }
    };
    let bounds = values.next().map(|first| values.fold((first, first), widen));
    let (min, max) = bounds.and_then(|(min, max)| store(min, false).zip(store(max, true))).unzip();
    ValueStatistics::new(min, max, None, nulls, false).into()
}

/// Appends `values` in Parquet's hybrid of run lengths and bit packing.
fn write_runs<T: Copy + Eq + Into<u64>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    for run in values.chunks(RUN) {
        if run.iter().fold(true, |same, value| same & (*value == run[0])) {
            match run.len() << 1 {
                short @ ..0x80 => out.push(short as u8),
                long => out.extend([long as u8 | 0x80, (long >> 7) as u8]),
            }
            out.extend(&run[0].into().to_le_bytes()[..width.div_ceil(8) as usize]);
        } else {
            out.push((run.len().div_ceil(8) << 1 | 1) as u8);
            pack(out, run, width);
        }
    }
}

/// Appends the low `width` bits of each value, in groups of eight.
fn pack<T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    for group in values.chunks(8) {
        let bits = group.iter().rev().fold(0u128, |bits, &value| bits << width | u128::from(value.into()));
        let end = out.len() + width as usize;
        out.extend(bits.to_le_bytes());
        out.truncate(end);
    }
}
