//! The syntax of conditions.

use std::cmp::Ordering;

use flumen_codecs::json::span;

use super::{Node, Test};
use crate::expr::cursor::Cursor;
use crate::expr::like::Pattern;
use crate::expr::{Reference, SyntaxError};

/// The deepest nesting of parentheses and `NOT`.
const MAX_DEPTH: usize = 64;

pub(super) fn parse(text: &str) -> Result<(Node, Vec<Reference>), SyntaxError> {
    let mut parser = Parser { cursor: Cursor::new(text), operands: Vec::new() };
    let root = parser.any(0)?;
    parser.cursor.skip_space();
    if !parser.cursor.rest().is_empty() {
        return Err(parser.cursor.odd_name("a comparison, AND, OR or the end"));
    }
    Ok((root, parser.operands))
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    operands: Vec<Reference>,
}

impl Parser<'_> {
    fn any(&mut self, depth: usize) -> Result<Node, SyntaxError> {
        self.joined("OR", Node::Any, |parser| parser.joined("AND", Node::All, |parser| parser.term(depth)))
    }

    fn joined(
        &mut self,
        keyword: &str,
        join: fn(Vec<Node>) -> Node,
        item: impl Fn(&mut Self) -> Result<Node, SyntaxError>,
    ) -> Result<Node, SyntaxError> {
        let mut nodes = vec![item(self)?];
        while self.cursor.keyword(keyword) {
            nodes.push(item(self)?);
        }
        Ok(if nodes.len() == 1 { nodes.remove(0) } else { join(nodes) })
    }

    fn term(&mut self, depth: usize) -> Result<Node, SyntaxError> {
        if depth > MAX_DEPTH {
            return Err(self.cursor.error(format!("the condition is nested more than {MAX_DEPTH} deep")));
        }
        if self.cursor.keyword("NOT") {
            return Ok(Node::Not(Box::new(self.term(depth + 1)?)));
        }
        if self.cursor.token("(") {
            let inner = self.any(depth + 1)?;
            self.cursor.require(")")?;
            return Ok(inner);
        }
        let operand = self.operand()?;
        let (test, negated) = self.test()?;
        Ok(Node::Test { operand, test, negated })
    }

    /// What follows an operand, and whether it is negated.
    fn test(&mut self) -> Result<(Test, bool), SyntaxError> {
        let signs = ["<=", ">=", "<>", "!=", "==", "=", "<", ">"];
        if let Some(sign) = signs.into_iter().find(|sign| self.cursor.token(sign)) {
            if self.cursor.clone().keyword("NULL") {
                return Err(self.cursor.error("nothing compares with null; write IS NULL or IS NOT NULL"));
            }
            let other = self.operand()?;
            return Ok(match sign {
                "<" | ">=" => (Test::Lies(Ordering::Less, other), sign == ">="),
                ">" | "<=" => (Test::Lies(Ordering::Greater, other), sign == "<="),
                _ => (Test::Equals(other), !sign.starts_with('=')),
            });
        }
        let is = self.cursor.keyword("IS");
        let negated = self.cursor.keyword("NOT");
        let test = match is {
            true if self.cursor.keyword("NULL") => Test::Null,
            true if self.cursor.keyword("EMPTY") => Test::Empty,
            true => return Err(self.cursor.expected("NULL or EMPTY")),
            _ if self.cursor.keyword("IN") => Test::In(self.list()?),
            _ if self.cursor.keyword("LIKE") => self.like()?,
            _ if self.cursor.keyword("BETWEEN") => {
                let low = self.operand()?;
                if !self.cursor.keyword("AND") {
                    return Err(self.cursor.expected("AND"));
                }
                Test::Between(low, self.operand()?)
            }
            _ if negated => return Err(self.cursor.expected("IN, LIKE or BETWEEN")),
            _ => Test::Truthy,
        };
        Ok((test, negated))
    }

    /// Operands in parentheses, or one by itself. An operand that is an array stands for its elements.
    fn list(&mut self) -> Result<Vec<usize>, SyntaxError> {
        if !self.cursor.token("(") {
            return Ok(vec![self.operand()?]);
        }
        let mut items = vec![self.operand()?];
        while self.cursor.token(",") {
            items.push(self.operand()?);
        }
        self.cursor.require(")")?;
        Ok(items)
    }

    fn like(&mut self) -> Result<Test, SyntaxError> {
        let pattern = self.operand()?;
        let mut escape = None;
        if self.cursor.keyword("ESCAPE") {
            let start = self.cursor;
            escape =
                Some(self.cursor.quoted()?.parse().map_err(|_| start.error("ESCAPE takes one character"))?);
        }
        Ok(match self.operands[pattern].written() {
            Some(written) => Test::Like(Pattern::new(&span::text(written), escape)),
            None => Test::LikeOperand { pattern, escape },
        })
    }

    fn operand(&mut self) -> Result<usize, SyntaxError> {
        self.cursor.skip_space();
        // To SQL this is a column and to most people it is text: a guess would drop rows in silence.
        if self.cursor.rest().starts_with('"') {
            return Err(self.cursor.error(
                "text goes in 'single quotes', and a column with an odd name is row['odd name'] or $['odd name']",
            ));
        }
        if ["AND", "OR"].iter().any(|keyword| self.cursor.clone().keyword(keyword)) {
            return Err(self.cursor.expected("a value"));
        }
        self.operands.push(Reference::parse_operand(&mut self.cursor)?);
        Ok(self.operands.len() - 1)
    }
}
