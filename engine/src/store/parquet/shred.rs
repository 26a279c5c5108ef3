//! Splitting rows into tracks, in one pass over their bytes.

use std::collections::HashMap;

use flumen_codecs::json::span::{self, skip_space, skip_string};
use foldhash::fast::RandomState;

use super::batch::{Batch, Track};
use super::encoding::write_varint;
use super::lanes;
use super::scalar::Scalar;
use super::schema::{Fields, Node, Shape};
use crate::store::columns::VALUE;

/// Splits the rows that fit one schema.
pub(super) struct Shredder {
    /// By the `id` of their node, and then one for the rows themselves.
    slots: Vec<Slot>,
    /// For each slot: how its object starts, and what follows it as a member.
    guesses: Vec<Guess>,
}

enum Slot {
    Scalar(Scalar),
    /// The `id` of each member, by name.
    Struct(HashMap<Vec<u8>, usize, RandomState>),
    /// Its elements are the next slot.
    List,
    /// Objects that have had no member.
    Empty,
}

/// What led to the next member's value last time, such as `,"name":`. Rows mostly look alike, so one comparison
/// passes the separator, the key and any spaces.
#[derive(Clone, Default)]
struct Guess {
    head: [u8; 32],
    /// A bit for each byte of `head` that is past the end. The default matches only zeros, which no JSON has.
    unused: u32,
    tail: Vec<u8>,
    len: usize,
    member: usize,
}

impl Shredder {
    pub(super) fn new(fields: &Fields) -> Self {
        let members = |fields: &Fields| {
            let names = fields.columns.names().iter().map(|name| name.as_bytes().to_vec());
            Slot::Struct(names.zip(fields.nodes.iter().map(|node| node.id)).collect())
        };
        let slot = |node: &Node| match (&node.shape, node.leaf()) {
            (Shape::Struct(fields), None) => members(fields),
            (Shape::Struct(_), Some(_)) => Slot::Empty,
            (Shape::Inferred(seen), Some(leaf)) => Slot::Scalar(Scalar::new(leaf, Some(*seen))),
            (_, Some(leaf)) => Slot::Scalar(Scalar::new(leaf, None)),
            (_, None) => Slot::List,
        };
        let slots: Vec<_> = fields.all().into_iter().map(slot).chain([members(fields)]).collect();
        Self { guesses: vec![Guess::default(); 2 * slots.len()], slots }
    }

    /// Fills `batch` with the rows of NDJSON. `None` if one does not fit, or repeats a name.
    pub(super) fn shred(&mut self, rows: &[u8], batch: &mut Batch) -> Option<()> {
        let root = self.slots.len() - 1;
        batch.tracks.resize_with(root, Track::default);
        batch.tracks.iter_mut().for_each(Track::clear);
        (batch.rows, batch.bytes) = (0, rows.len());
        let mut pass = self.pass(rows, &mut batch.tracks);
        let mut at = 0;
        while let Some(&first) = rows.get(at) {
            at = 1 + match first {
                b'{' => pass.object(root, batch.rows, at)?,
                _ => pass.value(pass.member(root, VALUE.as_bytes())?, batch.rows, at)?,
            };
            batch.rows += 1;
        }
        Some(())
    }

    /// Puts one value at a place of the node `id`.
    pub(super) fn put(&mut self, json: &[u8], id: usize, place: usize, batch: &mut Batch) -> Option<()> {
        self.pass(json, &mut batch.tracks).value(id, place, 0).map(drop)
    }

    /// Tells the schema what its values have been, which decides how it widens.
    pub(super) fn report(&self, fields: &mut Fields) {
        fields.for_each(&mut |node| {
            if let (Shape::Inferred(seen), Slot::Scalar(scalar)) = (&mut node.shape, &self.slots[node.id]) {
                *seen = scalar.seen;
            }
        });
    }

    fn pass<'a>(&'a mut self, json: &'a [u8], tracks: &'a mut [Track]) -> Pass<'a> {
        Pass { json, slots: &mut self.slots, guesses: &mut self.guesses, tracks }
    }
}

/// Its functions take what starts at `at` in `json`, and return where that ends.
struct Pass<'a> {
    json: &'a [u8],
    slots: &'a mut [Slot],
    guesses: &'a mut [Guess],
    tracks: &'a mut [Track],
}

impl Pass<'_> {
    #[inline(always)]
    fn value(&mut self, id: usize, place: usize, at: usize) -> Option<usize> {
        let (json, track) = (self.json, self.tracks.get_mut(id)?);
        track.enter(place)?;
        let slot = self.slots.get_mut(id)?;
        let rest = json.get(at..)?;
        let first = *rest.first()?;
        if first == b'n' {
            track.set_null();
            return Some(at + "null".len());
        }
        if let Slot::Scalar(scalar) = slot {
            return Some(at + scalar.push(rest, track)?);
        }
        match (slot, first) {
            (Slot::Struct(_), b'{') => {
                let place = track.present() - 1;
                self.object(id, place, at)
            }
            (Slot::List, b'[') => self.list(id, at),
            (Slot::Empty, b'{') => {
                let end = Some(skip_space(json, at + 1)).filter(|&end| json.get(end) == Some(&b'}'))?;
                track.values.extend_from_slice(b"\x02\0\0\0{}");
                Some(end + 1)
            }
            _ => None,
        }
    }

    /// `place` is the one that its members have in their tracks.
    fn object(&mut self, id: usize, place: usize, mut at: usize) -> Option<usize> {
        let (json, mut guess) = (self.json, 2 * id);
        loop {
            if !self.guesses.get(guess)?.matches(json.get(at..)?) {
                let mut next = skip_space(json, at);
                if matches!(json.get(next), Some(b'{' | b',')) {
                    next = skip_space(json, next + 1);
                }
                if json.get(next) == Some(&b'}') {
                    return Some(next + 1);
                }
                self.learn(id, guess, at, next)?;
            }
            let Guess { len, member, .. } = self.guesses[guess];
            at = self.value(member, place, skip_space(json, at + len))?;
            if json.get(at) == Some(&b'}') {
                return Some(at + 1);
            }
            guess = 2 * member + 1;
        }
    }

    /// Corrects a guess by the member of `id` whose key starts at `key`.
    #[inline(never)]
    fn learn(&mut self, id: usize, guess: usize, at: usize, key: usize) -> Option<()> {
        let (json, key_end) = (self.json, skip_string(self.json, key));
        let member = self.member(id, &span::unescape(json.get(key..key_end)?))?;
        let value = skip_space(json, skip_space(json, key_end) + 1);
        self.guesses[guess].set(json.get(at..)?, value - at, member)
    }

    #[inline]
    fn member(&self, id: usize, name: &[u8]) -> Option<usize> {
        if let Slot::Struct(members) = &self.slots[id] { members.get(name).copied() } else { None }
    }

    fn list(&mut self, id: usize, open: usize) -> Option<usize> {
        let (json, first) = (self.json, self.tracks.get(id + 1)?.len);
        let (mut at, mut count) = (skip_space(json, open + 1), 0);
        while *json.get(at)? != b']' {
            let element = skip_space(json, at + usize::from(count > 0));
            at = skip_space(json, self.value(id + 1, first + count, element)?);
            count += 1;
        }
        write_varint(&mut self.tracks[id].lengths, count);
        Some(at + 1)
    }
}

impl Guess {
    #[inline(always)]
    fn matches(&self, json: &[u8]) -> bool {
        let Some((head, rest)) = json.split_first_chunk::<32>() else { return false };
        lanes::equal(head, &self.head) | self.unused == u32::MAX
            && (self.len <= 32 || rest.starts_with(&self.tail))
    }

    /// Expects the first `len` bytes of `json`.
    fn set(&mut self, json: &[u8], len: usize, member: usize) -> Option<()> {
        /// Longer bytes are not worth remembering.
        const MAX_LEN: usize = 512;
        (self.len, self.member) = (len, member);
        self.tail.clear();
        (self.head, self.unused) = match json.first_chunk::<32>().filter(|_| len <= MAX_LEN) {
            Some(head) => {
                if len > 32 {
                    self.tail.extend_from_slice(json.get(32..len)?);
                }
                (*head, u32::MAX.unbounded_shl(len as u32))
            }
            None => Default::default(),
        };
        Some(())
    }
}
