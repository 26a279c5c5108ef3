use flumen_codecs::Ending;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_connection_is_reused_and_each_request_states_its_true_length() {
    let mut net = Network::capped(4);
    let mut peer = net.warm().await;
    let mut misstated = post("/c", "abc");
    misstated.headers.insert("content-length", 1.into());
    for (request, head) in [
        (get("/a?b"), "GET /a?b HTTP/1.1\r\nhost: api.test\r\n\r\n"),
        (post("/b", ""), "POST /b HTTP/1.1\r\ncontent-length: 0\r\nhost: api.test\r\n\r\n"),
        (misstated, "POST /c HTTP/1.1\r\ncontent-length: 3\r\nhost: api.test\r\n\r\n"),
    ] {
        let (body, fetch) = (request.body.clone(), net.fetch(request));
        assert_eq!(peer.head().await, head);
        assert_eq!(peer.take(body.len()).await, body);
        peer.say(OK).await;
        assert_eq!(fetch.text().await, "ok");
    }
    assert_eq!(net.dials().await, 0);
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_order_within_the_cap() {
    let mut net = Network::capped(1);
    let (_first, mut peer) = net.open(get("/")).await;
    let mut waiting: Vec<_> = (0..5).map(|n| net.fetch(get(&format!("/{n}")))).collect();
    assert_eq!(net.dials().await, 0);
    waiting.remove(2).cancel();
    for n in [0, 1, 3, 4] {
        peer.say(OK).await;
        assert!(peer.head().await.starts_with(&format!("GET /{n} ")));
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_request_or_a_body_closes_its_connection_and_serves_the_next() {
    let mut net = Network::capped(1);
    for said in ["", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf"] {
        let (cancelled, mut old) = net.open(get("/")).await;
        old.say(said).await;
        let next = net.fetch(get("/"));
        assert_eq!(net.dials().await, 0);
        cancelled.cancel();
        assert!(old.is_closed().await);
        net.accept().await.head().await;
        next.error().await;
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_dial_lets_the_next_request_dial() {
    let mut net = Network::capped(1);
    let (first, _second) = (net.fetch(get("//void.test")), net.fetch(get("//void.test")));
    assert_eq!(net.dials().await, 1);
    first.cancel();
    assert_eq!(net.dials().await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_small_body_frees_its_connection_unread() {
    let mut net = Network::capped(1);
    let unread = net.start(get("/"));
    let mut peer = net.accept().await;
    peer.head().await;
    peer.say("HTTP/1.1 302 Found\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n").await;
    let mut unread = unread.await.unwrap().unwrap();
    let _next = net.fetch(get("/next"));
    assert!(peer.head().await.starts_with("GET /next "));
    assert_eq!(unread.body_mut().chunk().await.unwrap().unwrap(), "ab");
}

#[tokio::test(start_paused = true)]
async fn the_latest_connection_is_taken_first_and_idle_ones_are_closed() {
    let mut net = Network::new(Settings { idle: 10 * SECOND, ..Settings::default() });
    let (a, mut older) = net.open(get("/")).await;
    let (b, mut newer) = net.open(get("/")).await;
    older.say(OK).await;
    a.text().await;
    newer.say(OK).await;
    b.text().await;
    sleep(8 * SECOND).await;
    let fetch = net.fetch(get("/"));
    newer.head().await;
    newer.say(OK).await;
    fetch.text().await;
    sleep(3 * SECOND).await;
    assert_eq!((older.is_closed().await, newer.is_closed().await), (true, false));
    drop(net);
    assert!(newer.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_watched_for_its_end() {
    let mut net = Network::capped(1);
    let mut peer = net.warm().await;
    peer.stream.shutdown().await.unwrap();
    sleep(2 * SECOND).await;
    assert!(peer.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn idle_connections_are_kept_for_a_bounded_number_of_origins() {
    let mut net = Network::capped(1);
    let mut peers = Vec::new();
    for n in 0..130 {
        let (fetch, mut peer) = net.open(get(&format!("//host{n}.test"))).await;
        peer.say(OK).await;
        fetch.text().await;
        peers.push(peer);
    }
    assert_eq!((peers[1].is_closed().await, peers[2].is_closed().await), (true, false));
}

#[tokio::test(start_paused = true)]
async fn a_post_that_was_never_written_moves_to_a_new_connection() {
    for parting_words in ["", "HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n"] {
        let mut net = Network::capped(1);
        net.warm().await.say(parting_words).await;
        let mut request = post("/", "once");
        request.headers.insert("x-kept", 1.into());
        let fetch = net.fetch(request);
        let mut peer = net.accept().await;
        assert!(peer.head().await.contains("x-kept: 1"));
        assert_eq!(peer.take(4).await, b"once");
        peer.say(OK).await;
        assert_eq!(fetch.text().await, "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn a_written_request_is_never_resent_and_says_how_far_it_got() {
    for (reused, said, delivery) in [
        (true, "", Delivery::Stale),
        (true, "HTT", Delivery::MaybeProcessed),
        (false, "", Delivery::MaybeProcessed),
    ] {
        let mut net = Network::capped(1);
        let warm = if reused { Some(net.warm().await) } else { None };
        let fetch = net.fetch(post("/", ""));
        let mut peer = if let Some(peer) = warm { peer } else { net.accept().await };
        peer.head().await;
        peer.say(said).await;
        drop(peer);
        let error = fetch.error().await;
        assert_eq!((error.delivery(), error.is_permanent(), net.dials().await), (delivery, false, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_cut_at_any_byte_is_an_error() {
    let chunked =
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\nx: y\r\n\r\n";
    let mut net = Network::capped(1);
    for response in [OK, chunked] {
        for cut in 0..=response.len() {
            let (fetch, mut peer) = net.open(get("/")).await;
            peer.say(&response[..cut]).await;
            drop(peer);
            assert_eq!(
                fetch.0.await.unwrap().ok().as_deref(),
                (cut == response.len()).then_some("ok"),
                "{cut}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_tells_how_it_ends() {
    let mut net = Network::capped(1);
    for (rest, length, ending) in [
        ("content-length: 2\r\n\r\nok", Some(2), Ending::Certain),
        ("Transfer-Encoding: Chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", None, Ending::Certain),
        ("x-folded: a\r\n b\r\n\r\nok", None, Ending::Closed),
    ] {
        let response = net.start(get("/"));
        let mut peer = net.accept().await;
        peer.head().await;
        peer.say(format!("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n{rest}")).await;
        drop(peer);
        let mut body = response.await.unwrap().unwrap().into_body();
        assert_eq!((body.length(), body.ending()), (length, ending));
        assert_eq!(read(&mut body).await.unwrap(), "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn endless_or_unusable_heads_are_refused() {
    let mut net = Network::capped(1);
    for (response, words) in [
        (format!("HTTP/1.1 200 OK\r\nx: {}", "y".repeat(1 << 20)), "limit of 128 KiB"),
        (format!("HTTP/1.1 200 OK\r\n{}\r\n", "x: y\r\n".repeat(300)), "256 lines"),
        ("HTTP/1.1 100 Continue\r\n\r\n".repeat(50_000), "interim"),
        ("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked, identity\r\n\r\n".into(), "after `chunked`"),
        ("HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n".into(), "Transfer-Encoding: gzip"),
        ("SSH-2.0-OpenSSH\r\n".into(), "not HTTP/1"),
    ] {
        let (fetch, mut peer) = net.open(get("/")).await;
        peer.say(response).await;
        assert_says(&fetch.error().await, words);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_outlives_an_early_success_but_not_an_early_refusal() {
    let mut net = Network::capped(1);
    let (refused, mut peer) = net.open(post("/", vec![7; 1 << 20])).await;
    peer.say("HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno").await;
    assert_eq!(refused.text().await, "no");
    assert!(peer.is_closed().await);

    let (accepted, mut peer) = net.open(post("/", vec![7; 1 << 20])).await;
    peer.say(OK).await;
    settle().await;
    assert!(peer.take(1 << 20).await.iter().all(|&byte| byte == 7));
    assert_eq!(accepted.text().await, "ok");
}

#[tokio::test(start_paused = true)]
async fn a_failed_dial_is_shared_while_the_protocol_is_unknown() {
    let mut net = Network::capped(8);
    let fetches: Vec<_> = (0..5).map(|_| net.fetch(get("https://refused.test"))).collect();
    for fetch in fetches {
        let error = fetch.error().await;
        assert_eq!(error.to_string(), "cannot connect to refused.test:443: connection refused");
        assert_eq!((error.delivery(), error.is_permanent()), (Delivery::Unsent, false));
    }
    assert_eq!(net.dials().await, 1);
}
