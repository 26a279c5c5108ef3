//! NDJSON, the array splitter and CSV.

use std::collections::HashSet;

use flumen_codecs::json::{Backend, Splitter, span};
use flumen_codecs::{Csv, CsvOptions, ErrorKind, Ndjson};

use super::json::keys;
use super::stream::{Stream, row_of};
use super::unmarked;
use crate::input::{is_json, line};

/// Each line is judged as serde_json judges it.
pub(super) fn ndjson(data: &[u8]) {
    let stream = Stream::new(data);
    let outcome = stream.frame(Backend::available(), |backend| Ndjson::new(stream.limits).on(backend));
    if !stream.is_plain() {
        return;
    }
    let lines = unmarked(stream.body).split(|&byte| byte == b'\n');
    let expected: Vec<_> =
        lines.filter(|line| !line.iter().all(|byte| b" \t\r".contains(byte))).map(row_of).collect();
    match &outcome.error {
        None => assert_eq!(outcome.rows(), expected),
        Some(error) => assert_eq!(expected.first(), Some(&None), "only a bad first line is fatal: {error}"),
    }
}

/// The records and the envelope are those that spans find in the whole body. The first line is the path.
pub(super) fn splitter(mut data: &[u8]) {
    let keys = keys(line(&mut data));
    let stream = Stream::new(data);
    let outcome =
        stream.frame(Backend::available(), |backend| Splitter::new(keys.clone(), stream.limits).on(backend));
    let body = unmarked(stream.body);
    if !is_json(body) {
        return assert!(outcome.error.is_some() || body.trim_ascii().is_empty(), "{outcome:?}");
    }
    if outcome.error.as_ref().is_some_and(|error| !stream.is_plain() || error.message.contains("comes twice"))
    {
        return;
    }
    let document = body.trim_ascii();
    let Some(value) = span::get(document, &keys) else {
        return assert_eq!(outcome.error.map(|error| error.kind), Some(ErrorKind::NoMatch));
    };
    let (rows, emptied) = match span::kind(value) {
        span::Kind::Array => (span::elements(value).map(row_of).collect(), &b"[]"[..]),
        span::Kind::Null => (Vec::new(), value),
        _ => (vec![row_of(value)], value),
    };
    let start = value.as_ptr().addr() - document.as_ptr().addr();
    let envelope = [&document[..start], emptied, &document[start + value.len()..]].concat();
    assert_eq!((outcome.rows(), outcome.error, outcome.envelope), (rows, None, Some(envelope.into())));
}

/// Every row is an object of strings in which no key comes twice.
pub(super) fn csv(data: &[u8]) {
    let stream = Stream::new(data);
    let options = CsvOptions {
        delimiter: [None, Some(b','), Some(b'\t'), Some(b' ')][stream.mode % 4],
        columns: (stream.mode & 4 != 0).then(|| vec!["a".into(), "b".into()]),
        skip_lines: [None, Some(0), Some(1), Some(3)][stream.mode / 8 % 4],
    };
    let rows = stream.frame([Backend::detect()], |_| Csv::new(options.clone(), stream.limits)).rows();
    for row in rows.iter().flatten() {
        let (names, cells): (Vec<_>, Vec<_>) = span::members(row).unzip();
        assert!(cells.iter().all(|cell| span::kind(cell) == span::Kind::String), "{}", row.escape_ascii());
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), names.len(), "{}", row.escape_ascii());
    }
}
