//! `$ref`, and values made up from schemas.

use std::cell::{Cell, RefCell};

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;

use crate::author::import::node::Node;
use crate::author::import::request::PLACEHOLDER;
use crate::author::import::{Error, brief, location};

/// How many `$ref`s may lead straight to another.
const MAX_HOPS: usize = 32;
/// How many levels of a request's schema, or of `allOf`, are followed.
const MAX_DEPTH: usize = 8;
/// How many schemas may be visited for one operation, since references can multiply them.
const MAX_VISITS: usize = 200_000;
/// How much may be copied into the samples of one operation.
const MAX_SAMPLE_BYTES: usize = 16 << 20;
/// How many members a sample has of an object that requires none.
const SHOWN_MEMBERS: usize = 4;

/// Follows references within one document.
pub(super) struct Schemas<'a> {
    root: &'a Node,
    visits: Cell<usize>,
    bytes: Cell<usize>,
    /// About the references that could not be followed.
    pub notes: RefCell<Vec<String>>,
}

/// A schema, with its `allOf` and the first of its alternatives folded in.
pub(super) struct Schema<'a>(Vec<&'a Node>);

impl<'a> Schemas<'a> {
    pub fn new(root: &'a Node) -> Self {
        Self { root, visits: Cell::new(0), bytes: Cell::new(0), notes: RefCell::default() }
    }

    /// What `node` refers to, or itself. Null, with a note, if that is not in this document.
    pub fn resolve(&self, mut node: &'a Node) -> Result<&'a Node, Error> {
        for _ in 0..=MAX_HOPS {
            let Node::Text(target) = node.get("$ref") else { return Ok(node) };
            let Some(pointer) = target.strip_prefix('#') else {
                let target = brief(&location::shown(target));
                self.notes
                    .borrow_mut()
                    .push(format!("`$ref` to {target} is not fetched; bundle the definition into one file"));
                return Ok(&Node::Null);
            };
            node = percent_decode_str(pointer).decode_utf8_lossy().split('/').skip(1).fold(
                self.root,
                |node, key| match node {
                    Node::List(_) => node.at(key.parse().unwrap_or(usize::MAX)),
                    _ => node.get(&key.replace("~1", "/").replace("~0", "~")),
                },
            );
            if node.is_null() || !pointer.starts_with('/') {
                self.notes.borrow_mut().push(format!("`$ref` to {} leads nowhere", brief(target)));
                return Ok(&Node::Null);
            }
        }
        let target = brief(node.get("$ref").text());
        Err(Error(format!(
            "`$ref` to {target} is part of a cycle, or passes the limit of {MAX_HOPS} references in a row"
        )))
    }

    pub fn schema(&self, node: &'a Node) -> Result<Schema<'a>, Error> {
        let mut parts = Vec::new();
        self.fold(node, MAX_DEPTH, &mut parts)?;
        Ok(Schema(parts))
    }

    fn fold(&self, node: &'a Node, depth: usize, parts: &mut Vec<&'a Node>) -> Result<(), Error> {
        self.visits.set(self.visits.get() + 1 + parts.len() / 64);
        if self.visits.get() > MAX_VISITS || self.bytes.get() > MAX_SAMPLE_BYTES {
            let mib = MAX_SAMPLE_BYTES >> 20;
            return Err(Error(format!(
                "the operation's schemas expand past the limit of {MAX_VISITS} parts or {mib} MiB"
            )));
        }
        let target = self.resolve(node)?;
        if depth == 0 || parts.iter().any(|part| std::ptr::eq(*part, target)) {
            return Ok(());
        }
        // From 3.1 on, keywords may stand beside a `$ref`.
        parts.extend([node, target]);
        let alternatives = target.get("oneOf").or(target.get("anyOf")).items();
        let chosen = alternatives.iter().find(|alternative| alternative.get("type").text() != "null");
        target
            .get("allOf")
            .items()
            .iter()
            .chain(chosen)
            .try_for_each(|part| self.fold(part, depth - 1, parts))
    }

    /// The least that a request must send: an example if there is one, else placeholders.
    pub fn sample(&self, node: &'a Node) -> Result<Node, Error> {
        self.sample_within(node, &mut Vec::new())
    }

    /// `open` holds the schemas around this one. One that holds itself ends in an empty value.
    fn sample_within(&self, node: &'a Node, open: &mut Vec<&'a Node>) -> Result<Node, Error> {
        let (schema, target) = (self.schema(node)?, self.resolve(node)?);
        if let Some(example) = schema.example() {
            self.bytes.set(self.bytes.get() + example.json().len());
            return Ok(example.clone());
        }
        let goes_on = open.len() < MAX_DEPTH && !open.iter().any(|outer| std::ptr::eq(*outer, target));
        open.push(target);
        let sample = match (schema.kind(), schema.get("format").text()) {
            ("object", _) => {
                // An empty object would show nothing of what to send.
                let shown =
                    if schema.get("required").is_null() && open.len() <= 2 { SHOWN_MEMBERS } else { 0 };
                let properties = schema.properties().into_iter().enumerate();
                let wanted =
                    properties.filter(|(at, (name, _))| goes_on && (*at < shown || schema.requires(name)));
                let mut members = Vec::new();
                for (_, (name, property)) in wanted {
                    self.bytes.set(self.bytes.get() + name.len());
                    if !self.schema(property)?.get("readOnly").is_true() {
                        members.push((name.to_owned(), self.sample_within(property, open)?));
                    }
                }
                members.into_iter().collect()
            }
            ("array", _) if goes_on => Node::List(vec![self.sample_within(schema.get("items"), open)?]),
            ("array", _) => Node::List(Vec::new()),
            ("integer" | "number", _) if let minimum @ Node::Number(_) = schema.get("minimum") => {
                minimum.clone()
            }
            ("integer" | "number", _) => Node::Number("0".into()),
            ("boolean", _) => Node::Bool(false),
            (_, "date") => "2026-01-01".into(),
            (_, "date-time") => "2026-01-01T00:00:00Z".into(),
            _ => PLACEHOLDER.into(),
        };
        open.pop();
        Ok(sample)
    }

    /// The top `depth` levels of a response, as they would be on a page that has a next one.
    pub fn outline(&self, name: &str, node: &'a Node, depth: usize) -> Result<Node, Error> {
        let schema = self.schema(node)?;
        let lower = name.to_ascii_lowercase();
        self.bytes.set(self.bytes.get() + name.len());
        let is_url = matches!(schema.get("format").text(), "uri" | "url" | "uri-reference")
            || ["url", "uri", "link", "href"].iter().any(|end| lower.ends_with(end))
            || schema.example().is_some_and(|example| example.text().starts_with("http"));
        Ok(match schema.kind() {
            // A record holds no paging, and can be vast.
            "object" if schema.properties().contains_key("id") && !name.is_empty() => Node::Null,
            "object" => (schema.properties().into_iter().filter(|_| depth > 0))
                .map(|(name, property)| Ok((name.to_owned(), self.outline(name, property, depth - 1)?)))
                .collect::<Result<_, Error>>()?,
            "array" if matches!(self.schema(schema.get("items"))?.kind(), "object" | "") => {
                Node::List(Vec::new())
            }
            "array" => Node::List(vec![Node::Null]),
            "boolean" => Node::Bool(true),
            _ if is_url => "https://next".into(),
            _ => "next".into(),
        })
    }
}

impl<'a> Schema<'a> {
    /// The first value of `keyword`, or null.
    pub fn get(&self, keyword: &str) -> &'a Node {
        self.0.iter().map(|part| part.get(keyword)).find(|value| !value.is_null()).unwrap_or(&Node::Null)
    }

    /// Its type, less `null`; empty if nothing shows it.
    pub fn kind(&self) -> &'a str {
        let declared = self.get("type");
        match declared.items().iter().chain([declared]).map(Node::text).find(|kind| *kind != "null") {
            None | Some("") if !self.get("properties").is_null() => "object",
            None | Some("") if !self.get("items").is_null() => "array",
            kind => kind.unwrap_or_default(),
        }
    }

    pub fn example(&self) -> Option<&'a Node> {
        let single = ["const", "example", "x-example", "default"].map(|keyword| self.get(keyword));
        let firsts = ["examples", "enum"].into_iter().filter_map(|keyword| self.get(keyword).items().first());
        single.into_iter().chain(firsts).find(|example| !example.is_null())
    }

    pub fn properties(&self) -> IndexMap<&'a str, &'a Node> {
        self.0.iter().flat_map(|part| part.get("properties").members()).collect()
    }

    pub fn requires(&self, name: &str) -> bool {
        self.0.iter().flat_map(|part| part.get("required").items()).any(|required| required.text() == name)
    }
}
