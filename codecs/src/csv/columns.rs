//! Column names, and rows as objects.

use std::collections::{HashMap, HashSet};

use super::row::Row;
use crate::json::span;
use crate::short;

#[derive(Debug)]
pub(super) struct Columns {
    pub(super) names: Vec<String>,
    /// For each column, what stands before its text: `{"name":"` or `","name":"`.
    keys: Vec<Vec<u8>>,
    /// How many columns there are up to the last named one. A later one shows only where it has a value.
    named: usize,
}

impl Columns {
    /// Trims the names and makes them unique: an empty one becomes `column_N`, and a second `a` becomes `a_2`.
    pub(super) fn new(header: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let mut names: Vec<String> = header.map(|name| tidy(name.as_ref()).to_owned()).collect();
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(1, |last| last + 1);
        let mut taken: HashSet<String> = names.iter().cloned().collect();
        let (mut seen, mut counts) = (HashSet::new(), HashMap::new());
        for (index, name) in names.iter_mut().enumerate() {
            if name.is_empty() {
                *name = format!("column_{}", index + 1);
            } else if seen.insert(name.clone()) {
                continue;
            }
            let base = name.clone();
            while !taken.insert(name.clone()) {
                let count = counts.entry(base.clone()).or_insert(1);
                *count += 1;
                *name = format!("{base}_{count}");
            }
        }
        let key = |(index, name): (usize, &String)| {
            let mut key = if index == 0 { b"{".to_vec() } else { b"\",".to_vec() };
            span::write_string(&mut key, name);
            key.extend(b":\"");
            key
        };
        Self { keys: names.iter().enumerate().map(key).collect(), names, named }
    }

    /// Appends the row `line` as an object, or says why its cells do not fit the columns.
    pub(super) fn write(&self, row: &Row, line: &str, out: &mut Vec<u8>) -> Result<(), String> {
        let (found, expected) = (row.cells.len(), self.named);
        if found < expected {
            let cells = if found == 1 { "cell" } else { "cells" };
            return Err(format!(
                "this row has {found} {cells} for {expected} columns; a cell is missing, or one holds a line break and \
                 needs quotes"
            ));
        }
        if row.cells.iter().skip(self.keys.len()).any(|cell| !cell.is_blank(line.as_bytes())) {
            let columns = if expected == 1 { "column" } else { "columns" };
            return Err(format!(
                "this row has {found} cells for {expected} {columns}; a cell that holds the delimiter needs quotes"
            ));
        }
        // Nothing from the current cell up to here needs an escape, so one search serves many cells.
        let (bytes, mut plain_end) = (line.as_bytes(), 0);
        for (index, (key, cell)) in self.keys.iter().zip(&row.cells).enumerate() {
            if index >= self.named && cell.is_blank(bytes) {
                continue;
            }
            out.extend_from_slice(key);
            if cell.has_doubled_quotes {
                span::write_undoubled(out, cell.written(line));
                continue;
            }
            if cell.range.end > plain_end {
                plain_end = cell.range.start + span::skip_plain(&bytes[cell.range.start..]);
            }
            if cell.range.end <= plain_end {
                short::append(out, bytes, cell.range.clone());
            } else {
                span::write_escaped(out, cell.written(line));
            }
        }
        out.extend(b"\"}");
        Ok(())
    }
}

/// A name without the spaces around it, or the quotes that a space after the delimiter left on it.
fn tidy(name: &str) -> &str {
    let trimmed = name.trim();
    let unquoted = || trimmed.strip_prefix('"')?.strip_suffix('"');
    if name.starts_with(' ') { unquoted().unwrap_or(trimmed) } else { trimmed }
}
