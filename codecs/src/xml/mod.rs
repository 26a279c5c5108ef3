//! XML documents, and XPath 1.0 on them.
//!
//! A job has nowhere to declare namespaces, so a name in a path is read as the document would read it: a prefix
//! means what it means at that node, and an element's name without one is in the default namespace there.
//! Nothing outside the document is ever loaded.
//!
//! A [`Document`] is a tree, on which any path can be evaluated. [`Splitter::streaming`] and [`Picker`] follow paths
//! of plain names without one, and leave to it all that is unusual or wrong.

mod absence;
mod chars;
mod guard;
mod markup;
mod namespaces;
mod node;
mod path;
mod picker;
mod reader;
mod route;
mod splitter;
mod stream;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use path::XPath;
pub use picker::{Picked, Picker};
pub use splitter::Splitter;
use xpath_eval::{Node as _, Value};

use crate::json::span;
use crate::{BlockBuilder, Error, ErrorKind, Limits, Place, charset};
use node::Node;

/// About what a node takes up in the densest real documents. It turns `max_size.body` into a count of nodes.
const BYTES_PER_NODE: usize = 16;
/// What is passed over before the declaration. XML forbids that, but servers often put an empty line there.
const LEADING: [char; 5] = ['\u{feff}', ' ', '\t', '\r', '\n'];

/// A body as text: UTF-8 if it is that, and otherwise in the encoding that it declares.
pub fn decode(body: &[u8]) -> Result<Cow<'_, str>, Error> {
    charset::decode_whole(body, declared_encoding(body))
}

/// The encoding that the XML declaration names. That comes first, and holds no other `>`.
fn declared_encoding(body: &[u8]) -> Option<charset::Transcoder> {
    let start = &body[..body.len().min(charset::DECLARATION_SPAN)];
    let markup = &start[memchr::memchr(b'<', start)?..];
    charset::declared(markup.strip_prefix(b"<?xml")?.split(|&byte| byte == b'>').next()?, "encoding")
}

/// A parsed document, which borrows its text.
#[derive(Debug)]
pub struct Document<'a> {
    tree: roxmltree::Document<'a>,
    has_entities: bool,
}

impl<'a> Document<'a> {
    /// Parses a well-formed document within `limits`.
    pub fn parse(text: &'a str, limits: &Limits) -> Result<Self, Error> {
        let trimmed = text.trim_start_matches(LEADING);
        let fault = |kind, at: usize, message| {
            Error::new(
                kind,
                Place::default().after(&text.as_bytes()[..text.len() - trimmed.len() + at]),
                message,
            )
        };
        let has_entities =
            guard::check(trimmed, limits).map_err(|(at, why)| fault(ErrorKind::TooLarge, at, why))?;
        let nodes_limit = u32::try_from(limits.body / BYTES_PER_NODE).unwrap_or(u32::MAX).max(1024);
        let options = roxmltree::ParsingOptions { allow_dtd: true, nodes_limit, entity_resolver: None };
        let tree = roxmltree::Document::parse_with_options(trimmed, options).map_err(|error| {
            use roxmltree::Error::*;
            let at = offset(trimmed, error.pos());
            match error {
                UnclosedRootNode | UnexpectedEndOfStream => {
                    fault(ErrorKind::Truncated, trimmed.len(), "the XML breaks off before its end".into())
                }
                NodesLimitReached => fault(
                    ErrorKind::TooLarge,
                    0,
                    format!("the XML has over {nodes_limit} nodes; raise `max_size.body`"),
                ),
                EntityReferenceLoop(_) => fault(
                    ErrorKind::TooLarge,
                    at,
                    "XML entities pass the limit of 10 levels or 255 references in one".into(),
                ),
                UnknownEntityReference(name, _) => fault(
                    ErrorKind::Invalid,
                    at,
                    format!("the XML does not define `&{name};`, and no external entity is loaded"),
                ),
                other => {
                    let why = other.to_string().replace(&format!(" at {}", other.pos()), "");
                    fault(ErrorKind::Invalid, at, format!("this is not well-formed XML: {why}"))
                }
            }
        })?;
        Ok(Self { tree, has_entities })
    }

    /// Appends each result of `path` as a row: a node's text as a string, so that digits stay as they are, or
    /// the number, boolean or string that the path computes.
    ///
    /// A relative path starts from the root element if `from_element`, and else from the document above it.
    pub fn select(&self, path: &XPath, from_element: bool, out: &mut BlockBuilder) {
        match path.evaluate(self.start(from_element)) {
            Value::NodeSet(nodes) => {
                for node in nodes {
                    write_text(node, out.buffer());
                    out.end_row();
                }
            }
            other => {
                write_value(&other, out.buffer());
                out.end_row();
            }
        }
    }

    /// The results of [`select`](Self::select) as one JSON value: none, the only one, or an array of several.
    pub fn value(&self, path: &XPath, from_element: bool) -> Option<Vec<u8>> {
        let mut json = Vec::new();
        write_value(&path.evaluate(self.start(from_element)), &mut json);
        (!json.is_empty()).then_some(json)
    }

    fn start(&self, from_element: bool) -> Node<'_> {
        Node::Tree(if from_element { self.tree.root_element() } else { self.tree.root() })
    }
}

fn write_value(value: &Value<Node>, out: &mut Vec<u8>) {
    match value {
        Value::NodeSet(nodes) if nodes.len() > 1 => {
            for (index, &node) in nodes.iter().enumerate() {
                out.push(if index == 0 { b'[' } else { b',' });
                write_text(node, out);
            }
            out.push(b']');
        }
        Value::NodeSet(nodes) => nodes.iter().for_each(|&node| write_text(node, out)),
        Value::String(text) => span::write_string(out, text),
        Value::Number(number) if !number.is_finite() => out.extend(b"null"),
        Value::Number(_) | Value::Boolean(_) => out.extend(value.to_xpath_string().bytes()),
    }
}

fn write_text(node: Node, out: &mut Vec<u8>) {
    node.with_string_value(|text| span::write_string(out, text));
}

/// The offset of a row and a column of characters, both counted from one.
fn offset(text: &str, position: roxmltree::TextPos) -> usize {
    let start = text.split_inclusive('\n').take(position.row.saturating_sub(1) as usize).map(str::len).sum();
    start
        + text[start..]
            .chars()
            .take(position.col.saturating_sub(1) as usize)
            .map(char::len_utf8)
            .sum::<usize>()
}
