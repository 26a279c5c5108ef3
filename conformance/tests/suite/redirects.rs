//! Redirects, and credentials staying home.

use flumen_conformance::requests::{job, ok};
use flumen_conformance::*;

/// One credential of every kind, each holding `5ec2e7`.
const CREDENTIALS: &str = "auth = { type = 'bearer', token = 'a-5ec2e7' }
    headers = { X-API-Key = 'b-5ec2e7', X-Tenant = 'c-5ec2e7' }
    query = { api_key = 'd-5ec2e7' }
    cookies = true";

fn redirect(status: u16, to: &str) -> Reply {
    Reply::empty(status).header("location", to)
}

/// Sets a cookie and sends the client on to `away`, with its query, by a redirect or a next link.
fn home(away: &Server, by_link: bool) -> Server {
    let away = away.url("");
    Server::start(move |request| {
        let to = format!("{away}{}", request.target);
        let reply = if by_link {
            Reply::json("[]").header("link", format!("<{to}>; rel=next"))
        } else {
            redirect(302, &to)
        };
        reply.header("set-cookie", "sid=e-5ec2e7")
    })
}

fn credentials_in(request: &Request) -> usize {
    format!("{request:?}").matches("5ec2e7").count()
}

#[test]
fn another_port_sees_no_credential_unless_it_is_trusted() {
    for by_link in [false, true] {
        let away = Server::start(|_| ok());
        let home = home(&away, by_link);
        for trust in [String::new(), format!("trust = ['{}']", away.url("")), "trust = ['*']".into()] {
            let job =
                job(&home.url(""), &format!("{CREDENTIALS}\n{trust}"), 1, "paginate = { type = 'link' }");
            Sandbox::new().job(job).run().assert_rows([1]);
        }
        assert_eq!(credentials_in(&home.requests()[0]), 4);
        assert_eq!(away.requests().iter().map(credentials_in).collect::<Vec<_>>(), [0, 5, 5]);
        assert_eq!(away.targets()[0], "/item?n=0");
        assert!(away.requests()[0].header("user-agent").unwrap().starts_with("flumen/"));
    }
}

#[test]
fn a_header_that_describes_the_message_goes_anywhere_unless_a_secret_feeds_it() {
    let away = Server::start(|_| ok());
    let to = away.url("/");
    let home = Server::start(move |request| match request.path() {
        "/token" => Reply::json(json!({ "access_token": "a-5ec2e7" })),
        _ => redirect(307, &to),
    });
    let connection =
        format!("auth = {{ type = 'oauth2', token_url = '{}', client_id = 'c' }}", home.url("/token"));
    let step = "content_type = 'text/plain; k={{ var.api_key }}'
        headers.User-Agent = 'me {{ token.access_token }}'
        headers.Accept-Language = '{{ env.LANGUAGE }}'
        headers.Accept = 'application/json'
        body = ''";
    Sandbox::new()
        .job(job(&home.url(""), &connection, 1, step))
        .args(["--var", "api_key=b-5ec2e7"])
        .env("LANGUAGE", "c-5ec2e7")
        .run()
        .assert_rows([1]);
    assert_eq!((credentials_in(&home.requests()[1]), credentials_in(&away.requests()[0])), (4, 0));
    assert_eq!(away.requests()[0].header("accept"), Some("application/json"));
}

#[test]
fn a_token_request_follows_a_redirect_elsewhere_only_with_trust() {
    let away = Server::start(|_| Reply::json(json!({ "access_token": "issued-elsewhere" })));
    let to = away.url("/token");
    let home =
        Server::start(move |request| if request.path() == "/token" { redirect(307, &to) } else { ok() });
    let run = |trust: &str| {
        let auth =
            format!("auth = {{ type = 'oauth2', token_url = '{}', client_id = 'c' }}", home.url("/token"));
        Sandbox::new().job(job(&home.url(""), &format!("{auth}\n{trust}"), 1, "")).run()
    };
    run("").assert_code(1).assert_says("`trust`");
    assert_eq!(away.count(), 0);
    run(&format!("trust = ['{}']", away.url(""))).assert_rows([1]);
}

#[test]
fn a_refusal_elsewhere_says_that_no_credential_was_sent() {
    for status in [401, 403] {
        let away =
            Server::start(move |_| Reply::empty(status).header("www-authenticate", "Basic realm=\"x\""));
        let home = home(&away, false);
        let auth =
            "auth = { type = 'basic', username = 'ann', password = 'open sesame', preemptive = false }";
        let outcome = Sandbox::new().job(job(&home.url(""), auth, 1, "")).run();
        outcome
            .assert_code(1)
            .assert_says("no credentials were sent")
            .assert_says(&format!("trust = [\"{}\"]", away.url("")));
        assert_eq!(away.count(), 1);
    }
}

#[test]
fn another_origin_cannot_plant_a_cookie() {
    let away = Server::start(|_| ok().header("set-cookie", "sid=planted"));
    let home = home(&away, false);
    Sandbox::new().job(job(&home.url(""), "cookies = true", 2, "")).run().assert_rows([1, 1]);
    assert_eq!(home.requests()[1].header("cookie"), Some("sid=e-5ec2e7"));
}

#[test]
fn a_chain_at_home_keeps_credentials_and_its_connection() {
    let server = Server::start(|request| match request.index {
        0 => Reply::new("text/html", "moved").status(301).header("location", "v2/café x#top"),
        1 => redirect(307, "../rows?page=1"),
        _ => ok(),
    });
    Sandbox::new().job(job(&server.url("/api"), CREDENTIALS, 1, "")).run().assert_rows([1]);
    assert_eq!(
        server.targets()[1..],
        ["/api/v2/caf%C3%A9%20x?api_key=d-5ec2e7", "/api/rows?page=1&api_key=d-5ec2e7"]
    );
    assert!(server.requests().iter().all(|request| credentials_in(request) == 4));
    assert_eq!(server.connections(), 1);
}

#[test]
fn the_limit_is_named() {
    for (connection, requests) in [("", 11), ("redirects = 2", 3), ("redirects = 0", 1)] {
        let server = Server::start(|request| redirect(302, &format!("/{}", request.index)));
        Sandbox::new()
            .job(job(&server.url(""), connection, 1, ""))
            .run()
            .assert_code(1)
            .assert_says("`redirects`");
        assert_eq!(server.count(), requests);
    }
}

#[test]
fn a_send_keeps_its_body_or_fails() {
    for (status, code, second) in [
        (301, 1, None),
        (302, 1, None),
        (303, 0, Some("GET ")),
        (307, 0, Some("POST row")),
        (308, 0, Some("POST row")),
    ] {
        let server =
            Server::start(move |request| if request.index == 0 { redirect(status, "/new") } else { ok() });
        Sandbox::new()
            .job(job(&server.url(""), "", 1, "mode = 'send'\nbody = 'row'"))
            .run()
            .assert_code(code);
        let sent = server.requests().get(1).map(|request| format!("{} {}", request.method, request.text()));
        assert_eq!(sent.as_deref(), second, "{status}");
    }
}

#[test]
fn a_post_is_not_repeated_when_its_receipt_fails() {
    let limited = Server::start(|_| Reply::empty(429));
    for receipt in [limited.url("/receipt"), format!("http://127.0.0.1:{}/receipt", free_port())] {
        let server = Server::start(move |_| redirect(303, &receipt));
        Sandbox::new().job(job(&server.url(""), "", 1, "mode = 'send'")).run().assert_code(1);
        assert_eq!(server.count(), 1);
    }
}

#[test]
fn a_body_is_not_carried_elsewhere() {
    let away = Server::start(|_| ok());
    let to = away.url("/");
    let home = Server::start(move |_| redirect(307, &to));
    Sandbox::new()
        .job(job(&home.url(""), "", 1, "mode = 'send'"))
        .run()
        .assert_code(1)
        .assert_says("`trust`");
    assert_eq!(away.count(), 0);
}

#[test]
fn https_never_steps_down() {
    let (plain, authority, sandbox) = (Server::start(|_| ok()), Authority::new("private"), Sandbox::new());
    sandbox.write("ca.pem", authority.pem());
    let to = plain.url("/");
    let secure =
        Server::start_tls(authority.loopback().server_config(), move |request| match request.index {
            0 => redirect(302, &to),
            _ => ok().header("link", format!("<{to}>; rel=next")),
        });
    for _ in 0..2 {
        let job =
            job(&secure.url(""), "tls = { ca = 'ca.pem' }\ntrust = ['*']", 1, "paginate = { type = 'link' }");
        sandbox.job(job).run().assert_code(1).assert_says("https");
    }
    assert_eq!((secure.count(), plain.count()), (2, 0));
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn the_client_certificate_stays_home() {
    let (authority, sandbox, away) = (Authority::new("private"), Sandbox::new(), free_port());
    let (server, client) = (authority.loopback(), authority.issue(&["loader"]));
    let nginx = Peer::nginx(|port, folder| {
        folder.write("ca.pem", authority.pem());
        folder.write("server.pem", server.certificate + &server.key);
        format!(
            "ssl_certificate server.pem; ssl_certificate_key server.pem; ssl_client_certificate ca.pem;
            server {{ listen 127.0.0.1:{away} ssl; ssl_verify_client optional; return 200 '[\"$ssl_client_verify\"]'; }}
            server {{ listen 127.0.0.1:{port} ssl; ssl_verify_client on; location / {{ return 302 https://127.0.0.1:{away}/; }} }}"
        )
    });
    sandbox.write("ca.pem", authority.pem());
    sandbox.write("client.pem", client.certificate + &client.key);
    for (trust, shown) in [("", "NONE"), ("trust = ['*']", "SUCCESS")] {
        let connection = format!("tls = {{ ca = 'ca.pem', identity = 'client.pem' }}\n{trust}");
        sandbox
            .job(job(&format!("https://127.0.0.1:{}", nginx.port()), &connection, 1, ""))
            .run()
            .assert_rows([json!(shown)]);
    }
}
