//! Writes the files that nginx serves and that jobs read.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use flumen_bench::shape::{Records, Shape};
use serde_json::json;

/// Records on a page.
pub const PAGE_SIZE: usize = 100;
/// The mean length of an order. A file is repeated to the size that as many orders would have.
const ORDER_LENGTH: usize = 564;

/// Which data to run on.
#[derive(Clone, clap::Args)]
pub struct Recipe {
    /// `orders`, `logs`, or an NDJSON file, which is repeated to the size of as many orders
    #[arg(long, default_value = "orders")]
    shape: Shape,
    /// Seeds the made-up records
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Records in the export; a fifth as many are paged, and enriched
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1000..))]
    pub records: u32,
}

/// Data on disk.
pub struct Data {
    /// Holds `rows.ndjson`, and `www/` for nginx.
    pub dir: PathBuf,
    /// Pages in the paged workloads.
    pub pages: usize,
    /// Rows to enrich.
    pub rows: usize,
    /// Says what it is, for reports.
    pub description: String,
}

impl Recipe {
    /// Writes the data to a folder under `cache`, unless an earlier run has.
    pub fn make(&self, cache: &Path) -> Result<Data> {
        let records = self.shape.records(self.seed)?;
        let scale = self.records as usize;
        let count = match self.shape {
            Shape::File(_) => (scale * ORDER_LENGTH).div_ceil(records.mean_length()),
            _ => scale,
        };
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((&records, scale));
        let dir = cache.join(format!("data-{key:016x}"));
        let (rows, pages) = (scale / 5, scale / 5 / PAGE_SIZE);
        if !dir.exists() {
            eprintln!("writing data to {}", dir.display());
            let partial = dir.with_extension("partial");
            write_pages(&partial.join("www/page"), &records, pages)?;
            write_exports(&partial.join("www"), &records, count)?;
            write_each(&partial.join("rows.ndjson"), rows, |n| {
                format!("{}\n", json!({"id": n, "tag": "row"}))
            })?;
            fs::rename(partial, &dir)?;
        }
        let megabytes = dir.join("www/export.ndjson").metadata()?.len() / 1_000_000;
        let description =
            format!("{}, seed {}: {count} records, {megabytes} MB", self.shape.name(), self.seed);
        Ok(Data { dir, pages, rows, description })
    }
}

fn write_exports(www: &Path, records: &Records, count: usize) -> io::Result<()> {
    write_each(&www.join("export.ndjson"), count, |n| records.get(n) + "\n")?;
    write_each(&www.join("events.sse"), count, |n| {
        format!("event: change\nid: {n}\ndata: {}\n\n", records.get(n))
    })?;
    let mut packed = GzEncoder::new(File::create(www.join("export.gz"))?, Compression::new(3));
    io::copy(&mut File::open(www.join("export.ndjson"))?, &mut packed)?;
    packed.try_finish()
}

/// Each page is a file named after its offset.
fn write_pages(folder: &Path, records: &Records, pages: usize) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for page in 0..pages {
        let (start, end) = (page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
        let results = (start..end).map(|n| records.get(n)).collect::<Vec<_>>().join(",");
        let cursor = json!((page + 1 < pages).then(|| format!("c{end}")));
        fs::write(
            folder.join(start.to_string()),
            format!(r#"{{"results":[{results}],"next_cursor":{cursor}}}"#),
        )?;
    }
    fs::write(folder.join("empty"), r#"{"results":[],"next_cursor":null}"#)
}

/// Writes `text(0)`, `text(1)` and so on to a new file.
pub fn write_each(path: &Path, count: usize, text: impl Fn(usize) -> String) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    (0..count).try_for_each(|n| file.write_all(text(n).as_bytes()))?;
    file.flush()
}
