use fastrand::Rng;

use super::{Sse, SseData};
use crate::json::{Backend, span};
use crate::testing::{COMPACT, PRETTY, Writer, cuts, frames, outcome, outcome_at_every_cut};
use crate::{Ending, ErrorKind, Event, Frame, Limits, Place};

fn sse(data: SseData) -> Sse {
    Sse::new(data, Limits::default())
}

#[test]
fn the_setting_decides_what_data_becomes() {
    let body = b"data: {\"a\":\ndata:  1.10}\n\ndata: 42\n\ndata: [DONE]\n\ndata:  [] \n\n";
    let rows = |data| outcome_at_every_cut(|| sse(data), body).text;
    assert_eq!(rows(SseData::Auto), "{\"a\":1.10}\n\"42\"\n\"[DONE]\"\n[]\n");
    assert_eq!(rows(SseData::Json), "{\"a\":1.10}\n42\n! line 6, byte 44\n[]\n");
    assert_eq!(rows(SseData::Text), "\"{\\\"a\\\":\\n 1.10}\"\n\"42\"\n\"[DONE]\"\n\" [] \"\n");
}

#[test]
fn two_lines_of_data_are_never_two_rows() {
    let outcome =
        outcome_at_every_cut(|| sse(SseData::Auto), b"data: 1\n\ndata: {}\ndata: {}\n\ndata: {}\n\n");
    assert_eq!(outcome.text, "\"1\"\n\"{}\\n{}\"\n{}\n");
}

#[test]
fn random_streams_give_a_row_for_each_event() {
    let mut rng = Rng::with_seed(1);
    for round in 0..60 {
        let spaces = [COMPACT, PRETTY][round % 2];
        let newline = ["\n", "\r\n", "\r"][round % 3];
        let (mut body, mut rows) = (String::new(), Vec::new());
        for id in 0..rng.usize(1..3000 / (round + 1)) {
            let data = Writer { rng: &mut rng, spaces }.array(3, 3).replace('\r', "");
            body += &format!(": ping\nid: {id}\ndata: {}\n\n", data.replace('\n', "\ndata: "))
                .replace('\n', newline);
            span::write_row(&mut rows, data.as_bytes());
            rows.push(b'\n');
        }
        for backend in Backend::available() {
            let chunks: Vec<_> = body.as_bytes().chunks(rng.usize(1..=2 * body.len())).collect();
            assert!(
                outcome(sse(SseData::Auto).on(backend), &chunks).text.as_bytes() == rows,
                "round {round}"
            );
        }
    }
}

#[test]
fn events_carry_their_name_and_the_last_id() {
    let body =
        b"data: {}\n\nevent: add\nid: 8\ndata: {}\n\nid: \0\ndata: {}\n\nevent: \xff\nid\ndata: {}\n\n";
    let expected =
        [("message", "7", false), ("add", "8", true), ("message", "8", false), ("\u{fffd}", "", true)]
            .map(|(name, id, has_own_id)| Event { name: name.into(), id: id.into(), has_own_id });
    for chunks in cuts(body) {
        let mut framer = sse(SseData::Auto).with_events().with_last_event_id("7");
        let events =
            frames(&mut framer, &chunks, Ending::Certain).0.into_iter().flat_map(|frame| match frame {
                Frame::Records(records) => records.events,
                other => panic!("{other:?}"),
            });
        assert_eq!(events.collect::<Vec<_>>(), expected);
    }
    let (frames, _) = frames(&mut sse(SseData::Auto), &[body], Ending::Certain);
    let [Frame::Records(records)] = &frames[..] else { panic!("{frames:?}") };
    assert_eq!(
        (&records.events[..], records.end),
        (&expected[3..], Place { byte: body.len() as u64, line: 13 })
    );
}

#[test]
fn retries_and_bare_ids_keep_their_place_among_the_records() {
    let body =
        b"data: {}\n\nretry: 250\nretry: 1s\nid: a\n\nid: a\n\ndata: []\n\nretry:99999999999999999999\n";
    let outcome = outcome_at_every_cut(|| sse(SseData::Auto), body);
    assert_eq!(outcome.text, format!("{{}}\nRetry(250)\nLastEventId(\"a\")\n[]\nRetry({})\n", u64::MAX));
}

#[test]
fn data_that_is_not_utf8_is_invalid_and_its_id_still_counts() {
    let outcome = outcome_at_every_cut(|| sse(SseData::Auto), b"id: 1\ndata: [\"\xff\"]\n\ndata: []\n\n");
    assert_eq!(outcome.text, "! line 2, byte 15\nLastEventId(\"1\")\n[]\n");
}

#[test]
fn an_invalid_event_may_clear_the_id() {
    let outcome = outcome_at_every_cut(|| sse(SseData::Json), b"id: 1\ndata: 1\n\nid\ndata: x\n\n");
    assert_eq!(outcome.text, "1\n! line 5, byte 25\nLastEventId(\"\")\n");
}

#[test]
fn half_an_event_is_never_yielded() {
    for body in [&b"data: {}\n"[..], b"data: {}", b"da"] {
        assert_eq!(
            frames(&mut sse(SseData::Auto), &[body], Ending::Certain),
            (vec![Frame::UnfinishedEvent], None)
        );
        let (frames, error) = frames(&mut sse(SseData::Auto), &[body], Ending::Closed);
        assert_eq!((frames.len(), error.unwrap().kind), (0, ErrorKind::Truncated));
    }
    assert_eq!(frames(&mut sse(SseData::Auto), &[b": ping\n: pi"], Ending::Closed), (Vec::new(), None));
}

#[test]
fn a_close_between_the_fields_of_an_event_is_a_cut() {
    for (rest, is_cut) in [("id: 2\n", true), ("event: a\n", true), ("retry: 5\n", false), ("", false)] {
        let body = format!("id: 1\ndata: 1\n\n{rest}");
        let (_, error) = frames(&mut sse(SseData::Auto), &[body.as_bytes()], Ending::Closed);
        assert_eq!(error.map(|error| error.kind), is_cut.then_some(ErrorKind::Truncated), "{rest}");
    }
}

#[test]
fn an_endless_line_or_event_is_refused() {
    let limits = Limits { record: 10, ..Limits::default() };
    for endless in ["data: 123\n".repeat(3), ":".repeat(30)] {
        let body = format!("data: [12345678]\n\n{endless}");
        let outcome = outcome_at_every_cut(|| Sse::new(SseData::Auto, limits), body.as_bytes());
        assert_eq!(outcome.text, "[12345678]\n");
        assert!(outcome.error.unwrap().message.contains("max_size.record"));
    }
    let marked = format!("\u{feff}{}\n", ":".repeat(18));
    assert!(outcome_at_every_cut(|| Sse::new(SseData::Auto, limits), marked.as_bytes()).error.is_some());
    let long_id = format!("id: {}\n", "1".repeat(70_000));
    assert_eq!(outcome(sse(SseData::Auto), &[long_id.as_bytes()]).error.unwrap().kind, ErrorKind::TooLarge);
}
