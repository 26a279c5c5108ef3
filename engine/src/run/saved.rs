//! What the state file holds for a job. Any change here but a new optional field needs a new format version.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::summary::Counts;
use crate::exchange::{Ack, Bookmarks, Pile, Position};
use crate::secret;
use crate::store::input;

/// What outlives a run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Saved {
    pub bookmarks: Bookmarks,
    pub refresh_tokens: BTreeMap<String, String>,
    pub unfinished: Option<Unfinished>,
}

/// A run that has not completed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Unfinished {
    pub fingerprint: u64,
    pub started: String,
    /// The captured variables, as JSON.
    pub captured: BTreeMap<String, String>,
    pub phase: Phase,
    /// Whether nothing is lost or repeated by dropping it: it only reads, and replaces its outputs.
    pub may_start_over: bool,
    /// Why it cannot be continued.
    pub spoiled: Option<String>,
    /// The status of the response that failed it.
    pub failed_status: Option<u16>,
    /// Whether the rejects are one of its outputs.
    pub keeps_rejects: bool,
    /// The `limit` of the input, and then of each stage.
    pub limits: Vec<Option<u64>>,
    pub rows: Rows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    #[default]
    Rows,
    /// Every row is written, and the outputs are being put in place.
    Publishing,
    /// The outputs are in place, and this many of the later captures have run.
    Captures(usize),
}

/// Where the rows stand.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Rows {
    pub source: Source,
    pub stages: Vec<Stage>,
    pub written: u64,
    /// The bookmarks as they will be when the run completes.
    pub bookmarks: Bookmarks,
    /// Whether something was left out, so that they stay put.
    pub has_gap: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Source {
    pub position: Option<input::Position>,
    /// The rows read, those of other shards too.
    pub read: u64,
    pub is_done: bool,
    /// Whether it came to its own end, rather than to a limit.
    pub is_exhausted: bool,
    /// The furthest place that rows in the journal came from, while that is past `position`.
    pub sent_through: Option<input::Position>,
    pub counts: Counts,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Stage {
    /// The units that have begun and not left, in order.
    pub units: Vec<Unit>,
    /// The rows that wait behind them.
    pub queue: Pile,
    /// The rows of those, or of rows still to come, that must not be sent again.
    pub acks: Vec<Ack>,
    /// How many rows have gone into units.
    pub taken: u64,
    /// How many requests the file of occurrences covers.
    pub occurrences: u64,
    pub is_closed: bool,
    pub counts: Counts,
    pub stopped: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Unit {
    pub rows: Pile,
    /// How many rows of its step came before it.
    pub first: u64,
    pub occurrence: u64,
    pub position: Option<Box<Position>>,
}

/// An entry of the journal: the index of a stage, what it had acknowledged, and where the input stood.
pub(super) type Entry = (usize, Ack, Option<input::Position>);

impl Rows {
    /// Whether anything would be lost or repeated by starting over.
    pub fn has_progress(&self) -> bool {
        let has_progress = |stage: &Stage| stage.counts.has_outcomes() || !stage.acks.is_empty();
        self.written > 0 || self.stages.iter().any(has_progress)
    }
}

/// `value` as JSON in which no configured credential can be read, not even one that a server echoed.
pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>, String> {
    let text = serde_json::to_string(value).map_err(|error| format!("cannot write a checkpoint: {error}"))?;
    Ok(secret::seal(&text).into_owned().into_bytes())
}

/// Reads what [`encode`] wrote. Also says whether it is whole: it is not if it named a credential that has changed.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, bool), String> {
    let text = str::from_utf8(bytes).map_err(|error| error.to_string())?;
    let unsealed = secret::unseal(text);
    let value = serde_json::from_str(unsealed.as_deref().unwrap_or(text));
    // The parser's own words may quote the content.
    Ok((
        value.map_err(|error| format!("it cannot be understood at byte {}", error.column()))?,
        unsealed.is_some(),
    ))
}

/// Reads a checkpoint and writes it again, for fuzzing.
#[doc(hidden)]
pub fn recode_checkpoint(bytes: &[u8]) -> Result<Vec<u8>, String> {
    encode(&decode::<Saved>(bytes)?.0)
}

/// Reads an entry of the journal and writes it again, for fuzzing.
#[doc(hidden)]
pub fn recode_entry(bytes: &[u8]) -> Result<Vec<u8>, String> {
    encode(&decode::<Entry>(bytes)?.0)
}
