//! What a user can choose about connections.

use std::path::PathBuf;
use std::time::Duration;

use super::origin::{Origin, default_port};
use super::{Login, UrlError};
use crate::secret::Secret;

/// The settings of a [`Pool`](super::Pool).
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Whom to trust, and who we are.
    pub tls: TlsSettings,
    /// Which proxy to go through.
    pub proxy: ProxySettings,
    /// Which protocol to speak.
    pub http: HttpVersion,
    /// The most connections to one origin, whether dialing, in use or idle.
    pub max_connections: usize,
    /// How long an unused connection is kept. `Duration::MAX` keeps it until the server closes it.
    pub idle: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tls: TlsSettings::default(),
            proxy: ProxySettings::default(),
            http: HttpVersion::Auto,
            max_connections: 64,
            idle: Duration::from_secs(50),
        }
    }
}

/// The `tls` table. A store is PEM, DER, PKCS#12 or JKS, told apart by its content.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsSettings {
    /// The certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// Opens `ca`.
    pub ca_password: Option<Secret>,
    /// The client certificate with its chain, and its key unless `identity_key` has that.
    pub identity: Option<PathBuf>,
    /// The client certificate's private key.
    pub identity_key: Option<PathBuf>,
    /// Opens `identity` and `identity_key`.
    pub identity_password: Option<Secret>,
    /// Accepts any certificate.
    pub insecure: bool,
}

/// The `proxy` setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProxySettings {
    /// `proxy = false`: uses no proxy, whatever the environment says.
    pub direct: bool,
    /// The proxy. Without it, `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` decide.
    pub url: Option<ProxyUrl>,
    /// `username` and `password`, which win over those in the proxy's URL.
    pub login: Option<Login>,
    /// Domains, addresses and networks that are reached directly, written as in `NO_PROXY`.
    pub bypass: Vec<String>,
}

/// Where a proxy is, and what it speaks.
#[derive(Clone, Debug, PartialEq)]
pub struct ProxyUrl {
    pub(super) socks: bool,
    pub(super) address: Origin,
    pub(super) login: Option<Login>,
}

impl ProxyUrl {
    /// The user name and password that were written in it.
    pub fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    /// Parses `[scheme://][user:password@]host[:port]`. The scheme is `http` if absent.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        // No `@` follows the host, so a password may hold `/`, `?` or `#` unescaped, and is never taken for the host.
        let (userinfo, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(userinfo, rest)| (Some(userinfo), rest));
        let (socks, https) = match scheme.to_ascii_lowercase().as_str() {
            "http" => (false, false),
            "https" => (false, true),
            "socks5" | "socks5h" => (true, false),
            _ => return Err(UrlError::ProxyScheme),
        };
        let port = if socks { 1080 } else { default_port(https) };
        let address =
            Origin::from_authority(https, rest.split(['/', '?', '#']).next().unwrap_or(rest), port)?;
        Ok(Self { socks, address, login: userinfo.map(Login::from_userinfo) })
    }
}

impl std::fmt::Display for ProxyUrl {
    /// Leaves out the login.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scheme = if self.socks { "socks5" } else { self.address.scheme() };
        write!(f, "{scheme}://{}", self.address.address())
    }
}

/// The `http` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HttpVersion {
    /// HTTP/2 where TLS negotiates it, else HTTP/1.1.
    #[default]
    Auto,
    /// HTTP/1.1 only.
    Http1,
    /// HTTP/2 only: negotiated over TLS, by prior knowledge without.
    Http2,
}

/// The `timeout` table. `None` is no limit.
///
/// Only time spent waiting for the peer counts: not the wait for a free connection, nor the time between one
/// chunk and the call for the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// For a new connection, with its name look-up, proxy and TLS handshakes.
    pub connect: Option<Duration>,
    /// For silence: no byte of the request taken, and none of the response given.
    pub read: Option<Duration>,
    /// For one request, from its dial to the end of its response.
    pub total: Option<Duration>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { connect: Some(Duration::from_secs(10)), read: Some(Duration::from_secs(60)), total: None }
    }
}
