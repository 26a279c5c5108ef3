//! The least and the greatest value of a column chunk.

use std::ops::Range;

use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::statistics::{Statistics, ValueStatistics};
use serde::{Deserialize, Serialize};

use super::leaf::Leaf;

/// Longer text is not recorded as a minimum or maximum.
const MAX_BOUND: usize = 128;

/// The least and the greatest value so far, in the plain encoding. Text is cut one byte past [`MAX_BOUND`].
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bounds(Vec<u8>);

impl Bounds {
    /// Takes in the values in `plain`. If they are integers, it returns how far apart they lie.
    pub(super) fn add(&mut self, leaf: Leaf, plain: &[u8]) -> Option<u64> {
        let new = bounds(leaf, plain)?;
        for value in new {
            match value.get(4..=4 + MAX_BOUND) {
                Some(cut) => self.0.extend((cut.len() as u32).to_le_bytes().iter().chain(cut)),
                None => self.0.extend_from_slice(value),
            }
        }
        self.0 = bounds(leaf, &self.0)?.concat();
        let [min, max] = new.map(|value| i64::from_le_bytes(fixed(value)));
        leaf.is_integer().then(|| min.abs_diff(max))
    }

    pub(super) fn statistics(&self, leaf: Leaf, nulls: u64) -> Statistics {
        let bounds = bounds(leaf, &self.0);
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
}

/// The least and the greatest of the values in `plain`, as they are encoded.
fn bounds(leaf: Leaf, plain: &[u8]) -> Option<[&[u8]; 2]> {
    let values = leaf.ranges(plain).map(|value| &plain[value]);
    let words = plain.as_chunks::<8>().0.iter().map(|word| &word[..]);
    match leaf {
        Leaf::Boolean => bounds_by(values, fixed::<1>),
        Leaf::Date => bounds_by(values, |value| i32::from_le_bytes(fixed(value))),
        Leaf::Integer | Leaf::Timestamp => bounds_by(words, |value| i64::from_le_bytes(fixed(value))),
        Leaf::Double => bounds_by(words, |value| f64::from_le_bytes(fixed(value))),
        Leaf::Decimal { .. } => bounds_by(values, |value| i128::from_be_bytes(fixed(value))),
        Leaf::Text | Leaf::Json => text_bounds(plain),
    }
}

fn text_bounds(plain: &[u8]) -> Option<[&[u8]; 2]> {
    // The first bytes, as a number, show that nearly every value lies between the two.
    let prefix = |value: &Range<usize>| {
        let past = u64::MAX.unbounded_shr(8 * (value.len() - 4).min(8) as u32);
        u64::from_be_bytes(fixed(&plain[value.start + 4..])) & !past
    };
    let mut values = Leaf::Text.ranges(plain);
    let first = values.next()?;
    let (mut low, mut high) = (prefix(&first), prefix(&first));
    let (mut min, mut max) = (&plain[first.clone()], &plain[first]);
    for value in values {
        let (prefix, value) = (prefix(&value), &plain[value]);
        if prefix <= low && value[4..] < min[4..] {
            (low, min) = (prefix, value);
        } else if prefix >= high && value[4..] > max[4..] {
            (high, max) = (prefix, value);
        }
    }
    Some([min, max])
}

/// The first bytes of `value`, and zeros if it has too few.
#[inline(always)]
fn fixed<const N: usize>(value: &[u8]) -> [u8; N] {
    match value.first_chunk() {
        Some(&first) => first,
        None => std::array::from_fn(|at| value.get(at).map_or(0, |&byte| byte)),
    }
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
