//! Some rows, split into a track for each node of the schema.

use super::buffer::recycle;
use super::encoding::{read_bytes, read_varint, write_bytes, write_varint};

#[derive(Default)]
pub(super) struct Batch {
    pub(super) rows: usize,
    /// The length of the rows as JSON.
    pub(super) bytes: usize,
    /// By the `id` of their node.
    pub(super) tracks: Vec<Track>,
}

impl Batch {
    /// Becomes a copy of `other`, in its own memory.
    pub(super) fn copy_from(&mut self, other: &Self) {
        (self.rows, self.bytes) = (other.rows, other.bytes);
        self.tracks.resize_with(other.tracks.len(), Track::default);
        self.tracks.iter_mut().zip(&other.tracks).for_each(|(track, other)| track.copy_from(other));
    }
}

/// What one node holds. It has a *place* for each row, each object that it is a member of, or each element.
#[derive(Default)]
pub(super) struct Track {
    /// The node is missing from the places from here on.
    pub(super) len: usize,
    /// The places before that which have no value, and how many they are.
    pub(super) gaps: Vec<Gap>,
    absent: usize,
    /// Of a leaf, in Parquet's plain encoding, except that a boolean takes a byte.
    pub(super) values: Vec<u8>,
    /// Of a list: how many elements each has, as varints.
    pub(super) lengths: Vec<u8>,
    /// The JSON of the values that would not be written back as they came, each after its index.
    spellings: Vec<u8>,
}

/// Places in a row at which a node is null, or else missing.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) is_null: bool,
}

impl Track {
    pub(super) fn clear(&mut self) {
        (self.len, self.absent) = (0, 0);
        recycle(&mut self.gaps);
        [&mut self.values, &mut self.lengths, &mut self.spellings].into_iter().for_each(recycle);
    }

    fn copy_from(&mut self, Self { len, gaps, absent, values, lengths, spellings }: &Self) {
        self.clear();
        (self.len, self.absent) = (*len, *absent);
        self.gaps.extend_from_slice(gaps);
        self.values.extend_from_slice(values);
        self.lengths.extend_from_slice(lengths);
        self.spellings.extend_from_slice(spellings);
    }

    /// How many places have a value.
    #[inline]
    pub(super) fn present(&self) -> usize {
        self.len - self.absent
    }

    /// Goes on to `place`, to give it a value. `None` if it has one already.
    #[inline(always)]
    pub(super) fn enter(&mut self, place: usize) -> Option<()> {
        if place != self.len {
            self.absent += place.checked_sub(self.len)?;
            self.gaps.push(Gap { start: self.len, end: place, is_null: false });
        }
        self.len = place + 1;
        Some(())
    }

    /// Makes the last place null.
    #[inline]
    pub(super) fn set_null(&mut self) {
        self.absent += 1;
        match self.gaps.last_mut() {
            Some(gap) if gap.is_null && gap.end + 1 == self.len => gap.end += 1,
            _ => self.gaps.push(Gap { start: self.len - 1, end: self.len, is_null: true }),
        }
    }

    /// Keeps the JSON of the last place.
    pub(super) fn keep_spelling(&mut self, json: &[u8]) {
        let index = self.present() - 1;
        write_varint(&mut self.spellings, index);
        write_bytes(&mut self.spellings, json);
    }

    /// The kept spellings, each with the index of its value.
    pub(super) fn spellings(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut rest = &self.spellings[..];
        std::iter::from_fn(move || Some((read_varint(&mut rest)?, read_bytes(&mut rest)?)))
    }

    /// Appends its *notes*: all but the values, which pages hold.
    pub(super) fn write_notes(&self, out: &mut Vec<u8>) {
        write_varint(out, self.len);
        write_varint(out, self.gaps.len());
        let mut end = 0;
        for gap in &self.gaps {
            write_varint(out, gap.start - std::mem::replace(&mut end, gap.end));
            write_varint(out, (gap.end - gap.start) << 1 | usize::from(gap.is_null));
        }
        write_bytes(out, &self.lengths);
        write_bytes(out, &self.spellings);
    }

    /// Becomes the next track in `notes`, without its values.
    pub(super) fn read_notes(&mut self, notes: &mut &[u8]) -> Option<()> {
        self.clear();
        self.len = read_varint(notes)?;
        let mut end = 0;
        for _ in 0..read_varint(notes)? {
            let (start, coded) = (end + read_varint(notes)?, read_varint(notes)?);
            end = start + (coded >> 1);
            self.absent += end - start;
            self.gaps.push(Gap { start, end, is_null: coded & 1 == 1 });
        }
        self.lengths.extend_from_slice(read_bytes(notes)?);
        self.spellings.extend_from_slice(read_bytes(notes)?);
        Some(())
    }
}
