//! Validation of one whole document.

use super::scanner::{Mode, Scanner, Stop};
use crate::simd::Backend;
use crate::text::{BOM, line_around};
use crate::{Error, ErrorKind, Limits, Place};

/// Checks that `bytes` are one JSON value in UTF-8, nested no deeper than `limits` allow, and returns it without
/// the whitespace around it or a byte order mark.
///
/// ```
/// use flumen_codecs::{Limits, json};
///
/// assert_eq!(json::validate(b" [1.10, 1e400]\n", &Limits::default()).unwrap(), b"[1.10, 1e400]");
/// assert!(json::validate(b"[1,]", &Limits::default()).is_err());
/// ```
#[inline]
pub fn validate<'a>(bytes: &'a [u8], limits: &Limits) -> Result<&'a [u8], Error> {
    validate_on(Backend::detect(), bytes, limits)
}

/// [`validate`] on a given back end.
pub fn validate_on<'a>(backend: Backend, bytes: &'a [u8], limits: &Limits) -> Result<&'a [u8], Error> {
    let text = bytes.strip_prefix(BOM).unwrap_or(bytes);
    let mut scanner = Scanner::new(backend, Mode::Document, limits.depth);
    let scan = scanner.finish(text);
    let value = text.trim_ascii();
    if scan.stop == Stop::End && !value.is_empty() {
        return Ok(value);
    }
    let at = bytes.len() - text.len() + scan.len;
    let place = Place::default().after(&bytes[..at]);
    let error = match scan.stop {
        Stop::Invalid => scanner.fault(bytes[at], place),
        Stop::Unfinished => Scanner::truncation(place),
        Stop::End | Stop::Closed => {
            Error::new(ErrorKind::Invalid, place, "expected JSON, but there is nothing")
        }
    };
    Err(error.quoting(&bytes[line_around(bytes, at)]))
}
