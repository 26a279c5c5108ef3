//! Every way to page, and every way for a listing to seem complete when it is not.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flumen_conformance::*;

/// The records of a listing of `count`, from `start` on.
fn window(count: usize, start: usize, size: usize) -> Vec<Value> {
    numbered(start.min(count)..(start + size).min(count))
}

/// Answers `?cursor=N` with the Nth of `pages`, and with the first if there is no cursor.
fn pages(pages: Vec<Value>) -> Server {
    Server::start(move |request| Reply::json(&pages[request.number("cursor").unwrap_or(0)]))
}

fn stop_reason(outcome: &Outcome) -> Value {
    outcome.summary()["steps"][0]["stopped"].clone()
}

#[test]
fn every_type_finds_its_next_page_in_every_place() {
    type Start = fn(&Request) -> Option<usize>;
    let at: Start = |request| request.number("at");
    let in_header: Start = |request| request.header("x-at").map(|at| at.parse().unwrap());
    let in_body: Start = |request| {
        assert_eq!(request.json()["page"]["kept"], true);
        request.json()["page"].get("at").map(|at| at.as_u64().expect("a JSON number") as usize)
    };
    let cases: [(&str, Start, &str); 19] = [
        ("type = 'link'", at, "no next page"),
        ("type = 'link', rel = 'later'", |request| request.number("later"), "no next page"),
        ("type = 'next_url', from = '$.links.more'", at, "no next page"),
        ("type = 'next_url', from = 'http.headers.x-url'", at, "no next page"),
        (r#"type = 'next_url', from = "$.typed[?@.rel == 'more'].href""#, at, "no next page"),
        (r#"type = 'next_url', from = "http.body.typed[?@.rel == 'more'].href""#, at, "no next page"),
        ("type = 'cursor', from = '$.at'", |request| request.number("cursor"), "no next page"),
        ("type = 'cursor', from = 'http.headers.x-at', into = 'query.at'", at, "no next page"),
        ("type = 'cursor', from = '$.at', into = 'header.X-At'", in_header, "no next page"),
        ("type = 'cursor', from = '$.at', into = 'body.page.at'", in_body, "no next page"),
        (
            "type = 'cursor', from = 'page.last.id', into = 'query.at'",
            |r| Some(r.number("at")? + 1),
            "no next page",
        ),
        (
            "type = 'cursor', from = '$.data[-1].id', into = 'query.at'",
            |r| Some(r.number("at")? + 1),
            "no next page",
        ),
        ("type = 'offset', size = 3", |request| request.number("offset"), "empty page"),
        (
            "type = 'offset', first = 1, into = 'query.at'",
            |r| Some(r.number("at").unwrap() - 1),
            "empty page",
        ),
        ("type = 'offset', into = 'header.X-At', size_into = 'header.X-Size'", in_header, "empty page"),
        ("type = 'offset', into = 'body.page.at', size_into = 'body.page.size'", in_body, "empty page"),
        ("type = 'page'", |request| Some((request.number("page").unwrap() - 1) * 3), "empty page"),
        ("type = 'page', first = 0, into = 'query.p'", |r| Some(r.number("p").unwrap() * 3), "empty page"),
        (
            "type = 'page', until = '$.at IS NULL'",
            |r| Some((r.number("page").unwrap() - 1) * 3),
            "until held",
        ),
    ];
    for (paginate, start, reason) in cases {
        let server = Server::start(move |request| {
            let start = start(request).unwrap_or(0);
            let (data, at) = (window(8, start, 3), start + 3);
            if at >= 8 {
                return Reply::json(json!({"data": data, "typed": []}));
            }
            let url = format!("/items?at={at}");
            Reply::json(json!({"data": data, "at": at, "links": {"more": url}, "typed": [{"rel": "more", "href": url}]}))
                .header("link", format!("<{url}>; rel=\"next\", <?later={at}>; rel=later"))
                .header("x-at", at)
                .header("x-url", url)
        });
        let body = if paginate.contains("'body.") { "json.page.kept = true" } else { "" };
        println!("{paginate}");
        let outcome = fetch(&server, &format!("records = '$.data'\npaginate = {{ {paginate} }}\n{body}"));
        assert_eq!(stop_reason(outcome.assert_rows(numbered(0..8))), reason);
    }
}

#[test]
fn sizes_are_sent_with_every_page() {
    for (paginate, targets) in [
        ("type = 'offset'", ["/items?offset=0&limit=100", "/items?offset=2&limit=100"]),
        ("type = 'page', size = 2, size_into = 'query.n'", ["/items?page=1&n=2", "/items?page=2&n=2"]),
    ] {
        let server = Server::start(|request| Reply::json(json!(window(2, request.index * 2, 2))));
        fetch(&server, &format!("concurrency = 1\npaginate = {{ {paginate} }}")).assert_rows(numbered(0..2));
        assert_eq!(server.targets(), targets);
    }
}

#[test]
fn a_short_page_does_not_end_paging() {
    for (paginate, name, starts) in
        [("'offset', size = 3", "offset", [0, 3, 5]), ("'page'", "page", [1, 2, 3])]
    {
        let server = Server::start(move |request| {
            let page = starts.iter().position(|&start| request.number(name) == Some(start));
            Reply::json(json!(numbered(page.map_or(0..0, |page| [0..3, 3..5, 5..8][page].clone()))))
        });
        fetch(&server, &format!("paginate = {{ type = {paginate} }}")).assert_rows(numbered(0..8));
    }
}

#[test]
fn a_hidden_row_that_keeps_its_offset_repeats_no_other() {
    let server = Server::start(|request| {
        let mut records = window(9, request.number("offset").unwrap(), 3);
        records.retain(|record| record["id"] != 3);
        Reply::json(json!(records))
    });
    fetch(&server, "paginate = { type = 'offset', size = 3 }")
        .assert_rows(numbered((0..9).filter(|&id| id != 3)));
}

#[test]
fn a_server_may_give_fewer_than_it_was_asked_for() {
    let server =
        Server::start(|request| Reply::json(json!(window(250, request.number("offset").unwrap(), 30))));
    fetch(&server, "paginate = { type = 'offset' }").assert_rows(numbered(0..250));
}

#[test]
fn pages_of_lines_are_counted_too() {
    for (kind, head, line) in [("text/csv", "id\n", "N\n"), ("application/x-ndjson", "", "{\"id\":\"N\"}\n")]
    {
        let server = Server::start(move |request| {
            let ids = (request.number("offset").unwrap()..7).take(3);
            Reply::new(kind, ids.fold(head.to_owned(), |body, id| body + &line.replace('N', &id.to_string())))
        });
        fetch(&server, "paginate.type = 'offset'")
            .assert_rows((0..7).map(|id| json!({"id": id.to_string()})));
    }
}

#[test]
fn an_empty_page_with_a_cursor_goes_on_and_any_blank_cursor_ends() {
    for end in [json!(null), json!(""), json!(false)] {
        let server = pages(vec![
            json!({"data": numbered(0..2), "next": 1}),
            json!({"data": [], "next": "2"}),
            json!({"data": null, "next": 3}),
            json!({"data": numbered(2..4), "next": end}),
        ]);
        fetch(&server, BY_CURSOR).assert_rows(numbered(0..4));
    }
}

#[test]
fn the_next_link_is_found_among_others() {
    let headers: [&[&str]; 2] = [
        &[r#"</items?ids=1,2>; rel="prev", </items?ids=1,2&o=2>; rel=next"#],
        &[r#"</items>; rel="self""#, r#"</items?ids=1,2&o=2>; rel="next""#],
    ];
    for lines in headers {
        let server = Server::start(move |request| match request.index {
            0 => lines.iter().fold(Reply::json("[1]"), |reply, line| reply.header("link", line)),
            _ => Reply::json("[2]"),
        });
        fetch(&server, "paginate = { type = 'link' }").assert_rows([1, 2]);
        assert_eq!(server.targets()[1], "/items?ids=1,2&o=2");
    }
}

#[test]
fn a_next_url_resolves_against_the_url_that_answered_and_gains_only_the_credential() {
    let server = Server::start(|request| {
        let next = ["/api/v3/x?p=3", "?p=4", "x?p=5&a=%2f+b", ""][request.index];
        Reply::json(json!({"data": [request.index], "next": next}))
    });
    let job = format!(
        "[connections.api]
        base_url = '{}'
        auth = {{ type = 'api_key', query = 'key', value = 'open-sesame' }}
        paginate = {{ type = 'next_url', from = '$.next' }}
        [[step]]
        url = 'first'
        query.only = 'once'
        records = '$.data'",
        server.url("/api/v3")
    );
    Sandbox::new().job(job).run().assert_rows(0..4);
    let targets = ["first?only=once", "x?p=3", "x?p=4", "x?p=5&a=%2f+b"];
    assert_eq!(server.targets(), targets.map(|target| format!("/api/v3/{target}&key=open-sesame")));
}

#[test]
fn next_replaces_the_request_from_page_two_on() {
    let by_url = "type = 'next_url', from = '$.url'";
    let by_cursor = "type = 'cursor', from = '$.at'";
    for (paginate, next, expected) in [
        (by_cursor, "url = '/more', json.at = '{{ $.at }}'", r#"POST /more?a=1 {"at":"c/1"}"#),
        (by_cursor, "method = 'GET', url = '/more/{{ $.at }}'", "GET /more/c%2F1?a=1 "),
        (
            by_cursor,
            "query.after = '{{ page.last.id }}-{{ page.number }}'",
            r#"POST /items?after=0-1 {"q":1}"#,
        ),
        (by_url, "method = 'GET'", "GET /given?p=2 "),
        (by_url, "method = 'GET', query.a = 2", "GET /given?p=2&a=2 "),
        (by_url, "method = 'GET', url = '/proxy{{ $.url | raw }}'", "GET /proxy/given?p=2&a=1 "),
    ] {
        let server = Server::start(|request| match request.index {
            0 => Reply::json(json!({"data": numbered([0]), "at": "c/1", "url": "/given?p=2"})),
            _ => Reply::json(json!({"data": numbered([1])})),
        });
        let step = "query.a = 1\njson.q = 1\nrecords = '$.data'";
        fetch(&server, &format!("{step}\npaginate = {{ {paginate}, next = {{ {next} }} }}"))
            .assert_rows(numbered(0..2));
        let second = &server.requests()[1];
        assert_eq!(format!("{} {} {}", second.method, second.target, second.text()), expected);
    }
}

#[test]
fn ending_on_page_one_with_a_next_page_in_sight_fails() {
    let odata = json!({"data": [1], "@odata.nextLink": "/items?$skiptoken=2"});
    let more = json!({"data": numbered([1]), "size": 1, "has_more": true});
    let cursor = json!({"data": [1], "meta": {"next_cursor": "c"}});
    for (body, step, message) in [
        (&odata, "", r#"paginate = { type = "next_url", from = "$['@odata.nextLink']" }"#),
        (&odata, "paginate = { type = 'link' }", "@odata.nextLink"),
        (&cursor, "", r#"from = "$.meta.next_cursor", into = "query.cursor""#),
        (&cursor, "paginate = { type = 'cursor', from = '$.typo', until = '$.done' }", "$.meta.next_cursor"),
        (&more, "paginate = { type = 'cursor', from = '$.typo' }", "`has_more` is true"),
        (&more, "paginate = { type = 'cursor', from = 'page.last.typo' }", "has no `page.last.typo`"),
    ] {
        fetch(&pages(vec![body.clone()]), &format!("records = '$.data'\n{step}"))
            .assert_code(1)
            .assert_says(message);
    }
    fetch(&pages(vec![more]), "records = '$.data'").assert_success().assert_says("only one page is read");

    let linked = Server::start(|_| Reply::ndjson([r#"{"id":1}"#]).header("link", "</2>; rel=next"));
    fetch(&linked, "").assert_code(1).assert_says(r#"paginate = { type = "link" }"#);
    let until = "paginate = { type = 'link', until = 'page.number = 1' }";
    for on_purpose in
        ["paginate = false", "limit = 1", until, "mode = 'enrich'\n[input]\npath = 'one.ndjson'"]
    {
        let sandbox = Sandbox::new();
        sandbox.write("one.ndjson", "{}");
        sandbox.job(fetch_job(&linked, on_purpose)).run().assert_rows(numbered([1]));
    }
}

#[test]
fn a_last_page_that_links_to_itself_needs_until() {
    let server = pages(vec![
        json!({"data": numbered(0..2), "next": 1}),
        json!({"data": numbered(2..4), "next": 1, "last": true}),
    ]);
    fetch(&server, &BY_CURSOR.replace(" }", ", until = '$.last = true' }")).assert_rows(numbered(0..4));
    let outcome = fetch(&server, BY_CURSOR);
    assert_eq!(outcome.assert_code(1).assert_says("page 3 repeats").values(), numbered(0..4));
}

#[test]
fn a_loop_fails_before_a_row_is_repeated() {
    let server = Server::start(|_| Reply::json(json!(numbered(0..3))));
    for step in
        ["type = 'page' }", "type = 'offset', size = 3 }", "type = 'offset' }", "type = 'page' }\nlimit = 5"]
    {
        let outcome = fetch(&server, &format!("paginate = {{ {step}"));
        assert_eq!(outcome.assert_code(1).assert_says("repeats an earlier page").values(), numbered(0..3));
    }
    let circle = pages(vec![json!({"data": [], "next": 1}), json!({"data": [], "next": 0})]);
    fetch(&circle, BY_CURSOR).assert_code(1).assert_says("would never end");
}

#[test]
fn max_pages_fails_only_with_pages_left() {
    let server = pages(vec![json!({"data": [1], "next": 1}), json!({"data": [2]})]);
    fetch(&server, &BY_CURSOR.replace(" }", ", max_pages = 2 }")).assert_rows([1, 2]);
    fetch(&server, &BY_CURSOR.replace(" }", ", max_pages = 1 }")).assert_code(1).assert_says("max_pages");
}

#[test]
fn total_ends_paging_without_another_request() {
    for total in ["$.total", "http.headers.x-total"] {
        let server = Server::start(|request| {
            let data = window(20, request.number("offset").unwrap(), 3);
            Reply::json(json!({"data": data, "total": 20})).header("x-total", 20)
        });
        let step =
            format!("records = '$.data'\ntotal = '{total}'\nwhere = 'id > 9'\npaginate.type = 'offset'");
        assert_eq!(stop_reason(fetch(&server, &step).assert_rows(numbered(10..20))), "total reached");
        assert_eq!(server.count(), 7);
    }
    let server = pages(vec![json!({"data": [], "count": 0})]);
    fetch(&server, "records = '$.data'\ntotal = '$.total'").assert_code(1).assert_says("the keys at `$` are");
}

#[test]
fn fewer_records_than_total_keep_the_old_output_and_bookmark() {
    let server = Server::start(|request| {
        let data = window(10, request.number("offset").unwrap(), 5);
        Reply::json(json!({"data": data, "total": 25}))
    });
    let job = fetch_job(
        &server,
        "query.since = '{{ bookmark.id }}'
        records = '$.data'
        total = '$.total'
        paginate.type = 'offset'
        bookmark.id = { max = '$.id', start = -1 }
        [output]
        path = 'out.ndjson'
        write = 'replace'",
    );
    let sandbox = Sandbox::new();
    sandbox.write("out.ndjson", "\"old\"\n");
    for _ in 0..2 {
        sandbox.job(&job).run().assert_code(1).assert_says("announced 25 records but sent 10");
        assert_eq!(sandbox.read("out.ndjson"), "\"old\"\n");
    }
    assert!(server.requests().iter().all(|request| request.query("since").unwrap() == "-1"));
}

#[test]
fn the_next_run_continues_at_the_page_that_failed() {
    let server = Server::start(|request| match request.number("page").unwrap() {
        3 if request.repeats < 5 => Reply::empty(500),
        page => Reply::json(json!(window(10, (page - 1) * 2, 2))),
    });
    let job = fetch_job(&server, "paginate.type = 'page'\nconcurrency = 1\n[output]\npath = 'out.ndjson'");
    let sandbox = Sandbox::new();
    assert_eq!(stop_reason(sandbox.job(&job).run().assert_code(1).assert_says("500")), "failed");
    assert!(!sandbox.exists("out.ndjson"));
    let before = server.count();
    sandbox.job(&job).run().assert_success();
    assert_eq!(server.targets()[before], "/items?page=3");
    assert!(sandbox.read("out.ndjson").lines().eq(numbered(0..10).iter().map(Value::to_string)));
}

#[test]
fn pages_fetched_ahead_give_what_a_serial_read_gives() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (count, size, by_offset) = (rng.usize(60..120), rng.usize(2..6), seed % 2 == 0);
        let is_shown = move |id: &usize| seed < 4 || id % 17 != 9;
        let furthest = AtomicUsize::new(0);
        let server = Server::start(move |request| {
            let start =
                request.number("offset").unwrap_or_else(|| (request.number("page").unwrap() - 1) * size);
            furthest.fetch_max(start, SeqCst);
            wait_until("a page is asked for ahead of the second", || {
                start != size || furthest.load(SeqCst) > size
            });
            match start {
                _ if start >= count + size => Reply::empty(400),
                _ if start % 7 == 3 && request.repeats == 0 => Reply::empty(503),
                _ => Reply::json(json!(numbered((start..count.min(start + size)).filter(is_shown))))
                    .delay(Duration::from_millis(10 - start as u64 % 8)),
            }
        });
        let paginate = if by_offset { "type = 'offset', size = 5" } else { "type = 'page'" };
        fetch(&server, &format!("paginate = {{ {paginate} }}"))
            .assert_rows(numbered((0..count).filter(is_shown)));
    }
}

#[test]
fn limit_counts_what_where_keeps_and_stops_asking() {
    let server =
        Server::start(|request| Reply::json(json!(window(1000, request.number("offset").unwrap(), 4))));
    let step = "paginate = { type = 'offset', size = 4 }\nwhere = 'id > 4'\nlimit = 5\nconcurrency = 1";
    assert_eq!(stop_reason(fetch(&server, step).assert_rows(numbered(5..10))), "limit reached");
    assert_eq!(server.count(), 3);
}

#[test]
fn whole_pages_are_rows_and_their_records_are_still_counted() {
    let page = |offset| json!({"data": window(5, offset, 3)});
    let server = Server::start(move |request| Reply::json(page(request.number("offset").unwrap())));
    fetch(&server, "records = '$.data'\nsplit = false\npaginate.type = 'offset'")
        .assert_rows([page(0), page(3)]);
}

#[test]
fn records_that_would_be_miscounted_are_refused() {
    let server =
        Server::start(|request| Reply::json(json!({"data": window(5, request.index, 3), "total": 5})));
    fetch(&server, "paginate.type = 'page'\nrecords = '$.data[?@.id > 2]'")
        .assert_code(2)
        .assert_says("`where`");
    fetch(&server, "paginate.type = 'page'\nsave = '{{ page.number }}'").assert_code(2).assert_says("`save`");
    for records in ["$.orders[*].items[*]", "$..id", "$.data[?@.id > 2].id", "$['a','b']"] {
        fetch(&server, &format!("paginate.type = 'offset'\nrecords = \"{records}\""))
            .assert_code(2)
            .assert_says("the list that the server pages");
    }
    assert_eq!(server.count(), 0);
    fetch(&server, "paginate.type = 'offset'\nrecords = '$.data[*].id'\nconcurrency = 1\nlimit = 3")
        .assert_rows(0..3);
    fetch(&server, "paginate.type = 'offset'\ntotal = '$.total'").assert_code(1).assert_says("set `records`");
}

#[test]
fn a_rule_can_accept_the_error_that_ends_a_listing() {
    let server = Server::start(|request| match request.number("page").unwrap() {
        page @ ..=2 => Reply::json(json!({"data": [page]})),
        _ => Reply::json(json!({"detail": "Invalid page."})).status(404),
    });
    let step = "records = '$.data'\npaginate.type = 'page'";
    fetch(&server, step).assert_code(1).assert_says("Invalid page.");
    fetch(&server, &format!("{step}\non_error = 'skip'")).assert_code(1).assert_says("already left");
    fetch(&server, &format!("{step}\non = [{{ status = 404, action = 'accept' }}]")).assert_rows([1, 2]);
}

#[test]
fn numbers_in_the_request_are_where_paging_starts() {
    let cases = [
        ("url = '/x'\nquery = { limit = 20 }\npaginate.type = 'offset'", Ok("/x?limit=20&offset=0")),
        ("url = '/x?page=2'\npaginate.type = 'page'", Ok("/x?page=2")),
        ("url = '/x?n=5'\npaginate = { type = 'page', size_into = 'query.n' }", Ok("/x?n=5&page=1")),
        ("url = '/x?page=2'\npaginate = { type = 'page', first = 3 }", Err("`first = 3`")),
        ("url = '/x?page={{ row.id }}'\npaginate.type = 'page'", Err("paging sets `query.page`")),
        (
            "url = '/x'\njson.n = 5\npaginate = { type = 'offset', size = 9, size_into = 'body.n' }",
            Err("`size = 9`"),
        ),
    ];
    for (step, expected) in cases {
        let server = Server::start(|_| Reply::json("[]"));
        let outcome = rows::with_input(0..1).job(rows::over_input(&server, step)).run();
        match expected {
            Ok(target) => assert_eq!(server.targets(), [target], "{}", outcome.stderr),
            Err(why) => _ = outcome.assert_code(2).assert_says(why),
        }
    }
}
