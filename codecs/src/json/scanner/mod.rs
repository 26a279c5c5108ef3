//! Validation of RFC 8259 JSON, 64 bytes at a time, in input that is cut anywhere.
//!
//! Input is taken in batches that fit the first-level cache. Each goes through these passes, none of which
//! branches on a single byte:
//!
//! 1. [`lexer`] checks escapes and squeezes the bytes to *tokens*: a string becomes one quote, a run of digits
//!    at most two, and whitespace goes.
//! 2. [`utf8`] checks the strings that are not plain ASCII.
//! 3. [`nesting`] walks the brackets alone, and notes what is open after each.
//! 4. [`grammar`] checks every token against the few before it.
//! 5. [`elements`], when an array is being split, copies the batch with a newline for each of its commas.
//!
//! A batch changes the scanner only if it is good. A bad one is halved until one byte is left, so the scanner
//! stops just before the fault however the input was cut, and [`fault`] words the error from its state there.

mod elements;
mod fault;
mod grammar;
mod lexer;
mod nesting;
mod strings;
#[cfg(test)]
mod tests;
mod utf8;

use std::cell::RefCell;

use bytes::BytesMut;

use self::lexer::Lexer;
pub(crate) use self::lexer::{FOLD, SPACES, STRUCTURE, WHITESPACE};
use self::nesting::{Nesting, Walk};
pub(crate) use self::strings::Strings;
use self::utf8::Utf8;
use crate::simd::{Backend, Bits, Kernel, Simd};

/// The most bytes in a batch.
const BATCH: usize = 8 << 10;
const BLOCKS: usize = BATCH / 64;
/// How many tokens of the batch before are kept in front of a batch's own.
const HISTORY: usize = 8;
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
    /// The last tokens.
    history: [u8; HISTORY],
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
struct Scratch {
    /// The history, then the tokens.
    tokens: [u8; BATCH + 192],
    /// For each block, the bytes that became tokens.
    kept: [u64; BLOCKS],
    /// For each block, the whitespace between tokens.
    blanks: [u64; BLOCKS],
    /// For each block, the bytes of strings, without their opening quotes.
    contents: [u64; BLOCKS],
    /// The blocks whose strings hold a control character or a byte that is not ASCII.
    unusual: [u8; 256],
    brackets: [u8; BATCH + 192],
    /// The innermost containers before the first bracket, and after each.
    contexts: [u8; BATCH + 192],
    /// From bit 7 on, a bit for the start and for after each token: whether no container is open.
    outermost: [u8; BATCH / 8 + 32],
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = const {
        RefCell::new(Scratch {
            tokens: [0; _],
            kept: [0; _],
            blanks: [0; _],
            contents: [0; _],
unusual: [0; _],
            brackets: [0; _],
            contexts: [0; _],
            outermost: [0; _],
        })
    };
}

impl Scanner {
    /// A scanner that lets `depth` containers be open at once.
    #[inline]
    pub(crate) fn new(backend: Backend, mode: Mode, depth: usize) -> Self {
        let (lexer, utf8) = Default::default();
        let state = State { lexer, utf8, history: [BOUNDARY; HISTORY], indenting: false };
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
        let closed = matches!(self.state.history, [.., b'"' | b']' | b'}']);
        closed && self.nesting.innermost() == nesting::NONE && !self.state.lexer.strings.is_open()
    }

    #[inline]
    fn run(&mut self, input: &[u8], last: bool, mut out: Option<&mut BytesMut>) -> Scan {
        SCRATCH.with_borrow_mut(|scratch| {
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

        scratch.tokens[..HISTORY].copy_from_slice(&state.history);
        let lexed = match mode {
            Mode::Lines => state.lexer.squeeze::<S, true>(simd, bytes, scratch),
            Mode::Document | Mode::Elements => state.lexer.squeeze::<S, false>(simd, bytes, scratch),
        };
        if lexed.errors != 0
            || !state.utf8.check(simd, bytes, lexed.unusual, scratch)
            || ends && state.lexer.strings.is_open()
        {
            return false;
        }

        let (mut end, mut stop) = (lexed.end, Stop::End);
        let nesting = match scanner.nesting.walk(simd, end, scratch) {
            Walk::Good(nesting) => nesting,
            Walk::Left(token) if mode == Mode::Elements => {
                (end, ends, stop) = (token, true, Stop::Closed);
                bytes = &bytes[..scratch.offset_of(token)];
                Nesting::new(0)
            }
            Walk::Left(_) | Walk::Bad => return false,
        };
        scratch.tokens[end] = BOUNDARY;
        let checked = grammar::check(simd, end + usize::from(ends), mode, scratch);
        if checked.errors != 0 {
            return false;
        }

        if let Some(out) = out {
            let separated = if lexed.spaced {
                elements::copy::<S, true>(simd, bytes, scratch, &mut state.indenting, out)
            } else {
                elements::copy::<S, false>(simd, bytes, scratch, &mut state.indenting, out)
            };
            scan.separated = separated.map_or(scan.separated, |separated| scan.len + separated);
        }
        scan.separators += checked.separators;
        scan.stop = stop;
        scan.len += bytes.len();
        scan.spaced |= lexed.spaced;
        scan.untidy |= lexed.untidy | checked.blank_lines != 0;
        state.history.copy_from_slice(&scratch.tokens[end - HISTORY..end]);
        (scanner.state, scanner.nesting) = (state, nesting);
        true
    }
}

impl Scratch {
    /// Where in the batch the byte is that became `tokens[token]`.
    #[inline(always)]
    fn offset_of(&self, token: usize) -> usize {
        let (mut block, mut before) = (0, token - HISTORY);
        while before >= self.kept[block].count_ones() as usize {
            before -= self.kept[block].count_ones() as usize;
            block += 1;
        }
        64 * block + Bits(self.kept[block]).nth(before).unwrap_or_default()
    }
}
