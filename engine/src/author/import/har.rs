//! HTTP archives, as browsers and proxies save them.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::body::FORM;
use super::location::{encode, shown};
use super::node::Node;
use super::request::Request;
use super::{Operation, Text};

/// Headers that tell of the browser and its cache, not of the request. So do pseudo-headers and `Sec-`.
const NOISE: [&str; 9] = [
    "alt-used",
    "cache-control",
    "dnt",
    "host",
    "if-modified-since",
    "if-none-match",
    "pragma",
    "priority",
    "upgrade-insecure-requests",
];

/// The HTTP requests, without `data:` URLs, WebSockets and the like.
pub(super) fn operations(root: &Node) -> Vec<Operation> {
    let entries = root.get("log").get("entries").items().iter().enumerate();
    let operations = entries.filter_map(|(index, entry)| {
        let (request, response) = (entry.get("request"), entry.get("response"));
        let url = Some(request.get("url").text()).filter(|url| url.starts_with("http"))?;
        let media = response.get("content").get("mimeType").text().split(';').next().unwrap_or_default();
        let summary = format!("{} {media}", response.get("status").text());
        Some(Operation::recorded(request.get("method").text().to_owned(), &shown(url), &summary, index))
    });
    operations.collect()
}

pub(super) fn fill(root: &Node, index: usize, request: &mut Request) {
    let entry = root.get("log").get("entries").at(index);
    let sent = entry.get("request");
    request.title = "Imported from a HAR file".into();
    request.locate(&sent.get("url").text().into());

    let mut cookies = Vec::new();
    for (name, value) in pairs(sent.get("headers")) {
        match name.to_ascii_lowercase().as_str() {
            // HTTP/2 sends each cookie as a header of its own.
            "cookie" => cookies.push(value),
            lower if lower.starts_with(':') || lower.starts_with("sec-") || NOISE.contains(&lower) => {}
            _ => request.header(name, &value.into(), true),
        }
    }
    if !cookies.is_empty() || !sent.get("cookies").items().is_empty() {
        request.header("Cookie", &cookies.join("; ").as_str().into(), true);
    }
    body(sent, request);

    let response = entry.get("response");
    let content = response.get("content");
    let decoded = is_base64(content).then(|| STANDARD.decode(content.get("text").text()).ok()).flatten();
    let body = decoded.as_deref().unwrap_or(content.get("text").text().as_bytes());
    request.learn_from_recording(pairs(response.get("headers")), body);
}

fn body(sent: &Node, request: &mut Request) {
    let data = sent.get("postData");
    let (media, text, params) = (data.get("mimeType").text(), data.get("text").text(), data.get("params"));
    if is_base64(data) {
        match STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
            Some(text) => request.text_body(&text.as_str().into(), media),
            None => request
                .note("the binary body is left out, since it may hold secrets; send it with `body_file`"),
        }
    } else if !text.is_empty() {
        request.text_body(&text.into(), media);
    } else if params.items().is_empty() {
        if sent.get("bodySize").text().parse().is_ok_and(|size: u64| size > 0) {
            request.note("the request had a body, which the archive does not hold");
        }
    } else if media.starts_with("multipart/") {
        let field = |param: &Node| {
            let value = param.get("fileName").is_null().then(|| Text::from(param.get("value").text()));
            (param.get("name").text().to_owned(), value)
        };
        request.multipart_body(&params.items().iter().map(field).collect::<Vec<_>>());
    } else {
        let form: Vec<_> =
            pairs(params).map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect();
        request.text_body(&form.join("&").as_str().into(), FORM);
    }
}

fn is_base64(content: &Node) -> bool {
    content.get("encoding").text() == "base64"
}

fn pairs(list: &Node) -> impl Iterator<Item = (&str, &str)> {
    list.items().iter().map(|pair| (pair.get("name").text(), pair.get("value").text()))
}
