use super::*;

#[test]
fn links_resolve_as_in_rfc_3986() {
    let base = Url::parse("http://a/b/c/d;p?q").unwrap();
    for (link, expected) in [
        ("g", "http://a/b/c/g"),
        ("./g", "http://a/b/c/g"),
        ("g/", "http://a/b/c/g/"),
        ("/g", "http://a/g"),
        ("//g", "http://g/"),
        ("?y", "http://a/b/c/d;p?y"),
        ("g?y#s", "http://a/b/c/g?y"),
        ("#s", "http://a/b/c/d;p?q"),
        (";x", "http://a/b/c/;x"),
        ("", "http://a/b/c/d;p?q"),
        (".", "http://a/b/c/"),
        ("..", "http://a/b/"),
        ("../g", "http://a/b/g"),
        ("../..", "http://a/"),
        ("../../../../g", "http://a/g"),
        ("/./g", "http://a/g"),
        ("g.", "http://a/b/c/g."),
        ("..g", "http://a/b/c/..g"),
        ("./g/.", "http://a/b/c/g/"),
        ("g;x=1/../y", "http://a/b/c/y"),
        ("g?y/../x", "http://a/b/c/g?y/../x"),
        ("HTTPS://user:pass@B:443?x", "https://b/?x"),
    ] {
        assert_eq!(base.join(link).unwrap().expose(), expected, "{link}");
    }
}

#[test]
fn the_spelling_is_kept_unless_it_cannot_be_sent() {
    let kept = "https://a/x%2fy/%2E%2E//{z}|?$filter=a'b'+[c]&sig=%7e%3D&%";
    assert_eq!(Url::parse(kept).unwrap().expose(), kept);
    assert_eq!(Url::parse(" http://a/b c\r\nx?é=\"<\" ").unwrap().target(), "/b%20c%0D%0Ax?%C3%A9=%22%3C%22");
}

#[test]
fn origins_are_normalised() {
    let origin = |text| Origin::parse(text).unwrap();
    assert_eq!(origin("HTTP://Example.COM:80/x"), origin("http://example.com"));
    assert_ne!(origin("http://a:443"), origin("https://a"));
    assert_ne!(origin("http://a:81"), origin("http://a"));
    assert_eq!(origin("https://bücher.example").host(), "xn--bcher-kva.example");
    assert_eq!(origin("http://[0:0::1]:8080").to_string(), "http://[::1]:8080");
    assert_eq!(origin("http://[::1]").port(), 80);
}

#[test]
fn bad_urls_are_refused() {
    for (text, error) in [
        ("example.com/x", UrlError::Relative),
        ("localhost:8080/x", UrlError::Relative),
        ("ftp://a/", UrlError::Scheme),
        ("http:///x", UrlError::Host),
        ("http://a b/", UrlError::Host),
        ("http://a\\.b/", UrlError::Host),
        ("http://a:65536/", UrlError::Port),
        ("http://a:+80/", UrlError::Port),
        ("http://me:pw@a/", UrlError::Login),
        (&format!("http://a/{}", "x".repeat(70_000)), UrlError::TooLong),
    ] {
        assert_eq!(Url::parse(text), Err(error), "{text:.40}");
    }
}

#[test]
fn a_login_is_decoded_and_taken_out() {
    let (url, login) = Url::parse_with_login("http://a%40b:url-p%3Ass@word@host/").unwrap();
    let login = login.unwrap();
    assert_eq!((&*login.username, login.password.expose()), ("a@b", "url-p:ss@word"));
    assert_eq!(url.expose(), "http://host/");
}

#[test]
fn display_masks_secret_parameters() {
    let url = Url::parse("http://a/x?page=2&api%5Fkey=abc&flag").unwrap();
    assert_eq!(format!("{url:?}"), "http://a/x?page=2&api%5Fkey=***&flag");
}
