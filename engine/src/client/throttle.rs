//! Pauses that servers ask for. One worker's answer holds back all who talk to that origin.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Error, Level, Response, Shared, retry};
use crate::net::Origin;

/// A shorter pause is announced only with `-v`.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// A server that throttles steadily asks again and again. Of pauses shorter than this, one is announced in this long.
const REMINDER: Duration = Duration::from_secs(30);

/// A pause in force.
#[derive(Clone, Debug)]
pub struct Waiting {
    /// Who asked for it.
    pub origin: Origin,
    /// The status of the response that asked.
    pub status: StatusCode,
    /// How much of it is left.
    pub left: Duration,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { origin, status, left } = self;
        let unit = if *left < NOTICEABLE { 1 } else { 1000 };
        let rounded = jiff::SignedDuration::from_millis((left.as_millis().div_ceil(unit) * unit) as i64);
        write!(f, "waiting {rounded:#} for {origin}")?;
        if status.is_success() {
            f.write_str(": its rate limit is used up")
        } else {
            write!(f, ", as it asks ({status})")
        }
    }
}

#[derive(Default)]
pub(super) struct Pauses {
    /// Spares the lock and the clock while nothing is paused.
    any: AtomicBool,
    ends: Mutex<HashMap<Origin, (Instant, StatusCode)>>,
    announced: Mutex<Option<Instant>>,
}

impl Pauses {
    /// When the origin's pause ends, if it has one.
    pub fn end(&self, origin: &Origin) -> Option<Instant> {
        if !self.any.load(Ordering::Relaxed) {
            return None;
        }
        let (mut ends, now) = (self.ends.lock(), Instant::now());
        ends.retain(|_, (end, _)| *end > now);
        self.any.store(!ends.is_empty(), Ordering::Relaxed);
        ends.get(origin).map(|(end, _)| *end)
    }

    pub fn longest(&self) -> Option<Waiting> {
        let ends = self.ends.lock();
        let (origin, (end, status)) = ends.iter().max_by_key(|(_, (end, _))| end)?;
        Some(Waiting {
            origin: origin.clone(),
            status: *status,
            left: end.checked_duration_since(Instant::now())?,
        })
    }

    /// Starts or lengthens a pause, and says whether that is news: all requests in flight get the same answer.
    fn extend(&self, origin: &Origin, status: StatusCode, wait: Duration) -> bool {
        let (mut ends, now) = (self.ends.lock(), Instant::now());
        let (end, _) = ends.entry(origin.clone()).or_insert((now, status));
        let news = *end <= now || now + wait > *end + NOTICEABLE;
        *end = (*end).max(now + wait);
        self.any.store(true, Ordering::Relaxed);
        news
    }

    /// The level at which to announce a pause of this length.
    fn level(&self, wait: Duration) -> Level {
        let mut announced = self.announced.lock();
        if wait < NOTICEABLE || (wait < REMINDER && announced.is_some_and(|at| at.elapsed() < REMINDER)) {
            return Level::Verbose;
        }
        *announced = Some(Instant::now());
        Level::Info
    }
}

/// Pauses the origin if its response asks for that.
pub(super) fn heed(shared: &Shared, origin: &Origin, status: StatusCode, headers: &HeaderMap) {
    let Some(left) = retry::origin_pause(headers, status).filter(|wait| !wait.is_zero()) else { return };
    if left > retry::MAX_SERVER_WAIT {
        shared.notice(Level::Warning, || too_long(origin, left));
    } else if shared.pauses().extend(origin, status, left) {
        announce(shared, Waiting { origin: origin.clone(), status, left });
    }
}

/// How long a redirect asks this one request to wait before it follows (RFC 9110, section 10.2.3).
pub(super) fn before_redirect(shared: &Shared, redirect: &Response) -> Result<Option<Duration>, Error> {
    let Some(left) = retry::retry_after(&redirect.headers, SystemTime::now()) else { return Ok(None) };
    let origin = redirect.url.origin();
    if left > retry::MAX_SERVER_WAIT {
        return Err(Error::protocol(too_long(origin, left)));
    }
    announce(shared, Waiting { origin: origin.clone(), status: redirect.status, left });
    Ok(Some(left))
}

fn announce(shared: &Shared, waiting: Waiting) {
    shared.notice(shared.pauses().level(waiting.left), || waiting.to_string());
}

fn too_long(origin: &Origin, wait: Duration) -> String {
    format!("{origin} asks for a wait of {} hours; the longest is a day", wait.as_secs() / 3600)
}
