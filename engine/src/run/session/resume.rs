//! What is checked before an unfinished run goes on.

use super::Session;
use crate::run::Halt;
use crate::run::driver::Driver;
use crate::run::saved::{Entry, Phase};

impl Session<'_> {
    /// Checks the input where reading on from the checkpoint would not: past it, or once all rows are written.
    pub(super) async fn confirm_input(&mut self, journal: &[Entry]) -> Result<(), Halt> {
        let source = self.pipeline()?.source;
        // A range depends only on the job and on bookmarks, which have moved by now.
        if matches!(self.run.phase, Phase::Captures(_)) && source.is_range() {
            return Ok(());
        }
        let (saved, is_over) = (&mut self.run.rows.source, self.run.phase != Phase::Rows);
        // The journal knows rows by their number, which must still stand for the same rows.
        let journalled = journal.iter().filter_map(|(_, _, position)| *position);
        let read = saved.position.map_or(0, |position| position.items());
        saved.sent_through = journalled
            .chain(saved.sent_through)
            .max_by_key(|position| position.items())
            .filter(|position| source.repeats() && position.items() > read);
        let position = match saved.sent_through {
            _ if is_over && source.is_stored() => saved.position,
            Some(position) => Some(position),
            None => return Ok(()),
        };
        // A pipe is used up by this.
        self.run.may_start_over &= !source.is_fleeting();
        let has_more = tokio::select! {
            has_more = source.confirm(position, self.outline.limits) => has_more?,
            () = self.options.control.interruption() => return Err(Halt::Interrupted),
        };
        if has_more && is_over && saved.is_exhausted {
            return Err(Halt::Stale("the input has more rows than the run had read".into()));
        }
        Ok(())
    }

    /// A limit may change until it is reached. Then it has dropped rows that cannot be had back.
    pub(super) fn confirm_limits(&mut self, driver: &Driver) -> Result<(), Halt> {
        for ((new, counted), &old) in driver.limits().zip(&self.run.limits) {
            if new != old && new.into_iter().chain(old).any(|limit| counted >= limit) {
                return Err(Halt::Stale(match (old.filter(|&old| counted >= old), new) {
                    (Some(old), _) => {
                        format!("it had reached its limit of {old} rows, and this run has another")
                    }
                    (None, new) => format!(
                        "it has {counted} rows already, and this run has a limit of {}",
                        new.unwrap_or_default()
                    ),
                }));
            }
        }
        self.run.limits = driver.limits().map(|(limit, _)| limit).collect();
        Ok(())
    }

    /// Whether the run is being continued after its credentials were refused.
    pub(super) fn was_logged_out(&self) -> bool {
        self.summary.resumed && self.run.failed_status == Some(401)
    }
}
