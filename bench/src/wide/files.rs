//! Writes the files that only the wide table reads, to `www/wide`.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use flumen_bench::shape::Shape;
use quick_xml::escape::escape;
use serde_json::{Map, Value, json};

use crate::baseline::Order;
use crate::data::{Recipe, write_each};

/// Orders in a record of 1 MB.
const HUGE: usize = 1800;

/// Adds them to the data that `recipe` made in `dir`, unless an earlier run has.
pub fn make(recipe: &Recipe, dir: &Path) -> Result<()> {
    let (folder, partial) = (dir.join("www/wide"), dir.join("www/wide.partial"));
    if folder.exists() {
        return Ok(());
    }
    fs::create_dir_all(&partial)?;
    let (orders, count) = (Shape::Orders.records(recipe.seed)?, recipe.records as usize);
    let seeded = |make: fn(usize, &mut Rng) -> Value| {
        move |n: usize| make(n, &mut Rng::with_seed((recipe.seed << 32) ^ n as u64)).to_string()
    };
    let huge = |n: usize| {
        let orders: Vec<_> = (n * HUGE..(n + 1) * HUGE).map(|n| orders.get(n)).collect();
        format!(r#"{{"id":{n},"orders":[{}]}}"#, orders.join(","))
    };
    let lines: [(_, _, &dyn Fn(usize) -> String); _] = [
        ("few", count / 4, &|n| orders.get(n)),
        ("tiny", count * 10, &|n| format!(r#"{{"id":{n},"kind":"tick","value":{}}}"#, n % 997)),
        ("huge", count.div_ceil(HUGE), &huge),
        ("escapes", count, &seeded(escapes)),
        ("numbers", count, &seeded(numbers)),
        ("sixty", count / 2, &seeded(sixty_fields)),
    ];
    for (name, count, record) in lines {
        write_each(&partial.join(name).with_extension("ndjson"), count, |n| record(n) + "\n")?;
    }

    let values = (0..count / 2).map(|n| serde_json::from_str(&orders.get(n)));
    let page = Value::from_iter([("results", values.collect::<Result<Vec<Value>, _>>()?)]);
    fs::write(partial.join("array.json"), page.to_string())?;
    fs::write(partial.join("pretty.json"), format!("{page:#}"))?;

    let mut xml = BufWriter::new(File::create(partial.join("orders.xml"))?);
    let mut csv = csv::Writer::from_path(partial.join("orders.csv"))?;
    write!(xml, "<orders>")?;
    for n in 0..count / 4 {
        write!(xml, "\n<order id=\"{n}\">")?;
        write_elements(&mut xml, &page["results"][n])?;
        write!(xml, "</order>")?;
    }
    write!(xml, "</orders>")?;
    xml.flush()?;
    for n in 0..count {
        csv.serialize(serde_json::from_str::<Order>(&orders.get(n))?)?;
    }
    csv.flush()?;

    let export = File::open(dir.join("www/export.ndjson"))?;
    zstd::stream::copy_encode(export, File::create(partial.join("export.zst"))?, 3)?;
    Ok(fs::rename(partial, folder)?)
}

/// About one character in three needs a backslash.
fn escapes(n: usize, rng: &mut Rng) -> Value {
    const PIECES: [&str; 8] = ["\"", "\\", "\n", "\t", "\u{1b}", "path", "é", "to "];
    json!({"id": n, "text": (0..200).filter_map(|_| rng.choice(PIECES)).collect::<String>()})
}

fn numbers(n: usize, rng: &mut Rng) -> Value {
    let readings: Value = (0..16).map(|_| (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-9..20))).collect();
    let counts: Value = (0..32).map(|_| rng.i32(..) >> rng.u8(..32)).collect();
    json!({"id": n, "readings": readings, "counts": counts})
}

fn sixty_fields(_: usize, rng: &mut Rng) -> Value {
    let member = |field: u8| {
        let number = rng.u32(..100_000);
        (
            format!("f{field}"),
            if field.is_multiple_of(2) { json!(number) } else { json!(format!("v{number}")) },
        )
    };
    (0..60).map(member).collect::<Map<_, _>>().into()
}

/// An element for each member, and an `item` for each element of an array.
fn write_elements(xml: &mut dyn Write, value: &Value) -> io::Result<()> {
    let mut element = |name: &str, value| {
        write!(xml, "<{name}>")?;
        write_elements(xml, value)?;
        write!(xml, "</{name}>")
    };
    match value {
        Value::Object(members) => members.iter().try_for_each(|(name, value)| element(name, value)),
        Value::Array(values) => values.iter().try_for_each(|value| element("item", value)),
        Value::String(text) => write!(xml, "{}", escape(text.as_str())),
        Value::Null => Ok(()),
        other => write!(xml, "{other}"),
    }
}
