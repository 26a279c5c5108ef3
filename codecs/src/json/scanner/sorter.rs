//! The second pass: sorts the outline into tokens, words and brackets.

use super::lexer::{Block, each_block};
use super::{BLOCKS, BOUNDARY, FOLD, HISTORY, Scratch, WHITESPACE};
use crate::simd::{Set, Simd, first, window_mut};

/// The brackets, once [`FOLD`] is set.
pub(super) const BRACKETS: Set = Set::new(b"{}");
const PUNCTUATION: Set = Set::new(b":,\"");

/// What a block must know from the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sorter {
    /// One if the last byte was part of a word.
    word: u64,
    /// One if it was a digit.
    digit: u64,
    /// One if the last two were.
    digit_pair: u64,
    /// One if it was whitespace between tokens.
    blank: u64,
}

/// What the sorter found in a batch.
#[derive(Default)]
pub(super) struct Sorted {
    /// Where the tokens end.
    pub(super) tokens: usize,
    /// Where the words end.
    pub(super) words: usize,
    pub(super) brackets: usize,
    pub(super) spaced: bool,
    /// Not zero if a line holds a CR, or has whitespace at either end.
    pub(super) untidy: u64,
}

/// The sorts of bytes outside strings. Any other byte is part of a word, if only of a wrong one.
pub(super) struct Sorts {
    brackets: u64,
    punctuation: u64,
    whitespace: u64,
}

impl Sorts {
    #[inline(always)]
    pub(super) fn of<S: Simd>(simd: S, vector: S::Vector) -> Self {
        Self {
            brackets: simd.one_of(simd.or(vector, FOLD), &BRACKETS),
            punctuation: simd.one_of(vector, &PUNCTUATION),
            whitespace: simd.one_of(vector, &WHITESPACE),
        }
    }

    #[inline(always)]
    pub(super) fn words(&self) -> u64 {
        !(self.brackets | self.punctuation | self.whitespace)
    }
}

impl Sorter {
    /// Fills `tokens`, `kept`, `words` and `brackets` from the first `len` bytes of the outline. With `LINES` a
    /// newline is a token, not whitespace.
    #[inline(always)]
    pub(super) fn sort<S: Simd, const LINES: bool>(
        &mut self,
        simd: S,
        len: usize,
        scratch: &mut Scratch,
    ) -> Sorted {
        let (mut sorter, mut sorted) =
            (*self, Sorted { tokens: HISTORY, words: HISTORY, ..Sorted::default() });
        let Scratch { outline, tokens, kept, words, brackets, .. } = scratch;
        each_block(
            simd,
            &outline[..len],
            #[inline(always)]
            |block| {
                let Block { vector, len, index, .. } = block;
                let sorts = Sorts::of(simd, vector);
                let newlines = if LINES { simd.eq(vector, b'\n') } else { 0 };
                let blanks = sorts.whitespace & !newlines;
                if blanks | sorter.blank != 0 {
                    sorted.spaced = true;
                    if LINES {
                        sorted.untidy |= sorter.untidy(block, blanks, newlines, tokens[sorted.tokens - 1]);
                    }
                    sorter.blank = blanks >> (len - 1);
                }

                let in_word = sorts.words() & first(len);
                let after_word = (in_word << 1) + sorter.word;
                sorter.word = in_word >> (len - 1);
                let starts = !(in_word & after_word | blanks) & first(len);
                simd.compress(vector, starts, window_mut(tokens, sorted.tokens));
                sorted.tokens += starts.count_ones() as usize;
                if !LINES {
                    kept[index % BLOCKS] = starts;
                }

                let spelling = (in_word | after_word) & !sorter.long_digits(block) & first(len);
                simd.compress(vector, spelling, window_mut(words, sorted.words));
                sorted.words += spelling.count_ones() as usize;

                simd.compress(vector, sorts.brackets, window_mut(brackets, sorted.brackets));
                sorted.brackets += sorts.brackets.count_ones() as usize;
            },
        );
        *self = sorter;
        sorted
    }

    /// The digits that follow two others.
    #[inline(always)]
    fn long_digits<S: Simd>(&mut self, Block { simd, vector, len, .. }: Block<S>) -> u64 {
        let digits = simd.between(vector, b'0', b'9');
        let pairs = digits & ((digits << 1) + self.digit);
        let long = pairs & ((pairs << 1) + self.digit_pair);
        (self.digit, self.digit_pair) = (digits >> (len - 1), pairs >> (len - 1));
        long
    }

    /// Finds CRs, and whitespace at the ends of lines. `previous` is the last token before the block.
    #[inline(always)]
    fn untidy<S: Simd>(&self, block: Block<S>, blanks: u64, newlines: u64, previous: u8) -> u64 {
        let line_starts = newlines << 1 | u64::from(previous == BOUNDARY);
        let line_ends = (blanks << 1 | self.blank) & newlines;
        blanks & (line_starts | block.simd.eq(block.vector, b'\r')) | line_ends
    }
}
