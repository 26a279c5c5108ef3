//! The syntax of references.

use flumen_codecs::json::{Key, Path, span};
use flumen_codecs::xml::XPath;

use super::{Provenance, Reference, Root, Source, name_of};
use crate::expr::cursor::Cursor;
use crate::expr::placeholder::Placeholder;
use crate::expr::scope::string;
use crate::expr::{SyntaxError, Template};

/// The roots that need a member, with the members they have if those are fixed.
const ROOTS: [(&str, Root, &[&str]); 8] = [
    ("http", Root::Http, &["status", "headers", "body", "elapsed_ms", "error"]),
    ("page", Root::Page, &["number", "last"]),
    ("event", Root::Event, &["name", "id", "data"]),
    ("run", Root::Run, &["started"]),
    ("var", Root::Var, &[]),
    ("env", Root::Env, &[]),
    ("bookmark", Root::Bookmark, &[]),
    ("token", Root::Token, &[]),
];

impl Reference {
    /// Parses all of `text`. Text with `{{ }}` in it is a template, whose value is as in a `json` body.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let mut cursor = Cursor::new(text);
        cursor.skip_space();
        if starts_xpath(cursor) && !text.contains("{{") {
            let path = XPath::parse(text)?;
            return Ok(Self { text: text.trim().into(), source: Source::Xml(path) });
        }
        let parsed = Self::parse_operand(&mut cursor).and_then(|reference| {
            cursor.skip_space();
            if cursor.rest().is_empty() { Ok(reference) } else { Err(cursor.odd_name("the end")) }
        });
        match parsed {
            Err(_) if text.contains("{{") && !text.starts_with("$.") && !text.starts_with("$[") => {
                Ok(Self { text: text.into(), source: Source::Template(Template::parse(text)?) })
            }
            parsed => parsed,
        }
    }

    /// Parses a reference outside a template, where it may be a placeholder or a literal that holds some.
    pub(in crate::expr) fn parse_operand(cursor: &mut Cursor) -> Result<Self, SyntaxError> {
        cursor.skip_space();
        let start = cursor.at;
        let template = if cursor.rest().starts_with("{{") {
            Template::from(Placeholder::parse(cursor)?)
        } else if cursor.rest().starts_with('\'') {
            let template = Template::parse_quoted(cursor)?;
            if let Some(text) = template.literal() {
                return Ok(Self { text: cursor.since(start).into(), source: written(string(text)) });
            }
            template
        } else {
            return Self::parse_next(cursor);
        };
        Ok(Self { text: cursor.since(start).into(), source: Source::Template(template) })
    }

    /// Parses the reference or literal that comes next.
    pub(in crate::expr) fn parse_next(cursor: &mut Cursor) -> Result<Self, SyntaxError> {
        cursor.skip_space();
        let (start, rest) = (cursor.at, cursor.rest());
        let source = if rest.starts_with(['\'', '"']) {
            written(string(&cursor.quoted()?))
        } else if rest.starts_with('$') {
            Source::Json(json_path(cursor, "")?)
        } else if let Some(literal) = number(cursor).or_else(|| word(cursor)) {
            written(literal.into())
        } else if starts_xpath(*cursor) {
            Source::Xml(xpath(cursor)?)
        } else {
            named(cursor)?
        };
        Ok(Self { text: cursor.since(start).trim_end().into(), source })
    }
}

impl Cursor<'_> {
    /// As [`Cursor::expected`], after a reference that may have been cut short by a space or a sign in a name.
    pub(in crate::expr) fn odd_name(&self, what: &str) -> SyntaxError {
        let mut error = self.expected(what);
        if !self.rest().is_empty() {
            error
                .message
                .push_str("; a name with spaces or signs is written row['odd name'] or $['odd name']");
        }
        error
    }
}

fn written(json: Vec<u8>) -> Source {
    Source::Known { value: Ok(json.into()), provenance: Provenance::Written }
}

fn number<'a>(cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let mut ahead = *cursor;
    let text = ahead.take_while(|c| c.is_alphanumeric() || matches!(c, '+' | '-' | '.' | '_'));
    span::is_number(text.as_bytes()).then_some(text).inspect(|_| *cursor = ahead)
}

fn word(cursor: &mut Cursor) -> Option<&'static str> {
    ["true", "false", "null"].into_iter().find(|word| cursor.keyword(word))
}

/// Parses the JSONPath made of `root` and what comes next.
fn json_path(cursor: &mut Cursor, root: &str) -> Result<Path, SyntaxError> {
    let (path, len) = Path::parse_prefix(&[root, cursor.rest()].concat()).map_err(|error| SyntaxError {
        offset: cursor.at + error.offset.saturating_sub(root.len()),
        message: error.message,
    })?;
    cursor.at += len - root.len();
    Ok(path)
}

/// Whether a location path, an attribute or a function call such as `count(./a)` comes next.
fn starts_xpath(mut cursor: Cursor) -> bool {
    let rest = cursor.rest();
    let is_self = rest.strip_prefix('.').is_some_and(|after| !after.starts_with(char::is_alphanumeric));
    is_self || rest.starts_with(['/', '@']) || (!cursor.name().is_empty() && cursor.eat("("))
}

fn xpath(cursor: &mut Cursor) -> Result<XPath, SyntaxError> {
    let (path, len) = XPath::parse_prefix(cursor.rest())
        .map_err(|error| SyntaxError { offset: cursor.at + error.offset, message: error.message })?;
    cursor.at += len;
    Ok(path)
}

fn named(cursor: &mut Cursor) -> Result<Source, SyntaxError> {
    let start = *cursor;
    let head = cursor.name();
    if head.is_empty() {
        return Err(cursor.expected("a reference such as `$.id`, `row.id` or `http.status`"));
    }
    if head.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
        return Err(
            start.error(format!("`{head}` is neither a number nor a name; text goes in 'single quotes'"))
        );
    }
    let mut keys = cursor.keys();
    let tail = cursor.rest().starts_with(['.', '[']).then(|| json_path(cursor, "$")).transpose()?;
    let known = ROOTS.iter().find(|(name, ..)| *name == head);
    let root = match (known, keys.first().and_then(name_of)) {
        _ if head == "row" => Root::Row,
        (Some((_, root, members)), Some(member)) if members.is_empty() || members.contains(&member) => *root,
        (Some((_, _, members)), Some(member)) => {
            return Err(start.error(format!(
                "`{head}` has no `{member}`, only {}; a column named {head} is `$.{head}` or `row.{head}`",
                members.join(", ")
            )));
        }
        _ => {
            keys.insert(0, Key::Name(head.into()));
            Root::Column
        }
    };
    if let (Root::Http, [Key::Name(member), Key::Name(header), ..]) = (root, &mut keys[..])
        && member == "headers"
    {
        header.make_ascii_lowercase();
    }
    Ok(Source::Named { root, keys, tail })
}
