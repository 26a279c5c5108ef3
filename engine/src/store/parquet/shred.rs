//! Parsing rows straight into column buffers, in one pass over their bytes.

use flumen_codecs::json::span::{self, Kind, skip_space, skip_string, skip_value};
use flumen_codecs::short;
use parquet::schema::types::TypePtr;

use super::chunk::{Chunk, Encoder};
use super::column::Column;
use super::schema::{Fields, Leaf, Node, Shape};
use crate::store::Result;
use crate::store::columns::{Columns, VALUE_KEY};
use crate::store::number::{self, Fixed, Short};
use crate::store::seen::Seen;
use crate::store::types::{days, microseconds};

/// All columns end a page together, at the first of these.
const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 2 << 20;
const PAGE_NULLS: usize = 16 << 20;
/// A row that needs more nulls than this is refused: a long list of sparse objects multiplies them.
const MAX_NULLS: usize = 8 * PAGE_NULLS;

/// The columns of one row group.
pub(super) struct Group {
    pub(super) schema: TypePtr,
    pub(super) rows: u64,
    columns: Vec<Column>,
    encoder: Encoder,
    page: Page,
    stamp: u64,
}

#[derive(Default)]
struct Page {
    rows: usize,
    bytes: usize,
    nulls: usize,
}

/// The levels that a value is written with.
#[derive(Clone, Copy, Default)]
struct Levels {
    /// Its definition level if it is null.
    definition: u8,
    /// The repetition level of its first leaf value.
    repetition: u8,
    /// How many lists it is in.
    lists: u8,
}

impl Group {
    /// An empty group. `fields` must stay as they are while it is filled.
    pub(super) fn new(fields: &mut Fields) -> Result<Self> {
        let (leaves, schema) = fields.lay_out()?;
        let encoder = Encoder::start(leaves.iter().map(|placed| placed.leaf))?;
        let columns = leaves.into_iter().map(Column::new).collect();
        Ok(Self { schema, rows: 0, columns, encoder, page: Page::default(), stamp: 0 })
    }

    /// Adds the rows of NDJSON. `None` if one does not fit or repeats a name, after which the group is of no use.
    pub(super) fn push(&mut self, fields: &mut Fields, mut rows: &[u8]) -> Option<()> {
        while !rows.is_empty() {
            rows = rows.get(self.row(fields, rows)? + 1..).unwrap_or_default();
        }
        Some(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<Chunk>> {
        self.end_page();
        self.encoder.finish()
    }

    /// Adds the first of `rows`, and returns its length.
    fn row(&mut self, fields: &mut Fields, rows: &[u8]) -> Option<usize> {
        let len = if rows.starts_with(b"{") {
            self.object(fields, rows, 0, Levels::default())?
        } else {
            let row = &rows[..skip_value(rows, 0)];
            self.object(fields, &[b"{", VALUE_KEY, b":", row, b"}"].concat(), 0, Levels::default())?;
            row.len()
        };
        self.rows += 1;
        self.page.rows += 1;
        self.page.bytes += len;
        if self.page.rows >= PAGE_ROWS || self.page.bytes >= PAGE_BYTES || self.page.nulls >= PAGE_NULLS {
            self.end_page();
        }
        Some(len)
    }

    fn end_page(&mut self) {
        if std::mem::take(&mut self.page).rows > 0 {
            self.encoder.push(self.columns.iter_mut().map(Column::end_page).collect());
        }
    }

    /// Writes the value that starts at `at`, and returns where it ends. So do the functions below.
    #[inline(always)]
    fn value(&mut self, node: &mut Node, row: &[u8], at: usize, levels: Levels) -> Option<usize> {
        let present = Levels { definition: levels.definition + 1, ..levels };
        let (leaf, seen) = match (&mut node.shape, *row.get(at)?) {
            (_, b'n') => return self.absent(node, levels).map(|()| at + "null".len()),
            (Shape::Inferred(seen), _) => (node.leaves.start, Some(seen)),
            (Shape::Given(_), _) => (node.leaves.start, None),
            (Shape::Struct(fields), b'{') if !fields.nodes.is_empty() => {
                return self.object(fields, row, at, present);
            }
            (Shape::Struct(_), b'{') if row.get(skip_space(row, at + 1)) == Some(&b'}') => {
                (node.leaves.start, None)
            }
            (Shape::List(item), b'[') => return self.list(item, row, at, present),
            _ => return None,
        };
        let column = self.columns.get_mut(leaf)?;
        column.push_levels(present.definition, levels.repetition);
        scalar(column, seen, row.get(at..)?).map(|len| at + len)
    }

    fn object(&mut self, fields: &mut Fields, row: &[u8], open: usize, levels: Levels) -> Option<usize> {
        self.stamp += 1;
        let (stamp, mut place, mut found) = (self.stamp, 0, 0);
        let mut at = skip_space(row, open + 1);
        while *row.get(at)? == b'"' {
            let is_next =
                |key: &&[u8]| row[at..].get(..key.len()).is_some_and(|next| short::equal(next, key));
            match fields.columns.key(place).filter(is_next) {
                Some(key) => at += key.len(),
                None => {
                    let end = skip_string(row, at);
                    (place, at) = (fields.columns.find(&row[at..end])?, end);
                }
            }
            let node = fields.nodes.get_mut(place).filter(|node| node.stamp != stamp)?;
            node.stamp = stamp;
            at = self.value(node, row, skip_past(row, at, b':'), levels)?;
            at = skip_past(row, at, b',');
            (place, found) = (place + 1, found + 1);
        }
        if found < fields.nodes.len() {
            fields
                .nodes
                .iter()
                .filter(|node| node.stamp != stamp)
                .try_for_each(|node| self.absent(node, levels))?;
        }
        Some(at + 1)
    }

    fn list(&mut self, item: &mut Node, row: &[u8], open: usize, levels: Levels) -> Option<usize> {
        let mut at = skip_space(row, open + 1);
        if *row.get(at)? == b']' {
            self.absent(item, levels)?;
        }
        let mut inner = Levels { definition: levels.definition + 1, lists: levels.lists + 1, ..levels };
        while *row.get(at)? != b']' {
            at = skip_past(row, self.value(item, row, at, inner).filter(|&end| end > at)?, b',');
            inner.repetition = inner.lists;
        }
        Some(at + 1)
    }

    #[inline]
    fn absent(&mut self, node: &Node, levels: Levels) -> Option<()> {
        let columns = self.columns.get_mut(node.leaves.clone())?;
        columns.iter_mut().for_each(|column| column.push_levels(levels.definition, levels.repetition));
        self.page.nulls += columns.len();
        (self.page.nulls < MAX_NULLS).then_some(())
    }
}

/// Skips whitespace, and `separator` if that is in it.
#[inline(always)]
fn skip_past(row: &[u8], at: usize, separator: u8) -> usize {
    if matches!(row.get(at..at + 2), Some(&[first, b'!'..=u8::MAX]) if first == separator) {
        return at + 1;
    }
    let at = skip_space(row, at);
    if row.get(at) == Some(&separator) { skip_space(row, at + 1) } else { at }
}

/// Writes the value that `text` starts with, and returns its length. `None` if the column would have to widen.
#[inline(always)]
fn scalar(column: &mut Column, seen: Option<&mut Seen>, text: &[u8]) -> Option<usize> {
    let leaf = column.leaf();
    match (leaf, seen) {
        (Leaf::Text, Some(seen)) if seen.text && text.starts_with(b"\"") => column.push_string(text),
        (Leaf::Boolean, _) if let [first @ (b't' | b'f'), ..] = text => {
            column.push_fixed([u8::from(*first == b't')]);
            Some(if *first == b't' { "true".len() } else { "false".len() })
        }
        (Leaf::Integer | Leaf::Double, Some(seen)) if let Some(short) = Short::read(text) => {
            let spelt = &text[..short.len];
            seen.add_short(short, spelt);
            column.push_fixed(match leaf {
                Leaf::Integer => short.integer()?.to_le_bytes(),
                _ if seen.beyond_double => return None,
                _ => short.double().or_else(|| number::nearest_double(spelt))?.to_le_bytes(),
            });
            Some(short.len)
        }
        (_, seen) => any_scalar(column, seen, &text[..skip_value(text, 0)]),
    }
}

fn any_scalar(column: &mut Column, seen: Option<&mut Seen>, value: &[u8]) -> Option<usize> {
    if let Some(seen) = seen {
        // An object or an array may make a group of the column, which is for `Fields::widen` to decide.
        if matches!(span::kind(value), Kind::Object | Kind::Array) && !seen.nested {
            return None;
        }
        seen.add(value);
        (Leaf::holding(seen) == column.leaf()).then_some(())?;
    }
    match column.leaf() {
        Leaf::Boolean => column.push_fixed([u8::from(value == b"true")]),
        Leaf::Integer => column.push_fixed(number::integer(value)?.to_le_bytes()),
        Leaf::Double => column.push_fixed(number::nearest_double(value)?.to_le_bytes()),
        Leaf::Decimal { precision, scale } => {
            column.push_fixed(Fixed::parse(value)?.scaled(precision, scale)?.to_be_bytes());
        }
        Leaf::Text => column.push_bytes(&span::unescape(value))?,
        Leaf::Json => column.push_bytes(value)?,
        Leaf::Timestamp => column.push_fixed(microseconds(&span::unescape(value))?.to_le_bytes()),
        Leaf::Date => column.push_fixed(days(&span::unescape(value))?.to_le_bytes()),
    }
    Some(value.len())
}

/// Appends `value` with only the last of the members that share a name, down to `depth` levels.
pub(super) fn write_unique(out: &mut Vec<u8>, value: &[u8], depth: usize) {
    let (brackets, items): (_, Vec<_>) = match span::kind(value) {
        Kind::Array if depth > 0 => (b"[]", span::elements(value).map(|element| (None, element)).collect()),
        Kind::Object if depth > 0 => {
            let (mut names, mut members) = (Columns::default(), Vec::new());
            for (key, member) in span::members(value) {
                match members.get_mut(names.add(&span::text(key))) {
                    Some(earlier) => *earlier = (Some(key), member),
                    None => members.push((Some(key), member)),
                }
            }
            (b"{}", members)
        }
        _ => return out.extend_from_slice(value),
    };
    out.push(brackets[0]);
    for (index, (key, item)) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend(key.iter().flat_map(|key| key.iter().chain(b":")));
        write_unique(out, item, depth - 1);
    }
    out.push(brackets[1]);
}
