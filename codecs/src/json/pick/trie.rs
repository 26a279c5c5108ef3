//! Paths merged by their common prefixes, and the walk that follows them all at once.

use std::ops::Range;

use super::index::Index;
use crate::json::{Key, span};
use crate::short;

/// Where some paths are after the same keys.
#[derive(Clone, Debug, Default)]
pub(super) struct Node {
    /// How many keys lead here.
    level: usize,
    /// The first path that ends here.
    end: Option<usize>,
    /// The paths that go on.
    below: Vec<usize>,
    names: Vec<(String, Node)>,
    indexes: Vec<(usize, Node)>,
    /// A hash table of `names`, with linear probing. Its length is a power of two, and most of it is empty.
    table: Vec<Option<Slot>>,
    /// The names in each [`class`]. Most keys need no hashing.
    classes: Classes,
}

#[derive(Clone, Debug)]
struct Classes([Candidates; CLASSES]);

const CLASSES: usize = 64;

#[derive(Clone, Copy, Debug)]
enum Candidates {
    None,
    One(u8),
    Several,
}

impl Default for Classes {
    fn default() -> Self {
        Self([Candidates::None; CLASSES])
    }
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    digest: Digest,
    name: usize,
}

/// A name's length and its last eight bytes: all of a short one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Digest {
    len: usize,
    tail: u64,
}

impl Digest {
    #[inline(always)]
    fn of(bytes: &[u8], name: Range<usize>) -> Self {
        let len = name.end - name.start;
        let tail = match bytes[..name.end].last_chunk() {
            Some(&tail) if len > 0 => u64::from_le_bytes(tail) >> (64 - 8 * len.min(8)),
            _ => bytes[name].iter().rev().fold(0, |tail, &byte| tail << 8 | u64::from(byte)),
        };
        Self { len, tail }
    }

    #[inline(always)]
    fn hash(self) -> usize {
        ((self.tail ^ self.tail >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
    }
}

/// Sorts names by their length and by the byte before their closing quote.
#[inline(always)]
fn class(len: usize, last: u8) -> usize {
    (9 * len + usize::from(last)) % CLASSES
}

impl Node {
    /// Returns too, for each path that repeats an earlier one, its place and that one's.
    pub(super) fn new(paths: &[Vec<Key>]) -> (Self, Vec<(usize, usize)>) {
        let (mut root, mut repeats) = (Self::default(), Vec::new());
        for (path, keys) in paths.iter().enumerate() {
            let mut node = &mut root;
            for (before, key) in keys.iter().enumerate() {
                node.below.push(path);
                node = match key {
                    Key::Name(name) => child(&mut node.names, name),
                    Key::Index(index) => child(&mut node.indexes, index),
                };
                node.level = before + 1;
            }
            match node.end {
                Some(earlier) => repeats.push((path, earlier)),
                None => node.end = Some(path),
            }
        }
        root.fill_tables();
        (root, repeats)
    }

    fn fill_tables(&mut self) {
        self.table = vec![None; (8 * self.names.len()).next_power_of_two()];
        let mask = self.table.len() - 1;
        for (name, (text, node)) in self.names.iter_mut().enumerate() {
            let digest = Digest::of(text.as_bytes(), 0..text.len());
            let mut at = digest.hash();
            while self.table[at & mask].is_some() {
                at += 1;
            }
            self.table[at & mask] = Some(Slot { digest, name });
            let candidates = &mut self.classes.0[class(text.len(), text.bytes().last().unwrap_or(b'"'))];
            *candidates = match (*candidates, u8::try_from(name)) {
                (Candidates::None, Ok(name)) => Candidates::One(name),
                _ => Candidates::Several,
            };
            node.fill_tables();
        }
        self.indexes.iter_mut().for_each(|(_, node)| node.fill_tables());
    }

    /// Notes that the value here is `value`.
    #[inline(always)]
    pub(super) fn found<'a>(&self, value: &'a [u8], found: &mut [Option<&'a [u8]>]) {
        if let Some(path) = self.end {
            found[path] = Some(value);
        }
    }

    /// Follows the paths into the container that opens at `mark`, and returns the mark that closes it.
    pub(super) fn enter<'a>(
        &self,
        index: &Index<'a, '_>,
        mark: usize,
        found: &mut [Option<&'a [u8]>],
    ) -> usize {
        if index.kind(mark) == b'{' {
            return index.specialised(
                #[inline(always)]
                |known| {
                    known.items(
                        mark,
                        self.level,
                        #[inline(always)]
                        |before, after| {
                            if let Some(node) = self.named(known, known.between(before, before + 1)) {
                                node.take(index, before + 1, after, found);
                            }
                        },
                    )
                },
            );
        }
        let mut count = 0;
        index.items(mark, self.level, |before, after| {
            if let Some((_, node)) = self.indexes.iter().find(|&&(wanted, _)| wanted == count) {
                node.take(index, before, after, found);
            }
            count += 1;
        })
    }

    /// Takes the value between two marks.
    #[inline(always)]
    fn take<'a>(&self, index: &Index<'a, '_>, before: usize, after: usize, found: &mut [Option<&'a [u8]>]) {
        if !self.below.is_empty() {
            // Of duplicate keys the last wins, also where it lacks what an earlier one had.
            for &path in &self.below {
                found[path] = None;
            }
            if index.opens(before + 1) {
                self.enter(index, before + 1, found);
            }
        }
        let value = index.between(before, after);
        if value.start < value.end {
            self.found(&index.bytes[value], found);
        }
    }

    /// The child for the key at `key`, which includes its quotes.
    #[inline(always)]
    fn named(&self, index: &Index, key: Range<usize>) -> Option<&Node> {
        if key.start + 2 > key.end {
            return None;
        }
        if index.escaped && short::contains(index.bytes, key.clone(), b'\\', b'\\') {
            return self.escaped(&index.bytes[key]);
        }
        let name = key.start + 1..key.end - 1;
        match self.classes.0[class(name.end - name.start, index.bytes[name.end - 1])] {
            Candidates::None => None,
            Candidates::One(only) => {
                let (text, node) = &self.names[usize::from(only)];
                short::equal(text.as_bytes(), &index.bytes[name]).then_some(node)
            }
            Candidates::Several => self.find(index.bytes, name),
        }
    }

    fn find(&self, bytes: &[u8], name: Range<usize>) -> Option<&Node> {
        let digest = Digest::of(bytes, name.clone());
        let mut at = digest.hash();
        loop {
            let slot = self.table[at & (self.table.len() - 1)]?;
            if slot.digest == digest {
                let (text, node) = &self.names[slot.name];
                if digest.len <= 8 || short::equal(text.as_bytes(), &bytes[name.clone()]) {
                    return Some(node);
                }
            }
            at += 1;
        }
    }

    #[cold]
    fn escaped(&self, key: &[u8]) -> Option<&Node> {
        self.names.iter().find(|(name, _)| span::is_named(key, name)).map(|(_, node)| node)
    }
}

/// The node under `key`, added if it is new.
fn child<'a, K: Clone + PartialEq>(children: &'a mut Vec<(K, Node)>, key: &K) -> &'a mut Node {
    let at = children.iter().position(|(other, _)| other == key).unwrap_or_else(|| {
        children.push((key.clone(), Node::default()));
        children.len() - 1
    });
    &mut children[at].1
}
