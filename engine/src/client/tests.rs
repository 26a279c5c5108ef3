//! What depends on time, over in-memory connections and a paused clock.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt as _, join_all};
use http::Method;
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::*;
use crate::net::{Dialer, Stream, Url};
use crate::secret::Secret;

/// A request as the server saw it.
#[derive(Clone)]
struct Seen {
    path: String,
    bearer: String,
    millis: u64,
    /// How many requests for this path came before.
    index: usize,
}

type Script = fn(&Seen) -> (http::response::Builder, String);

#[derive(Clone)]
struct World {
    script: Script,
    start: Instant,
    seen: Arc<Mutex<Vec<Seen>>>,
    notices: Arc<Mutex<Vec<String>>>,
}

impl Dialer for World {
    fn dial(&self, _: &str, _: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let world = self.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let path = request.uri().path().to_owned();
            let bearer = request.headers().get("authorization").map_or("", |value| value.to_str().unwrap());
            let (millis, index) = (world.start.elapsed().as_millis() as u64, world.times(&path).len());
            let seen = Seen { path, bearer: bearer.trim_start_matches("Bearer ").into(), millis, index };
            let (head, body) = (world.script)(&seen);
            world.seen.lock().push(seen.clone());
            async move {
                if ["/token", "/stall"].contains(&&*seen.path) {
                    sleep(Duration::from_millis(350)).await;
                }
                Ok::<_, Infallible>(head.body(Full::new(Bytes::from(body))).unwrap())
            }
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(theirs), service),
        );
        async { Ok(Box::new(ours) as Box<dyn Stream>) }.boxed()
    }
}

impl Observer for World {
    fn notice(&self, _: Level, text: &str) {
        self.notices.lock().push(text.into());
    }
}

impl World {
    fn start(script: Script, mut settings: Settings) -> (Self, Client) {
        let world = Self { script, start: Instant::now(), seen: Arc::default(), notices: Arc::default() };
        settings.net.proxy.direct = true;
        settings.home = Some(url("/").origin().clone());
        let shared = Shared::new(Arc::new(world.clone())).with_dialer(Arc::new(world.clone()));
        (world, Client::new("api", settings, &shared).unwrap())
    }

    fn times(&self, path: &str) -> Vec<u64> {
        self.seen.lock().iter().filter(|seen| seen.path == path).map(|seen| seen.millis).collect()
    }
}

fn url(path: &str) -> Url {
    Url::parse(&format!("http://api.test{path}")).unwrap()
}

fn status(code: u16) -> (http::response::Builder, String) {
    (http::Response::builder().status(code), String::new())
}

fn refusal(seconds: &str) -> (http::response::Builder, String) {
    (status(429).0.header("retry-after", seconds), String::new())
}

/// A token that lives two seconds, and holds the time of its issue.
fn token(seen: &Seen) -> (http::response::Builder, String) {
    (status(200).0, format!(r#"{{"access_token":"issued-{}","expires_in":"2"}}"#, seen.millis))
}

fn checks_tokens(seen: &Seen) -> (http::response::Builder, String) {
    match seen.bearer.strip_prefix("issued-") {
        _ if seen.path == "/token" => token(seen),
        Some(issued) if seen.millis < issued.parse::<u64>().unwrap() + 2000 => status(200),
        _ => panic!("an expired token was sent at {} ms", seen.millis),
    }
}

fn oauth2(grant: Grant) -> Settings {
    let auth = OAuth2Settings { grant, ..OAuth2Settings::new(url("/token")) };
    Settings { auth: Some(AuthSettings::OAuth2(Box::new(auth))), ..Settings::default() }
}

fn paced(per_second: f64) -> Call {
    Call { pace: Rate::per_second(per_second).map(|rate| Arc::new(Pacer::new(rate))), ..Call::default() }
}

/// Sends this many GETs at once.
async fn get(client: &Client, call: &Call, path: &str, count: usize) -> Vec<Result<u16, String>> {
    let request = Request::new(Method::GET, url(path));
    let responses = join_all((0..count).map(|_| client.send(&request, call))).await.into_iter();
    responses
        .map(|response| response.map(|response| response.status.as_u16()).map_err(|e| e.to_string()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn starts_are_evenly_spaced_and_idle_time_earns_no_burst() {
    let (world, client) = World::start(|_| status(200), Settings::default());
    let call = paced(10.0);
    get(&client, &call, "/", 3).await;
    sleep(Duration::from_millis(4800)).await;
    get(&client, &call, "/", 3).await;
    assert_eq!(world.times("/"), [0, 100, 200, 5000, 5100, 5200]);
}

#[tokio::test(start_paused = true)]
async fn requests_that_waited_for_a_connection_leave_evenly_spaced() {
    let mut settings = Settings::default();
    settings.net.max_connections = 1;
    let (world, client) = World::start(|_| status(200), settings);
    let call = paced(10.0);
    tokio::join!(biased; get(&client, &call, "/stall", 1), get(&client, &call, "/", 5));
    assert_eq!(world.times("/"), [350, 450, 550, 650, 750]);
}

#[tokio::test(start_paused = true)]
async fn a_redirect_is_followed_after_the_wait_that_it_asks_for() {
    let script = |seen: &Seen| match seen.path.strip_prefix("/after/") {
        Some(wait) => {
            (status(303).0.header("location", "/result").header("retry-after", wait), String::new())
        }
        None => status(200),
    };
    let ((world, client), call) = (World::start(script, Settings::default()), Call::default());
    tokio::join!(biased; get(&client, &call, "/after/5", 1), get(&client, &call, "/after/junk", 1));
    assert_eq!(world.times("/result"), [0, 5000]);
    assert_eq!(*world.notices.lock(), ["waiting 5s for http://api.test, as it asks (303 See Other)"]);
    assert!(get(&client, &call, "/after/90000", 1).await[0].as_ref().unwrap_err().contains("25 hours"));
}

#[tokio::test(start_paused = true)]
async fn a_passing_token_error_is_retried_whatever_its_status() {
    let script = |seen: &Seen| match (&*seen.path, seen.index) {
        ("/token", 0) => (status(400).0, r#"{"error":"internal_failure"}"#.into()),
        _ => checks_tokens(seen),
    };
    let (_, client) = World::start(script, oauth2(Grant::ClientCredentials));
    assert_eq!(get(&client, &Call::default(), "/", 1).await, [Ok(200)]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_finer_than_the_timer_is_reached() {
    let (world, client) = World::start(|_| status(200), Settings::default());
    let call = paced(5000.0);
    for _ in 0..1001 {
        get(&client, &call, "/", 1).await;
    }
    assert_eq!(world.times("/").last(), Some(&200));
}

#[tokio::test(start_paused = true)]
async fn steps_share_the_connections_rate_and_keep_their_own() {
    let (world, client) =
        World::start(|_| status(200), Settings { rate: Rate::per_second(10.0), ..Settings::default() });
    let (slow, quick) = (paced(2.0), Call::default());
    tokio::join!(get(&client, &slow, "/slow", 5), get(&client, &quick, "/quick", 12));
    let least_gap = |times: Vec<u64>| times.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap();
    assert_eq!(least_gap(world.times("/slow")), 500);
    assert_eq!(least_gap(world.seen.lock().iter().map(|seen| seen.millis).collect()), 100);
    assert!(world.times("/quick")[11] <= 1500);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_every_worker_and_ends_without_a_burst() {
    let (world, client) =
        World::start(|seen| if seen.index == 1 { refusal("3") } else { status(200) }, Settings::default());
    let call = paced(10.0);
    let watch = async {
        sleep(Duration::from_millis(1100)).await;
        client.0.shared.waiting().unwrap().left
    };
    assert_eq!(tokio::join!(get(&client, &call, "/", 5), watch).1, Duration::from_secs(2));
    assert_eq!(world.times("/"), [0, 100, 3100, 3200, 3300]);
    assert_eq!(*world.notices.lock(), ["waiting 3s for http://api.test, as it asks (429 Too Many Requests)"]);
    assert!(client.0.shared.waiting().is_none());
}

#[tokio::test(start_paused = true)]
async fn steady_throttling_is_announced_now_and_then_and_a_long_wait_always() {
    let (world, client) =
        World::start(|seen| refusal(if seen.index < 40 { "1" } else { "60" }), Settings::default());
    for _ in 0..41 {
        get(&client, &Call::default(), "/", 1).await;
    }
    let notices = world.notices.lock();
    let waits: Vec<_> = notices.iter().map(|notice| notice.split(' ').nth(1).unwrap()).collect();
    assert_eq!(waits, ["1s", "1s", "1m"]);
}

#[tokio::test(start_paused = true)]
async fn a_token_is_checked_after_the_wait_and_renewed_once_for_all() {
    let script = |seen: &Seen| if seen.path == "/busy" { refusal("3") } else { checks_tokens(seen) };
    let (world, client) = World::start(script, oauth2(Grant::ClientCredentials));
    get(&client, &Call::default(), "/busy", 8).await;
    assert_eq!(get(&client, &Call::default(), "/", 8).await, vec![Ok(200); 8]);
    assert_eq!(world.times("/token"), [0, 3350]);
    assert_eq!(world.notices.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn workers_held_by_a_renewal_keep_their_spacing() {
    let (world, client) = World::start(checks_tokens, oauth2(Grant::ClientCredentials));
    assert_eq!(get(&client, &paced(10.0), "/", 60).await, vec![Ok(200); 60]);
    assert!(world.times("/").windows(2).all(|pair| pair[1] - pair[0] >= 100));
    assert!(world.times("/token").windows(2).all(|pair| pair[1] - pair[0] >= 1500));
}

#[tokio::test(start_paused = true)]
async fn a_401_gets_one_shared_renewal_and_one_resend() {
    let script = |seen: &Seen| if seen.path == "/token" { token(seen) } else { status(401) };
    let (world, client) = World::start(script, oauth2(Grant::ClientCredentials));
    assert_eq!(get(&client, &Call::default(), "/", 8).await, vec![Ok(401); 8]);
    assert_eq!((world.times("/token").len(), world.times("/").len()), (2, 16));
}

#[tokio::test(start_paused = true)]
async fn workers_share_the_retries_and_the_failure_of_a_renewal() {
    let (world, client) = World::start(|_| (status(503).0, "down".into()), oauth2(Grant::ClientCredentials));
    for outcome in get(&client, &Call::default(), "/", 8).await {
        assert!(outcome.unwrap_err().contains("http://api.test/token: 503 Service Unavailable: down"));
    }
    assert_eq!((world.times("/token").len(), world.times("/").len()), (5, 0));
}

#[tokio::test(start_paused = true)]
async fn a_token_request_does_not_wait_behind_parked_responses() {
    let mut settings = oauth2(Grant::ClientCredentials);
    settings.net.max_connections = 1;
    let script =
        |seen: &Seen| if seen.path == "/token" { token(seen) } else { (status(200).0, "x".repeat(1 << 20)) };
    let (world, client) = World::start(script, settings);
    let _parked = client.send(&Request::new(Method::GET, url("/")), &Call::default()).await.unwrap();
    sleep(Duration::from_secs(5)).await;
    client.ensure_token(&Call::default()).await.unwrap();
    assert_eq!(world.times("/token"), [0, 5350]);
}

#[tokio::test(start_paused = true)]
async fn a_rotated_refresh_token_survives_the_request_that_asked_for_it() {
    let script =
        |_: &Seen| (status(200).0, r#"{"access_token":"access-5d1","refresh_token":"rotated-5d1"}"#.into());
    let (_, client) = World::start(script, oauth2(Grant::RefreshToken(Secret::new("first-5d1".into()))));
    tokio::time::timeout(Duration::from_millis(10), get(&client, &Call::default(), "/", 1))
        .await
        .unwrap_err();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(client.0.shared.refresh_tokens().into_values().collect::<Vec<_>>(), ["rotated-5d1"]);
}

#[tokio::test]
async fn an_attempt_is_little_larger_than_the_pools_future() {
    let (_, client) = World::start(|_| status(200), Settings::default());
    let (request, call) = (Request::new(Method::GET, url("/")), Call::default());
    let pools = size_of_val(&client.0.pool.send(client.preview(&request, &call).unwrap(), &call.timeouts));
    let ours = size_of_val(&client.send(&request, &call));
    assert!(ours <= pools + 256, "{ours} bytes against {pools}");
}
