//! The parsed tree, as the XPath evaluator sees it.

use std::cmp::Ordering;

use roxmltree::{NS_XML_URI, NodeType};
use xpath_eval::{ExpandedName, NodeKind};

pub(super) type TreeNode<'a> = roxmltree::Node<'a, 'a>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Node<'a> {
    Tree(TreeNode<'a>),
    /// An element, and an index into its [`bindings`].
    Namespace(TreeNode<'a>, usize),
    /// An element, and an index into its attributes.
    Attribute(TreeNode<'a>, usize),
}

impl<'a> Node<'a> {
    /// The node, if it is an element.
    pub(super) fn element(self) -> Option<TreeNode<'a>> {
        match self {
            Node::Tree(node) if node.is_element() => Some(node),
            _ => None,
        }
    }

    fn tree(self) -> Option<TreeNode<'a>> {
        if let Node::Tree(node) = self { Some(node) } else { None }
    }

    fn owner(self) -> TreeNode<'a> {
        let (Node::Tree(node) | Node::Namespace(node, _) | Node::Attribute(node, _)) = self;
        node
    }

    /// The namespace and the local name.
    fn name(self) -> Option<(Option<&'a str>, &'a str)> {
        let (uri, local) = match self {
            Node::Tree(node) if node.is_element() => (node.tag_name().namespace(), node.tag_name().name()),
            Node::Tree(node) => (None, node.pi()?.target),
            Node::Namespace(owner, index) => (None, bindings(owner).nth(index)?.0),
            Node::Attribute(owner, index) => {
                owner.attributes().nth(index).map(|found| (found.namespace(), found.name()))?
            }
        };
        Some((uri.filter(|uri| !uri.is_empty()), local))
    }

    /// The string value, if it lies in one piece.
    fn plain_text(self) -> Option<&'a str> {
        match self {
            Node::Namespace(owner, index) => Some(bindings(owner).nth(index)?.1),
            Node::Attribute(owner, index) => Some(owner.attributes().nth(index)?.value()),
            Node::Tree(node) => match (node.pi(), node.first_child()) {
                (Some(instruction), _) => instruction.value,
                (_, None) => node.text(),
                (_, Some(child)) => {
                    child.text().filter(|_| child.is_text() && child.next_sibling().is_none())
                }
            },
        }
    }

    fn rank(self) -> (u32, u8, usize) {
        match self {
            Node::Tree(node) => (node.id().get(), 0, 0),
            Node::Namespace(owner, index) => (owner.id().get(), 1, index),
            Node::Attribute(owner, index) => (owner.id().get(), 2, index),
        }
    }
}

/// The prefixes in scope at an element, with their namespaces. That of the default namespace is empty.
fn bindings(element: TreeNode<'_>) -> impl Iterator<Item = (&str, &str)> {
    let declared =
        element.namespaces().map(|namespace| (namespace.name().unwrap_or_default(), namespace.uri()));
    declared.filter(|&(prefix, uri)| prefix != "xml" && !uri.is_empty()).chain([("xml", NS_XML_URI)])
}

/// Whether a name that has `prefix` in a path means a node in the namespace `uri`. `resolve` gives the namespace of a
/// prefix at that node.
#[inline]
pub(super) fn is_meant<'a>(
    prefix: Option<&str>,
    uri: Option<&str>,
    is_element: bool,
    resolve: impl FnOnce(&str) -> Option<&'a str>,
) -> bool {
    match uri {
        None => prefix.is_none(),
        Some(_) => (is_element || prefix.is_some()) && resolve(prefix.unwrap_or_default()) == uri,
    }
}

impl<'a> xpath_eval::Node<'a> for Node<'a> {
    fn kind(self) -> NodeKind {
        match self {
            Node::Namespace(..) => NodeKind::Namespace,
            Node::Attribute(..) => NodeKind::Attribute,
            Node::Tree(node) => match node.node_type() {
                NodeType::Root => NodeKind::Root,
                NodeType::Element => NodeKind::Element,
                NodeType::PI => NodeKind::ProcessingInstruction,
                NodeType::Comment => NodeKind::Comment,
                NodeType::Text => NodeKind::Text,
            },
        }
    }

    fn parent(self) -> Option<Self> {
        self.tree().map_or(Some(self.owner()), |node| node.parent()).map(Node::Tree)
    }

    fn children(self) -> impl Iterator<Item = Self> + 'a {
        std::iter::successors(self.tree().and_then(|node| node.first_child()), TreeNode::next_sibling)
            .map(Node::Tree)
    }

    fn attributes(self) -> impl Iterator<Item = Self> + 'a {
        let count = self.element().map_or(0, |element| element.attributes().len());
        (0..count).map(move |index| Node::Attribute(self.owner(), index))
    }

    fn namespaces(self) -> impl Iterator<Item = Self> + 'a {
        let count = self.element().map_or(0, |element| bindings(element).count());
        (0..count).map(move |index| Node::Namespace(self.owner(), index))
    }

    fn expanded_name(self) -> Option<ExpandedName> {
        self.name()
            .map(|(uri, local)| ExpandedName { namespace_uri: uri.map(Into::into), local_name: local.into() })
    }

    /// The evaluator is told that each prefix stands for itself, so that it can be resolved here, at the node.
    fn has_expanded_name(self, prefix: Option<&str>, local_name: &str) -> bool {
        let Some((uri, _)) = self.name().filter(|&(_, local)| local == local_name) else { return false };
        let resolve = |prefix: &str| Some(bindings(self.owner()).find(|binding| binding.0 == prefix)?.1);
        is_meant(prefix, uri, self.element().is_some(), resolve)
    }

    fn string_value(self) -> String {
        match self.plain_text() {
            Some(text) => text.to_owned(),
            None => {
                self.owner().descendants().filter(TreeNode::is_text).filter_map(|node| node.text()).collect()
            }
        }
    }

    fn with_string_value<R>(self, take: impl FnOnce(&str) -> R) -> R {
        match self.plain_text() {
            Some(text) => take(text),
            None => take(&self.string_value()),
        }
    }

    fn document_order(self, other: Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }

    fn is_id_attribute(self) -> bool {
        self.name() == Some((Some(NS_XML_URI), "id"))
    }
}
