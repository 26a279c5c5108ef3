//! Event streams and followed feeds: their fields, their end, and reconnecting with no record lost or repeated.

use std::iter;
use std::time::Duration;

use flumen_conformance::*;

const SSE: &str = "text/event-stream";
const FOLLOW: &str = "stream = { follow = true, until = '$ = 99' }";

/// An event for each of `ids`, whose data is its ID.
fn events(ids: impl IntoIterator<Item = usize>) -> String {
    ids.into_iter().map(|id| format!("id: {id}\ndata: {id}\n\n")).collect()
}

/// Gives each connection its body, and breaks off after all but the last.
fn connections(kind: &'static str, bodies: Vec<String>) -> Server {
    Server::start(move |request| match bodies.get(request.index) {
        Some(body) if request.index + 1 == bodies.len() => Reply::new(kind, body.clone()),
        Some(body) => Reply::new(kind, body.clone()).chunked().cut_after(body.len()),
        None => Reply::empty(400),
    })
}

#[test]
fn events_have_names_ids_and_data() {
    let body = "event: add\nid: 7\ndata: {\"a\":1}\n\nevent: ping\ndata: 2\n\ndata: two\ndata: lines\n\n";
    let server = Server::start(move |_| Reply::new(SSE, body));
    fetch(&server, "").assert_rows([r#"{"a":1}"#, r#""2""#, r#""two\nlines""#]);
    fetch(&server, "stream.data = 'text'\nlimit = 1").assert_rows([r#""{\"a\":1}""#]);
    fetch(&server, "stream.data = 'json'\non_error = 'skip'").assert_rows([r#"{"a":1}"#, "2"]);
    let step = r#"where = "event.name != 'ping'"
        fields = { name = 'event.name', id = 'event.id', data = 'event.data' }"#;
    fetch(&server, step).assert_rows([
        r#"{"name":"add","id":"7","data":{"a":1}}"#,
        r#"{"name":"message","id":"7","data":"two\nlines"}"#,
    ]);
}

#[test]
fn until_ends_a_stream_that_stays_open() {
    let done = r#"until = "$ = '[DONE]'""#;
    let cases: [(&str, &str, &str, &[&str]); 6] = [
        (SSE, "data: [1]\n\ndata: [DONE]\n\ndata: [2]\n\n", r#"until = "event.data = '[DONE]'""#, &["[1]"]),
        (SSE, "data: 1\n\ndata: [DONE]\n\n", r#"data = 'json', until = "event.data = '[DONE]'""#, &["1"]),
        (SSE, "event: end\ndata: {}\n\ndata: [2]\n\n", r#"until = "event.name = 'end'""#, &["{}"]),
        ("application/x-ndjson", "1\n{\"done\":true}\n2\n", "until = 'done'", &["1", r#"{"done":true}"#]),
        ("application/x-ndjson", "1\n[DONE]\n", done, &["1"]),
        ("application/x-ndjson", "1\n\"[DONE]\"\n", done, &["1", r#""[DONE]""#]),
    ];
    for (kind, body, stream, rows) in cases {
        let server = Server::start(move |_| Reply::stream(kind, [body]).stall_after(body.len()));
        let outcome = fetch(&server, &format!("stream = {{ {stream} }}"));
        assert_eq!(outcome.assert_rows(rows).summary()["steps"][0]["stopped"], "end marker");
    }
}

#[test]
fn half_an_event_is_never_emitted() {
    let server = Server::start(|_| Reply::new(SSE, "data: [1]\n\ndata: [2]\n"));
    fetch(&server, "").assert_rows(["[1]"]).assert_says("in the middle of an event");
    let outcome = fetch(&server, r#"stream.until = "event.data = '[DONE]'""#);
    assert_eq!(outcome.assert_code(1).assert_says("stream.until").rows(), ["[1]"]);
}

#[test]
fn a_broken_stream_gives_each_event_once_wherever_the_server_goes_on() {
    // After the last ID, with it, a little before it, and from the start.
    for start in [41, 40, 35, 1] {
        for step in ["stream.data = 'json'", "stream = { data = 'json', follow = true, until = '$ = 50' }"] {
            let server = connections(SSE, vec![events(1..=40) + "id: 41\ndata: 4", events(start..=50)]);
            fetch(&server, &format!("headers.Last-Event-ID = '0'\n{step}")).assert_rows(1..=50);
            let sent = server.requests().into_iter().flat_map(|request| request.headers);
            assert!(sent.filter(|(name, _)| name == "last-event-id").map(|(_, id)| id).eq(["0", "40"]));
        }
    }
}

#[test]
fn a_greeting_does_not_hide_that_the_server_goes_back() {
    let step = "stream.data = 'json'\nwhere = '$ > 0'";
    for starts in [[41, 46], [40, 45], [35, 38], [1, 1]] {
        for greetings in [[0, 0, 0], [0, -1, -2]] {
            let spans = [1..=40, starts[0]..=45, starts[1]..=50];
            let bodies = iter::zip(greetings, spans).map(|(n, ids)| format!("data: {n}\n\n{}", events(ids)));
            fetch(&connections(SSE, bodies.collect()), step).assert_rows(1..=50);
        }
    }
    let far = vec![format!("data: 0\n\n{}", events(1..=5000)), format!("data: -1\n\n{}", events(1..=5001))];
    fetch(&connections(SSE, far), step).assert_code(1).assert_says("now sends other data");
}

#[test]
fn after_a_greeting_only_the_event_that_names_the_last_id_is_a_repeat() {
    let greeted = |rest: &str| format!("data: 0\n\n{rest}");
    let cases: [(Vec<String>, &[u8]); 8] = [
        (vec![greeted(&events([2, 99]))], &[0, 99]),
        (vec![greeted(&events([2])), greeted(&events([2, 99]))], &[0, 99]),
        (vec![greeted("data: 2\n\n") + &events([99])], &[0, 2, 99]),
        (vec![greeted("id: 2\ndata: 7\n\n") + &events([2, 99])], &[0, 7, 2, 99]),
        (vec![greeted("id: 3 \n\ndata: 3\n\n") + &events([99])], &[0, 3, 99]),
        (vec![greeted(&events([2])) + &greeted(&events([99]))], &[0, 0, 99]),
        (vec![greeted("id: 2\ndata: 0\n\n") + &events([99])], &[0, 0, 99]),
        (
            vec![format!("id:\ndata: 0\n\n{}", events([3])), format!("id:\ndata: 0\n\n{}", events([99]))],
            &[0, 3, 0, 99],
        ),
    ];
    for (reconnects, rows) in cases {
        for follow in [false, true] {
            let server = connections(SSE, iter::once(events(1..=2)).chain(reconnects.clone()).collect());
            fetch(&server, &format!("stream = {{ data = 'json', follow = {follow}, until = '$ = 99' }}"))
                .assert_rows([1, 2].iter().chain(rows));
        }
    }
}

#[test]
fn a_stream_that_starts_over_with_other_data_fails() {
    for bodies in [
        [events(1..=3), "id: 1\ndata: 7\n\n".to_owned() + &events(2..=4)],
        [events(1..=3), events([1]) + "id: 2\ndata: 7\n\n"],
        ["data: 1\n\n".into(), "data: 7\n\ndata: 2\n\n".into()],
    ] {
        fetch(&connections(SSE, bodies.into()), "").assert_code(1).assert_says("now sends other data");
    }
}

#[test]
fn a_reconnect_waits_as_long_as_the_server_asks() {
    for step in ["", FOLLOW] {
        let server = connections(SSE, vec!["retry: 300\n".to_owned() + &events([1]), events([99])]);
        fetch(&server, step).assert_rows([r#""1""#, r#""99""#]);
        let requests = server.requests();
        assert!(requests[1].arrived - requests[0].arrived >= Duration::from_millis(300));
    }
}

#[test]
fn follow_reconnects_after_clean_ends_and_errors_until_a_204() {
    let server = Server::start(|request| match (request.index, request.header("last-event-id")) {
        (0, None) => Reply::new(SSE, events([1]) + "id: 2\n\n"),
        (1, Some("2")) => Reply::empty(503),
        (2, Some("2")) => Reply::new(SSE, events([3])),
        (3, Some("3")) => Reply::empty(204),
        _ => Reply::empty(400),
    });
    let outcome = fetch(&server, "stream = { follow = true, data = 'json' }");
    assert_eq!(outcome.assert_rows([1, 3]).summary()["steps"][0]["stopped"], "feed closed");
}

#[test]
fn follow_renders_the_request_again_and_drops_what_an_inclusive_bookmark_repeats() {
    let record = |id, at| json!({"id": id, "at": at});
    let all = [record(1, 1), record(2, 5), record(3, 5), record(4, 6), record(5, 7)];
    let served = all.clone();
    let server = Server::start(move |request| match request.number("since").unwrap() {
        0 => Reply::ndjson(&served[..3]),
        5 => {
            let records = served[1..4].iter().cloned().chain([json!({"error": "busy"})]);
            let lines: Vec<_> = records.map(|record| format!("{record}\n")).collect();
            Reply::stream("application/x-ndjson", lines).pause(Duration::from_millis(5))
        }
        6 => Reply::ndjson(&served[3..]),
        _ => Reply::empty(400),
    });
    let step = "query.since = '{{ bookmark.at }}'
        bookmark.at = { max = '$.at', start = 0 }
        stream = { follow = true, until = 'id = 5' }
        on = [{ when = '$.error IS NOT NULL', retry = true }]";
    fetch(&server, step).assert_rows(all);
}

#[test]
fn a_quiet_feed_shows_its_record_at_once() {
    for (kind, body, step) in [
        (SSE, "data: {}\n\n", ""),
        ("application/x-ndjson", "{\"a\":1}\n", "where = 'a = 1'\nfields.b = 'a'"),
        ("text/plain", "a line\n", "stream.follow = true"),
    ] {
        let server = Server::start(move |_| Reply::stream(kind, [body]).stall_after(body.len()));
        let sandbox = Sandbox::new();
        let running = sandbox.job(fetch_job(&server, step)).spawn();
        running.wait_for_rows(1);
        running.signal("INT");
        assert_eq!(running.wait().assert_code(130).rows().len(), 1);
    }
}

#[test]
fn a_limit_ends_an_endless_feed() {
    let server = Server::start(|_| Reply::stream(SSE, iter::repeat_n(events(1..=10), 100_000)));
    fetch(&server, "stream = { follow = true, data = 'json' }\nlimit = 3").assert_rows(1..=3);
}

#[test]
fn rules_judge_each_record() {
    let server = Server::start(|_| Reply::new("application/x-ndjson", "1\n{\"error\":\"no\"}\noops\n2\n"));
    let rules =
        "on = [{ when = '$.error IS NOT NULL', action = 'skip' }, { error = 'parse', action = 'reject' }]";
    let summary = fetch(&server, rules).assert_rows([1, 2]).summary();
    assert_eq!([&summary["skipped"], &summary["rejected"]], [1, 1]);
    let outcome = fetch(&server, "on = [{ when = '$.error IS NOT NULL', action = 'fail' }]");
    assert_eq!(outcome.assert_code(1).assert_says(r#"{"error":"no"}"#).rows(), ["1"]);
}

#[test]
#[cfg_attr(not(suites), ignore = "needs the public suites")]
fn another_content_type_is_read_as_events_only_if_the_step_expects_them() {
    let cases = std::fs::read(suites().join("wpt-eventsource/cases.json")).unwrap();
    let mut cases: Vec<Value> = serde_json::from_slice(&cases).unwrap();
    cases.retain(|case| case["fails_connection"] == true);
    assert_eq!(cases.len(), 2);
    for case in cases {
        let server = Server::start(move |_| {
            Reply::new(case["content_type"].as_str().unwrap(), case["bytes"].as_str().unwrap())
        });
        assert_ne!(fetch(&server, "").assert_success().rows(), [r#""data""#]);
        fetch(&server, "format = 'sse'").assert_rows([r#""data""#]);
        fetch(&server, "fields.data = 'event.data'").assert_rows([r#"{"data":"data"}"#]);
    }
    let refusal = Server::start(|_| Reply::json("{\"error\":\"no\"}\n"));
    fetch(&refusal, "format = 'sse'").assert_code(1).assert_says("not an event stream");
}
