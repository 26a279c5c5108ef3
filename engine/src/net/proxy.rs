//! Choosing a proxy, and tunnelling through it.

use std::convert::Infallible;
use std::fmt;
use std::future::{Ready, poll_fn, ready};
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use http_body_util::Empty;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tower_service::Service;

use super::login::{basic, challenges, schemes};
use super::{AGENT, Delivery, Error, ErrorKind, Login, Origin, ProxySettings, ProxyUrl, Stream, http1};

/// The proxy for each scheme. One that is malformed is an error only for the requests that need it.
#[derive(Default)]
pub(super) struct Proxies {
    http: Option<Result<Proxy, Error>>,
    https: Option<Result<Proxy, Error>>,
    bypass: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Proxy {
    pub url: ProxyUrl,
    /// The setting or variable that named it.
    source: String,
    authorization: Option<HeaderValue>,
}

pub(super) enum Tunnel {
    Open(Box<dyn Stream>),
    /// The proxy answered 407, with these headers.
    Challenged(HeaderMap),
}

impl Proxies {
    pub fn new(settings: &ProxySettings, environment: impl Fn(&str) -> Option<String>) -> Self {
        if settings.direct {
            return Self::default();
        }
        let mut bypass = settings.bypass.clone();
        if let Some(url) = &settings.url {
            let proxy = Some(Ok(Proxy::new(url.clone(), "`proxy.url`".into(), settings)));
            return Self { http: proxy.clone(), https: proxy, bypass };
        }
        let variable = |name: &str| {
            [name.to_ascii_lowercase(), name.to_owned()]
                .into_iter()
                .find_map(|name| Some((environment(&name).filter(|value| !value.trim().is_empty())?, name)))
        };
        let proxy = |name: &str| {
            let (value, name) = variable(name).or_else(|| variable("ALL_PROXY"))?;
            Some(match ProxyUrl::parse(&value) {
                Ok(url) => Ok(Proxy::new(url, name, settings)),
                Err(why) => {
                    let message = format!("cannot use {name}: {why}; mend it, or set `proxy = false`");
                    Err(Error::setting("proxy", message))
                }
            })
        };
        bypass.extend(variable("NO_PROXY").map(|(value, _)| value));
        Self { http: proxy("HTTP_PROXY"), https: proxy("HTTPS_PROXY"), bypass }
    }

    pub fn choose(&self, origin: &Origin) -> Result<Option<Proxy>, Error> {
        let proxy = if origin.is_https() { &self.https } else { &self.http };
        proxy.clone().filter(|_| !self.bypasses(origin)).transpose()
    }

    fn bypasses(&self, origin: &Origin) -> bool {
        // The matcher knows domains, addresses and networks, but not `*.domain`, `host:port` or `[address]`.
        let port = format!(":{}", origin.port());
        let entries: Vec<_> = (self.bypass.iter().flat_map(|list| list.split([',', ' '])))
            .map(|entry| entry.strip_prefix("*.").unwrap_or(entry))
            .map(|entry| entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']))
            .collect();
        let matcher = Matcher::builder().all("http://proxy").no(entries.join(",")).build_strict();
        matcher.is_ok_and(|matcher| matcher.intercept(&origin.root()).is_none())
    }
}

impl Proxy {
    fn new(mut url: ProxyUrl, source: String, settings: &ProxySettings) -> Self {
        url.login = settings.login.clone().or(url.login);
        let authorization = url.login.as_ref().map(|login| basic(&login.username, login.password.expose()));
        Self { url, source, authorization }
    }

    /// Adds the login to a request that this proxy will read, and tells whether there is one.
    pub fn authorize(&self, headers: &mut HeaderMap) -> bool {
        let Some(authorization) = &self.authorization else { return false };
        headers.insert(header::PROXY_AUTHORIZATION, authorization.clone());
        true
    }

    /// The error for a 407 with these headers.
    pub fn login_error(&self, headers: &HeaderMap) -> Error {
        let offered = challenges(headers, header::PROXY_AUTHENTICATE);
        if offered.is_empty() || offered.iter().any(|one| one.is("Basic")) {
            return self.login_refused("407");
        }
        let message =
            format!("{self} wants a login (407) by `{}`, and only Basic is supported", schemes(&offered));
        Error::setting("proxy", message)
    }

    fn login_refused(&self, answer: &str) -> Error {
        let (what, remedy) =
            if self.url.login.is_some() { ("refused the login", "check") } else { ("wants a login", "set") };
        let message = format!("{self} {what} ({answer}); {remedy} `proxy.username` and `proxy.password`");
        // Every row would meet this, and each try brings the account nearer to being locked.
        Error::setting("proxy", message)
    }

    /// Turns a stream to this proxy into one to `origin`.
    pub async fn tunnel(&self, stream: Box<dyn Stream>, origin: &Origin) -> Result<Tunnel, Error> {
        let what = format!("{self} did not connect to {}", origin.address());
        if self.url.socks {
            return self.socks(stream, origin, &what).await.map(Tunnel::Open);
        }
        let failed = |error: &(dyn std::error::Error + 'static)| {
            Error::caused_by(ErrorKind::Connect, Delivery::Unsent, &what, error)
        };
        let mut request = http::Request::connect(origin.address())
            .header(header::HOST, origin.address())
            .header(header::USER_AGENT, &AGENT)
            .body(Empty::<Bytes>::new())
            .map_err(|error| failed(&error))?;
        self.authorize(request.headers_mut());
        let handshake = http1::builder().handshake(TokioIo::new(stream));
        let (mut sender, driver) = handshake.await.map_err(|error| failed(&error))?;
        // On success, the driver hands the stream over and ends. Otherwise it is not needed beyond the head.
        let mut driver = driver.with_upgrades().fuse();
        let mut answer = pin!(sender.send_request(request));
        let response = poll_fn(|cx| {
            let _ = driver.poll_unpin(cx);
            answer.as_mut().poll(cx)
        });
        let response = response.await.map_err(|error| failed(&error))?;
        match response.status() {
            status if status.is_success() => {
                let upgraded = hyper::upgrade::on(response);
                if !driver.is_terminated() {
                    driver.await.map_err(|error| failed(&error))?;
                }
                let upgraded = upgraded.await.map_err(|error| failed(&error))?;
                Ok(Tunnel::Open(Box::new(TokioIo::new(upgraded))))
            }
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Ok(Tunnel::Challenged(response.into_parts().0.headers))
            }
            StatusCode::UNAUTHORIZED => Err(self.login_refused("401")),
            status if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                Err(Error::unsent(ErrorKind::Connect, format!("{what}: it answered {status}")))
            }
            status => {
                let message =
                    format!("{what}: it answered {status}; to go there directly, use `proxy.bypass`");
                Err(Error::unsent(ErrorKind::Refused, message))
            }
        }
    }

    async fn socks(
        &self,
        stream: Box<dyn Stream>,
        origin: &Origin,
        what: &str,
    ) -> Result<Box<dyn Stream>, Error> {
        // The proxy resolves the name: behind one, we often cannot.
        let mut socks = SocksV5::new(self.url.address.root(), Opened(Some(stream)));
        if let Some(Login { username, password }) = &self.url.login {
            socks = socks.with_auth(username.clone(), password.expose().to_owned());
        }
        // hyper-util does not export the error's type, so its words are all there is to go by.
        match socks.call(origin.root()).await.map_err(|error| error.to_string()) {
            Ok(stream) => Ok(stream.into_inner()),
            Err(why) if why.contains("authentication") || why.contains("credentials") => {
                Err(self.login_refused("SOCKS5"))
            }
            Err(why) => Err(Error::unsent(ErrorKind::Connect, format!("{what}: {why}"))),
        }
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy {} (from {})", self.url, self.source)
    }
}

/// A connector that hands over one stream that is open already.
struct Opened(Option<Box<dyn Stream>>);

impl Service<Uri> for Opened {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(Ok(TokioIo::new(self.0.take().expect("one handshake asks for one stream"))))
    }
}
