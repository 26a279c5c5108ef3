//! Values picked out of many rows, in one pass over each.

mod index;
mod projection;
#[cfg(test)]
mod tests;
mod trie;

use self::index::{Cursor, batches, with_index};
pub use self::projection::Projection;
use self::trie::Node;
use super::{Key, span};
use crate::block::{Block, Rows};
use crate::simd::Backend;

/// Finds the values at several paths at once. It agrees with [`span::get`]: escaped keys match, and of duplicate
/// keys the last wins.
///
/// ```
/// use flumen_codecs::json::{Key, Picker};
///
/// let picker = Picker::new(&[vec![Key::Name("tags".into()), Key::Index(1)], vec![Key::Name("id".into())]]);
/// let mut found = [None; 2];
/// picker.one(br#"{"tags": ["a", "b"]}"#, &mut found);
/// assert_eq!(found, [Some(&br#""b""#[..]), None]);
/// ```
#[derive(Clone, Debug)]
pub struct Picker {
    paths: Vec<Vec<Key>>,
    root: Node,
    /// The place of each path that repeats an earlier one, and that one's.
    repeats: Vec<(usize, usize)>,
    /// How many containers the longest path leads through.
    levels: usize,
    backend: Backend,
}

impl Picker {
    /// A picker for `paths`, which may repeat or lead into each other.
    pub fn new(paths: &[Vec<Key>]) -> Self {
        let (root, repeats) = Node::new(paths);
        let levels = paths.iter().map(Vec::len).fold(1, usize::max);
        Self { paths: paths.to_vec(), root, repeats, levels, backend: Backend::detect() }
    }

    /// Runs on `backend` in place of the best one.
    #[must_use]
    pub fn on(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Calls `visit` with each row and what each path finds in it.
    pub fn each<'a>(&self, block: &'a Block, mut visit: impl FnMut(&'a [u8], &[Option<&'a [u8]>])) {
        self.each_row(block, |row, found, _| visit(row, found));
    }

    /// Sets `found` to what each path finds in the valid JSON `value`.
    ///
    /// # Panics
    ///
    /// If `found` has fewer places than there are paths.
    pub fn one<'a>(&self, value: &'a [u8], found: &mut [Option<&'a [u8]>]) {
        let value = value.trim_ascii();
        with_index(self.backend, value, self.levels, |index| {
            let Some(index) = index else { return self.pick_slowly(value, found) };
            found[..self.paths.len()].fill(None);
            if index.opens(0) {
                self.root.enter(&index, 0, found);
            }
            self.complete(value, found);
        });
    }

    /// As [`each`](Self::each), and tells whether the row may have whitespace between its tokens.
    #[inline]
    fn each_row<'a>(&self, block: &'a Block, mut visit: impl FnMut(&'a [u8], &[Option<&'a [u8]>], bool)) {
        let found = &mut vec![None; self.paths.len()][..];
        for rows in batches(block.bytes()) {
            with_index(self.backend, rows, self.levels, |index| {
                let Some(index) = index else {
                    return Rows::new(rows).for_each(|row| {
                        self.pick_slowly(row, found);
                        visit(row, found, true);
                    });
                };
                let mut cursor = Cursor::default();
                loop {
                    found.fill(None);
                    let walk = |mark| self.root.enter(&index, mark, found);
                    let Some(row) = index.next_row(&mut cursor, walk) else { break };
                    self.complete(row, found);
                    visit(row, found, index.spaced);
                }
            });
        }
    }

    /// Adds what a walk over `value` does not find.
    #[inline(always)]
    fn complete<'a>(&self, value: &'a [u8], found: &mut [Option<&'a [u8]>]) {
        self.root.found(value, found);
        for &(repeat, earlier) in &self.repeats {
            found[repeat] = found[earlier];
        }
    }

    /// Picks from a value that has no index.
    fn pick_slowly<'a>(&self, value: &'a [u8], found: &mut [Option<&'a [u8]>]) {
        for (keys, found) in self.paths.iter().zip(found) {
            *found = span::get(value, keys);
        }
    }
}

/// Calls `visit` with each row and its members, as [`span::members`] gives them: each key with its quotes, and
/// duplicates included. A row that is not an object has none.
pub fn each_member<'a>(block: &'a Block, mut visit: impl FnMut(&'a [u8], &[(&'a [u8], &'a [u8])])) {
    let mut members = Vec::new();
    for rows in batches(block.bytes()) {
        with_index(Backend::detect(), rows, 1, |index| {
            let Some(index) = index else {
                return visit(rows.trim_ascii(), &span::members(rows.trim_ascii()).collect::<Vec<_>>());
            };
            let mut cursor = Cursor::default();
            loop {
                members.clear();
                let member = |before, after| {
                    let colon = before + 1;
                    if index.kind(colon) == b':' {
                        members
                            .push((&rows[index.between(before, colon)], &rows[index.between(colon, after)]));
                    }
                };
                let walk = |mark| index.items(mark, 0, member);
                let Some(row) = index.next_row(&mut cursor, walk) else { break };
                visit(row, &members);
            }
        });
    }
}
