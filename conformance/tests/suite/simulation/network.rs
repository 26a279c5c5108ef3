//! In-memory connections that break at any byte, with hyper's and h2's servers at their far end.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flumen::net::{Dialer, Stream};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt};
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::front::{Visit, answer};
use super::world::{Fault, World};

/// A wire that holds less than a request.
const NARROW: usize = 100;

pub struct Network(pub Arc<World>);

impl Dialer for Network {
    fn dial(&self, host: &str, _port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        Box::pin(connect(self.0.clone(), host.to_owned()))
    }
}

async fn connect(world: Arc<World>, host: String) -> io::Result<Box<dyn Stream>> {
    world.pass([1, 3]).await;
    world.note(format_args!("dial {host}"));
    let fault = world.fault(&Fault::OF_DIALS);
    let mut left = [usize::MAX; 2];
    match fault {
        Some(Fault::DialRefused) => return Err(io::ErrorKind::ConnectionRefused.into()),
        Some(Fault::DialStalled) => pending().await,
        Some(_) => left[world.choose([IN, IN, OUT])] = world.below(world.choose([300, 700, 1500])),
        None => {}
    }
    let held = *world.state().connections.entry(host.clone()).and_modify(|held| *held += 1).or_insert(1);
    world.require(held <= world.scenario.max_connections, || format!("{held} connections to {host}"));

    let width = world.choose([NARROW, 1 << 16, 1 << 16, 1 << 16]);
    world.state().has_narrow_wire |= width == NARROW;
    let (near, far) = tokio::io::duplex(width);
    let (go_away, orders) = mpsc::unbounded_channel();
    let visit = Visit { world: world.clone(), host: host.as_str().into(), go_away };
    match world.scenario.http2 {
        Some(streams) => drop(tokio::spawn(serve_http2(far, visit, orders, streams))),
        None => drop(tokio::spawn(serve_http1(far, visit, orders))),
    }
    Ok(Box::new(Wire { pipe: Some(near), left, fault, world, host }))
}

const IN: usize = 0;
const OUT: usize = 1;

/// The client's end of a connection.
struct Wire {
    /// `None` once it has broken.
    pipe: Option<DuplexStream>,
    /// How many more bytes pass in each direction.
    left: [usize; 2],
    fault: Option<Fault>,
    world: Arc<World>,
    host: String,
}

impl Wire {
    fn passed(&mut self, direction: usize, bytes: usize, cx: &Context<'_>) {
        self.left[direction] -= bytes;
        if self.left[direction] == 0 {
            self.pipe = None;
            self.world.note(format_args!("a connection to {} breaks", self.host));
            cx.waker().wake_by_ref();
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (most, fault) = (self.left[IN].min(out.remaining()).min(2048), self.fault);
        let Some(pipe) = &mut self.pipe else {
            return match fault {
                Some(Fault::WireStalled) => Poll::Pending,
                Some(Fault::WireReset) => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
                _ => Poll::Ready(Ok(())),
            };
        };
        let mut part = ReadBuf::new(out.initialize_unfilled_to(most));
        ready!(Pin::new(pipe).poll_read(cx, &mut part))?;
        let length = part.filled().len();
        out.advance(length);
        self.passed(IN, length, cx);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let most = self.left[OUT].min(bytes.len());
        // A socket takes bytes without knowing that nobody will read them.
        let Some(pipe) = &mut self.pipe else { return Poll::Ready(Ok(bytes.len())) };
        let length = ready!(Pin::new(pipe).poll_write(cx, &bytes[..most]))?;
        self.passed(OUT, length, cx);
        Poll::Ready(Ok(if self.pipe.is_some() { length } else { bytes.len() }))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.world.state().connections.entry(self.host.clone()).and_modify(|held| *held -= 1);
    }
}

type Orders = mpsc::UnboundedReceiver<Fault>;

async fn serve_http1(pipe: DuplexStream, visit: Visit, mut orders: Orders) {
    let service = service_fn(|request: Request<Incoming>| {
        let visit = visit.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
            let response = answer(visit, Request::from_parts(head, body)).await.map_err(hang_up)?;
            io::Result::Ok(
                response.map(|pieces| StreamBody::new(pieces.map_ok(Frame::data).map_err(hang_up))),
            )
        }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    let mut connection = pin!(builder.auto_date_header(false).serve_connection(TokioIo::new(pipe), service));
    loop {
        tokio::select! {
            biased;
            Some(order) = orders.recv() => match order {
                Fault::GoAway => connection.as_mut().graceful_shutdown(),
                _ => return,
            },
            _ = &mut connection => return,
        }
    }
}

fn hang_up(_: Reason) -> io::Error {
    io::ErrorKind::ConnectionAborted.into()
}

async fn serve_http2(pipe: DuplexStream, visit: Visit, mut orders: Orders, streams: u32) {
    let handshake = h2::server::Builder::new().max_concurrent_streams(streams).handshake(pipe);
    let Ok(mut connection) = handshake.await else { return };
    let mut handlers = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(order) = orders.recv() => match order {
                Fault::GoAway => connection.graceful_shutdown(),
                _ => connection.abrupt_shutdown(visit.world.choose([Reason::NO_ERROR, Reason::INTERNAL_ERROR])),
            },
            accepted = connection.accept() => match accepted {
                Some(Ok((request, sender))) => _ = handlers.spawn(serve_stream(visit.clone(), request, sender)),
                _ => return,
            },
        }
    }
}

async fn serve_stream(
    visit: Visit,
    request: Request<RecvStream>,
    mut sender: SendResponse<Bytes>,
) -> Option<()> {
    let (head, mut upload) = request.into_parts();
    let mut body = Vec::new();
    while let Some(piece) = upload.data().await {
        body.extend_from_slice(&piece.ok()?);
    }
    let answered = tokio::select! {
        biased;
        _ = poll_fn(|cx| sender.poll_reset(cx)) => return None,
        answered = answer(visit, Request::from_parts(head, body.into())) => answered,
    };
    let (head, mut pieces) = answered.map_err(|reason| sender.send_reset(reason)).ok()?.into_parts();
    let mut stream = sender.send_response(Response::from_parts(head, ()), false).ok()?;
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|reason| stream.send_reset(reason)).ok()?;
        stream.send_data(piece, false).ok()?;
    }
    stream.send_data(Bytes::new(), true).ok()
}
