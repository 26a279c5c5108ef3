//! The scheme, host and port of a URL.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderValue, Uri};

use super::UrlError;

/// A scheme, host and port, normalised so that equal origins compare equal. Cheap to clone, compare and hash.
#[derive(Clone)]
pub struct Origin(Arc<Parts>);

struct Parts {
    https: bool,
    port: u16,
    /// Has no port when that is the scheme's default.
    authority: Authority,
    host_header: HeaderValue,
    hash: u64,
}

impl Origin {
    /// The origin of a URL. Whatever follows the port is ignored.
    pub fn parse(url: &str) -> Result<Self, UrlError> {
        Ok(super::Url::parse(url)?.origin().clone())
    }

    /// From `host` or `host:port`, taking `absent_port` in the first case.
    pub(super) fn from_authority(https: bool, text: &str, absent_port: u16) -> Result<Self, UrlError> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, "")) => (host, absent_port),
            Some((host, port)) if !text.ends_with(']') => {
                let digits = port.bytes().all(|byte| byte.is_ascii_digit());
                (host, port.parse().ok().filter(|&port| digits && port != 0).ok_or(UrlError::Port)?)
            }
            _ => (text, absent_port),
        };
        let host = url::Host::parse(host).map_err(|_| UrlError::Host)?;
        let text = if port == default_port(https) { host.to_string() } else { format!("{host}:{port}") };
        Ok(Self(Arc::new(Parts {
            https,
            port,
            host_header: HeaderValue::from_str(&text).map_err(|_| UrlError::Host)?,
            hash: twox_hash::XxHash3_64::oneshot_with_seed(https.into(), text.as_bytes()),
            authority: text.parse().map_err(|_| UrlError::Host)?,
        })))
    }

    /// Whether the scheme is `https`.
    pub fn is_https(&self) -> bool {
        self.0.https
    }

    /// `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.0.https { "https" } else { "http" }
    }

    /// The host in lower-case ASCII. An IPv6 address has its brackets.
    pub fn host(&self) -> &str {
        self.0.authority.host()
    }

    /// The port, also when it is the scheme's default.
    pub fn port(&self) -> u16 {
        self.0.port
    }

    /// The host, and the port unless it is the scheme's default: the value of the `Host` header.
    pub fn authority(&self) -> &str {
        self.0.authority.as_str()
    }

    /// The host as a resolver or a certificate spells it: without brackets.
    pub(crate) fn bare_host(&self) -> &str {
        self.host().trim_matches(['[', ']'])
    }

    pub(super) fn host_header(&self) -> &HeaderValue {
        &self.0.host_header
    }

    /// The host and port, even a default one.
    pub(super) fn address(&self) -> String {
        format!("{}:{}", self.host(), self.port())
    }

    /// An absolute URI here, under another name if `authority` gives one.
    pub(super) fn uri(&self, authority: Option<Authority>, target: PathAndQuery) -> Uri {
        let mut parts = http::uri::Parts::default();
        parts.scheme = Some(if self.0.https { Scheme::HTTPS } else { Scheme::HTTP });
        parts.authority = authority.or_else(|| Some(self.0.authority.clone()));
        parts.path_and_query = Some(target);
        Uri::from_parts(parts).expect("a scheme, an authority and a path make a URI")
    }

    pub(super) fn root(&self) -> Uri {
        self.uri(None, PathAndQuery::from_static("/"))
    }
}

pub(super) fn default_port(https: bool) -> u16 {
    if https { 443 } else { 80 }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.hash == other.0.hash
                && self.0.https == other.0.https
                && self.authority() == other.authority())
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.authority())
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
