//! Validation of RFC 8259 JSON, 64 bytes at a time, in input that is cut anywhere.
//!
//! Input is taken in batches that fit the first-level cache. Each goes through these passes, none of which
//! branches on a single byte:
//!
//! 1. [`lexer`] checks escapes, and keeps the *outline*: all but the contents of strings, which leave one quote.
//! 2. [`utf8`] checks the strings that are not plain ASCII.
//! 3. [`sorter`] makes three shorter runs of the outline: *tokens*, where a number or literal is its first byte
//!    and whitespace is gone; *words*, the numbers and literals; and the brackets.
//! 4. [`words`] checks their spelling.
//! 5. [`nesting`] walks the brackets, and notes what is open after each.
//! 6. [`grammar`] checks every token against the two before it.
//! 7. [`elements`], when an array is being split, copies the batch with a newline for each of its commas.
//!
//! A batch changes the scanner only if it is good. A bad one is halved until one byte is left, so the scanner
//! stops just before the fault however the input was cut, and [`fault`] words the error from its state there.

mod elements;
mod fault;
mod grammar;
mod lexer;
mod nesting;
mod sorter;
mod strings;
#[cfg(test)]
mod tests;
mod utf8;
mod words;

use std::cell::RefCell;

use bytes::BytesMut;

use self::lexer::Lexer;
pub(crate) use self::lexer::each_block;
use self::nesting::{Nesting, Walk};
use self::sorter::{BRACKETS, Sorter};
pub(crate) use self::strings::Strings;
use self::utf8::Utf8;
use crate::simd::{Backend, Bits, Kernel, Set, Simd, apart, first, window};

/// The bit that makes a square bracket curly, and a letter small.
pub(crate) const FOLD: u8 = 0x20;
pub(crate) const WHITESPACE: Set = Set::new(b" \t\r\n");

/// The most bytes in a batch.
pub(crate) const BATCH: usize = 16 << 10;
const BLOCKS: usize = BATCH / 64;
/// How many tokens, and bytes of words, of the batch before are kept in front of a batch's own.
const HISTORY: usize = 8;
/// Windows of 64 overlap by [`HISTORY`], so that each is checked apart from the others.
const STRIDE: usize = 64 - HISTORY;
/// The token that stands before the first value and after the last, and between those on lines.
const BOUNDARY: u8 = b'\n';

/// What a [`Scanner`] expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// At most one value.
    Document,
    /// At most one value on each line.
    Lines,
    /// The inside of an array, up to its closing bracket.
    Elements,
}

/// Validates one stream.
#[derive(Debug)]
pub(crate) struct Scanner {
    backend: Backend,
    mode: Mode,
    state: State,
    nesting: Nesting,
}

/// What one batch hands to the next.
#[derive(Clone, Copy, Debug)]
struct State {
    lexer: Lexer,
    utf8: Utf8,
    sorter: Sorter,
    /// The last tokens.
    tokens: [u8; HISTORY],
    /// The last bytes of words.
    words: [u8; HISTORY],
    /// Whether the last byte was a line break or the indentation after one.
    indenting: bool,
}

/// What a [`Scanner`] made of some input. All but `stop` describes the good bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scan {
    pub(crate) stop: Stop,
    /// How many bytes are good.
    pub(crate) len: usize,
    /// How many newlines there are between lines, or commas between elements.
    pub(crate) separators: usize,
    /// The offset just after the last comma between elements, or zero.
    pub(crate) separated: usize,
    /// Whether there may be whitespace between tokens.
    pub(crate) spaced: bool,
    /// Whether a line may be blank, hold a CR, or have whitespace at either end.
    pub(crate) untidy: bool,
}

/// Why a [`Scan`] is no longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stop {
    /// All the input is good.
    #[default]
    End,
    /// The next byte closes the array that is being split.
    Closed,
    /// The next byte is wrong.
    Invalid,
    /// All the input is good, but it was the last, and a value is unfinished.
    Unfinished,
}

/// What the passes over one batch hand to each other. Each buffer has room for a vector past its contents.
#[repr(C, align(64))]
struct Scratch {
    outline: [u8; BATCH + 192],
    /// The history, then the tokens.
    tokens: [u8; BATCH + 192],
    /// The history, then the words, each with the byte after it, and no more than two digits of a run.
    words: [u8; BATCH + 192],
    brackets: [u8; BATCH + 192],
    /// The innermost containers before the first bracket, and after each.
    contexts: [u8; BATCH + 192],
    /// For each block, the bytes that went into the outline.
    outside: [u64; BLOCKS],
    /// For each block, the control characters in strings, and the bytes there that are not ASCII.
    suspects: [u64; BLOCKS],
    /// For each block of the outline, the bytes that became tokens.
    kept: [u64; BLOCKS],
    /// The blocks that have suspects.
    unusual: [u8; 256],
    /// From bit 7 on, a bit for the start and for after each token: whether no container is open.
    outermost: [u8; BATCH / 8 + 32],
    /// The same for before each byte of the outline.
    outermost_bytes: [u8; BATCH / 8 + 32],
}

thread_local! {
    /// Boxed, because every thread that starts would zero it, whether it scans or not.
    static SCRATCH: RefCell<Box<Scratch>> =
        RefCell::new(Box::new(Scratch {
            outline: [0; _],
            tokens: [0; _],
            words: [0; _],
            brackets: [0; _],
            contexts: [0; _],
            outside: [0; _],
            suspects: [0; _],
            kept: [0; _],
            unusual: [0; _],
            outermost: [0; _],
            outermost_bytes: [0; _],
        }));
}

impl Scanner {
    /// A scanner that lets `depth` containers be open at once.
    #[inline]
    pub(crate) fn new(backend: Backend, mode: Mode, depth: usize) -> Self {
        let ((lexer, utf8, sorter), history) = (Default::default(), [BOUNDARY; HISTORY]);
        let state = State { lexer, utf8, sorter, tokens: history, words: history, indenting: false };
        Self { backend, mode, state, nesting: Nesting::new(depth) }
    }

    /// Takes more input.
    pub(crate) fn scan(&mut self, input: &[u8]) -> Scan {
        self.run(input, false, None)
    }

    /// Takes the rest of the input.
    #[inline]
    pub(crate) fn finish(&mut self, input: &[u8]) -> Scan {
        self.run(input, true, None)
    }

    /// Takes more of an array, and appends its elements to `out` as rows. The last is left unterminated.
    pub(crate) fn split(&mut self, input: &[u8], out: &mut BytesMut) -> Scan {
        self.run(input, false, Some(out))
    }

    /// Whether the input so far ends with an outermost string, array or object, which no byte can lengthen.
    pub(crate) fn is_after_value(&self) -> bool {
        let closed = matches!(self.state.tokens, [.., b'"' | b']' | b'}']);
        closed && self.nesting.innermost() == nesting::NONE && !self.state.lexer.strings.is_open()
    }

    #[inline]
    fn run(&mut self, input: &[u8], last: bool, mut out: Option<&mut BytesMut>) -> Scan {
        SCRATCH.with_borrow_mut(|scratch| {
            let scratch = &mut **scratch;
            let mut scan = Scan::default();
            let (mut step, mut may_end) = (BATCH, last);
            loop {
                let rest = &input[scan.len..];
                let bytes = &rest[..rest.len().min(step)];
                let ends = may_end && bytes.len() == rest.len();
                let out = out.as_deref_mut();
                if self.backend.run(Batch { scanner: self, scratch, bytes, ends, out, scan: &mut scan }) {
                    if scan.stop == Stop::Closed || scan.len == input.len() {
                        let stop = if last && !ends { Stop::Unfinished } else { scan.stop };
                        return Scan { stop, ..scan };
                    }
                } else if ends {
                    may_end = false;
                } else if bytes.len() > 1 {
                    step = bytes.len() / 2;
                } else {
                    return Scan { stop: Stop::Invalid, ..scan };
                }
            }
        })
    }
}

/// All the passes over one batch. It tells whether the batch is good, and changes nothing if not.
struct Batch<'a> {
    scanner: &'a mut Scanner,
    scratch: &'a mut Scratch,
    bytes: &'a [u8],
    /// Whether the stream must be complete after `bytes`.
    ends: bool,
    out: Option<&'a mut BytesMut>,
    scan: &'a mut Scan,
}

impl Kernel for Batch<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let Self { scanner, scratch, mut bytes, mut ends, out, scan } = self;
        let (mode, mut state) = (scanner.mode, scanner.state);

        let lexed = apart!(simd, state.lexer.outline(simd, bytes, scratch));
        if lexed.errors != 0
            || !state.utf8.check(simd, bytes, lexed.unusual, scratch)
            || ends && state.lexer.strings.is_open()
        {
            return false;
        }

        scratch.tokens[..HISTORY].copy_from_slice(&state.tokens);
        scratch.words[..HISTORY].copy_from_slice(&state.words);
        let sorted = match mode {
            Mode::Lines => apart!(simd, state.sorter.sort::<S, true>(simd, lexed.len, scratch)),
            _ => apart!(simd, state.sorter.sort::<S, false>(simd, lexed.len, scratch)),
        };
        scratch.words[sorted.words] = BOUNDARY;
        if !apart!(simd, words::check(simd, sorted.words + usize::from(ends), scratch)) {
            return false;
        }

        let (mut end, mut stop) = (sorted.tokens, Stop::End);
        let nesting = match scanner.nesting.walk(sorted.brackets, scratch) {
            Walk::Good(nesting) => nesting,
            Walk::Left(bracket) if mode == Mode::Elements => {
                (end, ends, stop) = (scratch.token_of(simd, bracket), true, Stop::Closed);
                bytes = &bytes[..scratch.offset_of(end)];
                Nesting::new(0)
            }
            Walk::Left(_) | Walk::Bad => return false,
        };
        scratch.tokens[end] = BOUNDARY;
        let checked = match mode {
            Mode::Elements => apart!(simd, grammar::check::<S, true>(simd, end + usize::from(ends), scratch)),
            _ => apart!(simd, grammar::check::<S, false>(simd, end + usize::from(ends), scratch)),
        };
        if checked.errors != 0 {
            return false;
        }

        if let Some(out) = out {
            elements::place_outermost(simd, lexed.len, scratch);
            let indenting = &mut state.indenting;
            let separated = match sorted.spaced {
                true => apart!(simd, elements::copy::<S, true>(simd, bytes, scratch, indenting, out)),
                false => apart!(simd, elements::copy::<S, false>(simd, bytes, scratch, indenting, out)),
            };
            scan.separated = separated.map_or(scan.separated, |separated| scan.len + separated);
        }
        scan.separators += checked.separators;
        scan.stop = stop;
        scan.len += bytes.len();
        scan.spaced |= sorted.spaced;
        scan.untidy |= sorted.untidy | checked.blank_lines != 0;
        state.tokens.copy_from_slice(&scratch.tokens[end - HISTORY..end]);
        state.words.copy_from_slice(&scratch.words[sorted.words - HISTORY..sorted.words]);
        (scanner.state, scanner.nesting) = (state, nesting);
        true
    }
}

impl Scratch {
    /// Which token `brackets[bracket]` is.
    #[inline(always)]
    fn token_of<S: Simd>(&self, simd: S, mut bracket: usize) -> usize {
        let mut at = HISTORY;
        loop {
            let brackets = simd.one_of(simd.or(simd.load(window(&self.tokens, at)), FOLD), &BRACKETS);
            match bracket.checked_sub(brackets.count_ones() as usize) {
                Some(later) => (bracket, at) = (later, at + 64),
                None => return at + nth_bit(&[brackets], bracket),
            }
        }
    }

    /// Where in the batch the byte is that became `tokens[token]`.
    #[inline(always)]
    fn offset_of(&self, token: usize) -> usize {
        nth_bit(&self.outside, nth_bit(&self.kept, token - HISTORY))
    }
}

/// The place of the bit of `masks` that has `before` others before it.
#[inline(always)]
fn nth_bit(masks: &[u64], mut before: usize) -> usize {
    let mut block = 0;
    while let Some(later) = before.checked_sub(masks[block].count_ones() as usize) {
        (block, before) = (block + 1, later);
    }
    64 * block + Bits(masks[block]).nth(before).unwrap_or_default()
}

/// In the window of 64 tokens or bytes of words from `at` on, those after the history and before `end`.
#[inline(always)]
fn own(at: usize, end: usize) -> u64 {
    first((end - at).min(64)) & u64::MAX << HISTORY
}
