//! What has no end, or inflates without one, is refused by name in bounded memory. What is merely large is not.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::iter;
use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use flumen_conformance::{Outcome, Reply, Sandbox, Server, gzip, json};

const NDJSON: &str = "application/x-ndjson";
const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";
const XML: &str = "application/xml";

const MIB: usize = 1 << 20;

/// Lower than the defaults, which a debug build takes long to reach.
const SMALL_LIMITS: &str = "[max_size]\nrecord = '2MiB'\nbody = '4MiB'";

/// The most memory that a run under [`SMALL_LIMITS`] may use, the program's own included.
const MEMORY_MIB: u64 = 96;

fn job(url: &str, settings: &str) -> String {
    format!("[[step]]\nurl = '{url}'\n{settings}")
}

fn fetch(settings: &str, reply: impl Fn() -> Reply + Send + Sync + 'static) -> Outcome {
    let server = Server::start(move |_| reply());
    Sandbox::new().job(job(&server.url("/"), settings)).run()
}

/// `start`, and then a gigabyte of `filler`: more than any limit.
fn endless(start: &str, filler: &str) -> impl Iterator<Item = String> + Send + use<> {
    iter::once(start.to_owned()).chain(iter::repeat_n(filler.repeat((64 << 10) / filler.len()), 16 << 10))
}

#[track_caller]
fn assert_refused(outcome: &Outcome, limit: &str, case: &str) {
    assert!(
        outcome.code == Some(1) && outcome.stderr.contains(limit),
        "{case}: no word of {limit} in {outcome:?}"
    );
    assert!(outcome.peak_mib() <= MEMORY_MIB, "{case}: {} MiB", outcome.peak_mib());
}

#[test]
fn endless_records_are_refused() {
    for (media_type, start, filler, limit) in [
        (NDJSON, "{}\n\"", "a", "max_size.record"),
        (NDJSON, "{}\n", " ", "max_size.record"),
        (JSON, "[\"", "a", "max_size.record"),
        (JSON, "[1", "0", "max_size.record"),
        (JSON, "[[", "1,", "max_size.record"),
        (JSON, "{\"", "k", "max_size."),
        (JSON, "", " ", "max_size."),
        (JSON, "[1,", "\n", "max_size."),
        (JSON, "[1]", " ", "max_size."),
        (SSE, "data: ", "a", "max_size.record"),
        (SSE, "", "data: a\n", "max_size."),
        (SSE, ": ", "a", "max_size.record"),
        (SSE, "id: ", "a", "max_size.record"),
        ("text/csv", "a,b\n1,\"", "a\n", "max_size.record"),
        ("text/plain", "", "a", "max_size."),
        (XML, "<a>", "<b/>", "max_size.body"),
    ] {
        let outcome = fetch(SMALL_LIMITS, move || Reply::stream(media_type, endless(start, filler)));
        assert_refused(&outcome, limit, &format!("{media_type} {start:?} {filler:?}"));
    }
}

#[test]
fn an_endless_line_is_refused_by_default() {
    let outcome = fetch("", || Reply::stream(NDJSON, endless("\"", "a")));
    outcome.assert_code(1).assert_says("max_size.record");
    assert!(outcome.peak_mib() <= 256, "{} MiB", outcome.peak_mib());
}

#[test]
fn an_endless_body_that_must_be_held_is_refused() {
    for (settings, start) in
        [("records = '$.data'", "{\"other\":["), ("records = '$..id'", "["), ("split = false", "[")]
    {
        let reply = move || Reply::stream(JSON, endless(start, "{\"id\":\"0123456789abcdef\"},"));
        assert_refused(&fetch(&format!("{settings}\n{SMALL_LIMITS}"), reply), "max_size.", settings);
    }
}

#[test]
fn records_far_larger_than_their_lines_count_as_what_they_take() {
    let enrich = format!("mode = 'enrich'\n[input]\nrange = {{ from = 0, to = 1 }}\n{SMALL_LIMITS}");
    let outcome = fetch(&enrich, || Reply::stream(NDJSON, endless("{}\n", "x\n")));
    assert_refused(&outcome, "max_size.body", "bad lines");

    let table = format!("{},b\n{}", "a".repeat(100_000), "1,2\n".repeat(100_000));
    let outcome = fetch(&enrich, move || Reply::new("text/csv", table.clone()));
    assert!(
        outcome.assert_code(1).assert_says("limit of 512 times").peak_mib() <= 512,
        "{} MiB",
        outcome.peak_mib()
    );
}

#[test]
fn an_endless_error_is_quoted_and_left() {
    let outcome = fetch("", || Reply::stream(JSON, endless("", "no ")).status(400));
    assert_refused(&outcome, "400 Bad Request: no no", "an error");
    assert!(outcome.stderr.len() < 2000);
}

#[test]
fn endless_heads_are_refused() {
    const CHUNKED: &str =
        "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n";
    for (start, filler, limit) in [
        ("HTTP/1.1 200 OK\r\nx: ".into(), "a", "limit of 128 KiB"),
        ("HTTP/1.1 200 OK\r\n".into(), "x: a\r\n", "256 lines"),
        ("HTTP/1.1 200 ".into(), "K", "limit of 128 KiB"),
        (String::new(), "HTTP/1.1 103 Early Hints\r\n\r\n", "1 MiB of interim"),
        (format!("{CHUNKED}1;"), "a", "limit"),
        (format!("{CHUNKED}2\r\n[]\r\n0\r\nx: "), "a", "limit"),
    ] {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let mut pieces = endless(&start, filler);
        thread::spawn(move || {
            let (mut socket, _) = listener.accept()?;
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            pieces.try_for_each(|piece| socket.write_all(piece.as_bytes()))
        });
        assert_refused(&Sandbox::new().job(job(&url, "retry = { times = 0 }")).run(), limit, &start);
    }
}

#[test]
fn an_endless_chain_of_redirects_is_refused() {
    let server = Server::start(|request| Reply::empty(302).header("location", format!("/{}", request.index)));
    assert_refused(&Sandbox::new().job(job(&server.url("/"), "")).run(), "`redirects`", "redirects");
    assert_eq!(server.count(), 11);
}

#[test]
fn deep_nesting_is_refused() {
    for (media_type, start, opening, closing, end) in [
        (JSON, "", "[", "]", ""),
        (JSON, "", "{\"a\":", "}", ""),
        (NDJSON, "", "[", "]", "\n"),
        (XML, "", "<a>", "</a>", ""),
        (SSE, "data: ", "[", "]", "\n\n"),
    ] {
        let body = format!("{start}{}1{}{end}", opening.repeat(100_000), closing.repeat(100_000));
        let settings = if media_type == SSE { "stream = { data = 'json' }" } else { "" };
        let outcome = fetch(settings, move || Reply::new(media_type, body.clone()));
        assert_refused(&outcome, "max_size.depth", media_type);
    }
}

/// A Brotli stream (RFC 7932) of meta-blocks that are each 16 MiB of `byte`: one command that inserts one literal
/// so many times, from prefix codes with a single symbol, which take no bits.
fn brotli(byte: u8, blocks: usize) -> Vec<u8> {
    const LENGTH: u32 = 1 << 24;
    let lone_symbol = |symbol, width| [(1, 2), (0, 2), (symbol, width)];
    let mut fields = vec![(0, 1)]; // a window of 64 KiB
    for _ in 0..blocks {
        fields.extend([(0, 1), (2, 2), (LENGTH - 1, 24), (0, 1)]); // not the last; its length; compressed
        fields.push((0, 13)); // one block type and one prefix code of each kind, and plain distances
        fields.extend([lone_symbol(byte.into(), 8), lone_symbol(504, 10), lone_symbol(0, 6)].concat());
        fields.push((LENGTH - 22_594, 24)); // command 504 inserts 22,594 literals and this many more
    }
    fields.push((3, 2)); // the last, and empty
    let bits: Vec<u8> = fields
        .into_iter()
        .flat_map(|(value, width)| (0..width).map(move |bit: u32| (value >> bit & 1) as u8))
        .collect();
    bits.chunks(8).map(|bits| bits.iter().rev().fold(0, |byte, bit| byte << 1 | bit)).collect()
}

/// Each `Content-Encoding`, with a small body that inflates to 4 GiB of `byte`.
fn bombs(byte: u8) -> [(&'static str, Vec<u8>); 4] {
    let members = gzip(vec![byte; MIB]).repeat(4096);
    let frames = zstd::encode_all(io::repeat(byte).take(MIB as u64), 1).unwrap().repeat(4096);
    [("gzip, gzip", gzip(&members)), ("gzip", members), ("zstd", frames), ("br", brotli(byte, 256))]
}

#[test]
fn a_body_that_inflates_to_gigabytes_is_refused() {
    for (byte, media_type) in
        [(b'1', NDJSON), (b' ', JSON), (b'\n', NDJSON), (b'\n', SSE), (b'\n', "text/csv")]
    {
        for (coding, bomb) in bombs(byte) {
            let reply = move || Reply::new(media_type, bomb.clone()).header("content-encoding", coding);
            let case = format!("{coding} of {:?} as {media_type}", char::from(byte));
            assert_refused(&fetch(SMALL_LIMITS, reply), "max_size.", &case);
        }
    }
}

#[test]
fn entities_that_expand_to_gigabytes_are_refused() {
    let level = |level| format!("<!ENTITY e{level} \"{}\">", format!("&e{};", level - 1).repeat(10));
    let nested =
        format!("<!DOCTYPE a [<!ENTITY e0 \"lol\">{}]><a>&e9;</a>", (1..10).map(level).collect::<String>());
    let flat =
        format!("<!DOCTYPE a [<!ENTITY e \"{}\">]><a>{}</a>", "x".repeat(100_000), "&e;".repeat(100_000));
    let circular = "<!DOCTYPE a [<!ENTITY e \"&f;\"><!ENTITY f \"&e;\">]><a>&e;</a>".to_owned();
    for (case, body) in [("nested", nested), ("flat", flat), ("circular", circular)] {
        assert_refused(&fetch("", move || Reply::new(XML, body.clone())), "entit", case);
    }
}

#[test]
fn a_cycle_of_includes_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.toml", "include = ['b.toml']");
    sandbox.write("b.toml", "include = ['./a.toml']");
    sandbox.job("include = ['a.toml']").run().assert_code(2).assert_says("a.toml includes itself");
}

#[test]
fn a_cycle_of_references_is_refused() {
    let to = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let operation = json!({"operationId": "add", "requestBody": {"content": {JSON: {"schema": to("A")}}}});
    let definition = json!({
        "openapi": "3.0.0",
        "paths": {"/items": {"post": operation}},
        "components": {"schemas": {"A": to("B"), "B": to("A")}},
    });
    let sandbox = Sandbox::new();
    sandbox.write("api.json", definition.to_string());
    let outcome = sandbox.flumen(["import", "api.json", "--pick", "add"]).run();
    assert!(matches!(outcome.code, Some(1 | 2)), "{outcome:?}");
    outcome.assert_says("cycle, or passes the limit of 32 references");
}

/// The bound has room for full queues: how full they get depends on the scheduler, so two runs cannot be compared.
#[test]
fn a_body_far_larger_than_the_memory_streams() {
    const MEGABYTES: usize = 200;
    const ROWS: usize = 2000;
    let text = "x".repeat(500);
    for (media_type, settings, start, record, end) in [
        (NDJSON, "", "", format!("{{\"a\":\"{text}\"}}\n"), "{}\n"),
        (JSON, "records = '$.data'", "{\"data\":[", format!("{{\"a\":\"{text}\"}},"), "{}]}"),
        (SSE, "", "", format!("data: {{\"a\":\"{text}\"}}\n\n"), "data: {}\n\n"),
        ("text/csv", "", "a,b\n", format!("1,{text}\n"), "1,2\n"),
    ] {
        let piece = record.repeat(ROWS);
        let server = Server::start(move |_| {
            let records = iter::repeat_n(piece.clone(), MEGABYTES);
            Reply::stream(media_type, iter::once(start.to_owned()).chain(records).chain([end.to_owned()]))
        });
        let sandbox = Sandbox::new();
        let running = sandbox.job(job(&server.url("/"), settings)).hold_stdout().spawn();
        io::copy(&mut running.take_stdout(), &mut io::sink()).unwrap();
        let outcome = running.wait();
        assert_eq!(outcome.assert_success().summary()["rows_out"], MEGABYTES * ROWS + 1);
        assert!(outcome.peak_mib() <= MEMORY_MIB, "{media_type}: {} MiB", outcome.peak_mib());
    }
}
