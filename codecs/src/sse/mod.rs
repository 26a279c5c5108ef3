//! Server-sent events, by the WHATWG algorithm.

mod breaks;
mod events;
#[cfg(test)]
mod tests;

use std::ops::Range;

use bytes::Bytes;

use self::breaks::Breaks;
use self::events::Events;
use crate::simd::Backend;
use crate::text::{BOM, record_too_large};
use crate::{Ending, Error, ErrorKind, Frame, Framer, Limits, Place};

/// How many bytes are searched for line breaks at once.
const WINDOW: usize = 16 << 10;
/// How many bytes of the stream are gathered before their data is validated, while it is still in cache.
const SECTION: usize = 256 << 10;

/// What becomes of an event's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SseData {
    /// A JSON object or array is kept, and anything else becomes a string.
    #[default]
    Auto,
    /// It must be JSON.
    Json,
    /// It becomes a string.
    Text,
}

impl SseData {
    /// Whether `data` is to be read as JSON, if it is valid.
    #[inline]
    fn reads_as_json(self, data: &[u8]) -> bool {
        match self {
            Self::Auto => matches!(data.trim_ascii_start(), [b'{' | b'[', ..]),
            Self::Json => true,
            Self::Text => false,
        }
    }
}

/// Frames the data of each event of a `text/event-stream` as one record.
///
/// Data that is not UTF-8 is a [`Frame::Invalid`], where a browser would put U+FFFD in it.
///
/// ```
/// use flumen_codecs::{Frame, Framer, Limits, Sse, SseData};
///
/// let mut frames = Vec::new();
/// let mut sse = Sse::new(SseData::Auto, Limits::default());
/// sse.push("id: 7\ndata: {\"n\":1}\n\ndata: [DONE]\n\n".into(), &mut frames)?;
///
/// let [Frame::Records(records)] = &frames[..] else { panic!() };
/// assert_eq!(records.block.bytes(), "{\"n\":1}\n\"[DONE]\"\n");
/// assert_eq!(records.events[0].id, "7");
/// # Ok::<(), flumen_codecs::Error>(())
/// ```
#[derive(Debug)]
pub struct Sse {
    events: Events,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    /// The place of the line at hand.
    place: Place,
    /// Whether the last byte was a CR, so that an LF now ends no line.
    after_cr: bool,
    /// Room for the offsets of a window's line breaks.
    offsets: Vec<u16>,
}

impl Sse {
    /// A framer for the start of a stream.
    pub fn new(data: SseData, limits: Limits) -> Self {
        let events = Events::new(data, limits);
        Self { events, partial: Vec::new(), place: Place::default(), after_cr: false, offsets: Vec::new() }
    }

    /// Reports the event of every record, not only that of the last in each frame.
    #[must_use]
    pub fn with_events(mut self) -> Self {
        self.events.keep_all = true;
        self
    }

    /// Starts with the last event ID of an earlier connection.
    #[must_use]
    pub fn with_last_event_id(mut self, id: impl AsRef<[u8]>) -> Self {
        self.events.resume(id.as_ref());
        self
    }

    /// Runs on `backend` in place of the best one.
    #[must_use]
    pub fn on(mut self, backend: Backend) -> Self {
        self.events.backend = backend;
        self
    }

    /// Takes bytes that are not empty.
    fn take_section(&mut self, bytes: &[u8], out: &mut Vec<Frame>) -> Result<(), Error> {
        self.events.reserve(self.partial.len() + bytes.len());
        let mut offsets = std::mem::take(&mut self.offsets);
        let mut start = usize::from(self.after_cr && bytes.starts_with(b"\n"));
        self.place.byte += start as u64;
        let mut is_first = !self.partial.is_empty() || self.place.byte == 0;
        for (index, window) in bytes.chunks(WINDOW).enumerate() {
            for &offset in self.events.backend.run(Breaks { bytes: window, offsets: &mut offsets }) {
                let end = index * WINDOW + usize::from(offset);
                if end < start {
                    continue;
                }
                let terminator =
                    if bytes[end] == b'\r' { 1 + usize::from(bytes.get(end + 1) == Some(&b'\n')) } else { 1 };
                if std::mem::take(&mut is_first) {
                    self.take_held_line(&bytes[start..end], terminator, out)?;
                } else {
                    self.take_line(bytes, start..end, terminator, out)?;
                }
                start = end + terminator;
            }
        }
        self.offsets = offsets;
        self.after_cr = bytes.ends_with(b"\r");
        self.check_length(self.partial.len() + bytes.len() - start)?;
        self.partial.extend_from_slice(&bytes[start..]);
        Ok(())
    }

    /// Takes the end of a line that began in an earlier chunk, or that may begin with a byte order mark.
    #[inline(never)]
    fn take_held_line(&mut self, end: &[u8], terminator: usize, out: &mut Vec<Frame>) -> Result<(), Error> {
        let mut line = std::mem::take(&mut self.partial);
        line.extend_from_slice(end);
        self.check_length(line.len())?;
        let start = if self.place.byte == 0 && line.starts_with(BOM) { BOM.len() } else { 0 };
        self.place.byte += start as u64;
        self.take_line(&line, start..line.len(), terminator, out)
    }

    #[inline(always)]
    fn take_line(
        &mut self,
        source: &[u8],
        line: Range<usize>,
        terminator: usize,
        out: &mut Vec<Frame>,
    ) -> Result<(), Error> {
        let len = line.end - line.start;
        self.check_length(len)?;
        let start = self.place;
        self.place = start.advanced(len + terminator, 1);
        self.events.take_line(source, line, (start, self.place), out)
    }

    #[inline(always)]
    fn check_length(&self, line: usize) -> Result<(), Error> {
        let limit = self.events.limits.record;
        if line.saturating_sub(BOM.len() + "data: ".len()) > limit {
            return Err(record_too_large(self.place, limit));
        }
        Ok(())
    }
}

impl Framer for Sse {
    fn push(&mut self, chunk: Bytes, out: &mut Vec<Frame>) -> Result<(), Error> {
        for section in chunk.chunks(SECTION) {
            let taken = self.take_section(section, out);
            self.events.flush(out);
            taken?;
        }
        Ok(())
    }

    fn finish(&mut self, ending: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        let loses_data = self.events.has_data() || !matches!(self.partial[..], [] | [b':', ..]);
        if ending == Ending::Closed && (loses_data || self.events.has_labels()) {
            let place = self.place.advanced(self.partial.len(), 0);
            let message = "the connection closed in the middle of an event";
            return Err(Error::new(ErrorKind::Truncated, place, message).quoting(&self.partial));
        }
        out.extend(loses_data.then_some(Frame::UnfinishedEvent));
        Ok(())
    }
}
