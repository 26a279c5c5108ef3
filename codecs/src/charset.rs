//! Turning other character encodings into UTF-8. Nothing is ever replaced by U+FFFD.

use std::borrow::Cow;

use bytes::Bytes;
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use crate::{Error, ErrorKind, Place};

/// Decodes one body. A byte order mark overrides the label, as in browsers, and is removed.
pub struct Transcoder {
    decoder: Decoder,
    place: Place,
}

impl Transcoder {
    /// A transcoder for a WHATWG label such as `windows-1252` or `Shift_JIS`; `None` if the label is unknown.
    pub fn new(label: &str) -> Option<Self> {
        let label = label.trim().trim_matches(['"', '\'']).to_ascii_lowercase();
        // Spellings that Python and Java users know, and WHATWG does not list.
        let label = match label.as_str() {
            "latin-1" | "latin_1" => "latin1",
            "utf16" => "utf-16",
            "utf-8-sig" => "utf-8",
            "cp932" => "shift_jis",
            other => other,
        };
        Encoding::for_label_no_replacement(label.as_bytes()).map(Self::of)
    }

    fn of(encoding: &'static Encoding) -> Self {
        Self { decoder: encoding.new_decoder(), place: Place::default() }
    }

    /// Whether the label means UTF-8, which every framer checks for itself with no copy.
    pub fn is_utf8(&self) -> bool {
        self.decoder.encoding() == UTF_8
    }

    /// Decodes the next chunk. `last` marks the end of the body, after which the transcoder is spent.
    pub fn push(&mut self, chunk: Bytes, last: bool) -> Result<Bytes, Error> {
        self.decode(&chunk, last).map(Bytes::from)
    }

    fn decode(&mut self, mut rest: &[u8], last: bool) -> Result<String, Error> {
        let mut text = String::new();
        let result = loop {
            text.reserve(rest.len() + rest.len() / 4 + 16);
            let (result, read) = self.decoder.decode_to_string_without_replacement(rest, &mut text, last);
            rest = &rest[read..];
            self.place.byte += read as u64;
            if result != DecoderResult::OutputFull {
                break result;
            }
        };
        self.place.line += memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64;
        let DecoderResult::Malformed(bad, after) = result else { return Ok(text) };
        self.place.byte = self.place.byte.saturating_sub(u64::from(bad + after));
        let message = format!("these bytes are not valid {}", self.decoder.encoding().name());
        Err(Error::new(ErrorKind::Invalid, self.place, message))
    }
}

/// What to tell the user if text that begins with `start` is UTF-16, which takes up to four bytes to see.
pub fn utf16_advice(start: &[u8]) -> Option<&'static str> {
    match start {
        [0xff, 0xfe, ..] | [1..=0xff, 0, 1..=0xff, 0, ..] => {
            Some("this text is UTF-16; read it with `encoding = \"utf-16le\"`")
        }
        [0xfe, 0xff, ..] | [0, 1..=0xff, 0, 1..=0xff, ..] => {
            Some("this text is UTF-16; read it with `encoding = \"utf-16be\"`")
        }
        _ => None,
    }
}

/// A whole body as text, without its byte order mark.
///
/// A body that is UTF-8 is taken as such, since it may have been transcoded already. Any other is decoded by its
/// byte order mark, or else as it has [`declared`].
pub(crate) fn decode_whole(body: &[u8], declared: Option<Transcoder>) -> Result<Cow<'_, str>, Error> {
    if let Ok(text) = simdutf8::basic::from_utf8(body) {
        return Ok(text.strip_prefix('\u{feff}').unwrap_or(text).into());
    }
    declared.unwrap_or_else(|| Transcoder::of(UTF_8)).decode(body, true).map(Cow::Owned)
}

/// Within how many bytes a body declares its encoding.
pub(crate) const DECLARATION_SPAN: usize = 1024;

/// The transcoder for the label after `keyword` near the start of `body`.
pub(crate) fn declared(body: &[u8], keyword: &str) -> Option<Transcoder> {
    let start = String::from_utf8_lossy(&body[..body.len().min(DECLARATION_SPAN)]).to_ascii_lowercase();
    let value = start.split_once(keyword)?.1.trim_start_matches([' ', '=', '"', '\'']);
    Transcoder::new(value.split([' ', '"', '\'', ';', '/', '>']).next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytewise(label: &str, bytes: &'static [u8]) -> Result<String, Error> {
        let mut transcoder = Transcoder::new(label).unwrap();
        let mut text = String::new();
        for byte in bytes.chunks(1) {
            text += &transcoder.decode(byte, false)?;
        }
        Ok(text + &transcoder.decode(b"", true)?)
    }

    #[test]
    fn decodes_at_any_cut() {
        assert_eq!(bytewise("\"ISO-8859-1\"", b"caf\xe9 \x80").unwrap(), "café €");
        assert_eq!(bytewise("shift_jis", b"\x93\xfa\x96\x7b").unwrap(), "日本");
        assert_eq!(bytewise("utf-16", b"\xfe\xff\xd8\x3d\xde\x00").unwrap(), "😀");
        assert_eq!(
            decode_whole(&[0x80; 999], declared(b"encoding='cp1252'", "encoding"))
                .unwrap()
                .matches('€')
                .count(),
            999
        );
    }

    #[test]
    fn malformed_input_is_an_error_with_its_place() {
        assert_eq!(bytewise("utf-8", b"a\nb\xff").unwrap_err().place, Place { byte: 3, line: 1 });
        assert!(bytewise("shift_jis", b"\x93").unwrap_err().message.contains("Shift_JIS"));
        assert!(Transcoder::new("klingon").is_none());
    }
}
