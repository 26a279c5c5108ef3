//! Sends requests.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flumen_codecs::Ending;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Response, header};
use hyper::body::{Body as _, Incoming};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Delivery, Error, ErrorKind, Settings, Timeouts, Url};

/// A connection's bytes.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Stands in for TCP. Proxies, TLS and HTTP run on top of what it gives.
pub trait Dialer: Send + Sync {
    /// Opens a connection.
    fn dial(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;
}

/// One request, exactly as it is to be sent. The pool adds only `Host` and `Content-Length`.
#[derive(Clone, Debug)]
pub struct Request {
    /// The method.
    pub method: Method,
    /// Where it goes.
    pub url: Url,
    /// The headers.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
    /// Whether this origin may be shown the client certificate.
    pub identity: bool,
}

/// Connections to any number of origins.
#[derive(Clone)]
pub struct Pool(Option<Arc<dyn Dialer>>);

/// A response's body.
#[derive(Debug)]
pub struct Body(Incoming, Option<u64>);

fn broken(error: impl ToString) -> Error {
    Error::new(ErrorKind::Broken, Delivery::MaybeProcessed, error.to_string())
}

impl Pool {
    /// A pool that dials TCP.
    pub fn new(_: Settings) -> Result<Self, Error> {
        Ok(Self(None))
    }

    /// A pool that dials through `dialer`.
    pub fn with_dialer(_: Settings, dialer: Arc<dyn Dialer>) -> Result<Self, Error> {
        Ok(Self(Some(dialer)))
    }

    /// Sends a request, and returns when the response's headers have arrived.
    pub async fn send(&self, request: Request, _: &Timeouts) -> Result<Response<Body>, Error> {
        let origin = request.url.origin();
        let (host, port) = (origin.bare_host(), origin.port());
        let stream: Box<dyn Stream> = match &self.0 {
            Some(dialer) => dialer.dial(host, port).await.map_err(broken)?,
            None => Box::new(tokio::net::TcpStream::connect((host, port)).await.map_err(broken)?),
        };
        let io = hyper_util::rt::TokioIo::new(stream);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await.map_err(broken)?;
        tokio::spawn(connection);
        let mut message = http::Request::new(http_body_util::Full::new(request.body));
        *message.method_mut() = request.method;
        *message.uri_mut() = request.url.to_uri(false);
        *message.headers_mut() = request.headers;
        message.headers_mut().entry(header::HOST).or_insert(origin.host_header().clone());
        let response = sender.send_request(message).await.map_err(broken)?;
        let length = response.body().size_hint().exact();
        Ok(response.map(|body| Body(body, length)))
    }
}

impl Body {
    /// The next chunk, or `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        std::future::poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// Polls for the next chunk.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(cx)).transpose().map_err(broken)?;
        Poll::Ready(Ok(frame.and_then(|frame| frame.into_data().ok())))
    }

    /// How the end of this body is known.
    pub fn ending(&self) -> Ending {
        if self.1.is_some() { Ending::Certain } else { Ending::Closed }
    }

    /// The length that the server announced.
    pub fn length(&self) -> Option<u64> {
        self.1
    }
}
