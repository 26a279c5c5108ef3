//! From frames to the records that paging and `fields` see: the end marker, `records` in a line, and `columns`.

use flumen_codecs::json::{self, Path, span};
use flumen_codecs::{BlockBuilder, Error, ErrorKind, Frame, Place, Records, SseData};

use super::answer::Answer;
use super::call::Exchange;
use super::fault::Fault;
use super::flow::blocks;
use super::plan::Format;
use super::reply::first_invalid;
use super::seam::{event_of, split_to};
use super::select::each_record;
use super::shape::text_record;
use crate::expr::{Condition, Event, Scope};

impl Exchange<'_> {
    /// Refines the frames from `start` on. In a format of lines, a record that does not fit becomes an invalid one.
    pub(super) fn refine(&self, answer: &mut Answer, start: usize) -> Result<(), Fault> {
        let response = &self.step.plan.response;
        let ends_in_marker = match &response.stream.until {
            Some(until) => self.cut_at_marker(until, answer, start)?,
            None => false,
        };
        let path = self.step.json_records().filter(|_| answer.is_lines());
        let columns = response.columns.as_deref().filter(|_| answer.format != Some(Format::Csv));
        if path.is_some() || columns.is_some() {
            let mut frames = answer.frames.split_off(start).into_iter();
            while let Some(frame) = frames.next() {
                let ends_in_marker = ends_in_marker && frames.as_slice().is_empty();
                match frame {
                    Frame::Records(records) => {
                        unpack(&records, path, columns, ends_in_marker, &mut answer.frames)
                    }
                    other => answer.frames.push(other),
                }
            }
            if !answer.is_lines()
                && let Some(fault) = first_invalid(&answer.frames[start..])
            {
                answer.frames.truncate(start);
                answer.is_marked_done = false;
                return Err(fault);
            }
        }
        if self.step.needs.last {
            let lasts = blocks(&answer.frames[start..])
                .filter_map(|block| Some(block.bytes().slice_ref(block.last()?)));
            answer.last = lasts.last().or(answer.last.take());
        }
        Ok(())
    }

    /// Drops what follows the record for which `until` holds, and that record too unless it is JSON. Says whether
    /// that record is now the last.
    fn cut_at_marker(&self, until: &Condition, answer: &mut Answer, start: usize) -> Result<bool, Fault> {
        let mut frames = std::mem::take(&mut answer.frames);
        let http = answer.http();
        let scope = self.scope_of(answer, &http);
        // In other formats a string was JSON when it came.
        let has_text = answer.format == Some(Format::Lines)
            || answer.format == Some(Format::Sse)
                && !matches!(self.step.plan.response.stream.data, SseData::Json);
        let (mut failure, mut is_kept) = (None, false);
        let marked = frames.iter_mut().skip(start).position(|frame| match frame {
            Frame::Records(records) => {
                let found = until.position(&records.block, &scope, &records.events);
                found.map_err(|error| failure.get_or_insert(error)).ok().flatten().is_some_and(|at| {
                    let marker = records.block.iter().nth(at).unwrap_or_default();
                    let is_text = has_text
                        && span::kind(marker) == span::Kind::String
                        && json::validate(span::text(marker).as_bytes(), &self.step.context.limits).is_err();
                    is_kept = !is_text;
                    *records = split_to(records, at + usize::from(is_kept));
                    true
                })
            }
            Frame::Invalid(error) => {
                let text = text_record(error.text.trim());
                let event = Event { name: b"message", id: b"", data: &text };
                let is_marker = until.holds(&Scope { event: Some(event), ..scope.with_record(&text) });
                if is_marker {
                    *frame = Frame::Records(Records::default());
                }
                is_marker
            }
            _ => false,
        });
        if failure.is_some() {
            frames.truncate(start);
        } else if let Some(at) = marked {
            frames.truncate(start + at + 1);
            answer.is_marked_done = true;
        }
        answer.frames = frames;
        failure.map_or(Ok(is_kept), |error| Err(error.into()))
    }
}

/// Adds to `out` what `path` finds in each of `lines`, named by `columns`. An end marker need not fit.
fn unpack(
    lines: &Records,
    path: Option<&Path>,
    columns: Option<&[String]>,
    ends_in_marker: bool,
    out: &mut Vec<Frame>,
) {
    let mut run =
        Run { rows: BlockBuilder::with_capacity(lines.block.bytes().len()), events: Vec::new(), out };
    for (index, line) in lines.block.iter().enumerate() {
        let is_marker = ends_in_marker && index + 1 == lines.block.rows();
        let mut add = |record: &[u8]| match write_record(columns, record, run.rows.buffer()) {
            Ok(()) => {
                run.rows.end_row();
                run.events.extend(event_of(lines, index).cloned());
            }
            Err(_) if is_marker => {}
            Err(why) => run.interrupt(Error::new(ErrorKind::Invalid, Place::default(), why).quoting(record)),
        };
        if path.is_none() {
            add(line);
        } else if let (Err(absent), false) = (each_record(path, line, add), is_marker) {
            run.interrupt(absent.quoting(line));
        }
    }
    run.end(lines.end);
}

/// Good records, up to the next bad one.
struct Run<'a> {
    rows: BlockBuilder,
    events: Vec<flumen_codecs::Event>,
    out: &'a mut Vec<Frame>,
}

impl Run<'_> {
    fn interrupt(&mut self, error: Error) {
        // Only the place after all the lines is known.
        self.end(Place::default());
        self.out.push(Frame::Invalid(error));
    }

    fn end(&mut self, end: Place) {
        if !self.rows.is_empty() {
            let (block, events) = (self.rows.finish(), std::mem::take(&mut self.events));
            self.out.push(Frame::Records(Records { block, end, events }));
        }
    }
}

/// Writes `record`: with `columns`, an array as an object of these names, in which values that it lacks are null.
fn write_record(columns: Option<&[String]>, record: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
    let Some(columns) = columns else {
        span::write_row(out, record);
        return Ok(());
    };
    if span::kind(record) != span::Kind::Array {
        return Err("`columns` names the values of arrays, and this record is none; check `records`");
    }
    let (start, mut values) = (out.len(), span::elements(record));
    for (index, name) in columns.iter().enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        span::write_string(out, name);
        out.push(b':');
        span::write_compact(out, values.next().unwrap_or(b"null"));
    }
    if columns.is_empty() || values.next().is_some() {
        out.truncate(start);
        return Err("this record has more values than `columns` has names; name them all");
    }
    out.push(b'}');
    Ok(())
}
