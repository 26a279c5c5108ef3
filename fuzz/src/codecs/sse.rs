//! Event streams, against a twin that follows the WHATWG algorithm on the whole body.

use bytes::Bytes;
use flumen_codecs::json::Backend;
use flumen_codecs::{Event, Frame, Sse, SseData};

use super::stream::{Item, Stream, row_of};
use super::unmarked;

/// All that a client learns from a stream.
#[derive(Debug, Default, PartialEq)]
struct Learned {
    /// `None` for an event whose data is invalid.
    events: Vec<Option<(Vec<u8>, Event)>>,
    retries: Vec<u64>,
    /// What a reconnect would send.
    last_id: Bytes,
}

pub(super) fn sse(data: &[u8]) {
    let stream = Stream::new(data);
    let format = [SseData::Auto, SseData::Json, SseData::Text][stream.mode % 3];
    let outcome = stream
        .frame(Backend::available(), |backend| Sse::new(format, stream.limits).with_events().on(backend));
    if !stream.is_plain() {
        return;
    }
    let mut learned = Learned::default();
    for item in outcome.items {
        match item {
            Item::Row(row, event) => {
                let event = event.expect("every row has its event");
                learned.last_id = event.id.clone();
                learned.events.push(Some((row.to_vec(), event)));
            }
            Item::Other(Frame::Invalid(_)) => learned.events.push(None),
            Item::Other(Frame::Retry(millis)) => learned.retries.push(millis),
            Item::Other(Frame::LastEventId(id)) => learned.last_id = id.into(),
            Item::Other(_) => {}
        }
    }
    assert_eq!((learned, outcome.error), (twin(stream.body, format), None));
}

fn twin(body: &[u8], format: SseData) -> Learned {
    let text = |bytes: &[u8]| Bytes::from(String::from_utf8_lossy(bytes).into_owned());
    let mut learned = Learned::default();
    let (mut data, mut name, mut id) = (Vec::new(), &b""[..], &b""[..]);
    let (mut rest, mut has_own_id) = (unmarked(body), false);
    while let Some(end) = rest.iter().position(|byte| b"\r\n".contains(byte)) {
        let line = &rest[..end];
        rest = rest[end..].strip_prefix(b"\r\n").unwrap_or(&rest[end + 1..]);
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let (field, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            _ if line.is_empty() => {
                learned.last_id = text(id);
                if !data.is_empty() {
                    let event = Event {
                        name: text(if name.is_empty() { b"message" } else { name }),
                        id: text(id),
                        has_own_id,
                    };
                    learned.events.push(row(&data.join(&b'\n'), format).map(|row| (row, event)));
                }
                (data, name, has_own_id) = (Vec::new(), b"", false);
            }
            b"data" => data.push(value),
            b"event" => name = value,
            b"id" if !value.contains(&0) => (id, has_own_id) = (value, true),
            b"retry" if !value.is_empty() && value.iter().all(u8::is_ascii_digit) => {
                learned.retries.push(String::from_utf8_lossy(value).parse().unwrap_or(u64::MAX));
            }
            _ => {}
        }
    }
    learned
}

fn row(data: &[u8], format: SseData) -> Option<Vec<u8>> {
    let string = || serde_json::to_vec(str::from_utf8(data).ok()?).ok();
    match format {
        SseData::Auto => row_of(data).filter(|row| b"[{".contains(&row[0])).or_else(string),
        SseData::Json => row_of(unmarked(data)),
        SseData::Text => string(),
    }
}
