//! Paths merged by their common prefixes, and the walk that follows them all at once.

use std::ops::Range;

use super::index::Index;
use crate::json::{Key, span};
use crate::short;

/// Where some paths are after the same keys.
#[derive(Clone, Debug, Default)]
pub(super) struct Node {
    /// The paths that end here.
    ends: Vec<usize>,
    /// The paths that go on.
    below: Vec<usize>,
    names: Vec<(String, Node)>,
    indexes: Vec<(usize, Node)>,
    /// A hash table of `names`, with linear probing. Its length is a power of two, and most of it is empty.
    table: Vec<Option<Slot>>,
    /// The names of each length, modulo [`LENGTHS`]. Most keys need no hashing.
    lengths: [Candidates; LENGTHS],
}

const LENGTHS: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
enum Candidates {
    #[default]
    None,
    One(u8),
    Several,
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
        let len = name.len();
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

impl Node {
    pub(super) fn new(paths: &[Vec<Key>]) -> Self {
        let mut root = Self::default();
        for (path, keys) in paths.iter().enumerate() {
            let mut node = &mut root;
            for key in keys {
                node.below.push(path);
                node = match key {
                    Key::Name(name) => child(&mut node.names, name),
                    Key::Index(index) => child(&mut node.indexes, index),
                };
            }
            node.ends.push(path);
        }
        root.fill_tables();
        root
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
            let candidates = &mut self.lengths[text.len() % LENGTHS];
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
        for &path in &self.ends {
            found[path] = Some(value);
        }
    }

    /// Follows the paths into the container that opens at `mark`, and returns the mark after it.
    pub(super) fn enter<'a>(
        &self,
        index: &Index<'a, '_>,
        mark: usize,
        found: &mut [Option<&'a [u8]>],
    ) -> usize {
        if index.kind(mark) == b'{' && !self.names.is_empty() {
            return index.members(mark, |key, colon| match self.named(index, key) {
                Some(node) => node.take(index, colon, found),
                None => index.skip(colon + 1),
            });
        }
        if index.kind(mark) == b'[' && !self.indexes.is_empty() {
            let mut count = 0;
            return index.elements(mark, |before| {
                count += 1;
                match self.indexes.iter().find(|&&(wanted, _)| wanted == count - 1) {
                    Some((_, node)) => node.take(index, before, found),
                    None => index.skip(before + 1),
                }
            });
        }
        index.skip(mark)
    }

    /// Takes the value that follows the mark `before`, and returns the mark after it.
    #[inline(always)]
    fn take<'a>(&self, index: &Index<'a, '_>, before: usize, found: &mut [Option<&'a [u8]>]) -> usize {
        // Of duplicate keys the last wins, also where it lacks what an earlier one had.
        for &path in &self.below {
            found[path] = None;
        }
        let after = if index.opens(before + 1) { self.enter(index, before + 1, found) } else { before + 1 };
        if let Some(value @ [_, ..]) = index.bytes.get(index.between(before, after)) {
            self.found(value, found);
        }
        after
    }

    /// The child for the key at `key`, which includes its quotes.
    #[inline(always)]
    fn named(&self, index: &Index, key: Range<usize>) -> Option<&Node> {
        if key.len() < 2 {
            return None;
        }
        if index.escaped && short::contains(index.bytes, key.clone(), b'\\', b'\\') {
            return self.escaped(&index.bytes[key]);
        }
        let name = key.start + 1..key.end - 1;
        match self.lengths[name.len() % LENGTHS] {
            Candidates::None => None,
            Candidates::One(only) => {
                let (text, node) = &self.names[usize::from(only)];
                short::equal(text.as_bytes(), &index.bytes[name]).then_some(node)
            }
            Candidates::Several => self.find(index.bytes, name),
        }
    }

    #[cold]
    fn escaped(&self, key: &[u8]) -> Option<&Node> {
        self.names.iter().find(|(name, _)| span::is_named(key, name)).map(|(_, node)| node)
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
}

/// The node under `key`, added if it is new.
fn child<'a, K: Clone + PartialEq>(children: &'a mut Vec<(K, Node)>, key: &K) -> &'a mut Node {
    let at = children.iter().position(|(other, _)| other == key).unwrap_or_else(|| {
        children.push((key.clone(), Node::default()));
        children.len() - 1
    });
    &mut children[at].1
}
