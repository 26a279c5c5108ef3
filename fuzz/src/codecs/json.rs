//! The scanner, spans, projection and JSONPath.

use flumen_codecs::json::{self, Backend, Key, Path, Picker, Projection, span};
use flumen_codecs::{BlockBuilder, ErrorKind, Limits};
use serde_json::Value;

use super::stream::row_of;
use super::unmarked;
use crate::input::{is_json, line};

/// All back ends agree, on errors too, and take what serde_json takes. The input is the document.
pub(super) fn scanner(data: &[u8]) {
    let limits = Limits::default();
    let verdict = json::validate(data, &limits);
    for backend in Backend::available() {
        assert_eq!(json::validate_on(backend, data, &limits), verdict, "{backend:?}");
    }
    match verdict {
        Ok(value) => assert!(is_json(unmarked(data)) && value == unmarked(data).trim_ascii()),
        Err(error) if error.kind == ErrorKind::TooLarge => assert!(data.len() > limits.depth),
        Err(error) => assert!(!is_json(unmarked(data)) && error.place.byte <= data.len() as u64, "{error}"),
    }
}

/// Steps between dots: an index if it is a number, else a name.
pub(super) fn keys(path: &[u8]) -> Vec<Key> {
    let step = |step: &str| step.parse().map_or_else(|_| Key::Name(step.into()), Key::Index);
    String::from_utf8_lossy(path).split_terminator('.').map(step).collect()
}

/// Picking and projecting give what spans find, and spans what serde_json finds. The first line has the paths,
/// between commas, and the others are rows.
pub(super) fn projection(mut data: &[u8]) {
    let paths: Vec<_> = line(&mut data).split(|&byte| byte == b',').map(keys).collect();
    let columns: Vec<_> = paths.iter().enumerate().map(|(at, keys)| (at.to_string(), keys.clone())).collect();
    let get = |row| paths.iter().map(|keys| span::get(row, keys)).collect::<Vec<_>>();

    let (mut rows, mut projected) = (BlockBuilder::default(), BlockBuilder::default());
    data.split(|&byte| byte == b'\n').filter_map(row_of).for_each(|row| rows.push(&row));
    let block = rows.finish();
    for row in &block {
        assert_spans(row, &paths);
        let members = get(row).into_iter().enumerate().map(|(at, value)| {
            let mut member = format!("\"{at}\":").into_bytes();
            span::write_compact(&mut member, value.unwrap_or(b"null"));
            member
        });
        projected.push(&[b"{", &members.collect::<Vec<_>>().join(&b',')[..], b"}"].concat());
    }
    let projected = projected.finish();

    for backend in Backend::available() {
        let (picker, mut picked) = (Picker::new(&paths).on(backend), Vec::new());
        picker.each(&block, |row, found| picked.push((row, found.to_vec())));
        assert!(picked.into_iter().eq(block.iter().map(|row| (row, get(row)))), "{backend:?}");
        assert_eq!(Projection::new(&columns).on(backend).apply(&block), projected, "{backend:?}");

        let mut found = vec![None; paths.len()];
        picker.one(data, &mut found);
        assert!(!is_json(data) || found == get(data.trim_ascii()), "{backend:?}");
    }
    let mut listed = Vec::new();
    json::each_member(&block, |row, members| listed.push((row, members.to_vec())));
    assert!(listed.into_iter().eq(block.iter().map(|row| (row, span::members(row).collect()))));
}

fn assert_spans(row: &[u8], paths: &[Vec<Key>]) {
    // Half a surrogate pair, a huge number or deep nesting is JSON, but no `Value`.
    let Ok(tree) = serde_json::from_slice::<Value>(row) else { return };
    for keys in paths {
        let expected = keys.iter().try_fold(&tree, |value, key| match key {
            Key::Name(name) => value.get(name),
            Key::Index(index) => value.get(index),
        });
        let found = span::get(row, keys);
        let compact = found.map(|value| {
            let mut compact = Vec::new();
            span::write_compact(&mut compact, value);
            assert!(span::equal(value, &compact));
            serde_json::from_slice::<Value>(&compact).expect("a span is a value")
        });
        assert_eq!(compact.as_ref(), expected, "{keys:?}");
        if let (Some(found), Some(Value::String(text))) = (found, expected) {
            assert_eq!(span::text(found), *text);
        }
    }
}

/// The shortcuts of a path agree with its matches. The first line is the path, and the rest the document.
pub(super) fn path(mut data: &[u8]) {
    let text = String::from_utf8_lossy(line(&mut data));
    let path = match Path::parse(&text) {
        Ok(path) => path,
        Err(error) => return assert!(text.is_char_boundary(error.offset), "{error}"),
    };
    let printed = Path::parse(&path.to_string()).expect("a path prints as a path");
    // Each wildcard, union or descent can multiply the matches. That is the job's wish, and no fault to wait for.
    if text.matches(['*', ',', '?']).count() + text.matches("..").count() > 6 || data.len() > 400 {
        return;
    }
    let document = data.trim_ascii();
    let select = |path: &Path, value| {
        let mut matches = Vec::new();
        path.select(value, &mut matches);
        matches
    };
    let matches = select(&path, document);
    if !is_json(document) {
        return;
    }
    assert!(matches.iter().all(|value| is_json(value)));
    assert!(!path.is_singular() || matches.len() <= 1);
    assert_eq!(select(&printed, document), matches);
    assert_eq!(path.first(document), matches.first().copied());
    if let Some(keys) = path.keys() {
        assert_eq!(span::get(document, keys), matches.first().copied());
    }
    if let Some((keys, rest)) = path.streamable() {
        assert_eq!(span::get(document, &keys).map_or_else(Vec::new, |array| select(&rest, array)), matches);
    }
}
