//! From a response to its rows: formats, charsets, `records`, `fields`, `where` and `save`.

use flumen_conformance::*;

const JSON: &str = "application/json";
const XML: &str = "application/xml";

fn serve(kind: &'static str, body: &'static [u8]) -> Server {
    Server::start(move |_| Reply::new(kind, body))
}

#[test]
fn each_format_gives_its_rows() {
    let cases: &[(&str, &[u8], &str, &[&str])] = &[
        (JSON, br#"{"a":[1]}"#, "", &[r#"{"a":[1]}"#]),
        ("application/vnd.api+json", br#"{"a":{"b":[1,[2]]}}"#, "records = '$.a.b'", &["1", "[2]"]),
        (JSON, br#"{"a":{"b":1}}"#, "records = '$.a'", &[r#"{"b":1}"#]),
        (JSON, br#"{"a":null}"#, "records = '$.a'", &[]),
        (JSON, br#"{"a":[]}"#, "records = '$.a[*].n'", &[]),
        (JSON, br#"{"a":[{"n":[1]},{},{"n":2}]}"#, "records = '$.a[*].n'", &["[1]", "2"]),
        (JSON, br#"{"a":{"x":1,"y":2}}"#, "records = '$.a.*'", &["1", "2"]),
        (JSON, br#"{"m":1,"a":[1,2,3]}"#, "records = '$.a[?@ > $.m]'", &["2", "3"]),
        (JSON, br#"{"a":[1,2]}"#, "records = '$.a'\nsplit = false", &[r#"{"a":[1,2]}"#]),
        (JSON, b"[[1,\"x\"],[2]]", "columns = ['n', 's']", &[r#"{"n":1,"s":"x"}"#, r#"{"n":2,"s":null}"#]),
        (
            JSON,
            br#"{"at":7,"a":[1]}"#,
            "records = '$.a'\nfields = { n = '$', at = 'http.body.at' }",
            &[r#"{"n":1,"at":7}"#],
        ),
        (
            JSON,
            br#"[{"a":1,"b":2}]"#,
            "fields = { '*' = '$', a = 'http.status', c = '$.c' }",
            &[r#"{"a":200,"b":2,"c":null}"#],
        ),
        (JSON, br#"[{"a":1},{"a":2},{}]"#, "where = 'a != 1'\nfields.b = 'a'", &[r#"{"b":2}"#]),
        (JSON, b"", "", &[]),
        (JSON, b"", "fields = { a = '$.a', code = 'http.status' }", &[r#"{"a":null,"code":200}"#]),
        (JSON, b"1\n2\n", "format = 'ndjson'", &["1", "2"]),
        ("text/plain", br#"{"a":[1]}"#, "records = '$.a'", &["1"]),
        ("application/jsonl", b"{\"a\":[1,2]}\n{\"a\":[3]}\n", "records = '$.a'", &["1", "2", "3"]),
        ("application/x-ndjson", b"1\n2\n", "split = false", &["[1,2]"]),
        ("text/csv", b"a,b\r\n1.10,\"x\r\n\"\"y\"\r\n", "", &[r#"{"a":"1.10","b":"x\r\n\"y"}"#]),
        ("text/tab-separated-values", b"a\tb\n1\t2\n", "", &[r#"{"a":"1","b":"2"}"#]),
        ("text/csv", b"1,2\n", "columns = ['a', 'b']", &[r#"{"a":"1","b":"2"}"#]),
        ("text/plain", b"a\r\n\nb", "format = 'lines'", &[r#""a""#, r#""""#, r#""b""#]),
        ("text/plain", b"a\n\"b\"", "", &[r#""a\n\"b\"""#]),
        (JSON, b"[1]", "format = 'text'\nfields.body = '$'", &[r#"{"body":"[1]"}"#]),
        (
            "text/html",
            b"<script>x</script><h1>A &amp; B</h1><p>c",
            "format = 'html_text'",
            &[r#""A & B\nc""#],
        ),
        ("image/png", b"\x89PNG\0", "", &[r#""iVBORwA=""#]),
        ("text/plain; charset=utf-16", b"\xff", "format = 'binary'", &[r#""/w==""#]),
        (XML, b"<a><b>1</b><b>2</b></a>", "records = '/a/b'", &[r#""<b>1</b>""#, r#""<b>2</b>""#]),
        (XML, b"<a><b>1</b></a>", "fields.b = '/a/b'", &[r#"{"b":"1"}"#]),
        (
            "application/atom+xml",
            b"<a xmlns='urn:a' xmlns:m='urn:m'><b id='01'><m:c>x</m:c></b><b id='2'/></a>",
            "records = '/a/b'\nwhere = './@id < 2'\nfields = { id = './@id', c = './m:c' }",
            &[r#"{"id":"01","c":"x"}"#],
        ),
        ("text/plain; charset=ISO-8859-1", b"Ren\xe9", "", &[r#""René""#]),
        ("text/csv; charset=\"Shift_JIS\"", b"a\n\x93\xfa\n", "", &[r#"{"a":"日"}"#]),
        ("application/json; charset=utf-16le", b"[\x001\x00]\x00", "", &["1"]),
        (
            "text/xml",
            b"<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>",
            "records = '/a/text()'",
            &[r#""é""#],
        ),
        (
            "text/xml; charset=koi8-r",
            b"<?xml version='1.0' encoding='latin1'?><a>\xc1</a>",
            "records = '/a/text()'",
            &[r#""а""#],
        ),
        ("text/event-stream; charset=windows-1252", "data: é\n\n".as_bytes(), "", &[r#""é""#]),
    ];
    for &(kind, body, step, rows) in cases {
        println!("{kind}: {step}");
        fetch(&serve(kind, body), step).assert_rows(rows);
    }
}

#[test]
fn a_response_that_does_not_fit_the_step_fails() {
    let edges = br#"{"edges":[{"node":1,"cursor":2}]}"#;
    let cases: &[(&str, &[u8], &str, &str)] = &[
        (JSON, br#"{"items":[],"count":0}"#, "records = '$.data'", "items, count"),
        (JSON, br#"{"items":[]}"#, "records = '$.data[*].a'", "items"),
        (JSON, edges, "records = '$.edges[*].nod'", "node, cursor"),
        (JSON, edges, "records = '$.edges[*].nod'\nfields.all = 'http.body'", "node, cursor"),
        (JSON, b"[[1,2]]", "columns = ['a']", "more values than `columns`"),
        (JSON, b"{}\n{}\n", "", "ndjson"),
        (XML, b"<Error>denied</Error>", "records = '$.data'", "denied"),
        (XML, b"<Error>denied</Error>", "fields.id = '$.id'", "denied"),
        (XML, b"<a><b/></a>", "records = '/x/b'", "/x"),
        (XML, b"<!DOCTYPE a [<!ENTITY e SYSTEM 'job.toml'>]><a>&e;</a>", "", "entit"),
        ("text/plain", b"Ren\xe9", "", "UTF-8"),
        ("text/plain; charset=klingon", b"a", "", "klingon"),
        (JSON, br#"[{"t":"soon"}]"#, r#"where = "{{ t | shift('1d') }} > '2026-01-01'""#, "not a time"),
    ];
    for &(kind, body, step, message) in cases {
        assert_eq!(fetch(&serve(kind, body), step).assert_code(1).assert_says(message).text(), "");
    }
}

#[test]
fn a_filter_that_fails_in_a_condition_is_an_error() {
    const LATE: &str = r#""{{ $.t | shift('1d') }} > '2026-01-01'""#;
    let object = serve(JSON, br#"{"t":"soon","items":[{"t":"soon","status":200}]}"#);
    let lines = serve("application/x-ndjson", b"{\"t\":\"soon\"}\n{\"t\":\"2026-06-01\"}\n");
    let rule = format!("on = [{{ when = {LATE}, action = 'fail' }}]");
    let input = "[input]\nrange = { from = 0, to = 1 }";
    let send = "mode = 'send'\nbatch = { size = 9, results = { each = '$.items[*]', status = '$.status' } }";
    for (server, step, setting) in [
        (&object, format!("paginate = {{ type = 'link', until = {LATE} }}"), "`until`"),
        (&lines, format!("stream.until = {LATE}"), "`until`"),
        (&object, rule.clone(), "`when`"),
        (&lines, rule.replace("fail", "skip"), "`when`"),
        (
            &serve(JSON, br#"{"items":[{"t":"soon","status":200}]}"#),
            format!("{send}\n{rule}\n{input}"),
            "`when`",
        ),
        (&object, format!("mode = 'enrich'\nwhere = {LATE}\n{input}"), "`where`"),
    ] {
        let outcome = fetch(server, &step);
        assert_eq!(outcome.assert_code(1).assert_says("not a time").assert_says(setting).text(), "");
    }
    let outcome = fetch(&object, &format!("on_error = 'skip'\n{rule}\n{input}"));
    assert_eq!(outcome.assert_success().summary()["skipped"], 1);
    let absent = fetch(&serve(JSON, b"[1]"), &rule);
    absent.assert_rows([1]);
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_request() {
    let server = serve(JSON, b"[]");
    for (step, message) in [
        ("stream.follow = true\npaginate.type = 'link'", "`paginate` cannot be used"),
        ("format = 'binary'\nrecords = '$.a'", "`records` cannot be used"),
        ("save = 'a'\nformat = 'csv'", "`format` cannot be used"),
        ("format = 'json'\nrecords = '/a'", "XPath"),
        ("paginate = { type = 'link', size = 5 }", "`size` is not a key"),
        ("paginate = { type = 'page', into = 'body.page' }", "no body"),
        ("paginate = { type = 'cursor' }", "needs `from`"),
        ("recrods = '$.a'", "did you mean `records`?"),
        ("where = \"t > {{ var.since | shift('-1d') }}\"\n[vars]\nsince = 'yesterday'", "not a time"),
    ] {
        fetch(&server, step).assert_code(2).assert_says(message).assert_says("job.toml:");
    }
    assert_eq!(server.count(), 0);
}

#[test]
fn xml_streams_unless_the_page_is_asked_about_its_records() {
    let run = |count: usize, total: &str| {
        let filler = "x".repeat(3000);
        let list: String = (0..count).map(|id| format!("<b id='{id}'><c>&lt;</c>{filler}</b>\n")).collect();
        let server = Server::start(move |_| Reply::new(XML, format!("<a><n>{count}</n>{list}</a>")));
        let step = "records = '/a/b'\nfields = { id = './@id', c = './c' }";
        fetch(&server, &format!("{step}\ntotal = '{total}'\n[max_size]\nbody = '6MiB'"))
    };
    let rows = |count| (0..count).map(|id| format!(r#"{{"id":"{id}","c":"<"}}"#));
    run(3000, "/a/n").assert_rows(rows(3000));
    run(3, "count(/a/b)").assert_rows(rows(3));
    run(3000, "count(/a/b)").assert_code(1).assert_says("max_size.body");
}

#[test]
fn a_document_streams_past_a_small_limit_on_bodies() {
    let rows: Vec<_> = (0..30_000).map(|id| format!(r#"{{"id":{id}}}"#)).collect();
    let body = format!("[{}]", rows.join(","));
    let server = Server::start(move |_| Reply::new("application/json", body.clone()));
    fetch(&server, "[max_size]\nbody = '10KB'").assert_rows(rows);
}

#[test]
fn xml_is_paged_by_xpath() {
    let server = Server::start(|request| match request.query("cursor").as_deref() {
        None => Reply::new(XML, "<List><Count>2</Count><Key>a</Key><Next>x&amp;y</Next></List>"),
        Some("x&y") => Reply::new(XML, "<List><Key>b</Key><Next/></List>"),
        Some(_) => Reply::empty(400),
    });
    let step = "records = '/List/Key'
        total = '/List/Count'
        fields.key = './text()'
        paginate = { type = 'cursor', from = '/List/Next' }";
    fetch(&server, step).assert_rows([r#"{"key":"a"}"#, r#"{"key":"b"}"#]);
}

#[test]
fn save_writes_the_bytes_and_only_a_whole_file() {
    let server = Server::start(|request| match Reply::new("text/plain; charset=latin1", b"\0\xff\n") {
        reply if request.index == 1 => reply,
        reply => reply.cut_after(2),
    });
    let (sandbox, job) = (Sandbox::new(), fetch_job(&server, "save = 'files/a.bin'"));
    sandbox.job(&job).run().assert_rows([r#"{"path":"files/a.bin","bytes":3}"#]);
    sandbox.job(&job).run().assert_code(1);
    assert_eq!(std::fs::read(sandbox.path("files/a.bin")).unwrap(), b"\0\xff\n");
    assert_eq!(sandbox.path("files").read_dir().unwrap().count(), 1);
}

#[test]
fn a_response_that_the_job_refuses_replaces_no_saved_file() {
    let (sandbox, server) = (Sandbox::new(), serve(JSON, br#"{"ok":false}"#));
    sandbox.write("files/a.json", "old");
    for (judge, code) in [
        ("on = [{ when = '$.ok = false', action = 'fail' }]", 1),
        ("on = [{ when = '$.ok = false', action = 'skip' }]", 0),
        ("poll = { until = '$.ok = true', every = '1ms', max = 2 }", 1),
    ] {
        sandbox.job(fetch_job(&server, &format!("save = 'files/a.json'\n{judge}"))).run().assert_code(code);
        assert_eq!(sandbox.read("files/a.json"), "old", "{judge}");
        assert_eq!(sandbox.path("files").read_dir().unwrap().count(), 1, "{judge}");
    }
}

#[test]
fn saved_pages_are_followed_and_never_overwrite_each_other() {
    let server = Server::start(|request| match request.query("cursor") {
        None => Reply::json(r#"{"at":"b"}"#),
        Some(_) => Reply::json("{}"),
    });
    let (sandbox, paginate) = (Sandbox::new(), "paginate = { type = 'cursor', from = '$.at' }");
    sandbox
        .job(fetch_job(&server, &format!("{paginate}\nsave = '{{{{ page.number }}}}.json'")))
        .run()
        .assert_success();
    assert_eq!([sandbox.read("1.json"), sandbox.read("2.json")], [r#"{"at":"b"}"#, "{}"]);
    fetch(&server, &format!("{paginate}\nsave = 'page.json'"))
        .assert_code(1)
        .assert_says("two different responses");
}

#[test]
fn saved_pages_that_go_round_are_a_loop_and_equal_ones_in_a_chain_are_not() {
    let save = "save = '{{ page.number }}.json'";
    let server = serve(JSON, br#"{"at":"b"}"#);
    for paginate in ["type = 'cursor', from = '$.at'", "type = 'page', until = '$.done'"] {
        let step = format!("{save}\npaginate = {{ {paginate}, max_pages = 9 }}");
        fetch(&server, &step).assert_code(1).assert_says("repeats an earlier page");
    }
    let server = Server::start(|request| match request.index {
        index @ ..3 => Reply::json("[]").header("link", format!("<?p={index}>; rel=next")),
        _ => Reply::json("[]"),
    });
    assert_eq!(fetch(&server, &format!("{save}\npaginate.type = 'link'")).assert_success().rows().len(), 4);
}

#[test]
fn an_xml_path_that_misses_the_records_is_no_empty_page() {
    let cases = [
        ("<r><item>1</item></r>", "/r/itm", 1),
        ("<r><item>1</item></r>", "//itm", 1),
        ("<r><item n='1'/><item n='2'/></r>", "/r/row", 1),
        ("<r><items><item/></items></r>", "/r/item", 1),
        ("<r><n>1</n><item><id>1</id></item></r>", "/r/row", 1),
        ("<r><item id='1'/></r>", "/r/row", 1),
        ("<r><items><item>1</item></items></r>", "//row", 1),
        ("<feed><title>T</title><author><name>A</name></author></feed>", "/feed/entry", 0),
        ("<r><status>ok</status></r>", "/r/item", 0),
        ("<r/>", "/r/item", 0),
        ("<r><items>0</items><page>3</page><link/><link/></r>", "/r/item", 0),
        ("<entries><total>0</total></entries>", "//entry", 0),
    ];
    for (body, path, code) in cases {
        let server = Server::start(move |_| Reply::new("application/xml", body));
        let job = format!("[[step]]\nurl = '{}'\nrecords = '{path}'", server.url("/"));
        Sandbox::new().job(job).run().assert_code(code).assert_says(["0 rows", " item"][code as usize]);
    }
}
