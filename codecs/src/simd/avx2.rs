//! The back end for AVX2.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::sync::LazyLock;

use super::{Set, Simd};

/// Proof that the processor has AVX2, BMI1, BMI2, POPCNT and PCLMULQDQ.
#[derive(Clone, Copy)]
pub(super) struct Avx2(());

impl Avx2 {
    #[inline]
    pub(super) fn new() -> Option<Self> {
        static PRESENT: LazyLock<bool> = LazyLock::new(|| {
            is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("popcnt")
                && is_x86_feature_detected!("pclmulqdq")
        });
        PRESENT.then_some(Self(()))
    }

    /// The top bit of each byte.
    #[inline(always)]
    fn mask(self, low: __m256i, high: __m256i) -> u64 {
        // SAFETY: `self` proves the features.
        let (low, high) = unsafe { (_mm256_movemask_epi8(low), _mm256_movemask_epi8(high)) };
        u64::from(low.cast_unsigned()) | u64::from(high.cast_unsigned()) << 32
    }

    /// The places of the bits of byte `group` of `mask`, and how many bits lie in the bytes below it.
    #[inline(always)]
    fn group(self, mask: u64, group: usize) -> (__m128i, usize) {
        let places = PLACES[group % 2][usize::from((mask >> (8 * group)) as u8)];
        let before = (mask & ((1 << (8 * group)) - 1)).count_ones() as usize;
        // SAFETY: `self` proves the features.
        (unsafe { _mm_cvtsi64_si128(i64::from_le_bytes(places)) }, before)
    }
}

/// For each half of 16 bytes and each mask of its 8 bytes, the places of those bytes among the 16.
static PLACES: [[[u8; 8]; 256]; 2] = {
    let mut table = [[[0; 8]; 256]; 2];
    let mut entry = 0;
    while entry < 512 {
        let (half, mask) = (entry / 256, entry % 256);
        let (mut rest, mut count) = (mask, 0);
        while rest != 0 {
            table[half][mask][count] = (8 * half + rest.trailing_zeros() as usize) as u8;
            rest &= rest - 1;
            count += 1;
        }
        entry += 1;
    }
    table
};

impl Simd for Avx2 {
    type Vector = [__m256i; 2];

    #[inline(always)]
    fn apart<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt,pclmulqdq")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; 64]) -> Self::Vector {
        let bytes = bytes.as_ptr().cast::<__m256i>();
        // SAFETY: `self` proves the features, and both loads lie within the 64 bytes.
        unsafe { [_mm256_loadu_si256(bytes), _mm256_loadu_si256(bytes.add(1))] }
    }

    #[inline(always)]
    fn store(self, [low, high]: Self::Vector, out: &mut [u8; 64]) {
        let out = out.as_mut_ptr().cast::<__m256i>();
        // SAFETY: `self` proves the features, and both stores lie within the 64 bytes.
        unsafe {
            _mm256_storeu_si256(out, low);
            _mm256_storeu_si256(out.add(1), high);
        }
    }

    #[inline(always)]
    fn or(self, [low, high]: Self::Vector, bits: u8) -> Self::Vector {
        // SAFETY: `self` proves the features.
        unsafe {
            let bits = _mm256_set1_epi8(bits.cast_signed());
            [_mm256_or_si256(low, bits), _mm256_or_si256(high, bits)]
        }
    }

    #[inline(always)]
    fn replace(self, mut vector: Self::Vector, mask: u64, byte: u8) -> Self::Vector {
        const EACH: i64 = 0x0101_0101_0101_0101;
        for (half, part) in vector.iter_mut().enumerate() {
            // SAFETY: `self` proves the features.
            unsafe {
                let mask = _mm256_set1_epi32((mask >> (32 * half)) as i32);
                let groups = _mm256_shuffle_epi8(mask, _mm256_setr_epi64x(0, EACH, 2 * EACH, 3 * EACH));
                let own_bit = _mm256_set1_epi64x(i64::from_le_bytes([1, 2, 4, 8, 16, 32, 64, 128]));
                let chosen = _mm256_cmpeq_epi8(_mm256_and_si256(groups, own_bit), own_bit);
                *part = _mm256_blendv_epi8(*part, _mm256_set1_epi8(byte.cast_signed()), chosen);
            }
        }
        vector
    }

    #[inline(always)]
    fn eq(self, [low, high]: Self::Vector, byte: u8) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe {
            let byte = _mm256_set1_epi8(byte.cast_signed());
            self.mask(_mm256_cmpeq_epi8(low, byte), _mm256_cmpeq_epi8(high, byte))
        }
    }

    #[inline(always)]
    fn between(self, [a, b]: Self::Vector, low: u8, high: u8) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe {
            // Moves `low` to the least signed byte, so that one signed comparison tests both ends.
            let shift = _mm256_set1_epi8(0x80u8.wrapping_sub(low).cast_signed());
            let end = _mm256_set1_epi8(high.wrapping_sub(low).wrapping_add(0x81).cast_signed());
            let (a, b) = (_mm256_add_epi8(a, shift), _mm256_add_epi8(b, shift));
            self.mask(_mm256_cmpgt_epi8(end, a), _mm256_cmpgt_epi8(end, b))
        }
    }

    #[inline(always)]
    fn one_of(self, [low, high]: Self::Vector, set: &Set) -> u64 {
        let [table, _] = self.load(&set.by_nibble);
        // SAFETY: `self` proves the features.
        unsafe {
            let (a, b) = (_mm256_shuffle_epi8(table, low), _mm256_shuffle_epi8(table, high));
            self.mask(_mm256_cmpeq_epi8(a, low), _mm256_cmpeq_epi8(b, high))
        }
    }

    #[inline(always)]
    fn compress(self, vector: Self::Vector, mask: u64, out: &mut [u8; 64]) {
        // SAFETY: `self` proves the features, and any 64 bytes are four vectors of 16. No more than 56 bits
        // lie before a group, so its 8 bytes fit.
        unsafe {
            let quarters = std::mem::transmute::<Self::Vector, [__m128i; 4]>(vector);
            for group in 0..8 {
                let (places, before) = self.group(mask, group);
                let kept = _mm_shuffle_epi8(quarters[group / 2], places);
                _mm_storel_epi64(out.as_mut_ptr().add(before).cast(), kept);
            }
        }
    }

    #[inline(always)]
    fn positions(self, mask: u64, base: u32, out: &mut [u32; 64]) {
        for group in 0..8 {
            let (places, before) = self.group(mask, group);
            // SAFETY: `self` proves the features. No more than 56 bits lie before a group, so its 8 items fit.
            unsafe {
                let base = _mm256_set1_epi32((base + 16 * (group as u32 / 2)).cast_signed());
                let places = _mm256_add_epi32(_mm256_cvtepu8_epi32(places), base);
                _mm256_storeu_si256(out.as_mut_ptr().add(before).cast(), places);
            }
        }
    }

    #[inline(always)]
    fn deposit(self, bits: u64, mask: u64) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe { _pdep_u64(bits, mask) }
    }

    #[inline(always)]
    fn prefix_xor(self, mask: u64) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe {
            let product = _mm_clmulepi64_si128::<0>(_mm_cvtsi64_si128(mask.cast_signed()), _mm_set1_epi8(-1));
            _mm_cvtsi128_si64(product).cast_unsigned()
        }
    }
}
