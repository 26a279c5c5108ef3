//! The fields of events, gathered so that their data can be validated as one block.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::SseData;
use crate::json::scanner::{Mode, Scanner, Stop};
use crate::json::{span, validate_on};
use crate::short;
use crate::simd::Backend;
use crate::text::record_too_large;
use crate::{Block, BlockBuilder, Error, ErrorKind, Event, Frame, Limits, Place, Records};

/// The most bytes in an event's name or ID.
const MAX_LABEL: usize = 64 << 10;

/// The events that are dispatched but not yet yielded, and the one being read.
#[derive(Debug)]
pub(super) struct Events {
    pub(super) limits: Limits,
    pub(super) backend: Backend,
    /// Whether every record's [`Event`] is wanted, not just the last one's.
    pub(super) keep_all: bool,
    format: SseData,
    /// The data of all the events, with a newline after each of its lines.
    data: BytesMut,
    /// Their names and IDs.
    labels: Vec<u8>,
    dispatched: Vec<Entry>,
    /// The event being read. Its data runs to the end of `data`.
    open: Entry,
    /// The ID as of the last blank line.
    last_id: Range<usize>,
    /// Whether some data cannot be a row as it stands, even if it is JSON.
    mixed: bool,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    /// Where in `data` it starts.
    data: usize,
    name: Range<usize>,
    id: Range<usize>,
    has_own_id: bool,
    /// Whether the stream had an ID before it.
    follows_id: bool,
    /// The place of its data.
    start: Place,
    /// The place after its blank line.
    end: Place,
}

impl Events {
    pub(super) fn new(format: SseData, limits: Limits) -> Self {
        Self {
            limits,
            backend: Backend::detect(),
            keep_all: false,
            format,
            data: BytesMut::new(),
            labels: Vec::new(),
            dispatched: Vec::new(),
            open: Entry::default(),
            last_id: 0..0,
            mixed: false,
        }
    }

    /// Sets the last event ID, before any line is taken.
    pub(super) fn resume(&mut self, id: &[u8]) {
        self.labels = id.to_vec();
        (self.open.id, self.last_id) = (0..id.len(), 0..id.len());
    }

    pub(super) fn reserve(&mut self, bytes: usize) {
        self.data.reserve(bytes);
    }

    /// Whether the event being read has data.
    #[inline]
    pub(super) fn has_data(&self) -> bool {
        self.data.len() > self.open.data
    }

    /// Whether the event being read has a name or a new ID.
    pub(super) fn has_labels(&self) -> bool {
        !self.open.name.is_empty() || self.labels[self.open.id.clone()] != self.labels[self.last_id.clone()]
    }

    /// Takes the line `source[line]`, which lies between the places `start` and `end`.
    #[inline(always)]
    pub(super) fn take_line(
        &mut self,
        source: &[u8],
        line: Range<usize>,
        (start, end): (Place, Place),
        out: &mut Vec<Frame>,
    ) -> Result<(), Error> {
        let text = &source[line.clone()];
        if text.is_empty() {
            self.dispatch(end, out);
        } else if let Some(value) = field(text, b"data") {
            self.take_data(value, start.advanced(text.len() - value.len(), 0))?;
        } else if let Some(value) = field(text, b"event") {
            self.open.name = self.label(source, line.end - value.len()..line.end, start)?;
        } else if let Some(value) = field(text, b"id") {
            let value = line.end - value.len()..line.end;
            if !short::contains(source, value.clone(), 0, 0) {
                (self.open.id, self.open.has_own_id) = (self.label(source, value, start)?, true);
            }
        } else if let Some(value) = field(text, b"retry") {
            self.take_retry(value, out);
        }
        Ok(())
    }

    #[inline(always)]
    fn take_data(&mut self, value: &[u8], place: Place) -> Result<(), Error> {
        if self.has_data() {
            self.mixed = true;
        } else {
            self.open.start = place;
            self.mixed |= !self.format.reads_as_json(value);
        }
        if self.data.len() - self.open.data + value.len() > self.limits.record {
            return Err(record_too_large(place, self.limits.record));
        }
        self.data.extend_from_slice(value);
        self.data.extend_from_slice(b"\n");
        Ok(())
    }

    #[inline(always)]
    fn label(&mut self, source: &[u8], value: Range<usize>, place: Place) -> Result<Range<usize>, Error> {
        if value.len() > MAX_LABEL {
            return Err(Error::new(
                ErrorKind::TooLarge,
                place,
                "an event's name or ID is longer than 64 KiB",
            ));
        }
        let start = self.labels.len();
        short::append(&mut self.labels, source, value);
        Ok(start..self.labels.len())
    }

    #[cold]
    fn take_retry(&mut self, value: &[u8], out: &mut Vec<Frame>) {
        if !value.is_empty() && value.iter().all(u8::is_ascii_digit) {
            let digits = value.iter().map(|digit| u64::from(digit - b'0'));
            self.flush(out);
            out.push(Frame::Retry(digits.fold(0, |sum, digit| sum.saturating_mul(10).saturating_add(digit))));
        }
    }

    #[inline(always)]
    fn dispatch(&mut self, end: Place, out: &mut Vec<Frame>) {
        if self.has_data() {
            self.dispatched.push(Entry { end, follows_id: !self.last_id.is_empty(), ..self.open.clone() });
            self.open.data = self.data.len();
        } else if self.open.id != self.last_id
            && self.labels[self.open.id.clone()] != self.labels[self.last_id.clone()]
        {
            self.flush(out);
            out.push(Frame::LastEventId(String::from_utf8_lossy(&self.labels[self.open.id.clone()]).into()));
        }
        (self.open.name, self.open.has_own_id) = (0..0, false);
        self.last_id = self.open.id.clone();
    }

    /// Yields the dispatched events, and forgets the labels that are no longer needed.
    pub(super) fn flush(&mut self, out: &mut Vec<Frame>) {
        if self.dispatched.is_empty() && self.labels.len() <= 4 * MAX_LABEL {
            return;
        }
        let labels = Bytes::copy_from_slice(&self.labels);
        if !self.dispatched.is_empty() {
            let data = self.data.split_to(std::mem::take(&mut self.open.data)).freeze();
            if !self.mixed && self.are_rows(&data) {
                self.yield_records(Block::new(data, self.dispatched.len()), &self.dispatched, &labels, out);
            } else {
                self.yield_each(&data, &labels, out);
            }
            self.mixed &= self.has_data();
            self.dispatched.clear();
        }
        self.labels.clear();
        for label in [&mut self.open.name, &mut self.open.id, &mut self.last_id] {
            let start = self.labels.len();
            self.labels.extend_from_slice(&labels[label.clone()]);
            *label = start..self.labels.len();
        }
    }

    fn are_rows(&self, data: &[u8]) -> bool {
        let scan = Scanner::new(self.backend, Mode::Lines, self.limits.depth).scan(data);
        scan.stop == Stop::End && !scan.untidy
    }

    /// Yields the dispatched events, making a row of each in turn.
    fn yield_each(&self, data: &[u8], labels: &Bytes, out: &mut Vec<Frame>) {
        let mut rows = BlockBuilder::with_capacity(data.len() + 2 * self.dispatched.len());
        let mut first = 0;
        for (index, entry) in self.dispatched.iter().enumerate() {
            let end = self.dispatched.get(index + 1).map_or(data.len(), |next| next.data);
            let text = &data[entry.data..end - 1];
            let Err(error) = self.write_row(text, &mut rows) else { continue };
            self.yield_records(rows.finish(), &self.dispatched[first..index], labels, out);
            first = index + 1;
            // Past its first line, data is interrupted by field names, so only the start is sure.
            let place =
                entry.start.advanced(if error.place.line == 0 { error.place.byte as usize } else { 0 }, 0);
            let kind = if error.kind == ErrorKind::Truncated { ErrorKind::Invalid } else { error.kind };
            out.push(Frame::Invalid(Error { kind, place, ..error }.quoting(text)));
            if entry.follows_id || !entry.id.is_empty() {
                out.push(Frame::LastEventId(String::from_utf8_lossy(&labels[entry.id.clone()]).into()));
            }
        }
        self.yield_records(rows.finish(), &self.dispatched[first..], labels, out);
    }

    fn write_row(&self, text: &[u8], rows: &mut BlockBuilder) -> Result<(), Error> {
        let json = self.format.reads_as_json(text).then(|| validate_on(self.backend, text, &self.limits));
        match json {
            Some(Ok(value)) => span::write_row(rows.buffer(), value),
            Some(Err(error)) if self.format == SseData::Json || error.kind == ErrorKind::TooLarge => {
                return Err(error);
            }
            _ => {
                let text = simdutf8::compat::from_utf8(text).map_err(|error| {
                    let place = Place::default().after(&text[..error.valid_up_to()]);
                    Error::new(ErrorKind::Invalid, place, "an event's data is not UTF-8")
                })?;
                span::write_string(rows.buffer(), text);
            }
        }
        rows.end_row();
        Ok(())
    }

    fn yield_records(&self, block: Block, entries: &[Entry], labels: &Bytes, out: &mut Vec<Frame>) {
        let Some(last) = entries.last() else { return };
        let is_ascii = |range: &Range<usize>| labels[range.clone()].is_ascii();
        let text = |range: &Range<usize>| match is_ascii(range) {
            true => labels.slice(range.clone()),
            false => String::from_utf8_lossy(&labels[range.clone()]).into_owned().into(),
        };
        let event = |entry: &Entry| Event {
            name: if entry.name.is_empty() { Bytes::from_static(b"message") } else { text(&entry.name) },
            id: text(&entry.id),
            has_own_id: entry.has_own_id,
        };
        let events = if self.keep_all { entries.iter().map(event).collect() } else { vec![event(last)] };
        out.push(Frame::Records(Records { block, end: last.end, events }));
    }
}

/// The value on `line`, if that is the field `name`.
#[inline(always)]
fn field<'a, const N: usize>(line: &'a [u8], name: &[u8; N]) -> Option<&'a [u8]> {
    match line.strip_prefix(name)? {
        [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(value),
        _ => None,
    }
}
