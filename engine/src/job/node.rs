//! A job file as a tree that remembers where each key and value was written.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::Problem;

/// A stretch of one of the job's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub file: usize,
    pub start: usize,
    pub end: usize,
    /// For a string, the offsets into its value that the span is narrowed to.
    pub inside: Option<(usize, usize)>,
}

impl Span {
    pub fn new(file: usize, range: Range<usize>) -> Self {
        Self { file, start: range.start, end: range.end, inside: None }
    }

    /// The character at `offset` of the string that this span covers.
    pub fn at(self, offset: usize) -> Self {
        Self { inside: Some((offset, offset)), ..self }
    }
}

/// A value with its key. The items of an array share the array's name.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub name: String,
    pub key: Span,
    pub span: Span,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    /// A string, or a date or time as it was written.
    Text(String),
    /// A JSON number, with the digits that were written.
    Number(String),
    Bool(bool),
    Array(Vec<Node>),
    Table(Vec<Node>),
}

impl Node {
    /// Parses one file.
    pub fn parse(text: &str, file: usize) -> Result<Self, Problem> {
        let table = DeTable::parse(text).map_err(|error| super::syntax::explain(text, file, &error))?;
        let start = Span::new(file, 0..0);
        let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        Self::convert(text, "", start, &root)
    }

    /// Stands for a table that is not written.
    pub fn empty_table() -> Self {
        Self {
            name: String::new(),
            key: Span::default(),
            span: Span::default(),
            value: Value::Table(Vec::new()),
        }
    }

    fn convert(text: &str, name: &str, key: Span, value: &Spanned<DeValue<'_>>) -> Result<Self, Problem> {
        let span = Span::new(key.file, value.span());
        let number = |digits: &str| {
            let digits = digits.trim_start_matches('+');
            if flumen_codecs::json::span::is_number(digits.as_bytes()) {
                return Ok(Value::Number(digits.to_owned()));
            }
            Err(Problem::new(span, "JSON has no such number")
                .help("write it in decimal digits, or put it in quotes"))
        };
        let value = match value.get_ref() {
            DeValue::String(string) => Value::Text(string.to_string()),
            DeValue::Datetime(_) => Value::Text(text[value.span()].replace(' ', "T")),
            DeValue::Boolean(flag) => Value::Bool(*flag),
            DeValue::Float(float) => number(float.as_str())?,
            DeValue::Integer(integer) if integer.radix() == 10 => number(integer.as_str())?,
            DeValue::Integer(integer) => {
                let value = u128::from_str_radix(integer.as_str(), integer.radix());
                number(&value.map(|value| value.to_string()).unwrap_or_default())?
            }
            DeValue::Array(items) => {
                let convert =
                    |item: &Spanned<_>| Self::convert(text, name, Span::new(key.file, item.span()), item);
                Value::Array(items.iter().map(convert).collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let entries = table.iter().map(|(name, value)| {
                    Self::convert(text, name.get_ref(), Span::new(key.file, name.span()), value)
                });
                Value::Table(entries.collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { name: name.to_owned(), key, span, value })
    }

    /// The entry of this table with that key.
    pub fn get(&self, name: &str) -> Option<&Self> {
        self.entries().iter().find(|entry| entry.name == name)
    }

    /// The entries of a table, in the order written. Other values have none.
    pub fn entries(&self) -> &[Self] {
        match &self.value {
            Value::Table(entries) => entries,
            _ => &[],
        }
    }

    /// The entries of the table under `name`, if there is one.
    pub fn entries_of(&self, name: &str) -> &[Self] {
        self.get(name).map_or(&[], Self::entries)
    }

    /// The items of an array. Any other value is its own only item.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::Array(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The items under `name`, if there are any.
    pub fn items_of(&self, name: &str) -> &[Self] {
        self.get(name).map_or(&[], Self::items)
    }

    /// This node and all under it.
    pub fn descendants(&self) -> Vec<&Self> {
        let inner = match &self.value {
            Value::Array(inner) | Value::Table(inner) => inner.as_slice(),
            _ => &[],
        };
        std::iter::once(self).chain(inner.iter().flat_map(Self::descendants)).collect()
    }

    /// The single values at or under this node.
    pub fn leaves(&self) -> Vec<&Self> {
        self.descendants().into_iter().filter(|node| node.scalar().is_some()).collect()
    }

    /// The deepest node along a dotted path such as `tls.ca`.
    pub fn nearest(&self, path: &str) -> &Self {
        let (key, rest) = path.split_once('.').unwrap_or((path, ""));
        self.get(key).map_or(self, |entry| entry.nearest(rest))
    }

    /// This entry's key as a string, for keys that are templates.
    pub fn key_as_value(&self) -> Self {
        Self { name: self.name.clone(), key: self.key, span: self.key, value: Value::Text(self.name.clone()) }
    }

    /// Where `part` is written in this string, or else the whole value.
    pub fn find(&self, part: &str) -> Span {
        let text = self.scalar().unwrap_or_default();
        let from = text.find("{{").filter(|from| text[*from..].contains(part)).unwrap_or(0);
        Span { inside: text[from..].find(part).map(|at| (from + at, from + at + part.len())), ..self.span }
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value, Value::Table(_))
    }

    /// The text of a string, number or boolean.
    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Some(text),
            Value::Bool(flag) => Some(if *flag { "true" } else { "false" }),
            Value::Array(_) | Value::Table(_) => None,
        }
    }
}
