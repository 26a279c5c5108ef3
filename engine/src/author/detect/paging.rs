//! How a listing goes on: by what [`Hint`] finds, by counting, or in a way that one page does not show.

use flumen_codecs::json::Path;
use flumen_codecs::json::span::{self, Kind};
use http::HeaderMap;
use http::header::CONTENT_RANGE;

use crate::author::draft::{Table, Value};
use crate::client::Request;
use crate::exchange::Sample;
use crate::expr::time::Time;
use crate::paging::{Hint, Member, envelope_members, letters, member_path};

// Names of members and parameters, as their letters in lower case.
#[rustfmt::skip]
const TOTALS: &[&str] = &[
    "total", "totalcount", "totalresults", "totalitems", "totalrecords", "totalelements", "totalentries", "totalsize",
    "totalrows", "totalhits", "numfound", "odatacount", "numbermatched", "count",
];
const PAGE_COUNTS: &[&str] = &["totalpages", "pagecount", "lastpage", "pages", "nbpages", "numpages"];
pub const OFFSETS: &[&str] = &["offset", "skip", "startat", "startindex", "pageoffset"];
pub const PAGES: &[&str] = &["page", "currentpage", "pagenumber", "pagenum", "pageno", "pageindex"];
const SIZES: &[&str] = &[
    "limit",
    "maxresults",
    "perpage",
    "pagesize",
    "pagelimit",
    "size",
    "top",
    "take",
    "rows",
    "itemsperpage",
];
const CURSORS: &[&str] = &["cursor", "after", "pagetoken", "nexttoken", "startcursor", "continuationtoken"];

const TOTAL_HEADERS: &[&str] =
    &["x-total-count", "x-total", "x-wp-total", "total-count", "x-pagination-total-count"];

/// What else a count of all records is called, after a word such as `total`. Such a count only shows that there are more.
#[rustfmt::skip]
const COUNTED: &[&str] = &[
    "records", "recordcount", "results", "resultcount", "items", "itemcount", "rows", "rowcount", "entries", "hits",
];

/// One page of records, with the request for it.
#[derive(Clone, Debug)]
pub struct Listing<'a> {
    /// The request.
    pub request: &'a Request,
    /// The response's headers.
    pub headers: &'a HeaderMap,
    /// Its JSON document.
    pub document: Option<&'a [u8]>,
    /// Where in that the records are.
    pub path: Option<Path>,
    /// How many they are, if all have been seen.
    pub records: Option<u64>,
}

/// What a page shows of the pages after it.
#[derive(Clone, Debug, Default)]
pub struct Paging {
    /// The `paginate` that reads them.
    pub paginate: Option<Table>,
    /// The `total` to hold that to.
    pub total: Option<String>,
    /// What shows that there are some: a condition, or words if they can be followed by a [`Hint`].
    pub more: Option<String>,
}

/// A whole number in a request or response.
struct Number {
    /// A reference to it, or the slot that it is in.
    place: String,
    name: String,
    value: u64,
}

impl<'a> Listing<'a> {
    pub(super) fn of(sample: &'a Sample, document: Option<&'a [u8]>) -> Self {
        let Sample { request, headers, .. } = sample;
        Self { request, headers, document, path: None, records: None }
    }

    /// How to read the other pages, and whether there are any.
    pub fn paging(&self) -> Paging {
        self.hinted().unwrap_or_else(|| {
            let members = self.members();
            let more = self.sign_of_more(&members);
            let (paginate, total) = self.counted(&members).unzip();
            Paging { paginate, total: total.flatten(), more }
        })
    }

    /// The paging of a document in which no list was found. Only a flag can outweigh that.
    pub(super) fn paging_of_one(&self) -> Paging {
        self.hinted().unwrap_or_else(|| {
            let flag =
                self.members().into_iter().find(|member| member.is_more_flag() && member.value == b"true");
            Paging { more: flag.map(|flag| flag.path + " = true"), ..Paging::default() }
        })
    }

    /// Whether the page has just as many records as the request asks for.
    pub(super) fn is_full(&self) -> bool {
        self.parameter(SIZES).is_some_and(|size| Some(size.value) == self.records)
    }

    /// The paging that the response plainly shows.
    pub(super) fn hinted(&self) -> Option<Paging> {
        let mut hint = Hint::find(self.headers, self.document)?;
        // `has_more` alone does not outweigh a request that counts its pages.
        let is_counted = self.parameter(OFFSETS).or_else(|| self.parameter(PAGES)).is_some();
        if is_counted && hint.from.as_deref() == Some("page.last.id") {
            return None;
        }
        let body = span::member(&self.request.body, "query").map(span::text);
        match hint.into.as_deref().map(|into| into.strip_prefix("query.")) {
            Some(Some(usual)) => {
                // An `after` that holds a time chooses the records, and must stay.
                let own = (self.parameters().into_iter())
                    .find(|(_, name, text)| is_one_of(name, CURSORS) && Time::parse(text).is_none());
                hint.into = Some(own.map_or_else(|| self.slot(usual), |(slot, ..)| slot));
            }
            // A GraphQL cursor has a place only if the query has a variable for it.
            Some(None) => match body.as_deref().and_then(after_variable) {
                Some(name) => hint.into = Some(format!("body.variables.{name}")),
                None => {
                    let more = hint.until.map(|until| until.replace(" = false", " = true"));
                    return Some(Paging { more, ..Paging::default() });
                }
            },
            None => {}
        }
        Some(Paging {
            paginate: Some(Table::from(&hint)),
            total: None,
            more: Some(format!("paginate = {hint}")),
        })
    }

    /// Paging by offset or page number, with its total, if the response or request says where it stands.
    fn counted(&self, members: &[Member<'_>]) -> Option<(Table, Option<String>)> {
        let (total, pages) = (self.total(members), number(members, PAGE_COUNTS));
        let flag = members.iter().find(|member| member.is_more_flag());
        // Spring calls the page `number`.
        let page = number(members, PAGES).or_else(|| pages.as_ref().and(number(members, &["number"])));
        let page = page.map(|page| match is_one_of(&page.name, &["currentpage", "number"]) {
            true => Number { name: "page".into(), ..page },
            false => page,
        });
        // Solr calls the offset `start`, which elsewhere is a time.
        let offset = number(members, OFFSETS).or_else(|| total.as_ref().and(number(members, &["start"])));
        let (is_offset, at) = match (self.parameter(OFFSETS), self.parameter(PAGES)) {
            (Some(asked), _) => (true, asked),
            (_, Some(asked)) => (false, asked),
            _ => {
                let is_offset = offset.is_some();
                let shown =
                    offset.or(page).filter(|_| total.is_some() || pages.is_some() || flag.is_some())?;
                (is_offset, Number { place: self.slot(&shown.name), ..shown })
            }
        };
        let mut table = Table::default().with("type", if is_offset { "offset" } else { "page" });
        table.add("into", Value::literal(&at.place));
        if at.value != u64::from(!is_offset) {
            table.add("first", at.value);
        }
        let counts_from_one = is_one_of(&at.name, &["startindex"]);
        if is_offset {
            let shown = number(members, SIZES).map(|size| {
                // SCIM answers `count` with `itemsPerPage`.
                let name = if counts_from_one && size.name == "itemsPerPage" { "count" } else { &size.name };
                Number { place: self.slot(name), ..size }
            });
            let (into, size) = match self.parameter(SIZES).or(shown) {
                Some(size) => (size.place, size.value),
                None => (self.slot("limit"), self.records?),
            };
            table.add("size", Some(size).filter(|&size| size > 0)?);
            table.add("size_into", Value::literal(&into));
        }
        let is_first = at.value <= u64::from(!is_offset || counts_from_one);
        // A `count` that the page reaches may be that of the page, and a total that it passes is of something else.
        let total = total.filter(|total| {
            is_first
                && (Some(total.value) > self.records
                    || total.name != "count" && Some(total.value) == self.records)
        });
        let until = match (flag, pages) {
            (Some(flag), _) => Some(format!("{} = false", flag.path)),
            (None, Some(pages)) if !is_offset && total.is_none() && at.value == 1 => {
                Some(format!("page.number >= {}", pages.place))
            }
            _ => None,
        };
        until.into_iter().for_each(|until| _ = table.add("until", Value::literal(&until)));
        Some((table, total.map(|total| total.place)))
    }

    /// A condition that holds for this page, and suggests that it is not the last.
    fn sign_of_more(&self, members: &[Member<'_>]) -> Option<String> {
        if let Some(flag) = members.iter().find(|member| member.is_more_flag()) {
            return (flag.value == b"true").then(|| format!("{} = true", flag.path));
        }
        let by_member = members.iter().find_map(|member| {
            let Member { path, plain, value, .. } = member;
            match (&**plain, *value) {
                ("last" | "islast" | "islastpage" | "done", b"false") => Some(format!("{path} = false")),
                (_, b"true") if plain.contains("more") || plain.ends_with("truncated") => {
                    Some(format!("{path} = true"))
                }
                ("exceededtransferlimit", b"true") => Some(format!("{path} = true")),
                ("offset", _) if span::kind(value) == Kind::String && whole_number(value).is_none() => {
                    member.is_set().then(|| format!("{path} IS NOT EMPTY"))
                }
                _ if names_next_page(plain) && (member.is_set() || span::members(value).next().is_some()) => {
                    Some(format!("{path} IS NOT EMPTY"))
                }
                _ => None,
            }
        });
        let by_header = || {
            let is_set = |value: &http::HeaderValue| !value.is_empty() && value != "null";
            let is_sign = |name: &str| {
                names_next_page(&String::from_iter(letters(name.trim_start_matches("x-").as_bytes())))
            };
            let (name, _) =
                self.headers.iter().find(|(name, value)| is_sign(name.as_str()) && is_set(value))?;
            Some(format!("http.headers.{name} IS NOT EMPTY"))
        };
        by_member.or_else(by_header).or_else(|| self.count_above_page(members))
    }

    /// A condition on a count of records or pages, in the body or a header, that this page does not reach.
    fn count_above_page(&self, members: &[Member<'_>]) -> Option<String> {
        let total = self.total(members).map(|total| (total.place, "totalrecords".to_owned(), total.value));
        let in_body = members.iter().filter_map(|member| {
            Some((member.path.clone(), member.plain.clone(), whole_number(member.value)?))
        });
        let in_headers = self.headers.iter().filter_map(|(name, value)| {
            let plain = letters(name.as_str().trim_start_matches("x-").as_bytes()).collect::<String>();
            Some((format!("http.headers.{name}"), plain, value.to_str().ok()?.parse().ok()?))
        });
        let by_count =
            total.into_iter().chain(in_body).chain(in_headers).find_map(|(place, plain, count)| {
                let of_all = plain.contains("total") || plain.starts_with("nb") || plain.ends_with("count");
                let reached = match &*plain {
                    _ if PAGE_COUNTS.contains(&&*plain) => 1,
                    _ if of_all && ["pages", "pagecount"].iter().any(|end| plain.ends_with(end)) => 1,
                    _ if of_all && COUNTED.iter().any(|end| plain.ends_with(end)) => self.records?,
                    _ => return None,
                };
                (count > reached).then(|| format!("{place} > {reached}"))
            });
        // As in `0-24/319` and `items 0-24/319`.
        by_count.or_else(|| {
            let range =
                self.headers.get(CONTENT_RANGE)?.to_str().ok().filter(|range| !range.starts_with("bytes"))?;
            let total: u64 = range.rsplit_once('/')?.1.parse().ok()?;
            (total > self.records?).then(|| "http.headers.content-range IS NOT EMPTY".into())
        })
    }

    /// The members of each object on the way to the records.
    fn members(&self) -> Vec<Member<'a>> {
        let keys = self.path.as_ref().map_or(&[][..], Path::leading_keys);
        envelope_members(self.document.unwrap_or_default(), keys, |_| true)
    }

    fn total(&self, members: &[Member<'_>]) -> Option<Number> {
        // Elasticsearch wraps it.
        let wrapped = || {
            let total = members.iter().find(|member| member.plain == "total")?;
            let value = whole_number(span::member(total.value, "value")?)?;
            Some(Number { place: member_path(&total.path, "value"), name: "total".into(), value })
        };
        let in_header = |&name: &&str| {
            let value = self.headers.get(name)?.to_str().ok()?.trim().parse().ok()?;
            Some(Number { place: format!("http.headers.{name}"), name: name.into(), value })
        };
        TOTAL_HEADERS.iter().find_map(in_header).or_else(|| number(members, TOTALS)).or_else(wrapped)
    }

    /// The slot, name and text of each parameter in the request's query and JSON body.
    fn parameters(&self) -> Vec<(String, String, String)> {
        let query = form_urlencoded::parse(self.request.url.query().unwrap_or_default().as_bytes());
        let query = query.map(|(name, value)| (format!("query.{name}"), name.into(), value.into()));
        let body = span::members(&self.request.body).map(|(key, value)| {
            let name = span::text(key);
            (member_path("body", &name), name.into(), span::text(value).into())
        });
        query.chain(body).collect()
    }

    fn parameter(&self, names: &[&str]) -> Option<Number> {
        let mut named = self.parameters().into_iter().filter(|(_, name, _)| is_one_of(name, names));
        named.find_map(|(place, name, text)| Some(Number { place, name, value: text.parse().ok()? }))
    }

    /// Where a parameter goes that the request lacks: with the others.
    fn slot(&self, name: &str) -> String {
        if self.request.body.starts_with(b"{") { member_path("body", name) } else { format!("query.{name}") }
    }
}

/// The whole number among `members` that has the earliest of `names`.
fn number(members: &[Member<'_>], names: &[&str]) -> Option<Number> {
    let mut named = names.iter().flat_map(|name| members.iter().filter(move |member| member.plain == *name));
    named.find_map(|Member { path, name, value, .. }| {
        Some(Number { place: path.clone(), name: name.clone(), value: whole_number(value)? })
    })
}

fn whole_number(value: &[u8]) -> Option<u64> {
    span::text(value).parse().ok()
}

fn is_one_of(name: &str, names: &[&str]) -> bool {
    names.iter().any(|known| letters(name.as_bytes()).eq(known.chars()))
}

/// Whether a member or header with these letters probably points to a next page.
fn names_next_page(plain: &str) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| plain.contains(part));
    let is_next = plain.contains("next")
        && has(&["page", "token", "offset", "id", "key", "start", "batch", "url", "uri", "link", "results"]);
    matches!(plain, "next" | "after" | "lastevaluatedkey")
        || (is_next || has(&["cursor", "continu", "scrollid", "marker", "pagetoken"]))
            && !has(&["prev", "before", "sync", "startcursor", "nextjs"])
}

/// The name in `after: $name`.
fn after_variable(query: &str) -> Option<&str> {
    query.split("after").skip(1).find_map(|rest| {
        let name = rest.trim_start().strip_prefix(':')?.trim_start().strip_prefix('$')?;
        name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
    })
}
