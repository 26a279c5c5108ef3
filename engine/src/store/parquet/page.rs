//! A data page while it fills.

use serde::{Deserialize, Serialize};

use super::buffer::Buffer;
use super::levels::Levels;

/// A page is full at this many bytes or levels. Large pages let zstd find what repeats.
const FULL_BYTES: usize = if cfg!(test) { 1 << 10 } else { 512 << 10 };
const FULL_LEVELS: usize = 1 << 20;

/// Its levels are encoded. Its values are plain, or places in a dictionary of two bytes each.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OpenPage {
    repetitions: Buffer,
    definitions: Buffer,
    pub(super) values: Buffer,
    levels: usize,
    /// How many of the levels have a value.
    pub(super) present: usize,
}

/// A point between two rows in an [`OpenPage`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Cut {
    repetitions: usize,
    definitions: usize,
    pub(super) values: usize,
    pub(super) levels: usize,
}

impl OpenPage {
    pub(super) fn buffers(&mut self) -> [&mut Buffer; 3] {
        [&mut self.repetitions, &mut self.definitions, &mut self.values]
    }

    pub(super) fn bytes(&self) -> usize {
        self.repetitions.len() + self.definitions.len() + self.values.len()
    }

    pub(super) fn is_full(&self) -> bool {
        fills_page(self.bytes()) || self.levels >= FULL_LEVELS
    }

    pub(super) fn end(&self) -> Cut {
        let Self { repetitions, definitions, values, levels, .. } = self;
        Cut {
            repetitions: repetitions.len(),
            definitions: definitions.len(),
            values: values.len(),
            levels: *levels,
        }
    }

    pub(super) fn push(&mut self, levels: &Levels, plain: &[u8]) {
        levels.write(self.repetitions.tail(), self.definitions.tail());
        self.values.tail().extend_from_slice(plain);
        self.levels += levels.len();
        self.present += levels.present;
    }

    /// Appends the levels of `other`, and empties it.
    pub(super) fn take_levels(&mut self, other: &mut Self) {
        self.repetitions.tail().extend_from_slice(&other.repetitions);
        self.definitions.tail().extend_from_slice(&other.definitions);
        self.levels += other.levels;
        self.present += other.present;
        other.clear();
    }

    pub(super) fn clear(&mut self) {
        self.buffers().into_iter().for_each(Buffer::clear);
        (self.levels, self.present) = (0, 0);
    }

    /// The levels between two cuts, as a page starts with them, and room for `more` bytes.
    pub(super) fn start(&self, from: Cut, to: Cut, more: usize) -> Vec<u8> {
        let both = [
            &self.repetitions[from.repetitions..to.repetitions],
            &self.definitions[from.definitions..to.definitions],
        ];
        let mut page = Vec::with_capacity(both[0].len() + both[1].len() + more + 64);
        for levels in both.into_iter().filter(|levels| !levels.is_empty()) {
            page.extend((levels.len() as u32).to_le_bytes());
            page.extend_from_slice(levels);
        }
        page
    }
}

pub(super) fn fills_page(bytes: usize) -> bool {
    bytes >= FULL_BYTES
}
