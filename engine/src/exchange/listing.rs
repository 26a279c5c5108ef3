//! The signs that a listing would be read in part, or miscounted.

use std::sync::atomic::Ordering::Relaxed;

use flumen_codecs::Ending;
use flumen_codecs::json::span;
use http::StatusCode;

use super::answer::Answer;
use super::call::Exchange;
use super::flow::Flow;
use super::plan::{Format, Paging, PagingKind};
use super::reading::Reading;
use crate::client::Level;
use crate::expr::{Reference, Root, Scope};
use crate::paging::{self, Hint, Unit, XmlHint};

impl Exchange<'_> {
    /// Whether a body that was read to its end is blank where a document is due: after a page that had one, or when
    /// the connection may simply have closed before its first byte.
    pub(super) fn lacks_page(&self, reading: &Reading, flow: &Flow) -> bool {
        let (answer, response) = (&reading.answer, &self.step.plan.response);
        let is_blank = answer.document.is_none() && !reading.has_records();
        let is_listing =
            || (response.records.is_some() || self.step.paging().is_some()) && !response.stream.follow;
        is_blank
            && matches!(answer.format, Some(Format::Json | Format::Xml))
            && answer.status != StatusCode::NO_CONTENT
            && !flow.has_lines
            && (self.pages > 0 || reading.body.ending() == Ending::Closed && is_listing())
    }

    /// Fails if the page at which the listing has ended plainly has a next one.
    pub(super) fn check_for_next_page(&self, answer: &Answer, scope: &Scope<'_>) -> Result<(), String> {
        let step = self.step;
        if matches!(step.plan.paging, Paging::Off) || step.plan.limit.is_some() {
            return Ok(());
        }
        let body = answer.document.as_deref().filter(|_| answer.format == Some(Format::Json));
        // A last page may still have a link or cursor, but `paginate` has then shown that it follows them.
        if self.pages == 0
            && let Some(paginate) = self.missing_paginate(answer, body)
        {
            return Err(format!(
                "the response shows a next page, which this step would miss; to read all pages, give the step \
                 {paginate}, or to read only the first, `paginate = false`"
            ));
        }
        let keys = step.json_records().map_or(&[][..], |path| path.leading_keys());
        let promise = body.and_then(|body| paging::promise_of_more(body, keys));
        match (step.paging().map(|paging| &paging.kind), promise) {
            (Some(PagingKind::Cursor { from, .. }), _)
                if self.pages == 0
                    && from.root() == Root::Page
                    && answer.last.is_some()
                    && from.value(scope).is_none() =>
            {
                Err(format!(
                    "the page's last record has no `{from}`, so there is no next page; check `paginate.from`"
                ))
            }
            (Some(_), Some(name)) => Err(format!(
                "`{name}` is true, but `paginate` finds no next page; check its `type` and `from` against the \
                 response, or say where it ends with `until`"
            )),
            (None, Some(name)) if !step.has_told_of_more.swap(true, Relaxed) => {
                step.tell(Level::Warning, || {
                    format!(
                        "`{name}` is true, but only one page is read; set `paginate`, or `paginate = false`"
                    )
                });
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Words for the `paginate` that would follow the next page that `answer` shows. `json` is its body, if that is JSON.
    fn missing_paginate(&self, answer: &Answer, json: Option<&[u8]>) -> Option<String> {
        if let Some(hint) = Hint::find(&answer.headers, json) {
            return Some(format!("`paginate = {hint}`"));
        }
        let xml = answer.document.as_deref().filter(|_| answer.format == Some(Format::Xml))?;
        let hint = XmlHint::find(xml, self.step.plan.response.records.is_some(), &self.step.context.limits)?;
        Some(match hint.paginate() {
            Some(table) => format!("`paginate = {table}`"),
            None => format!("a `paginate` that goes on while there is `{}`", hint.sign),
        })
    }

    /// Fails if paging counts records, and the envelope of the first page was taken for its one record.
    pub(super) fn check_count(&self, answer: &Answer) -> Result<(), String> {
        let plan = &self.step.plan;
        let counts = self.step.paging().is_some_and(|paging| match paging.kind {
            PagingKind::Counted { unit: Unit::Records, .. } => true,
            PagingKind::Counted { .. } => paging.until.is_none() && plan.rules.is_empty(),
            _ => false,
        });
        let is_json = answer.format == Some(Format::Json) && plan.response.records.is_none();
        match answer.document.as_deref().filter(|body| counts && is_json && paging::holds_list(body)) {
            Some(body) => Err(format!(
                "paging counts records, but the response is one object; set `records` to its list (the keys at \
                 `$` are: {})",
                span::list_keys(body)
            )),
            None => Ok(()),
        }
    }

    /// Fails if paging that counts would be misled, because `records` found fewer than the server listed.
    pub(super) fn check_listed(&self, answer: &Answer, records: u64) -> Result<(), String> {
        let Some(PagingKind::Counted { unit, .. }) = self.step.paging().map(|paging| &paging.kind) else {
            return Ok(());
        };
        match answer.listed {
            Some(listed) if records < listed && (records == 0 || *unit == Unit::Records) => Err(format!(
                "the page lists {listed} elements, and `records` finds {records} in them, so paging would miss or \
                 repeat rows; let `records` name the list itself, and reach into its elements with `fields`"
            )),
            _ => Ok(()),
        }
    }
}

/// Why `total` cannot be read from `answer`.
pub(super) fn absent_total(total: &Reference, answer: &Answer) -> String {
    let keys = total.path().and_then(|path| path.keys());
    match keys.zip(answer.document.as_deref()).filter(|(keys, document)| span::get(document, keys).is_none())
    {
        Some((keys, document)) => format!("cannot read `total`: {}", span::describe_missing(document, keys)),
        None => format!("`total` is `{total}`, which is not a count of records in this response"),
    }
}
