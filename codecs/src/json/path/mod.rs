//! JSONPath (RFC 9535), evaluated on the bytes of a document.

mod eval;
mod filter;
mod parse;
mod pattern;
#[cfg(test)]
mod tests;
mod walk;

use std::fmt;
use std::sync::Arc;

use super::{Key, span};
use eval::Evaluator;
use filter::Test;
use parse::Parser;

/// A parsed JSONPath query. Clones share it.
///
/// One thing is stricter than the RFC: a pattern written into `match()` or `search()` that is not an I-Regexp
/// is a syntax error, where the RFC has it quietly match nothing.
#[derive(Clone, Debug)]
pub struct Path(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    text: String,
    segments: Vec<Segment>,
    /// The queries from `$` within filters, inner ones first. Each is evaluated at most once per document.
    rooted: Vec<Vec<Segment>>,
    /// The leading segments that are one name or one non-negative index.
    keys: Vec<Key>,
}

/// Why a JSONPath or XPath does not parse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct PathError {
    /// How many bytes of the path lie before the fault.
    pub offset: usize,
    /// What is wrong and, where that is known, what to write instead.
    pub message: String,
}

#[derive(Debug)]
struct Segment {
    /// Where it starts in the path's text.
    offset: usize,
    /// Whether the selectors apply to all descendants too: `..`.
    deep: bool,
    selectors: Vec<Selector>,
}

#[derive(Debug)]
enum Selector {
    Name(String),
    Index(i64),
    Wildcard,
    Slice { start: Option<i64>, end: Option<i64>, step: i64 },
    Filter(Test),
}

impl Path {
    /// Parses all of `text`.
    pub fn parse(text: &str) -> Result<Path, PathError> {
        let mut parser = Parser::new(text);
        let path = parser.path()?;
        parser.end()?;
        Ok(path)
    }

    /// Parses the path that `text` starts with, and says how many bytes it takes up.
    pub fn parse_prefix(text: &str) -> Result<(Path, usize), PathError> {
        let path = Parser::new(text).path()?;
        let len = path.0.text.len();
        Ok((path, len))
    }

    fn new(text: &str, segments: Vec<Segment>, rooted: Vec<Vec<Segment>>) -> Self {
        let keys = segments.iter().map_while(Segment::key).collect();
        Self(Arc::new(Parsed { text: text.to_owned(), segments, rooted, keys }))
    }

    /// Whether the path can match at most one value in any document.
    pub fn is_singular(&self) -> bool {
        is_singular(&self.0.segments)
    }

    /// The path's steps, if it has only names and non-negative indexes.
    pub fn keys(&self) -> Option<&[Key]> {
        (self.0.keys.len() == self.0.segments.len()).then_some(self.leading_keys())
    }

    /// The names and non-negative indexes that the path starts with. Every match lies at or under them.
    pub fn leading_keys(&self) -> &[Key] {
        &self.0.keys
    }

    /// Whether the path is just `$[*]`.
    pub fn is_wildcard(&self) -> bool {
        matches!(self.0.segments.as_slice(), [segment] if matches!(segment.only(), Some(Selector::Wildcard)))
    }

    /// Whether its last step is a filter or a slice, and so may pass over elements of a list.
    pub fn thins_list(&self) -> bool {
        let last = self.0.segments.last().and_then(Segment::only);
        matches!(last, Some(Selector::Filter(_) | Selector::Slice { .. }))
    }

    /// Whether it names one value, or at most one for each element of one list, as `$.a[*].b` does.
    pub fn follows_one_list(&self) -> bool {
        let mut plural = self.0.segments.iter().filter(|segment| !is_singular(std::slice::from_ref(segment)));
        plural.next().is_none_or(|segment| matches!(segment.only(), Some(Selector::Wildcard)))
            && plural.next().is_none()
    }

    /// Splits a path that looks at one child at a time, so that an array can be read in slices: `$.a.b[*].c`
    /// gives the keys `a` and `b`, and `$[*].c`.
    pub fn streamable(&self) -> Option<(Vec<Key>, Path)> {
        let Parsed { text, segments, rooted, keys } = &*self.0;
        let next = segments.get(keys.len())?;
        if !rooted.is_empty() || !matches!(next.only()?, Selector::Wildcard | Selector::Filter(_)) {
            return None;
        }
        Some((keys.clone(), Path::parse(&format!("${}", &text[next.offset..])).ok()?))
    }

    /// Appends every match in `value` to `out`.
    pub fn select<'a>(&self, value: &'a [u8], out: &mut Vec<&'a [u8]>) {
        self.select_after(0, value, value, &mut |found| out.push(found));
    }

    /// Calls `found` with every match in `value`, given what its [`leading_keys`](Self::leading_keys) find there.
    pub fn select_under<'a>(&self, value: &'a [u8], under: &'a [u8], mut found: impl FnMut(&'a [u8])) {
        self.select_after(self.0.keys.len(), value, under, &mut found);
    }

    fn select_after<'a>(
        &self,
        taken: usize,
        root: &'a [u8],
        start: &'a [u8],
        found: &mut dyn FnMut(&'a [u8]),
    ) {
        let start = start.trim_ascii();
        if !start.is_empty() {
            Evaluator::new(root.trim_ascii(), &self.0.rooted).select(&self.0.segments[taken..], start, found);
        }
    }

    /// The first match in `value`.
    pub fn first<'a>(&self, value: &'a [u8]) -> Option<&'a [u8]> {
        if let Some(keys) = self.keys() {
            return span::get(value, keys).filter(|found| !found.is_empty());
        }
        let mut found = Vec::new();
        self.select(value, &mut found);
        found.first().copied()
    }

    /// Whether the result could depend on what is inside the value at `keys`. In doubt, it could.
    pub fn reaches_into(&self, keys: &[Key]) -> bool {
        self.0.rooted.iter().chain([&self.0.segments]).any(|segments| {
            for (segment, key) in segments.iter().zip(keys) {
                let filters =
                    segment.selectors.iter().any(|selector| matches!(selector, Selector::Filter(_)));
                if segment.deep || filters {
                    return true;
                }
                if !segment.selectors.iter().any(|selector| selector.may_select(key)) {
                    return false;
                }
            }
            true
        })
    }
}

impl fmt::Display for Path {
    /// The path as it was written.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl PartialEq for Path {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl Eq for Path {}

fn is_singular(segments: &[Segment]) -> bool {
    segments.iter().all(|segment| matches!(segment.only(), Some(Selector::Name(_) | Selector::Index(_))))
}

impl Segment {
    /// The selector of a segment that applies just one, to children alone.
    fn only(&self) -> Option<&Selector> {
        match self.selectors.as_slice() {
            [selector] if !self.deep => Some(selector),
            _ => None,
        }
    }

    fn key(&self) -> Option<Key> {
        match self.only()? {
            Selector::Name(name) => Some(Key::Name(name.clone())),
            Selector::Index(index) => usize::try_from(*index).ok().map(Key::Index),
            _ => None,
        }
    }
}

impl Selector {
    fn may_select(&self, key: &Key) -> bool {
        match (self, key) {
            (Selector::Name(name), Key::Name(other)) => name == other,
            (Selector::Index(index), Key::Index(other)) => {
                usize::try_from(*index).ok().is_none_or(|index| index == *other)
            }
            (Selector::Name(_), Key::Index(_))
            | (Selector::Index(_) | Selector::Slice { .. }, Key::Name(_)) => false,
            _ => true,
        }
    }
}
