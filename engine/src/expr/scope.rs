//! What references can see.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use flumen_codecs::Limits;
use flumen_codecs::json::{self, span};
use http::HeaderMap;
use jiff::Timestamp;

/// The values that a whole run shares.
#[derive(Clone, Debug, Default)]
pub struct Globals {
    /// `var.x`, as JSON.
    pub vars: BTreeMap<String, Bytes>,
    /// `env.X`.
    pub env: Env,
    /// `bookmark.x`, as JSON.
    pub bookmarks: BTreeMap<String, Bytes>,
    /// `run.started`. `None` until the run knows whether it continues an earlier one.
    pub run_started: Option<Timestamp>,
}

/// The environment variables: by default, those of the process.
#[derive(Clone, Default)]
pub struct Env(Option<Arc<BTreeMap<String, String>>>);

impl Env {
    /// An environment that holds these variables and no others.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self(Some(Arc::new(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())))
    }

    /// The value of a variable, if it is set and is text.
    pub fn get(&self, name: &str) -> Option<String> {
        match &self.0 {
            Some(fixed) => fixed.get(name).cloned(),
            None => std::env::var(name).ok(),
        }
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Env").finish_non_exhaustive()
    }
}

/// The values at hand when an expression is evaluated. Every slice is valid JSON unless it says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    /// `var`, `env`, `bookmark` and `run`.
    pub globals: &'a Globals,
    /// What `$`, `/` and `./` see.
    pub subject: Option<Subject<'a>>,
    /// What a bare name sees. Without it, a bare name sees the row.
    pub columns: Option<&'a [u8]>,
    /// `row`.
    pub row: Option<&'a [u8]>,
    /// `http`.
    pub http: Option<&'a Http<'a>>,
    /// `page`.
    pub page: Option<Page<'a>>,
    /// `event`.
    pub event: Option<Event<'a>>,
    /// `token`: the token response.
    pub token: Option<&'a [u8]>,
    /// Any bytes, written as they are for `{{ batch }}`.
    pub batch: Option<&'a [u8]>,
    /// Bookmarks that hide those of the same name in `globals`.
    pub bookmarks: Option<&'a BTreeMap<String, Bytes>>,
}

impl<'a> Scope<'a> {
    /// A scope with nothing but the globals.
    pub fn new(globals: &'a Globals) -> Self {
        Self {
            globals,
            subject: None,
            columns: None,
            row: None,
            http: None,
            page: None,
            event: None,
            token: None,
            batch: None,
            bookmarks: None,
        }
    }

    /// This scope with `row` as the incoming row.
    #[must_use]
    pub fn with_row(self, row: &'a [u8]) -> Self {
        Self { row: Some(row), ..self }
    }

    /// This scope with `record` as what paths and bare names see.
    #[must_use]
    pub fn with_record(self, record: &'a [u8]) -> Self {
        Self { subject: Some(Subject::Json(record)), columns: Some(record), ..self }
    }
}

/// A record or a body.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    /// A JSON value. To XPath, a string is markup.
    Json(&'a [u8]),
    /// The text of an XML document, in UTF-8. To JSONPath it is a string.
    Xml(&'a [u8]),
}

/// A response, or the lack of one.
#[derive(Clone, Copy, Debug)]
pub struct Http<'a> {
    /// The status, if a response came.
    pub status: Option<u16>,
    /// The response's headers.
    pub headers: &'a HeaderMap,
    /// How long the request took.
    pub elapsed_ms: u64,
    /// What went wrong, if anything did.
    pub error: Option<&'a str>,
    /// The body, as [`body_value`] gives it.
    pub body: Option<&'a [u8]>,
}

/// How far paging has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Page<'a> {
    /// How many pages have been read.
    pub number: u64,
    /// The last record of the page.
    pub last: Option<&'a [u8]>,
}

/// A server-sent event.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// Its type, as plain text.
    pub name: &'a [u8],
    /// The last event ID, as plain text; empty if there has been none.
    pub id: &'a [u8],
    /// The record that its data became.
    pub data: &'a [u8],
}

/// A body as the value of `http.body`: itself if it is JSON, null if it is empty, and otherwise a string.
pub fn body_value<'a>(body: &'a [u8], limits: &Limits) -> Cow<'a, [u8]> {
    if body.is_empty() {
        return Cow::Borrowed(b"null");
    }
    json::validate(body, limits).map_or_else(|_| string(&String::from_utf8_lossy(body)).into(), Cow::Borrowed)
}

/// `text` as a JSON string.
pub(super) fn string(text: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() + 2);
    span::write_string(&mut out, text);
    out
}

/// All headers as an object.
pub(super) fn headers_value(headers: &HeaderMap) -> Vec<u8> {
    let mut out = vec![b'{'];
    for name in headers.keys() {
        span::write_string(&mut out, name.as_str());
        out.push(b':');
        out.extend(header_value(headers, name.as_str()).unwrap_or_default());
        out.push(b',');
    }
    close(&mut out, b'}');
    out
}

/// One header as a string, or as an array if it is repeated. A value that is not UTF-8 is Latin-1.
pub(super) fn header_value(headers: &HeaderMap, name: &str) -> Option<Vec<u8>> {
    let as_json = |value: &http::HeaderValue| match str::from_utf8(value.as_bytes()) {
        Ok(text) => string(text),
        Err(_) => string(&encoding_rs::mem::decode_latin1(value.as_bytes())),
    };
    let values = headers.get_all(name);
    match values.iter().nth(1) {
        None => values.iter().next().map(as_json),
        Some(_) => Some(array(values.iter().map(as_json))),
    }
}

/// A compact array of these values.
pub(super) fn array(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut out = vec![b'['];
    for value in values {
        span::write_compact(&mut out, value.as_ref());
        out.push(b',');
    }
    close(&mut out, b']');
    out
}

/// Ends an array or object in which every item was written with a comma after it.
#[inline]
pub(super) fn close(out: &mut Vec<u8>, bracket: u8) {
    match out.last_mut() {
        Some(last @ b',') => *last = bracket,
        _ => out.push(bracket),
    }
}
