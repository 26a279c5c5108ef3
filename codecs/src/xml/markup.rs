//! An element as a document of its own.

use super::node::TreeNode;

/// The element's name as it was written, with its prefix.
pub(super) fn written_name(element: TreeNode<'_>) -> &str {
    let tag = element.document().input_text().get(element.range().start + 1..).unwrap_or_default();
    tag.split(|character: char| character.is_ascii_whitespace() || "/>".contains(character))
        .next()
        .unwrap_or_default()
}

/// Appends the element's markup as it arrived, plus the namespaces that it inherits.
pub(super) fn copy(element: TreeNode, out: &mut String) {
    let markup = element.document().input_text().get(element.range()).unwrap_or_default();
    let (open, rest) = markup.split_at_checked(1 + written_name(element).len()).unwrap_or_default();
    out.push_str(open);
    for namespace in element.namespaces() {
        if !declared_prefixes(rest).any(|prefix| prefix == namespace.name()) {
            declare(namespace.name().unwrap_or_default(), namespace.uri(), out);
        }
    }
    out.push_str(rest);
}

/// The prefixes that a start tag declares, given the markup after its name.
fn declared_prefixes(mut rest: &str) -> impl Iterator<Item = Option<&str>> {
    let names = std::iter::from_fn(move || {
        let (name, value) = rest.split_at(rest.find(['=', '>'])?);
        let value = value.strip_prefix('=')?.trim_start();
        rest = value.get(1..)?.split_once(value.chars().next()?)?.1;
        Some(name.trim())
    });
    names.filter_map(|name| if name == "xmlns" { Some(None) } else { name.strip_prefix("xmlns:").map(Some) })
}

/// Appends markup written from the tree, for a document whose entities would mean nothing outside it.
pub(super) fn rebuild(element: TreeNode, out: &mut String) {
    let mut open: Vec<TreeNode> = Vec::new();
    let close = |element, out: &mut String| out.extend(["</", written_name(element), ">"]);
    for node in element.descendants() {
        while let Some(ended) = open.pop_if(|last| node.parent() != Some(*last)) {
            close(ended, out);
        }
        let text = node.text().unwrap_or_default();
        if node.is_element() {
            out.extend(["<", written_name(node)]);
            let is_new = |namespace: &&_| {
                open.last().is_none_or(|parent| !parent.namespaces().any(|known| known == *namespace))
            };
            for namespace in node.namespaces().filter(is_new) {
                declare(namespace.name().unwrap_or_default(), namespace.uri(), out);
            }
            for attribute in node.attributes() {
                out.extend([
                    " ",
                    node.document().input_text().get(attribute.range_qname()).unwrap_or_default(),
                ]);
                assign(attribute.value(), out);
            }
            out.push('>');
            open.push(node);
        } else if let Some(instruction) = node.pi() {
            out.extend(["<?", instruction.target, " ", instruction.value.unwrap_or_default(), "?>"]);
        } else if node.is_comment() {
            out.extend(["<!--", text, "-->"]);
        } else {
            escape(text, "\r", out);
        }
    }
    open.into_iter().rev().for_each(|ended| close(ended, out));
}

/// Appends the declaration of a namespace. The prefix of the default one is empty.
pub(super) fn declare(prefix: &str, uri: &str, out: &mut String) {
    out.extend([" xmlns", if prefix.is_empty() { "" } else { ":" }, prefix]);
    assign(uri, out);
}

fn assign(value: &str, out: &mut String) {
    out.push_str("=\"");
    escape(value, "\"\t\n\r", out);
    out.push('"');
}

fn escape(text: &str, also: &str, out: &mut String) {
    for character in text.chars() {
        match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            ..='"' if also.contains(character) => out.push_str(&format!("&#{};", u32::from(character))),
            _ => out.push(character),
        }
    }
}
