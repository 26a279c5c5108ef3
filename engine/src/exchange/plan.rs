//! What a step does, checked and ready to run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flumen_codecs::SseData;
use flumen_codecs::json::Path;
use flumen_codecs::xml::XPath;
use regex::Regex;

use super::request::{RequestPlan, Slot};
use crate::client::{self, Rate, retry};
use crate::expr::{Condition, Fields, Reference, Template};
use crate::net::{Origin, Timeouts};
use crate::paging;

/// One `[[step]]`, with its connection's defaults folded in.
#[derive(Clone, Debug)]
pub struct StepPlan {
    /// The step's `name`, or `step N`, counted from one. Unique in its job.
    pub name: String,
    /// How rows become requests, and responses rows.
    pub mode: Mode,
    /// Steps with equal connections share one client.
    pub connection: Arc<ConnectionPlan>,
    /// The first request for a row.
    pub request: RequestPlan,
    /// Whether the method is known to be GET, HEAD or OPTIONS.
    pub reads_only: bool,
    /// `auth`: whether the connection's credentials are sent.
    pub auth: bool,
    /// The origin of a literal `url`.
    pub home: Option<Origin>,
    /// `idempotency_key`.
    pub idempotency_key: Option<IdempotencyKey>,
    /// How a response is read.
    pub response: ResponsePlan,
    /// `paginate`.
    pub paging: Paging,
    /// When a batch is full. How it is joined is part of `request`.
    pub batch: Option<Batching>,
    /// `limit`: the most rows that leave the step or, for a `send`, that it takes.
    pub limit: Option<u64>,
    /// `concurrency`.
    pub concurrency: Concurrency,
    /// `ordered`.
    pub ordered: bool,
    /// The step's own `rate`, already divided among shards.
    pub rate: Option<Rate>,
    /// `pause`.
    pub pause: Option<Duration>,
    /// `timeout`.
    pub timeouts: Timeouts,
    /// `retry`.
    pub retry: retry::Settings,
    /// `on_error`.
    pub on_error: Policy,
    /// The step's `on` rules, then its connection's.
    pub rules: Vec<Rule>,
}

/// One `[connections.NAME]`, or the connection of a step that has none.
#[derive(Clone, Debug, PartialEq)]
pub struct ConnectionPlan {
    /// The connection's name.
    pub name: String,
    /// Its settings. Unless the job limits it, the pool has room for the concurrency of all its steps, plus one.
    pub client: client::Settings,
}

/// `mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Emits every record of the responses.
    #[default]
    Fetch,
    /// Emits the row, joined with fields of the response.
    Enrich,
    /// Sends rows, and emits at most receipts.
    Send,
    /// Sets variables.
    Capture,
}

/// `idempotency_key`.
#[derive(Clone, Debug)]
pub enum IdempotencyKey {
    /// `true`: a hash of the request and its place in the job.
    Derived,
    /// The job's own.
    Template(Template),
}

/// `concurrency`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concurrency {
    /// This many, at least one.
    Fixed(usize),
    /// As many as the server bears, up to this ceiling.
    Auto(usize),
}

impl Concurrency {
    /// The most requests that can be in flight.
    pub fn ceiling(self) -> usize {
        let (Self::Fixed(most) | Self::Auto(most)) = self;
        most
    }
}

/// How a step reads a response.
#[derive(Clone, Debug, Default)]
pub struct ResponsePlan {
    /// `format`; `None` for `auto`.
    pub format: Option<Format>,
    /// `records`.
    pub records: Option<RecordsPath>,
    /// `split = false`: a page is one row.
    pub whole_page: bool,
    /// `columns`.
    pub columns: Option<Vec<String>>,
    /// `delimiter`, of CSV.
    pub delimiter: Option<u8>,
    /// `skip_lines`, of CSV.
    pub skip_lines: Option<u64>,
    /// `encoding`, which wins over the declared charset.
    pub encoding: Option<String>,
    /// `where`.
    pub filter: Option<Condition>,
    /// `fields`.
    pub fields: Option<Fields>,
    /// `total`.
    pub total: Option<Reference>,
    /// `save`.
    pub save: Option<Save>,
    /// `stream`.
    pub stream: StreamPlan,
    /// `poll`.
    pub poll: Option<Poll>,
    /// `bookmark`. Names are unique in the job.
    pub bookmarks: Vec<BookmarkPlan>,
}

/// `format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One JSON document.
    Json,
    /// A JSON value on each line.
    Ndjson,
    /// Server-sent events.
    Sse,
    /// A header, then a row on each line.
    Csv,
    /// A string for each line.
    Lines,
    /// One XML document.
    Xml,
    /// The body as one string.
    Text,
    /// The visible text of an HTML page.
    HtmlText,
    /// The body in Base64.
    Binary,
}

impl Format {
    /// Whether records stand alone, with no document around them.
    pub fn is_lines(self) -> bool {
        matches!(self, Self::Ndjson | Self::Sse | Self::Csv | Self::Lines)
    }
}

/// `records`.
#[derive(Clone, Debug)]
pub enum RecordsPath {
    /// Into a JSON document or, in a format of lines, into each line.
    Json(Path),
    /// Into an XML document.
    Xml(XPath),
}

/// `save`.
#[derive(Clone, Debug)]
pub struct Save {
    /// The file's name. It sees `row`, `http` (but no body) and `page.number`.
    pub path: Template,
    /// The folder that a relative name starts from.
    pub base: PathBuf,
}

/// `stream`.
#[derive(Clone, Debug, Default)]
pub struct StreamPlan {
    /// Holds for the record that marks the end.
    pub until: Option<Condition>,
    /// Whether to reconnect after a clean end.
    pub follow: bool,
    /// What an event's data becomes.
    pub data: SseData,
}

/// `poll`.
#[derive(Clone, Debug)]
pub struct Poll {
    /// Holds for the response that is waited for.
    pub until: Condition,
    /// The wait between requests.
    pub every: Duration,
    /// The most requests.
    pub max: u64,
}

/// One member of `bookmark`.
#[derive(Clone, Debug)]
pub struct BookmarkPlan {
    /// Its name.
    pub name: String,
    /// Whether `from` is `max`, read from each record, rather than `value`, read from the last response.
    pub is_max: bool,
    /// Where its next value comes from.
    pub from: Reference,
    /// `start`, as JSON.
    pub start: Option<Bytes>,
    /// `per`. It sees `row`.
    pub per: Option<Template>,
}

/// `paginate`.
#[derive(Clone, Debug, Default)]
pub enum Paging {
    /// Not given, so a response that shows a next page is an error.
    #[default]
    Unset,
    /// `paginate = false`.
    Off,
    /// A table.
    On(Box<PagingPlan>),
}

/// The table of `paginate`.
#[derive(Clone, Debug)]
pub struct PagingPlan {
    /// `type`, with its keys.
    pub kind: PagingKind,
    /// `until`.
    pub until: Option<Condition>,
    /// `max_pages`.
    pub max_pages: Option<u64>,
    /// The request from page two on: the first, with `next` laid over it.
    pub next: Option<RequestPlan>,
    /// Whether `next` has a `url`, which then stands in place of the server's next URL.
    pub replaces_url: bool,
    /// The names in `next.query`, which are also set on the server's next URL.
    pub next_query: Vec<String>,
}

/// `paginate.type`.
#[derive(Clone, Debug)]
pub enum PagingKind {
    /// `link`.
    Link {
        /// The relation to follow.
        rel: String,
    },
    /// `next_url`.
    NextUrl {
        /// Where the URL is.
        from: Reference,
    },
    /// `cursor`.
    Cursor {
        /// Where the cursor is.
        from: Reference,
        /// Where it goes. `None` when `next` is given and `into` is not: `next` then places it.
        into: Option<Slot>,
    },
    /// `offset` and `page`.
    Counted {
        /// Whether records or pages are counted.
        unit: paging::Unit,
        /// Where the count goes.
        into: Slot,
        /// The first request's count.
        first: u64,
        /// The records to ask for.
        size: Option<u64>,
        /// Where `size` goes.
        size_into: Option<Slot>,
    },
}

/// When a batch is full, and how its reply is read.
#[derive(Clone, Debug, Default)]
pub struct Batching {
    /// The most rows. At least one of `size` and `bytes` is set.
    pub size: Option<usize>,
    /// The most bytes in the encoded body, before compression.
    pub bytes: Option<usize>,
    /// How long a part batch waits for more rows.
    pub wait: Option<Duration>,
    /// `results`.
    pub results: Option<Results>,
}

/// `batch.results`.
#[derive(Clone, Debug)]
pub struct Results {
    /// The items of the reply, one for each row.
    pub each: Path,
    /// An item's status.
    pub status: Reference,
}

/// `on_error`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// The run fails.
    #[default]
    Fail,
    /// The row is dropped and counted.
    Skip,
    /// The row goes to the rejects.
    Reject,
    /// The row goes on, with a column `_error`.
    Continue,
}

/// One `[[step.on]]`. Every part that is given must match.
#[derive(Clone, Debug)]
pub struct Rule {
    /// `status`: any of these; empty for every status.
    pub statuses: Vec<StatusPattern>,
    /// `error`: any of these; empty if not given.
    pub errors: Vec<FaultKind>,
    /// `when`.
    pub when: Option<Condition>,
    /// `retry`: `Some(true)` retries any method, `Some(false)` never retries, and `None` retries by the step's
    /// policy unless there is an `action`.
    pub retry: Option<bool>,
    /// `action`, taken once retries are spent.
    pub action: Option<Action>,
}

/// One entry of a rule's `status`.
#[derive(Clone, Debug)]
pub enum StatusPattern {
    /// This code.
    Code(u16),
    /// Codes whose three digits match. The expression is anchored at both ends.
    Regex(Regex),
}

/// A rule's `error`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// No whole response came.
    Transport,
    /// The body or a record is not valid.
    Parse,
    /// `records` leads nowhere.
    NoMatch,
    /// The request could not be rendered.
    Template,
}

/// A rule's `action`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The response counts as a success.
    Accept,
    /// The step forgets its position and bookmarks.
    Restart,
    /// The row fails under this policy.
    Apply(Policy),
}
