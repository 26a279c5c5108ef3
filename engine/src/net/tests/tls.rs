use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivateKeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedProtocolVersion};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::*;

const URL: &str = "https://api.test";

fn network() -> Network {
    let tls = TlsSettings { insecure: true, ..TlsSettings::default() };
    Network::new(Settings { tls, ..Settings::default() })
}

async fn accept(net: &mut Network, version: &'static SupportedProtocolVersion) -> TlsStream<DuplexStream> {
    let made = rcgen::generate_simple_self_signed(["other.test".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_no_client_auth();
    let config = builder.with_single_cert(vec![made.cert.into()], key).unwrap();
    TlsAcceptor::from(Arc::new(config)).accept(net.accept().await.stream).await.unwrap()
}

async fn skip_head(server: &mut TlsStream<DuplexStream>) {
    let mut last = 0;
    while last != u32::from_be_bytes(*b"\r\n\r\n") {
        last = last << 8 | u32::from(server.read_u8().await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn bodies_pass_both_ways_in_records_of_any_size_and_across_key_updates() {
    let mut random = fastrand::Rng::with_seed(7);
    let text: String = (0..700_000).map(|_| random.alphanumeric()).collect();
    for version in [&TLS12, &TLS13] {
        let mut net = network();
        let mut server = None;
        for _ in 0..2 {
            let fetch = net.fetch(post(URL, text.clone()));
            let server = match &mut server {
                Some(server) => server,
                none => none.insert(accept(&mut net, version).await),
            };
            skip_head(server).await;
            let mut heard = vec![0; text.len()];
            server.read_exact(&mut heard).await.unwrap();
            server.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 700000\r\n\r\n").await.unwrap();
            let mut rest = &heard[..];
            while let Some(piece) =
                rest.split_off(..rest.len().min(1 << random.u8(..17))).filter(|p| !p.is_empty())
            {
                server.write_all(piece).await.unwrap();
                if version == &TLS13 && random.u8(..8) == 0 {
                    server.get_mut().1.refresh_traffic_keys().unwrap();
                }
            }
            server.flush().await.unwrap();
            assert!(fetch.text().await == text);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_without_a_length_needs_the_closure_alert() {
    for (head, alert, whole) in [("", true, true), ("", false, false), ("content-length: 2\r\n", false, true)]
    {
        let mut net = network();
        let fetch = net.fetch(get(URL));
        let mut server = accept(&mut net, &TLS13).await;
        skip_head(&mut server).await;
        server.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\nok").as_bytes()).await.unwrap();
        if alert {
            server.shutdown().await.unwrap();
        }
        drop(server);
        assert_eq!(fetch.0.await.unwrap().ok().as_deref(), whole.then_some("ok"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_ends_with_the_closure_alert() {
    let mut net = network();
    let fetch = net.fetch(get(URL));
    let mut server = accept(&mut net, &TLS13).await;
    skip_head(&mut server).await;
    server.write_all(OK.as_bytes()).await.unwrap();
    assert_eq!(fetch.text().await, "ok");
    assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn one_dial_is_shared_until_it_shows_the_protocol() {
    let mut net = network();
    let _fetches: Vec<_> = (0..4).map(|_| net.fetch(get(URL))).collect();
    assert_eq!(net.dials().await, 1);
    let _http1 = accept(&mut net, &TLS13).await;
    assert_eq!(net.dials().await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_plain_server_is_named_as_such() {
    let mut net = network();
    let fetch = net.fetch(get(URL));
    let mut peer = net.accept().await;
    peer.say("HTTP/1.1 400 Bad Request\r\n\r\n").await;
    let error = fetch.error().await;
    assert_says(&error, "try http://");
    assert!(error.is_permanent());
}
