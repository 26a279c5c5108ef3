//! Why an attempt gave no response.

use std::sync::Arc;

use crate::net::{self, Delivery, ErrorKind, UrlError};
use crate::secret;

/// Why a client could not be built, or an attempt gave no response.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The connection failed.
    #[error(transparent)]
    Net(#[from] net::Error),
    /// A setting cannot be used.
    #[error("`{setting}`: {message}")]
    Setting {
        /// Its name in the connection's table, such as `auth.key_file`.
        setting: &'static str,
        /// What is wrong with it.
        message: Arc<str>,
    },
    /// No token could be had, retries included.
    #[error("{0}")]
    Token(Arc<str>),
    /// The server's redirect or challenge cannot be followed.
    #[error("{0}")]
    Protocol(Arc<str>),
    /// A query credential does not fit into the URL.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// Whoever inspects the run kept the request or its response back.
    #[error("the request was withheld")]
    Withheld,
}

impl Error {
    /// How far the request got.
    pub fn delivery(&self) -> Delivery {
        match self {
            Self::Net(error) => error.delivery(),
            Self::Protocol(_) => Delivery::MaybeProcessed,
            Self::Setting { .. } | Self::Token(_) | Self::Url(_) | Self::Withheld => Delivery::Unsent,
        }
    }

    /// Whether a retry is pointless.
    pub fn is_permanent(&self) -> bool {
        !matches!(self, Self::Net(error) if !error.is_permanent())
    }

    /// Whether the fault is the connection's, so that every other row would meet it too.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Token(_) | Self::Withheld) || self.setting().is_some()
    }

    /// Whether the server was too slow.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Net(error) if error.kind() == ErrorKind::Timeout)
    }

    /// The setting at fault, such as `tls.ca`.
    pub fn setting(&self) -> Option<&'static str> {
        match self {
            Self::Setting { setting, .. } => Some(setting),
            Self::Net(error) => match error.kind() {
                ErrorKind::Setting(setting) => Some(setting),
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn bad_setting(setting: &'static str, message: impl AsRef<str>) -> Self {
        Self::Setting { setting, message: secret::mask(message.as_ref()).into() }
    }

    pub(super) fn token(message: impl AsRef<str>) -> Self {
        Self::Token(secret::mask(message.as_ref()).into())
    }

    pub(super) fn protocol(message: impl AsRef<str>) -> Self {
        Self::Protocol(secret::mask(message.as_ref()).into())
    }

    /// This error, met after an earlier hop had acted on the request.
    pub(super) fn after_processing(self) -> Self {
        match self {
            Self::Net(error) if error.delivery() == Delivery::Unsent => {
                net::Error::new(error.kind(), Delivery::MaybeProcessed, error.to_string()).into()
            }
            other => other,
        }
    }
}
