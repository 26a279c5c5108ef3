//! The start of a body, laid out to be read.

use flumen_codecs::Limits;
use flumen_codecs::json::span::{self, Kind};

use super::words::{bytes, grouped};
use crate::secret::{self, MASK};

const MOST_LINES: usize = 40;
const TEXT_LINES: usize = 8;
const WIDTH: usize = 110;
const SHOWN_ELEMENTS: usize = 2;
const DEEPEST: usize = 8;

/// The shape of a JSON document, or the first lines of any other text.
pub(super) fn body(body: &[u8]) -> String {
    if let Ok(document) = flumen_codecs::json::validate(body, &Limits::default()) {
        return json(document);
    }
    if body.iter().take(1024).any(|&byte| byte == 0) {
        return format!("({} of binary data)", bytes(body.len() as u64));
    }
    let (start, is_cut) = secret::masked_start(body, TEXT_LINES * WIDTH * 10);
    let mut lines = start.lines().filter(|line| !line.trim().is_empty());
    let mut shown: Vec<_> =
        lines.by_ref().take(TEXT_LINES).map(|line| secret::excerpt(line.as_bytes(), WIDTH)).collect();
    shown.extend((is_cut || lines.next().is_some()).then(|| "…".into()));
    shown.join("\n")
}

/// A valid JSON `value`, indented, with only the first elements of each array.
pub(super) fn json(value: &[u8]) -> String {
    let mut lines = Vec::new();
    write(value, "", 0, &mut lines);
    if lines.len() > MOST_LINES {
        lines.truncate(MOST_LINES);
        lines.push("…".into());
    }
    lines.join("\n")
}

/// `key` is with its quotes and colon, or empty.
fn write(value: &[u8], key: &str, depth: usize, lines: &mut Vec<String>) {
    let (lead, kind) = (format!("{}{key}", "  ".repeat(depth)), span::kind(value));
    let is_small =
        || value.len() + lead.len() <= WIDTH && !secret::is_secret_name(&String::from_utf8_lossy(value));
    match kind {
        _ if lines.len() > MOST_LINES => {}
        Kind::String if secret::is_secret_name(key) => lines.push(lead + MASK),
        Kind::Object | Kind::Array if depth == DEEPEST => lines.push(lead + "…"),
        Kind::Object if !is_small() => {
            lines.push(lead + "{");
            for (key, member) in span::members(value) {
                write(member, &format!("{}: ", secret::excerpt(key, WIDTH)), depth + 1, lines);
            }
            lines.push("  ".repeat(depth) + "}");
        }
        Kind::Array if !is_small() => {
            lines.push(lead + "[");
            let mut elements = span::elements(value);
            elements.by_ref().take(SHOWN_ELEMENTS).for_each(|element| write(element, "", depth + 1, lines));
            let rest = elements.count() as u64;
            lines.extend((rest > 0).then(|| format!("{}… {} more", "  ".repeat(depth + 1), grouped(rest))));
            lines.push("  ".repeat(depth) + "]");
        }
        _ => lines.push(lead + &secret::excerpt(value, WIDTH)),
    }
}
