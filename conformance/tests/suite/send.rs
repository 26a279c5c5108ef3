//! `send`: messages, batches, results by item, and idempotency keys.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use flate2::read::GzDecoder;
use flumen_conformance::rows::{SEND, assert_counts, ids_in, job, lines, over_input, with_input};
use flumen_conformance::{Peer, Reply, Request, Sandbox, Server, Value, json, tool};

fn batches(server: &Server) -> Vec<Vec<usize>> {
    server.requests().iter().map(ids_in).collect()
}

fn keys(server: &Server) -> Vec<String> {
    server.requests().iter().map(|request| request.header("idempotency-key").unwrap().into()).collect()
}

#[test]
fn each_setting_shapes_the_body() {
    const JSON: &str = "application/json";
    const FORM: &str = "application/x-www-form-urlencoded";
    let cases: [(&str, &str, &[&str]); 11] = [
        ("", JSON, &[r#"{"n": 1.10,"s":"<&"}"#, r#"{"n":2,"s":"é"}"#]),
        ("json = { k = '{{ row.n }}' }", JSON, &[r#"{"k":1.10}"#, r#"{"k":2}"#]),
        ("form = { s = '{{ row.s }}' }", FORM, &["s=%3C%26", "s=%C3%A9"]),
        (
            "body = '<s>{{ row.s }}</s>'\ncontent_type = 'xml'",
            "application/xml",
            &["<s>&lt;&amp;</s>", "<s>é</s>"],
        ),
        ("batch = { size = 9 }", JSON, &[r#"[{"n": 1.10,"s":"<&"},{"n":2,"s":"é"}]"#]),
        ("json = '{{ row.n }}'\nbatch = { size = 9, as = 'ndjson' }", "application/x-ndjson", &["1.10\n2\n"]),
        (
            "json = '{{ row.n }}'\nbatch = { size = 9, wrap = { d = '{{ batch }}' } }",
            JSON,
            &[r#"{"d":[1.10,2]}"#],
        ),
        (
            "body = '{{ row.n }}'\ncontent_type = 'text'\nbatch = { size = 9, delimiter = '|' }",
            "text/plain",
            &["1.10|2"],
        ),
        ("form = { n = '{{ row.n }}' }\nbatch = { size = 9 }", FORM, &["n=1.10&n=2"]),
        ("json = '{{ row.n }}'\nbatch = { bytes = '8B' }", JSON, &["[1.10,2]"]),
        ("json = '{{ row.n }}'\nbatch = { bytes = '7B' }", JSON, &["[1.10]", "[2]"]),
    ];
    for (settings, content_type, bodies) in cases {
        let (sandbox, server) = (Sandbox::new(), Server::start(|_| Reply::new("text/html", "<p>thanks")));
        sandbox.write("in.ndjson", "{\"n\": 1.10,\"s\":\"<&\"}\n{\"n\":2,\"s\":\"é\"}\n");
        let outcome = sandbox.job(over_input(&server, &format!("{SEND}\n{settings}"))).run();
        assert_counts(outcome.assert_rows([""; 0]), json!({"rows_in": 2, "sent": 2, "rows_out": 0}));
        let requests = server.requests();
        assert_eq!(requests.iter().map(Request::text).collect::<Vec<_>>(), bodies, "{settings}");
        assert!(requests[0].header("content-type").unwrap().starts_with(content_type), "{:?}", requests[0]);
    }
}

#[test]
fn a_post_with_no_body_says_so() {
    let server = Server::start(|_| Reply::empty(204));
    with_input(0..1).job(over_input(&server, &format!("{SEND}\nbody = ''"))).run().assert_success();
    let request = &server.requests()[0];
    assert_eq!((&*request.method, request.header("content-length")), ("POST", Some("0")));
}

#[test]
fn batches_are_compressed() {
    for coding in ["gzip", "zstd"] {
        let server = Server::start(|_| Reply::empty(204));
        let step = format!("{SEND}\nbatch = {{ size = 9, as = 'ndjson', compress = '{coding}' }}");
        with_input(0..3).job(over_input(&server, &step)).run().assert_success();
        let (request, mut body) = (&server.requests()[0], Vec::new());
        match coding {
            "gzip" => _ = GzDecoder::new(&request.body[..]).read_to_end(&mut body).unwrap(),
            _ => body = zstd::decode_all(&request.body[..]).unwrap(),
        }
        assert_eq!((request.header("content-encoding"), body), (Some(coding), lines(0..3).into_bytes()));
    }
}

#[test]
fn the_last_part_batch_is_sent_and_each_request_has_a_receipt() {
    let server = Server::start(|request| Reply::json(json!({"took": ids_in(request).len()})));
    let step = format!("{SEND}\nbatch = {{ size = 3 }}\nfields = {{ took = '$.took' }}");
    with_input(0..7).job(over_input(&server, &step)).run().assert_rows([3, 3, 1].map(|n| json!({"took": n})));
    assert_eq!(
        (batches(&server), server.peak_concurrency()),
        (vec![vec![0, 1, 2], vec![3, 4, 5], vec![6]], 1)
    );
}

#[test]
fn rows_with_another_url_or_header_start_another_batch() {
    let (sandbox, server) = (Sandbox::new(), Server::start(|_| Reply::empty(204)));
    sandbox.write("in.csv", "id,to,as\n0,a,x\n1,a,x\n2,b,x\n3,b,y\n");
    let rest = "[input]\npath = 'in.csv'\ntypes = { id = 'integer' }\n[[step]]\nmode = 'send'
        url = '/{{ row.to }}'\nheaders = { X-As = \"{{ row['as'] }}\" }\nbatch = { size = 9 }";
    sandbox.job(job(&server, rest)).run().assert_success();
    assert_eq!(batches(&server), [vec![0, 1], vec![2], vec![3]]);
    assert_eq!(server.targets(), ["/a", "/b", "/b"]);
}

#[test]
fn a_part_batch_leaves_after_its_wait() {
    let (sandbox, server) = (Sandbox::new(), Server::start(|_| Reply::empty(204)));
    let rest = format!("[input]\npath = '-'\n[[step]]\n{SEND}\nbatch = {{ size = 100, wait = '10ms' }}");
    let mut running = sandbox.job(job(&server, &rest)).spawn();
    for round in 0..2 {
        running.write(lines([round]));
        running.wait_until("the part batch was sent", || server.count() > round);
    }
    running.wait().assert_success();
    assert_eq!(batches(&server), [[0], [1]]);
}

#[test]
fn a_413_halves_the_batch_down_to_the_row_that_is_too_large() {
    let is_too_large = |ids: &[usize]| ids.len() > 2 || ids.contains(&5);
    let server =
        Server::start(move |request| Reply::empty(if is_too_large(&ids_in(request)) { 413 } else { 200 }));
    let (sandbox, step) = (with_input(0..8), format!("{SEND}\nbatch = {{ size = 8 }}\non_error = 'reject'"));
    assert_counts(
        sandbox.job(over_input(&server, &step)).run().assert_success(),
        json!({"sent": 7, "rejected": 1}),
    );
    let accepted: Vec<_> = batches(&server).into_iter().filter(|ids| !is_too_large(ids)).flatten().collect();
    assert_eq!(accepted, [0, 1, 2, 3, 4, 6, 7]);
    assert!(sandbox.read("job.rejects.ndjson").contains(r#""row":{"id":5}"#));
}

#[test]
fn each_item_is_retried_or_failed_by_its_own_status() {
    let server = Server::start(|request| {
        let status = |id| if request.index == 0 { [201, 429, 400][id] } else { 201 };
        let items: Vec<_> =
            ids_in(request).into_iter().map(|id| json!({"index": {"status": status(id)}})).collect();
        Reply::json(json!({"items": items}))
    });
    let results = "results = { each = '$.items[*]', status = '$.index.status' }";
    let step =
        format!("{SEND}\nbatch = {{ size = 3, {results} }}\non_error = 'reject'\nidempotency_key = true");
    let sandbox = with_input(0..3);
    let outcome = sandbox.job(over_input(&server, &step)).run();
    assert_counts(outcome.assert_success(), json!({"sent": 2, "rejected": 1, "requests": 2, "retries": 1}));
    assert_eq!(batches(&server), [vec![0, 1, 2], vec![1]]);
    assert_ne!(keys(&server)[0], keys(&server)[1]);
    let reject: Value = serde_json::from_str(&sandbox.read("job.rejects.ndjson")).unwrap();
    assert_eq!((&reject["row"], &reject["status"]), (&json!({"id": 2}), &json!(400)));
}

#[test]
fn an_item_that_fails_the_run_is_the_only_one_sent_again() {
    let server = Server::start(|request| Reply::json(["[true,false,true]", "[true]", "[]"][request.index]));
    let job = over_input(
        &server,
        &format!("{SEND}\nbatch = {{ size = 3, results = {{ each = '$[*]', status = '$' }} }}"),
    );
    let sandbox = with_input(0..3);
    sandbox.job(&job).run().assert_code(1).assert_says(r#"{"id":1}"#);
    assert_counts(sandbox.job(&job).run().assert_success(), json!({"sent": 3}));
    assert_eq!(batches(&server), [vec![0, 1, 2], vec![1]]);
    sandbox.job(&job).run().assert_code(1).assert_says("0 items");
}

#[test]
fn a_row_that_cannot_be_rendered_does_not_take_its_batch_along() {
    let (sandbox, server) = (Sandbox::new(), Server::start(|_| Reply::empty(204)));
    sandbox.write("in.ndjson", "{\"id\":0}\n{}\n{\"id\":2}\n");
    let step =
        format!("{SEND}\njson = {{ id = '{{{{ row.id }}}}' }}\nbatch = {{ size = 9 }}\non_error = 'skip'");
    assert_counts(
        sandbox.job(over_input(&server, &step)).run().assert_success(),
        json!({"sent": 2, "skipped": 1}),
    );
    assert_eq!(batches(&server), [[0, 2]]);
}

#[test]
fn derived_keys_are_the_same_across_retries_and_runs_and_tell_equal_rows_apart() {
    let server =
        Server::start(|request| Reply::empty([503, 200, 400].get(request.index).copied().unwrap_or(200)));
    let (sandbox, job) = (Sandbox::new(), over_input(&server, &format!("{SEND}\nidempotency_key = true")));
    sandbox.write("in.ndjson", lines([1, 1, 1, 2]));
    for code in [1, 0, 0] {
        sandbox.job(&job).run().assert_code(code);
    }
    let keys = keys(&server);
    let clean = &keys[6..];
    assert_eq!(clean.iter().collect::<BTreeSet<_>>().len(), 4);
    assert_eq!(keys[..6], [0, 0, 1, 1, 2, 3].map(|row| clean[row].clone()));
}

#[test]
fn a_post_is_repeated_only_with_a_key() {
    for (key, code, requests) in [("", 1, 1), ("idempotency_key = 'k{{ row.id }}'", 0, 2)] {
        let server = Server::start(|request| Reply::empty(if request.index == 0 { 503 } else { 200 }));
        with_input(7..8).job(over_input(&server, &format!("{SEND}\n{key}"))).run().assert_code(code);
        assert!(server.count() == requests && (key.is_empty() || keys(&server) == ["k7", "k7"]));
    }
}

#[test]
fn a_limit_sends_no_row_too_many() {
    let server = Server::start(|_| Reply::empty(204));
    let job = over_input(&server, &format!("{SEND}\nbatch = {{ size = 3 }}"));
    with_input(0..50).job(job).args(["--limit", "4"]).run().assert_success();
    assert_eq!(batches(&server), [vec![0, 1, 2], vec![3]]);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn json_server_gives_back_what_was_sent() {
    let store = Peer::start(|port, folder| {
        let mut server = tool("json-server");
        server.args(["--quiet", "--host", "127.0.0.1", "--port", &port.to_string()]);
        server.arg(folder.write("db.json", r#"{"people":[]}"#));
        server
    });
    let row = |id| json!({"id": id, "name": format!("Zoë \"{id}\"\n<&>"), "zip": "007", "tags": [1.5, null]});
    let rows: String = (1..=45).map(|id| format!("{}\n", row(id))).collect();
    let (sandbox, step) = (Sandbox::new(), format!("[[step]]\nurl = '{}'", store.url("/people")));
    let sent = sandbox.job(format!("[input]\npath = '-'\n{step}\nmode = 'send'")).stdin(&*rows).run();
    assert_counts(sent.assert_success(), json!({"sent": 45}));
    let read = sandbox
        .job(format!("{step}\nquery = {{ _page = 1, _limit = 10 }}\npaginate = {{ type = 'link' }}"))
        .run();
    assert_eq!(read.assert_success().values(), (1..=45).map(row).collect::<Vec<_>>());
}

#[test]
fn lines_of_json_are_escaped_as_json() {
    let bulk = ("{\"_id\":\"{{ id }}\"}\n{{ row }}", "{\"_id\":\"a\\\"b\"}\n{\"id\":\"a\\\"b\"}\n");
    for ((body, sent), layout) in
        [(bulk, ", as = 'ndjson'"), (bulk, ""), (("{{ id }}", "\"a\\\"b\"\n"), ", as = 'ndjson'")]
    {
        let (sandbox, server) = (Sandbox::new(), Server::start(|_| Reply::empty(204)));
        sandbox.write("in.ndjson", r#"{"id":"a\"b"}"#);
        let step = format!("{SEND}\nbody = '''{body}'''\nbatch = {{ size = 3{layout} }}");
        sandbox.job(over_input(&server, &step)).run().assert_success();
        let request = &server.requests()[0];
        assert_eq!((request.header("content-type"), request.text()), (Some("application/x-ndjson"), sent));
    }
}

#[test]
fn settings_that_could_never_work_are_refused_before_a_request() {
    let server = Server::start(|_| Reply::empty(204));
    for (setting, advice) in [
        ("on = [{ status = 404, error = 'transport', action = 'skip' }]", "one rule for `status`"),
        ("batch = { size = 2 }\nquery = { ids = '{{ batch }}' }", "`batch.wrap`"),
        ("where = 'id > 0'", "`[input]`"),
    ] {
        let job = over_input(&server, &format!("{SEND}\n{setting}"));
        with_input(0..2).job(job).run().assert_code(2).assert_says(advice);
    }
}

#[test]
fn a_continued_send_says_what_was_sent() {
    let server = Server::start(|request| Reply::empty(if ids_in(request) == [2] { 400 } else { 204 }));
    let (sandbox, job) = (with_input(0..4), over_input(&server, SEND));
    sandbox.job(&job).run().assert_code(1);
    sandbox.job(&job).run().assert_says("2 rows sent");
    sandbox.job(&job).args(["--limit", "1"]).run().assert_code(1).assert_says("this run has a limit of 1");
}

#[test]
fn a_continued_run_sends_the_rest_of_a_split_batch_under_the_same_keys() {
    let results = ", results = { each = '$[*]', status = '$' }";
    for (results, rows) in
        [("", lines(0..8)), (results, lines(0..8)), ("", lines(0..1) + "{}\n" + &lines(1..8))]
    {
        // A part that follows an accepted one fails two runs.
        let refusals = AtomicUsize::new(0);
        let server = Server::start(move |request| match &ids_in(request)[..] {
            ids if ids.len() > 2 => Reply::empty(413),
            [0, 1] => Reply::json("[200,429]"),
            [1] | [2, 3] if refusals.fetch_add(1, Relaxed) < 2 => Reply::empty(400),
            ids => Reply::json(json!(vec![200; ids.len()])),
        });
        let step = format!(
            "{SEND}\njson.id = '{{{{ row.id }}}}'\nbatch = {{ size = 9{results} }}\nidempotency_key = true
            on = [{{ error = 'template', action = 'skip' }}]"
        );
        let (sandbox, job) = (Sandbox::new(), over_input(&server, &step));
        sandbox.write("in.ndjson", rows);
        let outcome =
            (0..5).map(|_| sandbox.job(&job).run()).find(|run| run.summary()["outcome"] == "complete");
        assert_counts(&outcome.unwrap(), json!({"sent": 8, "resumed": true}));
        let parts = BTreeSet::from_iter(batches(&server));
        let sent = BTreeSet::from_iter(batches(&server).into_iter().zip(keys(&server)));
        assert_eq!([sent.len(), BTreeSet::from_iter(keys(&server)).len()], [parts.len(); 2], "{sent:?}");
        assert_eq!(parts.len(), 7 + usize::from(!results.is_empty()), "{parts:?}");
    }
}

#[test]
fn equal_parts_of_different_batches_get_different_keys() {
    let server = Server::start(|request| Reply::empty(if ids_in(request).len() > 1 { 413 } else { 200 }));
    let sandbox = Sandbox::new();
    sandbox.write("in.ndjson", lines([1, 2, 1, 3]));
    let step = format!("{SEND}\nbatch = {{ size = 2 }}\nidempotency_key = true");
    sandbox.job(over_input(&server, &step)).run().assert_success();
    assert_eq!(BTreeSet::from_iter(keys(&server)).len(), 6);
}
