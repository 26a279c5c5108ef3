//! Templates and conditions. The first line is the expression, and the rest a row.

use flumen::internals::{Condition, Escape, Globals, Scope, Template};
use flumen_codecs::BlockBuilder;
use flumen_codecs::json::span;

use crate::input::{is_json, line};

const ESCAPES: [Escape; 11] = [
    Escape::Text,
    Escape::Url,
    Escape::Path,
    Escape::Segment,
    Escape::Query,
    Escape::Parameter,
    Escape::Json,
    Escape::JsonString,
    Escape::Xml,
    Escape::Csv,
    Escape::FileName,
];

fn globals() -> Globals {
    let json = |(name, value): (&str, &'static str)| (name.to_owned(), value.into());
    Globals {
        vars: [("n", "1.50"), ("text", r#""a/b' \"c""#), ("list", r#"["a",2]"#)].map(json).into(),
        env: super::env(),
        bookmarks: [("since", r#""2026-01-31T00:30:00+02:00""#)].map(json).into(),
        run_started: "2026-03-31T12:00:00Z".parse().ok(),
    }
}

/// The expression, and the row on one line. It is short, since a path can multiply its matches at every step.
fn split(mut data: &[u8]) -> (String, Vec<u8>) {
    let (text, mut row) = (String::from_utf8_lossy(line(&mut data)).into_owned(), Vec::new());
    span::write_row(&mut row, if data.len() <= 300 && is_json(data) { data } else { b"{}" });
    (text, row)
}

/// Folding the constants in changes nothing, and what is rendered as JSON is JSON.
pub(super) fn template(data: &[u8]) {
    let (text, row) = split(data);
    let template = match Template::parse(&text) {
        Ok(template) => template,
        Err(error) => return assert!(text.is_char_boundary(error.offset), "{error}"),
    };
    let globals = globals();
    let (folded, scope) = (template.fold(&globals), Scope::new(&globals).with_row(&row).with_record(&row));
    for escape in ESCAPES {
        assert_eq!(folded.string(&scope, escape).ok(), template.string(&scope, escape).ok(), "{escape:?}");
    }
    let json = template.json(&scope).ok();
    assert!(json.as_deref().is_none_or(is_json));
    assert_eq!(folded.json(&scope).ok(), json);
    _ = template.sql(&scope);
}

/// A row gets the same verdict alone, in a block, and with the constants folded in.
pub(super) fn condition(data: &[u8]) {
    let (text, row) = split(data);
    let condition = match Condition::parse(&text) {
        Ok(condition) => condition,
        Err(error) => return assert!(text.is_char_boundary(error.offset), "{error}"),
    };
    let globals = globals();
    let scope = Scope::new(&globals).with_row(&row);
    let holds = condition.holds(&scope.with_record(&row));
    assert_eq!(condition.fold(&globals).holds(&scope.with_record(&row)), holds);

    let mut rows = BlockBuilder::default();
    (0..2).for_each(|_| rows.push(&row));
    let first = condition.test(&scope.with_record(&row), "until").map(|holds| holds.then_some(0));
    assert_eq!(condition.position(&rows.finish(), &scope, &[]), first);
}
