//! `fetch`: every record of a row's pages, or of its feed.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flumen_codecs::json::span;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::answer::Answer;
use super::attempt::Early;
use super::call::{Exchange, Halt, later};
use super::fault::{Failure, Severity};
use super::flow::Flow;
use super::listing::absent_total;
use super::next_page::Previous;
use super::plan::{Format, PagingKind, Policy};
use super::seam::{Progress, Seam};
use super::step::Step;
use super::unit::Outbox;
use crate::client::{Level, Request};
use crate::expr::Root;
use crate::paging::{self, End, Pager, Style};

/// How long a feed that had nothing new is left alone, unless its server says.
const QUIET_FEED: Duration = Duration::from_secs(1);

const MAY_HAVE_PASSED: &str =
    "the server keeps the cursor's position itself, and may have moved it past a page that never arrived";

/// Where a unit's `fetch` stands. It is stored in checkpoints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub(super) pager: paging::Position,
    pub(super) body: Progress,
    pub(super) previous: Option<Box<Previous>>,
    pub(super) emitted: u64,
    pub(super) part: Option<Range<usize>>,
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
            let outcome = self.read_parts(&mut flow).await;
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
                    self.start_over();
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
        let pager = Pager::resume(style, max_pages, position.pager);
        let mut flow = Flow::new(pager, Seam::new(position.body), position.previous, true);
        flow.part = position.part;
        flow
    }

    /// Reads the pages for all the unit's rows, in parts if the server finds its batch too large.
    async fn read_parts(&mut self, flow: &mut Flow) -> Result<Stop, Failure> {
        let rows = self.unit.rows.rows();
        loop {
            let part = flow.part.clone().unwrap_or(0..rows);
            let next = match self.read_pages(flow).await {
                Err(failure)
                    if self.may_halve && failure.status() == Some(413) && flow.seam.records() == 0 =>
                {
                    self.step.tell(Level::Verbose, || format!("{} rows are too large; halving", part.len()));
                    part.start..part.start + part.len().div_ceil(2)
                }
                Ok(stop) if stop != Stop::Limit && part.end < rows => {
                    part.end..rows.min(part.end + part.len())
                }
                outcome => return outcome,
            };
            let staged = std::mem::take(&mut flow.staged);
            *flow = self.flow_from(None);
            (flow.staged, flow.part) = (staged, Some(next));
            flow.publish(self);
        }
    }

    async fn read_pages(&mut self, flow: &mut Flow) -> Result<Stop, Failure> {
        if flow.server_advances() {
            return Err(Failure::new(Severity::Stale, MAY_HAVE_PASSED));
        }
        loop {
            self.pages = flow.pager.position().pages();
            if self.is_full() {
                return Ok(Stop::Limit);
            }
            if !flow.pager.may_read(self.pages + 1) {
                return Err(Failure::fatal(paging::Error::MaxPages(self.pages).to_string()));
            }
            let request = self.render_target(flow)?;
            let early = flow.ahead.pop_front().filter(|(target, _)| target == flow.pager.target());
            if early.is_none() {
                flow.ahead.clear();
            }
            self.request_counted_pages(flow);
            let (before, is_resumed) = (flow.seam.records(), flow.is_unproven);
            let is_batch = flow.part.as_ref().map_or_else(|| self.unit.rows.rows(), Range::len) > 1;
            self.may_halve = is_batch && self.pages == 0 && !self.step.plan.response.stream.follow;
            let (answer, page) = self.read_page(&request, flow, early.map(|(_, early)| early)).await?;
            if self.is_full() {
                flow.pager
                    .check(&page)
                    .map_err(|error| Failure::fatal(format!("{}: {error}", answer.url)))?;
                // A listing that ends at its limit is complete, but nothing says so without another request.
                return Ok(Stop::Limit);
            }
            if !self.step.plan.response.stream.follow {
                match self.turn_page(flow, &answer, page, is_resumed)? {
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
    ) -> Result<(Box<Answer>, paging::Page), Failure> {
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
        is_resumed: bool,
    ) -> Result<Option<Stop>, Failure> {
        let (step, http) = (self.step, answer.http());
        let scope = self.scope_of(answer, &http);
        let failed = |why: &dyn fmt::Display| Failure::fatal(format!("{}: {why}", answer.url));
        if self.pages == 0 {
            self.check_count(answer).map_err(|why| failed(&why))?;
        }
        let until = step.paging().and_then(|paging| paging.until.as_ref());
        page.until =
            until.map_or(Ok(false), |until| until.test(&scope, "until")).map_err(|why| failed(&why))?;
        if !page.until {
            self.check_listed(answer, page.records).map_err(|why| failed(&why))?;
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
                "page {}: {} record{}, {} from {}",
                self.pages + 1,
                page.records,
                if page.records == 1 { "" } else { "s" },
                answer.status,
                answer.url
            )
        });
        flow.pager.check(&page).map_err(|error| failed(&error))?;
        let records = page.records;
        let end = flow.pager.advance(page);
        if let Ok(Some(End::NoNext | End::EmptyPage)) = end {
            if self.pages == 0 {
                step.inspect_only_page(answer, records).map_err(|why| failed(&why))?;
            }
            self.check_for_next_page(answer, &scope).map_err(|why| failed(&why))?;
        }
        let has_lost_answer = std::mem::take(&mut flow.has_lost_answer);
        if flow.server_advances() && (has_lost_answer || is_resumed) {
            let severity = if is_resumed { Severity::Stale } else { Severity::Spoiled };
            return Err(failed(&MAY_HAVE_PASSED).with_severity(severity));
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

    fn is_event_stream(&self, flow: &Flow) -> bool {
        self.step.plan.response.format == Some(Format::Sse) || flow.has_events
    }

    /// Lets a feed's last rows leave, and waits.
    async fn await_reconnect(
        &mut self,
        flow: &mut Flow,
        answer: &Answer,
        had_news: bool,
    ) -> Result<(), Failure> {
        if !answer.is_lines() && !answer.broke_off {
            self.mark_response(&self.scope_of(answer, &answer.http()), &mut flow.staged.marks);
        }
        flow.publish(self);
        let delay = self.step.plan.retry.delay;
        let wait = match flow.reconnect_after {
            Some(asked) if had_news => asked,
            Some(asked) => asked.max(delay),
            None if had_news => delay,
            None => delay.max(QUIET_FEED),
        };
        self.wait("reconnect", later(Instant::now(), wait)).await
    }

    /// A feed's request, rendered with its bookmarks moved past the rows that have left.
    pub(super) fn renew(&mut self, flow: &mut Flow) -> Result<Arc<Request>, Failure> {
        self.move_bookmarks(flow.marks.drain(..));
        self.render_target(flow)
    }

    fn render_target(&self, flow: &mut Flow) -> Result<Arc<Request>, Failure> {
        let request = self.page_request(flow, flow.pager.target()).map_err(|fault| self.refuse(fault))?;
        Ok(flow.request.insert(Arc::new(request)).clone())
    }

    /// Tells the run that the unit is back at its start, with no bookmarks.
    fn start_over(&mut self) {
        let pager = self.flow_from(None).pager.position().clone();
        let position = Some(Box::new(Position { pager, ..Position::default() }));
        let marks = self.forget_bookmarks();
        self.unit.hand_over(Outbox { marks, position, ..Outbox::default() });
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
}
