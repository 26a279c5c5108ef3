//! Text with placeholders in it.

use std::borrow::Cow;

use flumen_codecs::Limits;
use flumen_codecs::json::{self, span};

use super::cursor::Cursor;
use super::escape::{self, Escape, Quoting, text_of};
use super::placeholder::Placeholder;
use super::reference::Provenance;
use super::{Error, Globals, Reference, References, Scope, SyntaxError};

/// Text in which each `{{ reference }}` stands for a value.
#[derive(Clone, Debug, Default)]
pub struct Template {
    /// No literal is empty, and none follows another.
    pub(super) parts: Vec<Part>,
    /// Whether a lone placeholder still gives a string, as it does inside a condition's quotes.
    is_text: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Part {
    Literal(String),
    Value(Box<Placeholder>, Quoting),
}

/// What became of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// It is written.
    Rendered,
    /// An `optional` placeholder had no value, and nothing is written.
    Omitted,
}

impl Template {
    /// Parses `text`.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let mut cursor = Cursor::new(text);
        let mut template = Self::default();
        while !cursor.rest().is_empty() {
            template.push_literal(cursor.take_while(|c| c != '{'));
            template.parse_brace(&mut cursor)?;
        }
        Ok(template.with_quoting())
    }

    /// Parses a condition's `'text'`, in which a doubled quote stands for one.
    pub(super) fn parse_quoted(cursor: &mut Cursor) -> Result<Self, SyntaxError> {
        let opening = *cursor;
        cursor.require("'")?;
        let mut template = Self { is_text: true, ..Self::default() };
        while !cursor.rest().is_empty() {
            template.push_literal(cursor.take_while(|c| c != '{' && c != '\''));
            if cursor.eat("''") {
                template.push_literal("'");
            } else if cursor.eat("'") {
                return Ok(template);
            } else {
                template.parse_brace(cursor)?;
            }
        }
        Err(opening.error("this text has no closing '"))
    }

    /// Takes a placeholder or a literal brace. In a run of braces, the last two open the placeholder.
    fn parse_brace(&mut self, cursor: &mut Cursor) -> Result<(), SyntaxError> {
        if cursor.rest().starts_with("{{") && !cursor.rest().starts_with("{{{") {
            let placeholder = Placeholder::parse(cursor)?;
            match placeholder.literal() {
                Some(text) => self.push_literal(&text),
                None => self.parts.push(Part::Value(Box::new(placeholder), Quoting::default())),
            }
        } else if cursor.eat("{") {
            self.push_literal("{");
        }
        Ok(())
    }

    /// Text that stands for itself, braces and all.
    pub fn verbatim(text: &str) -> Self {
        let mut template = Self::default();
        template.push_literal(text);
        template
    }

    fn push_literal(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(Part::Literal(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.parts.push(Part::Literal(text.into())),
        }
    }

    fn with_quoting(mut self) -> Self {
        let mut state = Quoting::default();
        for part in &mut self.parts {
            match part {
                Part::Literal(text) => state = state.after(text),
                Part::Value(_, quoting) => *quoting = state,
            }
        }
        self
    }

    /// Its text, if it has no placeholder.
    pub fn literal(&self) -> Option<&str> {
        match &self.parts[..] {
            [] => Some(""),
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    /// Whether it renders the same in every scope.
    pub fn is_constant(&self) -> bool {
        self.references().all(Reference::is_constant)
    }

    /// Every reference that it reads.
    pub fn references(&self) -> References<'_> {
        Box::new(self.placeholders().flat_map(Placeholder::references))
    }

    /// The references that must have a value, since no `default` or `optional` covers them.
    pub fn required(&self) -> impl Iterator<Item = &Reference> {
        self.placeholders()
            .filter(|placeholder| placeholder.is_required())
            .map(|placeholder| &placeholder.reference)
    }

    /// Puts in what `globals` already knows, as [`Reference::fold`] does. The values stay data.
    #[must_use]
    pub fn fold(&self, globals: &Globals) -> Self {
        let parts = self.parts.iter().map(|part| match part {
            Part::Value(placeholder, quoting) => Part::Value(Box::new(placeholder.fold(globals)), *quoting),
            literal => literal.clone(),
        });
        Self { parts: parts.collect(), ..*self }
    }

    /// Appends it to `out`, with each value escaped for its place.
    pub fn render(&self, scope: &Scope, escape: Escape, out: &mut Vec<u8>) -> Result<Outcome, Error> {
        let start = out.len();
        let outcome = escape::render(&self.parts, scope, escape, out);
        if !matches!(outcome, Ok(Outcome::Rendered)) {
            out.truncate(start);
        }
        outcome
    }

    /// As [`render`](Self::render), in a place from which nothing can be dropped.
    #[inline]
    pub fn write(&self, scope: &Scope, escape: Escape, out: &mut Vec<u8>) -> Result<(), Error> {
        self.render(scope, escape, out)?.required()
    }

    /// Its text, with each value escaped for its place.
    pub fn string(&self, scope: &Scope, escape: Escape) -> Result<String, Error> {
        let mut out = Vec::new();
        self.write(scope, escape, &mut out)?;
        String::from_utf8(out).map_err(Error::new)
    }

    /// Its text, with nothing escaped.
    pub fn text(&self, scope: &Scope) -> Result<String, Error> {
        self.string(scope, Escape::Text)
    }

    /// It as JSON: a lone placeholder keeps its value's type, and anything else is a string.
    pub fn json(&self, scope: &Scope) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        self.render_json(scope, &mut out)?.required()?;
        Ok(out)
    }

    /// Appends what [`json`](Self::json) gives. After an omission, `out` may hold a part of it.
    pub(super) fn render_json(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<Outcome, Error> {
        let start = out.len();
        let outcome = if self.lone().is_some() {
            self.render(scope, Escape::Json, out)?
        } else {
            out.push(b'"');
            let outcome = self.render(scope, Escape::JsonString, out)?;
            out.push(b'"');
            outcome
        };
        let unchecked =
            self.placeholders().find(|placeholder| placeholder.raw && !placeholder.reference.is_batch());
        if let (Some(placeholder), Outcome::Rendered) = (unchecked, outcome) {
            let written = out.split_off(start);
            let value = json::validate(&written, &Limits::default()).map_err(|error| {
                placeholder.refuse(format!("does not make valid JSON ({}); drop `| raw`", error.message))
            })?;
            span::write_compact(out, value);
        }
        Ok(outcome)
    }

    /// Its value as an operand or a field, where a value that is missing makes the whole null, as in SQL.
    pub(super) fn value<'a>(&'a self, scope: &Scope<'a>) -> Result<Option<Cow<'a, [u8]>>, Error> {
        if self.placeholders().any(|placeholder| placeholder.is_absent(scope)) {
            return Ok(None);
        }
        Ok(Some(self.json(scope)?.into()))
    }

    /// Calls `each` for the value of a parameter or header: once, or for each element if the template is a
    /// lone placeholder whose value is a list, or never if it is omitted. `each` gets the escaped text.
    pub(crate) fn each_value(
        &self,
        scope: &Scope,
        escape: Escape,
        each: &mut dyn FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut text = Vec::new();
        let Some(placeholder) = self.lone().filter(|placeholder| !placeholder.raw) else {
            return match self.render(scope, escape, &mut text)? {
                Outcome::Rendered => each(&text),
                Outcome::Omitted => Ok(()),
            };
        };
        let Some(value) = placeholder.value(scope, false)? else { return Ok(()) };
        placeholder.hide(&value);
        let escape = if escape == Escape::Query { Escape::Parameter } else { escape };
        each_item(&value).try_for_each(|item| {
            text.clear();
            escape.write_literal(&mut text, &text_of(item).map_err(|why| placeholder.refuse(why))?);
            each(&text)
        })
    }

    /// The placeholder, if there is one and nothing else.
    pub(super) fn lone(&self) -> Option<&Placeholder> {
        match &self.parts[..] {
            [Part::Value(placeholder, _)] if !self.is_text => Some(placeholder),
            _ => None,
        }
    }

    fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| match part {
            Part::Value(placeholder, _) => Some(&**placeholder),
            Part::Literal(_) => None,
        })
    }
}

/// What rendering a request needs to know of a template's shape.
impl Template {
    /// The parts before and after the first literal `separator`.
    pub(crate) fn split_once(&self, separator: char) -> Option<(Self, Self)> {
        self.parts.iter().enumerate().find_map(|(at, part)| {
            let Part::Literal(text) = part else { return None };
            let (head, tail) = text.split_once(separator)?;
            let (mut before, mut after) = (Self::of(&self.parts[..at]), Self::verbatim(tail));
            before.push_literal(head);
            after.parts.extend_from_slice(&self.parts[at + 1..]);
            Some((before, after))
        })
    }

    /// The longest constant start, and the rest.
    pub(crate) fn split_constant(&self) -> (Self, Self) {
        let varies = |part: &Part| match part {
            Part::Value(placeholder, _) => !placeholder.references().all(Reference::is_constant),
            Part::Literal(_) => false,
        };
        let (start, rest) =
            self.parts.split_at(self.parts.iter().position(varies).unwrap_or(self.parts.len()));
        (Self::of(start), Self::of(rest))
    }

    /// This template after the literal `text`.
    pub(crate) fn after(&self, text: &str) -> Self {
        let mut joined = Self::verbatim(text);
        for part in &self.parts {
            match part {
                Part::Literal(text) => joined.push_literal(text),
                value => joined.parts.push(value.clone()),
            }
        }
        joined
    }

    /// Its literal text, with `filler` for each placeholder.
    pub(crate) fn outline(&self, filler: &str) -> String {
        let pieces = self.parts.iter().map(|part| if let Part::Literal(text) = part { text } else { filler });
        pieces.collect()
    }

    /// As much of its text as `scope` knows, with `filler` for each other placeholder.
    pub(crate) fn sketch(&self, scope: &Scope, escape: Escape, filler: &str) -> String {
        let known = |part| Self::of(part).string(scope, escape).unwrap_or_else(|_| filler.into());
        self.parts.chunks(1).map(known).collect()
    }

    /// Whether it is one placeholder and nothing else.
    pub(crate) fn is_lone(&self) -> bool {
        self.lone().is_some()
    }

    /// Whether a placeholder has `| raw`.
    pub(crate) fn has_raw(&self) -> bool {
        self.placeholders().any(|placeholder| placeholder.raw)
    }

    /// An error if a placeholder has `| optional`, for places from which nothing can be dropped.
    pub(crate) fn forbid_optional(&self) -> Result<(), Error> {
        let optional = self.placeholders().any(|placeholder| placeholder.optional);
        if optional { Outcome::Omitted.required() } else { Ok(()) }
    }

    /// Whether a value comes from the environment.
    pub(crate) fn reads_env(&self) -> bool {
        self.references().any(|reference| reference.provenance() == Provenance::Env)
    }

    /// Whether the user chose all of it, so that it is the same in the next run.
    pub(crate) fn is_configured(&self) -> bool {
        self.references().all(|reference| reference.provenance() != Provenance::Data)
    }

    fn of(parts: &[Part]) -> Self {
        Self { parts: parts.to_vec(), is_text: false }
    }
}

impl From<Placeholder> for Template {
    fn from(placeholder: Placeholder) -> Self {
        Self::of(&[Part::Value(Box::new(placeholder), Quoting::default())])
    }
}

impl Outcome {
    /// Turns an omission into an error.
    pub(super) fn required(self) -> Result<(), Error> {
        match self {
            Self::Rendered => Ok(()),
            Self::Omitted => Err(Error::new(
                "`| optional` can drop only a parameter, a header or a JSON member; use `| default('x')` here",
            )),
        }
    }
}

/// The elements of an array, or any other value itself.
pub(crate) fn each_item(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_list = span::kind(value) == span::Kind::Array;
    is_list.then(|| span::elements(value)).into_iter().flatten().chain((!is_list).then_some(value))
}
