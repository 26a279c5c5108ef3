//! The records of a `fetch`, on their way out of its responses.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flumen_codecs::json::span;
use flumen_codecs::{Block, BlockBuilder, Frame, Place, Records};
use tokio::time::Instant;
use twox_hash::XxHash3_64;

use super::answer::Answer;
use super::attempt::Early;
use super::call::{Decision, Exchange, Halt, later};
use super::fault::{EXCERPT, Failure, Fault, Severity};
use super::fetch::Position;
use super::format::Start;
use super::judge::severity_of;
use super::next_page::Previous;
use super::plan::{Action, FaultKind, Format, Policy, Rule};
use super::range;
use super::reading::Reading;
use super::seam::{self, Changed, Seam, Traits};
use super::shape::{record_scope, text_record};
use super::unit::{Mark, Outbox};
use crate::client::retry::MAX_SERVER_WAIT;
use crate::client::{Level, Request};
use crate::expr::{Http, Scope};
use crate::net::Delivery;
use crate::paging::{self, Pager, Target};
use crate::secret;

/// Where one unit's `fetch` stands, and what it has not yet handed over.
pub(super) struct Flow {
    pub pager: Pager,
    pub seam: Seam,
    /// The request for the page at hand.
    pub request: Option<Arc<Request>>,
    pub previous: Option<Box<Previous>>,
    /// The pages requested ahead, in order.
    pub ahead: VecDeque<(Target, Early)>,
    /// Rows that leave together with the next position.
    pub staged: Outbox,
    /// The bookmark values that have left since a feed's request was rendered.
    pub marks: Vec<Mark>,
    /// How long a feed asks to be left alone before a reconnect.
    pub reconnect_after: Option<Duration>,
    /// Whether the server has yet to accept the position that an earlier run left.
    pub is_unproven: bool,
    /// Whether a response has been an event stream.
    pub has_events: bool,
    /// Whether a response has been in a format of lines, whose empty page is an empty body.
    pub has_lines: bool,
    /// Whether the server may have sent the page at hand to a request whose answer was lost.
    pub has_lost_answer: bool,
    /// The rows of the batch that are asked for now, once the server has refused it whole.
    pub part: Option<Range<usize>>,
    /// What the page at hand has held so far.
    page: paging::Page,
    fingerprint: Option<XxHash3_64>,
}

impl Flow {
    pub fn new(pager: Pager, seam: Seam, previous: Option<Box<Previous>>, is_unproven: bool) -> Self {
        Self {
            pager,
            seam,
            request: None,
            previous,
            ahead: VecDeque::new(),
            staged: Outbox::default(),
            marks: Vec::new(),
            reconnect_after: None,
            is_unproven,
            has_events: false,
            has_lines: false,
            has_lost_answer: false,
            part: None,
            page: paging::Page::default(),
            fingerprint: None,
        }
    }

    pub fn server_advances(&self) -> bool {
        self.pager.position().server_advances()
    }

    /// Notes that the page is asked for again after `fault`, and says when: `at`, or as late as its feed asks.
    pub fn retry_at(&mut self, fault: &Fault, answer: Option<&Answer>, at: Instant) -> Instant {
        let is_lost = match fault {
            Fault::Unanswered(error) => error.delivery() != Delivery::Unsent,
            fault => matches!(fault, Fault::Broken(_)),
        };
        self.has_lost_answer |= match fault {
            // A gateway may fail after the server behind it has answered.
            Fault::Status => answer.is_some_and(|answer| answer.status.is_server_error()),
            Fault::Blank | Fault::Content(..) => true,
            Fault::Unanswered(_) | Fault::Broken(_) => is_lost,
        };
        self.reconnect_after.filter(|_| is_lost).map_or(at, |wait| at.max(later(Instant::now(), wait)))
    }

    /// Takes the head of a response that has records. With a `place`, it is the range that starts there.
    pub fn begin(
        &mut self,
        exchange: &Exchange<'_>,
        answer: &Answer,
        is_plain: bool,
        place: Option<Place>,
    ) -> Result<Start<'_>, Failure> {
        let step = exchange.step;
        let is_followed = step.plan.response.stream.follow;
        let is_stored = || range::validator(&answer.headers).is_some();
        let is_feed = is_followed || answer.format == Some(Format::Sse) && !is_stored();
        self.has_events |= answer.format == Some(Format::Sse);
        self.has_lines |= answer.is_lines();
        if place.is_some() {
            self.seam.begin_range();
            self.page = paging::Page { records: self.seam.records(), ..paging::Page::default() };
        } else {
            let is_whole = step.paging().is_none() && answer.status == http::StatusCode::OK;
            let can_range = is_plain && is_whole && answer.format == Some(Format::Ndjson);
            let is_stamped = step.plan.response.bookmarks.iter().any(|bookmark| bookmark.is_max);
            let traits = Traits { is_feed, is_followed, is_stamped, can_range };
            let starts_over = self.seam.begin(&answer.headers, traits);
            let records =
                if starts_over.map_err(|Changed| self.changed(answer))? { 0 } else { self.seam.records() };
            self.page = paging::Page { records, ..paging::Page::default() };
        }
        self.fingerprint = step.paging().map(|_| XxHash3_64::new());
        // A saved page is not parsed, so it may be an empty one. In a chain, only one at the same place is a repeat.
        if let (Some(_), Target::Url(place) | Target::Cursor(place), Some(hasher)) =
            (&step.plan.response.save, self.pager.target(), &mut self.fingerprint)
        {
            hasher.write(place.as_bytes());
        }
        exchange.request_linked_page(self, answer);
        let event_id = self.seam.event_id();
        Ok(Start { place: place.unwrap_or_default(), event_id, tracks_events: is_feed })
    }

    /// How many bytes of a body are read before its first rows leave.
    pub fn holds(&self, exchange: &Exchange<'_>, reading: &Reading) -> usize {
        let step = exchange.step;
        let is_overruled = !step.plan.rules.is_empty()
            && exchange.rule_for(Some(&reading.answer), None, false).map_or(true, |rule| {
                rule.is_some_and(|rule| {
                    rule.retry == Some(true) || rule.action.is_some_and(|act| act != Action::Accept)
                })
            });
        let share = step.share_of_memory().min(step.context.limits.body);
        let is_short = reading.length.is_some_and(|length| length <= share as u64);
        let is_stream = reading.answer.is_lines() && step.paging().is_none();
        if step.needs.end || is_overruled || self.pager.most_overlap() > 0 {
            usize::MAX
        } else if is_stream && (!is_short || reading.answer.format == Some(Format::Sse))
            || step.plan.response.stream.follow
        {
            0
        } else {
            share
        }
    }

    /// Takes the next bytes of a page that goes to a file.
    pub fn saving(&mut self, chunk: &[u8]) {
        self.fingerprint.iter_mut().for_each(|hasher| hasher.write(chunk));
    }

    /// Lets the records read so far leave, while the body goes on.
    pub fn stream(&mut self, exchange: &mut Exchange<'_>, answer: &mut Answer) -> Result<(), Halt> {
        let frames = std::mem::take(&mut answer.frames);
        self.count(&frames);
        let before = self.seam.records();
        let passed = self.pass_frames(exchange, answer, frames);
        if self.seam.records() > before {
            self.publish(exchange);
        }
        passed
    }

    /// Stages the rest of a whole body's records, and says what the page held.
    pub fn complete(
        &mut self,
        exchange: &mut Exchange<'_>,
        answer: &mut Answer,
    ) -> Result<paging::Page, Halt> {
        let step = exchange.step;
        let mut frames = std::mem::take(&mut answer.frames);
        // A saved page is known by its bytes, since its record names another file each time.
        let saved = self.fingerprint.take_if(|_| step.plan.response.save.is_some());
        self.count(&frames);
        if self.pager.most_overlap() > 0 {
            self.page.overlap = self.pager.overlap(blocks(&frames).flatten()) as u64;
        }
        if step.plan.response.whole_page && !answer.is_empty {
            let is_past_the_end = step.paging().is_some() && self.page.records == self.page.overlap;
            frames = if is_past_the_end { Vec::new() } else { whole_page(answer, frames) };
        } else if answer.is_empty && self.seam.records() == 0 && step.gives_null_record(answer) {
            frames.push(Frame::Records(Records { block: Block::of(b"null"), ..Records::default() }));
        }
        self.pass_frames(exchange, answer, frames)?;
        if !exchange.is_full() && !answer.broke_off {
            self.seam.end().map_err(|Changed| self.changed(answer))?;
        }
        self.is_unproven = false;
        let fingerprint = saved.or(self.fingerprint.take()).map_or(0, |hasher| hasher.finish());
        Ok(paging::Page { fingerprint, ..std::mem::take(&mut self.page) })
    }

    /// Hands the staged rows to the run, with the position after them.
    pub fn publish(&mut self, exchange: &Exchange<'_>) {
        let position = Position {
            pager: self.pager.position().clone(),
            body: self.seam.progress(),
            previous: self.previous.clone(),
            emitted: exchange.emitted,
            part: self.part.clone(),
        };
        if exchange.step.plan.response.stream.follow {
            exchange.fold_marks(&mut self.marks, &self.staged.marks);
            exchange.step.followed_rows.fetch_add(self.staged.effect.rows.rows() as u64, Relaxed);
        }
        exchange
            .unit
            .hand_over(Outbox { position: Some(Box::new(position)), ..std::mem::take(&mut self.staged) });
    }

    fn count(&mut self, frames: &[Frame]) {
        let invalid = frames.iter().filter(|frame| matches!(frame, Frame::Invalid(_))).count();
        self.page.records += (blocks(frames).map(Block::rows).sum::<usize>() + invalid) as u64;
        if let Some(hasher) = &mut self.fingerprint {
            blocks(frames).for_each(|block| hasher.write(block.bytes()));
        }
        if self.pager.wants_digests(self.page.records) {
            self.page.digests.extend(blocks(frames).flatten().map(paging::digest));
        }
    }

    fn pass_frames(
        &mut self,
        exchange: &mut Exchange<'_>,
        answer: &Answer,
        frames: Vec<Frame>,
    ) -> Result<(), Halt> {
        let step = exchange.step;
        // Feeds share the limit, since their bookmarks move with every row that they emit.
        if let Some(limit) = step.plan.limit.filter(|_| step.plan.response.stream.follow) {
            let room = limit.saturating_sub(step.followed_rows.load(Relaxed));
            exchange.limit = exchange.emitted.saturating_add(room);
        }
        for frame in frames {
            match frame {
                _ if exchange.is_full() => break,
                Frame::Records(mut records) => {
                    while !records.block.is_empty() {
                        let new = self.seam.take_new(&mut records).map_err(|Changed| self.changed(answer))?;
                        self.pass_records(exchange, answer, new)?;
                    }
                }
                Frame::Invalid(error) => {
                    let mut record =
                        Records { block: Block::of(&text_record(&error.text)), ..Records::default() };
                    let record = self.seam.take_new(&mut record).map_err(|Changed| self.changed(answer))?;
                    if !record.block.is_empty() {
                        self.judge_record(exchange, answer, record, Some(Fault::of_content(&error, false)))?;
                    }
                }
                Frame::Retry(millis) => {
                    self.reconnect_after = Some(Duration::from_millis(millis).min(MAX_SERVER_WAIT))
                }
                Frame::LastEventId(id) => self.seam.set_event_id(id),
                Frame::UnfinishedEvent => step.tell(Level::Warning, || {
                    format!("{} ended in the middle of an event, which is dropped", answer.url)
                }),
            }
        }
        Ok(())
    }

    /// Takes records in runs, which end where a rule or the step's limit may have a say.
    fn pass_records(
        &mut self,
        exchange: &mut Exchange<'_>,
        answer: &Answer,
        mut records: Records,
    ) -> Result<(), Halt> {
        let step = exchange.step;
        if self.page.overlap > self.seam.records() && !step.plan.response.whole_page {
            let repeated = seam::split_to(&mut records, (self.page.overlap - self.seam.records()) as usize);
            self.seam.passed(&repeated, None);
        }
        while !records.block.is_empty() && !exchange.is_full() {
            let mut run = usize::try_from(exchange.limit - exchange.emitted).unwrap_or(usize::MAX);
            if answer.is_lines() && !step.plan.rules.is_empty() {
                let http = answer.http();
                let scope = exchange.scope_of(answer, &http);
                let conditions =
                    step.plan.rules.iter().filter(|rule| rule.reads_content()).flat_map(|rule| &rule.when);
                let conditions: Vec<_> = conditions.collect();
                let is_judged = |(index, record)| {
                    let scope = record_scope(&scope, &records, index, record);
                    conditions.iter().any(|when| when.test(&scope, "when").unwrap_or(true))
                };
                run = records.block.iter().enumerate().take(run).position(is_judged).unwrap_or(run);
            }
            if run == 0 {
                self.judge_record(exchange, answer, seam::split_to(&mut records, 1), None)?;
            } else {
                let run = seam::split_to(&mut records, run);
                self.emit(exchange, answer, &run, records.block.is_empty().then_some(records.end))?;
            }
        }
        Ok(())
    }

    fn emit(
        &mut self,
        exchange: &mut Exchange<'_>,
        answer: &Answer,
        records: &Records,
        end: Option<Place>,
    ) -> Result<(), Failure> {
        let http = answer.http();
        let scope = exchange.scope_of(answer, &http);
        let rows = exchange.shape(records, &scope).map_err(|error| exchange.refuse(error.into()))?;
        exchange.mark_records(records, &scope, &mut self.staged.marks);
        if exchange.step.plan.response.stream.follow {
            exchange.mark_latest(records, &scope, &mut self.staged.marks);
        }
        exchange.emitted += rows.rows() as u64;
        self.staged.effect.rows.push(rows);
        self.advance(exchange, records, end);
        Ok(())
    }

    fn advance(&mut self, exchange: &mut Exchange<'_>, records: &Records, end: Option<Place>) {
        self.seam.passed(records, end);
        self.is_unproven = false;
        exchange.budget.reset();
    }

    /// Tries the step's rules on one record of a format of lines, which is invalid if there is a `fault`.
    fn judge_record(
        &mut self,
        exchange: &mut Exchange<'_>,
        answer: &Answer,
        record: Records,
        fault: Option<Fault>,
    ) -> Result<(), Halt> {
        let (step, text) = (exchange.step, record.block.first().unwrap_or_default());
        let why = match &fault {
            Some(fault) => exchange.explain(Some(answer), fault),
            None => format!("an `on` rule matched the record {}", secret::excerpt(text, EXCERPT)),
        };
        let error = format!("{}: {why}", answer.url);
        let http = Http { error: Some(&error), ..answer.http() };
        let scope = record_scope(&exchange.scope_of(answer, &http), &record, 0, text);
        let rule = Rule::find(&step.plan.rules, fault.as_ref(), &scope)
            .map_err(|error| exchange.refuse(error.into()))?;
        let Some(request) = self.request.clone() else { return Ok(()) };
        let policy = match exchange.decide(rule, fault.is_some(), None, &request, Some(answer)) {
            Decision::Act(Action::Accept)
                if fault.as_ref().and_then(Fault::kind) == Some(FaultKind::NoMatch) =>
            {
                self.advance(exchange, &record, None);
                return Ok(());
            }
            Decision::Pass | Decision::Act(Action::Accept) => {
                return Ok(self.emit(exchange, answer, &record, None)?);
            }
            Decision::RetryAt(at) => return Err(Halt::RetryAt(at)),
            Decision::Act(Action::Apply(policy)) if policy != Policy::Fail => policy,
            Decision::Act(action) => return Err(Failure::new(severity_of(action), &error).into()),
        };
        let scope = Scope { http: Some(&http), ..exchange.scope() };
        exchange.set_aside(policy, &scope, text, true, &mut self.staged.effect)?;
        exchange.emitted += u64::from(policy == Policy::Continue);
        self.advance(exchange, &record, None);
        Ok(())
    }

    fn changed(&self, answer: &Answer) -> Failure {
        let severity = if self.is_unproven { Severity::Stale } else { Severity::Spoiled };
        let (url, records) = (&answer.url, self.seam.records());
        let why = "the server now sends other data, so going on would lose or repeat rows";
        Failure::new(severity, format!("{url}: the body broke off after {records} records, and {why}"))
    }
}

/// The good records among `frames`.
pub(super) fn blocks(frames: &[Frame]) -> impl Iterator<Item = &Block> {
    frames.iter().filter_map(|frame| match frame {
        Frame::Records(records) => Some(&records.block),
        _ => None,
    })
}

/// `frames`, with the page as their one record: its document, or an array of its lines.
pub(super) fn whole_page(answer: &Answer, mut frames: Vec<Frame>) -> Vec<Frame> {
    let mut page = BlockBuilder::default();
    match &answer.document {
        _ if answer.is_lines() => {
            page.buffer().push(b'[');
            for (index, record) in blocks(&frames).flatten().enumerate() {
                page.buffer().extend((index > 0).then_some(b','));
                page.buffer().extend_from_slice(record);
            }
            page.buffer().push(b']');
        }
        Some(text) if answer.is_xml => span::write_string(page.buffer(), &String::from_utf8_lossy(text)),
        Some(document) if answer.format == Some(Format::Json) => span::write_row(page.buffer(), document),
        _ => return frames,
    }
    page.end_row();
    frames.retain(|frame| !matches!(frame, Frame::Records(_)));
    frames.push(Frame::Records(Records { block: page.finish(), ..Records::default() }));
    frames
}
