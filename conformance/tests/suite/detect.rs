//! `flumen get` and `flumen init` on the shapes that real APIs have.

use std::ops::Range;

use flumen_conformance::*;

/// The body of a page, from its records and what names the next.
type Shape = fn(Vec<Value>, Option<String>) -> Value;

/// Seven records, three to a page.
fn page(start: usize) -> Vec<Value> {
    records(start.min(7)..(start + 3).min(7))
}

fn records(ids: Range<usize>) -> Vec<Value> {
    ids.map(|id| json!({"id": id})).collect()
}

fn after(start: usize) -> Option<usize> {
    Some(start + 3).filter(|&next| next < 7)
}

/// Both `get` and the job that `init` prints read all seven records, and `get` asks for no page twice.
#[track_caller]
fn reads_all(target: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
    let (server, sandbox) = (Server::start(script), Sandbox::new());
    sandbox.flumen(["get", &server.url(target)]).run().assert_rows(records(0..7)).assert_says("paginate = ");
    let mut targets = server.targets();
    targets.sort();
    assert!(targets.windows(2).all(|pair| pair[0] != pair[1]) && targets.len() <= 8, "{targets:?}");

    let before = server.count();
    let job = sandbox.flumen(["init", &server.url(target)]).run();
    job.assert_success();
    assert_eq!(server.count(), before + 1);
    sandbox.job(job.text()).run().assert_rows(records(0..7));
}

#[test]
fn link_headers() {
    reads_all("/items", |request| {
        let start = request.number("from").unwrap_or(0);
        let links = after(start).map(|next| format!("</items?from={next}>; rel=\"next\""));
        links.into_iter().fold(Reply::json(json!(page(start))), |reply, link| reply.header("link", link))
    });
}

#[test]
fn next_urls() {
    let shapes: [Shape; 5] = [
        |page, next| json!({"count": 7, "next": next, "results": page}),
        |page, next| json!({"@odata.context": "x", "value": page, "@odata.nextLink": next}),
        |page, next| json!({"data": page, "included": [{"id": 9}], "links": {"next": next}}),
        |page, next| json!({"_embedded": {"things": page}, "_links": {"next": {"href": next}}}),
        |page, next| json!({"resourceType": "Bundle", "id": "b", "link": [{"relation": "next", "url": next}], "entry": page}),
    ];
    for shape in shapes {
        reads_all("/x", move |request| {
            let start = request.number("p").unwrap_or(0);
            Reply::json(shape(page(start), after(start).map(|next| format!("/x?p={next}"))))
        });
    }
}

#[test]
fn cursors() {
    let shapes: [(&str, Shape); 4] = [
        (
            "cursor",
            |page, next| json!({"ok": true, "members": page, "response_metadata": {"next_cursor": next.unwrap_or_default()}}),
        ),
        ("pageToken", |page, next| json!({"kind": "list", "files": page, "nextPageToken": next})),
        (
            "start_cursor",
            |page, next| json!({"object": "list", "results": page, "has_more": next.is_some(), "next_cursor": next}),
        ),
        (
            "cursor",
            |page, next| json!({"data": page, "meta": {"has_more": next.is_some(), "next_cursor": next.unwrap_or("9".into())}}),
        ),
    ];
    for (parameter, shape) in shapes {
        reads_all("/x", move |request| {
            let start = request.number(parameter).unwrap_or(0);
            Reply::json(shape(page(start), after(start).map(|next| next.to_string())))
        });
    }
}

#[test]
fn a_cursor_leaves_a_time_in_its_place() {
    reads_all("/x?after=2026-01-01", |request| {
        assert_eq!(request.query("after").unwrap(), "2026-01-01");
        let start = request.number("cursor").unwrap_or(0);
        Reply::json(json!({"data": page(start), "next_cursor": after(start)}))
    });
}

fn stripe(request: &Request) -> Reply {
    let start = request.number("starting_after").map_or(0, |last| last + 1);
    Reply::json(
        json!({"object": "list", "data": page(start), "has_more": after(start).is_some(), "url": "/v1/x"}),
    )
}

#[test]
fn the_last_id_as_a_cursor() {
    reads_all("/v1/x", stripe);
    let server = Server::start(stripe);
    let job = format!("[[step]]\nurl = '{}'\nrecords = '$.data'", server.url("/v1/x"));
    Sandbox::new().job(job).run().assert_code(1).assert_says("query.starting_after");
}

#[test]
fn offsets_and_page_numbers() {
    reads_all("/x", |request| {
        let start = request.number("offset").unwrap_or(0);
        Reply::json(json!({"items": page(start), "offset": start, "limit": 3, "total": 7}))
    });
    reads_all("/search", |request| {
        let start = request.number("startAt").unwrap_or(0);
        Reply::json(json!({"startAt": start, "maxResults": 3, "total": 7, "issues": page(start)}))
    });
    reads_all("/x", |request| {
        let number = request.number("page").unwrap_or(1);
        Reply::json(json!({"data": page(number * 3 - 3), "meta": {"current_page": number, "last_page": 3}}))
    });
    reads_all("/x", |request| {
        let number = request.number("page").unwrap_or(0);
        Reply::json(
            json!({"content": page(number * 3), "number": number, "totalPages": 3, "totalElements": 7}),
        )
    });
    reads_all("/x", |request| {
        let number = request.number("page").unwrap_or(1);
        Reply::json(
            json!({"result": page(number * 3 - 3), "result_info": {"page": number, "total_count": 7}}),
        )
    });
    reads_all("/x", |request| {
        let number = request.number("page").unwrap_or(1);
        let context = json!({"page": number, "has_more_page": number < 3});
        Reply::json(json!({"invoices": page(number * 3 - 3), "page_context": context}))
    });
    reads_all("/x?page=1", |request| {
        Reply::json(json!({"data": page(request.number("page").unwrap() * 3 - 3), "total": 2}))
    });
    reads_all("/x?page=1", |request| {
        let start = request.number("page").unwrap() * 3 - 3;
        Reply::json(json!({"data": page(start), "has_more": after(start).is_some()}))
    });
    reads_all("/x?_page=1", |request| {
        Reply::json(json!(page(request.number("_page").unwrap() * 3 - 3))).header("x-total-count", 7)
    });
}

#[test]
fn csv_pages_by_a_header() {
    let server = Server::start(|request| match request.query("locator") {
        None => Reply::new("text/csv", "id\n1\n").header("sforce-locator", "MQ"),
        Some(_) => Reply::new("text/csv", "id\n2\n").header("sforce-locator", "null"),
    });
    Sandbox::new()
        .flumen(["get", &server.url("/results")])
        .run()
        .assert_rows([r#"{"id":"1"}"#, r#"{"id":"2"}"#]);
}

#[test]
fn graphql_is_sent_only_with_leave() {
    let server = Server::start(|request| {
        let start = request.json()["variables"]["c"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
        let edges: Vec<_> = page(start).into_iter().map(|node| json!({"node": node})).collect();
        let info = json!({"hasNextPage": after(start).is_some(), "endCursor": (start + 3).to_string()});
        Reply::json(json!({"data": {"shop": {"id": "s", "orders": {"edges": edges, "pageInfo": info}}}}))
    });
    let sandbox = Sandbox::new();
    let query =
        json!({"query": "query($c: String) { shop { orders(first: 3, after: $c) { id }} }"}).to_string();
    let init = || sandbox.flumen(["init", &server.url("/graphql"), "-d", &query]);
    init().run().assert_code(2).assert_says("--yes");
    assert_eq!(server.count(), 0);
    let job = init().args(["--yes"]).run();
    sandbox.job(job.assert_success().text()).run().assert_rows(records(0..7));
    assert_eq!(server.requests()[0].text(), query);
}

#[test]
fn a_listing_that_cannot_be_followed_never_succeeds() {
    let replies: [fn() -> Reply; 8] = [
        || Reply::json(json!({"data": page(0), "totalRecordCount": 7})),
        || Reply::json(json!(page(0))).header("x-total-pages", 3),
        || Reply::json(json!(page(0))).header("content-range", "0-2/7"),
        || Reply::json(json!({"data": page(0), "total": 7})),
        || Reply::json(json!({"entries": page(0), "cursor": "abc", "has_more": true})),
        || Reply::json(json!({"hits": {"total": {"value": 7}, "hits": page(0)}})),
        || Reply::json(json!({"records": page(0), "offset": "itr/rec"})),
        || Reply::json(json!(page(0))).header("x-next-cursor", "abc"),
    ];
    for reply in replies {
        let (server, sandbox) = (Server::start(move |_| reply()), Sandbox::new());
        let get = || sandbox.flumen(["get", &server.url("/x")]);
        get()
            .args(["-o", "out.csv"])
            .run()
            .assert_code(1)
            .assert_says("more records")
            .assert_says("--one-page");
        assert!(!sandbox.exists("out.csv"));
        get().args(["--limit", "5"]).run().assert_code(1);
        get().args(["--limit", "2"]).run().assert_rows(records(0..2));
        get().args(["--one-page"]).run().assert_rows(page(0));
        let job = sandbox.flumen(["init", &server.url("/x")]).run();
        sandbox.job(job.assert_says("does not show how").text()).run().assert_code(1);
    }
}

#[test]
fn weaker_signs_of_more_are_told() {
    let server = Server::start(|request| match request.path() {
        "/feed" => {
            Reply::new("application/atom+xml", "<feed xmlns='a'><link rel='next' href='/2'/><entry/></feed>")
        }
        _ => Reply::json(json!(page(0))),
    });
    let sandbox = Sandbox::new();
    sandbox
        .flumen(["get", &server.url("/x?limit=3")])
        .run()
        .assert_rows(page(0))
        .assert_says("may have more");
    sandbox.flumen(["get", &server.url("/feed")]).run().assert_code(1).assert_says("more records");
    let job = sandbox.flumen(["init", &server.url("/feed")]).run();
    sandbox.job(job.text()).run().assert_code(1).assert_says("rule matched");
}

#[test]
fn get_continues_a_file() {
    let server = Server::start(|request| match request.number("starting_after") {
        Some(5) if request.repeats == 0 => Reply::empty(418),
        _ => stripe(request),
    });
    let sandbox = Sandbox::new();
    let get = || sandbox.flumen(["get", &server.url("/x"), "-o", "out.csv"]).run();
    get().assert_code(1).assert_says("to continue");
    get().assert_success().assert_says("continuing an earlier run; until held");
    assert_eq!(sandbox.read("out.csv").lines().collect::<String>(), "id0123456");
    assert_eq!(std::fs::read_dir(sandbox.dir()).unwrap().count(), 1);
}

#[test]
fn records_are_not_guessed() {
    let order = json!({"id": 1, "total": 99, "items": page(0)});
    let bodies =
        [order.clone(), json!({"users": page(0), "groups": page(3)}), json!({"data": [], "total": 0})];
    let server = Server::start(move |request| Reply::json(&bodies[request.number("n").unwrap()]));
    let get = |target| Sandbox::new().flumen(["get", &server.url(target)]).run();
    get("/x?n=0").assert_rows([order]).assert_says("a single record");
    get("/x?n=1").assert_code(1).assert_says("$.users, $.groups");
    get("/groups?n=1").assert_rows(page(3));
    get("/x?n=2").assert_rows([""; 0]);
    let sandbox = Sandbox::new();
    let chosen =
        sandbox.flumen(["get", &server.url("/x?n=1"), "--records", "$.users", "--field", "n=$.id", "-q"]);
    assert_eq!(chosen.run().assert_rows((0..3).map(|n| json!({"n": n}))).stderr, "");
    let twice = sandbox.flumen(["get", &server.url("/x?n=1"), "--field", "n=$.a", "--field", "n=$.b"]);
    twice.run().assert_code(2).assert_says("are called `n`");
}

#[test]
fn a_doubtful_document_fails() {
    let cases = [
        (json!({"items": [], "orders": page(0)}), "$.items, $.orders"),
        (json!([{"page": 1, "pages": 3}, page(0)]), "$, $[1]"),
        (json!({"values": ["a"], "orders": page(0)}), "$.values, $.orders"),
        (json!({"id": "request", "data": page(0), "has_more": true}), "more records"),
        (json!({"success": false, "error": {"info": "bad key"}}), "bad key"),
        (json!({"status": "error", "data": [], "message": "over quota"}), "over quota"),
        (json!({"data": [], "errors": ["over quota"], "meta": {}}), "over quota"),
    ];
    for (body, text) in cases {
        let server = Server::start(move |_| Reply::json(&body));
        Sandbox::new().flumen(["get", &server.url("/x")]).run().assert_code(1).assert_says(text);
    }
}

#[test]
fn xml_records() {
    let get = |body: &'static str| {
        let server = Server::start(move |_| Reply::new("application/xml", body));
        Sandbox::new().flumen(["get", &server.url("/x"), "--field", "t=./t"]).run()
    };
    for body in [
        "<feed xmlns='a'><t>0</t><entry><t>1</t></entry><entry><t>2</t></entry></feed>",
        "<rss><channel><t>0</t><item><t>1</t></item><item><t>2</t></item></channel></rss>",
        "<users total='2'><user><t>1</t></user><user><t>2</t></user></users>",
    ] {
        get(body).assert_rows([r#"{"t":"1"}"#, r#"{"t":"2"}"#]);
    }
    get("<order><t>1</t><line/><line/></order>").assert_success().assert_says("a single record");
    get("<feed><totalResults>7</totalResults><entry/></feed>").assert_code(1).assert_says("more records");
    get("<users total='7'><user/><user/></users>").assert_code(1).assert_says("more records");
}

#[test]
fn init_hides_a_repeated_secret_and_keeps_a_word_that_equals_one() {
    let server = Server::start(|request| Reply::json(json!({request.path()[1..].to_owned(): page(0)})));
    for (key, is_shown) in [("things", true), ("k3y0f7h1ng5", false)] {
        let sandbox = Sandbox::new();
        let job = sandbox.flumen(["init", &server.url(&format!("/{key}?key={key}"))]).run();
        assert_eq!(job.text().contains(key), is_shown, "{}", job.text());
        sandbox.job(job.text()).env("API_KEY", key).run().assert_rows(page(0));
    }
}

#[test]
fn xml_in_another_encoding_shows_its_records() {
    let body = b"<?xml version='1.0' encoding='latin1'?><a><b><t>\xe9</t></b><b><t>2</t></b></a>";
    let server = Server::start(move |_| Reply::new("application/xml", &body[..]));
    let outcome = Sandbox::new().flumen(["get", &server.url("/x"), "--field", "t=./t"]).run();
    outcome.assert_rows([r#"{"t":"é"}"#, r#"{"t":"2"}"#]);
}

#[test]
fn an_error_in_a_200_fails() {
    let server = Server::start(|request| match request.path() {
        "/slack" => Reply::json(json!({"ok": false, "error": "not_authed"})),
        "/graphql" => Reply::json(json!({"errors": [{"message": "no such field"}]})),
        _ => Reply::new("text/html", "<!DOCTYPE html><title>Sign in</title>"),
    });
    for (path, text) in [("/slack", "not_authed"), ("/graphql", "no such field"), ("/login", "Sign in")] {
        Sandbox::new().flumen(["get", &server.url(path)]).run().assert_code(1).assert_says(text);
    }
}

#[test]
fn a_big_export_is_downloaded_once() {
    let rows: Vec<_> =
        (0..110_000).map(|id| format!(r#"{{"id":{id},"n":1e400,"t":"{:80}"}}"#, "],\\\"")).collect();
    let (lines, list) = (rows.join("\n"), rows.join(","));
    let server = Server::start(move |request| match request.path() {
        "/lines" => Reply::new("application/octet-stream", lines.clone()),
        "/whole" => Reply::json(format!(r#"{{"data":[{list}],"next":null}}"#)),
        _ => Reply::json(format!(r#"{{"data":[{list}],"next":"/more?page=2"}}"#)),
    });
    let sandbox = Sandbox::new();
    for path in ["/lines", "/whole"] {
        sandbox.flumen(["get", &server.url(path)]).run().assert_rows(&rows);
    }
    sandbox.flumen(["get", &server.url("/first")]).run().assert_code(1).assert_says("more records");
    assert_eq!(server.targets(), ["/lines", "/whole", "/first"]);
}

#[test]
fn an_endless_feed_gives_rows_and_a_job() {
    let server = Server::start(|request| {
        let (media, first) = match request.path() {
            "/events" => ("text/event-stream", "data: {\"seq\":1}\n\n"),
            _ => ("application/json", "{\"seq\":1}\n"),
        };
        Reply::new(media, first.repeat(2)).close_delimited().stall_after(first.len())
    });
    let sandbox = Sandbox::new();
    for path in ["/events", "/changes"] {
        sandbox.flumen(["get", &server.url(path), "--limit", "1"]).run().assert_rows([r#"{"seq":1}"#]);
        let job = sandbox.flumen(["init", &server.url(path)]).run();
        assert!(job.assert_success().text().contains(r#"seq = "$.seq""#), "{job:?}");
    }
    assert_eq!(server.count(), 4);
}

#[test]
fn the_first_request_is_retried() {
    let server = Server::start(|request| match request.index {
        0 => Reply::empty(503),
        1 => Reply::json(json!({"data": page(0)})).cut_after(12),
        _ => Reply::json(json!({"data": page(0)})),
    });
    Sandbox::new()
        .flumen(["get", &server.url("/x")])
        .run()
        .assert_rows(page(0))
        .assert_says("3 requests (2 retries)");
}

#[test]
fn flags_are_text_and_secrets_stay_hidden() {
    let server = Server::start(|request| match request.path() {
        "/echo" => Reply::json(json!({"error": "bad tok-12345 or key-67890 or hunter22"})).status(400),
        _ => Reply::json(json!([{"id": 1, "user": {"name": "a", "tags": []}, "user_name": 2, "a b": null}])),
    });
    let sandbox = Sandbox::new();
    let run = |command: &[&str], path: &str| {
        let url = server.url(&format!("{path}?q={{{{env.HOME}}}}&api_key=key-67890"));
        let headers = ["-H", "Authorization: Bearer tok-12345", "-H", "X-Note: {{ env.HOME }}"];
        let outcome = sandbox.flumen(command).args([url]).args(headers).run();
        outcome.assert_hides("tok-12345").assert_hides("key-67890");
        outcome
    };
    run(&["get", "-vv"], "/x").assert_success();
    run(&["get"], "/echo").assert_code(1).assert_says("or hunter22");
    run(&["init", "-y", "-d", r#"{"password":"hunter22"}"#], "/echo").assert_code(1).assert_hides("hunter22");
    let job = run(&["init"], "/x");
    let outcome = sandbox.job(job.text()).env("API_TOKEN", "tok-12345").env("API_KEY", "key-67890").run();
    outcome.assert_rows([r#"{"id":1,"user_name_":"a","user_tags":[],"user_name":2,"a b":null}"#]);
    for request in server.requests() {
        assert_eq!(request.query("q").unwrap(), "{{env.HOME}}");
        assert_eq!(request.query("api_key").unwrap(), "key-67890");
        assert_eq!(request.header("x-note"), Some("{{ env.HOME }}"));
        assert_eq!(request.header("authorization"), Some("Bearer tok-12345"));
    }
    run(&["get", "-H", "tok-12345"], "/x").assert_code(2);
}

#[test]
fn a_private_certificate_needs_ca_or_k() {
    let (authority, sandbox) = (Authority::new("ca"), Sandbox::new());
    let server = Server::start_tls(authority.loopback().server_config(), |_| Reply::json(json!(page(0))));
    sandbox.write("ca.pem", authority.pem());
    let get = || sandbox.flumen(["get", &server.url("/x")]);
    get().run().assert_code(1).assert_says("certificate");
    get().args(["--ca", "ca.pem"]).run().assert_rows(page(0));
    assert_eq!(get().args(["-k"]).run().assert_rows(page(0)).stderr.matches("warning").count(), 1);
}
