//! Applying a parsed query to a document.

use std::cmp::Ordering;

use regex::Regex;

use super::filter::{Comparison, Operand, Pattern, Query, Test};
use super::walk::{self, Child};
use super::{Segment, Selector, pattern};
use crate::json::span::{self, Kind};

pub(super) struct Evaluator<'p, 'a> {
    root: &'a [u8],
    rooted: &'p [Vec<Segment>],
    /// What each rooted query found, once it has been asked.
    known: Vec<Option<Found<'a>>>,
    /// The latest pattern that came from the document, and whether it must match whole.
    compiled: Option<(String, bool, Option<Regex>)>,
}

/// All that a filter can learn of a query's matches.
#[derive(Clone, Copy)]
struct Found<'a> {
    count: usize,
    first: &'a [u8],
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Nothing,
    Json(&'a [u8]),
    Count(usize),
}

impl<'p, 'a> Evaluator<'p, 'a> {
    pub(super) fn new(root: &'a [u8], rooted: &'p [Vec<Segment>]) -> Self {
        Self { root, rooted, known: vec![None; rooted.len()], compiled: None }
    }

    /// Calls `found` with each match of `segments` from `value`. It recurses only into a child of `value`.
    pub(super) fn select(
        &mut self,
        mut segments: &[Segment],
        mut value: &'a [u8],
        found: &mut dyn FnMut(&'a [u8]),
    ) {
        while let Some((segment, rest)) = segments.split_first() {
            let child = match (segment.only(), span::kind(value)) {
                (_, Kind::Null | Kind::Bool | Kind::Number | Kind::String) => None,
                (Some(Selector::Name(name)), _) => span::member(value, name),
                (Some(&Selector::Index(index @ 0..)), _) => {
                    usize::try_from(index).ok().and_then(|index| span::elements(value).nth(index))
                }
                (Some(Selector::Wildcard), Kind::Array) => {
                    return span::elements(value).for_each(|element| self.select(rest, element, found));
                }
                (Some(Selector::Filter(test)), Kind::Array) => {
                    return span::elements(value).for_each(|element| {
                        if self.holds(test, element) {
                            self.select(rest, element, found);
                        }
                    });
                }
                _ => {
                    let mut chosen = Vec::new();
                    if segment.deep {
                        walk::descend(value, &mut chosen, |children, out| {
                            self.choose(segment, children, out)
                        });
                    } else {
                        self.choose(segment, &walk::children(value), &mut chosen);
                    }
                    return chosen.into_iter().for_each(|choice| self.select(rest, choice, found));
                }
            };
            let Some(child) = child else { return };
            (segments, value) = (rest, child);
        }
        found(value);
    }

    fn choose(&mut self, segment: &Segment, children: &[Child<'a>], out: &mut Vec<&'a [u8]>) {
        let is_array = children.first().is_some_and(|(key, _)| key.is_empty());
        let values = children.iter().map(|&(_, value)| value);
        let len = children.len() as i64;
        let from_start = |index: i64| if index < 0 { len + index } else { index };
        let element = |index: i64| Some(children.get(usize::try_from(index).ok()?)?.1);
        for selector in &segment.selectors {
            match *selector {
                Selector::Wildcard => out.extend(values.clone()),
                Selector::Filter(ref test) => {
                    out.extend(values.clone().filter(|value| self.holds(test, value)))
                }
                Selector::Name(ref name) if !is_array => {
                    out.extend(
                        children.iter().find(|(key, _)| span::is_named(key, name)).map(|child| child.1),
                    );
                }
                Selector::Index(index) if is_array => out.extend(element(from_start(index))),
                Selector::Slice { start, end, step: step @ 1.. } if is_array => {
                    let bound = |index| from_start(index).clamp(0, len);
                    let range = start.map_or(0, bound)..end.map_or(len, bound);
                    out.extend(range.step_by(stride(step)).filter_map(element));
                }
                Selector::Slice { start, end, step: step @ ..=-1 } if is_array => {
                    let bound = |index| from_start(index).clamp(-1, len - 1);
                    let range = end.map_or(-1, bound) + 1..=start.map_or(len - 1, bound);
                    out.extend(range.rev().step_by(stride(step)).filter_map(element));
                }
                _ => {}
            }
        }
    }

    fn holds(&mut self, test: &Test, current: &'a [u8]) -> bool {
        match test {
            Test::Any(tests) => tests.iter().any(|test| self.holds(test, current)),
            Test::All(tests) => tests.iter().all(|test| self.holds(test, current)),
            Test::Not(test) => !self.holds(test, current),
            Test::Exists(query) => self.find(query, current).count > 0,
            Test::Compare(left, comparison, right) => {
                let order = self.value(left, current).compare(self.value(right, current));
                match comparison {
                    Comparison::Equal => order.is_some_and(Ordering::is_eq),
                    Comparison::NotEqual => !order.is_some_and(Ordering::is_eq),
                    Comparison::Less => order.is_some_and(Ordering::is_lt),
                    Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
                    Comparison::Greater => order.is_some_and(Ordering::is_gt),
                    Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
                }
            }
            Test::Matches(subject, pattern) => {
                let Value::Json(subject @ [b'"', ..]) = self.value(subject, current) else {
                    return false;
                };
                self.regex(pattern, current).is_some_and(|regex| regex.is_match(&span::text(subject)))
            }
        }
    }

    fn regex<'r>(&'r mut self, pattern: &'r Pattern, current: &'a [u8]) -> Option<&'r Regex> {
        let (operand, whole) = match pattern {
            Pattern::Fixed(regex) => return Some(regex),
            Pattern::Computed { text, whole } => (text, *whole),
        };
        let Value::Json(json @ [b'"', ..]) = self.value(operand, current) else { return None };
        let text = span::text(json);
        self.compiled.take_if(|(latest, was_whole, _)| *latest != text || *was_whole != whole);
        let compile = || (text.to_string(), whole, pattern::compile(&text, whole).ok());
        self.compiled.get_or_insert_with(compile).2.as_ref()
    }

    fn value<'v>(&mut self, operand: &'v Operand, current: &'a [u8]) -> Value<'v>
    where
        'a: 'v,
    {
        match operand {
            Operand::Literal(json) => Value::Json(json),
            Operand::Value(query) => match self.find(query, current) {
                Found { count: 1, first } => Value::Json(first),
                _ => Value::Nothing,
            },
            Operand::Count(query) => Value::Count(self.find(query, current).count),
            Operand::Length(operand) => match self.value(operand, current) {
                Value::Json(json @ [b'"', ..]) => Value::Count(span::text(json).chars().count()),
                Value::Json(json @ [b'[', ..]) => Value::Count(span::elements(json).count()),
                Value::Json(json @ [b'{', ..]) => Value::Count(walk::children(json).len()),
                _ => Value::Nothing,
            },
        }
    }

    fn find(&mut self, query: &Query, current: &'a [u8]) -> Found<'a> {
        match *query {
            Query::Relative(ref segments) => self.count(segments, current),
            Query::Rooted(index) => {
                let found = self.known[index].unwrap_or_else(|| self.count(&self.rooted[index], self.root));
                *self.known[index].insert(found)
            }
        }
    }

    fn count(&mut self, segments: &[Segment], start: &'a [u8]) -> Found<'a> {
        let (mut count, mut first) = (0, None);
        self.select(segments, start, &mut |value| {
            count += 1;
            first.get_or_insert(value);
        });
        Found { count, first: first.unwrap_or_default() }
    }
}

fn stride(step: i64) -> usize {
    usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX)
}

impl Value<'_> {
    /// Numbers and strings have an order. Other values are equal or have none.
    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Value::Nothing, Value::Nothing) => Some(Ordering::Equal),
            (Value::Nothing, _) | (_, Value::Nothing) => None,
            (Value::Count(a), Value::Count(b)) => Some(a.cmp(&b)),
            (Value::Count(count), Value::Json(json)) => {
                Value::Json(itoa::Buffer::new().format(count).as_bytes()).compare(Value::Json(json))
            }
            (Value::Json(_), Value::Count(_)) => other.compare(self).map(Ordering::reverse),
            (Value::Json(a), Value::Json(b)) => match (span::kind(a), span::kind(b)) {
                (Kind::Number, Kind::Number) => Some(span::compare_numbers(a, b)),
                (Kind::String, Kind::String) => Some(span::unescape(a).cmp(&span::unescape(b))),
                _ => span::equal(a, b).then_some(Ordering::Equal),
            },
        }
    }
}
