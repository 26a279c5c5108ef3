//! Finding where a value ends, sixteen bytes at a time. No function returns an index past both its
//! starting point and the end of the bytes.

use wide::u8x16;

use crate::json::scanner::Strings;
use crate::simd::prefix_xor;

/// The index of the first byte from `at` on that is not whitespace.
#[inline]
pub fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(|&byte| byte <= b' ') {
        at += 1;
    }
    at
}

/// The index after the value that starts at `at`.
#[inline]
pub fn skip_value(bytes: &[u8], mut at: usize) -> usize {
    match bytes.get(at) {
        Some(b'"') => skip_string(bytes, at),
        Some(b'{' | b'[') => skip_container(bytes, at),
        _ => {
            while bytes.get(at).is_some_and(|byte| !matches!(byte, b',' | b']' | b'}' | ..=b' ')) {
                at += 1;
            }
            at
        }
    }
}

/// The index after the string whose opening quote is at `at`.
#[inline]
pub fn skip_string(bytes: &[u8], mut at: usize) -> usize {
    at += 1;
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let lanes = u8x16::from_array(*chunk);
        let (quotes, backslashes) = (equal_to(lanes, b'"'), equal_to(lanes, b'\\'));
        if quotes.trailing_zeros() < backslashes.trailing_zeros() {
            return at + quotes.trailing_zeros() as usize + 1;
        }
        at += if backslashes == 0 { 16 } else { backslashes.trailing_zeros() as usize + 2 };
    }
    while let Some(&byte) = bytes.get(at) {
        if byte == b'"' {
            return at + 1;
        }
        at += if byte == b'\\' { 2 } else { 1 };
    }
    bytes.len()
}

/// The index after the array or object that opens at `at`.
fn skip_container(bytes: &[u8], mut at: usize) -> usize {
    let (mut depth, mut strings) = (0usize, Strings::default());
    while let Some(rest) = bytes.get(at..).filter(|rest| !rest.is_empty()) {
        let Masks { quotes, backslashes, opens, closes } = match rest.first_chunk() {
            Some(block) => Masks::of(block),
            None => {
                let mut padded = [0; 64];
                padded[..rest.len()].copy_from_slice(rest);
                Masks::of(&padded)
            }
        };
        let quotes = quotes & !strings.escapes(backslashes, 64);
        let mut brackets = (opens | closes) & prefix_xor(strings.turns(quotes));
        while brackets != 0 {
            let index = brackets.trailing_zeros();
            depth = (depth + 2 * (opens >> index & 1) as usize).saturating_sub(1);
            if depth == 0 {
                return at + index as usize + 1;
            }
            brackets &= brackets - 1;
        }
        at += 64;
    }
    bytes.len()
}

/// One bit for each of 64 bytes.
#[derive(Default)]
struct Masks {
    quotes: u64,
    backslashes: u64,
    opens: u64,
    closes: u64,
}

impl Masks {
    #[inline]
    fn of(block: &[u8; 64]) -> Self {
        let mut masks = Self::default();
        for (index, chunk) in block.as_chunks().0.iter().enumerate() {
            let lanes = u8x16::from_array(*chunk);
            // Square and curly brackets differ in this bit alone.
            let folded = lanes | u8x16::splat(0x20);
            masks.quotes |= u64::from(equal_to(lanes, b'"')) << (16 * index);
            masks.backslashes |= u64::from(equal_to(lanes, b'\\')) << (16 * index);
            masks.opens |= u64::from(equal_to(folded, b'{')) << (16 * index);
            masks.closes |= u64::from(equal_to(folded, b'}')) << (16 * index);
        }
        masks
    }
}

/// The index of the first byte that a JSON string must escape, or the length.
#[inline]
pub(crate) fn skip_plain(bytes: &[u8]) -> usize {
    skip_until(bytes, |lanes| {
        equal_to(lanes, b'"') | equal_to(lanes, b'\\') | equal_to(lanes & u8x16::splat(0xe0), 0)
    })
}

/// The index of the first CR, LF or `stop`, or the length. On short runs it beats a call to `memchr`.
#[inline]
pub(crate) fn skip_to_break(bytes: &[u8], stop: u8) -> usize {
    skip_until(bytes, |lanes| equal_to(lanes, stop) | line_breaks(lanes))
}

/// As [`skip_to_break`] with a quote as the stop, but it may pass pairs of quotes, and says whether it did.
#[inline]
pub(crate) fn skip_pairs(bytes: &[u8]) -> (usize, bool) {
    let (mut at, mut has_pairs) = (0, false);
    while let Some(block) = bytes[at..].first_chunk::<64>() {
        let (mut quotes, mut breaks) = (0, 0);
        for (index, chunk) in block.as_chunks().0.iter().enumerate() {
            let lanes = u8x16::from_array(*chunk);
            quotes |= u64::from(equal_to(lanes, b'"')) << (16 * index);
            breaks |= u64::from(line_breaks(lanes)) << (16 * index);
        }
        let firsts = quotes & !Strings::default().escapes(quotes, 64);
        let len = (firsts & !(quotes >> 1) | breaks).trailing_zeros();
        has_pairs |= firsts.trailing_zeros() < len;
        at += len as usize;
        if len < 64 {
            return (at, has_pairs);
        }
    }
    (at + skip_to_break(&bytes[at..], b'"'), has_pairs)
}

/// The index of the first byte that `test` finds, or the length. It gives a bit for each of sixteen bytes.
#[inline(always)]
pub(crate) fn skip_until(bytes: &[u8], test: impl Fn(u8x16) -> u32) -> usize {
    /// Tests the first and the last `N` bytes, which overlap.
    #[inline(always)]
    fn ends<const N: usize>(bytes: &[u8], test: impl Fn(u8x16) -> u32) -> u32 {
        let (mut lanes, last) = ([0; 16], bytes.len() - N);
        lanes[..N].copy_from_slice(&bytes[..N]);
        lanes[8..][..N].copy_from_slice(&bytes[last..]);
        let (found, half) = (test(u8x16::from_array(lanes)), (1 << N) - 1);
        found & half | (found >> 8 & half) << last
    }
    let (chunks, tail) = bytes.as_chunks();
    for (index, chunk) in chunks.iter().enumerate() {
        let found = test(u8x16::from_array(*chunk));
        if found != 0 {
            return 16 * index + found.trailing_zeros() as usize;
        }
    }
    let found = match (bytes.last_chunk(), tail.len()) {
        (Some(last), len) => test(u8x16::from_array(*last)) >> (16 - len),
        (None, 8..) => ends::<8>(tail, test),
        (None, 4..) => ends::<4>(tail, test),
        (None, 2..) => ends::<2>(tail, test),
        (None, 1) => ends::<1>(tail, test),
        (None, 0) => 0,
    };
    16 * chunks.len() + (found | 1 << tail.len()).trailing_zeros() as usize
}

#[inline]
fn line_breaks(lanes: u8x16) -> u32 {
    equal_to(lanes, b'\n') | equal_to(lanes, b'\r')
}

/// A bit for each lane that holds `byte`.
#[inline]
pub(crate) fn equal_to(lanes: u8x16, byte: u8) -> u32 {
    lanes.simd_eq(u8x16::splat(byte)).to_bitmask()
}
