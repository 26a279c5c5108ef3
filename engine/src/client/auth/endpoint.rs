//! Requests to a token endpoint, and what it answers.

use std::borrow::Cow;
use std::time::SystemTime;

use bytes::Bytes;
use flumen_codecs::json::span::{self, Kind};
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, Method};
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use crate::client::attempt::read_start;
use crate::client::retry::{Budget, Cause, Verdict};
use crate::client::{Call, Client, Error, Level, Request, Response, Settings, Shared, is_form};
use crate::net::{Timeouts, Url};
use crate::secret::{self, Secret};

const MAX_REPLY: usize = 1 << 20;
const EXCERPT: usize = 300;

/// Error codes that are retried whatever the status: two of RFC 6749, section 4.1.2.1, and Google's own.
const PASSING: [&str; 3] = ["server_error", "temporarily_unavailable", "internal_failure"];

/// A client with the connection's proxy, TLS and retries, but a pool of its own: parked requests may hold
/// every connection of the other.
pub(super) struct Endpoint(Client);

/// A successful answer.
pub(super) struct Reply {
    pub url: Url,
    /// An object.
    pub json: Bytes,
    pub sent_at: Instant,
    /// Its tokens, which are masked while these live.
    pub secrets: Vec<Secret>,
}

impl Endpoint {
    pub fn new(connection: &Settings, shared: &Shared) -> Result<Self, Error> {
        let Settings { net, retry, redirects, trust, .. } = connection.clone();
        Client::assemble(Settings { net, retry, redirects, trust, ..Settings::default() }, shared, None, None)
            .map(Self)
    }

    pub fn shared(&self) -> &Shared {
        &self.0.0.shared
    }

    /// Sends what `build` makes, anew for each try, since an assertion is good only once.
    /// `advice` words what to do about a refusal, given the server's error code or else its status.
    pub async fn ask(
        &self,
        timeouts: Timeouts,
        build: impl Fn() -> Result<Request, Error>,
        advice: impl Fn(&str) -> &'static str,
    ) -> Result<Reply, Error> {
        let mut budget = Budget::new();
        loop {
            let mut request = build()?;
            request.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
            request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            let url = &request.url;
            let call = Call { timeouts, home: Some(url.origin().clone()), is_send: true, ..Call::default() };
            let outcome = self.exchange(&request, &call).await;
            let (cause, failure) = match &outcome {
                Ok((response, body)) if response.status.is_success() => {
                    return Reply::new(url, response, body);
                }
                Ok((response, body)) => {
                    let code = span::member(body, "error").map(span::text);
                    let advice = advice(code.as_deref().unwrap_or(response.status.as_str()));
                    let is_passing = code.is_some_and(|code| PASSING.contains(&&*code));
                    (
                        if is_passing { Cause::Rule(Some(&response.headers)) } else { response.cause() },
                        format!("{}: {}; {advice}", response.status, secret::excerpt(body, EXCERPT)),
                    )
                }
                Err(error) => (Cause::Transport(error), error.to_string()),
            };
            // Every token request may be repeated: if a lost answer used up its grant, nothing else would help either.
            let (retry, now) = (&self.0.settings().retry, Instant::now());
            match budget.decide(retry, cause, &request.method, true, now, SystemTime::now(), fastrand::f64())
            {
                Verdict::Retry { after, .. } => {
                    self.shared().notice(Level::Verbose, || format!("retrying the token request: {failure}"));
                    drop(outcome);
                    sleep(after).await;
                }
                Verdict::NotRetryable | Verdict::Spent => {
                    return Err(Error::token(format!("cannot get a token from {url}: {failure}")));
                }
            }
        }
    }

    async fn exchange(&self, request: &Request, call: &Call) -> Result<(Response, Vec<u8>), Error> {
        let mut response = self.0.send(request, call).await?;
        let body = read_start(&mut response.body, MAX_REPLY).await?;
        if body.len() > MAX_REPLY {
            return Err(Error::token("the answer is longer than 1 MiB"));
        }
        Ok((response, body))
    }
}

impl Reply {
    fn new(url: &Url, response: &Response, body: &[u8]) -> Result<Self, Error> {
        let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body).trim_ascii();
        let mut json = Vec::new();
        if serde_json::from_slice::<IgnoredAny>(body).is_ok() && span::kind(body) == Kind::Object {
            span::write_row(&mut json, body);
        } else if is_form(&response.headers) || body.starts_with(b"access_token=") {
            let pairs = form_urlencoded::parse(body).map(|(name, value)| (name, value.into_owned()));
            json = serde_json::Value::from_iter(pairs).to_string().into_bytes();
        } else {
            // The body is not shown: it may be a token in a format that we do not know.
            let kind =
                response.headers.get(CONTENT_TYPE).map_or(&b"no Content-Type"[..], HeaderValue::as_bytes);
            return Err(Error::token(format!(
                "{url} answered {} with no JSON object ({}); check `auth.token_url`",
                response.status,
                secret::excerpt(kind, 80)
            )));
        }
        let secrets = span::members(&json)
            .map(|(name, value)| (span::text(name), value))
            .filter(|(name, value)| {
                span::kind(value) == Kind::String && name != "token_type" && secret::is_secret_name(name)
            })
            .map(|(_, value)| Secret::issued(&span::text(value)))
            .collect();
        Ok(Self { url: url.clone(), json: json.into(), sent_at: response.sent_at, secrets })
    }

    /// A member that is a number, or a string with something in it.
    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        let value = span::member(&self.json, name)
            .filter(|value| matches!(span::kind(value), Kind::String | Kind::Number));
        value.map(span::text).filter(|text| !text.is_empty())
    }

    /// A member that must be there. Some servers report errors with a 200.
    pub fn require(&self, name: &str) -> Result<Cow<'_, str>, Error> {
        self.text(name).ok_or_else(|| {
            let said: Vec<_> =
                ["error", "error_description"].into_iter().filter_map(|name| self.text(name)).collect();
            let said = if said.is_empty() {
                format!("its keys are: {}", span::list_keys(&self.json))
            } else {
                said.join(": ")
            };
            Error::token(format!(
                "the answer of {} has no `{name}`; {}",
                self.url,
                secret::excerpt(said.as_bytes(), EXCERPT)
            ))
        })
    }
}

/// A POST of `body`.
pub(super) fn post(url: &Url, content_type: &'static str, body: String) -> Request {
    let mut request = Request::new(Method::POST, url.clone());
    request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    Request { body: body.into(), ..request }
}
