//! Each feature, as a job and the peer that does the same. A new one is an entry here and a program in
//! `baseline`. Commands see the variables that [`crate::workloads`] lists.

use crate::nginx::Transport;
use crate::race::{Track, job_arguments};
use crate::report::{Goal, Metric, Race, Role};
use crate::workloads::{Agreement, Output, Rival, Workload, baseline};

/// No slower than the peer, in flat memory.
const BAR: Goal = Goal { metric: Metric::Cpu, ratio: 1.0, peak_mib: 64.0 };

/// The start of a job that talks to nginx.
pub const CONNECTION: &str =
    r#"connections.local = { base_url = "{{ var.base }}", tls.ca = "{{ var.dir }}/ca.pem" }"#;
const ROWS: &str = r#"input.path = "{{ var.dir }}/rows.ndjson""#;
const ENRICH: &str =
    r#"mode = "enrich", url = "/item/{{ row.id }}", fields = { name = "$.name", count = "$.stock.count" }"#;
const EXPORT: &str = "/export.ndjson";
const FEW: &str = "/wide/few.ndjson";

/// One row of the wide table.
pub struct Feature {
    /// What `--wide` takes, and the table shows.
    pub name: &'static str,
    job: String,
    /// The crate that does the peer's work.
    peer: &'static str,
    /// The peer's command.
    command: String,
    agreement: Agreement,
    transport: Transport,
    prefix: &'static str,
    setup: String,
    /// Stands before the command of each of the three programs.
    launcher: &'static str,
    output: Output<'static>,
}

/// Every feature.
pub fn all() -> Vec<Feature> {
    let copy = |name, source| fetch(name, source, "", "copy");
    let fields =
        r#"fields = { id = "$.id", status = "$.status", email = "$.customer.email", total = "$.total" }"#;
    let fifty: String = (0..50).map(|n| format!("fields.f{n} = '$.f{n}'\n")).collect();
    let xml = "format = 'xml'\nrecords = '/orders/order'\n\
        fields = { id = './@id', status = './status', email = './customer/email', total = './total' }";
    let csv = "www/wide/orders.csv";
    let (avx2, portable) = ("FLUMEN_SIMD=avx2", "FLUMEN_SIMD=portable");
    vec![
        copy("records-40b", "/wide/tiny.ndjson"),
        copy("records-1mb", "/wide/huge.ndjson"),
        copy("escapes", "/wide/escapes.ndjson"),
        copy("numbers", "/wide/numbers.ndjson"),
        fetch("array", "/wide/array.json", "records = '$.results'", "array"),
        fetch("pretty", "/wide/pretty.json", "records = '$.results'", "pretty"),
        fetch("fields-50", "/wide/sixty.ndjson", &fifty, "fifty-fields"),
        fetch("where", EXPORT, r#"where = "status = 'paid' AND total > 5000""#, "where"),
        fetch("where-like", EXPORT, r#"where = "note LIKE '%kelp%'""#, "where-like"),
        fetch(
            "filter-records",
            "/wide/array.json",
            "records = '$.results[?@.total > 5000]'",
            "filter-records",
        ),
        fetch("filter-fields", EXPORT, "fields.skus = '$.items[?@.price > 500].sku'", "filter-fields"),
        fetch("descendants", EXPORT, "fields.skus = '$..sku'", "descendants"),
        feature(
            "csv-in",
            format!("input.path = '{{{{ var.dir }}}}/{csv}'"),
            "csv",
            &format!("csv-in --source {csv}"),
        ),
        Feature { peer: "csv", ..fetch("csv-out", EXPORT, "", r#"csv-out >"$OUT""#) }.to(Output::File("csv")),
        Feature { peer: "quick-xml", ..fetch("xml", "/wide/orders.xml", xml, "xml") },
        Feature { peer: "zstd", prefix: "/zstd", ..copy("zstd-in", EXPORT) },
        Feature {
            peer: "zstd",
            ..fetch("zstd-out", EXPORT, "[output]\npath = '{{ env.OUT }}'", r#"zstd-out >"$OUT""#)
        }
        .to(Output::Stored { extension: "ndjson.zst", dump: r#"zstd -dc "$OUT""# }),
        read_table("sqlite-in", "rusqlite", "sqlite:{{ var.dir }}/orders.db", "sqlite", "$DIR/orders.db"),
        fill_table("sqlite-out", "rusqlite", "sqlite:{{ env.OUT }}", "$OUT")
            .to(Output::Stored { extension: "db", dump: r#"sqlite3 -quote "$OUT" 'SELECT * FROM orders'"# }),
        // The server puts spaces in `jsonb`, which flumen takes out and the peer leaves.
        Feature {
            agreement: Agreement::Values,
            ..read_table("postgres-in", "tokio-postgres", "{{ env.POSTGRES }}", "postgres", "$POSTGRES")
        },
        fill_table("postgres-out", "tokio-postgres", "{{ env.POSTGRES }}", "$POSTGRES").to(Output::Stored {
            extension: "txt",
            dump: r#"psql -Xq "$POSTGRES" -c 'COPY orders TO STDOUT; DROP TABLE orders'"#,
        }),
        Feature { transport: Transport::Http2, ..enrich("enrich-http2", 64) },
        Feature {
            transport: Transport::Tls,
            launcher: r#"HTTPS_PROXY="$PROXY""#,
            ..enrich("enrich-proxy", 64)
        },
        Feature { launcher: "ulimit -Sn 4096 &&", ..enrich("connections-1000", 1000) },
        feature("chain", chain(), "reqwest", "chain").to(Output::Sent),
        Feature { launcher: avx2, ..copy("avx2", EXPORT) },
        Feature { launcher: avx2, ..fetch("avx2-fields", EXPORT, fields, "fields") },
        Feature { launcher: portable, ..copy("portable", EXPORT) },
        Feature { launcher: portable, ..fetch("portable-fields", EXPORT, fields, "fields") },
    ]
}

impl Feature {
    /// Races the binary, the library and the peer.
    pub fn race(&self, track: &Track, failed: &mut Vec<String>) -> Option<Race> {
        let Self { name, ref job, transport, prefix, ref setup, launcher, output, agreement, .. } = *self;
        let library = format!(r#"{launcher} "$LIBRARY" {}"#, job_arguments(job, output));
        let peer = format!("{launcher} {}", self.command);
        let rivals = &[
            Rival { name: self.peer, agreement, ..baseline(&peer) },
            Rival { name: "library", role: Role::Library, ..baseline(&library) },
        ];
        track.race(
            &Workload { name, job, transport, prefix, setup, launcher, output, goal: BAR, rivals },
            failed,
        )
    }

    fn to(self, output: Output<'static>) -> Self {
        Self { output, ..self }
    }
}

/// `program` is the peer's name in `baseline`, and its options.
fn feature(name: &'static str, job: String, peer: &'static str, program: &str) -> Feature {
    Feature {
        name,
        job,
        peer,
        command: command(program),
        agreement: Agreement::Bytes,
        transport: Transport::Plain,
        prefix: "",
        setup: String::new(),
        launcher: "",
        output: Output::Stdout,
    }
}

fn command(program: &str) -> String {
    format!(r#""$BENCH" baseline {program} "$BASE" "$DIR""#)
}

/// One request for `source`, by a step whose other lines are `rest`.
fn fetch(name: &'static str, source: &str, rest: &str, program: &str) -> Feature {
    let job = format!("{CONNECTION}\n[[step]]\nurl = '{source}'\n{rest}");
    feature(name, job, "serde_json", &format!("{program} --source {source}"))
}

fn enrich(name: &'static str, concurrency: usize) -> Feature {
    let job = format!("{CONNECTION}\n{ROWS}\nstep = [{{ {ENRICH}, concurrency = {concurrency} }}]");
    feature(name, job, "reqwest", &format!("enrich --concurrency {concurrency}"))
}

fn chain() -> String {
    let send = "mode = 'send', url = '/ingest', batch.size = 500, concurrency = 8";
    format!(
        "{CONNECTION}\nstep = [{{ url = '/rows.ndjson' }}, {{ {ENRICH}, concurrency = 64 }}, {{ {send} }}]"
    )
}

/// `database` is as the job names it, and `target` as the peer does.
fn fill_table(name: &'static str, peer: &'static str, database: &str, target: &str) -> Feature {
    let output = format!("[output]\ndatabase = '{database}'\ntable = 'orders'\nwrite = 'replace'");
    Feature { peer, ..fetch(name, FEW, &output, &format!(r#"{name} --database "{target}""#)) }
}

/// The peer that writes to this `kind` of database fills the table first.
fn read_table(name: &'static str, peer: &'static str, database: &str, kind: &str, target: &str) -> Feature {
    let job = format!("input = {{ database = '{database}', table = 'orders' }}");
    let setup = command(&format!(r#"{kind}-out --source {FEW} --database "{target}""#));
    Feature { setup, ..feature(name, job, peer, &format!(r#"{name} --database "{target}""#)) }
}
