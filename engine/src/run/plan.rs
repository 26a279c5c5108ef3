//! What a run needs to know of a job.

use std::path::PathBuf;
use std::time::Duration;

use flumen_codecs::Limits;

use crate::exchange::plan::{Policy, StepPlan};
use crate::expr::{Condition, Globals};
use crate::store::OutputSettings;
use crate::store::input::InputSettings;

/// Plans a job piece by piece, because a setting may use a variable that an earlier `capture` sets.
///
/// `globals` is [`Outline::globals`] with the run's start, the captures so far and the bookmarks. Errors are
/// messages for the user. `bookmark.` and `token.` references are never folded: they change during a run.
pub trait Planner: Send + Sync {
    /// What is known before any request.
    fn outline(&self) -> &Outline;

    /// The capture step at `index`, counting those before the rows and then those after.
    fn capture(&self, index: usize, globals: &Globals) -> Result<StepPlan, String>;

    /// The input, the other steps and the outputs.
    fn pipeline(&self, globals: &Globals) -> Result<Pipeline, String>;
}

/// What is known of a job before any request.
#[derive(Clone, Debug)]
pub struct Outline {
    /// `name`.
    pub name: String,
    /// Changes when an edit makes an unfinished run's position meaningless: requests, records, fields, input,
    /// outputs, variables, shard, replay. Pace, retries, timeouts, error policies, limits on size, credentials,
    /// comments and layout are left out, so that a user can mend those and continue.
    pub fingerprint: u64,
    /// `[vars]`, `--var` and the environment.
    pub globals: Globals,
    /// The state file. `None` for a job with nothing to keep: it only reads, writes only to standard output, and
    /// has no bookmark and no refresh token.
    pub state: Option<PathBuf>,
    /// `state.every`.
    pub checkpoint_every: Duration,
    /// `--restart`.
    pub restart: Restart,
    /// The names of the capture steps that run before the rows.
    pub captures_before: Vec<String>,
    /// The names of the capture steps that run after every row is written.
    pub captures_after: Vec<String>,
    /// The variables that feed a credential: captures whose whole response is a secret, and their fields.
    pub secret_vars: Vec<String>,
    /// Those of them that feed nothing else, so that an unfinished run can capture them anew.
    pub logins: Vec<String>,
    /// `[max_size]`.
    pub limits: Limits,
}

/// `--restart`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Restart {
    /// An unfinished run continues.
    #[default]
    No,
    /// An unfinished run is dropped.
    Run,
    /// Bookmarks are dropped too.
    All,
}

/// The way of the rows through a job.
#[derive(Clone, Debug)]
pub struct Pipeline {
    /// Where rows come from.
    pub source: Source,
    /// The steps that are not captures. There may be none. `--limit` is folded into the last one's `limit`, or
    /// with no step into the input's.
    pub stages: Vec<StagePlan>,
    /// `[output]`, or standard output.
    pub output: OutputSettings,
    /// `[rejects]`. They are replaced only by a run that replaces all that it writes, and by a replay of them.
    pub rejects: OutputSettings,
    /// Whether a row can be rejected. If not, the file is left alone.
    pub may_reject: bool,
    /// `rejects.max`.
    pub max_rejects: Option<u64>,
}

/// A step, and where else its rows are written.
#[derive(Clone, Debug)]
pub struct StagePlan {
    /// The step.
    pub step: StepPlan,
    /// Its own `output`.
    pub output: Option<OutputSettings>,
}

/// Where a run's rows come from.
#[derive(Clone, Debug)]
pub struct Source {
    /// `[input]`. Without one, the first step runs once.
    pub input: Option<InputPlan>,
    /// `--replay`: the rejects to run again, in place of the input.
    pub replay: Option<InputSettings>,
}

/// `[input]`.
#[derive(Clone, Debug)]
pub struct InputPlan {
    /// What to read.
    pub settings: InputSettings,
    /// `where`.
    pub filter: Option<Condition>,
    /// `limit`.
    pub limit: Option<u64>,
    /// `--shard`.
    pub shard: Option<Shard>,
    /// What a broken line gets: the first step's rule for `parse` errors, or else its `on_error`.
    pub on_error: Policy,
}

/// `--shard I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// This run's place, from zero.
    pub index: u64,
    /// How many runs share the input.
    pub count: u64,
}
