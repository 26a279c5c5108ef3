//! Rows as the text of NDJSON, a JSON array or CSV.

use std::fs::File;
use std::io::{BufRead, BufWriter, Write};

use flumen_codecs::Block;
use serde::{Deserialize, Serialize};

use super::csv::{Blank, Csv, CsvMark};
use super::stream::{self, Stream};
use crate::store::{Compression, Format, OutputSettings, Result};

/// Encodes blocks. The header of a CSV file is for the caller to place.
#[derive(Debug)]
pub(super) struct Encoder {
    format: Format,
    pub(super) compression: Option<Compression>,
    pub(super) csv: Option<Csv>,
    pub(super) rows: u64,
    text: Vec<u8>,
}

/// What an [`Encoder`] needs to carry on in the next run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct EncoderMark {
    csv: Option<CsvMark>,
    rows: u64,
}

impl Encoder {
    /// An encoder whose CSV columns start with those of the `existing` file.
    pub(super) fn new(settings: &OutputSettings, existing: Option<&File>) -> Result<Self> {
        let mut text = existing.map(|file| stream::read(file, 0, settings.compression)).transpose()?;
        let csv = Csv::new(settings, text.as_mut().map(|text| text as &mut dyn BufRead))?;
        Ok(Self {
            format: settings.format,
            compression: settings.compression,
            csv,
            rows: 0,
            text: Vec::new(),
        })
    }

    pub(super) fn mark(&self) -> EncoderMark {
        EncoderMark { csv: self.csv.as_ref().map(Csv::mark), rows: self.rows }
    }

    pub(super) fn restore(&mut self, mark: &EncoderMark) {
        self.rows = mark.rows;
        if let (Some(csv), Some(mark)) = (&mut self.csv, &mark.csv) {
            csv.restore(mark);
        }
    }

    /// How many columns there are. Only CSV has any.
    pub(super) fn width(&self) -> usize {
        self.csv.as_ref().map_or(0, Csv::width)
    }

    pub(super) fn formulas_guarded(&self) -> u64 {
        self.csv.as_ref().map_or(0, |csv| csv.guarded)
    }

    /// Encodes `block`, for [`text`](Self::text) to give. Its records are all as wide as the last.
    pub(super) fn encode(&mut self, block: &Block) -> Result<()> {
        self.text.clear();
        if let Some(csv) = &mut self.csv {
            let width = csv.width();
            csv.encode(block, &mut self.text)?;
            if csv.width() > width {
                let ragged = std::mem::take(&mut self.text);
                csv.pad(&mut ragged.as_slice(), Blank::Null, u64::MAX, &mut self.text)?;
            }
        } else if self.format == Format::Json {
            for (index, row) in (self.rows..).zip(block) {
                self.text.extend(if index == 0 { b"[\n" } else { b",\n" });
                self.text.extend_from_slice(row);
            }
        }
        self.rows += block.rows() as u64;
        Ok(())
    }

    /// The text of `block`, which was encoded last.
    pub(super) fn text<'a>(&'a self, block: &'a Block) -> &'a [u8] {
        if self.format == Format::Ndjson { block.bytes() } else { &self.text }
    }

    /// Writes the CSV header as a member of its own, so that appending can skip it.
    pub(super) fn write_header(&self, out: &mut Stream<impl Write>) -> Result<()> {
        if let Some(csv) = &self.csv {
            out.write_all(&csv.header())?;
            out.end_member()?;
        }
        Ok(())
    }

    /// Writes what follows the last row.
    pub(super) fn write_end(&self, out: &mut Stream<impl Write>) -> Result<()> {
        match (self.format, self.rows) {
            (Format::Json, 0) => out.write_all(b"[]\n")?,
            (Format::Json, _) => out.write_all(b"\n]\n")?,
            (_, 0) if self.compression.is_some() => _ = out.write(b"")?,
            _ => {}
        }
        Ok(out.end_member()?)
    }

    /// The names in the header of `file`. Only CSV has any.
    pub(super) fn header_of(&self, file: &File) -> Result<Vec<String>> {
        let Some(csv) = &self.csv else { return Ok(Vec::new()) };
        Ok(csv.read_header(&mut stream::read(file, 0, self.compression)?)?.0)
    }

    /// How many records follow the header of `file`. Only CSV has any.
    pub(super) fn records_of(&self, file: &File) -> Result<u64> {
        let Some(csv) = &self.csv else { return Ok(0) };
        let mut text = stream::read(file, 0, self.compression)?;
        Ok(csv.pad(&mut text, Blank::Skipped, u64::MAX, &mut std::io::sink())?.saturating_sub(1))
    }

    /// Writes the present header to `out`, then up to `limit` records of each source, widened to match it.
    /// A source is a finished file, or a partial one with the length of its header.
    pub(super) fn widen(&self, sources: &[(&File, Option<u64>)], limit: u64, out: &File) -> Result<u64> {
        let Some(csv) = &self.csv else { return Ok(0) };
        let mut out = BufWriter::with_capacity(128 << 10, Stream::new(out, self.compression));
        out.write_all(&csv.header())?;
        let mut records = 0;
        for &(file, start) in sources {
            let mut text = stream::read(file, start.unwrap_or(0), self.compression)?;
            if start.is_none() {
                csv.read_header(&mut text)?;
            }
            records += csv.pad(&mut text, start.map_or(Blank::Skipped, |_| Blank::Null), limit, &mut out)?;
        }
        out.flush()?;
        out.get_mut().end_member()?;
        Ok(records)
    }
}
