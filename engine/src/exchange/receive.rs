//! One attempt: the request, or the range that continues it, and its body read to the end.

use flumen_codecs::{Ending, Place};
use http::StatusCode;
use tokio::time::Instant;

use super::answer::Answer;
use super::attempt::{Arrival, Early, InFlight};
use super::call::{Exchange, Halt};
use super::fault::{Failure, Fault};
use super::flow::{Flow, blocks};
use super::format::{Label, Start};
use super::gathered::too_large;
use super::needs::reads_content;
use super::plan::{Action, FaultKind, Format, Mode};
use super::range::{self, Rest};
use super::reading::Reading;
use super::reply::first_invalid;
use super::save::Saver;
use super::step::Step;
use crate::client::{Level, Request};
use crate::expr::Escape;

/// What one attempt came to.
type Attempted = (Option<Box<Answer>>, Option<Fault>);

impl Exchange<'_> {
    /// One request and its body. A body that breaks off is left in `broken`, if a range can continue it.
    pub(super) async fn attempt(
        &mut self,
        request: &Request,
        mut flow: Option<&mut Flow>,
        mut early: Option<Early>,
        broken: &mut Option<Box<Reading>>,
    ) -> Result<Attempted, Halt> {
        let step = self.step;
        let mut in_flight = None;
        let mut reading = loop {
            let stored = flow.as_ref().and_then(|flow| flow.seam.range());
            let rest = broken.as_ref().and_then(|reading| reading.rest()).map(Box::new).or_else(|| {
                let (validator, place) = stored?;
                Some(Box::new(Rest {
                    validator: validator.into(),
                    start: place.byte,
                    length: None,
                    coding: None,
                }))
            });
            let ranged = rest.as_ref().and_then(|rest| rest.request(request));
            let rest = rest.filter(|_| ranged.is_some());
            let resumed = ranged.or_else(|| flow.as_ref()?.seam.continuing(request)).map(Box::new);
            let ahead = match early.take() {
                Some(early) => early.arrival().await,
                None => None,
            };
            in_flight.get_or_insert_with(|| InFlight::new(&step.stats));
            let retry_queued = (self.budget.retries() > 0).then(Instant::now);
            let sent = match ahead {
                Some(sent) => sent,
                None => step.attempt(resumed.as_deref().unwrap_or(request)).await,
            };
            let arrival = match sent {
                Ok(arrival) => arrival,
                Err(error) => return Ok((None, Some(Fault::Unanswered(error)))),
            };
            if let Some(queued) = retry_queued {
                // Waiting for `rate`, a paused origin or a connection uses up no retry time.
                self.budget.excuse(arrival.response.sent_at.saturating_duration_since(queued));
            }
            let (status, headers) = (arrival.response.status, &arrival.response.headers);
            match rest.map(|rest| rest.length_in(status, headers)) {
                Some(Some(length)) => {
                    let place = stored.map(|(_, place)| place);
                    let mut reading = match broken.take() {
                        Some(mut reading) => {
                            reading.body.continue_with(arrival.into_wire());
                            reading
                        }
                        None => self.open(request, arrival, &mut flow, place)?,
                    };
                    reading.body.await_at_least(length);
                    break reading;
                }
                Some(None)
                    if matches!(status, StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE) =>
                {
                    *broken = None;
                    flow.iter_mut().for_each(|flow| flow.seam.forget_range());
                }
                _ => {
                    broken.take_if(|_| status.is_success());
                    break self.open(request, arrival, &mut flow, None)?;
                }
            }
        };
        let received = reading.body.received();
        let is_success = reading.answer.status.is_success();
        match self.read(&mut reading, flow.as_deref_mut()).await? {
            Some(Fault::Broken(why)) if is_success && step.plan.response.stream.follow => {
                step.tell(Level::Verbose, || format!("the feed broke off: {why}"));
                reading.answer.broke_off = true;
            }
            // The status has acknowledged the rows, and nothing reads the rest.
            Some(Fault::Broken(_)) if step.plan.mode == Mode::Send && !step.reads_reply() => {}
            Some(fault @ Fault::Broken(_)) if is_success => {
                if reading.rest().is_some() {
                    if reading.body.received() > received && received > 0 {
                        self.budget.reset();
                    }
                    *broken = Some(reading);
                }
                return Ok((None, Some(fault)));
            }
            Some(fault) => reading.spoil(fault),
            None => match flow {
                Some(flow) if self.lacks_page(&reading, flow) => reading.spoil(Fault::Blank),
                Some(_) => {}
                None => first_invalid(&reading.answer.frames).into_iter().for_each(|bad| reading.spoil(bad)),
            },
        }
        Ok(match reading.conclude(step) {
            (answer, Some(fault @ Fault::Broken(_))) if is_success || self.would_read(&answer) => {
                (None, Some(fault))
            }
            (answer, _) if !is_success => (Some(answer), Some(Fault::Status)),
            (answer, fault) => (Some(answer), fault),
        })
    }

    /// Whether a rule accepts the error `answer`, and the step then reads its body.
    fn would_read(&self, answer: &Answer) -> bool {
        self.step.reads_reply() && self.action_for(Some(answer), &Fault::Status) == Action::Accept
    }

    /// Decides where a body's bytes go. With a `place`, the response is the range that starts there.
    fn open(
        &mut self,
        request: &Request,
        arrival: Arrival,
        flow: &mut Option<&mut Flow>,
        place: Option<Place>,
    ) -> Result<Box<Reading>, Failure> {
        let step = self.step;
        let mut reading = Reading::new(step, arrival);
        if place.is_some() {
            reading.answer.status = StatusCode::OK;
        }
        let waits = step.plan.response.poll.as_ref().is_some_and(|poll| !reads_content(&poll.until));
        if !reading.answer.status.is_success() || waits && self.is_pending(&reading.answer) {
            reading.choose_format(step, false);
            return Ok(reading);
        }
        if let Some(save) = &step.plan.response.save {
            let http = reading.answer.http();
            let name = save.path.string(&self.scope_of(&reading.answer, &http), Escape::FileName);
            let name = name.map_err(|error| self.refuse(error.into()))?;
            step.saved_names.lock().claim(&name, request, self.pages).map_err(Failure::fatal)?;
            reading.save(step, Saver::create(&save.base, name, self.unit.number).map_err(Failure::fatal)?);
        } else {
            reading.choose_format(step, true);
            // A range need not repeat the Content-Type.
            if place.is_some() {
                reading.answer.format = Some(Format::Ndjson);
            }
        }
        let start = match flow {
            Some(flow) => flow.begin(self, &reading.answer, reading.body.is_plain(), place)?,
            None => Start::default(),
        };
        reading.frame(step, &start);
        if reading.answer.status == StatusCode::PARTIAL_CONTENT && step.plan.mode != Mode::Send {
            match range::length_of_unasked(request, &reading.answer.headers) {
                Ok(length) => reading.body.await_at_least(length),
                Err(fault) => reading.spoil(fault),
            }
        }
        Ok(reading)
    }

    /// Reads a body to its end or its marker. Returns the fault that cut it short.
    async fn read(
        &mut self,
        reading: &mut Reading,
        mut flow: Option<&mut Flow>,
    ) -> Result<Option<Fault>, Halt> {
        let step = self.step;
        let holds = match &flow {
            Some(flow) => flow.holds(self, reading),
            None => usize::MAX,
        };
        loop {
            if flow.is_some() {
                self.unit.room(step.share_of_memory()).await;
            }
            let framed = reading.answer.frames.len();
            let has_ended = match reading.body.next(&step.stats).await {
                Ok(Some(chunk)) => {
                    if let Some(flow) = flow.as_mut().filter(|_| reading.saves()) {
                        flow.saving(&chunk);
                    }
                    reading.push(step, chunk)?;
                    false
                }
                Ok(None) => {
                    reading.finish();
                    true
                }
                Err(fault) => return Ok(Some(fault)),
            };
            if let Err(fault) = self.refine(&mut reading.answer, framed) {
                reading.spoil(fault);
            }
            if reading.answer.is_marked_done {
                reading.fault = None;
                return Ok(None);
            }
            if has_ended || reading.is_futile() {
                let is_unmarked =
                    reading.answer.format.is_some() && step.plan.response.stream.until.is_some();
                let stream = "the stream ended before a record for which `stream.until` holds";
                return Ok((is_unmarked && reading.fault.is_none()).then(|| Fault::Broken(stream.into())));
            }
            reading.weigh_frames(framed);
            match &mut flow {
                _ if !reading.has_records() => {}
                Some(flow) if reading.weight() > holds => {
                    flow.stream(self, &mut reading.answer)?;
                    if self.is_full() {
                        return Ok(None);
                    }
                }
                _ if reading.weight() > step.context.limits.body => {
                    reading.spoil(Fault::of_content(&too_large(&step.context.limits), false));
                }
                _ => {}
            }
        }
    }

    /// Turns a response that a rule accepts, for all its `fault`, into one with whatever records it has.
    pub(super) fn accept(
        &mut self,
        request: &Request,
        answer: &mut Answer,
        fault: &Fault,
        flow: Option<&mut Flow>,
    ) -> Result<(), Failure> {
        let step = self.step;
        let is_partial =
            |flow: &Flow| flow.seam.records() > 0 || answer.is_lines() && blocks(&answer.frames).count() > 0;
        // A feed goes on with its next request.
        if !step.plan.response.stream.follow
            && matches!(fault, Fault::Content(kind, _) if *kind != FaultKind::NoMatch)
            && flow.as_deref().is_some_and(is_partial)
        {
            let failure = Failure::fatal(self.describe(request, Some(answer), Some(fault)));
            return Err(failure.noting("the records after this cannot be read, so no rule can accept it"));
        }
        answer.frames.clear();
        if let (Fault::Status, Some(flow)) = (fault, flow) {
            flow.begin(self, answer, false, None)?;
        }
        if let (Fault::Status, Some(raw), true) = (fault, answer.raw.clone(), step.needs.records) {
            let label = Label::of(&answer.headers, &answer.url);
            let format = step.plan.response.format.unwrap_or_else(|| step.auto_format(&label));
            let mut framer = step.framer(format, &Start::default());
            let framed = framer.push(raw, &mut answer.frames);
            let framed = framed.and_then(|()| framer.finish(Ending::Certain, &mut answer.frames));
            let is_sound = framed.is_ok() && self.refine(answer, 0).is_ok();
            if !is_sound || first_invalid(&answer.frames).is_some() {
                answer.frames.clear();
            }
        }
        answer.is_empty = answer.frames.is_empty();
        Ok(())
    }
}

impl Step {
    fn reads_reply(&self) -> bool {
        self.needs.records || self.needs.body || self.needs.subject
    }
}
