//! JSON strings: reading their text.

use std::borrow::Cow;

use super::skip::skip_plain;
use crate::short;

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

/// Appends the [`text`] of the string that `bytes` start with, and returns the length of that string.
#[inline]
pub fn write_text(out: &mut Vec<u8>, bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(rest) = bytes.get(at..) {
        let plain = skip_plain(rest);
        short::append(out, rest, 0..plain);
        at += plain;
        if rest.get(plain) != Some(&b'\\') {
            break;
        }
        let (point, len) = read_escape(&rest[plain..]);
        let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        at += len;
    }
    bytes.len().min(at + 1)
}

fn undo_escapes(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        let (point, len) = read_escape(&rest[at..]);
        match char::from_u32(point) {
            Some(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            None => out.extend([0xed, 0x80 | (point >> 6 & 0x3f) as u8, 0x80 | (point & 0x3f) as u8]),
        }
        rest = rest.get(at + len..).unwrap_or_default();
    }
    out.extend_from_slice(rest);
    out
}

/// The code point of the escape that `bytes` start with, and its length. A surrogate pair counts as one.
#[inline]
fn read_escape(bytes: &[u8]) -> (u32, usize) {
    if let Some(unit) = code_unit(bytes) {
        return match (unit, code_unit(&bytes[6..])) {
            (0xd800..0xdc00, Some(low @ 0xdc00..0xe000)) => {
                (0x10000 + ((unit - 0xd800) << 10) + (low - 0xdc00), 12)
            }
            _ => (unit, 6),
        };
    }
    let byte = match bytes.get(1) {
        Some(b'b') => 8,
        Some(b'f') => 12,
        Some(b'n') => b'\n',
        Some(b'r') => b'\r',
        Some(b't') => b'\t',
        other => other.copied().unwrap_or(b'\\'),
    };
    (byte.into(), 2)
}

/// The value of the `\uXXXX` that `bytes` start with.
fn code_unit(bytes: &[u8]) -> Option<u32> {
    let digits = bytes.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

/// Whether any string in `json` has half a surrogate pair, which [`text`] would replace.
pub fn has_half_pair(json: &[u8]) -> bool {
    let mut end = 0;
    memchr::memmem::find_iter(json, b"\\u").any(|at| {
        let is_escape = || json[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0;
        match code_unit(&json[at..]) {
            Some(unit @ 0xd800..0xe000) if at >= end && is_escape() => {
                end = at + 12;
                unit >= 0xdc00 || !matches!(code_unit(&json[at + 6..]), Some(0xdc00..0xe000))
            }
            _ => false,
        }
    })
}
