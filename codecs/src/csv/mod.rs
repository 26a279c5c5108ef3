//! CSV and TSV, as servers send them and as spreadsheets save them.

mod columns;
mod layout;
mod row;
#[cfg(test)]
mod tests;

use bytes::Bytes;

use crate::lines::{cut_line, flush};
use crate::text::BOM;
use crate::{BlockBuilder, Ending, Error, ErrorKind, Frame, Framer, Limits, Place, charset, html};
use columns::Columns;
use layout::{Detector, Layout};
use row::{MAX_CELLS, Row};

/// How many bytes tell whether data that starts with `<` is an HTML page.
const MARKUP_SAMPLE: usize = 512;
/// How many bytes of rows may wait for the layout to be found, however low the limit on one row is.
const LAYOUT_SAMPLE: usize = 1 << 20;

/// What is known about CSV data beforehand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsvOptions {
    /// An ASCII character other than a quote or a line end. Without it, the delimiter is the one that a `sep=`
    /// line names, or is detected among comma, semicolon, tab and bar.
    pub delimiter: Option<u8>,
    /// The names of the columns, for data that has no header.
    pub columns: Option<Vec<String>>,
    /// How many lines stand above the header. Without it, a title is detected.
    pub skip_lines: Option<u64>,
}

/// Frames each row as a compact object of strings.
///
/// Rows end with LF, CRLF or CR, and empty ones are passed over, unless quotes mark a value, as in `"",,`. A row whose
/// cells do not fit the columns is a [`Frame::Invalid`]. When the first row alone does not show the delimiter and
/// the header, the first records wait for about two dozen rows.
#[derive(Debug)]
pub struct Csv {
    options: CsvOptions,
    limit: usize,
    stage: Stage,
    /// The bytes from `place` on that have arrived.
    buffer: Vec<u8>,
    place: Place,
    /// Whether the last line ended in a CR, which an LF may still join.
    after_cr: bool,
    row: Row,
    columns: Option<Columns>,
    /// Whether the header has a cell without quotes.
    has_bare_names: bool,
    title_lines: u64,
    rows: BlockBuilder,
    /// The line on which each record of the latest call starts.
    lines: Vec<u64>,
    /// How many more bytes of records the latest call may yield.
    room: usize,
}

/// Each record repeats the names of the columns, so long names over short rows inflate like a compressed body.
/// The records of one call may be this many times its bytes, or else [`LEAST_ROOM`].
const MAX_GROWTH: usize = 512;
const LEAST_ROOM: usize = 32 << 20;

#[derive(Debug)]
enum Stage {
    /// Before a byte order mark and a `sep=` line.
    Start,
    /// Within `skip_lines`.
    Skipping,
    Detecting(Detector),
    Reading(Layout),
}

impl Csv {
    /// A framer for rows of at most `limits.record` bytes.
    pub fn new(options: CsvOptions, limits: Limits) -> Self {
        Self {
            columns: options
                .columns
                .as_ref()
                .filter(|names| !names.is_empty())
                .map(|names| Columns::new(names.iter())),
            options,
            limit: limits.record,
            stage: Stage::Start,
            buffer: Vec::new(),
            place: Place::default(),
            after_cr: false,
            row: Row::default(),
            has_bare_names: false,
            title_lines: 0,
            rows: BlockBuilder::default(),
            lines: Vec::new(),
            room: 0,
        }
    }

    /// The names of the columns, once they are known.
    pub fn columns(&self) -> Option<&[String]> {
        self.columns.as_ref().map(|columns| columns.names.as_slice())
    }

    /// How many lines were taken for a title, and passed over.
    pub fn title_lines(&self) -> u64 {
        self.title_lines
    }

    /// The line, counted from zero, on which each record yielded by the latest call starts.
    pub fn record_lines(&self) -> &[u64] {
        &self.lines
    }

    fn run(&mut self, ending: Option<Ending>, out: &mut Vec<Frame>) -> Result<(), Error> {
        self.lines.clear();
        self.room = self.buffer.len().saturating_mul(MAX_GROWTH).max(LEAST_ROOM);
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut rest = &buffer[..];
        let result = self.read(&mut rest, ending, out);
        flush(&mut self.rows, self.place, out);
        buffer.drain(..buffer.len() - rest.len());
        self.buffer = buffer;
        result?;
        let room = match self.stage {
            Stage::Reading(_) => self.limit,
            _ => self.limit.max(LAYOUT_SAMPLE),
        };
        if self.buffer.len() > room { Err(self.too_long()) } else { Ok(()) }
    }

    /// Takes from `rest` all that is complete.
    fn read(&mut self, rest: &mut &[u8], ending: Option<Ending>, out: &mut Vec<Frame>) -> Result<(), Error> {
        loop {
            if !rest.is_empty() && std::mem::take(&mut self.after_cr) && rest[0] == b'\n' {
                self.advance(rest, 1);
            }
            match &mut self.stage {
                _ if rest.is_empty() => return Ok(()),
                Stage::Start if ending.is_none() && may_be_preamble(rest) => return Ok(()),
                Stage::Start => self.start(rest)?,
                Stage::Skipping if self.place.line >= self.options.skip_lines.unwrap_or(0) => {
                    self.stage = Stage::Detecting(Detector::new(&self.options));
                }
                Stage::Skipping => {
                    self.end_line(rest, memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()))
                }
                Stage::Detecting(detector) => match detector.detect(rest, ending.is_some()) {
                    Ok(Some(layout)) => self.stage = Stage::Reading(layout),
                    Ok(None) => return Ok(()),
                    Err(message) => return Err(Error::new(ErrorKind::Invalid, self.place, message)),
                },
                &mut Stage::Reading(layout) => {
                    let len = match (self.row.scan(rest, layout.delimiter), ending) {
                        (Some(len), _) => len,
                        (None, None) => return Ok(()),
                        (None, Some(Ending::Closed)) => return Err(cut_line(self.place).quoting(rest)),
                        (None, Some(Ending::Certain)) => self.row.finish().ok_or_else(|| {
                            let message = "a quote in this row is never closed; a quote within a cell is written `\"\"`";
                            Error::new(ErrorKind::Invalid, self.place, message).quoting(rest)
                        })?,
                    };
                    self.take_row(&rest[..len], out)?;
                    self.place.line += self.row.breaks;
                    self.row.clear();
                    self.end_line(rest, len);
                }
            }
        }
    }

    fn start(&mut self, rest: &mut &[u8]) -> Result<(), Error> {
        let refusal = match rest {
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                Some("this is a workbook or an archive, not CSV; save the sheet as CSV")
            }
            _ => charset::utf16_advice(rest),
        };
        if let Some(message) = refusal {
            return Err(Error::new(ErrorKind::Invalid, self.place, message));
        }
        if html::looks_like_html(&rest[..rest.len().min(MARKUP_SAMPLE)]) {
            let message = "this is HTML, not CSV; it may be a login page or an error page";
            return Err(Error::new(ErrorKind::Invalid, self.place, message).quoting(rest.trim_ascii_start()));
        }
        if rest.starts_with(BOM) {
            self.advance(rest, BOM.len());
        }
        if let [
            b's' | b'S',
            b'e' | b'E',
            b'p' | b'P',
            b'=',
            delimiter @ (b'\t' | b' '..=b'~'),
            b'\n' | b'\r',
            ..,
        ] = **rest
        {
            self.options.delimiter.get_or_insert(delimiter);
            self.end_line(rest, 5);
        }
        self.stage = Stage::Skipping;
        Ok(())
    }

    fn take_row(&mut self, bytes: &[u8], out: &mut Vec<Frame>) -> Result<(), Error> {
        let fault = |kind, message: &str| Error::new(kind, self.place, message).quoting(bytes);
        if bytes.len() > self.limit {
            return Err(self.too_long());
        }
        if self.row.cells.len() > MAX_CELLS {
            return Err(fault(
                ErrorKind::TooLarge,
                &format!("this row passes the limit of {MAX_CELLS} cells"),
            ));
        }
        if self.row.cells.iter().all(|cell| cell.is_blank(bytes)) && !self.is_empty_record(bytes) {
            return Ok(());
        }
        if let Stage::Reading(Layout { title_rows: left @ 1.., .. }) = &mut self.stage {
            *left -= 1;
            self.title_lines += 1 + self.row.breaks;
            return Ok(());
        }
        let line = simdutf8::basic::from_utf8(bytes).map_err(|_| {
            let message = "this text is not UTF-8; name its `encoding`, which for a spreadsheet saved on Windows is often \
                           \"windows-1252\"";
            fault(ErrorKind::Invalid, message)
        })?;
        let stray = "text follows a closing quote; a quote within a cell is written `\"\"`";
        let before = self.rows.len();
        let written = match &self.columns {
            None if self.row.has_stray_quote => return Err(fault(ErrorKind::Invalid, stray)),
            None => {
                self.has_bare_names = self.row.quoted_cells(bytes) < self.row.cells.len();
                self.columns = Some(Columns::new(self.row.cells.iter().map(|cell| cell.text(line))));
                return Ok(());
            }
            Some(_) if self.row.has_stray_quote => Err(stray.to_owned()),
            Some(columns) => columns.write(&self.row, line, self.rows.buffer()),
        };
        match written {
            Ok(()) => {
                self.rows.end_row();
                self.lines.push(self.place.line);
                self.room = self.room.checked_sub(self.rows.len() - before).ok_or_else(|| {
                    let message = format!(
                        "with the names of their columns, the rows pass the limit of {MAX_GROWTH} times their size; \
                         give shorter names in `columns`, or read them with `format = \"lines\"`"
                    );
                    fault(ErrorKind::TooLarge, &message)
                })?;
            }
            Err(message) => {
                flush(&mut self.rows, self.place, out);
                out.push(Frame::Invalid(fault(ErrorKind::Invalid, &message)));
            }
        }
        Ok(())
    }

    /// Whether a row with no content is a record all the same. Spreadsheets save an empty row without quotes, so a
    /// quoted cell shows a value, unless the writer quotes every cell. In one column, it always does.
    fn is_empty_record(&self, bytes: &[u8]) -> bool {
        let (cells, quoted) = (self.row.cells.len(), self.row.quoted_cells(bytes));
        self.columns().is_some_and(|names| names.len() == cells)
            && quoted > 0
            && (cells == 1 || quoted < cells || self.has_bare_names)
    }

    /// Passes `len` bytes and the CR or LF after them, if it is there.
    fn end_line(&mut self, rest: &mut &[u8], len: usize) {
        let terminator = rest.get(len).copied();
        self.after_cr = terminator == Some(b'\r');
        self.place.line += u64::from(terminator.is_some());
        self.advance(rest, len + usize::from(terminator.is_some()));
    }

    fn advance(&mut self, rest: &mut &[u8], len: usize) {
        *rest = &rest[len..];
        self.place.byte += len as u64;
    }

    fn too_long(&self) -> Error {
        let message = format!(
            "this row is longer than {} bytes; look for a quote that is never closed, or raise `max_size.record`",
            self.limit
        );
        Error::new(ErrorKind::TooLarge, self.place, message)
    }
}

/// Whether `start` is too short to show a signature, markup or a `sep=` line.
fn may_be_preamble(start: &[u8]) -> bool {
    let first = start.strip_prefix(BOM).unwrap_or(start).trim_ascii_start().first();
    start.len() < MARKUP_SAMPLE && matches!(first, None | Some(b'<'))
        || start.len() < BOM.len() + "sep=;\n".len() && !(start.len() >= 4 && start.ends_with(b"\n"))
}

impl Framer for Csv {
    fn push(&mut self, chunk: Bytes, out: &mut Vec<Frame>) -> Result<(), Error> {
        self.buffer.extend_from_slice(&chunk);
        self.rows.buffer().reserve(2 * chunk.len());
        self.run(None, out)
    }

    fn finish(&mut self, ending: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        self.run(Some(ending), out)
    }
}
