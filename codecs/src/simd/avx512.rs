//! The back end for AVX-512.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::sync::LazyLock;

use super::avx2::Avx2;
use super::{Set, Simd};

/// Proof that the processor has AVX-512 F, BW and VBMI2, and all that [`Avx2`] needs.
#[derive(Clone, Copy)]
pub(super) struct Avx512(Avx2);

impl Avx512 {
    #[inline]
    pub(super) fn new() -> Option<Self> {
        static PRESENT: LazyLock<Option<Avx512>> = LazyLock::new(|| {
            let present = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vbmi2");
            Avx2::new().filter(|_| present).map(Avx512)
        });
        *PRESENT
    }

    #[inline(always)]
    fn splat(self, byte: u8) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_set1_epi8(byte.cast_signed()) }
    }

    /// Moves the bytes in `mask` to the start. Zen 4 and 5 make the zeroing form wait for its destination,
    /// and Zen 4 runs the form that stores in microcode.
    #[inline(always)]
    fn packed(self, vector: __m512i, mask: u64) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_mask_compress_epi8(vector, mask, vector) }
    }
}

const PLACES: [u8; 64] = {
    let mut places = [0; 64];
    let mut place = 0;
    while place < 64 {
        places[place] = place as u8;
        place += 1;
    }
    places
};

impl Simd for Avx512 {
    type Vector = __m512i;

    #[inline(always)]
    fn apart<R>(self, work: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,avx2,bmi1,bmi2,popcnt,pclmulqdq")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; 64]) -> __m512i {
        // SAFETY: `self` proves the features, and there are 64 bytes to read.
        unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) }
    }

    #[inline(always)]
    fn load_partial(self, bytes: &[u8]) -> __m512i {
        // SAFETY: `self` proves the features, and the mask admits no byte beyond the slice.
        unsafe { _mm512_maskz_loadu_epi8(!(u64::MAX << (bytes.len() % 64)), bytes.as_ptr().cast()) }
    }

    #[inline(always)]
    fn store(self, vector: __m512i, out: &mut [u8; 64]) {
        // SAFETY: `self` proves the features, and there are 64 bytes to write.
        unsafe { _mm512_storeu_si512(out.as_mut_ptr().cast(), vector) }
    }

    #[inline(always)]
    fn or(self, vector: __m512i, bits: u8) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_or_si512(vector, self.splat(bits)) }
    }

    #[inline(always)]
    fn replace(self, vector: __m512i, mask: u64, byte: u8) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_mask_mov_epi8(vector, mask, self.splat(byte)) }
    }

    #[inline(always)]
    fn eq(self, vector: __m512i, byte: u8) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_cmpeq_epi8_mask(vector, self.splat(byte)) }
    }

    #[inline(always)]
    fn between(self, vector: __m512i, low: u8, high: u8) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe {
            _mm512_cmple_epu8_mask(
                _mm512_sub_epi8(vector, self.splat(low)),
                self.splat(high.wrapping_sub(low)),
            )
        }
    }

    #[inline(always)]
    fn one_of(self, vector: __m512i, set: &Set) -> u64 {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_cmpeq_epi8_mask(_mm512_shuffle_epi8(self.load(&set.by_nibble), vector), vector) }
    }

    #[inline(always)]
    fn compress(self, vector: __m512i, mask: u64, out: &mut [u8; 64]) {
        self.store(self.packed(vector, mask), out);
    }

    #[inline(always)]
    fn positions(self, mask: u64, base: u32, out: &mut [u32; 64]) {
        let mut places = self.packed(self.load(&PLACES), mask);
        for (quarter, out) in out.as_chunks_mut::<16>().0.iter_mut().enumerate() {
            // SAFETY: `self` proves the features, and there are 16 items to write.
            unsafe {
                let wide = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(places));
                let wide = _mm512_add_epi32(wide, _mm512_set1_epi32(base.cast_signed()));
                _mm512_storeu_si512(out.as_mut_ptr().cast(), wide);
                places = _mm512_alignr_epi32::<4>(places, places);
            }
            if mask.count_ones() as usize <= 16 * (quarter + 1) {
                break;
            }
        }
    }

    #[inline(always)]
    fn tally(self, up: u64, down: u64) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe {
            let mut sums = _mm512_sub_epi8(_mm512_movm_epi8(down), _mm512_movm_epi8(up));
            sums = _mm512_add_epi8(sums, _mm512_slli_epi64::<8>(sums));
            sums = _mm512_add_epi8(sums, _mm512_slli_epi64::<16>(sums));
            sums = _mm512_add_epi8(sums, _mm512_slli_epi64::<32>(sums));
            // Each group of eight bytes then needs the totals of those before it.
            let lasts = _mm512_set4_epi64(
                0x0f0f_0f0f_0f0f_0f0f,
                0x0707_0707_0707_0707,
                0x0f0f_0f0f_0f0f_0f0f,
                0x0707_0707_0707_0707,
            );
            let zero = _mm512_setzero_si512();
            let mut before = _mm512_alignr_epi64::<7>(_mm512_shuffle_epi8(sums, lasts), self.splat(64));
            before = _mm512_add_epi8(before, _mm512_alignr_epi64::<7>(before, zero));
            before = _mm512_add_epi8(before, _mm512_alignr_epi64::<6>(before, zero));
            before = _mm512_add_epi8(before, _mm512_alignr_epi64::<4>(before, zero));
            _mm512_add_epi8(sums, before)
        }
    }

    #[inline(always)]
    fn deposit(self, bits: u64, mask: u64) -> u64 {
        self.0.deposit(bits, mask)
    }

    #[inline(always)]
    fn prefix_xor(self, mask: u64) -> u64 {
        self.0.prefix_xor(mask)
    }
}
