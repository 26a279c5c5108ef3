//! One `[[step]]`, put together from its parts.

use std::sync::Arc;

use flumen_codecs::Limits;
use http::Method;

use super::node::Node;
use super::policy::POLICIES;
use super::reader::Reader;
use super::request::BODY_KEYS;
use super::response::FORMATS;
use super::scope::{Rows, Sees};
use crate::exchange::plan::{Action, Format, Mode, Policy, Rule, StepPlan};

const MODES: [(&str, Mode); 4] =
    [("fetch", Mode::Fetch), ("enrich", Mode::Enrich), ("send", Mode::Send), ("capture", Mode::Capture)];

/// A step, and what surrounds it.
pub(super) struct Place<'a> {
    pub step: &'a Node,
    pub connection: Option<&'a Node>,
    pub mode: Mode,
    pub format: Option<Format>,
    pub follows: bool,
    pub limits: Limits,
    /// The rows that reach it.
    pub rows: &'a Rows,
    /// What its request can see.
    pub sees: Sees<'a>,
}

impl<'a> Place<'a> {
    /// What a setting can see once a response has come.
    pub fn response_sees(&self) -> Sees<'a> {
        let is_xml =
            self.format.map(|format| format == Format::Xml).filter(|_| self.step.get("save").is_none());
        // XPath can also read text, and the strings of a stream.
        let is_xml = is_xml.filter(|_| matches!(self.format, Some(Format::Xml | Format::Json | Format::Csv)));
        let row = self.sees.row.filter(|_| self.step.get("batch").is_none());
        Sees { row, body: true, is_xml, http: true, page: true, ..self.sees }
    }

    /// What a setting can see of each record.
    pub fn record_sees(&self) -> Sees<'a> {
        Sees { record: true, event: self.may_have_events(), ..self.response_sees() }
    }

    pub fn may_have_events(&self) -> bool {
        matches!(self.format, None | Some(Format::Sse))
    }
}

impl Reader<'_> {
    pub fn mode(&self, step: &Node) -> Mode {
        self.choose(step, "mode", &MODES).unwrap_or_default()
    }

    pub fn is_capture(&self, step: &Node) -> bool {
        self.mode(step) == Mode::Capture
    }

    pub fn follows(&self, step: &Node) -> bool {
        step.get("stream").and_then(|stream| self.get(stream, "follow", Self::flag)).unwrap_or(false)
    }

    /// The names of all the job's bookmarks.
    pub fn bookmark_names(&self) -> Vec<&str> {
        let bookmarks = self.root.items_of("step").iter().flat_map(|step| step.entries_of("bookmark"));
        bookmarks.map(|bookmark| bookmark.name.as_str()).collect()
    }

    /// Plans a step that `rows` reach.
    pub fn step(&self, step: &Node, name: &str, rows: &Rows, limits: Limits) -> Option<StepPlan> {
        let connection = self.connection_of(step);
        let is_unconnected = connection.is_none() && !self.root.entries_of("connections").is_empty();
        let auth_type =
            connection.and_then(|connection| self.get(connection.get("auth")?, "type", Self::text));
        let bookmarks = self.bookmark_names();
        let token = matches!(auth_type.unwrap_or_default().to_ascii_lowercase().trim(), "oauth2" | "google");
        let is_csv = ["delimiter", "skip_lines"].iter().any(|key| step.get(key).is_some());
        let place = Place {
            step,
            connection,
            mode: self.mode(step),
            format: self.choose(step, "format", &FORMATS).flatten().or(is_csv.then_some(Format::Csv)),
            follows: self.follows(step),
            limits,
            rows,
            sees: Sees { row: Some(rows), token, bookmarks: Some(&bookmarks), ..Sees::default() },
        };
        self.check_mode(&place);

        let connection_plan = self.connection(connection);
        let auth = self.get(step, "auth", Self::flag).unwrap_or(true);
        // Without its connection, a relative URL would be reported as well.
        let is_relative = step
            .get("url")
            .and_then(Node::scalar)
            .is_none_or(|url| !url.contains("://") && !url.starts_with("{{"));
        let request = if is_unconnected && is_relative { None } else { self.request(&place, auth) };
        let home = request.as_ref().and_then(|request| request.home().cloned());
        if is_unconnected && (request.is_some() || is_relative) {
            self.check_unconnected(step, home.as_ref());
        }
        if let Some(request) = &request {
            self.check_home(&place, request, &connection_plan.client, auth);
        }
        let method = request.as_ref().and_then(|request| request.method());
        let reads_only =
            method.is_some_and(|method| [Method::GET, Method::HEAD, Method::OPTIONS].contains(method));
        let owners: Vec<_> = connection.into_iter().chain([step]).collect();
        Some(StepPlan {
            name: name.to_owned(),
            mode: place.mode,
            connection: Arc::new(connection_plan),
            reads_only,
            auth,
            home,
            idempotency_key: self.idempotency_key(&place),
            response: self.response(&place),
            paging: self.paging(&place, request.as_ref()),
            batch: step.get("batch").map(|batch| self.batching(&place, batch)),
            limit: self.get(step, "limit", Self::count),
            concurrency: self.concurrency(step, reads_only),
            ordered: self.get(step, "ordered", Self::flag).unwrap_or(true),
            rate: self.get(step, "rate", Self::rate),
            pause: self.get(step, "pause", Self::duration).filter(|pause| !pause.is_zero()),
            timeouts: self.timeouts(&owners),
            retry: self.retry(&owners),
            on_error: self.choose(step, "on_error", &POLICIES).unwrap_or_default(),
            rules: self.rules(&place),
            request: request?,
        })
    }

    fn rules(&self, place: &Place) -> Vec<Rule> {
        let judges_records = place.format.is_none_or(Format::is_lines);
        let sees = if judges_records { place.record_sees() } else { place.response_sees() };
        let mut rules = Vec::new();
        for node in place.step.items_of("on") {
            let rule = self.rule(node, &sees);
            if let Some(why) = misfit(place.mode, rule.action) {
                self.error(node.nearest("action").span, why, "use `fail`, `skip` or `continue`");
            }
            rules.push(rule);
        }
        // A connection's rule may be meant for its other steps, and then never matches here.
        let anything = Sees { row: Some(&Rows::Unknown), record: true, event: true, is_xml: None, ..sees };
        let inherited = place.connection.into_iter().flat_map(|connection| connection.items_of("on"));
        rules.extend(inherited.map(|rule| self.rule(rule, &anything)).map(|rule| Rule {
            action: rule.action.map(|action| {
                misfit(place.mode, Some(action)).map_or(action, |_| Action::Apply(Policy::Fail))
            }),
            ..rule
        }));
        rules
    }

    /// Refuses what the step's mode has no use for, or cannot do without.
    fn check_mode(&self, place: &Place) {
        let step = place.step;
        let refused: &[&str] = match place.mode {
            Mode::Fetch => &[],
            Mode::Enrich => &["batch", "stream", "total"],
            Mode::Send => &["split", "stream", "total", "bookmark", "columns", "save", "poll"],
            Mode::Capture => {
                &["batch", "stream", "total", "bookmark", "save", "limit", "output", "concurrency", "ordered"]
            }
        };
        self.refuse_in_mode(place, refused);
        if place.mode == Mode::Send {
            let help = "to choose the rows that are sent, put it under `[input]`, or on the step before";
            self.refuse(step, &["where"], "with `mode = \"send\"`", help);
        }
        if place.mode == Mode::Capture && step.get("fields").is_none() {
            let help = "it chooses the record that `fields` read; add them";
            self.refuse(
                step,
                &["records", "split", "columns", "where"],
                "on a `capture` without `fields`",
                help,
            );
        }
        if place.mode == Mode::Send && step.get("fields").is_none() {
            self.refuse(
                step,
                &["records", "output"],
                "on a `send` without `fields`",
                "add `fields` to get a receipt for each request",
            );
        }
        if let Some(why) = misfit(place.mode, self.choose(step, "on_error", &POLICIES).map(Action::Apply)) {
            self.error(step.nearest("on_error").span, why, "use `fail`, `skip` or `continue`");
        }
        let has_body = BODY_KEYS.iter().any(|key| step.get(key).is_some());
        let needs_rows = match place.mode {
            Mode::Enrich => step.get("mode"),
            Mode::Send if !has_body => step.get("mode"),
            Mode::Fetch | Mode::Send => step.get("batch"),
            Mode::Capture => None,
        };
        if let Some(node) = needs_rows.filter(|_| !place.rows.exist()) {
            self.error(
                node.span,
                "this step works on rows, and none reach it",
                "add an `[input]`, or a step before it that fetches them",
            );
        }
    }

    pub fn refuse_in_mode(&self, place: &Place, keys: &[&str]) {
        let (name, help) = match place.mode {
            Mode::Fetch => return,
            Mode::Enrich => (
                "enrich",
                "an enrich gives one row for each row; a `fetch` can give any number, and carry `row.` columns in `fields`",
            ),
            Mode::Send => (
                "send",
                "a send reads a response only for a receipt; to read records, use `mode = \"fetch\"`",
            ),
            Mode::Capture => (
                "capture",
                "a capture makes one request and sets variables; to read rows, use `mode = \"fetch\"`",
            ),
        };
        self.refuse(place.step, keys, &format!("with `mode = \"{name}\"`"), help);
    }

    /// The rows that leave `step`, given those that reach it and its plan, if that could be made.
    pub fn rows_after(&self, step: &Node, rows: &Rows, plan: Option<&StepPlan>) -> Rows {
        let mode = self.mode(step);
        let names = step.entries_of("fields").iter().map(|field| field.name.clone());
        let continues = plan.is_none_or(|plan| plan.applies(Policy::Continue));
        match (mode, step.get("fields"), rows) {
            (Mode::Send, None, _) if plan.is_none() || !continues => Rows::None,
            // What a failed row carries on depends on the mode, and has an `_error` too.
            (_, Some(fields), _) if fields.get("*").is_some() || continues => Rows::Unknown,
            (Mode::Fetch | Mode::Send, Some(_), _) => Rows::Known(names.collect()),
            (Mode::Enrich, Some(_), Rows::Known(columns)) => Rows::Known(
                columns.iter().cloned().chain(names.filter(|name| !columns.contains(name))).collect(),
            ),
            _ => Rows::Unknown,
        }
    }
}

/// Why a step of this mode cannot take `action`, if it cannot. A connection's rule then fails the step instead.
fn misfit(mode: Mode, action: Option<Action>) -> Option<&'static str> {
    match (mode, action?) {
        (Mode::Capture, Action::Apply(Policy::Reject)) => Some("a capture has no row to reject"),
        (Mode::Enrich | Mode::Send | Mode::Capture, Action::Restart) => {
            Some("only a `fetch` has a position to restart from")
        }
        _ => None,
    }
}
