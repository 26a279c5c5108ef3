//! What went wrong with a request, and what the job's rules make of it.

use std::sync::Arc;

use flumen_codecs::{ErrorKind, Place};

use super::answer::Answer;
use super::plan::{Action, FaultKind, Policy, Rule, StatusPattern};
use crate::expr::Scope;
use crate::{client, expr, secret};

/// How much of a body or record a message quotes.
pub(super) const EXCERPT: usize = 300;

/// Why one attempt cannot be used.
#[derive(Clone, Debug)]
pub(super) enum Fault {
    /// No response came.
    Unanswered(client::Error),
    /// The body broke off.
    Broken(String),
    /// The status is not one of success.
    Status,
    /// The body is blank where a page is due.
    Blank,
    /// The body or a record is not what it should be.
    Content(FaultKind, String),
}

/// Why a row failed, retries included.
#[derive(Clone, Debug)]
pub struct Failure(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    message: String,
    severity: Severity,
    answer: Option<Arc<Answer>>,
}

/// What a [`Failure`] means for the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The row gets this policy. After `fail`, the next run continues at this row.
    Row(Policy),
    /// The run fails, and its position is of no use to the next.
    Spoiled,
    /// The server no longer accepts the position that an earlier run left.
    Stale,
    /// A rule asks to start over, and rows have already left.
    Restart,
    /// The run is stopping, so the next request was not made.
    Stopped,
}

impl Fault {
    /// The fault of a framer or decoder. Only a body whose end is in doubt can be cut short.
    pub fn of_content(error: &flumen_codecs::Error, may_be_cut: bool) -> Self {
        // A fault that is not at any one place has the first.
        let mut message =
            if error.place == Place::default() { error.message.clone() } else { error.to_string() };
        if !error.text.is_empty() {
            message = format!("{message}: {}", secret::excerpt(error.text.as_bytes(), EXCERPT));
        }
        match error.kind {
            ErrorKind::Truncated if may_be_cut => Self::Broken(message),
            ErrorKind::NoMatch => Self::Content(FaultKind::NoMatch, message),
            _ => Self::Content(FaultKind::Parse, message),
        }
    }

    /// A body that is not what it should be.
    pub fn parse(message: impl Into<String>) -> Self {
        Self::Content(FaultKind::Parse, message.into())
    }

    pub fn kind(&self) -> Option<FaultKind> {
        match self {
            Self::Unanswered(_) | Self::Broken(_) => Some(FaultKind::Transport),
            Self::Status => None,
            Self::Blank => Some(FaultKind::NoMatch),
            Self::Content(kind, _) => Some(*kind),
        }
    }
}

impl From<expr::Error> for Fault {
    fn from(error: expr::Error) -> Self {
        Self::Content(FaultKind::Template, error.to_string())
    }
}

impl Failure {
    pub(super) fn new(severity: Severity, message: impl AsRef<str>) -> Self {
        Self(Box::new(Details {
            message: secret::mask(message.as_ref()).into_owned(),
            severity,
            answer: None,
        }))
    }

    /// A failure of the run, whatever the step's `on_error`.
    pub(super) fn fatal(message: impl AsRef<str>) -> Self {
        Self::new(Severity::Row(Policy::Fail), message)
    }

    pub(super) fn with_answer(mut self, answer: Option<Box<Answer>>) -> Self {
        self.0.answer = answer.map(Arc::from);
        self
    }

    pub(super) fn with_severity(mut self, severity: Severity) -> Self {
        self.0.severity = severity;
        self
    }

    /// Adds a clause to the message.
    pub(super) fn noting(mut self, note: &str) -> Self {
        self.0.message = format!("{}; {note}", self.0.message);
        self
    }

    /// What happened, with secrets masked.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What it means for the run.
    pub fn severity(&self) -> Severity {
        self.0.severity
    }

    /// The last response, if one came.
    pub fn answer(&self) -> Option<&Answer> {
        self.0.answer.as_deref()
    }

    pub(super) fn status(&self) -> Option<u16> {
        self.answer().map(|answer| answer.status.as_u16())
    }
}

impl Rule {
    /// The first of `rules` that applies to the response or record that `scope` describes.
    pub(super) fn find<'a>(
        rules: impl IntoIterator<Item = &'a Self>,
        fault: Option<&Fault>,
        scope: &Scope<'_>,
    ) -> Result<Option<&'a Self>, expr::Error> {
        for rule in rules.into_iter().filter(|rule| rule.covers(fault, scope)) {
            if rule.when.as_ref().map_or(Ok(true), |when| when.test(scope, "when"))? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    /// Whether its `status` and `error` match.
    fn covers(&self, fault: Option<&Fault>, scope: &Scope<'_>) -> bool {
        let kind = fault.and_then(Fault::kind);
        // A status says nothing of a body that broke off after it.
        let status = scope.http.and_then(|http| http.status).filter(|_| kind != Some(FaultKind::Transport));
        // Only a rule that names the error can accept it: `status = 200` alone must not hide a bad body.
        let hides_error = self.action == Some(Action::Accept) && kind.is_some();
        (self.statuses.is_empty() || status.is_some_and(|code| self.statuses.iter().any(|p| p.matches(code))))
            && if self.errors.is_empty() {
                !hides_error
            } else {
                kind.is_some_and(|k| self.errors.contains(&k))
            }
    }
}

impl StatusPattern {
    fn matches(&self, status: u16) -> bool {
        match self {
            Self::Code(code) => *code == status,
            Self::Regex(pattern) => pattern.is_match(itoa::Buffer::new().format(status)),
        }
    }
}
