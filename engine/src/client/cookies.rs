//! A connection's cookie jar.

use cookie_store::{Cookie, CookieStore};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;

use crate::net::Url;
use crate::secret::Secret;

/// Both are above the least that RFC 6265, section 6.1, asks for.
const MAX_COOKIES: usize = 180;
const MAX_COOKIE_BYTES: usize = 8192;
/// Shorter values are flags such as `true`, which must not be masked wherever they appear.
const SECRET_LENGTH: usize = 8;

#[derive(Default)]
pub(super) struct Jar(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    store: CookieStore,
    /// Every cookie in the store, the least recently set first.
    ages: Vec<Age>,
}

struct Age {
    /// Domain, path and name.
    key: [String; 3],
    _masked: Option<Secret>,
}

impl Jar {
    /// Adds the cookies for `url` to those that the job configured.
    pub fn add_to(&self, headers: &mut HeaderMap, url: &Url) {
        let Ok(url) = url::Url::parse(&url.expose()) else { return };
        let contents = self.0.lock();
        let mut cookies = contents.store.matches(&url);
        if cookies.is_empty() {
            return;
        }
        // Servers take the first of a name, so the most specific path leads (RFC 6265, section 5.4).
        cookies.sort_by_key(|cookie| (std::cmp::Reverse(cookie.path.len()), cookie.name()));
        let configured = headers.get_all(COOKIE).into_iter().map(|value| value.as_bytes().to_vec());
        let kept = cookies.iter().map(|cookie| format!("{}={}", cookie.name(), cookie.value()).into_bytes());
        if let Ok(mut value) =
            HeaderValue::from_bytes(&configured.chain(kept).collect::<Vec<_>>().join(&b"; "[..]))
        {
            value.set_sensitive(true);
            headers.insert(COOKIE, value);
        }
    }

    /// Keeps the cookies that a response from `url` sets. As in a browser, a malformed one is ignored.
    pub fn store(&self, headers: &HeaderMap, url: &Url) {
        if !headers.contains_key(SET_COOKIE) {
            return;
        }
        let Ok(url) = url::Url::parse(&url.expose()) else { return };
        let Contents { store, ages } = &mut *self.0.lock();
        let lines = headers.get_all(SET_COOKIE).into_iter().filter(|line| line.len() <= MAX_COOKIE_BYTES);
        for cookie in lines.filter_map(|line| Cookie::parse(str::from_utf8(line.as_bytes()).ok()?, &url).ok())
        {
            let key = [String::from(&cookie.domain), String::from(&cookie.path), cookie.name().into()];
            let value = cookie.value().trim_matches('"');
            let masked = (value.len() >= SECRET_LENGTH).then(|| Secret::issued(value));
            if store.insert(cookie.into_owned(), &url).is_ok() {
                ages.retain(|age| age.key != key);
                ages.push(Age { key, _masked: masked });
            }
            if ages.len() > MAX_COOKIES {
                let [domain, path, name] = ages.remove(0).key;
                store.remove(&domain, &path, &name);
            }
        }
    }
}
