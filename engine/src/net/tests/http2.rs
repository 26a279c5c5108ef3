use h2::Reason;
use h2::server::SendResponse;

use super::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 200` in HPACK.
const STATUS_200: u8 = 0x88;

fn network(max_connections: usize) -> Network {
    Network::new(Settings { http: HttpVersion::Http2, max_connections, ..Settings::default() })
}

/// A server that is played frame by frame.
struct Frames(Peer);

impl Frames {
    async fn accept(net: &mut Network, max_streams: u8) -> Self {
        let mut server = Self(net.accept().await);
        assert!(server.0.take(24).await.starts_with(b"PRI * HTTP/2.0"));
        server.send(SETTINGS, 0, 0, &[0, 3, 0, 0, 0, max_streams]).await;
        server.expect(SETTINGS).await;
        server.send(SETTINGS, ACK, 0, &[]).await;
        server
    }

    async fn send(&mut self, kind: u8, flags: u8, stream: u8, payload: &[u8]) {
        self.0.say([&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()).await;
    }

    /// Skips to the next frame of this kind, and returns its stream.
    async fn expect(&mut self, kind: u8) -> u8 {
        loop {
            let head = self.0.take(9).await;
            self.0.take(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize).await;
            if head[3] == kind {
                return head[8];
            }
        }
    }

    async fn answer(&mut self, stream: u8, body: &str) {
        self.send(HEADERS, END_HEADERS, stream, &[STATUS_200]).await;
        self.send(DATA, END_STREAM, stream, body.as_bytes()).await;
    }

    async fn answer_next(&mut self, body: &str) {
        let stream = self.expect(HEADERS).await;
        self.answer(stream, body).await;
    }

    async fn reset(&mut self, stream: u8, reason: Reason) {
        self.send(RST_STREAM, 0, stream, &u32::from(reason).to_be_bytes()).await;
    }

    async fn go_away(&mut self, last: u8, reason: Reason) {
        self.send(GOAWAY, 0, 0, &[[0, 0, 0, last], u32::from(reason).to_be_bytes()].concat()).await;
    }
}

type Exchange = (http::Request<h2::RecvStream>, SendResponse<Bytes>);

/// A server with real flow control.
async fn serve(net: &mut Network) -> mpsc::UnboundedReceiver<Exchange> {
    let mut connection = h2::server::handshake(net.accept().await.stream).await.unwrap();
    let (sender, requests) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(exchange)) = connection.accept().await {
            _ = sender.send(exchange);
        }
    });
    requests
}

fn respond(mut response: SendResponse<Bytes>, body: impl Into<Bytes>) {
    response.send_response(Response::new(()), false).unwrap().send_data(body.into(), true).unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_stream_limit_opens_more_connections_up_to_the_cap() {
    let mut net = network(2);
    let fetches: Vec<_> = (0..5).map(|_| net.fetch(get("/"))).collect();
    assert_eq!(net.dials().await, 1);
    let (mut first, mut second) = (Frames::accept(&mut net, 2).await, Frames::accept(&mut net, 2).await);
    for server in [&mut first, &mut second] {
        assert_eq!([server.expect(HEADERS).await, server.expect(HEADERS).await], [1, 3]);
    }

    // A stream counts until its body ends.
    first.send(HEADERS, END_HEADERS, 1, &[STATUS_200]).await;
    assert_eq!(net.dials().await, 0);
    second.answer(1, "ok").await;
    second.answer_next("ok").await;
    second.answer(3, "ok").await;
    first.answer(3, "ok").await;
    first.send(DATA, END_STREAM, 1, b"ok").await;
    for fetch in fetches {
        assert_eq!(fetch.text().await, "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn after_goaway_accepted_streams_finish_and_the_rest_move() {
    let mut net = network(2);
    let (accepted, moved) = (net.fetch(post("/", "a")), net.fetch(post("/", "b")));
    let mut old = Frames::accept(&mut net, 100).await;
    assert_eq!([old.expect(HEADERS).await, old.expect(HEADERS).await], [1, 3]);
    old.go_away(1, Reason::NO_ERROR).await;
    let mut new = Frames::accept(&mut net, 100).await;
    new.answer_next("moved").await;
    assert_eq!(moved.text().await, "moved");
    let later = net.fetch(get("/"));
    new.answer_next("later").await;
    old.answer(1, "accepted").await;
    assert_eq!((&*accepted.text().await, &*later.text().await), ("accepted", "later"));
}

#[tokio::test(start_paused = true)]
async fn a_stream_within_goaway_is_not_resent_when_the_connection_dies() {
    for reason in [Reason::NO_ERROR, Reason::INTERNAL_ERROR] {
        let mut net = network(2);
        let fetch = net.fetch(post("/", "a"));
        let mut server = Frames::accept(&mut net, 100).await;
        server.expect(DATA).await;
        server.go_away(1, reason).await;
        settle().await;
        drop(server);
        assert_eq!((fetch.error().await.delivery(), net.dials().await), (Delivery::MaybeProcessed, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_refused_stream_is_resent_and_not_for_ever() {
    let mut net = network(1);
    let fetch = net.fetch(post("/", "a"));
    let mut server = Frames::accept(&mut net, 100).await;
    for _ in 0..5 {
        let stream = server.expect(DATA).await;
        server.reset(stream, Reason::REFUSED_STREAM).await;
    }
    assert_eq!(fetch.error().await.delivery(), Delivery::Unsent);

    let fetch = net.fetch(post("/", "a"));
    let stream = server.expect(DATA).await;
    server.reset(stream, Reason::INTERNAL_ERROR).await;
    assert_eq!(fetch.error().await.delivery(), Delivery::MaybeProcessed);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stops_short_is_truncated() {
    let mut net = network(1);
    let reset = net.fetch(get("/"));
    let mut server = Frames::accept(&mut net, 100).await;
    server.expect(HEADERS).await;
    server.send(HEADERS, END_HEADERS, 1, &[STATUS_200]).await;
    server.send(DATA, 0, 1, b"half").await;
    settle().await;
    server.reset(1, Reason::NO_ERROR).await;
    assert_says(&reset.error().await, "truncated");

    let short = net.fetch(get("/"));
    server.expect(HEADERS).await;
    let content_length_9 = [STATUS_200, 0x0f, 0x0d, 1, b'9'];
    server.send(HEADERS, END_HEADERS, 3, &content_length_9).await;
    server.send(DATA, END_STREAM, 3, b"half").await;
    assert_says(&short.error().await, "truncated");

    let cut = net.fetch(get("/"));
    server.expect(HEADERS).await;
    server.send(HEADERS, END_HEADERS, 5, &[STATUS_200]).await;
    settle().await;
    drop(server);
    assert_says(&cut.error().await, "truncated");
}

#[tokio::test(start_paused = true)]
async fn interim_responses_are_passed_over_but_not_for_ever() {
    let status_102 = [0x08, 3, b'1', b'0', b'2'];
    let mut net = network(1);
    let fetch = net.fetch(get("/"));
    let mut server = Frames::accept(&mut net, 100).await;
    server.expect(HEADERS).await;
    for _ in 0..3 {
        sleep(40 * SECOND).await;
        server.send(HEADERS, END_HEADERS, 1, &status_102).await;
    }
    server.answer(1, "ok").await;
    assert_eq!(fetch.text().await, "ok");

    let fetch = net.fetch(get("/"));
    server.expect(HEADERS).await;
    for _ in 0..25_000 {
        server.send(HEADERS, END_HEADERS, 3, &status_102).await;
    }
    assert_says(&fetch.error().await, "1 MiB of interim");
}

#[tokio::test(start_paused = true)]
async fn too_many_headers_name_the_limit() {
    let mut net = network(1);
    let fetch = net.fetch(get("/"));
    let mut server = Frames::accept(&mut net, 100).await;
    server.expect(HEADERS).await;
    server.send(HEADERS, 0, 1, &[STATUS_200]).await;
    // Each byte stands for `accept-encoding: gzip, deflate`.
    for flags in [0; 9].into_iter().chain([END_HEADERS]) {
        server.send(CONTINUATION, flags, 1, &[0x90; 250]).await;
    }
    assert_says(&fetch.error().await, "limit of 128 KiB");
}

#[tokio::test(start_paused = true)]
async fn a_whole_answer_stands_when_the_server_then_stops_the_upload() {
    let mut net = network(1);
    let fetch = net.fetch(post("/", vec![7; 1 << 20]));
    let mut server = Frames::accept(&mut net, 100).await;
    server.answer_next("ok").await;
    server.reset(1, Reason::NO_ERROR).await;
    tokio::spawn(async move { server.0.stream.read_to_end(&mut Vec::new()).await });
    assert_eq!(fetch.text().await, "ok");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_body_cancels_its_stream_and_a_timeout_retires_the_connection() {
    let mut net = network(1);
    let dropped = net.start(get("/"));
    let mut server = Frames::accept(&mut net, 1).await;
    server.expect(HEADERS).await;
    server.send(HEADERS, END_HEADERS, 1, &[STATUS_200]).await;
    drop(dropped.await.unwrap().unwrap());
    assert_eq!(server.expect(RST_STREAM).await, 1);

    assert_says(&net.fetch(get("/")).error().await, "timeout.read");
    let retry = net.fetch(get("/"));
    Frames::accept(&mut net, 1).await.answer_next("ok").await;
    assert_eq!(retry.text().await, "ok");
    assert!(server.0.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn unread_streams_are_bounded_and_hold_up_no_other() {
    let mut net = network(64);
    let parked: Vec<_> = (0..20).map(|_| net.start(get("/"))).collect();
    let mut requests = serve(&mut net).await;
    let (large, mut streams) = (Bytes::from(vec![b'x'; 1 << 20]), Vec::new());
    for _ in &parked {
        let mut stream = requests.recv().await.unwrap().1.send_response(Response::new(()), false).unwrap();
        stream.send_data(large.clone(), false).unwrap();
        streams.push(stream);
    }
    settle().await;
    for stream in &mut streams {
        stream.reserve_capacity(1);
        assert_eq!(stream.capacity(), 0);
    }
    let other = net.fetch(get("/"));
    respond(requests.recv().await.unwrap().1, large);
    assert_eq!(other.text().await.len(), 1 << 20);
}

#[tokio::test(start_paused = true)]
async fn a_slow_consumer_of_tiny_frames_loses_none_and_gets_them_in_few_chunks() {
    let mut net = network(16);
    let response = net.start(get("/"));
    let mut server = Frames::accept(&mut net, 100).await;
    server.expect(HEADERS).await;
    server.send(HEADERS, END_HEADERS, 1, &[STATUS_200]).await;
    let mut body = response.await.unwrap().unwrap().into_body();
    let lines: Vec<_> = (0..30_000).map(|n| format!("{n}\n")).collect();
    for line in &lines {
        server.send(DATA, 0, 1, line.as_bytes()).await;
    }
    sleep(600 * SECOND).await;
    assert!(body.chunk().await.unwrap().unwrap() == lines.concat());
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_goes_on_even_after_its_answer_and_a_stalled_one_times_out() {
    let mut net = network(1);
    let mut request = post("/x", vec![7; 1 << 20]);
    request.headers.insert("connection", "keep-alive".parse().unwrap());
    request.headers.insert("host", "alias.test".parse().unwrap());
    let fetch = net.fetch(request);
    let mut requests = serve(&mut net).await;
    let (request, response) = requests.recv().await.unwrap();
    assert_eq!(request.uri(), "http://alias.test/x");
    assert_eq!(format!("{:?}", request.headers()), r#"{"content-length": "1048576"}"#);
    respond(response, "ok");
    let (mut upload, mut received) = (request.into_body(), 0);
    while let Some(data) = upload.data().await {
        let length = data.unwrap().len();
        received += length;
        sleep(SECOND).await;
        upload.flow_control().release_capacity(length).unwrap();
    }
    assert_eq!((received, &*fetch.text().await), (1 << 20, "ok"));

    assert_says(&net.fetch(post("/", vec![7; 1 << 20])).error().await, "timeout.read");
}

#[tokio::test(start_paused = true)]
async fn an_http1_server_is_told_apart_before_anything_is_sent() {
    let mut net = network(1);
    let fetch = net.fetch(post("/", "a"));
    let mut peer = net.accept().await;
    peer.say("HTTP/1.1 400 Bad Request\r\n\r\n").await;
    let error = fetch.error().await;
    assert_says(&error, "remove `http = \"2\"`");
    assert_eq!((error.delivery(), error.is_permanent()), (Delivery::Unsent, true));
}
