//! Which dates and times a column keeps. The server reads far more than ISO 8601, and drops what does not fit.

use jiff::civil::Time;

use crate::store::types::iso_time;

/// The most digits in a date. Any more are a time of day or an offset.
const DATE_DIGITS: usize = 8;

/// A type with a time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Clock {
    /// It rounds to this many digits of a second.
    pub(super) digits: u32,
    /// Otherwise it ignores an offset.
    pub(super) zoned: bool,
    /// Otherwise it ignores a date.
    pub(super) dated: bool,
}

impl Clock {
    pub(super) fn keeps(self, text: &[u8]) -> bool {
        let text = text.trim_ascii();
        if is_relative(text) {
            return false;
        }
        let Some((date, clock)) = split_at_clock(text) else { return self.keeps_without_colons(text) };
        let (clock, rest) = take(clock, |byte| byte == b':' || byte.is_ascii_digit());
        let (fraction, zone) =
            rest.strip_prefix(b".").map_or((&[][..], rest), |rest| take(rest, |byte| byte.is_ascii_digit()));
        let seconds = clock.split(|&byte| byte == b':').nth(2);
        // A leap second becomes the next minute, and `03:04.5` is read as minutes and seconds.
        seconds.map_or(fraction.is_empty(), |seconds| seconds != b"60")
            && fraction.iter().skip(self.digits as usize).all(|&digit| digit == b'0')
            && (self.dated || matches!(date, b"" | b"T"))
            && if self.zoned { !is_westward(zone) } else { is_utc(zone) }
    }

    fn keeps_without_colons(self, text: &[u8]) -> bool {
        if !self.dated {
            let is_compact = text.iter().all(u8::is_ascii_digit) && !matches!(text, [_, _, _, _, b'6', b'0']);
            return text.len() <= 6 && is_compact || count_digits(text) == 0;
        }
        let Some(time) = iso_time(text) else { return count_digits(text) <= DATE_DIGITS };
        let step = 10i32.pow(9u32.saturating_sub(self.digits));
        time.time().is_none_or(|time| time.subsec_nanosecond() % step == 0)
            && (self.zoned || time.to_numeric_offset().is_none_or(|offset| offset.seconds() == 0))
    }
}

/// Whether a `date` column keeps `text`.
pub(super) fn is_date(text: &[u8]) -> bool {
    match iso_time(text) {
        Some(time) => time.time().is_none_or(|time| time == Time::MIN),
        None => !text.contains(&b':') && count_digits(text) <= DATE_DIGITS && !is_relative(text),
    }
}

/// Splits `text` before a time of day that is written with colons.
fn split_at_clock(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let before = &text[..memchr::memchr(b':', text)?];
    let hours = before.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    Some(text.split_at(before.len() - hours)).filter(|(date, _)| !matches!(date, [.., b'+' | b'-']))
}

fn take(text: &[u8], wanted: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|&&byte| wanted(byte)).count())
}

fn count_digits(text: &[u8]) -> usize {
    text.iter().filter(|byte| byte.is_ascii_digit()).count()
}

/// Whether the server would put the time of the load in place of a word.
fn is_relative(text: &[u8]) -> bool {
    let mut words = text.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| word.len() > 1);
    words.any(|word| {
        ["now", "today", "tomorrow", "yesterday"]
            .iter()
            .any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
    })
}

/// Whether `zone` is like `UTC+2`, which the server reads as POSIX does: two hours behind UTC, not ahead.
fn is_westward(zone: &[u8]) -> bool {
    let sign = zone.windows(2).position(|pair| matches!(pair, [b'A'..=b'Z' | b'a'..=b'z', b'+' | b'-']));
    sign.is_some_and(|sign| zone[sign..].iter().any(|byte| matches!(byte, b'1'..=b'9')))
}

/// Whether the words after a time of day name no zone but UTC.
fn is_utc(words: &[u8]) -> bool {
    words.split(u8::is_ascii_whitespace).all(|word| match word {
        [b'+' | b'-', offset @ ..] => offset.iter().all(|byte| b"0:".contains(byte)),
        year if year.iter().all(u8::is_ascii_digit) => true,
        _ => ["Z", "UTC", "GMT", "AM", "PM"].iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes())),
    })
}
