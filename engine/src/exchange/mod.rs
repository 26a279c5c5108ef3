//! One row's requests: the loop that attempts, frames, judges, retries, polls and resumes.
//!
//! [`run`] takes a [`Unit`], which is one row or one batch, through a [`Step`]. Every mode sends through
//! `Exchange::call`; the modes differ only in how rows become requests and answers become rows.

mod absence;
mod answer;
mod aside;
mod attempt;
mod body;
mod call;
mod decoding;
mod fault;
mod fetch;
mod flow;
mod format;
mod gate;
mod gathered;
mod idempotency;
mod inspect;
mod judge;
mod listing;
mod marks;
mod mask;
mod needs;
mod next_page;
mod offload;
mod pile;
pub mod plan;
mod range;
mod reading;
mod receive;
mod refine;
mod reply;
pub mod request;
mod save;
mod seam;
mod select;
mod send;
mod shape;
mod step;
mod unit;

use std::sync::Arc;

pub use self::answer::Answer;
pub use self::aside::write_with_error;
pub use self::fault::{Failure, Severity};
pub use self::fetch::{Position, Stop};
pub use self::gate::Permit;
pub use self::inspect::{Held, Inspector, Sample, Verdict};
pub use self::mask::masked;
pub use self::pile::Pile;
pub use self::send::{Ack, Cut, Part};
pub use self::shape::text_record;
pub use self::step::{Bookmarks, Context, Stats, Step};
pub use self::unit::{Effect, Mark, Unit, Work};

use self::call::Exchange;
use self::plan::Mode;

/// Makes the requests of `unit`, and leaves what comes of them in its outbox.
///
/// A row that fails under a policy other than `fail` is a success here.
pub async fn run(step: Arc<Step>, unit: Arc<Unit>, work: Work, permit: Permit) -> Result<Stop, Failure> {
    let mut exchange = Exchange::new(&step, &unit, permit);
    let outcome = match step.plan.mode {
        // Boxed, so that the many small requests of `enrich` do not pay for the size of the others.
        Mode::Fetch => Box::pin(exchange.fetch(work.position)).await,
        Mode::Send => Box::pin(exchange.send(work.unsent)).await,
        Mode::Enrich | Mode::Capture => exchange.reply().await,
    };
    outcome.or_else(|failure| exchange.absorb(failure, &unit.rows).map(|effect| unit.finish_with(effect)))
}
