//! Sending a request once, now or ahead of its turn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::gate::Permit;
use super::step::{Stats, Step};
use crate::client::{self, Request, Response, Signal};
use crate::net;

/// What all the pages that one step fetches ahead may hold together.
const AHEAD_BYTES: usize = 16 << 20;

/// A response, with the start of its body if that was read ahead.
#[derive(Debug)]
pub(super) struct Arrival {
    pub response: Response,
    /// The chunks read so far, and how the body ended if it has.
    pub read_ahead: VecDeque<Result<Option<Bytes>, net::Error>>,
}

/// A request made before it is known to be needed. Dropping it cancels it.
#[derive(Debug)]
pub(super) struct Early {
    task: Task,
    _permit: Permit,
}

#[derive(Debug)]
struct Task(JoinHandle<Result<Arrival, client::Error>>);

/// Counts a request as in flight for as long as it lives.
pub(super) struct InFlight<'a>(&'a Stats);

impl Step {
    /// Makes one attempt at `request`.
    pub(super) async fn attempt(&self, request: &Request) -> Result<Arrival, client::Error> {
        match &self.context.inspector {
            Some(inspector) => Box::pin(self.attempt_inspected(&**inspector, request)).await,
            None => self.send(request).await,
        }
    }

    /// Sends `request` once, and lets the step's concurrency learn from the answer.
    pub(super) async fn send(&self, request: &Request) -> Result<Arrival, client::Error> {
        Stats::add(&self.stats.requests, 1);
        if !request.body.is_empty() {
            Stats::add(&self.stats.bytes_sent, request.body.len());
        }
        let started = self.gate.adapts().then(Instant::now);
        let outcome = self.client.send(request, &self.call).await;
        self.gate.observe(|| match &outcome {
            Ok(response) => response.signal(),
            Err(error) => {
                started.filter(|_| error.is_timeout()).map(|sent_at| Signal::Overloaded { sent_at })
            }
        });
        outcome.map(|response| Arrival { response, read_ahead: VecDeque::new() })
    }
}

impl Early {
    pub fn start(step: &Arc<Step>, request: Request, permit: Permit) -> Self {
        let step = step.clone();
        let task = tokio::spawn(async move {
            let _in_flight = InFlight::new(&step.stats);
            let mut arrival = step.attempt(&request).await?;
            let mut room = AHEAD_BYTES / step.plan.concurrency.ceiling();
            loop {
                let next = arrival.response.body.chunk().await;
                room = if let Ok(Some(chunk)) = &next { room.saturating_sub(chunk.len()) } else { 0 };
                arrival.read_ahead.push_back(next);
                if room == 0 {
                    return Ok(arrival);
                }
            }
        });
        Self { task: Task(task), _permit: permit }
    }

    /// Waits for the answer. The request now runs on its unit's own permit. `None` if the runtime cancelled it.
    pub fn arrival(self) -> impl Future<Output = Option<Result<Arrival, client::Error>>> {
        let mut task = self.task;
        async move { (&mut task.0).await.ok() }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<'a> InFlight<'a> {
    pub fn new(stats: &'a Stats) -> Self {
        Stats::add(&stats.in_flight, 1);
        Self(stats)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}
