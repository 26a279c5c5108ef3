//! The check of each token against those before it.
//!
//! Once the brackets match, whether a token may stand where it does depends only on its container and on the
//! two tokens before it. `mask << 1` is the tokens that follow one in `mask`.

use super::nesting::{NONE, OBJECT};
use super::{BOUNDARY, FOLD, HISTORY, STRIDE, Scratch, own};
use crate::simd::{Simd, window};

/// What the grammar found in a batch.
#[derive(Default)]
pub(super) struct Checked {
    pub(super) errors: u64,
    /// How many boundaries there are, or in an array, commas between its elements.
    pub(super) separators: usize,
    /// Not zero if one boundary follows another.
    pub(super) blank_lines: u64,
}

/// Checks the tokens before `end`. With `ELEMENTS` they are the inside of an array, and this fills `outermost`.
#[inline(always)]
pub(super) fn check<S: Simd, const ELEMENTS: bool>(simd: S, end: usize, scratch: &mut Scratch) -> Checked {
    let mut checked = Checked::default();
    let outer_commas = if ELEMENTS { u64::MAX } else { 0 };
    scratch.outermost[0] = u8::from(scratch.contexts[0] == NONE) << 7;
    let (mut at, mut brackets_before) = (0, 0);
    while at + HISTORY < end {
        let own = own(at, end);
        let tokens = simd.load(window(&scratch.tokens, at));
        let openers = simd.eq(simd.or(tokens, FOLD), b'{');
        let closers = simd.eq(simd.or(tokens, FOLD), b'}');

        let brackets = (openers | closers) & own;
        let contexts = simd.load(window(&scratch.contexts, brackets_before));
        brackets_before += brackets.count_ones() as usize;
        let in_object = simd.spread(simd.eq(simd.or(contexts, !OBJECT), u8::MAX), brackets);
        let outer_contexts = simd.eq(contexts, NONE);
        let outermost = simd.spread(outer_contexts, brackets);
        if ELEMENTS {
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

        // Strings, words and opening brackets.
        let values = !(closers | colons | commas | boundaries);
        let after_value = (values & !(keys | openers) | closers) << 1;
        let blank_lines = boundaries & boundaries << 1;

        let allowed = keys
            | colons & keys << 1
            | values & value_due
            | (closers | commas & (!outermost | outer_commas) | boundaries & outermost) & after_value
            | closers & openers << 1
            | blank_lines;
        checked.errors |= own & !allowed;
        let separators = if ELEMENTS { commas & outermost } else { boundaries };
        checked.separators += (own & separators).count_ones() as usize;
        checked.blank_lines |= own & blank_lines;
        at += STRIDE;
    }
    checked
}
