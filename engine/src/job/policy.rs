//! A step's pace, time limits, retries and rules for errors.

use http::Method;
use regex::Regex;

use super::node::Node;
use super::reader::Reader;
use super::scope::Sees;
use crate::client::retry::{self, Backoff};
use crate::exchange::plan::{Action, Concurrency, FaultKind, Policy, Rule, StatusPattern};
use crate::net::Timeouts;

const AUTO_CEILING: usize = 16;
/// More than a machine has sockets for.
const MAX_CONCURRENCY: usize = 65_536;

pub(super) const POLICIES: [(&str, Policy); 4] = [
    ("fail", Policy::Fail),
    ("skip", Policy::Skip),
    ("reject", Policy::Reject),
    ("continue", Policy::Continue),
];

impl Reader<'_> {
    /// A step's `concurrency`. Requests that may change data go one at a time unless it says otherwise.
    pub fn concurrency(&self, step: &Node, reads_only: bool) -> Concurrency {
        let default = if reads_only && !self.is_one_request(step) {
            Concurrency::Auto(AUTO_CEILING)
        } else {
            Concurrency::Fixed(1)
        };
        let Some(node) = step.get("concurrency") else { return default };
        let concurrency = if node.is_table() {
            Some(Concurrency::Auto(self.get(node, "auto", Self::positive).unwrap_or(AUTO_CEILING)))
        } else {
            self.text(node).and_then(|text| match text.parse() {
                _ if text.eq_ignore_ascii_case("auto") => Some(Concurrency::Auto(AUTO_CEILING)),
                Ok(count @ 1..) => Some(Concurrency::Fixed(count)),
                _ => self.fail(
                    node.span,
                    "this is no concurrency",
                    "write a number from 1, \"auto\" or `{ auto = 64 }`",
                ),
            })
        };
        match concurrency {
            Some(too_many) if too_many.ceiling() > MAX_CONCURRENCY => {
                self.fail(node.span, format!("`concurrency` is at most {MAX_CONCURRENCY}"), "lower it")
            }
            _ => concurrency,
        }
        .unwrap_or(default)
    }

    /// Whether a step has neither rows nor pages. It then takes only one share of the pool, and the fewer the shares,
    /// the more an HTTP/2 download may have on its way.
    fn is_one_request(&self, step: &Node) -> bool {
        let pages =
            self.connection_of(step).into_iter().chain([step]).any(|owner| owner.get("paginate").is_some());
        let has_input = self.root.get("input").is_some()
            || self.overrides.input.is_some()
            || self.overrides.replay.is_some();
        let first = self.root.items_of("step").iter().find(|step| !self.is_capture(step));
        self.is_capture(step) || !pages && !has_input && first.is_some_and(|first| std::ptr::eq(first, step))
    }

    /// The `timeout` tables of `owners`, later ones winning key by key.
    pub fn timeouts(&self, owners: &[&Node]) -> Timeouts {
        let mut timeouts = Timeouts::default();
        for table in owners.iter().filter_map(|owner| owner.get("timeout")) {
            self.set(&mut timeouts.connect, table, "connect", Self::time_limit);
            self.set(&mut timeouts.read, table, "read", Self::time_limit);
            self.set(&mut timeouts.total, table, "total", Self::time_limit);
        }
        timeouts
    }

    /// The `retry` tables of `owners`, later ones winning key by key.
    pub fn retry(&self, owners: &[&Node]) -> retry::Settings {
        let mut retry = retry::Settings::default();
        let backoffs = [("exponential", Backoff::Exponential), ("constant", Backoff::Constant)];
        for table in owners.iter().filter_map(|owner| owner.get("retry")) {
            self.set(&mut retry.times, table, "times", Self::count);
            self.set(&mut retry.delay, table, "delay", Self::duration);
            self.set(&mut retry.backoff, table, "backoff", |_, node| self.choice(node, &backoffs));
            self.set(&mut retry.max_delay, table, "max_delay", Self::time_limit);
            self.set(&mut retry.max_duration, table, "max_duration", Self::time_limit);
            self.set(&mut retry.statuses, table, "statuses", |_, _| {
                Some(self.list(table, "statuses", Self::status))
            });
            self.set(&mut retry.methods, table, "methods", |_, _| {
                Some(self.list(table, "methods", Self::method))
            });
        }
        retry
    }

    fn status(&self, node: &Node) -> Option<u16> {
        let status = self.text(node)?.parse().ok().filter(|status| (100..1000).contains(status));
        status
            .or_else(|| self.fail(node.span, "this is not an HTTP status", "write three digits, such as 404"))
    }

    fn method(&self, node: &Node) -> Option<Method> {
        let method = Method::from_bytes(self.text(node)?.to_ascii_uppercase().as_bytes()).ok();
        method.or_else(|| {
            self.fail(node.span, "this is not an HTTP method", "write one word for each, such as \"POST\"")
        })
    }

    /// One `[[step.on]]`.
    pub fn rule(&self, node: &Node, sees: &Sees) -> Rule {
        let has = |keys: &[&str]| keys.iter().any(|key| !node.items_of(key).is_empty());
        if !has(&["status", "error", "when"]) {
            self.error(node.key, "this rule does not say what it matches", "add `status`, `error` or `when`");
        }
        if !has(&["retry", "action"]) {
            self.error(
                node.key,
                "this rule does not say what to do",
                "add `retry = true`, an `action`, or both",
            );
        }
        let kinds = [
            ("transport", FaultKind::Transport),
            ("parse", FaultKind::Parse),
            ("no_match", FaultKind::NoMatch),
            ("template", FaultKind::Template),
        ];
        let mut actions = vec![("accept", Action::Accept), ("restart", Action::Restart)];
        actions.extend(POLICIES.map(|(name, policy)| (name, Action::Apply(policy))));
        let errors = self.list(node, "error", |_, kind| self.choice(kind, &kinds));
        if has(&["status"]) && errors.contains(&FaultKind::Transport) {
            self.error(
                node.nearest("error").span,
                "a `transport` error has no status, and all that a rule gives must match",
                "write one rule for `status` and another for `error`",
            );
        }
        Rule {
            statuses: self.list(node, "status", Self::status_pattern),
            errors,
            when: self.get(node, "when", |_, when| self.condition(when, sees)),
            retry: self.get(node, "retry", Self::flag),
            action: self.choose(node, "action", &actions),
        }
    }

    fn status_pattern(&self, node: &Node) -> Option<StatusPattern> {
        let text = self.text(node)?;
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return self.status(node).map(StatusPattern::Code);
        }
        let matches_some =
            |regex: &Regex| (100..1000).any(|status| regex.is_match(itoa::Buffer::new().format(status)));
        let pattern =
            Regex::new(&format!("^(?:{text})$")).ok().filter(matches_some).map(StatusPattern::Regex);
        let help = "write a code, a list of them, or a regular expression such as \"5..\"";
        pattern.or_else(|| self.fail(node.span, "this matches no HTTP status", help))
    }
}
