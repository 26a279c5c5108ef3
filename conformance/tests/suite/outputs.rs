//! Files, pipes and Parquet, written by the binary.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::Duration;

use flumen_conformance::rows::write;
use flumen_conformance::{Reply, Sandbox, Server, Value, json, output_of, tool};

/// DuckDB's answer to `sql`, in which `rows` is the file `out.parquet`. Decimals and times come as text.
fn duckdb(sandbox: &Sandbox, sql: &str) -> Value {
    let script = "import duckdb, json, sys
duckdb.sql(\"set TimeZone = 'UTC'; create view rows as from 'out.parquet'\")
print(json.dumps(duckdb.sql(sys.argv[1]).fetchall(), default=str))";
    serde_json::from_str(&output_of(tool("python").args(["-c", script, sql]).current_dir(sandbox.dir())))
        .unwrap()
}

fn parquet_types(sandbox: &Sandbox) -> Value {
    duckdb(sandbox, "select column_name || ' ' || column_type from (describe rows)")
}

#[test]
fn gzip_reads_an_appended_csv_that_grew_a_column() {
    let sandbox = Sandbox::new();
    let output = "path = 'out.csv.gz'\nwrite = 'append'";
    write(&sandbox, output, &[r#"{"a":1.10}"#]).assert_success();
    write(&sandbox, output, &[r#"{"a":1e400}"#]).assert_success();
    write(&sandbox, output, &[r#"{"b":"=1+1","a":123456789012345678901234567890}"#]).assert_success();
    let text = output_of(Command::new("gzip").arg("-dc").arg(sandbox.path("out.csv.gz")));
    assert_eq!(text.trim_end(), "a,b\n1.10,\n1e400,\n123456789012345678901234567890,'=1+1");
}

#[test]
fn csv_on_standard_output_gains_late_columns_and_leaves_no_file() {
    let sandbox = Sandbox::new();
    let server = Server::start(|_| {
        Reply::stream("application/x-ndjson", ["{\"a\":1}\n", "{\"b\":2}\n"]).pause(Duration::from_millis(20))
    });
    let job = format!("[[step]]\nurl = '{}'\n[output]\npath = '-'\nformat = 'csv'", server.url("/"));
    sandbox.job(job).run().assert_rows(["a,b", "1,", ",2"]);
    assert!(!sandbox.exists(".flumen"));
}

#[test]
fn an_empty_csv_has_the_header_of_its_fields() {
    let sandbox = Sandbox::new();
    sandbox.write("out.csv", "old\n");
    let server = Server::start(|_| Reply::json("[]"));
    let job = format!(
        "[[step]]\nurl = '{}'\nfields = {{ a = '$.a', b = '$.b' }}\n[output]\npath = 'out.csv'",
        server.url("/")
    );
    sandbox.job(job).run().assert_success();
    assert_eq!(sandbox.read("out.csv"), "a,b\n");
}

#[test]
fn rows_of_only_nulls_are_read_back_from_csv_and_tsv() {
    let rows = ["{}", r#"{"a":null}"#, r#"{"a":1,"b":2}"#, r#"{"a":null,"b":null}"#];
    for name in ["out.csv", "out.tsv"] {
        let sandbox = Sandbox::new();
        write(&sandbox, &format!("path = '{name}'"), &rows).assert_success();
        let job = format!("[input]\npath = '{name}'\ntypes = {{ a = 'integer', b = 'integer' }}");
        sandbox.job(job).run().assert_rows([rows[3], rows[3], rows[2], rows[3]]);
    }
}

#[test]
fn a_named_pipe_is_written_directly() {
    let sandbox = Sandbox::new();
    let pipe = sandbox.path("out.ndjson");
    output_of(Command::new("mkfifo").arg(&pipe));
    let reader = std::thread::spawn(|| std::fs::read_to_string(pipe).unwrap());
    write(&sandbox, "path = 'out.ndjson'", &[1, 2]).assert_success();
    assert_eq!(reader.join().unwrap(), "1\n2\n");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let server = Server::start(|_| Reply::ndjson(0..500_000));
    let sandbox = Sandbox::new();
    let running =
        sandbox.job(format!("[[step]]\nurl = '{}'", server.url("/"))).args(["-q"]).hold_stdout().spawn();
    assert_eq!(BufReader::new(running.take_stdout()).lines().next().unwrap().unwrap(), "0");
    assert_eq!(running.wait().assert_success().stderr, "");
}

#[test]
fn a_followed_feed_is_visible_at_once_and_a_second_run_is_refused() {
    let server = Server::start(|_| Reply::ndjson([r#"{"a":1}"#, r#"{"a":2}"#]).chunked().stall_after(8));
    let job = format!(
        "[[step]]\nurl = '{}'\nstream = {{ follow = true }}\n[output]\npath = 'out.csv'",
        server.url("/")
    );
    let sandbox = Sandbox::new();
    let running = sandbox.job(&job).spawn();
    running.wait_until("the row is in the file", || {
        sandbox.exists("out.csv") && sandbox.read("out.csv") == "a\n1\n"
    });
    sandbox.job(&job).run().assert_code(1).assert_says("another run");
    running.kill();
}

#[test]
fn a_damaged_state_file_is_named_and_can_be_dropped() {
    let server = Server::start(|_| Reply::ndjson([1]));
    let job = format!(
        "[[step]]\nurl = '{}'\n[output]\npath = 'out.ndjson'\n[state]\npath = 'state'",
        server.url("/")
    );
    let sandbox = Sandbox::new();
    sandbox.write("state", "flumen state\n\x01\0\0\0 and then rubbish");
    sandbox.job(&job).run().assert_code(1).assert_says("damaged").assert_says("--restart=all");
    sandbox.job(&job).args(["--restart=all"]).run().assert_success();
    assert_eq!(sandbox.read("out.ndjson"), "1\n");
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn parquet_keeps_nested_values_and_every_digit() {
    let sandbox = Sandbox::new();
    let rows = [
        r#"{"big":123456789012345678901234567890,"fine":0.1000000000000000055,"huge":1e400,"wide":9007199254740993,"o":{"l":[[1,null],[],null],"e":{}},"mixed":1.10,"any":[1]}"#,
        r#"{ "wide" : 0.5 , "o" : { "l" : [ ] , "s" : "é\n" } , "mixed" : "x" , "any" : "y" , "any" : {"k":1} }"#,
        "7",
    ];
    write(&sandbox, "path = 'out.parquet'", &rows).assert_success();
    let types = json!([
        ["big DECIMAL(38,0)"],
        ["fine DECIMAL(38,19)"],
        ["huge VARCHAR"],
        ["wide DECIMAL(38,1)"],
        ["o STRUCT(l BIGINT[][], e JSON, s VARCHAR)"],
        ["mixed VARCHAR"],
        ["any JSON"],
        ["value BIGINT"]
    ]);
    assert_eq!(parquet_types(&sandbox), types);
    let expected = json!([
        ["123456789012345678901234567890", "0.1000000000000000055", "1e400", "9007199254740993.0", {"l": [[1, null], [], null], "e": "{}", "s": null}, "1.10", "[1]", null],
        [null, null, null, "0.5", {"l": [], "e": null, "s": "é\n"}, "x", "{\"k\":1}", null],
        [null, null, null, null, null, null, null, 7]
    ]);
    assert_eq!(duckdb(&sandbox, "from rows"), expected);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn parquet_takes_the_types_of_the_job_even_without_rows() {
    let sandbox = Sandbox::new();
    let output = "path = 'out.parquet'\ntypes = { t = 'timestamp', d = 'date', m = 'decimal(9,2)', f = 'float', s = 'text' }";
    let types =
        json!([["t TIMESTAMP WITH TIME ZONE"], ["d DATE"], ["m DECIMAL(9,2)"], ["f DOUBLE"], ["s VARCHAR"]]);
    write(&sandbox, output, &[""; 0]).assert_success();
    assert_eq!((parquet_types(&sandbox), duckdb(&sandbox, "from rows")), (types, json!([])));
    write(
        &sandbox,
        output,
        &[r#"{"t":"2026-01-02T03:04:05.5+01:00","d":"1969-12-31","m":"-1.5","f":1,"s":1.10}"#],
    )
    .assert_success();
    let expected = json!([["2026-01-02 02:04:05.5+00", "1969-12-31", "-1.50", "1.0", "1.10"]]);
    assert_eq!(duckdb(&sandbox, "select columns(*)::text from rows"), expected);
    write(&sandbox, output, &[r#"{"m":1.005}"#])
        .assert_code(1)
        .assert_says("column `m`")
        .assert_says("`types`");
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn parquet_widens_row_groups_that_are_already_written() {
    const ROWS: usize = 50_000;
    let mut random = fastrand::Rng::with_seed(6);
    let padding = "p".repeat(2800);
    let row = |id: usize| {
        let tags: Vec<_> =
            (0..random.usize(..3)).map(|_| json!({"n": random.u16(..999), "on": random.bool()})).collect();
        let mut row = json!({"id": id, "n": id, "tags": tags, "text": format!("{padding}{id}"), "maybe": random.bool().then_some("x")});
        if id == ROWS - 1 {
            (row["n"], row["late"]) = (json!(0.5), json!({"a": [true]}));
        }
        row
    };
    let rows: Vec<_> = (0..ROWS).map(row).collect();
    let sandbox = Sandbox::new();
    write(&sandbox, "path = 'out.parquet'", &rows).assert_success();
    let expected = rows
        .iter()
        .map(|row| json!([row["id"], row["n"].as_f64(), row["tags"], row["maybe"], row["late"], true]));
    let sql = "select id, n, tags, maybe, late, text = repeat('p', 2800) || id from rows";
    assert!(duckdb(&sandbox, sql) == expected.collect::<Value>());
    let bounds = "select count(*), min(stats_min_value::int), max(stats_max_value::int)
                  from parquet_metadata('out.parquet') where path_in_schema = 'id'";
    assert_eq!(duckdb(&sandbox, bounds), json!([[2, 0, ROWS - 1]]));
}
