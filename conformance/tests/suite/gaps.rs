//! Responses that would leave a gap in the rows if they were taken at their word.

use flumen_conformance::*;

const JSON: &str = "application/json";
const NDJSON: &str = "application/x-ndjson";
const ACCEPT_ABSENCE: &str = "on = [{ error = 'no_match', action = 'accept' }]";

#[test]
fn a_cursor_that_the_server_moves_is_never_retried_past_a_page() {
    let losses: [fn(Reply) -> Reply; 3] =
        [|page| page.cut_after(5), |_| Reply::empty(504), |_| Reply::json("")];
    let scroll = |lost: usize, lose: fn(Reply) -> Reply| {
        let server = Server::start(move |request| {
            let page = Reply::json(
                json!({"data": [request.index], "next": (request.index < 4).then_some("scroll")}),
            );
            if request.index == lost { lose(page) } else { page }
        });
        fetch(&server, BY_CURSOR)
    };
    scroll(0, |page| page).assert_rows(0..5);
    for lose in losses {
        assert_eq!(scroll(1, lose).assert_code(1).rows(), ["0"]);
        assert_eq!(scroll(2, lose).assert_code(1).rows(), ["0", "1"]);
    }
}

#[test]
fn elements_without_a_record_never_pass_for_the_end() {
    let server = Server::start(|request| {
        Reply::json(match request.number("page").or(request.number("offset")) {
            Some(0 | 1) => json!({ "data": [{ "items": [1, 2] }, {}] }),
            Some(2) => json!({ "data": [{ "items": [] }] }),
            _ => json!({ "data": [] }),
        })
    });
    for (kind, records) in [("page", "$.data[*].items[*]"), ("offset", "$.data[*].items")] {
        for whole_body in ["", "fields = { n = '$', all = 'http.body.data' }"] {
            let step = format!("records = '{records}'\npaginate.type = '{kind}'\n{whole_body}");
            let job = format!("[[step]]\nurl = '{}'\n{step}", server.url("/"));
            Sandbox::new().job(&job).run().assert_code(1).assert_says("paging would miss or repeat rows");
        }
    }
}

#[test]
fn a_next_page_in_xml_fails_a_step_with_the_paginate_that_follows_it() {
    // The records' path, the query of page two, and a page: `ROW` is its record, and `[…]` is missing from the last.
    let cases = [
        ("/feed/r", "p=2", "<feed xmlns='a'>ROW[<link rel='next' href='items?p=2'/>]</feed>"),
        (
            "/rss/channel/r",
            "p=2",
            r#"<rss xmlns:a="a"><channel>[<a:link rel="next" href="?p=2"/>]ROW</channel></rss>"#,
        ),
        ("/l/r", "p=2", "<l><links>[<link rel='next' href='?p=2'/>]</links>ROW</l>"),
        (
            "/Bundle/r",
            "p=2",
            "<Bundle>[<link><relation value='next'/><url value='?p=2'/></link>]ROW</Bundle>",
        ),
        ("/l/r", "continuation-token=2", "<l>ROW[<NextContinuationToken>2</NextContinuationToken>]</l>"),
        ("/l/b/r", "marker=2", "<l><b>ROW</b><NextMarker>[2]</NextMarker></l>"),
        ("/l/r", "NextToken=2", "<l>ROW[<nextToken>2</nextToken>]</l>"),
        ("/l/b/r", "NextToken=2", "<l><b>ROW[<NextToken>2</NextToken>]</b></l>"),
        (
            "/ListBucketResult/r",
            "marker=2",
            "<ListBucketResult>ROW<Contents><Key>2</Key></Contents><IsTruncated>MORE</IsTruncated></ListBucketResult>",
        ),
        (
            "/OAI-PMH/List/r",
            "verb=List&resumptionToken=2",
            "<OAI-PMH xmlns='o'><request verb='List'>URL</request><List>ROW<resumptionToken>[2]</resumptionToken></List></OAI-PMH>",
        ),
    ];
    for (path, second, page) in cases {
        let server = Server::start(move |request| {
            let is_first = request.target != format!("/items?{second}");
            let parts = page.split(['[', ']']).step_by(if is_first { 1 } else { 2 });
            let body = String::from_iter(parts)
                .replace("ROW", if is_first { "<r>1</r>" } else { "<r>2</r>" })
                .replace("MORE", &is_first.to_string())
                .replace("URL", &format!("http://{}/items", request.header("host").unwrap()));
            Reply::new("application/xml", body)
        });
        let rows = [r#"{"n":"1"}"#, r#"{"n":"2"}"#];
        for records in [path, "//r", "//r[true()]"] {
            let step = format!("records = '{records}'\nfields.n = './text()'");
            let outcome = fetch(&server, &step);
            let paginate =
                outcome.assert_code(1).stderr.split('`').find(|part| part.starts_with("paginate = {"));
            fetch(&server, &format!("{step}\n{}", paginate.unwrap())).assert_rows(rows);
            fetch(&server, &format!("{step}\npaginate = false")).assert_rows(&rows[..1]);
            let last = format!("[[step]]\nurl = '{}'\n{step}", server.url(&format!("/items?{second}")));
            Sandbox::new().job(last).run().assert_rows(&rows[1..]);
        }
    }
}

#[test]
fn xml_may_show_a_next_page_but_no_way_there_or_link_only_its_records() {
    let read = |body: &'static str| fetch(&Server::start(move |_| Reply::new("application/xml", body)), "");
    read("<Versions><IsTruncated>true</IsTruncated></Versions>")
        .assert_code(1)
        .assert_says("shows a next page");
    read("<feed xmlns='a'><link rel='next' href='/2'/></feed>").assert_code(1);
    read("<orders><link rel='next' href='/2'/><o/><o/></orders>").assert_code(1);
    read("<entry><link rel='next' href='/2'/></entry>").assert_success();
    read("<chapter><link rel='next' href='/2'/></chapter>").assert_success();
    read("<l><m><IsTruncated>true</IsTruncated><NextToken>2</NextToken></m><m/></l>").assert_success();
    read("<l><IsTruncated>false</IsTruncated><NextMarker>b</NextMarker></l>").assert_success();
    read("<feed><entry><link rel='next' href='/2'/></entry></feed>").assert_success();
}

#[test]
fn a_blank_page_is_asked_for_again_and_ends_a_listing_only_by_a_rule() {
    let blanks: [fn() -> Reply; 3] = [|| Reply::json(""), || Reply::json(" \n"), || Reply::empty(202)];
    for step in [BY_CURSOR, "records = '$.data'\npaginate.type = 'page'\nconcurrency = 1"] {
        let listing = |blank: fn() -> Reply, times| {
            Server::start(move |request| match request.number("cursor").or(request.number("page")) {
                None | Some(1) => Reply::json(r#"{"data":[1],"next":2}"#),
                Some(2) if request.repeats < times => blank(),
                Some(2) => Reply::json(r#"{"data":[2]}"#),
                _ => Reply::json(r#"{"data":[]}"#),
            })
        };
        for blank in blanks {
            fetch(&listing(blank, 2), step).assert_rows([1, 2]);
            fetch(&listing(blank, 9), step).assert_code(1).assert_says("the body is empty");
            fetch(&listing(blank, 9), &format!("{step}\n{ACCEPT_ABSENCE}")).assert_rows([1]);
        }
        fetch(&listing(|| Reply::empty(204), 9), step).assert_rows([1]);
    }
    let lines =
        Server::start(|request| if request.index == 0 { Reply::ndjson([1]) } else { Reply::empty(200) });
    fetch(&lines, "paginate.type = 'page'\nconcurrency = 1").assert_rows([1]);
}

#[test]
fn a_first_page_that_may_be_cut_before_its_first_byte_is_asked_for_again() {
    let server =
        Server::start(|request| Reply::json(["", r#"{"data":[1]}"#][request.index]).close_delimited());
    fetch(&server, "records = '$.data'").assert_rows([1]);
}

#[test]
fn a_later_page_that_promises_more_and_names_none_fails() {
    let server = Server::start(|request| {
        Reply::json(json!({"data": [1 + request.number("cursor").unwrap_or(0)], "has_more": true,
            "next": request.query("cursor").is_none().then_some(1)}))
    });
    fetch(&server, BY_CURSOR).assert_code(1).assert_says("`has_more` is true");
    fetch(&server, &BY_CURSOR.replace(" }", ", until = '$.next IS NULL' }")).assert_rows([1, 2]);
}

#[test]
fn a_json_path_that_misses_the_records_is_no_empty_page() {
    let full = r#"{"errors":[],"data":[{"id":1,"items":[{"id":2}]}]}"#;
    let cases = [
        (full, "$..typo", 1),
        (full, "$.data..typo[*]", 1),
        (full, "$.data[*]..['ty.po']", 1),
        (full, "$.data[*].typo[*]", 1),
        (full, "$.data[*].items[*].typo", 1),
        (full, "$.data[?@.id == 1].typo", 1),
        (r#"{"user":{"id":1}}"#, "$..typo", 1),
        (full, "$.data[?@.id == 7].items[*]", 0),
        (full, "$..errors[*]", 0),
        (r#"{"data":[{},{"items":[]}]}"#, "$.data[*].items[*].id", 0),
        (r#"{"page":{"items":[],"total":0},"links":[{"rel":"self"}]}"#, "$..id", 0),
        (r#"{"data":null}"#, "$..id", 0),
        ("[]", "$..id", 0),
    ];
    for (body, path, code) in cases {
        println!("{path}");
        let step = format!("records = \"{path}\"");
        let server = Server::start(move |_| Reply::new(JSON, body).dribble());
        fetch(&server, &step).assert_code(code).assert_says(["0 rows", "is absent; the keys"][code as usize]);
    }
}

#[test]
fn a_line_that_does_not_fit_takes_no_other_along() {
    let server = Server::start(|_| Reply::new(NDJSON, "{\"a\":[1]}\n{}\n{\"a\":[2]}\n{\"done\":true}\n"));
    let step = "records = '$.a'\nstream.until = 'done'";
    assert_eq!(fetch(&server, step).assert_code(1).assert_says("`$.a` is absent").rows(), ["1"]);
    fetch(&server, &format!("{step}\n{ACCEPT_ABSENCE}")).assert_rows([1, 2]);
    fetch(&server, &format!("records = '$.a'\n{ACCEPT_ABSENCE}")).assert_rows([1, 2]);
    assert_eq!(
        fetch(&server, &format!("{step}\non_error = 'skip'")).assert_rows([1, 2]).summary()["skipped"],
        1
    );

    let step = "columns = ['n']\nstream.until = '$ = 0'";
    let arrays = Server::start(|_| Reply::new(NDJSON, "[1]\n[2,2]\n[3]\n0\n"));
    fetch(&arrays, &format!("{step}\non_error = 'skip'")).assert_rows([r#"{"n":1}"#, r#"{"n":3}"#]);
    fetch(&Server::start(|_| Reply::json("[[1],[2,2],0]")), step).assert_code(1).assert_says("more values");
}

#[test]
fn a_run_that_failed_at_such_a_line_goes_on_with_it() {
    let server = Server::start(|request| {
        assert_eq!(request.header("range"), None);
        Reply::new(NDJSON, "{\"a\":1}\n{}\n{\"a\":2}\n").header("etag", "\"1\"")
    });
    let (sandbox, job) = (Sandbox::new(), |rule| {
        fetch_job(&server, &format!("records = '$.a'\n{rule}\n[output]\npath = 'o'"))
    });
    sandbox.job(job("")).run().assert_code(1);
    assert_eq!(sandbox.job(job(ACCEPT_ABSENCE)).run().assert_success().summary()["resumed"], true);
    assert_eq!(sandbox.read("o"), "1\n2\n");
}

#[test]
fn a_rule_for_bad_records_does_not_accept_the_loss_of_the_rest() {
    let server = Server::start(|_| Reply::new(NDJSON, format!("1\n\"{}\"\n2\n", "x".repeat(200))));
    let step = "on = [{ error = 'parse', action = 'accept' }]\n[max_size]\nrecord = '100B'";
    fetch(&server, step).assert_code(1).assert_says("no rule can accept it");
}

#[test]
fn an_accepted_error_that_breaks_off_is_asked_for_again() {
    let server = Server::start(|request| {
        let reply = Reply::json("[1,2]").status(422);
        if request.index == 0 { reply.cut_after(3) } else { reply }
    });
    fetch(&server, "on = [{ status = 422, action = 'accept' }]").assert_rows([1, 2]);
}

#[test]
fn a_range_need_not_repeat_the_content_type() {
    let server = Server::start(|request| {
        let reply = match request.index {
            0 => Reply::new(NDJSON, "[1]\n[2]\n").chunked().cut_after(4),
            1 => Reply::empty(400),
            _ => Reply::new("", "[2]\n").status(206).header("content-range", "bytes 4-7/8"),
        };
        reply.header("etag", "\"1\"")
    });
    let (sandbox, job) = (Sandbox::new(), fetch_job(&server, "[output]\npath = 'o'"));
    sandbox.job(&job).run().assert_code(1);
    sandbox.job(&job).run().assert_success();
    assert_eq!(sandbox.read("o"), "[1]\n[2]\n");
}

#[test]
fn requests_that_differ_only_in_a_header_do_not_share_a_saved_file() {
    let server = Server::start(|request| Reply::json(request.header("x-tenant").unwrap()));
    let step = "url = '/'\nheaders.X-Tenant = '{{ row.id }}'\nsave = 'report.json'";
    let job = rows::over_input(&server, step);
    rows::with_input(0..2).job(job).run().assert_code(1).assert_says("two different responses");
}

#[test]
fn a_part_of_a_body_passes_only_if_the_job_asks_for_it() {
    let part = |range: &'static str| {
        Server::start(move |_| {
            Reply::new(NDJSON, "1\n2\n").chunked().status(206).header("content-range", range)
        })
    };
    fetch(&part("bytes 0-3/100"), "").assert_code(1).assert_says("only bytes 0-3/100");
    fetch(&part("bytes 0-5/6"), "").assert_code(1).assert_says("shorter than its Content-Range");
    fetch(&part("bytes 0-3/100"), "headers.Range = 'bytes=0-3'").assert_rows([1, 2]);
    fetch(&part("bytes 0-3/4"), "").assert_rows([1, 2]);
    fetch(&part("items 0-1/9"), "").assert_rows([1, 2]);
}

#[test]
fn a_range_is_joined_only_if_it_is_the_whole_rest_of_the_same_body() {
    type Headers = &'static [(&'static str, &'static str)];
    let rests: [(&str, &str, Headers); 4] = [
        ("2\n", "Bytes 2-5/6", &[("etag", "\"1\"")]),
        ("8\n9\n", "bytes 2-5/6", &[]),
        ("9\n", "bytes 2-3/4", &[("etag", "\"1\"")]),
        ("8\n9\n", "bytes 2-5/6", &[("etag", "\"1\""), ("content-encoding", "br")]),
    ];
    for (body, range, headers) in rests {
        let server = Server::start(move |request| {
            let whole = Reply::new(NDJSON, "1\n2\n3\n").header("etag", "\"1\"");
            let rest = Reply::new(NDJSON, body).chunked().status(206).header("content-range", range);
            match request.index {
                0 => whole.cut_after(2),
                1 => headers.iter().fold(rest, |rest, (name, value)| rest.header(name, value)),
                _ => whole,
            }
        });
        fetch(&server, "").assert_rows(1..=3);
    }
}

#[test]
fn the_jobs_own_range_is_never_replaced() {
    let server = Server::start(|request| {
        let reply = Reply::new(NDJSON, "3\n4\n").status(206).header("etag", "\"1\"");
        if request.index == 0 { reply.cut_after(2) } else { reply }
    });
    fetch(&server, "headers.Range = 'bytes=4-'").assert_rows([3, 4]);
    assert_eq!(server.requests()[1].header("range"), Some("bytes=4-"));
}

#[test]
fn an_event_id_that_cannot_be_sent_is_none() {
    let server = Server::start(|request| {
        let body = format!("id: \u{1}{0}\ndata: [{0}]\n\n", request.index * 5);
        let reply = Reply::new("text/event-stream", body.clone()).chunked();
        if request.index == 0 { reply.cut_after(body.len()) } else { reply }
    });
    fetch(&server, "").assert_code(1).assert_says("now sends other data");
}

#[test]
fn unusual_parameters_hide_neither_a_type_nor_a_next_page() {
    let server = Server::start(|request| {
        let page = Reply::new("text/csv; name=\"é.csv\"", format!("n\n{}\n", request.index));
        if request.index == 0 { page.header("link", "</more>; rel=next; anchor=\"/items\"") } else { page }
    });
    fetch(&server, "paginate.type = 'link'").assert_rows([r#"{"n":"0"}"#, r#"{"n":"1"}"#]);
}
