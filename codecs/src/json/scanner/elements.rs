//! The copy of an array's elements as rows.

use bytes::BytesMut;

use super::{BLOCKS, Scratch};
use crate::simd::{LINE_BREAKS, Simd, first, window_mut};

/// Appends the batch `bytes` to `out` with a newline for each comma between elements, and returns the offset
/// just after the last such comma. If it is `SPACED`, this drops the whitespace between elements, and the line
/// breaks and indentation within them.
#[inline(always)]
pub(super) fn copy<S: Simd, const SPACED: bool>(
    simd: S,
    bytes: &[u8],
    scratch: &Scratch,
    indenting: &mut bool,
    out: &mut BytesMut,
) -> Option<usize> {
    let start = out.len();
    out.resize(start + bytes.len() + 64, 0);
    let mut copier = Copier::<SPACED> {
        scratch,
        out: &mut out[start..],
        written: 0,
        bit: 7,
        indenting: (SPACED && *indenting).into(),
    };
    let (whole, rest) = bytes.as_chunks();
    let mut commas = [0; BLOCKS];
    for (index, block) in whole.iter().take(BLOCKS).enumerate() {
        commas[index] = copier.block(simd, simd.load(block), 64, index);
    }
    if !rest.is_empty() {
        commas[whole.len()] = copier.block(simd, simd.load_partial(rest), rest.len(), whole.len());
    }
    *indenting = copier.indenting != 0;
    let len = start + copier.written;
    out.truncate(len);

    let last = commas[..bytes.len().div_ceil(64)].iter().rposition(|&commas| commas != 0)?;
    Some(64 * last + 64 - commas[last].leading_zeros() as usize)
}

struct Copier<'a, const SPACED: bool> {
    scratch: &'a Scratch,
    out: &'a mut [u8],
    written: usize,
    /// The bit of `outermost` for the state at the start of the next block.
    bit: usize,
    indenting: u64,
}

impl<const SPACED: bool> Copier<'_, SPACED> {
    /// Copies a block of `len` bytes, and returns its commas between elements.
    #[inline(always)]
    fn block<S: Simd>(&mut self, simd: S, vector: S::Vector, len: usize, index: usize) -> u64 {
        let tokens = self.scratch.kept[index];
        let mut states = [0; 16];
        states.copy_from_slice(&self.scratch.outermost[self.bit / 8..][..16]);
        let states = (u128::from_le_bytes(states) >> (self.bit % 8)) as u64;
        self.bit += tokens.count_ones() as usize;

        let outermost = if SPACED { simd.spread(states, tokens) } else { simd.deposit(states, tokens) };
        let commas = simd.eq(vector, b',') & tokens & outermost;
        let rows = simd.replace(vector, commas, b'\n');
        let out = window_mut(self.out, self.written);
        if SPACED {
            let blanks = self.scratch.blanks[index] & first(len);
            let breaks = (simd.one_of(vector, &LINE_BREAKS) | self.indenting) & blanks;
            let indentation = (blanks.wrapping_add(breaks) ^ blanks | breaks) & blanks;
            self.indenting = indentation >> (len - 1);
            let kept = !(indentation | blanks & outermost) & first(len);
            simd.compress(rows, kept, out);
            self.written += kept.count_ones() as usize;
        } else {
            simd.store(rows, out);
            self.written += len;
        }
        commas
    }
}
