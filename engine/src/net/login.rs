//! User names and passwords, and the challenges that ask for them. Origins and proxies use the same.

use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_codecs::challenge::{self, Challenge};
use http::header::AsHeaderName;
use http::{HeaderMap, HeaderValue};

use super::url::{cut, decode};
use crate::secret::{self, Secret};

/// A user name and password.
#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    /// The user name.
    pub username: String,
    /// The password, which may be empty.
    pub password: Secret,
}

impl Login {
    /// From what stands before the `@` of a URL.
    pub(super) fn from_userinfo(userinfo: &str) -> Self {
        let (username, password) = cut(userinfo, ':');
        let password = Secret::new(decode(password.unwrap_or_default()).into_owned());
        Self { username: decode(username).into_owned(), password }
    }
}

/// The header of the Basic scheme (RFC 7617), which is masked from now on.
pub(crate) fn basic(username: &str, password: &str) -> HeaderValue {
    let token = Secret::new(BASE64_STANDARD.encode(format!("{username}:{password}")));
    let mut value = HeaderValue::try_from(format!("Basic {}", token.expose())).expect("Base64 fits a header");
    value.set_sensitive(true);
    value
}

/// The challenges in the headers of this name.
pub(crate) fn challenges(headers: &HeaderMap, name: impl AsHeaderName) -> Vec<Challenge> {
    challenge::parse(headers.get_all(name).iter().map(HeaderValue::as_bytes))
}

/// Their schemes, for a message.
pub(crate) fn schemes(offered: &[Challenge]) -> String {
    let schemes: Vec<_> = offered.iter().map(|one| &*one.scheme).collect();
    secret::excerpt(schemes.join(" or ").as_bytes(), 80)
}
