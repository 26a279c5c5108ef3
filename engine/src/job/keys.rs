//! Every key of a job file, once. The shape check, its suggestions, the JSON Schema and the hiding of secrets
//! in quoted lines all read this table.

use Kind::{
    Any, Bool, Choice, Condition, Count, Duration, Either, False, List, Map, OrPlaceholder, Rate, Reference,
    Secret, Size, Text,
};

/// A TOML table with fixed keys.
pub(super) struct Table {
    /// How a message names it.
    pub place: &'static str,
    /// A short valid use, shown when it is written in another shape.
    pub example: &'static str,
    pub keys: &'static [Key],
}

/// One key of a [`Table`].
pub(super) struct Key {
    pub name: &'static str,
    pub kind: Kind,
    /// The default as TOML, where it is a constant.
    pub default: Option<&'static str>,
    pub about: &'static str,
}

/// What a key holds. Any single value may also be a template.
pub(super) enum Kind {
    Text,
    /// Text that is never shown.
    Secret,
    Bool,
    /// Only `false`, which turns a feature off.
    False,
    Count,
    Duration,
    Size,
    Rate,
    Reference,
    Condition,
    Choice(&'static [&'static str]),
    /// Any value, taken as JSON.
    Any,
    /// A list, or one item alone.
    List(&'static Kind),
    /// A table whose keys the user chooses, and an example of it.
    Map(&'static Kind, &'static str),
    /// A table of this kind, or a placeholder that stands for all of it.
    OrPlaceholder(&'static Kind),
    Table(&'static Table),
    /// An array of tables.
    Tables(&'static Table),
    /// A single value of the first kind, or a table.
    Either(&'static Kind, &'static Table),
}

impl Table {
    pub fn key(&self, name: &str) -> Option<&'static Key> {
        self.keys.iter().find(|key| key.name == name)
    }
}

impl Kind {
    /// The fixed table that this kind is, or holds several of.
    pub fn table(&self) -> Option<&'static Table> {
        match self {
            Self::Table(table) | Self::Tables(table) | Self::Either(_, table) => Some(table),
            Self::Map(inner, _) => inner.table(),
            _ => None,
        }
    }
}

/// Every table that a job can hold, each once, outer ones first.
pub(super) fn tables() -> Vec<&'static Table> {
    let mut found = vec![&JOB];
    let mut next = 0;
    while let Some(table) = found.get(next) {
        for inner in table.keys.iter().filter_map(|key| key.kind.table()) {
            if !found.iter().any(|seen| std::ptr::eq(*seen, inner)) {
                found.push(inner);
            }
        }
        next += 1;
    }
    found
}

const fn key(name: &'static str, kind: Kind, about: &'static str) -> Key {
    Key { name, kind, default: None, about }
}

impl Key {
    const fn or(mut self, default: &'static str) -> Self {
        self.default = Some(default);
        self
    }
}

/// A whole job file.
pub(super) const ROOT: Kind = Kind::Table(&JOB);

const HEADERS: Kind = Map(&List(&Text), r#"headers = { X-Tenant = "north" }"#);
const QUERY: Kind = Map(&List(&Text), "query = { per_page = 100 }");
const TYPES: Kind = Map(&Text, r#"types = { id = "integer" }"#);
const FILE_FORMAT: Kind = Choice(&["ndjson", "json", "csv", "tsv", "parquet"]);

#[rustfmt::skip]
static JOB: Table = Table { place: "the top of the file", example: "[[step]]", keys: &[
    key("name", Text, "Names the job's state and rejects. By default, the file's name without its extension."),
    key("include", List(&Text), "Other job files to read first. This file's settings win over theirs."),
    key("vars", Map(&Any, "[vars]"), "Values for `var.NAME`. `--var NAME=VALUE` overrides them."),
    key("connections", Map(&Kind::Table(&CONNECTION), "[connections.api]"), "Servers, each under a name of your choice."),
    key("input", Kind::Table(&INPUT), "The rows that enter the first step. Without it, the first step runs once."),
    key("step", Kind::Tables(&STEP), "The steps, in order. Each makes requests for the rows that reach it."),
    key("output", Kind::Table(&OUTPUT), "Where the last step's rows go. Without it, to standard output as NDJSON."),
    key("rejects", Kind::Table(&REJECTS), "Where rejected rows are kept."),
    key("state", Kind::Table(&STATE), "Where checkpoints and bookmarks are kept."),
    key("max_size", Kind::Table(&MAX_SIZE), "Bounds on what a server or an input can make flumen hold."),
]};

#[rustfmt::skip]
static CONNECTION: Table = Table { place: "[connections.NAME]", example: "[connections.api]", keys: &[
    key("base_url", Text, "The start of every relative `url`, and the origin that receives the credentials."),
    key("headers", HEADERS, "Headers for every step. A step's header of the same name wins."),
    key("query", QUERY, "Query parameters for every step. A step's parameter of the same name wins."),
    key("auth", Kind::Table(&AUTH), "How requests are authenticated."),
    key("tls", Kind::Table(&TLS), "Trusted roots and the client certificate."),
    key("proxy", Either(&False, &PROXY), "The proxy, or false for none. By default the proxy environment variables decide."),
    key("http", Choice(&["auto", "1.1", "2"]), "The HTTP version. `auto` negotiates it in the TLS handshake.").or(r#""auto""#),
    key("timeout", Kind::Table(&TIMEOUT), "Time limits for each request."),
    key("pool", Kind::Table(&POOL), "How many connections are kept, and for how long."),
    key("redirects", Count, "The most redirects that one request follows.").or("10"),
    key("cookies", Bool, "Whether cookies are stored and sent back.").or("false"),
    key("trust", List(&Text), "Further origins that may receive the credentials, or `*` for all."),
    key("rate", Rate, "The most requests that start per second, over all steps on this connection."),
    key("retry", Kind::Table(&RETRY), "Retry settings for its steps. A step's own keys win."),
    key("on", Kind::Tables(&RULE), "Rules for its steps, tried after each step's own."),
    key("paginate", Either(&False, &PAGINATE), "Paging for those of its fetch steps that set none."),
]};

#[rustfmt::skip]
static AUTH: Table = Table { place: "`auth`", example: r#"auth = { type = "bearer", token = "{{ env.TOKEN }}" }"#, keys: &[
    key("type", Choice(&["basic", "digest", "bearer", "api_key", "oauth2", "google"]), "The scheme."),
    key("username", Secret, "basic, digest: the user's name."),
    key("password", Secret, "basic, digest: the password."),
    key("preemptive", Bool, "basic: whether to send the credentials before a 401 asks for them.").or("true"),
    key("token", Secret, "bearer: the token."),
    key("value", Secret, "api_key: the key."),
    key("header", Text, "api_key: the header that carries the key."),
    key("prefix", Text, "api_key: text before the key in that header."),
    key("query", Text, "api_key: the query parameter that carries the key."),
    key("token_url", Text, "oauth2: the token endpoint."),
    key("client_id", Secret, "oauth2: the client's ID."),
    key("client_secret", Secret, "oauth2: the client's secret."),
    key("scopes", List(&Text), "oauth2, google: the scopes to ask for."),
    key("params", Map(&Secret, r#"params = { audience = "orders" }"#), "oauth2: more fields for the token request."),
    key("client_auth", Choice(&["basic", "body"]), "oauth2: where the client's ID and secret go.").or(r#""basic""#),
    key("grant", Choice(&["client_credentials", "refresh_token", "jwt_bearer"]), "oauth2: the grant. By default `refresh_token` if there is one, else `client_credentials`."),
    key("refresh_token", Secret, "oauth2: the refresh token, as `flumen login` gives it."),
    key("jwt", Kind::Table(&JWT), "oauth2: a signed assertion, as the grant or in place of a client secret."),
    key("auth_url", Text, "oauth2: the authorization endpoint, for `flumen login`."),
    key("redirect_url", Text, "oauth2: the registered redirect, for `flumen login`."),
    key("key_file", Text, "google: a credentials file. By default, application default credentials."),
    key("key_json", Secret, "google: the text of a credentials file."),
]};

#[rustfmt::skip]
static JWT: Table = Table { place: "`auth.jwt`", example: r#"jwt = { private_key = "key.pem" }"#, keys: &[
    key("private_key", Secret, "The signing key: PEM text, or the path of a PEM file."),
    key("key_id", Text, "The `kid` of the assertion's header."),
    key("algorithm", Text, "The signature algorithm, such as RS256. By default the key decides."),
    key("claims", Map(&Any, r#"claims = { sub = "me" }"#), "Claims to add or replace."),
]};

#[rustfmt::skip]
static TLS: Table = Table { place: "`tls`", example: r#"tls = { ca = "ca.pem" }"#, keys: &[
    key("ca", Text, "A PEM, PKCS#12 or JKS file of roots, trusted in place of the system's."),
    key("ca_password", Secret, "The password of `ca`."),
    key("identity", Text, "A PEM, PKCS#12 or JKS file with the client certificate."),
    key("identity_key", Text, "A PEM file with the certificate's key, if `identity` lacks it."),
    key("identity_password", Secret, "The password of `identity`."),
    key("insecure", Bool, "Whether to accept any server certificate.").or("false"),
]};

#[rustfmt::skip]
static PROXY: Table = Table { place: "`proxy`", example: r#"proxy = { url = "http://proxy.example:3128" }"#, keys: &[
    key("url", Text, "An http, https or socks5 URL."),
    key("username", Secret, "The user's name at the proxy."),
    key("password", Secret, "The password at the proxy."),
    key("bypass", List(&Text), "Hosts, domains and networks that are reached directly."),
]};

#[rustfmt::skip]
static TIMEOUT: Table = Table { place: "`timeout`", example: r#"timeout = { read = "30s" }"#, keys: &[
    key("connect", Duration, "The longest wait for a connection.").or(r#""10s""#),
    key("read", Duration, "The longest silence from the server.").or(r#""60s""#),
    key("total", Duration, "The longest that one request may take, with its body.").or(r#""none""#),
]};

#[rustfmt::skip]
static POOL: Table = Table { place: "`pool`", example: "pool = { max_connections = 8 }", keys: &[
    key("max_connections", Count, "The most connections to one origin. By default, as many as the steps can use."),
    key("idle", Duration, "How long an unused connection stays open."),
]};

#[rustfmt::skip]
static RETRY: Table = Table { place: "`retry`", example: "retry = { times = 2 }", keys: &[
    key("times", Count, "The most retries after the first attempt.").or("4"),
    key("delay", Duration, "The first wait.").or(r#""200ms""#),
    key("backoff", Choice(&["exponential", "constant"]), "Whether the wait doubles, with jitter, or stays.").or(r#""exponential""#),
    key("max_delay", Duration, "The longest wait, unless the server asks for more.").or(r#""30s""#),
    key("max_duration", Duration, "How long to go on retrying without progress.").or(r#""10m""#),
    key("statuses", List(&Count), "The statuses that are retried.").or("[408, 429, 500, 502, 503, 504]"),
    key("methods", List(&Text), "The methods that are safe to repeat.").or(r#"["GET", "HEAD", "OPTIONS", "PUT", "DELETE"]"#),
]};

#[rustfmt::skip]
static RULE: Table = Table { place: "[[step.on]]", example: "[[step.on]]", keys: &[
    key("status", List(&Text), "A status, a regular expression such as `5..`, or a list of them."),
    key("error", List(&Choice(&["transport", "parse", "no_match", "template"])), "A kind of failure, or a list of them."),
    key("when", Condition, "A condition on the response."),
    key("retry", Bool, "Whether to retry first, whatever the method.").or("false"),
    key("action", Choice(&["accept", "restart", "fail", "skip", "reject", "continue"]), "What happens on a match, after any retries."),
]};

#[rustfmt::skip]
static PAGINATE: Table = Table { place: "`paginate`", example: r#"paginate = { type = "link" }"#, keys: &[
    key("type", Choice(&["link", "next_url", "cursor", "offset", "page"]), "How the next page is found."),
    key("rel", Text, "link: the relation to follow in the Link header.").or(r#""next""#),
    key("from", Reference, "next_url, cursor: where the response holds the next URL or cursor."),
    key("into", Text, "cursor, offset, page: where the request carries it: `query.X`, `header.X` or `body.a.b`."),
    key("first", Count, "offset, page: the first offset (0) or page number (1)."),
    key("size", Count, "offset, page: how many records to ask for. For offset, 100 by default."),
    key("size_into", Text, "offset, page: where the request carries `size`. For offset, `query.limit` by default."),
    key("until", Condition, "Ends paging after the page on which it holds."),
    key("max_pages", Count, "Fails the run if there are more pages than this."),
    key("next", Kind::Table(&NEXT), "What differs in the requests after the first."),
]};

#[rustfmt::skip]
static NEXT: Table = Table { place: "`paginate.next`", example: r#"next = { url = "/scroll" }"#, keys: &[
    key("url", Text, "The URL of later pages."),
    key("method", Text, "The method for later pages."),
    key("query", QUERY, "The query of later pages."),
    key("json", Any, "The JSON body for later pages."),
]};

#[rustfmt::skip]
static STEP: Table = Table { place: "[[step]]", example: "[[step]]", keys: &[
    key("name", Text, "Names the step in messages, rejects and the summary, and a capture's variables."),
    key("connection", Text, "The connection to use. Not needed when the job has just one."),
    key("mode", Choice(&["fetch", "enrich", "send", "capture"]), "How rows become requests, and responses become rows.").or(r#""fetch""#),
    key("method", Text, "The HTTP method. By default POST for a send or with a body, else GET."),
    key("url", Text, "The URL, whole or relative to `base_url`."),
    key("query", QUERY, "Query parameters. A list repeats one."),
    key("matrix", Map(&List(&Text), "matrix = { year = 2026 }"), "Matrix parameters, added to the path as `;name=value`."),
    key("headers", HEADERS, "Request headers."),
    key("auth", Bool, "Whether to send the connection's credentials.").or("true"),
    key("json", Any, "A JSON body."),
    key("form", OrPlaceholder(&Map(&List(&Text), r#"form = { q = "{{ row.name }}" }"#)), "A URL-encoded form body: a table, or a placeholder for an object."),
    key("body", Text, "A text body. Placeholders are escaped as `content_type` needs."),
    key("body_base64", Text, "A binary body, as Base64."),
    key("body_file", Text, "A file to send as the body."),
    key("content_type", Text, "The body's media type, or json, xml, text, form or binary."),
    key("accept", Text, "The media type to ask for, or json, xml, text, form or binary."),
    key("charset", Text, "The character set of the request body.").or(r#""utf-8""#),
    key("idempotency_key", Text, "The Idempotency-Key header: a template, or true for a stable hash of the request."),
    key("format", Choice(&["auto", "json", "ndjson", "sse", "csv", "lines", "xml", "text", "html_text", "binary"]), "How the response is read.").or(r#""auto""#),
    key("records", Reference, "A JSONPath or XPath to the records in the response."),
    key("split", Bool, "Whether each record is a row. If false, each page is.").or("true"),
    key("columns", List(&Text), "Column names for records that are arrays."),
    key("delimiter", Text, "The character between the cells of a CSV response. Detected by default."),
    key("skip_lines", Count, "How many lines stand above the header of a CSV response. By default a title is detected."),
    key("encoding", Text, "The character set of the response, in place of the one that it declares."),
    key("where", Condition, "Keeps only the records for which it holds."),
    key("limit", Count, "Stops the step after this many rows."),
    key("fields", Map(&List(&Reference), r#"fields = { id = "$.id" }"#), "The columns to make, each from a reference. `*` spreads objects."),
    key("total", Reference, "Where the first response states the number of records. Fewer fail the run."),
    key("save", Text, "A file to stream the body into."),
    key("output", Kind::Table(&OUTPUT), "One more place to write this step's rows."),
    key("stream", Kind::Table(&STREAM), "How a feed ends, or goes on."),
    key("poll", Kind::Table(&POLL), "Repeats the request until the response is ready."),
    key("bookmark", Map(&Kind::Table(&BOOKMARK), r#"bookmark = { since = { max = "$.updated_at" } }"#), "Values to remember for the next run, each under a name."),
    key("paginate", Either(&False, &PAGINATE), "How to reach further pages, or false to read just one."),
    key("batch", Kind::Table(&BATCH), "Joins several rows into one request."),
    key("concurrency", Either(&Text, &CONCURRENCY), "Requests in flight: a number, `auto`, or `{ auto = CEILING }`."),
    key("ordered", Bool, "Whether rows leave in the order in which they came.").or("true"),
    key("rate", Rate, "The most requests that start per second."),
    key("pause", Duration, "A wait after each response."),
    key("timeout", Kind::Table(&TIMEOUT), "Time limits that win over the connection's."),
    key("retry", Kind::Table(&RETRY), "Retry settings that win over the connection's."),
    key("on_error", Choice(&["fail", "skip", "reject", "continue"]), "What happens to a row whose request fails.").or(r#""fail""#),
    key("on", Kind::Tables(&RULE), "Rules for particular responses. The first that matches decides."),
]};

#[rustfmt::skip]
static STREAM: Table = Table { place: "`stream`", example: "stream = { follow = true }", keys: &[
    key("until", Condition, "Marks the last record or event. A stream that ends before it has failed."),
    key("follow", Bool, "Whether to reconnect whenever the stream ends.").or("false"),
    key("data", Choice(&["auto", "json", "text"]), "How an event's data becomes a record.").or(r#""auto""#),
]};

#[rustfmt::skip]
static POLL: Table = Table { place: "`poll`", example: r#"poll = { until = "http.status = 200" }"#, keys: &[
    key("until", Condition, "Holds for the response that is ready."),
    key("every", Duration, "The wait between requests, unless Retry-After names one.").or(r#""5s""#),
    key("max", Count, "The most requests before the row fails.").or("60"),
]};

#[rustfmt::skip]
static BOOKMARK: Table = Table { place: "`bookmark.NAME`", example: r#"bookmark = { since = { max = "$.updated_at" } }"#, keys: &[
    key("max", Reference, "Remembers the greatest such value among the records."),
    key("value", Reference, "Remembers this value of the last response."),
    key("start", Any, "The value before any run has completed."),
    key("per", Text, "A template. Each of its values has its own bookmark."),
]};

#[rustfmt::skip]
static BATCH: Table = Table { place: "`batch`", example: "batch = { size = 100 }", keys: &[
    key("size", Count, "The most rows in one request."),
    key("bytes", Size, "The largest body."),
    key("wait", Duration, "How long a batch that is not full waits for more rows."),
    key("as", Choice(&["array", "ndjson"]), "How JSON messages are joined.").or(r#""array""#),
    key("wrap", Any, "A JSON envelope, with `{{ batch }}` where the array goes."),
    key("delimiter", Text, "Text between the messages, in place of `as`."),
    key("compress", Choice(&["gzip", "zstd"]), "Compresses the body."),
    key("results", Kind::Table(&RESULTS), "Where the response gives each row its own status."),
]};

#[rustfmt::skip]
static RESULTS: Table = Table { place: "`batch.results`", example: r#"results = { each = "$.items[*]", status = "$.status" }"#, keys: &[
    key("each", Reference, "The path to one result for each row, in order."),
    key("status", Reference, "The HTTP status inside one result."),
]};

#[rustfmt::skip]
static CONCURRENCY: Table = Table { place: "`concurrency`", example: "concurrency = 8", keys: &[
    key("auto", Count, "The ceiling of a concurrency that adapts to the server.").or("16"),
]};

#[rustfmt::skip]
static INPUT: Table = Table { place: "[input]", example: r#"input = { path = "rows.csv" }"#, keys: &[
    key("path", Text, "A file of rows, or `-` for standard input."),
    key("database", Text, "`sqlite:FILE` or a `postgres://` URL."),
    key("table", Text, "The table to read."),
    key("query", Text, "The SQL query to read. Placeholders become bound parameters."),
    key("range", Kind::Table(&RANGE), "Makes rows of `start` and `end` that cover a range of numbers or times."),
    key("format", FILE_FORMAT, "The file's format. By default its extension decides."),
    key("delimiter", Text, "The character between CSV cells. Detected by default."),
    key("encoding", Text, "The file's character set.").or(r#""utf-8""#),
    key("skip_lines", Count, "How many lines stand above a CSV header. By default a title is detected."),
    key("types", TYPES, "A type for each named column."),
    key("where", Condition, "Keeps only the rows for which it holds."),
    key("limit", Count, "Stops reading after this many rows."),
]};

#[rustfmt::skip]
static RANGE: Table = Table { place: "`input.range`", example: "range = { from = 0, to = 1000, step = 100 }", keys: &[
    key("from", Text, "The first `start`: a number or a time."),
    key("to", Text, "The last `end`."),
    key("step", Text, "The width of each row: a number, or a duration for times.").or("1"),
]};

#[rustfmt::skip]
static OUTPUT: Table = Table { place: "[output]", example: r#"output = { path = "rows.parquet" }"#, keys: &[
    key("path", Text, "A file, or `-` for standard output."),
    key("format", FILE_FORMAT, "The file's format. By default its extension decides."),
    key("database", Text, "`sqlite:FILE` or a `postgres://` URL."),
    key("table", Text, "The table to write."),
    key("key", List(&Text), "The columns that identify a row of the table."),
    key("write", Choice(&["replace", "append", "merge"]), "What happens to the rows that are already there."),
    key("types", TYPES, "A type for each named column."),
    key("formulas", Choice(&["guard", "keep"]), "Whether CSV text that a spreadsheet would run is made harmless.").or(r#""guard""#),
]};

#[rustfmt::skip]
static REJECTS: Table = Table { place: "[rejects]", example: r#"rejects = { path = "failed.ndjson" }"#, keys: &[
    key("path", Text, "The file. By default `NAME.rejects.ndjson`."),
    key("max", Count, "Fails the run if more rows than this are rejected."),
]};

#[rustfmt::skip]
static STATE: Table = Table { place: "[state]", example: r#"state = { path = "job.state" }"#, keys: &[
    key("path", Text, "The file. By default, one under `.flumen/` beside the job."),
    key("every", Duration, "The time between checkpoints, at most a second.").or(r#""1s""#),
]};

#[rustfmt::skip]
static MAX_SIZE: Table = Table { place: "[max_size]", example: r#"max_size = { record = "128MiB" }"#, keys: &[
    key("record", Size, "The largest record.").or(r#""64MiB""#),
    key("body", Size, "The largest body that has to be held whole.").or(r#""256MiB""#),
    key("depth", Count, "The deepest nesting of JSON or XML.").or("512"),
]};
