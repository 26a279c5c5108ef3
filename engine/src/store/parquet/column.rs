//! One column of a page while it is filled.
//!
//! Values are collected in Parquet's plain encoding, so most pages go to the compressor as they are. The library's
//! own column writers would take every value apart again.

use flumen_codecs::json::span;

use super::schema::{Leaf, Placed};

/// The most values in one bit-packed run that every reader accepts.
const RUN: usize = 63 * 8;

pub(super) struct Column {
    placed: Placed,
    definitions: Vec<u8>,
    repetitions: Vec<u8>,
    values: Vec<u8>,
}

/// A complete page.
pub(super) struct Filled {
    pub(super) levels: Levels,
    /// In the plain encoding, except that a boolean takes a byte.
    pub(super) values: Vec<u8>,
}

/// The encoded levels of a page.
pub(super) struct Levels {
    pub(super) bytes: Vec<u8>,
    /// How many there are, and how many of them have a value.
    pub(super) count: usize,
    pub(super) present: usize,
}

impl Column {
    pub(super) fn new(placed: Placed) -> Self {
        Self { placed, definitions: Vec::new(), repetitions: Vec::new(), values: Vec::new() }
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

    /// Adds the text of the JSON string that `json` starts with, and returns the length of that string.
    #[inline]
    pub(super) fn push_string(&mut self, json: &[u8]) -> Option<usize> {
        let start = self.values.len();
        self.push_fixed([0; 4]);
        let read = span::write_text(&mut self.values, json);
        let (len, text) = self.values[start..].split_first_chunk_mut()?;
        *len = i32::try_from(text.len()).ok()?.to_le_bytes();
        Some(read)
    }

    pub(super) fn end_page(&mut self) -> Filled {
        let Placed { max_definition, max_repetition, .. } = self.placed;
        let mut bytes = Vec::new();
        for (each, max) in [(&self.repetitions, max_repetition), (&self.definitions, max_definition)] {
            if max > 0 {
                let mut runs = Vec::new();
                write_runs(&mut runs, each, max.ilog2() + 1);
                bytes.extend((runs.len() as u32).to_le_bytes().iter().chain(&runs));
            }
        }
        let present = self.definitions.chunks(255).map(|levels| {
            usize::from(levels.iter().fold(0u8, |sum, &level| sum + u8::from(level == max_definition)))
        });
        let levels = Levels { bytes, count: self.definitions.len(), present: present.sum() };
        self.definitions.clear();
        self.repetitions.clear();
        let next = Vec::with_capacity(self.values.len() + self.values.len() / 8);
        Filled { levels, values: std::mem::replace(&mut self.values, next) }
    }
}

/// The values in `plain`, each as it is encoded.
pub(super) fn split(leaf: Leaf, mut plain: &[u8]) -> impl Iterator<Item = &[u8]> {
    let fixed = match leaf {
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

/// Appends `values` in Parquet's hybrid of run lengths and bit packing.
pub(super) fn write_runs<T: Copy + Eq + Into<u64>>(out: &mut Vec<u8>, values: &[T], width: u32) {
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
pub(super) fn pack<T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    match width {
        8 => out.extend(values.iter().map(|&value| value.into() as u8)),
        16 => out.extend(values.iter().flat_map(|&value| (value.into() as u16).to_le_bytes())),
        _ => return pack_bits(out, values, width),
    }
    out.resize(out.len() + values.len().wrapping_neg() % 8 * width as usize / 8, 0);
}

/// As [`pack`], for less than a byte each.
fn pack_bits<T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T], width: u32) {
    for group in values.chunks(8) {
        let bits: u64 = group.iter().rev().fold(0, |bits, &value| bits << width | value.into());
        let end = out.len() + width as usize;
        out.extend(bits.to_le_bytes());
        out.truncate(end);
    }
}
