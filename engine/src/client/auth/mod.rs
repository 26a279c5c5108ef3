//! Authentication: what to add to a request, and what to do about a 401.

mod challenge;
mod digest;
mod endpoint;
mod google;
mod jwt;
mod login;
mod oauth2;
mod token;

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use self::challenge::{Answer, Challenges};
pub use self::digest::digest_response;
pub use self::login::Login;
use self::oauth2::OAuth2;
use self::token::{Issuer, Token, Tokens};
use super::query::Pair;
use super::{AuthSettings, Error, KeyPlace, KeySource, Request, Settings, Shared};
use crate::net::{self, Timeouts};
use crate::secret::Secret;

pub(super) enum Auth {
    Header(HeaderName, HeaderValue),
    Query(Pair),
    Challenged(Challenges),
    Token(Arc<Tokens>),
}

/// The part of one hop's authentication that can change from hop to hop.
#[derive(Default)]
pub(super) enum Credential {
    #[default]
    None,
    Answer(Arc<Answer>),
    Token(Arc<Token>),
}

impl Auth {
    pub fn new(auth: &AuthSettings, connection: &Settings, shared: &Shared) -> Result<Self, Error> {
        Ok(match auth {
            AuthSettings::Basic { username, password, preemptive } => {
                if username.contains(':') {
                    return Err(Error::bad_setting("auth.username", "a Basic user name cannot hold a colon"));
                }
                if password.expose().is_empty() {
                    Secret::new(username.clone());
                }
                let value = net::basic(username, password.expose());
                if *preemptive {
                    Self::Header(AUTHORIZATION, value)
                } else {
                    Self::Challenged(Challenges::basic(value))
                }
            }
            AuthSettings::Digest { username, password } => {
                Self::Challenged(Challenges::digest(username, password))
            }
            AuthSettings::Bearer { token } => {
                Self::Header(AUTHORIZATION, header("auth.token", "Bearer ", token)?)
            }
            AuthSettings::ApiKey { value, place: KeyPlace::Header { name, prefix } } => {
                let space = if prefix.ends_with(char::is_alphanumeric) { " " } else { "" };
                Self::Header(name.clone(), header("auth.value", &format!("{prefix}{space}"), value)?)
            }
            AuthSettings::ApiKey { value, place: KeyPlace::Query(name) } => {
                Self::Query((form_encode(name), form_encode(filled("auth.value", value)?)))
            }
            AuthSettings::OAuth2(settings) => Self::Token(Tokens::new(
                Issuer::OAuth2(Box::new(OAuth2::new(settings)?)),
                connection,
                shared,
            )?),
            AuthSettings::Google(settings) => {
                let issuer = google::issuer(settings, |name| std::env::var_os(name))?;
                Self::Token(Tokens::new(issuer, connection, shared)?)
            }
        })
    }

    pub fn query_key(&self) -> Option<&Pair> {
        if let Self::Query(pair) = self { Some(pair) } else { None }
    }

    pub fn tokens(&self) -> Option<&Arc<Tokens>> {
        if let Self::Token(tokens) = self { Some(tokens) } else { None }
    }

    /// Fills in `credential`, unless that takes a token request.
    pub fn is_ready(&self, request: &Request, credential: &mut Credential) -> bool {
        match (self, &credential) {
            (Self::Challenged(challenges), Credential::None) => {
                *credential =
                    challenges.learnt(request.url.origin()).map_or(Credential::None, Credential::Answer);
                true
            }
            (Self::Token(tokens), _) => {
                tokens.fresh().map(|token| *credential = Credential::Token(token)).is_some()
            }
            _ => true,
        }
    }

    /// Fills in `credential`.
    pub async fn make_ready(
        &self,
        request: &Request,
        timeouts: &Timeouts,
        credential: &mut Credential,
    ) -> Result<(), Error> {
        if let (false, Self::Token(tokens)) = (self.is_ready(request, credential), self) {
            *credential = Credential::Token(tokens.get(timeouts).await?);
        }
        Ok(())
    }

    /// A credential to show, for which nothing is sent.
    pub fn preview(&self, request: &Request) -> Credential {
        let mut credential = Credential::None;
        match self {
            Self::Challenged(challenges) => challenges.preview().map_or(credential, Credential::Answer),
            _ if self.is_ready(request, &mut credential) => credential,
            _ => Credential::Token(Arc::new(Token::placeholder())),
        }
    }

    pub fn sign(&self, request: &mut net::Request, credential: &Credential) -> Result<(), Error> {
        match (self, credential) {
            (Self::Header(name, value), _) => {
                request.headers.insert(name, value.clone());
            }
            (_, Credential::Answer(answer)) => {
                request.headers.insert(AUTHORIZATION, answer.header(request)?);
            }
            (Self::Token(tokens), Credential::Token(token)) => tokens.sign(&mut request.headers, token),
            _ => {}
        }
        Ok(())
    }

    /// After a 401 to `sent`: the credential to resend with, or `None` if the 401 stands.
    pub fn rejected(
        &self,
        request: &Request,
        sent: &Credential,
        headers: &HeaderMap,
        resends: u32,
    ) -> Result<Option<Credential>, Error> {
        match (self, sent) {
            (Self::Challenged(challenges), _) => {
                let sent = if let Credential::Answer(answer) = sent { Some(&**answer) } else { None };
                Ok(challenges.learn(request.url.origin(), sent, headers, resends)?.map(Credential::Answer))
            }
            (Self::Token(tokens), Credential::Token(token)) if resends == 0 => {
                tokens.discard(token);
                Ok(Some(Credential::None))
            }
            _ => Ok(None),
        }
    }
}

fn header(setting: &'static str, prefix: &str, secret: &Secret) -> Result<HeaderValue, Error> {
    sensitive(format!("{prefix}{}", filled(setting, secret)?)).ok_or_else(|| {
        Error::bad_setting(setting, "it holds a line break or control character, which no header can carry")
    })
}

fn sensitive(text: impl Into<Vec<u8>>) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text.into()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// A key without the line end that its file or variable may have had.
fn filled<'a>(setting: &'static str, secret: &'a Secret) -> Result<&'a str, Error> {
    Some(secret.expose().trim())
        .filter(|text| !text.is_empty())
        .ok_or_else(|| Error::bad_setting(setting, "it is empty"))
}

fn form_encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// 256 unguessable bits, as 43 URL-safe characters.
fn random_text() -> Result<String, Error> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::token("the system gave no random numbers"))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

impl KeySource {
    fn read(&self, setting: &'static str) -> Result<Secret, Error> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => std::fs::read_to_string(path).map(Secret::new).map_err(|error| {
                Error::bad_setting(setting, format!("cannot read {}: {error}", path.display()))
            }),
        }
    }
}
