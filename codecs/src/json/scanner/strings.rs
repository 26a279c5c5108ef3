//! Which bytes lie in strings.

use crate::simd::Simd;

/// What a block must know about strings from the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Strings {
    /// All ones if a string is open.
    open: u64,
    /// One if the next byte is escaped.
    pub(super) escaped: u64,
}

impl Strings {
    pub(super) fn is_open(&self) -> bool {
        self.open != 0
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

    /// The bytes from each opening quote up to its closing one, given the quotes that are not escaped.
    #[inline(always)]
    pub(crate) fn inside<S: Simd>(&mut self, simd: S, quotes: u64) -> u64 {
        let inside = simd.prefix_xor(quotes) ^ self.open;
        self.open = (inside.cast_signed() >> 63).cast_unsigned();
        inside
    }
}
