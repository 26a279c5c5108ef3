use super::*;
use crate::net::proxy::Proxies;

const LOGIN: &str = "proxy-authorization: Basic bWU6cHJveHktcHc=";
const CHALLENGE: &str = "HTTP/1.1 407 No\r\nproxy-authenticate: Basic realm=x\r\ncontent-length: 0\r\n\r\n";

fn through(url: &str) -> Network {
    let proxy = ProxySettings { url: Some(ProxyUrl::parse(url).unwrap()), ..ProxySettings::default() };
    Network::new(Settings { proxy, ..Settings::default() })
}

/// The proxy that these settings and variables choose for `url`, or the error.
fn chosen(settings: &ProxySettings, variables: &[(&str, &str)], url: &str) -> String {
    let environment = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, v)| v.to_string());
    match Proxies::new(settings, environment).choose(&Origin::parse(url).unwrap()) {
        Ok(proxy) => proxy.map_or("direct".into(), |proxy| proxy.url.to_string()),
        Err(error) => error.to_string(),
    }
}

#[test]
fn the_environment_chooses_unless_the_settings_do() {
    let variables = [
        ("HTTPS_PROXY", "upper:1"),
        ("https_proxy", "lower:2"),
        ("HTTP_PROXY", ""),
        ("ALL_PROXY", "socks5h://s"),
    ];
    let default = ProxySettings::default();
    assert_eq!(chosen(&default, &variables, "https://a"), "http://lower:2");
    assert_eq!(chosen(&default, &variables, "http://a"), "socks5://s:1080");
    assert_eq!(chosen(&default, &[], "http://a"), "direct");
    assert_eq!(chosen(&ProxySettings { direct: true, ..default.clone() }, &variables, "http://a"), "direct");
    let named = ProxySettings { url: ProxyUrl::parse("https://p").ok(), ..default };
    assert_eq!(chosen(&named, &[("NO_PROXY", "*"), ("HTTP_PROXY", "other")], "http://a"), "https://p:443");
}

#[test]
fn a_password_needs_no_escapes() {
    for password in ["12/pw-a", "pw#b?c", "pw@d:e"] {
        let url = ProxyUrl::parse(&format!("http://me:{password}@proxy.test:3128/")).unwrap();
        assert_eq!(url.to_string(), "http://proxy.test:3128");
        assert_eq!(url.login.unwrap().password.expose(), password);
    }
}

#[test]
fn a_bad_variable_fails_the_requests_that_need_it_and_is_not_shown() {
    let variables = [("HTTPS_PROXY", "ftp://me:hidden@p")];
    let error = chosen(&ProxySettings::default(), &variables, "https://a");
    assert!(error.starts_with("cannot use HTTPS_PROXY") && !error.contains("hidden"), "{error}");
    assert_eq!(chosen(&ProxySettings::default(), &variables, "http://a"), "direct");
}

#[test]
fn bypass_and_no_proxy_add_up() {
    let settings =
        ProxySettings { bypass: vec!["*.corp.test".into(), "[::1]".into()], ..ProxySettings::default() };
    let variables = [("ALL_PROXY", "p"), ("no_proxy", "a.test, 192.0.2.0/24,b.test:8080")];
    for (hosts, expected) in [
        (["x.corp.test", "[::1]", "a.test", "x.a.test", "192.0.2.7", "b.test:8080"], "direct"),
        (["xcorp.test", "[::2]", "xa.test", "a.test.x", "192.0.3.7", "b.test"], "http://p:80"),
    ] {
        for host in hosts {
            assert_eq!(chosen(&settings, &variables, &format!("http://{host}")), expected, "{host}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn http_goes_in_absolute_form_and_a_challenge_is_answered_once() {
    let mut net = through("me:proxy-pw@proxy.test:3128");
    let fetch = net.fetch(get("/x?y"));
    let mut proxy = net.accept().await;
    assert_eq!(proxy.address, "proxy.test:3128");
    for answer in [CHALLENGE, OK] {
        assert_eq!(
            proxy.head().await,
            format!("GET http://api.test/x?y HTTP/1.1\r\n{LOGIN}\r\nhost: api.test\r\n\r\n")
        );
        proxy.say(answer).await;
    }
    assert_eq!(fetch.text().await, "ok");

    let fetch = net.fetch(get("/"));
    for _ in 0..2 {
        proxy.head().await;
        proxy.say(CHALLENGE).await;
    }
    let error = fetch.error().await;
    assert_says(&error, "refused the login (407); check `proxy.username`");
    assert!(error.is_permanent());
}

#[tokio::test(start_paused = true)]
async fn connect_carries_the_proxy_login_alone_and_reports_the_answer() {
    let ntlm = "HTTP/1.1 407 No\r\nproxy-authenticate: NTLM\r\n\r\n";
    for (answers, words, permanent) in [
        (&[CHALLENGE, CHALLENGE][..], "refused the login", true),
        (&[ntlm, ntlm], "`NTLM`, and only Basic", true),
        (&["HTTP/1.1 403 Forbidden\r\n\r\n"], "answered 403", true),
        (&[CHALLENGE, "HTTP/1.1 502 Bad Gateway\r\n\r\n"], "answered 502", false),
    ] {
        let mut net = through("me:proxy-pw@proxy.test");
        let mut request = get("https://api.test/private");
        request.headers.insert("authorization", "Bearer origin".parse().unwrap());
        let fetch = net.fetch(request);
        for answer in answers {
            let mut proxy = net.accept().await;
            let head = proxy.head().await;
            assert!(head.starts_with("CONNECT api.test:443 HTTP/1.1\r\nhost: api.test:443\r\n"), "{head}");
            assert!(head.contains(LOGIN) && !head.contains("origin") && !head.contains("private"), "{head}");
            proxy.say(answer).await;
        }
        let error = fetch.error().await;
        assert_says(&error, words);
        assert_eq!((error.delivery(), error.is_permanent()), (Delivery::Unsent, permanent));
    }
}

#[tokio::test(start_paused = true)]
async fn socks_resolves_the_name_and_an_origin_cannot_ask_for_its_login() {
    let mut net = through("socks5://me:proxy-pw@proxy.test");
    let response = net.start(get("/"));
    let mut proxy = net.accept().await;
    for (heard, said) in [
        (&b"\x05\x01\x02"[..], &b"\x05\x02"[..]),
        (b"\x01\x02me\x08proxy-pw", b"\x01\x00"),
        (b"\x05\x01\x00\x03\x08api.test\x00\x50", b"\x05\x00\x00\x01\0\0\0\0\0\0"),
        (b"GET / HTTP/1.1\r\nhost: api.test\r\n\r\n", CHALLENGE.as_bytes()),
    ] {
        assert_eq!(proxy.take(heard.len()).await, heard);
        proxy.say(said).await;
    }
    assert_eq!(response.await.unwrap().unwrap().status(), 407);
}
