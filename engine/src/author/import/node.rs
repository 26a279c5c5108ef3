//! A JSON or YAML document as a tree in which numbers keep their digits.

use std::fmt;

use flumen_codecs::Limits;
use flumen_codecs::json::{self, span};
use indexmap::IndexMap;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};
use simd_json::{Node as Token, StaticNode};

use super::Error;

const MAX_JSON_DEPTH: usize = 256;
/// Room for the largest public definitions. What aliases add has a lower limit of its own.
const MAX_YAML_NODES: usize = 10_000_000;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Node {
    Null,
    Bool(bool),
    /// As JSON spells it.
    Number(String),
    Text(String),
    List(Vec<Node>),
    Map(Box<IndexMap<String, Node>>),
}

impl Node {
    pub fn from_json(text: &str) -> Result<Self, Error> {
        let refuse = |why: &dyn fmt::Display| Error(format!("the definition cannot be read as JSON: {why}"));
        let limits = Limits { depth: MAX_JSON_DEPTH, record: usize::MAX, ..Limits::default() };
        let valid = json::validate(text.as_bytes(), &limits).map_err(|error| match error.kind {
            flumen_codecs::ErrorKind::TooLarge => {
                refuse(&format!("it nests past the limit of {MAX_JSON_DEPTH} levels"))
            }
            _ => refuse(&error),
        })?;
        let mut bytes = valid.to_vec();
        let numbers = take_numbers(&mut bytes);
        let tape = simd_json::to_tape(&mut bytes).map_err(|error| refuse(&error))?;
        Ok(Self::from_tape(&mut tape.0.iter(), &mut numbers.into_iter()))
    }

    fn from_tape(tape: &mut std::slice::Iter<Token>, numbers: &mut impl Iterator<Item = String>) -> Self {
        match tape.next() {
            None | Some(Token::Static(StaticNode::Null)) => Self::Null,
            Some(Token::Static(StaticNode::Bool(flag))) => Self::Bool(*flag),
            Some(Token::Static(_)) => numbers.next().map_or(Self::Null, Self::Number),
            Some(Token::String(text)) => Self::from(*text),
            Some(Token::Array { len, .. }) => {
                Self::List((0..*len).map(|_| Self::from_tape(tape, numbers)).collect())
            }
            Some(Token::Object { len, .. }) => {
                let mut next = || Self::from_tape(tape, numbers);
                (0..*len).map(|_| (next().text().to_owned(), next())).collect()
            }
        }
    }

    pub fn from_yaml(text: &str) -> Result<Self, Error> {
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_events: MAX_YAML_NODES,
                max_nodes: MAX_YAML_NODES,
                enforce_alias_anchor_ratio: false,
            },
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            null_as_string: true,
            // The lines around a fault may hold a secret.
            with_snippet: false,
        };
        let yaml = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let why = error
                .to_string()
                .replace("budget breached", "it passes a limit on size, depth or what aliases expand to");
            Error(format!("the definition cannot be read as YAML: {why}"))
        })?;
        Ok(Yaml::settle(yaml, text))
    }

    /// The member `name`, or null.
    pub fn get(&self, name: &str) -> &Self {
        match self {
            Self::Map(members) => members.get(name).unwrap_or(&Self::Null),
            _ => &Self::Null,
        }
    }

    /// The element, or the member's value, at `index`, or null.
    pub fn at(&self, index: usize) -> &Self {
        match self {
            Self::Map(members) => members.get_index(index).map(|(_, value)| value),
            _ => self.items().get(index),
        }
        .unwrap_or(&Self::Null)
    }

    /// Itself, or `other` if it is null.
    pub fn or<'a>(&'a self, other: &'a Self) -> &'a Self {
        if self.is_null() { other } else { self }
    }

    pub fn is_null(&self) -> bool {
        *self == Self::Null
    }

    pub fn is_true(&self) -> bool {
        self.text() == "true"
    }

    /// A single value as text; empty for anything else.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Number(text) => text,
            Self::Bool(true) => "true",
            Self::Bool(false) => "false",
            _ => "",
        }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, &Self)> {
        let members = if let Self::Map(members) = self { Some(members.iter()) } else { None };
        members.into_iter().flatten().map(|(name, value)| (name.as_str(), value))
    }

    /// Compact JSON.
    pub fn json(&self) -> String {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        match self {
            Self::Null => "null".into(),
            Self::Bool(_) | Self::Number(_) => self.text().into(),
            Self::Text(text) => quoted(text),
            Self::List(items) => format!("[{}]", items.iter().map(Self::json).collect::<Vec<_>>().join(",")),
            Self::Map(_) => {
                let members =
                    self.members().map(|(name, value)| format!("{}:{}", quoted(name), value.json()));
                format!("{{{}}}", members.collect::<Vec<_>>().join(","))
            }
        }
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl FromIterator<(String, Node)> for Node {
    fn from_iter<I: IntoIterator<Item = (String, Node)>>(members: I) -> Self {
        Self::Map(Box::new(members.into_iter().collect()))
    }
}

/// Takes the numbers out of valid JSON, in order, and leaves zeros: simd-json rounds or refuses long ones.
fn take_numbers(json: &mut [u8]) -> Vec<String> {
    let (mut numbers, mut at, mut in_string) = (Vec::new(), 0, false);
    while let Some(&byte) = json.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => at += mend_escape(&mut json[at..]) - 1,
            b'-' | b'0'..=b'9' if !in_string => {
                let len = json[at..].iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
                numbers.push(String::from_utf8_lossy(&json[at..at + len]).into_owned());
                json[at..at + len].fill(b' ');
                json[at] = b'0';
            }
            _ => {}
        }
        at += 1;
    }
    numbers
}

/// The length of the escape that `json` starts with. Half a surrogate pair, which browsers leave in recorded
/// responses and simd-json refuses, becomes U+FFFD.
fn mend_escape(json: &mut [u8]) -> usize {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    match (unit(0), unit(6)) {
        (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => return 12,
        (Some(0xd800..=0xdfff), _) => json[2..6].copy_from_slice(b"fffd"),
        _ => {}
    }
    2
}

/// YAML whose values know where they were written.
enum Yaml {
    Single(Node),
    List(Vec<Spanned<Yaml>>),
    Map(Vec<(String, Spanned<Yaml>)>),
}

impl Yaml {
    /// The tree, with each number as `source` spells it, if JSON can too.
    fn settle(yaml: Spanned<Self>, source: &str) -> Node {
        match yaml.value {
            Self::Single(Node::Number(parsed)) => {
                let place = yaml.defined.span();
                let range = place.byte_offset().zip(place.byte_len());
                let written =
                    range.and_then(|(start, len)| source.get(start as usize..(start + len) as usize));
                let number =
                    written.into_iter().chain([&*parsed]).find(|text| span::is_number(text.as_bytes()));
                number.map_or(Node::Null, |number| Node::Number(number.to_owned()))
            }
            Self::Single(node) => node,
            Self::List(items) => {
                Node::List(items.into_iter().map(|item| Self::settle(item, source)).collect())
            }
            Self::Map(members) => {
                members.into_iter().map(|(name, value)| (name, Self::settle(value, source))).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

macro_rules! visit_numbers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, number: $type) -> Result<Yaml, E> {
            Ok(Yaml::Single(Node::Number(number.to_string())))
        }
    )*};
}

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON could hold")
    }

    visit_numbers!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E: de::Error>(self) -> Result<Yaml, E> {
        Ok(Yaml::Single(Node::Null))
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Yaml, E> {
        Ok(Yaml::Single(Node::Bool(flag)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Yaml, E> {
        Ok(Yaml::Single(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Yaml::Map)
    }
}
