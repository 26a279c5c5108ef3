//! Copies of JSON and of headers that can be shown.

use flumen_codecs::json::span::{self, Kind};
use http::{HeaderMap, HeaderValue};

use crate::secret;

/// What lies deeper in a value is not shown.
const DEEPEST: usize = 32;

/// The JSON `value` without the secrets in it, and without the values of the members whose names `hides` holds for.
pub fn masked(value: &[u8], hides: fn(&str) -> bool) -> Vec<u8> {
    let mut shown = Vec::new();
    write_masked(value, hides, 0, &mut shown);
    shown
}

/// `headers` without the secrets in them, and without the values of those that are named like one.
pub(super) fn masked_headers(headers: &HeaderMap) -> HeaderMap {
    let mut shown = headers.clone();
    for (name, value) in &mut shown {
        let text = String::from_utf8_lossy(value.as_bytes());
        let masked =
            if secret::is_secret_name(name.as_str()) { secret::MASK.into() } else { secret::mask(&text) };
        if masked != text {
            *value =
                HeaderValue::from_bytes(masked.as_bytes()).unwrap_or(HeaderValue::from_static(secret::MASK));
        }
    }
    shown
}

fn write_masked(value: &[u8], hides: fn(&str) -> bool, depth: usize, out: &mut Vec<u8>) {
    match span::kind(value) {
        Kind::Object | Kind::Array if depth > DEEPEST => span::write_string(out, "..."),
        Kind::Object => {
            out.push(b'{');
            for (index, (key, value)) in span::members(value).enumerate() {
                out.extend((index > 0).then_some(b','));
                write_masked(key, hides, depth, out);
                out.push(b':');
                if hides(&span::text(key)) {
                    span::write_string(out, secret::MASK);
                } else {
                    write_masked(value, hides, depth + 1, out);
                }
            }
            out.push(b'}');
        }
        Kind::Array => {
            out.push(b'[');
            for (index, element) in span::elements(value).enumerate() {
                out.extend((index > 0).then_some(b','));
                write_masked(element, hides, depth + 1, out);
            }
            out.push(b']');
        }
        _ => {
            let text = span::text(value);
            match secret::mask(&text) {
                masked if masked == text => out.extend_from_slice(value),
                masked => span::write_string(out, &masked),
            }
        }
    }
}
