//! The store through its own interface. Dropping a [`Store`] stands in for a crash.

mod crash;
mod files;
mod parquet;
mod sqlite;

use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use flumen_codecs::{Block, BlockBuilder};

use super::{
    Compression, Database, OutputSettings, Report, Result, StateFile, Store, Target, WriteMode, disk,
};

fn block(rows: &[impl AsRef<str>]) -> Block {
    let mut builder = BlockBuilder::default();
    rows.iter().for_each(|row| builder.push(row.as_ref().as_bytes()));
    builder.finish()
}

/// The state in `dir`, once the threads of a dropped store have let go of it.
fn state(dir: &Path) -> StateFile {
    let attempt = |_| {
        StateFile::open(dir.join("state")).inspect_err(|_| std::thread::sleep(Duration::from_millis(1))).ok()
    };
    (0..30_000).find_map(attempt).expect("the lock is released")
}

fn open(dir: &Path, output: &OutputSettings, resume: bool) -> Result<Store> {
    Store::open(Some(state(dir)), vec![output.clone()], resume)
}

async fn save(store: &mut Store, bytes: &str) -> Result<()> {
    store.checkpoint(bytes.into());
    store.durable().await
}

/// A complete run, with a checkpoint after each row.
async fn run(dir: &Path, output: &OutputSettings, rows: &[&str]) -> Result<Report> {
    let mut store = open(dir, output, false)?;
    for row in rows {
        store.write(0, block(&[row]));
        store.checkpoint(Vec::new());
    }
    Ok(store.finish(Vec::new(), None).await?.remove(0))
}

fn file(dir: &Path, name: &str, write: WriteMode) -> OutputSettings {
    OutputSettings { write, ..OutputSettings::file(dir.join(name)) }
}

fn table(dir: &Path, name: &str, write: WriteMode) -> OutputSettings {
    let key = if write == WriteMode::Merge { vec!["id".into()] } else { Vec::new() };
    let target = Target::Table { database: Database::Sqlite(dir.join("db")), table: name.into(), key };
    OutputSettings { target, write, ..OutputSettings::default() }
}

/// The rows of a query on the database in `dir`, as SQL literals with `|` between them.
fn query(dir: &Path, sql: &str) -> Vec<String> {
    use rusqlite::types::Value;
    let connection = rusqlite::Connection::open(dir.join("db")).unwrap();
    let mut statement = connection.prepare(sql).unwrap();
    let width = statement.column_count();
    let literal = |value| match value {
        Value::Integer(whole) => whole.to_string(),
        Value::Real(double) => double.to_string(),
        Value::Text(text) => format!("'{text}'"),
        Value::Null | Value::Blob(_) => "NULL".to_owned(),
    };
    let line = |row: &rusqlite::Row| {
        Ok((0..width).map(|at| literal(row.get_unwrap(at))).collect::<Vec<_>>().join("|"))
    };
    statement.query_map([], line).unwrap().map(Result::unwrap).collect()
}

fn read(dir: &Path, name: &str) -> String {
    let bytes = fs::read(dir.join(name)).unwrap();
    let mut text = String::new();
    match Compression::of(Path::new(name)) {
        None => bytes.as_slice().read_to_string(&mut text),
        Some(Compression::Gzip) => flate2::read::MultiGzDecoder::new(&bytes[..]).read_to_string(&mut text),
        Some(Compression::Zstd) => zstd::Decoder::new(&bytes[..]).unwrap().read_to_string(&mut text),
    }
    .unwrap();
    text
}

fn names(dir: &Path) -> Vec<String> {
    let mut names = disk::list(dir).unwrap();
    names.sort();
    names
}
