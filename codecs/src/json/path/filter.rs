//! The grammar and types of filter expressions.

use regex::Regex;

use super::parse::Parser;
use super::{PathError, Segment, is_singular, pattern};
use crate::json::span;

/// How deep filters, parentheses and calls may nest. Parsing and evaluation recurse no deeper.
const MAX_NESTING: usize = 32;

/// An expression that is true or false.
#[derive(Debug)]
pub(super) enum Test {
    Any(Vec<Test>),
    All(Vec<Test>),
    Not(Box<Test>),
    Exists(Query),
    Compare(Operand, Comparison, Operand),
    Matches(Operand, Pattern),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// An expression that is one JSON value, or nothing.
#[derive(Debug)]
pub(super) enum Operand {
    Literal(Vec<u8>),
    /// The query's match, if it has exactly one.
    Value(Query),
    Count(Query),
    Length(Box<Operand>),
}

#[derive(Debug)]
pub(super) enum Query {
    /// From `@`.
    Relative(Vec<Segment>),
    /// From `$`: an index into the path's rooted queries.
    Rooted(usize),
}

#[derive(Debug)]
pub(super) enum Pattern {
    Fixed(Regex),
    Computed { text: Operand, whole: bool },
}

/// A term whose use is not known yet.
enum Term {
    Operand(Operand),
    Query { query: Query, singular: bool },
    Test(Test),
}

impl Parser<'_> {
    pub(super) fn test(&mut self) -> Result<Test, PathError> {
        self.nested(|parser| {
            parser.joined("||", Test::Any, |parser| parser.joined("&&", Test::All, Self::basic))
        })
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T, PathError>) -> Result<T, PathError> {
        if self.depth == MAX_NESTING {
            return self.fail(format!("filters, parentheses and calls nest more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn joined(
        &mut self,
        operator: &str,
        join: fn(Vec<Test>) -> Test,
        part: fn(&mut Self) -> Result<Test, PathError>,
    ) -> Result<Test, PathError> {
        let mut parts = vec![part(self)?];
        while self.eat_after_space(operator) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn basic(&mut self) -> Result<Test, PathError> {
        let negated = self.eat_after_space("!");
        let test = if self.eat_after_space("(") {
            let test = self.test()?;
            self.close()?;
            test
        } else {
            let offset = self.at;
            match (self.term()?, self.comparison()?) {
                (_, Some(_)) if negated => return self.fail("to negate a comparison, write it in `!(…)`"),
                (left, Some(comparison)) => {
                    Test::Compare(left.into_operand(offset)?, comparison, self.operand()?)
                }
                (Term::Test(test), None) => test,
                (Term::Query { query, .. }, None) => Test::Exists(query),
                (Term::Operand(_), None) => {
                    return self.expected("a comparison such as `==` after this value");
                }
            }
        };
        self.skip_space();
        let word = self.rest().split(' ').next().unwrap_or_default();
        if ["and", "or", "&", "|"].iter().any(|wrong| word.eq_ignore_ascii_case(wrong)) {
            return self.fail("a JSONPath filter joins its tests with `&&` and `||`");
        }
        Ok(if negated { Test::Not(Box::new(test)) } else { test })
    }

    fn comparison(&mut self) -> Result<Option<Comparison>, PathError> {
        self.skip_space();
        if self.rest().starts_with("=~") {
            return self.fail("to test a pattern, write `match(@.name, 'pattern')` or `search(…)`");
        }
        let found = [
            ("==", Comparison::Equal),
            ("!=", Comparison::NotEqual),
            ("<=", Comparison::LessOrEqual),
            (">=", Comparison::GreaterOrEqual),
            ("<", Comparison::Less),
            (">", Comparison::Greater),
        ]
        .into_iter()
        .find_map(|(token, comparison)| self.eat(token).then_some(comparison));
        if found.is_none() && self.rest().starts_with('=') {
            return self.fail("a JSONPath filter compares with `==`");
        }
        Ok(found)
    }

    fn operand(&mut self) -> Result<Operand, PathError> {
        self.skip_space();
        let offset = self.at;
        self.term()?.into_operand(offset)
    }

    fn term(&mut self) -> Result<Term, PathError> {
        let offset = self.at;
        let rooted = self.eat("$");
        if rooted || self.eat("@") {
            let segments = self.segments()?;
            let singular = is_singular(&segments);
            if !rooted {
                return Ok(Term::Query { query: Query::Relative(segments), singular });
            }
            self.rooted.push(segments);
            return Ok(Term::Query { query: Query::Rooted(self.rooted.len() - 1), singular });
        }
        if self.rest().starts_with(['\'', '"']) {
            let mut json = Vec::new();
            span::write_string(&mut json, &self.string()?);
            return Ok(Term::Operand(Operand::Literal(json)));
        }
        let word = self.take_while(|character| span::is_name_char(character) || "+-.".contains(character));
        if word.is_empty() {
            return self.expected("`@.name`, a quoted text, a number or a function");
        }
        if self.eat("(") {
            return self.nested(|parser| parser.call(word, offset));
        }
        if matches!(word, "true" | "false" | "null") || span::is_number(word.as_bytes()) {
            return Ok(Term::Operand(Operand::Literal(word.into())));
        }
        let message =
            format!("`{word}` is not a JSON value: write `'{word}'` for text, or `@.{word}` for a member");
        Err(PathError { offset, message })
    }

    fn call(&mut self, name: &str, offset: usize) -> Result<Term, PathError> {
        let term = match name {
            "length" => Term::Operand(Operand::Length(Box::new(self.operand()?))),
            "count" => Term::Operand(Operand::Count(self.query()?)),
            "value" => Term::Operand(Operand::Value(self.query()?)),
            "match" | "search" => {
                let subject = self.operand()?;
                if !self.eat_after_space(",") {
                    return self.expected("`,` and a pattern");
                }
                Term::Test(Test::Matches(subject, self.pattern(name == "match")?))
            }
            _ => {
                let message =
                    format!("`{name}` is not a function; there are length, count, value, match and search");
                return Err(PathError { offset, message });
            }
        };
        self.close()?;
        Ok(term)
    }

    fn query(&mut self) -> Result<Query, PathError> {
        self.skip_space();
        let offset = self.at;
        match self.term()? {
            Term::Query { query, .. } => Ok(query),
            _ => {
                Err(PathError { offset, message: "this function takes a path, such as `@.items[*]`".into() })
            }
        }
    }

    fn pattern(&mut self, whole: bool) -> Result<Pattern, PathError> {
        self.skip_space();
        let offset = self.at;
        match self.operand()? {
            Operand::Literal(json) if json.starts_with(b"\"") => {
                pattern::compile(&span::text(&json), whole).map(Pattern::Fixed).map_err(|why| PathError {
                    offset,
                    message: format!("this is not an RFC 9485 pattern: {why}"),
                })
            }
            text => Ok(Pattern::Computed { text, whole }),
        }
    }

    fn close(&mut self) -> Result<(), PathError> {
        if self.eat_after_space(")") { Ok(()) } else { self.expected("`)`") }
    }
}

impl Term {
    fn into_operand(self, offset: usize) -> Result<Operand, PathError> {
        let message = match self {
            Term::Operand(operand) => return Ok(operand),
            Term::Query { query, singular: true } => return Ok(Operand::Value(query)),
            Term::Query { .. } => {
                "this path can match many values, and one is needed here; to test each, nest a filter, as in \
                 `@.tags[?@ == 'x']`"
            }
            Term::Test(_) => "`match` and `search` are tests already, and have no value to compare",
        };
        Err(PathError { offset, message: message.into() })
    }
}
