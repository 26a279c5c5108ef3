//! Runs that stop anywhere, and continue.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::pin::pin;
use std::task::Poll;

use super::*;
use crate::store::output::Output;
use crate::store::state::Header;

const ROWS: usize = 240;
const TEXTS: [&str; 9] = [
    "r.ndjson",
    "r.json.gz",
    "r.csv.zst",
    "a.ndjson",
    "a.ndjson.zst",
    "a.csv",
    "a.tsv.gz",
    "f.ndjson",
    "f.csv.gz",
];

/// Columns appear late, and types widen.
fn row(n: usize) -> String {
    let amount = if n < 100 { n.to_string() } else { format!("{n}.5") };
    let late = if n > 150 { format!(r#","late{}":{{"k":[{n}]}}"#, n / 70) } else { String::new() };
    format!(r#"{{"id":{},"amount":{amount},"note":"line\n\"{n}\", and so on"{late}}}"#, n % 200)
}

fn outputs(dir: &Path) -> Vec<OutputSettings> {
    let text = |name: &str| {
        let write = if name.starts_with('r') { WriteMode::Replace } else { WriteMode::Append };
        OutputSettings { follow: name.starts_with('f'), ..file(dir, name, write) }
    };
    let tables = [("r", WriteMode::Replace), ("a", WriteMode::Append), ("m", WriteMode::Merge)];
    let tables = tables.map(|(name, write)| table(dir, name, write));
    TEXTS.into_iter().chain(["r.parquet"]).map(text).chain(tables).collect()
}

fn contents(dir: &Path) -> (Vec<String>, Vec<u8>, Vec<Vec<String>>, Vec<String>) {
    let tables = ["r", "a", "m"].map(|name| query(dir, &format!("SELECT * FROM {name}")));
    (
        TEXTS.map(|name| read(dir, name)).into(),
        fs::read(dir.join("r.parquet")).unwrap(),
        tables.into(),
        names(dir),
    )
}

/// Gives every output one row from an earlier run.
async fn prepare(dir: &Path) {
    let mut store = Store::open(Some(state(dir)), outputs(dir), false).unwrap();
    (0..outputs(dir).len())
        .for_each(|index| store.write(index, block(&[r#"{"id":7,"amount":0,"note":"old"}"#])));
    store.finish(Vec::new(), None).await.unwrap();
}

/// Continues the run in `dir`. True if it completed before the `crash` chosen by `random`.
async fn attempt(dir: &Path, random: &mut fastrand::Rng, crash: bool) -> bool {
    let state = state(dir);
    let mut next = match state.checkpoint().map(|bytes| str::from_utf8(bytes).unwrap()) {
        Some("done") => return true,
        saved => saved.map_or(0, |count| count.parse().unwrap()),
    };
    let mut store = Store::open(Some(state), outputs(dir), true).unwrap();
    save(&mut store, &next.to_string()).await.unwrap();
    while next < ROWS {
        let rows: Vec<_> = (next..ROWS.min(next + random.usize(1..40))).map(row).collect();
        next += rows.len();
        (0..outputs(dir).len()).for_each(|index| store.write(index, block(&rows)));
        match random.u8(..6) {
            0 if crash => {
                store.idle();
                std::thread::sleep(Duration::from_millis(random.u64(..6)));
                return false;
            }
            1 => store.checkpoint(next.to_string().into()),
            2 => save(&mut store, &next.to_string()).await.unwrap(),
            _ => {}
        }
    }
    let mut finish = pin!(store.finish(ROWS.to_string().into(), Some("done".into())));
    let mut polls = if crash { random.usize(1..8) } else { usize::MAX };
    let reports = std::future::poll_fn(|cx| match finish.as_mut().poll(cx) {
        Poll::Pending if polls == 1 => Poll::Ready(None),
        polled => {
            polls -= 1;
            polled.map(Some)
        }
    });
    reports
        .await
        .inspect(|reports| assert!(reports.as_ref().unwrap().iter().all(|report| report.rows == ROWS as u64)))
        .is_some()
}

#[tokio::test]
async fn every_output_ends_as_if_undisturbed() {
    let mut expected = None;
    for seed in 0..8 {
        let dir = tempfile::tempdir().unwrap();
        prepare(dir.path()).await;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut crashes = if seed == 0 { 0 } else { 8 };
        while !attempt(dir.path(), &mut random, crashes > 0).await {
            crashes -= 1;
        }
        // What a crash after the last checkpoint leaves behind goes with the next run.
        Store::open(Some(state(dir.path())), outputs(dir.path()), true).unwrap().suspend(None).await.unwrap();
        let found = contents(dir.path());
        assert_eq!(found.0[3].lines().count(), ROWS + 1);
        assert_eq!(found.2.iter().map(Vec::len).collect::<Vec<_>>(), [ROWS, ROWS + 1, 200]);
        assert_eq!(&found, expected.get_or_insert_with(|| found.clone()), "seed {seed}");
    }
}

/// Does by hand what `finish` does, up to the point where every output is published and the state is not.
fn publish_and_crash(dir: &Path, all: &[OutputSettings]) {
    let state = state(dir);
    let mut outputs = Output::open_all(all, &state.work(), &[], false).unwrap();
    let mut marks = Vec::new();
    for output in &mut outputs {
        output.write(&block(&(0..ROWS).map(row).collect::<Vec<_>>())).unwrap();
        output.sink.seal().unwrap();
        marks.push(output.prepare().unwrap().0);
    }
    state.save(&Header { number: 1, outputs: marks.clone() }, b"").unwrap();
    for (output, mark) in outputs.iter_mut().zip(marks) {
        output.sink.commit(&mark.sink).and_then(|()| output.sink.publish()).unwrap();
    }
}

#[tokio::test]
async fn publishing_twice_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    prepare(dir).await;
    publish_and_crash(dir, &outputs(dir));
    let once = contents(dir);
    // This append was cut short.
    fs::write(dir.join("a.ndjson"), &once.0[3][..1000]).unwrap();
    Store::open(Some(state(dir)), outputs(dir), true).unwrap().finish(Vec::new(), None).await.unwrap();
    let twice = contents(dir);
    assert_eq!((once.0, once.1, once.2), (twice.0, twice.1, twice.2));
    assert!(twice.3.iter().all(|name| !name.contains("partial") && !name.contains("state")), "{:?}", twice.3);
}

#[tokio::test]
async fn an_abandoned_run_leaves_no_row_in_an_appended_file() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), file(dir.path(), "a.ndjson", WriteMode::Append));
    run(dir, &output, &["1"]).await.unwrap();
    let mut store = open(dir, &output, false).unwrap();
    store.write(0, block(&["2"]));
    store.suspend(Some(Vec::new())).await.unwrap();
    publish_and_crash(dir, std::slice::from_ref(&output));
    run(dir, &output, &["3"]).await.unwrap();
    assert_eq!(read(dir, "a.ndjson"), "1\n3\n");
}

#[tokio::test]
async fn an_abandoned_run_leaves_no_row_in_a_file_that_it_created_or_widened() {
    let (old, new) = (r#"{"id":"old\n"}"#, r#"{"id":"new"}"#);
    let widened = "id,amount,note,late2,late3\n\"old\n\",,,,\nnew,,,,\n";
    let cases: [(_, &[_], _); 4] = [
        ("a.ndjson", &[], "{\"id\":\"new\"}\n"),
        ("a.csv", &[], "id\nnew\n"),
        ("a.csv", &[old], widened),
        ("a.csv.gz", &[old], widened),
    ];
    for (name, before, expected) in cases {
        let dir = tempfile::tempdir().unwrap();
        let (dir, output) = (dir.path(), file(dir.path(), name, WriteMode::Append));
        if !before.is_empty() {
            run(dir, &output, before).await.unwrap();
        }
        publish_and_crash(dir, std::slice::from_ref(&output));
        // This start ends before its first checkpoint, so the next one finds the same plan.
        drop(open(dir, &output, false).unwrap());
        run(dir, &output, &[new]).await.unwrap();
        assert_eq!((read(dir, name), names(dir)), (expected.to_owned(), vec![name.to_owned()]));
    }
}

#[tokio::test]
async fn a_feed_keeps_its_checkpointed_rows_when_it_starts_over() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) =
        (dir.path(), OutputSettings { follow: true, ..file(dir.path(), "f.csv", WriteMode::Append) });
    let mut store = open(dir, &output, false).unwrap();
    store.write(0, block(&[r#"{"a":1}"#]));
    save(&mut store, "").await.unwrap();
    store.write(0, block(&[r#"{"a":2,"b":3}"#]));
    store.suspend(None).await.unwrap();
    assert_eq!(read(dir, "f.csv"), "a,b\n1,\n2,3\n");
    run(dir, &output, &[r#"{"b":4}"#]).await.unwrap();
    assert_eq!(read(dir, "f.csv"), "a,b\n1,\n,4\n");
}

#[tokio::test]
async fn a_feed_that_stopped_in_good_order_keeps_what_others_added() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) =
        (dir.path(), OutputSettings { follow: true, ..file(dir.path(), "f.ndjson", WriteMode::Append) });
    let mut store = open(dir, &output, false).unwrap();
    store.write(0, block(&["1"]));
    store.suspend(Some(Vec::new())).await.unwrap();
    fs::write(dir.join("f.ndjson"), "1\n2").unwrap();
    let mut store = open(dir, &output, true).unwrap();
    store.write(0, block(&["3"]));
    store.suspend(Some(Vec::new())).await.unwrap();
    assert_eq!(read(dir, "f.ndjson"), "1\n2\n3\n");
}

#[tokio::test]
async fn a_feeds_table_gets_its_checkpointed_rows_when_it_starts_over() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) =
        (dir.path(), OutputSettings { follow: true, ..table(dir.path(), "t", WriteMode::Append) });
    query(dir, "CREATE TABLE t (value CHECK (value > 1))");
    let mut store = open(dir, &output, false).unwrap();
    store.write(0, block(&["1"]));
    store.suspend(Some(Vec::new())).await.unwrap_err();
    query(dir, "DROP TABLE t");
    assert_eq!(run(dir, &output, &["2"]).await.unwrap().rows, 1);
    assert_eq!(query(dir, "SELECT * FROM t"), ["1", "2"]);
}

#[tokio::test]
async fn rows_that_have_gone_make_the_checkpoint_stale() {
    for name in ["r.ndjson", "r.parquet", "table"] {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        let output = if name == "table" {
            table(dir, "t", WriteMode::Append)
        } else {
            file(dir, name, WriteMode::Replace)
        };
        let mut store = open(dir, &output, false).unwrap();
        store.write(0, block(&["1"]));
        store.suspend(Some(Vec::new())).await.unwrap();
        _ = fs::write(dir.join("r.ndjson.partial"), "2\n");
        _ = fs::remove_dir_all(dir.join("state.work"));
        _ = fs::remove_file(dir.join("db"));
        assert!(open(dir, &output, true).is_err_and(|error| error.is_stale()), "{name}");
    }
}

#[tokio::test]
async fn the_journal_holds_what_the_checkpoint_does_not() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), OutputSettings::file("/dev/null"));
    let mut store = open(dir, &output, false).unwrap();
    store.journal(b"covered").unwrap();
    save(&mut store, "first").await.unwrap();
    store.journal(b"one").unwrap();
    drop(store);
    let torn = dir.join("state.work").join(&names(&dir.join("state.work"))[0]);
    disk::open(&torn, 0).unwrap().write_all(&[9, 0, 0]).unwrap();

    let mut store = open(dir, &output, true).unwrap();
    store.journal(b"two").unwrap();
    drop(store);
    let found = state(dir);
    assert_eq!(
        (found.checkpoint(), found.journal()),
        (Some(&b"first"[..]), &[b"one".to_vec(), b"two".to_vec()][..])
    );
    for private in [found.path(), &torn] {
        assert_eq!(fs::metadata(private).unwrap().permissions().mode() & 0o777, 0o600);
    }

    Store::open(Some(found), vec![output], true)
        .unwrap()
        .finish(Vec::new(), Some("kept".into()))
        .await
        .unwrap();
    assert_eq!(names(dir), ["state"]);
    let found = state(dir);
    assert_eq!((found.checkpoint(), found.journal().len()), (Some(&b"kept"[..]), 0));
}

#[tokio::test]
async fn what_others_append_before_a_run_is_published_stays() {
    // The rows are to be added to the file, to become the file, and to widen it.
    for (name, before) in [("a.ndjson", "1\n"), ("a.ndjson", ""), ("a.csv", "a\n1\n")] {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        fs::write(dir.join(name), before).unwrap();
        query(dir, "CREATE TABLE t (n CHECK (n IS NULL))");
        let outputs = vec![file(dir, name, WriteMode::Append), table(dir, "t", WriteMode::Replace)];
        let mut store = Store::open(Some(state(dir)), outputs.clone(), false).unwrap();
        (0..2).for_each(|output| store.write(output, block(&[r#"{"n":100}"#])));
        store.finish(Vec::new(), None).await.unwrap_err();

        query(dir, "DROP TABLE t");
        let theirs = format!("{before}2\n");
        fs::write(dir.join(name), &theirs).unwrap();
        let resumed =
            async { Store::open(Some(state(dir)), outputs.clone(), true)?.finish(Vec::new(), None).await };
        assert!(resumed.await.is_err_and(|error| error.is_stale()), "{name} {before:?}");
        run(dir, &outputs[0], &[]).await.unwrap();
        assert_eq!(read(dir, name), theirs);
    }
}

#[tokio::test]
async fn a_lone_output_is_replaced_with_no_checkpoint() {
    for name in ["r.csv", "r.ndjson.zst", "r.parquet", "db"] {
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [plain, dir] = dirs.each_ref().map(tempfile::TempDir::path);
        let output = |dir| match name {
            "db" => table(dir, "t", WriteMode::Replace),
            _ => file(dir, name, WriteMode::Replace),
        };
        let rows: Vec<_> = (0..ROWS).map(row).collect();
        // No checkpoint can be saved while a directory has its draft's name.
        fs::create_dir(dir.join("state.new")).unwrap();
        for place in [plain, dir] {
            let mut store = open(place, &output(place), false).unwrap();
            if place == plain {
                save(&mut store, "").await.unwrap();
            }
            store.write(0, block(&rows));
            assert_eq!(store.finish(Vec::new(), None).await.unwrap()[0].rows, ROWS as u64);
        }
        assert!(fs::read(dir.join(name)).unwrap() == fs::read(plain.join(name)).unwrap(), "{name}");
        assert_eq!(names(dir), [name, "state.new"]);
    }
}

#[tokio::test]
async fn a_lone_output_that_is_refused_gets_its_checkpoint() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, output) = (dir.path(), table(dir.path(), "t", WriteMode::Replace));
    query(dir, "CREATE TABLE t (value CHECK (value > 1))");
    let mut store = open(dir, &output, false).unwrap();
    store.write(0, block(&["1", "2"]));
    let error = store.finish("finishing".into(), None).await.unwrap_err();
    assert!(error.to_string().contains("CHECK"), "{error}");
    assert_eq!(state(dir).checkpoint(), Some(&b"finishing"[..]));
    query(dir, "DROP TABLE t");
    open(dir, &output, true).unwrap().finish(Vec::new(), None).await.unwrap();
    assert_eq!(query(dir, "SELECT * FROM t"), ["1", "2"]);
}
