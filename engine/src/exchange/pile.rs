//! Rows that are held in order.

use std::ops::Range;

use flumen_codecs::{Block, BlockBuilder};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Blocks under this size are copied together, so that later stages do not pay by the row.
const SMALL_BLOCK: usize = 4 << 10;

/// Rows in order, in as few blocks as they came in or as is cheap. It is stored as NDJSON text.
#[derive(Clone, Debug, Default)]
pub struct Pile {
    /// Held apart, so that a pile of one block allocates nothing.
    first: Block,
    more: Vec<Block>,
    /// The rows after those blocks.
    open: BlockBuilder,
}

impl Pile {
    /// Adds the rows of `block`.
    pub fn push(&mut self, block: Block) {
        if block.bytes().len() < SMALL_BLOCK && !self.is_empty() {
            self.open.extend(&block);
        } else {
            self.seal();
            self.push_sealed(block);
        }
    }

    /// Adds the rows of `later`.
    pub fn append(&mut self, mut later: Pile) {
        if self.is_empty() {
            *self = later;
        } else if later.first.is_empty() && later.open.len() < SMALL_BLOCK {
            self.open.append(&later.open);
        } else {
            later.drain().for_each(|block| self.push(block));
        }
    }

    /// The place to build further rows in.
    pub fn builder(&mut self) -> &mut BlockBuilder {
        &mut self.open
    }

    /// Removes all rows, as blocks that are not empty.
    pub fn drain(&mut self) -> impl Iterator<Item = Block> + use<> {
        self.seal();
        let Self { first, more, .. } = std::mem::take(self);
        (!first.is_empty()).then_some(first).into_iter().chain(more)
    }

    /// Keeps only the first `rows` rows.
    pub fn truncate(&mut self, mut rows: usize) {
        for mut block in self.drain() {
            let kept = block.split_to(rows);
            rows -= kept.rows();
            self.push(kept);
        }
    }

    /// A copy of the rows in `range`.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let mut slice = Self::default();
        self.iter().take(range.end).skip(range.start).for_each(|row| slice.open.push(row));
        slice
    }

    /// Each row.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.sealed().flatten().chain(self.open.iter())
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.sealed().map(Block::rows).sum::<usize>() + self.open.rows()
    }

    /// How many bytes they take up.
    pub fn len(&self) -> usize {
        self.sealed().map(|block| block.bytes().len()).sum::<usize>() + self.open.len()
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.first.is_empty() && self.open.is_empty()
    }

    fn sealed(&self) -> impl Iterator<Item = &Block> + Clone {
        std::iter::once(&self.first).chain(&self.more)
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            let block = self.open.finish();
            self.push_sealed(block);
        }
    }

    fn push_sealed(&mut self, block: Block) {
        if self.first.is_empty() {
            self.first = block;
        } else {
            self.more.push(block);
        }
    }
}

impl From<Block> for Pile {
    fn from(first: Block) -> Self {
        Self { first, ..Self::default() }
    }
}

impl Serialize for Pile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut all = BlockBuilder::with_capacity(self.len());
        self.sealed().for_each(|block| all.extend(block));
        all.append(&self.open);
        serializer.serialize_str(std::str::from_utf8(all.buffer()).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Pile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if !text.is_empty() && !text.ends_with('\n') {
            return Err(serde::de::Error::custom("the last row is cut"));
        }
        let rows = memchr::memchr_iter(b'\n', text.as_bytes()).count();
        Ok(Block::new(text.into(), rows).into())
    }
}
