//! An HTTP/1 connection, driven by whoever is using it.

use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use flumen_codecs::Ending;
use http::{HeaderMap, header};
use http_body_util::Full;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::allowance::Allowance;
use super::link::{Framing, Head, MAX_HEAD, MAX_INTERIM, Piece, endless_interim, no_response, truncated};
use super::meter::{BURST, Meter, Metered};
use super::watch::{Expired, Watch};
use super::{Delivery, Error, ErrorKind, Request, Stream};

const MAX_HEADERS: usize = 256;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Gone once the connection has closed.
    driver: Option<http1::Connection<TokioIo<Metered>, Full<Bytes>>>,
    meter: Arc<Meter>,
    /// Whether the peer is a proxy that wants whole URLs.
    absolute_form: bool,
    reused: bool,
    /// The bytes read since the request left.
    received: usize,
    /// Present until the response's body has ended.
    incoming: Option<Incoming>,
    /// A server may accept a request before it has read all of it. It must still get the rest.
    owes_upload: bool,
    /// With TLS, that layer holds it.
    _allowance: Option<Allowance>,
}

/// How we speak HTTP/1, to servers and to proxies.
pub(super) fn builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .max_buf_size(BURST)
        .max_header_size(MAX_HEAD)
        .max_headers(MAX_HEADERS)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true);
    builder
}

impl Connection {
    pub async fn new(stream: Box<dyn Stream>, absolute_form: bool, has_tls: bool) -> Result<Self, Error> {
        let (stream, meter) = Metered::new(stream);
        let allowance = (!has_tls).then(Allowance::new);
        let most = allowance.as_ref().map_or(BURST, Allowance::bytes);
        let handshake = builder().max_buf_size(most).handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(|error| no_response(Delivery::Unsent, &error))?;
        Ok(Self {
            sender,
            driver: Some(driver),
            meter,
            absolute_form,
            reused: false,
            received: 0,
            incoming: None,
            owes_upload: false,
            _allowance: allowance,
        })
    }

    /// Whether both messages have finished and the connection is open.
    pub fn is_reusable(&self) -> bool {
        self.incoming.is_none() && self.sender.is_ready() && self.meter.is_flushed()
    }

    /// Does all the reading and writing that can be done now. On an idle connection, that notices a close.
    pub fn drive(&mut self, cx: &mut Context<'_>) {
        // An error that matters also reaches the response or its body.
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.driver = None;
        }
        let read = self.meter.take_read();
        self.received = self.received.saturating_add(read);
        if read >= BURST {
            cx.waker().wake_by_ref();
        }
    }

    pub async fn send(
        &mut self,
        request: &mut Request,
        watch: &mut Watch,
    ) -> Result<Result<Head, Error>, Expired> {
        let has_body = !request.body.is_empty();
        let reused = mem::replace(&mut self.reused, true);
        self.received = 0;
        let message = self.message(request);
        // Nothing wakes us for the response, so tokio's budget must not hold it back.
        let mut response = pin!(tokio::task::unconstrained(self.sender.try_send_request(message)));
        let mut work = |cx: &mut Context<'_>| {
            self.drive(cx);
            match response.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending if self.received > MAX_INTERIM => Poll::Ready(None),
                polled => polled.map(Some),
            }
        };
        Ok(match poll_fn(|cx| watch.poll(cx, &mut work)).await? {
            Some(Ok(response)) => self.accept(response, has_body),
            Some(Err(mut failure)) => Err(match failure.take_message() {
                Some(mut message) => {
                    request.headers = mem::take(message.headers_mut());
                    no_response(Delivery::Unsent, failure.error())
                }
                None if failure.error().is_parse() => unreadable(failure.error()),
                None if reused && self.received == 0 => no_response(Delivery::Stale, failure.error()),
                None => no_response(Delivery::MaybeProcessed, failure.error()),
            }),
            None => Err(endless_interim()),
        })
    }

    fn message(&self, request: &mut Request) -> http::Request<Full<Bytes>> {
        let url = &request.url;
        request.headers.entry(header::HOST).or_insert_with(|| url.origin().host_header().clone());
        let mut message = http::Request::new(Full::new(request.body.clone()));
        *message.method_mut() = request.method.clone();
        *message.uri_mut() = if self.absolute_form { url.absolute_form(None) } else { url.origin_form() };
        *message.headers_mut() = mem::take(&mut request.headers);
        message
    }

    fn accept(&mut self, response: http::Response<Incoming>, has_body: bool) -> Result<Head, Error> {
        let (head, incoming) = response.into_parts();
        let length = incoming.size_hint().exact();
        self.incoming = Some(incoming);
        self.owes_upload = has_body && head.status.is_success();
        let ending = if length.is_some() { Ending::Certain } else { ending_without_length(&head.headers)? };
        Ok(Head::from_parts(head, Framing { length, ending }))
    }

    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Piece> {
        if let Poll::Ready(piece) = self.take_piece() {
            return Poll::Ready(piece);
        }
        self.drive(cx);
        self.take_piece()
    }

    fn take_piece(&mut self) -> Poll<Piece> {
        if let Some(incoming) = &mut self.incoming {
            let frame = ready!(Pin::new(&mut *incoming).poll_frame(&mut Context::from_waker(Waker::noop())));
            let data = frame.transpose().map_err(|error| truncated(&error))?.and_then(|f| f.into_data().ok());
            if data.is_none() || incoming.is_end_stream() {
                self.incoming = None;
            }
            if data.is_some() {
                return Poll::Ready(Ok(data));
            }
        }
        let uploading = self.owes_upload && self.driver.is_some() && !self.is_reusable();
        if uploading { Poll::Pending } else { Poll::Ready(Ok(None)) }
    }
}

fn ending_without_length(headers: &HeaderMap) -> Result<Ending, Error> {
    let mut ending = Ending::Closed;
    let values = headers.get_all(header::TRANSFER_ENCODING).into_iter();
    for coding in values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')) {
        ending = match coding.trim_ascii() {
            // hyper would pass the chunks' sizes on as data (RFC 9112, section 6.3).
            _ if ending == Ending::Certain => {
                return Err(refusal("the server's `Transfer-Encoding` goes on after `chunked`".into()));
            }
            coding if coding.eq_ignore_ascii_case(b"chunked") => Ending::Certain,
            coding if coding.eq_ignore_ascii_case(b"identity") => Ending::Closed,
            coding => {
                let coding = coding.escape_ascii();
                return Err(refusal(format!(
                    "the server used `Transfer-Encoding: {coding}` without being asked"
                )));
            }
        };
    }
    Ok(ending)
}

fn unreadable(error: &hyper::Error) -> Error {
    if error.is_parse_too_large() {
        let size = MAX_HEAD >> 10;
        return refusal(format!(
            "the response's headers pass the limit of {size} KiB or {MAX_HEADERS} lines"
        ));
    }
    let message =
        format!("the response is not HTTP/1 ({error}); check the URL's scheme and port, and `http`");
    Error::new(ErrorKind::Broken, Delivery::MaybeProcessed, message)
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::Refused, Delivery::MaybeProcessed, message)
}
