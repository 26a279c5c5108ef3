//! Reading a node of a row group back as the JSON that it was given, from its notes and pages.

use std::iter::Peekable;
use std::sync::Arc;

use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{AsBytes, DataType};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::batch::{Gap, Track};
use super::encoding::read_varint;
use super::group::Column;
use super::pages::Pages;
use super::schema::{Node, Shape};
use super::{scalar, unreadable};
use crate::store::Result;

/// Reads one node, batch by batch.
pub(super) struct Replay<'a> {
    node: &'a Node,
    /// For it and each node below it.
    sources: Vec<Source<'a>>,
}

struct Source<'a> {
    notes: &'a [u8],
    values: Option<ColumnReader>,
    track: Track,
}

/// What is left of a track.
struct Cursor<'a, S: Iterator> {
    /// The next place, and the index of the next value.
    place: usize,
    index: usize,
    len: usize,
    gaps: &'a [Gap],
    lengths: &'a [u8],
    values: &'a [u8],
    spellings: Peekable<S>,
}

impl<'a> Replay<'a> {
    /// `columns` and `leaves` go by `id`. The chunks at and below `node` must have ended.
    pub(super) fn open(
        node: &'a Node,
        columns: &'a [Column],
        leaves: &[Option<ColumnDescPtr>],
        pages: &mut Pages,
    ) -> Result<Self> {
        let mut sources = Vec::new();
        for &Node { id, .. } in node.all() {
            let mut values = None;
            if let (Some(chunk), Some(leaf)) = (&columns[id].chunk, &leaves[id]) {
                let (bytes, metadata) = chunk.read(Arc::clone(leaf), pages)?;
                // The number of rows matters only with an index of the pages.
                let pages = SerializedPageReader::new(Arc::new(bytes), &metadata, 0, None)?;
                values = Some(get_column_reader(Arc::clone(leaf), Box::new(pages)));
            }
            sources.push(Source { notes: &columns[id].notes, values, track: Track::default() });
        }
        Ok(Self { node, sources })
    }

    /// Visits each place that the node is not missing from in the next batch, which has `rows` rows.
    pub(super) fn next_batch(
        &mut self,
        rows: usize,
        mut visit: impl FnMut(usize, &[u8]) -> Option<()>,
    ) -> Result<()> {
        for Source { notes, values, track } in &mut self.sources {
            track.read_notes(notes).ok_or_else(unreadable)?;
            let out = &mut track.values;
            match values {
                Some(ColumnReader::BoolColumnReader(reader)) => read(reader, rows, false, out)?,
                Some(ColumnReader::Int64ColumnReader(reader)) => read(reader, rows, false, out)?,
                Some(ColumnReader::DoubleColumnReader(reader)) => read(reader, rows, false, out)?,
                Some(ColumnReader::FixedLenByteArrayColumnReader(reader)) => read(reader, rows, false, out)?,
                Some(ColumnReader::ByteArrayColumnReader(reader)) => read(reader, rows, true, out)?,
                // Only `types` makes other leaves, and such a column never widens.
                _ => {}
            }
        }
        let cursors = self.sources.iter().map(|Source { track, .. }| Cursor {
            place: 0,
            index: 0,
            len: track.len,
            gaps: &track.gaps,
            lengths: &track.lengths,
            values: &track.values,
            spellings: track.spellings().peekable(),
        });
        let (mut cursors, mut json) = (cursors.collect::<Vec<_>>(), Vec::new());
        for place in 0..self.sources[0].track.len {
            json.clear();
            if write_next(&mut json, self.node, &mut cursors).ok_or_else(unreadable)? {
                visit(place, &json).ok_or_else(unreadable)?;
            }
        }
        Ok(())
    }
}

/// Appends the values of the next `rows` rows in the plain encoding.
fn read<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    rows: usize,
    with_length: bool,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    reader.read_records(rows, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
    for value in values.iter().map(AsBytes::as_bytes) {
        out.extend(with_length.then(|| (value.len() as u32).to_le_bytes()).into_iter().flatten());
        out.extend_from_slice(value);
    }
    Ok(())
}

/// Appends what `node` has at its next place, and says whether it has anything. Its cursor is the first.
fn write_next<'a, S: Iterator<Item = (usize, &'a [u8])>>(
    out: &mut Vec<u8>,
    node: &Node,
    cursors: &mut [Cursor<'a, S>],
) -> Option<bool> {
    let cursor = cursors.first_mut()?;
    let place = cursor.place;
    cursor.place += 1;
    if let Some(gap) = cursor.gaps.first().filter(|gap| gap.start <= place) {
        cursor.gaps = &cursor.gaps[usize::from(gap.end == cursor.place)..];
        out.extend_from_slice(if gap.is_null { b"null" } else { b"" });
        return Some(gap.is_null);
    }
    if place >= cursor.len {
        return Some(false);
    }
    match (node.leaf(), &node.shape) {
        (Some(leaf), _) => {
            let first = leaf.ranges(cursor.values).next()?;
            let plain = cursor.values.split_off(..first.end)?;
            match cursor.spellings.next_if(|&(index, _)| index == cursor.index) {
                Some((_, json)) => out.extend_from_slice(json),
                None => scalar::write_json(out, leaf, plain)?,
            }
            cursor.index += 1;
        }
        (None, Shape::Struct(fields)) => {
            out.push(b'{');
            let open = out.len();
            for (place, member) in fields.nodes.iter().enumerate() {
                let start = out.len();
                out.extend((start > open).then_some(b','));
                out.extend(fields.columns.key(place)?.iter().chain(b":"));
                if !write_next(out, member, cursors.get_mut(member.id - node.id..)?)? {
                    out.truncate(start);
                }
            }
            out.push(b'}');
        }
        (None, _) => {
            out.push(b'[');
            for index in 0..read_varint(&mut cursor.lengths)? {
                out.extend((index > 0).then_some(b','));
                write_next(out, node.children().first()?, &mut cursors[1..])?;
            }
            out.push(b']');
        }
    }
    Some(true)
}
