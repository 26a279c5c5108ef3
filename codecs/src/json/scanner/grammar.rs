//! The check of each token against those before it.
//!
//! Once the brackets match and runs of digits are short, whether a token may stand where it does depends only
//! on its container and on the five tokens before it. So windows of 64 tokens that overlap by [`HISTORY`] are
//! checked apart from each other, and `mask << 1` is the tokens that follow one in `mask`.

use super::nesting::{NONE, OBJECT};
use super::{BOUNDARY, FOLD, HISTORY, Mode, Scratch};
use crate::simd::{Simd, first, window};

const STRIDE: usize = 64 - HISTORY;

/// What the grammar found in a batch.
#[derive(Default)]
pub(super) struct Checked {
    pub(super) errors: u64,
    /// How many boundaries there are, or in an array, commas between its elements.
    pub(super) separators: usize,
    /// Not zero if one boundary follows another.
    pub(super) blank_lines: u64,
}

/// Checks the tokens before `end`, and fills `outermost`.
#[inline(always)]
pub(super) fn check<S: Simd>(simd: S, end: usize, mode: Mode, scratch: &mut Scratch) -> Checked {
    let mut checked = Checked::default();
    let outer_commas = if mode == Mode::Elements { u64::MAX } else { 0 };
    scratch.outermost[0] = u8::from(scratch.contexts[0] == NONE) << 7;
    let (mut at, mut brackets_before) = (0, 0);
    while at + HISTORY < end {
        let own = first((end - at).min(64)) & u64::MAX << HISTORY;
        let tokens = simd.load(window(&scratch.tokens, at));
        let openers = simd.eq(simd.or(tokens, FOLD), b'{');
        let closers = simd.eq(simd.or(tokens, FOLD), b'}');

        let brackets = (openers | closers) & own;
        let contexts = simd.load(window(&scratch.contexts, brackets_before));
        brackets_before += brackets.count_ones() as usize;
        let in_object = simd.spread(simd.eq(simd.or(contexts, !OBJECT), u8::MAX), brackets);
        let outer_contexts = simd.eq(contexts, NONE);
        let outermost = simd.spread(outer_contexts, brackets);
        if mode == Mode::Elements {
            let after = outermost & !brackets | simd.deposit(outer_contexts >> 1, brackets);
            scratch.outermost[1 + at / 8..][..8].copy_from_slice(&(after >> HISTORY).to_le_bytes());
        }

        let strings = simd.eq(tokens, b'"');
        let colons = simd.eq(tokens, b':');
        let commas = simd.eq(tokens, b',');
        let boundaries = simd.eq(tokens, BOUNDARY);
        let item_due = (openers | commas | boundaries) << 1;
        let keys = strings & in_object & item_due;
        let value_due = item_due & !in_object | colons << 1;

        let small_e = simd.eq(tokens, b'e');
        let literals = literals(simd, tokens, small_e);
        let numbers = numbers(simd, tokens, small_e);
        let after_value = (strings & !keys | closers | literals.ends | numbers.ends) << 1;
        let blank_lines = boundaries & boundaries << 1;

        let allowed = keys
            | colons & keys << 1
            | (strings | openers | literals.starts | numbers.starts) & value_due
            | literals.continuations
            | numbers.continuations
            | (closers | commas & (!outermost | outer_commas) | boundaries & outermost) & after_value
            | closers & openers << 1
            | blank_lines;
        checked.errors |= own & !allowed;
        let separators = if mode == Mode::Elements { commas & outermost } else { boundaries };
        checked.separators += (own & separators).count_ones() as usize;
        checked.blank_lines |= own & blank_lines;
        at += STRIDE;
    }
    checked
}

/// The tokens of values that take several.
struct Words {
    /// Those that may come first.
    starts: u64,
    /// Those that rightly follow the token before them.
    continuations: u64,
    /// Those that may come last.
    ends: u64,
}

/// `true`, `false` and `null`.
#[inline(always)]
fn literals<S: Simd>(simd: S, tokens: S::Vector, e: u64) -> Words {
    let (t, f, n) = (simd.eq(tokens, b't'), simd.eq(tokens, b'f'), simd.eq(tokens, b'n'));
    let (u, l) = (simd.eq(tokens, b'u'), simd.eq(tokens, b'l'));
    let tr = t << 1 & simd.eq(tokens, b'r');
    let tru = tr << 1 & u;
    let fa = f << 1 & simd.eq(tokens, b'a');
    let fal = fa << 1 & l;
    let fals = fal << 1 & simd.eq(tokens, b's');
    let nu = n << 1 & u;
    let nul = nu << 1 & l;
    let ends = (tru | fals) << 1 & e | nul << 1 & l;
    Words { starts: t | f | n, continuations: tr | tru | fa | fal | fals | nu | nul | ends, ends }
}

/// Numbers, whose runs of digits are at most two long.
#[inline(always)]
fn numbers<S: Simd>(simd: S, tokens: S::Vector, small_e: u64) -> Words {
    let digits = simd.between(tokens, b'0', b'9');
    let minus = simd.eq(tokens, b'-');
    let points = simd.eq(tokens, b'.');
    let exponents = (small_e | simd.eq(tokens, b'E')) & digits << 1;
    let exponent_signs = (minus | simd.eq(tokens, b'+')) & exponents << 1;

    let in_exponent = (exponents | exponent_signs) << 1;
    let integer_starts = digits & !((digits | points) << 1 | in_exponent);
    let integers = integer_starts | integer_starts << 1 & digits;
    let exponent_digits = (in_exponent | (in_exponent & digits) << 1) & digits;
    let after_zero = (integer_starts & simd.eq(tokens, b'0')) << 1;

    let continuations = digits & ((digits | points | minus) << 1 | in_exponent) & !after_zero
        | points & integers << 1
        | exponents & !(exponent_digits << 1)
        | exponent_signs;
    Words { starts: digits | minus, continuations, ends: digits }
}
