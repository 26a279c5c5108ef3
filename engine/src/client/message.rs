//! What goes into an attempt, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use tokio::time::Instant;

use super::retry::Cause;
use super::{Pacer, Signal};
use crate::net::{self, Body, Origin, Timeouts, Url};

/// A rendered request, before authentication.
#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    /// The method.
    pub method: Method,
    /// Where it goes first.
    pub url: Url,
    /// Sent to any origin: `Content-Type`, `Accept`, `Range` and the like, unless one repeats a credential.
    /// They win over `private_headers`.
    pub headers: HeaderMap,
    /// Configured headers, sent only to home and trusted origins.
    pub private_headers: HeaderMap,
    /// Secret query pairs, already encoded. Sent only to home and trusted origins, and added if the URL lacks them.
    pub private_query: Vec<(String, String)>,
    /// The whole body.
    pub body: Bytes,
    /// The secrets in it that came with its row. They stay masked for as long as it lives.
    pub secrets: Vec<crate::secret::Secret>,
}

impl Request {
    /// A request without headers or body.
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            private_headers: HeaderMap::new(),
            private_query: Vec::new(),
            body: Bytes::new(),
            secrets: Vec::new(),
        }
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.method, self.url)
    }
}

/// What all the requests of one step have in common.
#[derive(Clone, Debug)]
pub struct Call {
    /// The step's timeouts.
    pub timeouts: Timeouts,
    /// False sends none of the connection's `auth`, cookies and client certificate.
    pub auth: bool,
    /// The origin of the step's literal `url`: home, when the connection has no `base_url`.
    pub home: Option<Origin>,
    /// Whether the point of the request is to deliver its body.
    pub is_send: bool,
    /// The step's `rate`.
    pub pace: Option<Arc<Pacer>>,
}

impl Default for Call {
    fn default() -> Self {
        Self { timeouts: Timeouts::default(), auth: true, home: None, is_send: false, pace: None }
    }
}

/// A response whose head has arrived.
#[derive(Debug)]
pub struct Response {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The URL that answered, without the query credentials that we added.
    pub url: Url,
    /// The body, still compressed.
    pub body: Body,
    /// How long the last hop took to answer.
    pub time_to_headers: Duration,
    /// When the last hop left.
    pub sent_at: Instant,
    /// Whether there were credentials that this origin was not given.
    pub credentials_withheld: bool,
    /// Whether the job has nothing that could serve as a credential for this request.
    pub is_anonymous: bool,
    /// Whether the server acted on the request, and this answers the GET that it redirected to.
    pub is_receipt: bool,
}

impl Response {
    /// This response as a reason to retry.
    pub fn cause(&self) -> Cause<'_> {
        if self.is_receipt {
            Cause::Receipt(self.status, &self.headers)
        } else {
            Cause::Status(self.status, &self.headers)
        }
    }

    /// What this response says about the server's load.
    pub fn signal(&self) -> Option<Signal> {
        Signal::of(self.status, self.sent_at, self.time_to_headers)
    }

    /// What a user should know about this status, beyond the server's own words.
    pub fn advice(&self) -> Option<String> {
        let origin = self.url.origin();
        match self.status.as_u16() {
            401 | 403 if self.credentials_withheld => Some(format!(
                "no credentials were sent, because {origin} is not the origin of `base_url` or `url`; \
                 if it should get them, add `trust = [\"{origin}\"]` to the connection"
            )),
            401 if self.is_anonymous => {
                let offered = net::challenges(&self.headers, http::header::WWW_AUTHENTICATE);
                let asked =
                    (!offered.is_empty()).then(|| format!("it asks for {}, and ", net::schemes(&offered)));
                Some(format!("{}the connection has no `auth`", asked.unwrap_or_default()))
            }
            301..=303 | 307 | 308 if self.headers.contains_key(http::header::LOCATION) => {
                Some("the redirect was not followed, because `redirects` is 0".into())
            }
            _ => None,
        }
    }
}
