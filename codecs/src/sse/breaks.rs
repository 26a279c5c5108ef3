//! The search for line breaks.

use crate::simd::{Kernel, LINE_BREAKS, Simd, window_mut};

/// Finds every CR and LF in `bytes`, which are fewer than 65,536.
pub(super) struct Breaks<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) offsets: &'a mut Vec<u16>,
}

impl<'a> Kernel for Breaks<'a> {
    type Output = &'a [u16];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> &'a [u16] {
        let Self { bytes, offsets } = self;
        if offsets.len() < bytes.len() + 64 {
            offsets.resize(bytes.len() + 64, 0);
        }
        let mut count = 0;
        for (index, block) in bytes.chunks(64).enumerate() {
            let vector = simd.load_start(block);
            let mut breaks = simd.one_of(vector, &LINE_BREAKS);
            let out = window_mut(offsets, count);
            count += breaks.count_ones() as usize;
            // Writing a few too many is cheaper than a loop whose length cannot be foreseen.
            for group in out.as_chunks_mut::<4>().0 {
                for offset in group {
                    *offset = (64 * index + breaks.trailing_zeros() as usize) as u16;
                    breaks &= breaks.wrapping_sub(1);
                }
                if breaks == 0 {
                    break;
                }
            }
        }
        &offsets[..count]
    }
}
