//! The output itself: its schema in Parquet's terms, and the row groups copied into it.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::group::Group;
use super::leaf::Leaf;
use super::pages::Pages;
use super::schema::{Fields, Node, Shape};
use crate::store::Result;

pub(super) struct Writer<W: Write + Send>(SerializedFileWriter<Out<W>>);

/// Passes bytes on until the footer, which it holds.
struct Out<W: Write> {
    file: BufWriter<W>,
    footer: Option<Vec<u8>>,
}

impl<W: Write + Send> Writer<W> {
    pub(super) fn new(out: W, fields: &Fields) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_created_by(format!("flumen version {}", env!("CARGO_PKG_VERSION")));
        let out = Out { file: BufWriter::with_capacity(256 << 10, out), footer: None };
        let schema = describe(fields)?.root_schema_ptr();
        Ok(Self(SerializedFileWriter::new(out, schema, Arc::new(properties.build()))?))
    }

    /// Copies a group that has ended, and has the file's columns.
    pub(super) fn append(&mut self, group: &Group, pages: &mut Pages) -> Result<()> {
        let leaves = self.0.schema_descr().columns().to_vec();
        let mut out = self.0.next_row_group()?;
        for (chunk, leaf) in group.chunks().zip(leaves) {
            let (bytes, metadata) = chunk.read(leaf, pages)?;
            let described = ColumnCloseResult {
                bytes_written: metadata.compressed_size() as u64,
                rows_written: group.rows() as u64,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            out.append_column(&bytes, described)?;
        }
        Ok(out.close().map(drop)?)
    }

    pub(super) fn close(mut self) -> Result<()> {
        let leaves = self.0.schema_descr().num_columns();
        self.0.inner_mut().footer = Some(Vec::new());
        let Out { mut file, footer } = self.0.into_inner()?;
        let mut footer = footer.unwrap_or_default();
        order_by_type(&mut footer, leaves);
        file.write_all(&footer)?;
        Ok(file.flush()?)
    }
}

impl<W: Write> Write for Out<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.footer {
            Some(footer) => footer.write(bytes),
            None => self.file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Declares the order that our bounds follow. For doubles the parquet crate declares IEEE 754's total order, with no
/// choice, and readers that do not know that one drop the bounds or refuse the file.
///
/// The orders end the metadata, as three bytes of Thrift each, before a stop byte, a length and the magic.
fn order_by_type(footer: &mut [u8], leaves: usize) {
    const BY_TYPE: [u8; 3] = [0x1c, 0, 0];
    const TOTAL: [u8; 3] = [0x2c, 0, 0];
    let end = footer.len().saturating_sub(9);
    for order in footer[..end].as_rchunks_mut().1.iter_mut().rev().take(leaves) {
        match *order {
            BY_TYPE | TOTAL => *order = BY_TYPE,
            _ => return,
        }
    }
}

/// The schema of a file with these columns.
pub(super) fn describe(fields: &Fields) -> Result<SchemaDescriptor> {
    let root = Type::group_type_builder("schema").with_fields(members(fields)?).build()?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

fn members(fields: &Fields) -> Result<Vec<TypePtr>> {
    fields.columns.names().iter().zip(&fields.nodes).map(|(name, node)| type_of(node, name)).collect()
}

fn type_of(node: &Node, name: &str) -> Result<TypePtr> {
    let group = Type::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
    let built = match (node.leaf(), &node.shape) {
        (None, Shape::Struct(fields)) => group.with_fields(members(fields)?).build(),
        (None, Shape::List(item)) => {
            let list = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
            let list = Arc::new(list.with_fields(vec![type_of(item, "element")?]).build()?);
            group.with_logical_type(Some(LogicalType::List)).with_fields(vec![list]).build()
        }
        (leaf, _) => primitive(leaf.unwrap_or(Leaf::Json), name),
    };
    Ok(Arc::new(built?))
}

fn primitive(leaf: Leaf, name: &str) -> parquet::errors::Result<Type> {
    let column = |physical, logical| {
        Type::primitive_type_builder(name, physical)
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(logical)
    };
    match leaf {
        Leaf::Boolean => column(Physical::BOOLEAN, None),
        Leaf::Integer => column(Physical::INT64, None),
        Leaf::Double => column(Physical::DOUBLE, None),
        Leaf::Decimal { precision, scale } => {
            let logical = LogicalType::decimal(scale.into(), precision.into());
            let column = column(Physical::FIXED_LEN_BYTE_ARRAY, Some(logical)).with_length(16);
            column.with_precision(precision.into()).with_scale(scale.into())
        }
        Leaf::Text => column(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Leaf::Json => column(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        Leaf::Timestamp => column(Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        Leaf::Date => column(Physical::INT32, Some(LogicalType::Date)),
    }
    .build()
}
