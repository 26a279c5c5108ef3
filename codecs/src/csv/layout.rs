//! Finding the delimiter and the header from the first rows. Where two readings are plausible, it asks.

use super::CsvOptions;
use super::row::Row;

/// How many rows with content are looked at when the first does not settle everything.
const SAMPLE_ROWS: usize = 24;
/// The delimiters that are detected, the likeliest first.
const DELIMITERS: [u8; 4] = *b"\t,;|";
/// The delimiter of data that has one column: each line is a cell.
const NO_DELIMITER: u8 = b'\n';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) delimiter: u8,
    /// How many rows with content stand above the header.
    pub(super) title_rows: usize,
}

/// The first rows, as each possible delimiter cuts them.
#[derive(Debug)]
pub(super) struct Detector {
    readings: Vec<Reading>,
    /// Whether the delimiter is given.
    is_fixed: bool,
    may_have_title: bool,
    /// How many columns there are, if their names are given.
    width: Option<usize>,
}

#[derive(Debug)]
struct Reading {
    delimiter: u8,
    shapes: Vec<Shape>,
    row: Row,
    /// Where the row being read starts.
    start: usize,
    after_blank: bool,
}

/// What matters about a row that has content.
#[derive(Debug, Default)]
struct Shape {
    cells: usize,
    filled: usize,
    starts_filled: bool,
    after_blank: bool,
    has_stray_quote: bool,
    has_number: bool,
    has_digit: bool,
    has_space: bool,
    /// Whether a space follows each delimiter, as one follows a comma in prose.
    is_prose: bool,
}

impl Detector {
    pub(super) fn new(options: &CsvOptions) -> Self {
        Self {
            readings: options
                .delimiter
                .map_or_else(|| DELIMITERS.map(Reading::new).into(), |given| vec![Reading::new(given)]),
            is_fixed: options.delimiter.is_some(),
            may_have_title: options.skip_lines.is_none() && options.columns.is_none(),
            width: options.columns.as_ref().map(Vec::len),
        }
    }

    /// The layout of the data that starts with `bytes`, or `None` if that takes more of it.
    pub(super) fn detect(&mut self, bytes: &[u8], at_end: bool) -> Result<Option<Layout>, String> {
        let decided = |delimiter, title_rows| Ok(Some(Layout { delimiter, title_rows }));
        if self.is_fixed && !self.may_have_title {
            return decided(self.readings[0].delimiter, 0);
        }
        // Line by line, so that the answer does not depend on how much has arrived.
        let seen =
            self.readings.iter().map(|reading| reading.start + reading.row.scanned()).max().unwrap_or(0);
        let mut ends = memchr::memchr2_iter(b'\n', b'\r', &bytes[seen..]).map(|end| seen + end + 1);
        let is_enough = loop {
            let end = ends.next();
            for reading in &mut self.readings {
                reading.read(&bytes[..end.unwrap_or(bytes.len())], at_end && end.is_none());
            }
            if let Some(delimiter) = self.obvious_delimiter() {
                return decided(delimiter, 0);
            }
            let is_enough = self.readings.iter().all(|reading| reading.shapes.len() >= SAMPLE_ROWS)
                || self.readings.iter().any(|reading| reading.shapes.len() >= 16 * SAMPLE_ROWS);
            if is_enough || end.is_none() {
                break is_enough;
            }
        };
        if !is_enough && !at_end {
            return Ok(None);
        }
        match self.best_reading()? {
            None if self.is_fixed => self.check_one_column(bytes).and(decided(self.readings[0].delimiter, 0)),
            None => decided(NO_DELIMITER, 0),
            Some(reading) => match if self.may_have_title { header_index(reading)? } else { 0 } {
                0 if reading.shapes[0].cells == 1 && !self.is_fixed => decided(NO_DELIMITER, 0),
                title_rows => decided(reading.delimiter, title_rows),
            },
        }
    }

    /// Refuses data that the given delimiter leaves in one column, if another cuts every row alike.
    fn check_one_column(&self, bytes: &[u8]) -> Result<(), String> {
        let sample = &bytes[..self.readings[0].start];
        for mut reading in DELIMITERS.map(Reading::new) {
            reading.read(sample, true);
            if let [first, rest @ ..] = &reading.shapes[..]
                && first.cells > 1
                && !first.is_prose
                && !rest.is_empty()
                && reading.shapes.iter().all(|shape| shape.cells == first.cells && !shape.has_stray_quote)
            {
                let [given, other] = [&self.readings[0], &reading].map(|it| it.delimiter.escape_ascii());
                return Err(format!(
                    "`{given}` cuts no row, and `{other}` cuts each evenly; set `delimiter = \"{other}\"`, or \
                     `skip_lines = 0` if there is one column"
                ));
            }
        }
        Ok(())
    }

    /// The one delimiter that cuts the first row, if that row then has no empty cell.
    fn obvious_delimiter(&self) -> Option<u8> {
        let mut cutting = self.readings.iter().filter(|reading| {
            reading.shapes.first().is_none_or(|first| first.cells > 1 && !first.has_stray_quote)
        });
        let (only, None) = (cutting.next()?, cutting.next()) else { return None };
        let first = only.shapes.first()?;
        (self.width.unwrap_or(first.filled) == first.cells && !first.is_prose).then_some(only.delimiter)
    }

    /// The reading in which most rows have the same number of cells, and more than one.
    fn best_reading(&self) -> Result<Option<&Reading>, String> {
        let score = |reading: &Reading| {
            let widths =
                || reading.shapes.iter().filter(|shape| !shape.has_stray_quote).map(|shape| shape.cells);
            let fits = |width: &usize| *width > 1 && self.width.is_none_or(|given| given == *width);
            widths()
                .filter(fits)
                .map(|width| widths().filter(|&other| other == width).count())
                .max()
                .unwrap_or(0)
        };
        let top = self.readings.iter().map(score).max().unwrap_or(0);
        let best: Vec<_> = self.readings.iter().filter(|reading| top > 0 && score(reading) == top).collect();
        // A tab is rarely text and a bar often is, so only this tie is a real doubt.
        if let [Reading { delimiter: b',', shapes, .. }, Reading { delimiter: b';', .. }, ..] = best[..]
            && (shapes[0].cells > 1 || 2 * top > shapes.len())
        {
            return Err("both `,` and `;` cut these rows evenly; say which it is with `delimiter`".into());
        }
        Ok(best.first().copied())
    }
}

/// Which row is the header. Rows above it are a title.
fn header_index(Reading { shapes, delimiter, .. }: &Reading) -> Result<usize, String> {
    let first = &shapes[0];
    let Some(index @ 1..) = shapes.iter().position(|shape| shape.filled > 1) else { return Ok(0) };
    // A title may have `label, value` rows, if an empty row sets it off from a wider header.
    if let Some(wide) = shapes.iter().position(|shape| shape.filled > 2)
        && shapes[wide].after_blank
        && !shapes[wide].has_number
        && shapes[wide + 1..].iter().all(|shape| shape.cells > 2)
    {
        return Ok(wide);
    }
    let (header, below) = (&shapes[index], &shapes[index + 1..]);
    let is_padded = first.cells >= header.cells;
    let is_table = 2 * below.iter().filter(|shape| shape.cells == header.cells).count() >= below.len();
    if !is_table
        || is_padded
            && header.cells == 2
            && !header.after_blank
            && (header.has_number || !first.starts_filled)
    {
        return Ok(0);
    }
    let is_prose = header.is_prose && below.iter().all(|shape| shape.is_prose);
    let has_names = !header.has_number && !is_prose;
    let differs_from_data = !header.has_digit && below.iter().any(|shape| shape.has_digit);
    let is_title = match (header.after_blank, index) {
        (true, 1) => true,
        (true, _) => !below.is_empty() || is_padded,
        // The first row may be a header that names only one column.
        (false, 1) if is_padded && header.cells > 2 => {
            has_names && (differs_from_data || below.iter().any(|shape| shape.has_number))
        }
        (false, _) if is_padded && header.cells > 2 => has_names && !below.is_empty(),
        (false, 1) => {
            // The cells of a single column can hold any delimiter but a comma without quotes.
            let is_wide = header.cells > 2 && *delimiter == b',';
            has_names && !below.is_empty() && (differs_from_data || first.has_space || is_wide)
        }
        (false, _) => has_names && differs_from_data,
    };
    let is_sparse = 2 * below.iter().filter(|shape| shape.filled == 1).count() > below.len();
    if is_title && (!is_sparse || differs_from_data) {
        return Ok(index);
    }
    Err("the first row has one value and later rows have more, so it could be the header or a title above it; \
         say how many lines stand above the header with `skip_lines`, which may be 0"
        .into())
}

impl Reading {
    fn new(delimiter: u8) -> Self {
        Self { delimiter, shapes: Vec::new(), row: Row::default(), start: 0, after_blank: false }
    }

    /// Reads on, through all of `bytes`.
    fn read(&mut self, bytes: &[u8], at_end: bool) {
        while self.start < bytes.len() {
            let rest = &bytes[self.start..];
            let Some(len) =
                self.row.scan(rest, self.delimiter).or_else(|| at_end.then(|| self.row.finish())?)
            else {
                return;
            };
            let shape = Shape { after_blank: self.after_blank, ..Shape::of(&self.row, rest) };
            let is_rest_of_crlf = rest[0] == b'\n' && bytes[..self.start].ends_with(b"\r");
            if shape.filled > 0 {
                self.after_blank = false;
                self.shapes.push(shape);
            } else if !is_rest_of_crlf {
                self.after_blank = true;
            }
            self.start = bytes.len().min(self.start + len + 1);
            self.row.clear();
        }
    }
}

impl Shape {
    fn of(row: &Row, bytes: &[u8]) -> Self {
        let cells = || row.cells.iter().map(|cell| &bytes[cell.range.clone()]);
        let has_digit = |cell: &[u8]| cell.iter().any(u8::is_ascii_digit);
        let is_numeric = |cell: &[u8]| cell.iter().all(|byte| b"0123456789 +-.,:/%".contains(byte));
        Self {
            cells: row.cells.len(),
            filled: row.cells.iter().filter(|cell| !cell.is_blank(bytes)).count(),
            starts_filled: row.cells.first().is_some_and(|cell| !cell.is_blank(bytes)),
            after_blank: false,
            has_stray_quote: row.has_stray_quote,
            has_number: cells().any(|cell| has_digit(cell) && is_numeric(cell)),
            has_digit: cells().any(has_digit),
            has_space: cells().any(|cell| cell.trim_ascii().contains(&b' ')),
            is_prose: cells().skip(1).all(|cell| cell.starts_with(b" ")),
        }
    }
}
