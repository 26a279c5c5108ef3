//! The event-stream cases of web-platform-tests, at every split of their bytes.

use bytes::Bytes;
use flumen_codecs::json::Backend;
use flumen_codecs::{Ending, Frame, Framer, Limits, Sse, SseData};
use flumen_conformance::{Value, json, suites};

/// What a browser would make of `chunks`: its events, its delay before a reconnect, and the ID it would send.
fn read(backend: Backend, chunks: [&[u8]; 2]) -> [Value; 3] {
    let (mut sse, mut frames) =
        (Sse::new(SseData::Text, Limits::default()).with_events().on(backend), Vec::new());
    for chunk in chunks {
        sse.push(Bytes::copy_from_slice(chunk), &mut frames).unwrap();
    }
    sse.finish(Ending::Certain, &mut frames).unwrap();

    let (mut events, mut retry, mut id) = (Vec::new(), None, String::new());
    for frame in frames {
        match frame {
            Frame::Records(records) => {
                for (row, event) in records.block.iter().zip(records.events) {
                    let data: Value = serde_json::from_slice(row).unwrap();
                    id = String::from_utf8(event.id.into()).unwrap();
                    let name = str::from_utf8(&event.name).unwrap();
                    events.push(json!({"type": name, "data": data, "last_event_id": id}));
                }
            }
            Frame::Retry(milliseconds) => retry = Some(milliseconds),
            Frame::LastEventId(last) => id = last,
            Frame::UnfinishedEvent => {}
            Frame::Invalid(error) => panic!("{error}"),
        }
    }
    [events.into(), retry.into(), id.into()]
}

#[test]
#[cfg_attr(not(suites), ignore = "needs the public suites")]
fn every_stream_gives_its_events_at_every_split() {
    let cases = std::fs::read(suites().join("wpt-eventsource/cases.json")).unwrap();
    let mut cases: Vec<Value> = serde_json::from_slice(&cases).unwrap();
    // The other two are refused for their Content-Type, which a framer never sees.
    cases.retain(|case| case["fails_connection"] == false);
    assert_eq!(cases.len(), 26);
    for case in cases {
        let bytes = case["bytes"].as_str().unwrap().as_bytes();
        let expected = ["events", "retry_ms", "reconnect_last_event_id"].map(|key| case[key].clone());
        for backend in Backend::available() {
            for at in 0..=bytes.len() {
                assert_eq!(read(backend, bytes.split_at(at).into()), expected, "{} at {at}", case["name"]);
            }
        }
    }
}
