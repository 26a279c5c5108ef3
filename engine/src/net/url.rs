//! URLs as they are sent.
//!
//! A signed or opaque link only works in the server's own spelling, so nothing is decoded or re-encoded here.
//! Only the bytes that no request line can carry are escaped.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use http::Uri;
use http::uri::{Authority, PathAndQuery};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::Login;
use super::origin::{Origin, default_port};
use crate::secret::{self, Secret};

const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// An `http` or `https` URL, without user name, password or fragment. Cheap to clone.
///
/// `Display` and `Debug` mask the query values that are named like secrets; [`expose`](Self::expose) does not.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Url {
    origin: Origin,
    target: PathAndQuery,
}

/// Why a text is no [`Url`]. The text itself is left out, since it may hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    /// There is no scheme.
    #[error("the URL does not start with http:// or https://")]
    Relative,
    /// The scheme is another one.
    #[error("the URL's scheme is neither http nor https")]
    Scheme,
    /// The scheme is none that a proxy can have.
    #[error("the proxy's scheme is not http, https, socks5 or socks5h")]
    ProxyScheme,
    /// The host is missing or malformed.
    #[error("the URL has no valid host")]
    Host,
    /// The port is malformed.
    #[error("the URL's port is not a number from 1 to 65535")]
    Port,
    /// A user name or password stands before the host.
    #[error(
        "the URL holds a user name or password; give them as `auth = {{ type = \"basic\", .. }}` instead"
    )]
    Login,
    /// The path and query exceed what a request can carry.
    #[error("the URL is longer than 65,534 bytes; send the values in a body instead")]
    TooLong,
}

impl Url {
    /// Parses an absolute URL.
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        match Self::parse_with_login(text)? {
            (url, None) => Ok(url),
            (_, Some(_)) => Err(UrlError::Login),
        }
    }

    /// Parses an absolute URL that may have `user:password@` before its host.
    pub fn parse_with_login(text: &str) -> Result<(Self, Option<Login>), UrlError> {
        let reference = Reference::split(text);
        let (Some(scheme), Some(authority)) = (reference.scheme, reference.authority) else {
            return Err(UrlError::Relative);
        };
        let https = is_https(scheme)?;
        let origin = Origin::from_authority(https, authority, default_port(https))?;
        Ok((
            Self::assemble(origin, reference.path, reference.query)?,
            reference.userinfo.map(Login::from_userinfo),
        ))
    }

    /// From an origin and a path with its query, which is not copied unless something in it needs escaping.
    pub fn from_parts(origin: Origin, target: Bytes) -> Result<Self, UrlError> {
        let sendable = |byte: u8| byte.is_ascii_graphic() & !matches!(byte, b'"' | b'<' | b'>' | b'`');
        let slash = if target.starts_with(b"/") { "" } else { "/" };
        let target = if target.iter().fold(slash.is_empty(), |all, &byte| all & sendable(byte)) {
            target
        } else {
            format!("{slash}{}", percent_encode(&target, UNSENDABLE)).into()
        };
        Ok(Self { origin, target: PathAndQuery::from_maybe_shared(target).map_err(|_| UrlError::TooLong)? })
    }

    /// Resolves a link against this URL, by RFC 3986. A user name or password in the link is dropped.
    pub fn join(&self, link: &str) -> Result<Self, UrlError> {
        let Reference { scheme, authority, path, query, .. } = Reference::split(link);
        let https = scheme.map_or(Ok(self.origin.is_https()), is_https)?;
        let origin = self.origin.clone();
        match authority {
            Some(authority) if https == origin.is_https() && authority == origin.authority() => {
                Self::assemble(origin, path, query)
            }
            Some(authority) => {
                Self::assemble(Origin::from_authority(https, authority, default_port(https))?, path, query)
            }
            None if scheme.is_some() => Err(UrlError::Host),
            None if path.is_empty() => self.with_query(query.or(self.query())),
            None if path.starts_with('/') => Self::assemble(origin, path, query),
            None => {
                let directory = self.path().rsplit_once('/').map_or("", |(directory, _)| directory);
                Self::assemble(origin, &format!("{directory}/{path}"), query)
            }
        }
    }

    /// This URL with another query, which is already encoded, or with none.
    pub fn with_query(&self, query: Option<&str>) -> Result<Self, UrlError> {
        Self::from_parts(self.origin.clone(), target_of(self.path(), query))
    }

    fn assemble(origin: Origin, path: &str, query: Option<&str>) -> Result<Self, UrlError> {
        Self::from_parts(origin, target_of(&remove_dot_segments(path), query))
    }

    /// The scheme, host and port.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The path, which starts with a slash.
    pub fn path(&self) -> &str {
        self.target.path()
    }

    /// The query, without its question mark.
    pub fn query(&self) -> Option<&str> {
        self.target.query()
    }

    /// The path and query, as in a request line. Nothing is masked.
    pub fn target(&self) -> &str {
        self.target.as_str()
    }

    /// Has the query values that are named like secrets masked wherever they are echoed. A URL from a row or a
    /// link brings secrets that no setting names.
    pub(crate) fn hide_secrets(&self) -> Vec<Secret> {
        let pairs = form_urlencoded::parse(self.query().unwrap_or_default().as_bytes());
        pairs
            .filter(|(name, _)| secret::is_secret_name(name))
            .map(|(_, value)| Secret::issued(&value))
            .collect()
    }

    /// The whole URL. Nothing is masked.
    pub fn expose(&self) -> String {
        format!("{}{}", self.origin, self.target())
    }

    pub(super) fn origin_form(&self) -> Uri {
        self.target.clone().into()
    }

    /// With the scheme and host, or with `authority` in the host's place.
    pub(super) fn absolute_form(&self, authority: Option<Authority>) -> Uri {
        self.origin.uri(authority, self.target.clone())
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, self.path())?;
        self.query().map_or(Ok(()), |query| write!(f, "?{}", secret::mask_form(query)))
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The components of a URI reference (RFC 3986, appendix B), less the fragment.
struct Reference<'a> {
    scheme: Option<&'a str>,
    userinfo: Option<&'a str>,
    authority: Option<&'a str>,
    path: &'a str,
    query: Option<&'a str>,
}

impl<'a> Reference<'a> {
    fn split(text: &'a str) -> Self {
        let (rest, _) = cut(text.trim_ascii(), '#');
        let (rest, query) = cut(rest, '?');
        let (scheme, rest) = match rest.split_once(':') {
            Some((scheme, rest)) if is_scheme(scheme) => (Some(scheme), rest),
            _ => (None, rest),
        };
        let Some(rest) = rest.strip_prefix("//") else {
            return Self { scheme, userinfo: None, authority: None, path: rest, query };
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (userinfo, host) = authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        Self { scheme, userinfo, authority: Some(host), path, query }
    }
}

pub(super) fn cut(text: &str, at: char) -> (&str, Option<&str>) {
    text.split_once(at).map_or((text, None), |(before, after)| (before, Some(after)))
}

pub(super) fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn is_https(scheme: &str) -> Result<bool, UrlError> {
    let https = scheme.eq_ignore_ascii_case("https");
    if https || scheme.eq_ignore_ascii_case("http") { Ok(https) } else { Err(UrlError::Scheme) }
}

fn target_of(path: &str, query: Option<&str>) -> Bytes {
    query.map_or_else(|| path.to_owned(), |query| [path, "?", query].concat()).into()
}

/// RFC 3986, section 5.2.4, for a path that is empty or starts with a slash.
fn remove_dot_segments(path: &str) -> Cow<'_, str> {
    if !path.contains("/.") {
        return path.into();
    }
    let mut kept = String::with_capacity(path.len());
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => kept.truncate(kept.rfind('/').unwrap_or(0)),
            _ => kept.extend(["/", segment]),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push('/');
    }
    kept.into()
}
