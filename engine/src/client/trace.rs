//! Requests as `-vv` shows them.

use std::fmt::Write as _;

use http::header::{AUTHORIZATION, HOST, PROXY_AUTHORIZATION};
use http::{HeaderName, HeaderValue};

use crate::net;
use crate::secret::{self, MASK};

const BODY_CHARS: usize = 4096;

/// A header's value as it may be shown. Of an `Authorization`, the scheme stays.
pub fn show_header(name: &HeaderName, value: &HeaderValue) -> String {
    let text = String::from_utf8_lossy(value.as_bytes());
    let has_scheme = name == AUTHORIZATION || name == PROXY_AUTHORIZATION;
    match text.split_once(' ') {
        Some((scheme, _)) if has_scheme && scheme.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
            format!("{} {MASK}", secret::mask(scheme))
        }
        _ if value.is_sensitive() || secret::is_secret_name(name.as_str()) => MASK.into(),
        _ => secret::mask(&text).into(),
    }
}

/// The request line, every header that goes out, and the start of the body.
pub fn show_request(request: &net::Request) -> String {
    let mut request = request.clone();
    request.set_content_length();
    let net::Request { method, url, headers, body, .. } = &request;
    let mut block = format!("> {method} {url}");
    if !headers.contains_key(HOST) {
        let _ = write!(block, "\n> host: {}", url.origin().authority());
    }
    for (name, value) in headers {
        let _ = write!(block, "\n> {name}: {}", show_header(name, value));
    }
    if !body.is_empty() {
        block.push_str("\n>");
        for line in show_body(body, super::is_form(headers)).lines() {
            let _ = write!(block, "\n> {line}");
        }
    }
    secret::mask(&block).into()
}

/// [`show_request`], with the proxy that `pool` sends it through.
pub(super) fn show_sent(request: &net::Request, pool: &net::Pool) -> String {
    let mut request = request.clone();
    let route = pool.preview_proxy(&mut request).map(|proxy| format!("* through {proxy}\n"));
    route.unwrap_or_default() + &show_request(&request)
}

fn show_body(body: &[u8], is_form: bool) -> String {
    let is_text = |text: &&str| !text.chars().any(|c| c.is_control() && !c.is_ascii_whitespace());
    let Some(text) = str::from_utf8(body).ok().filter(is_text) else {
        return format!("({} bytes of binary data)", body.len());
    };
    let (start, cut) = if is_form {
        secret::masked_start(secret::mask_form(text).as_bytes(), BODY_CHARS)
    } else {
        secret::masked_start(body, BODY_CHARS)
    };
    if cut { format!("{start}… ({} bytes in all)", body.len()) } else { start }
}
