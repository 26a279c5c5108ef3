//! The targets for flumen-codecs.

mod challenge;
mod framers;
mod html;
mod json;
mod link;
mod sse;
mod stream;
mod xml;

pub(crate) const TARGETS: &[(&str, crate::Target)] = &[
    ("challenge", challenge::challenge),
    ("csv", framers::csv),
    ("html", html::html),
    ("jsonpath", json::path),
    ("link", link::link),
    ("ndjson", framers::ndjson),
    ("projection", json::projection),
    ("scanner", json::scanner),
    ("splitter", framers::splitter),
    ("sse", sse::sse),
    ("xml", xml::xml),
];

/// `body` without a byte order mark.
fn unmarked(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}
