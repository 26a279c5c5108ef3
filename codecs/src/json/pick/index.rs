//! Where the brackets, colons and commas of valid JSON are, so that a walk never looks at the bytes between.

use std::cell::Cell;
use std::ops::Range;

use wide::u8x16;

use crate::json::scanner::{FOLD, SPACES, STRUCTURE, Strings, WHITESPACE};
use crate::simd::{Backend, Kernel, Simd, window_mut};

/// How many bytes of rows are indexed at once, give or take a row.
const BATCH: usize = 16 << 10;
/// The most bytes that are indexed, since an index can be five times their size.
const MAX_LEN: usize = 4 << 20;

/// The buffers of an [`Index`].
#[derive(Default)]
struct Marks {
    kinds: Vec<u8>,
    offsets: Vec<u32>,
}

thread_local! {
    static SPARE: Cell<Option<Box<Marks>>> = const { Cell::new(None) };
}

/// The *marks* of some JSON: its structural characters, in order. Past the last there are some that are zero
/// and lie at the end, so that a walk over invalid JSON stops there.
pub(super) struct Index<'a, 'b> {
    pub(super) bytes: &'a [u8],
    kinds: &'b [u8],
    offsets: &'b [u32],
    len: usize,
    /// Whether there is whitespace between tokens, other than newlines after rows.
    pub(super) spaced: bool,
    /// Whether a key may hold a backslash.
    pub(super) escaped: bool,
}

/// Calls `visit` with the index of `bytes`, which are rows or one trimmed value, or with none if they are too many.
#[inline]
pub(super) fn with_index<'a>(backend: Backend, bytes: &'a [u8], visit: impl FnOnce(Option<Index<'a, '_>>)) {
    if bytes.len() > MAX_LEN {
        return visit(None);
    }
    let mut marks = SPARE.take().unwrap_or_default();
    visit(Some(backend.run(Indexing { bytes, marks: &mut marks })));
    SPARE.set(Some(marks));
}

/// Cuts NDJSON into runs of rows to index. A run that is too long for that is one row.
pub(super) fn batches(mut rows: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (head, tail) = rows.split_at(rows.len().min(BATCH));
        let end = memchr::memrchr(b'\n', head).or_else(|| Some(head.len() + memchr::memchr(b'\n', tail)?))?;
        rows.split_off(..=end)
    })
}

impl<'a> Index<'a, '_> {
    #[inline(always)]
    pub(super) fn kind(&self, mark: usize) -> u8 {
        self.kinds[mark]
    }

    #[inline(always)]
    pub(super) fn opens(&self, mark: usize) -> bool {
        self.kinds[mark] | FOLD == b'{'
    }

    /// Where the text is between two marks, without the whitespace around it.
    #[inline(always)]
    pub(super) fn between(&self, after: usize, before: usize) -> Range<usize> {
        let (mut start, mut end) = (self.offsets[after] as usize + 1, self.offsets[before] as usize);
        if self.spaced {
            while start < end && self.bytes[start] <= b' ' {
                start += 1;
            }
            while start < end && self.bytes[end - 1] <= b' ' {
                end -= 1;
            }
        }
        start..end
    }

    /// The mark after the value whose first mark, if it has any, is `mark`.
    #[inline(always)]
    pub(super) fn skip(&self, mark: usize) -> usize {
        if self.opens(mark) { self.skip_container(mark) } else { mark }
    }

    /// The mark after the container that opens at `mark`. Only brackets of its own sort need counting.
    fn skip_container(&self, mark: usize) -> usize {
        let opener = self.kinds[mark];
        let (mut at, mut depth) = (mark + 1, 1);
        while at < self.len {
            let (mut openers, mut closers) = (0, 0);
            for (half, &kinds) in self.kinds[at..at + 32].as_chunks().0.iter().enumerate() {
                openers |= u8x16::from_array(kinds).simd_eq(u8x16::splat(opener)).to_bitmask() << (16 * half);
                closers |=
                    u8x16::from_array(kinds).simd_eq(u8x16::splat(opener + 2)).to_bitmask() << (16 * half);
            }
            let mut brackets = openers | closers;
            while brackets != 0 {
                let place = brackets.trailing_zeros();
                depth = depth + 2 * (openers >> place & 1) - 1;
                if depth == 0 {
                    return at + place as usize + 1;
                }
                brackets &= brackets - 1;
            }
            at += 32;
        }
        self.len
    }

    /// Walks the object that opens at `mark`, and returns the mark after it. `member` is given the place of each
    /// key, with its quotes, and the mark of its colon, and returns the mark after the value.
    #[inline(always)]
    pub(super) fn members(
        &self,
        mut mark: usize,
        mut member: impl FnMut(Range<usize>, usize) -> usize,
    ) -> usize {
        while self.kinds[mark + 1] == b':' {
            mark = member(self.between(mark, mark + 1), mark + 1);
            if self.kinds[mark] != b',' {
                return self.len.min(mark + 1);
            }
        }
        self.len.min(mark + 2)
    }

    /// Walks the array that opens at `mark`, and returns the mark after it. `element` is given the mark before
    /// each element, and returns the mark after it. An empty array has one element of no bytes.
    #[inline(always)]
    pub(super) fn elements(&self, mut mark: usize, mut element: impl FnMut(usize) -> usize) -> usize {
        loop {
            mark = element(mark);
            if self.kinds[mark] != b',' {
                return self.len.min(mark + 1);
            }
        }
    }

    /// Takes the row at `cursor`. If it is a container, `walk` is given its first mark, and returns the mark
    /// after it.
    #[inline(always)]
    pub(super) fn next_row(
        &self,
        cursor: &mut Cursor,
        walk: impl FnOnce(usize) -> usize,
    ) -> Option<&'a [u8]> {
        let start = cursor.offset;
        let end = if self.bytes.get(start)? | FOLD == b'{' && self.opens(cursor.mark) {
            cursor.mark = walk(cursor.mark);
            self.offsets[cursor.mark - 1] as usize + 1
        } else {
            start + memchr::memchr(b'\n', &self.bytes[start..])?
        };
        cursor.offset = end + 1;
        self.bytes.get(start..end)
    }
}

/// The start of a row in an [`Index`].
#[derive(Default)]
pub(super) struct Cursor {
    offset: usize,
    mark: usize,
}

struct Indexing<'a, 'b> {
    bytes: &'a [u8],
    marks: &'b mut Marks,
}

impl<'a, 'b> Kernel for Indexing<'a, 'b> {
    type Output = Index<'a, 'b>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Index<'a, 'b> {
        let Self { bytes, marks: Marks { kinds, offsets } } = self;
        let mut strings = Strings::default();
        // Rows end with a newline and hold none. One value may hold some, and is trimmed.
        let spaces = if bytes.ends_with(b"\n") { &SPACES } else { &WHITESPACE };
        let (mut len, mut base, mut blanks, mut escaped) = (0, 0, 0, false);
        // Bit 0: the open string holds a backslash. Bit 1: the last byte closed a string that held one.
        let mut pending = 0;
        for section in bytes.chunks(BATCH) {
            if kinds.len() < len + section.len() + 64 {
                kinds.resize(len + section.len() + 64, 0);
                offsets.resize(kinds.len(), 0);
            }
            let (kinds, offsets) = (&mut kinds[..], &mut offsets[..]);
            for block in section.chunks(64) {
                let vector = simd.load_start(block);
                let (mut quotes, backslashes) = (simd.eq(vector, b'"'), simd.eq(vector, b'\\'));
                let outside = if strings.has_escapes(backslashes | pending) {
                    quotes &= !strings.escapes(backslashes, 64);
                    let inside = strings.inside(simd, quotes);
                    // The sum carries from a backslash to the quote that closes its string.
                    let (sum, open) = inside.overflowing_add(backslashes & inside | pending & 1);
                    let closers = sum & !inside;
                    let after_key = simd.eq(vector, b':') | simd.one_of(vector, spaces);
                    escaped |= (closers << 1 | pending >> 1) & after_key != 0;
                    pending = closers >> 63 << 1 | u64::from(open);
                    !inside
                } else {
                    !strings.inside(simd, quotes)
                };
                blanks |= simd.one_of(vector, spaces) & outside;
                let marks = simd.one_of(simd.or(vector, FOLD), &STRUCTURE) & outside;
                simd.compress(vector, marks, window_mut(kinds, len));
                simd.positions(marks, base, window_mut(offsets, len));
                len += marks.count_ones() as usize;
                base += 64;
            }
        }
        if kinds.len() < len + 64 {
            kinds.resize(len + 64, 0);
            offsets.resize(len + 64, 0);
        }
        *window_mut(kinds, len) = [0; 64];
        offsets[len..len + 2].fill(bytes.len() as u32);
        Index { bytes, kinds, offsets, len, spaced: blanks != 0, escaped }
    }
}
