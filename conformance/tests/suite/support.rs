//! The test support itself, held against curl: a fault that it failed to stage would pass silently elsewhere.

use std::process::Output;

use flumen_conformance::{Authority, Peer, Postgres, Reply, Sandbox, Server, json, tool};

fn curl(args: &[&str]) -> Output {
    tool("curl").args(["-q", "--silent", "--max-time", "30"]).args(args).output().unwrap()
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn replies_end_as_scripted() {
    const PARTIAL: i32 = 18;
    const TIMED_OUT: i32 = 28;
    const NO_REPLY: i32 = 52;
    type Stage = fn(Reply) -> Reply;
    let cases: [(Stage, &str, i32); 8] = [
        (|reply| reply, "abcdef", 0),
        (|reply| reply.chunked().dribble(), "abcdef", 0),
        (|reply| reply.close_delimited(), "abcdef", 0),
        (|reply| reply.cut_after(4), "abcd", PARTIAL),
        (|reply| reply.chunked().cut_after(6), "abcdef", PARTIAL),
        (|_| Reply::stream("text/plain", std::iter::repeat("ab")).cut_after(5), "ababa", PARTIAL),
        (|_| Reply::hang_up(), "", NO_REPLY),
        (|_| Reply::silence(), "", TIMED_OUT),
    ];
    for (stage, body, code) in cases {
        let server = Server::start(move |_| stage(Reply::new("text/plain", "abcdef")));
        let output = curl(&["--max-time", if code == TIMED_OUT { "0.2" } else { "30" }, &server.url("/")]);
        assert_eq!((str::from_utf8(&output.stdout).unwrap(), output.status.code()), (body, Some(code)));
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn requests_are_recorded_over_tls() {
    let authority = Authority::new("test");
    let server =
        Server::start_tls(authority.loopback().server_config(), |request| Reply::json(request.repeats));
    let sandbox = Sandbox::new();
    let ca = sandbox.write("ca.pem", authority.pem());
    let url = server.url("/a?q=x+y");
    let chunked = "Transfer-Encoding: chunked";
    let output = curl(&["--cacert", ca.to_str().unwrap(), "-H", chunked, "-d", "[1]", &url, &url]);
    assert_eq!(output.stdout, b"01");
    let request = &server.requests()[1];
    assert_eq!(
        (request.path(), request.query("q").unwrap().as_str(), request.json()),
        ("/a", "x y", json!([1]))
    );
    assert_eq!((server.connections(), server.peak_concurrency()), (1, 1));
}

#[test]
fn the_sandbox_runs_the_binary() {
    let outcome = Sandbox::new().flumen(["--version"]).run();
    outcome.assert_rows([concat!("flumen ", env!("CARGO_PKG_VERSION"))]);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn nginx_serves_its_folder_until_dropped() {
    let nginx = Peer::nginx(|port, folder| {
        folder.write("www/a.json", "[1]");
        format!("server {{ listen 127.0.0.1:{port}; root www; }}")
    });
    let url = nginx.url("/a.json");
    assert_eq!(curl(&[&url]).stdout, b"[1]");
    drop(nginx);
    assert!(!curl(&[&url]).status.success());
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn postgres_offers_tls() {
    let postgres = Postgres::start_tls(&Authority::new("test").loopback());
    assert_eq!(postgres.query("select ssl, 'é' from pg_stat_ssl where pid = pg_backend_pid()"), ["t|é"]);
}
