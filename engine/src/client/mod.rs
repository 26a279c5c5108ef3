//! One attempt at a request: redirects, pacing, authentication and cookies on top of the pool.
//!
//! Retrying is the caller's loop, since it has to cover reading the body; [`retry`] makes its decisions,
//! and [`Adaptive`] says how many attempts to run at once.

mod adaptive;
mod attempt;
mod auth;
mod cookies;
mod error;
mod message;
mod pace;
mod query;
mod redirect;
pub mod retry;
mod settings;
mod shared;
#[cfg(test)]
mod tests;
mod throttle;
mod trace;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

pub use self::adaptive::{Adaptive, Signal};
use self::auth::Auth;
pub use self::auth::{Login, digest_response};
use self::cookies::Jar;
pub use self::error::Error;
pub use self::message::{Call, Request, Response};
pub use self::pace::{Pacer, Rate};
pub use self::settings::{
    AuthSettings, ClientAuth, GoogleSettings, Grant, JwtSettings, KeyPlace, KeySource, OAuth2Settings,
    Settings, Trust,
};
pub use self::shared::{Level, Observer, Shared};
pub use self::trace::{show_header, show_request};
use crate::net::{self, Pool};

const FORM: &str = "application/x-www-form-urlencoded";

/// Whether the body that `headers` describe is a form.
fn is_form(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(FORM.as_bytes()))
}

/// Sends the requests of one connection. Clones share its pool, token and rate.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    settings: Settings,
    shared: Shared,
    pool: Pool,
    auth: Option<Auth>,
    jar: Option<Arc<Jar>>,
    pacer: Option<Pacer>,
}

impl Client {
    /// The client of the connection called `name`. It reads key files, and sends nothing yet.
    pub fn new(name: &str, settings: Settings, shared: &Shared) -> Result<Self, Error> {
        if settings.net.tls.insecure {
            shared.notice(Level::Warning, || {
                "`tls.insecure` is set: certificates are not checked, so anyone on the way can read and change \
                 the traffic; `tls.ca` trusts a private certificate safely"
                    .into()
            });
        }
        let auth = settings.auth.as_ref().map(|auth| Auth::new(auth, &settings, shared)).transpose()?;
        let jar = settings.cookies.then(|| shared.jar(name));
        Self::assemble(settings, shared, auth, jar)
    }

    fn assemble(
        settings: Settings,
        shared: &Shared,
        auth: Option<Auth>,
        jar: Option<Arc<Jar>>,
    ) -> Result<Self, Error> {
        let pool = match &shared.dialer {
            Some(dialer) => Pool::with_dialer(settings.net.clone(), dialer.clone()),
            None => Pool::new(settings.net.clone()),
        }?;
        let pacer = settings.rate.map(Pacer::new);
        Ok(Self(Arc::new(Inner { settings, shared: shared.clone(), pool, auth, jar, pacer })))
    }

    /// The settings that it was built from.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Makes one attempt, and returns when the last hop's response head has arrived.
    ///
    /// It waits for `rate` and for any pause of the origin, follows redirects, and answers a 401 once.
    pub fn send<'a>(
        &'a self,
        request: &'a Request,
        call: &'a Call,
    ) -> impl Future<Output = Result<Response, Error>> + Send + 'a {
        self.0.attempt(request, call)
    }

    /// The first hop of `request` as it would be sent now. A token that is yet to be fetched shows as a mask,
    /// and a Digest challenge that is yet to come as nothing.
    pub fn preview(&self, request: &Request, call: &Call) -> Result<net::Request, Error> {
        let trusted = self.0.trusts(request.url.origin(), call);
        let credential = self.0.auth_for(trusted, call).map(|auth| auth.preview(request)).unwrap_or_default();
        self.0.prepare(request, call, trusted, &credential)
    }

    /// The latest token response, as JSON.
    pub fn token(&self) -> Option<Bytes> {
        self.0.auth.as_ref()?.tokens()?.response()
    }

    /// The token response, fetched first if there is no fresh one. `None` if the connection has no token endpoint.
    pub async fn ensure_token(&self, call: &Call) -> Result<Option<Bytes>, Error> {
        if let Some(tokens) = self.0.auth.as_ref().and_then(Auth::tokens) {
            tokens.get(&call.timeouts).await?;
        }
        Ok(self.token())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("home", &self.0.settings.home).finish_non_exhaustive()
    }
}
