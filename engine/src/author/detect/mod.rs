//! What one response shows of an API: its format, its records, its paging and their fields.
//!
//! It works on the bytes as they came, since a decoded tree would refuse the long numbers that rows may hold.

mod fields;
mod format;
mod paging;
mod records;
mod xml;

use std::borrow::Cow;

use flumen_codecs::json::{Path, span};
use flumen_codecs::{Block, BlockBuilder, html};

pub use self::format::{has_records, shows_format};
pub use self::paging::{Listing, Paging};
pub(super) use self::paging::{OFFSETS, PAGES};
pub(super) use self::records::Records;
use super::draft::{Table, Value};
use crate::exchange::Sample;
use crate::exchange::plan::Format;
use crate::job::format_name;
use crate::secret;

/// How many records are looked at for their fields.
const SAMPLED_RECORDS: usize = 100;

/// The settings that a response calls for.
#[derive(Clone, Debug, Default)]
pub struct Detection {
    /// The body's format, if it is one that has records.
    pub format: Option<Format>,
    /// Whether `format = "auto"` would come to another.
    is_mislabelled: bool,
    /// The path to the records, unless they are the body itself.
    pub records: Option<String>,
    /// The paths of the lists in a document, when nothing tells which holds the records.
    pub rivals: Vec<String>,
    /// Whether the body is a list of records or holds one, rather than being a single record.
    pub is_list: bool,
    /// How the next page is asked for.
    pub paging: Paging,
    /// What is too weak a sign of more pages to fail on.
    pub doubt: Option<&'static str>,
    /// The condition by which a 200 of this API reports an error.
    failure: Option<&'static str>,
    /// The first records.
    first: Block,
}

impl Detection {
    /// Looks at a successful response. With `records`, that is where they are.
    pub fn of(sample: &Sample, records: Option<&Path>) -> Self {
        let format = format::of(sample);
        let is_mislabelled = format.is_some() && format != sample.format;
        let mut found = Self { format, is_mislabelled, ..Self::default() };
        let json = (format == Some(Format::Json)).then(|| format::document(sample)).flatten();
        let is_whole = matches!(json, Some(Cow::Borrowed(_)));
        let mut listing = Listing::of(sample, json.as_deref());
        if let Some(document) = listing.document {
            let find = || Records::find(document, sample.url.path(), listing.hinted().is_some());
            let path = match records.cloned().map_or_else(find, Records::At) {
                Records::At(path) => Some(path),
                Records::Several(rivals) => {
                    found.rivals = rivals;
                    None
                }
                Records::Whole => None,
            };
            let (is_list, all) = records::select(document, path.as_ref());
            let mut first = BlockBuilder::default();
            for record in all.iter().take(SAMPLED_RECORDS).filter(|_| found.rivals.is_empty()) {
                span::write_compact(first.buffer(), record);
                first.end_row();
            }
            (found.is_list, found.first) = (is_list, first.finish());
            found.records = path.as_ref().map(Path::to_string);
            found.failure = failure(document, is_list && all.is_empty()).filter(|_| is_whole);
            (listing.path, listing.records) = (path, is_whole.then_some(all.len() as u64));
        } else if let Some(format) = format.filter(|format| format.is_lines()) {
            (found.is_list, found.first) =
                (true, format::first_lines(sample, format).split_to(SAMPLED_RECORDS));
        }
        found.paging = if found.is_list { listing.paging() } else { listing.paging_of_one() };
        if let Some(page) = (format == Some(Format::Xml)).then(|| xml::Page::of(&sample.body)).flatten() {
            found.records = page.records.filter(|_| records.is_none());
            found.paging.more = found.paging.more.or(page.more);
        }
        let is_unpaged = found.paging.paginate.is_none() && found.paging.more.is_none();
        found.doubt = (is_unpaged && found.is_list && listing.is_full())
            .then_some("there are just as many records as the request asks for, so the server may have more");
        found
    }

    /// Adds what was found to a step. With a `guard`, the step also fails when that condition holds.
    pub fn write(&self, step: &mut Table, guard: Option<&str>) {
        if self.is_mislabelled {
            step.add("format", format_name(self.format));
        }
        if let Some(records) = &self.records {
            step.add("records", Value::literal(records));
        }
        suggest_records(&self.rivals, step);
        if let Some(paginate) = &self.paging.paginate {
            step.add("paginate", paginate.clone());
        }
        if let Some(total) = &self.paging.total {
            step.add("total", Value::literal(total));
        }
        let rules: Vec<_> = self.failure.into_iter().chain(guard).map(fails_when).collect();
        if !rules.is_empty() {
            step.add("on", Value::List(rules));
        }
    }

    /// The columns of the first records, with nested objects spread out. Empty if they are no objects.
    pub fn fields(&self) -> Table {
        fields::suggest(&self.first)
    }

    /// Why no job can be made of `sample`, if none can.
    pub fn refusal(&self, sample: &Sample) -> Option<String> {
        let why = match self.format {
            None | Some(Format::Json) if html::looks_like_html(&sample.body) => {
                "the response is a web page, not data; check the URL and the credentials"
            }
            _ => return None,
        };
        Some(format!("{}: {why}: {}", sample.url, secret::excerpt(&sample.body, 200)))
    }

    /// What was chosen, in a line.
    pub fn describe(&self) -> String {
        let format = self.format.map_or("one value, neither JSON nor lines".into(), |format| {
            format!("format {}", format_name(Some(format)))
        });
        let records = match &self.records {
            _ if !self.rivals.is_empty() => "several lists".into(),
            Some(path) => format!("records at {path}"),
            None if self.is_list => "a list of records".into(),
            None => "a single record".into(),
        };
        let paging = match (&self.paging.paginate, &self.paging.more) {
            (Some(table), _) => format!("paginate = {}", Value::Table(table.clone())),
            (None, Some(_)) => "paging unknown".into(),
            (None, None) => "no paging".into(),
        };
        format!("{format}, {records}, {paging}")
    }
}

/// Adds each of `rivals` to a step, as a comment.
pub(super) fn suggest_records(rivals: &[String], step: &mut Table) {
    for rival in rivals {
        step.add("records", Value::literal(rival)).enabled(false).comment("choose one of these");
    }
}

/// A rule that fails a step when `condition` holds.
fn fails_when(condition: &str) -> Value {
    Table::default().with("when", Value::literal(condition)).with("action", "fail").into()
}

/// The condition by which `document` reports an error, or would. With `is_empty`, its list has no records.
fn failure(document: &[u8], is_empty: bool) -> Option<&'static str> {
    let has = |name| span::member(document, name).is_some();
    // What has an ID is a record, which may tell of some other failure.
    let says = |name, value: &str| {
        span::member(document, name) == Some(value.as_bytes())
            && ["error", "errors", "message"].into_iter().any(has)
            && !records::has_identity(document)
    };
    let is_graphql = span::members(document)
        .all(|(key, _)| ["data", "errors", "extensions"].iter().any(|name| span::is_named(key, name)));
    match span::member(document, "ok") {
        Some(b"true") => Some("$.ok = false"),
        Some(b"false") if has("error") => Some("$.ok = false"),
        _ if says("success", "false") => Some("$.success = false"),
        _ if says("status", r#""error""#) => Some("$.status = 'error'"),
        _ if is_empty && span::member(document, "errors").is_some_and(|errors| errors.starts_with(b"[")) => {
            Some("$.errors IS NOT EMPTY")
        }
        _ if is_graphql && (has("errors") || span::member(document, "data")?.starts_with(b"{")) => {
            Some("$.errors IS NOT EMPTY")
        }
        _ => None,
    }
}
