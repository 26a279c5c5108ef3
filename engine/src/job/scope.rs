//! What references can see in each setting, and the check that what they name exists there.

use flumen_codecs::json::Key;

use super::node::{Node, Span};
use super::problem::{Problem, closest, either};
use super::reader::{Reader, Stage};
use crate::expr::{Reference, Root};

/// What is known of the rows at one point of a job.
#[derive(Clone, Debug, Default)]
pub(super) enum Rows {
    /// There are none.
    #[default]
    None,
    /// Only the data will tell their columns.
    Unknown,
    /// They have just these columns.
    Known(Vec<String>),
}

impl Rows {
    pub fn exist(&self) -> bool {
        !matches!(self, Self::None)
    }
}

/// What references can see in a setting, besides variables, the environment and the run.
#[derive(Clone, Copy, Default)]
pub(super) struct Sees<'a> {
    /// `row`, and bare names unless there is a `record`. `None` where no row could ever be at hand.
    pub row: Option<&'a Rows>,
    /// Whether `$`, an XPath and bare names see a record.
    pub record: bool,
    /// Whether `$` and an XPath see a response's body.
    pub body: bool,
    /// Whether the response is XML, if `format` says.
    pub is_xml: Option<bool>,
    pub http: bool,
    pub page: bool,
    pub event: bool,
    pub token: bool,
    pub batch: bool,
    /// The job's bookmarks. `None` where they are not in scope.
    pub bookmarks: Option<&'a [&'a str]>,
}

impl Reader<'_> {
    /// Reports a reference that is out of scope. True if it is in scope and, if it is a variable, known.
    pub fn check_reference(&self, node: &Node, reference: &Reference, sees: &Sees, required: bool) -> bool {
        let shown = reference.to_string();
        let span = node.find(&shown);
        let name = reference.name().unwrap_or_default();
        let out = |why: &str, help: &str| {
            self.error(span, format!("`{shown}` cannot be used here: {why}"), help);
            false
        };
        let constant = "it is fixed before any row or response";
        let only_vars = "here a placeholder can name `var.`, `env.` and `run.started`";
        match reference.root() {
            Root::Literal => true,
            _ if shown.contains("{{") && node.scalar().is_some_and(|written| written.contains(&shown)) => {
                out(
                    "a placeholder inside this path would not be filled in",
                    "compare outside the path, as in `$.tags[*].name = var.tag`, or make the path one of the `fields` of an earlier step",
                )
            }
            Root::Var => self.check_var(reference, span, required),
            Root::Env => !required || self.check_env(name, span),
            Root::Run if self.stage == Stage::Outline => {
                out("it must be the same in every run", "use `var.` or `env.`")
            }
            Root::Run => true,
            Root::Column if sees.record || sees.batch && reference.is_batch() => true,
            Root::Column if reference.is_batch() && sees.row.is_none_or(|rows| !rows.exist()) => {
                out("there is no batch here", "`{{ batch }}` belongs in `batch.wrap`")
            }
            Root::Column
                if !sees.row.is_some_and(|rows| has_column(rows, name))
                    && let Some(root) = self.missing_root(name, sees) =>
            {
                out("a bare name is a column of the incoming row", &format!("did you mean `{root}.{shown}`?"))
            }
            Root::Column | Root::Row => match sees.row {
                None if sees.http || sees.batch => {
                    out("no single row belongs to it", "use `$`, `http.` or a variable")
                }
                None => out(constant, only_vars),
                Some(Rows::None) => out(
                    "no row reaches this step",
                    "rows come from `[input]` or an earlier step; for a fixed value, use `[vars]` and `var.NAME`",
                ),
                Some(rows @ Rows::Known(columns))
                    if required && !name.is_empty() && !has_column(rows, name) =>
                {
                    self.no_such_column(span, "step", name, columns);
                    false
                }
                Some(_) => true,
            },
            Root::Subject | Root::Xml if !sees.record && !sees.body => match sees.row {
                Some(_) => out("there is no response yet", "for the incoming row, write `row.NAME`"),
                None => out(constant, only_vars),
            },
            Root::Xml if sees.is_xml == Some(false) => {
                out("it is an XPath, and `format` is not XML", "write a JSONPath: `$.a.b`")
            }
            Root::Subject if sees.is_xml == Some(true) && shown != "$" => {
                out("it is a JSONPath, and `format` is XML", "write an XPath: `/a/b`, or `./b` from a record")
            }
            Root::Subject | Root::Xml => true,
            Root::Http if !sees.http => out(
                "there is no response yet",
                "give it a name in the `fields` of an earlier step, and use `row.NAME`",
            ),
            Root::Page if !sees.page => {
                out("no page has been read yet", "`paginate.next` can use it, as can `until` and `fields`")
            }
            Root::Event if !sees.event => out(
                "there is no event here",
                "events exist in `fields`, `where`, `stream.until` and `bookmark` of an SSE step",
            ),
            Root::Token if !sees.token => out(
                "there is no token response here",
                "a step can use it if its connection's `auth` is oauth2 or google",
            ),
            Root::Bookmark => match sees.bookmarks {
                None => out(
                    "bookmarks are not read here",
                    "a step's request and conditions can use them, and an input's `range` and `query`",
                ),
                Some(names) if names.contains(&name) => true,
                Some(names) => {
                    let help = match closest(name, names.iter().copied()) {
                        Some(other) => format!("did you mean `bookmark.{other}`?"),
                        None => format!(
                            "add `bookmark = {{ {name} = {{ max = \"$.updated_at\", start = \"2026-01-01\" }} }}` to a step"
                        ),
                    };
                    self.error(span, format!("no step keeps a bookmark `{name}`"), help);
                    false
                }
            },
            Root::Http | Root::Page | Root::Event | Root::Token => true,
        }
    }

    /// What was probably meant to stand before a bare name that is no column.
    fn missing_root(&self, name: &str, sees: &Sees) -> Option<&'static str> {
        let roots =
            [(self.is_variable(name), "var"), (sees.body, "$"), (!name.contains(char::is_lowercase), "env")];
        roots.into_iter().find_map(|(fits, root)| fits.then_some(root))
    }

    /// Reports that the rows which reach `what` have only `columns`.
    pub fn no_such_column(&self, span: Span, what: &str, name: &str, columns: &[String]) {
        let columns = columns.iter().map(String::as_str);
        let help = match closest(name, columns.clone()) {
            Some(other) => format!("did you mean `{other}`?"),
            None => format!("use {}, or add it to the `fields` of the step before", either(columns)),
        };
        self.error(span, format!("the rows that reach this {what} have no column `{name}`"), help);
    }

    pub fn is_variable(&self, name: &str) -> bool {
        self.globals.vars.contains_key(name)
            || self.unknown_vars.contains(&name)
            || self.captures.iter().any(|capture| capture == name)
    }

    fn check_env(&self, name: &str, span: Span) -> bool {
        let is_set = self.globals.env.get(name).is_some();
        if !is_set {
            let problem = Problem::new(span, format!("the environment variable {name} is not set"));
            self.lacking(
                problem.help("set it before you run the job, or give a fallback with `| default('…')`"),
            );
        }
        is_set
    }

    fn check_var(&self, reference: &Reference, span: Span, required: bool) -> bool {
        let name = reference.name().unwrap_or_default();
        self.used_vars.borrow_mut().insert(name.to_owned());
        if let Some(index) = self.captures.iter().position(|capture| capture == name) {
            if index >= self.captured {
                let message = format!("the capture `{name}` has not run when this is needed");
                self.error(span, message, "a capture sets variables for the steps after it; move it up");
            } else if let Some(Key::Name(member)) = reference.keys().get(1) {
                self.check_captured(index, member, span);
            }
            return index < self.captured && self.stage == Stage::Run;
        }
        if self.unknown_vars.contains(&name) {
            if self.stage == Stage::Outline && self.depends_on_run(name) {
                self.error(
                    span,
                    format!("`var.{name}` differs by run, and this setting cannot"),
                    "use another variable",
                );
            }
            return false;
        }
        if self.globals.vars.contains_key(name) || !required {
            return true;
        }
        let known = self.globals.vars.keys().chain(self.captures).map(String::as_str);
        let help = match closest(name, known) {
            Some(other) => format!("did you mean `var.{other}`?"),
            None => format!("pass `--var {name}=VALUE`, or set it under `[vars]`"),
        };
        self.error(span, format!("the variable `{name}` has no value"), help);
        false
    }

    fn check_captured(&self, index: usize, member: &str, span: Span) {
        let name = &self.captures[index];
        let is_it = |step: &&Node| step.get("name").and_then(Node::scalar) == Some(name);
        let Some(step) = self.root.items_of("step").iter().find(is_it) else { return };
        let fields = step.entries_of("fields").iter().map(|field| field.name.as_str());
        let members: Vec<_> = ["status", "body", "headers", "elapsed_ms"].into_iter().chain(fields).collect();
        if !members.contains(&member) && !members.contains(&"*") {
            let help = format!(
                "it sets {}; for a part of its response, write `var.{name}.body.{member}`",
                either(members)
            );
            self.error(span, format!("the capture `{name}` sets no `{member}`"), help);
        }
    }
}

fn has_column(rows: &Rows, name: &str) -> bool {
    match rows {
        Rows::None => false,
        Rows::Unknown => true,
        Rows::Known(columns) => columns.iter().any(|column| column == name),
    }
}
