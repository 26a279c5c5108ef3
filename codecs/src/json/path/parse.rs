//! The grammar of segments and selectors.

use super::{Path, PathError, Segment, Selector};
use crate::json::{Key, span};

/// The largest index that the RFC allows: every integer up to it is exact in a double.
const MAX_INDEX: u64 = (1 << 53) - 1;

pub(super) struct Parser<'a> {
    pub(super) text: &'a str,
    pub(super) at: usize,
    /// How many filters, parentheses and calls are open.
    pub(super) depth: usize,
    pub(super) rooted: Vec<Vec<Segment>>,
    /// Where the latest `.name` starts and ends.
    dotted: Option<(usize, usize)>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0, rooted: Vec::new(), dotted: None }
    }

    pub(super) fn path(&mut self) -> Result<Path, PathError> {
        if !self.eat("$") {
            let dot = if self.text.starts_with(span::is_name_char) { "." } else { "" };
            let mended = format!("${dot}{}", self.text.trim());
            let example = if Path::parse(&mended).is_ok() { &mended } else { "$.data" };
            return self.fail(format!("a JSONPath starts with `$`, as in `{example}`"));
        }
        let segments = self.segments()?;
        Ok(Path::new(&self.text[..self.at], segments, std::mem::take(&mut self.rooted)))
    }

    /// Fails if any text is left.
    pub(super) fn end(&self) -> Result<(), PathError> {
        match self.dotted {
            _ if self.rest().is_empty() => Ok(()),
            _ if self.rest().trim().is_empty() => self.fail("a JSONPath cannot end in whitespace"),
            Some((dot, end)) if end == self.at && !self.rest().starts_with([']', ')', '(']) => {
                Err(self.needs_brackets(dot, |character| !".[".contains(character)))
            }
            _ => self.expected("`.name`, `[…]` or the end of the path"),
        }
    }

    pub(super) fn segments(&mut self) -> Result<Vec<Segment>, PathError> {
        let mut segments = Vec::new();
        loop {
            let before = self.at;
            self.skip_space();
            let start = self.at;
            let deep = self.eat("..");
            let selectors = if self.eat("[") {
                self.bracketed()?
            } else if deep || self.eat(".") {
                vec![self.shorthand(start)?]
            } else {
                self.at = before;
                return Ok(segments);
            };
            segments.push(Segment { offset: start, deep, selectors });
        }
    }

    /// What follows the dot or dots at `dot`.
    fn shorthand(&mut self, dot: usize) -> Result<Selector, PathError> {
        if self.eat("*") {
            return Ok(Selector::Wildcard);
        }
        let name = self.take_while(span::is_name_char);
        let is_odd = |character| "-@:$#%/+~".contains(character);
        if self.rest().starts_with(is_odd) || name.starts_with(|first: char| first.is_ascii_digit()) {
            // Annotations such as `@odata.nextLink` have a dot in their name.
            let has_dots = self.rest().starts_with("@odata.");
            return Err(
                self.needs_brackets(dot, |c| span::is_name_char(c) || is_odd(c) || has_dots && c == '.')
            );
        }
        if name.is_empty() {
            return match self.rest().chars().next() {
                Some('[') => self.fail("`[` follows a name directly, with no dot before it"),
                Some('\'' | '"') => self.fail("a quoted name goes in brackets, as in `$['odd name']`"),
                _ => self.expected("a name or `*` after the dot"),
            };
        }
        self.dotted = Some((dot, self.at));
        Ok(Selector::Name(name.to_owned()))
    }

    /// The error for a name after the dot at `dot` that cannot stand there. It shows the path mended.
    fn needs_brackets(&self, dot: usize, in_name: impl Fn(char) -> bool) -> PathError {
        let (before, from_dot) = self.text.split_at(dot);
        let dots = if from_dot.starts_with("..") { ".." } else { "" };
        let rest = from_dot.trim_start_matches('.');
        let name = &rest[..rest.find(|character| !in_name(character)).unwrap_or(rest.len())];
        let quoted = span::path_text(&[Key::Name(name.to_owned())]);
        let mut message =
            format!("the name `{name}` needs brackets and quotes: write `{before}{dots}{}`", &quoted[1..]);
        if name.bytes().all(|byte| byte.is_ascii_digit()) {
            message += &format!(", or `{before}{dots}[{name}]` for an element of an array");
        }
        PathError { offset: self.text.len() - rest.len(), message }
    }

    fn bracketed(&mut self) -> Result<Vec<Selector>, PathError> {
        let mut selectors = Vec::new();
        loop {
            self.skip_space();
            selectors.push(self.selector()?);
            if self.eat_after_space("]") {
                return Ok(selectors);
            }
            if !self.eat_after_space(",") {
                return self.expected("`,` or `]`");
            }
        }
    }

    fn selector(&mut self) -> Result<Selector, PathError> {
        if self.eat("*") {
            return Ok(Selector::Wildcard);
        }
        if self.eat("?") {
            return self.test().map(Selector::Filter);
        }
        if self.rest().starts_with(['\'', '"']) {
            return self.string().map(Selector::Name);
        }
        let start = self.integer()?;
        if self.eat_after_space(":") {
            let end = self.integer()?;
            let step = if self.eat_after_space(":") { self.integer()? } else { None };
            return Ok(Selector::Slice { start, end, step: step.unwrap_or(1) });
        }
        match (start, self.rest().split_once(']')) {
            (Some(index), _) => Ok(Selector::Index(index)),
            (None, Some(("", _))) => {
                self.fail("empty brackets select nothing: write `[*]` for every element")
            }
            (None, Some((name, _))) if name.chars().all(span::is_name_char) => {
                self.fail(format!("a name in brackets needs quotes: write `['{name}']`"))
            }
            (None, _) => self.expected("a quoted name, an index, a slice, `*`, or `?` and a filter"),
        }
    }

    fn integer(&mut self) -> Result<Option<i64>, PathError> {
        self.skip_space();
        let offset = self.at;
        let text = self.take_while(|character| character == '-' || character.is_ascii_digit());
        match text.parse::<i64>() {
            _ if text.is_empty() => Ok(None),
            Ok(number) if number.unsigned_abs() <= MAX_INDEX && number.to_string() == text => {
                Ok(Some(number))
            }
            _ => Err(PathError {
                offset,
                message: format!(
                    "`{text}` is not an index: write a whole number below 2^53, with no leading zero"
                ),
            }),
        }
    }

    /// The quoted text that starts here.
    pub(super) fn string(&mut self) -> Result<String, PathError> {
        let offset = self.at;
        let quote = self.next();
        let mut text = String::new();
        loop {
            match self.next() {
                None => return Err(PathError { offset, message: "this quote is never closed".into() }),
                found if found == quote => return Ok(text),
                Some('\\') => text.push(self.escape(quote)?),
                Some(..' ') => {
                    return self.fail("a control character in quotes must be escaped, as in `\\n`");
                }
                Some(character) => text.push(character),
            }
        }
    }

    fn escape(&mut self, quote: Option<char>) -> Result<char, PathError> {
        let offset = self.at - 1;
        let character = match self.next() {
            Some('b') => Some('\u{8}'),
            Some('f') => Some('\u{c}'),
            Some('n') => Some('\n'),
            Some('r') => Some('\r'),
            Some('t') => Some('\t'),
            Some('u') => self.code_point(),
            other => other.filter(|&character| other == quote || matches!(character, '/' | '\\')),
        };
        character.ok_or_else(|| PathError {
            offset,
            message: "this is not a valid escape; a backslash itself is written `\\\\`".into(),
        })
    }

    fn code_point(&mut self) -> Option<char> {
        let first = self.code_unit()?;
        let second =
            if (0xd800..0xdc00).contains(&first) && self.eat("\\u") { self.code_unit() } else { None };
        char::decode_utf16([first].into_iter().chain(second)).next()?.ok()
    }

    fn code_unit(&mut self) -> Option<u16> {
        (0..4).try_fold(0, |unit, _| Some(unit << 4 | self.next()?.to_digit(16)? as u16))
    }

    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn next(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|character| self.at += character.len_utf8())
    }

    pub(super) fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let len = rest.find(|character| !wanted(character)).unwrap_or(rest.len());
        self.at += len;
        &rest[..len]
    }

    pub(super) fn skip_space(&mut self) {
        self.take_while(|character| matches!(character, ' ' | '\t' | '\n' | '\r'));
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    pub(super) fn eat_after_space(&mut self, token: &str) -> bool {
        self.skip_space();
        self.eat(token)
    }

    pub(super) fn fail<T>(&self, message: impl Into<String>) -> Result<T, PathError> {
        Err(PathError { offset: self.at, message: message.into() })
    }

    pub(super) fn expected<T>(&self, what: &str) -> Result<T, PathError> {
        match self.rest().chars().next() {
            Some(found) => self.fail(format!("expected {what}, found `{}`", found.escape_debug())),
            None => self.fail(format!("expected {what}, but the path ends here")),
        }
    }
}
