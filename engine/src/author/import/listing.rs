//! `records` and `paginate`, from a recorded response or one made up from a schema.

use flumen_codecs::Limits;
use flumen_codecs::json::Key;
use flumen_codecs::json::span::{self, Kind};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::names::plain;
use super::request::Request;
use crate::author::detect::{OFFSETS, PAGES, Records, suggest_records};
use crate::author::draft::{Table, Value};
use crate::paging::Hint;

/// Parts of the names that APIs put beside a list to describe it.
const ABOUT_A_LIST: [&str; 23] = [
    "context", "count", "cursor", "error", "kind", "limit", "link", "message", "meta", "more", "next",
    "object", "offset", "ok", "pag", "prev", "size", "start", "status", "success", "total", "url", "warning",
];
const SIZES: [&str; 8] = ["limit", "perpage", "pagesize", "pagelimit", "maxresults", "top", "size", "count"];
const CURSORS: [&str; 7] =
    ["cursor", "pagetoken", "nexttoken", "nextpagetoken", "continuationtoken", "startcursor", "pagecursor"];
const PAGE_SIZE: u64 = 100;

/// What a definition says of a query parameter.
pub(super) struct Declared {
    pub name: String,
    pub minimum: Option<u64>,
    pub default: Option<u64>,
    pub maximum: Option<u64>,
}

impl Request {
    pub fn learn_from_recording<'a>(
        &mut self,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
        body: &[u8],
    ) {
        let links = headers.filter(|(name, _)| name.eq_ignore_ascii_case("link"));
        let links = links.filter_map(|(_, value)| {
            Some((HeaderName::from_static("link"), HeaderValue::try_from(value).ok()?))
        });
        if let Ok(body) = flumen_codecs::json::validate(body, &Limits::default()) {
            self.learn(&links.take(16).collect(), body, &[]);
        }
    }

    /// Sets what is plain from a response with valid JSON, and suggests in comments what is only likely.
    pub fn learn(&mut self, headers: &HeaderMap, body: &[u8], query: &[Declared]) {
        let hint = Hint::find(headers, Some(body));
        let is_list = match Records::find(body, self.url.cut("?").0.outline(), hint.is_some()) {
            Records::At(path) => {
                let is_plain = hint.is_some() || is_envelope(body, path.leading_keys());
                let entry = self.response.add("records", Value::literal(&path.to_string())).enabled(is_plain);
                entry.comment(if is_plain { "" } else { "for a row from each element" });
                is_plain
            }
            Records::Several(rivals) => {
                suggest_records(&rivals, &mut self.response);
                false
            }
            Records::Whole if span::kind(body) == Kind::Array => true,
            Records::Whole if hint.is_none() => return,
            Records::Whole => false,
        };
        let Some((paginate, doubt)) =
            hint.map(|hint| hinted(hint, query)).or_else(|| by_parameters(body, query))
        else {
            return;
        };
        let doubt = doubt.or((!is_list).then_some("set `records` first"));
        if doubt.is_none() && matches!(paginate.text("type"), Some("offset" | "page")) {
            let slots = ["into", "size_into"].into_iter().filter_map(|key| paginate.text(key));
            slots.filter_map(|slot| slot.strip_prefix("query.")).for_each(|name| self.leave_to_paging(name));
        }
        self.response.add("paginate", paginate).enabled(doubt.is_none()).comment(doubt.unwrap_or_default());
        if doubt.is_some() {
            self.note(
                "the results come in pages, and only the first is read until the suggested `paginate` is on",
            );
        }
    }
}

/// Whether all that lies beside the way to the list at `keys` only describes that list.
fn is_envelope(value: &[u8], keys: &[Key]) -> bool {
    let [Key::Name(next), rest @ ..] = keys else { return true };
    span::members(value).all(|(key, member)| match span::text(key) {
        name if name == *next => is_envelope(member, rest),
        name => ABOUT_A_LIST.iter().any(|part| plain(&name).contains(part)),
    })
}

/// A `paginate` table, and what must be checked before it is turned on.
type Paging = (Table, Option<&'static str>);

fn hinted(mut hint: Hint, query: &[Declared]) -> Paging {
    let mut doubt = None;
    if let Some(into) = &mut hint.into {
        let usual = query.iter().find(|declared| into.strip_prefix("query.") == Some(&declared.name));
        match usual.or_else(|| find(query, &CURSORS)) {
            Some(declared) => *into = format!("query.{}", declared.name),
            None => doubt = Some("check which parameter takes the cursor"),
        }
    }
    (Table::from(&hint), doubt)
}

fn by_parameters(body: &[u8], query: &[Declared]) -> Option<Paging> {
    if let Some(after) = find(query, &["startingafter"]).filter(|_| span::member(body, "has_more").is_some())
    {
        let table = of_type("cursor").with("from", "page.last.id").with("into", slot(&after.name));
        return Some((table.with("until", "$.has_more = false"), None));
    }
    let size = find(query, &SIZES);
    let (kind, position) = match find(query, OFFSETS).filter(|_| size.is_some()) {
        Some(offset) => ("offset", offset),
        None => ("page", find(query, PAGES)?),
    };
    // A wrong guess would silently lose the first page.
    let first = position.default.or(position.minimum).or((kind == "offset").then_some(0));
    let mut table = of_type(kind).with("into", slot(&position.name)).with("first", first.unwrap_or(1));
    if let Some(size) = size {
        let count = size.maximum.or(size.default).unwrap_or(PAGE_SIZE).clamp(1, PAGE_SIZE);
        table = table.with("size", count).with("size_into", slot(&size.name));
    }
    Some((table, first.is_none().then_some("check whether pages count from 0 or 1")))
}

fn find<'a>(query: &'a [Declared], names: &[&str]) -> Option<&'a Declared> {
    names.iter().find_map(|name| query.iter().find(|declared| plain(&declared.name) == *name))
}

fn of_type(kind: &str) -> Table {
    Table::default().with("type", kind)
}

fn slot(parameter: &str) -> Value {
    Value::literal(&format!("query.{parameter}"))
}
