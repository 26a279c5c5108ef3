//! The unit of data that moves between stages.

use bytes::Bytes;

use crate::simd::{Backend, Kernel, Simd};

/// A run of rows, held as NDJSON in one shared buffer.
///
/// Each row is one valid JSON value with no whitespace around it and no line break in it, followed by exactly
/// one `\n`. Cloning and splitting copy no row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    bytes: Bytes,
    rows: usize,
}

impl Block {
    /// Wraps `rows` lines that the caller has already validated.
    pub fn new(bytes: Bytes, rows: usize) -> Self {
        debug_assert_eq!(memchr::memchr_iter(b'\n', &bytes).count(), rows);
        debug_assert!(bytes.last().is_none_or(|&last| last == b'\n'));
        Self { bytes, rows }
    }

    /// Copies one valid row into a block of its own.
    pub fn of(row: &[u8]) -> Self {
        let mut builder = BlockBuilder::with_capacity(row.len() + 1);
        builder.push(row);
        builder.finish()
    }

    /// The rows as NDJSON.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Each row, without its newline.
    pub fn iter(&self) -> Rows<'_> {
        Rows { rest: &self.bytes }
    }

    /// The first row.
    pub fn first(&self) -> Option<&[u8]> {
        self.iter().next()
    }

    /// The last row.
    pub fn last(&self) -> Option<&[u8]> {
        self.iter().next_back()
    }

    /// Appends the rows to `out`, each with `terminator` in place of its newline.
    pub fn write_terminated(&self, terminator: u8, out: &mut Vec<u8>) {
        Backend::detect().run(Terminating { lines: &self.bytes, terminator, out });
    }

    /// Removes and returns the first `rows` rows, or all of them if there are fewer.
    pub fn split_to(&mut self, rows: usize) -> Block {
        if rows >= self.rows {
            return std::mem::take(self);
        }
        let len = length_of_rows(&self.bytes, rows);
        self.rows -= rows;
        Block { bytes: self.bytes.split_to(len), rows }
    }
}

struct Terminating<'a> {
    lines: &'a [u8],
    terminator: u8,
    out: &'a mut Vec<u8>,
}

impl Kernel for Terminating<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { lines, terminator, out } = self;
        // This loop compiles to the back end's vector instructions.
        out.extend(lines.iter().map(move |&byte| if byte == b'\n' { terminator } else { byte }));
    }
}

/// How many bytes the first `rows` lines of `bytes` take up.
fn length_of_rows(bytes: &[u8], mut rows: usize) -> usize {
    /// Counting the lines of a stride is quicker than finding each.
    const STRIDE: usize = 2 << 10;
    let mut start = 0;
    while let Some(stride) = bytes.get(start..start + STRIDE).filter(|_| rows > 1) {
        let lines = memchr::memchr_iter(b'\n', stride).count();
        if lines >= rows {
            break;
        }
        (start, rows) = (start + STRIDE, rows - lines);
    }
    memchr::memchr_iter(b'\n', &bytes[start..]).take(rows).last().map_or(0, |end| start + end + 1)
}

impl<'a> IntoIterator for &'a Block {
    type Item = &'a [u8];
    type IntoIter = Rows<'a>;

    fn into_iter(self) -> Rows<'a> {
        self.iter()
    }
}

/// The rows of a [`Block`], each without its newline.
#[derive(Clone, Debug)]
pub struct Rows<'a> {
    rest: &'a [u8],
}

impl<'a> Rows<'a> {
    pub(crate) fn new(lines: &'a [u8]) -> Self {
        Self { rest: lines }
    }
}

impl<'a> Iterator for Rows<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let end = memchr::memchr(b'\n', self.rest)?;
        let row = &self.rest[..end];
        self.rest = &self.rest[end + 1..];
        Some(row)
    }
}

impl<'a> DoubleEndedIterator for Rows<'a> {
    fn next_back(&mut self) -> Option<&'a [u8]> {
        let (_, body) = self.rest.split_last()?;
        let start = memchr::memrchr(b'\n', body).map_or(0, |end| end + 1);
        self.rest = &body[..start];
        Some(&body[start..])
    }
}

/// Collects rows into a [`Block`]. The caller vouches that each is valid JSON on one line.
#[derive(Clone, Debug, Default)]
pub struct BlockBuilder {
    buffer: Vec<u8>,
    rows: usize,
}

impl BlockBuilder {
    /// A builder with room for `bytes` bytes.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { buffer: Vec::with_capacity(bytes), rows: 0 }
    }

    /// Appends a whole row.
    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        self.buffer.extend_from_slice(row);
        self.end_row();
    }

    /// Appends all rows of `block`.
    pub fn extend(&mut self, block: &Block) {
        self.buffer.extend_from_slice(&block.bytes);
        self.rows += block.rows;
    }

    /// Appends all rows of `other`.
    pub fn append(&mut self, other: &BlockBuilder) {
        self.buffer.extend_from_slice(&other.buffer);
        self.rows += other.rows;
    }

    /// Each complete row, without its newline.
    pub fn iter(&self) -> Rows<'_> {
        Rows { rest: &self.buffer }
    }

    /// The buffer, to write a row onto its end piece by piece. [`end_row`](Self::end_row) completes the row.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Completes the row written through [`buffer`](Self::buffer).
    #[inline]
    pub fn end_row(&mut self) {
        self.buffer.push(b'\n');
        self.rows += 1;
    }

    /// How many rows are complete.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many bytes are written.
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// Whether nothing is written.
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Takes the rows, and leaves the builder empty.
    pub fn finish(&mut self) -> Block {
        let Self { buffer, rows } = std::mem::take(self);
        Block::new(buffer.into(), rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_splits_after_any_row() {
        let mut rng = fastrand::Rng::with_seed(1);
        let rows: Vec<_> =
            (0..300).map(|n| "1".repeat(rng.usize(1..if n % 50 == 0 { 5000 } else { 60 }))).collect();
        let whole = Block::new((rows.join("\n") + "\n").into(), rows.len());
        for count in 0..=rows.len() {
            let mut rest = whole.clone();
            let first = rest.split_to(count);
            assert!(first.iter().eq(rows[..count].iter().map(String::as_bytes)), "{count}");
            assert!(rest.iter().eq(rows[count..].iter().map(String::as_bytes)), "{count}");
        }
    }
}
