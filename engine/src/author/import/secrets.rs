//! Finds the secrets in imported text, and names the environment variables that stand for them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use flumen_codecs::json::span::{self, Kind};
use indexmap::IndexSet;
use regex::Regex;

use super::names::{Unique, identifier};
use super::{Text, is_json, pattern};
use crate::secret::{MASK, is_secret_name};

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

/// The secrets of one request.
#[derive(Default)]
pub(super) struct Secrets {
    names: Unique,
    /// The variable for each name and value seen.
    known: HashMap<(String, Text), Text>,
    /// Every variable that was handed out, or that the source itself reads.
    pub variables: IndexSet<String>,
    /// References that fed a secret, and so hold one.
    pub feeds: HashSet<String>,
}

impl Secrets {
    /// A reference to the environment in place of `value`.
    ///
    /// Names start with `API_`, so that a definition cannot ask for a variable that is set for something else.
    pub fn hide(&mut self, name: &str, value: &Text) -> Text {
        if value.lone().is_some_and(|reference| reference.starts_with("env.")) {
            return value.clone();
        }
        self.feeds.extend(value.references().map(str::to_owned));
        let Self { names, known, variables, .. } = self;
        let upper = identifier(name).to_ascii_uppercase();
        let bare = upper.trim_start_matches("X_").trim_start_matches("API_");
        let name = format!("API_{}", if bare == "APIKEY" { "KEY" } else { bare });
        let variable = known.entry((name.clone(), value.clone())).or_insert_with(|| {
            let name = names.claim(&name, "_");
            variables.insert(name.clone());
            Text::reference(format!("env.{name}"))
        });
        variable.clone()
    }

    /// A reference for a secret that the source asks for and does not give.
    pub fn ask(&mut self, name: &str) -> Text {
        self.hide(name, &Text::default())
    }

    /// The value of a header, parameter or variable, without its secrets.
    pub fn guard(&mut self, name: &str, value: &Text) -> Text {
        if is_secret(name, value.outline()) { self.hide(name, value) } else { self.scrub(value) }
    }

    /// Any text, without the secrets that are named or recognisable inside it.
    pub fn scrub(&mut self, text: &Text) -> Text {
        let (mut clean, mut start) = (Text::default(), 0);
        for (range, name) in find(text) {
            clean.append(&text.slice(start..range.start));
            start = range.end;
            clean.append(&self.hide(&name, &text.slice(range)));
        }
        clean.append(&text.slice(start..text.outline().len()));
        clean
    }
}

/// Whether a value of this name grants access.
pub(super) fn is_secret(name: &str, value: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_count = lower.ends_with("tokens") && span::is_number(value.as_bytes());
    let is_named =
        is_secret_name(name) || ["session", "csrf", "xsrf"].iter().any(|part| lower.contains(part));
    is_named && !is_count && !matches!(value, "true" | "false")
}

/// As [`is_secret`], in data, where a short `key` is an identifier and an empty value is none.
pub(super) fn is_secret_member(name: &str, value: &str) -> bool {
    is_secret(name, value) && !value.is_empty() && (name != "key" || value.len() >= 16)
}

pub(super) fn holds_secret(text: &Text) -> bool {
    !find(text).is_empty()
}

/// The parts of `text` that are named like secrets, or look like them.
pub fn secrets_in(text: &str) -> impl Iterator<Item = &str> {
    find(&text.into()).into_iter().filter_map(|(range, _)| text.get(range))
}

/// Text to show, with a mask for each secret in it.
pub(super) fn masked(text: &str) -> String {
    let mut shown = text.to_owned();
    for (range, _) in find(&text.into()).into_iter().rev() {
        shown.replace_range(range, MASK);
    }
    shown
}

/// The secrets in `text` with their names, in order and apart.
fn find(text: &Text) -> Vec<(Range<usize>, String)> {
    let outline = text.outline();
    let mut found = Vec::new();
    if is_json(outline) {
        find_members(text, outline.trim_ascii().as_bytes(), None, &mut found);
    }
    let group =
        |captures: regex::Captures| captures.iter().skip(1).flatten().next().map(|group| group.range());
    for (lead, value) in &*NAMED {
        let mut end = 0;
        for captures in lead.captures_iter(outline) {
            let (name, start) = (&captures[1], captures.get_match().end());
            if start >= end
                && is_secret(name, "")
                && let Some(range) = value.captures(&outline[start..]).and_then(group)
                && is_secret_member(name, &outline[start..][range.clone()])
            {
                end = start + range.end;
                found.push((start + range.start..end, name.to_owned()));
            }
        }
    }
    found.extend(TELLING.captures_iter(outline).filter_map(group).map(|range| (range, "token".to_owned())));
    found.sort_by_key(|(range, _)| range.start);
    found.dedup_by(|(later, _), (earlier, _)| {
        let overlaps = later.start < earlier.end;
        earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
        overlaps
    });
    found
}

/// Adds the strings and numbers in `value` that lie under a secret name. `holder` is the nearest such name.
fn find_members(text: &Text, value: &[u8], holder: Option<&str>, found: &mut Vec<(Range<usize>, String)>) {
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
            found.extend(name.map(|name| (text.range_of(inner), name.to_owned())));
        }
        Kind::Null | Kind::Bool => {}
    }
}
