//! Helpers on the text of a body: its lines, places in it, and short pieces of it.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};

use crate::{Error, ErrorKind, Place};

/// The byte order mark of UTF-8.
pub(crate) const BOM: &[u8] = b"\xef\xbb\xbf";

impl Place {
    /// The place after `bytes`, which start here.
    pub(crate) fn after(self, bytes: &[u8]) -> Self {
        self.advanced(bytes.len(), memchr_iter(b'\n', bytes).count())
    }

    /// The place that is `bytes` bytes further on, past `lines` line ends.
    #[inline]
    pub(crate) fn advanced(self, bytes: usize, lines: usize) -> Self {
        Self { byte: self.byte + bytes as u64, line: self.line + lines as u64 }
    }
}

/// The line that holds or ends at `at`, without its newline.
pub(crate) fn line_around(bytes: &[u8], at: usize) -> Range<usize> {
    let start = memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1);
    start..memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |end| at + end)
}

/// Where the first line that is longer than `limit` starts. The last needs no newline.
pub(crate) fn first_long_line(bytes: &[u8], limit: usize) -> Option<usize> {
    let mut start = 0;
    while bytes.len() - start > limit {
        match memrchr(b'\n', &bytes[start..=start + limit]) {
            Some(end) => start += end + 1,
            None => return Some(start),
        }
    }
    None
}

/// The error for a record at `place` that passes `limit`.
pub(crate) fn record_too_large(place: Place, limit: usize) -> Error {
    let message = format!("a record is longer than {limit} bytes; raise `max_size.record` to allow it");
    Error::new(ErrorKind::TooLarge, place, message)
}
