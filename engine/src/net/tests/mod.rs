//! The pool against peers that each test plays by hand, in memory and on a paused clock.

mod http1;
mod http2;
mod proxy;
mod timeouts;
mod tls;
mod url;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::*;

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
const SECOND: Duration = Duration::from_secs(1);

/// Hands the far end of each connection to the test. `refused.test` refuses after a second, and `void.test`
/// never answers.
struct Wires(mpsc::UnboundedSender<Peer>);

impl Dialer for Wires {
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (near, stream) = tokio::io::duplex(16 << 10);
        self.0.send(Peer { address: format!("{host}:{port}"), stream }).unwrap();
        match host {
            "refused.test" => sleep(SECOND).map(|()| Err(io::ErrorKind::ConnectionRefused.into())).boxed(),
            "void.test" => std::future::pending().boxed(),
            _ => async { Ok(Box::new(near) as Box<dyn Stream>) }.boxed(),
        }
    }
}

struct Network {
    pool: Pool,
    timeouts: Timeouts,
    dialed: mpsc::UnboundedReceiver<Peer>,
}

impl Network {
    fn new(settings: Settings) -> Self {
        let (wires, dialed) = mpsc::unbounded_channel();
        let pool = Pool::with_dialer(settings, Arc::new(Wires(wires))).unwrap();
        Self { pool, timeouts: Timeouts::default(), dialed }
    }

    fn capped(max_connections: usize) -> Self {
        Self::new(Settings { max_connections, ..Settings::default() })
    }

    fn start(&self, request: Request) -> JoinHandle<Result<Response<Body>, Error>> {
        let (pool, timeouts) = (self.pool.clone(), self.timeouts);
        tokio::spawn(async move { pool.send(request, &timeouts).await })
    }

    /// Sends a request and reads its body, in the background.
    fn fetch(&self, request: Request) -> Fetch {
        let response = self.start(request);
        let abort = response.abort_handle();
        Fetch(tokio::spawn(async { read(response.await.unwrap()?.body_mut()).await }), abort)
    }

    async fn accept(&mut self) -> Peer {
        tokio::time::timeout(3600 * SECOND, self.dialed.recv()).await.expect("a dial").unwrap()
    }

    /// Starts a request on a new connection, and takes its head.
    async fn open(&mut self, request: Request) -> (Fetch, Peer) {
        let fetch = self.fetch(request);
        let mut peer = self.accept().await;
        peer.head().await;
        (fetch, peer)
    }

    /// The far end of a connection that has served one request.
    async fn warm(&mut self) -> Peer {
        let (fetch, mut peer) = self.open(get("/")).await;
        peer.say(OK).await;
        assert_eq!(fetch.text().await, "ok");
        peer
    }

    /// How many dials have not been accepted, once everything has come to rest.
    async fn dials(&mut self) -> usize {
        settle().await;
        self.dialed.len()
    }
}

struct Fetch(JoinHandle<Result<String, Error>>, tokio::task::AbortHandle);

impl Fetch {
    async fn text(self) -> String {
        self.0.await.unwrap().unwrap()
    }

    async fn error(self) -> Error {
        self.0.await.unwrap().unwrap_err()
    }

    fn cancel(self) {
        self.0.abort();
        self.1.abort();
    }
}

struct Peer {
    address: String,
    stream: DuplexStream,
}

impl Peer {
    async fn head(&mut self) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(self.stream.read_u8().await.unwrap().into());
        }
        head
    }

    async fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).await.unwrap();
        bytes
    }

    /// The pool may hang up before it has heard everything.
    async fn say(&mut self, bytes: impl AsRef<[u8]>) {
        _ = self.stream.write_all(bytes.as_ref()).await;
    }

    async fn is_closed(&mut self) -> bool {
        settle().await;
        self.stream.read_to_end(&mut Vec::new()).now_or_never().is_some()
    }
}

/// Lets every task run until it waits.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

fn get(link: &str) -> Request {
    let url = Url::parse("http://api.test").unwrap().join(link).unwrap();
    Request { method: Method::GET, url, headers: HeaderMap::new(), body: Bytes::new(), identity: true }
}

fn post(link: &str, body: impl Into<Bytes>) -> Request {
    Request { method: Method::POST, body: body.into(), ..get(link) }
}

async fn read(body: &mut Body) -> Result<String, Error> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.chunk().await? {
        assert!(!chunk.is_empty());
        bytes.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8(bytes).unwrap())
}

#[track_caller]
fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "`{words}` is not in: {error}");
}
