//! Proxies: tinyproxy, microsocks, and tinyproxy behind TLS.

use std::sync::Arc;

use flumen_conformance::*;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

const LOGIN: &str = "username = 'me', password = 'proxy-pw'";

/// An http and an https origin, and a sandbox that trusts the latter.
struct Origins {
    sandbox: Sandbox,
    authority: Authority,
    servers: [Server; 2],
}

impl Origins {
    fn start() -> Self {
        let (sandbox, authority) = (Sandbox::new(), Authority::new("ours"));
        sandbox.write("ca.pem", authority.pem());
        let rows = |_: &Request| Reply::ndjson(0..20_000);
        let servers = [Server::start(rows), Server::start_tls(authority.loopback().server_config(), rows)];
        Self { sandbox, authority, servers }
    }

    fn job(&self, server: &Server, proxy: &str) -> Invocation {
        self.sandbox.job(format!(
            "[connections.api]
            base_url = '{}'
            auth = {{ type = 'bearer', token = 'origin-token' }}
            tls = {{ ca = 'ca.pem' }}
            retry = {{ delay = '1ms' }}
            {proxy}
            [[step]]
            url = '/rows'",
            server.url("")
        ))
    }

    /// Checks that the proxy serves both origins with the login and neither without, and that they never see it.
    fn assert_served_through(&self, scheme: &str, port: u16) {
        let url = format!("{scheme}://127.0.0.1:{port}");
        for server in &self.servers {
            let run = |login: &str| self.job(server, &format!("proxy = {{ url = '{url}', {login} }}")).run();
            run("").assert_code(1).assert_says("wants a login").assert_says("`proxy.username`");
            run(&LOGIN.replace("proxy-pw", "wrong-pw")).assert_code(1).assert_hides("wrong-pw");
            let skipping = requests::job(
                &server.url(""),
                &format!("proxy.url = '{url}'\ntls.ca = 'ca.pem'"),
                3,
                "on_error = 'skip'",
            );
            self.sandbox.job(skipping).run().assert_code(1).assert_says("wants a login");
            assert_eq!(server.count(), 0);

            run(LOGIN).assert_rows(0..20_000);
            let in_environment = url.replace("://", "://me:proxy-pw@");
            self.job(server, "")
                .env("ALL_PROXY", in_environment)
                .args(["-vv"])
                .run()
                .assert_rows(0..20_000)
                .assert_says(&format!("* through the proxy {url} (from ALL_PROXY)\n> GET"))
                .assert_hides("proxy-pw");
            for request in server.requests() {
                assert_eq!(request.header("authorization"), Some("Bearer origin-token"));
                assert_eq!(request.header("proxy-authorization"), None);
            }
        }
    }
}

fn tinyproxy() -> Peer {
    Peer::start(|port, folder| {
        let config = format!("Port {port}\nListen 127.0.0.1\nBasicAuth me proxy-pw\nLogLevel Connect\n");
        let mut tinyproxy = tool("tinyproxy");
        tinyproxy.args(["-d", "-c"]).arg(folder.write("tinyproxy.conf", config));
        tinyproxy
    })
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn tinyproxy_forwards_http_and_tunnels_https() {
    let (origins, proxy) = (Origins::start(), tinyproxy());
    origins.assert_served_through("http", proxy.port());
    let via = origins.servers.each_ref().map(|server| server.requests()[0].header("via").is_some());
    assert_eq!(via, [true, false]);
    let settings = format!("proxy = {{ url = '{}', {LOGIN} }}", proxy.url(""));
    let traced = origins.servers.each_ref().map(|server| origins.job(server, &settings).args(["-vv"]).run());
    assert_eq!(traced.map(|run| run.stderr.contains("> proxy-authorization: Basic ***")), [true, false]);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn microsocks_carries_both() {
    let proxy = Peer::start(|port, _| {
        let mut microsocks = tool("microsocks");
        microsocks.args(["-i", "127.0.0.1", "-p", &port.to_string(), "-u", "me", "-P", "proxy-pw"]);
        microsocks
    });
    Origins::start().assert_served_through("socks5", proxy.port());
}

#[tokio::test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
async fn an_https_proxy_carries_both() {
    let (origins, proxy) = (Origins::start(), tinyproxy());
    let acceptor = TlsAcceptor::from(Arc::new(origins.authority.loopback().server_config()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (front, back) = (listener.local_addr().unwrap().port(), proxy.port());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let accepting = acceptor.accept(socket);
            tokio::spawn(async move {
                let mut inner = TcpStream::connect(("127.0.0.1", back)).await?;
                let mut outer = accepting.await?;
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await
            });
        }
    });
    tokio::task::spawn_blocking(move || origins.assert_served_through("https", front)).await.unwrap();
}

#[test]
fn a_dead_proxy_is_named_and_never_skipped_unless_bypassed() {
    let origins = Origins::start();
    let dead = format!("http://127.0.0.1:{}", free_port());
    for (server, variable) in origins.servers.iter().zip(["HTTP_PROXY", "https_proxy"]) {
        let job = |proxy: &str| origins.job(server, proxy).env(variable, &dead);
        job("").run().assert_code(1).assert_says(&format!("the proxy {dead} (from {variable})"));
        assert_eq!(server.count(), 0);
        job("").env("NO_PROXY", "a.example,127.0.0.0/8").run().assert_rows(0..20_000);
        job("proxy = false").run().assert_rows(0..20_000);
        job(&format!("proxy = {{ url = '{dead}', bypass = ['127.0.0.1'] }}")).run().assert_rows(0..20_000);
    }
}
