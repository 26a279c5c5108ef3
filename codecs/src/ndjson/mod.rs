//! Newline-delimited JSON.

#[cfg(test)]
mod tests;

use bytes::{Buf, Bytes};
use memchr::{memchr, memchr_iter, memrchr};

use crate::json::scanner::{Mode, Scan, Scanner, Stop};
use crate::json::span;
use crate::simd::Backend;
use crate::text::{BOM, first_long_line, line_around, record_too_large};
use crate::{Block, BlockBuilder, Ending, Error, ErrorKind, Frame, Framer, Limits, Place, Records};

/// Frames one JSON value on each line.
///
/// Lines with nothing around their values are sliced from the chunks, not copied. CRLF, a byte order mark, blank
/// lines and a last line with no newline are all taken. A bad line is a [`Frame::Invalid`], unless it is the
/// first and shows that the body is in another format.
///
/// ```
/// use flumen_codecs::{Frame, Framer, Limits, Ndjson};
///
/// let mut frames = Vec::new();
/// Ndjson::new(Limits::default()).push("{\"id\":1}\n{\"id\":2}\n{\"id\"".into(), &mut frames)?;
/// assert!(matches!(&frames[..], [Frame::Records(records)] if records.block.rows() == 2));
/// # Ok::<(), flumen_codecs::Error>(())
/// ```
#[derive(Debug)]
pub struct Ndjson {
    limits: Limits,
    backend: Backend,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    /// The place of the first byte that is not framed.
    place: Place,
    /// Whether a line that is not blank has been seen.
    begun: bool,
}

impl Ndjson {
    /// A framer for the start of a body.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            backend: Backend::detect(),
            partial: Vec::new(),
            place: Place::default(),
            begun: false,
        }
    }

    /// Goes on with a body from `place`, the start of a line.
    #[must_use]
    pub fn starting_at(self, place: Place) -> Self {
        Self { place, begun: place.byte > 0, ..self }
    }

    /// Runs on `backend` in place of the best one.
    #[must_use]
    pub fn on(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Adds to the partial line.
    fn hold(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if self.partial.len() + bytes.len() > self.limits.record {
            return Err(self.too_long());
        }
        self.partial.extend_from_slice(bytes);
        Ok(())
    }

    /// Frames the partial line, which is now whole.
    fn release(&mut self, out: &mut Vec<Frame>) -> Result<(), Error> {
        self.partial.push(b'\n');
        let line = std::mem::take(&mut self.partial);
        self.frame(line.into(), out)
    }

    /// Frames whole lines.
    fn frame(&mut self, mut lines: Bytes, out: &mut Vec<Frame>) -> Result<(), Error> {
        let too_long = first_long_line(&lines, self.limits.record);
        lines.truncate(too_long.unwrap_or(usize::MAX));
        if self.place.byte == 0 && lines.starts_with(BOM) {
            lines.advance(BOM.len());
            self.place.byte += BOM.len() as u64;
        }
        while !lines.is_empty() {
            let mut scanner = Scanner::new(self.backend, Mode::Lines, self.limits.depth);
            let scan = scanner.scan(&lines);
            if scan.stop == Stop::End {
                self.yield_rows(lines, &scan, out);
                break;
            }
            let bad = line_around(&lines, scan.len);
            self.yield_rows(lines.split_to(bad.start), &scan, out);
            let (line, at) = (lines.split_to(bad.len() + 1), scan.len - bad.start);
            let error = scanner.fault(line[at], self.place.advanced(at, 0));
            self.yield_fault(error, line.trim_ascii(), out)?;
            self.place = self.place.advanced(line.len(), 1);
        }
        too_long.map_or(Ok(()), |_| Err(self.too_long()))
    }

    /// Yields the good lines of `scan`.
    fn yield_rows(&mut self, lines: Bytes, scan: &Scan, out: &mut Vec<Frame>) {
        self.place = self.place.advanced(lines.len(), scan.separators);
        let block = if scan.untidy { tidy(&lines) } else { Block::new(lines, scan.separators) };
        if !block.is_empty() {
            self.begun = true;
            out.push(Frame::Records(Records { block, end: self.place, events: Vec::new() }));
        }
    }

    /// Yields a bad line. If it shows that the body is not NDJSON at all, skipping it would only let through
    /// the lines that happen to be JSON, so it is an error.
    fn yield_fault(&mut self, error: Error, line: &[u8], out: &mut Vec<Frame>) -> Result<(), Error> {
        let mut error = error.quoting(line);
        if !std::mem::replace(&mut self.begun, true) {
            if line.starts_with(b"<") {
                return Err(error);
            }
            if let [b'{' | b'['] | [b'{' | b'[', .., b'{' | b'[' | b','] = line {
                error.message.push_str("; for one document on many lines, set format = \"json\"");
                if !line.contains(&b'"') || line.starts_with(b"[") {
                    return Err(error);
                }
            }
        }
        out.push(Frame::Invalid(error));
        Ok(())
    }

    fn too_long(&self) -> Error {
        record_too_large(self.place, self.limits.record)
    }
}

impl Framer for Ndjson {
    fn push(&mut self, mut chunk: Bytes, out: &mut Vec<Frame>) -> Result<(), Error> {
        if !self.partial.is_empty() {
            let Some(end) = memchr(b'\n', &chunk) else { return self.hold(&chunk) };
            self.partial.reserve(end + 1);
            self.hold(&chunk[..end])?;
            self.release(out)?;
            chunk.advance(end + 1);
        }
        match memrchr(b'\n', &chunk) {
            Some(end) if end + 1 == chunk.len() => self.frame(chunk, out),
            Some(end) => {
                self.frame(chunk.split_to(end + 1), out)?;
                self.hold(&chunk)
            }
            None => self.hold(&chunk),
        }
    }

    fn finish(&mut self, ending: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        if self.partial.iter().all(|byte| b" \t\r".contains(byte)) {
            return Ok(());
        }
        let end = self.place.advanced(self.partial.len(), 0);
        if ending == Ending::Closed {
            let message = "the connection closed in the middle of a line";
            return Err(Error::new(ErrorKind::Truncated, end, message).quoting(&self.partial));
        }
        let before = out.len();
        self.release(out)?;
        if let [Frame::Records(records)] = &mut out[before..] {
            records.end = end;
        }
        Ok(())
    }
}

/// Copies valid lines without the blank ones, the whitespace around values, or any CR.
fn tidy(lines: &[u8]) -> Block {
    let mut rows = BlockBuilder::with_capacity(lines.len());
    let mut start = 0;
    for end in memchr_iter(b'\n', lines) {
        let line = lines[start..end].trim_ascii();
        if !line.is_empty() {
            span::write_row(rows.buffer(), line);
            rows.end_row();
        }
        start = end + 1;
    }
    rows.finish()
}
