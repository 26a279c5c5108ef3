//! Finding a reference's value, or saying why it has none.

use std::borrow::Cow;

use flumen_codecs::Limits;
use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::json::{Key, Path};
use flumen_codecs::xml::{Document, XPath};

use super::{Provenance, Reference, Root, Source, name_of};
use crate::expr::placeholder::is_null;
use crate::expr::scope::{array, header_value, headers_value, string};
use crate::expr::{Error, Scope, Subject};
use crate::secret;

type Value<'a> = Option<Cow<'a, [u8]>>;

/// The subject is already held whole, under the job's own limits on size.
pub(in crate::expr) const HELD: Limits = Limits { record: usize::MAX, body: usize::MAX, depth: 512 };

impl Reference {
    /// Its value as JSON, or `None` if it is missing. A path that can match many gives an array; an XPath does
    /// when it matches more than one node.
    pub fn value<'a>(&'a self, scope: &Scope<'a>) -> Option<Cow<'a, [u8]>> {
        let value = self.peek(scope)?;
        self.hide(&value);
        Some(value)
    }

    /// As [`value`](Self::value), but a failure is kept. `document` is the subject parsed as XML, if it is that.
    pub(in crate::expr) fn evaluate<'a>(
        &'a self,
        scope: &Scope<'a>,
        document: Option<&Document>,
    ) -> Result<Value<'a>, Error> {
        match (&self.source, document) {
            (Source::Template(template), _) => template.value(scope),
            (Source::Xml(path), Some(document)) => Ok(select_xml(document, path)),
            (Source::Xml(_), None) if subject(scope).is_some_and(|subject| !is_null(&subject)) => {
                Err(Error::new(format!(
                    "`{self}` is an XPath, but the record is not XML; a path into JSON starts with `$`"
                )))
            }
            _ => Ok(self.value(scope)),
        }
    }

    /// Masks `value` from now on, if it came from the environment.
    #[inline]
    pub(in crate::expr) fn hide(&self, value: &[u8]) {
        if self.provenance() == Provenance::Env {
            secret::register(&span::text(value));
        }
    }

    /// Its value, for a caller who decides whether that is a secret.
    #[inline]
    pub(in crate::expr) fn peek<'a>(&'a self, scope: &Scope<'a>) -> Value<'a> {
        match &self.source {
            Source::Named { root, keys, tail } => {
                let (start, used) = start(*root, keys, scope)?;
                narrow(start, |start| {
                    let value =
                        (used..keys.len()).try_fold(start, |value, at| step(*root, keys, at, value))?;
                    tail.as_ref().map_or(Some(value.into()), |tail| select(tail, value))
                })
            }
            Source::Json(path) => narrow(subject(scope)?, |subject| select(path, subject)),
            Source::Xml(path) => with_document(scope, |document| select_xml(document?, path)),
            Source::Known { value, .. } => value.as_deref().ok().map(Cow::Borrowed),
            Source::Template(template) => template.value(scope).ok()?,
        }
    }

    /// Why it has no value, with the names that are there.
    pub(in crate::expr) fn why_missing(&self, scope: &Scope) -> String {
        let detail = match &self.source {
            Source::Known { value: Err(why), .. } => return why.clone(),
            Source::Named { root: Root::Env, .. } => {
                return format!("the environment variable {} is not set", self.name().unwrap_or_default());
            }
            Source::Named { root, keys, .. } => what_is_there(*root, keys, scope),
            Source::Json(path) => {
                subject(scope).zip(path.keys()).map(|(subject, keys)| span::describe_missing(&subject, keys))
            }
            _ => None,
        };
        match detail {
            Some(detail) => format!("`{self}` is missing ({detail})"),
            None => format!("`{self}` is missing"),
        }
    }
}

/// Calls `then` with the subject parsed as XML, if it is that.
pub(in crate::expr) fn with_document<T>(scope: &Scope, then: impl FnOnce(Option<&Document>) -> T) -> T {
    let markup = match scope.subject {
        Some(Subject::Xml(text)) => String::from_utf8_lossy(text),
        Some(Subject::Json(value)) if span::kind(value) == Kind::String => span::text(value),
        _ => return then(None),
    };
    then(Document::parse(&markup, &HELD).ok().as_ref())
}

fn select_xml<'a>(document: &Document, path: &XPath) -> Value<'a> {
    document.value(path, true).map(Cow::Owned)
}

fn subject<'a>(scope: &Scope<'a>) -> Value<'a> {
    Some(match scope.subject? {
        Subject::Json(value) => value.into(),
        Subject::Xml(text) => text_value(text),
    })
}

fn select<'a>(path: &Path, value: &'a [u8]) -> Value<'a> {
    if path.is_singular() {
        return path.first(value).map(Cow::Borrowed);
    }
    let mut matches = Vec::new();
    path.select(value, &mut matches);
    Some(array(matches).into())
}

/// Applies `find` to a value that may be borrowed or owned.
#[inline]
fn narrow<'a>(value: Cow<'a, [u8]>, find: impl for<'v> FnOnce(&'v [u8]) -> Value<'v>) -> Value<'a> {
    match value {
        Cow::Borrowed(value) => find(value),
        Cow::Owned(value) => find(&value).map(|found| found.into_owned().into()),
    }
}

/// The JSON value from which the rest of `keys` lead on, and how many of them it took to get it.
#[inline]
fn start<'a>(root: Root, keys: &[Key], scope: &Scope<'a>) -> Option<(Cow<'a, [u8]>, usize)> {
    let name = |at: usize| keys.get(at).and_then(name_of);
    let whole = match root {
        Root::Row => scope.row,
        Root::Column => scope.columns.or(scope.row),
        Root::Token => scope.token,
        Root::Http if name(0) == Some("headers") && keys.len() > 1 => {
            return Some((header_value(scope.http?.headers, name(1)?)?.into(), 2));
        }
        _ => return Some((member_of_root(root, name(0)?, scope)?, 1)),
    };
    Some((whole?.into(), 0))
}

fn member_of_root<'a>(root: Root, name: &str, scope: &Scope<'a>) -> Value<'a> {
    let number = |number: u64| Cow::Owned(itoa::Buffer::new().format(number).into());
    let globals = scope.globals;
    Some(match (root, name) {
        (Root::Var, _) => globals.vars.get(name)?[..].into(),
        (Root::Env, _) => string(&globals.env.get(name)?).into(),
        (Root::Bookmark, _) => {
            scope.bookmarks.and_then(|own| own.get(name)).or(globals.bookmarks.get(name))?[..].into()
        }
        (Root::Run, _) => string(&globals.run_started?.to_string()).into(),
        (Root::Http, "status") => number(scope.http?.status?.into()),
        (Root::Http, "elapsed_ms") => number(scope.http?.elapsed_ms),
        (Root::Http, "error") => string(&secret::mask(scope.http?.error?)).into(),
        (Root::Http, "headers") => headers_value(scope.http?.headers).into(),
        (Root::Http, "body") => scope.http?.body?.into(),
        (Root::Page, "number") => number(scope.page?.number),
        (Root::Page, "last") => scope.page?.last?.into(),
        (Root::Event, "name") => text_value(scope.event?.name),
        (Root::Event, "id") => text_value(Some(scope.event?.id).filter(|id| !id.is_empty())?),
        (Root::Event, "data") => scope.event?.data.into(),
        _ => return None,
    })
}

fn text_value<'a>(text: &[u8]) -> Cow<'a, [u8]> {
    string(&String::from_utf8_lossy(text)).into()
}

/// Follows the key at `at`. A column, and a captured header, may be spelled loosely.
#[inline]
fn step<'a>(root: Root, keys: &[Key], at: usize, value: &'a [u8]) -> Option<&'a [u8]> {
    span::get(value, &keys[at..=at]).or_else(|| {
        let is_loose = match root {
            Root::Row | Root::Column => at == 0,
            Root::Var => at == 2 && name_of(&keys[1]) == Some("headers"),
            _ => false,
        };
        loose_member(value, name_of(&keys[at]).filter(|_| is_loose)?)
    })
}

/// The only member whose name is `name` but for letter case and the spaces around it.
fn loose_member<'a>(object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    fn folded(text: &str) -> impl Iterator<Item = char> {
        text.trim().chars().flat_map(char::to_lowercase)
    }
    // A column that most records lack comes here for each, so most keys must be turned away by one byte.
    let first = name.bytes().next().filter(u8::is_ascii_alphanumeric);
    let differs_at_once = |key: &[u8]| {
        first.zip(key.get(1)).is_some_and(|(a, b)| b.is_ascii_alphanumeric() && !a.eq_ignore_ascii_case(b))
    };
    let mut alike = span::members(object)
        .filter(|(key, _)| !differs_at_once(key) && folded(&span::text(key)).eq(folded(name)));
    let (_, value) = alike.next()?;
    alike.next().is_none().then_some(value)
}

/// What stands where `keys` first lead nowhere.
fn what_is_there(root: Root, keys: &[Key], scope: &Scope) -> Option<String> {
    let Some((start, used)) = start(root, keys, scope) else {
        let (noun, names): (_, Vec<_>) = match (root, keys.first().and_then(name_of)) {
            (Root::Row | Root::Column, _) => return Some("there is no row here".into()),
            (Root::Var, _) => ("variables", scope.globals.vars.keys().map(String::as_str).collect()),
            (Root::Http, Some("headers")) => {
                ("headers", scope.http?.headers.keys().map(|name| name.as_str()).collect())
            }
            _ => return None,
        };
        return (!names.is_empty()).then(|| format!("the {noun} are: {}", names.join(", ")));
    };
    let mut value = &start[..];
    for at in used..keys.len() {
        let holder = if at == 0 { "the row" } else { "the value that should hold it" };
        value = match (step(root, keys, at, value), span::kind(value)) {
            (Some(next), _) => next,
            (None, Kind::Object) if span::members(value).next().is_none() => {
                return Some(format!("{holder} is empty"));
            }
            (None, Kind::Object) => {
                let noun = if at == 0 && root != Root::Token { "columns" } else { "keys there" };
                return Some(format!("the {noun} are: {}", span::list_keys(value)));
            }
            (None, kind) => return Some(format!("{holder} is {}", kind.noun())),
        };
    }
    None
}
