//! The `Link` header (RFC 8288), read by the tolerant algorithm of its appendix B.

use crate::header::{eat, take_until, value};

/// One link of a header.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// The target as it was written, which may be relative.
    pub target: String,
    /// The relation types, in lower case.
    pub rels: Vec<String>,
    /// The other parameters, by lower-case name. A `title*` is decoded, and stands as `title`.
    pub params: Vec<(String, String)>,
}

impl Link {
    /// The first parameter called `name`.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }
}

/// The links in the values of all `Link` headers. A malformed one is passed over, and hides no later one.
pub fn parse<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Vec<Link> {
    let mut links = Vec::new();
    for mut rest in values {
        while let Some(open) = memchr::memchr(b'<', rest) {
            rest = &rest[open + 1..];
            let target = take_until(&mut rest, b">");
            if eat(&mut rest, b'>') {
                links.push(link(target, &mut rest));
            }
        }
    }
    links
}

/// The target of the first link with the relation `rel` and no `anchor`, which may make it about something else.
pub fn find<'a>(values: impl IntoIterator<Item = &'a [u8]>, rel: &str) -> Option<String> {
    find_with(values, rel, str::is_empty)
}

/// As [`find`], and also among the links whose `anchor` names this very response, as `is_here` tells.
pub fn find_with<'a>(
    values: impl IntoIterator<Item = &'a [u8]>,
    rel: &str,
    is_here: impl Fn(&str) -> bool,
) -> Option<String> {
    parse(values)
        .into_iter()
        .filter(|link| link.param("anchor").is_none_or(&is_here))
        .find(|link| link.rels.iter().any(|found| found.eq_ignore_ascii_case(rel)))
        .map(|link| link.target)
}

/// Reads the parameters that follow `target`.
fn link(target: &[u8], rest: &mut &[u8]) -> Link {
    let mut link = Link { target: escape_stray_bytes(target.trim_ascii()), ..Link::default() };
    let (mut rels, mut title) = (None, None);
    while eat(rest, b';') {
        let name = String::from_utf8_lossy(take_until(rest, b"=;,<").trim_ascii()).to_ascii_lowercase();
        let value = if eat(rest, b'=') { value(rest, b";,<") } else { Vec::new() };
        let value = String::from_utf8_lossy(&value).into_owned();
        match name.as_str() {
            "" => {}
            "rel" => rels = rels.or(Some(value)),
            "title*" => title = title.or_else(|| decode_extended(&value)),
            _ => link.params.push((name, value)),
        }
    }
    if let Some(title) = title {
        link.params.retain(|(name, _)| name != "title");
        link.params.push(("title".into(), title));
    }
    // Single quotes are not in the grammar, but servers send them, and a missed `next` is missed rows.
    let rels = rels.unwrap_or_default();
    link.rels = rels.trim_matches('\'').split_ascii_whitespace().map(str::to_ascii_lowercase).collect();
    link
}

/// Decodes `charset'language'percent-encoded` (RFC 8187).
fn decode_extended(value: &str) -> Option<String> {
    let (charset, rest) = value.split_once('\'')?;
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(rest.split_once('\'')?.1).collect();
    let encoding = encoding_rs::Encoding::for_label(charset.as_bytes())?;
    encoding.decode_without_bom_handling_and_without_replacement(&bytes).map(Into::into)
}

/// Percent-encodes what is not UTF-8, so that the server gets its own bytes back.
fn escape_stray_bytes(target: &[u8]) -> String {
    let mut text = String::with_capacity(target.len());
    for chunk in target.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().copied().map(percent_encoding::percent_encode_byte));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::{find, find_with};

    #[test]
    fn an_anchored_link_counts_only_if_it_is_about_this_response() {
        let header = &br#"</a>; rel=next; anchor="/there", </b>; rel=next; anchor="/here""#[..];
        assert_eq!(find([header], "next"), None);
        assert_eq!(find_with([header], "next", |anchor| anchor == "/here").as_deref(), Some("/b"));
    }

    #[test]
    fn sloppy_headers_still_give_their_next_link() {
        for header in [
            &b"junk, </a>; rel=prev </b>; rel=next"[..],
            b",, </a>;; rel=prev;, </b> ; rel='next'",
            b"</a>; title=\"\xff\"; rel=prev, < /b >; rel=\"next",
        ] {
            assert_eq!(find([header], "next").as_deref(), Some("/b"), "{}", header.escape_ascii());
        }
        assert_eq!(find([&b"</caf\xe9>; rel=next"[..]], "next").as_deref(), Some("/caf%E9"));
        assert_eq!(find([&b"</a; rel=next"[..]], "next"), None);
    }
}
