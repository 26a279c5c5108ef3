//! Imported text, in which only an importer can make a placeholder.

use std::fmt;
use std::ops::Range;

use crate::author::draft::{Value, literal};

/// Stands for a placeholder in the outline. It fits in a host, a port, a JSON string and a JSON value.
const FILLER: char = '0';

/// Literal text with holes for references. It displays as a template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text {
    outline: String,
    /// Where each filler is, in order, and its reference.
    holes: Vec<(usize, String)>,
}

impl Text {
    pub(super) fn reference(reference: impl Into<String>) -> Self {
        Self { outline: FILLER.into(), holes: vec![(0, reference.into())] }
    }

    /// Its text, if it has no reference.
    pub fn literal(&self) -> Option<&str> {
        self.holes.is_empty().then_some(&self.outline)
    }

    /// Its text with one character for each reference. Offsets are into this.
    pub(super) fn outline(&self) -> &str {
        &self.outline
    }

    pub(super) fn is_empty(&self) -> bool {
        self.outline.is_empty()
    }

    pub(super) fn references(&self) -> impl Iterator<Item = &str> {
        self.holes.iter().map(|(_, reference)| reference.as_str())
    }

    /// The reference that it starts with.
    pub(super) fn leading(&self) -> Option<&str> {
        self.holes.first().filter(|(at, _)| *at == 0).map(|(_, reference)| reference.as_str())
    }

    /// The reference, if there is one and nothing else.
    pub(super) fn lone(&self) -> Option<&str> {
        self.leading().filter(|_| self.outline.len() == 1)
    }

    pub(super) fn push(&mut self, c: char) {
        self.outline.push(c);
    }

    pub(super) fn push_str(&mut self, text: &str) {
        self.outline.push_str(text);
    }

    pub(super) fn append(&mut self, other: &Self) {
        self.holes
            .extend(other.holes.iter().map(|(at, reference)| (self.outline.len() + at, reference.clone())));
        self.outline.push_str(&other.outline);
    }

    pub(super) fn join<'a>(texts: impl IntoIterator<Item = &'a Self>, separator: &str) -> Self {
        let mut joined = Self::default();
        for (index, text) in texts.into_iter().enumerate() {
            joined.push_str(if index == 0 { "" } else { separator });
            joined.append(text);
        }
        joined
    }

    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        let holes = self.holes[self.holes.partition_point(|(at, _)| *at < range.start)..].iter();
        let holes =
            holes.take_while(|(at, _)| *at < range.end).map(|(at, name)| (at - range.start, name.clone()));
        Self { holes: holes.collect(), outline: self.outline[range.clone()].to_owned() }
    }

    /// What comes before `at`, and the rest.
    pub(super) fn split_at(&self, at: usize) -> (Self, Self) {
        (self.slice(0..at), self.slice(at..self.outline.len()))
    }

    /// The range of `part`, which is a slice of the outline.
    pub(super) fn range_of(&self, part: &[u8]) -> Range<usize> {
        flumen_codecs::short::place(self.outline.as_bytes(), part)
    }

    /// The text of `part`, which is a slice of the outline.
    pub(super) fn part(&self, part: &str) -> Self {
        self.slice(self.range_of(part.as_bytes()))
    }

    pub(super) fn split_once(&self, separator: &str) -> Option<(Self, Self)> {
        self.outline.split_once(separator).map(|(before, after)| (self.part(before), self.part(after)))
    }

    /// What comes before the first `separator`, and what comes after it, if anything.
    pub(super) fn cut(&self, separator: &str) -> (Self, Self) {
        self.split_once(separator).unwrap_or_else(|| (self.clone(), Self::default()))
    }

    pub(super) fn trim(&self) -> Self {
        self.part(self.outline.trim())
    }

    /// With `change` applied to each stretch between references.
    pub(super) fn map_literals(&self, change: impl Fn(&str) -> String) -> Self {
        let (mut changed, mut start) = (Self::default(), 0);
        for (at, reference) in &self.holes {
            changed.push_str(&change(&self.outline[start..*at]));
            changed.append(&Self::reference(reference));
            start = at + 1;
        }
        changed.push_str(&change(&self.outline[start..]));
        changed
    }

    /// With `| raw` on each reference outside JSON's quotes, where its text is pasted in as JSON.
    pub(super) fn raw_outside_quotes(mut self) -> Self {
        let (mut in_string, mut is_escaped, mut start) = (false, false, 0);
        for (at, reference) in &mut self.holes {
            for byte in self.outline[start..*at].bytes() {
                in_string ^= byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
            }
            start = *at;
            reference.push_str(if in_string { "" } else { " | raw" });
        }
        self
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self { outline: text.to_owned(), holes: Vec::new() }
    }
}

impl From<Text> for Value {
    fn from(text: Text) -> Self {
        Self::Text(text.to_string())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut start = 0;
        for (at, reference) in &self.holes {
            write!(f, "{}{{{{ {reference} }}}}", literal(&self.outline[start..*at]))?;
            start = at + 1;
        }
        f.write_str(&literal(&self.outline[start..]))
    }
}
