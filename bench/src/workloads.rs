//! What is timed, against what, and to which goal. A new workload is an entry here and a file in `jobs/`.
//!
//! A rival's command is a line of bash that sees:
//!
//! | variable | value |
//! |---|---|
//! | `BASE`, `DIR` | the server's URL and the data folder, which a job gets as `var.base` and `var.dir` |
//! | `OUT` | the file to write, for a workload whose output is [`Output::File`] or [`Output::Stored`] |
//! | `ROWS`, `PAGES` | how many rows are enriched, and how many pages there are |
//! | `FLUMEN`, `JOB` | the binary and the workload's job file |
//! | `PROXY`, `POSTGRES` | with `--wide`, the URLs of those servers |
//! | `LIBRARY` | with `--wide`, the program that runs a job through the library |
//! | `BENCH`, `PYTHON`, `PEERS` | this program, the Python of `ci/install`, and the folder `peers/` |

use crate::nginx::Transport;
use crate::report::{Goal, Metric, Role};

/// One row of the table.
pub struct Workload<'a> {
    /// What filters match, and reports show.
    pub name: &'a str,
    /// The text of its job.
    pub job: &'a str,
    /// Which of the server's ports it uses.
    pub transport: Transport,
    /// Added to the base URL: `/gzip` compresses the export, and `/slow` answers 20 ms later.
    pub prefix: &'a str,
    /// A line of bash that runs once, before any program.
    pub setup: &'a str,
    /// Stands before flumen's command, to set a variable or to choose its cores.
    pub launcher: &'a str,
    /// Where its rows end up.
    pub output: Output<'a>,
    /// What flumen has to reach.
    pub goal: Goal,
    /// The baseline, and then any floors and tools.
    pub rivals: &'a [Rival<'a>],
}

/// Where a workload's rows end up.
#[derive(Clone, Copy, PartialEq)]
pub enum Output<'a> {
    /// NDJSON on standard output, which is discarded in timed runs.
    Stdout,
    /// A file with this extension.
    File(&'a str),
    /// A file or table that the job names itself, and that must be read back to be compared.
    Stored {
        /// That of `OUT`.
        extension: &'a str,
        /// A line of bash that prints the rows.
        dump: &'a str,
    },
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
pub struct Rival<'a> {
    /// As reports show it.
    pub name: &'a str,
    /// Why it is there.
    pub role: Role,
    /// A line of bash.
    pub command: &'a str,
    /// How its output is checked.
    pub agreement: Agreement,
    /// It is too slow to repeat: the run whose output is checked is the one that counts.
    pub once: bool,
}

/// A baseline on reqwest, whose output is flumen's byte for byte.
pub const fn baseline(command: &str) -> Rival<'_> {
    Rival { name: "reqwest", role: Role::Baseline, command, agreement: Agreement::Bytes, once: false }
}

const fn duckdb(command: &'static str) -> Rival<'static> {
    Rival { name: "DuckDB", agreement: Agreement::Values, ..baseline(command) }
}

const fn floor(name: &'static str, command: &'static str) -> Rival<'static> {
    Rival { name, role: Role::Floor, command, agreement: Agreement::None, once: false }
}

const fn tool(name: &'static str, agreement: Agreement, command: &'static str) -> Rival<'static> {
    Rival { name, role: Role::Tool, command, agreement, once: true }
}

const fn cpu(ratio: f64) -> Goal {
    Goal { metric: Metric::Cpu, ratio, peak_mib: 64.0 }
}

const EXPORTER: Rival = baseline(r#""$BENCH" baseline export "$BASE" "$DIR""#);

/// The plain export, from which other workloads take what they do not set.
pub const EXPORT: Workload = Workload {
    name: "export",
    job: include_str!("../jobs/export.toml"),
    transport: Transport::Plain,
    prefix: "",
    setup: "",
    launcher: "",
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
            floor("inflate only", r#""$BENCH" baseline inflate "$BASE" "$DIR""#),
            tool("curl, no parsing", Agreement::None, r#"curl -fsS --compressed "$BASE/export.ndjson""#),
        ],
        ..EXPORT
    },
    Workload {
        name: "project",
        job: include_str!("../jobs/project.toml"),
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
        job: include_str!("../jobs/sse.toml"),
        rivals: &[baseline(r#""$BENCH" baseline sse "$BASE" "$DIR""#)],
        ..EXPORT
    },
    Workload {
        name: "cursor",
        job: include_str!("../jobs/cursor.toml"),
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
        job: include_str!("../jobs/enrich.toml"),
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
        job: include_str!("../jobs/send.toml"),
        output: Output::Sent,
        goal: cpu(2.5),
        rivals: &[baseline(r#""$BENCH" baseline send "$BASE" "$DIR""#)],
        ..EXPORT
    },
    Workload {
        name: "offset-slow",
        job: include_str!("../jobs/offset.toml"),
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
        job: include_str!("../jobs/project.toml"),
        output: Output::File("csv"),
        rivals: &[duckdb(r#""$PYTHON" "$PEERS/duckdb_copy.py" --project "$DIR" "$OUT""#)],
        ..EXPORT
    },
];
