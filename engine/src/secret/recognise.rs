//! Recognises secrets in text, by the names beside them and by their look.

use std::ops::Range;
use std::sync::LazyLock;

use flumen_codecs::Limits;
use flumen_codecs::json::{self, span, span::Kind};
use regex::Regex;

use super::{is_secret_name, register};

/// Ways to write a named value: what leads up to it, with the name as its group, and the value as its group.
static NAMED: LazyLock<[(Regex, Regex); 4]> = LazyLock::new(|| {
    [
        // JSON, GraphQL, attributes; also inside a JSON string.
        (
            r#"([A-Za-z][A-Za-z0-9_.-]*)\\?["']?\s*[:=]\s*"#,
            r#"^(?:\\"((?:[^"\\]|\\[^"])*)\\"|"((?:[^"\\]|\\.)*)"|'([^']*)')"#,
        ),
        // A query, a form, a cookie.
        (r"([A-Za-z][A-Za-z0-9_.%\[\]-]*)=", r#"^([^&\s"'<>\\]+)"#),
        (r"<([A-Za-z][A-Za-z0-9_.:-]*)(?:\s[^<>]*)?>\s*", r"^(?:<!\[CDATA\[([^\]]+)|([^<]+))"),
        // A part of a multipart body.
        (r#"name="([^"]*)"(?:\r?\n[^\r\n]+){0,3}\r?\n\r?\n"#, r"^([^\r\n]+)"),
    ]
    .map(|(lead, value)| (pattern(lead), pattern(value)))
});

/// Values that are secret by their look: a JWT, a bearer token, the login in a URL.
static TELLING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(eyJ[A-Za-z0-9_-]{8,}(?:\.[A-Za-z0-9_-]*){2,4})|Bearer ([A-Za-z0-9_.~+/=-]{16,})|://([^/?#\s"']+)@"#,
    )
});

/// Compiles a pattern that is written in the source.
pub(crate) fn pattern(constant: &str) -> Regex {
    Regex::new(constant).expect("the patterns are constants, and tested")
}

/// Whether a value of this name grants access.
pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_count = lower.ends_with("tokens") && span::is_number(value.as_bytes());
    let is_named =
        is_secret_name(name) || ["session", "csrf", "xsrf"].iter().any(|part| lower.contains(part));
    is_named && !is_count && !matches!(value, "true" | "false")
}

/// As [`is_secret`], in data, where a short `key` is an identifier and an empty value is none.
pub(crate) fn is_secret_member(name: &str, value: &str) -> bool {
    is_secret(name, value) && !value.is_empty() && (name != "key" || value.len() >= 16)
}

/// Masks the secrets that can be recognised in `text`, for the life of the process.
pub(crate) fn register_found(text: &str) {
    find(text).into_iter().filter_map(|(range, _)| text.get(range)).for_each(register);
}

/// The secrets in `text` with their names, in order and apart.
pub(crate) fn find(text: &str) -> Vec<(Range<usize>, String)> {
    let mut found = Vec::new();
    if let Ok(value) = json::validate(text.as_bytes(), &Limits::default()) {
        find_members(text, value, None, &mut found);
    }
    let group =
        |captures: regex::Captures| captures.iter().skip(1).flatten().next().map(|group| group.range());
    for (lead, value) in &*NAMED {
        let mut end = 0;
        for captures in lead.captures_iter(text) {
            let (name, start) = (&captures[1], captures.get_match().end());
            if start >= end
                && is_secret(name, "")
                && let Some(range) = value.captures(&text[start..]).and_then(group)
                && is_secret_member(name, &text[start..][range.clone()])
            {
                end = start + range.end;
                found.push((start + range.start..end, name.to_owned()));
            }
        }
    }
    found.extend(TELLING.captures_iter(text).filter_map(group).map(|range| (range, "token".to_owned())));
    found.sort_by_key(|(range, _)| range.start);
    found.dedup_by(|(later, _), (earlier, _)| {
        let overlaps = later.start < earlier.end;
        earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
        overlaps
    });
    found
}

/// Adds the strings and numbers in `value` that lie under a secret name. `holder` is the nearest such name.
fn find_members(text: &str, value: &[u8], holder: Option<&str>, found: &mut Vec<(Range<usize>, String)>) {
    match span::kind(value) {
        Kind::Object => {
            // As in `{"name": "password", "value": ".."}`.
            let label = ["name", "key"].iter().find_map(|key| span::member(value, key)).map(span::text);
            for (key, member) in span::members(value) {
                let key = span::text(key);
                let name = label.as_deref().filter(|_| key == "value").unwrap_or(&key);
                find_members(text, member, if is_secret(name, "") { Some(name) } else { holder }, found);
            }
        }
        Kind::Array => span::elements(value).for_each(|element| find_members(text, element, holder, found)),
        kind @ (Kind::String | Kind::Number) => {
            let inner = if kind == Kind::String { &value[1..value.len() - 1] } else { value };
            let name = holder.filter(|name| is_secret_member(name, &span::text(value)));
            let start = inner.as_ptr().addr() - text.as_ptr().addr();
            found.extend(name.map(|name| (start..start + inner.len(), name.to_owned())));
        }
        Kind::Null | Kind::Bool => {}
    }
}
