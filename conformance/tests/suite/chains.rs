//! Steps that feed steps, polling, batched reads, and rules on whole responses.

use std::time::Duration;

use flumen_conformance::*;

#[test]
fn each_row_of_a_list_has_its_own_pages_and_they_leave_in_order() {
    let server = Server::start(|request| {
        let page = request.number("page").unwrap();
        let Ok(parent) = request.path()[1..].parse::<usize>() else {
            return Reply::json(json!(numbered(if page <= 3 { page * 4 - 4..page * 4 } else { 0..0 })));
        };
        let children = if page <= parent % 4 { vec![page] } else { vec![] };
        Reply::json(json!(children)).delay(Duration::from_millis(12 - parent as u64))
    });
    let steps = "paginate.type = 'page'
        [[step]]
        url = '/{{ row.id }}'
        paginate.type = 'page'
        fields = { parent = 'row.id', child = '$' }";
    let row = |parent, child| format!(r#"{{"parent":{parent},"child":{child}}}"#);
    fetch(&server, steps)
        .assert_rows((0..12).flat_map(|parent| (1..=parent % 4).map(move |child| row(parent, child))));
}

#[test]
fn a_later_limit_stops_the_earlier_step() {
    let server = Server::start(|request| Reply::json(json!(numbered([request.number("page").unwrap_or(0)]))));
    let outcome = fetch(&server, "paginate.type = 'page'\n[[step]]\nurl = '/one'\nlimit = 2");
    let summary = outcome.assert_rows(numbered([0, 0])).summary();
    assert_eq!(summary["steps"][0]["stopped"], "a later step reached its limit");
}

#[test]
fn poll_emits_only_the_response_that_is_ready() {
    type Pending = fn() -> Reply;
    let cases: [(Pending, &str); 5] = [
        (|| Reply::empty(202), "poll = { until = 'http.status = 200', every = '1ms' }"),
        (|| Reply::json(r#"{"data":[0]}"#), "poll = { until = '$.done', every = '1ms' }"),
        (|| Reply::json("{}").header("retry-after", 0), "poll = { until = '$.done', every = '1d' }"),
        (|| Reply::new("text/html", "<p>wait"), "poll = { until = 'http.body.done', every = '1ms' }"),
        (
            || Reply::empty(404),
            "poll = { until = '$.done', every = '1ms' }\non = [{ status = 404, action = 'accept' }]",
        ),
    ];
    for (pending, poll) in cases {
        let server = Server::start(move |request| match request.index {
            ..3 => pending(),
            _ => Reply::json(r#"{"done":true,"data":[1,2]}"#),
        });
        fetch(&server, &format!("records = '$.data'\n{poll}")).assert_rows([1, 2]);
        assert_eq!(server.count(), 4);
    }
}

#[test]
fn poll_gives_up_after_max_or_by_a_rule() {
    let server = Server::start(|_| Reply::json(r#"{"state":"failed"}"#));
    let poll = r#"poll = { until = "$.state = 'done'", every = '1ms', max = 3 }"#;
    fetch(&server, poll).assert_code(1).assert_says("poll.max");
    assert_eq!(server.count(), 3);
    assert_eq!(
        fetch(&server, &format!("{poll}\non_error = 'skip'")).assert_success().summary()["skipped"],
        1
    );
    let rule = r#"on = [{ when = "$.state = 'failed'", action = 'fail' }]"#;
    fetch(&server, &format!("{poll}\n{rule}")).assert_code(1).assert_says(r#"{"state":"failed"}"#);
    assert_eq!(server.count(), 7);
}

#[test]
fn a_rule_retries_a_200_before_its_rows_leave() {
    for first in [r#"{"data":[0],"partial":true}"#, r#"{"partial":true}"#] {
        let server = Server::start(move |request| {
            Reply::json(if request.index == 0 { first } else { r#"{"data":[1]}"# })
        });
        let step = "json.q = 1\nrecords = '$.data'\non = [{ when = '$.partial', retry = true }]";
        assert_eq!(fetch(&server, step).assert_rows([1]).summary()["retries"], 1);
    }
}

#[test]
fn the_first_rule_that_matches_decides_for_each_row() {
    let server = Server::start(|request| match request.number("n").unwrap() {
        0 => Reply::json(r#"{"data":[0]}"#),
        1 => Reply::empty(404),
        2 => Reply::empty(403),
        3 => Reply::json("{}"),
        _ => Reply::json("{"),
    });
    let step = "query.n = '{{ row.start }}'
        records = '$.data'
        fields = { n = '$', code = 'http.status' }
        on = [
            { status = 404, action = 'skip' },
            { status = '4..', action = 'continue' },
            { error = 'no_match', action = 'skip' },
            { error = 'parse', action = 'reject' },
        ]
        [input]
        range = { from = 0, to = 5 }";
    let outcome = fetch(&server, step);
    let (rows, summary) = (outcome.assert_success().values(), outcome.summary());
    assert_eq!(rows.iter().map(|row| &row["code"]).collect::<Vec<_>>(), [200, 403]);
    assert!(rows[1]["_error"].is_string());
    assert_eq!([&summary["skipped"], &summary["rejected"]], [2, 1]);
}

#[test]
fn a_413_halves_a_batch_and_a_later_run_goes_on_with_the_half_that_failed() {
    let server = Server::start(|request| match request.json() {
        ids if ids.as_array().unwrap().len() > 2 => Reply::empty(413),
        ids if ids[0] == 4 && request.repeats == 0 => Reply::empty(500),
        ids => Reply::json(ids),
    });
    let step = "json = '{{ row.start }}'
        batch.size = 7
        [input]
        range = { from = 0, to = 9 }
        [output]
        path = 'out.ndjson'";
    let (sandbox, job) = (Sandbox::new(), fetch_job(&server, step));
    sandbox.job(&job).run().assert_code(1).assert_says("500");
    sandbox.job(&job).run().assert_success();
    assert!(sandbox.read("out.ndjson").lines().eq((0..9).map(|id| id.to_string())));
}

#[test]
fn only_the_first_page_is_polled() {
    let server = Server::start(|request| {
        Reply::json(match (request.number("cursor"), request.repeats) {
            (None, 0) => json!({ "state": "running" }),
            (None, _) => json!({ "state": "done", "data": [1], "next": 2 }),
            (Some(_), _) => json!({ "data": [2] }),
        })
    });
    let job = format!(
        "[[step]]\nurl = '{}'\nrecords = '$.data'\npaginate = {{ type = 'cursor', from = '$.next' }}\n\
         poll = {{ until = \"$.state = 'done'\", every = '1ms', max = 3 }}",
        server.url("/")
    );
    Sandbox::new().job(&job).run().assert_rows([1, 2]);
}

#[test]
fn the_secrets_of_a_row_and_its_url_are_hidden_in_its_error() {
    let server = Server::start(|request| match request.query("X-Amz-Signature") {
        Some(signature) => Reply::json(json!({ "bad": signature })).status(400),
        None => Reply::json(json!({ "url": "/file?X-Amz-Signature=SIG%2Fa1b2c3", "password": "hunter22" })),
    });
    let job = format!(
        "connections.a.base_url = '{}'\n[[step]]\nurl = '/'\n[[step]]\nurl = '{{{{ url }}}}'",
        server.url("")
    );
    Sandbox::new()
        .job(&job)
        .run()
        .assert_code(1)
        .assert_says("400")
        .assert_hides("a1b2c3")
        .assert_hides("hunter22");
}
