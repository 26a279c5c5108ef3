//! Connections: dialing, TLS, proxies and the pool.

mod error;
mod origin;
mod pool;
mod settings;
mod url;

pub use self::error::{Delivery, Error, ErrorKind};
pub use self::origin::Origin;
pub use self::pool::{Body, Dialer, Pool, Request, Stream};
pub use self::settings::{HttpVersion, ProxySettings, ProxyUrl, Settings, Timeouts, TlsSettings};
pub use self::url::{Login, Url, UrlError};
