use bytes::Bytes;
use fastrand::Rng;

use super::Ndjson;
use crate::json::{Backend, span};
use crate::testing::{COMPACT, SPACED, Writer, frames, is_json, mutate, outcome, outcome_at_every_cut};
use crate::{Ending, ErrorKind, Frame, Framer, Limits, Place};

fn ndjson() -> Ndjson {
    Ndjson::new(Limits::default())
}

/// Random lines after a good first one, some blank and some damaged.
fn random_body(rng: &mut Rng, lines: usize) -> Vec<u8> {
    let spaces = [COMPACT, SPACED][rng.usize(..2)];
    let mut body = b"0\n".to_vec();
    for _ in 0..lines {
        let mut line = Writer { rng, spaces }.value(2).into_bytes();
        match rng.usize(..2 * lines) {
            0 => line.clear(),
            1 | 2 => mutate(rng, &mut line),
            _ => {}
        }
        body.extend(line.into_iter().chain([b'\n']));
    }
    body.truncate(body.len() - rng.usize(..2));
    body
}

/// The rows that serde_json finds, with `!` for each line that it refuses.
fn expected(body: &[u8]) -> Vec<String> {
    let lines =
        body.split(|&byte| byte == b'\n').filter(|line| !line.iter().all(|byte| b" \t\r".contains(byte)));
    let row = |line| {
        let mut row = Vec::new();
        span::write_row(&mut row, if is_json(line) { line } else { b"!" });
        String::from_utf8(row).unwrap()
    };
    lines.map(row).collect()
}

fn rows(text: &str) -> Vec<&str> {
    text.lines().map(|line| if line.starts_with('!') { "!" } else { line }).collect()
}

#[test]
fn lines_are_judged_as_serde_json_does_at_every_cut() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..60 {
        let body = random_body(&mut rng, 4);
        for backend in Backend::available() {
            let outcome = outcome_at_every_cut(|| ndjson().on(backend), &body);
            assert_eq!(rows(&outcome.text), expected(&body));
            assert_eq!(outcome.error, None);
        }
    }
}

#[test]
fn long_bodies_are_judged_as_serde_json_does() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..40 {
        let body = random_body(&mut rng, 400);
        let chunks: Vec<_> = body.chunks(rng.usize(1..=body.len())).collect();
        for backend in Backend::available() {
            assert_eq!(rows(&outcome(ndjson().on(backend), &chunks).text), expected(&body));
        }
    }
}

#[test]
fn a_mark_crlf_heartbeats_and_no_last_newline_are_taken() {
    let outcome = outcome_at_every_cut(ndjson, "\u{feff}{\"a\": 1.10}\r\n\r\n\n \"東😀\" \n1e400".as_bytes());
    assert_eq!(outcome.text, "{\"a\": 1.10}\n\"東😀\"\n1e400\n");
}

#[test]
fn a_form_feed_is_no_whitespace_on_the_last_line_either() {
    assert_eq!(rows(&outcome_at_every_cut(ndjson, b"1\n\x0c\n\x0c").text), ["1", "!", "!"]);
}

#[test]
fn tidy_lines_are_not_copied() {
    let chunk = Bytes::from_static(b"{\"a\": 1}\n[2]\n[3");
    let mut frames = Vec::new();
    ndjson().push(chunk.clone(), &mut frames).unwrap();
    let [Frame::Records(records)] = &frames[..] else { panic!("{frames:?}") };
    assert_eq!(records.block.bytes().as_ptr(), chunk.as_ptr());
    assert_eq!((records.block.rows(), records.end), (2, Place { byte: 13, line: 2 }));
}

#[test]
fn places_go_on_from_the_start() {
    let mut framer = ndjson().starting_at(Place { byte: 100, line: 10 });
    let (frames, _) = frames(&mut framer, &[b"\n[1,]\n7"], Ending::Certain);
    let [Frame::Invalid(error), Frame::Records(records)] = &frames[..] else { panic!("{frames:?}") };
    assert_eq!(error.to_string(), "line 12, byte 105: invalid JSON: expected a value");
    assert_eq!(error.text, "[1,]");
    assert_eq!(records.end, Place { byte: 107, line: 12 });
}

#[test]
fn a_last_line_that_only_a_close_ends_is_truncated() {
    let (found, error) = frames(&mut ndjson(), &[b"1\n23"], Ending::Closed);
    assert_eq!((found.len(), error.unwrap().kind), (1, ErrorKind::Truncated));
    assert_eq!(frames(&mut ndjson(), &[b"1\n23\n "], Ending::Closed).1, None);
}

#[test]
fn a_body_in_another_format_is_an_error() {
    for (body, words) in [
        ("\n<!DOCTYPE html>\n1\n", "HTML"),
        ("{\r\n  \"a\": [\r\n    1\r\n  ]\r\n}", "format = \"json\""),
        ("[{\"a\":1},\n{\"a\":2}\n]", "format = \"json\""),
    ] {
        let outcome = outcome_at_every_cut(ndjson, body.as_bytes());
        assert_eq!(outcome.text, "");
        assert!(outcome.error.unwrap().message.contains(words), "{body}");
    }
}

#[test]
fn a_line_over_the_limit_is_refused_after_the_rows_before_it() {
    let limits = Limits { record: 5, ..Limits::default() };
    let outcome = outcome_at_every_cut(|| Ndjson::new(limits), b"12345\n1\n123456\n2\n");
    assert_eq!(outcome.text, "12345\n1\n");
    assert!(outcome.error.unwrap().message.contains("max_size.record"));
}

#[test]
fn a_long_line_may_come_in_small_pieces() {
    let body = format!("[{}0]\n", "\"some text\",".repeat(300_000));
    assert!(outcome(ndjson(), &body.as_bytes().chunks(100).collect::<Vec<_>>()).text == body);
}
