//! `rate`: evenly spaced starts.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A start this little late keeps its place in the schedule. Timers tick once a millisecond, so high
/// rates could not be reached otherwise.
const TIMER_SLACK: Duration = Duration::from_millis(3);
/// Keeps the arithmetic on instants far from overflow.
const LONGEST_INTERVAL: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// How often requests may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    interval: Duration,
}

impl Rate {
    /// This many starts a second, or `None` for no limit: zero, or what is not a positive number.
    pub fn per_second(starts: f64) -> Option<Self> {
        (starts > 0.0)
            .then(|| Self::every(Duration::try_from_secs_f64(1.0 / starts).unwrap_or(Duration::MAX)))
    }

    /// One start in each `interval`.
    pub fn every(interval: Duration) -> Self {
        Self { interval: interval.min(LONGEST_INTERVAL) }
    }

    /// The part of this rate that each of `shards` may use.
    pub fn divided_by(self, shards: u32) -> Self {
        Self::every(self.interval.saturating_mul(shards))
    }
}

/// Spaces the starts of all the workers that share it.
///
/// A worker books a turn, which keeps the order fair, and then passes a gate, which keeps the spacing
/// when something else has held several workers back. Nothing is locked across a wait, so a worker that
/// is cancelled or not polled holds nobody up.
#[derive(Debug)]
pub struct Pacer {
    rate: Rate,
    /// By stage.
    schedules: [Mutex<Schedule>; 2],
}

/// The two points at which a request is paced.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Before it takes a token and a connection, which would go stale in a long wait.
    Start,
    /// Once it has them. This delays only those that a dial or a full pool has bunched up.
    Departure,
}

#[derive(Debug)]
struct Schedule {
    next_turn: Instant,
    gate_opens: Instant,
}

/// The pacers of a request's step and of its connection.
#[derive(Clone, Copy)]
pub(super) struct Pacers<'a>(pub [Option<&'a Pacer>; 2]);

impl Pacer {
    /// A pacer whose first start is free.
    pub fn new(rate: Rate) -> Self {
        let now = Instant::now();
        Self { rate, schedules: [(); 2].map(|()| Mutex::new(Schedule { next_turn: now, gate_opens: now })) }
    }

    /// Books the next free turn.
    fn book(&self, stage: Stage, now: Instant) -> Instant {
        let mut schedule = self.schedules[stage as usize].lock();
        let turn = catch_up(schedule.next_turn.max(schedule.gate_opens), now);
        schedule.next_turn = turn + self.rate.interval;
        turn
    }
}

impl Pacers<'_> {
    pub fn any(self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    /// Books a turn with each, and waits for it.
    pub async fn await_turn(self, stage: Stage) {
        for pacer in self.0 {
            let now = Instant::now();
            if let Some(turn) = pacer.map(|pacer| pacer.book(stage, now)).filter(|&turn| turn > now) {
                sleep_until(turn).await;
            }
        }
    }

    /// Counts a request on every pacer, or on none and says when to try again.
    pub fn pass(self, stage: Stage) -> Result<(), Instant> {
        let now = Instant::now();
        let mut gates = self
            .0
            .map(|pacer| pacer.map(|pacer| (pacer.schedules[stage as usize].lock(), pacer.rate.interval)));
        let opens = gates.iter().flatten().map(|(schedule, _)| schedule.gate_opens).max();
        if let Some(opens) = opens.filter(|&opens| opens > now) {
            return Err(opens);
        }
        for (schedule, interval) in gates.iter_mut().flatten() {
            schedule.gate_opens = catch_up(schedule.gate_opens, now) + *interval;
        }
        Ok(())
    }

    /// Waits until a request that has its connection may leave.
    pub async fn await_departure(self) {
        self.await_turn(Stage::Departure).await;
        while let Err(opens) = self.pass(Stage::Departure) {
            sleep_until(opens).await;
        }
    }
}

/// `planned`, unless that is well past: idle time earns no burst.
fn catch_up(planned: Instant, now: Instant) -> Instant {
    if planned + TIMER_SLACK < now { now } else { planned }
}
