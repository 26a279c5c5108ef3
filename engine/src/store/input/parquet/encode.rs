//! Arrow values as JSON, with nothing rounded.

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit};
use base64::Engine;
use flumen_codecs::Limits;
use flumen_codecs::json::{self, span};
use parquet::basic::{ConvertedType, LogicalType};
use parquet::schema::types::ColumnDescriptor;

use super::{Leaves, time};
use crate::store::{Error, Result, number};

/// Appends the value at an index.
type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// The encoder of `array`. `twin` is the same data with its INT96 times in seconds.
pub(super) fn encoder<'a>(
    array: &'a dyn Array,
    twin: &'a dyn Array,
    leaves: &mut Leaves,
) -> Result<Encoder<'a>> {
    let present = match array.data_type() {
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(twin.as_struct().columns());
            let members = fields.iter().zip(columns).map(|(field, (column, twin))| {
                let mut key = Vec::new();
                span::write_string(&mut key, field.name());
                key.push(b':');
                Ok((key, encoder(column, twin, leaves)?))
            });
            let members: Vec<_> = members.collect::<Result<_>>()?;
            boxed(move |index, out| {
                join(b"{}", &members, out, |(key, member), out| {
                    out.extend_from_slice(key);
                    member(index, out)
                })
            })
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let item = encoder(list.values(), twin.as_list::<i32>().values(), leaves)?;
            boxed(move |index, out| join(b"[]", children(list.value_offsets(), index), out, &item))
        }
        DataType::Map(..) => {
            let (map, twin) = (array.as_map(), twin.as_map());
            let (key, value) =
                (encoder(map.keys(), twin.keys(), leaves)?, encoder(map.values(), twin.values(), leaves)?);
            boxed(move |index, out| {
                join(b"{}", children(map.value_offsets(), index), out, |entry, out| {
                    let start = out.len();
                    key(entry, out)?;
                    if out[start] != b'"' {
                        let json = out.split_off(start);
                        span::write_string(out, &span::text(&json));
                    }
                    out.push(b':');
                    value(entry, out)
                })
            })
        }
        _ => leaf(array, twin, leaves.next().ok_or_else(|| Error::new("its schema lacks a column"))?)?,
    };
    Ok(match array.logical_nulls() {
        Some(nulls) => {
            boxed(
                move |index, out| {
                    if nulls.is_null(index) { Ok(out.write_all(b"null")?) } else { present(index, out) }
                },
            )
        }
        None => present,
    })
}

fn leaf<'a>(array: &'a dyn Array, twin: &'a dyn Array, column: &ColumnDescriptor) -> Result<Encoder<'a>> {
    use TimeUnit::{Microsecond, Millisecond, Nanosecond};
    Ok(match *array.data_type() {
        DataType::Null => each(|_| "null", plain),
        DataType::Boolean => {
            each(|index| if array.as_boolean().value(index) { "true" } else { "false" }, plain)
        }
        DataType::Int8 => each(values::<Int8Type>(array), integer),
        DataType::Int16 => each(values::<Int16Type>(array), integer),
        DataType::Int32 => each(values::<Int32Type>(array), integer),
        DataType::Int64 => each(values::<Int64Type>(array), integer),
        DataType::UInt8 => each(values::<UInt8Type>(array), integer),
        DataType::UInt16 => each(values::<UInt16Type>(array), integer),
        DataType::UInt32 => each(values::<UInt32Type>(array), integer),
        DataType::UInt64 => each(values::<UInt64Type>(array), integer),
        DataType::Float16 => each(values::<Float16Type>(array), |value, out| float(value.to_f32(), out)),
        DataType::Float32 => each(values::<Float32Type>(array), float),
        DataType::Float64 => each(values::<Float64Type>(array), float),
        DataType::Decimal128(_, scale @ 0..) => each(values::<Decimal128Type>(array), decimal(scale)),
        DataType::Decimal256(_, scale @ 0..) => each(values::<Decimal256Type>(array), decimal(scale)),
        DataType::Utf8 => {
            let (strings, is_json) =
                (array.as_string::<i32>(), column.converted_type() == ConvertedType::JSON);
            each(
                |index| strings.value(index),
                move |text, out| {
                    match is_json.then(|| json::validate(text.as_bytes(), &Limits::default())) {
                        Some(Ok(value)) => span::write_row(out, value),
                        _ => span::write_string(out, text),
                    }
                    Ok(())
                },
            )
        }
        DataType::Binary => each(|index| array.as_binary::<i32>().value(index), binary),
        DataType::FixedSizeBinary(_) => {
            let is_uuid = column.logical_type_ref() == Some(&LogicalType::Uuid);
            each(|index| array.as_fixed_size_binary().value(index), if is_uuid { uuid } else { binary })
        }
        DataType::Date32 => each(values::<Date32Type>(array), time::date),
        DataType::Time32(Millisecond) => {
            each(values::<Time32MillisecondType>(array), time::of_day(1_000_000))
        }
        DataType::Time64(Microsecond) => each(values::<Time64MicrosecondType>(array), time::of_day(1_000)),
        DataType::Time64(Nanosecond) => each(values::<Time64NanosecondType>(array), time::of_day(1)),
        DataType::Timestamp(Nanosecond, _) if twin.data_type() != array.data_type() => {
            let (wrapped, seconds) =
                (values::<TimestampNanosecondType>(array), values::<TimestampSecondType>(twin));
            each(move |index| time::unwrap_nanoseconds(wrapped(index), seconds(index)), time::stamp(1, false))
        }
        DataType::Timestamp(Millisecond, ref zone) => {
            each(values::<TimestampMillisecondType>(array), time::stamp(1_000_000, zone.is_some()))
        }
        DataType::Timestamp(Microsecond, ref zone) => {
            each(values::<TimestampMicrosecondType>(array), time::stamp(1_000, zone.is_some()))
        }
        DataType::Timestamp(Nanosecond, ref zone) => {
            each(values::<TimestampNanosecondType>(array), time::stamp(1, zone.is_some()))
        }
        ref other => {
            let name = column.path().string();
            return Err(Error::new(format_args!(
                "column `{name}` is {other}, which cannot be read exactly; write it as text"
            )));
        }
    })
}

fn boxed<'a>(encode: impl Fn(usize, &mut Vec<u8>) -> Result<()> + 'a) -> Encoder<'a> {
    Box::new(encode)
}

fn each<'a, T>(
    value: impl Fn(usize) -> T + 'a,
    write: impl Fn(T, &mut Vec<u8>) -> Result<()> + 'a,
) -> Encoder<'a> {
    boxed(move |index, out| write(value(index), out))
}

fn values<T: ArrowPrimitiveType>(array: &dyn Array) -> impl Fn(usize) -> T::Native {
    let array = array.as_primitive::<T>();
    |index| array.value(index)
}

fn children(offsets: &[i32], index: usize) -> std::ops::Range<usize> {
    offsets[index] as usize..offsets[index + 1] as usize
}

fn join<T>(
    brackets: &[u8; 2],
    parts: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(brackets[0]);
    for (index, part) in parts.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(part, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}

fn plain(json: &str, out: &mut Vec<u8>) -> Result<()> {
    Ok(out.write_all(json.as_bytes())?)
}

fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) -> Result<()> {
    plain(itoa::Buffer::new().format(value), out)
}

/// The fewest digits that read back as `value`. What JSON has no number for becomes a string.
fn float(value: impl Into<f64> + Copy + std::fmt::Debug, out: &mut Vec<u8>) -> Result<()> {
    match value.into() {
        f64::INFINITY => plain("\"Infinity\"", out),
        f64::NEG_INFINITY => plain("\"-Infinity\"", out),
        double if double.is_nan() => plain("\"NaN\"", out),
        _ => Ok(write!(out, "{value:?}")?),
    }
}

fn decimal<T: ToString>(scale: i8) -> impl Fn(T, &mut Vec<u8>) -> Result<()> {
    move |value, out| {
        number::write_scaled(&value.to_string(), scale.unsigned_abs().into(), out);
        Ok(())
    }
}

fn binary(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    Ok(write!(out, "\"{}\"", base64::engine::general_purpose::STANDARD.encode(bytes))?)
}

fn uuid(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.push(b'"');
    for (index, byte) in bytes.iter().enumerate() {
        write!(out, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" })?;
    }
    plain("\"", out)
}
