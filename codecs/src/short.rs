//! Copying, searching and comparing bytes that are usually few, with no call and hardly a branch on their number.

use std::ops::Range;

use wide::u8x16;

/// The room that [`put`] needs after a piece.
pub const SLACK: usize = 32;

/// Where `piece`, which must be a part of `source`, lies in it.
#[inline(always)]
pub fn place(source: &[u8], piece: &[u8]) -> Range<usize> {
    let start = piece.as_ptr().addr() - source.as_ptr().addr();
    start..start + piece.len()
}

/// Appends `source[range]`. A short piece is copied with what follows it, and then cut.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, source: &[u8], range: Range<usize>) {
    match source[range.start..].first_chunk::<32>() {
        Some(padded) if range.len() <= padded.len() => {
            let len = out.len() + range.len();
            out.extend_from_slice(padded);
            out.truncate(len);
        }
        _ => out.extend_from_slice(&source[range]),
    }
}

/// Writes `source[range]` to `out` from `at` on, and returns where it ends. Up to [`SLACK`] bytes after that are
/// spoilt. Unlike [`append`], it lets the length stay in a register from one piece to the next.
#[inline(always)]
pub fn put(out: &mut [u8], at: usize, source: &[u8], range: Range<usize>) -> usize {
    let len = range.end - range.start;
    match source.get(range.start..range.start + SLACK) {
        Some(padded) if len <= SLACK => out[at..at + SLACK].copy_from_slice(padded),
        _ => out[at..at + len].copy_from_slice(&source[range]),
    }
    at + len
}

/// Whether `source[range]` holds either byte. A short piece is searched with what follows it, in one step.
#[inline(always)]
pub fn contains(source: &[u8], range: Range<usize>, one: u8, other: u8) -> bool {
    match source[range.start..].first_chunk::<32>() {
        Some(padded) if range.len() <= padded.len() => {
            let mut found = 0;
            for (half, &lanes) in padded.as_chunks().0.iter().enumerate() {
                let lanes = u8x16::from_array(lanes);
                let either = lanes.simd_eq(u8x16::splat(one)) | lanes.simd_eq(u8x16::splat(other));
                found |= either.to_bitmask() << (16 * half);
            }
            (found.trailing_zeros() as usize) < range.len()
        }
        _ => memchr::memchr2(one, other, &source[range]).is_some(),
    }
}

/// Whether `a == b`. Short ones are compared by their two ends, which overlap.
#[inline(always)]
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        let last = a.len() - N;
        (a[..N] == b[..N]) & (a[last..][..N] == b[last..][..N])
    }
    a.len() == b.len()
        && match a.len() {
            // `memcmp` can take hundreds of cycles on the unmapped address of an empty slice.
            0 => true,
            1 => a[0] == b[0],
            2..4 => ends::<2>(a, b),
            4..8 => ends::<4>(a, b),
            8..16 => ends::<8>(a, b),
            16..=32 => ends::<16>(a, b),
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_agrees_with_the_plain_way() {
        let source: Vec<u8> = (0..80).collect();
        for range in (0..80).flat_map(|start| (start..=80).map(move |end| start..end)) {
            let (piece, mut copy) = (&source[range.clone()], Vec::new());
            append(&mut copy, &source, place(&source, piece));
            assert!(copy == piece && equal(&copy, piece));
            let mut out = [0; 81 + SLACK];
            let end = put(&mut out, 1, &source, range.clone());
            assert_eq!(out[1..end], *piece);
            assert_eq!(contains(&source, range.clone(), 30, 70), range.contains(&30) || range.contains(&70));
            for at in 0..copy.len() {
                copy[at] ^= 1;
                assert!(!equal(&copy, piece) && !equal(&piece[..at], piece));
                copy[at] ^= 1;
            }
        }
    }
}
