//! Parquet that DuckDB wrote, read as an input.

use std::future::poll_fn;

use flumen::internals::{InputSettings, Item, Reader};
use flumen_codecs::Limits;
use flumen_conformance::{Sandbox, output_of, tool};

/// The rows of `query` as NDJSON, by way of a Parquet file.
async fn through_parquet(query: &str) -> Result<String, flumen::internals::StoreError> {
    let sandbox = Sandbox::new();
    let script =
        "import duckdb, sys; duckdb.sql(sys.argv[1]).write_parquet(sys.argv[2], row_group_size=2048)";
    output_of(tool("python").args(["-c", script, query]).arg(sandbox.path("in.parquet")));
    let mut reader = Reader::open(&InputSettings::file(sandbox.path("in.parquet")), Limits::default(), None)?;
    let mut rows = String::new();
    while let Some(item) = poll_fn(|cx| reader.poll_next(cx)).await {
        let Item::Rows(block) = item? else { panic!("a row is invalid") };
        rows += str::from_utf8(block.bytes()).unwrap();
    }
    Ok(rows)
}

#[tokio::test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
async fn every_type_arrives_exactly() {
    let cases = [
        ("18446744073709551615::ubigint", "18446744073709551615"),
        ("(-128)::tinyint", "-128"),
        ("0.1::float", "0.1"),
        ("1e300::double", "1e300"),
        ("'nan'::double", r#""NaN""#),
        ("(-0.050)::decimal(9,3)", "-0.050"),
        (
            "'1234567890123456789012345678.0123456789'::decimal(38,10)",
            "1234567890123456789012345678.0123456789",
        ),
        ("'é\"' || chr(10)", r#""é\"\n""#),
        (r"'\xff'::blob", r#""/w==""#),
        ("date '0001-01-01'", r#""0001-01-01""#),
        ("time '23:59:59.5'", r#""23:59:59.5""#),
        ("timestamp '9999-12-31 23:59:59.999999'", r#""9999-12-31T23:59:59.999999""#),
        ("timestamp_ns '1969-12-31 23:59:59.123456789'", r#""1969-12-31T23:59:59.123456789""#),
        ("timestamptz '2026-01-01 01:00:00+01'", r#""2026-01-01T00:00:00Z""#),
        (
            "{'a': [[1, null], []], 'b': null::text, 'c': [{'d': true}]}",
            r#"{"a":[[1,null],[]],"b":null,"c":[{"d":true}]}"#,
        ),
        ("map {1: 'x', 2: null}", r#"{"1":"x","2":null}"#),
        ("uuid '01234567-89ab-cdef-0123-456789abcdef'", r#""01234567-89ab-cdef-0123-456789abcdef""#),
        ("'{\"n\": 1.10}'::json", r#"{"n": 1.10}"#),
    ];
    let columns: String = cases.iter().enumerate().map(|(n, (sql, _))| format!(", {sql} as c{n}")).collect();
    let members: String =
        cases.iter().enumerate().map(|(n, (_, json))| format!(",\"c{n}\":{json}")).collect();
    let rows = through_parquet(&format!("select range as id{columns} from range(5000)")).await.unwrap();
    assert_eq!(rows.lines().count(), 5000);
    for (id, row) in rows.lines().enumerate() {
        assert_eq!(row, format!("{{\"id\":{id}{members}}}"));
    }
}

#[tokio::test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
async fn a_type_that_would_lose_something_is_refused() {
    let error = through_parquet("select interval 1 month as wait").await.unwrap_err();
    assert!(error.to_string().contains("column `wait`"), "{error}");
}
