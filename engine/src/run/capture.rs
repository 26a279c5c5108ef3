//! Running a `capture` step.

use std::sync::Arc;

use bytes::Bytes;
use flumen_codecs::Block;
use flumen_codecs::json::span::{self, Kind};

use super::Halt;
use super::control::{FAILED, StepBoard};
use crate::exchange::{self, Step, Unit, Work};
use crate::secret;

/// A shorter text in a login's response is a secret only by its name: to mask `Bearer` or `admin` hides nothing.
const SHORTEST_SECRET: usize = 8;

/// Makes the step's request, and gives the value of its variable. That is null if the request was skipped.
///
/// A failure comes with the status of its response.
pub(super) async fn run(step: Step, board: &StepBoard) -> Result<Bytes, (Halt, Option<u16>)> {
    let step = Arc::new(step);
    let unit = Arc::new(Unit::new(0, Block::of(b"null").into(), 0));
    unit.become_oldest();
    let permit = step
        .try_start()
        .ok_or_else(|| (Halt::Failed("a capture needs a concurrency of one".into()), None))?;
    let outcome = exchange::run(step.clone(), unit.clone(), Work::default(), permit).await;
    *board.stopped.lock() = Some(outcome.as_ref().map_or(FAILED.into(), ToString::to_string));
    outcome.map_err(|failure| {
        let status = failure.answer().map(|answer| answer.status.as_u16());
        (Halt::Failed(format!("{}: {}", step.plan.name, failure.message())), status)
    })?;
    let effect = unit.take().effect;
    let mut counts = board.counts.lock();
    (counts.skipped, counts.continued) = (effect.skipped, effect.continued);
    Ok(Bytes::copy_from_slice(effect.rows.iter().next().unwrap_or(b"null")))
}

/// Has the secrets in a captured variable masked from now on. `is_login` says that it feeds a credential.
pub(super) fn hide(variable: &[u8], is_login: bool) {
    let mut open: Vec<_> = span::members(variable)
        .map(|(key, value)| match &*span::text(key) {
            "status" | "elapsed_ms" | "headers" => (value, usize::MAX),
            "body" if is_login => (value, SHORTEST_SECRET),
            name if is_login || secret::is_secret_name(name) => (value, 1),
            _ => (value, usize::MAX),
        })
        .collect();
    // Each entry is a value, and the length from which a text in it is a secret.
    while let Some((value, shortest)) = open.pop() {
        match span::kind(value) {
            Kind::Object => open.extend(span::members(value).map(|(key, value)| {
                (value, if secret::is_secret_name(&span::text(key)) { 1 } else { shortest })
            })),
            Kind::Array => open.extend(span::elements(value).map(|element| (element, shortest))),
            Kind::String if span::text(value).len() >= shortest => {
                secret::register_captured(&span::text(value))
            }
            _ => {}
        }
    }
}
