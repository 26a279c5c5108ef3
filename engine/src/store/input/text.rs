//! Rows from NDJSON, JSON, CSV and TSV.

use bytes::Bytes;
use flumen_codecs::json::{self, Splitter};
use flumen_codecs::{Csv, CsvOptions, Ending, Frame, Framer, Limits, Ndjson, charset};

use super::bytes::Chunks;
use super::typed::Types;
use super::{Error, FileSettings, Item, Result, Rows};
use crate::store::Format;
use crate::store::sink::Effort;

/// The most that is read to find the end of the first line.
const FIRST_LINE: usize = 1 << 20;

pub(super) struct Text {
    settings: FileSettings,
    limits: Limits,
    types: Types,
    chunks: Chunks,
    /// The start of the text, until that shows its format.
    start: Vec<u8>,
    parser: Option<Parser>,
    frames: Vec<Frame>,
    /// How many lines and how many rows have been framed.
    lines: u64,
    rows: u64,
    notice: Option<String>,
}

enum Parser {
    Ndjson(Ndjson),
    Json(Box<Splitter>),
    Csv(Box<Csv>),
}

impl Text {
    pub(super) fn open(settings: &FileSettings, types: Types, limits: Limits) -> Result<Self> {
        Ok(Self {
            chunks: Chunks::open(settings).map_err(|error| error.during(settings))?,
            settings: settings.clone(),
            limits,
            types,
            start: Vec::new(),
            parser: None,
            frames: Vec::new(),
            lines: 0,
            rows: 0,
            notice: None,
        })
    }

    fn step(&mut self, out: &mut Vec<Item>) -> Result<bool> {
        let chunk = self.chunks.next()?;
        let is_last = chunk.is_none();
        let mut chunk = chunk.unwrap_or_default();
        if self.parser.is_none() {
            self.start.extend_from_slice(&chunk);
            let is_all = is_last || self.start.len() >= FIRST_LINE;
            let has_news = is_all || memchr::memchr2(b'\n', b'[', &chunk).is_some();
            self.parser = if has_news { self.choose_parser(is_all)? } else { None };
            if self.parser.is_none() {
                return Ok(true);
            }
            chunk = std::mem::take(&mut self.start).into();
        }
        self.frame(Some(chunk), out)?;
        if is_last {
            self.frame(None, out)?;
        }
        Ok(!is_last)
    }

    /// The parser for the text, or `None` if more of it must be seen first.
    fn choose_parser(&self, is_all: bool) -> Result<Option<Parser>> {
        if let Some(advice) = charset::utf16_advice(&self.start) {
            return Err(Error::new(advice));
        }
        if self.start.starts_with(b"PAR1\x15") {
            return Err(Error::new(
                "this is Parquet; give it as an uncompressed file, with `format = \"parquet\"`",
            ));
        }
        let text = self.start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.start).trim_ascii_start();
        let line = memchr::memchr(b'\n', text).map(|end| text[..end].trim_ascii());
        let is_value = |line| json::validate(line, &self.limits).is_ok();
        let format = match (self.settings.format(), text.first(), line.or(is_all.then_some(text))) {
            (Some(format), ..) if format != Format::Json => format,
            (_, Some(b'['), _) => Format::Json,
            (_, _, None) => return Ok(None),
            // Files named `.json` often hold one value a line, and one value alone reads the same either way.
            (_, _, Some(line)) if is_value(line) => Format::Ndjson,
            (Some(_), ..) | (_, _, Some(b"{")) => Format::Json,
            (_, Some(b'{'), _) => Format::Ndjson,
            (_, _, Some(line)) if line.iter().any(|byte| b",;\t|".contains(byte)) => Format::Csv,
            _ => Format::Ndjson,
        };
        Ok(Some(match format {
            Format::Csv | Format::Tsv => {
                let delimiter = self.settings.delimiter.or((format == Format::Tsv).then_some(b'\t'));
                let options = CsvOptions { delimiter, columns: None, skip_lines: self.settings.skip_lines };
                Parser::Csv(Box::new(Csv::new(options, self.limits)))
            }
            Format::Json => Parser::Json(Box::new(Splitter::new(Vec::new(), self.limits))),
            _ => Parser::Ndjson(Ndjson::new(self.limits)),
        }))
    }

    /// Frames a chunk, or the end.
    fn frame(&mut self, chunk: Option<Bytes>, out: &mut Vec<Item>) -> Result<()> {
        let Some(parser) = &mut self.parser else { return Ok(()) };
        let had_header = parser.csv().is_some_and(|csv| csv.columns().is_some());
        let framed = match chunk {
            Some(chunk) => parser.framer().push(chunk, &mut self.frames),
            None => parser.framer().finish(Ending::Certain, &mut self.frames),
        };
        let name = &self.settings;
        if let Some(csv) = parser.csv().filter(|_| !had_header)
            && let Some(columns) = csv.columns()
        {
            self.types.bind(columns, true)?;
            self.notice = (csv.title_lines() > 0).then(|| {
                format!("{name}: passed over a title above the header; if it is data, set `skip_lines = 0`")
            });
        }
        let mut csv_lines = parser.csv().map_or(&[][..], Csv::record_lines);
        for frame in self.frames.drain(..) {
            match frame {
                Frame::Records(records) => {
                    let count = records.block.rows();
                    let lines = csv_lines.split_off(..count);
                    let has_no_gaps =
                        matches!(parser, Parser::Ndjson(_)) && records.end.line <= self.lines + count as u64;
                    let place = |index: usize| match lines {
                        Some(lines) => format!("{name}: line {}", lines[index] + 1),
                        None if has_no_gaps => format!("{name}: line {}", self.lines + index as u64 + 1),
                        None => format!("{name}: row {}", self.rows + index as u64 + 1),
                    };
                    self.types.apply(records.block, place, out);
                    (self.lines, self.rows) = (records.end.line, self.rows + count as u64);
                }
                Frame::Invalid(error) => {
                    (self.lines, self.rows) = (error.place.line + 1, self.rows + 1);
                    out.push(Item::Invalid {
                        message: format!("{name}: {}", explain(&error, name)),
                        text: error.text,
                    });
                }
                _ => {}
            }
        }
        framed.map_err(|error| Error::new(explain(&error, name)))
    }
}

/// A framer's error, with the setting of `[input]` that may mend it.
fn explain(error: &flumen_codecs::Error, settings: &FileSettings) -> String {
    let advice = match &error.message {
        advised if advised.contains(';') => "",
        message if message.contains("UTF-8") => {
            "; if the text is in another encoding, name it with `encoding`"
        }
        _ if settings.format().is_none() && error.place.line == 0 => {
            "; if this is CSV, set `format = \"csv\"`"
        }
        _ => "",
    };
    format!("line {}: {}{advice}", error.place.line + 1, error.message)
}

impl Parser {
    fn framer(&mut self) -> &mut dyn Framer {
        match self {
            Parser::Ndjson(framer) => framer,
            Parser::Json(framer) => &mut **framer,
            Parser::Csv(framer) => &mut **framer,
        }
    }

    fn csv(&self) -> Option<&Csv> {
        if let Parser::Csv(csv) = self { Some(csv) } else { None }
    }
}

impl Rows for Text {
    fn read(&mut self, out: &mut Vec<Item>) -> Result<bool> {
        self.step(out).map_err(|error| error.during(&self.settings))
    }

    fn effort(&self) -> Effort {
        if self.chunks.is_file() { Effort::Works } else { Effort::Waits }
    }

    fn progress(&self) -> Option<f64> {
        self.chunks.progress()
    }

    fn take_notice(&mut self) -> Option<String> {
        self.notice.take()
    }
}
