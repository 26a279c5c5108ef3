//! The text formats.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::store::{ColumnType, Formulas};

async fn written(name: &str, before: Option<&str>, rows: &[&str]) -> String {
    let dir = tempfile::tempdir().unwrap();
    before.inspect(|text| fs::write(dir.path().join(name), text).unwrap());
    let write = if before.is_some() { WriteMode::Append } else { WriteMode::Replace };
    run(dir.path(), &file(dir.path(), name, write), rows).await.unwrap();
    assert_eq!(names(dir.path()), [name]);
    read(dir.path(), name)
}

#[tokio::test]
async fn each_format_is_valid_with_rows_and_without() {
    assert_eq!(written("a.json", None, &["1.10", r#"{"a": 1}"#]).await, "[\n1.10,\n{\"a\": 1}\n]\n");
    assert_eq!(written("a.json.zst", None, &[]).await, "[]\n");
    assert_eq!(written("a.ndjson.gz", None, &[]).await, "");
    assert_eq!(written("a.csv.zst", None, &[]).await, "");
    assert_eq!(written("a.tsv", None, &[r#"{"a":"x\ty","b":"x,y"}"#]).await, "a\tb\n\"x\ty\"\tx,y\n");
}

#[tokio::test]
async fn a_large_compressed_file_is_whole() {
    let rows = [1, 2].map(|digit| format!("\"{}\"", digit.to_string().repeat(2_500_000)));
    for name in ["a.ndjson.gz", "a.ndjson.zst"] {
        assert!(written(name, None, &[&rows[0], &rows[1]]).await == rows.join("\n") + "\n", "{name}");
    }
}

#[tokio::test]
async fn csv_grows_and_keeps_every_value() {
    let rows = [r#"{"a":null}"#, r#"{"a":1,"a":1e400,"b":""}"#, r#"{"c":[1,"x"],"\u0062":"é\"\n"}"#, "true"];
    let expected = "a,b,c,value\n\"\",,,\n1e400,\"\",,\n,\"é\"\"\n\",\"[1,\"\"x\"\"]\",\n,,,true\n";
    assert_eq!(written("a.csv", None, &rows).await, expected);
}

#[tokio::test]
async fn a_record_of_only_nulls_starts_with_quotes() {
    let rows = ["{}", r#"{"a":null}"#, r#"{"a":""}"#, r#"{"b":1}"#];
    for name in ["a.csv", "a.csv.gz"] {
        assert_eq!(written(name, None, &rows).await, "a,b\n\"\",\n\"\",\n\"\",\n,1\n");
        assert_eq!(written(name, None, &rows[1..3]).await, "a\n\"\"\n\"\"\n");
        assert_eq!(written(name, None, &rows[..1]).await, "\"\"\n");
    }
    assert_eq!(written("a.csv", Some("a\n\n1\n"), &rows[1..2]).await, "a\n\n1\n\"\"\n");
    assert_eq!(written("a.csv", Some("a,c\n,\n"), &rows[2..]).await, "a,c,b\n,,\n\"\",,\n,,1\n");
}

#[tokio::test]
async fn appending_follows_the_file_that_is_there() {
    assert_eq!(written("a.ndjson", Some("1"), &["2"]).await, "1\n2\n");
    assert_eq!(written("a.ndjson", Some("1"), &[]).await, "1");
    assert_eq!(written("a.csv", Some("b,a\r\n1,2"), &[r#"{"a":3}"#]).await, "b,a\r\n1,2\n,3\r\n");
    assert_eq!(written("a.csv", Some("b\n1\n"), &[r#"{"a":3,"b":2}"#]).await, "b,a\n1,\n2,3\n");
    assert_eq!(written("a.csv", Some(""), &[r#"{"a":3}"#]).await, "a\n3\n");
}

#[tokio::test]
async fn formulas_are_guarded_and_counted_unless_kept() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, mut output) = (dir.path(), file(dir.path(), "a.csv", WriteMode::Replace));
    let rows = [r#"{"=h":"=1+1","b":-5,"c":"+1 555 0100","d":"\u003dA1,"}"#];
    assert_eq!(run(dir, &output, &rows).await.unwrap().formulas_guarded, 2);
    assert_eq!(read(dir, "a.csv"), "'=h,b,c,d\n'=1+1,-5,+1 555 0100,\"'=A1,\"\n");
    output.formulas = Formulas::Keep;
    assert_eq!(run(dir, &output, &rows).await.unwrap().formulas_guarded, 0);
    assert_eq!(read(dir, "a.csv"), "=h,b,c,d\n=1+1,-5,+1 555 0100,\"=A1,\"\n");
}

#[tokio::test]
async fn types_convert_values_or_fail_and_keep_the_old_file() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, mut output) = (dir.path(), file(dir.path(), "a.ndjson", WriteMode::Replace));
    output.types = vec![("n".into(), ColumnType::Integer)];
    run(dir, &output, &[r#"{"n":"12","m":"12"}"#]).await.unwrap();
    let error = run(dir, &output, &[r#"{"n":1.5}"#]).await.unwrap_err().to_string();
    assert!(error.contains("column `n`") && error.contains("`types`"), "{error}");
    assert_eq!(read(dir, "a.ndjson"), "{\"n\":12,\"m\":\"12\"}\n");
}

#[tokio::test]
async fn replacing_keeps_a_link_and_a_private_mode() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    disk::open(&dir.join("real"), 0o600).unwrap();
    symlink("real", dir.join("link")).unwrap();
    run(dir, &file(dir, "link", WriteMode::Replace), &["1"]).await.unwrap();
    assert_eq!(read(dir, "real"), "1\n");
    assert_eq!(fs::metadata(dir.join("real")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn rejects_exist_only_with_a_row() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), OutputSettings::rejects(dir.path().join("rejects")));
    run(dir, &output, &["1"]).await.unwrap();
    assert_eq!(fs::metadata(dir.join("rejects")).unwrap().permissions().mode() & 0o777, 0o600);
    run(dir, &output, &[]).await.unwrap();
    assert_eq!(names(dir), [""; 0]);
}

#[tokio::test]
async fn two_jobs_cannot_write_one_file() {
    let dir = tempfile::tempdir().unwrap();
    let output = file(dir.path(), "a.ndjson", WriteMode::Replace);
    let _first = Store::open(None, vec![output.clone()], false).unwrap();
    assert!(
        Store::open(None, vec![output], false).is_err_and(|error| error.to_string().contains("another run"))
    );
}

#[tokio::test]
async fn a_full_disk_is_named_and_no_checkpoint_passes_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = open(dir.path(), &OutputSettings::file("/dev/full"), false).unwrap();
    save(&mut store, "before").await.unwrap();
    store.write(0, block(&["1"]));
    let error = store.suspend(Some("after".into())).await.unwrap_err().to_string();
    assert!(error.contains("/dev/full") && error.contains("free some space"), "{error}");
    assert_eq!(state(dir.path()).checkpoint(), Some(&b"before"[..]));
}

#[tokio::test]
async fn a_feed_and_another_job_cannot_write_one_file() {
    let dir = tempfile::tempdir().unwrap();
    let output = file(dir.path(), "a.ndjson", WriteMode::Replace);
    let feed = OutputSettings { follow: true, write: WriteMode::Append, ..output.clone() };
    let earlier = Store::open(None, vec![output.clone()], false).unwrap();
    let _feed = Store::open(None, vec![feed], false).unwrap();
    let error = earlier.finish(Vec::new(), None).await.unwrap_err();
    assert!(error.to_string().contains("another run"), "{error}");
    assert!(Store::open(None, vec![output], false).is_err());
}

#[tokio::test]
async fn files_with_one_name_each_continue_from_their_own_mark() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let outputs = ["a/x.ndjson", "b/x.ndjson"].map(|name| file(dir, name, WriteMode::Replace));
    let mut store = Store::open(Some(state(dir)), outputs.to_vec(), false).unwrap();
    store.write(1, block(&["1"]));
    store.suspend(Some(Vec::new())).await.unwrap();
    let store = Store::open(Some(state(dir)), outputs.to_vec(), true).unwrap();
    store.finish(Vec::new(), None).await.unwrap();
    assert_eq!([read(dir, "a/x.ndjson"), read(dir, "b/x.ndjson")], ["", "1\n"]);
}

#[tokio::test]
async fn csv_in_another_dialect_is_not_appended_to() {
    for (before, why) in
        [(&b"a;b\n1,5;2\n"[..], "delimiter"), (b"caf\xe9\n1\n", "UTF-8"), (b"b\n\"1\n", "quoted cell")]
    {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        fs::write(dir.join("a.csv"), before).unwrap();
        let error = run(dir, &file(dir, "a.csv", WriteMode::Append), &[r#"{"a":1}"#]).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
        assert_eq!(fs::read(dir.join("a.csv")).unwrap(), before);
    }
}

#[tokio::test]
async fn half_a_surrogate_pair_is_kept_as_json_or_refused() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let row = r#"{"whole":"\ud83d\ude00","t":"a\ud83d"}"#;
    let files = ["a.csv", "a.parquet"].map(|name| file(dir, name, WriteMode::Replace));
    for mut output in files.into_iter().chain([table(dir, "t", WriteMode::Replace)]) {
        let error = run(dir, &output, &[row]).await.unwrap_err().to_string();
        assert!(error.contains("column `t`") && error.contains("`types`"), "{error}");
        let error = run(dir, &output, &[r#"{"\ud800":1,"\ud801":2}"#]).await.unwrap_err().to_string();
        assert!(error.contains(r"column `\ud800`"), "{error}");
        output.types = vec![("t".into(), ColumnType::Json)];
        run(dir, &output, &[row]).await.unwrap();
    }
    assert_eq!(read(dir, "a.csv"), "whole,t\n😀,\"\"\"a\\ud83d\"\"\"\n");
    assert_eq!(query(dir, "SELECT t FROM t"), [r#"'"a\ud83d"'"#]);
    assert_eq!(written("a.tsv", None, &[r#"["\ud83d"]"#]).await, "value\n\"[\"\"\\ud83d\"\"]\"\n");
    assert_eq!(written("a.ndjson", None, &[row]).await.trim_end(), row);
}

#[tokio::test]
async fn a_gzip_file_that_is_cut_short_or_padded_is_not_appended_to() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), file(dir.path(), "a.ndjson.gz", WriteMode::Append));
    run(dir, &output, &["1"]).await.unwrap();
    let whole = fs::read(dir.join("a.ndjson.gz")).unwrap();
    for (before, why) in
        [(whole[..whole.len() - 1].to_vec(), "breaks off"), ([&whole[..], &[0; 9]].concat(), "follow")]
    {
        fs::write(dir.join("a.ndjson.gz"), &before).unwrap();
        let error = run(dir, &output, &["2"]).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
        assert_eq!(fs::read(dir.join("a.ndjson.gz")).unwrap(), before);
    }
}

#[tokio::test]
async fn a_feed_fails_once_its_file_is_gone() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) =
        (dir.path(), OutputSettings { follow: true, ..file(dir.path(), "f.ndjson", WriteMode::Append) });
    let mut store = open(dir, &output, false).unwrap();
    fs::remove_file(dir.join("f.ndjson")).unwrap();
    store.write(0, block(&["1"]));
    let error = store.finish(Vec::new(), None).await.unwrap_err();
    assert!(error.to_string().contains("was removed"), "{error}");
}
