//! What the network and the servers share: chance, the faults still to come, and what they have witnessed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::scenario::Scenario;

pub struct World {
    pub scenario: Scenario,
    /// Rings when the scenario's cancellation is due.
    pub cancelled: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub random: Rng,
    /// All that has happened, in order, and after how many milliseconds.
    pub log: Vec<(u128, String)>,
    /// The promises that were broken.
    pub violations: Vec<String>,
    /// The faults so far.
    pub faults: Vec<Fault>,
    /// The connections that the client holds, by host.
    pub connections: BTreeMap<String, usize>,
    /// The requests that await their answer: their place in the log, and their step.
    pub open: BTreeSet<(usize, usize)>,
    /// A status, and how many more requests get it.
    pub storm: (u16, u32),
    /// The valid access tokens, and when they expire.
    pub tokens: BTreeMap<String, Instant>,
    /// The targets that were answered with 401, and how often.
    pub unauthorized: BTreeMap<String, u32>,
    /// When the next request is due, if none has been early.
    pub next_start: Option<Instant>,
    /// Whether a connection has taken requests in pieces.
    pub has_narrow_wire: bool,
    /// The body that came with each idempotency key.
    pub keys: BTreeMap<String, String>,
    /// The records that POST requests have stored, in order.
    pub stored: Vec<u64>,
    /// How many requests the API has worked on.
    pub served: u32,
    began: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    DialRefused,
    DialStalled,
    /// The connection ends at some byte, in either direction.
    WireClosed,
    WireReset,
    WireStalled,
    RateLimited,
    ServerErrors,
    /// `REFUSED_STREAM`; in HTTP/1.1, a hang-up.
    StreamRefused,
    /// The request is acted on, and never answered.
    AnswerLost,
    AnswerStalled,
    BodyReset,
    BodyStalled,
    /// A graceful GOAWAY; in HTTP/1.1, `Connection: close`.
    GoAway,
    AbruptGoAway,
    TokensRevoked,
}

impl Fault {
    pub const OF_DIALS: [Self; 5] =
        [Self::DialRefused, Self::DialStalled, Self::WireClosed, Self::WireReset, Self::WireStalled];
    pub const OF_REQUESTS: [Self; 10] = [
        Self::RateLimited,
        Self::ServerErrors,
        Self::StreamRefused,
        Self::AnswerLost,
        Self::AnswerStalled,
        Self::BodyReset,
        Self::BodyStalled,
        Self::GoAway,
        Self::AbruptGoAway,
        Self::TokensRevoked,
    ];

    /// Whether it can leave the client unsure if a request was acted on.
    pub fn leaves_doubt(self, is_http2: bool) -> bool {
        match self {
            Self::DialRefused
            | Self::DialStalled
            | Self::RateLimited
            | Self::TokensRevoked
            | Self::GoAway => false,
            Self::StreamRefused => !is_http2,
            _ => true,
        }
    }
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        let mut random = Rng::with_seed(seed);
        let scenario = Scenario::draw(&mut random);
        Arc::new(Self {
            scenario,
            cancelled: Notify::new(),
            state: Mutex::new(State { random, ..State::default() }),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a line to the log, and returns its number.
    pub fn note(&self, event: impl Display) -> usize {
        let mut state = self.state();
        let millis = state.began.get_or_insert_with(Instant::now).elapsed().as_millis();
        state.log.push((millis, event.to_string()));
        if self.scenario.cancel.is_some_and(|(_, events)| events == state.log.len()) {
            self.cancelled.notify_one();
        }
        state.log.len()
    }

    /// Records a violation unless the promise `holds`.
    pub fn require(&self, holds: bool, broken: impl FnOnce() -> String) {
        if !holds {
            let broken = broken();
            self.state().violations.push(broken);
        }
    }

    /// One of `kinds`, now and then, until the scenario's faults are used up.
    pub fn fault(&self, kinds: &[Fault]) -> Option<Fault> {
        let mut state = self.state();
        if state.faults.len() >= self.scenario.faults as usize
            || !self.scenario.is_torn && state.random.bool()
        {
            return None;
        }
        let fault = match self.scenario.favourite {
            Some(favourite) => kinds.contains(&favourite).then_some(favourite)?,
            None => *state.random.choice(kinds)?,
        };
        state.faults.push(fault);
        drop(state);
        self.note(format_args!("fault: {fault:?}"));
        Some(fault)
    }

    pub fn choose<T: Copy, const N: usize>(&self, choices: [T; N]) -> T {
        choices[self.below(N)]
    }

    pub fn below(&self, end: usize) -> usize {
        self.state().random.usize(..end)
    }

    /// Lets this many milliseconds pass: one of `choices`.
    pub async fn pass<const N: usize>(&self, choices: [u64; N]) {
        tokio::time::sleep(Duration::from_millis(self.choose(choices))).await;
    }
}
