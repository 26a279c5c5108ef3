//! Hides the secrets that are written in a job file, so that its lines can be quoted.
//!
//! The file may not be valid TOML, and its keys may be misspelt. So this reads it loosely, and shows a value only
//! where the key is known to hold none.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::keys::{self, Kind, ROOT};
use super::shape::intended;
use crate::secret::{is_secret_name, pattern};

/// A comment, a string (perhaps unclosed), a piece of punctuation, or a run of anything else.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?s)#[^\n]*|"""(?:\\.|[^\\])*?(?:"{3,5}|\z)|'''.*?(?:'{3,5}|\z)|"(?:\\[^\n]|[^"\n])*"?|'[^'\n]*'?|[\[\]{}=,:\n]|[^\s\[\]{}=,:#"']+"#,
    )
});
static HEADER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\A\[+([\w\-."' ]+)\]*[ \t]*(?:#|\r?\n|\z)"#));
/// A placeholder that only names a variable gives nothing away.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\{\{ *(?:env|var|row|run|token)\.[\w.]*(?: *\| *\w+)* *\}?\}?"));
/// `name=value` in a URL or form, `"name": "value"` in JSON, `<name>value` in XML.
static PAIR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"([\w-]+)(?:\\?["']? *[=:>] *)(\\?"[^"]*"|'[^']*'|(?:\{\{[^}]*\}\}|[^&;"'<\n])*)"#)
});
static USERINFO: LazyLock<Regex> = LazyLock::new(|| pattern(r"://([^/\s]*|[^/\s:]*:\S*)@"));

/// `text` with `*` for each character of a possible secret, and spaces for its comments.
pub(super) fn redact(text: &str) -> String {
    let mut hidden: Vec<Range<usize>> = Vec::new();
    let mut comments: Vec<Range<usize>> = Vec::new();
    // The keys that lead here, and for each open bracket how many of them were outside it.
    let mut path: Vec<&str> = Vec::new();
    let mut open: Vec<usize> = Vec::new();
    let mut header_length = 0;
    // Where the value being read began, if one is.
    let mut value: Option<usize> = None;
    let mut next = 0;
    while let Some(token) = TOKEN.find_at(text, next) {
        let is_first =
            text[..token.start()].trim_end_matches([' ', '\t']).chars().next_back().is_none_or(|c| c == '\n');
        next = token.end();
        let word = token.as_str();
        let is_bare =
            word.starts_with('#') && value.is_some() && !text[..token.start()].ends_with([' ', '\t']);
        let ends_value = word == "\n"
            || word.starts_with('#') && !is_bare
            || !open.is_empty() && matches!(word, "," | "}" | "]");
        if let Some(start) = value.take_if(|_| ends_value) {
            hide_value(text, start..token.start(), &path, &mut hidden);
        }
        if value.is_some() {
            continue;
        }
        let outer = open.last().copied().unwrap_or(header_length);
        match word {
            "[" if is_first
                && let Some(header) =
                    HEADER.captures(&text[token.start()..]).and_then(|found| found.get(1))
                && open.is_empty() =>
            {
                path = split_key(header.as_str());
                header_length = path.len();
                next = token.start() + header.end();
            }
            "{" | "[" => open.push(path.len()),
            "}" | "]" => drop(open.pop()),
            "," | "\n" => path.truncate(outer),
            "=" | ":" => {}
            _ if word.starts_with('#') => comments.push(token.range()),
            _ if path.len() == outer && is_key(word, &text[next..]) => path.extend(split_key(word)),
            _ => value = Some(token.start()),
        }
    }
    if let Some(start) = value {
        hide_value(text, start..text.len(), &path, &mut hidden);
    }
    let mut covers = vec![None; text.len()];
    for (ranges, cover) in [(hidden, '*'), (comments, ' ')] {
        for range in ranges {
            covers.get_mut(range).unwrap_or_default().fill(Some(cover));
        }
    }
    let shown = text.char_indices().map(|(at, character)| match character {
        '\n' | '\r' => character,
        _ => covers[at].unwrap_or(character),
    });
    shown.collect()
}

fn split_key(key: &str) -> Vec<&str> {
    let is_quoted = key.starts_with(['"', '\'']);
    let parts = key.split(|character| character == '.' && !is_quoted);
    parts.map(|part| part.trim_matches([' ', '"', '\''])).collect()
}

/// Whether `word` stands before a separator, or is a key that has lost it.
fn is_key(word: &str, after: &str) -> bool {
    // Base64 ends in `=`, and a URL's scheme in `:`.
    let value = after.trim_start_matches([' ', '\t']).strip_prefix(['=', ':']);
    let has_value =
        value.is_some_and(|value| !value.starts_with(['=', '/', '\r', '\n']) && !value.is_empty());
    has_value || keys::tables().iter().any(|table| table.key(word).is_some())
}

fn hide_value(text: &str, range: Range<usize>, path: &[&str], hidden: &mut Vec<Range<usize>>) {
    let value = text[range.clone()].trim_end();
    let mut hide = |part: Range<usize>| {
        let quotes = ['"', '\'', '“', '”'];
        let inner = value[part.clone()].trim_end_matches(quotes);
        let (mut from, end) =
            (part.start + inner.len() - inner.trim_start_matches(quotes).len(), part.start + inner.len());
        for placeholder in PLACEHOLDER.find_iter(inner) {
            hidden.push(range.start + from..range.start + part.start + placeholder.start());
            from = part.start + placeholder.end();
        }
        hidden.push(range.start + from..range.start + end);
    };
    if !is_public(path) || value.contains("-----BEGIN") {
        return hide(0..value.len());
    }
    // After a lost quote or comma, the value runs on into the next keys.
    let end = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => match TOKEN.find(value).map_or(value, |token| token.as_str()) {
            string if string.len() > 1 && string.ends_with(quote) && !path.contains(&"auth") => {
                Some(string.len())
            }
            string => string.find(", ").or(Some(string.len())),
        },
        _ => value.find(char::is_whitespace),
    };
    hide(end.unwrap_or(value.len())..value.len());
    USERINFO
        .captures_iter(value)
        .filter_map(|found| found.get(1))
        .for_each(|userinfo| hide(userinfo.range()));
    let mut from = 0;
    while let Some((name, content)) =
        PAIR.captures_at(value, from).and_then(|pair| pair.get(1).zip(pair.get(2)))
    {
        if is_secret_name(name.as_str()) {
            hide(content.range());
        }
        from = content.start();
    }
}

/// Whether the key at `path`, or the one that it is a slip for, is known to hold no secret.
fn is_public(path: &[&str]) -> bool {
    let mut kind = &ROOT;
    for name in path {
        kind = match kind {
            // Any variable may feed a credential.
            _ if *name == "vars" || *name == "variables" => return false,
            Kind::Map(Kind::List(Kind::Reference), _) => return true,
            Kind::Map(inner @ Kind::Table(_), _) => inner,
            Kind::Map(..) | Kind::Any if is_secret_name(name) => return false,
            Kind::Map(inner, _) => inner,
            Kind::Any => kind,
            _ => match kind.table().map(|table| (table, table.key(name))) {
                Some((_, Some(key))) => &key.kind,
                Some((table, None)) if !is_secret_name(name) && !holds_secrets(table) => {
                    let elsewhere = || keys::tables().iter().find_map(|other| other.key(name));
                    match intended(table, name).or_else(elsewhere) {
                        Some(key) => &key.kind,
                        None => return false,
                    }
                }
                _ => return false,
            },
        };
        if let Kind::OrPlaceholder(table) = kind {
            kind = table;
        }
    }
    match kind {
        Kind::Secret | Kind::Map(..) => false,
        _ if path.is_empty() => false,
        // A step's `auth` is a boolean, but a token gets written there.
        _ if path.last() == Some(&"auth") => false,
        _ => kind.table().is_none_or(|table| !holds_secrets(table) && table.key("auth").is_none()),
    }
}

fn holds_secrets(table: &keys::Table) -> bool {
    table.keys.iter().any(|key| matches!(key.kind, Kind::Secret))
}
