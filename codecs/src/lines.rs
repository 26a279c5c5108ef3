//! A body as lines of text.

use bytes::Bytes;

use crate::json::span;
use crate::text::record_too_large;
use crate::{BlockBuilder, Ending, Error, ErrorKind, Frame, Framer, Limits, Place, Records};

/// Frames each line, an empty one too, as a JSON string. A line ends with LF or CRLF.
#[derive(Debug)]
pub struct Lines {
    limit: usize,
    /// The start of a line whose end has not come.
    carry: Vec<u8>,
    /// Where that line starts.
    place: Place,
    rows: BlockBuilder,
}

impl Lines {
    /// A framer for lines of at most `limits.record` bytes.
    pub fn new(limits: Limits) -> Self {
        Self {
            limit: limits.record,
            carry: Vec::new(),
            place: Place::default(),
            rows: BlockBuilder::default(),
        }
    }

    /// Takes a line with its terminator, or what is there of one.
    fn take(&mut self, piece: &[u8], is_last: bool, out: &mut Vec<Frame>) -> Result<(), Error> {
        let ends = piece.ends_with(b"\n");
        if self.carry.len() + piece.len() - usize::from(ends) > self.limit {
            return Err(record_too_large(self.place, self.limit));
        }
        if !ends && !is_last {
            self.carry.extend_from_slice(piece);
        } else if self.carry.is_empty() {
            self.line(piece, out);
        } else {
            let mut line = std::mem::take(&mut self.carry);
            line.extend_from_slice(piece);
            self.line(&line, out);
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8], out: &mut Vec<Frame>) {
        if let Ok(mut text) = simdutf8::basic::from_utf8(line) {
            if self.place.byte == 0 {
                text = text.strip_prefix('\u{feff}').unwrap_or(text);
            }
            span::write_string(self.rows.buffer(), text.lines().next().unwrap_or_default());
            self.rows.end_row();
        } else {
            flush(&mut self.rows, self.place, out);
            let error = Error::new(ErrorKind::Invalid, self.place, "this line is not UTF-8");
            out.push(Frame::Invalid(error.quoting(line.trim_ascii_end())));
        }
        self.place = self.place.advanced(line.len(), line.ends_with(b"\n").into());
    }
}

impl Framer for Lines {
    fn push(&mut self, chunk: Bytes, out: &mut Vec<Frame>) -> Result<(), Error> {
        self.rows.buffer().reserve(chunk.len() + chunk.len() / 8);
        let (mut rest, mut result) = (&chunk[..], Ok(()));
        while result.is_ok() && !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            result = self.take(piece, false, out);
        }
        flush(&mut self.rows, self.place, out);
        result
    }

    fn finish(&mut self, ending: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        if self.carry.is_empty() {
            return Ok(());
        }
        if ending == Ending::Closed {
            return Err(cut_line(self.place).quoting(&self.carry));
        }
        self.take(b"", true, out)?;
        flush(&mut self.rows, self.place, out);
        Ok(())
    }
}

/// Yields the rows built so far, if there are any.
pub(crate) fn flush(rows: &mut BlockBuilder, end: Place, out: &mut Vec<Frame>) {
    if rows.rows() > 0 {
        out.push(Frame::Records(Records { block: rows.finish(), end, events: Vec::new() }));
    }
}

/// The error for a last line that has no terminator, in a body that only the connection's close delimits.
pub(crate) fn cut_line(place: Place) -> Error {
    Error::new(ErrorKind::Truncated, place, "the connection closed before the end of this line")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::transcript;

    fn frame(body: &[u8], ending: Ending) -> String {
        transcript(|| Lines::new(Limits { record: 10, ..Limits::default() }), body, ending)
    }

    #[test]
    fn every_line_is_a_string() {
        assert_eq!(
            frame("\u{feff}日\r\n\n \"\nz".as_bytes(), Ending::Certain),
            "\"日\"\n\"\"\n\" \\\"\"\n\"z\""
        );
        assert_eq!(
            frame(b"a\n\xff\nb\n", Ending::Closed),
            "\"a\"\n! line 2, byte 3: this line is not UTF-8\n\"b\""
        );
    }

    #[test]
    fn a_cut_or_endless_line_is_an_error() {
        assert!(frame(b"a\nb", Ending::Closed).starts_with("\"a\"\nTruncated line 2"));
        assert!(frame(b"a\n0123456789a", Ending::Certain).starts_with("\"a\"\nTooLarge line 2"));
    }
}
