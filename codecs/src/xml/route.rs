//! The paths that can be followed without a tree.

use xpath_eval::{Axis, NodeTest, QName};

use super::XPath;
use super::reader::Reader;

/// A path of names that only leads down, such as `/a/b`, `./a/@b`, `./text()` or `//a`.
#[derive(Clone, Debug)]
pub(super) struct Route {
    /// The name of each element on the way. The first is the root element, which a relative path does not name.
    pub(super) steps: Vec<Option<QName>>,
    pub(super) end: End,
    /// Whether its one step may lie at any depth.
    pub(super) is_anywhere: bool,
}

/// What a route selects of the elements that it leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum End {
    Element,
    Attribute(QName),
    Text,
}

impl Route {
    pub(super) fn of(path: &XPath) -> Option<Self> {
        let location = path.location()?;
        let steps = if location.is_absolute { Vec::new() } else { vec![None] };
        let mut route = Self { steps, end: End::Element, is_anywhere: false };
        for step in &location.steps {
            match (step.axis, &step.node_test) {
                _ if !step.predicates.is_empty() || route.end != End::Element => return None,
                (Axis::SelfAxis, NodeTest::Node) => {}
                (Axis::DescendantOrSelf, NodeTest::Node) if route.steps.is_empty() => {
                    route.is_anywhere = true
                }
                (Axis::Child, NodeTest::QName(name)) => route.steps.push(Some(name.clone())),
                (Axis::Child, NodeTest::Text) => route.end = End::Text,
                (Axis::Attribute, NodeTest::QName(name)) => route.end = End::Attribute(name.clone()),
                _ => return None,
            }
        }
        (route.steps.len() == 1 || route.steps.len() > 1 && !route.is_anywhere).then_some(route)
    }

    /// Whether the element that `reader` has just started fits the step at `index`.
    #[inline(always)]
    pub(super) fn fits(&self, index: usize, reader: &Reader, text: &str) -> bool {
        self.steps[index].as_ref().is_none_or(|name| reader.is_named(text, name))
    }
}

impl XPath {
    /// Whether the result could depend on the elements that `records` selects, or on the text of those around
    /// them. In doubt, it could.
    pub fn reaches_into(&self, records: &XPath) -> bool {
        let (Some(own), Some(records)) = (Route::of(self), Route::of(records)) else { return true };
        let turns_off = own.steps.iter().zip(&records.steps).any(|steps| match steps {
            (Some(own), Some(other)) => own.local != other.local,
            _ => false,
        });
        let stops_short = matches!(own.end, End::Attribute(_)) && own.steps.len() < records.steps.len();
        own.is_anywhere || records.is_anywhere || !(turns_off || stops_short)
    }
}
