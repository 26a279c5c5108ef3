//! JSON values in the text format of `COPY`, refused where the server would round them.

use flumen_codecs::json::span::{self, Kind};
use jiff::civil::Time;
use jiff::fmt::temporal::Pieces;

use super::interval::Step;
use crate::store::ColumnType;
use crate::store::number::{self, Fixed};
use crate::store::seen::{Family, Seen};
use crate::store::table::Types;

/// The server cuts longer names short.
pub(super) const MAX_NAME: usize = 63;

pub(super) struct Postgres;

impl Types for Postgres {
    fn given(given: ColumnType) -> String {
        match given {
            ColumnType::Text => "text",
            ColumnType::Integer => "bigint",
            ColumnType::Float => "double precision",
            ColumnType::Decimal(None) => "numeric",
            ColumnType::Decimal(Some((precision, scale))) => return format!("numeric({precision},{scale})"),
            ColumnType::Boolean => "boolean",
            ColumnType::Timestamp => "timestamp with time zone",
            ColumnType::Date => "date",
            ColumnType::Json => "jsonb",
        }
        .to_owned()
    }

    fn inferred(seen: &Seen) -> &'static str {
        match seen.family() {
            Family::Boolean => "boolean",
            Family::Integer => "bigint",
            Family::Double | Family::Decimal => "numeric",
            Family::Unknown | Family::Text | Family::Mixed => "text",
            Family::Nested => "jsonb",
        }
    }

    fn widened<'a>(present: &'a str, seen: &Seen) -> &'a str {
        match (present, Self::inferred(seen)) {
            (present, needed) if present == needed => present,
            // Somebody has altered the column since.
            _ if !["boolean", "bigint", "numeric", "text"].contains(&present) => present,
            (_, "jsonb") => "jsonb",
            ("bigint" | "numeric", "bigint" | "numeric") => "numeric",
            _ => "text",
        }
    }
}

/// How a column's type takes text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    /// It keeps the value, or refuses it by itself.
    Exact,
    Json,
    Single,
    Double,
    /// Rounds to this many digits after the point, or before it if that is negative.
    Scaled(i32),
    /// Drops the spaces beyond this many characters.
    Characters(usize),
    /// Drops all beyond this many bytes.
    Bytes(usize),
    Interval(Step),
    Date,
    /// Rounds to `digits` of a second, and ignores an offset unless it is `zoned`, and a date unless `dated`.
    Timestamp {
        digits: u32,
        zoned: bool,
        dated: bool,
    },
    Array(Box<Reading>),
}

impl Reading {
    /// For a type as `format_type` spells it. A type `given` in the job says that its rounding is wanted.
    pub(super) fn of(kind: &str, given: Option<ColumnType>) -> Self {
        if let Some(element) = kind.strip_suffix("[]") {
            return Self::Array(Self::of(element, None).into());
        }
        let size: Option<i32> =
            kind.split(['(', ')']).nth(1).and_then(|size| size.rsplit(',').next()?.parse().ok());
        let digits = size.map_or(6, i32::unsigned_abs);
        match kind.split(['(', ' ']).next().unwrap_or_default() {
            "json" | "jsonb" => Self::Json,
            "real" | "double" if given == Some(ColumnType::Float) => Self::Exact,
            "real" => Self::Single,
            "double" => Self::Double,
            "numeric" => size.map_or(Self::Exact, Self::Scaled),
            "money" => Self::Scaled(2),
            "character" => size.map_or(Self::Exact, |most| Self::Characters(most.unsigned_abs() as usize)),
            "name" => Self::Bytes(MAX_NAME),
            "\"char\"" => Self::Bytes(1),
            "interval" => Self::Interval(Step::of(kind, digits)),
            "date" => Self::Date,
            name @ ("timestamp" | "time") => {
                Self::Timestamp { digits, zoned: !kind.contains("without"), dated: name != "time" }
            }
            _ => Self::Exact,
        }
    }

    /// Appends a field. `None` if the column would change the value.
    #[inline]
    pub(super) fn write(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match (self, span::kind(value)) {
            (_, Kind::Null) => out.extend(b"\\N"),
            (Self::Json, _) => escape(value, out)?,
            (Self::Array(element), Kind::Array) => {
                let mut literal = Vec::new();
                element.write_array(value, &mut literal)?;
                escape(&literal, out)?;
            }
            _ => escape(Some(span::unescape(value)).filter(|text| self.keeps(text))?.as_ref(), out)?,
        }
        Some(())
    }

    /// Appends an array literal. `None` if an element would change.
    pub(super) fn write_array(&self, array: &[u8], out: &mut Vec<u8>) -> Option<()> {
        out.push(b'{');
        for (index, element) in span::elements(array).enumerate() {
            out.extend((index > 0).then_some(b','));
            if span::kind(element) == Kind::Null {
                out.extend(b"NULL");
                continue;
            }
            let text = if *self == Self::Json { element.into() } else { span::unescape(element) };
            self.keeps(&text).then(|| out.push(b'"'))?;
            text.iter().for_each(|&byte| {
                out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]))
            });
            out.push(b'"');
        }
        out.push(b'}');
        Some(())
    }

    /// Text that is neither a number nor a time is left for the server to judge.
    #[inline]
    fn keeps(&self, text: &[u8]) -> bool {
        match *self {
            // The server also reads `+1.5`, `.5` and `01.5`.
            Self::Single | Self::Double | Self::Scaled(_) if !span::is_number(text) => {
                !text.iter().any(u8::is_ascii_digit)
                    || Fixed::parse(text.trim_ascii())
                        .is_some_and(|fixed| self.keeps(fixed.to_string().as_bytes()))
            }
            Self::Single => number::nearest_double(text).is_some_and(|double| {
                span::compare_numbers(text, format!("{:e}", double as f32).as_bytes()).is_eq()
            }),
            Self::Double => number::double(text).is_some(),
            Self::Scaled(scale) => Fixed::parse(text).is_some_and(|fixed| fixed.has_scale(scale)),
            // The server itself refuses any other text that is too long.
            Self::Characters(most) => {
                !text.ends_with(b" ") || String::from_utf8_lossy(text).chars().count() <= most
            }
            Self::Bytes(most) => text.len() <= most,
            Self::Interval(step) => step.keeps(text),
            Self::Date => match Pieces::parse(text) {
                Ok(time) => time.time().is_none_or(|time| time == Time::MIN),
                Err(_) => !text.contains(&b':'),
            },
            Self::Timestamp { dated: false, .. } if Pieces::parse(text).is_ok() => false,
            Self::Timestamp { digits, zoned, .. } => {
                let (fraction, zone) = after_seconds(text);
                fraction.iter().skip(digits as usize).all(|&digit| digit == b'0') && (zoned || is_utc(zone))
            }
            Self::Exact | Self::Json | Self::Array(_) => true,
        }
    }
}

/// The digits of a time's fraction of a second, and what follows them. The server reads more than ISO 8601.
fn after_seconds(text: &[u8]) -> (&[u8], &[u8]) {
    let start = text.windows(2).position(|pair| matches!(pair, [b'0'..=b'9', b':' | b'T' | b't']));
    let clock = &text[start.map_or(text.len(), |start| start + 2)..];
    let rest = &clock[clock.iter().take_while(|&&byte| byte == b':' || byte.is_ascii_digit()).count()..];
    let Some(rest) = rest.strip_prefix(b".") else { return (&[], rest) };
    rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Whether the words after a time of day name no zone but UTC.
fn is_utc(words: &[u8]) -> bool {
    words.split(u8::is_ascii_whitespace).all(|word| match &*word.to_ascii_uppercase() {
        b"Z" | b"UTC" | b"GMT" | b"AM" | b"PM" => true,
        [b'+' | b'-', offset @ ..] => offset.iter().all(|byte| b"0:".contains(byte)),
        year => year.iter().all(u8::is_ascii_digit),
    })
}

/// `None` for text with a NUL, which PostgreSQL cannot store.
#[inline]
fn escape(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    if !text.iter().fold(false, |found, &byte| found | (byte == b'\\') | (byte <= b'\r')) {
        out.extend_from_slice(text);
        return Some(());
    }
    for &byte in text {
        match byte {
            0 => return None,
            b'\\' => out.extend(b"\\\\"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            _ => out.push(byte),
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_refused_if_it_is_finer_than_its_type() {
        let cases: [(_, &[_], &[_]); 6] = [
            (
                "interval",
                &["90", "1.5 hours ago", "1 year 2 mons -3 days +04:05:06.789", "P1Y2M3DT4H5M6.5S", "5us"],
                &["0.1234567", "00:00:00.1234567", "PT0.0000001S", "1.55 years", "1e-7"],
            ),
            ("interval(0)", &["2000 ms", "1:02:03.0"], &["1.5", "1500 ms", "1:02.5"]),
            ("interval day to second(1)", &["3 4:05:06.7"], &["3 4:05:06.78"]),
            ("interval hour to minute", &["90", "1:30", "120 s"], &["1:30:15", "1.5"]),
            ("interval day", &["3", "2 weeks", "P1M"], &["1 day 03:00", "24 hours", "1.5", "PT1M"]),
            ("interval year to month", &["1-2", "1.5 years"], &["30 days", "3 0:00", "P0001-02-03"]),
        ];
        for (kind, kept, changed) in cases {
            let keeps = |text: &str| Reading::of(kind, None).keeps(text.as_bytes());
            kept.iter().for_each(|text| assert!(keeps(text), "{text} as {kind}"));
            changed.iter().for_each(|text| assert!(!keeps(text), "{text} as {kind}"));
        }
    }

    #[test]
    fn what_the_server_would_round_is_refused() {
        let cases = [
            ("text", r#""a\tb\\N\n""#, Some(r"a\tb\\N\n")),
            ("text", r#""a\u0000""#, None),
            ("jsonb", r#""a\n""#, Some(r#""a\\n""#)),
            ("numeric(10,2)", "1.10", Some("1.10")),
            ("numeric(10,2)", r#""1.105""#, None),
            ("numeric(10,2)", r#"".105""#, None),
            ("numeric(10,2)", r#""+01.10""#, Some("+01.10")),
            ("numeric(10,2)", r#""NaN""#, Some("NaN")),
            ("real", r#""+16777217""#, None),
            ("date", r#""Fri, 02 Jan 2026 03:00:00 GMT""#, None),
            ("time(0) without time zone", r#""03:00:00.5""#, None),
            ("timestamp with time zone", r#""2026-01-02T03:00:00.1234567891Z""#, None),
            (
                "timestamp with time zone",
                r#""2026-01-02 03:00:00.5 +0200""#,
                Some("2026-01-02 03:00:00.5 +0200"),
            ),
            ("timestamp without time zone", r#""2026-01-02 03:00:00 +0200""#, None),
            ("timestamp without time zone", r#""2026-01-02T03:00+00:00""#, Some("2026-01-02T03:00+00:00")),
            ("timestamp without time zone", r#""20260102T030000+0200""#, None),
            ("numeric(5,-2)", "1200", Some("1200")),
            ("numeric(5,-2)", "0", Some("0")),
            ("numeric(5,-2)", "1250", None),
            ("character varying(3)", r#""éé ""#, Some("éé ")),
            ("character varying(3)", r#""abc ""#, None),
            ("character(2)[]", r#"["ab "]"#, None),
            ("\"char\"", r#""ab""#, None),
            ("time without time zone", r#""2026-01-02 03:00""#, None),
            ("time without time zone", r#""03:00:00""#, Some("03:00:00")),
            ("real", "0.1", Some("0.1")),
            ("real", "16777217", None),
            ("double precision", "9007199254740993", None),
            ("date", r#""2026-01-02T03:00:00Z""#, None),
            ("timestamp(3) with time zone", r#""2026-01-02T03:00:00.1234Z""#, None),
            ("timestamp without time zone", r#""2026-01-02T03:00:00+02:00""#, None),
            ("timestamp without time zone", r#""2026-01-02T03:00:00Z""#, Some("2026-01-02T03:00:00Z")),
            ("text[]", r#"["a\"",null,1]"#, Some(r#"{"a\\"",NULL,"1"}"#)),
            ("numeric(3,1)[]", "[1.25]", None),
        ];
        for (kind, value, expected) in cases {
            let mut out = Vec::new();
            let written = Reading::of(kind, None).write(value.as_bytes(), &mut out);
            assert_eq!(written.map(|()| str::from_utf8(&out).unwrap()), expected, "{value} as {kind}");
        }
    }
}
