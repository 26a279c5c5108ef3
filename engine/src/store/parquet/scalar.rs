//! The value of a leaf: from JSON to Parquet's plain encoding, and back.
//!
//! A value that would not come back as it was spelt, such as `1.10` as a double or `true` as text, has its
//! spelling kept in case the column widens.

use std::io::Write;

use flumen_codecs::json::span::{self, Kind, skip_value};

use super::batch::Track;
use super::lanes;
use super::leaf::Leaf;
use crate::store::number::{self, Fixed, Short};
use crate::store::seen::Seen;
use crate::store::types::{days, microseconds};

/// Takes the values of one leaf.
pub(super) struct Scalar {
    leaf: Leaf,
    pub(super) seen: Seen,
    /// False if it never widens.
    is_inferred: bool,
}

impl Scalar {
    pub(super) fn new(leaf: Leaf, seen: Option<Seen>) -> Self {
        Self { leaf, seen: seen.unwrap_or_default(), is_inferred: seen.is_some() }
    }

    /// Adds the value that `json` starts with, and returns its length. `None` if the leaf would have to widen.
    #[inline(always)]
    pub(super) fn push(&mut self, json: &[u8], track: &mut Track) -> Option<usize> {
        // Plain comparisons are predicted better than a table of jumps.
        if json.first() == Some(&b'"') && self.leaf == Leaf::Text {
            self.seen.text = true;
            return Some(push_string(&mut track.values, json));
        }
        self.push_bare(json, track)
    }

    #[inline(never)]
    fn push_bare(&mut self, json: &[u8], track: &mut Track) -> Option<usize> {
        if let Leaf::Integer | Leaf::Double = self.leaf
            && let Some(short) = Short::read(json)
            && let Some(plain) = self.plain(short)
        {
            self.seen.add_digits(short.whole_digits, short.scale);
            track.values.extend_from_slice(&plain.to_le_bytes());
            if short.has_idle_zero {
                track.keep_spelling(&json[..short.len]);
            }
            return Some(short.len);
        }
        if let (Leaf::Boolean, [first @ (b't' | b'f'), ..]) = (self.leaf, json) {
            track.values.push(u8::from(*first == b't'));
            return Some("true".len() + usize::from(*first == b'f'));
        }
        if let Leaf::Decimal { precision, scale } = self.leaf
            && let Some(len) = self.push_decimal(json, precision, scale, track)
        {
            return Some(len);
        }
        self.push_any(json, track)
    }

    /// Takes a number that has no exponent, and no more digits than the leaf on either side of the point.
    #[inline(never)]
    fn push_decimal(&mut self, json: &[u8], precision: u8, scale: u8, track: &mut Track) -> Option<usize> {
        let value = &json[..skip_value(json, 0)];
        let unsigned = value.strip_prefix(b"-").unwrap_or(value);
        let mut sides = unsigned.splitn(2, |&byte| byte == b'.');
        let (whole, fraction) = (sides.next()?, sides.next().unwrap_or_default());
        let (whole, is_negative) = (whole.strip_prefix(b"0").unwrap_or(whole), unsigned.len() < value.len());
        let zeros = u32::from(scale).checked_sub(fraction.len().try_into().ok()?)?;
        (whole.len() + usize::from(scale) <= precision.into()).then_some(())?;
        let mut digits = 0;
        for byte in whole.iter().chain(fraction) {
            digits = 10 * digits + i128::from(byte.is_ascii_digit().then(|| byte - b'0')?);
        }
        self.seen.add_digits(whole.len() as u32, 0);
        let scaled = digits * 10i128.pow(zeros);
        track.values.extend_from_slice(&if is_negative { -scaled } else { scaled }.to_be_bytes());
        if fraction.ends_with(b"0") || value == b"-0" {
            track.keep_spelling(value);
        }
        Some(value.len())
    }

    /// The bits of a number in a leaf of integers or doubles, if it is quick to tell that it fits.
    #[inline(always)]
    fn plain(&mut self, short: Short) -> Option<u64> {
        if self.leaf == Leaf::Double {
            return Some(short.double()?.to_bits());
        }
        let integer = short.integer()?;
        self.seen.beyond_double |= integer.unsigned_abs() > number::MAX_EXACT;
        Some(integer.cast_unsigned())
    }

    #[inline(never)]
    fn push_any(&mut self, json: &[u8], track: &mut Track) -> Option<usize> {
        let value = &json[..skip_value(json, 0)];
        if self.is_inferred {
            // An object or an array may make a group of the leaf, which is for the schema to decide.
            if matches!(span::kind(value), Kind::Object | Kind::Array) && !self.seen.nested {
                return None;
            }
            self.seen.add(value);
            (Leaf::holding(&self.seen) == self.leaf).then_some(())?;
            if self.leaf != Leaf::Json {
                track.keep_spelling(value);
            }
        }
        let out = &mut track.values;
        match self.leaf {
            Leaf::Boolean => out.push(u8::from(value == b"true")),
            Leaf::Integer => out.extend(number::integer(value)?.to_le_bytes()),
            Leaf::Double => out.extend(number::nearest_double(value)?.to_le_bytes()),
            Leaf::Decimal { precision, scale } => {
                out.extend(Fixed::parse(value)?.scaled(precision, scale)?.to_be_bytes());
            }
            Leaf::Text | Leaf::Json => {
                out.extend(u32::try_from(value.len()).ok()?.to_le_bytes());
                out.extend_from_slice(value);
            }
            Leaf::Timestamp => out.extend(microseconds(&span::unescape(value))?.to_le_bytes()),
            Leaf::Date => out.extend(days(&span::unescape(value))?.to_le_bytes()),
        }
        Some(value.len())
    }
}

/// Appends the text of the string that `json` starts with, and returns the length of that string.
#[inline(always)]
fn push_string(out: &mut Vec<u8>, json: &[u8]) -> usize {
    if let Some(bytes) = json[1..].first_chunk() {
        let len = lanes::stops(bytes).trailing_zeros();
        if bytes.get(len as usize) == Some(&b'"') {
            // What follows the text is copied with it, and cut off.
            let end = out.len() + 4 + len as usize;
            out.extend_from_slice(&len.to_le_bytes());
            out.extend_from_slice(bytes);
            out.truncate(end);
            return len as usize + 2;
        }
    }
    push_long_string(out, json)
}

/// As [`push_string`], for any length and with escapes.
#[inline(never)]
fn push_long_string(out: &mut Vec<u8>, json: &[u8]) -> usize {
    let (start, mut at) = (out.len(), 1);
    out.extend_from_slice(&[0; 4]);
    while let Some(bytes) = json[at..].first_chunk::<64>() {
        out.extend_from_slice(bytes);
        let halves = bytes.as_chunks().0;
        let stops = u64::from(lanes::stops(&halves[0])) | u64::from(lanes::stops(&halves[1])) << 32;
        if stops != 0 {
            at += stops.trailing_zeros() as usize;
            out.truncate(start + 3 + at);
            break;
        }
        at += 64;
    }
    // The byte before the rest stands in for its opening quote.
    let end =
        if json.get(at) == Some(&b'"') { at + 1 } else { at - 1 + span::write_text(out, &json[at - 1..]) };
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
    end
}

/// Appends the JSON of a value whose spelling was not kept.
pub(super) fn write_json(out: &mut Vec<u8>, leaf: Leaf, plain: &[u8]) -> Option<()> {
    match leaf {
        Leaf::Boolean => write!(out, "{}", plain == [1]).ok()?,
        Leaf::Integer => write!(out, "{}", i64::from_le_bytes(plain.try_into().ok()?)).ok()?,
        Leaf::Double => write!(out, "{}", f64::from_le_bytes(plain.try_into().ok()?)).ok()?,
        Leaf::Text => span::write_string(out, str::from_utf8(plain.get(4..)?).ok()?),
        Leaf::Json => out.extend_from_slice(plain.get(4..)?),
        Leaf::Decimal { scale, .. } => {
            let (mut digits, mut scale) = (i128::from_be_bytes(plain.try_into().ok()?), scale);
            while scale > 0 && digits % 10 == 0 {
                (digits, scale) = (digits / 10, scale - 1);
            }
            number::write_scaled(itoa::Buffer::new().format(digits), scale.into(), out);
        }
        // Only `types` makes these, and such a column never widens.
        Leaf::Timestamp | Leaf::Date => return None,
    }
    Some(())
}
