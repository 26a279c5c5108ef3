//! Rows in: inputs, a request for each row, `enrich`, captures, variables and shards.

use std::io::Read;
use std::time::Duration;

use flumen_conformance::rows::{ENRICH, assert_counts, id, ids, job, lines, over_input, with_input};
use flumen_conformance::{Peer, Reply, Request, Sandbox, Server, Value, gzip, json, tool};

fn double(request: &Request) -> Reply {
    Reply::json(json!({"twice": request.number("id").unwrap() * 2}))
}

fn doubled(ids: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Value> {
    ids.into_iter().map(|id| json!({"id": id, "twice": id * 2}))
}

#[test]
fn every_kind_of_input_makes_the_same_requests() {
    let rows = "{\"zip\":\"007\"}\n{\"zip\":\"a b\"}\n";
    let inputs: [(&str, Vec<u8>); 8] = [
        ("in.ndjson", rows.into()),
        ("in.ndjson.gz", gzip(rows)),
        ("in.json", "[\n {\"zip\": \"007\"},\n {\"zip\": \"a b\"}\n]".into()),
        ("in.tsv.zst", zstd::encode_all(&b"zip\tn\n007\t1\na b\t2\n"[..], 1).unwrap()),
        ("in.csv", "\u{feff}Customers;;\r\n;;\r\nName; ZIP ;n\r\nx;007;1\r\n;;\r\ny;\"a b\";2\r\n".into()),
        ("-", rows.into()),
        ("-", "zip,n\n007,1\na b,2".into()),
        ("-", zstd::encode_all(rows.as_bytes(), 1).unwrap()),
    ];
    for (path, bytes) in inputs {
        let (sandbox, server) =
            (Sandbox::new(), Server::start(|request| Reply::json(json!([request.target]))));
        sandbox.write(path, &bytes);
        let job = job(&server, &format!("[input]\npath = '{path}'\n[[step]]\nurl = '/{{{{ row.zip }}}}'"));
        sandbox.job(job).stdin(bytes).run().assert_rows(["\"/007\"", "\"/a%20b\""]);
    }
}

#[test]
fn input_settings_choose_and_type_the_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", b"n,town\n1,a\n20,K\xf6ln\n3,b\n40,c\n50,d\n");
    let csv = "[input]\npath = 'in.csv'\ntypes = { n = 'integer' }\nwhere = 'n > 5'\nlimit = 2";
    sandbox.job(csv).run().assert_code(1).assert_says("`encoding`");
    let outcome = sandbox.job(format!("{csv}\nencoding = 'latin1'")).run();
    outcome.assert_rows([r#"{"n":20,"town":"Köln"}"#, r#"{"n":40,"town":"c"}"#]);
    let numbers = sandbox.job("[input]\nrange = { from = 0, to = 5, step = 3 }").run();
    numbers.assert_rows([r#"{"start":0,"end":3}"#, r#"{"start":3,"end":5}"#]);
    let days = sandbox.job("[input]\nrange = { from = '2026-02-28', to = '2026-03-01', step = '1d' }").run();
    days.assert_rows([r#"{"start":"2026-02-28","end":"2026-03-01"}"#]);
}

#[test]
fn an_empty_input_or_a_missing_column_makes_no_request() {
    let (sandbox, server) = (with_input(0..0), Server::start(double));
    sandbox.job(over_input(&server, ENRICH)).run().assert_rows([""; 0]);
    sandbox.write("in.ndjson", "{\"name\":1,\"town\":2}\n");
    sandbox.job(over_input(&server, ENRICH)).run().assert_code(1).assert_says("name, town");
    assert_eq!(server.count(), 0);
}

#[test]
fn fetch_takes_every_part_of_its_request_from_the_row_and_pages_and_polls_for_each() {
    let server = Server::start(|request| match (request.repeats, request.query("cursor")) {
        (0, None) => Reply::json("{}").status(202),
        (_, cursor) => {
            let seen = [&request.method, &request.target, request.header("x-n").unwrap(), request.text()];
            Reply::json(json!({"items": [seen.join(" ")], "next": cursor.is_none().then_some("c")}))
        }
    });
    let sandbox = Sandbox::new();
    sandbox.write("in.ndjson", "{\"m\":\"PUT\",\"n\":1.10}\n{\"m\":\"POST\",\"n\":2}\n");
    let step = "method = '{{ row.m }}'\nurl = '/{{ row.n }}'\nmatrix = { m = '{{ row.n }}' }
        query = { q = '{{ row.n }}' }\nheaders = { X-N = '{{ row.n }}' }\njson = ['{{ row.n }}']
        poll = { until = 'http.status = 200', every = '1ms' }\npaginate = { type = 'cursor', from = '$.next' }
        records = '$.items'\nfields = { n = 'row.n', seen = '$' }";
    let pages = |(method, n)| {
        ["", "&cursor=c"]
            .map(|cursor| format!(r#"{{"n":{n},"seen":"{method} /{n};m={n}?q={n}{cursor} {n} [{n}]"}}"#))
    };
    let expected = [("PUT", "1.10"), ("POST", "2")].into_iter().flat_map(pages);
    sandbox.job(over_input(&server, step)).run().assert_rows(expected);
}

#[test]
fn enrich_keeps_the_order_at_any_concurrency() {
    for concurrency in ["1", "24", "'auto'", "24\nordered = false"] {
        let delay =
            |request: &Request| Duration::from_millis(u64::from(request.index.is_multiple_of(16)) * 5);
        let server = Server::start(move |request| double(request).delay(delay(request)));
        let sandbox = with_input(0..200);
        let outcome =
            sandbox.job(over_input(&server, &format!("{ENRICH}\nconcurrency = {concurrency}"))).run();
        let mut rows = outcome.assert_success().values();
        if concurrency.contains("ordered") {
            rows.sort_by_key(id);
        }
        assert!(rows.into_iter().eq(doubled(0..200)) && server.peak_concurrency() <= 24, "{concurrency}");
        assert_counts(&outcome, json!({"rows_in": 200, "rows_out": 200, "requests": 200}));
    }
}

#[test]
fn enrich_gives_one_row_whatever_the_reply_holds() {
    let cases = [
        (r#"[{"a":1},{"a":2}]"#, "", r#"{"id":0,"a":1}"#),
        (r#"{"id":9,"a":1e400}"#, "", r#"{"id":0,"a":1e400}"#),
        ("[]", "", r#"{"id":0}"#),
        ("", "fields = { a = '$.a' }", r#"{"id":0,"a":null}"#),
        (r#"{"id":9}"#, "fields = { id = '$.id', code = 'http.status' }", r#"{"id":9,"code":200}"#),
        (r#"{"r":[{"a":1},{"a":2},{"a":3}]}"#, "records = '$.r[*]'\nwhere = 'a > 1'", r#"{"id":0,"a":2}"#),
    ];
    for (body, settings, row) in cases {
        let server = Server::start(move |_| Reply::json(body));
        with_input(0..1).job(over_input(&server, &format!("{ENRICH}\n{settings}"))).run().assert_rows([row]);
    }
}

#[test]
fn a_limit_on_enrich_counts_the_rows_that_leave_and_wastes_no_request() {
    for (limit, expected, requests) in [("3", &[1, 3, 5][..], 6), ("0", &[], 0)] {
        let server = Server::start(|request| match request.number("id").unwrap() % 2 {
            0 => Reply::empty(404),
            _ => double(request),
        });
        let job = over_input(&server, &format!("{ENRICH}\non_error = 'skip'\nconcurrency = 8"));
        with_input(0..100)
            .job(job)
            .args(["--limit", limit])
            .run()
            .assert_rows(doubled(expected.iter().copied()));
        assert_eq!(server.count(), requests);
    }
}

#[test]
fn a_broken_line_follows_on_error_and_keeps_its_place() {
    let server = Server::start(|request| double(request).delay(Duration::from_millis(5)));
    let run = |policy| {
        let sandbox = Sandbox::new();
        sandbox.write("in.ndjson", "{\"id\":1}\n{\"id\":\n{\"id\":3}\n");
        (sandbox.job(over_input(&server, &format!("{ENRICH}\non_error = '{policy}'"))).run(), sandbox)
    };
    assert_eq!(ids(run("fail").0.assert_code(1).assert_says("in.ndjson: line 2").text()), [1]);
    assert_counts(run("skip").0.assert_rows(doubled([1, 3])), json!({"rows_in": 3, "skipped": 1}));
    let (outcome, sandbox) = run("reject");
    assert_counts(outcome.assert_rows(doubled([1, 3])), json!({"rows_in": 3, "rejected": 1}));
    assert!(sandbox.read("job.rejects.ndjson").starts_with(r#"{"step":"input","row":"{\"id\":","error":"#));
    let rows = run("continue").0.assert_success().values();
    assert!(id(&rows[0]) == 1 && rows[1]["_error"].as_str().unwrap().contains("line 2") && id(&rows[2]) == 3);
}

#[test]
fn captures_run_before_and_after_and_a_login_stays_secret() {
    let server = Server::start(|request| match request.path() {
        "/login" => Reply::json(json!({"jwt": "issued-0123456789"})),
        _ if request.header("authorization") != Some("Bearer issued-0123456789") => Reply::empty(401),
        "/open" => Reply::json(json!({"id": 7})).status(201).header("etag", "e1"),
        "/close/7" => Reply::json(json!({"closed": request.json()})),
        _ => Reply::json(json!([request.target])),
    });
    let job = job(
        &server,
        "auth = { type = 'bearer', token = '{{ var.login.body.jwt }}' }
        [vars]\ntrigger = 'manual'\npayload = ''
        [[step]]\nname = 'login'\nmode = 'capture'\nurl = '/login'\nauth = false
        [[step]]\nname = 'open'\nmode = 'capture'\nurl = '/open'\nfields = { id = '$.id' }
        [[step]]\nurl = '/{{ var.open.id }}/{{ var.open.headers.etag }}/{{ var.trigger }}'
        [[step]]\nname = 'close'\nmode = 'capture'\nurl = '/close/{{ var.open.id }}'\njson = ['{{ var.payload }}']",
    );
    let outcome = Sandbox::new().job(job).var("payload", "a=\"{{ b }}\"").args(["-vv"]).run();
    let vars = &outcome.assert_rows(["\"/7/e1/manual\""]).assert_hides("issued-0123456789").summary()["vars"];
    assert_eq!((&vars["open"]["status"], &vars["open"]["id"]), (&json!(201), &json!(7)));
    assert_eq!(vars["close"]["body"], json!({"closed": ["a=\"{{ b }}\""]}));
    assert_eq!(server.targets(), ["/login", "/open", "/7/e1/manual", "/close/7"]);
}

#[test]
fn two_steps_on_three_connections_outlast_a_slow_reader() {
    let server = Server::start(|request| match request.path() {
        "/list" => Reply::ndjson((0..40).map(|id| json!({"id": id, "pad": "x".repeat(20_000)}))).chunked(),
        _ => Reply::ndjson([json!("x".repeat(3000))]).chunked(),
    });
    for second in ["mode = 'enrich'\nfields = { code = 'http.status' }", "mode = 'fetch'"] {
        let steps = format!(
            "pool = {{ max_connections = 3 }}\n[input]\npath = 'in.ndjson'
            [[step]]\nurl = '/list'\nconcurrency = 8\n[[step]]\nurl = '/one'\nconcurrency = 8\n{second}"
        );
        let sandbox = with_input(0..8);
        let running = sandbox.job(job(&server, &steps)).hold_stdout().spawn();
        let (mut pipe, mut buffer, mut rows) = (running.take_stdout(), vec![0; 32 << 10], 0);
        while let length @ 1.. = pipe.read(&mut buffer).unwrap() {
            rows += buffer[..length].iter().filter(|&&byte| byte == b'\n').count();
            std::thread::sleep(Duration::from_millis(2));
        }
        running.wait().assert_success();
        assert!(rows == 320 && server.peak_concurrency() <= 3, "{rows} rows");
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn memory_is_the_same_at_ten_times_the_rows() {
    let nginx = Peer::nginx(|port, _| {
        format!("server {{ listen 127.0.0.1:{port}; client_max_body_size 0; return 200 '{{\"ok\":1}}'; }}")
    });
    for (step, rows) in [("mode = 'enrich'", 2_000), ("mode = 'send'\nbatch = { size = 100 }", 6_000)] {
        let peak = |rows: usize| {
            let sandbox = Sandbox::new();
            sandbox.write("in.ndjson", format!("{{\"pad\":\"{:1500}\"}}\n", "").repeat(rows));
            let job = format!("[input]\npath = 'in.ndjson'\n[[step]]\nurl = '{}'\n{step}", nginx.url("/"));
            sandbox.job(job).run().assert_success().peak_mib()
        };
        let (few, many) = (peak(rows), peak(rows * 10));
        assert!(many <= few + 16, "{step}: {few} MiB, then {many} MiB");
    }
}

#[test]
fn shards_share_the_rows_and_no_file() {
    let (sandbox, server) = (with_input(0..20), Server::start(double));
    let step = format!("{ENRICH}\non_error = 'reject'\n[output]\npath = 'out.ndjson'");
    sandbox.write("job.toml", over_input(&server, &step));
    let start = |shard| sandbox.flumen(["run", "job.toml", "--shard", shard]).spawn();
    for (index, shard) in ["0/3", "1/3", "2/3"].map(start).into_iter().enumerate() {
        shard.wait().assert_success();
        assert!(
            ids(&sandbox.read(&format!("out.{index}-of-3.ndjson"))).into_iter().eq((index..20).step_by(3))
        );
    }
    start("3/3").wait().assert_code(2);
    for refused in
        [job(&server, "[[step]]\nurl = '/'"), over_input(&server, "url = '/'\nbookmark.b.max = '$.b'")]
    {
        sandbox.job(refused).args(["--shard", "0/2"]).run().assert_code(2).assert_says("--shard");
    }
}

#[test]
fn runs_of_one_job_that_rejects_nothing_work_side_by_side() {
    let (sandbox, server) = (Sandbox::new(), Server::start(double));
    sandbox.write("job.toml", job(&server, &format!("[input]\npath = '-'\n[[step]]\n{ENRICH}")));
    let mut first = sandbox.flumen(["run", "job.toml"]).spawn();
    first.write(lines([1]));
    first.wait_for_rows(1);
    sandbox.flumen(["run", "job.toml"]).stdin(lines([2])).run().assert_rows(doubled([2]));
    first.wait().assert_rows(doubled([1]));
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn httpbin_enriches_typed_rows_and_fills_http_fields_on_errors() {
    let httpbin = Peer::start(|port, _| {
        let mut flask = tool("flask");
        flask.args(["--app", "httpbin", "run", "--host", "127.0.0.1", "--port", &port.to_string()]);
        flask
    });
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "code,name\n200,\"Zoë \"\"Z\"\" & co\"\n418,a/b?\n");
    let job = format!(
        "[connections.api]\nbase_url = '{}'\n[input]\npath = 'in.csv'\ntypes = {{ code = 'integer' }}\n{}",
        httpbin.url(""),
        "[[step]]\nmode = 'enrich'\nurl = '/post'\njson = { n = '{{ row.code }}', text = '{{ row.name }}' }
        records = '$.json'
        [[step]]\nmode = 'enrich'\nurl = '/status/{{ row.n }}'\non_error = 'continue'
        fields = { status = 'http.status', server = 'http.headers.server', ms = 'http.elapsed_ms' }"
    );
    let rows = sandbox.job(job).run().assert_success().values();
    for row in &rows {
        assert!(
            row["n"] == row["code"] && row["text"] == row["name"] && row["status"] == row["code"],
            "{row}"
        );
        assert!(row["server"].is_string() && row["ms"].is_u64(), "{row}");
    }
    assert_eq!(rows.iter().map(|row| row["_error"].is_string()).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_csv_input_is_not_misread_in_silence() {
    let run = |csv: &str, setting: &str| {
        let sandbox = Sandbox::new();
        sandbox.write("in.csv", csv);
        sandbox.job(format!("[input]\npath = 'in.csv'\n{setting}")).run()
    };
    run("name,,\nbob,x,y\nal,z,w\n", "").assert_code(1).assert_says("`skip_lines`");
    run("Sales,,\nname,q1,q2\nal,1,2\n", "")
        .assert_success()
        .assert_rows([r#"{"name":"al","q1":"1","q2":"2"}"#]);
    for name in ["stat", "row.stat", "$.stat"] {
        let outcome = run("id,status\n1,a\n", &format!("where = \"{name} = 'a'\""));
        outcome.assert_code(1).assert_says("`where` names `stat`, but the columns are: id, status");
    }
    assert_eq!(run("id,Status\n1,a\n2,b\n", "where = \"status = 'a'\"").assert_success().rows().len(), 1);
}
