//! Cutting the records out of a body as it arrives.

use super::chars::legal_start;
use super::reader::{Reader, Token};
use super::route::{End, Route};
use super::{XPath, markup};
use crate::json::span;
use crate::lines::flush;
use crate::text::BOM;
use crate::{BlockBuilder, Frame, Limits, Place, charset};

/// An unfinished piece is read again from its start. One longer than this first waits to be twice as long.
const REREAD: usize = 4 << 10;
/// How many times its own length a record may gain by the namespaces that it inherits.
const MAX_GROWTH: usize = 128;

/// Takes records out of the bytes held, and leaves a document that is well-formed if and only if the body is.
/// Whatever records it cannot take are still there at the end, for the tree.
#[derive(Debug)]
pub(super) struct Stream {
    route: Route,
    max_record: usize,
    reader: Reader,
    /// How many of the open elements lie on the route.
    matched: usize,
    /// The declarations that a record here needs if it has none of its own, escaped for JSON.
    inherited: Option<Vec<u8>>,
    /// Whether the body declares no other encoding, once enough of it has come to tell.
    is_utf8: Option<bool>,
    /// How many of the bytes held have been read, and the place in the body that follows them.
    settled: usize,
    place: Place,
    /// How many bytes after those the reader has seen to be sound, and how many it waits for.
    sound: usize,
    awaited: usize,
    pub(super) has_records: bool,
    /// The names of the elements around the records whose text is kept, and whether the reader is in such text.
    pub(super) kept: &'static [&'static str],
    is_in_kept: bool,
}

/// Why the bytes held are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Grown,
    Full,
    Ended,
}

impl Stream {
    /// A stream of the matches of `records`, if that is a route to elements.
    pub(super) fn new(records: &XPath, limits: &Limits) -> Option<Self> {
        let route = Route::of(records).filter(|route| route.end == End::Element)?;
        let mut reader = Reader::default();
        reader.restart(limits.depth);
        Some(Self {
            route,
            max_record: limits.record,
            reader,
            matched: 0,
            inherited: None,
            is_utf8: None,
            settled: 0,
            place: Place::default(),
            sound: 0,
            awaited: 0,
            has_records: false,
            kept: &[],
            is_in_kept: false,
        })
    }

    /// Moves the complete records from `held` to `out`.
    pub(super) fn advance(&mut self, held: &mut Vec<u8>, occasion: Occasion, out: &mut Vec<Frame>) {
        if self.is_utf8.is_none() && (held.len() >= charset::DECLARATION_SPAN || occasion == Occasion::Ended)
        {
            self.is_utf8 = Some(super::declared_encoding(held).is_none_or(|found| found.is_utf8()));
        }
        if self.is_utf8 != Some(true)
            || occasion == Occasion::Grown && held.len() - self.settled < self.awaited
        {
            return;
        }
        let text = legal_start(&held[self.settled..]);
        let (mut rows, mut around) = (BlockBuilder::default(), Vec::new());
        let last_end = self.read(text, &mut rows, &mut around);
        let len = std::mem::take(&mut self.reader.at);
        let end = self.place.after(&text.as_bytes()[..last_end]);
        self.place = end.after(&text.as_bytes()[last_end..len]);
        flush(&mut rows, end, out);
        let start = self.settled;
        self.settled += around.len();
        held.splice(start..start + len, around);
        let unread = held.len() - self.settled;
        self.awaited = if unread > REREAD { 2 * unread } else { 0 };
    }

    /// Whether all of `held` has been read, and is a whole document that had records.
    pub(super) fn is_done(&self, held: &[u8]) -> bool {
        self.has_records && self.reader.is_complete() && self.settled == held.len()
    }

    /// Where in the bytes held the reader has stopped.
    pub(super) fn stop(&self) -> usize {
        self.settled + self.sound
    }

    /// The place in the body of one in `held`, which may be counted from after a byte order mark.
    pub(super) fn locate(&self, held: &[u8], place: Place) -> Place {
        let settled = Place::default().after(&held[..self.settled]);
        if place.byte + (BOM.len() as u64) < settled.byte {
            return place;
        }
        Place {
            byte: place.byte + self.place.byte - settled.byte,
            line: place.line + self.place.line - settled.line,
        }
    }

    /// Parts `text` into records and what is kept around them, and says where the last record ends.
    fn read(&mut self, text: &str, rows: &mut BlockBuilder, around: &mut Vec<u8>) -> usize {
        let mut last_end = 0;
        self.sound = 0;
        loop {
            let start = self.reader.at;
            let Some(token) = self.reader.next(text) else { return last_end };
            let depth = self.reader.depth();
            match token {
                Token::Start if self.enter(text) => {
                    if self.take_record(text, start, rows).is_none() {
                        self.sound = self.reader.at - start;
                        self.reader.rewind(start, depth - 1);
                        return last_end;
                    }
                    // The text before the first record must not join any that comes later.
                    around.extend((!self.has_records).then_some(b' '));
                    (self.has_records, self.is_in_kept, last_end) = (true, false, self.reader.at);
                    continue;
                }
                Token::Start | Token::End => {
                    (self.matched, self.inherited) = (self.matched.min(depth), None);
                    self.is_in_kept = matches!(token, Token::Start)
                        && self.kept.iter().any(|name| text[start..self.reader.name_end()].ends_with(name));
                }
                _ if self.is_in_kept => {}
                // What stands between records would otherwise grow with their number.
                _ if self.has_records && depth > 0 && (self.route.is_anywhere || self.matched == depth) => {
                    continue;
                }
                _ => {}
            }
            around.extend_from_slice(&text.as_bytes()[start..self.reader.at]);
        }
    }

    /// Follows the route into the element that has just started, and says whether that is a record.
    fn enter(&mut self, text: &str) -> bool {
        if self.route.is_anywhere {
            return self.route.fits(0, &self.reader, text);
        }
        let depth = self.reader.depth();
        let fits = self.matched + 1 == depth && self.route.fits(self.matched, &self.reader, text);
        let is_last = depth == self.route.steps.len();
        self.matched += usize::from(fits && !is_last);
        fits && is_last
    }

    /// Appends the record whose start tag, at `start`, has just been read. It leaves to the tree the root element, a
    /// record that holds another, and one that is too long.
    fn take_record(&mut self, text: &str, start: usize, rows: &mut BlockBuilder) -> Option<()> {
        let depth = Some(self.reader.depth()).filter(|&depth| depth > 1)?;
        let (name_end, has_own) = (self.reader.name_end(), self.reader.namespaces.has_own(depth));
        let inherited = self.inherited.take().filter(|_| !has_own).unwrap_or_else(|| {
            let (mut markup, mut escaped) = (String::new(), Vec::new());
            self.reader
                .namespaces
                .inherited(depth)
                .for_each(|(prefix, uri)| markup::declare(prefix, uri, &mut markup));
            span::write_escaped(&mut escaped, &markup);
            escaped
        });
        let barred = self.route.steps[0].as_ref().filter(|_| self.route.is_anywhere);
        self.reader.skip_element(text, barred)?;
        if inherited.len() / MAX_GROWTH > self.reader.at - start {
            return None;
        }
        let (before, out) = (rows.len(), rows.buffer());
        if before == 0 {
            out.reserve(text.len() + text.len() / 8);
        }
        out.push(b'"');
        span::write_escaped(out, &text[start..name_end]);
        out.extend_from_slice(&inherited);
        span::write_escaped(out, &text[name_end..self.reader.at]);
        out.push(b'"');
        if out.len() - before > self.max_record {
            out.truncate(before);
            return None;
        }
        rows.end_row();
        self.inherited = (!has_own).then_some(inherited);
        Some(())
    }
}
