//! Why a path to records finds none.

use std::collections::HashSet;

use xpath_eval::{Axis, Expr, LocationPath, Node as _, NodeTest, PathExpr, Step, Value};

use super::node::{Node, TreeNode};
use super::{XPath, markup, path};
use crate::{Error, ErrorKind, Place};

/// The elements in which a page describes itself, also with `response` before their name.
const ENVELOPE_NAMES: &[&str] = &[
    "author",
    "category",
    "contributor",
    "count",
    "header",
    "image",
    "info",
    "link",
    "links",
    "meta",
    "metadata",
    "owner",
    "page",
    "pageinfo",
    "pagination",
    "paging",
    "request",
    "requestid",
    "status",
    "title",
    "total",
    "totalcount",
];

/// Tells an empty list from a wrong path, since XML spells both as nothing.
///
/// The list is empty if only the path's last step or a predicate finds nothing, and nothing there looks like what
/// was meant: the same name in another case or with another prefix, a name near it, a run of elements, or a lone
/// record.
pub(super) fn check_absence(path: &XPath, start: Node) -> Result<(), Error> {
    let Some(location) = path.location() else { return Ok(()) };
    let reach = |len: usize| {
        let steps = location.steps[..len]
            .iter()
            .map(|step| Step { predicates: Vec::new(), ..step.clone() })
            .collect();
        match path::evaluate(&Expr::Path(PathExpr::Location(LocationPath { steps, ..*location })), start) {
            Ok(Value::NodeSet(nodes)) => nodes,
            _ => Vec::new(),
        }
    };
    let Some(index) = (0..location.steps.len()).find(|index| reach(index + 1).is_empty()) else {
        return Ok(());
    };
    let step = &location.steps[index];
    let (Axis::Child, NodeTest::QName(name)) = (step.axis, &step.node_test) else { return Ok(()) };
    let parents = reach(index);
    let found: Vec<TreeNode> =
        parents.iter().flat_map(|parent| parent.children()).filter_map(Node::element).collect();
    let is_anywhere = index > 0 && location.steps[index - 1].axis == Axis::DescendantOrSelf;
    let is_misspelt = found.iter().any(|element| element.tag_name().name().eq_ignore_ascii_case(&name.local));
    let is_container =
        !is_anywhere && (index + 1 < location.steps.len() || index == 0 && location.is_absolute);
    let mut seen = HashSet::new();
    let has_other_list = step.predicates.is_empty()
        && found.iter().any(|&element| {
            is_near(element, &name.local, is_anywhere)
                || element.first_element_child().is_some() && !seen.insert(markup::written_name(element))
                || starts_run(element)
                || is_lone_record(element, is_anywhere)
        });
    if !is_misspelt && !is_container && !has_other_list {
        return Ok(());
    }
    seen.clear();
    let names: Vec<_> =
        found.into_iter().map(markup::written_name).filter(|name| seen.insert(name)).take(40).collect();
    let mut message = format!("`{path}` is absent; in place of `{}` ", name.local);
    message += &match names.as_slice() {
        [] => "there is no element".into(),
        names => format!("the elements are: {}", names.join(", ")),
    };
    if !is_misspelt && !is_container {
        message += &format!("; if it is right and may be absent, write `{path}[true()]`");
    }
    Err(Error::new(ErrorKind::NoMatch, Place::default(), message))
}

/// Whether `name` may be a slip for that of `element`. Its plural is a count, or the holder of a list that `//`
/// would have searched.
fn is_near(element: TreeNode, name: &str, is_anywhere: bool) -> bool {
    let (own, name) = (element.tag_name().name().to_lowercase(), name.to_lowercase());
    if is_plural(&own, &name) {
        return !is_anywhere && element.first_element_child().is_some();
    }
    own.len().abs_diff(name.len()) <= name.len()
        && 4 * strsim::osa_distance(&own, &name) <= own.len().max(name.len())
}

fn is_plural(many: &str, one: &str) -> bool {
    ["s", "es"].iter().any(|ending| many.strip_suffix(ending) == Some(one))
        || many.strip_suffix("ies").is_some_and(|stem| one.strip_suffix('y') == Some(stem))
}

/// Whether `element` looks like the one record of a list, rather than a part of the page around an empty one.
///
/// With `//` every holder of the list is a candidate too, so only the name of its parent can tell.
fn is_lone_record(element: TreeNode, is_anywhere: bool) -> bool {
    let name = element.tag_name().name().to_lowercase();
    let parent = element.parent_element().map(|parent| parent.tag_name().name().to_lowercase());
    let is_alone = element.prev_sibling_element().or(element.next_sibling_element()).is_none();
    let has_value = element.attributes().next().is_some()
        || element.text().is_some_and(|text| !matches!(text.trim(), "" | "0"));
    parent.is_some_and(|parent| is_plural(&parent, &name))
        || !is_anywhere
            && (element.first_element_child().is_some() || is_alone && has_value)
            && !ENVELOPE_NAMES.iter().any(|part| name == *part || name.strip_prefix("response") == Some(part))
}

/// Whether the next element has the same name, and not one that a feed repeats in describing itself.
fn starts_run(element: TreeNode) -> bool {
    let name = element.tag_name();
    element.next_sibling_element().is_some_and(|next| next.tag_name() == name)
        && !["link", "category"].iter().any(|usual| name.name().eq_ignore_ascii_case(usual))
}
