//! Signs in a response that there is a next page.

use std::fmt;

use flumen_codecs::json::Key;
use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::link;
use http::HeaderMap;
use http::header::LINK;

/// How a response plainly points to its next page. It prints as the `paginate` table that follows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hint {
    /// `type`: `link`, `next_url` or `cursor`.
    pub kind: &'static str,
    /// Where the URL or cursor is.
    pub from: Option<String>,
    /// Where such a cursor usually goes.
    pub into: Option<String>,
    /// What marks the last page, which may still have a URL or cursor.
    pub until: Option<String>,
}

/// A member of a page, or of an object in which the page keeps its paging.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    /// Its JSONPath.
    pub path: String,
    /// Its name.
    pub name: String,
    /// The letters of its name, in lower case.
    pub plain: String,
    /// Its value.
    pub value: &'a [u8],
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
    ("nextpage", ["page", "page"]),
    ("nextoffset", ["offset", "offset"]),
    ("continue", ["continue", "continue"]),
];

/// Objects in which APIs keep their paging, beside those whose names start with `pag`.
const HOLDERS: &[&str] = &["links", "meta", "metadata", "info", "resultinfo", "responsemetadata", "cursor"];

/// Members that are false on the last page.
const MORE_NAMES: &[&str] =
    &["hasmore", "hasnext", "hasnextpage", "hasmorepage", "hasmorepages", "more", "morerecords"];

/// How deep a GraphQL connection is looked for.
const RELAY_DEPTH: usize = 6;

impl Hint {
    /// Looks in the headers, and in a valid JSON `body` if that holds a list.
    pub fn find(headers: &HeaderMap, body: Option<&[u8]>) -> Option<Self> {
        if link::find(headers.get_all(LINK).iter().map(|value| value.as_bytes()), "next").is_some() {
            return Some(Self { kind: "link", ..Self::default() });
        }
        if headers.get("sforce-locator").is_some_and(|locator| locator != "null") {
            let from = "http.headers.sforce-locator";
            return Some(Self::cursor(from, "query.locator", Some(format!("{from} = 'null'"))));
        }
        let body = body.filter(|body| span::kind(body) == Kind::Object)?;
        let plain = if holds_list(body) { search(body) } else { None };
        plain.or_else(|| relay(span::member(body, "data")?, "$.data", RELAY_DEPTH))
    }

    /// The keys of its `paginate` table, with their values.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let optional = [("from", &self.from), ("into", &self.into), ("until", &self.until)];
        let given = optional.into_iter().filter_map(|(key, value)| Some((key, value.as_deref()?)));
        std::iter::once(("type", self.kind)).chain(given)
    }

    fn cursor(from: &str, into: &str, until: Option<String>) -> Self {
        Self { kind: "cursor", from: Some(from.into()), into: Some(into.into()), until }
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.settings().map(|(key, value)| format!("{key} = {}", serde_json::Value::from(value)));
        write!(f, "{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
    }
}

impl Member<'_> {
    /// Whether it is a boolean that says if more pages follow.
    pub fn is_more_flag(&self) -> bool {
        span::kind(self.value) == Kind::Bool && MORE_NAMES.contains(&&*self.plain)
    }

    /// Whether it holds a text or number that could name a page.
    pub fn is_set(&self) -> bool {
        matches!(span::kind(self.value), Kind::String | Kind::Number)
            && !matches!(self.value, b"\"\"" | b"0" | b"\"0\"" | b"-1")
    }
}

/// The members of each object on the way from `body` to the list at `keys`, and of those in them that hold paging.
///
/// Only those whose [`letters`] are `wanted` cost an allocation.
pub fn envelope_members<'a>(body: &'a [u8], keys: &[Key], wanted: fn(&str) -> bool) -> Vec<Member<'a>> {
    fn add<'a>(
        object: &'a [u8],
        path: &str,
        depth: usize,
        wanted: fn(&str) -> bool,
        out: &mut Vec<Member<'a>>,
    ) {
        let mut plain = String::new();
        for (key, value) in span::members(object) {
            plain.clear();
            plain.extend(letters(key));
            let is_holder = || plain.starts_with("pag") || HOLDERS.contains(&&*plain);
            if depth > 0 && span::kind(value) == Kind::Object && is_holder() {
                add(value, &member_path(path, &span::text(key)), depth - 1, wanted, out);
            } else if wanted(&plain) {
                let name = span::text(key).into_owned();
                out.push(Member { path: member_path(path, &name), name, plain: plain.clone(), value });
            }
        }
    }
    let mut members = Vec::new();
    for keys in (0..keys.len().max(1)).map(|depth| &keys[..depth]) {
        add(span::get(body, keys).unwrap_or_default(), &span::path_text(keys), 2, wanted, &mut members);
    }
    members
}

fn search(body: &[u8]) -> Option<Hint> {
    let members = envelope_members(body, &[], |name| {
        [URL_NAMES, MORE_NAMES, &["link", "links"]].iter().any(|names| names.contains(&name))
            || CURSOR_NAMES.iter().any(|(known, _)| *known == name)
    });
    let flag = members.iter().find(|member| member.is_more_flag());
    if flag.is_some_and(|flag| flag.value == b"false") {
        return None;
    }
    let until = flag.map(|flag| format!("{} = false", flag.path));
    let url = members.iter().find_map(|Member { path, plain, value, .. }| match &**plain {
        "link" | "links" => span::elements(value).find_map(|link| typed_link(link, path)),
        _ if URL_NAMES.contains(&&**plain) => url_in(value, path.clone()),
        _ => None,
    });
    if url.is_some() {
        return Some(Hint { kind: "next_url", from: url, into: None, until });
    }
    // Stripe, and the many that copy it, mark a page like this. So does Notion, which has a cursor.
    let is_list_object = span::member(body, "object") == Some(b"\"list\"");
    for member in members.iter().filter(|member| member.is_set()) {
        let Some((_, names)) = CURSOR_NAMES.iter().find(|(name, _)| *name == member.plain) else { continue };
        let name = names[usize::from(!member.name.contains('_'))];
        let name = if is_list_object && name == "cursor" { "start_cursor" } else { name };
        let zero = (span::kind(member.value) == Kind::Number).then(|| format!("{} <= 0", member.path));
        return Some(Hint::cursor(&member.path, &format!("query.{name}"), until.or(zero)));
    }
    // The records may have streamed out of `data` by now.
    let data =
        span::member(body, "data").filter(|data| until.is_some() && span::kind(data) == Kind::Array)?;
    span::elements(data).take(1).try_for_each(|record| span::member(record, "id").map(drop))?;
    match span::member(body, "last_id") {
        Some(_) => is_list_object.then(|| Hint::cursor("$.last_id", "query.after", until)),
        None => {
            let is_alone = span::members(body).count() == 2;
            (is_list_object || is_alone).then(|| Hint::cursor("page.last.id", "query.starting_after", until))
        }
    }
}

/// A GraphQL connection that has a next page, in or under the `object` at `path`.
fn relay(object: &[u8], path: &str, depth: usize) -> Option<Hint> {
    let Some(info) = span::member(object, "pageInfo") else {
        let mut inner = span::members(object).filter(|(_, value)| depth > 0 && value.starts_with(b"{"));
        return inner.find_map(|(key, value)| relay(value, &member_path(path, &span::text(key)), depth - 1));
    };
    let has_cursor = span::member(info, "endCursor").is_some_and(|value| span::kind(value) == Kind::String);
    (has_cursor && span::member(info, "hasNextPage") == Some(b"true")).then(|| {
        let until = format!("{path}.pageInfo.hasNextPage = false");
        Hint::cursor(&format!("{path}.pageInfo.endCursor"), "body.variables.after", Some(until))
    })
}

/// The path of a URL at `path`, or in an object there as in HAL and JSON:API.
fn url_in(value: &[u8], path: String) -> Option<String> {
    let is_url = |value: &[u8]| {
        let text = span::text(value);
        span::kind(value) == Kind::String
            && (["http://", "https://", "?"].iter().any(|start| text.starts_with(start))
                // A cursor in Base64 may start with a slash too.
                || text.starts_with('/') && text.contains(['?', '-', '.'])
                || text.split_once('?').is_some_and(|(_, query)| query.contains('=')))
    };
    if is_url(value) {
        return Some(path);
    }
    let name =
        ["href", "url", "uri", "link"].into_iter().find(|name| span::member(value, name).is_some_and(is_url));
    name.map(|name| member_path(&path, name))
}

/// An element of a list of links, as in FHIR bundles and OGC APIs.
fn typed_link(link: &[u8], path: &str) -> Option<String> {
    let rel = ["rel", "relation"].into_iter().find(|name| span::member(link, name) == Some(b"\"next\""))?;
    url_in(link, format!("{path}[?@.{rel} == 'next']"))
}

/// Whether `value` is an object with an array near its top, as the envelope of a page is.
pub fn holds_list(value: &[u8]) -> bool {
    fn within(value: &[u8], depth: usize) -> bool {
        let has_list = |(_, value)| span::kind(value) == Kind::Array || depth > 1 && within(value, depth - 1);
        span::kind(value) == Kind::Object && span::members(value).any(has_list)
    }
    within(value, 3)
}

/// The name of a member such as `has_more` that is true, on the way from `body` to the list at `keys`.
pub fn promise_of_more(body: &[u8], keys: &[Key]) -> Option<String> {
    let mut members = envelope_members(body, keys, |name| MORE_NAMES.contains(&name)).into_iter();
    members.find(|member| member.value == b"true").map(|member| member.name)
}

/// The letters of `name`, in lower case.
pub fn letters(name: &[u8]) -> impl Iterator<Item = char> {
    name.iter().filter(|byte| byte.is_ascii_alphabetic()).map(|byte| byte.to_ascii_lowercase().into())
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
