//! Retries, timeouts and pace. A wait is checked only for its least length, which no load can break.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flumen_conformance::requests::{job, ok};
use flumen_conformance::*;

const QUICK: &str = "retry = { delay = '1ms' }";

fn gap(server: &Server, first: usize, second: usize) -> Duration {
    let requests = server.requests();
    requests[second].arrived - requests[first].arrived
}

#[test]
fn a_slow_stream_outlives_the_read_timeout() {
    let lines = || (0..12).map(|n| format!("{n}\n"));
    let server = Server::start(move |_| {
        Reply::stream("application/x-ndjson", lines()).pause(Duration::from_millis(100))
    });
    Sandbox::new().job(job(&server.url(""), "timeout = { read = '800ms' }", 1, "")).run().assert_rows(0..12);
    assert_eq!(server.count(), 1);
}

#[test]
fn silence_times_out_and_is_retried() {
    let server = Server::start(|request| match request.index {
        0 => Reply::silence(),
        1 => ok().stall_after(0),
        _ => ok(),
    });
    let outcome = Sandbox::new().job(job(&server.url(""), "timeout = { read = '300ms' }", 1, QUICK)).run();
    outcome.assert_rows([1]);
    assert_eq!(outcome.summary()["retries"], server.count() - 1);
}

#[test]
fn retry_after_in_all_its_forms() {
    // With a backoff of an hour, only a run that heeds the header ends.
    for (value, delay, least) in [
        ("0.129", "1h", 129),
        ("Sun, 06 Nov 1994 08:49:38 GMT", "1h", 1000),
        ("Sun, 06 Nov 1994 08:00:00 GMT", "1h", 0),
        ("-5", "1h", 0),
        ("junk", "400ms", 300),
    ] {
        let server = Server::start(move |request| match request.index {
            0 => {
                Reply::empty(429).header("retry-after", value).header("date", "Sun, 06 Nov 1994 08:49:37 GMT")
            }
            _ => ok(),
        });
        let retry = format!("retry = {{ delay = '{delay}', max_delay = '1h', max_duration = '1d' }}");
        Sandbox::new().job(job(&server.url(""), &retry, 1, "")).run().assert_rows([1]);
        assert!(gap(&server, 0, 1) >= Duration::from_millis(least), "{value}");
    }
}

#[test]
fn one_refusal_holds_every_worker() {
    static ALL_SENT: Barrier = Barrier::new(4);
    static IS_PAUSED: AtomicBool = AtomicBool::new(false);
    let server = Server::start(|request| {
        if request.index < 4 {
            ALL_SENT.wait();
        }
        if request.index == 0 {
            return Reply::empty(429).header("retry-after", 1.5);
        }
        wait_until("the refusal is heeded", || IS_PAUSED.load(SeqCst));
        ok()
    });
    let sandbox = Sandbox::new();
    let running = sandbox.job(job(&server.url(""), "", 12, "concurrency = 4")).spawn();
    running.wait_until("it said that it waits", || running.stderr().contains("waiting"));
    IS_PAUSED.store(true, SeqCst);
    running.wait().assert_rows([1; 12]);
    assert!(gap(&server, 0, 4) >= Duration::from_millis(1500));
}

#[test]
fn githubs_403_is_retried_at_its_reset() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let reset = now() + 2;
    let server = Server::start(move |_| {
        if now() < reset {
            Reply::empty(403).header("x-ratelimit-remaining", 0).header("x-ratelimit-reset", reset)
        } else {
            ok()
        }
    });
    Sandbox::new()
        .job(job(&server.url(""), "retry = { times = 1, delay = '1ms' }", 1, ""))
        .run()
        .assert_rows([1]);
}

#[test]
fn a_spent_quota_on_a_success_pauses_the_origin() {
    let server = Server::start(|_| ok().header("ratelimit", "\"default\";r=0;t=1"));
    Sandbox::new()
        .job(job(&server.url(""), "", 2, ""))
        .run()
        .assert_rows([1, 1])
        .assert_says("rate limit is used up");
    assert!(gap(&server, 0, 1) >= Duration::from_secs(1));
}

#[test]
fn a_wait_of_more_than_a_day_fails_at_once() {
    let server = Server::start(|_| Reply::empty(429).header("retry-after", 7 * 86_400));
    Sandbox::new().job(job(&server.url(""), "", 1, "")).run().assert_code(1).assert_says("168 hours");
    assert_eq!(server.count(), 1);
}

#[test]
fn spent_retries_report_the_status_and_the_start_of_the_body() {
    let server = Server::start(|_| Reply::new("text/plain", "the database is resting").status(503));
    let outcome = Sandbox::new().job(job(&server.url(""), QUICK, 1, "")).run();
    outcome.assert_code(1).assert_says("503").assert_says("the database is resting");
    assert_eq!(server.count(), 5);
}

#[test]
fn a_dead_connection_resends_only_what_is_safe() {
    for (step, code, requests) in
        [("", 0, 3), ("mode = 'send'", 1, 2), ("mode = 'send'\nidempotency_key = true", 0, 3)]
    {
        let server = Server::start(|request| if request.index == 1 { Reply::hang_up() } else { ok() });
        Sandbox::new().job(job(&server.url(""), QUICK, 2, step)).run().assert_code(code);
        assert_eq!(server.count(), requests, "{step}");
    }
}

#[test]
fn a_post_is_retried_after_a_429_but_not_a_503() {
    for (status, code, requests) in [(429, 0, 2), (503, 1, 1)] {
        let server =
            Server::start(move |request| Reply::empty(if request.index == 0 { status } else { 204 }));
        Sandbox::new().job(job(&server.url(""), QUICK, 1, "mode = 'send'")).run().assert_code(code);
        assert_eq!(server.count(), requests);
    }
}

#[test]
fn a_post_that_was_never_sent_is_retried() {
    let outcome = Sandbox::new()
        .job(job(&format!("http://127.0.0.1:{}", free_port()), QUICK, 1, "mode = 'send'"))
        .run();
    assert_eq!(outcome.assert_code(1).summary()["retries"], 4);
}

#[test]
fn retries_count_towards_the_rate() {
    let server = Server::start(|request| if request.repeats < 2 { Reply::empty(500) } else { ok() });
    let outcome = Sandbox::new().job(job(&server.url(""), QUICK, 4, "rate = 20\nconcurrency = 4")).run();
    assert!(outcome.assert_rows([1; 4]).summary()["elapsed_ms"].as_u64().unwrap() >= 11 * 50);
}

#[test]
fn waiting_for_the_rate_uses_up_no_retry_time() {
    let server = Server::start(|request| if request.repeats < 3 { Reply::empty(500) } else { ok() });
    let step = "rate = 1.25\nretry = { delay = '1ms', max_duration = '1s' }";
    Sandbox::new().job(job(&server.url(""), "", 1, step)).run().assert_rows([1]);
}

#[test]
fn requests_that_time_out_together_lower_the_concurrency_once() {
    let server = Server::start(|_| Reply::silence());
    let step =
        "concurrency = 'auto'\ntimeout = { read = '500ms' }\nretry = { times = 1, backoff = 'constant' }";
    Sandbox::new().job(job(&server.url(""), "", 4, step)).run().assert_code(1);
    assert!(server.count() >= 4 + 3, "{}", server.count());
}

#[test]
fn a_post_that_never_left_is_not_said_to_be_in_doubt() {
    let job = job(&format!("http://127.0.0.1:{}", free_port()), "retry = { times = 0 }", 1, "mode = 'send'");
    Sandbox::new().job(job).run().assert_code(1).assert_says("cannot connect").assert_hides("may have acted");
}

#[test]
fn auto_concurrency_reaches_its_ceiling() {
    let server = Server::start(|_| ok().delay(Duration::from_millis(200)));
    Sandbox::new().job(job(&server.url(""), "", 60, "concurrency = 'auto'")).run().assert_rows([1; 60]);
    assert_eq!(server.peak_concurrency(), 16);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn nginx_limits_are_met_by_rate_or_by_backing_off() {
    let nginx = Peer::nginx(|port, _| {
        format!(
            "limit_req_zone $server_port zone=starts:1m rate=100r/s; limit_req_status 429;
            limit_conn_zone $server_port zone=busy:1m;
            server {{
                listen 127.0.0.1:{port};
                location /rate {{ limit_req zone=starts burst=20 nodelay; echo '[1]'; }}
                location /busy {{ limit_conn busy 5; echo_sleep 0.01; echo '[1]'; }}
            }}"
        )
    });
    let retries = |path, rows, step: &str| {
        let job = job(&nginx.url(path), "", rows, &format!("concurrency = 'auto'\n{step}"));
        Sandbox::new().job(job).run().assert_rows(vec![1; rows]).summary()["retries"].as_u64().unwrap()
    };
    assert_eq!(retries("/rate", 80, "rate = 80"), 0);
    assert!(retries("/rate", 150, "") > 0);
    assert!((1..60).contains(&retries("/busy", 400, "")));
}
