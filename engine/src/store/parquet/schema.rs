//! The tree of a Parquet file's columns, which grows to fit every row.

use flumen_codecs::json::span::{self, Kind};
use serde::{Deserialize, Serialize};

use super::leaf::Leaf;
use crate::store::columns::{Columns, VALUE_KEY};
use crate::store::seen::{Family, Seen};
use crate::store::{ColumnType, OutputSettings, Result};

/// Beyond these, a nested value is a JSON column: an object with that many names is a map, not a record.
const MAX_DEPTH: usize = 20;
const MAX_FIELDS: usize = 1000;
const MAX_NODES: usize = 10_000;

/// The members of the rows, or of the objects at one place in them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Fields {
    pub(super) columns: Columns,
    pub(super) nodes: Vec<Node>,
}

/// One place in the rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Node {
    pub(super) shape: Shape,
    /// Its place in [`Fields::all`].
    pub(super) id: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Shape {
    Inferred(Seen),
    Given(Leaf),
    Struct(Fields),
    List(Box<Node>),
}

impl Fields {
    /// Adds the top-level columns among `names` that are new.
    pub(super) fn add(&mut self, names: &[String], settings: &OutputSettings) {
        for name in names {
            if self.columns.add(name) == self.nodes.len() {
                self.nodes.push(Node::new(settings.type_of(name)));
            }
        }
        self.number();
    }

    /// Every node, each before those below it. The leaves are in the order of the file.
    pub(super) fn all(&self) -> Vec<&Node> {
        self.nodes.iter().flat_map(Node::all).collect()
    }

    /// Visits the nodes in the order of [`all`](Self::all).
    pub(super) fn for_each(&mut self, visit: &mut impl FnMut(&mut Node)) {
        self.nodes.iter_mut().for_each(|node| node.for_each(visit));
    }

    /// Widens the columns until the rows of NDJSON fit.
    pub(super) fn widen(&mut self, rows: &[u8], settings: &OutputSettings) -> Result<()> {
        let mut room = MAX_NODES.saturating_sub(self.nodes.iter().map(Node::count).sum());
        for row in lines(rows) {
            let bare = (span::kind(row) != Kind::Object).then_some((VALUE_KEY, row));
            let mut place = 0;
            for (key, value) in span::members(row).chain(bare) {
                if self.columns.key(place) != Some(key) {
                    place = self.columns.place(key)?;
                }
                if place == self.nodes.len() {
                    self.nodes.push(Node::new(settings.type_of(&span::text(key))));
                }
                self.nodes[place].widen(value, 0, &mut room);
                place += 1;
            }
        }
        self.number();
        Ok(())
    }

    fn number(&mut self) {
        let mut ids = 0..;
        self.for_each(&mut |node| node.id = ids.next().unwrap_or_default());
    }

    /// Widens the fields until `object` fits. False if it has too many.
    fn widen_nested(&mut self, object: &[u8], depth: usize, room: &mut usize) -> bool {
        let mut place = 0;
        for (key, value) in span::members(object) {
            if self.columns.key(place) != Some(key) {
                place = self.columns.add(&span::text(key));
            }
            if place == self.nodes.len() {
                if place == MAX_FIELDS || *room == 0 {
                    return false;
                }
                *room -= 1;
                self.nodes.push(Node::new(None));
            }
            self.nodes[place].widen(value, depth, room);
            place += 1;
        }
        true
    }
}

impl Node {
    fn new(given: Option<ColumnType>) -> Self {
        let shape = match given {
            None => Shape::Inferred(Seen::default()),
            Some(ColumnType::Decimal(None)) => Shape::Inferred(Seen {
                number: true,
                beyond_integer: true,
                beyond_double: true,
                ..Seen::default()
            }),
            Some(ColumnType::Decimal(Some((precision, scale)))) => {
                Shape::Given(Leaf::Decimal { precision, scale })
            }
            Some(ColumnType::Text) => Shape::Given(Leaf::Text),
            Some(ColumnType::Integer) => Shape::Given(Leaf::Integer),
            Some(ColumnType::Float) => Shape::Given(Leaf::Double),
            Some(ColumnType::Boolean) => Shape::Given(Leaf::Boolean),
            Some(ColumnType::Timestamp) => Shape::Given(Leaf::Timestamp),
            Some(ColumnType::Date) => Shape::Given(Leaf::Date),
            Some(ColumnType::Json) => Shape::Given(Leaf::Json),
        };
        Self { shape, id: 0 }
    }

    /// Its type, unless it is a group. Parquet has no group without fields, so empty objects are JSON.
    pub(super) fn leaf(&self) -> Option<Leaf> {
        match &self.shape {
            Shape::Inferred(seen) => Some(Leaf::holding(seen)),
            Shape::Given(leaf) => Some(*leaf),
            Shape::Struct(fields) if fields.nodes.is_empty() => Some(Leaf::Json),
            Shape::Struct(_) | Shape::List(_) => None,
        }
    }

    /// Its members, or its element. A leaf has none.
    pub(super) fn children(&self) -> &[Self] {
        match &self.shape {
            Shape::Struct(fields) => &fields.nodes,
            Shape::List(item) => std::slice::from_ref(item),
            Shape::Inferred(_) | Shape::Given(_) => &[],
        }
    }

    /// It and the nodes below it, as in [`Fields::all`].
    pub(super) fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children().iter().flat_map(Self::all)).collect()
    }

    fn for_each(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        match &mut self.shape {
            Shape::Struct(fields) => fields.for_each(visit),
            Shape::List(item) => item.for_each(visit),
            Shape::Inferred(_) | Shape::Given(_) => {}
        }
    }

    fn count(&self) -> usize {
        1 + self.children().iter().map(Self::count).sum::<usize>()
    }

    fn widen(&mut self, value: &[u8], depth: usize, room: &mut usize) {
        let kind = span::kind(value);
        if matches!(self.shape, Shape::Inferred(seen) if depth < MAX_DEPTH && seen.family() == Family::Unknown)
        {
            match kind {
                Kind::Object => self.shape = Shape::Struct(Fields::default()),
                Kind::Array => self.shape = Shape::List(Self::new(None).into()),
                _ => {}
            }
        }
        let fits = match (&mut self.shape, kind) {
            (_, Kind::Null) | (Shape::Given(_), _) => true,
            (Shape::Inferred(seen), _) => {
                seen.add(value);
                true
            }
            (Shape::Struct(fields), Kind::Object) => fields.widen_nested(value, depth + 1, room),
            (Shape::List(item), Kind::Array) => {
                span::elements(value).for_each(|element| item.widen(element, depth + 1, room));
                true
            }
            _ => false,
        };
        if !fits {
            *room += self.count() - 1;
            self.shape = Shape::Given(Leaf::Json);
        }
    }
}

/// The rows of NDJSON.
pub(super) fn lines(rows: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'\n', rows).scan(0, |start, end| Some(&rows[std::mem::replace(start, end + 1)..end]))
}
