//! `flumen login`: the authorization code flow with PKCE (RFC 7636), on a loopback address (RFC 8252).

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::endpoint::Endpoint;
use super::oauth2::{OAuth2, sha256};
use super::random_text;
use crate::client::query::overlay;
use crate::client::{AuthSettings, Error, Grant, OAuth2Settings, Settings, Shared};
use crate::net::{Timeouts, Url};
use crate::secret::{self, Secret};

const REDIRECT_SETTING: &str = "auth.redirect_url";
const PATIENCE: Duration = Duration::from_secs(10 * 60);
/// Browsers open spare connections that stay silent, so several are served at once.
const MAX_VISITORS: usize = 32;
const VISIT_TIME: Duration = Duration::from_secs(30);

/// A login that waits for the user's browser.
pub struct Login {
    oauth2: OAuth2,
    endpoint: Endpoint,
    listener: TcpListener,
    url: String,
    redirect_url: String,
    state: String,
    verifier: Secret,
}

impl Login {
    /// Starts to listen for the browser's return. The connection's `refresh_token` is not used.
    pub async fn start(connection: &Settings, shared: &Shared) -> Result<Self, Error> {
        let Some(AuthSettings::OAuth2(settings)) = &connection.auth else {
            return Err(Error::bad_setting("auth.type", "a login needs \"oauth2\""));
        };
        let Some(auth_url) = &settings.auth_url else {
            return Err(Error::bad_setting(
                "auth.auth_url",
                "a login needs the provider's authorization endpoint here",
            ));
        };
        // A JWT that is itself the grant says nothing of the client.
        let jwt = settings.jwt.clone().filter(|_| settings.grant != Grant::JwtBearer);
        let oauth2 = OAuth2::new(&OAuth2Settings { grant: Grant::default(), jwt, ..(**settings).clone() })?;
        let (listener, redirect_url) = listen(settings.redirect_url.as_deref()).await?;
        let (state, verifier) = (random_text()?, Secret::issued(&random_text()?));

        let (scope, challenge) = (settings.scopes.join(" "), sha256(verifier.expose()));
        let fields = [
            ("response_type", "code"),
            ("client_id", &settings.client_id),
            ("redirect_uri", &redirect_url),
            ("scope", &scope),
            ("state", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        // `params` such as `audience` or `access_type` belong here too, but a secret must not reach the browser.
        let query = oauth2.form(&fields, |name| !secret::is_secret_name(name));
        let url = overlay(auth_url, &query)?.expose();
        Ok(Self {
            oauth2,
            endpoint: Endpoint::new(connection, shared)?,
            listener,
            url,
            redirect_url,
            state,
            verifier,
        })
    }

    /// The address for the user to open. Print it unmasked: it holds no secret, but the client id may be masked.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Waits up to ten minutes for the browser, and trades its code for the refresh token.
    pub async fn finish(self, timeouts: &Timeouts) -> Result<Secret, Error> {
        let code = timeout(PATIENCE, self.wait_for_code()).await.map_err(|_| {
            Error::token(format!("no browser came back to {} within ten minutes", self.redirect_url))
        })??;
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code.expose()),
            ("redirect_uri", &self.redirect_url),
            ("code_verifier", self.verifier.expose()),
        ];
        let build = || self.oauth2.request(&grant, false);
        let reply = self.endpoint.ask(*timeouts, build, |code| self.oauth2.advice(code)).await?;
        reply.require("access_token")?;
        reply.text("refresh_token").map(|token| Secret::issued(&token)).ok_or_else(|| {
            Error::token(
                "the login worked, but gave no refresh token; most providers want \"offline_access\" in \
                 `auth.scopes`, and Google `params = { access_type = \"offline\", prompt = \"consent\" }`",
            )
        })
    }

    async fn wait_for_code(&self) -> Result<Secret, Error> {
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if visits.len() < MAX_VISITORS => {
                    let (stream, _) = accepted.map_err(cannot_listen)?;
                    visits.spawn(visit(stream, self.state.clone()));
                }
                Some(visit) = visits.join_next() => {
                    if let Ok(Some(outcome)) = visit {
                        return outcome;
                    }
                }
            }
        }
    }
}

async fn listen(configured: Option<&str>) -> Result<(TcpListener, String), Error> {
    let Some(configured) = configured else {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        return Ok((listener, format!("http://{address}/callback")));
    };
    let url =
        Url::parse(configured).map_err(|error| Error::bad_setting(REDIRECT_SETTING, error.to_string()))?;
    let origin = url.origin();
    let address = if origin.host() == "localhost" {
        Ok(Ipv4Addr::LOCALHOST.into())
    } else {
        origin.bare_host().parse()
    };
    match address.ok().filter(|address: &IpAddr| address.is_loopback() && !origin.is_https()) {
        Some(address) => {
            Ok((TcpListener::bind((address, origin.port())).await.map_err(cannot_listen)?, configured.into()))
        }
        None => Err(Error::bad_setting(
            REDIRECT_SETTING,
            "it must be on this machine, like http://127.0.0.1:8400/callback",
        )),
    }
}

fn cannot_listen(error: std::io::Error) -> Error {
    Error::bad_setting(REDIRECT_SETTING, format!("cannot listen there: {error}"))
}

/// Serves one connection. Only a request with our `state` ends the login: any web page can make the others.
async fn visit(stream: TcpStream, state: String) -> Option<Result<Secret, Error>> {
    let outcome = Mutex::new(None);
    let service = service_fn(|request| {
        let found = read_callback(request.uri().query().unwrap_or_default(), &state);
        let (status, text) = match &found {
            Some(Ok(_)) => (StatusCode::OK, "You can close this page and return to flumen.\n"),
            Some(Err(_)) => (StatusCode::OK, "The login was refused. The terminal says why.\n"),
            None => (StatusCode::BAD_REQUEST, "This is not the login that flumen is waiting for.\n"),
        };
        *outcome.lock() = found;
        let mut response = http::Response::new(Full::new(Bytes::from(text)));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("text/plain"));
        std::future::ready(Ok::<_, Infallible>(response))
    });
    // The code is good even if the browser leaves before it has our answer.
    let _ = timeout(
        VISIT_TIME,
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service),
    )
    .await;
    outcome.into_inner()
}

fn read_callback(query: &str, state: &str) -> Option<Result<Secret, Error>> {
    let get = |wanted| {
        form_urlencoded::parse(query.as_bytes()).find_map(|(name, value)| (name == wanted).then_some(value))
    };
    get("state").filter(|given| given == state)?;
    Some(get("code").map(|code| Secret::issued(&code)).ok_or_else(|| {
        let said: Vec<_> = ["error", "error_description"].into_iter().filter_map(get).collect();
        Error::token(format!(
            "the provider refused the login: {}",
            secret::excerpt(said.join(": ").as_bytes(), 300)
        ))
    }))
}
