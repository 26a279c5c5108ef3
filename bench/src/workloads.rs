//! What is timed, against what, and to which goal. A new workload is an entry here and a file in `jobs/`.
//!
//! A rival's command is a line of bash that sees:
//!
//! | variable | value |
//! |---|---|
//! | `BASE`, `DIR` | the server's URL and the data folder, which a job gets as `var.base` and `var.dir` |
//! | `OUT` | the file to write, for a workload whose output is [`Output::File`] |
//! | `ROWS`, `PAGES` | how many rows are enriched, and how many pages there are |
//! | `BENCH`, `PYTHON`, `PEERS` | this program, the Python of `ci/install`, and the folder `peers/` |

use crate::nginx::Transport;
use crate::report::{Goal, Metric, Role};

/// One row of the table.
pub struct Workload {
    /// What filters match, and reports show.
    pub name: &'static str,
    /// The stem of its file in `jobs/`.
    pub job: &'static str,
    /// Which of the server's ports it uses.
    pub transport: Transport,
    /// Added to the base URL: `/gzip` compresses the export, and `/slow` answers 20 ms later.
    pub prefix: &'static str,
    /// Where its rows end up.
    pub output: Output,
    /// What flumen has to reach.
    pub goal: Goal,
    /// The baseline, and then any floors and tools.
    pub rivals: &'static [Rival],
}

/// Where a workload's rows end up.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// NDJSON on standard output, which is discarded in timed runs.
    Stdout,
    /// A file with this extension.
    File(&'static str),
    /// The bodies of requests to `/ingest`.
    Sent,
}

/// How a rival's output must agree with flumen's.
#[derive(Clone, Copy, PartialEq)]
pub enum Agreement {
    /// Byte for byte; requests may come in any order.
    Bytes,
    /// Row for row by value, for programs that respell what they read.
    Values,
    /// It does less than the job, so there is nothing to compare.
    None,
}

/// A program timed beside flumen.
#[derive(Clone, Copy)]
pub struct Rival {
    /// As reports show it.
    pub name: &'static str,
    /// Why it is there.
    pub role: Role,
    /// A line of bash.
    pub command: &'static str,
    /// How its output is checked.
    pub agreement: Agreement,
    /// It is too slow to repeat: the run whose output is checked is the one that counts.
    pub once: bool,
}

const fn baseline(command: &'static str) -> Rival {
    Rival { name: "reqwest", role: Role::Baseline, command, agreement: Agreement::Bytes, once: false }
}

const fn duckdb(command: &'static str) -> Rival {
    Rival { name: "DuckDB", agreement: Agreement::Values, ..baseline(command) }
}

const fn floor(name: &'static str, command: &'static str) -> Rival {
    Rival { name, role: Role::Floor, command, agreement: Agreement::None, once: false }
}

const fn tool(name: &'static str, agreement: Agreement, command: &'static str) -> Rival {
    Rival { name, role: Role::Tool, command, agreement, once: true }
}

const fn cpu(ratio: f64) -> Goal {
    Goal { metric: Metric::Cpu, ratio, peak_mib: 64.0 }
}

const EXPORTER: Rival = baseline(r#""$BENCH" baseline export "$BASE" "$DIR""#);

const EXPORT: Workload = Workload {
    name: "export",
    job: "export",
    transport: Transport::Plain,
    prefix: "",
    output: Output::Stdout,
    goal: cpu(3.0),
    rivals: &[EXPORTER, floor("curl", r#"curl -fsS --cacert "$DIR/ca.pem" "$BASE/export.ndjson""#)],
};

/// Every workload, in the order of the table.
pub const WORKLOADS: &[Workload] = &[
    EXPORT,
    Workload { name: "export-tls", transport: Transport::Tls, goal: cpu(2.5), ..EXPORT },
    Workload { name: "export-http2", transport: Transport::Http2, goal: cpu(2.2), ..EXPORT },
    Workload {
        name: "export-gzip",
        prefix: "/gzip",
        goal: cpu(2.0),
        rivals: &[
            EXPORTER,
            floor("inflate only", r#""$BENCH" baseline drain "$BASE" "$DIR""#),
            tool("curl, no parsing", Agreement::None, r#"curl -fsS --compressed "$BASE/export.ndjson""#),
        ],
        ..EXPORT
    },
    Workload {
        name: "project",
        job: "project",
        goal: cpu(2.5),
        rivals: &[
            baseline(r#""$BENCH" baseline project "$BASE" "$DIR""#),
            tool("DuckDB", Agreement::Values, r#""$PYTHON" "$PEERS/duckdb_copy.py" --project "$DIR" -"#),
            tool(
                "curl + jq",
                Agreement::Values,
                r#"curl -fsS "$BASE/export.ndjson" | jq -c '{id, status, email: .customer.email, total}'"#,
            ),
        ],
        ..EXPORT
    },
    Workload {
        name: "sse",
        job: "sse",
        rivals: &[baseline(r#""$BENCH" baseline sse "$BASE" "$DIR""#)],
        ..EXPORT
    },
    Workload {
        name: "cursor",
        job: "cursor",
        goal: cpu(2.0),
        rivals: &[
            baseline(r#""$BENCH" baseline cursor "$BASE" "$DIR""#),
            floor("h2load", r#"h2load --h1 -n "$PAGES" "$BASE/cursor""#),
            tool(
                "dlt",
                Agreement::Values,
                r#"RUNTIME__DLTHUB_TELEMETRY=false "$PYTHON" "$PEERS/dlt_cursor.py" "$BASE""#,
            ),
        ],
        ..EXPORT
    },
    Workload {
        name: "enrich",
        job: "enrich",
        goal: cpu(2.0),
        rivals: &[
            baseline(r#""$BENCH" baseline enrich "$BASE" "$DIR""#),
            floor("h2load", r#"h2load --h1 -c 64 -n "$ROWS" "$BASE/item/1""#),
            tool(
                "curl, no parsing",
                Agreement::None,
                r#"curl -fsSZ --parallel-max 64 "$BASE/item/[1-$ROWS]""#,
            ),
        ],
        ..EXPORT
    },
    Workload {
        name: "send",
        job: "send",
        output: Output::Sent,
        goal: cpu(2.5),
        rivals: &[baseline(r#""$BENCH" baseline send "$BASE" "$DIR""#)],
        ..EXPORT
    },
    Workload {
        name: "offset-slow",
        job: "offset",
        prefix: "/slow",
        goal: Goal { metric: Metric::Wall, ..cpu(10.0) },
        rivals: &[Rival { once: true, ..baseline(r#""$BENCH" baseline offset "$BASE" "$DIR""#) }],
        ..EXPORT
    },
    Workload {
        name: "parquet",
        output: Output::File("parquet"),
        goal: Goal { peak_mib: 256.0, ..cpu(2.0) },
        rivals: &[duckdb(r#""$PYTHON" "$PEERS/duckdb_copy.py" "$DIR" "$OUT""#)],
        ..EXPORT
    },
    Workload {
        name: "csv",
        job: "project",
        output: Output::File("csv"),
        rivals: &[duckdb(r#""$PYTHON" "$PEERS/duckdb_copy.py" --project "$DIR" "$OUT""#)],
        ..EXPORT
    },
];
