//! Templates that are SQL: values become bound parameters.

use std::mem;

use super::escape::text_of;
use super::scope::string;
use super::template::{Outcome, Part};
use super::{Error, Scope, Template};

/// A query whose values are kept apart from its text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sql {
    /// The text before each parameter, and then the text after the last.
    pub pieces: Vec<String>,
    /// The parameters, as JSON.
    pub values: Vec<Vec<u8>>,
}

impl Sql {
    /// The query, with its parameters numbered from 1 after `sign`: `$1` or `?1`.
    pub fn text(&self, sign: char) -> String {
        let marked = |(index, piece): (usize, &String)| {
            if index == 0 { piece.clone() } else { format!("{sign}{index}{piece}") }
        };
        self.pieces.iter().enumerate().map(marked).collect()
    }
}

/// What the query's text has left open.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Code,
    Text,
    Name,
    Comment(&'static str),
}

impl Template {
    /// It as a query. A string literal with placeholders in it, such as `'%{{ var.x }}%'`, is bound whole.
    pub fn sql(&self, scope: &Scope) -> Result<Sql, Error> {
        let mut writer = Writer::default();
        for part in &self.parts {
            let placeholder = match part {
                Part::Literal(text) => {
                    writer.push_code(text);
                    continue;
                }
                Part::Value(placeholder, _) => placeholder,
            };
            if matches!(writer.within, Within::Comment(_)) {
                continue;
            }
            let Some(value) = placeholder.value(scope, false)? else {
                return Outcome::Omitted.required().map(|()| writer.sql);
            };
            placeholder.hide(&value);
            let text = text_of(&value).map_err(|why| placeholder.refuse(why))?;
            match writer.within {
                _ if placeholder.raw => writer.push_code(&text),
                Within::Code => writer.bind(value.to_vec()),
                Within::Text => {
                    writer.is_bound = true;
                    writer.piece.push_str(&text.replace('\'', "''"));
                }
                _ => {
                    return Err(
                        placeholder.refuse("stands in a quoted name, which cannot be bound; add `| raw`")
                    );
                }
            }
        }
        if writer.is_bound {
            return Err(Error::new("the query's text has no closing '"));
        }
        writer.sql.pieces.push(writer.piece);
        Ok(writer.sql)
    }
}

struct Writer {
    sql: Sql,
    /// The text since the last parameter.
    piece: String,
    within: Within,
    /// Where in `piece` the last string literal opens, and whether a value is in it.
    opening: usize,
    is_bound: bool,
}

impl Default for Writer {
    fn default() -> Self {
        Self { sql: Sql::default(), piece: String::new(), within: Within::Code, opening: 0, is_bound: false }
    }
}

impl Writer {
    fn bind(&mut self, value: Vec<u8>) {
        self.sql.pieces.push(mem::take(&mut self.piece));
        self.sql.values.push(value);
    }

    fn push_code(&mut self, mut text: &str) {
        while let Some(first) = text.chars().next() {
            let (len, within) = match (self.within, first) {
                (Within::Code, '\'') => {
                    self.opening = self.piece.len();
                    (1, Within::Text)
                }
                (Within::Code, '"') => (1, Within::Name),
                (Within::Code, _) if text.starts_with("--") => (2, Within::Comment("\n")),
                (Within::Code, _) if text.starts_with("/*") => (2, Within::Comment("*/")),
                (Within::Text, _) if text.starts_with("''") => (2, Within::Text),
                (Within::Text, '\'') | (Within::Name, '"') => (1, Within::Code),
                (Within::Comment(end), _) if text.starts_with(end) => (end.len(), Within::Code),
                (same, _) => (first.len_utf8(), same),
            };
            if within == Within::Code && mem::take(&mut self.is_bound) {
                let literal = self.piece.split_off(self.opening);
                self.bind(string(&literal[1..].replace("''", "'")));
            } else {
                self.piece.push_str(&text[..len]);
            }
            (self.within, text) = (within, &text[len..]);
        }
    }
}
