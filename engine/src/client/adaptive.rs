//! `concurrency = "auto"`: how many requests to keep in flight. Pure: answers in, a limit out.
//!
//! The limit grows by one for each answer until the first sign of overload, and from then on by one
//! for each window of answers. A refusal cuts it at once; a queue at the server cuts it when a window ends.

use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

const START: usize = 4;
/// A smaller rise in latency is scheduling noise, however quick the server is.
const NOISE: Duration = Duration::from_millis(5);
/// The most windows to wait before trying again a limit that the server keeps refusing.
const MAX_PATIENCE: u32 = 64;

/// What one attempt showed about the server's load.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// The server did the work.
    Answered {
        /// When the request left.
        sent_at: Instant,
        /// How long the response head took.
        time_to_headers: Duration,
    },
    /// The server refused for load, or timed out.
    Overloaded {
        /// When the request left.
        sent_at: Instant,
    },
}

impl Signal {
    /// The signal in a response. Other errors than 429 and 503 carry none: they skip the work, so their
    /// latency is not comparable.
    pub fn of(status: StatusCode, sent_at: Instant, time_to_headers: Duration) -> Option<Self> {
        match status.as_u16() {
            429 | 503 => Some(Self::Overloaded { sent_at }),
            200..300 => Some(Self::Answered { sent_at, time_to_headers }),
            _ => None,
        }
    }
}

/// A concurrency limit that adapts to the server.
#[derive(Clone, Debug)]
pub struct Adaptive {
    limit: usize,
    ceiling: usize,
    /// No overload has been seen since the start, or since the server's own speed changed.
    starting: bool,
    /// Requests sent before the last cut say nothing about the present limit.
    cut_at: Option<Instant>,
    /// The latency of the server without a queue.
    unloaded: Duration,
    window: Window,
    refused: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Window {
    answers: u32,
    least: Duration,
    total: Duration,
}

/// A limit at which the server refused. Each try costs a retry and maybe a pause, so tries get rarer.
#[derive(Clone, Copy, Debug)]
struct Refusal {
    limit: usize,
    patience: u32,
    waited: u32,
}

impl Adaptive {
    /// A limit that never passes `ceiling`.
    pub fn new(ceiling: usize) -> Self {
        let ceiling = ceiling.max(1);
        Self {
            limit: START.min(ceiling),
            ceiling,
            starting: true,
            cut_at: None,
            unloaded: Duration::MAX,
            window: Window::default(),
            refused: None,
        }
    }

    /// How many requests may be in flight: at least one.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Takes the outcome of one attempt.
    pub fn observe(&mut self, signal: Signal, now: Instant) {
        let (Signal::Answered { sent_at, .. } | Signal::Overloaded { sent_at }) = signal;
        if self.cut_at.is_some_and(|cut_at| sent_at < cut_at) {
            return;
        }
        match signal {
            Signal::Answered { time_to_headers, .. } => self.answered(time_to_headers, now),
            Signal::Overloaded { .. } => {
                let again = self.refused.filter(|refusal| refusal.limit == self.limit);
                let patience = again.map_or(0, |refusal| (refusal.patience * 2 + 1).min(MAX_PATIENCE));
                self.refused = Some(Refusal { limit: self.limit, patience, waited: 0 });
                self.cut(now);
            }
        }
    }

    fn answered(&mut self, latency: Duration, now: Instant) {
        self.unloaded = self.unloaded.min(latency);
        let window = &mut self.window;
        window.least = if window.answers == 0 { latency } else { window.least.min(latency) };
        window.total = window.total.saturating_add(latency);
        window.answers += 1;
        if self.starting {
            self.limit = (self.limit + 1).min(self.ceiling);
        }
        // Two round trips, so that one stall on our side cannot delay a whole window.
        if (window.answers as usize) < self.limit.saturating_mul(2).max(8) {
            return;
        }
        let window = std::mem::take(window);
        if !self.shows_queue(window) {
            self.grow();
        } else if self.limit > 1 {
            self.cut(now);
        } else {
            // A lone request is slow too, so the queue is not of our making.
            self.unloaded = window.least;
            self.starting = true;
        }
    }

    /// A queue delays even the quickest answer, and by more than requests differ among themselves.
    fn shows_queue(&self, window: Window) -> bool {
        let rise = window.least.saturating_sub(self.unloaded);
        let spread = (window.total / window.answers).saturating_sub(window.least);
        rise > NOISE.max(self.unloaded / 2).max(spread / 2)
    }

    fn grow(&mut self) {
        if let Some(refusal) = self.refused.as_mut().filter(|refusal| refusal.limit == self.limit + 1) {
            refusal.waited += 1;
            if refusal.waited <= refusal.patience {
                return;
            }
        }
        self.limit = (self.limit + 1).min(self.ceiling);
    }

    fn cut(&mut self, now: Instant) {
        self.limit = (self.limit - self.limit.div_ceil(4)).max(1);
        self.starting = false;
        self.cut_at = Some(now);
        self.window = Window::default();
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BinaryHeap;

    use fastrand::Rng;

    use super::*;

    const REQUESTS: usize = 4000;

    #[derive(Clone, Copy)]
    enum Server {
        /// This many workers, and a queue for the rest.
        Queues(usize),
        /// This many workers, and a 429 for the rest.
        Refuses(usize),
    }

    #[derive(Debug)]
    struct Outcome {
        /// The mean limit over the second half.
        settled: f64,
        refusals: usize,
        /// Against a client that sends one request at a time.
        speedup: f64,
    }

    /// `work` gives the microseconds that the nth request takes.
    fn simulate(seed: u64, ceiling: usize, server: Server, work: fn(&mut Rng, usize) -> u64) -> Outcome {
        let (Server::Queues(workers) | Server::Refuses(workers)) = server;
        let (mut random, mut adaptive) = (Rng::with_seed(seed), Adaptive::new(ceiling));
        let mut free_at = BinaryHeap::from(vec![Reverse(0); workers]);
        let mut in_flight = BinaryHeap::new();
        let (mut now, mut serial, mut refusals, mut limits) = (0, 0, 0, Vec::new());
        let start = Instant::now();
        let at = |micros| start + Duration::from_micros(micros);
        while limits.len() < REQUESTS {
            while in_flight.len() < adaptive.limit() {
                let mut worker = free_at.peek_mut().unwrap();
                if worker.0 > now && matches!(server, Server::Refuses(_)) {
                    in_flight.push(Reverse((now + 2000, now, true)));
                } else {
                    let work = work(&mut random, limits.len());
                    serial += work;
                    worker.0 = worker.0.max(now) + work;
                    in_flight.push(Reverse((worker.0, now, false)));
                }
            }
            let Reverse((done, sent, refused)) = in_flight.pop().unwrap();
            now = done;
            let status = if refused { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
            adaptive.observe(Signal::of(status, at(sent), at(done) - at(sent)).unwrap(), at(now));
            if refused {
                refusals += 1;
            } else {
                limits.push(adaptive.limit() as f64);
            }
        }
        let settled = limits[REQUESTS / 2..].iter().sum::<f64>() / (REQUESTS / 2) as f64;
        Outcome { settled, refusals, speedup: serial as f64 / now as f64 }
    }

    fn steady(random: &mut Rng, _: usize) -> u64 {
        random.u64(19_000..22_000)
    }

    #[test]
    fn settles_near_the_capacity_of_a_server_that_queues() {
        for (seed, workers) in (0..20).zip([1, 2, 4, 8, 20].into_iter().cycle()) {
            let outcome = simulate(seed, 64, Server::Queues(workers), steady);
            let capacity = workers as f64;
            assert!(outcome.settled <= 1.7 * capacity + 0.5, "{workers}: {outcome:?}");
            assert!(outcome.speedup >= 0.9 * capacity, "{workers}: {outcome:?}");
        }
    }

    #[test]
    fn settles_at_the_capacity_of_a_server_that_refuses() {
        for (seed, workers) in (0..20).zip([1, 2, 4, 8, 20].into_iter().cycle()) {
            let outcome = simulate(seed, 64, Server::Refuses(workers), steady);
            assert!(outcome.settled <= workers as f64 + 0.5, "{workers}: {outcome:?}");
            assert!(outcome.speedup >= 0.85 * workers as f64, "{workers}: {outcome:?}");
            assert!(outcome.refusals < REQUESTS / 100, "{workers}: {outcome:?}");
        }
    }

    #[test]
    fn stays_at_the_ceiling_of_a_healthy_server() {
        let jittery = |random: &mut Rng, _| random.u64(30..3000);
        let uneven = |random: &mut Rng, _| random.u64(5_000..400_000);
        for (seed, work) in (0..30).zip([steady, jittery, uneven].into_iter().cycle()) {
            let outcome = simulate(seed, 16, Server::Queues(1000), work);
            assert!(outcome.speedup > 15.0, "seed {seed}: {outcome:?}");
        }
    }

    #[test]
    fn recovers_when_the_server_slows_for_its_own_reasons() {
        let sudden = |_: &mut Rng, n| if n < 500 { 20_000 } else { 100_000 };
        let outcome = simulate(1, 16, Server::Queues(1000), sudden);
        assert!(outcome.settled == 16.0 && outcome.speedup > 13.0, "{outcome:?}");
        let deep_pages = |_: &mut Rng, n| 20_000 + 20 * n as u64;
        let outcome = simulate(1, 16, Server::Queues(1000), deep_pages);
        assert!(outcome.speedup > 12.0, "{outcome:?}");
    }
}
