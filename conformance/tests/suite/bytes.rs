//! Bodies that are odd, damaged or cut, and what reaches the output.

use std::io::{BufRead, BufReader, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use flumen_conformance::*;

const NDJSON: &str = "application/x-ndjson";

/// Enough records that some leave before the body has ended.
const MANY: usize = 100_000;

fn long_rows() -> Vec<String> {
    (0..MANY).map(|id| format!(r#"{{"id":{id},"text":"{id:040}"}}"#)).collect()
}

#[test]
fn every_coding_is_undone() {
    let text = b"1\n2\n";
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(text).unwrap();
    let zstd = zstd::encode_all(&text[..], 1).unwrap();
    for (path, coding, body) in [
        ("/a.ndjson", "gzip", [gzip("1\n"), gzip("2\n")].concat()),
        ("/a.ndjson", "deflate", zlib.finish().unwrap()),
        ("/a.ndjson", "zstd", zstd.clone()),
        ("/a.ndjson", "br", [&b"\x8b\x01\x80"[..], text, b"\x03"].concat()),
        ("/a.ndjson", "zstd, gzip", gzip(&zstd)),
        ("/a.ndjson.gz", "identity", gzip(text)),
        ("/a.ndjson.gz", "gzip", gzip(text)),
        ("/a.ndjson.gz", "gzip", gzip(gzip(text))),
        ("/a.jsonl.zst", "identity", zstd),
    ] {
        let server = Server::start(move |_| {
            Reply::new("application/octet-stream", body.clone())
                .header("content-encoding", coding)
                .chunked()
                .dribble()
        });
        Sandbox::new().job(format!("[[step]]\nurl = '{}'", server.url(path))).run().assert_rows([1, 2]);
    }
}

#[test]
fn a_body_that_stays_incomplete_fails_and_the_old_output_survives() {
    type Script = fn(&Request) -> Reply;
    let cases: [Script; 7] = [
        |_| Reply::ndjson([1, 2, 3]).cut_after(4),
        |_| Reply::ndjson([1, 2, 3]).chunked().cut_after(6),
        |_| Reply::new(NDJSON, "1\n2\n3").close_delimited(),
        |_| Reply::json("[1,2,").close_delimited(),
        |_| Reply::json(r#"[1,2"#),
        |_| {
            Reply::new(NDJSON, gzip("1\n2\n").split_last_chunk::<8>().unwrap().0)
                .header("content-encoding", "gzip")
        },
        |_| Reply::ndjson([1]).header("content-encoding", "compress"),
    ];
    for script in cases {
        let (server, sandbox) = (Server::start(script), Sandbox::new());
        sandbox.write("out.ndjson", "\"old\"\n");
        sandbox
            .job(fetch_job(&server, "[output]\npath = 'out.ndjson'"))
            .run()
            .assert_code(1)
            .assert_says("/items");
        assert_eq!(sandbox.read("out.ndjson"), "\"old\"\n");
    }
}

#[test]
fn a_body_cut_at_any_byte_gives_every_row_once() {
    for (kind, body) in [
        (NDJSON, "{\"a\":\"1\"}\n{\"a\":\"1\"}\n"),
        ("application/json", r#"[{"a":"1"},{"a":"1"}]"#),
        ("text/csv", "a\n1\n1\n"),
        ("text/event-stream", "data:{\"a\":\"1\"}\n\ndata:{\"a\":\"1\"}\n\n"),
    ] {
        let server = Server::start(move |request| match Reply::new(kind, body).chunked() {
            reply if request.repeats == 0 => reply.cut_after(request.number("cut").unwrap()),
            reply => reply,
        });
        let cuts = body.len() + 1;
        let step = format!("query.cut = '{{{{ row.start }}}}'\n[input]\nrange = {{ from = 0, to = {cuts} }}");
        fetch(&server, &step).assert_rows(vec![r#"{"a":"1"}"#; 2 * cuts]);
    }
}

#[test]
fn a_large_body_is_resumed_by_range_or_fetched_again() {
    let (lines, array) = (long_rows().join("\n") + "\n", format!("[{}]", long_rows().join(",")));
    for (kind, coding, body) in [
        (NDJSON, "identity", lines.clone().into_bytes()),
        (NDJSON, "gzip", gzip(&lines)),
        ("application/json", "identity", array.into_bytes()),
    ] {
        for (tag, gives_ranges) in [("\"v1\"", true), ("\"v1\"", false), ("W/\"v1\"", false)] {
            let (body, cut) = (body.clone(), body.len() / 10 * 9);
            let server = Server::start(move |request| {
                let reply = match request.header("range").filter(|_| gives_ranges) {
                    Some(range) => {
                        assert_eq!(
                            (range, request.header("if-range")),
                            (&*format!("bytes={cut}-"), Some(tag))
                        );
                        let range = format!("bytes {cut}-{}/{}", body.len() - 1, body.len());
                        Reply::new(kind, &body[cut..]).status(206).header("content-range", range)
                    }
                    None if request.index == 0 => Reply::new(kind, body.clone()).cut_after(cut),
                    None => Reply::new(kind, body.clone()),
                };
                reply.header("etag", tag).header("content-encoding", coding)
            });
            fetch(&server, "").assert_rows(long_rows());
            let ranges: Vec<_> =
                server.requests().iter().map(|request| request.header("range").is_some()).collect();
            assert_eq!(ranges, [false, tag.starts_with('"')]);
        }
    }
}

#[test]
fn a_body_that_has_changed_since_it_broke_off_fails() {
    for (second, has_tags) in [("1\n9\n3\n", false), ("1\n", false), ("", false), ("0\n1\n2\n3\n", true)] {
        let server = Server::start(move |request| {
            let reply = match request.index {
                0 => Reply::new(NDJSON, "1\n2\n3\n").chunked().cut_after(4),
                _ => Reply::new(NDJSON, second),
            };
            let tag = format!("\"{}\"", request.index);
            if has_tags { reply.header("etag", tag).header("accept-ranges", "bytes") } else { reply }
        });
        assert_eq!(fetch(&server, "").assert_code(1).assert_says("now sends other data").rows(), ["1", "2"]);
    }
}

#[test]
fn a_small_page_that_broke_off_is_read_anew() {
    let server = Server::start(|request| match request.index {
        0 => Reply::json("[1,2,3]").cut_after(5),
        _ => Reply::json("[4,5]"),
    });
    fetch(&server, "").assert_rows([4, 5]);
}

#[test]
fn a_post_whose_body_broke_off_is_repeated_only_if_that_is_safe() {
    let server = Server::start(|request| match Reply::json("[1,2]") {
        reply if request.index < 2 => reply.cut_after(3),
        reply => reply,
    });
    fetch(&server, "json.q = 1").assert_code(1).assert_says("retry.methods");
    fetch(&server, "json.q = 1\nretry.methods = ['POST']").assert_rows([1, 2]);
}

#[test]
fn the_layout_and_pace_of_a_body_do_not_change_its_rows() {
    let rows = [r#"{"名前":"日本語 🦀"}"#, r#"{"z":"\u00e9\n","a":[1,2]}"#];
    let [first, second] = rows;
    for (kind, body) in [
        (NDJSON, format!("\u{feff}{first}\r\n\r\n\n  \n{second}")),
        ("application/json", format!("\u{feff}[\r\n  {first},\n  {}\n]\n", second.replace(',', ",\r\n\t  "))),
        (
            "text/event-stream",
            format!(": hello\r\ndata: {first}\r\n\r\ndata: {}\n\n", second.replace(',', ",\ndata: ")),
        ),
    ] {
        let server = Server::start(move |request| match Reply::new(kind, body.clone()).chunked() {
            reply if request.index == 0 => reply.dribble(),
            reply => reply,
        });
        for _ in 0..2 {
            fetch(&server, "").assert_rows(rows);
        }
    }
}

#[test]
fn numbers_keep_their_digits_in_rows_urls_bodies_csv_and_state() {
    for number in ["0.1000000000000000055", "1.10", "1e400", "123456789012345678901234567890"] {
        let server = Server::start(move |request| match request.query("cursor") {
            None => Reply::json(format!(r#"{{"data":[{{"n":{number}}}],"at":{number}}}"#)),
            Some(_) => Reply::json(r#"{"data":[]}"#),
        });
        let job = fetch_job(
            &server,
            "query.since = '{{ bookmark.n }}'
            records = '$.data'
            paginate = { type = 'cursor', from = '$.at' }
            bookmark.n = { max = '$.n', start = 0 }
            output.path = 'out.csv'
            [[step]]
            url = '/{{ row.n }}'
            json.n = '{{ row.n }}'
            records = '$.data'
            fields.n = '$.n'",
        );
        let sandbox = Sandbox::new();
        for _ in 0..2 {
            sandbox.job(&job).run().assert_rows([format!(r#"{{"n":{number}}}"#)]);
        }
        assert!(sandbox.read("out.csv").lines().eq(["n", number, number]));
        for target in [format!("/items?since=0&cursor={number}"), format!("/items?since={number}")] {
            assert!(server.targets().contains(&target), "{target}");
        }
        let post = server.requests().into_iter().find(|request| request.method == "POST").unwrap();
        assert_eq!((post.path(), post.text()), (&*format!("/{number}"), &*format!(r#"{{"n":{number}}}"#)));
    }
}

#[test]
fn a_login_page_is_no_data() {
    let page = "<!DOCTYPE html><title>Sign in</title>\n<body><form></form></body>\n";
    let server = Server::start(move |_| Reply::new("text/html", page));
    for step in ["", "records = '$.data'", "format = 'json'", "format = 'ndjson'", "format = 'csv'"] {
        fetch(&server, step).assert_code(1).assert_says("HTML").assert_says("<title>Sign in");
    }
    fetch(&server, "format = 'sse'").assert_code(1).assert_says("not an event stream").assert_says("Sign in");
}

#[test]
fn an_invalid_record_names_its_url_line_and_byte() {
    let server = Server::start(|_| Reply::new(NDJSON, "1\n[2,]\n3\n"));
    fetch(&server, "").assert_code(1).assert_says(&server.url("/items")).assert_says("line 2, byte 6");
    assert_eq!(fetch(&server, "on_error = 'skip'").assert_rows([1, 3]).summary()["skipped"], 1);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let server = Server::start(|_| Reply::stream(NDJSON, std::iter::repeat_n("1\n".repeat(4096), MANY)));
    let sandbox = Sandbox::new();
    let running = sandbox.job(fetch_job(&server, "")).hold_stdout().spawn();
    assert_eq!(BufReader::new(running.take_stdout()).lines().next().unwrap().unwrap(), "1");
    assert_eq!(running.wait().assert_success().stderr, "");
}

#[test]
fn an_array_is_not_held_whole() {
    let piece = long_rows()[..1000].join(",") + ",";
    let server = Server::start(move |_| {
        let pieces = std::iter::repeat_n(piece.clone(), 100);
        Reply::stream(
            "application/json",
            [r#"{"data":["#.into()].into_iter().chain(pieces).chain(["{}]}".into()]),
        )
    });
    let limit = "\n[max_size]\nbody = '5MB'";
    assert_eq!(fetch(&server, &format!("records = '$.data'{limit}")).assert_success().rows().len(), MANY + 1);
    assert_eq!(
        fetch(&server, &format!("records = '$.data[*].id'{limit}")).assert_success().rows().len(),
        MANY
    );
    fetch(&server, &format!("records = '$..id'{limit}")).assert_code(1).assert_says("max_size.body");
}
