//! Passwords, keys and cookies, and keeping them out of sight.

use flumen::Secret;
use flumen::internals::digest_response;
use flumen::net::{self, Url};
use flumen_conformance::requests::{job, ok};
use flumen_conformance::*;

/// `ann:open sesame` in Base64.
const ANN: &str = "YW5uOm9wZW4gc2VzYW1l";

fn authorizations(server: &Server) -> Vec<String> {
    server
        .requests()
        .iter()
        .map(|request| request.header("authorization").unwrap_or_default().into())
        .collect()
}

#[test]
fn fixed_credentials_go_where_the_job_says() {
    for (auth, header, value) in [
        (
            "type = 'basic', username = 'ann', password = 'open sesame'",
            "authorization",
            &*format!("Basic {ANN}"),
        ),
        ("type = 'basic', username = 'sk_1234', password = ''", "authorization", "Basic c2tfMTIzNDo="),
        ("type = 'basic', username = '', password = 'pâté'", "authorization", "Basic OnDDonTDqQ=="),
        ("type = 'bearer', token = \"t0ken\\n\"", "authorization", "Bearer t0ken"),
        ("type = 'api_key', value = 'k3y', header = 'X-Who'", "x-who", "k3y"),
        (
            "type = 'api_key', value = 'k3y', header = 'Authorization', prefix = 'Token'",
            "authorization",
            "Token k3y",
        ),
        ("type = 'api_key', value = 'k3y', header = 'X-Who', prefix = 'Token id='", "x-who", "Token id=k3y"),
    ] {
        let server = Server::start(|_| ok());
        Sandbox::new()
            .job(job(&server.url(""), &format!("auth = {{ {auth} }}"), 1, ""))
            .run()
            .assert_rows([1]);
        assert_eq!(server.requests()[0].header(header), Some(value), "{auth}");
    }
}

#[test]
fn auth_false_sends_none() {
    let server = Server::start(|_| ok());
    for auth in ["type = 'bearer', token = 't0ken'", "type = 'api_key', value = 't0ken', query = 'who'"] {
        Sandbox::new()
            .job(job(&server.url(""), &format!("auth = {{ {auth} }}"), 1, "auth = false"))
            .run()
            .assert_rows([1]);
    }
    assert!(!format!("{:?}", server.requests()).contains("t0ken"));
}

#[test]
fn a_next_url_gets_the_query_key_only_if_it_lacks_it() {
    let server = Server::start(|request| match request.index {
        0 => Reply::json("[1]").header("link", "<?page=2>; rel=next"),
        1 => Reply::json("[2]").header("link", "<?who=a%2Bb%20c&page=3>; rel=next"),
        _ => Reply::json("[3]"),
    });
    let auth = "auth = { type = 'api_key', value = 'a+b c', query = 'who' }";
    Sandbox::new()
        .job(job(&server.url(""), auth, 1, "paginate = { type = 'link' }"))
        .run()
        .assert_rows([1, 2, 3]);
    for request in server.requests() {
        assert_eq!(request.query_pairs().len(), 2, "{}", request.target);
        assert_eq!(request.query("who").as_deref(), Some("a+b c"));
    }
}

#[test]
fn basic_on_challenge_is_learnt_once() {
    let server = Server::start(|request| match request.header("authorization") {
        Some(_) => ok(),
        None => Reply::empty(401).header("www-authenticate", "Negotiate, Basic realm=\"x\""),
    });
    let auth = "auth = { type = 'basic', username = 'ann', password = 'open sesame', preemptive = false }";
    Sandbox::new().job(job(&server.url(""), auth, 2, "")).run().assert_rows([1, 1]);
    assert_eq!(authorizations(&server), [String::new(), format!("Basic {ANN}"), format!("Basic {ANN}")]);
    assert_eq!(server.connections(), 1);
}

#[test]
fn digest_never_falls_back_to_basic() {
    let server = Server::start(|_| Reply::empty(401).header("www-authenticate", "Basic realm=\"x\""));
    let auth = "auth = { type = 'digest', username = 'ann', password = 'open sesame' }";
    Sandbox::new()
        .job(job(&server.url(""), auth, 1, ""))
        .run()
        .assert_code(1)
        .assert_says("asks for Basic, not Digest");
    assert_eq!(authorizations(&server), [""]);
}

#[test]
fn digest_counts_its_nonce_and_follows_a_stale_one() {
    let challenge = |rest| {
        Reply::empty(401).header("www-authenticate", format!("Digest realm=\"r\", qop=\"auth\", {rest}"))
    };
    let server = Server::start(move |request| match request.index {
        0 => challenge("nonce=\"one\""),
        3 => challenge("nonce=\"two\", stale=true"),
        _ => ok(),
    });
    let auth = "auth = { type = 'digest', username = 'ann', password = 'open sesame' }";
    Sandbox::new().job(job(&server.url(""), auth, 4, "")).run().assert_rows([1; 4]);
    let sent = authorizations(&server);
    assert_eq!(sent.len(), 6);
    for (header, (nonce, count)) in
        sent[1..].iter().zip([("one", 1), ("one", 2), ("one", 3), ("two", 1), ("two", 2)])
    {
        assert!(
            header.contains(&format!("nonce=\"{nonce}\"")) && header.contains(&format!("nc={count:08}")),
            "{header}"
        );
    }
}

#[test]
fn digest_takes_the_next_nonce_and_keeps_its_session() {
    let server = Server::start(|request| match request.index {
        0 => Reply::empty(401).header(
            "www-authenticate",
            r#"Digest realm="r", qop=auth, algorithm=md5-SESS, nonce="one", opaque="o""#,
        ),
        1 => ok().header("authentication-info", r#"nextnonce="one""#),
        _ => ok().header("authentication-info", r#"qop=auth, nextnonce="two""#),
    });
    let auth = "auth = { type = 'digest', username = 'ann', password = 'open sesame' }";
    Sandbox::new().job(job(&server.url(""), auth, 4, "")).run().assert_rows([1; 4]);
    let sent = authorizations(&server);
    let all = |name: &str| -> Vec<_> {
        let values = sent[1..].iter().map(|header| header.split(&format!(" {name}=")).nth(1).unwrap());
        values.map(|rest| rest.split(',').next().unwrap().trim_matches('"')).collect()
    };
    assert_eq!(all("nonce"), ["one", "one", "two", "two"]);
    assert_eq!(all("nc"), ["00000001", "00000002", "00000001", "00000002"]);
    assert_eq!(all("opaque"), ["o"; 4]);
    assert_eq!(all("cnonce").chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>(), [4]);
}

/// The responses were worked out with Python's hashlib, by section 3.4 of RFC 7616.
#[test]
fn digest_with_integrity_hashes_the_body() {
    let login = net::Login { username: "ann".into(), password: Secret::new("open sesame".into()) };
    let url = Url::parse("http://example.org/a").unwrap();
    let request = net::Request {
        method: "POST".parse().unwrap(),
        url,
        headers: Default::default(),
        body: "row".into(),
        identity: false,
    };
    for (algorithm, response) in [
        ("MD5", "8160be1f5a4992af7ad43ff3c190a1b2"),
        ("SHA-256", "4801d85b786f11db4a18915e658dfbbbea58a6c178db22bb9da6ed2737a4a680"),
        ("SHA-512-256", "64d3b82c7ea853f7903e02fb5ac633b3885cef7d988558a8e2709f690be3bcac"),
    ] {
        let challenge = format!("Digest realm=r, nonce=n, qop=auth-int, algorithm={algorithm}");
        let header = digest_response(&challenge, &login, &request, "c").unwrap();
        assert!(header.to_str().unwrap().contains(response), "{algorithm}");
    }
}

/// The response was worked out with Python's hashlib.
#[test]
fn digest_returns_the_servers_own_bytes() {
    let login = net::Login { username: "Jäs".into(), password: Secret::new("pw".into()) };
    let request = net::Request::get(Url::parse("http://example.org/a").unwrap());
    let answer = |challenge: &[u8]| digest_response(challenge, &login, &request, "c").unwrap();
    let header =
        answer(b"Negotiate YQ==, Digest realm=\"caf\xe9 \\\"x\\\"\", nonce=n, algorithm=md5, opaque=\"\"");
    let expected = b"Digest username=\"J\xc3\xa4s\", realm=\"caf\xe9 \\\"x\\\"\", uri=\"/a\", nonce=\"n\", algorithm=md5, \
        response=\"b62497ce974c44ead8ee269e3107b59c\", opaque=\"\"";
    assert_eq!(header.as_bytes().escape_ascii().to_string(), expected.escape_ascii().to_string());
    let header = answer(b"Digest realm=r, nonce=n, algorithm=SHA-1, Digest realm=r, nonce=n, charset=UTF-8");
    assert!(header.as_bytes().starts_with(b"Digest username*=UTF-8''J%C3%A4s, realm"));
}

#[test]
fn a_401_says_when_there_is_no_auth() {
    let server = Server::start(|_| Reply::empty(401).header("www-authenticate", "Bearer realm=\"x\""));
    let run = |connection| Sandbox::new().job(job(&server.url(""), connection, 1, "")).run();
    run("").assert_code(1).assert_says("it asks for Bearer, and the connection has no `auth`");
    run("headers = { X-Key = 'wrong' }").assert_code(1).assert_hides("has no `auth`");
}

#[test]
#[cfg_attr(not(suites), ignore = "needs the public suites")]
fn digest_vectors() {
    let cases = std::fs::read(suites().join("rfc7616-digest/cases.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&cases).unwrap();
    assert_eq!(cases.len(), 7);
    for case in cases {
        let text = |name: &str| case[name].as_str().unwrap_or_default();
        let login =
            net::Login { username: text("username").into(), password: Secret::new(text("password").into()) };
        let request = net::Request {
            method: text("method").parse().unwrap(),
            url: Url::parse(&format!("http://example.org{}", text("uri"))).unwrap(),
            headers: Default::default(),
            body: Default::default(),
            identity: false,
        };
        let header = digest_response(text("www_authenticate"), &login, &request, text("cnonce")).unwrap();
        let header = header.to_str().unwrap();
        assert!(header.contains(&format!("response=\"{}\"", text("response"))), "{}: {header}", case["name"]);
        assert!(header.contains(text("username_hash")) && header.contains(text("nc")), "{header}");
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn digest_against_apache() {
    let apache = Peer::start(|port, folder| {
        // The hash is MD5 of `ann:données:open sesame`.
        folder.write("users", "ann:données:494d0da321f394ab30efcfc8920d2531\n");
        folder.write("item", "[1]");
        let modules = ["mpm_event", "auth_digest", "authn_core", "authn_file", "authz_core", "authz_user"]
            .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"));
        let config = format!(
            "{}ServerName localhost\nListen 127.0.0.1:{port}\nPidFile pid\nErrorLog peer.log\nDefaultRuntimeDir .
            DocumentRoot .\nCustomLog access.log %>s
            <Location />\nForceType application/json
            AuthType Digest\nAuthName données\nAuthUserFile users\nRequire valid-user\n</Location>",
            modules.concat()
        );
        let mut apache = tool("apache2");
        apache.args(["-X", "-d"]).arg(folder.dir()).arg("-f").arg(folder.write("httpd.conf", config));
        apache
    });
    let auth = |password| format!("auth = {{ type = 'digest', username = 'ann', password = '{password}' }}");
    let log = || apache.folder().read("access.log");

    Sandbox::new()
        .job(job(&apache.url(""), &auth("open sesame"), 200, "concurrency = 4"))
        .run()
        .assert_rows([1; 200]);
    wait_until("every request is logged", || log().matches("200").count() == 200);
    assert!(log().matches("401").count() <= 4);

    Sandbox::new()
        .job(job(&apache.url(""), &auth("open barley"), 1, ""))
        .run()
        .assert_code(1)
        .assert_says("401");
}

#[test]
fn cookies_are_kept_only_on_request_and_by_their_rules() {
    for (connection, expected) in [("cookies = true", [None, Some("sid=4f9a1c77e2"), None]), ("", [None; 3])]
    {
        let server = Server::start(|request| match request.index {
            0 => ok()
                .header("set-cookie", "sid=4f9a1c77e2; HttpOnly")
                .header("set-cookie", "other=1; Path=/elsewhere")
                .header("set-cookie", "foreign=1; Domain=example.org"),
            _ => ok().header("set-cookie", "sid=; Max-Age=0"),
        });
        let outcome = Sandbox::new().job(job(&server.url(""), connection, 3, "")).args(["-vv"]).run();
        outcome.assert_rows([1; 3]).assert_hides("4f9a1c77e2");
        assert_eq!(
            server.requests().iter().map(|request| request.header("cookie")).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_cookie_jar_is_bounded_and_keeps_the_newest() {
    let server = Server::start(|request| ok().header("set-cookie", format!("c{}=1", request.index)));
    Sandbox::new().job(job(&server.url(""), "cookies = true", 200, "")).run().assert_success();
    let cookies = server.requests()[199].header("cookie").unwrap().to_owned();
    assert!(cookies.split("; ").count() == 180 && cookies.contains("c198=") && !cookies.contains("c0="));
}

#[test]
fn a_query_key_is_in_no_message_summary_or_state() {
    let server = Server::start(|request| match request.index {
        0 => ok().header("link", format!("<{}&page=2>; rel=next", request.target)),
        _ => Reply::json(json!({ "error": "bad request", "url": request.target })).status(400),
    });
    let auth = "auth = { type = 'api_key', value = 'a/91c4e07b', query = 'who' }\nretry = { times = 1, delay = '1ms' }";
    let step = "paginate = { type = 'link' }\n[output]\npath = 'rows.ndjson'\n[state]\npath = 'state'";
    for (base, auth, code, says) in [
        (server.url(""), auth.to_owned(), 1, "bad request"),
        (format!("http://127.0.0.1:{}", free_port()), auth.to_owned(), 1, "refused"),
        (server.url(""), auth.replace("query =", "qeury ="), 2, "qeury"),
        (server.url(""), auth.replace("value =", "valeu ="), 2, "valeu"),
        (server.url(""), auth.replace("'who' }", "'who'"), 2, "job.toml"),
    ] {
        let sandbox = Sandbox::new();
        let outcome = sandbox.job(job(&base, &auth, 1, step)).args(["-vv"]).run();
        outcome.assert_code(code).assert_says(says).assert_hides("91c4e07b");
        let state = std::fs::read(sandbox.path("state")).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&state).contains("91c4e07b"));
    }
}

#[test]
fn echoed_credentials_are_masked() {
    let server = Server::start(|request| match request.index {
        0 => ok().header("set-cookie", "sid=4f9a1c77e2"),
        _ => Reply::json(json!({ "got": [request.header("authorization"), request.header("cookie")] }))
            .status(400),
    });
    let connection = "cookies = true\nauth = { type = 'basic', username = 'ann', password = 'open sesame' }";
    let outcome = Sandbox::new().job(job(&server.url(""), connection, 2, "")).run();
    outcome.assert_code(1).assert_says(r#"["Basic ***","sid=***"]"#);
}

#[test]
fn very_verbose_shows_each_request_as_sent() {
    let server = Server::start(|_| ok());
    let run = |body: &str| {
        let connection = "auth = { type = 'bearer', token = '7c1d0f3a' }\nheaders = { X-Tenant = 'acme' }";
        Sandbox::new().job(job(&server.url(""), connection, 1, body)).args(["-vv"]).run()
    };

    let outcome = run(&format!("body = '{}'", "é".repeat(5000)));
    outcome.assert_says(&format!("> POST {}\n", server.url("/item?n=0"))).assert_says("< HTTP/1.1 200 OK");
    outcome.assert_says(&format!("> {}… (10000 bytes in all)", "é".repeat(4096)));
    let sent = &server.requests()[0].headers;
    for (name, value) in sent {
        outcome.assert_says(&format!("> {name}: {}\n", value.replace("7c1d0f3a", "***")));
    }
    assert_eq!(
        outcome.stderr.lines().filter(|line| line.starts_with("> ") && line.contains(": ")).count(),
        sent.len()
    );

    run("body_base64 = 'AAEC/w=='").assert_says("(4 bytes of binary data)");
    run("form = { user = 'ann', password = 'pw' }").assert_says("user=ann&password=***");
}

#[test]
fn an_echo_that_breaks_off_within_a_secret_is_not_quoted() {
    let server =
        Server::start(|_| Reply::new("text/plain", "bad token swordfish-42").status(400).cut_after(20));
    let job = format!(
        "[connections.api]\nauth = {{ type = 'bearer', token = 'swordfish-42' }}\n[[step]]\nurl = '{}'",
        server.url("/")
    );
    Sandbox::new().job(job).run().assert_code(1).assert_says("400 Bad Request").assert_hides("swordfish");
}
