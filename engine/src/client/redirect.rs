//! Turns a request into the one that a redirect asks for (RFC 9110, section 15.4).

use bytes::Bytes;
use http::header::{HOST, LOCATION};
use http::{HeaderMap, Method, StatusCode};

use super::{Error, Request};
use crate::net::{Origin, Url};

/// The headers that speak of the body, and go when it does.
const BODY_HEADERS: [&str; 12] = [
    "content-digest",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-length",
    "content-location",
    "content-md5",
    "content-range",
    "content-type",
    "digest",
    "expect",
    "last-modified",
];

/// Where a response to `from` redirects, if it does.
pub(super) fn target(status: StatusCode, headers: &HeaderMap, from: &Url) -> Result<Option<Url>, Error> {
    let (301..=303 | 307 | 308, Some(location)) = (status.as_u16(), headers.get(LOCATION)) else {
        return Ok(None);
    };
    // Servers put raw bytes here, in whatever encoding their paths have.
    let location =
        percent_encoding::percent_encode(location.as_bytes(), percent_encoding::CONTROLS).to_string();
    let to = from.join(&location);
    to.map(Some)
        .map_err(|error| Error::protocol(format!("{from} redirects to where we cannot follow: {error}")))
}

/// Points `request` at `to`, and says whether it has thereby become a GET.
pub(super) fn follow(
    request: &mut Request,
    status: StatusCode,
    to: Url,
    is_send: bool,
    trusts: impl Fn(&Origin) -> bool,
) -> Result<bool, Error> {
    let (from, method) = (&request.url, &request.method);
    let refuse =
        |why: &str| Err(Error::protocol(format!("{from} redirects ({}) to {to}, {why}", status.as_u16())));
    let becomes_get = match status.as_u16() {
        303 => method != Method::GET && method != Method::HEAD,
        301 | 302 => method == Method::POST,
        _ => false,
    };
    let keeps_body = !becomes_get && status != StatusCode::SEE_OTHER;
    let moves = to.origin() != from.origin();
    if from.origin().is_https() && !to.origin().is_https() {
        return refuse("which is not followed: https never steps down to http");
    }
    if becomes_get && is_send && status != StatusCode::SEE_OTHER {
        return refuse(
            "which would turn the POST into a GET and lose its body; put the new address in the job",
        );
    }
    if keeps_body && !request.body.is_empty() && moves && !trusts(to.origin()) {
        let origin = to.origin();
        return refuse(&format!(
            "and a body is not carried to another origin; to allow it, add \"{origin}\" to `trust`"
        ));
    }

    if !keeps_body {
        request.body = Bytes::new();
        for name in BODY_HEADERS {
            request.headers.remove(name);
            request.private_headers.remove(name);
        }
    }
    if moves {
        request.private_headers.remove(HOST);
    }
    if becomes_get {
        request.method = Method::GET;
    }
    request.url = to;
    Ok(becomes_get)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn followed(method: &str, status: u16, to: &str, is_send: bool) -> String {
        let mut request = Request::new(method.parse().unwrap(), Url::parse("https://home.test/a").unwrap());
        request.body = "row".into();
        request.headers.insert("content-type", "text/plain".parse().unwrap());
        request.headers.insert("content-digest", "sha-256=:AA==:".parse().unwrap());
        request.headers.insert("expect", "100-continue".parse().unwrap());
        let to = request.url.join(to).unwrap();
        let status = StatusCode::from_u16(status).unwrap();
        match follow(&mut request, status, to, is_send, |origin| origin.host() == "friend.test") {
            Ok(_) => {
                assert_eq!(request.body.is_empty(), request.headers.is_empty());
                format!("{} with {} bytes", request.method, request.body.len())
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn methods_and_bodies() {
        for (method, status, to, is_send, expected) in [
            ("POST", 301, "/b", false, "GET with 0 bytes"),
            ("POST", 302, "//away.test/", false, "GET with 0 bytes"),
            ("POST", 301, "/b", true, "lose its body"),
            ("POST", 302, "/b", true, "lose its body"),
            ("POST", 303, "//away.test/", true, "GET with 0 bytes"),
            ("HEAD", 303, "/b", false, "HEAD with 0 bytes"),
            ("PUT", 302, "/b", true, "PUT with 3 bytes"),
            ("POST", 307, "/b", true, "POST with 3 bytes"),
            ("POST", 308, "//friend.test/", true, "POST with 3 bytes"),
            ("POST", 308, "//away.test/", true, "add \"https://away.test\" to `trust`"),
            ("PUT", 301, "//home.test:8443/", false, "not carried"),
            ("GET", 303, "http://home.test/a", false, "never steps down"),
        ] {
            let outcome = followed(method, status, to, is_send);
            assert!(outcome.contains(expected), "{method} {status} {to}: {outcome}");
        }
    }
}
