//! The distinct values of a column chunk.

use std::hash::{BuildHasher, Hasher};

use flumen_codecs::short;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

const MAX_VALUES: usize = 1 << 16;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Dictionary {
    /// In the plain encoding.
    pub(super) values: Vec<u8>,
    /// Where each starts and ends.
    spans: Vec<[u32; 2]>,
    table: HashTable<Entry>,
    hasher: RandomState,
    /// How many values were looked up.
    asked: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    hash: u32,
    start: u32,
    place: u16,
}

impl Dictionary {
    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub(super) fn get(&self, place: u16) -> &[u8] {
        let [start, end] = self.spans[usize::from(place)];
        &self.values[start as usize..end as usize]
    }

    /// About how much memory it takes, with the places that it has given.
    pub(super) fn bytes(&self) -> usize {
        self.values.len() + 32 * self.len() + 2 * self.asked
    }

    /// Whether each value came twice on average.
    pub(super) fn pays(&self) -> bool {
        (1..=self.asked / 2).contains(&self.len())
    }

    /// The place of `value`, which is added if it is new. `None` if there is no room for it.
    #[inline(always)]
    pub(super) fn place(&mut self, value: &[u8]) -> Option<u16> {
        self.asked += 1;
        let mut hasher = self.hasher.build_hasher();
        hasher.write(value);
        let hash = hasher.finish() as u32;
        for entry in self.table.iter_hash(spread(hash)) {
            // No encoded value is the start of another.
            let known = self.values[entry.start as usize..].get(..value.len());
            if entry.hash == hash && known.is_some_and(|known| short::equal(known, value)) {
                return Some(entry.place);
            }
        }
        self.add(hash, value)
    }

    fn add(&mut self, hash: u32, value: &[u8]) -> Option<u16> {
        let (len, start, end) = (self.len(), self.values.len(), self.values.len() + value.len());
        (len < MAX_VALUES && end < MAX_BYTES).then_some(())?;
        self.values.extend_from_slice(value);
        self.spans.push([start as u32, end as u32]);
        let entry = Entry { hash, start: start as u32, place: len as u16 };
        self.table.insert_unique(spread(hash), entry, |entry| spread(entry.hash));
        Some(len as u16)
    }
}

/// The table reads both ends of a hash.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
