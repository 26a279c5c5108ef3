//! Times start-up and a feed's latency, by being the server that the binary calls.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::report::median;

/// What `--wide` takes for all three delays.
pub const NAME: &str = "delays";
const RUNS: usize = 21;
const ROW: &str = "{\"id\":1}\n";

/// A median delay.
#[derive(Serialize)]
pub struct Delay {
    /// From what to what.
    pub name: &'static str,
    /// How long it took.
    pub milliseconds: f64,
    /// How long it may take.
    pub goal_milliseconds: f64,
}

/// Uses the certificates that nginx left in `dir`.
pub fn measure(flumen: &Path, dir: &Path) -> Result<Vec<Delay>> {
    let certificate = CertificateDer::from_pem_file(dir.join("server.pem"))?;
    let key = PrivateKeyDer::from_pem_file(dir.join("server.key"))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(vec![certificate], key)?;
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut http, mut https, mut feed) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let [start, row] = runtime.block_on(follow(flumen, dir, None))?;
        let [secure_start, _] = runtime.block_on(follow(flumen, dir, Some(&acceptor)))?;
        http.push(start);
        https.push(secure_start);
        feed.push(row);
    }
    let delay =
        |name, times, goal_milliseconds| Delay { name, milliseconds: median(times) * 1e3, goal_milliseconds };
    Ok(vec![
        delay("start to first request, http", http, 10.0),
        delay("start to first request, https", https, 30.0),
        delay("a feed's event to its row", feed, 5.0),
    ])
}

/// The seconds from spawning flumen to its request's arrival, and from sending an event to reading its row.
async fn follow(flumen: &Path, dir: &Path, tls: Option<&TlsAcceptor>) -> Result<[f64; 2]> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("{}://{}/", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
    // The job's own limits end it, and so our wait for its row, if anything goes wrong.
    let job = dir.join("delays.toml");
    fs::write(&job, format!("step = [{{ url = '{url}', timeout.total = '10s', retry.times = 0 }}]"))?;
    let mut command = Command::new(flumen);
    command.args(["run", "-q"]).arg(job).env_clear().stdout(Stdio::piped());
    // The system's roots are loaded too, as they are for a public server.
    command.env("SSL_CERT_FILE", dir.join("ca.pem")).env("SSL_CERT_DIR", "/etc/ssl/certs");

    let spawned = Instant::now();
    let mut child = command.spawn()?;
    let rows = BufReader::new(child.stdout.take().context("flumen has no output")?);
    let serve = async {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        match tls {
            Some(acceptor) => answer(acceptor.accept(socket).await?, spawned, rows).await,
            None => answer(socket, spawned, rows).await,
        }
    };
    let seconds = timeout(Duration::from_secs(10), serve).await;
    ensure!(child.wait()?.success(), "flumen failed");
    seconds?
}

async fn answer(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    spawned: Instant,
    mut rows: impl BufRead,
) -> Result<[f64; 2]> {
    ensure!(socket.read(&mut [0; 4096]).await? > 0, "flumen sent no request");
    let start = spawned.elapsed();
    // The body ends only after the row has come, so that its end is not what flushes it.
    let (event, comment) = (format!("data: {ROW}\n"), ":\n\n");
    let length = event.len() + comment.len();
    let head =
        format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {length}\r\n\r\n");
    socket.write_all(head.as_bytes()).await?;
    sleep(Duration::from_millis(20)).await;

    let (sent, mut row) = (Instant::now(), String::new());
    socket.write_all(event.as_bytes()).await?;
    rows.read_line(&mut row)?;
    let delay = sent.elapsed();
    ensure!(row == ROW, "the row is {row:?}");
    socket.write_all(comment.as_bytes()).await?;
    socket.shutdown().await?;
    Ok([start, delay].map(|time| time.as_secs_f64()))
}
