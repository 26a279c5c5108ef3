//! Numbers for people.

use std::time::Duration;

/// `1,234,567`.
pub(super) fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 row`, `2 retries`.
pub(super) fn count(number: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ies", grouped(number)),
        None => format!("{} {noun}s", grouped(number)),
    }
}

/// `512 B`, `1.2 MB`.
pub(super) fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, [" B", " kB", " MB", " GB", " TB"])
}

/// `85`, `1.2k`, `340k`.
pub(super) fn rough(number: f64) -> String {
    scaled(number, ["", "k", "M", "G", "T"])
}

fn scaled(mut number: f64, units: [&str; 5]) -> String {
    let mut unit = 0;
    while number >= 999.5 && unit + 1 < units.len() {
        (number, unit) = (number / 1000.0, unit + 1);
    }
    let decimals = usize::from(number < 99.95 && (unit > 0 || number < 9.95 && number.fract() > 0.0));
    format!("{number:.decimals$}{}", units[unit])
}

/// `40 ms`, `2.5 s`, `3m 05s`, `2h 10m`.
pub(super) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..10 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_people_write_them() {
        assert_eq!([0, 999, 1000, 1_234_567].map(grouped), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(
            [count(1, "retry"), count(2, "retry"), count(0, "row")],
            ["1 retry", "2 retries", "0 rows"]
        );
        assert_eq!(
            [5, 999, 1234, 999_999, 340_000_000].map(bytes),
            ["5 B", "999 B", "1.2 kB", "1.0 MB", "340 MB"]
        );
        assert_eq!([0.25001, 85.3, 12_345.0].map(rough), ["0.3", "85", "12.3k"]);
        let times = [40, 2500, 59_999, 185_000, 7_800_000].map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(times, ["40 ms", "2.5 s", "59 s", "3m 05s", "2h 10m"]);
    }
}
