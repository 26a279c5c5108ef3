//! Why a request failed, and whether the server may have acted on it.

use std::io;
use std::sync::Arc;

/// A failure below HTTP's status codes.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    delivery: Delivery,
    message: Arc<str>,
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A setting cannot be used; this is its name, such as `tls.ca`.
    Setting(&'static str),
    /// The peer and the settings disagree: on a certificate, a protocol or where a proxy may go.
    Refused,
    /// No connection could be made.
    Connect,
    /// One of the [`Timeouts`](super::Timeouts) ran out.
    Timeout,
    /// The connection or stream broke, or carried something that is not HTTP.
    Broken,
}

/// How far a failed request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The server provably did not process it, so any method may be sent again.
    Unsent,
    /// A reused connection died before a byte of the response. Most likely the server had closed it as idle,
    /// but it may have acted on the request.
    Stale,
    /// The server may have acted on it.
    MaybeProcessed,
}

impl Error {
    /// An error with this message.
    pub fn new(kind: ErrorKind, delivery: Delivery, message: impl Into<Arc<str>>) -> Self {
        Self { kind, delivery, message: message.into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// How far the request got.
    pub fn delivery(&self) -> Delivery {
        self.delivery
    }

    /// Whether another try is pointless until a setting changes.
    pub fn is_permanent(&self) -> bool {
        matches!(self.kind, ErrorKind::Setting(_) | ErrorKind::Refused)
    }

    pub(super) fn setting(name: &'static str, message: String) -> Self {
        Self::new(ErrorKind::Setting(name), Delivery::Unsent, message)
    }

    pub(super) fn unsent(kind: ErrorKind, message: String) -> Self {
        Self::new(kind, Delivery::Unsent, message)
    }

    /// Words a library's error by its root cause, which is the only part that tells a user anything.
    ///
    /// TLS marks its refusals as `PermissionDenied`, since h2 passes on only the kind and text of an I/O error.
    pub(super) fn caused_by(
        kind: ErrorKind,
        delivery: Delivery,
        what: &str,
        mut cause: &(dyn std::error::Error + 'static),
    ) -> Self {
        while let Some(source) = cause.source() {
            cause = source;
        }
        let io = cause.downcast_ref::<io::Error>().or_else(|| cause.downcast_ref::<h2::Error>()?.get_io());
        let refused = io.is_some_and(|io| io.kind() == io::ErrorKind::PermissionDenied);
        Self::new(
            if refused { ErrorKind::Refused } else { kind },
            delivery,
            format!("{what}: {}", plainly(cause)),
        )
    }
}

/// An error's text, without the system's number and capital letter.
pub(super) fn plainly(error: &dyn std::error::Error) -> String {
    let text = error.to_string();
    text.split_once(" (os error").map_or_else(|| text.clone(), |(words, _)| words.to_lowercase())
}
