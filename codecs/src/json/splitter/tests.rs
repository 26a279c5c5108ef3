use fastrand::Rng;

use super::Splitter;
use crate::json::{Backend, Key, span};
use crate::testing::{
    COMPACT, Outcome, PRETTY, SPACED, Writer, frames, is_json, mutate, outcome, outcome_at_every_cut,
    random_path,
};
use crate::{BlockBuilder, Ending, ErrorKind, Frame, Framer, Limits, Place};

fn data() -> Splitter {
    Splitter::new(vec![Key::Name("data".into())], Limits::default())
}

fn root() -> Splitter {
    Splitter::new(Vec::new(), Limits::default())
}

/// Checks `outcome` against serde_json's verdict on the whole body, and the records that spans find in it.
fn assert_right(outcome: &Outcome, body: &[u8], keys: &[Key]) {
    let context = format!("{keys:?} in {}: {outcome:?}", body.escape_ascii());
    if !is_json(body) {
        return assert!(outcome.error.is_some() || body.trim_ascii().is_empty(), "{context}");
    }
    if outcome.error.as_ref().is_some_and(|error| error.message.contains("comes twice")) {
        return;
    }
    let document = body.trim_ascii();
    let Some(value) = span::get(document, keys) else {
        return assert_eq!(
            outcome.error.as_ref().map(|error| error.kind),
            Some(ErrorKind::NoMatch),
            "{context}"
        );
    };
    let start = value.as_ptr().addr() - document.as_ptr().addr();
    let (records, emptied) = match span::kind(value) {
        span::Kind::Array => (span::elements(value).collect(), &b"[]"[..]),
        span::Kind::Null => (Vec::new(), value),
        _ => (vec![value], value),
    };
    let mut rows = BlockBuilder::default();
    for record in records {
        span::write_row(rows.buffer(), record);
        rows.end_row();
    }
    let envelope = [&document[..start], emptied, &document[start + value.len()..]].concat();
    assert_eq!(outcome.error, None, "{context}");
    assert_eq!(outcome.text.as_bytes(), rows.finish().bytes(), "{context}");
    assert_eq!(outcome.envelope, Some(envelope.into()), "{context}");
}

#[test]
fn any_path_in_any_document_gives_what_spans_find() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..10_000 {
        let spaces = [COMPACT, SPACED, PRETTY][rng.usize(..3)];
        let body = Writer { rng: &mut rng, spaces }.value(3).into_bytes();
        let keys = random_path(&mut rng);
        let chunks: Vec<_> = body.chunks(rng.usize(1..=body.len())).collect();
        assert_right(&outcome(Splitter::new(keys.clone(), Limits::default()), &chunks), &body, &keys);
    }
}

fn random_page(rng: &mut Rng, max_len: usize) -> Vec<u8> {
    let spaces = [COMPACT, SPACED, PRETTY][rng.usize(..3)];
    let mut writer = Writer { rng, spaces };
    let (before, array, after) = (writer.value(1), writer.array(3, max_len), writer.value(1));
    let mut page = format!("{{\"x\":{before},\"d\\u0061ta\":{array},\"y\":{after}}}").into_bytes();
    if rng.bool() {
        mutate(rng, &mut page);
    }
    page
}

#[test]
fn good_and_damaged_pages_give_the_same_at_every_cut() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..50 {
        let page = random_page(&mut rng, 3);
        for backend in Backend::available() {
            assert_right(&outcome_at_every_cut(|| data().on(backend), &page), &page, data().locator.keys());
        }
    }
}

#[test]
fn long_pages_give_the_same_on_every_back_end() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..60 {
        let page = random_page(&mut rng, 300);
        let whole = outcome(data(), &[&page]);
        assert_right(&whole, &page, data().locator.keys());
        for backend in Backend::available() {
            let chunks: Vec<_> = page.chunks(rng.usize(1..=page.len())).collect();
            assert_eq!(outcome(data().on(backend), &chunks), whole);
        }
    }
}

#[test]
fn line_breaks_go_with_their_indentation_and_other_spaces_stay() {
    let body = "\u{feff}[\r\n  {\r\n    \"a\": [1, 2]\r\n  } ,\n\t1.10 , \"x  y\"\n]\n";
    let outcome = outcome_at_every_cut(root, body.as_bytes());
    assert_eq!(outcome.text, "{\"a\": [1, 2]}\n1.10\n\"x  y\"\n");
    assert_eq!(outcome.envelope.unwrap(), "[]");
}

#[test]
fn a_record_does_not_wait_for_the_comma_after_it() {
    let (mut splitter, mut frames) = (data(), Vec::new());
    splitter.push("{\"data\":\n[1,\n{}".into(), &mut frames).unwrap();
    let [Frame::Records(records)] = &frames[..] else { panic!("{frames:?}") };
    assert_eq!((&records.block.bytes()[..], records.end), (&b"1\n{}\n"[..], Place { byte: 15, line: 2 }));
    assert!(splitter.found_array());
}

#[test]
fn an_empty_body_has_no_records_and_no_envelope() {
    for body in ["", " \n", "\u{feff}"] {
        assert_eq!(outcome_at_every_cut(data, body.as_bytes()), Outcome::default());
    }
}

#[test]
fn every_proper_prefix_of_a_page_is_truncated() {
    let page = r#"{"n":"é","data":[{"a":true},-1.5,"\u00e9"],"next":null}"#.as_bytes();
    for len in 1..page.len() {
        assert_eq!(outcome(data(), &[&page[..len]]).error.unwrap().kind, ErrorKind::Truncated, "{len}");
    }
    assert_eq!(frames(&mut root(), &[b"12"], Ending::Closed).1.unwrap().kind, ErrorKind::Truncated);
    assert_eq!(frames(&mut root(), &[b"[12]"], Ending::Closed).1, None);
}

#[test]
fn errors_say_what_to_do_after_the_good_records() {
    let cases: [(&[u8], &str, &str); 7] = [
        (br#"{"items":[],"next":1}"#, "", "items, next"),
        (b"{\"data\":[1,\n2,]}", "1\n2\n", "line 2, byte 15: invalid JSON: expected a value"),
        (br#"{"data":[{}}"#, "{}\n", "expected `,` or `]`"),
        (b"{\"data\":[1]}\n{\"data\":[2]}", "1\n", "format = \"ndjson\""),
        (br#"{"data":[1],"data":[2]}"#, "1\n", "comes twice"),
        (b"<html><body>Log in", "", "HTML"),
        (b"\xef\xbb{}", "", "expected a value"),
    ];
    for (body, rows, words) in cases {
        let Outcome { text, error, .. } = outcome_at_every_cut(data, body);
        let error = error.unwrap().to_string();
        assert!(text == rows && error.contains(words), "{text}{error}");
    }
}

#[test]
fn limits_bound_a_record_the_envelope_and_the_depth_but_not_the_array() {
    let limits = Limits { record: 8, body: 20, depth: 3 };
    let check = |body: &str, size| {
        let chunks: Vec<_> = body.as_bytes().chunks(size).collect();
        outcome(Splitter::new(vec![Key::Name("data".into())], limits), &chunks)
    };
    for size in [1, 5, 1000] {
        assert_eq!(check(&format!("{{\"data\":[{}1]}}", "[123456],".repeat(50)), size).error, None);
        for (body, rows, setting) in [
            (r#"{"data":[1,2,[1234567],3]}"#, "1\n2\n", "max_size.record"),
            (r#"{"data":123456789}"#, "", "max_size.record"),
            (r#"{"data":[1],"more":"text"}"#, "1\n", "max_size.body"),
            (r#"{"data":[1,[[]]]}"#, "1\n", "max_size.depth"),
        ] {
            let Outcome { text, error, .. } = check(body, size);
            assert!(text == rows && error.unwrap().message.contains(setting), "{body}");
        }
    }
}

#[test]
fn too_large_an_envelope_is_refused_at_the_byte_that_passes_the_limit() {
    let limits = Limits { body: 5, ..Limits::default() };
    let outcome = outcome_at_every_cut(|| Splitter::new(Vec::new(), limits), b"{\n\"a\":1}");
    assert_eq!(outcome.error.unwrap().place, Place { byte: 5, line: 1 });
}

#[test]
fn a_long_or_deep_record_may_come_in_small_pieces() {
    let long = format!("[{}0]", "\"some text\",".repeat(300_000));
    let deep = format!("{}1,2{}", "[".repeat(500), "]".repeat(500));
    let body = format!("[{long},{deep},3]");
    let chunks: Vec<_> = body.as_bytes().chunks(100).collect();
    assert!(outcome(root(), &chunks).text == format!("{long}\n{deep}\n3\n"));
}
