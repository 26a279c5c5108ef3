//! Bookmarks: when they move, and when they stay put.

use std::time::Duration;

use flumen_conformance::rows::{ENRICH, SEND, ids, job, lines, over_input, received, with_input};
use flumen_conformance::{Reply, Request, Sandbox, Server, json};

const SINCE: &str = "url = '/list'\nquery = { since = '{{ bookmark.at }}' }";
const BY_ID: &str = "bookmark = { at = { max = '$.id', start = 0 } }";

fn since(server: &Server) -> Vec<String> {
    server.requests().iter().filter_map(|request| request.query("since")).collect()
}

/// The next three rows, newest first.
fn news(request: &Request) -> Reply {
    let since = request.number("since").unwrap();
    Reply::ndjson([3, 2, 1].map(|step| json!({"id": since + step})))
}

#[test]
fn a_bookmark_moves_with_each_run_which_appends() {
    let (sandbox, server) = (Sandbox::new(), Server::start(news));
    let job = job(&server, &format!("[[step]]\n{SINCE}\n{BY_ID}\n[output]\npath = 'out.ndjson'"));
    for flags in [&[][..], &[], &["--restart"], &["--restart=all"]] {
        sandbox.job(&job).args(flags).run().assert_success();
    }
    assert_eq!(since(&server), ["0", "3", "6", "0"]);
    assert_eq!(ids(&sandbox.read("out.ndjson"))[..9], [3, 2, 1, 6, 5, 4, 9, 8, 7]);
}

#[test]
fn max_compares_by_value_keeps_digits_and_takes_no_id_for_a_time() {
    let cases = [
        ("[9, 10]", "10"),
        (r#"["9", null, "10"]"#, "10"),
        ("[5000000000]", "5000000000"),
        ("[1900000000000000001, 1900000000000000000]", "1900000000000000001"),
        (r#"["2020-01-01T12:00:00+05:00", "2020-01-01T08:00:00Z"]"#, "2020-01-01T08:00:00Z"),
        ("[]", "0"),
    ];
    for (body, expected) in cases {
        let (sandbox, server) = (Sandbox::new(), Server::start(move |_| Reply::json(body)));
        for _ in 0..2 {
            let step = format!("[[step]]\n{SINCE}\nbookmark = {{ at = {{ max = '$', start = '0' }} }}");
            sandbox.job(job(&server, &step)).run().assert_success();
        }
        assert_eq!(since(&server)[1], expected);
    }
}

#[test]
fn a_time_never_passes_the_start_of_the_run() {
    let (sandbox, server) = (Sandbox::new(), Server::start(|_| Reply::json(r#"["2999-01-01T00:00:00Z"]"#)));
    let step =
        "bookmark = { at = { max = '$', start = '2020-01-01' } }\nfields = { started = 'run.started' }";
    let run =
        || sandbox.job(job(&server, &format!("[[step]]\n{SINCE}\n{step}"))).run().assert_success().values();
    let first = run();
    run();
    assert_eq!(first[0]["started"], since(&server)[1]);
}

#[test]
fn per_keeps_one_for_each_value() {
    let server = Server::start(|request| Reply::json(json!([{"id": request.number("id").unwrap() * 10}])));
    let step = "url = '/'\nquery = { id = '{{ row.id }}', since = '{{ bookmark.at }}' }\nconcurrency = 1
        bookmark = { at = { max = '$.id', start = 0, per = '{{ row.id }}' } }";
    let sandbox = Sandbox::new();
    for rows in [lines([1, 2]), lines([3, 2]), lines([1])] {
        sandbox.write("in.ndjson", rows);
        sandbox.job(over_input(&server, step)).run().assert_success();
    }
    assert_eq!(since(&server), ["0", "0", "0", "20", "10"]);
}

#[test]
fn a_value_comes_from_the_last_response_and_a_rule_can_forget_it() {
    let server =
        Server::start(|request| match (request.query("since").as_deref(), request.query("cursor")) {
            (Some("last"), _) => Reply::empty(410),
            (_, None) => Reply::json(json!({"rows": [1], "next": "c", "delta": "early"})),
            (_, Some(_)) => Reply::json(json!({"rows": [2], "delta": "last"})),
        });
    let step = "records = '$.rows'\npaginate = { type = 'cursor', from = '$.next' }
        bookmark = { at = { value = '$.delta', start = 'all' } }\non = [{ status = 410, action = 'restart' }]";
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        sandbox.job(job(&server, &format!("[[step]]\n{SINCE}\n{step}"))).run().assert_rows([1, 2]);
    }
    assert_eq!(since(&server), ["all", "all", "last", "all", "all"]);
}

#[test]
fn a_bookmark_stays_put_after_a_gap() {
    let cases = [("skip", ""), ("reject", "--replay=job.rejects.ndjson"), ("fail", ""), ("limit", "")];
    for (policy, then) in cases {
        let server = Server::start(move |request| match request.number("id") {
            None => news(request),
            Some(2) if request.repeats == 0 && policy != "limit" => Reply::empty(404),
            Some(_) => Reply::json("{}"),
        });
        let ending = if policy == "limit" { "limit = 1".into() } else { format!("on_error = '{policy}'") };
        let job = over_input(&server, &format!("{SINCE}\n{BY_ID}\n[[step]]\n{ENRICH}\n{ending}"));
        let sandbox = with_input(0..1);
        sandbox.job(&job).run().assert_code((policy == "fail").into());
        if !then.is_empty() {
            sandbox.job(&job).args([then]).run().assert_rows([json!({"id": 2})]);
        }
        sandbox.job(&job).run().assert_success();
        assert_eq!(since(&server), ["0", "0"], "{policy}");
    }
}

/// A feed of the rows after `since`, up to 300, that then stays open.
fn feed() -> Server {
    Server::start(|request| match request.number("since") {
        None => Reply::empty(204),
        Some(since) => {
            let rows = (since + 1..=300).map(|id| lines([id])).chain(std::iter::repeat("\n".into()));
            Reply::stream("application/x-ndjson", rows).pause(Duration::from_millis(2))
        }
    })
}

const OPEN: &str = "[[step]]\nname = 'open'\nmode = 'capture'\nurl = '/open'";

fn following(server: &Server, rest: &str) -> String {
    job(
        server,
        &format!(
            "[state]\nevery = '10ms'\n{OPEN}\n[[step]]\n{SINCE}\n{BY_ID}\nstream = {{ follow = true }}\n{rest}"
        ),
    )
}

#[test]
fn a_feed_survives_kills_signals_and_restarts() {
    let (sandbox, server) = (Sandbox::new(), feed());
    let job = following(&server, "[output]\npath = 'out.ndjson'");
    let has = |id| sandbox.exists("out.ndjson") && sandbox.read("out.ndjson").contains(&lines([id]));
    let stops = [(50, "KILL", &[][..]), (100, "INT", &[]), (150, "KILL", &["--restart"]), (200, "KILL", &[])];
    for (id, signal, flags) in stops.into_iter().chain([(300, "TERM", &["--restart"][..])]) {
        let (before, running) = (since(&server).len(), sandbox.job(&job).args(flags).spawn());
        running.wait_until("the row came", || since(&server).len() > before && has(id));
        running.signal(signal);
        running.wait();
    }
    assert_eq!(sandbox.read("out.ndjson"), lines(1..=300));
    assert_ne!(since(&server)[2], "0");
}

#[test]
fn a_feed_does_not_pass_the_rows_that_a_later_limit_drops() {
    let (sandbox, server) = (Sandbox::new(), feed());
    for _ in 0..2 {
        sandbox.job(following(&server, &format!("[[step]]\n{SEND}\nlimit = 2"))).run().assert_success();
    }
    assert_eq!(received(&server), [1, 2, 1, 2]);
}

#[test]
fn feeds_that_share_a_limit_go_on_with_the_very_next_row() {
    // Each feed gives its next three rows at once, and stays open.
    let server = Server::start(|request| {
        let since = request.number("since").unwrap();
        let first = since.max(100 * request.number("feed").unwrap()) + 1;
        let rows = [lines(first..first + 3)].into_iter().chain(std::iter::repeat("\n".into()));
        Reply::stream("application/x-ndjson", rows).pause(Duration::from_millis(2))
    });
    let step = "url = '/list'
        query = { feed = '{{ row.id }}', since = '{{ bookmark.at }}' }
        bookmark.at = { max = '$.id', start = 0, per = '{{ row.id }}' }
        stream.follow = true
        limit = 4";
    let (sandbox, job) = (with_input(0..2), over_input(&server, step));
    let mut seen = Vec::new();
    for _ in 0..3 {
        let rows = sandbox.job(&job).run().assert_success().values();
        seen.extend(rows.iter().map(|row| row["id"].as_u64().unwrap()));
    }
    let (low, high): (Vec<u64>, Vec<u64>) = seen.iter().partition(|&&id| id < 100);
    assert_eq!(seen.len(), 12);
    assert_eq!(low, (1..).take(low.len()).collect::<Vec<u64>>());
    assert_eq!(high, (101..).take(high.len()).collect::<Vec<u64>>());
}

#[test]
fn a_broken_line_of_the_input_does_not_wait_for_a_feed_to_end() {
    let (sandbox, server) = (Sandbox::new(), feed());
    sandbox.write("feeds.ndjson", "{}\nbroken\n{}\n");
    let url = server.url("/list?since=0");
    let job = format!("input.path = 'feeds.ndjson'\n[[step]]\nurl = '{url}'\nstream.follow = true");
    sandbox.job(job).run().assert_code(1).assert_says("mend the line");
}

#[test]
fn a_bookmark_that_no_record_has_fails_before_rows_are_appended() {
    let (server, sandbox) = (Server::start(|_| Reply::json(json!([{ "u": 1 }]))), Sandbox::new());
    let job =
        format!("output.path = 'o.csv'\n[[step]]\nurl = '{}'\nbookmark.b.max = '$.updated'", server.url("/"));
    sandbox.job(&job).run().assert_code(1).assert_says("found no value at `$.updated`");
    assert!(!sandbox.exists("o.csv"));
}

#[test]
fn a_run_that_adds_rows_never_replaces_a_file_of_them() {
    for extension in ["json", "parquet"] {
        let (sandbox, server) = (Sandbox::new(), Server::start(news));
        let output = format!("[output]\npath = \"{{{{ run.started | date('%C') }}}}.{extension}\"");
        let job = job(&server, &format!("[[step]]\n{SINCE}\n{BY_ID}\n{output}"));
        let name = format!("20.{extension}");
        sandbox.job(&job).run().assert_success();
        let first = std::fs::read(sandbox.path(&name)).unwrap();
        sandbox.job(&job).run().assert_code(1).assert_says(&format!("{name} exists"));
        sandbox.job(&job).args(["-o", &name]).run().assert_code(1).assert_says("exists");
        assert_eq!(std::fs::read(sandbox.path(&name)).unwrap(), first);
        std::fs::remove_file(sandbox.path(&name)).unwrap();
        sandbox.job(&job).run().assert_success();
        assert_eq!(since(&server), ["0", "3"]);
    }
}

#[test]
fn every_spelling_of_a_file_has_the_same_state() {
    let (sandbox, server) = (with_input(0..1), Server::start(news));
    sandbox.write("sub/empty", "");
    let job = over_input(&server, &format!("{SINCE}\n{BY_ID}\n[output]\npath = 'o.csv'"));
    for flags in [
        &[][..],
        &["-o", "o.csv"],
        &["-o", "sub/../o.csv", "-i", "./in.ndjson"],
        &["-o", "p.csv"],
        &["-o", "sub/../p.csv"],
    ] {
        sandbox.job(&job).args(flags).run().assert_success();
    }
    assert_eq!(since(&server), ["0", "3", "6", "0", "3"]);
}

#[test]
fn a_range_goes_on_from_a_bookmark() {
    // The second window fails once, and so does the last capture.
    let server = Server::start(|request| match (request.path(), request.number("since"), request.repeats) {
        ("/done", _, 0) | (_, Some(10), 0) => Reply::empty(400),
        (_, since, _) => Reply::json(json!({"id": since})),
    });
    let sandbox = Sandbox::new();
    let job = job(
        &server,
        "[input]\nrange = { from = '{{ bookmark.at }}', to = '{{ var.last.body.id | default(0) }}', step = 10 }
        [[step]]\nname = 'last'\nmode = 'capture'\nurl = '/'\nquery = { since = 25 }
        [[step]]\nurl = '/list'\nquery = { since = '{{ row.start }}' }\nconcurrency = 1
        bookmark = { at = { value = 'row.end', start = 0 } }
        [[step]]\nname = 'done'\nmode = 'capture'\nurl = '/done'\n[output]\npath = 'out.ndjson'",
    );
    for code in [1, 1, 0, 0] {
        sandbox.job(&job).run().assert_code(code);
    }
    sandbox.job(job.replace("since = 25", "since = 40")).run().assert_success();
    assert_eq!(ids(&sandbox.read("out.ndjson")), [0, 10, 20, 25, 35]);
    let refused = sandbox.job(job.replace(", start = 0", "")).run();
    assert_eq!(refused.assert_code(2).stderr.matches("one value for the whole run").count(), 1);
}
