//! `enrich` and `capture`: one request, and one row from its reply.

use flumen_codecs::Frame;

use super::answer::Answer;
use super::call::Exchange;
use super::fault::{Failure, Fault};
use super::fetch::Stop;
use super::flow::whole_page;
use super::plan::Mode;
use super::shape::record_scope;
use super::unit::Outbox;
use crate::client::Request;
use crate::expr;

impl Exchange<'_> {
    /// Makes the unit's one request. A capture's row is the value of its variable.
    pub(super) async fn reply(&mut self) -> Result<Stop, Failure> {
        self.prepare().await?;
        let request = self.render().map_err(|fault| self.refuse(fault))?;
        let mut answer = self.call(&request, None, None).await?;
        let mut outbox = Outbox::default();
        if let Err(fault) = self.write_reply(&mut answer, &mut outbox) {
            return Err(self.give_up_reply(&request, answer, &fault));
        }
        self.unit.hand_over(outbox);
        Ok(Stop::Answered)
    }

    pub(super) fn render(&self) -> Result<Request, Fault> {
        let scope = self.scope();
        let mut request = self.step.plan.request.render(&scope)?;
        self.add_key(&mut request, &scope, "")?;
        Ok(request)
    }

    /// Builds the one row of `answer`, from its first record that `where` lets through.
    pub(super) fn write_reply(&self, answer: &mut Answer, outbox: &mut Outbox) -> Result<(), Fault> {
        let (plan, response) = (&self.step.plan, &self.step.plan.response);
        let mut frames = std::mem::take(&mut answer.frames);
        if response.whole_page && !answer.is_empty {
            frames = whole_page(answer, frames);
        }
        let http = answer.http();
        let whole = self.scope_of(answer, &http);
        self.mark_response(&whole, &mut outbox.marks);
        let mut first = None;
        for frame in &frames {
            let Frame::Records(records) = frame else { continue };
            self.mark_records(records, &whole, &mut outbox.marks);
            if first.is_some() {
                continue;
            }
            for (at, record) in records.block.iter().enumerate() {
                let scope = record_scope(&whole, records, at, record);
                if response.filter.as_ref().map_or(Ok(true), |filter| filter.test(&scope, "where"))? {
                    first = Some((scope, record));
                    break;
                }
            }
        }
        let (scope, record) =
            first.map_or_else(|| (whole.with_record(b"null"), None), |(scope, r)| (scope, Some(r)));
        let rows = outbox.effect.rows.builder();
        match plan.mode {
            Mode::Send if response.fields.is_none() => return Ok(()),
            Mode::Capture => {
                rows.buffer().extend_from_slice(&expr::capture(&scope, response.fields.as_ref())?)
            }
            _ => {
                rows.buffer().reserve(self.row.map_or(0, <[u8]>::len) + 128);
                self.write_row(&scope, record, rows.buffer())?;
            }
        }
        rows.end_row();
        Ok(())
    }

    /// The failure of a row whose reply cannot be made into a row.
    pub(super) fn give_up_reply(&self, request: &Request, answer: Box<Answer>, fault: &Fault) -> Failure {
        let action = self.action_for(Some(&answer), fault);
        self.give_up(action, request, Some(answer), Some(fault))
    }
}

/// The first bad record of a reply, which spoils all of it.
pub(super) fn first_invalid(frames: &[Frame]) -> Option<Fault> {
    frames.iter().find_map(|frame| match frame {
        Frame::Invalid(error) => Some(Fault::of_content(error, false)),
        _ => None,
    })
}
