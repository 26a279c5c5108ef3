//! Media types and charsets: what they mean for the text of a body.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use http::HeaderValue;
use percent_encoding::{percent_decode_str, percent_encode_byte};

use super::headers::header_value;
use crate::expr::{Error, Escape};

pub(super) const JSON: &str = "application/json";
pub(super) const NDJSON: &str = "application/x-ndjson";
pub(super) const FORM: &str = "application/x-www-form-urlencoded";
pub(super) const XML: &str = "application/xml";
pub(super) const TEXT: &str = "text/plain";
pub(super) const BINARY: &str = "application/octet-stream";

/// A body's content type, and what follows from it.
#[derive(Clone)]
pub(super) struct Media {
    pub header: Option<HeaderValue>,
    /// How values are escaped in text of this type.
    pub escape: Escape,
    /// Whether it is JSON with a value on each line.
    pub is_lines: bool,
    /// `None` for UTF-8.
    pub charset: Option<Charset>,
}

#[derive(Clone)]
pub(super) struct Charset {
    label: String,
    encoding: &'static Encoding,
}

/// The media type that a shorthand stands for, or any other text itself.
pub(super) fn expand(text: &[u8]) -> &[u8] {
    let shorthands = [
        ("json", JSON),
        ("ndjson", NDJSON),
        ("form", FORM),
        ("xml", XML),
        ("text", TEXT),
        ("binary", BINARY),
    ];
    shorthands.iter().find(|(short, _)| short.as_bytes() == text).map_or(text, |(_, full)| full.as_bytes())
}

impl Media {
    /// From a media type or shorthand, which is empty for none, and the `charset` setting.
    pub fn new(content_type: &str, charset: Option<&str>) -> Result<Self, Error> {
        let mut text = String::from_utf8_lossy(expand(content_type.trim().as_bytes())).into_owned();
        let lower = text.to_ascii_lowercase();
        let (essence, parameters) = lower.split_once(';').unwrap_or((&lower, ""));
        let Some((_, subtype)) = essence.trim().split_once('/').or(text.is_empty().then_some(("", "")))
        else {
            let why =
                "this is neither a media type like text/csv, nor one of json, xml, text, form and binary";
            return Err(Error::new(why).at("content_type"));
        };
        let declared = parameters.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="));
        let declared = declared.map(|label| label.trim_matches('"'));
        match (charset, declared) {
            (Some(label), Some(declared)) if encoding(label)? != encoding(declared)? => {
                return Err(Error::new(format!("`content_type` says {declared}; keep one")).at("charset"));
            }
            (Some(label), None) if !text.is_empty() => text.extend(["; charset=", label]),
            // Without it, many servers read text as Latin-1.
            (None, None) if content_type == "text" => text.push_str("; charset=utf-8"),
            _ => {}
        }
        let charset = charset.or(declared).map(Charset::new).transpose()?;
        let is_lines = ["ndjson", "jsonl", "json-lines"].iter().any(|kind| subtype.contains(kind));
        let escape = match subtype.rsplit('+').next().unwrap_or_default() {
            kind if is_lines || kind.contains("json") || kind == "graphql" => Escape::Json,
            "xml" | "html" => Escape::Xml,
            "x-www-form-urlencoded" => Escape::Query,
            "csv" => Escape::Csv,
            _ => Escape::Text,
        };
        let header = (!text.is_empty()).then(|| header_value(text.as_bytes())).transpose();
        let header = header.map_err(|error| error.at("content_type"))?;
        Ok(Self { header, escape, is_lines, charset: charset.filter(|charset| charset.encoding != UTF_8) })
    }

    /// A body that is in UTF-8, in its own charset.
    pub fn encode(&self, body: Vec<u8>) -> Result<Vec<u8>, Error> {
        let Some(charset) = &self.charset else { return Ok(body) };
        let text = String::from_utf8_lossy(&body);
        if self.escape == Escape::Query { charset.encode_form(&text) } else { charset.encode(&text) }
    }
}

impl Charset {
    fn new(label: &str) -> Result<Self, Error> {
        Ok(Self { label: label.trim().to_ascii_lowercase(), encoding: encoding(label)? })
    }

    fn encode(&self, text: &str) -> Result<Vec<u8>, Error> {
        if self.encoding == UTF_16LE || self.encoding == UTF_16BE {
            let mark = (self.label == "utf-16").then_some(0xfeff);
            let order = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(mark.into_iter().chain(text.encode_utf16()).flat_map(order).collect());
        }
        // Browsers take ASCII and Latin-1 to mean windows-1252, but servers do not.
        let highest = match self.encoding == WINDOWS_1252 && !self.label.contains("1252") {
            true if self.label.contains("ascii") => '\x7f',
            true => '\u{ff}',
            false => char::MAX,
        };
        let exactly = |text: &str| {
            let (bytes, ..) = self.encoding.encode(text);
            let is_same = self.encoding.decode_without_bom_handling(&bytes).0 == text;
            (is_same && text.chars().all(|c| c <= highest)).then(|| bytes.into_owned())
        };
        exactly(text).ok_or_else(|| {
            let lacking =
                text.chars().find(|c| exactly(c.encode_utf8(&mut [0; 4])).is_none()).unwrap_or_default();
            let why =
                format!("the body holds U+{:04X}, which {} lacks; use UTF-8", u32::from(lacking), self.label);
            Error::new(why).at("charset")
        })
    }

    /// In a form, the charset applies beneath the percent-encoding.
    fn encode_form(&self, form: &str) -> Result<Vec<u8>, Error> {
        let mut out = Vec::with_capacity(form.len());
        for piece in form.split_inclusive(['&', '=', '+']) {
            let word = piece.trim_end_matches(['&', '=', '+']);
            for byte in self.encode(&percent_decode_str(word).decode_utf8_lossy())? {
                match byte {
                    b'*' | b'-' | b'.' | b'_' => out.push(byte),
                    _ if byte.is_ascii_alphanumeric() => out.push(byte),
                    _ => out.extend_from_slice(percent_encode_byte(byte).as_bytes()),
                }
            }
            out.extend_from_slice(&piece.as_bytes()[word.len()..]);
        }
        Ok(out)
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, Error> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::new(format!("`{label}` is not a known charset, such as utf-8, iso-8859-1 or shift_jis"))
            .at("charset")
    })
}
