//! One leaf of a row group: the page that it is filling, and those that it has written.
//!
//! A chunk starts with a dictionary, and its page holds places in that. If the dictionary fills up or has not paid
//! by the end, the values are written out instead.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::Page;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;
use serde::{Deserialize, Serialize};

use super::buffer::Buffer;
use super::dictionary::Dictionary;
use super::encoding::{pack, write_deltas, write_runs};
use super::leaf::Leaf;
use super::levels::Levels;
use super::pages::{Pages, Span};
use super::statistics::Bounds;
use crate::store::Result;

/// A page ends with the batch that takes it to this many bytes or levels.
const PAGE_BYTES: usize = if cfg!(test) { 1 << 10 } else { 512 << 10 };
const PAGE_LEVELS: usize = 1 << 20;
/// For how many row groups a leaf does without a dictionary after one did not pay.
const REST: u8 = 3;

#[derive(Serialize, Deserialize)]
pub(super) struct Chunk {
    leaf: Leaf,
    dictionary: Dictionary,
    /// Whether values go through the dictionary, and if not, for how many more row groups.
    is_indexed: bool,
    rest: u8,
    /// The open page. Its levels are encoded, and its values are plain, or places of two bytes.
    repetitions: Buffer,
    definitions: Buffer,
    values: Buffer,
    /// The pages that it is cut into if its places are written out as values.
    parts: Vec<Part>,
    written: Written,
}

/// How much of each buffer one page takes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Part {
    repetitions: usize,
    definitions: usize,
    values: usize,
    levels: usize,
    /// The length of its values in the plain encoding.
    plain: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Written {
    dictionary: Option<Span>,
    pages: Vec<Span>,
    has_deltas: bool,
    uncompressed: usize,
    /// These two count the open page too.
    levels: usize,
    nulls: usize,
    bounds: Bounds,
}

impl Chunk {
    pub(super) fn new(leaf: Leaf) -> Self {
        Self {
            leaf,
            dictionary: Dictionary::default(),
            is_indexed: leaf != Leaf::Boolean,
            rest: 0,
            repetitions: Buffer::default(),
            definitions: Buffer::default(),
            values: Buffer::default(),
            parts: Vec::new(),
            written: Written::default(),
        }
    }

    /// Starts the same leaf of the next row group, in the same memory.
    pub(super) fn restart(&mut self) {
        self.is_indexed = self.leaf != Leaf::Boolean && self.rest == 0;
        self.rest = self.rest.saturating_sub(1);
        self.written = Written::default();
    }

    pub(super) fn buffers(&mut self) -> [&mut Buffer; 4] {
        [self.dictionary.buffer(), &mut self.repetitions, &mut self.definitions, &mut self.values]
    }

    pub(super) fn dictionary_bytes(&self) -> usize {
        self.dictionary.bytes()
    }

    /// The length of the open page.
    pub(super) fn page_bytes(&self) -> usize {
        self.repetitions.len() + self.definitions.len() + self.values.len()
    }

    pub(super) fn push(&mut self, levels: &Levels, plain: &[u8], pages: &mut Pages) -> Result<()> {
        if self.is_indexed && self.dictionary.len() == 0 && self.rises(plain) {
            self.close_dictionary(pages)?;
        }
        let mut before = self.values.len();
        if self.is_indexed && self.dictionary.look_up(self.leaf, plain, self.values.tail()).is_none() {
            self.values.truncate(before);
            self.close_dictionary(pages)?;
            before = 0;
        }
        if !self.is_indexed {
            self.values.tail().extend_from_slice(plain);
        }
        let (repetitions, definitions) = (self.repetitions.len(), self.definitions.len());
        levels.write(self.repetitions.tail(), self.definitions.tail());
        let last = self.parts.pop_if(|last| last.plain < PAGE_BYTES).unwrap_or_default();
        self.parts.push(last.join(Part {
            repetitions: self.repetitions.len() - repetitions,
            definitions: self.definitions.len() - definitions,
            values: self.values.len() - before,
            levels: levels.len(),
            plain: plain.len(),
        }));
        self.written.levels += levels.len();
        self.written.nulls += levels.len() - levels.present;
        if self.page_bytes() >= PAGE_BYTES || self.whole().levels >= PAGE_LEVELS {
            self.end_page(pages)?;
        }
        Ok(())
    }

    /// Writes all that it holds.
    pub(super) fn end(&mut self, pages: &mut Pages) -> Result<()> {
        self.close_dictionary(pages)?;
        self.end_page(pages)
    }

    /// Has later values written out. Earlier ones are too, unless a page needs the dictionary or it pays.
    pub(super) fn close_dictionary(&mut self, pages: &mut Pages) -> Result<()> {
        if !self.is_indexed {
            return Ok(());
        }
        let len = self.dictionary.len();
        // It pays if each value came twice on average.
        if !self.written.pages.is_empty() || (1..=self.values.len() / 4).contains(&len) {
            self.end_page(pages)?;
            let (values, num_values) = (self.dictionary.values(), len as u32);
            let page =
                |buf| Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
            let (span, uncompressed) = pages.write_page(values, page)?;
            self.written.dictionary = Some(span);
            self.written.uncompressed += uncompressed;
            self.written.bounds.add(self.leaf, values);
            self.dictionary.clear();
        } else {
            let mut start = Part::default();
            for part in std::mem::take(&mut self.parts) {
                let mut page = self.start_page(start, part);
                let levels = page.len();
                self.dictionary.write_plain(
                    self.leaf,
                    &self.values[start.values..][..part.values],
                    &mut page,
                );
                self.write_values(page, levels, part, pages)?;
                start = start.join(part);
            }
            self.clear_page();
            (self.dictionary, self.rest) = (Dictionary::default(), if len > 0 { REST } else { 0 });
        }
        self.is_indexed = false;
        Ok(())
    }

    /// The bytes of an ended chunk, and their description.
    pub(super) fn read(&self, leaf: ColumnDescPtr, pages: &Pages) -> Result<(Bytes, ColumnChunkMetaData)> {
        let Written { dictionary, has_deltas, uncompressed, levels, nulls, ref bounds, .. } = self.written;
        let spans: Vec<_> = dictionary.iter().chain(&self.written.pages).copied().collect();
        let bytes = Bytes::from(pages.read(&spans)?);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        encodings.extend(dictionary.map(|_| Encoding::RLE_DICTIONARY));
        encodings.extend(has_deltas.then_some(Encoding::DELTA_BINARY_PACKED));
        let metadata = ColumnChunkMetaData::builder(leaf)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(encodings)
            .set_num_values(levels as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(dictionary.map_or(0, |span| span.len as i64))
            .set_statistics(bounds.statistics(self.leaf, nulls as u64))
            .build()?;
        Ok((bytes, metadata))
    }

    /// Whether these are counters or times, which deltas suit better than a dictionary.
    fn rises(&self, plain: &[u8]) -> bool {
        let integers = plain.as_chunks().0.iter().copied().map(i64::from_le_bytes);
        self.leaf.is_integer() && integers.len() >= 16 && integers.is_sorted_by(|a, b| a < b)
    }

    fn whole(&self) -> Part {
        self.parts.iter().copied().fold(Part::default(), Part::join)
    }

    fn end_page(&mut self, pages: &mut Pages) -> Result<()> {
        let whole = self.whole();
        if whole.levels == 0 {
            return Ok(());
        }
        let mut page = self.start_page(Part::default(), whole);
        if self.is_indexed {
            // Places that never straddle a byte compress better than tightly packed ones.
            let width = (self.dictionary.len().max(2) - 1).ilog2().saturating_add(1).next_power_of_two();
            page.push(width as u8);
            match width {
                16 => write_runs(&mut page, &self.values, width),
                _ => {
                    let low = self.values.as_chunks().0.iter().map(|&place| u16::from_le_bytes(place) as u8);
                    write_runs(&mut page, &low.collect::<Vec<_>>(), width);
                }
            }
            self.write(&page, Encoding::RLE_DICTIONARY, whole, pages)?;
        } else {
            let levels = page.len();
            page.extend_from_slice(&self.values);
            self.write_values(page, levels, whole, pages)?;
        }
        self.clear_page();
        Ok(())
    }

    fn clear_page(&mut self) {
        [&mut self.repetitions, &mut self.definitions, &mut self.values].into_iter().for_each(Buffer::clear);
        self.parts.clear();
    }

    /// The levels of `part`, which follows `start`, with room for its values.
    fn start_page(&self, start: Part, part: Part) -> Vec<u8> {
        let mut page = Vec::with_capacity(part.repetitions + part.definitions + part.values + 64);
        let repetitions = &self.repetitions[start.repetitions..][..part.repetitions];
        for levels in [repetitions, &self.definitions[start.definitions..][..part.definitions]] {
            if !levels.is_empty() {
                page.extend((levels.len() as u32).to_le_bytes());
                page.extend_from_slice(levels);
            }
        }
        page
    }

    /// Writes a page that has plain values from byte `start` on, in the encoding that suits them.
    fn write_values(&mut self, mut page: Vec<u8>, start: usize, part: Part, pages: &mut Pages) -> Result<()> {
        let spread = self.written.bounds.add(self.leaf, &page[start..]);
        let mut encoding = Encoding::PLAIN;
        if self.leaf == Leaf::Boolean {
            let mut booleans = page.split_off(start);
            booleans.resize(booleans.len().next_multiple_of(8), 0);
            pack(&mut page, &booleans, 1);
        } else if spread.is_some_and(|spread| spread < 1 << 48) {
            let integers = page.split_off(start);
            write_deltas(&mut page, &integers);
            (encoding, self.written.has_deltas) = (Encoding::DELTA_BINARY_PACKED, true);
        }
        self.write(&page, encoding, part, pages)
    }

    fn write(&mut self, page: &[u8], encoding: Encoding, part: Part, pages: &mut Pages) -> Result<()> {
        let (span, uncompressed) = pages.write_page(page, |buf| Page::DataPage {
            buf,
            num_values: part.levels as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.written.pages.push(span);
        self.written.uncompressed += uncompressed;
        Ok(())
    }
}

impl Part {
    fn join(self, next: Self) -> Self {
        Self {
            repetitions: self.repetitions + next.repetitions,
            definitions: self.definitions + next.definitions,
            values: self.values + next.values,
            levels: self.levels + next.levels,
            plain: self.plain + next.plain,
        }
    }
}
