//! Sends requests over connections that it keeps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Response, StatusCode};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::dial::{Connector, Dialer};
use super::host::{Host, Ticket};
use super::{Body, Delivery, Error, Origin, Request, Settings, Timeouts};

/// Idle connections are kept for this many origins, so that a crawl cannot use up the file descriptors.
const MAX_ORIGINS: usize = 128;

/// How often a request that the server did not take is sent again at once: in all, and while no other request
/// gets an answer either. A server that takes a few requests on each connection turns away many, and often.
const MAX_RESENDS: u32 = 256;
const MAX_FRUITLESS_RESENDS: u32 = 4;

/// Connections to any number of origins. Clones share them.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    connector: Connector,
    hosts: Mutex<Hosts>,
}

#[derive(Default)]
struct Hosts {
    /// The most recently used last. Nearly always, that is the one wanted next.
    list: Vec<Arc<Host>>,
    /// Runs while the list is not empty.
    sweeper: Option<JoinHandle<()>>,
}

impl Pool {
    /// A pool that dials TCP. Reads the key stores now, and the system's roots when they are first needed.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Self::build(settings, None)
    }

    /// A pool that dials through `dialer`, and takes no proxy from the environment.
    pub fn with_dialer(settings: Settings, dialer: Arc<dyn Dialer>) -> Result<Self, Error> {
        Self::build(settings, Some(dialer))
    }

    fn build(settings: Settings, dialer: Option<Arc<dyn Dialer>>) -> Result<Self, Error> {
        if settings.max_connections == 0 {
            return Err(Error::setting(
                "pool.max_connections",
                "`pool.max_connections` must be at least 1".into(),
            ));
        }
        Ok(Self(Arc::new(Shared { connector: Connector::new(settings, dialer)?, hosts: Mutex::default() })))
    }

    /// Sends a request, and returns when the response's headers have arrived.
    ///
    /// The request is sent again only if the server provably did not process it.
    pub fn send(
        &self,
        request: Request,
        timeouts: &Timeouts,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + Send {
        self.send_in_turn(request, timeouts, None)
    }

    /// As [`send`](Self::send), but once the request has its connection, it waits for `turn`.
    pub(crate) async fn send_in_turn(
        &self,
        mut request: Request,
        timeouts: &Timeouts,
        mut turn: Option<BoxFuture<'_, ()>>,
    ) -> Result<Response<Body>, Error> {
        let host = self.host(request.url.origin(), request.identity)?;
        request.set_content_length();
        let forwarder = host.route.forwarder();
        let mut headers_for_challenge = forwarder.and_then(|proxy| {
            proxy.authorize(&mut request.headers).then(|| Box::new(request.headers.clone()))
        });
        let mut ticket = Ticket::default();
        let mut resends = Resends::default();
        let mut waited = Duration::ZERO;
        loop {
            let mut lease = host.lease(&mut ticket).await?;
            if lease.must_dial() {
                lease.dialed(Box::pin(self.0.connector.dial(&host.route, timeouts, &mut waited)).await)?;
            }
            if let Some(turn) = turn.take() {
                turn.await;
            }
            let sent_at = Instant::now();
            match lease.link().send(&mut request, timeouts, waited).await {
                Ok(head) => {
                    host.answers.fetch_add(1, Relaxed);
                    let response = head.map(|framing| Body::new(lease, framing, sent_at));
                    let challenged = response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED;
                    let Some(proxy) = forwarder.filter(|_| challenged) else { return Ok(response) };
                    let again = headers_for_challenge.take();
                    request.headers = *again.ok_or_else(|| proxy.login_error(response.headers()))?;
                }
                Err(error) => {
                    waited = lease.link().watch.waited();
                    // What killed this connection has most likely killed the idle ones too.
                    host.sweep(Duration::ZERO);
                    if error.delivery() != Delivery::Unsent || error.is_permanent() || !resends.allow(&host) {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Names the proxy that `request` would go through, and adds its login if the request itself would carry that.
    pub(crate) fn preview_proxy(&self, request: &mut Request) -> Option<String> {
        let route = self.0.connector.route(request.url.origin(), false).ok()?;
        if let Some(proxy) = route.forwarder() {
            proxy.authorize(&mut request.headers);
        }
        route.proxy.map(|proxy| proxy.to_string())
    }

    fn host(&self, origin: &Origin, identity: bool) -> Result<Arc<Host>, Error> {
        let connector = &self.0.connector;
        let identity = identity && origin.is_https() && connector.has_identity();
        let mut hosts = self.0.hosts.lock();
        let Hosts { list, sweeper } = &mut *hosts;
        let is_wanted = |host: &Arc<Host>| host.route.origin == *origin && host.route.identity == identity;
        let host = match list.iter().rposition(is_wanted) {
            Some(index) => list.remove(index),
            None => {
                if list.len() >= MAX_ORIGINS
                    && let Some(oldest) = list.iter().position(is_unused)
                {
                    list.remove(oldest);
                }
                if sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
                    let period = (connector.settings.idle / 4)
                        .clamp(Duration::from_millis(10), Duration::from_secs(1));
                    *sweeper = Some(tokio::spawn(sweep(Arc::downgrade(&self.0), period)));
                }
                Arc::new(Host::new(connector.route(origin, identity)?, &connector.settings))
            }
        };
        list.push(host.clone());
        Ok(host)
    }
}

/// Whether no request or body refers to this host.
fn is_unused(host: &Arc<Host>) -> bool {
    Arc::strong_count(host) == 1
}

/// Closes the idle connections that are too old or that the server has closed, and forgets empty hosts.
async fn sweep(pool: Weak<Shared>, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut hosts = pool.hosts.lock();
        hosts.list.retain(|host| host.sweep(period) || !is_unused(host));
        if hosts.list.is_empty() {
            hosts.sweeper = None;
            return;
        }
    }
}

#[derive(Default)]
struct Resends {
    all: u32,
    fruitless: u32,
    answers: u64,
}

impl Resends {
    fn allow(&mut self, host: &Host) -> bool {
        let answers = host.answers.load(Relaxed);
        let fruitless = if answers == self.answers { self.fruitless + 1 } else { 1 };
        *self = Self { all: self.all + 1, fruitless, answers };
        self.all <= MAX_RESENDS && self.fruitless <= MAX_FRUITLESS_RESENDS
    }
}
