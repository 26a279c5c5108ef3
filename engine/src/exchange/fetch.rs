//! `fetch`: every record of a row's pages, or of its feed.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flumen_codecs::json::span;
use flumen_codecs::link;
use http::header::{LINK, SET_COOKIE};
use http::{HeaderMap, HeaderName, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::answer::Answer;
use super::attempt::Early;
use super::call::{Exchange, Halt, later};
use super::fault::{Failure, Fault, Severity};
use super::flow::Flow;
use super::plan::{FaultKind, Format, Paging, PagingKind, Policy};
use super::seam::{Progress, Seam};
use super::step::Step;
use super::unit::Mark;
use crate::client::{Level, Request};
use crate::expr::{self, Http, Page, Root, Scope, Subject};
use crate::net::Url;
use crate::paging::{self, End, Hint, Pager, Style, Target};

/// How long a feed that had nothing new is left alone, unless its server says.
const QUIET_FEED: Duration = Duration::from_secs(1);

/// Where a unit's `fetch` stands. It is stored in checkpoints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub(super) pager: paging::Position,
    pub(super) body: Progress,
    pub(super) previous: Option<Box<Previous>>,
    pub(super) emitted: u64,
}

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

/// Why a unit made no further request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Its one request was answered, or given up by the job's choice.
    Answered,
    /// Its pages came to an end.
    Paged(End),
    /// `stream.until` held.
    Marker,
    /// The server asked not to be followed any more.
    FeedClosed,
    /// It reached the step's `limit`.
    Limit,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Answered => "done",
            Self::Paged(End::NoNext) => "no next page",
            Self::Paged(End::EmptyPage) => "empty page",
            Self::Paged(End::Total) => "total reached",
            Self::Paged(End::Until) => "until held",
            Self::Marker => "end marker",
            Self::FeedClosed => "feed closed",
            Self::Limit => "limit reached",
        })
    }
}

impl Exchange<'_> {
    /// Reads the unit's pages or feed from `position` on.
    pub(super) async fn fetch(&mut self, mut position: Option<Box<Position>>) -> Result<Stop, Failure> {
        self.prepare().await?;
        let mut may_restart = true;
        loop {
            let mut flow = self.flow_from(position.take());
            let outcome = self.read_pages(&mut flow).await;
            let failure = match outcome {
                Ok(stop) => {
                    flow.publish(self);
                    return Ok(stop);
                }
                Err(failure) => failure,
            };
            let has_captures = self.step.context.has_captures;
            let is_refused = |status| {
                matches!(status, 400 | 404 | 410 | 422) || has_captures && matches!(status, 401 | 403)
            };
            return Err(match failure.severity() {
                Severity::Restart if !may_restart => failure
                    .with_severity(Severity::Row(Policy::Fail))
                    .noting("the step has already restarted once"),
                Severity::Restart if self.emitted == 0 => {
                    self.step.tell(Level::Info, || format!("{}; starting over", failure.message()));
                    self.forget_bookmarks();
                    may_restart = false;
                    continue;
                }
                Severity::Row(_) if flow.is_unproven && failure.status().is_some_and(is_refused) => {
                    failure.with_severity(Severity::Stale)
                }
                _ => failure,
            });
        }
    }

    fn flow_from(&mut self, position: Option<Box<Position>>) -> Flow {
        let (style, max_pages) =
            self.step.paging().map_or((Style::Chained, None), |paging| match paging.kind {
                PagingKind::Counted { unit, first, size, .. } => {
                    (Style::Counted { unit, first, size }, paging.max_pages)
                }
                _ => (Style::Chained, paging.max_pages),
            });
        let Some(position) = position else {
            return Flow::new(Pager::new(style, max_pages), Seam::default(), None, false);
        };
        self.emitted = position.emitted;
        Flow::new(
            Pager::resume(style, max_pages, position.pager),
            Seam::new(position.body),
            position.previous,
            true,
        )
    }

    async fn read_pages(&mut self, flow: &mut Flow) -> Result<Stop, Failure> {
        if flow.server_advances() {
            let why = "the server keeps the cursor's position itself, so a page may have been passed since";
            return Err(Failure::new(Severity::Stale, why));
        }
        loop {
            self.pages = flow.pager.position().pages();
            if self.is_full() {
                return Ok(Stop::Limit);
            }
            if !flow.pager.may_read(self.pages + 1) {
                return Err(Failure::fatal(paging::Error::MaxPages(self.pages).to_string()));
            }
            let request = self.page_request(flow, flow.pager.target()).map_err(|fault| self.refuse(fault))?;
            let request = flow.request.insert(Arc::new(request)).clone();
            let early = flow.ahead.pop_front().filter(|(target, _)| target == flow.pager.target());
            if early.is_none() {
                flow.ahead.clear();
            }
            self.request_counted_pages(flow);
            let before = flow.seam.records();
            let (answer, page) = self.read_page(&request, flow, early.map(|(_, early)| early)).await?;
            if self.is_full() {
                // A listing that ends at its limit is complete, but nothing says so without another request.
                return Ok(Stop::Limit);
            }
            if !self.step.plan.response.stream.follow {
                match self.turn_page(flow, &answer, page)? {
                    Some(stop) => return Ok(stop),
                    None => continue,
                }
            }
            if answer.is_marked_done {
                return Ok(Stop::Marker);
            }
            if answer.status == StatusCode::NO_CONTENT && self.is_event_stream(flow) {
                return Ok(Stop::FeedClosed);
            }
            self.await_reconnect(flow, &answer, flow.seam.records() > before).await?;
        }
    }

    /// Reads one page, and stages the rows that have not left yet.
    async fn read_page(
        &mut self,
        request: &Request,
        flow: &mut Flow,
        mut early: Option<Early>,
    ) -> Result<(Answer, paging::Page), Failure> {
        self.budget.reset();
        loop {
            let mut answer = self.call(request, Some(flow), early.take()).await?;
            let emitted = self.emitted;
            match flow.complete(self, &mut answer) {
                Ok(page) => return Ok((answer, page)),
                Err(Halt::RetryAt(at)) => {
                    flow.publish(self);
                    self.await_retry(at).await?;
                }
                Err(Halt::Fail(failure)) => {
                    // The good records before a bad one leave, unless the whole request can still be set aside.
                    if failure.severity() == Severity::Row(Policy::Fail) {
                        flow.publish(self);
                    } else {
                        self.emitted = emitted;
                    }
                    return Err(failure);
                }
            }
        }
    }

    /// Tells the pager about a page, and lets its rows leave unless it is a repeat.
    fn turn_page(
        &mut self,
        flow: &mut Flow,
        answer: &Answer,
        mut page: paging::Page,
    ) -> Result<Option<Stop>, Failure> {
        let (step, http) = (self.step, answer.http());
        let scope = self.scope_of(answer, &http);
        let failed = |why: &dyn fmt::Display| Failure::fatal(format!("{}: {why}", answer.url));
        let until = step.paging().and_then(|paging| paging.until.as_ref());
        page.until = until.is_some_and(|until| until.holds(&scope));
        if !page.until {
            page.next = self.next_of(answer, &scope).map_err(|why| failed(&why))?;
        }
        if let Some(total) = step.plan.response.total.as_ref().filter(|_| self.pages == 0) {
            page.total = total.value(&scope).and_then(|value| span::text(&value).trim().parse().ok());
            match page.total {
                Some(total) if !step.has_rows => step.stats.expected_rows.store(total, Relaxed),
                None if !answer.is_empty => return Err(failed(&absent_total(total, answer))),
                _ => {}
            }
        }
        step.tell(Level::Verbose, || {
            format!(
                "page {}: {} records, {} from {}",
                self.pages + 1,
                page.records,
                answer.status,
                answer.url
            )
        });
        flow.pager.check(&page).map_err(|error| failed(&error))?;
        let end = flow.pager.advance(page);
        if let (Ok(Some(End::NoNext | End::EmptyPage)), 0, None) = (&end, self.pages, until) {
            self.check_for_next_page(answer).map_err(|why| failed(&why))?;
        }
        match end {
            Ok(Some(end)) => {
                self.mark_response(&scope, &mut flow.staged.marks);
                Ok(Some(match step.paging() {
                    Some(_) => Stop::Paged(end),
                    None if answer.is_marked_done => Stop::Marker,
                    None => Stop::Answered,
                }))
            }
            Err(error @ paging::Error::Short { .. }) => {
                flow.publish(self);
                Err(failed(&error).with_severity(Severity::Spoiled))
            }
            // Too many pages fail before the next request, so that a higher limit can go on from there.
            Ok(None) | Err(_) => {
                (flow.seam, flow.previous) = (Seam::default(), self.remember(answer));
                flow.publish(self);
                Ok(None)
            }
        }
    }

    /// The page that `answer` names as the next.
    fn next_of(&self, answer: &Answer, scope: &Scope<'_>) -> Result<Option<Target>, String> {
        let value_of = |from: &expr::Reference| {
            let value = from.value(scope)?;
            // A path that can match many gives an array.
            let is_many = from.path().is_some_and(|path| !path.is_singular());
            let value = if is_many { span::elements(&value).last()? } else { &value };
            (!matches!(value, b"null" | b"\"\"")).then(|| value.to_vec())
        };
        let link = match self.step.paging().map(|paging| &paging.kind) {
            Some(PagingKind::Link { rel }) => {
                link::find(answer.headers.get_all(LINK).iter().map(|v| v.as_bytes()), rel)
            }
            Some(PagingKind::NextUrl { from }) => match value_of(from) {
                Some(value) if span::kind(&value) == span::Kind::String => {
                    Some(span::text(&value).into_owned())
                }
                Some(value) if value != b"false" => {
                    return Err(format!("`paginate.from` is {}, not a URL", span::kind(&value).noun()));
                }
                _ => None,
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
        if answer.url.origin().is_https() && !next.origin().is_https() {
            return Err(format!(
                "the next page is at {next}, and https never steps down to http; page by `cursor`, `offset` or \
                 `page` instead"
            ));
        }
        Ok(Some(Target::Url(next.expose())))
    }

    /// Fails if the only page that was read plainly has a next one.
    fn check_for_next_page(&self, answer: &Answer) -> Result<(), String> {
        let body = answer.document.as_deref().filter(|_| answer.format == Some(Format::Json));
        let is_on_purpose = matches!(self.step.plan.paging, Paging::Off) || self.step.plan.limit.is_some();
        match Hint::find(&answer.headers, body).filter(|_| !is_on_purpose) {
            Some(hint) => Err(format!(
                "the response shows a next page, which this step would miss; to read all pages, give the step \
                 `paginate = {hint}`, or to read only the first, `paginate = false`"
            )),
            None => Ok(()),
        }
    }

    /// What the next request may read of `answer`.
    fn remember(&self, answer: &Answer) -> Option<Box<Previous>> {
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
    fn page_request(&self, flow: &Flow, target: &Target) -> Result<Request, Fault> {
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
                super::send::render_batch(plan, &self.unit.rows, &scope).map_err(|(_, error)| error)?
            }
            None => plan.render(&scope)?,
        };
        match (target, step.paging().map(|paging| &paging.kind)) {
            (Target::Url(url), _) => {
                let url = Url::parse(url)
                    .map_err(|error| Fault::Content(FaultKind::Template, error.to_string()))?;
                if !request.body.is_empty()
                    && url.origin() != request.url.origin()
                    && !step.trusts(url.origin())
                {
                    let why = format!(
                        "the next page is at {}, which gets no request body unless it is in `trust`",
                        url.origin()
                    );
                    return Err(Fault::Content(FaultKind::Template, why));
                }
                request.url = url;
            }
            (Target::Cursor(cursor), Some(PagingKind::Cursor { into: Some(into), .. })) => {
                into.put(&mut request, cursor.as_bytes())?;
            }
            (Target::Count(count), Some(PagingKind::Counted { into, size, size_into, .. })) => {
                into.put(&mut request, itoa::Buffer::new().format(*count).as_bytes())?;
                if let (Some(size), Some(size_into)) = (size, size_into) {
                    size_into.put(&mut request, itoa::Buffer::new().format(*size).as_bytes())?;
                }
            }
            _ => {}
        }
        let is_first = self.pages == 0 && target == flow.pager.target();
        let part = match step.plan.idempotency_key {
            Some(_) if !is_first => format!("-{:x}", paging::digest(format!("{target:?}").as_bytes())),
            _ => String::new(),
        };
        self.add_key(&mut request, &scope, &part)?;
        Ok(request)
    }

    /// Requests the pages that will probably follow, as far as the step's concurrency allows.
    fn request_counted_pages(&self, flow: &mut Flow) {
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
        let waits = plan.pause.is_some() || plan.response.poll.is_some();
        if waits || self.step.needs.previous || !self.unit.is_oldest() {
            return false;
        }
        let Some(permit) = self.step.gate.try_acquire() else { return false };
        let Ok(request) = self.page_request(flow, &target) else { return false };
        flow.ahead.push_back((target, Early::start(self.step, request, permit)));
        true
    }

    fn is_event_stream(&self, flow: &Flow) -> bool {
        self.step.plan.response.format == Some(Format::Sse) || flow.has_events
    }

    /// Lets a feed's last rows leave, moves its bookmarks for the next request, and waits.
    async fn await_reconnect(
        &mut self,
        flow: &mut Flow,
        answer: &Answer,
        had_news: bool,
    ) -> Result<(), Failure> {
        if !answer.is_lines() && !answer.broke_off {
            self.mark_response(&self.scope_of(answer, &answer.http()), &mut flow.staged.marks);
        }
        if answer.last.is_some() {
            flow.previous = self.remember(answer);
        }
        flow.publish(self);
        let plans = &self.step.plan.response.bookmarks;
        for Mark { bookmark, value, .. } in flow.marks.drain(..) {
            if let (Some(plan), Some(value), Some(seen)) = (plans.get(bookmark), value, &mut self.bookmarks) {
                let falls =
                    |old: &bytes::Bytes| plan.is_max && expr::compare(&value, old) != Some(Ordering::Greater);
                if !seen.get(&plan.name).is_some_and(falls) {
                    seen.insert(plan.name.clone(), value);
                }
            }
        }
        let delay = self.step.plan.retry.delay;
        let wait = flow.reconnect_after.unwrap_or(if had_news { delay } else { delay.max(QUIET_FEED) });
        self.wait("reconnect", later(Instant::now(), wait)).await
    }

    /// Adds `news` to `marks`, of which only the one that counts is kept for each bookmark.
    pub(super) fn fold_marks(&self, marks: &mut Vec<Mark>, news: &[Mark]) {
        for new in news {
            let is_max = self.step.plan.response.bookmarks.get(new.bookmark).is_some_and(|plan| plan.is_max);
            match marks.iter_mut().find(|old| old.bookmark == new.bookmark) {
                Some(Mark { value: Some(old), .. })
                    if is_max
                        && new
                            .value
                            .as_ref()
                            .is_some_and(|new| expr::compare(new, old) != Some(Ordering::Greater)) => {}
                Some(old) => *old = new.clone(),
                None => marks.push(new.clone()),
            }
        }
    }

    fn forget_bookmarks(&mut self) {
        let plans = &self.step.plan.response.bookmarks;
        let marks = (0..plans.len()).map(|bookmark| self.mark(bookmark, None)).collect();
        let position = Some(Box::new(Position {
            pager: self.flow_from(None).pager.position().clone(),
            ..Position::default()
        }));
        self.unit.hand_over(super::Outbox { marks, position, ..Default::default() });
        let Some(seen) = &mut self.bookmarks else { return };
        for plan in plans {
            seen.insert(plan.name.clone(), plan.start.clone().unwrap_or_else(|| "null".into()));
        }
    }
}

impl Step {
    /// Whether an empty body gives one null record, for `fields` to be read from the response's head.
    pub(super) fn gives_null_record(&self, answer: &Answer) -> bool {
        let response = &self.plan.response;
        let Some(fields) =
            response.fields.as_ref().filter(|_| self.paging().is_none() && !response.stream.follow)
        else {
            return false;
        };
        // An export with no lines has no rows, unless the row would tell something.
        !answer.is_lines() || fields.references().any(|reference| reference.root() == Root::Http)
    }

    fn trusts(&self, origin: &crate::net::Origin) -> bool {
        self.client.settings().trust.covers(origin)
    }
}

fn absent_total(total: &expr::Reference, answer: &Answer) -> String {
    let keys = total.path().and_then(|path| path.keys());
    match keys.zip(answer.document.as_deref()).filter(|(keys, document)| span::get(document, keys).is_none())
    {
        Some((keys, document)) => format!("cannot read `total`: {}", span::describe_missing(document, keys)),
        None => format!("`total` is `{total}`, which is not a count of records in this response"),
    }
}
