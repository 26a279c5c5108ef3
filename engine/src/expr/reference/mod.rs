//! References: the names of values.

mod parse;
mod resolve;

use std::fmt;

use bytes::Bytes;
use flumen_codecs::json::{Key, Path};
use flumen_codecs::xml::XPath;

pub(super) use resolve::{HELD, with_document};

use super::{Globals, References, Scope, Template};

/// The name of a value: a JSONPath, an XPath, a column, something like `http.status`, or a literal.
#[derive(Clone)]
pub struct Reference {
    text: String,
    source: Source,
}

/// Where a [`Reference`] starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// `$`.
    Subject,
    /// An XPath.
    Xml,
    /// A bare name.
    Column,
    /// `row`.
    Row,
    /// `http`.
    Http,
    /// `page`.
    Page,
    /// `event`.
    Event,
    /// `var`.
    Var,
    /// `env`.
    Env,
    /// `bookmark`.
    Bookmark,
    /// `run`.
    Run,
    /// `token`.
    Token,
    /// Nowhere: it is a literal, has been folded, or is a template with references of its own.
    Literal,
}

#[derive(Clone)]
enum Source {
    Json(Path),
    Xml(XPath),
    /// The keys lead from the root to a value, on which the tail, if any, selects.
    Named {
        root: Root,
        keys: Vec<Key>,
        tail: Option<Path>,
    },
    /// A value known in advance, or why there is none.
    Known {
        value: Result<Bytes, String>,
        provenance: Provenance,
    },
    Template(Template),
}

/// Who chose a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provenance {
    /// It is written in the expression.
    Written,
    /// A whole variable, from `[vars]` or `--var`.
    Var,
    /// The environment.
    Env,
    /// Anyone: a row, a server, or a payload inside a variable.
    Data,
}

impl Reference {
    /// Where it starts.
    pub fn root(&self) -> Root {
        match &self.source {
            Source::Json(_) => Root::Subject,
            Source::Xml(_) => Root::Xml,
            Source::Named { root, .. } => *root,
            Source::Known { .. } | Source::Template(_) => Root::Literal,
        }
    }

    /// The plain keys after the root: `x` and `a` for `var.x.a`, and for the bare `x.a`. Empty for paths.
    pub fn keys(&self) -> &[Key] {
        match &self.source {
            Source::Named { keys, .. } => keys,
            _ => &[],
        }
    }

    /// The first of the [`keys`](Self::keys), if it is a name: the variable, bookmark or column.
    pub fn name(&self) -> Option<&str> {
        self.keys().first().and_then(name_of)
    }

    /// The JSONPath, if it is one.
    pub fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::Json(path) => Some(path),
            _ => None,
        }
    }

    /// The XPath, if it is one.
    pub fn xpath(&self) -> Option<&XPath> {
        match &self.source {
            Source::Xml(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it is the bare name `batch`.
    pub fn is_batch(&self) -> bool {
        self.text == "batch"
    }

    /// Whether it reads `http.body`.
    pub fn reads_body(&self) -> bool {
        self.references().any(|reference| reference.root() == Root::Http && reference.name() == Some("body"))
    }

    /// Itself or, if it is a template, the references in that.
    pub fn references(&self) -> References<'_> {
        match &self.source {
            Source::Template(template) => template.references(),
            _ => Box::new(std::iter::once(self)),
        }
    }

    /// Those of its [`references`](Self::references) that no `default` or `optional` covers.
    pub(super) fn required(&self) -> References<'_> {
        match &self.source {
            Source::Template(template) => Box::new(template.required()),
            _ => self.references(),
        }
    }

    /// Puts in what `globals` already knows: the environment, the variables it has, and the run's start.
    #[must_use]
    pub fn fold(&self, globals: &Globals) -> Self {
        let is_known = match self.root() {
            Root::Env => true,
            Root::Var => self.name().is_some_and(|name| globals.vars.contains_key(name)),
            Root::Run => globals.run_started.is_some(),
            _ => false,
        };
        let source = match &self.source {
            Source::Template(template) => Source::Template(template.fold(globals)),
            _ if is_known && !self.matches_many() => {
                let scope = Scope::new(globals);
                let value = self.peek(&scope).map(|value| Bytes::from(value.into_owned()));
                let value = value.ok_or_else(|| self.why_missing(&scope));
                Source::Known { value, provenance: self.provenance() }
            }
            other => other.clone(),
        };
        Self { text: self.text.clone(), source }
    }

    /// Whether its value is the same in every scope.
    pub(super) fn is_constant(&self) -> bool {
        self.references().all(|reference| reference.root() == Root::Literal)
    }

    /// Whether an array that it gives is a list of matches, rather than one value.
    pub fn matches_many(&self) -> bool {
        match &self.source {
            Source::Json(path) | Source::Named { tail: Some(path), .. } => !path.is_singular(),
            Source::Xml(_) => true,
            _ => false,
        }
    }

    /// The keys to its value in the record, if it needs no more than those.
    pub(super) fn keys_in_record(&self) -> Option<&[Key]> {
        match &self.source {
            Source::Json(path) => path.keys().filter(|keys| !keys.is_empty()),
            Source::Named { root: Root::Column, keys, tail: None } => Some(keys),
            _ => None,
        }
    }

    pub(super) fn provenance(&self) -> Provenance {
        match &self.source {
            Source::Known { provenance, .. } => *provenance,
            Source::Named { root: Root::Env, .. } => Provenance::Env,
            Source::Named { root: Root::Var, keys, tail: None } if keys.len() == 1 => Provenance::Var,
            _ => Provenance::Data,
        }
    }

    /// Its JSON, if it is a literal in the expression.
    pub(super) fn written(&self) -> Option<&[u8]> {
        match &self.source {
            Source::Known { value: Ok(value), provenance: Provenance::Written } => Some(value),
            _ => None,
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Shows the text alone, since a folded value may be a secret.
impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{self}`")
    }
}

fn name_of(key: &Key) -> Option<&str> {
    match key {
        Key::Name(name) => Some(name),
        Key::Index(_) => None,
    }
}
