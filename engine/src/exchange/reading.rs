//! One body on its way from the wire to records.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use flumen_codecs::{Ending, Frame, Framer, Records};
use http::header::CONTENT_ENCODING;
use tokio::time::Instant;

use super::answer::Answer;
use super::attempt::Arrival;
use super::body::{Body, Wire};
use super::fault::{EXCERPT, Failure, Fault};
use super::format::{Label, Start};
use super::gathered::{Gathered, too_large};
use super::plan::Format;
use super::range::{self, Rest};
use super::save::Saver;
use super::step::Step;
use crate::{expr, secret};

/// How much is kept of a body that only a message may quote.
const QUOTED_BYTES: usize = 64 << 10;

pub(super) struct Reading {
    /// Boxed, as a reading is: moving them from stage to stage would be a good part of a small request.
    pub answer: Box<Answer>,
    pub body: Body,
    /// The byte of the whole body at which this reading began.
    pub start: u64,
    /// How many decoded bytes have come.
    size: usize,
    /// The memory of the frames made from them. Bad lines and short CSV rows take far more than their bytes.
    framed: usize,
    /// How many have come since the last that gave a frame.
    barren: usize,
    /// The length that the server announced.
    pub length: Option<u64>,
    /// What is wrong with the content. The rest may still be read, for a rule to look at.
    pub fault: Option<Fault>,
    target: Target,
    raw: Gathered,
    /// The most bytes that `raw` keeps.
    keeps: usize,
    /// Whether the body was taken for an event stream against its type, and has yet to show an event.
    doubts_events: bool,
    sent_at: Instant,
}

enum Target {
    Nothing,
    Framer(Box<dyn Framer>),
    File(Box<Saver>),
}

impl Arrival {
    pub fn into_wire(self) -> Wire {
        Wire { read_ahead: self.read_ahead, body: Some(self.response.body) }
    }
}

impl Reading {
    /// A reading that keeps the body's start, and parses nothing until it is told how.
    pub fn new(step: &Step, Arrival { response, read_ahead }: Arrival) -> Box<Self> {
        let advice = if response.status.is_success() { None } else { response.advice() };
        let length = response.body.length();
        if let Some(length) = length.filter(|_| !step.has_rows && step.paging().is_none()) {
            let so_far = step.stats.bytes.load(Ordering::Relaxed);
            step.stats.expected_bytes.store(so_far.saturating_add(length), Ordering::Relaxed);
        }
        let mut body = Body::new(Wire { read_ahead, body: Some(response.body) });
        let fault = body.decode_content(&response.headers).err();
        let is_read = step.needs.body || step.needs.subject || !step.plan.rules.is_empty();
        let answer = Box::new(Answer {
            status: response.status,
            headers: response.headers,
            url: response.url,
            elapsed_ms: response.time_to_headers.as_millis() as u64,
            format: None,
            raw: None,
            document: None,
            is_xml: false,
            body: None,
            listed: None,
            last: None,
            frames: Vec::new(),
            file: None,
            is_empty: true,
            broke_off: false,
            is_marked_done: false,
            is_receipt: response.is_receipt,
            advice,
            arrived: response.sent_at + response.time_to_headers,
        });
        Box::new(Self {
            answer,
            body,
            start: 0,
            size: 0,
            framed: 0,
            barren: 0,
            length,
            fault,
            target: Target::Nothing,
            raw: Gathered::default(),
            keeps: if is_read { step.context.limits.body } else { QUOTED_BYTES },
            doubts_events: false,
            sent_at: response.sent_at,
        })
    }

    /// Settles the body's format if it `has_records`, and how its bytes become text.
    pub fn choose_format(&mut self, step: &Step, has_records: bool) {
        let label = Label::of(&self.answer.headers, &self.answer.url);
        let parses = has_records && (step.needs.records || step.plan.response.format.is_some());
        let format = parses.then(|| step.plan.response.format.unwrap_or_else(|| step.auto_format(&label)));
        if format != Some(Format::Binary) || step.plan.response.format.is_none() {
            label.download.into_iter().for_each(|coding| self.body.decode_download(coding));
        }
        let is_text = match format {
            Some(format) => !matches!(format, Format::Binary | Format::Sse),
            None => step.needs.body || step.needs.subject,
        };
        if let Some(Err(fault)) = step
            .plan
            .response
            .encoding
            .as_deref()
            .or(label.charset())
            .filter(|_| is_text)
            .map(|name| self.body.decode_charset(name))
        {
            self.fault = Some(fault);
        }
        self.answer.is_xml =
            format.or_else(|| label.format().filter(|_| step.needs.subject)) == Some(Format::Xml);
        self.doubts_events = format == Some(Format::Sse) && !label.is_event_stream();
        self.answer.format = format;
    }

    /// Sends the body through a framer of its format, if it has one.
    pub fn frame(&mut self, step: &Step, start: &Start<'_>) {
        let Some(format) = self.answer.format.filter(|_| self.fault.is_none()) else { return };
        self.start = start.place.byte;
        self.target = Target::Framer(step.framer(format, start));
        self.keeps = if step.needs.body && format != Format::Json {
            step.context.limits.body
        } else if self.doubts_events {
            EXCERPT
        } else if format.is_lines()
            || !step.needs.body && step.plan.rules.is_empty() && step.plan.response.poll.is_none()
        {
            0
        } else {
            // For a rule to look at, should the body not be what the step expects.
            step.share_of_memory()
        };
    }

    /// Sends the body to a file.
    pub fn save(&mut self, step: &Step, saver: Saver) {
        self.target = Target::File(Box::new(saver));
        self.answer.is_xml = Label::of(&self.answer.headers, &self.answer.url).format() == Some(Format::Xml);
        let is_needed = step.paging().is_some() || step.plan.response.poll.is_some();
        self.keeps = match (step.needs.body, step.needs.subject) {
            (false, false) => 0,
            // For a rule to look at, should the body be an error and not the file.
            (false, true) if !is_needed => step.share_of_memory(),
            _ => step.context.limits.body,
        };
    }

    /// Whether the body goes to a framer, so that records pile up until they are released.
    pub fn has_records(&self) -> bool {
        matches!(self.target, Target::Framer(_))
    }

    /// Whether the body goes to a file.
    pub fn saves(&self) -> bool {
        matches!(self.target, Target::File(_))
    }

    /// Counts the frames from `start` on towards its [`weight`](Self::weight).
    pub fn weigh_frames(&mut self, start: usize) {
        self.framed += self.answer.frames.iter().skip(start).map(footprint).sum::<usize>();
    }

    /// How many bytes it takes to hold all that has been read.
    pub fn weight(&self) -> usize {
        self.size.max(self.framed)
    }

    /// Whether nothing would be learnt from the rest of the body.
    pub fn is_futile(&self) -> bool {
        (self.fault.is_some() || !self.answer.status.is_success()) && self.size >= self.keeps
    }

    /// What is missing of this body, if it has broken off and a range could continue it.
    pub fn rest(&self) -> Option<Rest> {
        let can_go_on = self.body.is_interrupted() && self.body.received() > 0 && self.fault.is_none();
        let validator = range::validator(&self.answer.headers).filter(|_| can_go_on)?;
        Some(Rest {
            validator,
            start: self.start + self.body.received(),
            length: self.length.map(|length| self.start.saturating_add(length)),
            coding: self.answer.headers.get(CONTENT_ENCODING).cloned(),
        })
    }

    /// Takes the next decoded bytes.
    pub fn push(&mut self, step: &Step, chunk: Bytes) -> Result<(), Failure> {
        self.size += chunk.len();
        self.answer.is_empty &= chunk.is_empty();
        if self.raw.len() < self.keeps {
            self.raw.push(chunk.clone());
        }
        let limits = &step.context.limits;
        if self.size > self.keeps && self.keeps == limits.body && (step.needs.body || !self.has_records()) {
            self.spoil(Fault::of_content(&too_large(limits), false));
        }
        match &mut self.target {
            Target::Nothing => {}
            Target::File(saver) => saver.write(&chunk).map_err(Failure::fatal)?,
            Target::Framer(framer) => {
                let (length, known) = (chunk.len(), self.answer.frames.len());
                if let Err(error) = framer.push(chunk, &mut self.answer.frames) {
                    self.spoil(Fault::of_content(&error, false));
                }
                self.doubts_events &= self.answer.frames.is_empty();
                self.barren = if self.answer.frames.len() == known { self.barren + length } else { 0 };
                let most = limits.body.max(limits.record);
                if self.barren > most {
                    self.spoil(Fault::parse(format!(
                        "more than {most} bytes came without a record; check `format`, or raise `max_size.body`"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Takes the end of the body.
    pub fn finish(&mut self) {
        let ending = self.body.ending();
        match std::mem::replace(&mut self.target, Target::Nothing) {
            Target::File(saver) => {
                let block = saver.record();
                self.answer.frames.push(Frame::Records(Records { block, ..Records::default() }));
                (self.answer.file, self.answer.is_empty) = (Some(saver), false);
            }
            Target::Framer(mut framer) if !self.answer.is_empty => {
                match framer.finish(ending, &mut self.answer.frames) {
                    Ok(()) if self.doubts_events => {
                        let start = secret::excerpt(&self.raw.take(), EXCERPT);
                        self.spoil(Fault::parse(format!(
                            "the response is not an event stream, by its Content-Type or its content; check `url` \
                             and `format`, or ask for one with `accept = \"text/event-stream\"`: {start}"
                        )));
                    }
                    Ok(()) => {
                        (self.answer.document, self.answer.listed) = (framer.envelope(), framer.listed())
                    }
                    Err(error) => self.spoil(Fault::of_content(&error, ending == Ending::Closed)),
                }
            }
            Target::Framer(_) | Target::Nothing => {}
        }
    }

    /// Stops parsing, for `fault` unless there is an earlier one.
    pub fn spoil(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.target = Target::Nothing;
    }

    /// Fills in what references see of the body that was read.
    pub fn conclude(mut self: Box<Self>, step: &Step) -> (Box<Answer>, Option<Fault>) {
        let answer = &mut self.answer;
        if step.needs.elapsed {
            answer.elapsed_ms = self.sent_at.elapsed().as_millis() as u64;
        }
        // An error that broke off may end in half of a secret, which no mask would know.
        let is_torn = self.body.is_interrupted() && !answer.status.is_success();
        answer.raw = (self.raw.len() > 0 && !is_torn).then(|| self.raw.take());
        let is_json = answer.format == Some(Format::Json) && answer.document.is_some();
        let as_value = |raw: &Bytes| Bytes::from(expr::body_value(raw, &step.context.limits).into_owned());
        if step.needs.body {
            answer.body = if is_json { answer.document.clone() } else { answer.raw.as_ref().map(as_value) };
        }
        if answer.is_lines() {
            answer.document = answer.last.clone();
        } else if step.needs.subject && answer.document.is_none() {
            answer.document =
                if answer.is_xml { answer.raw.clone() } else { answer.raw.as_ref().map(as_value) };
        }
        (self.answer, self.fault)
    }
}

/// About how much memory a frame takes.
fn footprint(frame: &Frame) -> usize {
    size_of::<Frame>()
        + match frame {
            Frame::Records(records) => records.block.bytes().len() + size_of_val(&records.events[..]),
            Frame::Invalid(error) => error.message.len() + error.text.len(),
            Frame::LastEventId(id) => id.len(),
            Frame::Retry(_) | Frame::UnfinishedEvent => 0,
        }
}
