//! What becomes of a response: the job's rules, the retry policy and `on_error`, and the words for a failure.

use std::time::SystemTime;

use http::HeaderMap;
use tokio::time::Instant;

use super::answer::Answer;
use super::call::{Decision, Exchange, later};
use super::fault::{EXCERPT, Failure, Fault, Severity};
use super::flow::Flow;
use super::idempotency::IDEMPOTENCY_KEY;
use super::plan::{Action, FaultKind, Mode, Policy, Rule};
use crate::client::Request;
use crate::client::retry::{Cause, Verdict};
use crate::expr::{self, Http, Scope};
use crate::net::Delivery;
use crate::secret;

impl<'a> Exchange<'a> {
    pub(super) fn judge(
        &mut self,
        request: &Request,
        answer: Option<&Answer>,
        fault: Option<&Fault>,
        flow: Option<&Flow>,
    ) -> Result<Decision, expr::Error> {
        if fault.is_none() && self.step.plan.rules.is_empty() {
            return Ok(Decision::Pass);
        }
        // In a format of lines, a condition on the content is for each record, not for the response.
        let has_content = !(flow.is_some() && answer.is_some_and(Answer::is_lines));
        let rule = self.rule_for(answer, fault, has_content);
        let cause = match (fault, answer) {
            (Some(Fault::Status), Some(answer)) => Some(answer.cause(answer.status)),
            (Some(Fault::Unanswered(error)), _) => Some(Cause::Transport(error)),
            (Some(Fault::Broken(_) | Fault::Blank), _) => Some(Cause::BrokenBody),
            _ => None,
        };
        // A cursor that the server moves has moved past a page that was sent but not received.
        let would_skip = answer.is_none() && flow.is_some_and(Flow::server_advances);
        Ok(match fault {
            Some(Fault::Unanswered(error)) if error.is_fatal() => Decision::Act(Action::Apply(Policy::Fail)),
            Some(Fault::Unanswered(error)) if error.delivery() == Delivery::Unsent => {
                self.decide(rule?, true, cause, request, answer)
            }
            _ if would_skip || self.may_halve && answer.is_some_and(|answer| answer.status == 413) => {
                Decision::Act(Action::Apply(Policy::Fail))
            }
            _ => self.decide(rule?, fault.is_some(), cause, request, answer),
        })
    }

    /// The first rule that matches a response, or its absence.
    pub fn rule_for(
        &self,
        answer: Option<&Answer>,
        fault: Option<&Fault>,
        has_content: bool,
    ) -> Result<Option<&'a Rule>, expr::Error> {
        let (rules, no_headers) = (&self.step.plan.rules, HeaderMap::new());
        let error = fault.filter(|_| !rules.is_empty()).map(|fault| self.explain(answer, fault));
        let http = http_of(answer, &no_headers, error.as_deref());
        let scope = match answer {
            Some(answer) => self.scope_of(answer, &http),
            None => Scope { http: Some(&http), ..self.scope() },
        };
        let has_content = has_content && answer.is_some();
        Rule::find(rules.iter().filter(|rule| has_content || !rule.reads_content()), fault, &scope)
    }

    /// What becomes of a row that has failed for good. If a rule cannot be evaluated, `on_error` decides.
    pub fn action_for(&self, answer: Option<&Answer>, fault: &Fault) -> Action {
        let rule = self.rule_for(answer, Some(fault), true).ok().flatten();
        rule.and_then(|rule| rule.action).unwrap_or(Action::Apply(self.step.plan.on_error))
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
        Failure::new(severity_of(self.action_for(None, &fault)), self.explain(None, &fault))
    }

    /// The failure of a row whose request has come to `action`.
    pub fn give_up(
        &self,
        action: Action,
        request: &Request,
        answer: Option<Box<Answer>>,
        fault: Option<&Fault>,
    ) -> Failure {
        let mut failure = Failure::new(severity_of(action), self.describe(request, answer.as_deref(), fault));
        let is_unsafe = !self.step.plan.retry.methods.contains(&request.method);
        let is_unsent =
            matches!(fault, Some(Fault::Unanswered(error)) if error.delivery() == Delivery::Unsent);
        if self.budget.retries() > 0 {
            failure = failure.noting(&format!("gave up after {} attempts", self.budget.retries() + 1));
        } else if is_unsafe && !is_unsent && fault.and_then(Fault::kind) == Some(FaultKind::Transport) {
            failure = failure.noting(&format!(
                "the {} was not repeated, since the server may have acted on it: if that is safe, set \
                 `idempotency_key` or `retry.methods`",
                request.method
            ));
        }
        let is_accepted = answer.as_ref().is_some_and(|answer| answer.status.is_success());
        if is_accepted && self.step.plan.mode == Mode::Send && matches!(fault, Some(Fault::Content(..))) {
            failure = failure.noting(
                "the status was a success, so the server may have the rows: check before you resend them",
            );
        }
        let meaning = match answer.as_ref().map(|answer| answer.status.as_u16()) {
            _ if !matches!(fault, Some(Fault::Status)) => None,
            Some(304) => Some((304, "nothing new")),
            Some(status @ (404 | 409 | 425)) if self.step.plan.response.poll.is_some() => {
                Some((status, "not ready"))
            }
            _ => None,
        };
        if let Some((status, meaning)) = meaning {
            let rule = format!("`on = [{{ status = {status}, action = \"accept\" }}]`");
            failure = failure.noting(&format!("if that means {meaning}, give the step {rule}"));
        }
        failure.with_answer(answer)
    }

    pub(super) fn describe(
        &self,
        request: &Request,
        answer: Option<&Answer>,
        fault: Option<&Fault>,
    ) -> String {
        let _hidden = request.url.hide_secrets();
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
        let _hidden = answer.map(|answer| answer.url.hide_secrets());
        match (fault, answer) {
            (Fault::Unanswered(error), _) => error.to_string(),
            (Fault::Broken(why), _) => format!("the body is incomplete: {why}"),
            (Fault::Blank, _) => {
                "the body is empty where a page is due; if the server ends a listing that way, give \
                 the step `on = [{ error = \"no_match\", action = \"accept\" }]`"
                    .into()
            }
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

pub(super) fn severity_of(action: Action) -> Severity {
    match action {
        // There is no response to accept, so the row goes on without one.
        Action::Accept => Severity::Row(Policy::Continue),
        Action::Restart => Severity::Restart,
        Action::Apply(policy) => Severity::Row(policy),
    }
}
