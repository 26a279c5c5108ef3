//! Connections to nginx that are few, short-lived or narrow.

use std::collections::BTreeSet;

use flumen_conformance::*;

/// An nginx with these limits, which logs the connection, protocol and target of each request that it serves.
struct Nginx {
    peer: Peer,
    sandbox: Sandbox,
    url: String,
}

impl Nginx {
    fn start(listen: &str, limits: &str) -> Self {
        let (sandbox, authority) = (Sandbox::new(), Authority::new("ours"));
        sandbox.write("ca.pem", authority.pem());
        let peer = Peer::nginx(|port, folder| {
            let identity = authority.loopback();
            folder.write("server.pem", identity.certificate + &identity.key);
            format!(
                "log_format served '$connection $server_protocol $request_uri';
                server {{
                    listen 127.0.0.1:{port} {listen}; {limits}
                    ssl_certificate server.pem; ssl_certificate_key server.pem;
                    access_log served.log served;
                    location / {{ echo_read_request_body; echo '{{\"ok\":true}}'; }}
                }}"
            )
        });
        let scheme = if listen.contains("ssl") { "https" } else { "http" };
        Self { url: format!("{scheme}://127.0.0.1:{}", peer.port()), peer, sandbox }
    }

    /// Posts `rows` rows, 32 at a time and with no retry, and checks that each was served exactly once.
    /// Returns the number of connections, and the protocol.
    fn post(&self, rows: usize, connection: &str) -> (usize, String) {
        self.sandbox
            .write("rows.ndjson", (0..rows).map(|id| format!("{{\"id\":{id}}}\n")).collect::<String>());
        let job = format!(
            "[connections.api]
            base_url = '{}'
            tls = {{ ca = 'ca.pem' }}
            retry = {{ times = 0 }}
            {connection}
            [input]
            path = 'rows.ndjson'
            [[step]]
            mode = 'send'
            url = '/{{{{ row.id }}}}'
            concurrency = 32",
            self.url
        );
        self.sandbox.job(job).run().assert_success();
        wait_until("nginx has logged every row", || {
            self.peer.folder().read("served.log").lines().count() >= rows
        });
        let log = self.peer.folder().read("served.log");
        let distinct =
            |column| log.lines().map(|line| line.split(' ').nth(column).unwrap()).collect::<BTreeSet<_>>();
        assert_eq!((log.lines().count(), distinct(2).len()), (rows, rows));
        (distinct(0).len(), distinct(1).into_iter().collect())
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn the_protocol_follows_alpn_or_the_setting_and_connections_are_shared() {
    for (listen, setting, protocol, most) in [
        ("", "", "HTTP/1.1", 32),
        ("", "pool = { max_connections = 3 }", "HTTP/1.1", 3),
        ("ssl", "", "HTTP/1.1", 32),
        ("ssl http2", "", "HTTP/2.0", 1),
        ("ssl http2", "http = '1.1'", "HTTP/1.1", 32),
        ("http2", "http = '2'", "HTTP/2.0", 1),
    ] {
        let (connections, spoken) = Nginx::start(listen, "").post(200, setting);
        assert!(spoken == protocol && connections <= most, "{listen}, {setting}: {connections} of {spoken}");
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn connections_that_nginx_retires_under_load_lose_and_repeat_no_post() {
    for (listen, requests, rows) in [("ssl http2", 50, 2000), ("ssl http2", 3, 200), ("", 3, 500)] {
        let nginx = Nginx::start(listen, &format!("keepalive_requests {requests};"));
        assert!(nginx.post(rows, "").0 >= rows / requests);
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn a_limit_of_two_streams_is_met_with_more_connections() {
    let nginx = Nginx::start("ssl http2", "http2_max_concurrent_streams 2;");
    let (connections, _) = nginx.post(500, "pool = { max_connections = 4 }");
    assert!((2..=4).contains(&connections), "{connections}");
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn http2_is_not_given_up_silently() {
    for listen in ["", "ssl"] {
        let Nginx { url, sandbox, peer: _running } = Nginx::start(listen, "");
        let job =
            format!("[connections.api]\nhttp = '2'\ntls = {{ ca = 'ca.pem' }}\n[[step]]\nurl = '{url}'");
        sandbox.job(job).run().assert_code(1).assert_says("remove").assert_says("`http");
    }
}
