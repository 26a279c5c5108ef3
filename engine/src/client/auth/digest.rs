//! Answers to one Digest challenge (RFC 7616).

use http::{HeaderMap, HeaderValue};
use http_auth::digest::{Algorithm, Qop};
use http_auth::{ChallengeParser, ChallengeRef, DigestClient, ParamValue, PasswordParams};
use md5::{Digest as _, Md5};
use parking_lot::Mutex;
use sha2::{Sha256, Sha512_256};

use super::jwt::random_text;
use crate::client::Error;
use crate::{net, secret};

/// A nonce, and the count of the requests that have used it.
pub(in crate::client) struct Digest {
    login: net::Login,
    /// The challenge's parameters, still escaped.
    params: Vec<(String, String)>,
    /// One serves all these requests: for a `-sess` algorithm, the server may keep the key that the first gave.
    cnonce: String,
    client: Mutex<DigestClient>,
}

impl Digest {
    /// For the first Digest challenge that we can answer: servers list them by preference.
    pub fn first(offered: &[ChallengeRef<'_>], login: &net::Login) -> Result<Option<Self>, Error> {
        let digests = offered.iter().filter(|one| one.scheme.eq_ignore_ascii_case("Digest"));
        let param = |(name, value): &(&str, ParamValue<'_>)| {
            let (name, value) = (name.to_ascii_lowercase(), value.as_escaped());
            // The library knows each algorithm in one letter case only.
            let value = match name.as_str() {
                "algorithm" => value.to_ascii_uppercase().replace("-SESS", "-sess"),
                _ => value.into(),
            };
            (name, value)
        };
        digests
            .map(|one| Self::new(login, one.params.iter().map(param).collect()))
            .reduce(Result::or)
            .transpose()
    }

    fn new(login: &net::Login, params: Vec<(String, String)>) -> Result<Self, Error> {
        let mut challenge = ChallengeRef::new("Digest");
        for (name, value) in &params {
            challenge.params.push((name, ParamValue::try_from_escaped(value).map_err(unanswerable)?));
        }
        let client = DigestClient::try_from(&challenge).map_err(unanswerable)?.into();
        Ok(Self { login: login.clone(), params, cnonce: random_text()?, client })
    }

    fn param(&self, wanted: &str) -> Option<&str> {
        self.params.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    /// Whether the server says that only the last nonce was wrong.
    pub fn is_stale(&self) -> bool {
        self.client.lock().stale()
    }

    pub fn has_nonce_of(&self, other: &Self) -> bool {
        ["nonce", "realm"].into_iter().all(|name| self.param(name) == other.param(name))
    }

    /// The same challenge with the `nextnonce` of a response, if that gives a new one (section 3.5).
    pub fn next(&self, headers: &HeaderMap) -> Option<Self> {
        let nonce = headers.get_all("authentication-info").into_iter().find_map(|info| {
            let info = format!("Digest {}", info.to_str().ok()?);
            let params = ChallengeParser::new(&info).next()?.ok()?.params;
            let (_, nonce) = params.iter().find(|(name, _)| name.eq_ignore_ascii_case("nextnonce"))?;
            Some(nonce.as_escaped().to_owned()).filter(|nonce| self.param("nonce") != Some(nonce))
        })?;
        let others = self.params.iter().filter(|(name, _)| name != "nonce").cloned();
        Self::new(&self.login, others.chain([("nonce".into(), nonce)]).collect()).ok()
    }

    /// The `Authorization` header for `request`.
    pub fn header(&self, request: &net::Request) -> Result<HeaderValue, Error> {
        let mut client = self.client.lock();
        // Many servers offer `auth-int` without supporting it, so it is used only where it is the one choice.
        // It takes the hash of the body (section 3.4.3), which the library does not work out.
        let body_hash = (!(client.qop() & Qop::Auth)).then(|| match client.algorithm() {
            Algorithm::Md5 => format!("{:x}", Md5::digest(&request.body)),
            Algorithm::Sha256 => format!("{:x}", Sha256::digest(&request.body)),
            _ => format!("{:x}", Sha512_256::digest(&request.body)),
        });
        let params = PasswordParams {
            username: &self.login.username,
            password: self.login.password.expose(),
            uri: request.url.target(),
            method: request.method.as_str(),
            body: body_hash.as_deref().map(str::as_bytes),
        };
        let header = client.respond_with_testing_cnonce(&params, &self.cnonce).map_err(unanswerable)?;
        super::sensitive(header).ok_or_else(|| unanswerable("the answer is no valid header"))
    }
}

/// The `Authorization` header that answers a Digest `challenge` with this client nonce.
pub fn digest_response(
    challenge: &str,
    login: &net::Login,
    request: &net::Request,
    cnonce: &str,
) -> Result<HeaderValue, Error> {
    let offered: Vec<_> = ChallengeParser::new(challenge).map_while(Result::ok).collect();
    let digest = Digest::first(&offered, login)?.ok_or_else(|| unanswerable("there is none"))?;
    Digest { cnonce: cnonce.into(), ..digest }.header(request)
}

fn unanswerable(why: impl AsRef<[u8]>) -> Error {
    Error::protocol(format!(
        "cannot answer the server's Digest challenge: {}",
        secret::excerpt(why.as_ref(), 200)
    ))
}
