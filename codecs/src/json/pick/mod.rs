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
use crate::Block;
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
    backend: Backend,
}

impl Picker {
    /// A picker for `paths`, which may repeat or lead into each other.
    pub fn new(paths: &[Vec<Key>]) -> Self {
        Self { paths: paths.to_vec(), root: Node::new(paths), backend: Backend::detect() }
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
        with_index(self.backend, value, |index| {
            let Some(index) = index else { return self.pick_slowly(value, found) };
            found[..self.paths.len()].fill(None);
            self.root.enter(&index, 0, found);
            self.root.found(value, found);
        });
    }

    /// As [`each`](Self::each), and tells whether the row may have whitespace between its tokens.
    #[inline]
    fn each_row<'a>(&self, block: &'a Block, mut visit: impl FnMut(&'a [u8], &[Option<&'a [u8]>], bool)) {
        let found = &mut vec![None; self.paths.len()][..];
        for rows in batches(block.bytes()) {
            with_index(self.backend, rows, |index| {
                let Some(index) = index else {
                    self.pick_slowly(rows.trim_ascii(), found);
                    return visit(rows.trim_ascii(), found, true);
                };
                let mut cursor = Cursor::default();
                loop {
                    found.fill(None);
                    let walk = |mark| self.root.enter(&index, mark, found);
                    let Some(row) = index.next_row(&mut cursor, walk) else { break };
                    self.root.found(row, found);
                    visit(row, found, index.spaced);
                }
            });
        }
    }

    /// Picks from a value that is too long to index.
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
        with_index(Backend::detect(), rows, |index| {
            let Some(index) = index else {
                return visit(rows.trim_ascii(), &span::members(rows.trim_ascii()).collect::<Vec<_>>());
            };
            let mut cursor = Cursor::default();
            loop {
                members.clear();
                let member = |key, colon| {
                    let after = index.skip(colon + 1);
                    members.push((&rows[key], &rows[index.between(colon, after)]));
                    after
                };
                let walk = |mark| match index.kind(mark) {
                    b'{' => index.members(mark, member),
                    _ => index.skip(mark),
                };
                let Some(row) = index.next_row(&mut cursor, walk) else { break };
                visit(row, &members);
            }
        });
    }
}
