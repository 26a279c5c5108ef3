//! The first pass: finds the strings, checks their escapes, and keeps the bytes outside them.

use super::{BLOCKS, FOLD, Scratch, Strings};
use crate::simd::{Set, Simd, first, prefix_xor, window_mut};

/// What may follow a backslash, but for `u`, and for `b` and `r`, which cannot share a set with the quote.
const ESCAPES: Set = Set::new(b"\"\\/fnt");

/// What a block must know from the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lexer {
    pub(super) strings: Strings,
    /// The next bytes that must be hexadecimal digits.
    pub(super) hex: u64,
}

/// What the lexer found in a batch.
#[derive(Default)]
pub(super) struct Lexed {
    pub(super) errors: u64,
    /// How many bytes the outline has.
    pub(super) len: usize,
    /// How many blocks are listed in `unusual`.
    pub(super) unusual: usize,
}

/// Up to 64 bytes of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Block<S: Simd> {
    pub(crate) simd: S,
    pub(crate) vector: S::Vector,
    /// How many of its bytes are input. The rest are zero.
    pub(crate) len: usize,
    /// Its place in the batch.
    pub(crate) index: usize,
}

/// Calls `visit`, which must be `#[inline(always)]`, with each block of at most a batch of `bytes`.
#[inline(always)]
pub(crate) fn each_block<S: Simd>(simd: S, bytes: &[u8], mut visit: impl FnMut(Block<S>)) {
    let (whole, rest) = bytes[..bytes.len().min(64 * BLOCKS)].as_chunks();
    for (index, bytes) in whole.iter().enumerate() {
        visit(Block { simd, vector: simd.load(bytes), len: 64, index });
    }
    if !rest.is_empty() {
        visit(Block { simd, vector: simd.load_partial(rest), len: rest.len(), index: whole.len() });
    }
}

impl Lexer {
    /// Fills `outside`, `unusual` and `outline`. As one loop, this would wait for a long chain of results in each block.
    #[inline(always)]
    pub(super) fn outline<S: Simd>(&mut self, simd: S, bytes: &[u8], scratch: &mut Scratch) -> Lexed {
        let (mut lexer, mut lexed) = (*self, Lexed::default());
        let Scratch { outside, suspects, unusual, outline, .. } = scratch;
        each_block(
            simd,
            bytes,
            #[inline(always)]
            |block| {
                outside[block.index % BLOCKS] = lexer.turns(block, &mut lexed.errors);
                suspects[block.index % BLOCKS] = simd.between(block.vector, 0x80, 0x1f) & first(block.len);
            },
        );
        *self = lexer;

        let (blocks, mut any) = (bytes.len().div_ceil(64), 0);
        for (outside, suspects) in outside[..blocks].iter_mut().zip(&mut *suspects) {
            *outside = prefix_xor(*outside);
            *suspects &= !*outside;
            any |= *suspects;
        }
        if any != 0 {
            for (index, &suspects) in suspects[..blocks].iter().enumerate() {
                unusual[lexed.unusual % 256] = index as u8;
                lexed.unusual += usize::from(suspects != 0);
            }
        }

        each_block(
            simd,
            bytes,
            #[inline(always)]
            |Block { vector, len, index, .. }| {
                let outside = &mut outside[index % BLOCKS];
                if len < 64 {
                    *outside &= first(len);
                }
                let kept = *outside;
                simd.compress(vector, kept, window_mut(outline, lexed.len));
                lexed.len += kept.count_ones() as usize;
            },
        );
        lexed
    }

    #[inline(always)]
    fn turns<S: Simd>(&mut self, block: Block<S>, errors: &mut u64) -> u64 {
        let Block { simd, vector, len, .. } = block;
        let mut quotes = simd.eq(vector, b'"');
        let backslashes = simd.eq(vector, b'\\');
        if self.strings.has_escapes(backslashes | self.hex) {
            std::hint::cold_path();
            let escaped = self.strings.escapes(backslashes, len) & first(len);
            quotes &= !escaped;
            *errors |= self.bad_escapes(block, escaped);
        }
        self.strings.turns(quotes)
    }

    #[inline(always)]
    fn bad_escapes<S: Simd>(&mut self, block: Block<S>, escaped: u64) -> u64 {
        let Block { simd, vector, len, .. } = block;
        let unicode = escaped & simd.eq(vector, b'u');
        let plain = simd.one_of(vector, &ESCAPES) | simd.eq(vector, b'b') | simd.eq(vector, b'r');
        let hex = u128::from(unicode) << 1 | u128::from(unicode) << 2;
        let hex = hex | hex << 2 | u128::from(self.hex);
        self.hex = (hex >> len) as u64;
        let hex_digits = simd.between(vector, b'0', b'9') | simd.between(simd.or(vector, FOLD), b'a', b'f');
        escaped & !(unicode | plain) | hex as u64 & first(len) & !hex_digits
    }
}
