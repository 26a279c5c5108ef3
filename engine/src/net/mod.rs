//! Connections: dialing, TLS, proxies and the pool.
//!
//! A [`Pool`] keeps one `Host` for each origin. A host lends `Link`s in order of asking: an HTTP/1 connection,
//! or one stream of an HTTP/2 connection. The lease moves into the response's [`Body`], and ends with it.
//!
//! An HTTP/1 connection has no task: whoever holds its lease drives it. An HTTP/2 connection has one.

mod allowance;
#[cfg(target_os = "linux")]
mod batching;
mod body;
mod dial;
mod error;
mod host;
mod http1;
mod http2;
mod link;
mod login;
mod meter;
mod origin;
mod pool;
mod proxy;
mod request;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod watch;

pub use self::body::Body;
pub use self::dial::{Dialer, Stream};
pub use self::error::{Delivery, Error, ErrorKind};
pub use self::login::Login;
pub(crate) use self::login::{basic, challenges, schemes};
pub use self::origin::Origin;
pub use self::pool::Pool;
pub(crate) use self::request::AGENT;
pub use self::request::Request;
pub use self::settings::{HttpVersion, ProxySettings, ProxyUrl, Settings, Timeouts, TlsSettings};
#[cfg(feature = "postgres")]
pub(crate) use self::tls::handshaker::Handshaker;
pub use self::url::{Url, UrlError};
