//! Where in a JSON document the records are.

use flumen_codecs::json::Path;
use flumen_codecs::json::span::{self, Kind};

use crate::paging::member_path;

/// How deep in objects a list is looked for.
const DEPTH: usize = 6;

/// What APIs call their list of records.
#[rustfmt::skip]
const LIST_NAMES: &[&str] = &[
    "content", "data", "docs", "documents", "edges", "elements", "entries", "entry", "features", "hits", "items", "list",
    "nodes", "objects", "records", "resources", "result", "results", "rows", "value", "values",
];

/// What they put beside it.
#[rustfmt::skip]
const ASIDES: &[&str] = &[
    "_links", "aggregations", "errors", "extensions", "facets", "included", "includes", "link", "links", "meta",
    "metadata", "pagination", "paging", "response_metadata", "sort", "warnings",
];

/// Where a document has its records.
pub enum Records {
    /// The document is the list, or the one record.
    Whole,
    /// In this list.
    At(Path),
    /// Any of these.
    Several(Vec<String>),
}

struct Candidate {
    path: String,
    is_named: bool,
    is_empty: bool,
    /// Whether more than a usual name speaks for it: it holds objects or arrays, or is what the URL asks for.
    is_likely: bool,
}

impl Records {
    /// Looks in the valid JSON `document` that the path of a URL gave. With `is_paged`, it shows a next page.
    pub fn find(document: &[u8], url_path: &str, is_paged: bool) -> Self {
        // A pair of a header and a list is as likely an envelope as two records.
        if span::elements(document).take(3).map(span::kind).eq([Kind::Object, Kind::Array]) {
            return Self::Several(vec!["$".into(), "$[1]".into()]);
        }
        let subject = url_path.rsplit('/').find(|segment| !segment.is_empty()).unwrap_or_default();
        let mut lists = Vec::new();
        gather(document, "$", subject.split('.').next().unwrap_or_default(), DEPTH, &mut lists);
        let is_bundle = span::member(document, "resourceType") == Some(b"\"Bundle\"");
        if has_identity(document) && !is_paged && !is_bundle {
            return Self::Whole;
        }
        let is_named = lists.iter().any(|list| list.is_named);
        let is_likely = |named| lists.iter().any(|list| list.is_likely && list.is_named == named);
        if is_named && is_likely(false) && !is_likely(true) {
            let rivals = lists.into_iter().filter(|list| list.is_named || list.is_likely);
            return Self::Several(rivals.map(|list| list.path).collect());
        }
        if is_named {
            lists.retain(|list| list.is_named);
        }
        if lists.iter().any(|list| !list.is_empty) {
            lists.retain(|list| !list.is_empty);
        }
        // A GraphQL connection may give the same records both ways.
        let twin = |path: &str| Some(format!("{}.edges[*].node", path.strip_suffix(".nodes")?));
        let twins: Vec<_> = lists.iter().filter_map(|list| twin(&list.path)).collect();
        lists.retain(|list| !twins.contains(&list.path));
        match &lists[..] {
            [] => Self::Whole,
            // An object with one empty member among others is more likely a record than an empty page.
            [list, ..] if list.is_empty && !is_named && !is_paged && span::members(document).count() > 3 => {
                Self::Whole
            }
            [list] => Path::parse(&list.path).map_or(Self::Whole, Self::At),
            _ => Self::Several(lists.into_iter().map(|list| list.path).collect()),
        }
    }
}

/// Whether what `path` leads to is a list, and its records.
pub(super) fn select<'a>(document: &'a [u8], path: Option<&Path>) -> (bool, Vec<&'a [u8]>) {
    let mut found = Vec::new();
    match path {
        Some(path) => path.select(document, &mut found),
        None => found.push(document),
    }
    match found[..] {
        _ if path.is_some_and(|path| !path.is_singular()) => (true, found),
        [list] if span::kind(list) == Kind::Array => (true, span::elements(list).collect()),
        _ => (false, found),
    }
}

/// Adds the lists in `object` that could be records. `subject` is what the URL asks for.
fn gather(object: &[u8], path: &str, subject: &str, depth: usize, lists: &mut Vec<Candidate>) {
    for (key, value) in span::members(object) {
        let name = span::text(key);
        let is_subject = name.eq_ignore_ascii_case(subject);
        if ASIDES.contains(&&*name) && !is_subject {
            continue;
        }
        let path = member_path(path, &name);
        match span::kind(value) {
            Kind::Array => {
                let first = span::elements(value).next();
                let is_named = is_subject || LIST_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known));
                let has_nodes =
                    name == "edges" && first.is_none_or(|edge| span::member(edge, "node").is_some());
                if is_named || first.is_none_or(|first| span::kind(first) == Kind::Object) {
                    let path = if has_nodes { format!("{path}[*].node") } else { path };
                    let is_nested = |first| matches!(span::kind(first), Kind::Object | Kind::Array);
                    let is_likely = is_subject || first.is_some_and(is_nested);
                    lists.push(Candidate { path, is_named, is_empty: first.is_none(), is_likely });
                }
            }
            Kind::Object if depth > 0 && (!has_identity(value) || has_connection(value)) => {
                gather(value, &path, subject, depth - 1, lists);
            }
            _ => {}
        }
    }
}

/// An object with an ID is a record, and the lists in it are its parts.
pub(super) fn has_identity(object: &[u8]) -> bool {
    let is_reply = span::member(object, "jsonrpc").is_some();
    !is_reply && ["id", "Id", "ID", "_id", "uuid"].iter().any(|name| span::member(object, name).is_some())
}

fn has_connection(object: &[u8]) -> bool {
    span::members(object).any(|(_, value)| span::member(value, "pageInfo").is_some())
}
