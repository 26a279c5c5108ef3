//! Waiting for a peer, within time limits.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, Sleep};

/// How often one poll goes on with work that keeps waking itself, before other tasks get a turn.
const ROUNDS: usize = 16;

/// Polls work on behalf of a task, and times only the waits: from the moment the work cannot go on until the
/// peer wakes it.
///
/// The work gets this watch's own waker, which reaches the task only during such a wait. So the wake-ups that
/// hyper's channels send while we drive both of their ends cost no trip through the scheduler, and a connection
/// can change hands without waking its last user. The one timer is moved only when it would ring too late.
pub(super) struct Watch {
    relay: Arc<Relay>,
    waker: Waker,
    alarm: Waker,
    timer: Option<Pin<Box<Sleep>>>,
    /// When the timer will ring, if it still will.
    rings_at: Option<Instant>,
    silence: Option<Duration>,
    total: Option<Duration>,
    waited: Duration,
    waiting_since: Option<Instant>,
}

/// The limit that ran out.
pub(super) enum Expired {
    Silence(Duration),
    Total(Duration),
}

impl Watch {
    pub fn new() -> Self {
        let relay = Arc::new(Relay::default());
        Self {
            waker: relay.clone().into(),
            alarm: Arc::new(Alarm(relay.clone())).into(),
            relay,
            timer: None,
            rings_at: None,
            silence: None,
            total: None,
            waited: Duration::ZERO,
            waiting_since: None,
        }
    }

    /// Limits each wait, and the sum of all of them, of which `waited` has passed already.
    pub fn limit(&mut self, silence: Option<Duration>, total: Option<Duration>, waited: Duration) {
        (self.silence, self.total, self.waited, self.waiting_since) = (silence, total, waited, None);
    }

    /// The sum of the waits. It is kept only while there is a limit on it.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// For polling work without waiting for it.
    pub fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    /// Polls `work`, and starts or continues a wait if it cannot go on.
    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut work: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Expired>> {
        for _ in 0..ROUNDS {
            let signals = mem::take(&mut *self.relay.0.lock());
            if signals.rang {
                self.rings_at = None;
            }
            if signals.woken
                && let Some(since) = self.waiting_since.take()
            {
                self.waited += signals.woken_at.map_or(Duration::ZERO, |at| at - since);
            }
            if let Poll::Ready(output) = work(&mut self.context()) {
                self.waiting_since = None;
                return Poll::Ready(Ok(output));
            }
            self.set_timer()?;
            let mut signals = self.relay.0.lock();
            if !signals.woken && !signals.rang {
                (signals.task, signals.timed) = (Some(cx.waker().clone()), self.total.is_some());
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn set_timer(&mut self) -> Result<(), Expired> {
        let left = self.total.map(|total| (total.saturating_sub(self.waited), Expired::Total(total)));
        let silence = self.silence.map(|silence| (silence, Expired::Silence(silence)));
        let Some((allowed, limit)) = left.into_iter().chain(silence).min_by_key(|(allowed, _)| *allowed)
        else {
            return Ok(());
        };
        let now = Instant::now();
        let Some(deadline) = self.waiting_since.get_or_insert(now).checked_add(allowed) else {
            return Ok(());
        };
        if deadline <= now {
            return Err(limit);
        }
        if self.rings_at.is_none_or(|at| deadline < at) {
            let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
            timer.as_mut().reset(deadline);
            if timer.as_mut().poll(&mut Context::from_waker(&self.alarm)).is_ready() {
                return Err(limit);
            }
            self.rings_at = Some(deadline);
        }
        Ok(())
    }
}

#[derive(Default)]
struct Relay(Mutex<Signals>);

#[derive(Default)]
struct Signals {
    /// Present during a wait.
    task: Option<Waker>,
    /// Whether `woken_at` is wanted. The task may be polled much later, and that is not the peer's time.
    timed: bool,
    woken: bool,
    woken_at: Option<Instant>,
    rang: bool,
}

impl Relay {
    fn signal(&self, note: impl FnOnce(&mut Signals)) {
        let mut signals = self.0.lock();
        note(&mut signals);
        let task = signals.task.take();
        drop(signals);
        if let Some(task) = task {
            task.wake();
        }
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.signal(|signals| {
            signals.woken = true;
            if mem::take(&mut signals.timed) {
                signals.woken_at = Some(Instant::now());
            }
        });
    }
}

struct Alarm(Arc<Relay>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.signal(|signals| signals.rang = true);
    }
}
