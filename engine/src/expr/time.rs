//! Times as APIs write them. A time that is moved keeps its spelling, since the API that wrote it reads that.

use flumen_codecs::json::span::{self, Kind};
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, ZonedDateTime, civil};

use super::scope::string;

const SECOND: i128 = 1_000_000_000;

/// An instant, and the way it was written.
#[derive(Clone, Debug)]
pub struct Time {
    instant: Timestamp,
    offset: Offset,
    form: Form,
    is_number: bool,
}

#[derive(Clone, Debug)]
enum Form {
    /// `2026-01-31`, or `20260131` without the dashes.
    Date { dashes: bool },
    /// A date, a separator, a time with `digits` after the point, and then `zone` as it was written.
    DateTime { separator: char, digits: usize, zone: String },
    /// `Sat, 31 Jan 2026 12:00:00 GMT`.
    Http,
    /// A count of `unit` nanoseconds since 1970, with `digits` after the point.
    Epoch { unit: i128, digits: usize },
}

impl Time {
    /// Parses an RFC 3339 time, a date or an HTTP date. A time with no offset is in UTC.
    pub fn parse(text: &str) -> Option<Self> {
        let Some((instant, offset)) = parse_iso(text.as_bytes()) else {
            let instant = rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
            return Some(Self { instant, offset: Offset::UTC, form: Form::Http, is_number: false });
        };
        let mut rest = text.get(10..)?.chars();
        let form = rest.next().map_or(Form::Date { dashes: true }, |separator| {
            let rest = rest.as_str();
            let zone = rest.trim_start_matches(|c: char| c.is_ascii_digit() || ":.,".contains(c));
            let clock = &rest[..rest.len() - zone.len()];
            let digits = clock.split_once(['.', ',']).map_or(0, |(_, fraction)| fraction.len());
            Form::DateTime { separator, digits, zone: zone.into() }
        });
        Some(Self { instant, offset, form, is_number: false })
    }

    /// Reads a JSON value as [`parse`](Self::parse) does, or as a date like `20260131`, or as a count since
    /// 1970 whose size tells seconds from milli-, micro- and nanoseconds.
    pub fn from_json(value: &[u8]) -> Option<Self> {
        let text = span::text(value);
        let time = Self::parse(&text).or_else(|| Self::parse_number(&text))?;
        Some(Self { is_number: span::kind(value) == Kind::Number, ..time })
    }

    fn parse_number(text: &str) -> Option<Self> {
        let utc = |instant, form| Some(Self { instant, offset: Offset::UTC, form, is_number: false });
        if text.len() == 8
            && let Ok(date) = text.parse::<civil::Date>()
            && (1900..2200).contains(&date.year())
        {
            return utc(Offset::UTC.to_timestamp(date.into()).ok()?, Form::Date { dashes: false });
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let unit = match whole.parse::<i64>().ok()?.unsigned_abs() {
            ..100_000_000_000 => SECOND,
            100_000_000_000..100_000_000_000_000 => 1_000_000,
            100_000_000_000_000..100_000_000_000_000_000 => 1_000,
            _ => 1,
        };
        let tick = unit / 10i128.checked_pow(fraction.len().try_into().ok()?)?;
        let ticks: i128 = [whole, fraction].concat().parse().ok().filter(|_| tick > 0)?;
        utc(Timestamp::from_nanosecond(ticks * tick).ok()?, Form::Epoch { unit, digits: fraction.len() })
    }

    /// The instant.
    pub fn timestamp(&self) -> Timestamp {
        self.instant
    }

    /// Another instant, spelled as this one is.
    #[must_use]
    pub fn with_timestamp(&self, instant: Timestamp) -> Self {
        Self { instant, ..self.clone() }
    }

    /// This time moved, or `None` if that leaves the calendar.
    pub fn shift(&self, by: &Shift) -> Option<Self> {
        Some(self.with_timestamp(self.zoned(self.offset).checked_add(by.0).ok()?.timestamp()))
    }

    /// It as JSON in its own spelling, with more precision only where it needs that.
    pub fn to_json(&self) -> Vec<u8> {
        let local = self.offset.to_datetime(self.instant);
        let is_midnight = local.time() == civil::Time::midnight();
        let clock = |digits| {
            let fraction = fraction(local.subsec_nanosecond().into(), SECOND, digits);
            format!("{}{fraction}", local.strftime("%H:%M:%S"))
        };
        let text = match &self.form {
            Form::Date { dashes: true } if is_midnight => local.date().to_string(),
            Form::Date { dashes: false } if is_midnight => local.strftime("%Y%m%d").to_string(),
            Form::Date { .. } => return string(&self.instant.to_string()),
            Form::DateTime { separator, digits, zone } => {
                format!("{}{separator}{}{zone}", local.date(), clock(*digits))
            }
            Form::Http => local.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
            Form::Epoch { unit, digits } => {
                let nanoseconds = self.instant.as_nanosecond();
                let (sign, size) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.abs());
                format!("{sign}{}{}", size / unit, fraction(size % unit, *unit, *digits))
            }
        };
        if self.is_number && span::is_number(text.as_bytes()) { text.into() } else { string(&text) }
    }

    /// It in `format`, as a JSON string, or as a number for `%s` alone.
    pub(super) fn format(&self, format: &Format) -> Option<Vec<u8>> {
        let offset = if format.claims_utc() { Offset::UTC } else { self.offset };
        let text = strtime::format(&format.0, &self.zoned(offset)).ok()?;
        Some(if format.0 == "%s" { text.into() } else { string(&text) })
    }

    fn zoned(&self, offset: Offset) -> ZonedDateTime {
        self.instant.to_zoned_datetime(TimeZone::fixed(offset))
    }
}

/// The point and digits of `part / unit`: at least `digits` of them, and all that are not trailing zeros.
fn fraction(part: i128, unit: i128, digits: usize) -> String {
    let all = format!("{part:0width$}", width = unit.ilog10() as usize);
    let needed = all.trim_end_matches('0');
    if needed.is_empty() && digits == 0 { String::new() } else { format!(".{needed:0<digits$}") }
}

/// The instant and offset of text that starts with `YYYY-MM-DD`. Other text is turned away cheaply.
pub(super) fn parse_iso(text: &[u8]) -> Option<(Timestamp, Offset)> {
    let [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..] = text else { return None };
    let pieces = Pieces::parse(text.strip_suffix(b" UTC").unwrap_or(text)).ok()?;
    if pieces.offset().is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
    Some((offset.to_timestamp(local).ok()?, offset))
}

/// A distance in time, forwards or back.
#[derive(Clone, Copy, Debug)]
pub struct Shift(Span);

impl Shift {
    /// Parses text like `-1h`, `30d` or `1mo`.
    pub fn parse(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| {
            format!("`{text}` is not a shift like '-1h'; the units are ms, s, m, h, d, w, mo and y")
        })
    }

    /// This distance `count` times over, or `None` if no calendar is that long.
    pub fn times(&self, count: i64) -> Option<Self> {
        self.0.checked_mul(count).ok().map(Self)
    }
}

/// A `strftime` format that is known to work.
#[derive(Clone, Debug)]
pub(super) struct Format(String);

impl Format {
    pub fn parse(text: &str) -> Result<Self, String> {
        match strtime::format(text, &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC)) {
            Ok(_) => Ok(Self(text.into())),
            Err(error) => Err(format!("`{text}` is not a format like '%Y-%m-%d': {error}")),
        }
    }

    /// Whether it writes a zone of its own, which would be false of a local time.
    fn claims_utc(&self) -> bool {
        ["Z", "GMT", "UTC", "+00"].iter().any(|zone| self.0.contains(zone))
    }
}
