//! The check of how numbers, `true`, `false` and `null` are spelt.
//!
//! With runs of digits cut short, whether a byte may stand where it does depends only on the five before it.

use super::sorter::Sorts;
use super::{HISTORY, STRIDE, Scratch, own};
use crate::simd::{Simd, window};

/// Whether the words before `end` are good, as far as they go.
#[inline(always)]
pub(super) fn check<S: Simd>(simd: S, end: usize, scratch: &Scratch) -> bool {
    let (mut at, mut errors) = (0, 0);
    while at + HISTORY < end {
        let bytes = simd.load(window(&scratch.words, at));
        let gaps = !Sorts::of(simd, bytes).words();
        let small_e = simd.eq(bytes, b'e');
        let (literals, numbers) = (literals(simd, bytes, small_e), numbers(simd, bytes, small_e));
        let allowed = (literals.starts | numbers.starts) & gaps << 1
            | literals.continuations
            | numbers.continuations
            | gaps & (literals.ends | numbers.ends | gaps) << 1;
        errors |= own(at, end) & !allowed;
        at += STRIDE;
    }
    errors == 0
}

/// The bytes of one sort of word.
struct Words {
    /// Those that may come first.
    starts: u64,
    /// Those that rightly follow the byte before them.
    continuations: u64,
    /// Those that may come last.
    ends: u64,
}

/// `true`, `false` and `null`.
#[inline(always)]
fn literals<S: Simd>(simd: S, bytes: S::Vector, e: u64) -> Words {
    let (t, f, n) = (simd.eq(bytes, b't'), simd.eq(bytes, b'f'), simd.eq(bytes, b'n'));
    let (u, l) = (simd.eq(bytes, b'u'), simd.eq(bytes, b'l'));
    let tr = t << 1 & simd.eq(bytes, b'r');
    let tru = tr << 1 & u;
    let fa = f << 1 & simd.eq(bytes, b'a');
    let fal = fa << 1 & l;
    let fals = fal << 1 & simd.eq(bytes, b's');
    let nu = n << 1 & u;
    let nul = nu << 1 & l;
    let ends = (tru | fals) << 1 & e | nul << 1 & l;
    Words { starts: t | f | n, continuations: tr | tru | fa | fal | fals | nu | nul | ends, ends }
}

/// Numbers, whose runs of digits are at most two long.
#[inline(always)]
fn numbers<S: Simd>(simd: S, bytes: S::Vector, small_e: u64) -> Words {
    let digits = simd.between(bytes, b'0', b'9');
    let minus = simd.eq(bytes, b'-');
    let points = simd.eq(bytes, b'.');
    let exponents = (small_e | simd.eq(bytes, b'E')) & digits << 1;
    let exponent_signs = (minus | simd.eq(bytes, b'+')) & exponents << 1;

    let in_exponent = (exponents | exponent_signs) << 1;
    let integer_starts = digits & !((digits | points) << 1 | in_exponent);
    let integers = integer_starts | integer_starts << 1 & digits;
    let exponent_digits = (in_exponent | (in_exponent & digits) << 1) & digits;
    let after_zero = (integer_starts & simd.eq(bytes, b'0')) << 1;

    let continuations = digits & ((digits | points | minus) << 1 | in_exponent) & !after_zero
        | points & integers << 1
        | exponents & !(exponent_digits << 1)
        | exponent_signs;
    Words { starts: digits | minus, continuations, ends: digits }
}
