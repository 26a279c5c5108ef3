//! OAuth2 and Google credentials, against scripted servers and Authlib.

use std::path::PathBuf;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use flumen_conformance::requests::{job, ok};
use flumen_conformance::*;

/// What the Authlib server knows its client by.
const CLIENT: &str = "client_id = 'loader', client_secret = 's3:cr+t /%41~'";
const RSA: [&str; 2] = ["-algorithm", "RSA"];
const P256: [&str; 4] = ["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"];

fn oauth2(token_url: &str, rest: &str) -> String {
    format!("auth = {{ type = 'oauth2', token_url = '{token_url}', {rest} }}")
}

fn authlib() -> Peer {
    Peer::start(|port, _| {
        let mut python = tool("python");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/oauth2_server.py")).arg(port.to_string());
        python
    })
}

fn authlib_job(peer: &Peer, auth: &str) -> String {
    let auth = oauth2(&peer.url("/token"), &format!("scopes = ['read', 'list'], {auth}"));
    job(&peer.url(""), &auth, 1, "").replace("/item", "/data")
}

/// Makes `key.pem` in `folder`, and returns its public half.
fn make_key(folder: &Sandbox, kind: &[&str]) -> String {
    output_of(tool("openssl").arg("genpkey").args(kind).arg("-out").arg(folder.path("key.pem")));
    output_of(tool("openssl").args(["pkey", "-pubout", "-in"]).arg(folder.path("key.pem")))
}

fn jwt_part(token: &str, index: usize) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(index).unwrap()).unwrap()).unwrap()
}

/// Gives a token at any path that ends in `/token`, and rows for that token.
fn issuer() -> Server {
    Server::start(|request| match request.header("authorization") {
        _ if request.path().ends_with("/token") => {
            Reply::json(json!({ "access_token": "ya29.5be1d0", "expires_in": 3599, "tenant": "acme" }))
        }
        Some("Bearer ya29.5be1d0") => ok(),
        _ => Reply::empty(401),
    })
}

#[test]
fn a_retry_after_a_long_wait_carries_a_fresh_token_that_all_workers_share() {
    let server = Server::start(|request| match (request.path(), request.header("authorization")) {
        ("/token", _) if request.repeats == 0 => {
            Reply::json(json!({ "access_token": "brief", "expires_in": 2 }))
        }
        ("/token", _) => Reply::json(json!({ "access_token": "lasting", "expires_in": 3600 })),
        (_, Some("Bearer lasting")) => ok(),
        _ => {
            assert_eq!(request.repeats, 0, "a retry carried the expired token");
            Reply::empty(429).header("retry-after", 3)
        }
    });
    let job = job(&server.url(""), &oauth2(&server.url("/token"), CLIENT), 16, "concurrency = 8");
    Sandbox::new().job(job).run().assert_rows([1; 16]).assert_says("waiting 3s");
    assert_eq!(server.targets().iter().filter(|target| *target == "/token").count(), 2);
}

#[test]
fn the_token_response_is_in_scope_and_its_tokens_are_masked() {
    let server = issuer();
    let auth = oauth2(
        &server.url("/token"),
        &format!("{CLIENT}, client_auth = 'body', params = {{ audience = 'a b' }}"),
    );
    let job = job(
        &server.url(""),
        &auth,
        1,
        "headers = { X-Tenant = '{{ token.tenant }}', X-Copy = '{{ token.access_token }}' }",
    );
    Sandbox::new()
        .job(job)
        .args(["-vv"])
        .run()
        .assert_rows([1])
        .assert_hides("5be1d0")
        .assert_hides("s3%3Acr");
    let [token, item] = &server.requests()[..] else { panic!("{:?}", server.targets()) };
    assert_eq!(
        token.text(),
        "grant_type=client_credentials&client_id=loader&client_secret=s3%3Acr%2Bt+%2F%2541%7E&audience=a+b"
    );
    assert_eq!((token.header("authorization"), item.header("x-tenant")), (None, Some("acme")));
}

#[test]
fn a_bad_token_response_fails_the_run_and_says_why() {
    for (status, body, says) in [
        (401, r#"{"error":"invalid_client"}"#, "auth.client_secret"),
        (200, r#"{"ok":false,"error":"team_disabled"}"#, "has no `access_token`; team_disabled"),
        (200, r#"{"accessToken":"ya29.5be1d0"}"#, "accessToken"),
        (200, "<h1>Sign in</h1>", "auth.token_url"),
        (200, &" ".repeat(2 << 20), "1 MiB"),
    ] {
        let body = body.to_owned();
        let server = Server::start(move |_| Reply::json(&body).status(status));
        let job = job(&server.url(""), &oauth2(&server.url("/token"), CLIENT), 5, "on_error = 'skip'");
        Sandbox::new().job(job).run().assert_code(1).assert_says(says).assert_hides("5be1d0");
        assert_eq!(server.targets(), ["/token"]);
    }
}

#[test]
fn a_client_authenticates_in_one_way_only() {
    let server = issuer();
    let both = format!("{CLIENT}, jwt = {{ private_key = 'shared', algorithm = 'HS256' }}");
    let run = |auth: &str| {
        Sandbox::new().job(job(&server.url(""), &oauth2(&server.url("/token"), auth), 1, "")).run()
    };
    run(&both).assert_code(2).assert_says("may not send both");
    run(&format!("{both}, grant = 'jwt_bearer'")).assert_rows([1]);
    assert_eq!(server.requests()[0].form("client_assertion"), None);
}

#[test]
fn a_rotated_refresh_token_outlives_a_failure_a_kill_and_a_restart() {
    let server = Server::start(|request| match request.index {
        1 => Reply::empty(400),
        3 => Reply::silence(),
        n if n % 2 == 1 => ok(),
        n => Reply::json(json!({ "access_token": "ya29.5be1d0", "refresh_token": format!("rotated-{n}") })),
    });
    let auth = oauth2(&server.url("/token"), "client_id = 'c', refresh_token = 'configured'");
    let (sandbox, job) = (Sandbox::new(), job(&server.url(""), &auth, 1, "[state]\npath = 'state'"));
    let state =
        || String::from_utf8_lossy(&std::fs::read(sandbox.path("state")).unwrap_or_default()).into_owned();

    sandbox.job(&job).run().assert_code(1);
    let running = sandbox.job(&job).spawn();
    running.wait_until("the token is saved", || server.count() == 4 && state().contains("rotated-2"));
    running.kill();
    sandbox.job(&job).args(["--restart=all"]).run().assert_rows([1]);
    sandbox.job(&job).run().assert_rows([1]);

    let sent: Vec<_> = server.requests().iter().filter_map(|request| request.form("refresh_token")).collect();
    assert_eq!(sent, ["configured", "rotated-0", "rotated-2", "rotated-4"]);
    assert!(!state().contains("configured") && !state().contains("5be1d0"));
}

#[test]
fn token_requests_use_the_connections_tls_and_retries() {
    let authority = Authority::new("private");
    let server = Server::start_tls(authority.loopback().server_config(), |request| match request.index {
        0 => Reply::empty(503),
        1 => Reply::new("application/x-www-form-urlencoded", "access_token=a%2Fb1234&token_type=bearer"),
        _ => ok(),
    });
    let sandbox = Sandbox::new();
    sandbox.write("ca.pem", authority.pem());
    let connection = format!("tls = {{ ca = 'ca.pem' }}\n{}", oauth2(&server.url("/token"), CLIENT));
    sandbox.job(job(&server.url(""), &connection, 1, "")).run().assert_rows([1]);
    assert_eq!(server.requests()[2].header("authorization"), Some("Bearer a/b1234"));
}

#[test]
fn token_requests_use_the_connections_proxy() {
    let (proxy, behind) = (issuer(), format!("http://127.0.0.1:{}", free_port()));
    let connection =
        format!("proxy = {{ url = '{}' }}\n{}", proxy.url(""), oauth2(&format!("{behind}/token"), CLIENT));
    Sandbox::new().job(job(&behind, &connection, 1, "")).run().assert_rows([1]);
    assert_eq!(proxy.targets(), [format!("{behind}/token"), format!("{behind}/item?n=0")]);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn client_secrets_and_assertions_against_authlib() {
    let (peer, sandbox) = (authlib(), Sandbox::new());
    let run = |auth: &str| sandbox.job(authlib_job(&peer, auth)).run();
    let granted = [json!({ "scope": "read list" })];
    run(CLIENT).assert_rows(&granted);
    run(&format!("{CLIENT}, client_auth = 'body'")).assert_rows(&granted);
    run("client_id = 'loader', client_secret = 'wrong'").assert_code(1).assert_says("invalid_client");

    for (kind, key_type) in [(&RSA[..], "RSA"), (&P256[..], "EC")] {
        peer.folder().write("client.pub", make_key(&sandbox, kind));
        peer.folder().write("client.kty", key_type);
        run("client_id = 'loader', jwt = { private_key = 'key.pem' }").assert_rows(&granted);
        let key = sandbox.read("key.pem");
        run(&format!(
            "grant = 'jwt_bearer', jwt = {{ private_key = '''{key}''', claims = {{ iss = 'loader' }} }}"
        ))
        .assert_rows(&granted);
    }
    make_key(&sandbox, &P256);
    run("client_id = 'loader', jwt = { private_key = 'key.pem' }").assert_code(1).assert_says("auth.jwt");
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn every_algorithm_verifies_in_joserfc() {
    const VERIFY: &str = "import sys; from joserfc import jwk, jwt
for token, kind, key, name in zip(*[iter(sys.argv[1:])] * 4):
    jwt.decode(token, jwk.import_key(key, kind), algorithms=[name])";
    let (server, sandbox, mut python) = (issuer(), Sandbox::new(), tool("python"));
    python.args(["-W", "ignore", "-c", VERIFY]);
    let shared = "a shared secret of some length";
    for (kind, key_type, algorithms) in [
        (&RSA[..], "RSA", "RS256 RS384 RS512 PS256 PS384 PS512"),
        (&P256, "EC", "ES256"),
        (&["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-384"], "EC", "ES384"),
        (&["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-521"], "EC", "ES512"),
        (&["-algorithm", "ED25519"], "OKP", "EdDSA"),
        (&[], "oct", "HS256 HS384 HS512"),
    ] {
        let (private, public) =
            if kind.is_empty() { (shared, shared.into()) } else { ("key.pem", make_key(&sandbox, kind)) };
        for algorithm in algorithms.split(' ') {
            let jwt = format!(
                "client_id = 'c', jwt = {{ private_key = '{private}', algorithm = '{algorithm}', key_id = 'k1' }}"
            );
            sandbox
                .job(job(&server.url(""), &oauth2(&server.url("/token"), &jwt), 1, ""))
                .run()
                .assert_rows([1]);
            let assertion = server.requests()[server.count() - 2].form("client_assertion").unwrap();
            assert_eq!(jwt_part(&assertion, 0), json!({ "alg": algorithm, "typ": "JWT", "kid": "k1" }));
            python.args([&assertion, key_type, &public, algorithm]);
        }
    }
    output_of(&mut python);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn login_and_rotation_against_authlib() {
    let (peer, sandbox) = (authlib(), Sandbox::new());
    let auth =
        format!("{CLIENT}, auth_url = '{}', refresh_token = '{{{{ env.REFRESH }}}}'", peer.url("/authorize"));
    let job = authlib_job(&peer, &auth);
    sandbox.write("job.toml", &job);
    let browse = |url: &str| output_of(tool("curl").args(["--silent", "--location", url]));
    let log_in = || {
        let login = sandbox.flumen(["login", "job.toml"]).spawn();
        login.wait_until("the address is shown", || login.stderr().contains("S256"));
        let url =
            login.stderr().split_whitespace().find(|word| word.contains("/authorize?")).unwrap().to_owned();
        assert!(browse(&url.replace("state=", "state=other")).contains("not the login"));
        assert!(browse(&url).contains("close this page"));
        login.wait().assert_success().text().trim().to_owned()
    };

    // The server takes each refresh token once, so only the kept one lets a second run work.
    for _ in 0..2 {
        let token = log_in();
        for _ in 0..3 {
            let outcome = sandbox.job(&job).env("REFRESH", &token).run();
            outcome.assert_rows([json!({ "scope": "read list" })]).assert_hides(&token);
        }
        Sandbox::new().job(&job).env("REFRESH", &token).run().assert_code(1).assert_says("flumen login");
    }
}

/// A Google job, for which `server` is also the metadata server.
fn google(sandbox: &Sandbox, server: &Server, auth: &str) -> Invocation {
    let job = job(&server.url(""), &format!("auth = {{ type = 'google', {auth} }}"), 2, "");
    sandbox.job(job).env("GCE_METADATA_HOST", format!("127.0.0.1:{}", server.port()))
}

fn service_account(sandbox: &Sandbox, server: &Server) -> PathBuf {
    make_key(sandbox, &RSA);
    let key = json!({
        "type": "service_account",
        "client_email": "loader@project.test",
        "private_key": sandbox.read("key.pem"),
        "private_key_id": "k1",
        "token_uri": server.url("/token"),
    });
    sandbox.write("account.json", key.to_string())
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn a_google_service_account_signs_its_grant() {
    let (server, sandbox) = (issuer(), Sandbox::new());
    let file = service_account(&sandbox, &server);
    google(&sandbox, &server, "scopes = ['drive'], key_file = 'account.json'").run().assert_rows([1, 1]);
    let inline = google(&sandbox, &server, "scopes = ['drive'], key_json = '{{ env.KEY }}'");
    inline.env("KEY", sandbox.read("account.json")).run().assert_rows([1, 1]);
    google(&sandbox, &server, "scopes = ['drive']")
        .env("GOOGLE_APPLICATION_CREDENTIALS", file)
        .run()
        .assert_rows([1, 1]);

    assert_eq!(server.count(), 9);
    for request in server.requests().iter().step_by(3) {
        assert_eq!(request.form("grant_type").unwrap(), "urn:ietf:params:oauth:grant-type:jwt-bearer");
        let assertion = request.form("assertion").unwrap();
        assert_eq!(jwt_part(&assertion, 0), json!({ "alg": "RS256", "typ": "JWT", "kid": "k1" }));
        let claims = jwt_part(&assertion, 1);
        assert_eq!(
            json!([claims["iss"], claims["sub"], claims["aud"], claims["scope"]]),
            json!([
                "loader@project.test",
                null,
                "https://oauth2.googleapis.com/token",
                "https://www.googleapis.com/auth/cloud-platform drive"
            ])
        );
        assert!((60..=3600).contains(&(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap())));
    }
}

#[test]
fn gclouds_login_is_found() {
    let (server, sandbox) = (issuer(), Sandbox::new());
    let user = json!({
        "type": "authorized_user",
        "client_id": "gcloud",
        "client_secret": "d-FL95",
        "refresh_token": "1//0e7a",
        "quota_project_id": "billed",
        "token_uri": server.url("/token"),
    });
    sandbox.write(".config/gcloud/application_default_credentials.json", user.to_string());
    google(&sandbox, &server, "").run().assert_rows([1, 1]);
    let requests = server.requests();
    assert_eq!(
        requests[0].text(),
        "grant_type=refresh_token&refresh_token=1%2F%2F0e7a&client_id=gcloud&client_secret=d-FL95"
    );
    assert_eq!(requests[1].header("x-goog-user-project"), Some("billed"));
}

#[test]
fn the_metadata_server_is_asked_last_and_never_through_a_proxy() {
    let (server, proxy, sandbox) = (issuer(), issuer(), Sandbox::new());
    google(&sandbox, &server, "").env("HTTP_PROXY", proxy.url("")).run().assert_rows([1, 1]);
    let [request] = &server.requests()[..] else { panic!("{:?}", server.targets()) };
    assert_eq!(request.path(), "/computeMetadata/v1/instance/service-accounts/default/token");
    assert_eq!((request.header("metadata-flavor"), proxy.count()), (Some("Google"), 2));

    let absent = Server::start(|_| Reply::empty(404));
    google(&sandbox, &absent, "").run().assert_code(1).assert_says("GOOGLE_APPLICATION_CREDENTIALS");
}

#[test]
fn a_bad_key_is_refused_before_any_request() {
    let (server, sandbox) = (issuer(), Sandbox::new());
    for (contents, says) in [
        ("\"MIIEvQIBADAN\"", "no JSON key file"),
        (r#"{"type":"external_account"}"#, "`external_account` are not supported"),
        (r#"{"type":"service_account","universe_domain":"example.org"}"#, "only googleapis.com"),
        (r#"{"type":"service_account","client_email":"a","private_key":"MIIEvQIBADAN"}"#, "no RSA key"),
    ] {
        sandbox.write("account.json", contents);
        let outcome = google(&sandbox, &server, "key_file = 'account.json'").run();
        outcome.assert_code(2).assert_says(says).assert_hides("MIIEvQIBADAN");
    }
    assert_eq!(server.count(), 0);
}
