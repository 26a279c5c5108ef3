//! The back end for any processor.

use wide::{i8x16, u8x16, u64x2};

use super::{Bits, Set, Simd};

#[derive(Clone, Copy)]
pub(super) struct Portable;

/// How to bring some of eight bytes to the front with no shuffle: each moves down by 1, 2 and 4 places, as the
/// bits of its distance say, and no two ever meet.
#[derive(Clone, Copy)]
struct Moves {
    /// For each of the three steps, all ones where a byte arrives.
    arriving: [u64; 3],
    len: usize,
}

/// By the mask of the bytes to keep.
static MOVES: [Moves; 256] = {
    let (mut table, mut entry) = ([Moves { arriving: [0; 3], len: 0 }; 256], 0);
    while entry < 256 * 8 {
        let (mask, mut place) = (entry / 8, entry % 8);
        if mask >> place & 1 == 1 {
            let (distance, mut step) = (place - table[mask].len, 0);
            while step < 3 {
                if distance >> step & 1 == 1 {
                    place -= 1 << step;
                    table[mask].arriving[step] |= 0xff << (8 * place);
                }
                step += 1;
            }
            table[mask].len += 1;
        }
        entry += 1;
    }
    table
};

/// The mask of the bytes for which `test` gives all ones.
#[inline(always)]
fn mask(vector: [u8x16; 4], test: impl Fn(u8x16) -> u32) -> u64 {
    let [a, b, c, d] = vector;
    u64::from(test(a) | test(b) << 16) | u64::from(test(c) | test(d) << 16) << 32
}

impl Simd for Portable {
    type Vector = [u8x16; 4];

    #[inline(never)]
    fn apart<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; 64]) -> Self::Vector {
        wide::bytemuck::cast(*bytes)
    }

    #[inline(always)]
    fn store(self, vector: Self::Vector, out: &mut [u8; 64]) {
        *out = wide::bytemuck::cast(vector);
    }

    #[inline(always)]
    fn or(self, [a, b, c, d]: Self::Vector, bits: u8) -> Self::Vector {
        let bits = u8x16::splat(bits);
        [a | bits, b | bits, c | bits, d | bits]
    }

    #[inline(always)]
    fn replace(self, vector: Self::Vector, mask: u64, byte: u8) -> Self::Vector {
        let mut bytes = wide::bytemuck::cast::<_, [u8; 64]>(vector);
        for place in Bits(mask) {
            bytes[place] = byte;
        }
        self.load(&bytes)
    }

    #[inline(always)]
    fn eq(self, vector: Self::Vector, byte: u8) -> u64 {
        mask(vector, |part| part.simd_eq(u8x16::splat(byte)).to_bitmask())
    }

    #[inline(always)]
    fn between(self, vector: Self::Vector, low: u8, high: u8) -> u64 {
        // Moves `low` to the least signed byte, so that one signed comparison tests both ends.
        let shift = u8x16::splat(0x80u8.wrapping_sub(low));
        let end = i8x16::splat(high.wrapping_sub(low).wrapping_add(0x81).cast_signed());
        mask(vector, |part| wide::bytemuck::cast::<_, i8x16>(part + shift).simd_lt(end).to_bitmask())
    }

    #[inline(always)]
    fn one_of(self, vector: Self::Vector, set: &Set) -> u64 {
        mask(vector, |part| {
            let found = set.members.iter().map(|&member| part.simd_eq(u8x16::splat(member)));
            found.fold(u8x16::splat(0), |all, one| all | one).to_bitmask()
        })
    }

    #[inline(always)]
    fn compress(self, vector: Self::Vector, mask: u64, out: &mut [u8; 64]) {
        let mut len = 0;
        for (part, masks) in vector.into_iter().zip(mask.to_le_bytes().as_chunks::<2>().0) {
            let moves = masks.map(|mask| &MOVES[usize::from(mask)]);
            let mut groups = wide::bytemuck::cast::<_, u64x2>(part);
            for step in 0..3 {
                let arriving = u64x2::from_array([moves[0].arriving[step], moves[1].arriving[step]]);
                groups ^= (groups ^ groups >> (8_u32 << step)) & arriving;
            }
            for (group, moves) in groups.to_array().into_iter().zip(moves) {
                out[len.min(56)..][..8].copy_from_slice(&group.to_le_bytes());
                len += moves.len;
            }
        }
    }

    #[inline(always)]
    fn positions(self, mask: u64, base: u32, out: &mut [u32; 64]) {
        for (slot, place) in out.iter_mut().zip(Bits(mask)) {
            *slot = base + place as u32;
        }
    }

    #[inline(always)]
    fn deposit(self, mut bits: u64, mask: u64) -> u64 {
        // Stopping at the last bit that is set skips most of the work for most masks.
        bits &= u64::MAX.unbounded_shr(mask.count_zeros());
        let mut deposited = 0;
        for place in Bits(mask) {
            if bits == 0 {
                break;
            }
            deposited |= (bits & 1) << place;
            bits >>= 1;
        }
        deposited
    }
}
