//! The records of an XML body.

use std::borrow::Cow;

use bytes::Bytes;
use xpath_eval::{Node as _, Value};

use super::absence::check_absence;
use super::stream::{Occasion, Stream};
use super::{Document, XPath, decode, markup, write_text, write_value};
use crate::json::span;
use crate::lines::flush;
use crate::whole::Held;
use crate::{BlockBuilder, Ending, Error, ErrorKind, Frame, Framer, Limits, Place, charset};

/// About how many bytes of records go into one block.
const BLOCK: usize = 256 << 10;
/// How far past the place where a stream stopped a fault is looked for.
const FAULT_SPAN: usize = 64 << 10;

/// Frames the nodes that a path selects: an element as a JSON string of its markup, any other node as its text.
#[derive(Debug)]
pub struct Splitter {
    records: Option<XPath>,
    limits: Limits,
    body: Held,
    stream: Option<Stream>,
    envelope: Option<Bytes>,
}

impl Splitter {
    /// A framer for the matches of `records`, or else the root element. A relative path starts from that element.
    ///
    /// It holds the body, and yields the records at its end. The envelope is the whole XML, in UTF-8.
    pub fn new(records: Option<XPath>, limits: Limits) -> Self {
        Self { records, limits, body: Held::new(limits), stream: None, envelope: None }
    }

    /// As [`new`](Self::new), but if `records` is just the names of elements, or `//` and one name, they are yielded
    /// about as they arrive, and do not count toward `limits.body`. The envelope then serves only for paths that do
    /// not [reach into](XPath::reaches_into) them.
    ///
    /// A body is held all the same if its DOCTYPE holds declarations, or it names an encoding other than UTF-8.
    pub fn streaming(records: XPath, limits: Limits) -> Self {
        Self { stream: Stream::new(&records, &limits), ..Self::new(Some(records), limits) }
    }

    /// Keeps in the envelope the text of elements whose name ends in one of `names`, wherever `records` may match.
    #[must_use]
    pub fn keeping_text_of(mut self, names: &'static [&'static str]) -> Self {
        self.stream.iter_mut().for_each(|stream| stream.kept = names);
        self
    }

    /// The stream, if it has taken records out of the body.
    fn cutter(&self) -> Option<&Stream> {
        self.stream.as_ref().filter(|stream| stream.has_records)
    }

    /// The place in the body of one in the bytes `held`.
    fn locate(&self, held: &[u8], place: Place) -> Place {
        self.cutter().map_or(place, |stream| stream.locate(held, place))
    }

    /// The fault at which the stream has stopped, if there is one, in bytes that are `held` and do not end.
    fn fault_at_stop(&self, held: &[u8]) -> Option<Error> {
        let near = &held[..held.len().min(self.cutter()?.stop() + FAULT_SPAN)];
        let near = &near[..memchr::memrchr(b'<', near)?];
        let (error, len) = match charset::decode_whole(near, None) {
            Ok(text) => (Document::parse(&text, &self.limits).err()?, text.len()),
            Err(error) => (error, near.len()),
        };
        (error.place.byte < len as u64).then(|| Error { place: self.locate(held, error.place), ..error })
    }

    fn split(&self, document: &Document, end: Place, out: &mut Vec<Frame>) -> Result<(), Error> {
        let start = document.start(true);
        let mut rows = BlockBuilder::default();
        let nodes = match self.records.as_ref().map(|path| (path, path.evaluate(start))) {
            None => vec![start],
            Some((path, Value::NodeSet(nodes))) if nodes.is_empty() && self.cutter().is_none() => {
                return check_absence(path, start);
            }
            Some((_, Value::NodeSet(nodes))) => nodes,
            Some((_, computed)) => {
                write_value(&computed, rows.buffer());
                rows.end_row();
                Vec::new()
            }
        };
        let (mut text, mut total) = (String::new(), 0);
        for node in nodes {
            let before = rows.len();
            // The path `/` selects the node above the root element.
            match if node.parent().is_none() { start } else { node }.element() {
                Some(element) => {
                    text.clear();
                    let write = if document.has_entities { markup::rebuild } else { markup::copy };
                    write(element, &mut text);
                    span::write_string(rows.buffer(), &text);
                }
                None => write_text(node, rows.buffer()),
            }
            let len = rows.len() - before;
            total += len;
            for (size, limit, what) in [
                (len, self.limits.record, "a record is longer than {} bytes; raise `max_size.record`"),
                (total, self.limits.body, "the records add up to more than {} bytes; raise `max_size.body`"),
            ] {
                if size > limit {
                    return Err(Error::new(
                        ErrorKind::TooLarge,
                        Place::default(),
                        what.replace("{}", &limit.to_string()),
                    ));
                }
            }
            rows.end_row();
            if rows.len() >= BLOCK {
                flush(&mut rows, end, out);
            }
        }
        flush(&mut rows, end, out);
        Ok(())
    }
}

impl Framer for Splitter {
    fn push(&mut self, chunk: Bytes, out: &mut Vec<Frame>) -> Result<(), Error> {
        let Some(stream) = &mut self.stream else { return self.body.push(&chunk) };
        let mut rest = &chunk[..];
        loop {
            let (piece, after) = rest.split_at(rest.len().min(self.body.room()));
            self.body.push(piece)?;
            rest = after;
            stream.advance(
                self.body.bytes(),
                if rest.is_empty() { Occasion::Grown } else { Occasion::Full },
                out,
            );
            if rest.is_empty() {
                return Ok(());
            }
            if self.body.room() == 0 {
                let held = self.body.take();
                return Err(self.fault_at_stop(&held).unwrap_or_else(|| {
                    let message = format!(
                        "over {} bytes of this XML cannot be streamed as records; check `records`, or raise `max_size.body`",
                        self.limits.body
                    );
                    Error::new(ErrorKind::TooLarge, Place::default(), message)
                }));
            }
        }
    }

    fn finish(&mut self, _: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        if let Some(stream) = &mut self.stream {
            stream.advance(self.body.bytes(), Occasion::Ended, out);
        }
        let body = Bytes::from(self.body.take());
        if body.trim_ascii().is_empty() {
            return Ok(());
        }
        let located = |error: Error| Error { place: self.locate(&body, error.place), ..error };
        let text = decode(&body).map_err(located)?;
        if !self.cutter().is_some_and(|stream| stream.is_done(&body)) {
            // With its records cut out, the body is text that the server never sent.
            let quoted = if self.cutter().is_some() { &[][..] } else { &body };
            let document =
                Document::parse(&text, &self.limits).map_err(|error| located(error).quoting(quoted))?;
            self.split(&document, self.locate(&body, Place::default().after(&body)), out)?;
        }
        self.envelope = Some(match text {
            Cow::Borrowed(text) => body.slice_ref(text.as_bytes()),
            Cow::Owned(text) => text.into(),
        });
        Ok(())
    }

    fn envelope(&self) -> Option<Bytes> {
        self.envelope.clone()
    }
}
