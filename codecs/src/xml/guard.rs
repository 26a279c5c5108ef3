//! Limits that must hold before a tree is built. Whether the text is well-formed is left to the parser.

use std::collections::HashMap;

use crate::Limits;

/// The most attributes on an element, and entities in a document. The parser searches both lists linearly.
const MAX_LIST: usize = 1000;
/// How many bytes entities may add to a document, beyond its own length.
const MAX_EXPANSION: usize = 8 << 20;

/// Says whether `text` declares entities, or where and how it passes a limit.
pub(super) fn check(text: &str, limits: &Limits) -> Result<bool, (usize, String)> {
    let bytes = text.as_bytes();
    let mut entities = Vec::new();
    let (mut at, mut depth) = (0, 0usize);
    while let Some(found) = memchr::memchr(b'<', &bytes[at..]) {
        let start = at + found;
        let after = |close: &[u8]| {
            memchr::memmem::find(&bytes[start..], close).map_or(bytes.len(), |end| start + end)
        };
        at = match &bytes[start + 1..] {
            [b'/', ..] => {
                depth = depth.saturating_sub(1);
                start + 2
            }
            [b'?', ..] => after(b"?>"),
            [b'!', b'-', b'-', ..] => after(b"-->"),
            [b'!', b'[', ..] => after(b"]]>"),
            [b'!', ..] => {
                let end = tag_end(bytes, start).0;
                entities.extend(text[start..end].strip_prefix("<!ENTITY"));
                end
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
    if entities.len() > MAX_LIST {
        return Err((0, format!("the XML passes the limit of {MAX_LIST} entities")));
    }
    if !entities.is_empty() && expansion(text, &entities) > text.len() + MAX_EXPANSION {
        return Err((0, "XML entity expansion passes its limit, the document's length plus 8 MiB".into()));
    }
    Ok(!entities.is_empty())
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
