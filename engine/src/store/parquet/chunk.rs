//! One leaf of a row group: the pages that it is filling, and those that it has written.
//!
//! Values gather in a plain page. While the chunk has a dictionary, they move on from there to a page of places in
//! it. If the dictionary fills up or the group ends before it has paid, the values are written out after all.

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
use super::page::{Cut, OpenPage, fills_page};
use super::pages::{Joined, Pages};
use super::statistics::Bounds;
use super::unreadable;
use crate::store::Result;

/// For how many row groups a leaf does without a dictionary after one did not pay.
const REST: u8 = 3;
/// The fewest values that are looked up together.
const LOOK_UPS: usize = if cfg!(test) { 16 } else { 64 };

#[derive(Serialize, Deserialize)]
pub(super) struct Chunk {
    leaf: Leaf,
    plain: OpenPage,
    dictionary: Dictionary,
    /// Whether values go through the dictionary, and if not, for how many more row groups.
    is_indexed: bool,
    rest: u8,
    /// The rows before those in `plain`.
    indexed: OpenPage,
    /// Where `indexed` is cut if its values are written out, and how many bytes each part then takes.
    parts: Vec<(Cut, usize)>,
    written: Written,
}

#[derive(Default, Serialize, Deserialize)]
struct Written {
    /// Numbers among the [`Pages`].
    dictionary: Option<usize>,
    pages: Vec<usize>,
    has_deltas: bool,
    /// These two count the open pages too.
    levels: usize,
    nulls: usize,
    bounds: Bounds,
}

impl Chunk {
    pub(super) fn new(leaf: Leaf) -> Self {
        Self {
            leaf,
            plain: OpenPage::default(),
            dictionary: Dictionary::default(),
            is_indexed: leaf != Leaf::Boolean,
            rest: 0,
            indexed: OpenPage::default(),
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

    pub(super) fn buffers(&mut self) -> impl Iterator<Item = &mut Buffer> {
        self.plain.buffers().into_iter().chain(self.indexed.buffers()).chain([self.dictionary.buffer()])
    }

    pub(super) fn dictionary_bytes(&self) -> usize {
        self.dictionary.bytes()
    }

    /// The length of the open pages.
    pub(super) fn page_bytes(&self) -> usize {
        self.plain.bytes() + self.indexed.bytes()
    }

    pub(super) fn push(&mut self, levels: &Levels, plain: &[u8], pages: &mut Pages) -> Result<()> {
        self.plain.push(levels, plain);
        self.written.levels += levels.len();
        self.written.nulls += levels.len() - levels.present;
        // A dictionary has left the cache by its next turn, so a turn waits for as many values as it holds.
        if self.plain.is_full() || self.plain.present >= self.dictionary.len().max(LOOK_UPS) {
            self.index(pages)?;
        }
        if self.plain.is_full() { self.end_plain(pages) } else { Ok(()) }
    }

    /// Writes all that it holds.
    pub(super) fn end(&mut self, pages: &mut Pages) -> Result<()> {
        self.index(pages)?;
        self.close_dictionary(pages)?;
        self.end_plain(pages)
    }

    /// The length of the plain page.
    pub(super) fn plain_bytes(&self) -> usize {
        self.plain.bytes()
    }

    /// Empties the plain page, though it is not full.
    pub(super) fn spill(&mut self, pages: &mut Pages) -> Result<()> {
        self.index(pages)?;
        self.end_plain(pages)
    }

    /// Closes the dictionary before the group ends, and frees its memory.
    pub(super) fn drop_dictionary(&mut self, pages: &mut Pages) -> Result<()> {
        self.close_dictionary(pages)?;
        (self.indexed, self.dictionary) = Default::default();
        Ok(())
    }

    /// Has later values written out. Earlier ones are too, unless a page needs the dictionary or it pays.
    fn close_dictionary(&mut self, pages: &mut Pages) -> Result<()> {
        if !std::mem::take(&mut self.is_indexed) {
            return Ok(());
        }
        let len = self.dictionary.len();
        // It pays if each value came twice on average.
        if !self.written.pages.is_empty() || (1..=self.indexed.present / 2).contains(&len) {
            self.end_indexed(pages)?;
            let (values, num_values, encoding) = (self.dictionary.values(), len as u32, Encoding::PLAIN);
            let header = move |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false };
            self.written.dictionary = Some(pages.add(values.to_vec(), header)?);
            self.written.bounds.add(self.leaf, values);
            self.dictionary.clear();
            return Ok(());
        }
        let mut from = Cut::default();
        for (to, bytes) in std::mem::take(&mut self.parts) {
            let mut page = self.indexed.start(from, to, bytes);
            let start = page.len();
            self.dictionary.write_plain(self.leaf, &self.indexed.values[from.values..to.values], &mut page);
            self.write_values(page, start, to.levels - from.levels, pages)?;
            from = to;
        }
        (self.indexed, self.dictionary) = Default::default();
        self.rest = if len > 0 { REST } else { 0 };
        Ok(())
    }

    /// The bytes of an ended chunk, and their description.
    pub(super) fn read(
        &self,
        leaf: ColumnDescPtr,
        pages: &mut Pages,
    ) -> Result<(Joined, ColumnChunkMetaData)> {
        let Written { dictionary, has_deltas, levels, nulls, ref bounds, .. } = self.written;
        let all = pages.spans()?;
        let spans = dictionary.iter().chain(&self.written.pages).map(|&number| all.get(number).copied());
        let spans: Vec<_> = spans.collect::<Option<_>>().ok_or_else(unreadable)?;
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        encodings.extend(dictionary.map(|_| Encoding::RLE_DICTIONARY));
        encodings.extend(has_deltas.then_some(Encoding::DELTA_BINARY_PACKED));
        let metadata = ColumnChunkMetaData::builder(leaf)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(encodings)
            .set_num_values(levels as i64)
            .set_total_compressed_size(spans.iter().map(|span| span.len as i64).sum())
            .set_total_uncompressed_size(spans.iter().map(|span| span.uncompressed as i64).sum())
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(dictionary.and(spans.first()).map_or(0, |span| span.len as i64))
            .set_statistics(bounds.statistics(self.leaf, nulls as u64))
            .build()?;
        Ok((pages.join(spans)?, metadata))
    }

    /// Moves the plain page on to the indexed one, if there is a dictionary and it has room.
    fn index(&mut self, pages: &mut Pages) -> Result<()> {
        if !self.is_indexed || self.plain.end().levels == 0 {
            return Ok(());
        }
        let before = self.indexed.values.len();
        if self.starts_rising()
            || self.dictionary.look_up(self.leaf, &self.plain.values, self.indexed.values.tail()).is_none()
        {
            self.indexed.values.truncate(before);
            return self.drop_dictionary(pages);
        }
        let earlier = self.parts.pop_if(|&mut (_, bytes)| !fills_page(bytes)).map_or(0, |(_, bytes)| bytes);
        let bytes = earlier + self.plain.values.len();
        self.indexed.take_levels(&mut self.plain);
        self.parts.push((self.indexed.end(), bytes));
        if self.indexed.is_full() { self.end_indexed(pages) } else { Ok(()) }
    }

    /// Whether its first values look like a counter or a clock, which deltas suit better than a dictionary.
    fn starts_rising(&self) -> bool {
        let integers = self.plain.values.as_chunks().0.iter().copied().map(i64::from_le_bytes);
        self.leaf.is_integer()
            && self.dictionary.len() == 0
            && integers.len() >= LOOK_UPS
            && integers.is_sorted_by(|a, b| a < b)
    }

    fn end_indexed(&mut self, pages: &mut Pages) -> Result<()> {
        let (end, places) = (self.indexed.end(), &self.indexed.values);
        if end.levels == 0 {
            return Ok(());
        }
        // Places that never straddle a byte compress better than tightly packed ones.
        let width = ((self.dictionary.len().max(2) - 1).ilog2() + 1).next_power_of_two();
        let mut page =
            self.indexed.start(Cut::default(), end, (end.values + end.values / 256) * width as usize / 16);
        page.push(width as u8);
        if width == 16 {
            write_runs(&mut page, places, width);
        } else {
            let low: Vec<_> =
                places.as_chunks().0.iter().map(|&place| u16::from_le_bytes(place) as u8).collect();
            write_runs(&mut page, &low, width);
        }
        self.indexed.clear();
        self.parts.clear();
        self.write(page, Encoding::RLE_DICTIONARY, end.levels, pages)
    }

    fn end_plain(&mut self, pages: &mut Pages) -> Result<()> {
        let end = self.plain.end();
        if end.levels == 0 {
            return Ok(());
        }
        let mut page = self.plain.start(Cut::default(), end, end.values);
        let start = page.len();
        page.extend_from_slice(&self.plain.values);
        self.plain.clear();
        self.write_values(page, start, end.levels, pages)
    }

    /// Writes a page that has plain values from byte `start` on, in the encoding that suits them.
    fn write_values(
        &mut self,
        mut page: Vec<u8>,
        start: usize,
        levels: usize,
        pages: &mut Pages,
    ) -> Result<()> {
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
        self.write(page, encoding, levels, pages)
    }

    fn write(&mut self, page: Vec<u8>, encoding: Encoding, levels: usize, pages: &mut Pages) -> Result<()> {
        let header = move |buf| Page::DataPage {
            buf,
            num_values: levels as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.written.pages.push(pages.add(page, header)?);
        Ok(())
    }
}
