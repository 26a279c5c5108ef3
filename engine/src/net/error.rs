//! Why a request failed, and whether the server may have acted on it.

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
    /// The peer and the settings disagree: on a certificate, a protocol or a proxy's login.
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
}
