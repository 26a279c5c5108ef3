//! A body as one string.

use base64::Engine;
use bytes::Bytes;

use crate::json::span;
use crate::{BlockBuilder, Ending, Error, ErrorKind, Frame, Framer, Limits, Place, Records, charset, html};

/// What [`Whole`] makes of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WholeKind {
    /// Its text.
    Text,
    /// The visible text of its HTML.
    HtmlText,
    /// Its bytes in Base64.
    Binary,
}

/// Frames a body as one record, a JSON string. An empty body has none.
#[derive(Debug)]
pub struct Whole {
    kind: WholeKind,
    body: Held,
}

impl Whole {
    /// A framer that holds at most `limits.body` bytes.
    pub fn new(kind: WholeKind, limits: Limits) -> Self {
        Self { kind, body: Held::new(limits) }
    }
}

impl Framer for Whole {
    fn push(&mut self, chunk: Bytes, _: &mut Vec<Frame>) -> Result<(), Error> {
        self.body.push(&chunk)
    }

    fn finish(&mut self, _: Ending, out: &mut Vec<Frame>) -> Result<(), Error> {
        let body = self.body.take();
        if body.is_empty() {
            return Ok(());
        }
        let text = match self.kind {
            WholeKind::Text => charset::decode_whole(&body, None).map_err(|mut error| {
                error.message += "; to keep the bytes as they are, use `format = \"binary\"`";
                error
            })?,
            WholeKind::HtmlText => {
                html::visible_text(&charset::decode_whole(&body, charset::declared(&body, "charset"))?).into()
            }
            WholeKind::Binary => base64::engine::general_purpose::STANDARD.encode(&body).into(),
        };
        let mut record = BlockBuilder::with_capacity(text.len() + 3);
        span::write_string(record.buffer(), &text);
        record.end_row();
        out.push(Frame::Records(Records {
            block: record.finish(),
            end: Place::default().after(&body),
            events: Vec::new(),
        }));
        Ok(())
    }
}

/// A body that is kept until its end.
#[derive(Debug)]
pub(crate) struct Held {
    bytes: Vec<u8>,
    limit: usize,
}

impl Held {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { bytes: Vec::new(), limit: limits.body }
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        if chunk.len() > self.room() {
            let message = format!(
                "this format holds the whole body, which is longer than {} bytes; raise `max_size.body`, or stream it to \
                 a file with `save`",
                self.limit
            );
            return Err(Error::new(ErrorKind::TooLarge, Place::default(), message));
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// How many more bytes it can keep.
    pub(crate) fn room(&self) -> usize {
        self.limit - self.bytes.len()
    }

    /// The bytes, for removing those that need not be kept after all.
    pub(crate) fn bytes(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    pub(crate) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::transcript;

    fn frame(kind: WholeKind, body: &[u8]) -> String {
        transcript(|| Whole::new(kind, Limits { body: 40, ..Limits::default() }), body, Ending::Certain)
    }

    #[test]
    fn a_body_is_one_string() {
        assert_eq!(frame(WholeKind::Text, "\u{feff}é\r\n\"".as_bytes()), r#""é\r\n\"""#);
        assert_eq!(frame(WholeKind::Binary, b"\xff\x00"), r#""/wA=""#);
        assert_eq!(frame(WholeKind::HtmlText, b"<meta charset=latin1><p>caf\xe9"), r#""café""#);
        assert_eq!(frame(WholeKind::Text, b""), "");
    }

    #[test]
    fn refusals_name_their_remedy() {
        assert!(frame(WholeKind::Text, b"caf\xe9").contains("format = \"binary\""));
        assert!(frame(WholeKind::Binary, &[0; 41]).contains("max_size.body"));
    }
}
