//! The types that a job can give to columns, and the conversion of values to them.

use std::fmt;
use std::str::FromStr;

use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::{Block, BlockBuilder};
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use serde::{Deserialize, Serialize};

use super::number::{self, Fixed, MAX_PRECISION};
use super::{Error, Format, OutputSettings, Result};
use crate::secret;

/// The type of a column, as `types` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnType {
    /// Text. Any other value becomes its JSON text.
    Text,
    /// A 64-bit integer.
    Integer,
    /// A double. A fraction may be rounded to the nearest one, an integer never.
    Float,
    /// An exact number, with its precision and scale if they are given.
    Decimal(Option<(u8, u8)>),
    /// `true` or `false`.
    Boolean,
    /// An instant, to the microsecond. Without an offset it is in UTC.
    Timestamp,
    /// A calendar date.
    Date,
    /// Any JSON value.
    Json,
}

impl ColumnType {
    /// The names to suggest.
    pub const NAMES: [&str; 8] =
        ["text", "integer", "float", "decimal", "boolean", "timestamp", "date", "json"];

    /// Appends the JSON `value` as a value of this type, or returns false if that would lose something.
    ///
    /// Text that spells a number or a boolean becomes one, and empty text becomes null.
    pub fn cast(self, value: &[u8], out: &mut Vec<u8>) -> bool {
        let kind = span::kind(value);
        match (self, kind) {
            (_, Kind::Null) | (Self::Json, _) | (Self::Text, Kind::String) => out.extend_from_slice(value),
            (Self::Text, _) => span::write_string(out, &span::text(value)),
            _ => return self.cast_text(span::unescape(value).trim_ascii(), out).is_some(),
        }
        true
    }

    fn cast_text(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            _ if text.is_empty() => out.extend(b"null"),
            Self::Boolean => out.extend(match &*text.to_ascii_lowercase() {
                b"true" | b"t" | b"yes" | b"1" => &b"true"[..],
                b"false" | b"f" | b"no" | b"0" => b"false",
                _ => return None,
            }),
            Self::Timestamp | Self::Date => {
                if self == Self::Date { days(text).map(i64::from) } else { microseconds(text) }?;
                span::write_string(out, str::from_utf8(text).ok()?);
            }
            Self::Integer => {
                let fixed =
                    || Fixed::parse(text).filter(|_| span::is_number(text))?.scaled(19, 0)?.try_into().ok();
                out.extend(itoa::Buffer::new().format(number::integer(text).or_else(fixed)?).as_bytes());
            }
            _ if !span::is_number(text) => return None,
            _ => {
                match self {
                    Self::Float if text.iter().any(|byte| b".eE".contains(byte)) => {
                        let vanishes = |double| double == 0.0 && span::compare_numbers(text, b"0").is_ne();
                        number::nearest_double(text).filter(|&double| !vanishes(double))?;
                    }
                    Self::Float => _ = number::double(text)?,
                    Self::Decimal(Some((precision, scale))) => {
                        _ = Fixed::parse(text)?.scaled(precision, scale)?
                    }
                    _ => {}
                }
                out.extend_from_slice(text);
            }
        }
        Some(())
    }
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let lower = name.trim().to_ascii_lowercase();
        if let Some(("decimal" | "numeric", size)) =
            lower.strip_suffix(')').and_then(|rest| rest.split_once('('))
        {
            let (precision, scale) = size.split_once(',').unwrap_or((size, "0"));
            return match (precision.trim().parse(), scale.trim().parse()) {
                (Ok(precision @ 1..=MAX_PRECISION), Ok(scale)) if scale <= precision => {
                    Ok(Self::Decimal(Some((precision, scale))))
                }
                _ => Err(format!("in `decimal(P,S)`, P is from 1 to {MAX_PRECISION} and S from 0 to P")),
            };
        }
        Ok(match lower.as_str() {
            "text" | "string" | "varchar" | "utf8" => Self::Text,
            "integer" | "int" | "int64" | "bigint" | "long" => Self::Integer,
            "float" | "float64" | "double" | "real" => Self::Float,
            "decimal" | "numeric" | "number" => Self::Decimal(None),
            "boolean" | "bool" => Self::Boolean,
            "timestamp" | "timestamptz" | "datetime" => Self::Timestamp,
            "date" => Self::Date,
            "json" | "jsonb" => Self::Json,
            _ => return Err(format!("unknown type `{name}`; the types are {}", Self::NAMES.join(", "))),
        })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Integer => "integer",
            Self::Float => "float",
            Self::Decimal(None) => "decimal",
            Self::Decimal(Some((precision, scale))) => return write!(f, "decimal({precision},{scale})"),
            Self::Boolean => "boolean",
            Self::Timestamp => "timestamp",
            Self::Date => "date",
            Self::Json => "json",
        })
    }
}

const EPOCH: Date = Date::constant(1970, 1, 1);

/// The parts of an ISO 8601 date or time, unless it is a leap second: the parser takes that for the second before.
pub(super) fn iso_time(text: &[u8]) -> Option<Pieces<'_>> {
    let pieces = Pieces::parse(text).ok()?;
    let clock = text.iter().skip_while(|byte| !b"Tt ".contains(byte));
    let is_leap = pieces.time().is_some_and(|time| time.second() == 59)
        && clock.filter(|byte| byte.is_ascii_digit()).nth(4) == Some(&b'6');
    (!is_leap).then_some(pieces)
}

/// The microseconds from 1970 to a time, if it has no finer part, and no `[zone]` in place of an offset.
pub(super) fn microseconds(text: &[u8]) -> Option<i64> {
    let pieces = iso_time(text)?;
    let offset = match pieces.to_numeric_offset() {
        None if pieces.time_zone_annotation().is_some() => return None,
        offset => offset.map_or(0, |offset| offset.seconds()),
    };
    // Not by way of `Timestamp`, which ends before 9999-12-31, the usual date for "never".
    let since = pieces.date().to_datetime(pieces.time().unwrap_or(Time::MIN)).duration_since(EPOCH.into());
    let local = i64::try_from(since.as_micros()).ok().filter(|_| since.subsec_nanos() % 1000 == 0)?;
    Some(local - i64::from(offset) * 1_000_000)
}

/// The days from 1970 to a date, if it has no time of day.
pub(super) fn days(text: &[u8]) -> Option<i32> {
    let text = str::from_utf8(text).ok()?;
    let time: DateTime = text.strip_suffix('Z').unwrap_or(text).parse().ok()?;
    let days = time.date().since(EPOCH).ok()?.get_days();
    (time.time() == Time::MIN).then_some(days)
}

/// The error for a value that a column cannot hold. `mend` says what to do about it.
pub(super) fn misfit(column: &str, kind: impl fmt::Display, value: &[u8], mend: &str) -> Error {
    let value = secret::excerpt(value, 60);
    Error::new(format_args!("column `{column}` is {kind}, which cannot hold {value} exactly; {mend}"))
}

/// Converts the members that `types` names.
pub(super) fn cast_block(settings: &OutputSettings, block: &Block) -> Result<Block> {
    let has_cells = matches!(settings.format, Format::Csv | Format::Tsv);
    let cast = |kind: ColumnType, value: &[u8], out: &mut Vec<u8>| match (kind, value) {
        // A cell of JSON shows a string with its quotes and escapes.
        (ColumnType::Json, [b'"', ..]) if has_cells => {
            span::write_string(out, &String::from_utf8_lossy(value));
            true
        }
        _ => kind.cast(value, out),
    };
    let mut rows = BlockBuilder::with_capacity(block.bytes().len());
    for row in block {
        cast_row(&settings.types, row, rows.buffer(), cast).map_err(|((name, kind), value)| {
            misfit(name, kind, value, "give it a wider type in `types`, such as \"text\"")
        })?;
        rows.end_row();
    }
    Ok(rows.finish())
}

/// Appends `row` with `cast` applied to the members that `types` names, or gives the first that it refuses.
/// A row that is no object counts as the member `value`.
pub(super) fn cast_row<'a>(
    types: &'a [(String, ColumnType)],
    row: &'a [u8],
    out: &mut Vec<u8>,
    cast: impl Fn(ColumnType, &[u8], &mut Vec<u8>) -> bool,
) -> Result<(), (&'a (String, ColumnType), &'a [u8])> {
    let member = |key: &[u8], value: &'a [u8], out: &mut Vec<u8>| {
        match types.iter().find(|(name, _)| span::is_named(key, name)) {
            Some(column) if !cast(column.1, value, out) => return Err((column, value)),
            Some(_) => {}
            None => out.extend_from_slice(value),
        }
        Ok(())
    };
    if span::kind(row) != Kind::Object {
        return member(super::columns::VALUE_KEY, row, out);
    }
    out.push(b'{');
    for (index, (key, value)) in span::members(row).enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(key);
        out.push(b':');
        member(key, value, out)?;
    }
    out.push(b'}');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_keeps_its_offset_up_to_the_last_day() {
        assert_eq!(microseconds(b"1969-12-31T23:59:59.999999"), Some(-1));
        assert_eq!(microseconds(b"1970-01-01T02:00+02:00"), Some(0));
        assert_eq!(microseconds(b"9999-12-31T23:59:59Z"), Some(253_402_300_799_000_000));
        assert_eq!(microseconds(b"9999-12-31T18:59:59-05:00"), Some(253_402_300_799_000_000));
    }

    #[test]
    fn values_are_converted_only_without_loss() {
        let cases = [
            ("text", "1.10", Some(r#""1.10""#)),
            ("text", r#"{"a":"b"}"#, Some(r#""{\"a\":\"b\"}""#)),
            ("int", r#"" 42""#, Some("42")),
            ("int", "1.0e3", Some("1000")),
            ("int", r#""""#, Some("null")),
            ("int", "1.5", None),
            ("int", "9223372036854775808", None),
            ("int", r#""1x""#, None),
            ("float", "0.1000000000000000055", Some("0.1000000000000000055")),
            ("float", "9007199254740993", None),
            ("float", "1e400", None),
            ("float", "1e-400", None),
            ("float", r#""NaN""#, None),
            ("decimal(5,2)", r#""1.10""#, Some("1.10")),
            ("decimal(5,2)", "1.105", None),
            ("bool", r#""TRUE""#, Some("true")),
            ("bool", "2", None),
            ("timestamp", r#""2026-01-02 03:04:05""#, Some(r#""2026-01-02 03:04:05""#)),
            ("timestamp", r#""2026-01-02T03:04:05.123456789Z""#, None),
            ("timestamp", r#""2016-12-31T23:59:60Z""#, None),
            ("timestamp", r#""2026-01-02T03:04:05[Europe/Paris]""#, None),
            ("timestamp", r#""20161231T235960Z""#, None),
            ("date", r#""2026-01-02""#, Some(r#""2026-01-02""#)),
            ("date", r#""2026-01-02T03:04:05Z""#, None),
            ("date", "null", Some("null")),
        ];
        for (kind, value, expected) in cases {
            let mut out = Vec::new();
            let fits = kind.parse::<ColumnType>().unwrap().cast(value.as_bytes(), &mut out);
            assert_eq!(fits.then(|| str::from_utf8(&out).unwrap()), expected, "{value} as {kind}");
        }
    }
}
