//! The records of one JSON document.

mod locator;
#[cfg(test)]
mod tests;

use bytes::{Buf, Bytes, BytesMut};

use self::locator::{Found, Locator};
use super::scanner::{Mode, Scan, Scanner, Stop};
use super::{Key, span};
use crate::simd::Backend;
use crate::text::{BOM, first_long_line, line_around, record_too_large};
use crate::{Block, BlockBuilder, Ending, Error, ErrorKind, Frame, Framer, Limits, Place, Records};

/// Frames the elements of the array at a path in one JSON document, holding only the element at hand and the
/// document around the array.
///
/// Any other value at the path is one record, and `null` is none; those are yielded at the end of the body.
/// An empty body has no records and no envelope.
///
/// ```
/// use flumen_codecs::json::{Key, Splitter};
/// use flumen_codecs::{Ending, Frame, Framer, Limits};
///
/// let mut splitter = Splitter::new(vec![Key::Name("data".into())], Limits::default());
/// let mut frames = Vec::new();
/// splitter.push(r#"{"data": [{"id":1}, {"id":2}], "next": "b"}"#.into(), &mut frames)?;
/// splitter.finish(Ending::Certain, &mut frames)?;
///
/// assert!(matches!(&frames[..], [Frame::Records(records)] if records.block.rows() == 2));
/// assert_eq!(splitter.envelope().unwrap(), r#"{"data": [], "next": "b"}"#);
/// # Ok::<(), flumen_codecs::Error>(())
/// ```
#[derive(Debug)]
pub struct Splitter {
    limits: Limits,
    backend: Backend,
    locator: Locator,
    /// Validates the envelope.
    document: Scanner,
    /// Validates the array, while it is open.
    array: Option<Scanner>,
    /// The start of the element at hand.
    element: BytesMut,
    /// The envelope so far.
    around: Vec<u8>,
    envelope: Option<Bytes>,
    /// How many bytes of a byte order mark the body starts with.
    mark: usize,
    /// The place of the next byte.
    place: Place,
}

impl Splitter {
    /// A splitter for the value at `keys`.
    pub fn new(keys: Vec<Key>, limits: Limits) -> Self {
        let backend = Backend::detect();
        Self {
            limits,
            backend,
            locator: Locator::new(keys),
            document: Scanner::new(backend, Mode::Document, limits.depth),
            array: None,
            element: BytesMut::new(),
            around: Vec::new(),
            envelope: None,
            mark: 0,
            place: Place::default(),
        }
    }

    /// Runs on `backend` in place of the best one.
    #[must_use]
    pub fn on(self, backend: Backend) -> Self {
        Self { backend, document: Scanner::new(backend, Mode::Document, self.limits.depth), ..self }
    }

    /// Whether the value at the path is known to be an array.
    pub fn found_array(&self) -> bool {
        self.locator.has_found()
    }

    /// Passes over what `bytes` hold of a byte order mark.
    fn skip_mark(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        while self.place.byte == self.mark as u64
            && let (Some(expected), Some((byte, rest))) = (BOM.get(self.mark), bytes.split_first())
        {
            if byte != expected {
                return self.check_mark();
            }
            self.mark += 1;
            self.place.byte += 1;
            *bytes = rest;
        }
        Ok(())
    }

    /// Refuses a byte order mark that was only begun.
    fn check_mark(&self) -> Result<(), Error> {
        if (1..BOM.len()).contains(&self.mark) {
            return Err(self.document.fault(BOM[0], Place::default()));
        }
        Ok(())
    }

    /// Takes bytes of the envelope, up to where the array opens, and tells how many.
    fn take_envelope(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        let found = self.locator.advance(bytes);
        let len = match found {
            Some(Found::Array(len) | Found::Again(len)) => len,
            None => bytes.len(),
        };
        let scan = self.document.scan(&bytes[..len]);
        let start = self.around.len();
        if start + scan.len > self.limits.body {
            let limit = self.limits.body;
            let message = format!(
                "more than {limit} bytes of the document are not in an array of records; \
                 point `records` at the array, or raise `max_size.body`"
            );
            return Err(Error::new(ErrorKind::TooLarge, self.place.after(&bytes[..limit - start]), message));
        }
        self.place = place_after(self.place, &bytes[..scan.len], &scan);
        if scan.stop == Stop::Invalid {
            self.around.extend_from_slice(bytes);
            let line = line_around(&self.around, start + scan.len);
            return Err(self.document.fault(bytes[scan.len], self.place).quoting(&self.around[line]));
        }
        self.around.extend_from_slice(&bytes[..len]);
        match found {
            Some(Found::Array(_)) => {
                let depth = self.limits.depth.saturating_sub(self.locator.keys().len() + 1);
                self.array = Some(Scanner::new(self.backend, Mode::Elements, depth));
            }
            Some(Found::Again(_)) => {
                let path = span::path_text(self.locator.keys());
                let message =
                    format!("a key on the way to `{path}` comes twice, so the records are ambiguous");
                return Err(Error::new(ErrorKind::Invalid, self.place, message));
            }
            None => {}
        }
        Ok(len)
    }

    /// Takes bytes of the array, up to its closing bracket, and tells how many.
    fn take_elements(
        &mut self,
        mut array: Scanner,
        bytes: &[u8],
        out: &mut Vec<Frame>,
    ) -> Result<usize, Error> {
        self.element.reserve(bytes.len() + 65);
        let (start, held) = (self.place, self.element.len());
        let scan = array.split(bytes, &mut self.element);
        let mut end = place_after(start, &bytes[..scan.separated], &scan);
        self.place = place_after(end, &bytes[scan.separated..scan.len], &scan);

        let mut rows = scan.separators;
        if rows > 0 && self.element.starts_with(b"\n") {
            // The element before this comma did not wait for it.
            self.element.advance(1);
            rows -= 1;
        }
        let is_whole = scan.stop == Stop::Closed || array.is_after_value();
        if is_whole && self.element.last().is_some_and(|&last| last != b'\n') {
            self.element.extend_from_slice(b"\n");
            (rows, end) = (rows + 1, self.place);
        }

        let too_long = first_long_line(&self.element, self.limits.record);
        if let Some(len) = too_long {
            self.element.truncate(len);
            rows = memchr::memchr_iter(b'\n', &self.element).count();
        }
        if rows > 0 {
            let len = memchr::memrchr(b'\n', &self.element[held..]).map_or(0, |last| held + last + 1);
            let block = Block::new(self.element.split_to(len).freeze(), rows);
            out.push(Frame::Records(Records { block, end, events: Vec::new() }));
        }
        if too_long.is_some() {
            return Err(record_too_large(self.place, self.limits.record));
        }
        match scan.stop {
            Stop::Invalid => {
                self.element.extend_from_slice(&bytes[scan.len..line_around(bytes, scan.len).end]);
                return Err(array.fault(bytes[scan.len], self.place).quoting(&self.element));
            }
            Stop::Closed => self.element = BytesMut::new(),
            Stop::End | Stop::Unfinished => self.array = Some(array),
        }
        Ok(scan.len)
    }

    /// Yields the value at the path, which is no array.
    fn yield_value(&self, document: &[u8], out: &mut Vec<Frame>) -> Result<(), Error> {
        let keys = self.locator.keys();
        let Some(value) = span::get(document, keys) else {
            let message = span::describe_missing(document, keys);
            return Err(Error::new(ErrorKind::NoMatch, Place::default(), message).quoting(document));
        };
        if value == b"null" {
            return Ok(());
        }
        let mut row = BlockBuilder::with_capacity(value.len() + 1);
        span::write_row(row.buffer(), value);
        if row.len() > self.limits.record {
            return Err(record_too_large(self.place, self.limits.record));
        }
        row.end_row();
        out.push(Frame::Records(Records { block: row.finish(), end: self.place, events: Vec::new() }));
        Ok(())
    }
}

impl Framer for Splitter {
    fn push(&mut self, chunk: Bytes, out: &mut Vec<Frame>) -> Result<(), Error> {
        let mut bytes = &chunk[..];
        self.skip_mark(&mut bytes)?;
        while !bytes.is_empty() {
            let taken = match self.array.take() {
                Some(array) => self.take_elements(array, bytes, out)?,
                None => self.take_envelope(bytes)?,
            };
            bytes = &bytes[taken..];
        }
        Ok(())
    }

    fn finish(&mut self, ending: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        self.check_mark()?;
        let may_be_cut = ending == Ending::Closed && self.around.last().is_some_and(u8::is_ascii_digit);
        if may_be_cut || self.document.finish(&[]).stop != Stop::End {
            let last_line = &self.around[line_around(&self.around, self.around.len())];
            let text = if self.array.is_some() { &self.element[..] } else { last_line };
            return Err(Scanner::truncation(self.place).quoting(text));
        }
        let around = Bytes::from(std::mem::take(&mut self.around));
        let document = around.slice_ref(around.trim_ascii());
        if document.is_empty() {
            return Ok(());
        }
        self.envelope = Some(document.clone());
        if self.found_array() { Ok(()) } else { self.yield_value(&document, out) }
    }

    /// The document, with the array of records emptied to `[]`.
    fn envelope(&self) -> Option<Bytes> {
        self.envelope.clone()
    }
}

/// The place after `bytes`, which start at `place` and are part of `scan`.
fn place_after(place: Place, bytes: &[u8], scan: &Scan) -> Place {
    if scan.spaced { place.after(bytes) } else { place.advanced(bytes.len(), 0) }
}
