//! From a job file to a checked plan. Every mistake that needs no request is found here.
//!
//! Loading has three passes, and stops after one that finds errors, since the next would repeat them in other
//! words. The first parses the files and checks their keys against the table in `keys`. The second settles what a
//! run needs at its start. The third plans every step, with stand-ins for what captures will set. A run then asks
//! for each part again, through [`Planner`], when it has those values.

mod auth;
mod connection;
mod expressions;
mod identity;
mod input;
mod keys;
mod node;
mod outline;
mod output;
mod paginate;
mod pipeline;
mod policy;
mod problem;
mod reader;
mod redact;
mod request;
mod response;
mod running;
mod schema;
mod scope;
mod secrets;
mod shape;
mod source;
mod step;
mod syntax;
#[cfg(test)]
mod tests;
mod units;
mod vars;

use std::fmt;
use std::path::{Path, PathBuf};

use self::node::Node;
use self::outline::Layout;
pub use self::problem::Diagnostics;
pub(crate) use self::problem::closest;
use self::problem::{Problem, either};
use self::reader::{Reader, Stage};
pub(crate) use self::response::format_name;
pub use self::running::{Blocks, Incomplete};
pub use self::schema::schema;
use self::scope::Rows;
use self::source::Source;
use crate::exchange::plan::{ConnectionPlan, StepPlan};
use crate::expr::{Env, Globals};
use crate::run::plan::{Outline, Pipeline, Planner, Restart, Shard};

/// A job that has been read and checked.
#[derive(Clone)]
pub struct Job {
    sources: Vec<Source>,
    root: Node,
    overrides: Overrides,
    layout: Layout,
    outline: Outline,
    warnings: Diagnostics,
}

/// What the command line adds to a job. Its paths start from the current folder.
#[derive(Clone, Default)]
pub struct Overrides {
    /// `--var`: names and their text. Of two with one name, the later wins.
    pub vars: Vec<(String, String)>,
    /// `--input`: a file, or `-`.
    pub input: Option<PathBuf>,
    /// `--output`: a file, `-`, or a database for the job's `output.table`.
    pub output: Option<PathBuf>,
    /// `--state`.
    pub state: Option<PathBuf>,
    /// `--limit`.
    pub limit: Option<u64>,
    /// `--restart`.
    pub restart: Restart,
    /// `--replay`: a file of rejects.
    pub replay: Option<PathBuf>,
    /// `--shard`.
    pub shard: Option<Shard>,
    /// Makes warnings of what this machine lacks: environment variables and files. For checking a job, not running it.
    pub lenient: bool,
    /// What `env.` reads: by default, the environment of the process.
    pub env: Env,
}

impl Job {
    /// Reads and checks a job file.
    pub fn load(path: impl AsRef<Path>, overrides: Overrides) -> Result<Self, Diagnostics> {
        let path = path.as_ref();
        let source = Source::read(path, None).map_err(|problem| Diagnostics::new(vec![problem], &[]))?;
        Self::new(source, Some(&path.file_stem().unwrap_or_default().to_string_lossy()), overrides)
    }

    /// Checks the text of a job, whose paths start from `dir`.
    pub fn parse(text: &str, dir: impl AsRef<Path>, overrides: Overrides) -> Result<Self, Diagnostics> {
        Self::new(Source::new("job".into(), dir.as_ref(), text), None, overrides)
    }

    fn new(source: Source, stem: Option<&str>, mut overrides: Overrides) -> Result<Self, Diagnostics> {
        let mut sources = vec![source];
        let root = source::gather(&mut sources, &overrides)
            .map_err(|problems| Diagnostics::new(problems, &sources))?;

        // Naming the job's own input or output changes nothing, least of all which state it has.
        let reader = Reader::new(&sources, &root, &overrides, &overrides.globals(), Stage::Outline);
        let other = |table, given: &Option<PathBuf>| {
            given.clone().filter(|given| reader.is_own(table, given) != Some(true))
        };
        (overrides.input, overrides.output) =
            (other("input", &overrides.input), other("output", &overrides.output));

        let reader = Reader::new(&sources, &root, &overrides, &overrides.globals(), Stage::Outline);
        let layout = reader.layout();
        let reader = reader.with_captures(&layout, 0);
        let outline = reader.outline(&layout, stem);
        let (is_sound, used_vars) = (!reader.has_errors_since(0), reader.used_vars.take());
        let mut problems = reader.into_problems();

        let mut job = Self { sources, root, overrides, layout, outline, warnings: Diagnostics::default() };
        if is_sound {
            let globals = Globals { run_started: Some(jiff::Timestamp::now()), ..job.overrides.globals() };
            let reader = job.reader(&globals, Stage::Check);
            reader.used_vars.borrow_mut().extend(used_vars);
            problems.extend(job.check(reader));
        }
        let is_sound = problems.iter().all(|problem| problem.is_warning);
        job.warnings = Diagnostics::new(problems, &job.sources);
        if is_sound { Ok(job) } else { Err(job.warnings) }
    }

    /// What is doubtful in the job, or missing from this machine in a lenient load.
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The name of each step, in order.
    pub(crate) fn step_names(&self) -> &[String] {
        &self.layout.names
    }

    /// The connection called `name`, or else the job's only one. In a lenient load, a credential that is not
    /// set is empty.
    pub(crate) fn connection(&self, name: Option<&str>) -> Result<ConnectionPlan, String> {
        let all = self.root.entries_of("connections");
        let Some(node) = all.iter().find(|node| name.map_or(all.len() == 1, |name| node.name == name)) else {
            return Err(match all {
                [] => "the job has no connection; add `[connections.NAME]`".into(),
                _ => format!(
                    "name one of the job's connections: {}",
                    either(all.iter().map(|node| node.name.as_str()))
                ),
            });
        };
        let globals = Globals { run_started: Some(jiff::Timestamp::now()), ..self.overrides.globals() };
        let reader = self.reader(&globals, Stage::Check);
        let plan = reader.connection(Some(node));
        self.finish(reader, Some(plan))
    }

    fn reader(&self, globals: &Globals, stage: Stage) -> Reader<'_> {
        let reader = Reader::new(&self.sources, &self.root, &self.overrides, globals, stage);
        reader.with_captures(&self.layout, self.layout.stages.start)
    }

    /// Plans everything, for the sake of the problems.
    fn check(&self, mut reader: Reader) -> Vec<Problem> {
        self.plan_pipeline(&reader);
        for node in self.root.entries_of("connections") {
            let uses_it = |step| reader.connection_of(step).is_some_and(|used| used.name == node.name);
            if self.root.items_of("step").iter().any(uses_it) {
                reader.check_keys(node);
            }
        }
        for index in 0..self.layout.captures.len() {
            self.plan_capture(&mut reader, index);
        }
        reader.check_given_vars();
        reader.into_problems()
    }

    fn plan_pipeline(&self, reader: &Reader) -> Option<Pipeline> {
        let steps = self.root.items_of("step").iter().zip(self.layout.names.iter().map(String::as_str));
        let stages = &self.layout.stages;
        reader.pipeline(&self.outline, &steps.skip(stages.start).take(stages.len()).collect::<Vec<_>>())
    }

    fn plan_capture(&self, reader: &mut Reader, index: usize) -> Option<StepPlan> {
        let place = if index < self.layout.stages.start { index } else { index + self.layout.stages.len() };
        reader.captured = index;
        reader.step(
            self.root.items_of("step").get(place)?,
            &self.layout.names[place],
            &Rows::None,
            self.outline.limits,
        )
    }

    fn finish<T>(&self, reader: Reader, plan: Option<T>) -> Result<T, String> {
        let mut errors = reader.into_problems();
        errors.retain(|problem| !problem.is_warning);
        plan.filter(|_| errors.is_empty()).ok_or_else(|| {
            let text = Diagnostics::new(errors, &self.sources).to_string();
            text.strip_prefix("error: ").unwrap_or("the job has no such capture").to_owned()
        })
    }
}

impl Planner for Job {
    fn outline(&self) -> &Outline {
        &self.outline
    }

    fn capture(&self, index: usize, globals: &Globals) -> Result<StepPlan, String> {
        let mut reader = self.reader(globals, Stage::Run);
        let plan = self.plan_capture(&mut reader, index);
        self.finish(reader, plan)
    }

    fn pipeline(&self, globals: &Globals) -> Result<Pipeline, String> {
        let reader = self.reader(globals, Stage::Run);
        let plan = self.plan_pipeline(&reader);
        self.finish(reader, plan)
    }
}

impl Overrides {
    fn globals(&self) -> Globals {
        Globals { env: self.env.clone(), ..Globals::default() }
    }

    fn has_var(&self, name: &str) -> bool {
        self.vars.iter().any(|(given, _)| given == name)
    }
}

impl fmt::Debug for Job {
    /// Leaves out the text, which may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("name", &self.outline.name).finish_non_exhaustive()
    }
}
