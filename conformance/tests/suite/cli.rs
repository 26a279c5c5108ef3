//! The commands: what they say, how they end, and what they leave alone.

use std::io::Read;
use std::process::Command;

use flumen_conformance::*;

fn step(server: &Server, path: &str, rest: &str) -> String {
    format!("[[step]]\nurl = '{}'\n{rest}\n", server.url(path))
}

fn files(sandbox: &Sandbox) -> Vec<String> {
    let names = std::fs::read_dir(sandbox.dir()).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

const IDS: &str = "[input]\nrange = { from = 0, to = 4, step = 1 }\n";

#[test]
fn the_closing_line_accounts_for_every_row() {
    let server = Server::start(|request| match request.path() {
        "/0" if request.repeats == 0 => Reply::empty(503),
        "/1" if request.repeats == 0 => Reply::empty(400),
        "/2" => Reply::empty(404),
        _ => Reply::json(json!({"text": "=1+1"})),
    });
    let rules = "mode = 'enrich'\non_error = 'reject'\non = [{ status = 404, action = 'skip' }]";
    let sandbox = Sandbox::new();
    sandbox.write("a job.toml", IDS.to_owned() + &step(&server, "/{{ row.start }}", rules));
    let outcome = sandbox.flumen(["run", "a job.toml", "-o", "out.csv"]).run();
    outcome.assert_success();
    outcome.assert_says(
        "done: 4 rows in, 2 out, 1 skipped, 1 rejected, 2 formulas guarded; 5 requests (1 retry)",
    );
    outcome.assert_says("flumen run 'a job.toml' --output out.csv --replay 'a job.rejects.ndjson'");
    let replay = sandbox.flumen([
        "run",
        "a job.toml",
        "--output",
        "out.csv",
        "--replay",
        "a job.rejects.ndjson",
        "-q",
    ]);
    assert_eq!(replay.run().assert_success().stderr, "");
    assert_eq!(sandbox.read("out.csv").lines().count(), 4);
}

#[test]
fn a_failure_says_how_to_continue_and_nothing_a_terminal_would_act_on() {
    let server = Server::start(|request| match request.path() {
        "/1" => Reply::json("[1]").header("link", "</2>; rel=next"),
        _ => Reply::new("text/plain", "\x1b]0;title\x07\u{9b}2J").status(418),
    });
    let (sandbox, job) =
        (Sandbox::new(), step(&server, "/1", "paginate = { type = 'link' }\n[output]\npath = 'o.ndjson'"));
    let first = sandbox.job(&job).args(["-vv"]).run();
    first.assert_code(1).assert_says("to continue: run the same command again\n");
    assert!(!first.stderr.contains(|c: char| c.is_control() && c != '\n'), "{first:?}");
    sandbox.job(&job).run().assert_code(1).assert_says("to start over instead, add --restart");
    sandbox.job(&job).args(["--restart"]).run().assert_says("again without --restart");
}

#[test]
fn the_summary_is_written_for_a_bad_job_and_its_path_is_checked_first() {
    let (server, sandbox) = (Server::start(|_| Reply::json("[]")), Sandbox::new());
    let summary = sandbox.job("[[step]]\nurll = 'x'").run().assert_code(2).summary();
    assert_eq!(summary["outcome"], "failed");
    assert!(summary["error"].as_str().unwrap().contains("urll"));
    sandbox.write("job.toml", step(&server, "/", ""));
    for path in ["absent/summary.json", "./job.toml"] {
        sandbox.flumen(["run", "job.toml", "--summary", path]).run().assert_code(2).assert_says("--summary");
    }
    assert_eq!(server.count(), 0);
    sandbox.flumen(["check", "job.toml"]).run().assert_success().assert_says("1 step and no error");
}

#[test]
fn the_first_signal_finishes_and_the_second_stops() {
    let (server, sandbox) = (Server::start(|_| Reply::silence()), Sandbox::new());
    let reading = sandbox.job(step(&server, "/", "")).spawn();
    reading.wait_until("a request", || server.count() == 1);
    reading.signal("TERM");
    assert_eq!(reading.wait().assert_code(130).summary()["outcome"], "interrupted");

    let sending = sandbox.job(IDS.to_owned() + &step(&server, "/", "mode = 'send'")).spawn();
    sending.wait_until("a request", || server.count() == 2);
    sending.signal("INT");
    sending.wait_until("it said so", || sending.stderr().contains("finishing what is in flight"));
    sending.signal("INT");
    assert_eq!(sending.wait().assert_code(130).assert_says("at once").summary()["outcome"], "failed");
}

#[test]
fn a_closed_pipe_is_a_failure_only_if_work_is_left_undone() {
    let row = json!({"text": "x".repeat(1000)});
    let server = Server::start(move |_| Reply::ndjson(vec![&row; 20_000]));
    for (rest, code) in [("", 0), ("output = { path = 'copy.ndjson' }", 1)] {
        let sandbox = Sandbox::new();
        let running = sandbox.job(step(&server, "/", rest)).hold_stdout().spawn();
        running.take_stdout().read_exact(&mut [0; 10]).unwrap();
        let outcome = running.wait();
        assert_eq!(outcome.assert_code(code).stderr.is_empty(), code == 0, "{outcome:?}");
    }
}

#[test]
fn progress_is_plain_lines_when_no_terminal_shows_it() {
    let server = Server::start(|_| Reply::empty(429).header("retry-after", 50));
    let sandbox = Sandbox::new();
    let running = sandbox.job(step(&server, "/", "name = 'slow'")).spawn();
    running.wait_until("a line of progress", || running.stderr().contains("] slow: 0 rows, 0 B, waiting 4"));
    assert!(!running.kill().stderr.contains('\x1b'));
}

#[test]
fn test_shows_one_page_and_writes_nothing() {
    let server = Server::start(|request| match request.path() {
        "/list" => Reply::json(json!({"data": [{"id": 1}, {"id": 2}], "next_cursor": "c2"})),
        _ => Reply::json(json!({"echo": request.header("x-api-key"), "address": {"city": "Oslo"}})),
    });
    let paging = "records = '$.data'\npaginate = { type = 'cursor', from = '$.next_cursor' }";
    let first =
        format!("{paging}\noutput = {{ path = 'list.csv' }}\nbookmark = {{ b = {{ max = '$.id' }} }}");
    let second = "name = 'one'\nmode = 'enrich'\nheaders = { X-API-Key = 'key-12345' }\non_error = 'reject'";
    let sandbox = Sandbox::new();
    let steps = step(&server, "/list", &first) + &step(&server, "/one/{{ row.id }}", second);
    sandbox.write("job.toml", steps + "[output]\npath = 'out.csv'");

    let outcome = sandbox.flumen(["test", "job.toml"]).run();
    outcome.assert_rows([r#"{"id":1}"#, r#"{"id":2}"#]).assert_says("> GET").assert_says("200 OK");
    outcome.assert_says("/list?cursor=c2");
    let outcome = sandbox.flumen(["test", "job.toml", "--step", "one"]).run();
    outcome.assert_rows([r#"{"id":1,"echo":"***","address":{"city":"Oslo"}}"#]).assert_hides("key-12345");
    outcome.assert_says(r#"address_city = "$.address.city""#);
    assert_eq!(server.targets(), ["/list", "/list", "/one/1"]);
    assert_eq!(files(&sandbox), ["job.toml"]);
    sandbox.flumen(["test", "job.toml", "--step", "two"]).run().assert_code(2).assert_says("step 1, one");
}

#[test]
fn test_shows_the_response_that_fails_and_the_mend() {
    let server = Server::start(|_| Reply::json(json!({"items": [{"id": 1}]})));
    let sandbox = Sandbox::new();
    sandbox.write("job.toml", step(&server, "/", "records = '$.data'\non_error = 'skip'"));
    let outcome = sandbox.flumen(["test", "job.toml"]).run();
    outcome.assert_code(1).assert_says(r#"< {"items":[{"id":1}]}"#).assert_says(r#"records = "$.items""#);
}

#[test]
fn test_asks_before_any_step_changes_data() {
    let server = Server::start(|_| Reply::json(json!({"token": "tok-12345"})));
    let login = step(&server, "/login", "name = 'login'\nmode = 'capture'\nmethod = 'POST'");
    let send = "mode = 'send'\nbatch = { size = 3 }\nheaders = { Authorization = 'Bearer {{ var.login.body.token }}' }";
    let sandbox = Sandbox::new();
    sandbox.write("job.toml", [IDS, &login, &step(&server, "/rows", send)].concat());
    for command in ["test", "curl"] {
        sandbox
            .flumen([command, "job.toml"])
            .stdin("y\n")
            .run()
            .assert_code(2)
            .assert_says("/login")
            .assert_says("--yes");
    }
    assert_eq!(server.count(), 0);
    sandbox.flumen(["curl", "job.toml", "--yes"]).run().assert_success().assert_hides("tok-12345");
    sandbox.flumen(["test", "job.toml", "--yes"]).run().assert_says("sent: 1 row").assert_hides("tok-12345");
    assert_eq!(server.targets(), ["/login", "/login", "/rows"]);
    assert_eq!(server.requests()[2].json(), json!([{"start": 0, "end": 1}]));
    assert_eq!(files(&sandbox), ["job.toml"]);
}

#[test]
fn test_reads_the_state_and_keeps_only_a_rotated_token() {
    let tokens = Server::start(|request| {
        match request.form("refresh_token") == Some(format!("refresh-{}", request.index)) {
            true => Reply::json(
                json!({"access_token": "access", "refresh_token": format!("refresh-{}", request.index + 1)}),
            ),
            false => Reply::json(json!({"error": "invalid_grant"})).status(400),
        }
    });
    let server = Server::start(|request| Reply::json(json!([{"id": request.index + 1}])));
    let auth = format!(
        "type = 'oauth2', token_url = '{}', client_id = 'c', refresh_token = 'refresh-0'",
        tokens.url("/")
    );
    let bookmark = "bookmark = { b = { max = '$.id', start = 0 } }";
    let job =
        format!("[connections.api]\nauth = {{ {auth} }}\n") + &step(&server, "/{{ bookmark.b }}", bookmark);
    let sandbox = Sandbox::new();
    sandbox.write("job.toml", job);
    for command in ["test", "run", "test", "run"] {
        sandbox.flumen([command, "job.toml"]).run().assert_success();
    }
    assert_eq!(server.targets(), ["/0", "/0", "/2", "/2"]);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn real_curl_sends_the_same_request() {
    let (authority, sandbox) = (Authority::new("ca"), Sandbox::new());
    let server = Server::start_tls(authority.loopback().server_config(), |_| Reply::json("{}"));
    sandbox.write("ca.pem", authority.pem());
    sandbox.write("rows.ndjson", json!({"t": "it's $(a) `b` \"c\" \\ %s ! {1,2} [3] é"}).to_string());
    let requests = [
        "query = { q = '{{ row.t }}', 'a[0]' = [1, 2] }\nheaders = { X-Text = '{{ row.t }}', X-Empty = '' }",
        "method = 'HEAD'",
        "method = 'POST'",
        "method = 'GET'\njson = { t = '{{ row.t }}' }\naccept = 'json'",
        "method = 'PUT'\nform = { t = '{{ row.t }}' }\nidempotency_key = true",
        "body = \"@-{{ row.t }}\\r\\n\\u001b1\"",
        "body_base64 = 'LQD/Cgo='",
        "mode = 'send'\nbatch = { size = 2, as = 'ndjson' }",
        "mode = 'send'\nbatch = { size = 2, compress = 'gzip' }",
    ];
    for request in requests {
        let head =
            "[input]\npath = 'rows.ndjson'\n[connections.api]\ntls = { ca = 'ca.pem' }\nproxy = false\n";
        sandbox.job(head.to_owned() + &step(&server, "/a/{{ row.t }}", request)).run().assert_success();
        let command = sandbox.flumen(["curl", "job.toml"]).run();
        output_of(
            Command::new("sh").args(["-c", command.assert_success().text()]).current_dir(sandbox.dir()),
        );
        let seen = server.requests();
        let [ours, curls] = [2, 1].map(|back| {
            let Request { method, target, mut headers, mut body, .. } = seen[seen.len() - back].clone();
            if request.contains("gzip") {
                headers.retain(|(name, _)| !name.eq_ignore_ascii_case("content-length"));
                body = output_of(Command::new("gzip").arg("-dc").arg(sandbox.write("body.gz", body))).into();
            }
            headers.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
            headers.sort();
            (method, target, headers, body)
        });
        assert_eq!(ours, curls, "{}", command.text());
    }
    assert_eq!(server.count(), 2 * requests.len());
}

#[test]
fn curl_masks_secrets_and_sends_nothing() {
    let (server, sandbox) = (Server::start(|_| Reply::empty(200)), Sandbox::new());
    let token = format!(
        "type = 'oauth2', token_url = '{}', client_id = 'c', client_secret = 's3cr3t'",
        server.url("/")
    );
    for (auth, shown) in [
        ("type = 'digest', username = 'ann', password = 's3cr3t'", "--digest --user 'ann:***'"),
        ("type = 'api_key', query = 'k', value = 's3cr3t'", "?k=***"),
        (&token, "-H 'authorization: Bearer ***'"),
    ] {
        let proxy = format!("url = 'socks5://bob:s3cr3t@127.0.0.1:{}'", server.port());
        let connection = format!("[connections.api]\nauth = {{ {auth} }}\nproxy = {{ {proxy} }}\n");
        sandbox.write("job.toml", connection + &step(&server, "/", "json = { password = \"s3'cr3t\" }"));
        let outcome = sandbox.flumen(["curl", "job.toml"]).run();
        let command = outcome.assert_success().assert_hides("cr3t").text();
        assert!(
            [shown, "--proxy socks5h://", "--proxy-user 'bob:***'"].iter().all(|part| command.contains(part)),
            "{command}"
        );
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn the_demo_pages_enriches_retries_and_keeps_an_edited_job() {
    let sandbox = Sandbox::new();
    let demo = || sandbox.flumen(["demo", "--port", "0"]);
    demo().run().assert_success().assert_says("600 rows out; 607 requests (1 retry)");
    assert_eq!(sandbox.read("flumen-demo.csv").lines().count(), 601);
    let edited = sandbox.read("flumen-demo.toml").replace("flumen-demo.csv", "-");
    sandbox.write("flumen-demo.toml", &edited);
    assert_eq!(demo().args(["--limit", "2"]).run().assert_success().values()[1]["order"], 2);
    assert_eq!(sandbox.read("flumen-demo.toml"), edited);

    let serving = demo().args(["--serve"]).spawn();
    serving.wait_until("it serves", || serving.stderr().contains("flumen run"));
    let said = serving.stderr();
    let url = said.split_whitespace().find(|word| word.ends_with("/orders")).unwrap();
    assert_eq!(sandbox.flumen(["get", url]).run().assert_success().rows().len(), 600);
}

#[test]
fn help_schema_and_completions() {
    let sandbox = Sandbox::new();
    let text = |args: &[&str]| sandbox.flumen(args).run().assert_success().text().to_owned();
    assert!(text(&["--help"]).contains("flumen demo") && text(&["get", "--help"]).contains("Examples"));
    assert!(serde_json::from_str::<Value>(&text(&["schema"])).unwrap()["properties"]["step"].is_object());
    assert!(text(&["completions", "bash"]).contains("--replay"));
    sandbox.flumen(["run"]).run().assert_code(2);
}

#[test]
fn secrets_in_a_text_body_are_masked() {
    let server = Server::start(|request| Reply::json(json!({"echo": request.text()})).status(400));
    for body in [
        r#"{"password": "hunter2"}"#,
        r#"{"n": {{ row.start }}, "password": "{{ var.word }}"}"#,
        "<login><Password>hunter2</Password></login>",
    ] {
        let sandbox = Sandbox::new();
        let request = step(&server, "/", &format!("body = '{body}'"));
        sandbox.write("job.toml", format!("[vars]\nword = 'hunter2'\n{IDS}{request}"));
        sandbox.flumen(["curl", "job.toml"]).run().assert_success().assert_hides("hunter2");
        sandbox.flumen(["run", "job.toml", "-vv"]).run().assert_code(1).assert_hides("hunter2");
    }
    assert!(server.requests().iter().all(|request| request.text().contains("hunter2")));
}

#[test]
fn a_whole_row_is_a_form() {
    let server = Server::start(|_| Reply::empty(204));
    let run = |form: &str| {
        Sandbox::new()
            .job(IDS.to_owned() + &step(&server, "/", &format!("mode = 'send'\nform = '{form}'")))
            .run()
    };
    run("{{ row }}").assert_success();
    assert_eq!(server.requests()[0].text(), "start=0&end=1");
    run("a={{ row.start }}").assert_code(2).assert_says("must be a table");
}
