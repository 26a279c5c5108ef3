use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::registry::REMEMBERED;
use super::*;

fn masked(secrets: &[&str], text: &str) -> String {
    let mut registry = Registry::new();
    secrets.iter().for_each(|secret| registry.keep(secret, Kind::Private));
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
    for name in ["X-API-Key", "apikey", "accessKey", "key", "access_token", "sig", "Set-Cookie", "X-Auth"] {
        assert!(is_secret_name(name), "{name}");
    }
    for name in ["keyword", "author", "design", "monkey", "pageToken", "Idempotency-Key", "sort_key"] {
        assert!(!is_secret_name(name), "{name}");
    }
}

#[test]
fn sealing_hides_credentials_from_all_who_lack_them() {
    let mut registry = Registry::new();
    for (text, kind) in [
        ("key/0f3a7c1d", Kind::Private),
        ("key/0f3a7c1d", Kind::Credential),
        ("2026-01-01", Kind::Private),
        ("session-9b2e", Kind::Captured),
        ("session-9b2e", Kind::Credential),
    ] {
        registry.keep(text, kind);
    }
    let state = r#"["?a=key%2f0f3a7c1d&b=key\/0f3a7c1d","2026-01-01","session-9b2e","<sealed:AA>"]"#;
    let sealed = seal::seal(&registry, state);
    assert!(!sealed.contains("0f3a7c1d") && sealed.contains(r#""2026-01-01","session-9b2e""#), "{sealed}");
    assert_eq!(seal::unseal(&registry, &sealed).as_deref(), Some(state));

    let mut changed = Registry::new();
    changed.keep("key/another", Kind::Credential);
    assert_eq!(seal::unseal(&changed, &sealed), None);
}

#[test]
fn a_form_is_masked_by_its_decoded_names() {
    assert_eq!(super::mask_form("api%5Bkey%5D=a&page=2&flag"), "api%5Bkey%5D=***&page=2&flag");
}
