//! Writing CSV records, and widening those already written.

use std::io::{self, BufRead, Write};

use flumen_codecs::json::span;
use flumen_codecs::{Block, short};
use serde::{Deserialize, Serialize};

use crate::store::columns::Columns;
use crate::store::{Error, Format, Formulas, OutputSettings, Result};

const BOM: &str = "\u{feff}";

/// Turns rows into records, each as wide as the columns seen up to it.
#[derive(Debug)]
pub(super) struct Csv {
    pub(super) columns: Columns,
    dialect: Dialect,
    formulas: Formulas,
    pub(super) guarded: u64,
}

/// How a file spells its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Dialect {
    delimiter: u8,
    crlf: bool,
    bom: bool,
}

/// What a blank line is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blank {
    /// No record, as in any finished file.
    Skipped,
    /// A record of one null, as a partial file of format 1 may spell it.
    Null,
}

/// What a [`Csv`] needs to carry on in the next run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CsvMark {
    columns: Columns,
    dialect: Dialect,
    guarded: u64,
}

impl Csv {
    /// `None` for another format. The columns of `existing`, the text that is appended to, come first.
    pub(super) fn new(settings: &OutputSettings, existing: Option<&mut dyn BufRead>) -> Result<Option<Self>> {
        let delimiter = match settings.format {
            Format::Csv => b',',
            Format::Tsv => b'\t',
            _ => return Ok(None),
        };
        let dialect = Dialect { delimiter, crlf: false, bom: false };
        let mut csv = Self { columns: Columns::default(), dialect, formulas: settings.formulas, guarded: 0 };
        if let Some(text) = existing {
            let (names, dialect) = csv.read_header(text)?;
            (csv.columns, csv.dialect) = (Columns::new(&names), dialect);
            if csv.width() < names.len() {
                return Err(Error::new("its header names a column twice, so rows cannot be appended to it"));
            }
            if matches!(&names[..], [only] if only.contains([',', ';', '\t', '|']) && !only.contains(char::from(delimiter)))
            {
                return Err(Error::new("its header has another delimiter, so rows cannot be appended to it"));
            }
        }
        settings.columns.iter().for_each(|name| _ = csv.columns.add(name));
        Ok(Some(csv))
    }

    pub(super) fn mark(&self) -> CsvMark {
        CsvMark { columns: self.columns.clone(), dialect: self.dialect, guarded: self.guarded }
    }

    pub(super) fn restore(&mut self, mark: &CsvMark) {
        (self.columns, self.dialect, self.guarded) = (mark.columns.clone(), mark.dialect, mark.guarded);
    }

    pub(super) fn width(&self) -> usize {
        self.columns.names().len()
    }

    /// A record of only nulls starts with `""`, since readers pass over a blank line or one of only delimiters.
    pub(super) fn encode(&mut self, block: &Block, out: &mut Vec<u8>) -> Result<()> {
        let (dialect, guard) = (self.dialect, self.formulas == Formulas::Guard);
        let source = &block.bytes()[..];
        self.columns.each_row(block, |cells| {
            let start = out.len();
            for value in cells.iter() {
                match value {
                    [b'"', inner @ .., _] if dialect.is_plain(source, inner) => {
                        short::append(out, source, short::place(source, inner))
                    }
                    [b'"', ..] => {
                        self.guarded += u64::from(dialect.write_text(&span::unescape(value), guard, out))
                    }
                    [b'{' | b'[', ..] => _ = dialect.write_text(value, false, out),
                    [b'n', ..] => {}
                    _ => short::append(out, source, short::place(source, value)),
                }
                out.push(dialect.delimiter);
            }
            if out.len() - start == cells.len() {
                out.splice(start..start, *b"\"\"");
            }
            out.truncate(out.len() - cells.len().min(1));
            out.extend(dialect.crlf.then_some(b'\r'));
            out.push(b'\n');
            Ok(())
        })
    }

    /// The line that names the columns. Nothing if there is none.
    pub(super) fn header(&self) -> Vec<u8> {
        let mut line = Vec::new();
        for name in self.columns.names() {
            line.extend(match line.is_empty() {
                true if self.dialect.bom => BOM.as_bytes(),
                true => b"",
                false => std::slice::from_ref(&self.dialect.delimiter),
            });
            self.dialect.write_text(name.as_bytes(), self.formulas == Formulas::Guard, &mut line);
        }
        if !line.is_empty() {
            line.extend_from_slice(self.dialect.terminator());
        }
        line
    }

    /// Takes the header off `text`. Returns its names, without their guards.
    pub(super) fn read_header(&self, text: &mut dyn BufRead) -> Result<(Vec<String>, Dialect)> {
        let bom = text.fill_buf()?.starts_with(BOM.as_bytes());
        text.consume(if bom { BOM.len() } else { 0 });
        let (mut line, mut ends) = (Vec::new(), Vec::new());
        while self.dialect.read_record(text, &mut line, &mut ends)? && ends.is_empty() {}
        let line = String::from_utf8(line)
            .map_err(|_| Error::new("its header is not UTF-8, so rows cannot be appended to it"))?;
        let starts = [0].into_iter().chain(ends.iter().map(|end| end + 1));
        let names = starts.zip(&ends).map(|(start, &end)| {
            let name = &line[start..end];
            let name = match name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
                Some(quoted) => quoted.replace("\"\"", "\""),
                None => name.to_owned(),
            };
            name.strip_prefix('\'')
                .filter(|rest| is_formula(rest.as_bytes()))
                .map_or(name.clone(), str::to_owned)
        });
        Ok((names.collect(), Dialect { crlf: line.ends_with("\r\n"), bom, ..self.dialect }))
    }

    /// Copies up to `limit` records, each filled with empty cells to the present width. Returns their number.
    pub(super) fn pad(
        &self,
        text: &mut dyn BufRead,
        blank: Blank,
        limit: u64,
        out: &mut dyn Write,
    ) -> io::Result<u64> {
        let (mut record, mut ends, mut copied) = (Vec::new(), Vec::new(), 0);
        while copied < limit && self.dialect.read_record(text, &mut record, &mut ends)? {
            let Some(end) = ends.last().copied().or((blank == Blank::Null).then_some(0)) else { continue };
            record.truncate(end);
            record.resize(end + self.width().saturating_sub(ends.len().max(1)), self.dialect.delimiter);
            // Readers skip an empty line.
            if record.is_empty() {
                record.extend(b"\"\"");
            }
            record.extend_from_slice(self.dialect.terminator());
            out.write_all(&record)?;
            copied += 1;
        }
        Ok(copied)
    }
}

impl Dialect {
    fn terminator(self) -> &'static [u8] {
        if self.crlf { b"\r\n" } else { b"\n" }
    }

    /// Whether the inside of a JSON string in `source` is a cell as it stands.
    #[inline(always)]
    fn is_plain(self, source: &[u8], inner: &[u8]) -> bool {
        !matches!(inner, [] | [b'=' | b'+' | b'-' | b'@' | b' ', ..])
            && !short::contains(source, short::place(source, inner), b'\\', self.delimiter)
    }

    /// Appends a cell, and says whether it needed a guard. Empty text is quoted, to differ from null.
    fn write_text(self, text: &[u8], guard: bool, out: &mut Vec<u8>) -> bool {
        let guarded = guard && is_formula(text);
        let holds = |one, other| short::contains(text, 0..text.len(), one, other);
        // Bare and alone on a line, spaces are an empty row, and `\.` ends the data for PostgreSQL's COPY.
        let quote = (text.trim_ascii().is_empty()
            || text == b"\\."
            || holds(self.delimiter, b'"')
            || holds(b'\n', b'\r'))
        .then_some(b'"');
        out.extend(quote);
        out.extend(guarded.then_some(b'\''));
        span::write_doubled(out, text);
        out.extend(quote);
        guarded
    }

    /// Reads one record as it is spelt, and where each of its cells ends. A blank line has no cell.
    fn read_record(
        self,
        text: &mut dyn BufRead,
        record: &mut Vec<u8>,
        ends: &mut Vec<usize>,
    ) -> io::Result<bool> {
        record.clear();
        ends.clear();
        let (mut quoted, mut may_open, mut at) = (false, true, 0);
        while text.read_until(b'\n', record)? > 0 {
            for &byte in &record[at..] {
                // A quote opens at the start of a cell, and again right after one that closed.
                if byte == b'"' && (quoted || may_open) {
                    (quoted, may_open) = (!quoted, true);
                } else if !quoted {
                    may_open = byte == self.delimiter;
                    ends.extend(may_open.then_some(at));
                }
                at += 1;
            }
            if !quoted {
                break;
            }
        }
        if quoted {
            return Err(io::Error::other("it ends inside a quoted cell, so rows cannot be appended to it"));
        }
        let line =
            record.strip_suffix(b"\n").map_or(&record[..], |line| line.strip_suffix(b"\r").unwrap_or(line));
        ends.extend((!line.is_empty()).then_some(line.len()));
        Ok(!record.is_empty())
    }
}

/// Whether a spreadsheet could run `text`. A number, a phone number or a handle cannot call anything.
fn is_formula(text: &[u8]) -> bool {
    let is_phone = |rest: &[u8]| rest.iter().all(|byte| byte.is_ascii_digit() || b" ()-.,".contains(byte));
    let is_handle = |rest: &[u8]| {
        rest.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.-@".contains(byte) || !byte.is_ascii())
    };
    match text.trim_ascii_start() {
        [b'=', ..] => true,
        [b'+' | b'-', rest @ ..] => !is_phone(rest) && !span::is_number(rest),
        [b'@', rest @ ..] => !is_handle(rest),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_run_is_a_formula() {
        for text in ["=1+1", "+SUM(A1)", "-2+3+cmd|' /C calc'!A0", "@SUM(1)", "\t=A1", "\r=A1", " =A1", "-A1"]
        {
            assert!(is_formula(text.as_bytes()), "{text}");
        }
        for text in ["+1 (555) 010-9999", "@octo_cat", "@zoë.k", "-5", "-1.5e-3", "-", "a=b", ""] {
            assert!(!is_formula(text.as_bytes()), "{text}");
        }
    }

    #[test]
    fn a_header_may_follow_blank_lines_and_no_cell_passes_for_an_end_or_a_gap() {
        let mut text = &b"\n\r\nid\n1\n"[..];
        let mut csv = Csv::new(&OutputSettings::file("a.csv"), Some(&mut text)).unwrap().unwrap();
        assert_eq!((csv.columns.names(), text), (&["id".to_owned()][..], &b"1\n"[..]));
        let mut out = Vec::new();
        csv.encode(&Block::of(br#"{"id":"\\."}"#), &mut out).unwrap();
        csv.encode(&Block::of(br#"{"id":" "}"#), &mut out).unwrap();
        assert_eq!(out, b"\"\\.\"\n\" \"\n");
    }

    #[test]
    fn padding_follows_quotes() {
        let mut text = &b"\xef\xbb\xbf\"a,\"\"b\",'=c,d\r\n\"x\n,\"\"\",5\" nail\r\n\r\n1"[..];
        let csv = Csv::new(&OutputSettings::file("a.csv"), Some(&mut text)).unwrap().unwrap();
        assert_eq!(csv.columns.names(), ["a,\"b", "=c", "d"]);
        assert_eq!(csv.header(), b"\xef\xbb\xbf\"a,\"\"b\",'=c,d\r\n");
        let mut padded = Vec::new();
        assert_eq!(csv.pad(&mut text, Blank::Skipped, u64::MAX, &mut padded).unwrap(), 2);
        assert_eq!(padded, b"\"x\n,\"\"\",5\" nail,\r\n1,,\r\n");
    }
}
