//! Unfinished runs as earlier builds left them on disk. The fixtures are never regenerated: users have such files.

use std::path::Path;
use std::process::Command;

use flumen_conformance::rows::{assert_counts, lines, received};
use flumen_conformance::*;

/// A sandbox with the job and the files of one fixture.
fn left_by(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(name);
    output_of(Command::new("cp").arg("-R").arg(fixture.join(".")).arg(sandbox.dir()));
    sandbox
}

/// Runs the fixture's job, whose host exists only behind `proxy`.
fn run(sandbox: &Sandbox, proxy: &Server) -> Outcome {
    sandbox.job(sandbox.read("job.toml")).env("HTTP_PROXY", proxy.url("")).run()
}

/// Completes a listing that stopped before its second and last page, which has `row`.
fn completed(name: &str, row: &'static str) -> Sandbox {
    let (sandbox, proxy) =
        (left_by(name), Server::start(move |_| Reply::json(format!(r#"{{"rows":[{row}]}}"#))));
    assert_counts(run(&sandbox, &proxy).assert_success(), json!({"resumed": true, "requests": 1}));
    assert_eq!(proxy.requests()[0].number("cursor"), Some(1));
    sandbox
}

#[test]
fn a_listing_continues_with_its_bookmark() {
    let proxy = Server::start(|request| {
        let page = request.number("cursor").unwrap_or(0);
        Reply::json(json!({"rows": numbered(page * 2..page * 2 + 2), "next": (page < 4).then_some(page + 1)}))
    });
    let sandbox = left_by("pages");
    assert_counts(
        run(&sandbox, &proxy).assert_success(),
        json!({"resumed": true, "requests": 3, "rows_out": 10}),
    );
    assert_eq!(sandbox.read("out.ndjson"), lines(0..10));
    run(&sandbox, &proxy).assert_success();
    let since: Vec<_> = proxy.requests().iter().map(|request| request.number("since").unwrap()).collect();
    assert_eq!(since, [3, 3, 3, 9, 9, 9, 9, 9]);
}

#[test]
fn a_csv_file_continues_and_widens() {
    assert_eq!(completed("csv", r#"{"id":2,"g":3}"#).read("out.csv"), "id,f,g\n0,,\n1,'=1,\n2,,3\n");
}

#[test]
fn a_table_gets_the_rows_that_waited_for_it() {
    completed("table", r#"{"id":2}"#)
        .job("input = { database = 'sqlite:out.db', table = 't' }")
        .run()
        .assert_rows([r#"{"id":0,"f":null}"#, r#"{"id":1,"f":"=1"}"#, r#"{"id":2,"f":null}"#]);
}

/// The last row turns `price` to text, which takes the stored pages and the notes of how each number was spelt.
#[test]
fn a_parquet_file_continues_and_widens() {
    const LAST: &str = r#"{"id":2278,"n":"y","price":"free","tags":[],"pad":""}"#;
    let row = |id: usize| {
        let n = if id < 2200 { (id % 7).to_string() } else { "x".into() };
        format!(
            r#"{{"id":{id},"n":"{n}","price":"1.10","tags":[{{"a":{}}}],"pad":"{}"}}"#,
            id % 3,
            "p".repeat(4000)
        )
    };
    let outcome = completed("parquet", LAST).job("input.path = 'out.parquet'").run();
    outcome.assert_rows((0..2278).map(row).chain([LAST.to_owned()]));
}

#[test]
fn a_parquet_file_of_another_layout_starts_over() {
    let (sandbox, proxy) =
        (left_by("parquet-unnumbered"), Server::start(|_| Reply::json(r#"{"rows":[{"id":7}]}"#)));
    run(&sandbox, &proxy).assert_success().assert_says("another version").assert_says("starting over");
    assert_eq!(proxy.requests()[0].number("cursor"), None);
    sandbox.job("input.path = 'out.parquet'").run().assert_rows(numbered([7]));
}

#[test]
fn a_feed_continues_and_knows_its_last_event() {
    let proxy = Server::start(|_| {
        Reply::new("text/event-stream", "id: 1\ndata: {\"id\":1}\n\nid: 2\ndata: {\"id\":2}\n\n")
    });
    let sandbox = left_by("feed");
    run(&sandbox, &proxy).assert_success();
    assert_eq!(proxy.requests()[0].header("last-event-id"), Some("1"));
    assert_eq!(sandbox.read("out.ndjson"), lines(0..3));
}

#[test]
fn a_send_continues_after_its_journal_with_the_same_key() {
    let proxy = Server::start(|_| Reply::json("{}"));
    assert_counts(run(&left_by("send"), &proxy).assert_success(), json!({"resumed": true, "sent": 4}));
    assert_eq!(received(&proxy), [2, 3]);
    assert_eq!(proxy.requests()[0].header("idempotency-key"), Some("b7fe6f0deb516e8a91e33950f0ba8807"));
}
