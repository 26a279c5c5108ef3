//! A body's format, from its label and its first bytes.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use flumen_codecs::json;
use flumen_codecs::{
    Block, BlockBuilder, Csv, CsvOptions, Ending, Frame, Framer, Limits, Ndjson, Sse, SseData,
};

use super::paging::Listing;
use crate::exchange::Sample;
use crate::exchange::plan::Format;

/// A body that is still open after this long may be a feed.
const PATIENCE: Duration = Duration::from_secs(1);

/// How long a quiet feed gets to show a record.
const FEED_PATIENCE: Duration = Duration::from_secs(5);

/// How much is looked at of a body that need not be seen whole.
const START: usize = 1 << 20;

/// The format of `sample`, if it is one with records in it.
pub(super) fn of(sample: &Sample) -> Option<Format> {
    let text = text_of(sample);
    match sample.format {
        None | Some(Format::Json) if is_ndjson(sample) => Some(Format::Ndjson),
        Some(format) => Some(format),
        None if text.starts_with(b"{") || opens_array(text) => Some(Format::Json),
        None if ["data:", "event:"].iter().any(|field| text.starts_with(field.as_bytes())) => {
            Some(Format::Sse)
        }
        None if text.starts_with(b"<?xml") => Some(Format::Xml),
        // Text that is too long or too slow to be one value.
        None if !sample.is_whole && text.utf8_chunks().next()?.valid().contains('\n') => {
            (!text.contains(&0)).then_some(Format::Lines)
        }
        None => None,
    }
}

/// Whether more of the body would tell nothing more of how to read it.
pub fn shows_format(sample: &Sample) -> bool {
    match of(sample) {
        _ if !sample.status.is_success() => sample.waited >= PATIENCE,
        Some(Format::Ndjson | Format::Sse | Format::Csv) => true,
        Some(Format::Lines) => sample.waited >= PATIENCE,
        // Paging may come last in a document.
        _ => false,
    }
}

/// Whether `sample` shows its format and, unless its server is silent for long, some records.
pub fn has_records(sample: &Sample) -> bool {
    let has_some = || of(sample).is_none_or(|format| !first_lines(sample, format).is_empty());
    sample.waited >= FEED_PATIENCE && text_of(sample).is_empty()
        || shows_format(sample)
            && (sample.body.len() >= START
                || sample.waited >= FEED_PATIENCE
                || sample.waited >= PATIENCE && has_some())
}

/// The body as valid JSON. Of one that goes on or is cut short, that is its start with every open bracket closed.
pub(super) fn document(sample: &Sample) -> Option<Cow<'_, [u8]>> {
    if let Some(Ok(whole)) = sample.is_whole.then(|| json::validate(&sample.body, &Limits::default())) {
        return Some(whole.into());
    }
    let closed = close(start_of(text_of(sample)))?;
    json::validate(&closed, &Limits::default()).is_ok().then_some(closed.into())
}

/// The records at the start of a body in a format of lines.
pub(super) fn first_lines(sample: &Sample, format: Format) -> Block {
    let limits = Limits::default();
    let mut framer: Box<dyn Framer> = match format {
        Format::Ndjson => Box::new(Ndjson::new(limits)),
        Format::Sse => Box::new(Sse::new(SseData::Auto, limits)),
        Format::Csv => Box::new(Csv::new(CsvOptions::default(), limits)),
        _ => return Block::default(),
    };
    let (mut frames, mut records) = (Vec::new(), BlockBuilder::default());
    let pushed = framer.push(Bytes::copy_from_slice(start_of(&sample.body)), &mut frames);
    if pushed.is_ok() && sample.is_whole && sample.body.len() <= START {
        // The records before a fault are as good a sample as any, and a run reports the fault.
        _ = framer.finish(Ending::Certain, &mut frames);
    }
    for frame in frames {
        if let Frame::Records(found) = frame {
            records.extend(&found.block);
        }
    }
    records.finish()
}

fn text_of(sample: &Sample) -> &[u8] {
    sample.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&sample.body).trim_ascii_start()
}

fn start_of(bytes: &[u8]) -> &[u8] {
    bytes.get(..START).unwrap_or(bytes)
}

/// Tells `[{` and `[1,` from a log line such as `[INFO]` or `[2026-01-01]`.
fn opens_array(text: &[u8]) -> bool {
    let inside = text.strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
    inside.is_some_and(|inside| matches!(inside.first(), None | Some(b'{' | b'[' | b'"' | b']')))
        || inside.is_some() && json::validate(text, &Limits::default()).is_ok()
}

/// Whether the first line is an object or array, and either more follows or the body stays open after it.
fn is_ndjson(sample: &Sample) -> bool {
    let text = text_of(sample);
    let Some((line, rest)) = memchr::memchr(b'\n', text).map(|end| text.split_at(end)) else { return false };
    let has_more = !rest.trim_ascii_start().is_empty();
    let stays_open = !sample.is_whole && sample.waited >= PATIENCE;
    (has_more || stays_open)
        && matches!(line.first(), Some(b'{' | b'['))
        && json::validate(line, &Limits::default()).is_ok_and(|line| {
            // A page whose end is merely late is no feed.
            has_more || Listing::of(sample, Some(line)).paging().more.is_none()
        })
}

/// `start` up to its last comma, followed by the brackets that are open there.
fn close(start: &[u8]) -> Option<Vec<u8>> {
    let (mut open, mut last) = (Vec::new(), None);
    let (mut in_string, mut is_escaped) = (false, false);
    // Brackets that were open at the last comma and have closed since.
    let mut closed_since = Vec::new();
    for (at, &byte) in start.iter().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' => open.push(b']'),
            b'{' => open.push(b'}'),
            b']' | b'}' => {
                let closer = open.pop()?;
                if last.is_some_and(|(_, depth)| open.len() + closed_since.len() < depth) {
                    closed_since.push(closer);
                }
            }
            b',' => {
                last = Some((at, open.len()));
                closed_since.clear();
            }
            _ => {}
        }
    }
    let (at, depth) = last?;
    let still_open = open.get(..depth - closed_since.len())?.iter().rev();
    Some(start[..at].iter().chain(&closed_since).chain(still_open).copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_start_of_a_document_closes_to_valid_json() {
        let document = br#"{"a":"x,\"]","b":[[1,[2,3]],[[{"c":{}}]],{"d":[4,5]}],"e":{"f":[[],6]}}"#;
        for end in 0..=document.len() {
            let closed = close(&document[..end]);
            assert_eq!(closed.is_some(), end > 12, "{end}");
            let is_valid = |closed: Vec<u8>| json::validate(&closed, &Limits::default()).is_ok();
            assert!(closed.is_none_or(is_valid), "{end}");
        }
    }
}
