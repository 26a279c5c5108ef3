//! An HTTP/2 connection and its streams.
//!
//! This uses h2 without hyper's wrapper, which spawns a task for each request and hides both the progress of an
//! upload and the arrival of the server's settings.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use flumen_codecs::Ending;
use h2::client::SendRequest;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, HeaderName, header};
use tokio::task::AbortHandle;

use super::link::{Framing, Head, MAX_HEAD, MAX_INTERIM, Piece, endless_interim, no_response, truncated};
use super::meter::{BURST, Meter, Metered};
use super::watch::{Expired, Watch};
use super::{Delivery, Error, ErrorKind, Request, Stream};

/// The largest there is. A stream that nobody reads must not hold up the others, and h2 gives up on a connection
/// whose unread small frames pass half of this. The streams' own windows bound the memory.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

/// What the windows of all of an origin's streams may add up to.
const WINDOW_BUDGET: usize = 16 << 20;

/// An upload is queued in pieces of this size, so that its progress shows.
const UPLOAD_PIECE: usize = 64 << 10;

/// RFC 9113, section 8.2.2.
const CONNECTION_HEADERS: [HeaderName; 6] = [
    header::CONNECTION,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// Closes when dropped.
pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    task: AbortHandle,
    answered: AtomicBool,
    distrusted: AtomicBool,
}

impl Connection {
    /// Returns once the server's settings have come, so that its limit on streams is never overrun.
    /// `requests` is how many are expected at once.
    pub async fn new(stream: Box<dyn Stream>, requests: usize) -> Result<Self, h2::Error> {
        let (stream, meter) = Metered::new(stream);
        let (sender, mut driver) = h2::client::Builder::new()
            .enable_push(false)
            .initial_max_send_streams(0)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_window_size((WINDOW_BUDGET / requests).clamp(128 << 10, 4 << 20) as u32)
            .max_frame_size(BURST as u32)
            .max_header_list_size(MAX_HEAD as u32)
            .max_concurrent_reset_streams(1024)
            .handshake(stream)
            .await?;
        poll_fn(|cx| match Pin::new(&mut driver).poll(cx) {
            Poll::Ready(closed) => Poll::Ready(closed.and(Err(Reason::NO_ERROR.into()))),
            Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
        let task = tokio::spawn(drive(driver, meter)).abort_handle();
        Ok(Self { sender, task, answered: false.into(), distrusted: false.into() })
    }

    /// How many streams may be open at once: none after a GOAWAY or a failure.
    pub fn capacity(&self) -> usize {
        let ready = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        let open = matches!(ready, Poll::Ready(Ok(()))) && !self.distrusted.load(Relaxed);
        if open { self.sender.current_max_send_streams() } else { 0 }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Runs the connection, and lets its readers have each burst before it reads the next.
async fn drive(mut driver: h2::client::Connection<Metered>, meter: Arc<Meter>) {
    // An error that matters also reaches the streams.
    while poll_fn(|cx| match Pin::new(&mut driver).poll(cx) {
        Poll::Ready(_) => Poll::Ready(false),
        Poll::Pending if meter.take_read() >= BURST => Poll::Ready(true),
        Poll::Pending => Poll::Pending,
    })
    .await
    {
        tokio::task::yield_now().await;
    }
}

/// Room for one stream at a time on a connection.
pub(super) struct Channel {
    pub connection: Arc<Connection>,
    /// The stream's sending half, and what it has yet to send.
    upload: Option<(SendStream<Bytes>, Bytes)>,
    download: Option<RecvStream>,
    /// A server may accept a request before it has read all of it. It must still get the rest.
    owes_upload: bool,
}

impl Channel {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, upload: None, download: None, owes_upload: false }
    }

    /// Cancels the stream if it is still open.
    pub fn clear(&mut self) {
        (self.upload, self.download) = (None, None);
    }

    /// Admits no more streams. After a timeout the whole connection may be dead, and a retry must not share it.
    pub fn distrust_connection(&self) {
        self.connection.distrusted.store(true, Relaxed);
    }

    pub async fn send(
        &mut self,
        request: &Request,
        watch: &mut Watch,
    ) -> Result<Result<Head, Error>, Expired> {
        let reused = self.connection.answered.load(Relaxed);
        let opened = self.connection.sender.clone().send_request(message(request), request.body.is_empty());
        let (mut response, stream) = match opened {
            Ok(halves) => halves,
            Err(error) => return Ok(Err(no_response(Delivery::Unsent, &error))),
        };
        self.upload = (!request.body.is_empty()).then(|| (stream, request.body.clone()));
        self.queue_piece(UPLOAD_PIECE);
        let mut interim = 0;
        let mut work = |cx: &mut Context<'_>| {
            self.poll_upload(cx);
            while let Some(head) = ready!(response.poll_informational(cx)) {
                interim += size(head.map_err(|error| unanswered(&error, reused))?.headers());
                if interim > MAX_INTERIM {
                    return Poll::Ready(Err(endless_interim()));
                }
            }
            Pin::new(&mut response).poll(cx).map_err(|error| unanswered(&error, reused))
        };
        Ok(poll_fn(|cx| watch.poll(cx, &mut work)).await?.map(|response| self.accept(response)))
    }

    fn accept(&mut self, response: http::Response<RecvStream>) -> Head {
        let (head, download) = response.into_parts();
        let announced = || head.headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let length = if download.is_end_stream() { Some(0) } else { announced() };
        self.download = Some(download);
        self.owes_upload = head.status.is_success();
        self.connection.answered.store(true, Relaxed);
        Head::from_parts(head, Framing { length, ending: Ending::Certain })
    }

    fn queue_piece(&mut self, most: usize) {
        let Some((stream, rest)) = &mut self.upload else { return };
        let piece = rest.split_to(rest.len().min(most));
        if stream.send_data(piece, rest.is_empty()).is_err() || rest.is_empty() {
            self.upload = None;
        }
    }

    /// Queues a piece whenever the last has room. Why an upload failed shows in the response.
    fn poll_upload(&mut self, cx: &mut Context<'_>) {
        while let Some((stream, rest)) = &mut self.upload {
            // Asking for more would tie up the connection's window while we are not polled.
            stream.reserve_capacity(1);
            if stream.capacity() > 0 {
                // The last byte goes alone, so the upload is over only when the server has room for all of it.
                let most = (rest.len() - 1).clamp(1, UPLOAD_PIECE);
                self.queue_piece(most);
                continue;
            }
            match stream.poll_capacity(cx) {
                Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(_) => self.upload = None,
                Poll::Pending => return,
            }
        }
    }

    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Piece> {
        self.poll_upload(cx);
        while let Some(download) = &mut self.download {
            match ready!(download.poll_data(cx)).transpose().map_err(|error| truncated(&error))? {
                Some(data) if data.is_empty() => {}
                Some(data) => {
                    download
                        .flow_control()
                        .release_capacity(data.len())
                        .map_err(|error| truncated(&error))?;
                    return Poll::Ready(Ok(Some(data)));
                }
                None => self.download = None,
            }
        }
        if self.owes_upload && self.upload.is_some() { Poll::Pending } else { Poll::Ready(Ok(None)) }
    }
}

/// The size of a response's head, as RFC 9113 counts it in section 6.5.2.
fn size(headers: &HeaderMap) -> usize {
    let fields = headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    fields.chain([":status".len() + 3]).map(|field| field + 32).sum()
}

/// The error for a stream that ended before its response, on a connection that may have been `reused`.
fn unanswered(error: &h2::Error, reused: bool) -> Error {
    match error.reason() {
        // h2 reports the server's GOAWAY only to the streams above its last ID.
        reason if error.is_remote() && (error.is_go_away() || reason == Some(Reason::REFUSED_STREAM)) => {
            no_response(Delivery::Unsent, error)
        }
        Some(Reason::HTTP_1_1_REQUIRED) => {
            let message = "the server wants HTTP/1.1 for this request; set `http = \"1.1\"`";
            Error::new(ErrorKind::Refused, Delivery::MaybeProcessed, message)
        }
        // h2 gives one code for both causes.
        Some(reason) if error.is_library() => {
            let message = format!(
                "the response is not valid HTTP/2, or its headers pass the limit of {} KiB ({reason:?}); \
                 try `http = \"1.1\"`",
                MAX_HEAD >> 10
            );
            Error::new(ErrorKind::Broken, Delivery::MaybeProcessed, message)
        }
        _ if reused && error.is_io() => no_response(Delivery::Stale, error),
        _ => no_response(Delivery::MaybeProcessed, error),
    }
}

/// Copies the request, which is needed again if the server refuses the stream.
fn message(request: &Request) -> http::Request<()> {
    let mut message = http::Request::new(());
    let headers = message.headers_mut();
    headers.clone_from(&request.headers);
    for name in CONNECTION_HEADERS {
        headers.remove(name);
    }
    let authority = headers.remove(header::HOST).and_then(|host| host.as_bytes().try_into().ok());
    *message.uri_mut() = request.url.absolute_form(authority);
    *message.method_mut() = request.method.clone();
    message
}
