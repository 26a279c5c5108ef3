//! Where the members and elements of valid JSON start and end, so that a walk never looks inside those it passes.

use std::cell::Cell;
use std::ops::Range;

use crate::json::scanner::{BATCH, FOLD, Strings, WHITESPACE, each_block};
use crate::simd::{Backend, Kernel, Set, Simd, apart, bits_from, first, window, window_mut};

/// The most bytes that are indexed, since an index can be seven times their size.
const MAX_LEN: usize = 4 << 20;
/// The most levels of containers that are indexed.
const MAX_LEVELS: usize = 16;

/// The structural characters, once [`FOLD`] is set.
const STRUCTURE: Set = Set::new(b"{}:,");
/// The whitespace within a line.
const SPACES: Set = Set::new(b" \t\r");

/// The buffers of an [`Index`].
#[derive(Default)]
struct Marks {
    kinds: Vec<u8>,
    offsets: Vec<u32>,
    ends: Vec<u8>,
}

thread_local! {
    static SPARE: Cell<Option<Box<Marks>>> = const { Cell::new(None) };
}

/// The *marks* of some JSON: its structural characters, in order. Past the last there are two that are zero
/// and lie at the end, so that a walk over invalid JSON stops there.
pub(super) struct Index<'a, 'b> {
    pub(super) bytes: &'a [u8],
    kinds: &'b [u8],
    offsets: &'b [u32],
    /// For each level, `stride` bytes with a bit for each mark: whether it is a comma or the closing bracket of
    /// a container that lies in so many others.
    ends: &'b [u8],
    stride: usize,
    /// Whether there is whitespace between tokens, other than newlines after rows.
    pub(super) spaced: bool,
    /// Whether a key may hold a backslash.
    pub(super) escaped: bool,
}

/// Calls `visit` with the index of `bytes`, which are rows or one trimmed value, for walks through up to `levels`
/// containers. There is none if either is too many.
#[inline]
pub(super) fn with_index<'a>(
    backend: Backend,
    bytes: &'a [u8],
    levels: usize,
    visit: impl FnOnce(Option<Index<'a, '_>>),
) {
    if bytes.len() > MAX_LEN || levels > MAX_LEVELS {
        return visit(None);
    }
    let mut marks = SPARE.take().unwrap_or_default();
    visit(Some(backend.run(Indexing { bytes, levels, marks: &mut marks })));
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
    /// Calls `walk` with this index. Most have no spaces or escaped keys, and for those it is compiled apart.
    #[inline(always)]
    pub(super) fn specialised<R>(&self, mut walk: impl FnMut(&Self) -> R) -> R {
        match self.spaced || self.escaped {
            true => walk(self),
            false => walk(&Self { spaced: false, escaped: false, ..*self }),
        }
    }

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

    /// Walks the container that opens at `mark` inside `level` others, and returns the mark that closes it.
    /// `item` is given the marks before and after each member or element. An empty container has one of no bytes.
    #[inline(always)]
    pub(super) fn items(&self, mut mark: usize, level: usize, mut item: impl FnMut(usize, usize)) -> usize {
        let ends = &self.ends[level * self.stride..];
        let (mut from, mut bits) = (mark + 1, bits_from(ends, mark + 1) & first(56));
        loop {
            while bits == 0 {
                from += 56;
                bits = bits_from(ends, from) & first(56);
            }
            let end = from + bits.trailing_zeros() as usize;
            bits &= bits - 1;
            item(mark, end);
            if self.kinds[end] != b',' {
                return end;
            }
            mark = end;
        }
    }

    /// Takes the row at `cursor`. If it is a container, `walk` is given its first mark, and returns its last.
    #[inline(always)]
    pub(super) fn next_row(
        &self,
        cursor: &mut Cursor,
        walk: impl FnOnce(usize) -> usize,
    ) -> Option<&'a [u8]> {
        let start = cursor.offset;
        let end = if self.bytes.get(start)? | FOLD == b'{' && self.opens(cursor.mark) {
            cursor.mark = walk(cursor.mark) + 1;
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
    levels: usize,
    marks: &'b mut Marks,
}

impl<'a, 'b> Kernel for Indexing<'a, 'b> {
    type Output = Index<'a, 'b>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Index<'a, 'b> {
        let Self { bytes, levels, marks: Marks { kinds, offsets, ends } } = self;
        // Rows end with a newline and hold none. One value may hold some, and is trimmed.
        let spaces = if bytes.ends_with(b"\n") { &SPACES } else { &WHITESPACE };
        let mut marker = Marker::default();
        for section in bytes.chunks(BATCH).chain(bytes.is_empty().then_some(bytes)) {
            let room = marker.len + section.len() + 128;
            if kinds.len() < room {
                kinds.resize(room, 0);
                offsets.resize(room, 0);
            }
            let (kinds, offsets) = (&mut kinds[..room], &mut offsets[..room]);
            marker = apart!(simd, marker.section(simd, section, spaces, kinds, offsets));
        }
        let Marker { len, blanks, escaped, .. } = marker;
        *window_mut(kinds, len) = [0; 64];
        offsets[len..len + 2].fill(bytes.len() as u32);

        let stride = 8 * (len / 64 + 2);
        if ends.len() < levels * stride {
            ends.resize(levels * stride, 0);
        }
        let ends = &mut ends[..levels * stride];
        find_ends(simd, kinds, len, stride, ends);
        let (kinds, offsets) = (&kinds[..len + 2], &offsets[..len + 2]);
        Index { bytes, kinds, offsets, ends, stride, spaced: blanks != 0, escaped }
    }
}

/// Finds marks.
#[derive(Clone, Copy, Default)]
struct Marker {
    strings: Strings,
    /// Bit 0: the open string holds a backslash. Bit 1: the last byte closed a string that held one.
    pending: u64,
    /// How many marks there are.
    len: usize,
    /// The offset of the next block.
    base: u32,
    blanks: u64,
    escaped: bool,
}

impl Marker {
    #[inline(always)]
    fn section<S: Simd>(
        mut self,
        simd: S,
        bytes: &[u8],
        spaces: &Set,
        kinds: &mut [u8],
        offsets: &mut [u32],
    ) -> Self {
        let offsets = &mut offsets[..kinds.len()];
        each_block(
            simd,
            bytes,
            #[inline(always)]
            |block| self.block(simd, block.vector, spaces, kinds, offsets),
        );
        self
    }

    #[inline(always)]
    fn block<S: Simd>(
        &mut self,
        simd: S,
        vector: S::Vector,
        spaces: &Set,
        kinds: &mut [u8],
        offsets: &mut [u32],
    ) {
        let (mut quotes, backslashes) = (simd.eq(vector, b'"'), simd.eq(vector, b'\\'));
        let spaces = simd.one_of(vector, spaces);
        // A byte that is escaped lies in a string that holds a backslash.
        let outside = if backslashes | self.pending != 0 {
            std::hint::cold_path();
            quotes &= !self.strings.escapes(backslashes, 64);
            let outside = self.strings.outside(simd, quotes);
            let inside = !outside ^ quotes;
            // The sum carries from a backslash to the quote that closes its string.
            let (sum, open) = inside.overflowing_add(backslashes & inside | self.pending & 1);
            let closers = sum & !inside;
            self.escaped |= (closers << 1 | self.pending >> 1) & (simd.eq(vector, b':') | spaces) != 0;
            self.pending = closers >> 63 << 1 | u64::from(open);
            outside
        } else {
            self.strings.outside(simd, quotes)
        };
        self.blanks |= spaces & outside;
        let marks = simd.one_of(simd.or(vector, FOLD), &STRUCTURE) & outside;
        simd.compress(vector, marks, window_mut(kinds, self.len));
        simd.positions(marks, self.base, window_mut(offsets, self.len));
        self.len += marks.count_ones() as usize;
        self.base += 64;
    }
}

/// Fills [`Index::ends`] from the first `len` marks. Those past them count as ends.
#[inline(always)]
fn find_ends<S: Simd>(simd: S, kinds: &[u8], len: usize, stride: usize, ends: &mut [u8]) {
    let mut open = 0_isize;
    for at in (0..=len).step_by(64) {
        let kinds = simd.load(window(kinds, at));
        let (openers, closers) = (simd.eq(simd.or(kinds, FOLD), b'{'), simd.eq(simd.or(kinds, FOLD), b'}'));
        let (either, past) = (closers | simd.eq(kinds, b','), simd.eq(kinds, 0));
        let depths = simd.tally(openers, closers << 1);
        let (mut place, mut wanted) = (at / 8, 65 - open);
        while let Some(mask) = ends.get_mut(place..).and_then(<[u8]>::first_chunk_mut) {
            *mask = (simd.eq(depths, u8::try_from(wanted).unwrap_or(u8::MAX)) & either | past).to_le_bytes();
            (place, wanted) = (place + stride, wanted + 1);
        }
        open += openers.count_ones() as isize - closers.count_ones() as isize;
    }
}
