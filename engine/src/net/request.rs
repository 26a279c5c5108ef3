//! A request, as the pool takes it.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};

use super::Url;

/// The `User-Agent` where a job gives none, and to a proxy.
pub(crate) static AGENT: HeaderValue =
    HeaderValue::from_static(concat!("flumen/", env!("CARGO_PKG_VERSION")));

/// One request, as it is to be sent. The pool adds only `Host`, `Content-Length` and a proxy's login.
#[derive(Clone, Debug)]
pub struct Request {
    /// The method.
    pub method: Method,
    /// Where it goes.
    pub url: Url,
    /// The headers.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
    /// Whether this origin may be shown the client certificate.
    pub identity: bool,
}

impl Request {
    /// A GET without headers, which may show the client certificate.
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, headers: HeaderMap::new(), body: Bytes::new(), identity: true }
    }

    /// States the true length, whatever the headers said. Many servers answer 411 to an empty POST without one.
    pub(crate) fn set_content_length(&mut self) {
        if !self.body.is_empty() || matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            self.headers.insert(header::CONTENT_LENGTH, HeaderValue::from(self.body.len()));
        } else if let Some(stated) = self.headers.get_mut(header::CONTENT_LENGTH) {
            *stated = HeaderValue::from_static("0");
        }
    }
}
