//! SQLite tables.

use super::*;

#[tokio::test]
async fn later_runs_add_and_widen_columns_without_changing_a_value() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), table(dir.path(), "my \"t\"", WriteMode::Append));
    run(dir, &output, &[]).await.unwrap();
    run(dir, &output, &[r#"{"x\"n":1,"n":9007199254740993,"f":1.5,"late":null,"t":"007"}"#]).await.unwrap();
    run(dir, &output, &[r#"{"n":"007","f":0.1000000000000000055,"late":2,"o":{"a":[1e400]},"z":null}"#])
        .await
        .unwrap();
    run(dir, &output, &[r#"{"n":123456789012345678901234567890,"f":9007199254740993,"z":true}"#])
        .await
        .unwrap();
    let expected = [
        "1|9007199254740993|1.5|NULL|'007'|NULL|NULL",
        "NULL|'007'|'0.1000000000000000055'|2|NULL|'{\"a\":[1e400]}'|NULL",
        "NULL|'123456789012345678901234567890'|9007199254740993|NULL|NULL|NULL|1",
    ];
    assert_eq!(query(dir, r#"SELECT * FROM "my ""t""""#), expected);
    let types = query(dir, r#"SELECT type FROM pragma_table_info('my "t"')"#).join(" ");
    assert_eq!(types, "'INTEGER' '' '' 'INTEGER' 'TEXT' 'TEXT' 'BOOLEAN'");
    assert_eq!(query(dir, "PRAGMA integrity_check"), ["'ok'"]);
    assert_eq!(query(dir, "SELECT count(*) FROM sqlite_schema"), ["1"]);
}

#[tokio::test]
async fn merge_keeps_the_last_row_and_the_users_columns() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), table(dir.path(), "t", WriteMode::Merge));
    query(dir, "CREATE TABLE t (ID INTEGER PRIMARY KEY, v TEXT, mine TEXT DEFAULT 'kept')");
    run(dir, &output, &[r#"{"id":1,"v":1.10}"#, r#"{"id":2,"v":"a"}"#, r#"{"id":"2","v":"b"}"#])
        .await
        .unwrap();
    assert_eq!(query(dir, "SELECT * FROM t"), ["1|'1.10'|'kept'", "2|'b'|'kept'"]);
    let error = run(dir, &output, &[r#"{"v":1}"#]).await.unwrap_err().to_string();
    assert!(error.contains("column `id`") && error.contains("`key`"), "{error}");
}

#[tokio::test]
async fn a_failed_replace_keeps_the_old_rows_and_an_empty_one_does_not() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), table(dir.path(), "t", WriteMode::Replace));
    query(dir, "CREATE TABLE t (n INTEGER)");
    run(dir, &output, &[r#"{"n":1}"#]).await.unwrap();
    for changed in [
        r#"{"n":"007"}"#,
        r#"{"n":"\u000b007"}"#,
        r#"{"n":"7\u0000x"}"#,
        r#"{"n":123456789012345678901234567890}"#,
        r#"{"n":1.2345678901234568e18}"#,
    ] {
        let error = run(dir, &output, &[r#"{"n":2}"#, changed]).await.unwrap_err().to_string();
        assert!(error.contains("column `n` is INTEGER"), "{error}");
        assert_eq!(query(dir, "SELECT * FROM t"), ["1"]);
    }
    run(dir, &output, &[]).await.unwrap();
    assert_eq!(query(dir, "SELECT * FROM t"), [""; 0]);
}

#[tokio::test]
async fn views_and_names_that_differ_only_in_case_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    query(dir, "CREATE VIEW v AS SELECT 1 AS id");
    let error = run(dir, &table(dir, "V", WriteMode::Append), &[]).await.unwrap_err().to_string();
    assert!(error.contains("it is a view"), "{error}");
    let error =
        run(dir, &table(dir, "t", WriteMode::Append), &[r#"{"id":1,"ID":2}"#]).await.unwrap_err().to_string();
    assert!(error.contains("`id` and `ID`"), "{error}");
}

#[tokio::test]
async fn a_run_does_not_continue_into_a_table_that_was_dropped() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), table(dir.path(), "t", WriteMode::Append));
    let mut store = open(dir, &output, false).unwrap();
    store.write(0, block(&["1"]));
    store.suspend(Some(Vec::new())).await.unwrap();
    query(dir, "DROP TABLE t");
    assert!(open(dir, &output, true).is_err_and(|error| error.is_stale()));
}

#[tokio::test]
async fn a_run_fails_if_its_table_is_dropped_under_it() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), table(dir.path(), "t", WriteMode::Append));
    let mut store = open(dir, &output, false).unwrap();
    store.write(0, block(&["1"]));
    store.suspend(Some(Vec::new())).await.unwrap();
    let mut store = open(dir, &output, true).unwrap();
    query(dir, "DROP TABLE t");
    store.write(0, block(&["2"]));
    assert!(store.finish(Vec::new(), None).await.is_err_and(|error| error.is_stale()));
}

#[tokio::test]
async fn a_table_that_refuses_a_row_keeps_the_runs_files_from_being_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    query(dir, "CREATE TABLE t (n INTEGER)");
    fs::write(dir.join("a.ndjson"), "old\n").unwrap();
    let outputs = vec![file(dir, "a.ndjson", WriteMode::Replace), table(dir, "t", WriteMode::Replace)];
    let mut store = Store::open(None, outputs, false).unwrap();
    (0..2).for_each(|output| store.write(output, block(&[r#"{"n":"007"}"#])));
    store.finish(Vec::new(), None).await.unwrap_err();
    assert_eq!(read(dir, "a.ndjson"), "old\n");
}
