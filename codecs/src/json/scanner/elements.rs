//! The copy of an array's elements as rows.

use bytes::BytesMut;

use super::lexer::{Block, each_block};
use super::{BLOCKS, Scratch, WHITESPACE};
use crate::simd::{LINE_BREAKS, Simd, first, window_mut};

/// Fills `outermost_bytes` for an outline of `len` bytes.
#[inline(always)]
pub(super) fn place_outermost<S: Simd>(simd: S, len: usize, scratch: &mut Scratch) {
    let mut bit = 7;
    for (&tokens, out) in
        scratch.kept[..len.div_ceil(64)].iter().zip(scratch.outermost_bytes.as_chunks_mut().0)
    {
        *out = simd.spread(mask_at(&scratch.outermost, bit), tokens).to_le_bytes();
        bit += tokens.count_ones() as usize;
    }
}

/// Appends the batch `bytes` to `out` with a newline for each comma between elements, and returns the offset
/// just after the last such comma. If it is `SPACED`, this drops the whitespace between elements, and the line
/// breaks and indentation within them.
#[inline(always)]
pub(super) fn copy<S: Simd, const SPACED: bool>(
    simd: S,
    bytes: &[u8],
    scratch: &Scratch,
    is_indenting: &mut bool,
    out: &mut BytesMut,
) -> Option<usize> {
    let start = out.len();
    out.resize(start + bytes.len() + 64, 0);
    let room = &mut out[start..];
    let (mut written, mut bit, mut indenting) = (0, 0, u64::from(SPACED && *is_indenting));
    let mut last = (0, 0);
    each_block(
        simd,
        bytes,
        #[inline(always)]
        |Block { vector, len, index, .. }| {
            let outside = scratch.outside[index % BLOCKS] & first(len);
            let outermost = simd.deposit(mask_at(&scratch.outermost_bytes, bit), outside);
            bit += outside.count_ones() as usize;
            let commas = simd.eq(vector, b',') & outermost;
            last = std::hint::select_unpredictable(commas == 0, last, (index, commas));
            let rows = simd.replace(vector, commas, b'\n');
            if SPACED {
                let blanks = simd.one_of(vector, &WHITESPACE) & outside;
                let breaks = (simd.one_of(vector, &LINE_BREAKS) | indenting) & blanks;
                let indentation = (blanks.wrapping_add(breaks) ^ blanks | breaks) & blanks;
                indenting = indentation >> (len - 1);
                let kept = !(indentation | blanks & outermost) & first(len);
                simd.compress(rows, kept, window_mut(room, written));
                written += kept.count_ones() as usize;
            } else {
                simd.store(rows, window_mut(room, written));
                written += len;
            }
        },
    );
    *is_indenting = indenting != 0;
    out.truncate(start + written);
    let (index, commas) = last;
    (commas != 0).then(|| 64 * index + 64 - commas.leading_zeros() as usize)
}

/// The 64 bits of `bitmap` from bit `at` on.
#[inline(always)]
fn mask_at(bitmap: &[u8], at: usize) -> u64 {
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&bitmap[at / 8..at / 8 + 16]);
    (u128::from_le_bytes(bytes) >> (at % 8)) as u64
}
