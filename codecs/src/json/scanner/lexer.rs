//! The first pass: checks strings and whitespace, and squeezes the rest to tokens.

use super::{BLOCKS, BOUNDARY, HISTORY, Mode, Scratch, Strings};
use crate::simd::{Set, Simd, first, window_mut};

/// The bit that makes a square bracket curly, and a letter small.
pub(crate) const FOLD: u8 = 0x20;
/// The structural characters, once [`FOLD`] is set.
pub(crate) const STRUCTURE: Set = Set::new(b"{}:,");
pub(crate) const WHITESPACE: Set = Set::new(b" \t\r\n");
/// What may follow a backslash, but for `u`, and for `b` and `r`, which cannot share a set with the quote.
const ESCAPES: Set = Set::new(b"\"\\/fnt");

/// What a block must know from the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lexer {
    pub(super) strings: Strings,
    /// The next bytes that must be hexadecimal digits.
    pub(super) hex: u64,
    /// The digits among the last 64 bytes.
    digits: u64,
    /// One if the last byte was whitespace between tokens.
    pub(super) blank: u64,
}

/// What the lexer found in a batch.
#[derive(Default)]
pub(super) struct Lexed {
    pub(super) errors: u64,
    /// Where the tokens end.
    pub(super) end: usize,
    /// How many blocks are listed for the check of UTF-8.
    pub(super) wide: usize,
    pub(super) spaced: bool,
    /// Not zero if a line holds a CR, or has whitespace at either end.
    pub(super) untidy: u64,
    /// One if the last byte was not ASCII, so that a character may go on.
    high: u64,
}

impl Lexer {
    /// Fills `tokens`, `kept`, `blanks` and `wide`.
    #[inline(always)]
    pub(super) fn squeeze<S: Simd>(
        &mut self,
        simd: S,
        bytes: &[u8],
        mode: Mode,
        scratch: &mut Scratch,
    ) -> Lexed {
        let mut lexed = Lexed { end: HISTORY, ..Lexed::default() };
        let lines = if mode == Mode::Lines { u64::MAX } else { 0 };
        let (blocks, rest) = bytes.as_chunks();
        for (index, block) in blocks.iter().enumerate() {
            self.block(simd, Block { vector: simd.load(block), len: 64, index, lines }, scratch, &mut lexed);
        }
        if !rest.is_empty() {
            let block =
                Block { vector: simd.load_partial(rest), len: rest.len(), index: blocks.len(), lines };
            self.block(simd, block, scratch, &mut lexed);
        }
        lexed
    }

    #[inline(always)]
    fn block<S: Simd>(&mut self, simd: S, block: Block<S>, scratch: &mut Scratch, lexed: &mut Lexed) {
        let Block { vector, len, index, lines } = block;
        let digits = simd.between(vector, b'0', b'9');
        let mut quotes = simd.eq(vector, b'"');
        let backslashes = simd.eq(vector, b'\\');
        if self.strings.has_escapes(backslashes | self.hex) {
            let escaped = self.strings.escapes(backslashes, len) & first(len);
            quotes &= !escaped;
            lexed.errors |= self.bad_escapes(simd, block, escaped, digits);
        }
        let inside = self.strings.inside(simd, quotes);
        lexed.errors |= simd.between(vector, 0, 0x1f) & inside & first(len);

        // An opening quote stands for its string.
        let mut kept = !(inside ^ quotes) & first(len);
        let blanks = simd.one_of(vector, &WHITESPACE) & !inside & !(simd.eq(vector, b'\n') & lines);
        if blanks | self.blank != 0 {
            kept &= !blanks;
            self.check_blanks(simd, block, blanks, kept & !quotes, scratch.tokens[lexed.end - 1], lexed);
        }
        kept &= !(digits & (digits << 1 | self.digits >> 63) & (digits << 2 | self.digits >> 62));
        self.digits = if len == 64 { digits } else { digits << (64 - len) | self.digits >> len };

        simd.compress(vector, kept, window_mut(&mut scratch.tokens, lexed.end));
        lexed.end += kept.count_ones() as usize;
        scratch.kept[index % BLOCKS] = kept;
        scratch.blanks[index % BLOCKS] = blanks;

        let high = simd.between(vector, 0x80, 0xff);
        scratch.wide[lexed.wide % 256] = index as u8;
        lexed.wide += usize::from(high | lexed.high != 0);
        lexed.high = high >> 63;
    }

    #[inline(always)]
    fn bad_escapes<S: Simd>(&mut self, simd: S, block: Block<S>, escaped: u64, digits: u64) -> u64 {
        let Block { vector, len, .. } = block;
        let unicode = escaped & simd.eq(vector, b'u');
        let plain = simd.one_of(vector, &ESCAPES) | simd.eq(vector, b'b') | simd.eq(vector, b'r');
        let hex = u128::from(unicode) << 1 | u128::from(unicode) << 2;
        let hex = hex | hex << 2 | u128::from(self.hex);
        self.hex = (hex >> len) as u64;
        let hex_digits = digits | simd.between(simd.or(vector, FOLD), b'a', b'f');
        escaped & !(unicode | plain) | hex as u64 & first(len) & !hex_digits
    }

    /// Finds whitespace whose removal would join two words or numbers, and whitespace at the ends of lines.
    /// `bare` is the tokens other than strings, and `previous` the last token before the block.
    #[inline(always)]
    fn check_blanks<S: Simd>(
        &mut self,
        simd: S,
        block: Block<S>,
        blanks: u64,
        bare: u64,
        previous: u8,
        lexed: &mut Lexed,
    ) {
        let Block { vector, len, lines, .. } = block;
        let newlines = simd.eq(vector, b'\n') & lines;
        let words = bare & !(simd.one_of(simd.or(vector, FOLD), &STRUCTURE) | newlines);
        let after_word = words << 1 & blanks | u64::from(is_word(previous)) & (self.blank | blanks);
        lexed.errors |= blanks.wrapping_add(after_word) & words;

        let line_starts = newlines << 1 | u64::from(previous == BOUNDARY);
        let line_ends = (blanks << 1 | self.blank) & newlines;
        lexed.untidy |= blanks & (line_starts | simd.eq(vector, b'\r')) | line_ends;
        lexed.spaced = true;
        self.blank = blanks >> (len - 1);
    }
}

/// Whether `token` is part of a number, `true`, `false` or `null`.
#[inline(always)]
pub(super) fn is_word(token: u8) -> bool {
    const WORDS: u128 = 0x03ff_6800_0000_0000 | 0x07ff_fffe_07ff_fffe << 64;
    WORDS >> (token % 128) & 1 != 0
}

#[derive(Clone, Copy)]
struct Block<S: Simd> {
    vector: S::Vector,
    /// How many of its bytes are input. The rest are zero.
    len: usize,
    /// Its place in the batch.
    index: usize,
    /// All ones if a newline is a token, and zero if it is whitespace.
    lines: u64,
}
