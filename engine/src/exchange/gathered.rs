//! A body that is held whole.

use bytes::{Bytes, BytesMut};
use flumen_codecs::{Error, ErrorKind, Limits, Place};

/// Bytes that come in pieces, which are copied only if there are several.
#[derive(Debug, Default)]
pub(super) struct Gathered {
    only: Bytes,
    joined: BytesMut,
}

impl Gathered {
    pub fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.only = chunk;
        } else {
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&chunk);
        }
    }

    pub fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    pub fn take(&mut self) -> Bytes {
        if self.joined.is_empty() { std::mem::take(&mut self.only) } else { self.joined.split().freeze() }
    }
}

/// The error for a body that must be held whole and cannot be.
pub(super) fn too_large(limits: &Limits) -> Error {
    let message = format!(
        "this step needs the whole body at once, and it is larger than `max_size.body` ({} bytes); raise that, \
         or ask the server for smaller pages",
        limits.body
    );
    Error::new(ErrorKind::TooLarge, Place::default(), message)
}
