//! JSON values as SQLite values, such that a column's affinity does not change them.

use std::borrow::Cow;

use flumen_codecs::json::span::{self, Kind};
use rusqlite::types::{Assign, ToSql, ValueRef};

use crate::store::number::{MAX_EXACT, Short};
use crate::store::seen::{Family, Seen};
use crate::store::table::Types;
use crate::store::{ColumnType, number};

/// A column without a type keeps every value as it is given.
const ANY: &str = "";

pub(super) struct Sqlite;

impl Types for Sqlite {
    fn given(given: ColumnType) -> String {
        match given {
            ColumnType::Integer => "INTEGER",
            ColumnType::Float => "REAL",
            ColumnType::Boolean => "BOOLEAN",
            _ => "TEXT",
        }
        .to_owned()
    }

    fn inferred(seen: &Seen) -> &'static str {
        match seen.family() {
            Family::Boolean => "BOOLEAN",
            Family::Integer => "INTEGER",
            Family::Double => "REAL",
            Family::Text | Family::Nested if !seen.number && !seen.boolean => "TEXT",
            _ => ANY,
        }
    }

    fn widened<'a>(present: &'a str, seen: &Seen) -> &'a str {
        let small_integers = present == "REAL" && seen.family() == Family::Integer && !seen.beyond_double;
        if small_integers || present == Self::inferred(seen) { present } else { ANY }
    }
}

/// What SQLite converts the values of a column to, if it can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Affinity {
    Text,
    Numeric,
    Real,
    None,
}

impl Affinity {
    /// By SQLite's rules for a declared type. `ANY` converts nothing in a `strict` table.
    pub(super) fn of(declared: &str, strict: bool) -> Self {
        let declared = declared.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        match () {
            () if has(&["INT"]) => Self::Numeric,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if declared.is_empty() || has(&["BLOB"]) || (strict && declared == "ANY") => Self::None,
            () if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () => Self::Numeric,
        }
    }

    /// The usual number, which is quick to read, if the column plainly keeps it.
    fn short(self, value: &[u8]) -> Option<ValueRef<'static>> {
        let short = Short::read(value)?;
        match short.integer() {
            Some(whole) if self != Self::Real => Some(ValueRef::Integer(whole)),
            _ => short.double().filter(|double| double.abs() < MAX_EXACT as f64).map(ValueRef::Real),
        }
    }

    /// `None` if the column would change the value.
    pub(super) fn convert(self, value: &[u8], given: Option<ColumnType>) -> Option<Bound<'_>> {
        let text = match span::kind(value) {
            Kind::Null => return Some(Bound::Plain(ValueRef::Null)),
            Kind::Bool if self != Self::Text => {
                return Some(Bound::Plain(ValueRef::Integer((value == b"true").into())));
            }
            Kind::Number
                if self != Self::Text
                    && let Some(number) = self.short(value) =>
            {
                return Some(Bound::Plain(number));
            }
            _ if given == Some(ColumnType::Json) => value.into(),
            _ => span::unescape(value),
        };
        let is_number = match self {
            Self::Text => false,
            Self::None => span::kind(value) == Kind::Number,
            Self::Numeric | Self::Real => looks_numeric(&text),
        };
        if is_number {
            let integer = number::integer(&text).filter(|_| self != Self::Real).map(ValueRef::Integer);
            let double = || match (given, self) {
                (Some(ColumnType::Float), _) => number::nearest_double(&text),
                (_, Self::Numeric) => {
                    number::double(&text).filter(|&double| survives_as_integer(double, &text))
                }
                _ => number::double(&text),
            };
            match integer.or_else(|| double().map(ValueRef::Real)).filter(|_| span::is_number(&text)) {
                Some(number) => return Some(Bound::Plain(number)),
                None if self != Self::None => return None,
                None => {}
            }
        }
        Some(Bound::Text(text))
    }
}

/// A value to bind.
pub(super) enum Bound<'a> {
    Plain(ValueRef<'a>),
    Text(Cow<'a, [u8]>),
}

impl ToSql for Bound<'_> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Plain(value) => value.to_sql(assign),
            Self::Text(text) => ValueRef::Text(text).to_sql(assign),
        }
    }
}

/// Whether SQLite would read `text` as a number: `007` and ` 1.` too, and whatever stands before a NUL.
fn looks_numeric(text: &[u8]) -> bool {
    let text = &text[..memchr::memchr(0, text).unwrap_or(text.len())];
    let is_space = |letter| matches!(letter, ' ' | '\t'..='\r');
    text.iter().any(u8::is_ascii_digit)
        && str::from_utf8(text).is_ok_and(|text| text.trim_matches(is_space).parse::<f64>().is_ok())
}

/// A numeric column turns a whole double into an integer, which shows digits that `text` may not have had.
fn survives_as_integer(double: f64, text: &[u8]) -> bool {
    !(2f64.powi(53)..2f64.powi(63)).contains(&double.abs())
        || span::compare_numbers(text, itoa::Buffer::new().format(double as i64).as_bytes()).is_eq()
}
