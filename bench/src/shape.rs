//! The kinds of record that the workloads carry.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

/// A prime, so that records and pages never repeat in step.
const DISTINCT_RECORDS: usize = 20_011;
const WORDS: [&str; 24] = [
    "amber", "basalt", "cedar", "delta", "ember", "fjord", "granite", "harbor", "indigo", "juniper", "kelp",
    "lagoon", "meadow", "nickel", "orchid", "pebble", "quartz", "river", "saffron", "tundra", "Zürich",
    "São", "東京", "café",
];

/// Where records come from.
#[derive(Clone)]
pub enum Shape {
    /// About 560 bytes: nested, with escapes, non-ASCII text, decimals and a 19-digit integer.
    Orders,
    /// About 150 bytes, with the same four projected paths as an order.
    Logs,
    /// The objects in an NDJSON file.
    File(PathBuf),
}

impl From<&str> for Shape {
    fn from(text: &str) -> Self {
        match text {
            "orders" => Self::Orders,
            "logs" => Self::Logs,
            path => Self::File(path.into()),
        }
    }
}

/// An endless series of records. Each has its number as a first member, since flumen takes a
/// page that it has seen before for a loop.
#[derive(Hash)]
pub struct Records {
    key: &'static str,
    /// Objects without their opening brace.
    tails: Vec<String>,
}

impl Records {
    /// Record number `n`.
    pub fn get(&self, n: usize) -> String {
        format!(r#"{{"{}":{n},{}"#, self.key, self.tails[n % self.tails.len()])
    }

    /// The mean length of a record, without its number.
    pub fn mean_length(&self) -> usize {
        self.tails.iter().map(String::len).sum::<usize>() / self.tails.len()
    }
}

impl Shape {
    /// Its name in reports.
    pub fn name(&self) -> String {
        match self {
            Self::Orders => "orders".into(),
            Self::Logs => "logs".into(),
            Self::File(path) => path.file_name().unwrap_or_default().display().to_string(),
        }
    }

    /// Makes or reads its records.
    pub fn records(&self, seed: u64) -> Result<Records> {
        let make = match self {
            Self::Orders => order,
            Self::Logs => log_line,
            Self::File(path) => {
                let text = fs::read_to_string(path);
                let text = text
                    .with_context(|| format!("--shape {} is not orders, logs or a file", path.display()))?;
                return from_ndjson(&text).with_context(|| path.display().to_string());
            }
        };
        let mut rng = Rng::with_seed(seed);
        let tails = (0..DISTINCT_RECORDS).map(|_| make(&mut rng).to_string().split_off(1)).collect();
        Ok(Records { key: "id", tails })
    }
}

fn from_ndjson(text: &str) -> Result<Records> {
    let mut tails = Vec::new();
    for (line, number) in text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
        let object = serde_json::from_str::<serde_json::Map<_, _>>(line);
        ensure!(object.is_ok_and(|object| !object.is_empty()), "line {number} is not an object with members");
        tails.push(line[1..].to_owned());
    }
    ensure!(!tails.is_empty(), "the file has no records");
    Ok(Records { key: "_n", tails })
}

fn order(rng: &mut Rng) -> Value {
    let item = |rng: &mut Rng| {
        let sku = format!("SKU-{}", rng.u32(1..100_000));
        json!({"sku": sku, "quantity": rng.u8(1..=9), "price": amount(rng, 100..=99_999)})
    };
    json!({
        "created_at": format!("2026-{:02}-{:02}T{:02}:15:09Z", rng.u8(1..=12), rng.u8(1..=28), rng.u8(..24)),
        "status": rng.choice(["paid", "open", "refunded", "void"]),
        "trace": rng.u64(10_u64.pow(18)..=9 * 10_u64.pow(18)),
        "customer": {
            "name": phrase(rng, 2..=2),
            "email": email(rng),
            "address": {"city": phrase(rng, 1..=1), "zip": format!("{:05}", rng.u32(..100_000))},
        },
        "items": (0..rng.u8(1..=5)).map(|_| item(rng)).collect::<Value>(),
        "note": phrase(rng, 5..=40) + if rng.u8(..4) == 0 { " \"urgent\"\n" } else { "" },
        "gift": rng.u8(..10) == 0,
        "coupon": null,
        "total": amount(rng, 100..=999_999),
    })
}

fn log_line(rng: &mut Rng) -> Value {
    json!({
        "total": amount(rng, 1..=99_999),
        "message": phrase(rng, 2..=12),
        "customer": {"email": email(rng)},
        "status": rng.choice(["info", "warn", "error"]),
    })
}

fn phrase(rng: &mut Rng, words: RangeInclusive<u8>) -> String {
    (0..rng.u8(words)).filter_map(|_| rng.choice(WORDS)).collect::<Vec<_>>().join(" ")
}

fn email(rng: &mut Rng) -> String {
    format!("user{}@example.com", rng.u32(1..=1_000_000))
}

fn amount(rng: &mut Rng, cents: RangeInclusive<u32>) -> f64 {
    f64::from(rng.u32(cents)) / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_repeats_with_its_digits_kept_and_no_record_twice() {
        let records = from_ndjson("{\"a\":1.10}\r\n\n{\"b\":2}").unwrap();
        assert_eq!(
            [0, 1, 2].map(|n| records.get(n)),
            [r#"{"_n":0,"a":1.10}"#, r#"{"_n":1,"b":2}"#, r#"{"_n":2,"a":1.10}"#]
        );
        assert!(["", "{}", "[1]", "{\"a\""].iter().all(|text| from_ndjson(text).is_err()));
    }
}
