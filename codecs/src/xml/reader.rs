//! Reading well-formed XML a token at a time, with no tree.
//!
//! The reader finds no errors. It stops before whatever it cannot vouch for: a token that has not all arrived, a
//! fault, a limit, or a rarity such as an entity. The caller tries again with more text, or leaves the rest to the
//! tree. So all that it passes is well-formed, and each error has one source.

use std::ops::Range;

use xpath_eval::QName;

use super::chars::{Content, find, name_end, reference};
use super::guard::{MAX_LIST, bare_doctype_end};
use super::namespaces::Namespaces;
use super::{LEADING, node};
use crate::json::span::skip_space;
use crate::short;

pub(super) enum Token {
    /// A start tag. If it is that of an empty element, an `End` of no bytes follows.
    Start,
    End,
    Characters(Content, Range<usize>),
    /// A comment, a processing instruction, or what stands around the root element.
    Other,
}

/// Each call takes the text, which must be a [`legal_start`](super::chars::legal_start).
#[derive(Debug, Default)]
pub(super) struct Reader {
    /// Where the next token starts.
    pub(super) at: usize,
    pub(super) namespaces: Namespaces,
    max_depth: usize,
    stage: Stage,
    /// The names of the open elements, and where each starts among them.
    names: Vec<u8>,
    open: Vec<usize>,
    /// The name and the attributes in the latest start tag.
    tag: Name,
    attributes: Vec<(Name, Range<usize>)>,
    /// Whether that tag has yet to give its `End`.
    is_empty: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    BeforeDeclaration,
    BeforeDoctype,
    BeforeRoot,
    AfterRootStart,
}

/// Where a name lies in the text.
#[derive(Clone, Copy, Debug, Default)]
struct Name {
    start: usize,
    /// Where it goes on after its prefix and colon.
    local: usize,
    end: usize,
}

impl Name {
    /// The name at `start`. Something follows it.
    #[inline(always)]
    fn read(text: &str, start: usize) -> Option<Self> {
        let end = name_end(text, start)?;
        Some(match text.as_bytes().get(end)? {
            b':' => Self { start, local: end + 1, end: name_end(text, end + 1)? },
            _ => Self { start, local: start, end },
        })
    }

    fn prefix(self, text: &str) -> &str {
        &text[self.start..self.start.max(self.local - 1)]
    }

    #[inline(always)]
    fn local(self, text: &str) -> &[u8] {
        &text.as_bytes()[self.local..self.end]
    }
}

impl Reader {
    /// Makes ready for a document that nests at most `max_depth` deep.
    pub(super) fn restart(&mut self, max_depth: usize) {
        self.rewind(0, 0);
        (self.max_depth, self.stage) = (max_depth, Stage::BeforeDeclaration);
    }

    /// Goes back to the start tag at `at`, around which `depth` elements are open.
    pub(super) fn rewind(&mut self, at: usize, depth: usize) {
        while self.depth() > depth {
            self.close();
        }
        if depth == 0 {
            self.stage = Stage::BeforeRoot;
        }
        (self.at, self.is_empty) = (at, false);
    }

    /// How many elements are open.
    #[inline(always)]
    pub(super) fn depth(&self) -> usize {
        self.open.len()
    }

    /// Whether the root element has ended.
    pub(super) fn is_complete(&self) -> bool {
        self.stage == Stage::AfterRootStart && self.open.is_empty()
    }

    /// Where the name ends in the latest start tag.
    pub(super) fn name_end(&self) -> usize {
        self.tag.end
    }

    /// Whether the element that has just started has `name`.
    #[inline(always)]
    pub(super) fn is_named(&self, text: &str, name: &QName) -> bool {
        short::equal(self.tag.local(text), name.local.as_bytes())
            && self.is_meant(name, self.namespaces.uri(self.tag.prefix(text)), true)
    }

    /// The value of that element's attribute, as it is written.
    pub(super) fn attribute<'a>(&self, text: &'a str, name: &QName) -> Option<&'a str> {
        let (_, value) = self.attributes.iter().find(|(own, _)| {
            short::equal(own.local(text), name.local.as_bytes())
                && self.is_meant(name, self.attribute_uri(text, *own), false)
        })?;
        text.get(value.clone())
    }

    fn is_meant(&self, name: &QName, uri: Option<&str>, is_element: bool) -> bool {
        node::is_meant(name.prefix.as_deref(), uri, is_element, |prefix| self.namespaces.uri(prefix))
    }

    fn attribute_uri(&self, text: &str, name: Name) -> Option<&str> {
        if name.local == name.start { None } else { self.namespaces.uri(name.prefix(text)) }
    }

    /// Passes the rest of the element that has just started, unless one in it has the name `barred`.
    pub(super) fn skip_element(&mut self, text: &str, barred: Option<&QName>) -> Option<()> {
        let depth = self.depth();
        loop {
            match self.next(text)? {
                Token::End if self.depth() < depth => return Some(()),
                Token::Start if barred.is_some_and(|name| self.is_named(text, name)) => return None,
                _ => {}
            }
        }
    }

    /// Passes the next token. Without one, the reader stays as it is.
    #[inline(always)]
    pub(super) fn next(&mut self, text: &str) -> Option<Token> {
        if self.is_empty {
            self.is_empty = false;
            self.close();
            return Some(Token::End);
        }
        let at = self.at;
        let (token, end) = match text.as_bytes().get(at..)? {
            [b'<', b'/', ..] => (Token::End, self.end_tag(text, at + 2)?),
            [b'<', b'!' | b'?', ..] => self.special(text, at)?,
            [b'<', ..] => (Token::Start, self.start_tag(text, at + 1)?),
            _ if self.open.is_empty() => (Token::Other, self.outer_space(text, at)?),
            _ => {
                let end = text_end(text, at)?;
                (Token::Characters(Content::Text, at..end), end)
            }
        };
        self.at = end;
        Some(token)
    }

    #[inline(always)]
    fn start_tag(&mut self, text: &str, at: usize) -> Option<usize> {
        let (bytes, depth) = (text.as_bytes(), self.depth());
        if depth >= self.max_depth || depth == 0 && self.stage == Stage::AfterRootStart {
            return None;
        }
        let name = Name::read(text, at)?;
        self.tag = name;
        self.attributes.clear();
        let end = if name.local == at && bytes.get(name.end) == Some(&b'>') {
            name.end + 1
        } else {
            let Some(end) = self.rest_of_tag(text) else {
                self.namespaces.leave(depth);
                return None;
            };
            end
        };
        self.stage = Stage::AfterRootStart;
        self.open.push(self.names.len());
        short::append(&mut self.names, bytes, at..name.end);
        Some(end)
    }

    /// Reads a start tag after its name, and checks its prefixes.
    #[inline(never)]
    fn rest_of_tag(&mut self, text: &str) -> Option<usize> {
        let (bytes, mut at) = (text.as_bytes(), self.tag.end);
        for _ in 0..=MAX_LIST {
            let start = skip_space(bytes, at);
            if let [b'>', ..] | [b'/', b'>', ..] = bytes[start..] {
                self.has_sound_names(text).then_some(())?;
                self.is_empty = bytes[start] == b'/';
                return Some(start + 1 + usize::from(self.is_empty));
            }
            let name = Name::read(text, start).filter(|_| start > at)?;
            let value = quoted_value(text, name.end)?;
            at = value.end + 1;
            let prefix = match (name.prefix(text), name.local(text)) {
                ("xmlns", _) => &text[name.local..name.end],
                (prefix, b"xmlns") if prefix.is_empty() => prefix,
                (_, b"xmlns") => return None,
                _ => {
                    self.attributes.push((name, value));
                    continue;
                }
            };
            self.namespaces.declare(self.depth() + 1, prefix, &text[value])?;
        }
        None
    }

    /// Whether each prefix in the latest start tag is declared, and no attribute comes twice.
    fn has_sound_names(&self, text: &str) -> bool {
        let is_declared =
            |name: Name| name.local == name.start || self.namespaces.uri(name.prefix(text)).is_some();
        let is_same = |a: Name, b: Name| {
            short::equal(a.local(text), b.local(text))
                && self.attribute_uri(text, a) == self.attribute_uri(text, b)
        };
        is_declared(self.tag)
            && self.tag.prefix(text) != "xml"
            && self.attributes.iter().enumerate().all(|(index, &(name, _))| {
                is_declared(name) && !self.attributes[..index].iter().any(|&(other, _)| is_same(name, other))
            })
    }

    #[inline(always)]
    fn end_tag(&mut self, text: &str, at: usize) -> Option<usize> {
        let (bytes, name) = (text.as_bytes(), &self.names[*self.open.last()?..]);
        let end = skip_space(bytes, at + name.len());
        if bytes.get(end) != Some(&b'>') || !short::equal(&bytes[at..at + name.len()], name) {
            return None;
        }
        self.close();
        Some(end + 1)
    }

    #[inline(always)]
    fn close(&mut self) {
        self.names.truncate(self.open.pop().unwrap_or(0));
        self.namespaces.leave(self.open.len());
    }

    /// Reads a comment, a CDATA section, a processing instruction, the declaration or a DOCTYPE.
    #[inline(never)]
    fn special(&mut self, text: &str, at: usize) -> Option<(Token, usize)> {
        let rest = text.get(at..)?;
        let until = |from: usize, close: &str| {
            Some(at + from + memchr::memmem::find(&rest.as_bytes()[from..], close.as_bytes())?)
        };
        let is_sound = |&end: &usize| is_prolog(&text[at..end]);
        let end = if rest.starts_with("<![CDATA[") && !self.open.is_empty() {
            let end = until(9, "]]>")?;
            return Some((Token::Characters(Content::Cdata, at + 9..end), end + 3));
        } else if rest.starts_with("<!--") {
            until(4, "--").filter(|&end| text[end..].starts_with("-->"))? + 3
        } else if rest.starts_with("<?xml ") && self.stage == Stage::BeforeDeclaration {
            Some(until(2, "?>")? + 2).filter(is_sound)?
        } else if rest.starts_with("<?") && !rest[2..name_end(rest, 2)?].eq_ignore_ascii_case("xml") {
            until(2, "?>")? + 2
        } else if self.stage <= Stage::BeforeDoctype {
            let end = bare_doctype_end(text.as_bytes(), at).filter(is_sound)?;
            self.stage = Stage::BeforeRoot;
            end
        } else {
            return None;
        };
        self.stage = self.stage.max(Stage::BeforeDoctype);
        Some((Token::Other, end))
    }

    #[inline(never)]
    fn outer_space(&self, text: &str, at: usize) -> Option<usize> {
        let end = match self.stage {
            Stage::BeforeDeclaration => text.len() - text.get(at..)?.trim_start_matches(LEADING).len(),
            _ => skip_space(text.as_bytes(), at),
        };
        (end > at).then_some(end)
    }
}

/// Whether the tree takes `markup` before a root element.
fn is_prolog(markup: &str) -> bool {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    roxmltree::Document::parse_with_options(&format!("{markup}<a/>"), options).is_ok()
}

/// Where the tag starts that ends the text at `start`.
#[inline(always)]
fn text_end(text: &str, start: usize) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), start);
    loop {
        at = find(text, at, *b"<&>");
        at = match bytes.get(at)? {
            b'<' => return Some(at),
            b'&' => reference(text, at)?.1,
            _ if bytes[start..at].ends_with(b"]]") => return None,
            _ => at + 1,
        };
    }
}

/// What stands between the quotes of the `="…"` at `at`.
fn quoted_value(text: &str, at: usize) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let equals = skip_space(bytes, at);
    let open = skip_space(bytes, equals + 1);
    let (Some(b'='), Some(&quote @ (b'"' | b'\''))) = (bytes.get(equals), bytes.get(open)) else {
        return None;
    };
    let mut at = open + 1;
    loop {
        at = find(text, at, [quote, b'<', b'&']);
        at = match bytes.get(at)? {
            b'<' => return None,
            b'&' => reference(text, at)?.1,
            _ => return Some(open + 1..at),
        };
    }
}
