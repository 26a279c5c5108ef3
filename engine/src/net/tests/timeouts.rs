use tokio::time::Instant;

use super::*;

const TEN_BYTES: &str = "HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\n";

fn network(read: u32, total: Option<u32>) -> Network {
    let timeouts =
        Timeouts { read: Some(read * SECOND), total: total.map(|n| n * SECOND), ..Timeouts::default() };
    Network { timeouts, ..Network::capped(1) }
}

/// Checks which setting a timeout names, and after how many seconds it comes.
async fn assert_times_out(fetch: Fetch, setting: &str, seconds: u64) -> Error {
    let start = Instant::now();
    let error = fetch.error().await;
    assert_says(&error, setting);
    assert_eq!((error.kind(), start.elapsed().as_secs()), (ErrorKind::Timeout, seconds));
    error
}

#[tokio::test(start_paused = true)]
async fn a_dial_and_its_handshake_are_limited() {
    for url in ["http://void.test", "https://silent.test"] {
        let net = network(60, None);
        let error = assert_times_out(net.fetch(get(url)), "timeout.connect", 10).await;
        assert_eq!(error.delivery(), Delivery::Unsent);
        let net = network(60, Some(3));
        assert_times_out(net.fetch(get(url)), "timeout.total", 3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn silence_times_out_before_and_after_the_head_and_in_an_upload() {
    let mut net = network(5, None);
    for (request, said) in [(get("/"), ""), (get("/"), TEN_BYTES), (post("/", vec![0; 1 << 20]), "")] {
        let (fetch, mut peer) = net.open(request).await;
        peer.say(said).await;
        let error = assert_times_out(fetch, "timeout.read", 5).await;
        assert_eq!(error.delivery(), Delivery::MaybeProcessed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reused_connection_takes_the_limit_of_each_request() {
    let mut net = network(60, None);
    let _peer = net.warm().await;
    net.timeouts.read = Some(2 * SECOND);
    assert_times_out(net.fetch(get("/")), "timeout.read", 2).await;
    let _peer = net.warm().await;
    net.timeouts.read = Some(20 * SECOND);
    assert_times_out(net.fetch(get("/")), "timeout.read", 20).await;
}

#[tokio::test(start_paused = true)]
async fn a_trickle_either_way_is_no_silence() {
    let mut net = network(5, None);
    let (fetch, mut peer) = net.open(post("/", vec![0; 160 << 10])).await;
    for _ in 0..10 {
        sleep(2 * SECOND).await;
        peer.take(16 << 10).await;
    }
    for byte in TEN_BYTES.bytes().chain(*b"0123456789") {
        peer.say([byte]).await;
        sleep(4 * SECOND).await;
    }
    assert_eq!(fetch.text().await, "0123456789");
}

#[tokio::test(start_paused = true)]
async fn a_trickle_uses_up_the_total() {
    let mut net = network(5, Some(10));
    let (fetch, mut peer) = net.open(get("/")).await;
    peer.say(TEN_BYTES).await;
    for _ in 0..2 {
        sleep(4 * SECOND).await;
        peer.say("x").await;
    }
    assert_times_out(fetch, "timeout.total", 2).await;
}

#[tokio::test(start_paused = true)]
async fn our_own_delays_count_toward_no_limit() {
    let mut net = network(5, Some(10));
    let (first, queued) = (net.start(get("/")), net.start(get("/")));
    let mut peer = net.accept().await;
    peer.head().await;
    peer.say(format!("{TEN_BYTES}0")).await;
    let mut body = first.await.unwrap().unwrap().into_body();
    assert_eq!(body.chunk().await.unwrap().unwrap(), "0");

    // The consumer is away, then asks and is away again while the answer comes.
    sleep(100 * SECOND).await;
    assert!(body.chunk().now_or_never().is_none());
    peer.say("1").await;
    sleep(100 * SECOND).await;
    assert_eq!(body.chunk().await.unwrap().unwrap(), "1");
    assert!(body.chunk().now_or_never().is_none());
    peer.say("23456789").await;
    assert_eq!(read(&mut body).await.unwrap(), "23456789");

    peer.head().await;
    sleep(4 * SECOND).await;
    peer.say(OK).await;
    assert_eq!(queued.await.unwrap().unwrap().body().sent_at().elapsed().as_secs(), 4);
}
