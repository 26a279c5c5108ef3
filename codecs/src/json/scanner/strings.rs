//! Which bytes lie in strings.

use crate::simd::Simd;

/// What a block must know about strings from the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Strings {
    /// Odd if a string is open.
    quotes: u64,
    /// One if the next byte is escaped.
    pub(super) escaped: u64,
}

impl Strings {
    pub(super) fn is_open(&self) -> bool {
        self.quotes & 1 == 1
    }

    /// Whether [`escapes`](Self::escapes) has anything to do in a block with these backslashes.
    #[inline(always)]
    pub(super) fn has_escapes(&self, backslashes: u64) -> bool {
        backslashes | self.escaped != 0
    }

    /// The bytes that a backslash escapes, in a block of `len` bytes.
    #[inline(always)]
    pub(crate) fn escapes(&mut self, backslashes: u64, len: usize) -> u64 {
        const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
        // The subtraction marks every other backslash of a run, from its first, and the byte after a run of
        // odd length. The method is simdjson's.
        let unescaped = backslashes & !self.escaped;
        let marks = (unescaped << 1 | ODD).wrapping_sub(unescaped) ^ ODD;
        let escaped = marks ^ (backslashes | self.escaped);
        self.escaped = (marks & backslashes) >> (len - 1) & 1;
        escaped
    }

    /// Given the quotes of a block that are not escaped, the mask whose [`Simd::prefix_xor`] is the bytes outside
    /// strings. An opening quote counts as outside.
    #[inline(always)]
    pub(crate) fn turns(&mut self, quotes: u64) -> u64 {
        let turns = quotes << 1 | !self.quotes & 1;
        self.quotes ^= u64::from(quotes.count_ones());
        turns
    }

    /// The bytes outside strings, given the quotes that are not escaped.
    #[inline(always)]
    pub(crate) fn outside<S: Simd>(&mut self, simd: S, quotes: u64) -> u64 {
        simd.prefix_xor(self.turns(quotes))
    }
}
