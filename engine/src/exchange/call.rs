//! The one loop that every request goes through: attempt, read, judge, and retry, poll or resume.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flumen_codecs::{Ending, Place};
use http::{HeaderMap, StatusCode};
use tokio::time::{Instant, sleep_until};

use super::answer::Answer;
use super::attempt::{Arrival, Early, InFlight};
use super::fault::{EXCERPT, Failure, Fault, Severity};
use super::flow::Flow;
use super::format::{Label, Start, too_large};
use super::gate::Permit;
use super::idempotency::IDEMPOTENCY_KEY;
use super::plan::{Action, FaultKind, Mode, Policy, Rule};
use super::reading::Reading;
use super::reply::first_invalid;
use super::save::Saver;
use super::seam;
use super::step::{Stats, Step, reads_content};
use super::unit::Unit;
use crate::client::retry::{self, Budget, Cause, Verdict};
use crate::client::{Level, Request};
use crate::expr::{Escape, Http, Page, Scope};
use crate::secret;

/// The requests of one unit.
pub(super) struct Exchange<'a> {
    pub step: &'a Arc<Step>,
    pub unit: &'a Unit,
    /// The incoming row, if there is exactly one.
    pub row: Option<&'a [u8]>,
    /// The bookmarks as this row sees them, if the step keeps any.
    pub bookmarks: Option<BTreeMap<String, Bytes>>,
    /// For each of the step's bookmarks, the value of its `per`.
    pub bookmark_keys: Vec<String>,
    /// The pages read so far.
    pub pages: u64,
    /// How many rows have left. After one has, the unit can no longer be given up.
    pub emitted: u64,
    /// Whether a 413 is answered by halving the request, before any rule is tried.
    pub may_halve: bool,
    pub budget: Budget,
    token: Option<Bytes>,
    permit: Permit,
}

/// What to do about a response or a record.
#[derive(Clone, Copy, Debug)]
pub(super) enum Decision {
    Pass,
    RetryAt(Instant),
    Act(Action),
}

/// Why a body is read no further.
pub(super) enum Halt {
    RetryAt(Instant),
    Fail(Failure),
}

/// What one attempt came to.
type Attempted = (Option<Answer>, Option<Fault>);

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure)
    }
}

impl<'a> Exchange<'a> {
    pub fn new(step: &'a Arc<Step>, unit: &'a Unit, permit: Permit) -> Self {
        Self {
            step,
            unit,
            row: if step.has_rows && step.plan.batch.is_none() { unit.rows.iter().next() } else { None },
            bookmarks: None,
            bookmark_keys: Vec::new(),
            pages: 0,
            emitted: 0,
            may_halve: false,
            budget: Budget::new(),
            token: None,
            permit,
        }
    }

    /// Gets what the step's references need before the first request is rendered.
    pub async fn prepare(&mut self) -> Result<(), Failure> {
        if self.step.needs.token {
            let token = Box::pin(self.step.client.ensure_token(&self.step.call)).await;
            self.token = token.map_err(|error| Failure::fatal(error.to_string()))?;
        }
        self.load_bookmarks().map_err(|fault| self.refuse(fault))
    }

    /// What references see before there is a response.
    pub fn scope(&self) -> Scope<'_> {
        let scope = Scope {
            page: Some(Page { number: self.pages, last: None }),
            token: self.token.as_deref(),
            bookmarks: self.bookmarks.as_ref(),
            ..Scope::new(&self.step.context.globals)
        };
        self.row.map_or(scope, |row| scope.with_row(row))
    }

    /// What references see of `answer`.
    pub fn scope_of<'s>(&'s self, answer: &'s Answer, http: &'s Http<'s>) -> Scope<'s> {
        let page = Some(Page { number: self.pages + 1, last: answer.last.as_deref() });
        answer.scope(Scope { page, ..self.scope() }, http)
    }

    /// Sends `request` until its response is one to use, or the row has failed.
    ///
    /// With a `flow`, the records of a large or endless body leave while it is read. All others are in the answer.
    pub async fn call(
        &mut self,
        request: &Request,
        mut flow: Option<&mut Flow>,
        mut early: Option<Early>,
    ) -> Result<Answer, Failure> {
        let mut broken = None;
        let mut polls = 0;
        loop {
            if self.must_wait() {
                Box::pin(self.await_turn()).await?;
            }
            let attempted = self.attempt(request, flow.as_deref_mut(), early.take(), &mut broken).await;
            if let Some(pause) = self.step.plan.pause {
                self.permit.rests_until = Some(later(Instant::now(), pause));
            }
            let (mut answer, mut fault) = match attempted {
                Ok(attempted) => attempted,
                Err(Halt::Fail(failure)) => return Err(failure),
                Err(Halt::RetryAt(at)) => {
                    Box::pin(self.await_retry(at)).await?;
                    continue;
                }
            };
            let is_pending = answer.as_ref().is_some_and(|answer| self.is_pending(answer));
            if is_pending && matches!(fault, Some(Fault::Content(..))) {
                fault = None;
            }
            match self.judge(request, answer.as_ref(), fault.as_ref(), flow.as_deref()) {
                Decision::Pass => {}
                Decision::Act(Action::Accept) if answer.is_some() => {
                    if let (Some(answer), Some(fault), false) = (&mut answer, &fault, is_pending) {
                        self.accept(answer, fault, flow.as_deref_mut())?;
                    }
                }
                Decision::RetryAt(at) => {
                    let what = || self.describe(request, answer.as_ref(), fault.as_ref());
                    self.step.tell(Level::Verbose, || format!("{}; retrying", what()));
                    Box::pin(self.await_retry(at)).await?;
                    continue;
                }
                Decision::Act(action) => return Err(self.give_up(action, request, answer, fault.as_ref())),
            }
            match answer {
                Some(answer) if !is_pending => return Ok(answer),
                Some(answer) => Box::pin(self.await_poll(request, answer, &mut polls)).await?,
                None => return Err(self.give_up(Action::Apply(Policy::Fail), request, None, fault.as_ref())),
            }
        }
    }

    /// One request and its body. A body that breaks off is left in `broken`, if a range can continue it.
    async fn attempt(
        &mut self,
        request: &Request,
        mut flow: Option<&mut Flow>,
        mut early: Option<Early>,
        broken: &mut Option<Box<Reading>>,
    ) -> Result<Attempted, Halt> {
        let step = self.step;
        let mut in_flight = None;
        let mut reading = loop {
            let stored = flow.as_ref().and_then(|flow| flow.seam.range());
            let range = broken.as_ref().and_then(|reading| reading.rest());
            let range = range.or_else(|| stored.map(|(validator, place)| (validator.to_owned(), place.byte)));
            let ranged =
                range.as_ref().and_then(|(validator, start)| seam::ranged(request, validator, *start));
            let range = range.filter(|_| ranged.is_some());
            let resumed = ranged.or_else(|| flow.as_ref()?.seam.continuing(request)).map(Box::new);
            let ahead = match early.take() {
                Some(early) => early.arrival().await,
                None => None,
            };
            in_flight.get_or_insert_with(|| InFlight::new(&step.stats));
            let sent = match ahead {
                Some(sent) => sent,
                None => step.attempt(resumed.as_deref().unwrap_or(request)).await,
            };
            let arrival = match sent {
                Ok(arrival) => arrival,
                Err(error) => return Ok((None, Some(Fault::Unanswered(error)))),
            };
            let (status, headers) = (arrival.response.status, &arrival.response.headers);
            match range {
                Some((validator, start)) if seam::is_range(status, headers, &validator, start) => {
                    let place = stored.map(|(_, place)| place);
                    let Some(mut reading) = broken.take() else {
                        break self.open(arrival, &mut flow, place)?;
                    };
                    reading.body.continue_with(arrival.into_wire());
                    break *reading;
                }
                Some(_)
                    if matches!(status, StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE) =>
                {
                    *broken = None;
                    flow.iter_mut().for_each(|flow| flow.seam.forget_range());
                }
                _ => {
                    broken.take_if(|_| status.is_success());
                    break self.open(arrival, &mut flow, None)?;
                }
            }
        };
        let received = reading.body.received();
        let is_success = reading.answer.status.is_success();
        let is_reply = flow.is_none();
        match self.read(&mut reading, flow).await? {
            Some(Fault::Broken(why)) if is_success && step.plan.response.stream.follow => {
                step.tell(Level::Verbose, || format!("the feed broke off: {why}"));
                reading.answer.broke_off = true;
            }
            // The status has acknowledged the rows, and nothing reads the rest.
            Some(Fault::Broken(_)) if step.plan.mode == Mode::Send && !step.reads_reply() => {}
            Some(fault @ Fault::Broken(_)) if is_success => {
                if reading.rest().is_some() {
                    if reading.body.received() > received && received > 0 {
                        self.budget.reset();
                    }
                    *broken = Some(Box::new(reading));
                }
                return Ok((None, Some(fault)));
            }
            Some(fault) => reading.spoil(fault),
            None if is_reply => {
                first_invalid(&reading.answer.frames).into_iter().for_each(|bad| reading.spoil(bad))
            }
            None => {}
        }
        Ok(match reading.conclude(step) {
            (answer, _) if !is_success => (Some(answer), Some(Fault::Status)),
            (_, Some(fault @ Fault::Broken(_))) => (None, Some(fault)),
            (answer, fault) => (Some(answer), fault),
        })
    }

    /// Decides where a body's bytes go. With a `place`, the response is the range that starts there.
    fn open(
        &mut self,
        arrival: Arrival,
        flow: &mut Option<&mut Flow>,
        place: Option<Place>,
    ) -> Result<Reading, Failure> {
        let step = self.step;
        let mut reading = Reading::new(step, arrival);
        if place.is_some() {
            reading.answer.status = StatusCode::OK;
        }
        let waits = step.plan.response.poll.as_ref().is_some_and(|poll| !reads_content(&poll.until));
        if !reading.answer.status.is_success() || waits && self.is_pending(&reading.answer) {
            reading.choose_format(step, false);
            return Ok(reading);
        }
        if let Some(save) = &step.plan.response.save {
            let http = reading.answer.http();
            let name = save.path.string(&self.scope_of(&reading.answer, &http), Escape::FileName);
            let name = name.map_err(|error| self.refuse(error.into()))?;
            reading.save(Saver::create(&save.base, name, self.unit.number).map_err(Failure::fatal)?);
        } else {
            reading.choose_format(step, true);
        }
        let start = match flow {
            Some(flow) => flow.begin(self, &reading.answer, reading.body.is_plain(), place)?,
            None => Start::default(),
        };
        reading.frame(step, &start);
        Ok(reading)
    }

    /// Reads a body to its end or its marker. Returns the fault that cut it short.
    async fn read(
        &mut self,
        reading: &mut Reading,
        mut flow: Option<&mut Flow>,
    ) -> Result<Option<Fault>, Halt> {
        let step = self.step;
        let holds = match &flow {
            Some(flow) => flow.holds(self, reading),
            None => usize::MAX,
        };
        loop {
            if flow.is_some() {
                self.unit.room(step.share_of_memory()).await;
            }
            let framed = reading.answer.frames.len();
            let has_ended = match reading.body.next(&step.stats).await {
                Ok(Some(chunk)) => reading.push(step, chunk).map(|()| false)?,
                Ok(None) => reading.finish().await.map(|()| true)?,
                Err(fault) => return Ok(Some(fault)),
            };
            if let Err(fault) = self.refine(&mut reading.answer, framed) {
                reading.spoil(fault);
            }
            if reading.answer.is_marked_done {
                reading.fault = None;
                return Ok(None);
            }
            if has_ended || reading.is_futile() {
                let is_unmarked =
                    reading.answer.format.is_some() && step.plan.response.stream.until.is_some();
                let stream = "the stream ended before a record for which `stream.until` holds";
                return Ok((is_unmarked && reading.fault.is_none()).then(|| Fault::Broken(stream.into())));
            }
            match &mut flow {
                _ if !reading.has_records() => {}
                Some(flow) if reading.size > holds => {
                    flow.stream(self, &mut reading.answer)?;
                    if self.is_full() {
                        return Ok(None);
                    }
                }
                _ if reading.size > step.context.limits.body => {
                    reading.spoil(Fault::of_content(&too_large(&step.context.limits), false));
                }
                _ => {}
            }
        }
    }

    /// Turns a response that a rule accepts, for all its `fault`, into one with whatever records it has.
    fn accept(&mut self, answer: &mut Answer, fault: &Fault, flow: Option<&mut Flow>) -> Result<(), Failure> {
        let step = self.step;
        answer.frames.clear();
        if let (Fault::Status, Some(flow)) = (fault, flow) {
            flow.begin(self, answer, false, None)?;
        }
        if let (Fault::Status, Some(raw), true) = (fault, answer.raw.clone(), step.needs.records) {
            let label = Label::of(&answer.headers, &answer.url);
            let format = step.plan.response.format.unwrap_or_else(|| step.auto_format(&label));
            let mut framer = step.framer(format, &Start::default());
            let framed = framer.push(raw, &mut answer.frames);
            let framed = framed.and_then(|()| framer.finish(Ending::Certain, &mut answer.frames));
            let is_sound = framed.is_ok() && self.refine(answer, 0).is_ok();
            if !is_sound || first_invalid(&answer.frames).is_some() {
                answer.frames.clear();
            }
        }
        answer.is_empty = answer.frames.is_empty();
        Ok(())
    }

    fn is_pending(&self, answer: &Answer) -> bool {
        let Some(poll) = &self.step.plan.response.poll else { return false };
        !poll.until.holds(&self.scope_of(answer, &answer.http()))
    }

    fn judge(
        &mut self,
        request: &Request,
        answer: Option<&Answer>,
        fault: Option<&Fault>,
        flow: Option<&Flow>,
    ) -> Decision {
        if fault.is_none() && self.step.plan.rules.is_empty() {
            return Decision::Pass;
        }
        // In a format of lines, a condition on the content is for each record, not for the response.
        let has_content = !(flow.is_some() && answer.is_some_and(Answer::is_lines));
        let rule = self.rule_for(answer, fault, has_content);
        let cause = match (fault, answer) {
            (Some(Fault::Status), Some(answer)) => Some(answer.cause(answer.status)),
            (Some(Fault::Unanswered(error)), _) => Some(Cause::Transport(error)),
            (Some(Fault::Broken(_)), _) => Some(Cause::BrokenBody),
            _ => None,
        };
        // A cursor that the server moves has moved past a page that was sent but not received.
        let would_skip = answer.is_none() && flow.is_some_and(Flow::server_advances);
        match fault {
            Some(Fault::Unanswered(error)) if error.is_fatal() => Decision::Act(Action::Apply(Policy::Fail)),
            Some(Fault::Unanswered(error)) if error.delivery() == crate::net::Delivery::Unsent => {
                self.decide(rule, true, cause, request, answer)
            }
            _ if would_skip || self.may_halve && answer.is_some_and(|answer| answer.status == 413) => {
                Decision::Act(Action::Apply(Policy::Fail))
            }
            _ => self.decide(rule, fault.is_some(), cause, request, answer),
        }
    }

    /// The first rule that matches a response, or its absence.
    pub fn rule_for(
        &self,
        answer: Option<&Answer>,
        fault: Option<&Fault>,
        has_content: bool,
    ) -> Option<&'a Rule> {
        let (rules, no_headers) = (&self.step.plan.rules, HeaderMap::new());
        let error = fault.filter(|_| !rules.is_empty()).map(|fault| self.explain(answer, fault));
        let http = http_of(answer, &no_headers, error.as_deref());
        let scope = match answer {
            Some(answer) => self.scope_of(answer, &http),
            None => Scope { http: Some(&http), ..self.scope() },
        };
        let has_content = has_content && answer.is_some();
        rules.iter().find(|rule| (has_content || !rule.reads_content()) && rule.matches(fault, &scope))
    }

    /// Applies the `rule` that matched, the retry policy for `cause`, and `on_error`, in this order.
    pub fn decide(
        &mut self,
        rule: Option<&Rule>,
        is_fault: bool,
        cause: Option<Cause<'_>>,
        request: &Request,
        answer: Option<&Answer>,
    ) -> Decision {
        let plan = &self.step.plan;
        let (retry, action) = rule.map_or((None, None), |rule| (rule.retry, rule.action));
        let cause = match retry {
            Some(true) => Some(Cause::Rule(answer.map(|answer| &answer.headers))),
            None if action.is_none() => cause,
            _ => None,
        };
        if let Some(cause) = cause {
            let has_key =
                [&request.headers, &request.private_headers].iter().any(|h| h.contains_key(IDEMPOTENCY_KEY));
            let (now, clock) = (Instant::now(), SystemTime::now());
            let verdict =
                self.budget.decide(&plan.retry, cause, &request.method, has_key, now, clock, fastrand::f64());
            if let Verdict::Retry { after, .. } = verdict {
                return Decision::RetryAt(later(answer.map_or(now, |answer| answer.arrived), after));
            }
        }
        match action {
            Some(action) => Decision::Act(action),
            None if is_fault || retry == Some(true) => Decision::Act(Action::Apply(plan.on_error)),
            None => Decision::Pass,
        }
    }

    /// The failure of a row for which no request can be made.
    pub fn refuse(&self, fault: Fault) -> Failure {
        let action = self.rule_for(None, Some(&fault), false).and_then(|rule| rule.action);
        Failure::new(
            severity_of(action.unwrap_or(Action::Apply(self.step.plan.on_error))),
            self.explain(None, &fault),
        )
    }

    /// The failure of a row whose request has come to `action`.
    pub fn give_up(
        &self,
        action: Action,
        request: &Request,
        answer: Option<Answer>,
        fault: Option<&Fault>,
    ) -> Failure {
        let mut failure = Failure::new(severity_of(action), self.describe(request, answer.as_ref(), fault));
        let is_unsafe = !self.step.plan.retry.methods.contains(&request.method);
        if self.budget.retries() > 0 {
            failure = failure.noting(&format!("gave up after {} attempts", self.budget.retries() + 1));
        } else if is_unsafe && fault.and_then(Fault::kind) == Some(FaultKind::Transport) {
            failure = failure.noting(&format!(
                "the {} was not repeated, since the server may have acted on it: if that is safe, set \
                 `idempotency_key` or `retry.methods`",
                request.method
            ));
        }
        failure.with_answer(answer)
    }

    fn describe(&self, request: &Request, answer: Option<&Answer>, fault: Option<&Fault>) -> String {
        let why = match (fault, answer) {
            (Some(fault), _) => self.explain(answer, fault),
            (None, answer) => {
                let document = answer.and_then(|answer| answer.raw.as_ref().or(answer.document.as_ref()));
                let quote = secret::excerpt(document.map_or(&[][..], |body| body), EXCERPT);
                format!("an `on` rule matched the response: {quote}")
            }
        };
        format!("{} {}: {why}", request.method, answer.map_or(&request.url, |answer| &answer.url))
    }

    pub fn explain(&self, answer: Option<&Answer>, fault: &Fault) -> String {
        match (fault, answer) {
            (Fault::Unanswered(error), _) => error.to_string(),
            (Fault::Broken(why), _) => format!("the body is incomplete: {why}"),
            (Fault::Content(_, why), _) => why.clone(),
            (Fault::Status, None) => "the server refused".into(),
            (Fault::Status, Some(answer)) => {
                let mut text = format!("the server answered {}", answer.status);
                text.extend(answer.raw.iter().map(|raw| format!(": {}", secret::excerpt(raw, EXCERPT))));
                text.extend(answer.advice.iter().map(|advice| format!("; {advice}")));
                text
            }
        }
    }

    fn must_wait(&self) -> bool {
        self.permit.rests_until.is_some()
            || self.step.gate.is_crowded()
            || *self.step.context.stopping.borrow()
    }

    /// Waits out `pause` and a lowered concurrency.
    async fn await_turn(&mut self) -> Result<(), Failure> {
        let since = Instant::now();
        let rests_until = self.permit.rests_until.take();
        self.wait("pause", rests_until.unwrap_or(since)).await?;
        self.step.gate.stand_back(|| self.unit.is_oldest()).await;
        self.budget.excuse(since.elapsed());
        Ok(())
    }

    pub async fn await_retry(&self, at: Instant) -> Result<(), Failure> {
        self.wait("retry", at).await?;
        Stats::add(&self.step.stats.retries, 1);
        Ok(())
    }

    async fn await_poll(
        &mut self,
        request: &Request,
        answer: Answer,
        polls: &mut u64,
    ) -> Result<(), Failure> {
        let Some(poll) = &self.step.plan.response.poll else { return Ok(()) };
        *polls += 1;
        self.budget.reset();
        if *polls >= poll.max {
            let why = format!(
                "`poll.until` still does not hold after {polls} requests (the last got {}); raise `poll.max` or \
                 `poll.every`, or check the condition",
                answer.status
            );
            let action = Action::Apply(self.step.plan.on_error);
            return Err(self.give_up(action, request, Some(answer), Some(&Fault::parse(why))));
        }
        let asked = retry::server_wait(&answer.headers, answer.status, SystemTime::now());
        let wait = asked.map_or(poll.every, |asked| asked.min(retry::MAX_SERVER_WAIT));
        self.step.tell(Level::Verbose, || format!("{} is not ready; asking again in {wait:?}", answer.url));
        self.wait("poll", later(Instant::now(), wait)).await
    }

    /// Sleeps until `at`, unless the run is stopping.
    pub async fn wait(&self, what: &'static str, at: Instant) -> Result<(), Failure> {
        let mut stopping = self.step.context.stopping.clone();
        if at > Instant::now() {
            *self.step.stats.waiting.lock() = Some((what, at));
            tokio::select! {
                () = sleep_until(at) => {}
                Ok(_) = stopping.wait_for(|&stopping| stopping) => {}
            }
        }
        if *stopping.borrow() { Err(Failure::new(Severity::Stopped, "the run is stopping")) } else { Ok(()) }
    }

    /// Whether this unit alone has emitted all that the step's `limit` allows.
    pub fn is_full(&self) -> bool {
        self.step.plan.limit.is_some_and(|limit| self.emitted >= limit)
    }
}

impl Step {
    fn reads_reply(&self) -> bool {
        self.needs.records || self.needs.body || self.needs.subject
    }
}

/// What `http.` references see of a request that failed, or may have.
pub(super) fn http_of<'a>(
    answer: Option<&'a Answer>,
    no_headers: &'a HeaderMap,
    error: Option<&'a str>,
) -> Http<'a> {
    let absent = || Http { status: None, headers: no_headers, elapsed_ms: 0, error: None, body: None };
    Http { error, ..answer.map_or_else(absent, Answer::http) }
}

/// `wait` after `start`, or a time that never comes.
pub(super) fn later(start: Instant, wait: Duration) -> Instant {
    start + wait.min(Duration::from_secs(100 * 365 * 24 * 60 * 60))
}

pub(super) fn severity_of(action: Action) -> Severity {
    match action {
        // There is no response to accept, so the row goes on without one.
        Action::Accept => Severity::Row(Policy::Continue),
        Action::Restart => Severity::Restart,
        Action::Apply(policy) => Severity::Row(policy),
    }
}
