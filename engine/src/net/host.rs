//! The connections to one origin, and the requests that wait for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::dial::{Dialed, Route};
use super::link::{Link, Protocol};
use super::watch::Watch;
use super::{Error, Settings, http2};

pub(super) struct Host {
    pub route: Route,
    /// How many responses have come from here.
    pub answers: AtomicU64,
    max_connections: usize,
    max_idle: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Dialing, leased and idle.
    connections: usize,
    dialing: usize,
    /// While a new connection may turn out to serve everybody, only one is dialed.
    may_multiplex: bool,
    /// HTTP/1 connections, the most recently used last, each with how long it has lain here.
    idle: Vec<(Box<Link>, Duration)>,
    multiplexed: Vec<Multiplexed>,
    /// In order of their tickets.
    waiters: VecDeque<(u64, oneshot::Sender<Result<Lease, Error>>)>,
    last_ticket: u64,
}

struct Multiplexed {
    connection: Arc<http2::Connection>,
    streams: usize,
    /// Links to use again, for their timers.
    #[expect(clippy::vec_box, reason = "a link keeps its box from lease to lease")]
    spare: Vec<Box<Link>>,
    idle: Duration,
}

/// A link, or the right to dial one. Dropping it, at any point, serves the next waiter.
pub(super) struct Lease {
    host: Arc<Host>,
    link: Option<Box<Link>>,
}

/// A request's place in line, which it keeps when it has to be sent again.
#[derive(Default)]
pub(super) struct Ticket(Option<u64>);

impl Host {
    pub fn new(route: Route, settings: &Settings) -> Self {
        Self {
            state: Mutex::new(State { may_multiplex: route.may_multiplex, ..State::default() }),
            route,
            answers: AtomicU64::new(0),
            max_connections: settings.max_connections,
            max_idle: settings.idle,
        }
    }

    /// Waits for a lease. Fails if the dial that it was waiting for fails.
    pub async fn lease(self: &Arc<Self>, ticket: &mut Ticket) -> Result<Lease, Error> {
        let granted = {
            let mut state = self.state.lock();
            state.last_ticket += 1;
            let ticket = *ticket.0.get_or_insert(state.last_ticket);
            if state.waiters.is_empty()
                && let Some(lease) = self.grant(&mut state)
            {
                return Ok(lease);
            }
            let (sender, granted) = oneshot::channel();
            let place = state.waiters.partition_point(|(other, _)| *other < ticket);
            state.waiters.insert(place, (ticket, sender));
            self.serve(state);
            granted
        };
        granted.await.expect("a waiter is answered before it is dropped")
    }

    fn grant(self: &Arc<Self>, state: &mut State) -> Option<Lease> {
        let link = state.idle.pop().map(|(link, _)| link).or_else(|| state.open_stream());
        if link.is_none() {
            state.close_multiplexed(|shared| shared.connection.capacity() == 0);
            if state.connections >= self.max_connections || (state.may_multiplex && state.dialing > 0) {
                return None;
            }
            state.connections += 1;
            state.dialing += 1;
        }
        Some(Lease { host: self.clone(), link })
    }

    /// Serves as many waiters as can be served.
    fn serve(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        while let Some((_, first)) = state.waiters.front() {
            if first.is_closed() {
                state.waiters.pop_front();
                continue;
            }
            let Some(lease) = self.grant(&mut state) else { return };
            let waiter = state.waiters.pop_front();
            // If the waiter has just left, the lease is dropped here, which takes the lock.
            MutexGuard::unlocked(&mut state, || drop(waiter.map(|(_, waiter)| waiter.send(Ok(lease)))));
        }
    }

    /// Notes that `elapsed` has passed, and closes the unused connections that are dead or too old.
    /// Tells whether any connection is left.
    pub fn sweep(self: &Arc<Self>, elapsed: Duration) -> bool {
        let mut state = self.state.lock();
        let expired = |idle: &mut Duration| {
            *idle += elapsed;
            *idle >= self.max_idle
        };
        let before = state.idle.len();
        state.idle.retain_mut(|(link, idle)| {
            let Link { watch, protocol: Protocol::Http1(connection) } = &mut **link else { return false };
            connection.drive(&mut watch.context());
            connection.is_reusable() && !expired(idle)
        });
        state.connections -= before - state.idle.len();
        state.close_multiplexed(|shared| shared.connection.capacity() == 0 || expired(&mut shared.idle));
        let in_use = state.connections > 0;
        self.serve(state);
        in_use
    }
}

impl State {
    fn open_stream(&mut self) -> Option<Box<Link>> {
        let shared =
            self.multiplexed.iter_mut().find(|shared| shared.streams < shared.connection.capacity())?;
        Some(shared.open_stream())
    }

    /// Closes the HTTP/2 connections that have no stream and are `unwanted`.
    fn close_multiplexed(&mut self, mut unwanted: impl FnMut(&mut Multiplexed) -> bool) {
        let before = self.multiplexed.len();
        self.multiplexed.retain_mut(|shared| shared.streams > 0 || !unwanted(shared));
        self.connections -= before - self.multiplexed.len();
    }

    fn take_back(&mut self, mut link: Box<Link>, keep_alive: bool) {
        match &mut link.protocol {
            Protocol::Http1(connection) if keep_alive && connection.is_reusable() => {
                self.idle.push((link, Duration::ZERO));
            }
            Protocol::Http1(_) => self.connections -= 1,
            Protocol::Http2(channel) => {
                channel.clear();
                let is_its = |shared: &&mut Multiplexed| Arc::ptr_eq(&shared.connection, &channel.connection);
                if let Some(shared) = self.multiplexed.iter_mut().find(is_its) {
                    shared.streams -= 1;
                    shared.spare.push(link);
                }
            }
        }
    }
}

impl Multiplexed {
    fn open_stream(&mut self) -> Box<Link> {
        (self.streams, self.idle) = (self.streams + 1, Duration::ZERO);
        self.spare
            .pop()
            .unwrap_or_else(|| new_link(Protocol::Http2(http2::Channel::new(self.connection.clone()))))
    }
}

fn new_link(protocol: Protocol) -> Box<Link> {
    Box::new(Link { watch: Watch::new(), protocol })
}

impl Lease {
    pub fn must_dial(&self) -> bool {
        self.link.is_none()
    }

    /// Takes the outcome of the dial.
    pub fn dialed(&mut self, outcome: Result<Dialed, Error>) -> Result<(), Error> {
        let mut state = self.host.state.lock();
        // With no connection to wait for, the waiters would only meet the same failure one after another.
        let dialed = outcome.inspect_err(|error| {
            if state.connections == state.dialing {
                state.waiters.drain(..).for_each(|(_, waiter)| drop(waiter.send(Err(error.clone()))));
            }
        })?;
        state.dialing -= 1;
        state.may_multiplex = matches!(dialed, Dialed::Http2(_));
        self.link = Some(match dialed {
            Dialed::Http1(connection) => new_link(Protocol::Http1(connection)),
            Dialed::Http2(connection) => {
                let connection = Arc::new(connection);
                let mut shared =
                    Multiplexed { connection, streams: 0, spare: Vec::new(), idle: Duration::ZERO };
                let link = shared.open_stream();
                state.multiplexed.push(shared);
                link
            }
        });
        self.host.serve(state);
        Ok(())
    }

    pub fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("the dial comes before any use")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.host.state.lock();
        match self.link.take() {
            Some(link) => state.take_back(link, !self.host.max_idle.is_zero()),
            None => (state.connections, state.dialing) = (state.connections - 1, state.dialing - 1),
        }
        self.host.serve(state);
    }
}
