//! The request for a page: finding the next, rendering it, and sending it ahead of its turn.

use flumen_codecs::json::span;
use flumen_codecs::link;
use http::header::{LINK, SET_COOKIE};
use http::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};

use super::answer::Answer;
use super::attempt::Early;
use super::call::Exchange;
use super::fault::Fault;
use super::flow::Flow;
use super::plan::{FaultKind, PagingKind};
use super::request::with_parameters;
use crate::client::Request;
use crate::expr::{self, Http, Page, Scope, Subject};
use crate::net::Url;
use crate::paging::{self, Target};

/// What the request for a page may read of the page before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Previous {
    last: Option<String>,
    status: Option<u16>,
    headers: Vec<(String, String)>,
    document: Option<String>,
    is_xml: bool,
    body: Option<String>,
}

impl Exchange<'_> {
    /// The page that `answer` names as the next.
    pub(super) fn next_of(&self, answer: &Answer, scope: &Scope<'_>) -> Result<Option<Target>, String> {
        let value_of = |from: &expr::Reference| {
            let value = from.value(scope)?;
            // A path that can match many gives an array.
            let is_many = from.matches_many() && span::kind(&value) == span::Kind::Array;
            let value = if is_many { span::elements(&value).last()? } else { &value };
            (!matches!(value, b"null" | b"false" | b"\"\"")).then(|| value.to_vec())
        };
        let link = match self.step.paging().map(|paging| &paging.kind) {
            Some(PagingKind::Link { rel }) => {
                let is_here = |anchor: &str| {
                    !anchor.contains('#') && answer.url.join(anchor).is_ok_and(|url| url == answer.url)
                };
                link::find_with(answer.headers.get_all(LINK).iter().map(|v| v.as_bytes()), rel, is_here)
            }
            Some(PagingKind::NextUrl { from }) => match value_of(from) {
                Some(value) if span::kind(&value) == span::Kind::String => {
                    Some(span::text(&value).into_owned())
                }
                Some(value) => {
                    return Err(format!("`paginate.from` is {}, not a URL", span::kind(&value).noun()));
                }
                None => None,
            },
            Some(PagingKind::Cursor { from, .. }) => {
                return Ok(
                    value_of(from).map(|value| Target::Cursor(String::from_utf8_lossy(&value).into_owned()))
                );
            }
            Some(PagingKind::Counted { .. }) | None => None,
        };
        let Some(link) = link else { return Ok(None) };
        let next =
            answer.url.join(&link).map_err(|error| format!("the next page's URL cannot be used: {error}"))?;
        let is_used = self.step.paging().is_some_and(|paging| !paging.replaces_url);
        if is_used && answer.url.origin().is_https() && !next.origin().is_https() {
            return Err(format!(
                "the next page is at {next}, and https never steps down to http; page by `cursor`, `offset` or \
                 `page` instead"
            ));
        }
        Ok(Some(Target::Url(next.expose())))
    }

    /// What the next request may read of `answer`.
    pub(super) fn remember(&self, answer: &Answer) -> Option<Box<Previous>> {
        let text = |bytes: &Option<bytes::Bytes>| {
            bytes.as_ref().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        let mut previous = Previous::default();
        if self.step.paging().is_some_and(|paging| paging.next.is_some()) {
            let headers = answer.headers.iter().filter(|(name, _)| *name != SET_COOKIE);
            previous = Previous {
                last: None,
                status: Some(answer.status.as_u16()),
                headers: headers
                    .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())))
                    .collect(),
                document: text(&answer.document),
                is_xml: answer.is_xml,
                body: text(&answer.body),
            };
        } else if !self.step.needs.previous {
            return None;
        }
        Some(Box::new(Previous { last: text(&answer.last), ..previous }))
    }

    /// Renders the request for `target`.
    pub(super) fn page_request(&self, flow: &Flow, target: &Target) -> Result<Request, Fault> {
        let (step, previous) = (self.step, flow.previous.as_deref());
        let page =
            Page { number: self.pages, last: previous.and_then(|p| p.last.as_deref()).map(str::as_bytes) };
        let mut scope = Scope { page: Some(page), ..self.scope() };
        let (headers, http): (HeaderMap, Http<'_>);
        let mut plan = &step.plan.request;
        if let (Some(next), Some(previous)) =
            (step.paging().and_then(|paging| paging.next.as_ref()), previous)
        {
            let header = |(name, value): &(String, String)| {
                Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?))
            };
            headers = previous.headers.iter().filter_map(header).collect();
            let body = previous.body.as_deref().map(str::as_bytes);
            http = Http { status: previous.status, headers: &headers, elapsed_ms: 0, error: None, body };
            scope = match previous.document.as_deref().map(str::as_bytes) {
                Some(text) if previous.is_xml => Scope { subject: Some(Subject::Xml(text)), ..scope },
                Some(document) => scope.with_record(document),
                None => scope,
            };
            (scope.http, plan) = (Some(&http), next);
        }
        let mut request = match step.plan.batch {
            Some(_) => {
                let part = flow.part.as_ref().map(|part| self.unit.rows.slice(part.clone()));
                let rows = part.as_ref().unwrap_or(&self.unit.rows);
                super::send::render_batch(plan, rows, &scope).map_err(|(_, error)| error)?
            }
            None => plan.render(&scope)?,
        };
        match (target, step.paging().map(|paging| &paging.kind)) {
            (Target::Url(url), _) if step.paging().is_some_and(|paging| !paging.replaces_url) => {
                let url = Url::parse(url)
                    .map_err(|error| Fault::Content(FaultKind::Template, error.to_string()))?;
                if !request.body.is_empty()
                    && url.origin() != request.url.origin()
                    && !step.client.settings().trust.covers(url.origin())
                {
                    let why = format!(
                        "the next page is at {}, which gets no request body unless it is in `trust`",
                        url.origin()
                    );
                    return Err(Fault::Content(FaultKind::Template, why));
                }
                request.url = match step.paging().filter(|paging| !paging.next_query.is_empty()) {
                    Some(paging) => with_parameters(&url, &paging.next_query, &request.url)?,
                    None => url,
                };
            }
            (Target::Cursor(cursor), Some(PagingKind::Cursor { into: Some(into), .. })) => {
                into.put(&mut request, cursor.as_bytes())?;
            }
            (Target::Count(count), Some(kind)) => kind.put_count(&mut request, *count)?,
            _ => {}
        }
        let is_first = self.pages == 0 && target == flow.pager.target() && flow.part.is_none();
        let part = match step.plan.idempotency_key {
            Some(_) if !is_first => {
                format!("-{:x}", paging::digest(format!("{target:?}{:?}", flow.part).as_bytes()))
            }
            _ => String::new(),
        };
        self.add_key(&mut request, &scope, &part)?;
        Ok(request)
    }

    /// Requests the pages that will probably follow, as far as the step's concurrency allows.
    pub(super) fn request_counted_pages(&self, flow: &mut Flow) {
        // Enough for the limit, if no record is filtered out.
        let per_page = self.emitted.checked_div(self.pages).unwrap_or(0).max(1);
        let wanted = self.step.plan.limit.map_or(u64::MAX, |limit| (limit - self.emitted - 1) / per_page);
        while (flow.ahead.len() as u64) < wanted {
            let Some(target) = flow.pager.ahead().nth(flow.ahead.len()) else { break };
            if !self.request_ahead(flow, target) {
                break;
            }
        }
    }

    /// Requests the page that the head of `answer` links to, while its body is still to come.
    pub(super) fn request_linked_page(&self, flow: &mut Flow, answer: &Answer) {
        let step = self.step;
        let is_linked = step
            .paging()
            .is_some_and(|paging| matches!(paging.kind, PagingKind::Link { .. }) && paging.until.is_none());
        let goes_on =
            is_linked && step.plan.limit.is_none() && step.plan.rules.is_empty() && step.plan.reads_only;
        if goes_on && flow.ahead.is_empty() && flow.pager.may_read(self.pages + 2) {
            let next = self.next_of(answer, &self.scope()).ok().flatten();
            // The same URL again may be a cursor that the server moves.
            next.filter(|next| next != flow.pager.target()).map(|next| self.request_ahead(flow, next));
        }
    }

    fn request_ahead(&self, flow: &mut Flow, target: Target) -> bool {
        let plan = &self.step.plan;
        let waits = plan.pause.is_some() || plan.response.poll.is_some() && self.pages == 0;
        if waits || self.step.needs.previous || !self.unit.is_oldest() {
            return false;
        }
        let Some(permit) = self.step.gate.try_acquire() else { return false };
        let Ok(request) = self.page_request(flow, &target) else { return false };
        flow.ahead.push_back((target, Early::start(self.step, request, permit)));
        true
    }
}

impl PagingKind {
    /// Makes `request` ask for the page at `count`, if pages are counted.
    pub(super) fn put_count(&self, request: &mut Request, count: u64) -> Result<(), expr::Error> {
        let Self::Counted { into, size, size_into, .. } = self else { return Ok(()) };
        into.put(request, itoa::Buffer::new().format(count).as_bytes())?;
        match (size, size_into) {
            (Some(size), Some(into)) => into.put(request, itoa::Buffer::new().format(*size).as_bytes()),
            _ => Ok(()),
        }
    }
}
