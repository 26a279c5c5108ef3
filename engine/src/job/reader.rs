//! Reads settings from the tree, and collects what is wrong with them.
//!
//! Reading gives `None` for a value that is wrong, which is then reported, and for one that cannot be known yet:
//! it needs a capture that has not run or, in a lenient load, an unset environment variable. So callers read all
//! their keys before they give up, and take a stand-in where that lets more be checked. A plan is only ever used
//! if it was read with every value known and no error.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::node::{Node, Span};
use super::outline::Layout;
use super::problem::{Problem, suggest};
use super::scope::Sees;
use super::source::Source;
use super::{Overrides, units};
use crate::client::Rate;
use crate::expr::{self, Escape, Globals, Scope, Template};
use crate::secret::Secret;

/// When a job is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// For what must be known before a run starts, so neither captures nor `run.started` are in scope.
    Outline,
    /// To find mistakes. Captures have no values yet.
    Check,
    /// For a run, with the values of the captures in scope.
    Run,
}

/// One pass over a job.
pub(super) struct Reader<'a> {
    pub sources: &'a [Source],
    pub root: &'a Node,
    pub overrides: &'a Overrides,
    pub stage: Stage,
    pub globals: Globals,
    /// The names of the job's captures, in order.
    pub captures: &'a [String],
    /// How many of them run before the rows.
    pub captures_before: usize,
    /// How many of them have run by the time the settings being read are used.
    pub captured: usize,
    /// The `[vars]` whose values cannot be known yet.
    pub unknown_vars: Vec<&'a str>,
    /// The variables that a setting has referred to.
    pub used_vars: RefCell<BTreeSet<String>>,
    problems: RefCell<Vec<Problem>>,
}

impl<'a> Reader<'a> {
    /// A reader whose variables are those of `globals`, `[vars]` and the command line.
    pub fn new(
        sources: &'a [Source],
        root: &'a Node,
        overrides: &'a Overrides,
        globals: &Globals,
        stage: Stage,
    ) -> Self {
        let mut reader = Self {
            sources,
            root,
            overrides,
            stage,
            globals: globals.clone(),
            captures: &[],
            captures_before: 0,
            captured: 0,
            unknown_vars: Vec::new(),
            used_vars: RefCell::default(),
            problems: RefCell::default(),
        };
        reader.define_vars();
        reader
    }

    /// Makes the job's captures known, of which `captured` have run.
    pub fn with_captures(self, layout: &'a Layout, captured: usize) -> Self {
        Self { captures: &layout.captures, captures_before: layout.stages.start, captured, ..self }
    }

    pub fn into_problems(self) -> Vec<Problem> {
        self.problems.into_inner()
    }

    /// How many problems have been reported.
    pub fn problem_count(&self) -> usize {
        self.problems.borrow().len()
    }

    /// Whether an error has been reported since there were `count` problems.
    pub fn has_errors_since(&self, count: usize) -> bool {
        self.problems.borrow().iter().skip(count).any(|problem| !problem.is_warning)
    }

    pub fn report(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    /// Reports an error.
    pub fn error(&self, span: impl Into<Option<Span>>, message: impl Into<String>, help: impl Into<String>) {
        self.report(Problem::new(span, message).help(help));
    }

    /// Reports an error, in place of a value.
    pub fn fail<T>(
        &self,
        span: impl Into<Option<Span>>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Option<T> {
        self.error(span, message, help);
        None
    }

    /// Reports something that this machine lacks, which in a lenient load is only a warning.
    pub fn lacking(&self, problem: Problem) {
        self.report(Problem { is_warning: self.overrides.lenient && self.stage != Stage::Run, ..problem });
    }

    /// The value, or else reports the error at `node` in its own words.
    pub fn accept<T>(&self, node: &Node, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        result.map_err(|error| self.report(Problem::worded(node.span, &error.to_string()))).ok()
    }

    /// The entry `key` of `table`, which must be there. `example` is a value for it.
    pub fn required<'n>(&self, table: &'n Node, key: &str, example: &str) -> Option<&'n Node> {
        let message = || format!("`{}` needs `{key}`", table.name);
        table.get(key).or_else(|| self.fail(table.key, message(), format!("add `{key} = {example}`")))
    }

    /// Reports each of `keys` that `table` has: it has no meaning `when`.
    pub fn refuse(&self, table: &Node, keys: &[&str], when: &str, help: &str) {
        for entry in table.entries().iter().filter(|entry| keys.contains(&entry.name.as_str())) {
            self.error(entry.key, format!("`{}` cannot be used {when}", entry.name), help);
        }
    }

    /// Reports each key of `table` that is not one of `keys`, which are those of its `type`.
    pub fn only(&self, table: &Node, keys: &[&str]) {
        let kind = self.get(table, "type", Self::text).unwrap_or_default();
        for entry in table
            .entries()
            .iter()
            .filter(|entry| entry.name != "type" && !keys.contains(&entry.name.as_str()))
        {
            let message = format!("`{}` is not a key of `type = \"{kind}\"`", entry.name);
            self.error(entry.key, message, format!("change the type, or {}", suggest("", keys)));
        }
    }

    /// The one of `keys` that `table` has. Any further one is reported.
    pub fn one_of<'n>(&self, table: &'n Node, keys: &[&str]) -> Option<&'n Node> {
        let mut given = table.entries().iter().filter(|entry| keys.contains(&entry.name.as_str()));
        let first = given.next()?;
        for other in given {
            self.error(
                other.key,
                format!("`{}` cannot be used with `{}`", other.name, first.name),
                "keep one of the two",
            );
        }
        Some(first)
    }

    /// Reads the entry `key` of `table`, if there is one.
    pub fn get<T>(&self, table: &Node, key: &str, read: impl FnOnce(&Self, &Node) -> Option<T>) -> Option<T> {
        read(self, table.get(key)?)
    }

    /// Reads the entry `key` of `table` into `setting`, if there is one.
    pub fn set<T>(
        &self,
        setting: &mut T,
        table: &Node,
        key: &str,
        read: impl FnOnce(&Self, &Node) -> Option<T>,
    ) {
        if let Some(value) = self.get(table, key, read) {
            *setting = value;
        }
    }

    /// Reads each item under `key`, leaving out those that give nothing.
    pub fn list<T>(&self, table: &Node, key: &str, read: impl Fn(&Self, &Node) -> Option<T>) -> Vec<T> {
        table.items_of(key).iter().filter_map(|item| read(self, item)).collect()
    }

    /// Renders a setting that is the same for a whole run.
    pub fn constant<T>(
        &self,
        node: &Node,
        render: impl FnOnce(&Template, &Scope) -> Result<T, expr::Error>,
    ) -> Option<T> {
        let template = self.parse_template(node)?;
        self.check_template(node, &template, &Sees::default()).then_some(())?;
        self.accept(node, render(&template, &Scope::new(&self.globals)))
    }

    pub fn text(&self, node: &Node) -> Option<String> {
        self.constant(node, |template, scope| template.text(scope))
    }

    pub fn secret(&self, node: &Node) -> Option<Secret> {
        self.text(node).map(Secret::new)
    }

    pub fn url_text(&self, node: &Node) -> Option<String> {
        self.constant(node, |template, scope| template.string(scope, Escape::Url))
    }

    /// The folder that a path written at `node` starts from.
    pub fn dir(&self, node: &Node) -> PathBuf {
        self.sources[node.span.file].dir.clone()
    }

    pub fn path(&self, node: &Node) -> Option<PathBuf> {
        let name = self.constant(node, |template, scope| template.string(scope, Escape::FileName))?;
        match name.as_str() {
            "" => self.fail(node.span, format!("`{}` is empty", node.name), "give the path of a file"),
            _ if name.contains("-----BEGIN") || name.starts_with('{') => {
                let message = format!("`{}` takes the path of a file, and this is its content", node.name);
                self.fail(node.span, message, "save it to a file, and give the path")
            }
            "-" => Some(name.into()),
            _ if name.contains(char::is_control) => self.fail(
                node.span,
                "this path holds a control character: in double quotes, a backslash starts an escape",
                super::syntax::WINDOWS_PATH,
            ),
            _ => Some(self.dir(node).join(name)),
        }
    }

    /// A path to a file that has to be there.
    pub fn existing_path(&self, node: &Node) -> Option<PathBuf> {
        let path = self.path(node)?;
        let Err(error) = path.metadata() else { return Some(path) };
        let problem = Problem::new(node.span, format!("cannot read {}: {error}", path.display()));
        self.lacking(problem.help("a relative path starts from the folder of the job file"));
        None
    }

    fn parsed<T>(
        &self,
        node: &Node,
        parse: impl FnOnce(&str) -> Option<T>,
        what: &str,
        help: &str,
    ) -> Option<T> {
        let text = self.text(node)?;
        let message = || match node.scalar() {
            Some(written) if written != text => {
                format!("`{}` must be {what}, and this gives `{text}`", node.name)
            }
            _ => format!("`{}` must be {what}", node.name),
        };
        parse(text.trim()).or_else(|| self.fail(node.span, message(), help))
    }

    pub fn flag(&self, node: &Node) -> Option<bool> {
        self.parsed(
            node,
            |text| text.to_ascii_lowercase().parse().ok(),
            "true or false",
            "write `true` or `false`",
        )
    }

    /// A whole number, from zero.
    pub fn count<T: TryFrom<u64>>(&self, node: &Node) -> Option<T> {
        let parse = |text: &str| text.parse::<u64>().ok()?.try_into().ok();
        self.parsed(node, parse, "a whole number", "write digits only, such as `100`")
    }

    /// A whole number, from one.
    pub fn positive<T: TryFrom<u64>>(&self, node: &Node) -> Option<T> {
        let parse = |text: &str| text.parse::<u64>().ok().filter(|count| *count > 0)?.try_into().ok();
        self.parsed(node, parse, "a whole number, at least 1", "write digits only, such as `8`")
    }

    pub fn duration(&self, node: &Node) -> Option<Duration> {
        self.parsed(
            node,
            units::duration,
            "a duration",
            r#"give it a unit: "200ms", "30s", "10m", "2h" or "1d""#,
        )
    }

    /// A duration above zero, or `"none"`.
    pub fn time_limit(&self, node: &Node) -> Option<Option<Duration>> {
        let parse = |text: &str| match text {
            "none" => Some(None),
            _ => units::duration(text).filter(|limit| !limit.is_zero()).map(Some),
        };
        self.parsed(
            node,
            parse,
            "a duration above zero",
            r#"give it a unit, as in "200ms", "30s" or "10m"; "none" is no limit"#,
        )
    }

    pub fn size(&self, node: &Node) -> Option<usize> {
        let parse = |text: &str| units::size(text).filter(|size| *size > 0);
        self.parsed(
            node,
            parse,
            "a size above zero",
            r#"write bytes, or a number with KB, MB, GB, KiB, MiB or GiB: "4MB""#,
        )
    }

    /// This run's share of a rate.
    pub fn rate(&self, node: &Node) -> Option<Rate> {
        let rate = self.parsed(
            node,
            units::rate,
            "a rate",
            r#"write requests per second, as in 0.5, or per period: "100/m""#,
        )??;
        let shards = self.overrides.shard.map_or(1, |shard| shard.count);
        Some(rate.divided_by(shards.try_into().unwrap_or(u32::MAX)))
    }

    /// The value that `choices` gives for the name at `node`.
    pub fn choice<T: Clone>(&self, node: &Node, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(node)?;
        let chosen = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()))
            .map(|(_, value)| value.clone());
        chosen.or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.fail(node.span, format!("`{}` cannot be `{text}`", node.name), suggest(&text, &names))
        })
    }

    /// Reads the entry `key` of `table` as one of `choices`, if there is one.
    pub fn choose<T: Clone>(&self, table: &Node, key: &str, choices: &[(&str, T)]) -> Option<T> {
        self.choice(table.get(key)?, choices)
    }
}
