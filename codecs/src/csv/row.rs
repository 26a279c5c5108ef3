//! Cutting one row into cells.

use std::borrow::Cow;
use std::ops::Range;

use crate::json::span::{skip_pairs, skip_to_break};

/// The most cells in a row: as many columns as a spreadsheet has.
pub(super) const MAX_CELLS: usize = 16_384;

/// A row being read. It is given the row's bytes from their start each time, and goes on where it stopped.
#[derive(Debug, Default)]
pub(super) struct Row {
    /// At most one more than [`MAX_CELLS`].
    pub(super) cells: Vec<Cell>,
    /// How many line ends lie within quotes.
    pub(super) breaks: u64,
    /// Whether text follows a closing quote.
    pub(super) has_stray_quote: bool,
    state: State,
    at: usize,
    /// Where the current cell starts, with its quote.
    start: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Cell {
    /// Its bytes, without the quotes around them.
    pub(super) range: Range<usize>,
    pub(super) has_doubled_quotes: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Start,
    Bare,
    Quoted {
        doubled: bool,
    },
    /// After the quote at `quote`, which closes the cell unless another follows at once.
    Closed {
        quote: usize,
        doubled: bool,
    },
}

impl Row {
    /// Makes ready for the next row.
    pub(super) fn clear(&mut self) {
        self.cells.clear();
        *self = Self { cells: std::mem::take(&mut self.cells), ..Self::default() };
    }

    /// How many of the row's bytes have been read.
    pub(super) fn scanned(&self) -> usize {
        self.at
    }

    /// The length of the row that `bytes` start with, without its CR or LF, once that is known. A `delimiter` of
    /// LF makes the line one cell.
    pub(super) fn scan(&mut self, bytes: &[u8], delimiter: u8) -> Option<usize> {
        loop {
            let rest = &bytes[self.at..];
            let byte = *rest.first()?;
            match self.state {
                State::Start if byte == b'"' => {
                    (self.state, self.at) = (State::Quoted { doubled: false }, self.at + 1)
                }
                State::Start | State::Bare => {
                    self.state = State::Bare;
                    self.at += skip_to_break(rest, delimiter);
                    if let Some(len) = self.end_cell(*bytes.get(self.at)?) {
                        return Some(len);
                    }
                }
                State::Quoted { doubled } => {
                    let (len, has_pairs) = skip_pairs(rest);
                    let doubled = doubled || has_pairs;
                    (self.state, self.at) = (State::Quoted { doubled }, self.at + len);
                    match *bytes.get(self.at)? {
                        b'"' => self.state = State::Closed { quote: self.at, doubled },
                        found => self.breaks += u64::from(found == b'\r' || bytes[self.at - 1] != b'\r'),
                    }
                    self.at += 1;
                }
                State::Closed { quote, .. } => match byte {
                    b'"' if self.at == quote + 1 => {
                        (self.state, self.at) = (State::Quoted { doubled: true }, self.at + 1)
                    }
                    _ if [delimiter, b'\n', b'\r'].contains(&byte) => {
                        if let Some(len) = self.end_cell(byte) {
                            return Some(len);
                        }
                    }
                    b' ' => self.at += 1,
                    _ => {
                        // Tab-separated text is often written with no quoting, so there the quotes are just text.
                        let inside = &bytes[self.start..quote];
                        self.has_stray_quote |=
                            delimiter != b'\t' || memchr::memchr3(b'\t', b'\n', b'\r', inside).is_some();
                        self.state = State::Bare;
                    }
                },
            }
        }
    }

    /// Ends the row where the data ends. `None` if a quote is open there.
    pub(super) fn finish(&mut self) -> Option<usize> {
        match self.state {
            State::Quoted { .. } => None,
            _ => self.end_cell(b'\n'),
        }
    }

    /// How many cells of the row `bytes` stand in quotes.
    pub(super) fn quoted_cells(&self, bytes: &[u8]) -> usize {
        self.cells.iter().filter(|cell| bytes[..cell.range.start].ends_with(b"\"")).count()
    }

    /// Ends the cell at `terminator`, and gives the row's length if that ends too.
    #[inline]
    fn end_cell(&mut self, terminator: u8) -> Option<usize> {
        if self.cells.len() <= MAX_CELLS {
            self.cells.push(match self.state {
                State::Closed { quote, doubled } => {
                    Cell { range: self.start + 1..quote, has_doubled_quotes: doubled }
                }
                _ => Cell { range: self.start..self.at, has_doubled_quotes: false },
            });
        }
        if matches!(terminator, b'\n' | b'\r') {
            return Some(self.at);
        }
        self.at += 1;
        (self.state, self.start) = (State::Start, self.at);
        None
    }
}

impl Cell {
    /// Whether the cell of the row `bytes` holds only whitespace.
    pub(super) fn is_blank(&self, bytes: &[u8]) -> bool {
        bytes[self.range.clone()].trim_ascii().is_empty()
    }

    /// The cell in the row `line`, with any doubled quotes as they stand.
    #[inline]
    pub(super) fn written<'a>(&self, line: &'a str) -> &'a str {
        line.get(self.range.clone()).unwrap_or_default()
    }

    /// The cell's text in the row `line`.
    pub(super) fn text<'a>(&self, line: &'a str) -> Cow<'a, str> {
        let text = self.written(line);
        if self.has_doubled_quotes { text.replace("\"\"", "\"").into() } else { text.into() }
    }
}
