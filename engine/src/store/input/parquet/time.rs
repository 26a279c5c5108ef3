//! Counts of days and ticks as RFC 3339 strings.

use std::io::Write;

use jiff::Span;
use jiff::civil::{Date, Time};

use crate::store::{Error, Result};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

pub(super) fn date(days: i32, out: &mut Vec<u8>) -> Result<()> {
    Ok(write!(out, "\"{}\"", calendar(days.into())?)?)
}

/// Writes a time of day that is counted in ticks of `tick` nanoseconds.
pub(super) fn of_day<T: Into<i128>>(tick: i128) -> impl Fn(T, &mut Vec<u8>) -> Result<()> {
    move |ticks, out| Ok(write!(out, "\"{}\"", clock(ticks.into() * tick)?)?)
}

/// Writes a time that is counted from 1970 in ticks of `tick` nanoseconds: an instant if `in_utc`, else a local one.
pub(super) fn stamp<T: Into<i128>>(tick: i128, in_utc: bool) -> impl Fn(T, &mut Vec<u8>) -> Result<()> {
    move |ticks, out| {
        let nanoseconds = ticks.into() * tick;
        let (date, time) = (calendar(nanoseconds.div_euclid(DAY))?, clock(nanoseconds.rem_euclid(DAY))?);
        Ok(write!(out, "\"{date}T{time}{}\"", if in_utc { "Z" } else { "" })?)
    }
}

/// The true count of nanoseconds, from its lowest 64 bits and the same time in whole seconds.
pub(super) fn unwrap_nanoseconds(wrapped: i64, seconds: i64) -> i128 {
    i128::from(seconds) * SECOND + i128::from(wrapped.wrapping_sub(seconds.wrapping_mul(SECOND as i64)))
}

fn calendar(days: i128) -> Result<Date> {
    let date =
        || Date::constant(1970, 1, 1).checked_add(Span::new().try_days(i64::try_from(days).ok()?).ok()?).ok();
    date().ok_or_else(|| Error::new("a date is infinite or beyond the year 9999; write that column as text"))
}

fn clock(nanoseconds: i128) -> Result<Time> {
    let since = jiff::SignedDuration::new((nanoseconds / SECOND) as i64, (nanoseconds % SECOND) as i32);
    Time::MIN
        .checked_add(since)
        .map_err(|_| Error::new("a time of day is not within a day; write that column as text"))
}
