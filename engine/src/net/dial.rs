//! Making a connection: TCP, then the proxy, TLS and HTTP handshakes.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::HttpConnector;
use tokio::io::{AsyncRead, AsyncWrite};
use tower_service::Service;

use super::proxy::{Proxies, Proxy, Tunnel};
use super::tls::{Role, Tls};
use super::watch::Watch;
use super::{Delivery, Error, ErrorKind, HttpVersion, Origin, Settings, Timeouts, http1, http2};

/// Keeps a quiet feed's entry in a NAT or firewall from expiring.
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);

/// A connection's bytes.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Stands in for TCP. Proxies, TLS and HTTP run on top of what it gives.
pub trait Dialer: Send + Sync {
    /// Opens a connection.
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;
}

/// How one origin is reached.
pub(super) struct Route {
    pub origin: Origin,
    /// Whether the client certificate is offered.
    pub identity: bool,
    /// Whether a connection might speak HTTP/2.
    pub may_multiplex: bool,
    pub proxy: Option<Proxy>,
}

impl Route {
    /// The proxy, if it reads each request and passes it on, where others only carry bytes.
    pub fn forwarder(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| !proxy.url.socks && !self.origin.is_https() && !self.may_multiplex)
    }
}

pub(super) enum Dialed {
    Http1(Box<http1::Connection>),
    Http2(http2::Connection),
}

pub(super) struct Connector {
    pub settings: Settings,
    dialer: Option<Arc<dyn Dialer>>,
    proxies: Proxies,
    tls: Tls,
}

impl Connector {
    pub fn new(settings: Settings, dialer: Option<Arc<dyn Dialer>>) -> Result<Self, Error> {
        let environment = |name: &str| std::env::var(name).ok().filter(|_| dialer.is_none());
        let proxies = Proxies::new(&settings.proxy, environment);
        Ok(Self { tls: Tls::new(&settings.tls, settings.http)?, proxies, settings, dialer })
    }

    pub fn has_identity(&self) -> bool {
        self.settings.tls.identity.is_some()
    }

    pub fn route(&self, origin: &Origin, identity: bool) -> Result<Route, Error> {
        let may_multiplex = match self.settings.http {
            HttpVersion::Auto => origin.is_https(),
            HttpVersion::Http1 => false,
            HttpVersion::Http2 => true,
        };
        Ok(Route { origin: origin.clone(), identity, may_multiplex, proxy: self.proxies.choose(origin)? })
    }

    /// Connects within the time limits, and adds the time that it took to `waited`.
    pub async fn dial(
        &self,
        route: &Route,
        timeouts: &Timeouts,
        waited: &mut Duration,
    ) -> Result<Dialed, Error> {
        let total = timeouts.total.map(|total| (total.saturating_sub(*waited), "total"));
        let limit = timeouts.connect.map(|connect| (connect, "connect")).into_iter().chain(total).min();
        let mut watch = Watch::new();
        watch.limit(None, limit.map(|(allowed, _)| allowed), Duration::ZERO);
        let mut connecting = pin!(self.connect(route));
        let outcome = poll_fn(|cx| watch.poll(cx, |cx| connecting.as_mut().poll(cx))).await;
        *waited += watch.waited();
        outcome.unwrap_or_else(|_| {
            let (allowed, name) = limit.unwrap_or_default();
            let through = route.proxy.as_ref().map(|proxy| format!(" through {proxy}")).unwrap_or_default();
            let message = format!(
                "timed out connecting to {}{through} after {allowed:?}; check the address, or raise `timeout.{name}`",
                route.origin.address()
            );
            Err(Error::unsent(ErrorKind::Timeout, message))
        })
    }

    async fn connect(&self, route: &Route) -> Result<Dialed, Error> {
        let Route { origin, identity, .. } = route;
        let mut stream = match &route.proxy {
            None => self.open(origin, &origin.address()).await?,
            Some(proxy) if route.forwarder().is_some() => self.open_proxy(proxy).await?,
            Some(proxy) => self.tunnel(proxy, origin).await?,
        };
        let mut multiplex = route.may_multiplex;
        if origin.is_https() {
            let role = if *identity { Role::Identified } else { Role::Anonymous };
            let secured = self.tls.connect(stream, origin, role).await?;
            multiplex = secured.negotiated_http2();
            stream = Box::new(secured);
        }
        let no_http2 = format!("{origin} does not speak HTTP/2; remove `http = \"2\"`");
        if multiplex {
            return http2::Connection::new(stream, self.settings.max_connections)
                .await
                .map(Dialed::Http2)
                .map_err(|error| match error.is_library() && !origin.is_https() {
                    true => Error::unsent(ErrorKind::Refused, no_http2),
                    false => {
                        let what = format!("cannot start HTTP/2 with {origin}");
                        Error::caused_by(ErrorKind::Connect, Delivery::Unsent, &what, &error)
                    }
                });
        }
        if self.settings.http == HttpVersion::Http2 {
            return Err(Error::unsent(ErrorKind::Refused, no_http2));
        }
        let connection = http1::Connection::new(stream, route.forwarder().is_some(), origin.is_https());
        Ok(Dialed::Http1(Box::new(connection.await?)))
    }

    async fn tunnel(&self, proxy: &Proxy, origin: &Origin) -> Result<Box<dyn Stream>, Error> {
        let mut may_repeat = proxy.url.login.is_some();
        loop {
            match proxy.tunnel(self.open_proxy(proxy).await?, origin).await? {
                Tunnel::Open(stream) => return Ok(stream),
                Tunnel::Challenged(_) if may_repeat => may_repeat = false,
                Tunnel::Challenged(headers) => return Err(proxy.login_error(&headers)),
            }
        }
    }

    async fn open_proxy(&self, proxy: &Proxy) -> Result<Box<dyn Stream>, Error> {
        let address = &proxy.url.address;
        let stream = self.open(address, &proxy.to_string()).await?;
        Ok(if address.is_https() {
            Box::new(self.tls.connect(stream, address, Role::Proxy).await?)
        } else {
            stream
        })
    }

    /// Opens a plain stream to `address`, which errors call `name`.
    async fn open(&self, address: &Origin, name: &str) -> Result<Box<dyn Stream>, Error> {
        let failed = |error: &(dyn std::error::Error + 'static)| {
            Error::caused_by(
                ErrorKind::Connect,
                Delivery::Unsent,
                &format!("cannot connect to {name}"),
                error,
            )
        };
        if let Some(dialer) = &self.dialer {
            return dialer.dial(address.bare_host(), address.port()).await.map_err(|error| failed(&error));
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        let socket = tcp.call(address.root()).await.map_err(|error| failed(&error))?.into_inner();
        #[cfg(target_os = "linux")]
        let socket = super::batching::Batching::new(socket);
        Ok(Box::new(socket))
    }
}
