//! Comparing values as people mean them: numbers and times by value, also when they are text.

use std::cmp::Ordering;

use flumen_codecs::json::span::{self, Kind};

use super::time::{Time, parse_iso};

/// Orders two JSON values, or gives `None` if they have no order.
///
/// Numbers and numeric text compare by exact value, times by their instant, and other text by code point.
pub fn compare(a: &[u8], b: &[u8]) -> Option<Ordering> {
    order(a, b, true)
}

/// As [`compare`], but two strings of digits are numbers only if `texts_are_numbers`.
pub(super) fn order(a: &[u8], b: &[u8], texts_are_numbers: bool) -> Option<Ordering> {
    let kinds = (span::kind(a), span::kind(b));
    if kinds == (Kind::Number, Kind::Number) {
        return Some(span::compare_numbers(a, b));
    }
    let (a, b) = (span::unescape(a), span::unescape(b));
    let as_numbers = || (is_numeric(&a) && is_numeric(&b)).then(|| span::compare_numbers(&a, &b));
    match kinds {
        (Kind::Number, Kind::String) | (Kind::String, Kind::Number) => as_numbers(),
        (Kind::String, Kind::String) => Some(
            (texts_are_numbers.then(as_numbers).flatten())
                .or_else(|| Some(instant(&a)?.cmp(&instant(&b)?)))
                .unwrap_or_else(|| a.cmp(&b)),
        ),
        (Kind::Bool, Kind::Bool | Kind::String) | (Kind::String, Kind::Bool) => {
            Some(as_bool(&a)?.cmp(&as_bool(&b)?))
        }
        _ => None,
    }
}

/// Whether two values that are not null are equal. The text `007` equals the number 7, but not the text `7`.
pub(super) fn equal(a: &[u8], b: &[u8]) -> bool {
    a == b || order(a, b, false).map_or_else(|| span::equal(a, b), Ordering::is_eq)
}

/// The text `true` or `false`, in any letter case.
pub(super) fn as_bool(text: &[u8]) -> Option<bool> {
    let is_true = text.eq_ignore_ascii_case(b"true");
    (is_true || text.eq_ignore_ascii_case(b"false")).then_some(is_true)
}

fn instant(text: &[u8]) -> Option<jiff::Timestamp> {
    match text {
        [_, _, _, b',', ..] => Time::parse(str::from_utf8(text).ok()?).map(|time| time.timestamp()),
        _ => parse_iso(text).map(|(instant, _)| instant),
    }
}

/// Whether `text` is a number as people write one, which allows `+5`, `007`, `.5` and spaces around it.
fn is_numeric(text: &[u8]) -> bool {
    fn unsigned(text: &[u8]) -> &[u8] {
        text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text)
    }
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let text = unsigned(text.trim_ascii());
    let (whole, rest) = text.split_at(digits(text));
    let (fraction, rest) =
        rest.strip_prefix(b".").map_or((&[][..], rest), |rest| rest.split_at(digits(rest)));
    let exponent_fits = match rest {
        [b'e' | b'E', exponent @ ..] => {
            let exponent = unsigned(exponent);
            !exponent.is_empty() && digits(exponent) == exponent.len()
        }
        rest => rest.is_empty(),
    };
    exponent_fits && whole.len() + fraction.len() > 0
}
