//! The namespaces in scope while a document is read.

use std::ops::Range;

use roxmltree::NS_XML_URI;

use super::chars::{Content, decode};
use crate::short;

const NS_XMLNS_URI: &str = "http://www.w3.org/2000/xmlns/";
/// The most declarations in scope. They are searched linearly.
const MAX_BINDINGS: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Namespaces {
    bindings: Vec<Binding>,
    text: String,
}

#[derive(Debug)]
struct Binding {
    /// The depth of the element that declares it. That of the root element is 1.
    depth: usize,
    /// Empty for the default namespace.
    prefix: Range<usize>,
    uri: Range<usize>,
}

impl Namespaces {
    /// Takes a declaration by the element at `depth`, unless it repeats one or touches what XML reserves.
    pub(super) fn declare(&mut self, depth: usize, prefix: &str, value: &str) -> Option<()> {
        let is_repeat = self.find(prefix).is_some_and(|known| known.depth == depth);
        if is_repeat || matches!(prefix, "xml" | "xmlns") || self.bindings.len() == MAX_BINDINGS {
            return None;
        }
        let start = self.bindings.last().map_or(0, |last| last.uri.end);
        self.text.truncate(start);
        self.text.push_str(prefix);
        decode(value, Content::Attribute, |piece| self.text.push_str(piece))?;
        let uri = start + prefix.len()..self.text.len();
        if matches!(&self.text[uri.clone()], NS_XML_URI | NS_XMLNS_URI)
            || uri.is_empty() && !prefix.is_empty()
        {
            return None;
        }
        self.bindings.push(Binding { depth, prefix: start..uri.start, uri });
        Some(())
    }

    /// Forgets what was declared below `depth`.
    #[inline(always)]
    pub(super) fn leave(&mut self, depth: usize) {
        while self.bindings.pop_if(|last| last.depth > depth).is_some() {}
    }

    /// The namespace that `prefix` stands for.
    pub(super) fn uri(&self, prefix: &str) -> Option<&str> {
        match self.find(prefix) {
            Some(binding) => Some(&self.text[binding.uri.clone()]).filter(|uri| !uri.is_empty()),
            None => (prefix == "xml").then_some(NS_XML_URI),
        }
    }

    /// Whether the innermost element, which is at `depth`, declares any.
    pub(super) fn has_own(&self, depth: usize) -> bool {
        self.bindings.last().is_some_and(|last| last.depth == depth)
    }

    /// The prefixes and namespaces that the element at `depth` inherits, from its parent outwards.
    pub(super) fn inherited(&self, depth: usize) -> impl Iterator<Item = (&str, &str)> {
        let elements = self.bindings.chunk_by(|a, b| a.depth == b.depth).rev();
        elements.flatten().filter(move |binding| binding.depth < depth).filter_map(|binding| {
            let prefix = &self.text[binding.prefix.clone()];
            (self.find(prefix)?.depth == binding.depth).then(|| (prefix, &self.text[binding.uri.clone()]))
        })
    }

    #[inline]
    fn find(&self, prefix: &str) -> Option<&Binding> {
        let text = self.text.as_bytes();
        self.bindings.iter().rfind(|binding| short::equal(&text[binding.prefix.clone()], prefix.as_bytes()))
    }
}
