//! Asking for the rest of a body, and checking that a response is that rest (RFC 9110, section 14).

use std::time::Duration;

use http::header::{
    ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_RANGE, DATE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::fault::Fault;
use crate::client::Request;

/// The bytes of a body from some point on.
pub(super) struct Rest {
    pub validator: String,
    pub start: u64,
    /// The length of the whole body, if it is known.
    pub length: Option<u64>,
    /// The `Content-Encoding` of the bytes before it.
    pub coding: Option<HeaderValue>,
}

impl Rest {
    /// `request`, asking for these bytes if the body is still the same. `None` if it cannot.
    pub fn request(&self, request: &Request) -> Option<Request> {
        if request.method != Method::GET || has_range(request) {
            return None;
        }
        let mut request = request.clone();
        request.headers.insert(RANGE, format!("bytes={}-", self.start).try_into().ok()?);
        request.headers.insert(IF_RANGE, (&self.validator).try_into().ok()?);
        Some(request)
    }

    /// How many bytes a response has, if it is all of this rest.
    pub fn length_in(&self, status: StatusCode, headers: &HeaderMap) -> Option<u64> {
        let (start, length) = span_to_end(byte_range(headers)?)?;
        // A range must repeat the ETag, and need not repeat the other headers (section 15.3.7).
        let is_same = match self.validator.starts_with('"') {
            true => headers.get(ETAG).is_some_and(|tag| *tag == self.validator),
            false => headers.get(LAST_MODIFIED).is_none_or(|date| *date == self.validator),
        };
        let is_coded_alike = headers
            .get(CONTENT_ENCODING)
            .is_none_or(|own| own == "identity" || Some(own) == self.coding.as_ref());
        let fits = start == self.start && self.length.is_none_or(|known| known == length);
        (status == StatusCode::PARTIAL_CONTENT && is_same && is_coded_alike && fits).then(|| length - start)
    }
}

/// How many bytes at least a 206 to `request` must have. It is a fault if it holds a part of the body that the job
/// did not ask for. Ranges of records are a way to page, and are left alone.
pub(super) fn length_of_unasked(request: &Request, headers: &HeaderMap) -> Result<u64, Fault> {
    let Some(range) = byte_range(headers).filter(|_| !has_range(request)) else { return Ok(0) };
    match span_to_end(range) {
        Some((0, length)) => Ok(length),
        _ => Err(Fault::parse(format!(
            "the server answered 206 with only bytes {range}; to read a part on purpose, set the header `Range`"
        ))),
    }
}

/// What proves that another response has the same bytes (RFC 9110, section 8.8).
pub(super) fn validator(headers: &HeaderMap) -> Option<String> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(tag) = text(ETAG) {
        return tag.starts_with('"').then(|| tag.into());
    }
    let modified = text(LAST_MODIFIED).filter(|_| offers_ranges(headers))?;
    let age = httpdate::parse_http_date(text(DATE)?)
        .ok()?
        .duration_since(httpdate::parse_http_date(modified).ok()?);
    (age.ok()? >= Duration::from_secs(1)).then(|| modified.into())
}

pub(super) fn offers_ranges(headers: &HeaderMap) -> bool {
    headers.get(ACCEPT_RANGES).is_some_and(|value| value == "bytes")
}

fn has_range(request: &Request) -> bool {
    request.headers.contains_key(RANGE) || request.private_headers.contains_key(RANGE)
}

/// `Content-Range` without its unit, if that is bytes.
fn byte_range(headers: &HeaderMap) -> Option<&str> {
    let (unit, range) = headers.get(CONTENT_RANGE)?.to_str().ok()?.split_once(' ')?;
    unit.eq_ignore_ascii_case("bytes").then_some(range)
}

/// The first byte of `range` and the length of the body, if it reaches the body's end.
fn span_to_end(range: &str) -> Option<(u64, u64)> {
    let (first, rest) = range.split_once('-')?;
    let (last, length) = rest.split_once('/')?;
    let (first, last, length): (u64, u64, u64) =
        (first.parse().ok()?, last.parse().ok()?, length.parse().ok()?);
    (first <= last && last.checked_add(1) == Some(length)).then_some((first, length))
}
