//! `Idempotency-Key`.

use http::{HeaderName, HeaderValue};
use twox_hash::XxHash3_128;

use super::call::Exchange;
use super::fault::Fault;
use super::pile::Pile;
use super::plan::{FaultKind, IdempotencyKey};
use super::send::render_batch;
use super::step::Step;
use crate::client::Request;
use crate::expr::Scope;

pub(super) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A hash of what `request` asks for. Headers and secret parameters are left out, since a new credential must
/// not make it another request.
pub(super) fn hash_of(request: &Request) -> u128 {
    let line = format!("{} {}", request.method, request.url.expose());
    XxHash3_128::oneshot(line.as_bytes()) ^ XxHash3_128::oneshot(&request.body).rotate_left(1)
}

impl Step {
    /// A hash of the first request for `rows`, to count equal requests by. Zero if there can be none.
    pub fn request_hash(&self, rows: &Pile) -> u64 {
        let plan = &self.plan.request;
        let request =
            self.with_scope(rows.iter().next().unwrap_or_default(), |scope| match self.plan.batch {
                Some(_) => render_batch(plan, rows, scope).ok(),
                None => plan.render(scope).ok(),
            });
        request.map_or(0, |request| hash_of(&request) as u64)
    }
}

impl Exchange<'_> {
    /// Gives `request` the step's key. `part` tells apart the requests that one batch is resent in.
    pub(super) fn add_key(&self, request: &mut Request, scope: &Scope<'_>, part: &str) -> Result<(), Fault> {
        let key = match &self.step.plan.idempotency_key {
            None => return Ok(()),
            Some(IdempotencyKey::Template(key)) => format!("{}{part}", key.text(scope)?),
            Some(IdempotencyKey::Derived) => {
                let (job, step) = (&self.step.context.job, &self.step.plan.name);
                let identity = format!("{job}\0{step}\0{}\0{}{part}", hash_of(request), self.unit.occurrence);
                format!("{:032x}", XxHash3_128::oneshot(identity.as_bytes()))
            }
        };
        let value = HeaderValue::try_from(key).map_err(|_| {
            let message =
                "`idempotency_key` holds a line break or control character, which a header cannot carry";
            Fault::Content(FaultKind::Template, message.into())
        })?;
        request.headers.insert(IDEMPOTENCY_KEY, value);
        Ok(())
    }
}
