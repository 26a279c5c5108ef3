//! Signs in a response that there is a next page.

use std::fmt;

use flumen_codecs::json::Key;
use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::link;
use http::HeaderMap;
use http::header::LINK;

/// How a response plainly points to its next page. It prints as the `paginate` table that follows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    /// By a `Link` header.
    Link,
    /// By a URL in the body.
    NextUrl {
        /// The JSONPath of the URL.
        from: String,
    },
    /// By a cursor in the body.
    Cursor {
        /// The JSONPath of the cursor.
        from: String,
        /// The query parameter that such a cursor usually goes into.
        parameter: &'static str,
    },
}

/// Members that hold the next page's URL. All names here are in lower case, without punctuation.
const URL_NAMES: &[&str] = &[
    "next",
    "nexturl",
    "nexturi",
    "nextlink",
    "nexthref",
    "nextpage",
    "nextpageurl",
    "nextpageuri",
    "nextpagelink",
    "nextrecordsurl",
    "odatanextlink",
];

/// Members that hold a cursor, with the parameter that takes it: in snake case, and in camel case.
const CURSOR_NAMES: &[(&str, [&str; 2])] = &[
    ("nextcursor", ["cursor", "cursor"]),
    ("nextpagecursor", ["cursor", "cursor"]),
    ("nextpagetoken", ["page_token", "pageToken"]),
    ("nexttoken", ["next_token", "nextToken"]),
    ("continuationtoken", ["continuation_token", "continuationToken"]),
];

/// Objects in which APIs keep their paging.
const HOLDERS: &[&str] =
    &["links", "meta", "metadata", "paging", "pagination", "pageinfo", "info", "responsemetadata", "cursor"];

/// Members that are false on the last page.
const MORE_NAMES: &[&str] = &["hasmore", "hasnext", "hasnextpage", "more"];

impl Hint {
    /// Looks in the headers, and in a valid JSON `body` if that holds a list.
    pub fn find(headers: &HeaderMap, body: Option<&[u8]>) -> Option<Self> {
        if link::find(headers.get_all(LINK).iter().map(|value| value.as_bytes()), "next").is_some() {
            return Some(Self::Link);
        }
        let body = body.filter(|body| span::kind(body) == Kind::Object)?;
        search(body, "$", 2).filter(|_| holds_list(body))
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        match self {
            Self::Link => write!(f, r#"{{ type = "link" }}"#),
            Self::NextUrl { from } => write!(f, r#"{{ type = "next_url", from = {} }}"#, quoted(from)),
            Self::Cursor { from, parameter } => {
                write!(f, r#"{{ type = "cursor", from = {}, into = "query.{parameter}" }}"#, quoted(from))
            }
        }
    }
}

fn search(object: &[u8], path: &str, depth: usize) -> Option<Hint> {
    let (mut url, mut other) = (None, None);
    let mut plain = String::new();
    for (key, value) in span::members(object) {
        write_plain(&mut plain, key);
        let from = || member_path(path, &span::text(key));
        if value == b"false" && MORE_NAMES.contains(&&*plain) {
            return None;
        } else if URL_NAMES.contains(&&*plain) {
            url = url.or_else(|| url_in(value, from()));
        } else if let Some((_, parameters)) = CURSOR_NAMES.iter().find(|(name, _)| *name == plain) {
            let is_set = matches!(span::kind(value), Kind::String | Kind::Number)
                && !matches!(value, b"\"\"" | b"0" | b"\"0\"");
            let parameter = parameters[usize::from(!key.contains(&b'_'))];
            other = other.or_else(|| is_set.then(|| Hint::Cursor { from: from(), parameter }));
        } else if depth > 0 && HOLDERS.contains(&&*plain) && span::kind(value) == Kind::Object {
            other = other.or_else(|| search(value, &from(), depth - 1));
        } else if matches!(&*plain, "link" | "links") && span::kind(value) == Kind::Array {
            url = url.or_else(|| span::elements(value).find_map(|link| typed_link(link, &from())));
        }
    }
    url.or(other)
}

/// A URL, or an object around one as in HAL and JSON:API.
fn url_in(value: &[u8], from: String) -> Option<Hint> {
    let is_url = |value: &[u8]| {
        let text = span::text(value);
        span::kind(value) == Kind::String
            && (["http://", "https://", "?"].iter().any(|start| text.starts_with(start))
                // A cursor in Base64 may start with a slash too.
                || text.starts_with('/') && text.contains(['?', '-', '.']))
    };
    if is_url(value) {
        return Some(Hint::NextUrl { from });
    }
    let name =
        ["href", "url", "uri", "link"].into_iter().find(|name| span::member(value, name).is_some_and(is_url));
    name.map(|name| Hint::NextUrl { from: member_path(&from, name) })
}

/// An element of a list of links, as in FHIR bundles and OGC APIs.
fn typed_link(link: &[u8], path: &str) -> Option<Hint> {
    let rel = ["rel", "relation"].into_iter().find(|name| span::member(link, name) == Some(b"\"next\""))?;
    url_in(link, format!("{path}[?@.{rel} == 'next']"))
}

/// The name of a member such as `has_more` that is true, on the way from `body` to the list at `keys`.
pub fn promise_of_more(body: &[u8], keys: &[Key]) -> Option<String> {
    fn find(object: &[u8], depth: usize) -> Option<String> {
        let mut plain = String::new();
        span::members(Some(object).filter(|object| span::kind(object) == Kind::Object)?).find_map(
            |(key, value)| {
                write_plain(&mut plain, key);
                if value == b"true" && MORE_NAMES.contains(&&*plain) {
                    return Some(span::text(key).into_owned());
                }
                (depth > 0 && HOLDERS.contains(&&*plain)).then(|| find(value, depth - 1))?
            },
        )
    }
    (0..keys.len().max(1)).find_map(|end| find(span::get(body, &keys[..end])?, 2))
}

/// Whether `value` is an object with an array near its top, as the envelope of a page is.
pub fn holds_list(value: &[u8]) -> bool {
    fn within(value: &[u8], depth: usize) -> bool {
        let has_list = |(_, value)| span::kind(value) == Kind::Array || depth > 1 && within(value, depth - 1);
        span::kind(value) == Kind::Object && span::members(value).any(has_list)
    }
    within(value, 3)
}

/// Makes `plain` the letters of `key`, in lower case.
fn write_plain(plain: &mut String, key: &[u8]) {
    plain.clear();
    plain.extend(key.iter().filter(|c| c.is_ascii_alphabetic()).map(|c| c.to_ascii_lowercase() as char));
}

/// The JSONPath of the member `name` of the object at `path`.
pub fn member_path(path: &str, name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_plain) {
        format!("{path}.{name}")
    } else if name.contains(|c: char| c == '\'' || c == '\\' || c.is_control()) {
        format!("{path}[{}]", serde_json::Value::from(name))
    } else {
        format!("{path}['{name}']")
    }
}
