//! The one loop that every request goes through: attempt, read, judge, and retry, poll or resume.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::answer::Answer;
use super::attempt::Early;
use super::fault::{Failure, Fault, Severity};
use super::flow::Flow;
use super::gate::Permit;
use super::plan::{Action, Policy};
use super::step::{Stats, Step};
use super::unit::Unit;
use crate::client::retry::{self, Budget};
use crate::client::{Level, Request};
use crate::expr::{Http, Page, Scope};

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
    /// How high `emitted` may go: the step's `limit`, less what its other feeds have taken.
    pub limit: u64,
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
            limit: step.plan.limit.unwrap_or(u64::MAX),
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
    ) -> Result<Box<Answer>, Failure> {
        let mut broken = None;
        let mut polls = 0;
        loop {
            if self.must_wait() {
                Box::pin(self.await_turn()).await?;
            }
            let renewed = match flow.as_deref_mut() {
                Some(flow) if self.step.plan.response.stream.follow => Some(self.renew(flow)?),
                _ => None,
            };
            let request = renewed.as_deref().unwrap_or(request);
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
            let file = answer.as_mut().and_then(|answer| answer.file.take()).filter(|_| fault.is_none());
            let is_pending = answer.as_ref().is_some_and(|answer| self.is_pending(answer));
            if is_pending && matches!(fault, Some(Fault::Content(..) | Fault::Blank)) {
                fault = None;
            }
            let decision = self.judge(request, answer.as_deref(), fault.as_ref(), flow.as_deref());
            match decision.map_err(|error| self.refuse(error.into()))? {
                Decision::Pass => {}
                Decision::Act(Action::Accept) if answer.is_some() => {
                    if let (Some(answer), Some(fault), false) = (&mut answer, &fault, is_pending) {
                        self.accept(request, answer, fault, flow.as_deref_mut())?;
                    }
                }
                Decision::RetryAt(at) => {
                    let what = || self.describe(request, answer.as_deref(), fault.as_ref());
                    self.step.tell(Level::Verbose, || format!("{}; retrying", what()));
                    let at = flow
                        .as_deref_mut()
                        .zip(fault.as_ref())
                        .map_or(at, |(flow, fault)| flow.retry_at(fault, answer.as_deref(), at));
                    Box::pin(self.await_retry(at)).await?;
                    continue;
                }
                Decision::Act(action) => return Err(self.give_up(action, request, answer, fault.as_ref())),
            }
            match answer {
                Some(answer) if !is_pending => {
                    if let Some(file) = file {
                        Box::pin(file.publish()).await.map_err(Failure::fatal)?;
                    }
                    return Ok(answer);
                }
                Some(answer) => Box::pin(self.await_poll(request, answer, &mut polls)).await?,
                None => return Err(self.give_up(Action::Apply(Policy::Fail), request, None, fault.as_ref())),
            }
        }
    }

    pub fn is_pending(&self, answer: &Answer) -> bool {
        // Once the first page is ready, so are the others.
        let Some(poll) = self.step.plan.response.poll.as_ref().filter(|_| self.pages == 0) else {
            return false;
        };
        !poll.until.holds(&self.scope_of(answer, &answer.http()))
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
        answer: Box<Answer>,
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

    /// Whether this unit has emitted all that the step's `limit` allows.
    pub fn is_full(&self) -> bool {
        self.emitted >= self.limit
    }
}

/// `wait` after `start`, or a time that never comes.
pub(super) fn later(start: Instant, wait: Duration) -> Instant {
    start + wait.min(Duration::from_secs(100 * 365 * 24 * 60 * 60))
}
