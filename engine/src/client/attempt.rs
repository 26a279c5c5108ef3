//! The path of one attempt: redirect, throttle, auth, cookies, pool.
//!
//! Most attempts are one hop that need not wait. All else is boxed, so that their future stays small.

use std::time::Duration;

use futures_util::FutureExt as _;
use http::header::{ACCEPT_ENCODING, USER_AGENT};
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::{sleep, sleep_until, timeout};

use super::auth::{Auth, Credential};
use super::pace::{Pacers, Stage};
use super::query::{Pair, with_pairs, without_pairs};
use super::{Call, Error, Inner, Level, Request, Response, redirect, throttle, trace};
use crate::net::{self, AGENT, Body, Origin};
use crate::secret;

static CODINGS: HeaderValue = HeaderValue::from_static("gzip, deflate, br, zstd");

/// A longer or slower body of a redirect or challenge costs more than a new connection.
const DRAIN_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Duration = Duration::from_millis(200);

impl Inner {
    pub(super) async fn attempt(&self, request: &Request, call: &Call) -> Result<Response, Error> {
        let mut credential = Credential::None;
        let rest = {
            let response = self.hop(request, call, &mut credential).await?;
            if !response.status.is_redirection() && response.status != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            Box::pin(self.follow(request.clone(), call, credential, response))
        };
        rest.await
    }

    /// Answers challenges and follows redirects, until a response is neither.
    async fn follow(
        &self,
        mut request: Request,
        call: &Call,
        mut credential: Credential,
        mut response: Response,
    ) -> Result<Response, Error> {
        let (mut redirects, mut resends, mut is_receipt) = (0, 0, false);
        loop {
            let mut wait = None;
            let auth = self.auth_for(self.trusts(request.url.origin(), call), call);
            if let (StatusCode::UNAUTHORIZED, Some(auth)) = (response.status, auth) {
                match auth.rejected(&request, &credential, &response.headers, resends)? {
                    Some(next) => credential = next,
                    None => break,
                }
                resends += 1;
            } else if self.settings.redirects > 0
                && let Some(to) = redirect::target(response.status, &response.headers, &request.url)?
            {
                if redirects == self.settings.redirects {
                    return Err(Error::protocol(format!(
                        "still redirected after {redirects} redirects, from {} to {to}; \
                         the connection's `redirects` sets this limit",
                        request.url
                    )));
                }
                is_receipt |= redirect::follow(&mut request, response.status, to, call.is_send, |origin| {
                    self.trusts(origin, call)
                })?;
                wait = throttle::before_redirect(&self.shared, &response)?;
                (redirects, resends, credential) = (redirects + 1, 0, Credential::None);
            } else {
                break;
            }
            drain(response.body).await;
            if let Some(wait) = wait {
                sleep(wait).await;
            }
            let next = self.hop(&request, call, &mut credential).await;
            response = next.map_err(|error| if is_receipt { error.after_processing() } else { error })?;
        }
        Ok(Response { is_receipt, ..response })
    }

    /// Sends one request. `credential` comes in as what a challenge has taught, and is left as what was sent.
    async fn hop(
        &self,
        request: &Request,
        call: &Call,
        credential: &mut Credential,
    ) -> Result<Response, Error> {
        let trusted = self.trusts(request.url.origin(), call);
        let auth = self.auth_for(trusted, call);
        let must_wait = self.pacers(call).any()
            || self.shared.pauses().end(request.url.origin()).is_some()
            || auth.is_some_and(|auth| !auth.is_ready(request, credential));
        if must_wait {
            Box::pin(self.wait(request, call, auth, credential)).await?;
        }

        let sending = {
            let outgoing = self.prepare(request, call, trusted, credential)?;
            self.shared.notice(Level::Trace, || trace::show_sent(&outgoing, &self.pool));
            let pacers = self.pacers(call);
            let turn = pacers.any().then(|| pacers.await_departure().boxed());
            self.pool.send_in_turn(outgoing, &call.timeouts, turn)
        };
        let Request { method, url, .. } = request;
        let (head, body) = sending
            .await
            .inspect_err(|error| self.shared.notice(Level::Trace, || format!("< {method} {url}: {error}")))?
            .into_parts();
        let (sent_at, time_to_headers) = (body.sent_at(), body.sent_at().elapsed());
        self.shared.notice(Level::Trace, || {
            format!(
                "< {:?} {} in {} ms to {method} {url}",
                head.version,
                head.status,
                time_to_headers.as_millis()
            )
        });

        throttle::heed(&self.shared, url.origin(), head.status, &head.headers);
        if let (Some(Auth::Challenged(challenges)), Credential::Answer(sent)) = (auth, credential) {
            challenges.heed(url.origin(), sent, &head.headers);
        }
        if let Some(jar) = self.jar.as_ref().filter(|_| trusted) {
            jar.store(&head.headers, url);
        }
        Ok(Response {
            status: head.status,
            headers: head.headers,
            url: url.clone(),
            body,
            time_to_headers,
            sent_at,
            credentials_withheld: !trusted && self.has_credentials(request, call),
            is_anonymous: self.auth.is_none()
                && request.body.is_empty()
                && !self.has_credentials(request, call),
            is_receipt: false,
        })
    }

    /// Waits until the origin is not paused, the rates allow a start, and the token is fresh, all at once.
    async fn wait(
        &self,
        request: &Request,
        call: &Call,
        auth: Option<&Auth>,
        credential: &mut Credential,
    ) -> Result<(), Error> {
        let pacers = self.pacers(call);
        let pause = || self.shared.pauses().end(request.url.origin());
        loop {
            while let Some(end) = pause() {
                sleep_until(end).await;
            }
            pacers.await_turn(Stage::Start).await;
            while pause().is_none() {
                if let Some(auth) = auth {
                    auth.make_ready(request, &call.timeouts, credential).await?;
                }
                if pause().is_none() {
                    match pacers.pass(Stage::Start) {
                        Ok(()) => return Ok(()),
                        Err(opens) => sleep_until(opens).await,
                    }
                }
            }
        }
    }

    /// The request as it goes to the pool. This is the only place where credentials are attached.
    pub(super) fn prepare(
        &self,
        request: &Request,
        call: &Call,
        trusted: bool,
        credential: &Credential,
    ) -> Result<net::Request, Error> {
        let private = Some(&request.private_headers).filter(|_| trusted);
        // Room for ours, and for the pool's.
        let mut headers =
            HeaderMap::with_capacity(request.headers.len() + private.map_or(0, HeaderMap::len) + 4);
        let may_leave =
            |value: &HeaderValue| !secret::holds_credential(&String::from_utf8_lossy(value.as_bytes()));
        for (name, value) in request.headers.iter().filter(|(_, value)| trusted || may_leave(value)) {
            headers.append(name, value.clone());
        }
        for (name, value) in
            private.into_iter().flatten().filter(|(name, _)| !request.headers.contains_key(*name))
        {
            headers.append(name, value.clone());
        }
        headers.entry(USER_AGENT).or_insert_with(|| AGENT.clone());
        headers.entry(ACCEPT_ENCODING).or_insert_with(|| CODINGS.clone());

        let key = self.query_key();
        let url = if key.is_none() && request.private_query.is_empty() {
            request.url.clone()
        } else if trusted {
            let key = key.filter(|_| call.auth);
            let own = request.private_query.iter().filter(|pair| key.is_none_or(|key| key.0 != pair.0));
            with_pairs(&request.url, own.chain(key))?
        } else {
            without_pairs(&request.url, request.private_query.iter().chain(key))?
        };
        let body = request.body.clone();
        let mut outgoing = net::Request {
            method: request.method.clone(),
            url,
            headers,
            body,
            identity: trusted && call.auth,
        };

        if let Some(auth) = self.auth_for(trusted, call) {
            auth.sign(&mut outgoing, credential)?;
        }
        if let Some(jar) = self.jar.as_ref().filter(|_| trusted && call.auth) {
            jar.add_to(&mut outgoing.headers, &request.url);
        }
        Ok(outgoing)
    }

    fn pacers<'a>(&'a self, call: &'a Call) -> Pacers<'a> {
        Pacers([call.pace.as_deref(), self.pacer.as_ref()])
    }

    /// Whether `origin` may receive credentials.
    pub(super) fn trusts(&self, origin: &Origin, call: &Call) -> bool {
        self.settings.home.as_ref().or(call.home.as_ref()) == Some(origin)
            || self.settings.trust.covers(origin)
    }

    pub(super) fn auth_for(&self, trusted: bool, call: &Call) -> Option<&Auth> {
        self.auth.as_ref().filter(|_| trusted && call.auth)
    }

    pub(super) fn query_key(&self) -> Option<&Pair> {
        self.auth.as_ref()?.query_key()
    }

    fn has_credentials(&self, request: &Request, call: &Call) -> bool {
        (call.auth && (self.auth.is_some() || self.jar.is_some()))
            || self.settings.net.tls.identity.is_some()
            || !request.private_headers.is_empty()
            || !request.private_query.is_empty()
    }
}

/// Reads a body that nobody wants, so that its connection can be used again.
async fn drain(mut body: Body) {
    let _ = timeout(DRAIN_TIME, read_start(&mut body, DRAIN_BYTES)).await;
}

/// Reads a body to its end, or until it has passed `limit`.
pub(super) async fn read_start(body: &mut Body, limit: usize) -> Result<Vec<u8>, net::Error> {
    let mut start = Vec::new();
    while start.len() <= limit
        && let Some(chunk) = body.chunk().await?
    {
        start.extend_from_slice(&chunk);
    }
    Ok(start)
}
