//! Pieces: complete Parquet files of one row group each, which the output is put together from.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use flumen_codecs::json::span;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::chunk::{self, Chunk};
use super::schema::{Fields, Leaf, Node, Shape};
use super::shred::Group;
use crate::store::{Error, Result};

/// Under this key a piece holds the [`Fields`] that it was written with.
const FIELDS: &str = "flumen.fields";

/// Starts a Parquet file.
pub(super) fn writer<W: Write + Send>(out: W, schema: TypePtr) -> Result<SerializedFileWriter<W>> {
    let properties =
        WriterProperties::builder().set_created_by(format!("flumen version {}", env!("CARGO_PKG_VERSION")));
    Ok(SerializedFileWriter::new(out, schema, Arc::new(properties.build()))?)
}

/// Writes `group` as a piece.
pub(super) fn write(group: Group, fields: &Fields, file: File) -> Result<()> {
    let (mut piece, rows) = (writer(file, Arc::clone(&group.schema))?, group.rows);
    let note = serde_json::to_string(fields).map_err(Error::new)?;
    piece.append_key_value_metadata(KeyValue::new(FIELDS.into(), note));
    let descriptors = piece.schema_descr().columns().to_vec();
    let mut chunks = piece.next_row_group()?;
    for (column, descriptor) in group.finish()?.into_iter().zip(descriptors) {
        let (bytes, described) = column.close(descriptor, rows)?;
        chunks.append_column(&bytes, described)?;
    }
    chunks.close()?;
    Ok(piece.close().map(drop)?)
}

/// Adds the rows of a piece to `out`, whose columns are `fields`. Those that are new or wider are encoded again.
pub(super) fn append(
    piece: File,
    fields: &Fields,
    out: &mut SerializedFileWriter<impl Write + Send>,
) -> Result<()> {
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&piece)?;
    let [group] = metadata.row_groups() else { return Err(unreadable()) };
    let (old, new) = (group.schema_descr(), out.schema_descr().clone());
    let (old_types, new_types) = (old.root_schema().get_fields(), new.root_schema().get_fields());
    let changed: Vec<_> =
        (0..new_types.len()).filter(|&root| old_types.get(root) != new_types.get(root)).collect();
    let is_changed =
        |schema: &SchemaDescriptor, leaf| changed.binary_search(&schema.get_column_root_idx(leaf)).is_ok();
    let mut kept = group.columns().iter().enumerate().filter(|&(leaf, _)| !is_changed(old, leaf));
    let mut fresh =
        if changed.is_empty() { Vec::new() } else { regroup(&piece, fields, &changed)? }.into_iter();
    let mut chunks = out.next_row_group()?;
    for (leaf, descriptor) in new.columns().iter().enumerate() {
        if is_changed(&new, leaf) {
            let column = fresh.next().ok_or_else(unreadable)?;
            let (bytes, described) = column.close(Arc::clone(descriptor), group.num_rows() as u64)?;
            chunks.append_column(&bytes, described)?;
        } else {
            let (_, chunk) = kept.next().ok_or_else(unreadable)?;
            chunks.append_column(&piece, chunk::described(chunk.clone(), group.num_rows() as u64))?;
        }
    }
    Ok(chunks.close().map(drop)?)
}

/// Reads the top-level columns at `places` back as JSON, into the leaves that `fields` now has for them.
fn regroup(piece: &File, fields: &Fields, places: &[usize]) -> Result<Vec<Chunk>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(piece.try_clone()?)?;
    let notes = reader.metadata().file_metadata().key_value_metadata();
    let note = notes.and_then(|notes| notes.iter().find(|note| note.key == FIELDS)?.value.as_ref());
    let old: Fields = note.and_then(|note| serde_json::from_str(note).ok()).ok_or_else(unreadable)?;
    let present = places.iter().copied().filter(|&place| place < old.nodes.len());
    let wanted = ProjectionMask::roots(reader.parquet_schema(), present);
    let (old, mut new) = (old.select(places), fields.select(places));
    let (mut group, mut row) = (Group::new(&mut new)?, Vec::new());
    for batch in reader.with_projection(wanted).build()? {
        let batch = batch.map_err(Error::new)?;
        for index in 0..batch.num_rows() {
            row.clear();
            write_object(&mut row, &old, batch.columns(), index).ok_or_else(unreadable)?;
            group.push(&mut new, &row).ok_or_else(unreadable)?;
        }
    }
    group.finish()
}

fn unreadable() -> Error {
    Error::stale("a finished part of the file cannot be read back; start over with `--restart`")
}

/// A struct does not tell a null member from a missing one. Both are left out.
fn write_object(out: &mut Vec<u8>, fields: &Fields, arrays: &[Arc<dyn Array>], index: usize) -> Option<()> {
    out.push(b'{');
    let members = fields.nodes.iter().zip(arrays).enumerate().filter(|(_, (_, array))| array.is_valid(index));
    for (count, (place, (node, array))) in members.enumerate() {
        out.extend((count > 0).then_some(b','));
        out.extend_from_slice(fields.columns.key(place)?);
        out.push(b':');
        write_value(out, node, array, index)?;
    }
    out.push(b'}');
    Some(())
}

fn write_value(out: &mut Vec<u8>, node: &Node, array: &dyn Array, index: usize) -> Option<()> {
    match (node.leaf(), &node.shape) {
        _ if array.is_null(index) => out.extend(b"null"),
        (Some(leaf), _) => write_leaf(out, leaf, array, index)?,
        (None, Shape::List(item)) => {
            let elements = array.as_list_opt::<i32>()?.value(index);
            out.push(b'[');
            for index in 0..elements.len() {
                out.extend((index > 0).then_some(b','));
                write_value(out, item, &elements, index)?;
            }
            out.push(b']');
        }
        (None, Shape::Struct(fields)) => write_object(out, fields, array.as_struct_opt()?.columns(), index)?,
        (None, _) => return None,
    }
    Some(())
}

fn write_leaf(out: &mut Vec<u8>, leaf: Leaf, array: &dyn Array, index: usize) -> Option<()> {
    match leaf {
        Leaf::Boolean => write!(out, "{}", array.as_boolean_opt()?.value(index)),
        Leaf::Integer => write!(out, "{}", array.as_primitive_opt::<Int64Type>()?.value(index)),
        Leaf::Double => match array.as_primitive_opt::<Float64Type>()?.value(index) {
            usual if usual == 0.0 || (1e-5..=2f64.powi(53)).contains(&usual.abs()) => write!(out, "{usual}"),
            extreme => write!(out, "{extreme:e}"),
        },
        Leaf::Decimal { scale, .. } => {
            let text = array.as_primitive_opt::<Decimal128Type>()?.value_as_string(index);
            write!(
                out,
                "{}",
                if scale == 0 { &text } else { text.trim_end_matches('0').trim_end_matches('.') }
            )
        }
        Leaf::Text => {
            return array.as_string_opt::<i32>().map(|texts| span::write_string(out, texts.value(index)));
        }
        Leaf::Json => out.write_all(array.as_string_opt::<i32>()?.value(index).as_bytes()),
        // Only `types` makes these, and such a column never changes.
        Leaf::Timestamp | Leaf::Date => return None,
    }
    .ok()
}
