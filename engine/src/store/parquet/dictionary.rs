//! The distinct values of a column chunk.

use std::ops::Range;

use flumen_codecs::short;
use serde::{Deserialize, Serialize};

use super::buffer::{Buffer, recycle};
use super::lanes;
use super::leaf::Leaf;

const MAX_VALUES: usize = if cfg!(test) { 300 } else { 1 << 16 };
const MAX_BYTES: usize = 8 << 20;
/// Values are hashed and compared this many bytes at a time.
const STEP: usize = 32;
/// How many values are hashed before the first of them is searched for.
const AHEAD: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Dictionary {
    /// In the plain encoding, and then [`STEP`] zeros.
    values: Buffer,
    len: usize,
    #[serde(skip)]
    index: Index,
}

/// A hash table of the values, which can be made again from them.
#[derive(Default)]
struct Index {
    /// Zero, or the top of a value's hash above its place. A taken slot passes a value on to the next.
    slots: Vec<u32>,
    /// Where each value starts.
    starts: Vec<u32>,
    seeds: [u64; 4],
}

impl Dictionary {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// In the plain encoding.
    pub(super) fn values(&self) -> &[u8] {
        &self.values[..self.values.len().saturating_sub(STEP)]
    }

    pub(super) fn buffer(&mut self) -> &mut Buffer {
        &mut self.values
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        if self.len == 0 { 0 } else { self.values.len() + 4 * (self.len + slots_for(self.len)) }
    }

    /// Empties it, for about as many values again.
    pub(super) fn clear(&mut self) {
        self.values.clear();
        recycle(&mut self.index.starts);
        self.index.slots.truncate(slots_for(std::mem::take(&mut self.len)));
        self.index.slots.shrink_to_fit();
        self.index.slots.fill(0);
    }

    /// Appends the place of each value in `plain`, in two bytes, and adds those that are new. `None` if there is no
    /// room for one.
    pub(super) fn look_up(&mut self, leaf: Leaf, plain: &[u8], places: &mut Vec<u8>) -> Option<()> {
        let Some(first) = leaf.ranges(plain).next() else { return Some(()) };
        if self.index.slots.is_empty() {
            self.reindex(leaf);
        }
        // Values that are all the same take one look-up.
        let is_constant = plain[first.end..] == plain[..plain.len() - first.end];
        let (asked, repeats) = plain.split_at(if is_constant { first.end } else { plain.len() });
        warm(&self.index.slots, asked.len());
        warm(&self.values, asked.len() / 2);
        match leaf.width() {
            Some(8) => self.look_up_each::<true>(leaf, asked, places)?,
            _ => self.look_up_each::<false>(leaf, asked, places)?,
        }
        let last = *places.last_chunk::<2>()?;
        places.append(&mut last.repeat(repeats.len() / first.end));
        Some(())
    }

    /// `WORDS` says that each value takes eight bytes.
    fn look_up_each<const WORDS: bool>(
        &mut self,
        leaf: Leaf,
        plain: &[u8],
        places: &mut Vec<u8>,
    ) -> Option<()> {
        let mut values = if WORDS { Leaf::Integer } else { leaf }.ranges(plain);
        let (mut hashed, mut found, mut start) = ([(0, 0); AHEAD], [[0; 2]; AHEAD], 0);
        while start < plain.len() {
            // Each slot is read once beforehand, when nothing waits for it, so that misses of the cache overlap.
            let (slots, seeds, mut count, mut touched) = (&self.index.slots[..], self.index.seeds, 0, 0);
            while count < AHEAD
                && let Some(value) = values.next()
            {
                let hash = hash::<WORDS>(&seeds, plain, value.clone());
                touched |= slots[hash as usize & (slots.len() - 1)];
                hashed[count] = (hash, value.end);
                count += 1;
            }
            std::hint::black_box(touched);
            let mut done = 0;
            while done < count {
                let table =
                    Table { slots: &self.index.slots, starts: &self.index.starts, values: &self.values };
                // Only a new value ends this loop, since adding it may move the table.
                let free = loop {
                    let Some(&(hash, end)) = hashed[..count].get(done) else { break None };
                    match table.find::<WORDS>(hash, plain, start..end) {
                        Ok(place) => (found[done], start, done) = (place.to_le_bytes(), end, done + 1),
                        Err(free) => break Some(free),
                    }
                };
                if let Some(free) = free {
                    let (hash, end) = hashed[done];
                    found[done] = self.add(leaf, hash, free, plain, start..end)?.to_le_bytes();
                    (start, done) = (end, done + 1);
                }
            }
            places.extend_from_slice(found[..count].as_flattened());
        }
        Some(())
    }

    /// Appends the values at `places`.
    pub(super) fn write_plain(&mut self, leaf: Leaf, places: &[u8], out: &mut Vec<u8>) {
        if self.index.slots.is_empty() {
            self.reindex(leaf);
        }
        for &place in places.as_chunks().0 {
            let place = usize::from(u16::from_le_bytes(place));
            let end = self.index.starts.get(place + 1).map_or(self.values().len(), |&end| end as usize);
            short::append(out, &self.values, self.index.starts[place] as usize..end);
        }
    }

    #[inline(never)]
    fn add(&mut self, leaf: Leaf, hash: u64, slot: usize, plain: &[u8], value: Range<usize>) -> Option<u16> {
        let (place, start) = (self.len, self.values().len());
        (place < MAX_VALUES && start + value.len() < MAX_BYTES).then_some(())?;
        self.values.truncate(start);
        short::append(self.values.tail(), plain, value);
        self.values.tail().extend_from_slice(&[0; STEP]);
        self.index.starts.push(start as u32);
        self.index.slots[slot] = tag(hash) | place as u32;
        self.len += 1;
        if slots_for(self.len) > self.index.slots.len() {
            self.reindex(leaf);
        }
        Some(place as u16)
    }

    #[cold]
    fn reindex(&mut self, leaf: Leaf) {
        if self.index.slots.is_empty() {
            self.index.seeds = std::array::from_fn(|_| fastrand::u64(..));
        }
        let (mut slots, mut starts) = (vec![0; slots_for(self.len)], Vec::new());
        let mask = slots.len() - 1;
        for (place, value) in leaf.ranges(self.values()).enumerate() {
            starts.push(value.start as u32);
            let hash = match leaf.width() {
                Some(8) => hash::<true>(&self.index.seeds, &self.values, value),
                _ => hash::<false>(&self.index.seeds, &self.values, value),
            };
            let mut at = hash as usize & mask;
            while slots[at] != 0 {
                at = (at + 1) & mask;
            }
            slots[at] = tag(hash) | place as u32;
        }
        (self.index.slots, self.index.starts) = (slots, starts);
    }
}

/// What a search reads, borrowed so that it stays in registers.
struct Table<'a> {
    slots: &'a [u32],
    starts: &'a [u32],
    values: &'a [u8],
}

impl Table<'_> {
    /// The place of `plain[value]`, or else the slot for it.
    #[inline(always)]
    fn find<const WORDS: bool>(&self, hash: u64, plain: &[u8], value: Range<usize>) -> Result<u16, usize> {
        let mut at = hash as usize;
        loop {
            at &= self.slots.len() - 1;
            let slot = self.slots[at];
            if slot & !0xffff == tag(hash) {
                let place = usize::from(slot as u16);
                let is_same = if WORDS {
                    word(self.values, 8 * place) == word(plain, value.start)
                } else {
                    // No encoded value is the start of another.
                    starts_alike(
                        &self.values[self.starts[place] as usize..],
                        &plain[value.start..],
                        value.len(),
                    )
                };
                if is_same {
                    return Ok(slot as u16);
                }
            } else if slot == 0 {
                return Err(at);
            }
            at += 1;
        }
    }
}

/// The table grows in few steps. A small one is at most a quarter full, and a large one half.
#[inline]
fn slots_for(len: usize) -> usize {
    match len {
        ..=64 => 1 << 8,
        65..=512 => 1 << 11,
        513..=4096 => 1 << 14,
        4097..=24_576 => 1 << 16,
        _ => 1 << 17,
    }
}

/// Reads `items` into the cache in order, which is far quicker than missing them at random, unless they are much
/// larger than the `asked` bytes that will need them.
fn warm<T: Copy + Into<u32>>(items: &[T], asked: usize) {
    if size_of_val(items) <= 4 * asked {
        std::hint::black_box(
            items.iter().step_by(64 / size_of::<T>()).fold(0, |all, &item| all | item.into()),
        );
    }
}

#[inline(always)]
fn tag(hash: u64) -> u32 {
    ((hash >> 48) as u32 | 1) << 16
}

#[inline(always)]
fn hash<const WORDS: bool>(seeds: &[u64; 4], plain: &[u8], value: Range<usize>) -> u64 {
    static MASKS: [[u8; STEP]; 2] = [[0xff; STEP], [0; STEP]];
    if WORDS {
        return fold(fold(word(plain, value.start) ^ seeds[0], seeds[1]), 0x9e37_79b9_7f4a_7c15);
    }
    let (mut hash, mut at) = (0, value.start);
    while at < value.end {
        // What follows the value is read too, and masked, so that no branch depends on a short length.
        let padded;
        let bytes = match plain[at..].first_chunk::<STEP>() {
            Some(bytes) => bytes,
            None => {
                padded = pad(&plain[at..]);
                &padded
            }
        };
        let mask = &MASKS.as_flattened()[STEP - STEP.min(value.end - at)..][..STEP];
        let (a, b) = (word(bytes, 0) & word(mask, 0), word(bytes, 8) & word(mask, 8));
        let (c, d) = (word(bytes, 16) & word(mask, 16), word(bytes, 24) & word(mask, 24));
        hash = fold(a ^ seeds[0], b ^ seeds[1] ^ hash) ^ fold(c ^ seeds[2], d ^ seeds[3]);
        at += STEP;
    }
    fold(hash, 0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    let mut word = [0; 8];
    word.copy_from_slice(&bytes[at..at + 8]);
    u64::from_le_bytes(word)
}

#[cold]
fn pad(bytes: &[u8]) -> [u8; STEP] {
    let mut padded = [0; STEP];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// Whether `known` starts with the first `len` bytes of `asked`.
#[inline(always)]
fn starts_alike(known: &[u8], asked: &[u8], len: usize) -> bool {
    match (known.first_chunk(), asked.first_chunk()) {
        (Some(known), Some(asked)) if len <= STEP => {
            lanes::equal(known, asked).trailing_ones() as usize >= len
        }
        _ => known.starts_with(&asked[..len]),
    }
}
