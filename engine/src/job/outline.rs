//! What must be known of a job before it runs: its steps' names and order, its state file and its fingerprint.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use flumen_codecs::Limits;

use super::identity::{Identity, hash};
use super::node::Node;
use super::problem::Problem;
use super::reader::Reader;
use super::vars::Need;
use crate::exchange::plan::Mode;
use crate::run::plan::Outline;

const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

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

        let Identity { setup, fingerprint, needs } = Identity::of(self, &secrets);
        let is_login = |name: &&String| !needs.contains(&Need::Var((*name).clone()));
        let logins = secret_vars.iter().filter(is_login).cloned().collect();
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
            logins,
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
                "write at least one character, and no `/` or `\\`",
            )
        })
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
