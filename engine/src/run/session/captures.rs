//! The captures before and after the rows.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::watch;

use super::Session;
use crate::run::saved::Phase;
use crate::run::summary::Counts;
use crate::run::{Halt, capture};
use crate::store::{StateFile, Store};

impl Session<'_> {
    /// Runs the captures before the rows. A run that continues keeps their values, but for a login that has expired.
    ///
    /// The state keeps its marks of the outputs, which have yet to be cut back to them.
    pub(super) async fn capture_first(&mut self, state: Option<&StateFile>) -> Result<(), Halt> {
        let (outline, resumed) = (self.outline, self.summary.resumed);
        let mut keep = |bytes: Vec<u8>| Ok(state.map_or(Ok(()), |state| state.amend(&bytes))?);
        for (index, name) in outline.captures_before.iter().enumerate() {
            if !resumed || self.was_logged_out() && outline.logins.contains(name) {
                self.may_log_in = false;
                let outcome = self.capture(index, resumed, &mut keep).await;
                if self.saved.refresh_tokens != self.shared.refresh_tokens() {
                    keep(self.encode(resumed)?)?;
                }
                outcome?;
            }
        }
        Ok(())
    }

    /// Runs the captures after the rows, of which `done` have run.
    pub(super) async fn capture_last(&mut self, state: Option<StateFile>, done: usize) -> Result<(), Halt> {
        let mut store = Store::open(state, Vec::new(), false)?;
        let mut outcome = Ok(());
        for place in done..self.outline.captures_after.len() {
            let mut keep = |bytes| {
                store.checkpoint(bytes);
                Ok(())
            };
            outcome = self.capture(self.outline.captures_before.len() + place, true, &mut keep).await;
            if outcome.is_err() {
                break;
            }
            self.run.phase = Phase::Captures(place + 1);
            store.checkpoint(self.encode(true)?);
        }
        self.summary.resumable = outcome.is_err() && self.outline.state.is_some();
        let finished = store.finish(self.encode(true)?, self.encode_rest()?).await;
        outcome.and(finished.map(drop).map_err(Halt::from))
    }

    /// Runs one capture. When a refresh token rotates, `keep` gets the state, with the run if it `is_unfinished`.
    async fn capture(
        &mut self,
        index: usize,
        is_unfinished: bool,
        keep: &mut (impl FnMut(Vec<u8>) -> Result<(), Halt> + Send),
    ) -> Result<(), Halt> {
        let plan = self.planner.capture(index, &self.globals).map_err(Halt::Failed)?;
        let name = plan.name.clone();
        let stopping = watch::Sender::new(false);
        let context = self.context(Arc::new(self.globals.clone()), &stopping);
        let (step, board) = self.step(plan, context, Counts::default(), false, 1)?;
        let (listener, mut interruption) = (self.listener.clone(), pin!(self.options.control.interruption()));
        let mut request = pin!(capture::run(step, &board));
        let outcome = loop {
            tokio::select! {
                outcome = &mut request => break outcome,
                () = &mut interruption => return Err(Halt::Interrupted),
                () = listener.token_rotated.notified() => keep(self.encode(is_unfinished)?)?,
            }
        };
        let value = outcome.map_err(|(halt, status)| {
            self.run.failed_status = status;
            halt
        })?;
        self.set_variable(name, value);
        Ok(())
    }
}
