//! What a run reports when it ends.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use flumen_codecs::json::span::{self, Kind};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::exchange::{Effect, masked, text_record};
use crate::secret;

/// The account of a run. As JSON it is the file that `--summary` writes. Secrets in it are masked.
///
/// Rows are counted from the start of the job, across the runs that it took. Requests and bytes are this run's.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use = "a run that failed says so only here"]
pub struct Summary {
    /// How it ended.
    pub outcome: Outcome,
    /// Why it failed.
    pub error: Option<String>,
    /// Whether it continued an earlier run.
    pub resumed: bool,
    /// Whether the next run will continue this one.
    pub resumable: bool,
    /// The rows taken from the input, broken ones included.
    pub rows_in: u64,
    /// The rows written to the output.
    pub rows_out: u64,
    /// The rows that servers accepted from `send` steps.
    pub sent: u64,
    /// The rows and records dropped by `skip`.
    pub skipped: u64,
    /// The rows and records written to the rejects.
    pub rejected: u64,
    /// The rows that went on with an `_error`.
    pub continued: u64,
    /// The requests made, retries included.
    pub requests: u64,
    /// The requests made again.
    pub retries: u64,
    /// The bytes of response bodies, as they crossed the network.
    pub bytes: u64,
    /// The run's duration.
    pub elapsed_ms: u64,
    /// The cells of CSV and TSV outputs that were guarded so that no spreadsheet runs them.
    pub guarded_formulas: u64,
    /// Where the rejects are, if there are any.
    pub rejects_path: Option<String>,
    /// The file that a replay of them can write, if it could not append to the output.
    #[serde(skip)]
    pub replay_output: Option<PathBuf>,
    /// The variables, captured ones too.
    pub vars: BTreeMap<String, Box<RawValue>>,
    /// The steps that began, in order.
    pub steps: Vec<StepSummary>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Every row is written, apart from what the job chose to skip, reject or limit.
    Complete,
    /// See [`Summary::error`].
    #[default]
    Failed,
    /// It was asked to stop.
    Interrupted,
    /// Whoever read the rows stopped reading, as `head` does.
    ReaderGone,
}

/// The account of one step.
#[derive(Clone, Debug, Serialize)]
pub struct StepSummary {
    /// Its `name`, or `step N`.
    pub name: String,
    /// Its `mode`.
    pub mode: &'static str,
    /// What became of its rows.
    #[serde(flatten)]
    pub counts: Counts,
    /// The requests made, retries included.
    pub requests: u64,
    /// The requests made again.
    pub retries: u64,
    /// The bytes of response bodies.
    pub bytes: u64,
    /// The bytes of request bodies.
    pub bytes_sent: u64,
    /// Why it stopped, such as `no next page` or `limit reached`. `None` while it runs.
    pub stopped: Option<String>,
}

/// What became of the rows of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// The rows that it took.
    pub rows_in: u64,
    /// The rows that it emitted.
    pub rows_out: u64,
    /// The rows that a server accepted.
    pub sent: u64,
    /// The rows and records dropped by `skip`.
    pub skipped: u64,
    /// The rows and records written to the rejects.
    pub rejected: u64,
    /// The rows that went on with an `_error`.
    pub continued: u64,
}

impl Counts {
    pub(super) fn add(&mut self, effect: &Effect) {
        self.rows_out += effect.rows.rows() as u64;
        self.sent += effect.sent;
        self.skipped += effect.skipped;
        self.rejected += effect.rejects.rows() as u64;
        self.continued += effect.continued;
    }

    /// Whether a row has come to anything.
    pub(super) fn has_outcomes(&self) -> bool {
        self.rows_out + self.sent + self.skipped + self.rejected > 0
    }
}

impl Summary {
    /// Adds up `input` and the steps.
    pub(super) fn add_up(&mut self, input: Counts) {
        let counts = || self.steps.iter().map(|step| step.counts).chain([input]);
        self.rows_in = input.rows_in;
        self.sent = counts().map(|counts| counts.sent).sum();
        self.skipped = counts().map(|counts| counts.skipped).sum();
        self.rejected = counts().map(|counts| counts.rejected).sum();
        self.continued = counts().map(|counts| counts.continued).sum();
        self.requests = self.steps.iter().map(|step| step.requests).sum();
        self.retries = self.steps.iter().map(|step| step.retries).sum();
        self.bytes = self.steps.iter().map(|step| step.bytes).sum();
    }

    /// Shows `vars`, but nothing of the `secret` ones other than a capture's status and duration.
    pub(super) fn show_vars(&mut self, vars: &BTreeMap<String, Bytes>, secret: &[String]) {
        for (name, value) in vars {
            let is_secret = secret.contains(name);
            let shown = match span::kind(value) {
                Kind::Object if is_secret => masked(value, |name| !matches!(name, "status" | "elapsed_ms")),
                _ if is_secret || secret::is_secret_name(name) => text_record(secret::MASK),
                _ => masked(value, secret::is_secret_name),
            };
            let shown = String::from_utf8(shown).ok().and_then(|text| RawValue::from_string(text).ok());
            self.vars.extend(shown.map(|value| (name.clone(), value)));
        }
    }
}
