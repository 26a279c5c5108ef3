//! The retry policy. Pure: a failure and the time in, a verdict out.

mod hints;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use http::{HeaderMap, Method, StatusCode};
use tokio::time::Instant;

pub use self::hints::{is_rate_limited, server_wait};
pub(super) use self::hints::{origin_pause, retry_after};
use super::Error;
use crate::net::Delivery;

/// The longest wait that a server may ask for. Beyond it the request fails.
pub const MAX_SERVER_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// Resends after a kept connection turned out dead that do not count as retries.
const FREE_RESENDS: u32 = 3;

/// The `retry` table of a step or connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// How many times a request is sent again.
    pub times: u32,
    /// The first wait.
    pub delay: Duration,
    /// How later waits grow.
    pub backoff: Backoff,
    /// The longest wait of our own choosing.
    pub max_delay: Option<Duration>,
    /// How long after the first failure a retry may start, not counting waits that the server asks for.
    pub max_duration: Option<Duration>,
    /// The statuses that are retried.
    pub statuses: Vec<u16>,
    /// The methods that are safe to send twice.
    pub methods: Vec<Method>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            times: 4,
            delay: Duration::from_millis(200),
            backoff: Backoff::Exponential,
            max_delay: Some(Duration::from_secs(30)),
            max_duration: Some(Duration::from_secs(600)),
            statuses: vec![408, 429, 500, 502, 503, 504],
            methods: vec![Method::GET, Method::HEAD, Method::OPTIONS, Method::PUT, Method::DELETE],
        }
    }
}

/// How waits grow from one retry to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backoff {
    /// Doubling, each wait within a quarter of its nominal length.
    #[default]
    Exponential,
    /// Always `delay`.
    Constant,
}

/// Why an attempt is not accepted.
#[derive(Clone, Copy, Debug)]
pub enum Cause<'a> {
    /// The server answered with this status.
    Status(StatusCode, &'a HeaderMap),
    /// The server acted on the request and redirected to a GET, which answered with this status.
    Receipt(StatusCode, &'a HeaderMap),
    /// No response came.
    Transport(&'a Error),
    /// The body broke off.
    BrokenBody,
    /// A rule of the job asks for a retry, whatever the method.
    Rule(Option<&'a HeaderMap>),
}

/// What to do about a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Send it again.
    Retry {
        /// How long to wait first.
        after: Duration,
        /// Whether the server chose that wait.
        asked_by_server: bool,
    },
    /// Sending it again would not help, or is not safe.
    NotRetryable,
    /// The budget is used up, or the server asks for more than [`MAX_SERVER_WAIT`].
    Spent,
}

/// The retries that one request has used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    retries: u32,
    resends: u32,
    /// The first failure, moved forward by the waits that do not count.
    since: Option<Instant>,
}

impl Budget {
    /// A full budget.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refills the budget after progress.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// How many retries have been granted.
    pub fn retries(&self) -> u32 {
        self.retries + self.resends
    }

    /// Leaves out of `max_duration` the time spent in our own queues.
    pub fn excuse(&mut self, parked: Duration) {
        self.since = self.since.and_then(|since| since.checked_add(parked));
    }

    /// Judges a failed attempt, and charges the retry if there is one. `jitter` is a random number from 0 to 1.
    #[expect(clippy::too_many_arguments, reason = "time and chance are passed in to keep this pure")]
    pub fn decide(
        &mut self,
        settings: &Settings,
        cause: Cause<'_>,
        method: &Method,
        has_idempotency_key: bool,
        now: Instant,
        wall_clock: SystemTime,
        jitter: f64,
    ) -> Verdict {
        let repeatable = has_idempotency_key || settings.methods.contains(method);
        let (retryable, asked) = match cause {
            Cause::Status(status, headers) | Cause::Receipt(status, headers) => {
                let limited = is_rate_limited(headers, status);
                let listed = settings.statuses.contains(&status.as_u16())
                    || (limited && settings.statuses.contains(&429));
                let unprocessed = limited && matches!(cause, Cause::Status(..));
                (listed && (repeatable || unprocessed), server_wait(headers, status, wall_clock))
            }
            Cause::Transport(error) if error.is_permanent() => (false, None),
            Cause::Transport(error) => match error.delivery() {
                Delivery::Unsent => (true, None),
                Delivery::Stale if repeatable && self.resends < FREE_RESENDS => {
                    self.resends += 1;
                    return Verdict::Retry { after: Duration::ZERO, asked_by_server: false };
                }
                Delivery::Stale | Delivery::MaybeProcessed => (repeatable, None),
            },
            Cause::BrokenBody => (repeatable, None),
            Cause::Rule(headers) => (true, headers.and_then(|h| server_wait(h, StatusCode::OK, wall_clock))),
        };
        if !retryable {
            return Verdict::NotRetryable;
        }

        let after = asked.unwrap_or_else(|| settings.wait(self.retries, jitter));
        let elapsed = now.saturating_duration_since(*self.since.get_or_insert(now));
        let charged = if asked.is_some() { elapsed } else { elapsed.saturating_add(after) };
        if self.retries >= settings.times
            || settings.max_duration.is_some_and(|max| charged > max)
            || asked.is_some_and(|asked| asked > MAX_SERVER_WAIT)
        {
            return Verdict::Spent;
        }
        self.retries += 1;
        self.excuse(asked.unwrap_or_default());
        Verdict::Retry { after, asked_by_server: asked.is_some() }
    }
}

impl Settings {
    fn wait(&self, retries: u32, jitter: f64) -> Duration {
        let longest = self.max_delay.unwrap_or(MAX_SERVER_WAIT);
        match self.backoff {
            Backoff::Constant => self.delay.min(longest),
            Backoff::Exponential => {
                let nominal = self.delay.saturating_mul(2u32.saturating_pow(retries)).min(longest);
                let spread = nominal.as_secs_f64() * (0.75 + jitter / 2.0);
                Duration::try_from_secs_f64(spread).unwrap_or(nominal).min(longest)
            }
        }
    }
}
