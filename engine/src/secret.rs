//! Secrets, and masking them in text.
//!
//! A [`Secret`] cannot be printed. Since a server may echo one, every secret is also entered in a
//! process-wide registry, and text passes through [`mask`] on its way to the user.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem;
use parking_lot::RwLock;

/// What stands in place of a secret.
pub const MASK: &str = "***";

/// Shorter secrets are masked only as whole words: `la***` would give `test` away.
const MASK_ANYWHERE: usize = 6;
/// How many secrets issued at run time stay masked once nothing holds them.
const REMEMBERED: usize = 256;
/// How many layers of escaping are seen through, as in a URL inside a URL inside JSON.
const ESCAPE_LAYERS: usize = 3;

static REGISTRY: RwLock<Registry> = RwLock::new(Registry::new());

/// Text that must not be shown. It has no `Display`, and its `Debug` prints a mask.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Secret(Arc<str>);

impl Secret {
    /// A configured secret, masked for the life of the process.
    pub fn new(text: String) -> Self {
        register(&text);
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
    REGISTRY.write().keep(text);
}

/// Replaces every known secret in `text`, also when percent-, form-, JSON-, HTML- or Base64-encoded.
///
/// A secret of one or two characters, or three digits, is left alone: it cannot be told from the text
/// around it, and the gaps would spell it out.
pub fn mask(text: &str) -> Cow<'_, str> {
    REGISTRY.read().mask(text)
}

/// Whether a header, parameter or variable of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    const PARTS: [&str; 11] = [
        "apikey",
        "accesskey",
        "authorization",
        "cookie",
        "credential",
        "passphrase",
        "passwd",
        "password",
        "secret",
        "signature",
        "token",
    ];
    const WORDS: [&str; 9] = ["appkey", "assertion", "auth", "authkey", "jwt", "key", "pass", "pwd", "sig"];
    // These mark a position or a request, and grant nothing.
    const HARMLESS: [&str; 8] =
        ["continuation", "cursor", "idempotency", "next", "page", "pagination", "partition", "sort"];

    let lower = name.to_ascii_lowercase();
    let named_secret = PARTS.iter().any(|part| lower.contains(part))
        || words(name).any(|word| WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)));
    let mut pairs = words(name).zip(words(name).skip(1));
    let harmless = pairs.any(|(first, second)| {
        HARMLESS.iter().any(|known| first.eq_ignore_ascii_case(known))
            && ["token", "key"].iter().any(|known| second.eq_ignore_ascii_case(known))
    });
    named_secret && !harmless
}

/// The words of a name in snake, kebab or camel case.
fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).flat_map(|part| {
        let humps = part.as_bytes().chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase()));
        humps.filter_map(|word| str::from_utf8(word).ok())
    })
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

struct Registry {
    kept: Vec<Entry>,
    issued: VecDeque<Entry>,
}

struct Entry {
    text: Arc<str>,
    spellings: Vec<Vec<u8>>,
}

impl Registry {
    const fn new() -> Self {
        Self { kept: Vec::new(), issued: VecDeque::new() }
    }

    fn keep(&mut self, text: &str) {
        if !self.kept.iter().any(|entry| *entry.text == *text) {
            self.kept.push(Entry::new(text));
        }
    }

    fn issue(&mut self, text: &str) -> Arc<str> {
        let known = self.issued.iter().position(|entry| *entry.text == *text);
        let entry = known.and_then(|at| self.issued.remove(at)).unwrap_or_else(|| Entry::new(text));
        let text = entry.text.clone();
        self.issued.push_back(entry);
        if self.issued.len() > REMEMBERED
            && let Some(unheld) = self.issued.iter().position(|entry| Arc::strong_count(&entry.text) == 1)
        {
            self.issued.remove(unheld);
        }
        text
    }

    fn spellings(&self) -> impl Iterator<Item = &[u8]> {
        self.kept.iter().chain(&self.issued).flat_map(|entry| &entry.spellings).map(Vec::as_slice)
    }

    fn longest(&self) -> usize {
        self.spellings().map(<[u8]>::len).max().unwrap_or(0)
    }

    fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.find(text);
        if found.is_empty() { text.into() } else { replace(text, &found, text.len()).into() }
    }

    /// Where secrets stand in `text`, ordered by start. The ranges may overlap.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if self.spellings().next().is_none() {
            return found;
        }
        let layers = std::iter::successors(Some(Layer::new(text)), Layer::unescape);
        for layer in layers.take(1 + ESCAPE_LAYERS) {
            for spelling in self.spellings() {
                for start in memmem::find_iter(&layer.bytes, spelling) {
                    let end = start + spelling.len();
                    if spelling.len() >= MASK_ANYWHERE || layer.is_word(start..end) {
                        found.push(layer.source(start)..layer.source(end));
                    }
                }
            }
        }
        found.sort_unstable_by_key(|range| range.start);
        found
    }
}

/// `text[..end]` with each run of `found` masked.
fn replace(text: &str, found: &[Range<usize>], end: usize) -> String {
    let mut out = String::with_capacity(end);
    let mut at = 0;
    for range in found.iter().take_while(|range| range.start < end) {
        if range.start >= at {
            out.push_str(&text[text.ceil_char_boundary(at)..text.ceil_char_boundary(range.start)]);
            out.push_str(MASK);
        }
        at = at.max(range.end);
    }
    out.push_str(text.get(text.ceil_char_boundary(at)..end).unwrap_or_default());
    out
}

impl Entry {
    fn new(whole: &str) -> Self {
        let text = whole.trim();
        let mut spellings = Vec::new();
        if text.len() > 3 || (text.len() == 3 && !text.bytes().all(|b| b.is_ascii_digit())) {
            spellings.push(text.into());
            spellings.push(text.replace(' ', "+").into());
            spellings.extend(Layer::new(text).unescape().map(|layer| layer.bytes.into_owned()));
            for engine in [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD] {
                spellings.push(engine.encode(text).into());
                // Inside a longer value, the encoding depends on the offset and shares its edges.
                for shift in (0..3).filter(|_| text.len() >= 8) {
                    let inner = &text.as_bytes()[shift..];
                    spellings.push(engine.encode(&inner[..inner.len() / 3 * 3]).into());
                }
            }
            spellings.retain(|spelling: &Vec<u8>| spelling.len() >= 3);
            spellings.sort_unstable();
            spellings.dedup();
        }
        Self { text: whole.into(), spellings }
    }
}

/// Text with some layers of escaping undone, and the way back to the original.
struct Layer<'a> {
    bytes: Cow<'a, [u8]>,
    /// The original offset of each byte and of the end. Empty for the original itself.
    sources: Vec<usize>,
}

impl<'a> Layer<'a> {
    fn new(text: &'a str) -> Self {
        Self { bytes: text.as_bytes().into(), sources: Vec::new() }
    }

    fn source(&self, at: usize) -> usize {
        self.sources.get(at).copied().unwrap_or(at)
    }

    fn is_word(&self, range: Range<usize>) -> bool {
        let joined =
            |at: Option<usize>| at.and_then(|at| self.bytes.get(at)).is_some_and(u8::is_ascii_alphanumeric);
        !joined(range.start.checked_sub(1)) && !joined(Some(range.end))
    }

    /// Undoes one more layer, if there is one.
    fn unescape(&self) -> Option<Self> {
        memchr::memchr3(b'%', b'\\', b'&', &self.bytes)?;
        let (mut bytes, mut sources) = (Vec::new(), Vec::new());
        let mut at = 0;
        while let rest @ [first, ..] = &self.bytes[at..] {
            let source = self.source(at);
            if let (b'%', Some(byte)) = (first, number(rest.get(1..3), 16)) {
                bytes.push(byte as u8);
                at += 3;
            } else if let Some((c, length)) = json_escape(rest).or_else(|| entity(rest)) {
                bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
                at += length;
            } else {
                bytes.push(*first);
                at += 1;
            }
            sources.resize(bytes.len(), source);
        }
        sources.push(self.source(at));
        (bytes.len() < self.bytes.len()).then(|| Self { bytes: bytes.into(), sources })
    }
}

fn number(digits: Option<&[u8]>, radix: u32) -> Option<u32> {
    digits?.iter().try_fold(0u32, |n, &d| n.checked_mul(radix)?.checked_add(char::from(d).to_digit(radix)?))
}

/// The character that a JSON escape at the start of `text` stands for, and the escape's length.
fn json_escape(text: &[u8]) -> Option<(char, usize)> {
    match text {
        [b'\\', b'n', ..] => Some(('\n', 2)),
        [b'\\', b'r', ..] => Some(('\r', 2)),
        [b'\\', b't', ..] => Some(('\t', 2)),
        [b'\\', c @ (b'"' | b'\'' | b'\\' | b'/'), ..] => Some((char::from(*c), 2)),
        [b'\\', b'u', ..] => {
            let units = [2, 8].map(|at| number(text.get(at..at + 4), 16).map(|unit| unit as u16));
            let c = char::decode_utf16(units.into_iter().map_while(|unit| unit)).next()?.ok()?;
            let length = 6 * c.len_utf16();
            Some((c, length))
        }
        _ => None,
    }
}

/// The character that an XML entity at the start of `text` stands for, and the entity's length.
fn entity(text: &[u8]) -> Option<(char, usize)> {
    let rest = text.strip_prefix(b"&")?;
    let name = &rest[..rest.iter().take(9).position(|&b| b == b';')?];
    let c = match name {
        b"amp" => '&',
        b"apos" => '\'',
        b"gt" => '>',
        b"lt" => '<',
        b"quot" => '"',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(Some(digits), 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(Some(digits), 10)?)?,
        _ => return None,
    };
    Some((c, name.len() + 2))
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn masked(secrets: &[&str], text: &str) -> String {
        let mut registry = Registry::new();
        secrets.iter().for_each(|secret| registry.keep(secret));
        registry.mask(text).into_owned()
    }

    #[test]
    fn masks_every_spelling() {
        for echo in [
            "p/w \"é&😀",
            "p%2Fw%20%22%C3%A9%26%F0%9F%98%80",
            "p%2fw+%22%c3%a9%26%f0%9f%98%80",
            "p%252Fw%2520%2522%25C3%25A9%2526%25F0%259F%2598%2580",
            r#"p\/w \"\u00e9\u0026\ud83d\ude00"#,
            "p&#x2F;w &quot;&#233;&amp;😀",
        ] {
            assert_eq!(masked(&["p/w \"é&😀"], &format!("é={echo};")), "é=***;", "{echo}");
        }
    }

    #[test]
    fn masks_base64_at_every_offset() {
        for user in ["a", "ab", "abc"] {
            let encoded = STANDARD.encode(format!("{user}:correct horse"));
            let shown = masked(&["correct horse"], &encoded);
            assert!(shown.contains(MASK) && shown.len() <= encoded.len() - 9, "{shown}");
        }
    }

    #[test]
    fn masks_overlapping_secrets_as_one() {
        assert_eq!(masked(&["abcdefgh", "efghijkl", "cdefgh"], "<abcdefghijkl>"), "<***>");
    }

    #[test]
    fn masks_short_secrets_only_as_words() {
        assert_eq!(masked(&["test"], "the latest test, x%3Dtest"), "the latest ***, x%3D***");
        assert_eq!(masked(&["", "a", "200"], "a status of 200"), "a status of 200");
    }

    #[test]
    fn forgets_only_issued_secrets_that_nothing_holds() {
        let mut registry = Registry::new();
        let _held = registry.issue("long-lived");
        for n in 0..2 * REMEMBERED {
            registry.issue(&format!("cookie-{n:04}"));
        }
        assert_eq!(registry.issued.len(), REMEMBERED);
        assert_eq!(registry.mask("long-lived cookie-0000 cookie-0500"), "*** cookie-0000 ***");
    }

    #[test]
    fn an_excerpt_never_ends_in_half_a_secret() {
        let secret = Secret::new("0f3a-excerpt-7c1d-0f3a-excerpt-7c1d-0f3a-excerpt-7c1d".into());
        assert_eq!(format!("{secret:?}"), MASK);
        let body = format!("bad\r\n\x1b key {} and more", secret.expose());
        assert_eq!(excerpt(body.as_bytes(), 11), "bad key ***…");
        assert_eq!(excerpt(body.as_bytes(), 100), "bad key *** and more");
    }

    #[test]
    fn survives_random_escapes() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces = ["%", "c3", "%A9", "\\", "u", "d83d", "\\ude00", "&", "#", ";", "é", "é😀é", "x"];
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12)).filter_map(|_| random.choice(pieces)).collect();
            assert!(!masked(&["é😀é", "%A9%A9%A9"], &text).contains("é😀é"));
        }
    }

    #[test]
    fn knows_secret_names() {
        for name in ["X-API-Key", "apikey", "accessKey", "key", "access_token", "sig", "Set-Cookie", "X-Auth"]
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in ["keyword", "author", "design", "monkey", "pageToken", "Idempotency-Key", "sort_key"] {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
