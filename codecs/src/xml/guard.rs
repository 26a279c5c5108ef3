//! Limits that must hold before a tree is built. Whether the text is well-formed is left to the parser.

use std::collections::HashMap;

use crate::Limits;

/// The most attributes on an element, and entities in a document. The parser searches both lists linearly.
pub(super) const MAX_LIST: usize = 1000;
/// How many bytes entities may add to a document, beyond its own length.
const MAX_EXPANSION: usize = 8 << 20;

/// Says whether `text` declares entities, or where and how it passes a limit.
pub(super) fn check(text: &str, limits: &Limits) -> Result<bool, (usize, String)> {
    let bytes = text.as_bytes();
    let (mut at, mut depth, mut may_declare) = (0, 0usize, false);
    while let Some(found) = memchr::memchr(b'<', &bytes[at..]) {
        let start = at + found;
        let after = |open: &str, close: &str| {
            let inside = start + open.len();
            memchr::memmem::find(&bytes[inside..], close.as_bytes()).map_or(bytes.len(), |len| inside + len)
        };
        at = match &bytes[start + 1..] {
            [b'/', ..] => {
                depth = depth.saturating_sub(1);
                start + 2
            }
            [b'?', ..] => after("<?", "?>"),
            [b'!', b'-', b'-', ..] => after("<!--", "-->"),
            [b'!', b'[', ..] => after("<![", "]]>"),
            [b'!', ..] => {
                let bare_end = bare_doctype_end(bytes, start);
                may_declare |= bare_end.is_none();
                bare_end.unwrap_or_else(|| tag_end(bytes, start).0)
            }
            _ => {
                let (end, attributes) = tag_end(bytes, start);
                if depth >= limits.depth {
                    return Err((
                        start,
                        format!("the XML nests over {} deep; raise `max_size.depth`", limits.depth),
                    ));
                }
                if attributes > MAX_LIST {
                    return Err((start, format!("this element passes the limit of {MAX_LIST} attributes")));
                }
                depth += usize::from(bytes[end - 1] != b'/');
                end
            }
        };
    }
    if may_declare { check_entities(text).map_err(|why| (0, why)) } else { Ok(false) }
}

/// The index after the DOCTYPE at `start`, if there is one with no declarations inside it.
pub(super) fn bare_doctype_end(bytes: &[u8], start: usize) -> Option<usize> {
    let end = bytes[start..].starts_with(b"<!DOCTYPE").then(|| tag_end(bytes, start).0)?;
    (bytes.get(end) == Some(&b'>')).then_some(end + 1)
}

/// Counts all that looks like a declaration, in a comment too, so that none can hide from this check.
fn check_entities(text: &str) -> Result<bool, String> {
    let too_much = || "XML entity expansion passes its limit, the document's length plus 8 MiB".to_owned();
    let (mut declarations, mut len) = (Vec::new(), 0);
    for (start, keyword) in text.match_indices("<!ENTITY") {
        let end = tag_end(text.as_bytes(), start).0;
        declarations.push(&text[start + keyword.len()..end]);
        len += end - start;
        if declarations.len() > MAX_LIST {
            return Err(format!("the XML passes the limit of {MAX_LIST} entities"));
        }
        if len > text.len() + MAX_EXPANSION {
            return Err(too_much());
        }
    }
    if !declarations.is_empty() && expansion(text, &declarations) > text.len() + MAX_EXPANSION {
        return Err(too_much());
    }
    Ok(!declarations.is_empty())
}

/// Where the tag or declaration at `start` ends or its inner declarations begin, and how many quoted values it has.
fn tag_end(bytes: &[u8], start: usize) -> (usize, usize) {
    let (mut at, mut values) = (start + 1, 0);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'>' | b'[' => return (at, values),
            b'"' | b'\'' => {
                values += 1;
                at += memchr::memchr(byte, &bytes[at + 1..]).map_or(bytes.len(), |len| len + 2);
            }
            _ => at += 1,
        }
    }
    (bytes.len(), values)
}

/// An upper bound on the bytes that the references in `text` stand for.
fn expansion(text: &str, declarations: &[&str]) -> usize {
    let referenced = |text: &str, sizes: &HashMap<&str, usize>| {
        let size = |after: &str| sizes.get(after.split_once(';')?.0).copied();
        text.split('&').skip(1).filter_map(size).fold(0, usize::saturating_add)
    };
    let mut sizes = HashMap::new();
    // The parser follows references ten deep.
    for _ in 0..=10 {
        for declaration in declarations {
            let size = referenced(declaration, &sizes).saturating_add(declaration.len());
            let name = declaration.split_ascii_whitespace().find(|&word| word != "%").unwrap_or_default();
            let known = sizes.entry(name).or_default();
            *known = size.max(*known);
        }
    }
    referenced(text, &sizes)
}
