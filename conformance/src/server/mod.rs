//! A scripted HTTP/1.1 server on loopback, with a thread for each connection.

mod reply;
mod request;

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use reply::After;
pub use reply::Reply;
pub use request::Request;

/// Answers each request by calling a closure, and remembers what it was asked.
///
/// It stops when dropped, and then fails the test if the closure ever panicked.
pub struct Server {
    port: u16,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    tls: Option<Arc<ServerConfig>>,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    seen: HashMap<(String, String, Vec<u8>), usize>,
    open: HashMap<usize, Arc<TcpStream>>,
    connections: usize,
    in_flight: usize,
    peak: usize,
    stopped: bool,
    panicked: bool,
}

impl Server {
    /// Serves plain HTTP on a free port. The script runs on many threads at once.
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen(Shared { script: Box::new(script), tls: None, log: Mutex::default() })
    }

    /// Serves HTTPS; see [`Identity::server_config`](crate::Identity::server_config).
    pub fn start_tls(tls: ServerConfig, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen(Shared { script: Box::new(script), tls: Some(Arc::new(tls)), log: Mutex::default() })
    }

    fn listen(shared: Shared) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(shared);
        let accepting = Arc::clone(&shared);
        Self { port, shared, acceptor: Some(thread::spawn(move || accepting.accept(&listener))) }
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL of `path`; `""` gives the origin.
    pub fn url(&self, path: &str) -> String {
        let scheme = if self.shared.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}{path}", self.port)
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.log().requests.clone()
    }

    /// The target of every request so far.
    pub fn targets(&self) -> Vec<String> {
        self.shared.log().requests.iter().map(|request| request.target.clone()).collect()
    }

    /// How many requests have arrived.
    pub fn count(&self) -> usize {
        self.shared.log().requests.len()
    }

    /// How many connections were accepted.
    pub fn connections(&self) -> usize {
        self.shared.log().connections
    }

    /// The most requests that were being answered at one time.
    pub fn peak_concurrency(&self) -> usize {
        self.shared.log().peak
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mut log = self.shared.log();
        log.stopped = true;
        for socket in log.open.values() {
            _ = socket.shutdown(Shutdown::Both);
        }
        let panicked = log.panicked;
        drop(log);
        // One more connection wakes the acceptor, which then sees that it is stopped.
        if let (Ok(_), Some(acceptor)) =
            (TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)), self.acceptor.take())
        {
            _ = acceptor.join();
        }
        assert!(!panicked || thread::panicking(), "the server's script panicked");
    }
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for socket in listener.incoming().flatten().map(Arc::new) {
            let mut log = self.log();
            if log.stopped {
                return;
            }
            let connection = log.connections;
            log.connections += 1;
            log.open.insert(connection, Arc::clone(&socket));
            let shared = Arc::clone(&self);
            thread::spawn(move || {
                // An I/O error is the client leaving, which is the client's right.
                let served = catch_unwind(AssertUnwindSafe(|| shared.serve(&socket, connection)));
                let mut log = shared.log();
                log.panicked |= served.is_err();
                log.open.remove(&connection);
            });
        }
    }

    fn serve(&self, socket: &TcpStream, connection: usize) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let Some(config) = &self.tls else { return self.converse(socket, connection) };
        let mut stream = StreamOwned::new(ServerConnection::new(Arc::clone(config)).unwrap(), socket);
        self.converse(&mut stream, connection)?;
        stream.conn.send_close_notify();
        stream.flush()
    }

    fn converse(&self, stream: impl Read + Write, connection: usize) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut request = Request::read(&mut stream, connection)?;
            let in_flight = self.record(&mut request);
            match (self.script)(&request).write(stream.get_mut(), request.method == "HEAD", in_flight)? {
                After::Reuse => {}
                After::Close => return Ok(()),
                After::Stall => return io::copy(&mut stream, &mut io::sink()).map(drop),
            }
        }
    }

    fn record(&self, request: &mut Request) -> InFlight<'_> {
        let mut log = self.log();
        request.index = log.requests.len();
        let key = (request.method.clone(), request.target.clone(), request.body.clone());
        request.repeats = *log.seen.entry(key).and_modify(|repeats| *repeats += 1).or_default();
        log.requests.push(request.clone());
        log.in_flight += 1;
        log.peak = log.peak.max(log.in_flight);
        InFlight(self)
    }
}

struct InFlight<'a>(&'a Shared);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.log().in_flight -= 1;
    }
}
