//! Conditions, which read like a SQL `WHERE` clause.

mod parse;

use std::borrow::Cow;
use std::cmp::Ordering;

use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::{Block, BlockBuilder, Event};

use super::compare::{as_bool, equal, order};
use super::like::Pattern;
use super::operands::{Operands, Values};
use super::placeholder::is_null;
use super::{Error, Globals, Reference, References, Scope, SyntaxError, each_item};

/// A test of values, such as `status = 'open' AND $.total > 100`.
///
/// A missing value is null, and a comparison with null is unknown. A condition holds only if it is true.
#[derive(Clone, Debug)]
pub struct Condition {
    text: String,
    root: Node,
    operands: Operands,
}

/// True, false, or `None` for unknown.
type Truth = Option<bool>;

#[derive(Clone, Debug)]
enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Not(Box<Node>),
    /// True if any match of the operand passes the test or, if `negated`, fails it.
    Test {
        operand: usize,
        test: Test,
        negated: bool,
    },
}

/// Operands are named by their index.
#[derive(Clone, Debug)]
enum Test {
    /// An operand by itself: anything but false, zero and what is empty.
    Truthy,
    Null,
    Empty,
    Equals(usize),
    /// The operand is on this side of the other.
    Lies(Ordering, usize),
    Between(usize, usize),
    In(Vec<usize>),
    Like(Pattern),
    LikeOperand {
        pattern: usize,
        escape: Option<char>,
    },
}

impl Condition {
    /// Parses `text`. A `{{ }}` in it, inside quotes or not, is a value and never a part of the condition.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let (root, references) = parse::parse(text)?;
        Ok(Self { text: text.trim().into(), root, operands: Operands::new(references) })
    }

    /// Whether it is true in `scope`.
    pub fn holds(&self, scope: &Scope) -> bool {
        self.operands.one(scope, |values| self.root.truth(values) == Some(true))
    }

    /// Fails if a part that is the same for every record cannot be evaluated, such as `shift` on what is no time.
    pub fn check_constants(&self, globals: &Globals) -> Result<(), Error> {
        self.operands.check_constants(&Scope::new(globals))
    }

    /// As [`holds`](Self::holds), but an operand that cannot be evaluated is an error if that leaves it untrue.
    /// The error names `setting`.
    pub fn test(&self, scope: &Scope, setting: &str) -> Result<bool, Error> {
        self.operands.one(scope, |values| self.verdict(values, setting))
    }

    fn verdict(&self, values: &Values, setting: &str) -> Result<bool, Error> {
        match (self.root.truth(values), values.failure.get()) {
            (None | Some(false), Some(failure)) => Err(Error::clone(failure).at(setting)),
            (truth, _) => Ok(truth == Some(true)),
        }
    }

    /// The records that pass the [`test`](Self::test) of `where`. `events` are those of the block's last records.
    pub fn filter(&self, block: &Block, scope: &Scope, events: &[Event]) -> Result<Block, Error> {
        // Nothing is copied until a record is dropped.
        let mut kept: Option<BlockBuilder> = None;
        let (mut leading, mut failure) = (0, None);
        self.operands.each(block, scope, events, |record, values| {
            let holds = self.root.truth(values) == Some(true);
            if !holds && failure.is_none() {
                failure = values.failure.get().cloned();
            }
            match (holds, &mut kept) {
                (true, Some(kept)) => kept.push(record),
                (true, None) => leading += 1,
                (false, Some(_)) => {}
                (false, None) => {
                    kept.insert(BlockBuilder::default()).extend(&block.clone().split_to(leading))
                }
            }
        });
        match failure {
            Some(failure) => Err(failure.at("where")),
            None => Ok(kept.map_or_else(|| block.clone(), |mut kept| kept.finish())),
        }
    }

    /// The index of the first record that passes the [`test`](Self::test) of `until`.
    pub fn position(&self, block: &Block, scope: &Scope, events: &[Event]) -> Result<Option<usize>, Error> {
        let (mut found, mut index) = (Ok(None), 0);
        self.operands.each(block, scope, events, |_, values| {
            if matches!(found, Ok(None)) {
                found = self.verdict(values, "until").map(|holds| holds.then_some(index));
            }
            index += 1;
        });
        found
    }

    /// Every reference that it reads.
    pub fn references(&self) -> References<'_> {
        self.operands.references()
    }

    /// Whether one of its [`references`](Self::references) must have a value: no `default` or `optional` covers
    /// it, and the condition does not ask whether it is set.
    pub fn requires(&self, reference: &Reference) -> bool {
        let is_same =
            |other: &Reference| (other.root(), other.name()) == (reference.root(), reference.name());
        !self.root.probes(&|operand| self.operands.get(operand).references().any(is_same))
            && self.operands.required().any(|required| std::ptr::eq(required, reference))
    }

    /// Puts in what `globals` already knows, as [`Reference::fold`] does.
    #[must_use]
    pub fn fold(&self, globals: &Globals) -> Self {
        Self { operands: self.operands.fold(globals), ..self.clone() }
    }
}

impl std::fmt::Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl Node {
    /// Whether it asks of a `chosen` operand if that is null or empty.
    fn probes(&self, chosen: &dyn Fn(usize) -> bool) -> bool {
        match self {
            Self::All(nodes) | Self::Any(nodes) => nodes.iter().any(|node| node.probes(chosen)),
            Self::Not(node) => node.probes(chosen),
            Self::Test { operand, test, .. } => matches!(test, Test::Null | Test::Empty) && chosen(*operand),
        }
    }

    fn truth(&self, values: &Values) -> Truth {
        match self {
            Self::All(nodes) => all(nodes.iter().map(|node| node.truth(values))),
            Self::Any(nodes) => any(nodes.iter().map(|node| node.truth(values))),
            Self::Not(node) => not(node.truth(values)),
            Self::Test { operand, test, negated } => {
                let passes = |value: &[u8]| test.truth(*operand, value, *negated, values);
                // With no match at all, a path is null and empty, and compares true with nothing.
                let if_none = matches!(test, Test::Null | Test::Empty) && !negated;
                any_match(values, *operand, if_none, passes)
            }
        }
    }
}

impl Test {
    /// `negated` applies to each match of another operand, so that many matches mean "any" on either side.
    fn truth(&self, operand: usize, value: &[u8], negated: bool, values: &Values) -> Truth {
        let signed = |truth: Truth| truth.map(|truth| truth != negated);
        let lies = |side: Ordering, other: usize, negated: bool| {
            // A literal in quotes is meant as text. Between two headers or CSV cells, digits are numbers.
            let by_value = [operand, other].iter().all(|&index| values.reference(index).written().is_none());
            any_match(values, other, false, |other| Some((order(value, other, by_value)? == side) != negated))
        };
        let equals = |other: &[u8]| (!is_null(other)).then(|| equal(value, other));
        match self {
            Self::Null => signed(Some(is_null(value))),
            Self::Empty => signed(Some(is_empty(value))),
            _ if is_null(value) => None,
            Self::Truthy => Some(
                as_bool(&span::unescape(value)).unwrap_or_else(|| !is_empty(value) && !equal(value, b"0")),
            ),
            Self::Equals(other) => any_match(values, *other, false, |other| signed(equals(other))),
            Self::Lies(side, other) => lies(*side, *other, negated),
            Self::Between(low, high) => {
                let sides = [lies(Ordering::Less, *low, !negated), lies(Ordering::Greater, *high, !negated)];
                if negated { any(sides) } else { all(sides) }
            }
            Self::In(list) => {
                signed(any(list.iter().map(|&item| any(each_item(&read(values, item)).map(equals)))))
            }
            Self::Like(pattern) => signed(Some(pattern.matches(&span::unescape(value)))),
            Self::LikeOperand { pattern, escape } => any_match(values, *pattern, false, |pattern| {
                let matches = || Pattern::new(&span::text(pattern), *escape).matches(&span::unescape(value));
                signed((!is_null(pattern)).then(matches))
            }),
        }
    }
}

#[inline]
fn read<'a>(values: &Values<'a>, operand: usize) -> Cow<'a, [u8]> {
    let value = values.get(operand).map_err(|error| values.failure.set(Box::new(error)));
    value.ok().flatten().unwrap_or(Cow::Borrowed(b"null"))
}

/// Whether the operand's value, or any of its matches, `passes`.
#[inline]
fn any_match(values: &Values, operand: usize, if_none: bool, passes: impl Fn(&[u8]) -> Truth) -> Truth {
    let value = read(values, operand);
    match &*value {
        [b'[', rest @ ..] if values.reference(operand).matches_many() => {
            if rest == b"]" {
                Some(if_none)
            } else {
                any(span::elements(&value).map(passes))
            }
        }
        one => passes(one),
    }
}

fn any(truths: impl IntoIterator<Item = Truth>) -> Truth {
    let mut otherwise = Some(false);
    for truth in truths {
        match truth {
            Some(true) => return truth,
            Some(false) => {}
            None => otherwise = None,
        }
    }
    otherwise
}

fn all(truths: impl IntoIterator<Item = Truth>) -> Truth {
    not(any(truths.into_iter().map(not)))
}

fn not(truth: Truth) -> Truth {
    truth.map(|truth| !truth)
}

fn is_empty(value: &[u8]) -> bool {
    match span::kind(value) {
        Kind::Null => true,
        Kind::String => value == b"\"\"",
        Kind::Array => span::elements(value).next().is_none(),
        Kind::Object => span::members(value).next().is_none(),
        Kind::Bool | Kind::Number => false,
    }
}
