//! Digest, and Basic that waits for a 401. A challenge is learnt once for each origin.

use std::collections::HashMap;
use std::sync::Arc;

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;

use super::digest::Digest;
use super::random_text;
use crate::client::Error;
use crate::net::{self, Origin};
use crate::secret::Secret;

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
    Digest(Digest),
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
        let offered = net::challenges(headers, WWW_AUTHENTICATE);
        let wanted = if matches!(self.scheme, Scheme::Basic(_)) { "Basic" } else { "Digest" };
        if sent.is_none() && !offered.is_empty() && !offered.iter().any(|one| one.is(wanted)) {
            let schemes = net::schemes(&offered);
            return Err(Error::protocol(format!(
                "{origin} answered 401 and asks for {schemes}, not {wanted}; check `auth.type`"
            )));
        }

        let mut learnt = self.learnt.lock();
        let answer = match &self.scheme {
            Scheme::Basic(_) if sent.is_some() => return Ok(None),
            Scheme::Basic(answer) => answer.clone(),
            Scheme::Digest(login) => {
                let Some(digest) = Digest::first(&offered, login, &random_text()?)? else { return Ok(None) };
                // Not every server says `stale` of an old nonce, so a new one is tried once regardless.
                let is_new = sent.is_none_or(|sent| !sent.answers(&digest));
                if !((is_new && resends == 0) || (digest.is_stale() && resends < MAX_STALE)) {
                    return Ok(None);
                }
                // Requests that met the same nonce share its counter.
                let known = learnt.get(origin).filter(|known| known.answers(&digest)).cloned();
                known.unwrap_or_else(|| Arc::new(Answer::Digest(digest)))
            }
        };
        if learnt.len() >= MAX_ORIGINS {
            learnt.clear();
        }
        learnt.insert(origin.clone(), answer.clone());
        Ok(Some(answer))
    }

    /// Moves on to the nonce that the response to `sent` names for the next request, if it names one.
    pub fn heed(&self, origin: &Origin, sent: &Answer, headers: &HeaderMap) {
        if let Answer::Digest(digest) = sent
            && let Some(next) = digest.next(headers)
            && let Some(known) = self.learnt.lock().get_mut(origin).filter(|known| !known.answers(&next))
        {
            *known = Arc::new(Answer::Digest(next));
        }
    }
}

impl Answer {
    pub fn header(&self, request: &net::Request) -> Result<HeaderValue, Error> {
        match self {
            Self::Basic(header) => Ok(header.clone()),
            Self::Digest(digest) => digest.header(request),
        }
    }

    fn answers(&self, challenge: &Digest) -> bool {
        matches!(self, Self::Digest(digest) if digest.has_nonce_of(challenge))
    }
}
