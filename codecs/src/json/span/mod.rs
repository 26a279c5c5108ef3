//! Reading and writing JSON values as the bytes that they are.
//!
//! These functions expect valid JSON. On other bytes their answers mean nothing, but they never panic or hang.
//! Where an object repeats a name, the last member wins.

mod compare;
mod skip;
mod string;
#[cfg(test)]
mod tests;
mod write;

use std::fmt::Write;

pub use compare::{compare_numbers, equal, is_number};
pub use string::{has_half_pair, is_named, text, unescape, write_text};
pub(crate) use write::write_undoubled;
pub use write::{write_compact, write_doubled, write_escaped, write_string};

use super::Key;
pub(crate) use skip::{equal_to, skip_pairs, skip_plain, skip_to_break, skip_until};
pub use skip::{skip_space, skip_string, skip_value};

/// The six types of JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool,
    /// A number.
    Number,
    /// A string.
    String,
    /// An array.
    Array,
    /// An object.
    Object,
}

impl Kind {
    /// The type as a message names it: "null", "a number", "an array".
    pub fn noun(self) -> &'static str {
        match self {
            Kind::Null => "null",
            Kind::Bool => "a boolean",
            Kind::Number => "a number",
            Kind::String => "a string",
            Kind::Array => "an array",
            Kind::Object => "an object",
        }
    }
}

/// The type of `value`. No bytes at all count as null.
#[inline]
pub fn kind(value: &[u8]) -> Kind {
    match value.trim_ascii_start().first() {
        Some(b'"') => Kind::String,
        Some(b'{') => Kind::Object,
        Some(b'[') => Kind::Array,
        Some(b't' | b'f') => Kind::Bool,
        Some(b'n') | None => Kind::Null,
        Some(_) => Kind::Number,
    }
}

/// The members of an object, each as its key (with quotes and escapes) and its value. Other values have none.
#[inline]
pub fn members(value: &[u8]) -> Members<'_> {
    Members { rest: value.trim_ascii_start().strip_prefix(b"{").unwrap_or_default() }
}

/// The iterator of [`members`].
#[derive(Clone, Debug)]
pub struct Members<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rest = std::mem::take(&mut self.rest);
        let key = skip_space(rest, 0);
        if rest.get(key) != Some(&b'"') {
            return None;
        }
        let key_end = skip_string(rest, key);
        let start = skip_space(rest, skip_space(rest, key_end) + 1);
        let end = skip_value(rest, start);
        self.rest = after_comma(rest, end);
        Some((rest.get(key..key_end)?, rest.get(start..end)?))
    }
}

/// The elements of an array. Other values have none.
#[inline]
pub fn elements(value: &[u8]) -> Elements<'_> {
    Elements { rest: value.trim_ascii_start().strip_prefix(b"[").unwrap_or_default() }
}

/// The iterator of [`elements`].
#[derive(Clone, Debug)]
pub struct Elements<'a> {
    rest: &'a [u8],
}

impl<'a> Iterator for Elements<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = std::mem::take(&mut self.rest);
        let start = skip_space(rest, 0);
        let end = skip_value(rest, start);
        self.rest = after_comma(rest, end);
        rest.get(start..end).filter(|element| !element.is_empty())
    }
}

/// What follows the comma after the value that ends at `end`: nothing, if the container ends there.
#[inline]
fn after_comma(bytes: &[u8], end: usize) -> &[u8] {
    match bytes.get(skip_space(bytes, end)..) {
        Some([b',', rest @ ..]) => rest,
        _ => &[],
    }
}

/// The member of an object that is called `name`.
pub fn member<'a>(value: &'a [u8], name: &str) -> Option<&'a [u8]> {
    members(value).filter(|(key, _)| is_named(key, name)).last().map(|(_, value)| value)
}

/// The value that `keys` lead to.
pub fn get<'a>(value: &'a [u8], keys: &[Key]) -> Option<&'a [u8]> {
    keys.iter().try_fold(value.trim_ascii(), child)
}

fn child<'a>(value: &'a [u8], key: &Key) -> Option<&'a [u8]> {
    match key {
        Key::Name(name) => member(value, name),
        Key::Index(index) => elements(value).nth(*index),
    }
}

/// Appends `value` on one line: trimmed, and without its line breaks and the indentation after them.
pub fn write_row(out: &mut Vec<u8>, value: &[u8]) {
    let mut rest = value.trim_ascii();
    while let Some(end) = memchr::memchr2(b'\n', b'\r', rest) {
        out.extend_from_slice(&rest[..end]);
        rest = rest[end..].trim_ascii_start();
    }
    out.extend_from_slice(rest);
}

/// Says where `keys` stop leading anywhere in `value`, and what is there instead. It quotes keys, never values.
pub fn describe_missing(value: &[u8], keys: &[Key]) -> String {
    let (mut found, mut depth) = (value, 0);
    while let Some(next) = keys.get(depth).and_then(|key| child(found, key)) {
        (found, depth) = (next, depth + 1);
    }
    let (whole, here) = (path_text(keys), path_text(&keys[..depth]));
    match kind(found) {
        Kind::Object if members(found).next().is_none() => {
            format!("`{whole}` is absent; `{here}` is an empty object")
        }
        Kind::Object => format!("`{whole}` is absent; the keys at `{here}` are: {}", list_keys(found)),
        Kind::Array => match elements(found).count() {
            0 => format!("`{whole}` is absent; `{here}` is an empty array"),
            1 => format!("`{whole}` is absent; `{here}` is an array of 1 element"),
            count => format!("`{whole}` is absent; `{here}` is an array of {count} elements"),
        },
        other => format!("`{whole}` is absent; `{here}` is {}", other.noun()),
    }
}

/// The first keys of an object, for a message: "a, b, c and 12 more".
pub fn list_keys(object: &[u8]) -> String {
    const SHOWN: usize = 40;
    const LONGEST: usize = 256;
    let mut keys = members(object).map(|(key, _)| key);
    let shown: Vec<String> = keys
        .by_ref()
        .take(SHOWN)
        .map(|key| match key.len() {
            // Not shortened: part of a secret would escape masking.
            LONGEST.. => format!("(a key of {} bytes)", key.len() - 2),
            _ => text(key).replace(char::is_control, " "),
        })
        .collect();
    match keys.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Spells `keys` as a JSONPath: `$.data[0]['odd name']`.
pub fn path_text(keys: &[Key]) -> String {
    let mut path = String::from("$");
    for key in keys {
        // Writing to a string cannot fail.
        let _ = match key {
            Key::Index(index) => write!(path, "[{index}]"),
            Key::Name(name) if is_shorthand(name) => write!(path, ".{name}"),
            Key::Name(name) => write!(path, "['{}']", single_quoted(name)),
        };
    }
    path
}

/// Whether JSONPath lets `character` stand in a name after a dot.
pub(crate) fn is_name_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || !character.is_ascii()
}

fn is_shorthand(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_name_char)
}

fn single_quoted(name: &str) -> String {
    let mut escaped = Vec::new();
    write_escaped(&mut escaped, name);
    String::from_utf8_lossy(&escaped).replace("\\\"", "\"").replace('\'', "\\'")
}
