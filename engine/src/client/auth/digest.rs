//! Answers to one Digest challenge (RFC 7616).

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use aws_lc_rs::digest::{SHA256, SHA512_256, digest};
use flumen_codecs::challenge::{self, Challenge};
use http::{HeaderMap, HeaderValue};
use md5::{Digest as _, Md5};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::client::Error;
use crate::{net, secret};

/// What `username*` escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A nonce, and the count of the requests that have used it.
pub(in crate::client) struct Digest {
    session: Session,
    nonce: Vec<u8>,
    count: AtomicU32,
}

/// What a challenge fixes until the next one, even when `nextnonce` replaces its nonce.
#[derive(Clone)]
struct Session {
    challenge: Challenge,
    hash: Hash,
    /// Absent for a server that predates it (RFC 2069).
    qop: Option<&'static str>,
    cnonce: String,
    /// `H(A1)`, of section 3.4.2.
    key: String,
    /// How the header starts: the scheme, and who we are.
    start: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Hash {
    Md5,
    Sha256,
    Sha512_256,
}

impl Digest {
    /// For the first Digest challenge that we can answer: servers list them by preference.
    pub fn first(offered: &[Challenge], login: &net::Login, cnonce: &str) -> Result<Option<Self>, Error> {
        let digests = offered.iter().filter(|one| one.is("Digest"));
        digests.map(|one| Self::new(one, login, cnonce)).reduce(Result::or).transpose()
    }

    fn new(challenge: &Challenge, login: &net::Login, cnonce: &str) -> Result<Self, Error> {
        let required = |name| challenge.param(name).ok_or_else(|| unanswerable(format!("it has no {name}")));
        let (realm, nonce) = (required("realm")?, required("nonce")?);
        let algorithm = challenge.param("algorithm").unwrap_or(b"MD5");
        let name = algorithm.to_ascii_lowercase();
        let hash = match name.strip_suffix(b"-sess").unwrap_or(&name) {
            b"md5" => Hash::Md5,
            b"sha-256" => Hash::Sha256,
            b"sha-512-256" => Hash::Sha512_256,
            _ => return Err(unanswerable(format!("the algorithm {} is unknown", algorithm.escape_ascii()))),
        };
        let mut key = hash.of(&[login.username.as_bytes(), realm, login.password.expose().as_bytes()]);
        if name.ends_with(b"-sess") {
            key = hash.of(&[key.as_bytes(), nonce, cnonce.as_bytes()]);
        }
        let session = Session {
            challenge: challenge.clone(),
            hash,
            qop: challenge.param("qop").map(choose_qop).transpose()?,
            cnonce: cnonce.into(),
            key,
            start: introduce(&login.username, realm, challenge, hash),
        };
        Ok(Self { session, nonce: nonce.into(), count: 0.into() })
    }

    /// Whether the server says that only the last nonce was wrong.
    pub fn is_stale(&self) -> bool {
        says(&self.session.challenge, "stale")
    }

    pub fn has_nonce_of(&self, other: &Self) -> bool {
        self.nonce == other.nonce
            && self.session.challenge.param("realm") == other.session.challenge.param("realm")
    }

    /// The same session with the `nextnonce` of a response, if that gives a new one (section 3.5).
    pub fn next(&self, headers: &HeaderMap) -> Option<Self> {
        let info = net::challenges(headers, "authentication-info");
        let nonce = info.first()?.param("nextnonce").filter(|&nonce| nonce != self.nonce)?;
        Some(Self { session: self.session.clone(), nonce: nonce.into(), count: 0.into() })
    }

    /// The `Authorization` header for `request`.
    pub fn header(&self, request: &net::Request) -> Result<HeaderValue, Error> {
        let Session { challenge, hash, qop, cnonce, key, start } = &self.session;
        // The path even through a proxy, as curl does: that is the target which the origin is sent.
        let (method, uri) = (request.method.as_str().as_bytes(), request.url.target().as_bytes());
        let message = match qop {
            Some("auth-int") => hash.of(&[method, uri, hash.of(&[&request.body]).as_bytes()]),
            _ => hash.of(&[method, uri]),
        };
        let mut header = start.clone();
        push_quoted(&mut header, ", uri=", uri);
        push_quoted(&mut header, ", nonce=", &self.nonce);
        if let Some(algorithm) = challenge.param("algorithm") {
            header.extend(b", algorithm=".iter().chain(algorithm));
        }
        let response = if let Some(qop) = qop {
            let count = format!("{:08x}", self.count.fetch_add(1, Relaxed).wrapping_add(1));
            header.extend(format!(", nc={count}, cnonce=\"{cnonce}\", qop={qop}").bytes());
            hash.of(&[key.as_bytes(), &self.nonce, format!("{count}:{cnonce}:{qop}:{message}").as_bytes()])
        } else {
            hash.of(&[key.as_bytes(), &self.nonce, message.as_bytes()])
        };
        push_quoted(&mut header, ", response=", response.as_bytes());
        if let Some(opaque) = challenge.param("opaque") {
            push_quoted(&mut header, ", opaque=", opaque);
        }
        super::sensitive(header).ok_or_else(|| unanswerable("the answer is no valid header"))
    }
}

impl Hash {
    /// The hash of `parts` joined by colons, in hexadecimal.
    fn of(self, parts: &[&[u8]]) -> String {
        let text = parts.join(&b':');
        let hex = |hash: &[u8]| hash.iter().map(|byte| format!("{byte:02x}")).collect();
        match self {
            Self::Md5 => hex(&Md5::digest(text)),
            Self::Sha256 => hex(digest(&SHA256, &text).as_ref()),
            Self::Sha512_256 => hex(digest(&SHA512_256, &text).as_ref()),
        }
    }
}

/// Many servers offer `auth-int` without supporting it, so it is used only where it is the one choice.
fn choose_qop(offered: &[u8]) -> Result<&'static str, Error> {
    let is_offered = |qop: &&str| {
        offered.split(|&byte| byte == b',').any(|one| one.trim_ascii().eq_ignore_ascii_case(qop.as_bytes()))
    };
    let qop = ["auth", "auth-int"].into_iter().find(is_offered);
    qop.ok_or_else(|| unanswerable(format!("the qop {} is unknown", offered.escape_ascii())))
}

/// The scheme, user name and realm.
fn introduce(username: &str, realm: &[u8], challenge: &Challenge, hash: Hash) -> Vec<u8> {
    let mut start = b"Digest ".to_vec();
    if says(challenge, "userhash") {
        push_quoted(&mut start, "username=", hash.of(&[username.as_bytes(), realm]).as_bytes());
        start.extend(b", userhash=true");
    } else if !username.is_ascii() && challenge.param("charset").is_some() {
        // Servers that name no charset predate this form, and take the name's bytes.
        start.extend(format!("username*=UTF-8''{}", utf8_percent_encode(username, ESCAPED)).bytes());
    } else {
        push_quoted(&mut start, "username=", username.as_bytes());
    }
    push_quoted(&mut start, ", realm=", realm);
    start
}

fn says(challenge: &Challenge, flag: &str) -> bool {
    challenge.param(flag).is_some_and(|value| value.eq_ignore_ascii_case(b"true"))
}

fn push_quoted(header: &mut Vec<u8>, lead: &str, value: &[u8]) {
    header.extend(lead.bytes().chain([b'"']));
    for &byte in value {
        header.extend(matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]));
    }
    header.push(b'"');
}

/// The `Authorization` header that answers a Digest `challenge` with this client nonce.
pub fn digest_response(
    challenge: impl AsRef<[u8]>,
    login: &net::Login,
    request: &net::Request,
    cnonce: &str,
) -> Result<HeaderValue, Error> {
    let digest = Digest::first(&challenge::parse([challenge.as_ref()]), login, cnonce)?;
    digest.ok_or_else(|| unanswerable("there is none"))?.header(request)
}

fn unanswerable(why: impl AsRef<[u8]>) -> Error {
    Error::protocol(format!(
        "cannot answer the server's Digest challenge: {}",
        secret::excerpt(why.as_ref(), 200)
    ))
}
