//! The check of what strings hold: UTF-8, by table 3-7 of the Unicode standard, and no control character.

use std::hint::select_unpredictable;

use super::Scratch;
use crate::simd::{Simd, first};

/// What a block must know from the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Utf8 {
    /// The next bytes that must continue a character.
    continuations: u64,
    /// If the last byte narrows the range of the next, its bit in the order of [`NARROWING`].
    narrowed: u64,
}

/// The first bytes after which some continuations would make an overlong form, a surrogate, or a number past
/// U+10FFFF, with the range that is ruled out.
const NARROWING: [(u8, u8, u8); 4] =
    [(0xe0, 0x80, 0x9f), (0xed, 0xa0, 0xbf), (0xf0, 0x80, 0x8f), (0xf4, 0x90, 0xbf)];

impl Utf8 {
    /// Whether the strings in the batch `bytes` are good. Only the first `count` blocks in `unusual` need a look.
    #[inline(always)]
    pub(super) fn check<S: Simd>(&mut self, simd: S, bytes: &[u8], count: usize, scratch: &Scratch) -> bool {
        let (mut errors, mut next) = (0, 0);
        for &index in &scratch.unusual[..count] {
            let index = usize::from(index);
            errors |= select_unpredictable(index == next, 0, self.continuations);
            next = index + 1;
            let rest = &bytes[64 * index..];
            let contents = !scratch.outside[index];
            errors |= match rest.first_chunk() {
                Some(block) => self.errors(simd, simd.load(block), 64, contents),
                None => self.errors(simd, simd.load_partial(rest), rest.len(), contents),
            };
        }
        errors == 0 && (self.continuations == 0 || 64 * next >= bytes.len())
    }

    #[inline(always)]
    fn errors<S: Simd>(&mut self, simd: S, vector: S::Vector, len: usize, contents: u64) -> u64 {
        let high = simd.between(vector, 0x80, 0xff);
        let continuations = simd.between(vector, 0x80, 0xbf);
        let two = simd.between(vector, 0xc2, 0xdf);
        let three = simd.between(vector, 0xe1, 0xec);
        let mut due = u128::from(two | three) << 1 | u128::from(three) << 2 | u128::from(self.continuations);
        let mut errors = simd.between(vector, 0, 0x1f) & contents & first(len);

        let rare = high & !(continuations | two | three);
        if rare | self.narrowed != 0 {
            let (three, four) = (simd.between(vector, 0xe0, 0xef), simd.between(vector, 0xf0, 0xf4));
            due |= u128::from(three | four) << 1 | u128::from(three | four) << 2 | u128::from(four) << 3;
            errors |= rare & !(three | four);
            let narrowed = std::mem::take(&mut self.narrowed);
            for (bit, (lead, low, high)) in NARROWING.into_iter().enumerate() {
                let leads = simd.eq(vector, lead);
                errors |= (leads << 1 | narrowed >> bit & 1) & simd.between(vector, low, high);
                self.narrowed |= leads >> (len - 1) << bit;
            }
        }
        self.continuations = (due >> len) as u64;
        errors | (due as u64 ^ continuations) & first(len)
    }
}
