//! The small steps that the parsers share.

use flumen_codecs::json::Key;

use super::SyntaxError;

/// A position in the text of an expression.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    /// Always on a character boundary.
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// The text from `start` up to here.
    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    pub fn error(&self, message: impl Into<String>) -> SyntaxError {
        SyntaxError { offset: self.at, message: message.into() }
    }

    /// An error that says what should have come here, and what came instead.
    pub fn expected(&self, what: &str) -> SyntaxError {
        match self.rest().split_whitespace().next() {
            Some(found) => self.error(format!("expected {what}, found `{found:.20}`")),
            None => self.error(format!("expected {what}, but the text ends")),
        }
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let len = rest.find(|c| !wanted(c)).unwrap_or(rest.len());
        self.at += len;
        &rest[..len]
    }

    pub fn skip_space(&mut self) {
        self.take_while(char::is_whitespace);
    }

    /// Takes `token` if it comes right here.
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    /// Takes `token` if it comes after any spaces.
    pub fn token(&mut self, token: &str) -> bool {
        self.skip_space();
        self.eat(token)
    }

    pub fn require(&mut self, token: &str) -> Result<(), SyntaxError> {
        if self.token(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn name(&mut self) -> &'a str {
        self.take_while(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '@' | '$'))
    }

    /// Takes `word`, in any letter case, if it comes after any spaces and is no start of a longer reference.
    pub fn keyword(&mut self, word: &str) -> bool {
        self.skip_space();
        let mut ahead = *self;
        let found = ahead.name().eq_ignore_ascii_case(word) && !ahead.rest().starts_with(['.', '[']);
        if found {
            *self = ahead;
        }
        found
    }

    /// Takes text in single or double quotes, in which a doubled quote stands for one.
    pub fn quoted(&mut self) -> Result<String, SyntaxError> {
        self.skip_space();
        let opening = *self;
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.eat(quote)) else {
            return Err(self.expected("text in quotes"));
        };
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|c| !quote.starts_with(c)));
            if !self.eat(quote) {
                return Err(opening.error(format!("this text has no closing {quote}")));
            }
            if !self.eat(quote) {
                return Ok(text);
            }
            text.push_str(quote);
        }
    }

    /// Takes every `.name`, `['name']` and `[0]` that comes here.
    pub fn keys(&mut self) -> Vec<Key> {
        std::iter::from_fn(|| {
            let mut ahead = *self;
            ahead.key().inspect(|_| *self = ahead)
        })
        .collect()
    }

    fn key(&mut self) -> Option<Key> {
        if self.eat(".") {
            return Some(self.name()).filter(|name| !name.is_empty()).map(|name| Key::Name(name.into()));
        }
        if !self.eat("[") {
            return None;
        }
        self.skip_space();
        let key = match self.take_while(|c| c.is_ascii_digit()) {
            // A name with escapes is left to the JSONPath parser.
            "" => Key::Name(self.quoted().ok().filter(|name| !name.contains('\\'))?),
            digits => Key::Index(digits.parse().ok()?),
        };
        self.token("]").then_some(key)
    }
}

/// Parses all of `text` from the byte `start` on as `.name`, `['name']` and `[0]`.
pub(crate) fn parse_keys(text: &str, start: usize) -> Result<Vec<Key>, SyntaxError> {
    let mut cursor = Cursor { text, at: start };
    let keys = cursor.keys();
    if keys.is_empty() || !cursor.rest().is_empty() {
        return Err(cursor.expected("`.name`, `['odd name']` or `[0]`"));
    }
    Ok(keys)
}
