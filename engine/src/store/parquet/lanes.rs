//! Comparing 32 bytes at once. Each answer has a bit for each byte, the lowest for the first.

use wide::u8x16;

/// Where `a` and `b` agree.
#[inline(always)]
pub(super) fn equal(a: &[u8; 32], b: &[u8; 32]) -> u32 {
    let ((a0, a1), (b0, b1)) = (halves(a), halves(b));
    a0.simd_eq(b0).to_bitmask() | a1.simd_eq(b1).to_bitmask() << 16
}

/// Where the quotes and backslashes are.
#[inline(always)]
pub(super) fn stops(bytes: &[u8; 32]) -> u32 {
    let ((low, high), quote, backslash) = (halves(bytes), u8x16::splat(b'"'), u8x16::splat(b'\\'));
    (low.simd_eq(quote) | low.simd_eq(backslash)).to_bitmask()
        | (high.simd_eq(quote) | high.simd_eq(backslash)).to_bitmask() << 16
}

#[inline(always)]
fn halves(bytes: &[u8; 32]) -> (u8x16, u8x16) {
    let halves = bytes.as_chunks().0;
    (u8x16::from_array(halves[0]), u8x16::from_array(halves[1]))
}
