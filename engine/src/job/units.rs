//! Durations, sizes and rates, as a job writes them.

use std::time::Duration;

use crate::client::Rate;

const MILLISECOND: u128 = 1_000_000;
const SECOND: u128 = 1000 * MILLISECOND;

/// `"200ms"`, `"1.5s"`, `"1h30m"` or `0`.
pub(super) fn duration(text: &str) -> Option<Duration> {
    let mut nanos = 0_u128;
    let mut rest = text.trim();
    while rest != "0" {
        let (number, unit, after) = split(rest);
        nanos = nanos.checked_add(scale(number, time_unit(unit)?)?)?;
        if after.is_empty() {
            break;
        }
        rest = after;
    }
    u64::try_from(nanos).ok().map(Duration::from_nanos)
}

/// `"4MB"`, `"1.5 GiB"` or a number of bytes.
pub(super) fn size(text: &str) -> Option<usize> {
    let (number, unit, "") = split(text.trim()) else { return None };
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        _ => return None,
    };
    usize::try_from(scale(number, unit)?).ok()
}

/// `0.5` a second, `"100/m"` or `"10/15s"`. The inner `None` is no limit.
pub(super) fn rate(text: &str) -> Option<Option<Rate>> {
    let (starts, period) = text.split_once('/').unwrap_or((text, "s"));
    let starts = starts.trim().parse::<f64>().ok().filter(|starts| starts.is_finite() && *starts >= 0.0)?;
    let period =
        duration(period).or_else(|| duration(&format!("1{period}"))).filter(|period| !period.is_zero())?;
    Some(Rate::per_second(starts / period.as_secs_f64()))
}

fn time_unit(unit: &str) -> Option<u128> {
    Some(match unit {
        "ms" => MILLISECOND,
        "s" | "sec" | "second" | "seconds" => SECOND,
        "m" | "min" | "minute" | "minutes" => 60 * SECOND,
        "h" | "hour" | "hours" => 3600 * SECOND,
        "d" | "day" | "days" => 86_400 * SECOND,
        _ => return None,
    })
}

/// A leading number, the letters after it, and the rest.
fn split(text: &str) -> (&str, &str, &str) {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let unit = rest.trim_start();
    let after = unit.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    (&text[..text.len() - rest.len()], &unit[..unit.len() - after.len()], after.trim_start())
}

/// A decimal number times `unit`, rounded down.
fn scale(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(unit)? / 10_u128.checked_pow(fraction.len().try_into().ok()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, millis) in [
            ("200ms", 200),
            ("1.5s", 1500),
            ("10 min", 600_000),
            ("1h30m", 5_400_000),
            ("1d", 86_400_000),
            ("0", 0),
        ] {
            assert_eq!(duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "30", "s", "-1s", "1M", "1.2.3s", "1s 5", "1,5s", "99999999999999999999d"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }

    #[test]
    fn sizes() {
        for (text, bytes) in [("4MB", 4_000_000), ("64MiB", 64 << 20), ("1.5 kib", 1536), ("512", 512)] {
            assert_eq!(size(text), Some(bytes), "{text}");
        }
        for text in ["", "MB", "4M", "-4MB", "4MB 1", "99999999999999999999GB"] {
            assert_eq!(size(text), None, "{text}");
        }
    }

    #[test]
    fn rates() {
        for (text, millis) in [("0.5", 2000), ("100/m", 600), ("10/15s", 1500), ("2 / second", 500)] {
            assert_eq!(rate(text).flatten(), Some(Rate::every(Duration::from_millis(millis))), "{text}");
        }
        assert_eq!(rate("0"), Some(None));
        for text in ["", "fast", "-1", "nan", "10/0s", "10/fortnight"] {
            assert_eq!(rate(text), None, "{text}");
        }
    }
}
