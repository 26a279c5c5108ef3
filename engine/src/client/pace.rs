//! `rate`: evenly spaced starts.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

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
    schedule: Mutex<Schedule>,
}

#[derive(Debug)]
struct Schedule {
    next_turn: Instant,
    gate_opens: Instant,
}

impl Pacer {
    /// A pacer whose first start is free.
    pub fn new(rate: Rate) -> Self {
        let now = Instant::now();
        Self { rate, schedule: Mutex::new(Schedule { next_turn: now, gate_opens: now }) }
    }

    /// Books the next free turn.
    pub(super) fn book(&self, now: Instant) -> Instant {
        let mut schedule = self.schedule.lock();
        let turn = catch_up(schedule.next_turn.max(schedule.gate_opens), now);
        schedule.next_turn = turn + self.rate.interval;
        turn
    }

    /// Counts a start on every pacer, or on none and says when to try again.
    pub(super) fn pass(pacers: [Option<&Self>; 2], now: Instant) -> Result<(), Instant> {
        let mut gates = pacers.map(|pacer| pacer.map(|pacer| (pacer.schedule.lock(), pacer.rate.interval)));
        let opens = gates.iter().flatten().map(|(schedule, _)| schedule.gate_opens).max();
        if let Some(opens) = opens.filter(|&opens| opens > now) {
            return Err(opens);
        }
        for (schedule, interval) in gates.iter_mut().flatten() {
            schedule.gate_opens = catch_up(schedule.gate_opens, now) + *interval;
        }
        Ok(())
    }
}

/// `planned`, unless that is well past: idle time earns no burst.
fn catch_up(planned: Instant, now: Instant) -> Instant {
    if planned + TIMER_SLACK < now { now } else { planned }
}
