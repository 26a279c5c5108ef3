//! Failed rows: policies, rules, the file of rejects, and replays.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use flumen_conformance::rows::{
    ENRICH, SEND, assert_counts, id, ids, ids_in, job, lines, over_input, received, rejected, with_input,
};
use flumen_conformance::{Reply, Sandbox, Server, json};

const REJECTS: &str = "job.rejects.ndjson";

/// Refuses the rows whose ID is odd and at least the number that comes with it.
fn refusing_odd() -> (Server, Arc<AtomicUsize>) {
    let least = Arc::new(AtomicUsize::new(0));
    let seen = least.clone();
    let server =
        Server::start(move |request| match request.number("id").unwrap_or_else(|| ids_in(request)[0]) {
            id if id % 2 == 1 && id >= seen.load(SeqCst) && request.path() == "/" => Reply::empty(422),
            _ => Reply::json("{}"),
        });
    (server, least)
}

#[test]
fn policies_and_rules_decide_what_a_failed_row_gets() {
    type Fault = fn() -> Reply;
    let (gone, busy): (Fault, Fault) = (|| Reply::empty(404), || Reply::empty(503));
    let (refused, cut): (Fault, Fault) = (|| Reply::json(r#"{"r":{},"ok":false}"#), Reply::hang_up);
    // What row 1 of 3 always gets, the settings, how often it is asked for, and the count that it ends in.
    let cases: [(Fault, &str, usize, &str); 15] = [
        (gone, "", 1, "failed"),
        (gone, "on_error = 'skip'", 1, "skipped"),
        (gone, "on_error = 'continue'", 1, "continued"),
        (busy, "on_error = 'reject'", 3, "rejected"),
        (busy, "on = [{ status = '5..', action = 'skip' }]", 1, "skipped"),
        (busy, "on_error = 'skip'\non = [{ status = 503, action = 'fail' }]", 1, "failed"),
        (gone, "on = [{ status = [404, 410], retry = true, action = 'reject' }]", 3, "rejected"),
        (gone, "on_error = 'continue'\non = [{ status = 404, retry = true }]", 3, "continued"),
        (gone, "on = [{ status = 404, action = 'skip' }, { status = '4..', action = 'fail' }]", 1, "skipped"),
        (gone, "on = [{ status = 404, when = 'row.id = 2', action = 'skip' }]", 1, "failed"),
        (gone, "on = [{ status = 404, action = 'accept' }]", 1, "accepted"),
        (refused, "on = [{ when = '$.ok = false', action = 'reject' }]", 1, "rejected"),
        (cut, "on = [{ error = 'transport', action = 'skip' }]", 1, "skipped"),
        (|| Reply::json("{oops"), "on = [{ error = 'parse', action = 'continue' }]", 1, "continued"),
        (|| Reply::json("{}"), "on = [{ error = 'no_match', action = 'reject' }]", 1, "rejected"),
    ];
    for (fault, settings, attempts, fate) in cases {
        let server = Server::start(move |request| match request.number("id") {
            Some(1) => fault(),
            _ => Reply::json(r#"{"r":{}}"#).then_close().header("connection", "close"),
        });
        let step = format!("{ENRICH}\nrecords = '$.r'\nconcurrency = 1\nretry = {{ times = 2 }}\n{settings}");
        let outcome = with_input(0..3).job(over_input(&server, &step)).run();
        let expected: &[usize] = match fate {
            "failed" => &[0],
            "skipped" | "rejected" => &[0, 2],
            _ => &[0, 1, 2],
        };
        assert_eq!(ids(outcome.assert_code((fate == "failed").into()).text()), expected, "{settings}");
        assert_eq!(
            server.targets().iter().filter(|target| *target == "/?id=1").count(),
            attempts,
            "{settings}"
        );
        for count in ["skipped", "rejected", "continued"] {
            assert_eq!(outcome.summary()[count], u64::from(count == fate), "{settings}");
        }
    }
}

#[test]
fn a_template_error_has_its_own_rule() {
    let (sandbox, (server, _)) = (Sandbox::new(), refusing_odd());
    sandbox.write("in.ndjson", "{}\n{\"id\":0}\n");
    let step = format!("{ENRICH}\non = [{{ error = 'template', action = 'skip' }}]");
    sandbox.job(over_input(&server, &step)).run().assert_rows([json!({"id": 0})]);
}

#[test]
fn a_reject_is_private_verbatim_and_without_credentials() {
    let server = Server::start(|request| match request.path() {
        "/list" => Reply::json(format!(r#"[{{"n": 1.10,"link":"{}"}}]"#, request.target)),
        _ if request.repeats == 0 => Reply::new("text/plain", format!("no {}", request.target)).status(400),
        _ => Reply::json("{}"),
    });
    let rest = "auth = { type = 'api_key', query = 'k', value = '{{ env.KEY }}' }\n[[step]]\nurl = '/list'
        [[step]]\nname = 'look'\nmode = 'enrich'\nurl = '/'\non_error = 'reject'";
    let (sandbox, job) = (Sandbox::new(), job(&server, rest));
    sandbox.job(&job).env("KEY", "hunter2-hunter2").run().assert_success().assert_hides("hunter2");
    let line = sandbox.read(REJECTS);
    assert!(line.starts_with(r#"{"step":"look","row":{"n": 1.10,"link":"/list?k="#), "{line}");
    assert!(line.ends_with("\"status\":400}\n") && !line.contains("hunter2"), "{line}");
    assert_eq!(sandbox.path(REJECTS).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let replay = sandbox.job(&job).env("KEY", "hunter2-hunter2").args(["--replay", REJECTS]).run();
    assert_eq!(replay.assert_success().values()[0]["link"], "/list?k=hunter2-hunter2");
}

#[test]
fn a_replay_starts_at_the_failed_step_appends_and_keeps_what_fails_again() {
    let (sandbox, (server, least)) = (with_input(0..6), refusing_odd());
    let first = ENRICH.replace("'/'", "'/first'");
    let job = over_input(
        &server,
        &format!("{first}\n[[step]]\n{ENRICH}\non_error = 'reject'\n[output]\npath = 'out.ndjson'"),
    );
    sandbox.job(&job).run().assert_success();
    least.store(4, SeqCst);
    sandbox.job(&job).args(["--replay", REJECTS, "--limit", "1"]).run().assert_code(2).assert_says("lost");
    let outcome = sandbox.job(&job).args(["--replay", REJECTS]).run();
    assert_counts(
        outcome.assert_success(),
        json!({"rows_in": 3, "rows_out": 2, "rejected": 1, "requests": 3}),
    );
    assert_eq!(
        (ids(&sandbox.read("out.ndjson")), rejected(&sandbox, REJECTS)),
        (vec![0, 2, 4, 1, 3], vec![5])
    );
    least.store(9, SeqCst);
    sandbox.job(&job).args(["--replay", REJECTS]).run().assert_success();
    assert!(ids(&sandbox.read("out.ndjson")) == [0, 2, 4, 1, 3, 5] && !sandbox.exists(REJECTS));
    sandbox.job(&job).args(["--replay", "in.ndjson"]).run().assert_code(1).assert_says("file of rejects");
}

#[test]
fn the_rejects_of_a_send_outlive_later_runs_and_replays_of_other_files() {
    let (sandbox, (server, _)) = (Sandbox::new(), refusing_odd());
    let job = over_input(&server, &format!("{SEND}\non_error = 'reject'"));
    for rows in [0..2, 2..4, 4..5] {
        sandbox.write("in.ndjson", lines(rows));
        sandbox.job(&job).run().assert_success();
    }
    sandbox.write("other.ndjson", r#"{"step":"step 1","row":{"id":7}}"#);
    sandbox.job(&job).args(["--replay", "other.ndjson"]).run().assert_success();
    sandbox.job(over_input(&server, SEND)).run().assert_success();
    assert_eq!(rejected(&sandbox, REJECTS), [1, 3, 7]);
}

#[test]
fn a_run_that_replaces_its_output_replaces_its_rejects() {
    let (sandbox, (server, least)) = (with_input(0..4), refusing_odd());
    let job = over_input(&server, &format!("{ENRICH}\non_error = 'reject'\n[output]\npath = 'out.ndjson'"));
    for (refused_from, expected) in [(0, &[1, 3][..]), (2, &[3])] {
        least.store(refused_from, SeqCst);
        sandbox.job(&job).run().assert_success();
        assert_eq!(rejected(&sandbox, REJECTS), expected);
    }
}

#[test]
fn too_many_rejects_stop_the_run_until_the_most_is_raised() {
    let (sandbox, (server, _)) = (with_input(0..8), refusing_odd());
    let job = |max| over_input(&server, &format!("{SEND}\non_error = 'reject'\n[rejects]\nmax = {max}"));
    for _ in 0..2 {
        let outcome = sandbox.job(job(1)).run();
        let summary = outcome.assert_code(1).assert_says("rejects.max").summary();
        assert_eq!(rejected(&sandbox, summary["rejects_path"].as_str().unwrap()), [1, 3]);
        assert_eq!(received(&server), [0, 1, 2, 3]);
    }
    sandbox.write("next.ndjson", lines([9]));
    sandbox.job(job(4)).args(["--input", "next.ndjson"]).run().assert_code(1).assert_says("another run");
    assert_counts(sandbox.job(job(4)).run().assert_success(), json!({"sent": 4, "rejected": 4}));
    assert!(received(&server).into_iter().eq(0..8) && rejected(&sandbox, REJECTS) == [1, 3, 5, 7]);
}

#[test]
fn a_failed_send_goes_on_once_it_may_reject() {
    let (sandbox, (server, _)) = (with_input(0..3), refusing_odd());
    sandbox.job(over_input(&server, SEND)).run().assert_code(1);
    sandbox.job(over_input(&server, &format!("{SEND}\non_error = 'reject'"))).run().assert_success();
    assert_eq!((received(&server), rejected(&sandbox, REJECTS)), (vec![0, 1, 1, 2], vec![1]));
}

#[test]
fn a_replayed_line_of_the_input_must_fit_its_types() {
    let (sandbox, (server, _)) = (Sandbox::new(), refusing_odd());
    sandbox.write("in.csv", "id,name\n0,a\nten,b\n5\n");
    let rest = format!(
        "[input]\npath = 'in.csv'\ntypes = {{ id = 'integer' }}\n[[step]]\n{SEND}\non_error = 'reject'"
    );
    let job = job(&server, &rest);
    sandbox.job(&job).run().assert_success();
    assert_counts(
        sandbox.job(&job).args(["--replay", REJECTS]).run().assert_success(),
        json!({"rejected": 2}),
    );
    sandbox.write(REJECTS, sandbox.read(REJECTS).replace("ten", "10"));
    assert_counts(
        sandbox.job(&job).args(["--replay", REJECTS]).run().assert_success(),
        json!({"rejected": 1}),
    );
    assert_eq!(received(&server), [0, 10]);
}

#[test]
fn a_request_that_fails_after_its_first_rows_fails_the_run() {
    let server = Server::start(|request| match request.query("cursor") {
        None => Reply::json(r#"{"rows":[1],"next":"c"}"#),
        Some(_) => Reply::empty(404),
    });
    let step =
        "url = '/'\nrecords = '$.rows'\npaginate = { type = 'cursor', from = '$.next' }\non_error = 'skip'";
    with_input(0..1).job(over_input(&server, step)).run().assert_code(1).assert_says("already left");
}

#[test]
fn the_printed_replay_adds_to_an_output_that_cannot_be_appended_to() {
    for (output, flags) in
        [("path = 'o.json'", &[][..]), ("write = 'replace'\npath = 'p.csv'", &["-o", "o.json"])]
    {
        let server = Server::start(|request| match (request.number("id"), request.repeats) {
            (Some(1), 0) => Reply::empty(404),
            _ => Reply::json("{}"),
        });
        let sandbox = with_input(0..2);
        let job = over_input(&server, &format!("{ENRICH}\non_error = 'reject'\n[output]\n{output}"));
        let outcome = sandbox.job(&job).args(flags).run();
        let (_, command) = outcome.assert_success().stderr.split_once("mended: flumen ").unwrap();
        sandbox.flumen(command.split_whitespace()).run().assert_success();
        let rows = |name| serde_json::from_str::<serde_json::Value>(&sandbox.read(name)).unwrap();
        assert_eq!([rows("o.json"), rows("o-replay1.json")], [json!([{"id": 0}]), json!([{"id": 1}])]);
    }
}

#[test]
fn a_replay_writes_beside_a_steps_output_that_cannot_be_appended_to() {
    let (sandbox, (server, least)) = (with_input(0..2), refusing_odd());
    let job = over_input(&server, &format!("{ENRICH}\non_error = 'reject'\noutput.path = 'own.json'"));
    sandbox.job(&job).run().assert_success();
    least.store(9, SeqCst);
    let outcome = sandbox.job(&job).args(["--replay", REJECTS]).run();
    let (_, path) = outcome.assert_success().stderr.split_once("replayed rows go to ").unwrap();
    let rows = |name| serde_json::from_str::<Vec<serde_json::Value>>(&sandbox.read(name)).unwrap();
    let written = ["own.json", path.lines().next().unwrap()].map(rows);
    assert_eq!(written.map(|rows| rows.iter().map(id).collect::<Vec<_>>()), [[0], [1]]);
}

#[test]
fn a_row_that_goes_on_holds_no_secret_of_its_error() {
    let server = Server::start(|_| {
        let reply = Reply::json(r#"{"got":"open-sesame","key":7}"#).status(400);
        reply.header("x-echo", "é open-sesame").header("set-cookie", "id=from-server")
    });
    let line = Server::start(|_| Reply::new("application/x-ndjson", "oops\n"));
    let fields = "fields = { body = 'http.body', headers = 'http.headers', error = 'http.error' }";
    let run = |server: &Server| {
        let step =
            format!("url = '{}/{{{{ env.WORD }}}}'\non_error = 'continue'\n{fields}", server.url("/v1"));
        let outcome = Sandbox::new().job(format!("[[step]]\n{step}")).env("WORD", "open-sesame").run();
        let row = outcome.assert_success().values().remove(0);
        assert!(!["sesame", "from-server"].iter().any(|secret| row.to_string().contains(secret)), "{row}");
        row
    };
    assert_eq!(run(&server)["body"], json!({"got": "***", "key": 7}));
    assert!(run(&line)["error"].as_str().unwrap().contains("/v1/***"));
}
