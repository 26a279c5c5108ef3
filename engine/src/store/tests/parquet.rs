//! Parquet files whose columns change after row groups are written.

use std::future::poll_fn;

use flumen_codecs::Limits;
use flumen_codecs::json::span;

use super::*;
use crate::store::ColumnType;
use crate::store::input::{InputSettings, Item, Reader};

/// Writes `rows` to a file, and reads that.
async fn read_back(rows: &[impl AsRef<str>], types: &[(&str, ColumnType)]) -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    let types = types.iter().map(|&(name, given)| (name.to_owned(), given)).collect();
    let output = OutputSettings { types, ..file(dir.path(), "a.parquet", WriteMode::Replace) };
    let mut store = Store::open(None, vec![output], false).unwrap();
    store.write(0, block(rows));
    store.finish(Vec::new(), None).await.unwrap();

    rows_in(dir.path()).await
}

async fn rows_in(dir: &Path) -> Vec<String> {
    let mut reader =
        Reader::open(&InputSettings::file(dir.join("a.parquet")), Limits::default(), None).unwrap();
    let mut rows = Vec::new();
    while let Some(item) = poll_fn(|cx| reader.poll_next(cx)).await {
        let Ok(Item::Rows(block)) = item else { panic!("{item:?}") };
        rows.extend(block.iter().map(|row| String::from_utf8(row.to_vec()).unwrap()));
    }
    rows
}

/// Writes several row groups of `early`, then `late`. Returns the first and the last row of the file.
async fn widened(early: &str, late: &str, types: &[(&str, ColumnType)]) -> [String; 2] {
    let mut rows = read_back(&[&[early; 3000][..], &[late]].concat(), types).await;
    assert_eq!(rows.len(), 3001);
    [rows.swap_remove(0), rows.swap_remove(0)]
}

#[tokio::test]
async fn every_column_declares_the_order_that_older_readers_know() {
    use ::parquet::basic::ColumnOrder;
    use ::parquet::file::metadata::ParquetMetaDataReader;

    let dir = tempfile::tempdir().unwrap();
    let mut store =
        Store::open(None, vec![file(dir.path(), "a.parquet", WriteMode::Replace)], false).unwrap();
    let row = r#"{"a":1.5,"b":"x","c":[2.5]}"#;
    store.write(0, block(&[row]));
    store.finish(Vec::new(), None).await.unwrap();
    let written = std::fs::File::open(dir.path().join("a.parquet")).unwrap();
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&written).unwrap();
    let orders = metadata.file_metadata().column_orders().unwrap();
    assert!(
        orders.len() == 3 && orders.iter().all(|order| matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_)))
    );
    assert_eq!(rows_in(dir.path()).await, [row]);
}

#[tokio::test]
async fn a_row_group_from_after_the_checkpoint_leaves_no_trace() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), file(dir.path(), "a.parquet", WriteMode::Replace));
    let mut store = open(dir, &output, false).unwrap();
    store.write(0, block(&[r#"{"v":"first"}"#]));
    save(&mut store, "first").await.unwrap();
    store.write(0, block(&[r#"{"v":"abandoned"}"#; 1000]));
    store.suspend(None).await.unwrap();

    let mut store = open(dir, &output, true).unwrap();
    store.write(0, block(&[r#"{"v":"second"}"#]));
    store.finish(Vec::new(), None).await.unwrap();
    assert_eq!(rows_in(dir).await, [r#"{"v":"first"}"#, r#"{"v":"second"}"#]);
}

#[tokio::test]
async fn early_values_survive_every_widening() {
    let cases = [
        ["null", "[1]", "null", "[1]"],
        ["1", "0.5", "1", "0.5"],
        ["9007199254740993", "0.5", "9007199254740993", "0.5"],
        ["0.25", "0.1000000000000000055", "0.25", "0.1000000000000000055"],
        ["1e300", "9007199254740993", r#""1e300""#, r#""9007199254740993""#],
        ["100000000000000000000.5", "1e400", r#""100000000000000000000.5""#, r#""1e400""#],
        ["1.10", r#""x""#, r#""1.10""#, r#""x""#],
        [
            "[18446744073709551615,-0.5,100,1.0]",
            "[true]",
            r#"["18446744073709551615","-0.5","100","1.0"]"#,
            r#"["true"]"#,
        ],
        ["-0", r#""x""#, r#""-0""#, r#""x""#],
        ["[1E3,0.000001,2.0]", "[true]", r#"["1E3","0.000001","2.0"]"#, r#"["true"]"#],
        ["true", "1", r#""true""#, r#""1""#],
        [r#""\"x""#, "[]", r#""\"x""#, "[]"],
        ["{}", r#"{"a":1}"#, r#"{"a":null}"#, r#"{"a":1}"#],
        ["[]", "[[2]]", "[]", "[[2]]"],
        [r#"[{"a":1},null]"#, r#"[{"b":2}]"#, r#"[{"a":1,"b":null},null]"#, r#"[{"a":null,"b":2}]"#],
        [r#"{"a":[1.5],"b":{}}"#, "2", r#"{"a":[1.5],"b":{}}"#, "2"],
    ];
    for case in cases {
        let [early, late, first, last] =
            case.map(|value| format!(r#"{{"before":1,"v":{value},"after":"x"}}"#));
        for (found, expected) in widened(&early, &late, &[]).await.iter().zip([first, last]) {
            assert!(span::equal(found.as_bytes(), expected.as_bytes()), "{found} is not {expected}");
        }
    }
}

#[tokio::test]
async fn a_column_that_turns_to_json_keeps_types_digits_and_nulls() {
    let steps = [
        r#"{"n":7,"l":[{},null],"z":null}"#,
        r#"{"n":1.10,"l":[{"k":[]},{"k":null}]}"#,
        r#"{"n":0.10000000000000000550}"#,
        r#"{"n":"7","l":[]}"#,
        r#"{"n":true,"l":[{"k":[1e2]}]}"#,
        "12",
    ];
    // Each change comes within a row group, or after several.
    for count in [30, 1000] {
        let rows: Vec<_> =
            steps.iter().flat_map(|value| vec![format!(r#"{{"v":{value}}}"#); count]).collect();
        assert_eq!(read_back(&rows, &[]).await, rows);
    }
}

#[tokio::test]
async fn spaces_order_and_repeated_names_do_not_matter() {
    let long = "k".repeat(40);
    let spellings = [
        format!(r#"{{"a":1,"{long}":[{{"b":"x"}},{{}}]}}"#),
        format!(r#"{{"a": 1, "{long}": [ {{ "b" : "x" }} , {{ }} ] }}"#),
        format!(r#"{{"{long}":[{{"\u0062":"x"}},{{"b":null}}],"a":1}}"#),
        format!(r#"{{"a":2,"{long}":[{{"b":"y","b":"x"}},{{}}],"a":1}}"#),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let rows: Vec<_> = (0..500).map(|row| spellings[random.usize(..=(row / 100).min(3))].as_str()).collect();
    let expected = format!(r#"{{"a":1,"{long}":[{{"b":"x"}},{{"b":null}}]}}"#);
    assert_eq!(read_back(&rows, &[]).await, vec![expected; 500]);
}

#[tokio::test]
async fn a_run_that_stops_at_every_checkpoint_writes_the_same_file() {
    let mut random = fastrand::Rng::with_seed(2);
    let row = |id: u32| {
        let late = if id > 700 { r#","o":{"late":1.50}"# } else { r#","o":{}"# };
        let wide = if id == 1234 { "\"x\"".to_owned() } else { random.u8(..9).to_string() };
        format!(r#"{{"id":{id},"n":[{wide},null],"t":"{}"{late}}}"#, random.u32(..1 + id / 3))
    };
    let rows: Vec<_> = (0..1500).map(row).collect();
    let mut files = Vec::new();
    for step in [rows.len(), 37] {
        let dir = tempfile::tempdir().unwrap();
        let (dir, output) = (dir.path(), file(dir.path(), "a.parquet", WriteMode::Replace));
        for rows in rows.chunks(step) {
            let mut store = open(dir, &output, true).unwrap();
            store.write(0, block(rows));
            store.suspend(Some(Vec::new())).await.unwrap();
        }
        open(dir, &output, true).unwrap().finish(Vec::new(), None).await.unwrap();
        assert_eq!(rows_in(dir).await.len(), rows.len());
        files.push(fs::read(dir.join("a.parquet")).unwrap());
    }
    assert!(files[0] == files[1]);
}

#[tokio::test]
async fn damaged_working_files_are_noticed() {
    for name in ["0.log", "0.pages"] {
        let dir = tempfile::tempdir().unwrap();
        let (dir, output) = (dir.path(), file(dir.path(), "a.parquet", WriteMode::Replace));
        let rows: Vec<_> = (0..1000).map(|id| id.to_string()).collect();
        let mut store = open(dir, &output, false).unwrap();
        store.write(0, block(&rows));
        store.suspend(Some(Vec::new())).await.unwrap();
        let work = dir.join("state.work");
        let path = work.join(&names(&work)[0]).join(name);
        let mut bytes = fs::read(&path).unwrap();
        bytes[20] ^= 1;
        fs::write(path, bytes).unwrap();
        let finished = async { open(dir, &output, true)?.finish(Vec::new(), None).await };
        assert!(finished.await.is_err_and(|error| error.to_string().contains("`--restart`")), "{name}");
    }
}

#[tokio::test]
async fn integers_survive_as_deltas_of_every_width() {
    let mut random = fastrand::Rng::with_seed(3);
    let row = |id: u32| format!(r#"{{"n":{}}}"#, random.i64(..) >> (63 - id / 150));
    let rows: Vec<_> = (0..64 * 150).map(row).collect();
    assert_eq!(read_back(&rows, &[]).await, rows);
}

#[tokio::test]
async fn a_late_column_is_null_before_it_appears() {
    let found = widened(r#"{"a":1}"#, r#"{"day":"2026-01-02"}"#, &[("day", ColumnType::Date)]).await;
    assert_eq!(found, [r#"{"a":1,"day":null}"#, r#"{"a":null,"day":"2026-01-02"}"#]);
}

#[tokio::test]
async fn values_survive_whether_their_dictionary_is_kept_or_given_up() {
    let mut random = fastrand::Rng::with_seed(1);
    let row = |id| {
        let (few, unique) = (random.u8(..3), random.u128(..));
        let list = vec![id % 7; random.usize(..4)];
        format!(r#"{{"id":{id},"few":"\n{few}","unique":"{unique}","list":{list:?}}}"#).replace(' ', "")
    };
    let rows: Vec<_> = (0..1000).map(row).collect();
    assert_eq!(read_back(&rows, &[]).await, rows);
}
