//! JSON strings: escaping and unescaping.

use std::borrow::Cow;

use super::skip::skip_plain;

/// A string's text, or any other value's JSON. Half a surrogate pair, which is no character, becomes U+FFFD.
pub fn text(value: &[u8]) -> Cow<'_, str> {
    match unescape(value) {
        Cow::Borrowed(bytes) => match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => Cow::Borrowed(text),
            Err(_) => String::from_utf8_lossy(bytes),
        },
        Cow::Owned(bytes) => Cow::Owned(String::from_utf8(bytes).unwrap_or_else(|error| {
            // Such a half is three bytes, of which only the first is 0xED.
            let mut text = String::new();
            for chunk in error.as_bytes().utf8_chunks() {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().starts_with(&[0xed]).then_some(char::REPLACEMENT_CHARACTER));
            }
            text
        })),
    }
}

/// As [`text`], but as bytes, with half a surrogate pair in its three-byte form. They sort by code point.
#[inline]
pub fn unescape(value: &[u8]) -> Cow<'_, [u8]> {
    match value.trim_ascii() {
        [b'"', inner @ .., b'"'] if skip_plain(inner) == inner.len() => Cow::Borrowed(inner),
        [b'"', inner @ .., b'"'] => Cow::Owned(undo_escapes(inner)),
        other => Cow::Borrowed(other),
    }
}

/// Whether `key`, a JSON string with its quotes, spells `name`.
#[inline]
pub fn is_named(key: &[u8], name: &str) -> bool {
    let [_, inner @ .., _] = key else { return false };
    let name = name.as_bytes();
    // An escape is longer than what it stands for, and all before the first escape is literal.
    if inner.len() <= name.len() {
        return inner == name && !name.contains(&b'\\');
    }
    let same = inner.iter().zip(name).take_while(|(a, b)| a == b && **a != b'\\').count();
    inner[same] == b'\\' && undo_escapes(inner) == name
}

fn undo_escapes(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        rest = &rest[at..];
        let mut len = 2;
        if let Some(unit) = code_unit(rest) {
            len = 6;
            let mut point = unit;
            if let (0xd800..0xdc00, Some(low @ 0xdc00..0xe000)) = (unit, code_unit(&rest[6..])) {
                (point, len) = (0x10000 + ((unit - 0xd800) << 10) + (low - 0xdc00), 12);
            }
            match char::from_u32(point) {
                Some(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
                None => out.extend([0xed, 0x80 | (point >> 6 & 0x3f) as u8, 0x80 | (point & 0x3f) as u8]),
            }
        } else {
            out.extend(rest.get(1).map(|&letter| match letter {
                b'b' => 8,
                b'f' => 12,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                other => other,
            }));
        }
        rest = rest.get(len..).unwrap_or_default();
    }
    out.extend_from_slice(rest);
    out
}

/// The value of the `\uXXXX` that `bytes` start with.
fn code_unit(bytes: &[u8]) -> Option<u32> {
    let digits = bytes.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

/// Appends `text` as a JSON string.
#[inline]
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    write_escaped(out, text);
    out.push(b'"');
}

/// Appends `text` as the inside of a JSON string, escaping only what must be.
#[inline]
pub fn write_escaped(out: &mut Vec<u8>, text: &str) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let mut rest = text.as_bytes();
    loop {
        let (plain, special) = rest.split_at(skip_plain(rest));
        out.extend_from_slice(plain);
        let Some((&byte, after)) = special.split_first() else { return };
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            8 => out.extend(b"\\b"),
            12 => out.extend(b"\\f"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            _ => out.extend([
                b'\\',
                b'u',
                b'0',
                b'0',
                HEX[usize::from(byte >> 4)],
                HEX[usize::from(byte & 15)],
            ]),
        }
        rest = after;
    }
}
