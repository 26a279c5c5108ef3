//! The access token that all workers of a connection share, and its renewal.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt as _;
use futures_util::future::{self, BoxFuture};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::endpoint::{Endpoint, Reply};
use super::google::{Google, QUOTA_PROJECT};
use super::oauth2::OAuth2;
use crate::client::{Error, Level, Settings, Shared};
use crate::net::Timeouts;
use crate::secret::Secret;

/// A token is renewed this long before it expires, or with a quarter of its life left if that is less.
const RENEW_AHEAD: Duration = Duration::from_secs(60);

pub(in crate::client) enum Issuer {
    OAuth2(Box<OAuth2>),
    Google(Google),
}

pub(in crate::client) struct Token {
    header: HeaderValue,
    response: Bytes,
    renew_at: Option<Instant>,
    _masked: Vec<Secret>,
}

type Renewal = future::Shared<BoxFuture<'static, Result<Arc<Token>, Error>>>;

pub(in crate::client) struct Tokens {
    issuer: Issuer,
    endpoint: Endpoint,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    rejected: bool,
    renewal: Option<Renewal>,
}

impl State {
    fn fresh(&self) -> Option<Arc<Token>> {
        self.token
            .clone()
            .filter(|token| !self.rejected && token.renew_at.is_none_or(|at| Instant::now() < at))
    }
}

impl Tokens {
    pub fn new(issuer: Issuer, connection: &Settings, shared: &Shared) -> Result<Arc<Self>, Error> {
        let endpoint = match &issuer {
            Issuer::Google(google) => google.endpoint(connection, shared),
            Issuer::OAuth2(_) => Endpoint::new(connection, shared),
        }?;
        Ok(Arc::new(Self { issuer, endpoint, state: Mutex::default() }))
    }

    pub fn fresh(&self) -> Option<Arc<Token>> {
        self.state.lock().fresh()
    }

    pub fn response(&self) -> Option<Bytes> {
        self.state.lock().token.as_ref().map(|token| token.response.clone())
    }

    /// A fresh token. All who ask during a renewal share its outcome, failure too.
    ///
    /// The renewal is a task of its own. Were it dropped with the request that started it, a rotated refresh
    /// token could be lost; and were that request parked, the others would wait for ever.
    pub fn get(self: &Arc<Self>, timeouts: &Timeouts) -> Renewal {
        let mut state = self.state.lock();
        if let Some(token) = state.fresh() {
            return future::ready(Ok(token)).boxed().shared();
        }
        let renewal = state.renewal.get_or_insert_with(|| {
            let task = tokio::spawn(self.clone().renew(*timeouts));
            task.map(|ended| ended.unwrap_or_else(|_| Err(Error::token("the token request was stopped"))))
                .boxed()
                .shared()
        });
        renewal.clone()
    }

    /// Marks `token` as refused, unless it has been replaced already.
    pub fn discard(&self, token: &Arc<Token>) {
        let mut state = self.state.lock();
        state.rejected |= state.token.as_ref().is_some_and(|current| Arc::ptr_eq(current, token));
    }

    pub fn sign(&self, headers: &mut HeaderMap, token: &Token) {
        headers.insert(AUTHORIZATION, token.header.clone());
        if let Issuer::Google(Google { quota_project: Some(project), .. }) = &self.issuer {
            headers.entry(QUOTA_PROJECT).or_insert_with(|| project.clone());
        }
    }

    async fn renew(self: Arc<Self>, timeouts: Timeouts) -> Result<Arc<Token>, Error> {
        let reply = match &self.issuer {
            Issuer::OAuth2(oauth2) => {
                oauth2.fetch(&self.endpoint, timeouts, |code| oauth2.advice(code)).await
            }
            Issuer::Google(google) => google.fetch(&self.endpoint, timeouts).await,
        };
        let token = reply.and_then(Token::new).map(Arc::new);
        if token.is_ok() {
            self.endpoint.shared().notice(Level::Verbose, || "got a new access token".into());
        }
        let mut state = self.state.lock();
        state.renewal = None;
        if let Ok(token) = &token {
            (state.token, state.rejected) = (Some(token.clone()), false);
        }
        token
    }
}

impl Token {
    fn new(reply: Reply) -> Result<Self, Error> {
        // The type is always taken for Bearer: providers put all sorts of words there, and then accept only this one.
        let header =
            super::sensitive(format!("Bearer {}", reply.require("access_token")?)).ok_or_else(|| {
                Error::token(format!("{} gave an access token that no header can carry", reply.url))
            })?;
        let seconds = reply.text("expires_in").and_then(|text| text.parse().ok());
        let life = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
            .filter(|life| !life.is_zero());
        let renew_at = life.and_then(|life| reply.sent_at.checked_add(life - RENEW_AHEAD.min(life / 4)));
        Ok(Self { header, response: reply.json, renew_at, _masked: reply.secrets })
    }

    /// Stands for a token that has not been fetched.
    pub fn placeholder() -> Self {
        let header = HeaderValue::from_static("Bearer ***");
        Self { header, response: Bytes::new(), renew_at: None, _masked: Vec::new() }
    }
}
