//! Digest, and Basic that waits for a 401. A challenge is learnt once for each origin.

use std::collections::HashMap;
use std::sync::Arc;

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue};
use http_auth::digest::Qop;
use http_auth::{ChallengeParser, ChallengeRef, DigestClient, PasswordParams};
use parking_lot::Mutex;

use crate::client::Error;
use crate::net::{self, Origin};
use crate::secret::{self, Secret};

/// With `trust = ["*"]`, rows can name any number of origins.
const MAX_ORIGINS: usize = 1024;
/// How often one request follows a server that calls each nonce stale.
const MAX_STALE: u32 = 3;

pub(in crate::client) struct Challenges {
    scheme: Scheme,
    learnt: Mutex<HashMap<Origin, Arc<Answer>>>,
}

enum Scheme {
    Basic(Arc<Answer>),
    Digest(net::Login),
}

/// Makes the `Authorization` header for a challenge.
pub(in crate::client) enum Answer {
    Basic(HeaderValue),
    Digest(net::Login, Mutex<DigestClient>),
}

impl Challenges {
    pub fn basic(header: HeaderValue) -> Self {
        Self { scheme: Scheme::Basic(Arc::new(Answer::Basic(header))), learnt: Mutex::default() }
    }

    pub fn digest(username: &str, password: &Secret) -> Self {
        let login = net::Login { username: username.into(), password: password.clone() };
        Self { scheme: Scheme::Digest(login), learnt: Mutex::default() }
    }

    pub fn learnt(&self, origin: &Origin) -> Option<Arc<Answer>> {
        self.learnt.lock().get(origin).cloned()
    }

    /// The answer, where it does not depend on the challenge.
    pub fn preview(&self) -> Option<Arc<Answer>> {
        if let Scheme::Basic(answer) = &self.scheme { Some(answer.clone()) } else { None }
    }

    /// The answer to a 401, or `None` if that refuses the password itself.
    pub fn learn(
        &self,
        origin: &Origin,
        sent: Option<&Answer>,
        headers: &HeaderMap,
        resends: u32,
    ) -> Result<Option<Arc<Answer>>, Error> {
        let values = headers.get_all(WWW_AUTHENTICATE).into_iter().filter_map(|value| value.to_str().ok());
        let offered: Vec<_> =
            values.flat_map(|value| ChallengeParser::new(value).map_while(Result::ok)).collect();
        let wanted = if matches!(self.scheme, Scheme::Basic(_)) { "Basic" } else { "Digest" };
        if sent.is_none()
            && !offered.is_empty()
            && !offered.iter().any(|one| one.scheme.eq_ignore_ascii_case(wanted))
        {
            let schemes = offered.iter().map(|one| one.scheme).collect::<Vec<_>>().join(" or ");
            let schemes = secret::excerpt(schemes.as_bytes(), 80);
            return Err(Error::protocol(format!(
                "{origin} answered 401 and asks for {schemes}, not {wanted}; check `auth.type`"
            )));
        }

        let mut learnt = self.learnt.lock();
        let answer = match &self.scheme {
            Scheme::Basic(_) if sent.is_some() => return Ok(None),
            Scheme::Basic(answer) => answer.clone(),
            Scheme::Digest(login) => {
                let Some(digest) = first_digest(&offered)? else { return Ok(None) };
                // Not every server says `stale` of an old nonce, so a new one is tried once regardless.
                let is_new = sent.is_none_or(|sent| !sent.answers(&digest));
                if !((is_new && resends == 0) || (digest.stale() && resends < MAX_STALE)) {
                    return Ok(None);
                }
                // Requests that met the same nonce share its counter.
                let known = learnt.get(origin).filter(|known| known.answers(&digest)).cloned();
                known.unwrap_or_else(|| Arc::new(Answer::Digest(login.clone(), Mutex::new(digest))))
            }
        };
        if learnt.len() >= MAX_ORIGINS {
            learnt.clear();
        }
        learnt.insert(origin.clone(), answer.clone());
        Ok(Some(answer))
    }
}

impl Answer {
    pub fn header(&self, request: &net::Request) -> Result<HeaderValue, Error> {
        match self {
            Self::Basic(header) => Ok(header.clone()),
            Self::Digest(login, digest) => {
                respond(&mut digest.lock(), login, request, &super::jwt::random_text()?)
            }
        }
    }

    fn answers(&self, challenge: &DigestClient) -> bool {
        let Self::Digest(_, digest) = self else { return false };
        let digest = digest.lock();
        digest.nonce() == challenge.nonce() && digest.realm() == challenge.realm()
    }
}

/// The `Authorization` header that answers a Digest `challenge` (RFC 7616) with this client nonce.
pub fn digest_response(
    challenge: &str,
    login: &net::Login,
    request: &net::Request,
    cnonce: &str,
) -> Result<HeaderValue, Error> {
    let offered: Vec<_> = ChallengeParser::new(challenge).map_while(Result::ok).collect();
    let mut digest = first_digest(&offered)?.ok_or_else(|| unanswerable("there is none"))?;
    respond(&mut digest, login, request, cnonce)
}

/// The first Digest challenge that we can answer: servers list them by preference.
fn first_digest(offered: &[ChallengeRef<'_>]) -> Result<Option<DigestClient>, Error> {
    let digests = offered.iter().filter(|one| one.scheme.eq_ignore_ascii_case("Digest"));
    digests.map(DigestClient::try_from).reduce(Result::or).transpose().map_err(|why| unanswerable(&why))
}

fn respond(
    digest: &mut DigestClient,
    login: &net::Login,
    request: &net::Request,
    cnonce: &str,
) -> Result<HeaderValue, Error> {
    let params = PasswordParams {
        username: &login.username,
        password: login.password.expose(),
        uri: request.url.target(),
        method: request.method.as_str(),
        // Many servers offer `auth-int` without supporting it, so it is used only where it is the one choice.
        body: (!(digest.qop() & Qop::Auth)).then_some(&request.body[..]),
    };
    let header = digest.respond_with_testing_cnonce(&params, cnonce).map_err(|why| unanswerable(&why))?;
    super::sensitive(header).ok_or_else(|| unanswerable("the answer is no valid header"))
}

fn unanswerable(why: &str) -> Error {
    Error::protocol(format!(
        "cannot answer the server's Digest challenge: {}",
        secret::excerpt(why.as_bytes(), 200)
    ))
}
