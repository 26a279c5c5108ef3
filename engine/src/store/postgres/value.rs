//! JSON values in the text format of `COPY`, refused where the server would round them.

use std::borrow::Cow;

use flumen_codecs::json::span::{self, Kind};

use super::interval::Step;
use super::time::{self, Clock};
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
    /// As `Single`, where the job lets fractions be rounded.
    RoundedSingle,
    Double,
    /// Rounds to this many digits after the point, or before it if that is negative.
    Scaled(i32),
    /// Rounds to `scale` digits after `point`, and passes over other separators.
    Money {
        point: u8,
        scale: usize,
    },
    /// Drops the spaces beyond this many characters.
    Characters(usize),
    /// Drops all beyond this many bytes.
    Bytes(usize),
    Interval(Step),
    Date,
    Clock(Clock),
    Array(Box<Reading>),
    /// The bounds of ranges, or the coordinates of a shape.
    Parts(Box<Reading>),
    /// The fields of a composite type.
    Record(Vec<Reading>),
}

impl Reading {
    /// For a base type, as `format_type` spells it.
    pub(super) fn of(kind: &str) -> Self {
        let size: Option<i32> =
            kind.split(['(', ')']).nth(1).and_then(|size| size.rsplit(',').next()?.parse().ok());
        let digits = size.map_or(6, i32::unsigned_abs);
        match kind.split(['(', ' ']).next().unwrap_or_default() {
            "json" | "jsonb" => Self::Json,
            "real" => Self::Single,
            "double" => Self::Double,
            "numeric" => size.map_or(Self::Exact, Self::Scaled),
            "point" | "line" | "lseg" | "box" | "path" | "polygon" | "circle" => {
                Self::Parts(Self::Double.into())
            }
            "character" => size.map_or(Self::Exact, |most| Self::Characters(most.unsigned_abs() as usize)),
            "name" => Self::Bytes(MAX_NAME),
            "\"char\"" => Self::Bytes(1),
            "interval" => Self::Interval(Step::of(kind, digits)),
            "date" => Self::Date,
            name @ ("timestamp" | "time") => {
                Self::Clock(Clock { digits, zoned: !kind.contains("without"), dated: name != "time" })
            }
            _ => Self::Exact,
        }
    }

    /// For `money`, on a server whose `lc_monetary` spells nothing as `zero`.
    pub(super) fn money(zero: &str) -> Self {
        match zero.split_once('0').map(|(_, rest)| rest.as_bytes()) {
            Some([point, zeros @ ..]) if zeros.starts_with(b"0") => {
                Self::Money { point: *point, scale: zeros.iter().take_while(|&&byte| byte == b'0').count() }
            }
            // Either `.` or `,` may be the point, and this refuses fractions after both.
            _ => Self::Money { point: b',', scale: 0 },
        }
    }

    /// For a column with this type in `types`, where `float` says that rounding is wanted.
    pub(super) fn given(self, given: Option<ColumnType>) -> Self {
        match (self, given) {
            (Self::Single, Some(ColumnType::Float)) => Self::RoundedSingle,
            (Self::Double, Some(ColumnType::Float)) => Self::Exact,
            (reading, _) => reading,
        }
    }

    pub(super) fn is_float(&self) -> bool {
        matches!(self, Self::Single | Self::Double)
    }

    /// Appends a field. `None` if the column would change the value.
    #[inline]
    pub(super) fn write(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match (self, span::kind(value)) {
            (_, Kind::Null) => out.extend(b"\\N"),
            (Self::Exact, Kind::Number | Kind::Bool) => out.extend_from_slice(value),
            // A row is JSON on one line, so it has no other byte that needs an escape.
            (Self::Json, _) => escape_at(value, memchr::memchr3_iter(b'\\', b'\t', b'\r', value), out)?,
            (Self::Array(element), Kind::Array) => {
                let mut literal = Vec::new();
                element.write_array(value, &mut literal)?;
                escape(&literal, out)?;
            }
            (_, kind) => match Some(span::unescape(value)).filter(|text| self.keeps(text))? {
                // What needs no escape in a JSON string needs none here.
                Cow::Borrowed(text) if kind == Kind::String => out.extend_from_slice(text),
                text => escape(&text, out)?,
            },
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
            Self::RoundedSingle => number::integer(text).is_none() || Self::Single.keeps(text),
            Self::Double => number::double(text).is_some(),
            Self::Money { point, scale } => {
                let fraction =
                    text.iter().skip_while(|&&byte| byte != point).filter(|byte| byte.is_ascii_digit());
                (point == b'.' || !text.contains(&b'.')) && fraction.skip(scale).all(|&digit| digit == b'0')
            }
            Self::Scaled(scale) => Fixed::parse(text).is_some_and(|fixed| fixed.has_scale(scale)),
            // The server itself refuses any other text that is too long.
            Self::Characters(most) => {
                !text.ends_with(b" ") || String::from_utf8_lossy(text).chars().count() <= most
            }
            Self::Bytes(most) => text.len() <= most,
            Self::Interval(step) => step.keeps(text),
            Self::Date => time::is_date(text),
            Self::Clock(clock) => clock.keeps(text),
            // What stands before the first brace are the array's bounds.
            Self::Array(ref element) => parts(text, b"{},")
                .iter()
                .skip(1)
                .all(|part| part.trim_ascii().eq_ignore_ascii_case(b"null") || element.keeps(part)),
            Self::Parts(ref each) => parts(text, b"{}[]()<>,;").iter().all(|part| each.keeps(part)),
            Self::Record(ref fields) => match text.trim_ascii() {
                [b'(', inner @ .., b')'] => {
                    fields.iter().zip(parts(inner, b",")).all(|(field, part)| field.keeps(&part))
                }
                _ => true,
            },
            Self::Exact | Self::Json => true,
        }
    }
}

/// Splits the literal of an array, a range or a record at `separators`, and takes off its quotes and escapes.
fn parts(literal: &[u8], separators: &[u8]) -> Vec<Vec<u8>> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), Vec::new(), false);
    let mut bytes = literal.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => part.extend(bytes.next()),
            b'"' if is_quoted && bytes.next_if_eq(&b'"').is_some() => part.push(byte),
            b'"' => is_quoted = !is_quoted,
            _ if !is_quoted && separators.contains(&byte) => parts.push(std::mem::take(&mut part)),
            _ => part.push(byte),
        }
    }
    parts.push(part);
    parts
}

/// `None` for text with a NUL, which PostgreSQL cannot store.
fn escape(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    escape_at(text, (0..text.len()).filter(|&at| text[at] == b'\\' || text[at] <= b'\r'), out)
}

/// As [`escape`], where only the bytes at `places` may need it.
#[inline]
fn escape_at(text: &[u8], places: impl Iterator<Item = usize>, out: &mut Vec<u8>) -> Option<()> {
    let mut done = 0;
    for at in places {
        out.extend_from_slice(&text[done..at]);
        done = at + 1;
        match text[at] {
            0 => return None,
            b'\\' => out.extend(b"\\\\"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            other => out.push(other),
        }
    }
    out.extend_from_slice(&text[done..]);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(reading: &Reading, kept: &[&str], changed: &[&str]) {
        kept.iter().for_each(|text| assert!(reading.keeps(text.as_bytes()), "{text} as {reading:?}"));
        changed.iter().for_each(|text| assert!(!reading.keeps(text.as_bytes()), "{text} as {reading:?}"));
    }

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
        cases.into_iter().for_each(|(kind, kept, changed)| judge(&Reading::of(kind), kept, changed));
    }

    #[test]
    fn a_time_is_refused_if_the_server_would_read_another() {
        let cases: [(_, &[_], &[_]); 4] = [
            (
                "timestamp with time zone",
                &[
                    "20260102T030405.5+02:00",
                    "Fri, 02 Jan 2026 03:00:00 GMT",
                    "2026-01-02 03:00 UTC+0",
                    "infinity",
                ],
                &[
                    "2016-12-31T23:59:60Z",
                    "20161231T235960Z",
                    "now",
                    "03:00 Today",
                    "2026-01-02 03:00 UTC+2",
                    "2026-01-02T03:04.5",
                    "2026-01-02 030405.1234567",
                ],
            ),
            (
                "timestamp without time zone",
                &["2026-01-02", "Jan 2 2026 3:04 pm", "20260102T030405Z"],
                &["2026-01-02 030405+02", "2026-01-02 +02"],
            ),
            (
                "time without time zone",
                &["040506", "04:05 PM"],
                &["040506-08", "040506.1234567", "235960", "01/02/2026 03:00"],
            ),
            ("date", &["January 8, 1999", "20260102", "2026-01-02T00:00Z"], &["today", "Jan 2 2026 030405"]),
        ];
        cases.into_iter().for_each(|(kind, kept, changed)| judge(&Reading::of(kind), kept, changed));
    }

    #[test]
    fn money_follows_the_servers_locale() {
        judge(&Reading::money("$0.00"), &["1.50", "-$1,000.250"], &["1.005", "$1.005"]);
        judge(&Reading::money("0,00 €"), &["15", "1,50"], &["1.5", "15.00", "1,005"]);
        judge(&Reading::money("￥0"), &["15"], &["1.5"]);
    }

    #[test]
    fn float_lets_a_real_round_fractions_but_not_integers() {
        judge(
            &Reading::of("real").given(Some(ColumnType::Float)),
            &["0.123456789", "16777216"],
            &["16777217"],
        );
    }

    #[test]
    fn what_the_server_would_round_is_refused() {
        let cases = [
            ("text", r#""a\tb\\N\n""#, Some(r"a\tb\\N\n")),
            ("text", r#""a\u0000""#, None),
            ("jsonb", r#""a\n""#, Some(r#""a\\n""#)),
            ("jsonb", "[1,\t\r2]", Some(r"[1,\t\r2]")),
            ("text", "[\t\"\\\\\"]", Some(r#"[\t"\\\\"]"#)),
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
            let array = |element| Reading::Array(Reading::of(element).into());
            let reading = kind.strip_suffix("[]").map_or_else(|| Reading::of(kind), array);
            let written = reading.write(value.as_bytes(), &mut out);
            assert_eq!(written.map(|()| str::from_utf8(&out).unwrap()), expected, "{value} as {kind}");
        }
    }
}
