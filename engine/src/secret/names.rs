//! Tells secrets by the names that they go under.

use percent_encoding::percent_decode_str;

use super::MASK;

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
    const WORDS: [&str; 10] =
        ["appkey", "assertion", "auth", "authkey", "jwt", "key", "pass", "pwd", "session", "sig"];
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

/// Whether a secret name surely names a credential. A `PROJECT_KEY` or a `session` is masked to be safe, but may as well
/// choose which rows a job reads.
pub fn is_credential_name(name: &str) -> bool {
    const KINDS: [&str; 6] = ["api", "access", "app", "license", "private", "subscription"];
    let is_doubtful = |word: &str| ["key", "session"].iter().any(|name| word.eq_ignore_ascii_case(name));
    let is_kind = |word: &str| KINDS.iter().any(|kind| word.eq_ignore_ascii_case(kind));
    is_secret_name(name)
        && words(name).any(|word| is_kind(word) || !is_doubtful(word) && is_secret_name(word))
}

/// An encoded query or form, with a mask for each value that is named like a secret.
pub fn mask_form(form: &str) -> String {
    let pairs = form.split('&').map(|pair| match pair.split_once('=') {
        Some((name, _)) if is_secret_name(&percent_decode_str(name).decode_utf8_lossy()) => {
            format!("{name}={MASK}")
        }
        _ => pair.into(),
    });
    pairs.collect::<Vec<_>>().join("&")
}

/// The words of a name in snake, kebab or camel case.
fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).flat_map(|part| {
        let humps = part.as_bytes().chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase()));
        humps.filter_map(|word| str::from_utf8(word).ok())
    })
}
