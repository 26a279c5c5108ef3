//! Keeping a value data, wherever it lands.

mod file;
mod url;

use std::borrow::Cow;
use std::io::Write as _;

use flumen_codecs::json::span::{self, Kind};

pub(crate) use url::scheme_len;

use super::placeholder::Placeholder;
use super::template::{Outcome, Part};
use super::{Error, Scope};

/// The kind of text that a template is, which decides how its values are escaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    /// Plain text: nothing is escaped.
    Text,
    /// A URL, absolute or relative. A value that starts it is taken as it is; any other is one login, host
    /// name, port, path segment or query value, by where it stands.
    Url,
    /// A URL's path from a slash on: a value is one percent-encoded segment.
    Path,
    /// A part of one path segment, such as a matrix value: all of it is percent-encoded.
    Segment,
    /// A query or form that is written out: a value is encoded, and the text around it is not.
    Query,
    /// One value of a query or form: all of it is encoded.
    Parameter,
    /// JSON that is written out: a value is escaped inside quotes, and a JSON value outside them.
    Json,
    /// The inside of a JSON string: all of it is escaped.
    JsonString,
    /// XML or HTML: a value is text, or an attribute's value.
    Xml,
    /// CSV: a value is one cell, or a part of a quoted one.
    Csv,
    /// A file's path. A variable that starts it is taken as it is; any other value stays in one segment.
    FileName,
}

/// What the literal text before a placeholder has left open, in each syntax that has quotes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Quoting {
    json: bool,
    csv: bool,
    cdata: bool,
}

impl Quoting {
    pub fn after(mut self, text: &str) -> Self {
        let mut escaped = false;
        for byte in text.bytes() {
            self.csv ^= byte == b'"';
            self.json ^= byte == b'"' && !escaped;
            escaped = self.json && byte == b'\\' && !escaped;
        }
        let (open, close) = (text.rfind("<![CDATA["), text.rfind("]]>"));
        if open != close {
            self.cdata = open > close;
        }
        self
    }
}

impl Escape {
    /// Appends the text between placeholders.
    #[inline]
    pub(crate) fn write_literal(self, out: &mut Vec<u8>, text: &str) {
        match self {
            Self::Parameter => write_parameter(out, text),
            Self::Segment => url::write_segment(out, text),
            Self::JsonString => span::write_escaped(out, text),
            _ => out.extend_from_slice(text.as_bytes()),
        }
    }
}

pub(super) fn render(
    parts: &[Part],
    scope: &Scope,
    escape: Escape,
    out: &mut Vec<u8>,
) -> Result<Outcome, Error> {
    let start = out.len();
    // Values that are empty or all dots, each with where it starts: alone in a segment, they change the path.
    let mut suspects = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let (placeholder, quoting) = match part {
            Part::Literal(text) => {
                escape.write_literal(out, text);
                continue;
            }
            Part::Value(placeholder, quoting) => (&**placeholder, *quoting),
        };
        if let Some(batch) = scope.batch.filter(|_| placeholder.reference.is_batch()) {
            out.extend_from_slice(batch);
            continue;
        }
        let is_json_value = escape == Escape::Json && !quoting.json;
        let Some(value) = placeholder.value(scope, is_json_value)? else { return Ok(Outcome::Omitted) };
        let at = out.len();
        let is_segment = match escape {
            Escape::Url => url::write(placeholder, &value, start, &parts[index + 1..], out),
            Escape::FileName => file::write(placeholder, &value, index == 0, out),
            _ => {
                placeholder.hide(&value);
                write_value(placeholder.raw, &value, escape, quoting, out).map(|()| escape == Escape::Path)
            }
        };
        if is_segment.map_err(|why| placeholder.refuse(why))? && out[at..].iter().all(|&byte| byte == b'.') {
            suspects.push((at - start, placeholder));
        }
    }
    suspects
        .into_iter()
        .try_for_each(|(at, placeholder)| check_segment(&out[start..], at, placeholder, escape))?;
    Ok(Outcome::Rendered)
}

fn check_segment(path: &[u8], at: usize, placeholder: &Placeholder, escape: Escape) -> Result<(), Error> {
    // Some servers read `..;a=1` as `..`.
    let ends: &[u8] = if escape == Escape::FileName { b"/\\" } else { b"/?#;" };
    let start = path[..at].iter().rposition(|byte| b"/\\".contains(byte)).map_or(0, |slash| slash + 1);
    let why = match path[start..].split(|byte| ends.contains(byte)).next() {
        _ if placeholder.raw => return Ok(()),
        Some(b"") => "is empty",
        Some(b".") => "makes the segment `.`",
        Some(b"..") => "makes the segment `..`",
        _ => return Ok(()),
    };
    Err(placeholder.refuse(format!("{why}, which would name another path; if that is meant, add `| raw`")))
}

#[inline]
fn write_value(
    raw: bool,
    value: &[u8],
    escape: Escape,
    quoting: Quoting,
    out: &mut Vec<u8>,
) -> Result<(), &'static str> {
    match (escape, value) {
        (Escape::Json, _) if !raw && !quoting.json => span::write_compact(out, value),
        (Escape::Json | Escape::JsonString, [b'"', inner @ .., b'"']) if !raw => out.extend_from_slice(inner),
        _ => {
            let text = text_of(value)?;
            match escape {
                // A bare `#` would cut the URL short.
                Escape::Query | Escape::Parameter | Escape::Segment if raw => {
                    out.extend(text.replace('#', "%23").bytes())
                }
                _ if raw => out.extend_from_slice(text.as_bytes()),
                Escape::Path | Escape::Segment => url::write_segment(out, &text),
                Escape::Query | Escape::Parameter => write_parameter(out, &text),
                Escape::Json | Escape::JsonString => span::write_escaped(out, &text),
                Escape::Xml => write_xml(out, &text, quoting.cdata)?,
                Escape::Csv => write_cell(out, &text, quoting.csv),
                Escape::Text | Escape::Url | Escape::FileName => out.extend_from_slice(text.as_bytes()),
            }
        }
    }
    Ok(())
}

/// A value as text: a string unescaped, and anything else as compact JSON. The error completes a sentence.
#[inline]
pub(crate) fn text_of(value: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    let bytes = match span::kind(value) {
        Kind::Null => return Err("holds a null, which has no text"),
        Kind::Array | Kind::Object => {
            let mut compact = Vec::with_capacity(value.len());
            span::write_compact(&mut compact, value);
            compact.into()
        }
        _ => span::unescape(value),
    };
    let text = match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or("holds half a surrogate pair, which only JSON can carry")
}

fn write_parameter(out: &mut Vec<u8>, text: &str) {
    form_urlencoded::byte_serialize(text.as_bytes())
        .for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

/// Tabs and line breaks become character references, since a parser would normalise them in an attribute.
fn write_xml(out: &mut Vec<u8>, text: &str, in_cdata: bool) -> Result<(), &'static str> {
    if in_cdata {
        out.extend_from_slice(b"]]>");
    }
    for c in text.chars() {
        match c {
            '&' => out.extend_from_slice(b"&amp;"),
            '<' => out.extend_from_slice(b"&lt;"),
            '>' => out.extend_from_slice(b"&gt;"),
            '"' => out.extend_from_slice(b"&quot;"),
            '\'' | '\t' | '\n' | '\r' => _ = write!(out, "&#{};", u32::from(c)),
            ..' ' | '\u{fffe}' | '\u{ffff}' => {
                return Err("holds a control character, which XML cannot carry");
            }
            _ => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    if in_cdata {
        out.extend_from_slice(b"<![CDATA[");
    }
    Ok(())
}

fn write_cell(out: &mut Vec<u8>, text: &str, in_quotes: bool) {
    let quote = (!in_quotes && text.contains([',', ';', '\t', '"', '\r', '\n'])).then_some(b'"');
    out.extend(quote);
    out.extend_from_slice(text.replace('"', "\"\"").as_bytes());
    out.extend(quote);
}
