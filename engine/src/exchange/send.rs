//! `send`: rows into requests, until each is acknowledged or has failed.

use std::ops::Range;

use flumen_codecs::Block;
use flumen_codecs::json::span;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::answer::Answer;
use super::call::{Decision, Exchange};
use super::fault::{EXCERPT, Failure, Fault, Severity};
use super::fetch::Stop;
use super::judge::severity_of;
use super::pile::Pile;
use super::plan::{Action, Results, Rule};
use super::request::RequestPlan;
use super::unit::{Effect, Outbox};
use crate::client::{Level, Request};
use crate::expr::{self, Http, Scope};
use crate::secret;

/// Ends the label of the rows that are sent again for their items' statuses.
const AGAIN: &str = "r";

/// Rows that go in one request.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// The rows.
    pub rows: Pile,
    /// For each row, the number that the journal knows it by.
    pub ids: Vec<u64>,
    /// How it was cut from its batch. Empty for the whole.
    pub label: String,
}

/// Rows that must not be sent again, and what became of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ack {
    /// Their numbers, in runs.
    pub ids: Vec<Range<u64>>,
    /// Their receipts, rejects and counts.
    pub effect: Effect,
    /// The parts that the rest of their batch goes in, in order. A run that continues sends the same, under the same
    /// idempotency keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rest: Vec<Cut>,
}

/// A [`Part`]'s label, and how many rows it has.
pub type Cut = (String, usize);

impl Exchange<'_> {
    /// Delivers `parts`, the last first. Each outcome is acknowledged to the step as soon as it is known.
    pub(super) async fn send(&mut self, mut parts: Vec<Part>) -> Result<Stop, Failure> {
        if let Err(failure) = self.prepare().await {
            while let Some(part) = parts.pop() {
                self.fail_part(failure.clone(), &part, cuts(None, &parts))?;
            }
        }
        while let Some(part) = parts.pop() {
            let request = match self.render_part(&part).await {
                Ok(request) => request,
                Err((None, fault)) => {
                    self.fail_part(self.refuse(fault), &part, cuts(None, &parts))?;
                    continue;
                }
                Err((Some(at), fault)) => {
                    let sound = self.sift(&part, at, fault, &parts)?;
                    parts.extend(Some(sound).filter(|part| !part.ids.is_empty()));
                    continue;
                }
            };
            self.may_halve = part.ids.len() > 1;
            match self.call(&request, None, None).await {
                Ok(answer) => {
                    let again = self.settle(&request, answer, &part, &parts).await?;
                    parts.extend(again);
                }
                Err(failure) if self.may_halve && failure.status() == Some(413) => {
                    let half = part.ids.len().div_ceil(2);
                    self.step
                        .tell(Level::Verbose, || format!("{} rows are too large; halving", part.ids.len()));
                    parts.extend([
                        part.select("b", |index| index >= half),
                        part.select("a", |index| index < half),
                    ]);
                    self.budget.reset();
                }
                Err(failure) => {
                    self.fail_part(failure, &part, cuts(None, &parts))?;
                    self.budget.reset();
                }
            }
        }
        Ok(Stop::Answered)
    }

    /// Fails the row of `part` at `at` for its `fault`, and each later one that gives no message. Returns the others.
    fn sift(&self, part: &Part, at: usize, fault: Fault, later: &[Part]) -> Result<Part, Failure> {
        let mut left = part.ids.len();
        let (mut known, mut message, mut is_sound) = (Some(fault), Vec::new(), vec![true; part.ids.len()]);
        for (index, (row, &id)) in part.rows.iter().zip(&part.ids).enumerate().skip(at) {
            message.clear();
            let (plan, scope) = (&self.step.plan.request, self.scope().with_row(row));
            let rendered = plan.head(&scope).and_then(|_| plan.message(&scope, &mut message));
            if let Some(fault) = known.take().or(rendered.err().map(Fault::from)) {
                (is_sound[index], left) = (false, left - 1);
                let alone = Part { rows: Block::of(row).into(), ids: vec![id], label: String::new() };
                self.fail_part(self.refuse(fault), &alone, cuts(Some((part.label.clone(), left)), later))?;
            }
        }
        Ok(part.select("", |index| is_sound[index]))
    }

    /// The request, or a fault with the row that causes it, if one alone does.
    async fn render_part(&self, part: &Part) -> Result<Request, (Option<usize>, Fault)> {
        if self.step.plan.batch.is_none() {
            return self.render().map_err(|fault| (None, fault));
        }
        let scope = self.scope();
        let rendered = match self.render_elsewhere(part).await {
            Some(rendered) => rendered,
            None => render_batch(&self.step.plan.request, &part.rows, &scope),
        };
        let mut request = rendered.map_err(|(at, error)| (at, error.into()))?;
        let mut label = if part.label.is_empty() { String::new() } else { format!("-{}", part.label) };
        // Parts of different batches may hold equal rows.
        if self.step.plan.idempotency_key.is_some() && part.ids.len() < self.unit.rows.rows() {
            label += &format!("/{}", self.step.request_hash(&self.unit.rows));
        }
        self.add_key(&mut request, &scope, &label).map_err(|fault| (None, fault))?;
        Ok(request)
    }

    /// Renders a batch on another thread, if it is compressed while other batches can use this one.
    async fn render_elsewhere(&self, part: &Part) -> Option<Result<Request, (Option<usize>, expr::Error)>> {
        let plan = &self.step.plan;
        let is_worthwhile = plan.request.compresses() && plan.concurrency.ceiling() > 1 && crate::cores() > 1;
        if !is_worthwhile || self.bookmarks.is_some() {
            return None;
        }
        let _turn = self.step.compressors.acquire().await.ok()?;
        let (step, rows) = (self.step.clone(), part.rows.clone());
        let render = move || step.with_scope(b"null", |scope| render_batch(&step.plan.request, &rows, scope));
        tokio::task::spawn_blocking(render).await.ok()
    }

    /// Acknowledges what `answer` accepted, and returns the rows to send again.
    async fn settle(
        &mut self,
        request: &Request,
        mut answer: Box<Answer>,
        part: &Part,
        later: &[Part],
    ) -> Result<Option<Part>, Failure> {
        let step = self.step;
        let mut outbox = Outbox::default();
        let receipt = self.write_reply(&mut answer, &mut outbox);
        self.unit.hand_over(Outbox { marks: outbox.marks, ..Outbox::default() });
        let Some(results) = step.plan.batch.as_ref().and_then(|batch| batch.results.as_ref()) else {
            // The server has the rows, whatever is wrong with their receipt.
            let rows = if receipt.is_ok() { outbox.effect.rows } else { Pile::default() };
            let effect = Effect { rows, sent: part.ids.len() as u64, ..Effect::default() };
            self.acknowledge(&part.ids, effect, cuts(None, later));
            self.budget.reset();
            return receipt.map(|()| None).map_err(|fault| self.give_up_receipt(request, answer, &fault));
        };
        let items = match items_of(results, &answer, part.ids.len(), &self.scope()) {
            Ok(items) => items,
            Err(fault) => {
                let failure = self.give_up_reply(request, answer, &fault);
                return self.fail_part(failure, part, cuts(None, later)).map(|()| None);
            }
        };

        let (mut done, mut again) = (Vec::new(), vec![false; items.len()]);
        let mut effect = Effect {
            rows: if receipt.is_ok() { outbox.effect.rows } else { Pile::default() },
            ..Effect::default()
        };
        let (mut retry_at, mut failure) = (None, None);
        if items.iter().any(|(status, _)| status.is_success()) {
            self.budget.reset();
        }
        // All the items of one reply share one retry.
        let (before, mut after) = (self.budget, None);
        for (index, ((status, item), row)) in items.iter().zip(part.rows.iter()).enumerate() {
            let fault = (!status.is_success()).then_some(Fault::Status);
            if fault.is_none() && step.plan.rules.is_empty() {
                effect.sent += 1;
                done.push(part.ids[index]);
                continue;
            }
            let error =
                format!("{}: the row got status {status}: {}", answer.url, secret::excerpt(item, EXCERPT));
            let http = Http { status: Some(status.as_u16()), error: Some(&error), ..answer.http() };
            let scope = Scope { http: Some(&http), ..self.scope() }.with_row(row).with_record(item);
            let rule = Rule::find(&step.plan.rules, fault.as_ref(), &scope);
            let undecided = rule.as_ref().err().map(|why| format!("{error}; {why}"));
            let error = undecided.as_ref().unwrap_or(&error);
            let http = Http { error: Some(error), ..http };
            self.budget = before;
            let cause = fault.as_ref().map(|_| answer.cause(*status));
            let decision = match rule {
                Ok(rule) => self.decide(rule, fault.is_some(), cause, request, Some(&answer)),
                Err(_) => Decision::Act(Action::Apply(step.plan.on_error)),
            };
            match decision {
                Decision::Pass | Decision::Act(Action::Accept) => effect.sent += 1,
                Decision::RetryAt(at) => {
                    (again[index], retry_at, after) = (true, retry_at.max(Some(at)), Some(self.budget));
                    continue;
                }
                Decision::Act(action) => {
                    let scope = Scope { http: Some(&http), ..self.scope() }.with_row(row);
                    let set_aside = match severity_of(action) {
                        Severity::Row(policy) => self.set_aside(policy, &scope, row, false, &mut effect),
                        severity => Err(Failure::new(severity, error)),
                    };
                    if let Err(fatal) = set_aside {
                        failure.get_or_insert(
                            fatal.noting(&format!("the row is {}", secret::excerpt(row, EXCERPT))),
                        );
                        continue;
                    }
                    effect.has_gap = true;
                }
            }
            done.push(part.ids[index]);
        }
        self.budget = after.unwrap_or(before);
        if !done.is_empty() {
            let left = part.ids.len() - done.len();
            self.acknowledge(
                &done,
                effect,
                cuts((left > 0).then(|| (part.label.clone() + AGAIN, left)), later),
            );
        }
        failure.map_or(Ok(()), Err)?;
        receipt.map_err(|fault| self.give_up_receipt(request, answer, &fault))?;
        let Some(at) = retry_at else { return Ok(None) };
        self.await_retry(at).await?;
        Ok(Some(part.select(AGAIN, |index| again[index])))
    }

    fn give_up_receipt(&self, request: &Request, answer: Box<Answer>, fault: &Fault) -> Failure {
        Failure::fatal(self.describe(request, Some(&answer), Some(fault)))
            .with_answer(Some(answer))
            .noting("the rows themselves were delivered")
    }

    fn fail_part(&self, failure: Failure, part: &Part, rest: Vec<Cut>) -> Result<(), Failure> {
        self.absorb(failure, &part.rows).map(|effect| self.acknowledge(&part.ids, effect, rest))
    }

    fn acknowledge(&self, ids: &[u64], effect: Effect, rest: Vec<Cut>) {
        self.step.acks.lock().push((self.unit.number, Ack::new(ids, effect, rest)));
    }
}

impl Ack {
    /// For the rows with these IDs.
    pub fn new(ids: &[u64], effect: Effect, rest: Vec<Cut>) -> Self {
        let runs = ids.chunk_by(|before, after| before + 1 == *after);
        Self { ids: runs.map(|run| run[0]..run[0] + run.len() as u64).collect(), effect, rest }
    }
}

impl Part {
    /// The rows whose index `keeps` holds for.
    pub fn select(&self, label: &str, keeps: impl Fn(usize) -> bool) -> Self {
        let mut part = Self { label: format!("{}{label}", self.label), ..Self::default() };
        for (_, (row, &id)) in self.rows.iter().zip(&self.ids).enumerate().filter(|(index, _)| keeps(*index))
        {
            part.rows.builder().push(row);
            part.ids.push(id);
        }
        part
    }
}

/// What is `left` of the part at hand, and then the `later` parts, which are given last first.
fn cuts(left: Option<Cut>, later: &[Part]) -> Vec<Cut> {
    let later = later.iter().rev().map(|part| (part.label.clone(), part.ids.len()));
    left.into_iter().filter(|(_, rows)| *rows > 0).chain(later).collect()
}

/// Joins `rows` into one request. An error comes with the row that causes it, if one alone does.
pub(super) fn render_batch(
    plan: &RequestPlan,
    rows: &Pile,
    scope: &Scope<'_>,
) -> Result<Request, (Option<usize>, expr::Error)> {
    let first = rows.iter().next().map_or(*scope, |row| scope.with_row(row));
    let head = plan.head(&first).map_err(|error| (Some(0), error))?;
    if plan.sends_rows() {
        let blocks: Vec<_> = rows.clone().drain().collect();
        return plan.assemble_rows(&head, &blocks, &first).map_err(|error| (None, error));
    }
    let (mut text, mut spans) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.rows()));
    for (index, row) in rows.iter().enumerate() {
        let start = text.len();
        plan.message(&scope.with_row(row), &mut text).map_err(|error| (Some(index), error))?;
        spans.push(start..text.len());
    }
    plan.assemble(&head, spans.iter().map(|span| &text[span.clone()]), &first).map_err(|error| (None, error))
}

/// The status and item of each of the `rows` rows that `answer` replies to.
fn items_of(
    results: &Results,
    answer: &Answer,
    rows: usize,
    scope: &Scope<'_>,
) -> Result<Vec<(StatusCode, bytes::Bytes)>, Fault> {
    let body = answer.body.clone().unwrap_or_default();
    let mut items = Vec::new();
    results.each.select(&body, &mut items);
    if let ([array], true) = (&items[..], results.each.is_singular()) {
        items = span::elements(array).collect();
    }
    let unreadable = |why: String| {
        Fault::parse(format!("{why}; check `batch.results`: {}", secret::excerpt(&body, EXCERPT)))
    };
    if items.len() != rows {
        return Err(unreadable(format!(
            "the reply has {} items at `{}` for {rows} rows",
            items.len(),
            results.each
        )));
    }
    let with_status = |item: &[u8]| {
        let scope = scope.with_record(item);
        let value = results.status.value(&scope).unwrap_or_default();
        // A path such as `$.*.status` gives an array.
        let value = if span::kind(&value) == span::Kind::Array {
            span::elements(&value).next()
        } else {
            Some(&*value)
        };
        let status = match value {
            Some(b"true") => Some(StatusCode::OK),
            Some(b"false") => Some(StatusCode::BAD_REQUEST),
            // FHIR writes `201 Created`.
            value => value.and_then(|value| span::text(value).split(' ').next()?.parse().ok()),
        };
        let status =
            status.ok_or_else(|| unreadable(format!("an item has no status at `{}`", results.status)))?;
        Ok((status, body.slice_ref(item)))
    };
    items.into_iter().map(with_status).collect()
}
