//! Framing a body whole and in pieces.

use bytes::Bytes;
use flumen_codecs::json::Backend;
use flumen_codecs::{Ending, Error, Event, Frame, Framer, Limits, Place};

use crate::input::{assert_row, line};

/// A body, and how it arrives.
pub(super) struct Stream<'a> {
    /// A number for the target to choose its own settings by.
    pub(super) mode: usize,
    pub(super) limits: Limits,
    pub(super) body: &'a [u8],
    ending: Ending,
    sizes: Vec<usize>,
}

/// What a framer made of a body, apart from how it grouped the rows.
#[derive(Debug, PartialEq)]
pub(super) struct Outcome {
    pub(super) items: Vec<Item>,
    pub(super) error: Option<Error>,
    pub(super) envelope: Option<Bytes>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Item {
    Row(Bytes, Option<Event>),
    Other(Frame),
}

impl<'a> Stream<'a> {
    /// The first line has a byte for the mode, one for the limits and the ending, and one for the size of each chunk
    /// in turn. A digit stands for its value. A second byte of 1 to 9 sets small limits, and `c` ends by a close.
    pub(super) fn new(mut data: &'a [u8]) -> Self {
        let head = line(&mut data);
        let mut numbers = head.iter().map(|byte| usize::from(byte ^ b'0'));
        let mode = numbers.next().unwrap_or(0);
        let limits = match numbers.next() {
            Some(small @ 1..=9) => Limits { record: 8 * small, body: 24 * small, depth: small },
            _ => Limits::default(),
        };
        let ending = if head.get(1) == Some(&b'c') { Ending::Closed } else { Ending::Certain };
        Self { mode, limits, body: data, ending, sizes: numbers.chain([1]).collect() }
    }

    /// Whether a body of this length can pass no limit and has a certain end, so that only its bytes matter.
    pub(super) fn is_plain(&self) -> bool {
        let openings = self.body.iter().filter(|byte| b"[{".contains(byte)).count();
        self.limits == Limits::default() && self.ending == Ending::Certain && openings <= self.limits.depth
    }

    /// Frames the body in one chunk, and asserts that its chunks give the same on each of `backends`.
    pub(super) fn frame<F: Framer>(
        &self,
        backends: impl IntoIterator<Item = Backend>,
        framer: impl Fn(Backend) -> F,
    ) -> Outcome {
        let whole = self.outcome(framer(Backend::detect()), &[self.body.len()]);
        for item in &whole.items {
            if let Item::Row(row, _) = item {
                assert_row(row);
            }
        }
        for backend in backends {
            assert_eq!(self.outcome(framer(backend), &self.sizes), whole, "in chunks, on {backend:?}");
        }
        whole
    }

    fn outcome(&self, mut framer: impl Framer, sizes: &[usize]) -> Outcome {
        let (mut frames, mut rest) = (Vec::new(), self.body);
        let mut chunks = sizes
            .iter()
            .cycle()
            .map_while(|&size| if rest.is_empty() { None } else { rest.split_off(..size.min(rest.len())) });
        // Each chunk has an allocation of its own, so that AddressSanitizer sees a read past its end.
        let pushed = chunks.try_for_each(|chunk| framer.push(Bytes::copy_from_slice(chunk), &mut frames));
        let error = pushed.and_then(|()| framer.finish(self.ending, &mut frames)).err();

        let mut items = Vec::new();
        for frame in frames {
            let Frame::Records(records) = frame else {
                items.push(Item::Other(frame));
                continue;
            };
            let (block, mut events) = (records.block, records.events.into_iter());
            assert!(block.rows() > 0 && block.rows() == block.iter().count(), "{block:?}");
            items.extend(block.iter().map(|row| Item::Row(block.bytes().slice_ref(row), events.next())));
        }
        // What a fatal error can quote, and where a record is found too long, depend on how much has come.
        let error = error.map(|error| match error.message.contains("max_size.record") {
            true => Error::new(error.kind, Place::default(), error.message),
            false => error.quoting(b""),
        });
        Outcome { items, error, envelope: framer.envelope() }
    }
}

impl Outcome {
    /// The rows, with `None` for each invalid record.
    pub(super) fn rows(&self) -> Vec<Option<Vec<u8>>> {
        let rows = self.items.iter().filter_map(|item| match item {
            Item::Row(row, _) => Some(Some(row.to_vec())),
            Item::Other(Frame::Invalid(_)) => Some(None),
            Item::Other(_) => None,
        });
        rows.collect()
    }
}

/// The row that `value` should become, if it is JSON: trimmed, without line breaks and the indentation after them.
pub(super) fn row_of(value: &[u8]) -> Option<Vec<u8>> {
    let lines = value.trim_ascii().split(|byte| b"\r\n".contains(byte));
    crate::input::is_json(value).then(|| lines.flat_map(<[u8]>::trim_ascii_start).copied().collect())
}
