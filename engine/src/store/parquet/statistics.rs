//! The least and the greatest value of a column chunk.

use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::column::split;
use super::schema::Leaf;

/// Longer text is not recorded as a minimum or maximum.
const MAX_BOUND: usize = 128;

/// The least and the greatest of the values in `plain`, as they are encoded.
pub(super) fn bounds(leaf: Leaf, plain: &[u8]) -> Option<[&[u8]; 2]> {
    let values = split(leaf, plain);
    match leaf {
        Leaf::Boolean => bounds_by(values, fixed::<1>),
        Leaf::Date => bounds_by(values, |value| i32::from_le_bytes(fixed(value))),
        Leaf::Integer | Leaf::Timestamp => bounds_by(values, |value| i64::from_le_bytes(fixed(value))),
        Leaf::Double => bounds_by(values, |value| f64::from_le_bytes(fixed(value))),
        Leaf::Decimal { .. } => bounds_by(values, |value| i128::from_be_bytes(fixed(value))),
        // The first bytes, as a number, settle nearly every comparison.
        Leaf::Text | Leaf::Json => {
            bounds_by(values, |value| (u64::from_be_bytes(fixed(&value[4..])), &value[4..]))
        }
    }
}

/// The statistics of a chunk whose bounds are among the values in `plain`.
pub(super) fn of(leaf: Leaf, plain: &[u8], nulls: u64) -> Statistics {
    let bounds = bounds(leaf, plain);
    match leaf {
        Leaf::Boolean => stored(bounds, nulls, |value, _| Some(value == [1])),
        Leaf::Date => stored(bounds, nulls, |value, _| Some(i32::from_le_bytes(fixed(value)))),
        Leaf::Integer | Leaf::Timestamp => {
            stored(bounds, nulls, |value, _| Some(i64::from_le_bytes(fixed(value))))
        }
        // A bound of zero has to cover both of its signs.
        Leaf::Double => stored(bounds, nulls, |value, is_max| match f64::from_le_bytes(fixed(value)) {
            0.0 => Some(if is_max { 0.0 } else { -0.0 }),
            double => Some(double),
        }),
        Leaf::Decimal { .. } => {
            stored(bounds, nulls, |value, _| Some(FixedLenByteArray::from(value.to_vec())))
        }
        Leaf::Text | Leaf::Json => stored(bounds, nulls, |value, _| {
            Some(&value[4..]).filter(|text| text.len() <= MAX_BOUND).map(ByteArray::from)
        }),
    }
}

/// The first bytes of `value`, and zeros if it has too few.
#[inline]
fn fixed<const N: usize>(value: &[u8]) -> [u8; N] {
    value
        .first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|at| value.get(at).map_or(0, |&byte| byte)))
}

fn bounds_by<'a, K: Copy + PartialOrd>(
    values: impl Iterator<Item = &'a [u8]>,
    key: impl Fn(&'a [u8]) -> K,
) -> Option<[&'a [u8]; 2]> {
    let mut keyed = values.map(|value| (key(value), value));
    let first = keyed.next()?;
    let (mut min, mut max) = (first, first);
    for next in keyed {
        if next.0 < min.0 {
            min = next;
        } else if next.0 > max.0 {
            max = next;
        }
    }
    Some([min.1, max.1])
}

/// `store` converts a bound, and is told whether it is the maximum.
fn stored<S>(bounds: Option<[&[u8]; 2]>, nulls: u64, store: impl Fn(&[u8], bool) -> Option<S>) -> Statistics
where
    Statistics: From<ValueStatistics<S>>,
{
    let (min, max) = bounds.and_then(|[min, max]| store(min, false).zip(store(max, true))).unzip();
    ValueStatistics::new(min, max, None, Some(nulls), false).into()
}
