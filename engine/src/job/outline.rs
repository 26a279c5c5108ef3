//! What must be known of a job before it runs: its steps' names and order, its state file and its fingerprint.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flumen_codecs::Limits;
use twox_hash::XxHash3_64;

use super::node::{Node, Value};
use super::problem::Problem;
use super::reader::Reader;
use super::vars::Need;
use crate::exchange::plan::Mode;
use crate::run::plan::Outline;
use crate::secret::is_secret_name;

const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

/// Keys that can be mended without making a stopped run's position meaningless, and those that hold credentials.
#[rustfmt::skip]
const MENDABLE: [&str; 26] = [
    "auth", "tls", "proxy", "http", "timeout", "pool", "redirects", "cookies", "trust", "rate", "retry", "on", "on_error",
    "concurrency", "ordered", "pause", "poll", "limit", "total", "batch", "max_pages", "until", "formulas",
    "rejects", "state", "max_size",
];

/// Tables whose keys are the user's own.
const FREE_TABLES: [&str; 9] =
    ["connections", "headers", "query", "matrix", "form", "json", "fields", "types", "bookmark"];

/// The steps of a job, in the order in which they run.
#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    /// The name of each `[[step]]`.
    pub names: Vec<String>,
    /// The places of those that are not captures.
    pub stages: std::ops::Range<usize>,
    /// The names of the rest.
    pub captures: Vec<String>,
}

impl Reader<'_> {
    pub fn layout(&self) -> Layout {
        let steps = self.root.items_of("step");
        if steps.is_empty() && !self.input_rows().exist() {
            let help = "add one:\n[[step]]\nurl = \"https://api.example.com/items\"";
            self.error(None, format!("{} has no step", self.sources[0].label), help);
        }
        let is_stage = |step| !self.is_capture(step);
        let stages = steps.iter().position(is_stage).zip(steps.iter().rposition(is_stage));
        let mut layout = Layout {
            stages: stages.map_or(steps.len()..steps.len(), |(first, last)| first..last + 1),
            ..Layout::default()
        };
        for (index, step) in steps.iter().enumerate() {
            let name = self.get(step, "name", Self::text).unwrap_or_else(|| format!("step {}", index + 1));
            if layout.names.contains(&name) {
                self.error(
                    step.nearest("name").span,
                    format!("two steps are called `{name}`"),
                    "give each its own name",
                );
            }
            if self.is_capture(step) {
                self.check_capture(step, &name, layout.stages.contains(&index));
                layout.captures.push(name.clone());
            }
            layout.names.push(name);
        }
        let mut bookmarks = BTreeSet::new();
        for bookmark in steps.iter().flat_map(|step| step.entries_of("bookmark")) {
            if !bookmarks.insert(&bookmark.name) {
                self.error(
                    bookmark.key,
                    format!("two steps keep a bookmark `{}`", bookmark.name),
                    "give each its own name",
                );
            }
            if self.overrides.shard.is_some() {
                self.error(
                    bookmark.key,
                    "a job with a bookmark cannot run with `--shard`",
                    "run it whole, or remove the bookmark",
                );
            }
        }
        if self.overrides.shard.is_some() && !self.input_rows().exist() {
            self.error(
                None,
                "`--shard` divides the rows of an input, and this job has none",
                "add an `[input]`; a `range` can divide an export",
            );
        }
        layout
    }

    fn check_capture(&self, step: &Node, name: &str, is_among_stages: bool) {
        let mode = step.nearest("mode").span;
        if is_among_stages {
            self.error(
                mode,
                "a capture cannot stand between other steps",
                "move it before them to run first, or after them to run last",
            );
        }
        if step.get("name").is_none() {
            self.error(
                mode,
                "a capture needs a name for its variables",
                "add `name = \"login\"`, and read them as `var.login.body`",
            );
        } else if self.is_variable(name) {
            self.error(
                step.nearest("name").span,
                format!("there is a variable `{name}` already"),
                "rename the capture or the variable",
            );
        }
    }

    /// `stem` is the name of the job's file without its extension.
    pub fn outline(&self, layout: &Layout, stem: Option<&str>) -> Outline {
        let name =
            self.get(self.root, "name", Self::job_name).unwrap_or_else(|| stem.unwrap_or("job").to_owned());
        let mut limits = Limits::default();
        if let Some(table) = self.root.get("max_size") {
            self.set(&mut limits.record, table, "record", Self::size);
            self.set(&mut limits.body, table, "body", Self::size);
            self.set(&mut limits.depth, table, "depth", Self::positive);
        }
        let secrets = self.hide_secrets();
        let is_secret = |name: &&String| secrets.contains(&Need::Var((*name).clone()));
        let secret_vars: Vec<_> = layout.captures.iter().filter(is_secret).cloned().collect();

        let mut digest = Digest::default();
        for entry in self
            .root
            .entries()
            .iter()
            .filter(|entry| !["name", "include", "vars"].contains(&entry.name.as_str()))
        {
            // A login does not shape the rows, and its body is a credential.
            let is_login = |item: &&Node| {
                item.get("name")
                    .and_then(Node::scalar)
                    .is_some_and(|name| secret_vars.iter().any(|var| var == name))
            };
            entry
                .items()
                .iter()
                .filter(|item| !is_login(item))
                .for_each(|item| digest.add(self, item, false));
        }
        let setup = self.setup(&digest.needs, &secrets);
        let replay = self.overrides.replay.as_deref().map(absolute);
        let fingerprint = hash(&(digest.hasher.finish(), setup, replay));
        // Text that is no file has nothing else to tell it from other such jobs.
        let state_key = hash(&(stem, setup, stem.is_none().then_some(fingerprint)));

        let (before, after) = layout.captures.split_at(layout.stages.start.min(layout.captures.len()));
        Outline {
            fingerprint,
            globals: self.globals.clone(),
            state: self.state(&format!("{name}-{state_key:016x}.state")),
            checkpoint_every: self
                .root
                .get("state")
                .and_then(|state| self.get(state, "every", Self::interval))
                .unwrap_or(CHECKPOINT_EVERY),
            restart: self.overrides.restart,
            captures_before: before.to_vec(),
            captures_after: after.to_vec(),
            secret_vars,
            limits,
            name,
        }
    }

    fn interval(&self, node: &Node) -> Option<Duration> {
        let every = Some(self.duration(node)?)
            .filter(|every| (Duration::from_millis(1)..=CHECKPOINT_EVERY).contains(every));
        every.or_else(|| {
            self.fail(node.span, "`every` is out of range", "write a duration from \"1ms\" to \"1s\"")
        })
    }

    fn job_name(&self, node: &Node) -> Option<String> {
        let name = Some(self.text(node)?).filter(|name| {
            !name.is_empty() && !name.contains(['/', '\\']) && !name.contains(char::is_control)
        });
        name.or_else(|| {
            self.fail(
                node.span,
                "the job's `name` becomes part of file names",
                "write it without `/` or `\\`",
            )
        })
    }

    /// A hash of what tells runs of one job apart: its variables, input, output and shard.
    fn setup(&self, needs: &BTreeSet<Need>, secrets: &BTreeSet<Need>) -> u64 {
        let values: Vec<_> = needs
            .difference(secrets)
            .filter_map(|need| {
                let (name, value) = match need {
                    // One that is made of others is told apart by them, and may differ by run.
                    Need::Var(name) if self.declared(name).is_some_and(|var| !self.needs(var).is_empty()) => {
                        return None;
                    }
                    Need::Var(name) => {
                        (name, String::from_utf8_lossy(self.globals.vars.get(name)?).into_owned())
                    }
                    Need::Env(name) if !is_secret_name(name) => (name, self.globals.env.get(name)?),
                    Need::Env(_) | Need::Run => return None,
                };
                Some((name, without_login(&value)))
            })
            .collect();
        let place = |table, given: &Option<PathBuf>| {
            let written = ["path", "database", "table"]
                .map(|key| self.root.get(table)?.get(key)?.scalar().map(without_login));
            given.as_deref().map(absolute).ok_or(written)
        };
        let shard = self.overrides.shard.map(|shard| (shard.index, shard.count));
        hash(&(values, place("input", &self.overrides.input), place("output", &self.overrides.output), shard))
    }

    /// The state file, if the job has anything to keep. `default` is its name under `.flumen`.
    fn state(&self, default: &str) -> Option<PathBuf> {
        let table = self.root.get("state");
        let chosen = self.overrides.state.clone().or_else(|| self.get(table?, "path", Self::path));
        let is_stored = |output: &Node| {
            output.get("database").is_some()
                || output.get("path").is_some_and(|path| path.scalar() != Some("-"))
        };
        let step_keeps = |step: &Node| {
            self.mode(step) == Mode::Send
                || step.get("bookmark").is_some()
                || step.get("output").is_some_and(is_stored)
        };
        let has_refresh_token = |connection: &Node| {
            connection.get("auth").is_some_and(|auth| auth.get("refresh_token").is_some())
        };
        let keeps = self
            .overrides
            .output
            .as_ref()
            .map_or_else(|| self.root.get("output").is_some_and(is_stored), |path| path != "-")
            || self.root.items_of("step").iter().any(step_keeps)
            || self.root.entries_of("connections").iter().any(has_refresh_token);
        if !keeps && chosen.is_some() {
            let problem = Problem::new(
                table.map(|table| table.key),
                "no state is kept: this job only reads, and writes to standard output",
            );
            self.report(problem.help("write to a file or table, and a stopped run will continue").warning());
        }
        keeps.then(|| {
            chosen.map_or_else(
                || self.sources[0].dir.join(".flumen").join(default),
                |path| self.for_shard(&path),
            )
        })
    }
}

/// The settings that give a run's position its meaning, and what they depend on.
#[derive(Default)]
struct Digest {
    hasher: XxHash3_64,
    needs: BTreeSet<Need>,
}

impl Digest {
    /// `is_free`: the node's name is the user's own, not a key of ours.
    fn add(&mut self, reader: &Reader, node: &Node, is_free: bool) {
        let name = node.name.as_str();
        if if is_free { is_secret_name(name) && !node.is_table() } else { MENDABLE.contains(&name) } {
            return;
        }
        name.hash(&mut self.hasher);
        match &node.value {
            Value::Array(items) => items.iter().for_each(|item| self.add(reader, item, is_free)),
            // The order of `fields` is that of the columns; the order of our own keys is only layout.
            Value::Table(entries) if name == "connections" && !is_free => {
                entries.iter().for_each(|connection| self.add_keys(reader, connection));
            }
            Value::Table(entries) if is_free || FREE_TABLES.contains(&name) => {
                let before = self.needs.clone();
                entries.iter().for_each(|entry| self.add(reader, entry, true));
                // A header from the environment is a credential, whatever its name.
                self.needs.retain(|need| {
                    name != "headers" || !matches!(need, Need::Env(_)) || before.contains(need)
                });
            }
            Value::Table(_) => self.add_keys(reader, node),
            _ => {
                node.scalar().map(without_login).hash(&mut self.hasher);
                self.needs.extend(reader.needs(node));
            }
        }
    }

    fn add_keys(&mut self, reader: &Reader, table: &Node) {
        let mut entries: Vec<_> = table.entries().iter().collect();
        entries.sort_by_key(|entry| &entry.name);
        entries.into_iter().for_each(|entry| self.add(reader, entry, false));
    }
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = XxHash3_64::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// `text` without the password of a URL in it, which may be changed between runs.
fn without_login(text: &str) -> String {
    let login = text
        .split_once("://")
        .and_then(|(scheme, rest)| Some((scheme, rest.split('/').next()?.rfind('@')?, rest)));
    login.map_or_else(|| text.to_owned(), |(scheme, at, rest)| format!("{scheme}://{}", &rest[at..]))
}
