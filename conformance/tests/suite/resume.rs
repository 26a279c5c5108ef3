//! A run that stopped, and the next one.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flumen_conformance::rows::{
    ENRICH, SEND, assert_counts, ids, ids_in, job, lines, over_input, received, with_input,
};
use flumen_conformance::{Reply, Request, Sandbox, Server, json};

const PAGED: &str =
    "[[step]]\nurl = '/list'\nrecords = '$.rows'\npaginate = { type = 'cursor', from = '$.next' }";
const LOGIN: &str =
    "auth = { type = 'bearer', token = '{{ var.login.body.jwt }}' }\n[input]\npath = 'in.ndjson'
    [[step]]\nname = 'login'\nmode = 'capture'\nurl = '/login'\nauth = false";
const TO_FILE: &str = "[output]\npath = 'out.ndjson'";
const STATE: &str = "[state]\npath = 'state'\nevery = '10ms'";

/// Five pages of two rows.
fn page(request: &Request) -> Reply {
    let page = request.number("cursor").unwrap_or(0);
    Reply::json(
        json!({"rows": [{"id": page * 2}, {"id": page * 2 + 1}], "next": (page < 4).then_some(page + 1)}),
    )
}

/// Answers by `script`, but the first request for which `fails` holds by `fault`.
fn failing_once(
    fails: impl Fn(&Request) -> bool + Send + Sync + 'static,
    fault: fn() -> Reply,
    script: fn(&Request) -> Reply,
) -> Server {
    let has_failed = AtomicBool::new(false);
    Server::start(
        move |request| {
            if fails(request) && !has_failed.swap(true, SeqCst) { fault() } else { script(request) }
        },
    )
}

fn conflict() -> Reply {
    Reply::empty(409)
}

fn accept(_: &Request) -> Reply {
    Reply::json("{}")
}

fn failing_at_third_page() -> Server {
    failing_once(|request| request.number("cursor") == Some(2), conflict, page)
}

#[test]
fn a_run_continues_at_its_page_and_the_old_file_stays_until_then() {
    let (sandbox, server) = (Sandbox::new(), failing_at_third_page());
    let job = job(&server, &format!("{PAGED}\n{TO_FILE}\n{STATE}"));
    sandbox.write("out.ndjson", "old\n");
    assert_counts(sandbox.job(&job).run().assert_code(1), json!({"outcome": "failed", "resumable": true}));
    assert_eq!(sandbox.read("out.ndjson"), "old\n");
    assert_eq!(sandbox.path("state").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let outcome = sandbox.job(&job).run();
    assert_counts(outcome.assert_success(), json!({"resumed": true, "rows_out": 10, "requests": 3}));
    assert_eq!(outcome.summary()["steps"][0]["stopped"], "no next page");
    assert!(sandbox.read("out.ndjson") == lines(0..10) && !sandbox.exists("state"));
}

#[test]
fn a_job_that_only_prints_starts_over() {
    let (sandbox, server) = (Sandbox::new(), failing_at_third_page());
    sandbox.job(job(&server, PAGED)).run().assert_code(1);
    sandbox.job(job(&server, PAGED)).run().assert_rows(lines(0..10).lines());
}

#[test]
fn a_table_beside_standard_output_still_gets_each_row_once() {
    let (sandbox, server) = (Sandbox::new(), failing_at_third_page());
    let table = "database = 'sqlite:rows.db', table = 't'";
    for code in [1, 0] {
        sandbox.job(job(&server, &format!("{PAGED}\noutput = {{ {table} }}"))).run().assert_code(code);
    }
    sandbox.job(format!("input = {{ {table} }}")).run().assert_rows(lines(0..10).lines());
}

#[test]
fn a_download_continues_at_its_byte() {
    let server = Server::start(|request| {
        let body = lines(0..50_000);
        let start = request.header("range").map(|range| range[6..range.len() - 1].parse::<usize>().unwrap());
        let reply = Reply::new("application/x-ndjson", &body[start.unwrap_or(0)..]).header("etag", "\"1\"");
        match start {
            None => reply.header("accept-ranges", "bytes").chunked().cut_after(300_000),
            Some(start) => reply
                .status(206)
                .header("content-range", format!("bytes {start}-{}/{}", body.len() - 1, body.len())),
        }
    });
    let sandbox = Sandbox::new();
    for code in [1, 0] {
        sandbox
            .job(job(&server, &format!("[[step]]\nurl = '/'\nretry.times = 0\n{TO_FILE}")))
            .run()
            .assert_code(code);
    }
    assert!(sandbox.read("out.ndjson") == lines(0..50_000) && server.requests()[1].header("range").is_some());
}

#[test]
fn a_chain_continues_with_its_captures_and_its_start() {
    let script = |request: &Request| if request.path() == "/list" { page(request) } else { accept(request) };
    let server = failing_once(|request| request.number("id") == Some(5), conflict, script);
    let rest = format!(
        "[[step]]\nname = 'open'\nmode = 'capture'\nurl = '/open'\n{PAGED}\n[[step]]\n{ENRICH}\nconcurrency = 1
        fields = {{ at = 'run.started', open = 'var.open.status' }}\n{TO_FILE}"
    );
    let sandbox = Sandbox::new();
    sandbox.job(job(&server, &rest)).run().assert_code(1);
    std::thread::sleep(Duration::from_secs(1));
    sandbox.job(job(&server, &rest)).run().assert_success();
    let out = sandbox.read("out.ndjson");
    let first = out.lines().next().unwrap();
    assert!(out.lines().eq((0..10).map(|id| first.replacen('0', &id.to_string(), 1))), "{out}");
    let asked = |start: &str| server.targets().iter().filter(|target| target.starts_with(start)).count();
    assert_eq!((asked("/open"), asked("/?id=")), (1, 11));
}

#[test]
fn a_changed_job_starts_over_only_if_that_repeats_nothing() {
    for (write, code) in [("replace", 0), ("append", 1)] {
        let (sandbox, server) = (Sandbox::new(), failing_at_third_page());
        let job = |more| job(&server, &format!("{PAGED}\n{more}\n{TO_FILE}\nwrite = '{write}'"));
        sandbox.job(job("")).run().assert_code(1);
        let outcome = sandbox.job(job("where = 'id > 0'")).run();
        outcome.assert_code(code).assert_says("the job has changed");
        if code == 1 {
            outcome.assert_says("--restart");
            sandbox.job(job("where = 'id > 0'")).args(["--restart"]).run().assert_success();
        }
        assert_eq!(sandbox.read("out.ndjson"), lines(1..10));
    }
}

#[test]
fn a_position_that_the_server_refuses_starts_a_read_over() {
    let server = Server::start(|request| match request.index {
        2 => conflict(),
        3 => Reply::empty(410),
        _ => page(request),
    });
    let (sandbox, job) = (Sandbox::new(), job(&server, &format!("{PAGED}\n{TO_FILE}")));
    sandbox.job(&job).run().assert_code(1);
    sandbox.job(&job).run().assert_success().assert_says("starting over");
    assert_eq!(sandbox.read("out.ndjson"), lines(0..10));
}

#[test]
fn a_send_goes_on_after_a_mended_line_but_not_after_a_changed_row() {
    for path in ["in.ndjson", "-"] {
        let (sandbox, server) = (Sandbox::new(), Server::start(accept));
        let job =
            job(&server, &format!("[input]\npath = '{path}'\n[[step]]\n{SEND}\nbatch = {{ size = 2 }}"));
        let run = |text: String| {
            sandbox.write(path, &text);
            sandbox.job(&job).stdin(text).run()
        };
        for _ in 0..2 {
            run(lines(0..3) + "{id:3}\n" + &lines([4])).assert_code(1).assert_says("line 4");
        }
        run(lines(1..6)).assert_code(1).assert_says("has changed").assert_says("--restart");
        assert_counts(
            run(lines(0..6).replace('\n', "\r\n")).assert_success(),
            json!({"rows_in": 6, "sent": 6}),
        );
        assert!(received(&server).into_iter().eq(0..6));
    }
}

#[test]
fn rows_sent_since_the_checkpoint_do_not_stand_for_those_of_another_input() {
    let (sandbox, server) =
        (with_input(0..6), failing_once(|request| request.index == 3, Reply::silence, accept));
    let job = over_input(&server, SEND);
    let running = sandbox.job(&job).spawn();
    running.wait_until("a request hung", || server.count() == 4);
    running.kill();
    sandbox.write("in.ndjson", lines(10..16));
    sandbox.job(&job).run().assert_code(1).assert_says("has changed");
    sandbox.write("in.ndjson", lines(0..6));
    sandbox.job(&job).run().assert_success();
    assert_eq!(received(&server), [0, 1, 2, 3, 3, 4, 5]);
}

#[test]
fn a_limit_that_has_dropped_rows_cannot_be_lifted() {
    let (sandbox, server) = (with_input(0..9), failing_once(|request| request.index == 2, conflict, accept));
    let job = over_input(&server, SEND);
    sandbox.job(&job).args(["--limit", "4"]).run().assert_code(1);
    sandbox.job(&job).run().assert_code(1).assert_says("reached its limit of 4 rows");
    sandbox.job(&job).args(["--limit", "4"]).run().assert_success();
    assert_eq!(received(&server), [0, 1, 2, 2, 3]);
}

#[test]
fn a_failed_last_capture_is_all_that_runs_again_and_only_for_the_same_input() {
    for path in ["in.ndjson", "-"] {
        let (sandbox, server) =
            (Sandbox::new(), failing_once(|request| request.path() == "/done", conflict, accept));
        let steps = format!("[[step]]\n{SEND}\n[[step]]\nname = 'done'\nmode = 'capture'\nurl = '/done'");
        let job = job(&server, &format!("[input]\npath = '{path}'\n{steps}"));
        for (rows, code) in [(0..2, 1), (0..3, 1), (5..7, 1), (0..2, 0)] {
            sandbox.write(path, lines(rows.clone()));
            sandbox.job(&job).stdin(lines(rows)).run().assert_code(code);
        }
        assert_eq!(server.targets(), ["/", "/", "/done", "/done"]);
    }
}

#[test]
fn a_send_whose_login_has_expired_logs_in_again_and_goes_on() {
    // It stops with a 401, or for another reason and meets the 401 only when it continues.
    for status in [401, 409] {
        let logins = AtomicUsize::new(0);
        let server = Server::start(move |request| match request.header("authorization") {
            None => Reply::json(json!({"jwt": format!("session-{}", logins.fetch_add(1, SeqCst))})),
            Some("Bearer session-0") if ids_in(request)[0] >= 2 => {
                Reply::empty(if request.repeats == 0 { status } else { 401 })
            }
            Some(_) => accept(request),
        });
        let rest = format!("{LOGIN}\n[[step]]\n{SEND}");
        let sandbox = with_input(0..4);
        sandbox.job(job(&server, &rest)).run().assert_code(1);
        assert_counts(sandbox.job(job(&server, &rest)).run().assert_success(), json!({"sent": 4}));
        assert!(received(&server).into_iter().filter(|&id| id != 2).eq([0, 1, 3]));
    }
}

#[test]
fn a_last_capture_that_outlives_the_login_gets_a_new_one() {
    let login = |_: &Request| Reply::json(json!({"jwt": "session-0"}));
    let server = failing_once(|request| request.path() == "/done", || Reply::empty(401), login);
    let rest = format!("{LOGIN}\n[[step]]\n{SEND}\n[[step]]\nname = 'done'\nmode = 'capture'\nurl = '/done'");
    let sandbox = with_input(0..1);
    for code in [1, 0] {
        sandbox.job(job(&server, &rest)).run().assert_code(code);
    }
    assert_eq!(server.targets(), ["/login", "/", "/done", "/login", "/done"]);
}

#[test]
fn a_signal_finishes_what_is_in_flight() {
    for signal in ["INT", "TERM"] {
        let server = Server::start(|request| accept(request).delay(Duration::from_millis(40)));
        let (sandbox, job) = (with_input(0..60), over_input(&server, &format!("{SEND}\nconcurrency = 4")));
        let running = sandbox.job(&job).spawn();
        running.wait_until("rows were in flight", || server.count() > 4);
        running.signal(signal);
        let expected = || json!({"outcome": "interrupted", "resumable": true, "sent": server.count()});
        assert_counts(running.wait().assert_code(130), expected());
        sandbox.job(&job).run().assert_success();
        let mut sent = received(&server);
        sent.sort();
        assert!(sent.into_iter().eq(0..60));
    }
}

#[test]
fn a_second_run_is_refused_and_a_second_signal_stops_at_once() {
    let (sandbox, server) =
        (with_input(0..3), failing_once(|request| request.index == 1, Reply::silence, accept));
    let job = over_input(&server, SEND);
    let running = sandbox.job(&job).time_limit(Duration::from_secs(30)).spawn();
    running.wait_until("a request hung", || server.count() == 2);
    sandbox.flumen(["run", "job.toml"]).run().assert_code(1).assert_says("another run");
    running.signal("INT");
    // Signals that come together count as one.
    running.wait_until("it had stopped", || {
        running.signal("TERM");
        running.has_ended()
    });
    running.wait().assert_code(130);
    sandbox.job(&job).run().assert_success();
    assert_eq!(received(&server), [0, 1, 1, 2]);
}

#[test]
fn a_damaged_state_is_kept_and_named() {
    let (sandbox, server) = (Sandbox::new(), failing_at_third_page());
    let job = job(&server, &format!("{PAGED}\n{TO_FILE}\n{STATE}"));
    sandbox.job(&job).run().assert_code(1);
    let state = std::fs::read(sandbox.path("state")).unwrap();
    sandbox.write("state", &state[..state.len() / 2]);
    sandbox.job(&job).run().assert_code(1).assert_says("damaged").assert_says("--restart=all");
    assert_eq!((server.count(), sandbox.read("out.ndjson.partial")), (3, lines(0..4)));
    sandbox.job(&job).args(["--restart=all"]).run().assert_success();
    assert_eq!(sandbox.read("out.ndjson"), lines(0..10));
}

#[test]
fn a_disk_that_takes_no_more_loses_no_receipt_and_repeats_no_row() {
    let server =
        Server::start(|request| Reply::json(json!({"id": ids_in(request)[0], "pad": "x".repeat(2000)})));
    let job = over_input(&server, &format!("{SEND}\nfields = {{ '*' = '$' }}\n{TO_FILE}\n{STATE}"));
    let sandbox = with_input(0..400);
    sandbox.write("job.toml", &job);
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 512; exec \"$0\" run job.toml"]).arg(Sandbox::binary());
    let output = limited.env_clear().current_dir(sandbox.dir()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("File too large"), "{said}");
    sandbox.job(&job).run().assert_success();
    assert!(ids(&sandbox.read("out.ndjson")).into_iter().eq(0..400));
    // The row whose acknowledgement met the limit was in flight.
    assert!(server.count() <= 401, "{} requests", server.count());
}
