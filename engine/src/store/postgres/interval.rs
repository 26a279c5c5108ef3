//! Which spans of time an `interval` column keeps. The server drops or rounds whatever is finer than its type.

use crate::store::number::{Fixed, MAX_PRECISION};

/// Units in microseconds, as the server converts their fractions.
const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const MONTH: i64 = 30 * DAY;
const YEAR: i64 = 12 * MONTH;
/// The most digits after the point that an amount may need.
const SCALE: u8 = 12;

/// The least span that a type holds, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step(i64);

impl Step {
    /// For a type such as `interval day to minute`, with `digits` of a second.
    pub(super) fn of(kind: &str, digits: u32) -> Self {
        let field = kind.rsplit(' ').next().and_then(unit).filter(|&field| field > SECOND);
        Self(field.unwrap_or(10i64.pow(6u32.saturating_sub(digits))))
    }

    /// Whether every amount in `text` is a whole number of steps. One in an unknown unit is not.
    pub(super) fn keeps(self, text: &[u8]) -> bool {
        let text = String::from_utf8_lossy(text).to_ascii_lowercase();
        let is_iso = text.trim_start().starts_with('p');
        let clock = text.find('t').unwrap_or(text.len());
        let is_numeral = |letter: char| letter.is_ascii_digit() || letter == '.';
        let mut rest = text.as_str();
        while let Some(start) = rest.find(is_numeral) {
            let is_date = is_iso && text.len() - rest.len() + start < clock;
            let (number, after) = take(&rest[start..], |letter| is_numeral(letter) || ":-".contains(letter));
            let (word, after) = take(after.trim_start(), |letter| letter.is_ascii_alphabetic());
            rest = after;
            let named = match if is_iso { word.trim_end_matches('t') } else { word } {
                "m" if is_date => Some(MONTH),
                "" if is_iso => None,
                // `3 4:05` starts with days, and a number alone counts the type's last field.
                "" if rest.contains(':') => Some(DAY),
                "" => Some(self.0.max(SECOND)),
                word => unit(word),
            };
            let units = match number.matches(':').count() {
                0 if number.contains('-') => &[YEAR, MONTH, DAY],
                0 => named.as_slice(),
                1 if number.contains('.') => &[MINUTE, SECOND],
                _ => &[HOUR, MINUTE, SECOND],
            };
            let mut amounts = number.split([':', '-']).enumerate();
            if !amounts.all(|(at, amount)| units.get(at).is_some_and(|&unit| self.divides(amount, unit))) {
                return false;
            }
        }
        true
    }

    /// Months, days and the time are stored apart, so 24 hours are not a day.
    fn divides(self, amount: &str, unit: i64) -> bool {
        let step = if unit >= MONTH { self.0.max(MONTH) } else { self.0 };
        let span = Fixed::parse(amount.as_bytes())
            .and_then(|amount| amount.scaled(MAX_PRECISION, SCALE)?.checked_mul(unit.into()));
        span.is_some_and(|span| {
            span == 0
                || (unit >= step || step < DAY) && span % (i128::from(step) * 10i128.pow(SCALE.into())) == 0
        })
    }
}

/// Splits `text` after the letters at its start that are `wanted`.
fn take(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|letter| !wanted(letter)).unwrap_or(text.len()))
}

fn unit(word: &str) -> Option<i64> {
    Some(match word.strip_suffix('s').filter(|singular| singular.len() > 1).unwrap_or(word) {
        "us" | "usec" | "usecond" | "microsecond" => 1,
        "ms" | "msec" | "msecond" | "millisecond" => 1000,
        "s" | "sec" | "second" => SECOND,
        "m" | "min" | "minute" => MINUTE,
        "h" | "hr" | "hour" => HOUR,
        "d" | "day" => DAY,
        "w" | "week" => 7 * DAY,
        "mon" | "month" => MONTH,
        "y" | "yr" | "year" => YEAR,
        "dec" | "decade" => 10 * YEAR,
        "c" | "cent" | "century" | "centurie" => 100 * YEAR,
        "mil" | "millennium" | "millennia" => 1000 * YEAR,
        _ => return None,
    })
}
