//! Moving bookmarks by what steps have seen.

use std::cmp::Ordering;

use bytes::Bytes;
use flumen_codecs::json::span;
use jiff::{SignedDuration, Timestamp};

use crate::client::Level;
use crate::exchange::plan::StepPlan;
use crate::exchange::{Bookmarks, Mark, Step};
use crate::expr::time::Time;
use crate::expr::{self, Globals};

/// A number that would be a time further ahead than this is an ID.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

/// Takes one `mark` of `step` into `bookmarks`.
pub(super) fn apply(bookmarks: &mut Bookmarks, step: &StepPlan, mark: &Mark, started: Option<Timestamp>) {
    let Some(plan) = step.response.bookmarks.get(mark.bookmark) else { return };
    let values = bookmarks.entry(plan.name.clone()).or_default();
    let Some(mut value) = mark.value.as_deref().map(<[u8]>::to_vec) else {
        values.remove(&mark.key);
        return;
    };
    if plan.is_max {
        // A record that changes during the run may be on a page that is already read. A feed has no such pages.
        let ceiling = started.filter(|_| !step.response.stream.follow);
        if let Some((time, ceiling)) = Time::from_json(&value).zip(ceiling)
            && time.timestamp() > ceiling
            && (time.timestamp() < Timestamp::now() + CLOCK_SKEW
                || Time::parse(&span::text(&value)).is_some())
        {
            value = time.with_timestamp(ceiling).to_json();
        }
        let old = values.get(&mark.key).map(String::as_bytes).or(plan.start.as_deref());
        if old.is_some_and(|old| matches!(expr::compare(&value, old), Some(Ordering::Less | Ordering::Equal)))
        {
            return;
        }
    }
    values.insert(mark.key.clone(), String::from_utf8_lossy(&value).into_owned());
}

/// Fails if `step` has emitted rows, and in no run has a record had a value for one of its `max` bookmarks.
pub(super) fn check_found(bookmarks: &Bookmarks, step: &Step) -> Result<(), String> {
    for plan in step.plan.response.bookmarks.iter().filter(|plan| !bookmarks.contains_key(&plan.name)) {
        let (name, from) = (&plan.name, &plan.from);
        let text =
            format!("bookmark `{name}` found no value at `{from}`, so the next run would read the same rows");
        if plan.is_max {
            return Err(format!("{}: {text}; mend its `max`, and run with --restart", step.plan.name));
        }
        step.tell(Level::Warning, || text);
    }
    Ok(())
}

/// Lets every step see the bookmarks of `step` that are kept once for all rows.
pub(super) fn expose(bookmarks: &Bookmarks, step: &StepPlan, globals: &mut Globals) {
    for plan in step.response.bookmarks.iter().filter(|plan| plan.per.is_none()) {
        let stored = bookmarks.get(&plan.name).and_then(|values| values.get("")).cloned().map(Bytes::from);
        globals
            .bookmarks
            .extend(stored.or_else(|| plan.start.clone()).map(|value| (plan.name.clone(), value)));
    }
}
