//! The first pass: finds the strings and checks their escapes, and squeezes the rest to tokens.

use super::{BLOCKS, BOUNDARY, HISTORY, Scratch, Strings};
use crate::simd::{Set, Simd, first, window_mut};

/// The bit that makes a square bracket curly, and a letter small.
pub(crate) const FOLD: u8 = 0x20;
/// The structural characters, once [`FOLD`] is set.
pub(crate) const STRUCTURE: Set = Set::new(b"{}:,");
pub(crate) const WHITESPACE: Set = Set::new(b" \t\r\n");
/// The whitespace within a line.
pub(crate) const SPACES: Set = Set::new(b" \t\r");
/// What may follow a backslash, but for `u`, and for `b` and `r`, which cannot share a set with the quote.
const ESCAPES: Set = Set::new(b"\"\\/fnt");

/// What a block must know from the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lexer {
    pub(super) strings: Strings,
    /// The next bytes that must be hexadecimal digits.
    pub(super) hex: u64,
    /// One if the last byte was a digit.
    digit: u64,
    /// One if the last two were.
    digit_pair: u64,
    /// One if the last byte was whitespace between tokens.
    pub(super) blank: u64,
}

/// What the lexer found in a batch.
#[derive(Default)]
pub(super) struct Lexed {
    pub(super) errors: u64,
    /// Where the tokens end.
    pub(super) end: usize,
    /// How many blocks are listed in `unusual`.
    pub(super) unusual: usize,
    pub(super) spaced: bool,
    /// Not zero if a line holds a CR, or has whitespace at either end.
    pub(super) untidy: u64,
}

/// Up to 64 bytes of a batch.
#[derive(Clone, Copy)]
struct Block<S: Simd> {
    simd: S,
    vector: S::Vector,
    /// How many of its bytes are input. The rest are zero.
    len: usize,
    /// Its place in the batch.
    index: usize,
}

impl Lexer {
    /// Fills `contents`, `unusual`, `kept`, `blanks` and `tokens`. With `LINES` a newline is a token, not whitespace.
    ///
    /// Two short loops keep their state in registers, which one long loop would not.
    #[inline(always)]
    pub(super) fn squeeze<S: Simd, const LINES: bool>(
        &mut self,
        simd: S,
        bytes: &[u8],
        scratch: &mut Scratch,
    ) -> Lexed {
        let mut lexed = Lexed { end: HISTORY, ..Lexed::default() };
        let (whole, rest) = bytes.as_chunks();
        let last = match rest.len() {
            0 => None,
            len => Some(Block { simd, vector: simd.load_partial(rest), len, index: whole.len() }),
        };

        for (index, bytes) in whole.iter().take(BLOCKS).enumerate() {
            self.find_strings(Block { simd, vector: simd.load(bytes), len: 64, index }, scratch, &mut lexed);
        }
        if let Some(last) = last {
            self.find_strings(last, scratch, &mut lexed);
        }
        for (index, bytes) in whole.iter().take(BLOCKS).enumerate() {
            self.tokenize::<S, LINES>(
                Block { simd, vector: simd.load(bytes), len: 64, index },
                scratch,
                &mut lexed,
            );
        }
        if let Some(last) = last {
            self.tokenize::<S, LINES>(last, scratch, &mut lexed);
        }
        lexed
    }

    /// Finds the bytes after each opening quote, up to and including its closing one.
    #[inline(always)]
    fn find_strings<S: Simd>(&mut self, block: Block<S>, scratch: &mut Scratch, lexed: &mut Lexed) {
        let Block { simd, vector, len, index } = block;
        let mut quotes = simd.eq(vector, b'"');
        let backslashes = simd.eq(vector, b'\\');
        if self.strings.has_escapes(backslashes | self.hex) {
            let escaped = self.strings.escapes(backslashes, len) & first(len);
            quotes &= !escaped;
            lexed.errors |= self.bad_escapes(block, escaped);
        }
        let contents = (self.strings.inside(simd, quotes) ^ quotes) & first(len);
        scratch.contents[index] = contents;
        scratch.unusual[lexed.unusual % 256] = index as u8;
        lexed.unusual += usize::from(simd.between(vector, 0x80, 0x1f) & contents != 0);
    }

    #[inline(always)]
    fn bad_escapes<S: Simd>(&mut self, block: Block<S>, escaped: u64) -> u64 {
        let Block { simd, vector, len, .. } = block;
        let unicode = escaped & simd.eq(vector, b'u');
        let plain = simd.one_of(vector, &ESCAPES) | simd.eq(vector, b'b') | simd.eq(vector, b'r');
        let hex = u128::from(unicode) << 1 | u128::from(unicode) << 2;
        let hex = hex | hex << 2 | u128::from(self.hex);
        self.hex = (hex >> len) as u64;
        let hex_digits = simd.between(vector, b'0', b'9') | simd.between(simd.or(vector, FOLD), b'a', b'f');
        escaped & !(unicode | plain) | hex as u64 & first(len) & !hex_digits
    }

    /// Drops the contents of strings, whitespace, and all but two digits of a run. What is left are tokens.
    #[inline(always)]
    fn tokenize<S: Simd, const LINES: bool>(
        &mut self,
        block: Block<S>,
        scratch: &mut Scratch,
        lexed: &mut Lexed,
    ) {
        let Block { simd, vector, len, index } = block;
        let mut kept = !scratch.contents[index] & first(len);
        let blanks = simd.one_of(vector, if LINES { &SPACES } else { &WHITESPACE }) & kept;
        if blanks | self.blank != 0 {
            kept &= !blanks;
            self.check_blanks::<S, LINES>(block, blanks, kept, scratch.tokens[lexed.end - 1], lexed);
        }
        let digits = simd.between(vector, b'0', b'9');
        let pairs = digits & ((digits << 1) + self.digit);
        kept &= !(pairs & ((pairs << 1) + self.digit_pair));
        (self.digit, self.digit_pair) = (digits >> (len - 1), pairs >> (len - 1));

        simd.compress(vector, kept, window_mut(&mut scratch.tokens, lexed.end));
        lexed.end += kept.count_ones() as usize;
        scratch.kept[index] = kept;
        if !LINES {
            scratch.blanks[index] = blanks;
        }
    }

    /// Finds whitespace whose removal would join two words or numbers, and whitespace at the ends of lines.
    /// `previous` is the last token before the block.
    #[inline(always)]
    fn check_blanks<S: Simd, const LINES: bool>(
        &mut self,
        block: Block<S>,
        blanks: u64,
        tokens: u64,
        previous: u8,
        lexed: &mut Lexed,
    ) {
        let Block { simd, vector, len, .. } = block;
        let words =
            tokens & simd.between(vector, b'+', b'z') & !simd.one_of(simd.or(vector, FOLD), &STRUCTURE);
        let after_word = words << 1 & blanks | u64::from(is_word(previous)) & (self.blank | blanks);
        lexed.errors |= blanks.wrapping_add(after_word) & words;
        if LINES {
            let newlines = simd.eq(vector, b'\n');
            let line_starts = newlines << 1 | u64::from(previous == BOUNDARY);
            let line_ends = (blanks << 1 | self.blank) & newlines;
            lexed.untidy |= blanks & (line_starts | simd.eq(vector, b'\r')) | line_ends;
        }
        lexed.spaced = true;
        self.blank = blanks >> (len - 1);
    }
}

/// Whether `token` may be part of a number, `true`, `false` or `null`.
#[inline(always)]
pub(super) fn is_word(token: u8) -> bool {
    const WORDS: [bool; 256] = {
        let (mut words, mut byte) = ([false; 256], 0);
        while byte < 128 {
            words[byte] = matches!(byte as u8, b'+' | b'-' | b'.' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z');
            byte += 1;
        }
        words
    };
    WORDS[usize::from(token)]
}
