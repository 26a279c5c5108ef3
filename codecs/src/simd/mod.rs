//! Operations on 64 bytes at a time, and the choice of instruction set at run time.
//!
//! An algorithm is written once, as a [`Kernel`] over [`Simd`]. All that it calls must be `#[inline(always)]`,
//! closures too, to be compiled with the instructions of the back end that runs it. A *mask* has one bit
//! for each of the 64 bytes, the lowest for the first.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

use std::sync::LazyLock;

/// Evaluates an expression through [`Simd::apart`].
macro_rules! apart {
    ($simd:expr, $work:expr) => {
        $simd.apart(
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use apart;

/// An instruction set that the scanner can run on. All give the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    /// The 128-bit vectors that every processor of the target has, such as NEON or SSE2.
    Portable,
    /// AVX2 with BMI2: x86-64 since Haswell and Zen.
    Avx2,
    /// AVX-512 with VBMI2: x86-64 since Ice Lake and Zen 4.
    Avx512,
}

impl Backend {
    const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    /// The fastest that this processor has. `FLUMEN_SIMD=avx512|avx2|portable` caps it.
    pub fn detect() -> Self {
        static CHOICE: LazyLock<Backend> = LazyLock::new(|| {
            let cap = std::env::var("FLUMEN_SIMD").unwrap_or_default();
            let cap = Backend::ALL.into_iter().find(|backend| backend.name() == cap);
            cap.map_or(Backend::best(), |cap| cap.min(Backend::best()))
        });
        *CHOICE
    }

    /// All that this processor has, slowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&backend| backend <= Self::best())
    }

    /// Its name in `FLUMEN_SIMD`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if avx2::Avx2::new().is_some() {
            return if avx512::Avx512::new().is_some() { Self::Avx512 } else { Self::Avx2 };
        }
        Self::Portable
    }

    /// Runs `kernel` on this back end or, if the processor lacks it, on the best one that it has.
    #[inline]
    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[cfg(target_arch = "x86_64")]
        {
            if let (Self::Avx512, Some(simd)) = (self, avx512::Avx512::new()) {
                return apart!(simd, kernel.run(simd));
            }
            if let (Self::Avx512 | Self::Avx2, Some(simd)) = (self, avx2::Avx2::new()) {
                return apart!(simd, kernel.run(simd));
            }
        }
        apart!(portable::Portable, kernel.run(portable::Portable))
    }
}

/// An algorithm that runs on any back end.
pub(crate) trait Kernel {
    type Output;

    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// A back end. Holding one proves that the processor has its instructions.
pub(crate) trait Simd: Copy {
    /// 64 bytes.
    type Vector: Copy;

    /// Compiles `work` as a function of its own, with this back end's instructions. A loop then has all the
    /// registers to itself.
    fn apart<R>(self, work: impl FnOnce() -> R) -> R;

    fn load(self, bytes: &[u8; 64]) -> Self::Vector;

    /// Loads fewer than 64 bytes, and zeros after them.
    #[inline(always)]
    fn load_partial(self, bytes: &[u8]) -> Self::Vector {
        let mut padded = [0; 64];
        padded[..bytes.len()].copy_from_slice(bytes);
        self.load(&padded)
    }

    /// Loads the first 64 bytes, or all there are and zeros after them.
    #[inline(always)]
    fn load_start(self, bytes: &[u8]) -> Self::Vector {
        match bytes.first_chunk() {
            Some(block) => self.load(block),
            None => self.load_partial(bytes),
        }
    }

    fn store(self, vector: Self::Vector, out: &mut [u8; 64]);

    /// Sets `bits` in every byte.
    fn or(self, vector: Self::Vector, bits: u8) -> Self::Vector;

    /// Puts `byte` where `mask` says.
    fn replace(self, vector: Self::Vector, mask: u64, byte: u8) -> Self::Vector;

    fn eq(self, vector: Self::Vector, byte: u8) -> u64;

    /// The bytes from `low` up to `high`, going on from 255 to 0 if need be. They are not all 256.
    fn between(self, vector: Self::Vector, low: u8, high: u8) -> u64;

    fn one_of(self, vector: Self::Vector, set: &Set) -> u64;

    /// Writes the bytes in `mask` to the start of `out`, and anything after them.
    fn compress(self, vector: Self::Vector, mask: u64, out: &mut [u8; 64]);

    /// Writes `base` plus the place of each bit of `mask` to the start of `out`, and anything after them.
    fn positions(self, mask: u64, base: u32, out: &mut [u32; 64]);

    /// Moves the low bits of `bits`, in order, to the places that `mask` has set.
    fn deposit(self, bits: u64, mask: u64) -> u64;

    /// As [`prefix_xor`], and quicker for one mask alone.
    #[inline(always)]
    fn prefix_xor(self, mask: u64) -> u64 {
        prefix_xor(mask)
    }

    /// For each byte, 64, plus the bits of `up` and less those of `down`, from the lowest to its own.
    #[inline(always)]
    fn tally(self, up: u64, down: u64) -> Self::Vector {
        const ONES: u64 = 0x0101_0101_0101_0101;
        /// For each mask of eight bytes, how many of its bits lie at or below each.
        static COUNTS: [u64; 256] = {
            let (mut counts, mut mask) = ([0; 256], 1_usize);
            while mask < 256 {
                counts[mask] = counts[mask & (mask - 1)] + (ONES << (8 * mask.trailing_zeros()));
                mask += 1;
            }
            counts
        };
        let (mut bytes, mut base) = ([0; 64], 64);
        for (group, bytes) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
            let (up, down) = (usize::from(up.to_le_bytes()[group]), usize::from(down.to_le_bytes()[group]));
            let sums = base * ONES + COUNTS[up] - COUNTS[down];
            (*bytes, base) = (sums.to_le_bytes(), sums >> 56);
        }
        self.load(&bytes)
    }

    /// The state that each byte meets, if it starts as the lowest bit of `states` and becomes the next bit
    /// after each of `changes`.
    #[inline(always)]
    fn spread(self, states: u64, changes: u64) -> u64 {
        (!changes).wrapping_add(self.deposit(states, changes << 1 | 1)) ^ !changes
    }
}

/// A few ASCII bytes whose low four bits all differ, so that one table look-up finds them all.
pub(crate) struct Set {
    members: &'static [u8],
    #[cfg(target_arch = "x86_64")]
    by_nibble: [u8; 64],
}

impl Set {
    pub(crate) const fn new(members: &'static [u8]) -> Self {
        let mut by_nibble = [0xff; 64];
        let mut at = 0;
        while at < 4 * members.len() {
            let slot = at % 4 * 16 + members[at / 4] as usize % 16;
            assert!(members[at / 4].is_ascii() && by_nibble[slot] == 0xff);
            by_nibble[slot] = members[at / 4];
            at += 1;
        }
        Self {
            members,
            #[cfg(target_arch = "x86_64")]
            by_nibble,
        }
    }
}

/// CR and LF.
pub(crate) const LINE_BREAKS: Set = Set::new(b"\r\n");

/// The mask of the first `len` bytes, for `len` in `1..=64`.
#[inline(always)]
pub(crate) fn first(len: usize) -> u64 {
    u64::MAX >> (64 - len)
}

/// Makes each bit the parity of itself and all below it. A loop of these compiles to vector instructions.
#[inline(always)]
pub(crate) fn prefix_xor(mask: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(mask, |mask, shift| mask ^ mask << shift)
}

/// The 64 items from `at` on.
#[inline(always)]
pub(crate) fn window<T>(items: &[T], at: usize) -> &[T; 64] {
    assert!(items.len() >= 64 && at <= items.len() - 64, "buffers have 64 items to spare");
    items[at..].first_chunk().expect("just checked")
}

/// The 64 items from `at` on, to write to.
#[inline(always)]
pub(crate) fn window_mut<T>(items: &mut [T], at: usize) -> &mut [T; 64] {
    assert!(items.len() >= 64 && at <= items.len() - 64, "buffers have 64 items to spare");
    items[at..].first_chunk_mut().expect("just checked")
}

/// The bits of `bitmap` from bit `at` on: at least 57, and then zeros.
#[inline(always)]
pub(crate) fn bits_from(bitmap: &[u8], at: usize) -> u64 {
    let bytes = bitmap[at / 8..at / 8 + 8].first_chunk().expect("eight bytes were taken");
    u64::from_le_bytes(*bytes) >> (at % 8)
}

/// The places of the bits that are set in a mask, lowest first.
pub(crate) struct Bits(pub(crate) u64);

impl Iterator for Bits {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let place = std::num::NonZero::new(self.0)?.trailing_zeros();
        self.0 &= self.0 - 1;
        Some(place as usize)
    }
}
