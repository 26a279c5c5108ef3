//! Parsing, checking and evaluating an XPath.

use std::fmt;
use std::sync::Arc;

use xpath_eval::{
    Axis, EvalError, EvaluationContext, Expr, FilterExpr, LocationPath, Node as _, NodeTest, PathExpr,
    PrimaryExpr, Step, Value,
};

use super::node::Node;
use crate::json::PathError;

/// These bound the recursion of the parser and of the evaluator.
const MAX_LEN: usize = 2000;
const MAX_BRACKETS: usize = 24;
const MAX_DEPTH: usize = 100;

/// A parsed XPath 1.0 expression. Clones share it.
#[derive(Clone, Debug, PartialEq)]
pub struct XPath {
    text: Arc<str>,
    expr: Arc<Expr>,
}

impl XPath {
    /// Parses all of `text`, and checks its functions and their arguments.
    pub fn parse(text: &str) -> Result<XPath, PathError> {
        let refuse = |message: String| PathError { offset: 0, message };
        if text.len() > MAX_LEN || unquoted(text).any(|(_, _, depth)| depth > MAX_BRACKETS) {
            return Err(refuse(format!("an XPath may have {MAX_LEN} bytes, and nest {MAX_BRACKETS} deep")));
        }
        let mut expr = xpath_eval::parse(text).map_err(|error| PathError {
            offset: text.floor_char_boundary(error.position),
            message: format!("this is not valid XPath: {}", error.message),
        })?;
        let trial = roxmltree::Document::parse("<a/>").map_err(|error| refuse(error.to_string()))?;
        prepare(&mut expr, Node::Tree(trial.root()), 0).map_err(refuse)?;
        Ok(Self { text: text.into(), expr: Arc::new(expr) })
    }

    /// Parses the path that `text` starts with, and says how many bytes it takes up. Outside its brackets, the
    /// path ends at whitespace and at the punctuation of conditions and templates, which includes `|`.
    pub fn parse_prefix(text: &str) -> Result<(XPath, usize), PathError> {
        let ends = |character: char| character.is_whitespace() || "=!<>,|})]".contains(character);
        let len = unquoted(text)
            .find(|&(_, character, depth)| depth == 0 && ends(character))
            .map_or(text.len(), |end| end.0);
        Ok((Self::parse(&text[..len])?, len))
    }

    pub(super) fn evaluate<'a>(&self, start: Node<'a>) -> Value<Node<'a>> {
        if let Some(path) = self.location()
            && path.steps.iter().all(is_plain)
        {
            let mut nodes = Vec::new();
            let root = || std::iter::successors(Some(start), |node| node.parent()).last().unwrap_or(start);
            follow(&path.steps, if path.is_absolute { root() } else { start }, &mut nodes);
            return Value::NodeSet(nodes);
        }
        // Every error that evaluation can give was looked for when the path was parsed.
        evaluate(&self.expr, start).unwrap_or(Value::NodeSet(Vec::new()))
    }

    /// The expression, if it is just a path.
    pub(super) fn location(&self) -> Option<&LocationPath> {
        match &*self.expr {
            Expr::Path(PathExpr::Location(path)) => Some(path),
            _ => None,
        }
    }
}

impl Eq for XPath {}

impl fmt::Display for XPath {
    /// The path as it was written.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The characters outside quotes, each with its offset and the number of brackets open before it.
fn unquoted(text: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let (mut quote, mut depth) = (None, 0usize);
    text.char_indices().filter_map(move |(offset, character)| {
        let before = depth;
        match (quote, character) {
            (Some(open), _) => quote = quote.filter(|_| character != open),
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        quote.is_none().then_some((offset, character, before))
    })
}

pub(super) fn evaluate<'a>(expr: &Expr, start: Node<'a>) -> Result<Value<Node<'a>>, EvalError> {
    let itself = |prefix: &str| Some(prefix.to_owned());
    let mut context = EvaluationContext::new(start);
    context.namespaces = Some(&itself);
    xpath_eval::evaluate(expr, &context)
}

/// Whether [`follow`] can take `step`. Most fields have only such steps.
fn is_plain(step: &Step) -> bool {
    step.predicates.is_empty()
        && matches!(
            (step.axis, &step.node_test),
            (Axis::SelfAxis, NodeTest::Node) | (Axis::Child | Axis::Attribute, NodeTest::QName(_))
        )
}

/// Appends the nodes that plain steps lead to, with none of the general evaluator's sets and sorting.
fn follow<'a>(steps: &[Step], node: Node<'a>, out: &mut Vec<Node<'a>>) {
    let Some((step, rest)) = steps.split_first() else { return out.push(node) };
    let NodeTest::QName(name) = &step.node_test else { return follow(rest, node, out) };
    let visit = |next: Node<'a>| {
        if next.has_expanded_name(name.prefix.as_deref(), &name.local) {
            follow(rest, next, out);
        }
    };
    match step.axis {
        Axis::Attribute => node.attributes().for_each(visit),
        _ => node.children().filter(|child| child.element().is_some()).for_each(visit),
    }
}

/// Rewrites `prefix:*`, which the evaluator would not resolve at the node, and tries out every part of `expr`.
/// XPath's types are static, so a part that works on `trial` works on any document.
fn prepare(expr: &mut Expr, trial: Node, depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!("an XPath may chain {MAX_DEPTH} operators"));
    }
    let mut parts: Vec<&mut Expr> = Vec::new();
    let (filter, path) = match expr {
        Expr::Or(left, right)
        | Expr::And(left, right)
        | Expr::Union(left, right)
        | Expr::Equality(left, _, right)
        | Expr::Relational(left, _, right)
        | Expr::Additive(left, _, right)
        | Expr::Multiplicative(left, _, right) => {
            parts.extend([&mut **left, &mut **right]);
            (None, None)
        }
        Expr::Negate(inner) => {
            parts.push(inner);
            (None, None)
        }
        Expr::Path(PathExpr::Location(path)) => (None, Some(path)),
        Expr::Path(PathExpr::Filter(filter)) => (Some(filter), None),
        Expr::Path(PathExpr::FilterLocation(filter, path)) => (Some(filter), Some(path)),
    };
    if let Some(FilterExpr { primary, predicates }) = filter {
        parts.extend(predicates);
        match primary {
            PrimaryExpr::Parenthesized(inner) => parts.push(inner),
            PrimaryExpr::Function(call) => parts.extend(&mut call.args),
            PrimaryExpr::Variable(_) | PrimaryExpr::Literal(_) | PrimaryExpr::Number(_) => {}
        }
    }
    for step in path.into_iter().flat_map(|path| &mut path.steps) {
        if let NodeTest::NamespaceWildcard(prefix) = &step.node_test {
            let owner = if step.axis == Axis::Attribute { "../" } else { "" };
            let test = xpath_eval::parse(&format!("namespace-uri() = {owner}namespace::{prefix}"));
            step.predicates.insert(0, test.map_err(|error| error.message)?);
            step.node_test = NodeTest::AnyName;
        }
        parts.extend(&mut step.predicates);
    }
    parts.into_iter().try_for_each(|part| prepare(part, trial, depth + 1))?;
    evaluate(expr, trial).map(drop).map_err(|error| format!("this is not valid XPath 1.0: {error}"))
}
