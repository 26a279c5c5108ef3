//! Secrets, and masking them in text.
//!
//! A [`Secret`] cannot be printed. Since a server may echo one, every secret is also entered in a
//! process-wide registry, and text passes through [`mask`] on its way to the user.

mod escapes;
mod names;
mod recognise;
mod registry;
mod seal;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;

pub use self::names::{is_credential_name, is_secret_name, mask_form};
pub(crate) use self::recognise::{find, is_secret, is_secret_member, pattern, register_found};
use self::registry::{Kind, Registry, replace};

/// What stands in place of a secret.
pub const MASK: &str = "***";

static REGISTRY: RwLock<Registry> = RwLock::new(Registry::new());

/// Text that must not be shown. It has no `Display`, and its `Debug` prints a mask.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Secret(Arc<str>);

impl Secret {
    /// A configured credential: masked for the life of the process, and kept out of files by [`seal`].
    pub fn new(text: String) -> Self {
        REGISTRY.write().keep(&text, Kind::Credential);
        Self(text.into())
    }

    /// A secret obtained at run time, such as a token or a cookie. It is masked while a clone
    /// lives, and afterwards until a few hundred newer ones have displaced it.
    pub fn issued(text: &str) -> Self {
        Self(REGISTRY.write().issue(text))
    }

    /// The text itself, to be sent and never shown.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Masks `text` for the life of the process. For values that vary by row, use [`Secret::issued`].
pub fn register(text: &str) {
    REGISTRY.write().keep(text, Kind::Private);
}

/// Masks a captured value for the life of the process. It is never sealed, even once it feeds a [`Secret`]:
/// the next run knows it only from the state.
pub fn register_captured(text: &str) {
    REGISTRY.write().keep(text, Kind::Captured);
}

/// Stops masking every secret so far. Only for fuzzing, where one process loads millions of jobs.
#[doc(hidden)]
pub fn forget_all() {
    *REGISTRY.write() = Registry::new();
}

/// Encrypts each configured credential in `text`, however it is spelt, with that credential as the key.
/// So a state file can keep a link in which a server echoed one.
pub fn seal(text: &str) -> Cow<'_, str> {
    seal::seal(&REGISTRY.read(), text)
}

/// Undoes [`seal`]. `None` if it takes a credential that is no longer configured.
pub fn unseal(text: &str) -> Option<Cow<'_, str>> {
    seal::unseal(&REGISTRY.read(), text)
}

/// Replaces every known secret in `text`, also when percent-, form-, JSON-, HTML- or Base64-encoded.
///
/// A secret of one or two characters, or three digits, is left alone: it cannot be told from the text
/// around it, and the gaps would spell it out.
pub fn mask(text: &str) -> Cow<'_, str> {
    REGISTRY.read().mask(text)
}

/// Whether `text` holds a credential in any spelling. What was only [`register`]ed does not count.
pub fn holds_credential(text: &str) -> bool {
    REGISTRY.read().holds_credential(text)
}

/// The start of `bytes` as one masked line of at most `max_chars`, without control characters.
pub fn excerpt(bytes: &[u8], max_chars: usize) -> String {
    let (text, cut) = masked_start(bytes, max_chars.saturating_mul(4));
    let line = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = line.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None if cut => format!("{line}…"),
        None => line,
    }
}

/// Masks, then keeps `max_chars`, so that the cut never leaves half a secret. Also says if it cut.
pub(crate) fn masked_start(bytes: &[u8], max_chars: usize) -> (String, bool) {
    let registry = REGISTRY.read();
    // Room for the longest secret to end past the cut, with every byte escaped.
    let reach = max_chars.saturating_mul(4).saturating_add(registry.longest().saturating_mul(6));
    let text = String::from_utf8_lossy(bytes.get(..reach).unwrap_or(bytes));
    let end = text.char_indices().nth(max_chars).map_or(text.len(), |(end, _)| end);
    let found = registry.find(&text);
    let cut = bytes.len() > reach || found.iter().fold(end, past) < text.len();
    (replace(&text, &found, end), cut)
}

/// Moves `end` past `found` if it falls inside it.
fn past(end: usize, found: &Range<usize>) -> usize {
    if found.start < end { end.max(found.end) } else { end }
}
