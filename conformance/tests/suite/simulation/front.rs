//! What stands in front of the API: it holds each request to the client's promises, and spoils some answers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use h2::Reason;
use http::{Request, Response};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::api::{self, header, reply};
use super::scenario::SECRET;
use super::world::{Fault, World};

/// Longer than the job's read timeout.
const STALL: Duration = Duration::from_secs(8);

/// No scenario needs nearly this many events.
const RUNAWAY: usize = 5000;

/// One connection, as the server sees it.
#[derive(Clone)]
pub struct Visit {
    pub world: Arc<World>,
    pub host: Arc<str>,
    pub go_away: mpsc::UnboundedSender<Fault>,
}

/// A body, which an error breaks off.
type Pieces = BoxStream<'static, Result<Bytes, Reason>>;

pub async fn answer(visit: Visit, request: Request<Bytes>) -> Result<Response<Pieces>, Reason> {
    let (world, host) = (&visit.world, &*visit.host);
    let target = request.uri().path_and_query().unwrap();
    let resumes = header(&request, "range").or(header(&request, "last-event-id")).unwrap_or_default();
    let place = world.note(format_args!("{} {host}{target} {resumes}", request.method()));
    if place > RUNAWAY {
        world.require(false, || "the requests never end".into());
        return Ok(deliver(world, reply(400), true, None));
    }
    check_credentials(world, host, &request);
    let fault = world.fault(&Fault::OF_REQUESTS);
    match fault {
        Some(Fault::StreamRefused) => return Err(Reason::REFUSED_STREAM),
        Some(order @ (Fault::GoAway | Fault::AbruptGoAway)) => _ = visit.go_away.send(order),
        Some(Fault::TokensRevoked) => world.state().tokens.clear(),
        Some(Fault::RateLimited) => start_storm(world, 429),
        Some(Fault::ServerErrors) => start_storm(world, world.choose([500, 502, 503])),
        _ => {}
    }
    let step = target.path()[1..].parse::<usize>().ok();
    if step.is_some() {
        check_rate(world);
    }
    let response = match storm(world) {
        Some(429) if world.choose([true, false]) => api::with(reply(429), "retry-after", 1),
        Some(429) => reply(429),
        status => {
            let response = api::respond(world, host, step, &request);
            // Like many a gateway, it fails after the work is done, and echoes what it was sent.
            let echo = || format!("{target} {}", header(&request, "authorization").unwrap_or_default());
            status.map_or(response, |status| reply(status).map(|_| echo().into_bytes()))
        }
    };

    let open = step.map(|step| Open::new(world, place, step));
    world.pass([1]).await;
    open.iter().for_each(Open::check_concurrency);
    world.pass([0, 0, 4, 30, 120]).await;
    match fault {
        Some(Fault::AnswerLost) => return Err(world.choose([Reason::INTERNAL_ERROR, Reason::NO_ERROR])),
        Some(Fault::AnswerStalled) => sleep(STALL).await,
        _ => {}
    }
    world.note(format_args!("{} to {host}{target}", response.status().as_u16()));
    Ok(deliver(world, response, step.is_none_or(|step| world.scenario.steps[step].has_length), fault))
}

fn start_storm(world: &World, status: u16) {
    let length = world.choose([1, 2, 5]);
    world.state().storm = (status, length);
}

fn storm(world: &World) -> Option<u16> {
    let (status, left) = &mut world.state().storm;
    *left = left.checked_sub(1)?;
    Some(*status)
}

fn check_credentials(world: &World, host: &str, request: &Request<Bytes>) {
    let headers = request.headers().values().map(|value| value.to_str().unwrap());
    let (target, body) = (request.uri().to_string(), String::from_utf8_lossy(request.body()));
    for text in headers.chain([&*target, &*body]).filter(|text| text.contains(SECRET)) {
        let home = if text.contains("-client") { "auth.test" } else { "api.test" };
        world.require(host == home, || format!("{host} was sent {text}"));
    }
}

/// After a fault, requests that were resent or stalled on the wire may arrive together. So may one that started on
/// time but was only half written when the consumer stopped polling the run.
fn check_rate(world: &World) {
    let scenario = &world.scenario;
    let Some(interval) = scenario.interval else { return };
    let (mut state, now) = (world.state(), Instant::now());
    let workers: usize = scenario.steps.iter().map(|step| step.concurrency).sum();
    let may_queue = !state.faults.is_empty() || state.has_narrow_wire && !scenario.rest.is_zero();
    let slack =
        Duration::from_millis(12) + if may_queue { interval * workers as u32 } else { Duration::ZERO };
    let due = state.next_start.unwrap_or(now).max(now);
    state.next_start = Some(due + interval);
    drop(state);
    world.require(due - now <= slack, || format!("a request is {:?} ahead of the rate", due - now));
}

/// Counts a request as unanswered for as long as it lives.
struct Open<'a> {
    world: &'a World,
    place: usize,
    step: usize,
}

impl<'a> Open<'a> {
    fn new(world: &'a World, place: usize, step: usize) -> Self {
        world.state().open.insert((place, step));
        Self { world, place, step }
    }

    /// To be called a moment after the arrival, when the server has noticed which requests were given up.
    fn check_concurrency(&self) {
        let is_beside = |&&(place, step): &&(usize, usize)| step == self.step && place <= self.place;
        let open = self.world.state().open.iter().filter(is_beside).count();
        let most = self.world.scenario.steps[self.step].concurrency;
        self.world.require(open <= most, || format!("{open} requests of step {} are open", self.step));
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.world.state().open.remove(&(self.place, self.step));
    }
}

/// Sends a body in pieces over time, and breaks it off at some byte if that is the `fault`.
fn deliver(
    world: &World,
    mut response: Response<Vec<u8>>,
    has_length: bool,
    fault: Option<Fault>,
) -> Response<Pieces> {
    if has_length {
        let length = response.body().len();
        response = api::with(response, "content-length", length);
    }
    response.map(|mut body| {
        let silence = match fault {
            Some(Fault::BodyReset) => Some(Duration::from_millis(1)),
            Some(Fault::BodyStalled) => Some(STALL),
            _ => None,
        };
        if silence.is_some() {
            body.truncate(world.below(body.len() + 1));
        }
        let (size, gap) = world.choose([(4096, 0), (4096, 0), (130, 1), (210, 40)]);
        let pieces =
            body.chunks(size).map(|piece| (Duration::from_millis(gap), Ok(Bytes::copy_from_slice(piece))));
        let reason = world.choose([Reason::NO_ERROR, Reason::CANCEL, Reason::INTERNAL_ERROR]);
        let script: Vec<_> = pieces.chain(silence.map(|silence| (silence, Err(reason)))).collect();
        let play = |(wait, piece): (Duration, _)| async move {
            if !wait.is_zero() {
                sleep(wait).await;
            }
            piece
        };
        stream::iter(script).then(play).boxed()
    })
}
