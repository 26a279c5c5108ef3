//! The tree of a Parquet file's columns, which grows to fit every row.

use std::ops::Range;
use std::sync::Arc;

use flumen_codecs::json::span::{self, Kind};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{Type, TypePtr};
use serde::{Deserialize, Serialize};

use crate::store::columns::{Columns, VALUE_KEY};
use crate::store::number::MAX_PRECISION;
use crate::store::seen::{Family, Seen};
use crate::store::{ColumnType, OutputSettings, Result};

/// Beyond these, a nested value is a JSON column: an object with that many names is a map, not a record.
pub(super) const MAX_DEPTH: usize = 20;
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
    /// The leaves at and below it, by their place in the file.
    #[serde(skip)]
    pub(super) leaves: Range<usize>,
    /// The last object that had this member.
    #[serde(skip)]
    pub(super) stamp: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Shape {
    Inferred(Seen),
    Given(Leaf),
    Struct(Fields),
    List(Box<Node>),
}

/// The type of a column in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Leaf {
    Boolean,
    Integer,
    Double,
    Decimal { precision: u8, scale: u8 },
    Text,
    Json,
    Timestamp,
    Date,
}

/// Where a leaf stands in the tree.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placed {
    pub(super) leaf: Leaf,
    pub(super) max_definition: u8,
    pub(super) max_repetition: u8,
}

impl Fields {
    /// Adds a top-level column, if it is new.
    pub(super) fn add(&mut self, name: &str, settings: &OutputSettings) {
        if self.columns.add(name) == self.nodes.len() {
            self.nodes.push(Node::new(settings.type_of(name)));
        }
    }

    /// Those of the fields at `places` that exist.
    pub(super) fn select(&self, places: &[usize]) -> Self {
        let chosen =
            places.iter().filter_map(|&place| self.columns.names().get(place).zip(self.nodes.get(place)));
        let (names, nodes): (Vec<_>, _) = chosen.map(|(name, node)| (name.clone(), node.clone())).unzip();
        Self { columns: names.into(), nodes }
    }

    /// Widens the columns until `rows` fit.
    pub(super) fn widen<'a>(
        &mut self,
        rows: impl Iterator<Item = &'a [u8]>,
        settings: &OutputSettings,
    ) -> Result<()> {
        let mut room = MAX_NODES.saturating_sub(self.nodes.iter().map(Node::count).sum());
        for row in rows {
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
        Ok(())
    }

    /// Numbers the leaves. Returns them, and the file's schema.
    pub(super) fn lay_out(&mut self) -> Result<(Vec<Placed>, TypePtr)> {
        let mut leaves = Vec::new();
        let fields = self.types(0, 0, &mut leaves)?;
        Ok((leaves, Arc::new(Type::group_type_builder("schema").with_fields(fields).build()?)))
    }

    fn types(&mut self, definition: u8, repetition: u8, leaves: &mut Vec<Placed>) -> Result<Vec<TypePtr>> {
        let named = self.columns.names().iter().zip(&mut self.nodes);
        named.map(|(name, node)| node.lay_out(name, definition + 1, repetition, leaves)).collect()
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
        Self { shape, leaves: 0..0, stamp: 0 }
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

    fn count(&self) -> usize {
        1 + match &self.shape {
            Shape::Struct(fields) => fields.nodes.iter().map(Self::count).sum(),
            Shape::List(item) => item.count(),
            _ => 0,
        }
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

    fn lay_out(
        &mut self,
        name: &str,
        definition: u8,
        repetition: u8,
        leaves: &mut Vec<Placed>,
    ) -> Result<TypePtr> {
        let first = leaves.len();
        let group = Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
        let built = match (self.leaf(), &mut self.shape) {
            (None, Shape::Struct(fields)) => {
                group.with_fields(fields.types(definition, repetition, leaves)?).build()
            }
            (None, Shape::List(item)) => {
                let element = item.lay_out("element", definition + 2, repetition + 1, leaves)?;
                let list = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
                let list = Arc::new(list.with_fields(vec![element]).build()?);
                group.with_logical_type(Some(LogicalType::List)).with_fields(vec![list]).build()
            }
            (leaf, _) => {
                let leaf = leaf.unwrap_or(Leaf::Json);
                leaves.push(Placed { leaf, max_definition: definition, max_repetition: repetition });
                leaf.primitive(name)
            }
        };
        (self.leaves, self.stamp) = (first..leaves.len(), 0);
        Ok(Arc::new(built?))
    }
}

impl Leaf {
    /// The narrowest type that holds every value seen. Numbers too long for a decimal keep their digits as text.
    #[inline]
    pub(super) fn holding(seen: &Seen) -> Self {
        match seen.family() {
            Family::Boolean => Self::Boolean,
            Family::Integer => Self::Integer,
            Family::Double => Self::Double,
            Family::Decimal if seen.whole_digits.saturating_add(seen.scale) <= MAX_PRECISION.into() => {
                Self::Decimal { precision: MAX_PRECISION, scale: seen.scale as u8 }
            }
            Family::Unknown | Family::Decimal | Family::Text | Family::Mixed => Self::Text,
            Family::Nested => Self::Json,
        }
    }

    fn primitive(self, name: &str) -> parquet::errors::Result<Type> {
        let column = |physical, logical| {
            Type::primitive_type_builder(name, physical)
                .with_repetition(Repetition::OPTIONAL)
                .with_logical_type(logical)
        };
        match self {
            Self::Boolean => column(Physical::BOOLEAN, None),
            Self::Integer => column(Physical::INT64, None),
            Self::Double => column(Physical::DOUBLE, None),
            Self::Decimal { precision, scale } => {
                let logical = LogicalType::decimal(scale.into(), precision.into());
                let column = column(Physical::FIXED_LEN_BYTE_ARRAY, Some(logical)).with_length(16);
                column.with_precision(precision.into()).with_scale(scale.into())
            }
            Self::Text => column(Physical::BYTE_ARRAY, Some(LogicalType::String)),
            Self::Json => column(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
            Self::Timestamp => column(Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
            Self::Date => column(Physical::INT32, Some(LogicalType::Date)),
        }
        .build()
    }
}
