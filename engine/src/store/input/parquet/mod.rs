//! Rows from a Parquet file.

mod encode;
mod time;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_array::StructArray;
use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use flumen_codecs::{BlockBuilder, Limits};
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::bytes::size_of_file;
use super::typed::Types;
use super::{Error, FileSettings, Item, Result, Rows, STEP};
use crate::store::sink::Effort;

/// The columns that hold values, in the order of a walk through the schema.
type Leaves<'a> = std::slice::Iter<'a, ColumnDescPtr>;

pub(super) struct Parquet {
    name: String,
    metadata: Arc<ParquetMetaData>,
    batches: ParquetRecordBatchReader,
    /// The same batches with INT96 times in seconds. In nanoseconds they wrap around outside the years 1677 to
    /// 2262, so only the two together are exact.
    in_seconds: Option<ParquetRecordBatchReader>,
    types: Types,
    limit: usize,
    rows: u64,
}

impl Parquet {
    pub(super) fn open(settings: &FileSettings, types: Types, limits: Limits) -> Result<Self> {
        Self::open_file(settings.path.as_deref(), types, limits).map_err(|error| error.during(settings))
    }

    fn open_file(path: Option<&Path>, mut types: Types, limits: Limits) -> Result<Self> {
        let (Some(path), Some(_)) = (path, path.map(size_of_file).transpose()?.flatten()) else {
            return Err(Error::new("Parquet is read from its end, so it must be a file and not a pipe"));
        };
        // Without the writer's hints, each Parquet type has one Arrow type.
        let open = |options: ArrowReaderOptions| {
            ParquetRecordBatchReaderBuilder::try_new_with_options(File::open(path)?, options)
                .map_err(unreadable)
        };
        let builder = open(ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let (metadata, fields) = (Arc::clone(builder.metadata()), builder.schema().fields().clone());
        types.bind(&fields.iter().map(|field| field.name().clone()).collect::<Vec<_>>(), false)?;

        let widths =
            metadata.row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1));
        let batch = (STEP / usize::try_from(widths.max().unwrap_or(0)).unwrap_or(0).max(256)).max(1);
        let leaves = metadata.file_metadata().schema_descr().columns();
        let mut in_seconds = None;
        if leaves.iter().any(|leaf| leaf.physical_type() == Type::INT96) {
            let mut leaves = leaves.iter();
            let schema =
                Schema::new(fields.iter().map(|field| with_seconds(field, &mut leaves)).collect::<Vec<_>>());
            let builder = open(ArrowReaderOptions::new().with_schema(schema.into()))?;
            in_seconds = Some(builder.with_batch_size(batch).build().map_err(unreadable)?);
        }
        Ok(Self {
            name: path.display().to_string(),
            batches: builder.with_batch_size(batch).build().map_err(unreadable)?,
            metadata,
            in_seconds,
            types,
            limit: limits.record,
            rows: 0,
        })
    }

    fn step(&mut self, out: &mut Vec<Item>) -> Result<bool> {
        let next = |batches: &mut ParquetRecordBatchReader| {
            batches.next().transpose().map(|batch| batch.map(StructArray::from)).map_err(unreadable)
        };
        let Some(batch) = next(&mut self.batches)? else { return Ok(false) };
        let in_seconds = self.in_seconds.as_mut().map(next).transpose()?.flatten();
        let mut leaves = self.metadata.file_metadata().schema_descr().columns().iter();
        let encoder = encode::encoder(&batch, in_seconds.as_ref().unwrap_or(&batch), &mut leaves)?;
        let mut rows = BlockBuilder::with_capacity(STEP);
        for index in 0..arrow_array::Array::len(&batch) {
            let len = rows.len();
            let at_row = |error: Error| error.during(format_args!("row {}", self.rows + index as u64 + 1));
            encoder(index, rows.buffer()).map_err(at_row)?;
            if rows.len() - len > self.limit {
                return Err(at_row(Error::new(format_args!(
                    "it is longer than {} bytes; raise `max_size.record`",
                    self.limit
                ))));
            }
            rows.end_row();
        }
        let before = self.rows;
        self.rows += rows.rows() as u64;
        self.types.apply(
            rows.finish(),
            |index| format!("{}: row {}", self.name, before + index as u64 + 1),
            out,
        );
        Ok(true)
    }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::new(format_args!("this is not a Parquet file that can be read: {error}"))
}

/// `field`, with the INT96 times within it asked for in seconds.
fn with_seconds(field: &FieldRef, leaves: &mut Leaves) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| with_seconds(field, leaves)).collect())
        }
        DataType::List(item) => DataType::List(with_seconds(item, leaves)),
        DataType::Map(entry, sorted) => DataType::Map(with_seconds(entry, leaves), *sorted),
        _ if leaves.next().is_some_and(|leaf| leaf.physical_type() == Type::INT96) => {
            DataType::Timestamp(TimeUnit::Second, None)
        }
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

impl Rows for Parquet {
    fn read(&mut self, out: &mut Vec<Item>) -> Result<bool> {
        self.step(out).map_err(|error| error.during(&self.name))
    }

    /// A page can take long, and a damaged one can make the decoder panic, which a thread contains.
    fn effort(&self) -> Effort {
        Effort::Waits
    }

    fn progress(&self) -> Option<f64> {
        Some((self.rows as f64 / self.metadata.file_metadata().num_rows().max(1) as f64).min(1.0))
    }
}
