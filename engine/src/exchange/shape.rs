//! From records to rows: the end marker, `records` in a line, `columns`, `where`, `fields` and bookmarks.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bytes::Bytes;
use flumen_codecs::json::{self, span};
use flumen_codecs::{Block, BlockBuilder, Frame, Records, SseData};
use http::HeaderMap;

use super::answer::Answer;
use super::call::Exchange;
use super::fault::{EXCERPT, Failure, Fault, Severity};
use super::format::select_records;
use super::judge::http_of;
use super::plan::{Format, Mode, Policy};
use super::seam::{event_of, split_to};
use super::unit::{Effect, Mark, Pile};
use crate::expr::{self, Condition, Event, Reference, Scope};
use crate::secret;

impl Exchange<'_> {
    /// Brings the frames from `start` on into the form that paging and `fields` see.
    pub(super) fn refine(&self, answer: &mut Answer, start: usize) -> Result<(), Fault> {
        let response = &self.step.plan.response;
        if let Some(until) = &response.stream.until {
            self.cut_at_marker(until, answer, start)?;
        }
        let path = self.step.json_records().filter(|_| answer.is_lines());
        let columns = response.columns.as_ref().filter(|_| answer.format != Some(Format::Csv));
        for index in start..answer.frames.len() {
            let Frame::Records(records) = &mut answer.frames[index] else { continue };
            let mut refined = Ok(());
            if path.is_some() {
                refined = map_records(records, |record, out| {
                    select_records(path, record, out)
                        .map_err(|error| Fault::of_content(&error.quoting(record), false))
                });
            }
            if let (Some(columns), Ok(())) = (columns, &refined) {
                refined = map_records(records, |record, out| name_columns(columns, record, out));
            }
            if let Some(last) = records.block.last().filter(|_| self.step.needs.last) {
                answer.last = Some(records.block.bytes().slice_ref(last));
            }
            if refined.is_err() {
                answer.frames.truncate(index);
                return refined;
            }
        }
        Ok(())
    }

    /// Drops what follows the record for which `until` holds, and that record too unless it is JSON.
    fn cut_at_marker(&self, until: &Condition, answer: &mut Answer, start: usize) -> Result<(), Fault> {
        let mut frames = std::mem::take(&mut answer.frames);
        let http = answer.http();
        let scope = self.scope_of(answer, &http);
        // In other formats a string was JSON when it came.
        let has_text = answer.format == Some(Format::Lines)
            || answer.format == Some(Format::Sse)
                && !matches!(self.step.plan.response.stream.data, SseData::Json);
        let mut failure = None;
        let marked = frames.iter_mut().skip(start).position(|frame| match frame {
            Frame::Records(records) => {
                let found = until.position(&records.block, &scope, &records.events);
                found.map_err(|error| failure.get_or_insert(error)).ok().flatten().is_some_and(|at| {
                    let marker = records.block.iter().nth(at).unwrap_or_default();
                    let is_text = has_text
                        && span::kind(marker) == span::Kind::String
                        && json::validate(span::text(marker).as_bytes(), &self.step.context.limits).is_err();
                    *records = split_to(records, at + usize::from(!is_text));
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
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// The rows that `records` of a `fetch` become.
    pub(super) fn shape(&self, records: &Records, scope: &Scope<'_>) -> Result<Block, expr::Error> {
        let response = &self.step.plan.response;
        let mut kept = None;
        match &response.filter {
            Some(filter) if self.step.needs.events => {
                let (mut block, mut events) = (BlockBuilder::default(), Vec::new());
                for (index, record) in records.block.iter().enumerate() {
                    if filter.test(&record_scope(scope, records, index, record), "where")? {
                        block.push(record);
                        events.extend(event_of(records, index).cloned());
                    }
                }
                kept = Some(Records { block: block.finish(), events, end: records.end });
            }
            Some(filter) => {
                kept =
                    Some(Records { block: filter.filter(&records.block, scope, &[])?, ..Records::default() });
            }
            None => {}
        }
        let kept = kept.as_ref().unwrap_or(records);
        match &response.fields {
            Some(fields) => fields.project(&kept.block, scope, &kept.events),
            None => Ok(kept.block.clone()),
        }
    }

    /// Writes the one row of `enrich`, a receipt, or a failed row that goes on. `scope` sees the record.
    pub(super) fn write_row(
        &self,
        scope: &Scope<'_>,
        record: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) -> Result<(), expr::Error> {
        let (plan, row) = (&self.step.plan, scope.row.unwrap_or(b"{}"));
        match &plan.response.fields {
            Some(fields) if plan.mode == Mode::Enrich && scope.row.is_some() => fields.enrich(scope, out),
            Some(fields) => fields.build(scope, out),
            None => match record.filter(|record| *record != b"null") {
                Some(record) => expr::merge(row, record, out),
                None => {
                    out.extend_from_slice(row);
                    Ok(())
                }
            },
        }
    }

    /// Gives each of `rows` the policy of `failure`, or hands back a failure of the run.
    pub(super) fn absorb(&self, failure: Failure, rows: &Pile) -> Result<Effect, Failure> {
        let policy = match failure.severity() {
            Severity::Row(policy) if policy != Policy::Fail => policy,
            _ => return Err(failure),
        };
        if self.emitted > 0 {
            let note = "rows of this request have already left, so it cannot be set aside";
            return Err(failure.with_severity(Severity::Row(Policy::Fail)).noting(note));
        }
        let no_headers = HeaderMap::new();
        let http = http_of(failure.answer(), &no_headers, Some(failure.message()));
        let mut effect = Effect { has_gap: true, ..Effect::default() };
        for row in rows.iter() {
            let scope = Scope { http: Some(&http), ..self.scope() };
            let scope = if self.step.has_rows { scope.with_row(row) } else { scope };
            self.set_aside(policy, &scope, row, false, &mut effect)?;
        }
        Ok(effect)
    }

    /// Gives one failed row or record its policy. `scope.http` has the error.
    pub(super) fn set_aside(
        &self,
        policy: Policy,
        scope: &Scope<'_>,
        row: &[u8],
        is_record: bool,
        effect: &mut Effect,
    ) -> Result<(), Failure> {
        let (status, error) =
            scope.http.map_or((None, ""), |http| (http.status, http.error.unwrap_or_default()));
        self.step.tell(crate::client::Level::Verbose, || error.to_owned());
        match policy {
            Policy::Fail => return Err(Failure::fatal(error)),
            Policy::Skip => effect.skipped += 1,
            Policy::Reject => effect.reject(&self.step.plan.name, row, error, status, is_record),
            Policy::Continue => {
                // The row says what went wrong, so it must not pass on a secret that the server echoed.
                let mut masked = None;
                let http = scope.http.map(|http| masked_http(http, &mut masked));
                let scope = Scope { http: http.as_ref(), subject: None, ..*scope };
                let mut built = Vec::new();
                let written = match self.step.plan.mode {
                    Mode::Capture => expr::capture(&scope, self.step.plan.response.fields.as_ref())
                        .map(|value| built.extend_from_slice(&value)),
                    _ => self.write_row(&scope, None, &mut built),
                };
                written
                    .map_err(|fault| Failure::fatal(format!("{error}; and the row cannot go on: {fault}")))?;
                write_with_error(&built, error, effect.rows.builder());
                effect.continued += 1;
            }
        }
        Ok(())
    }

    /// Finds the bookmarks of this row.
    pub(super) fn load_bookmarks(&mut self) -> Result<(), Fault> {
        let (plans, context) = (&self.step.plan.response.bookmarks, &self.step.context);
        if plans.is_empty() {
            return Ok(());
        }
        let (mut seen, mut keys) = (BTreeMap::new(), Vec::new());
        for plan in plans {
            let key = plan.per.as_ref().map(|per| per.text(&self.scope())).transpose()?.unwrap_or_default();
            let stored = context.bookmarks.get(&plan.name).and_then(|values| values.get(&key));
            let value = stored.map(|value| Bytes::from(value.clone())).or_else(|| plan.start.clone());
            seen.extend(value.map(|value| (plan.name.clone(), value)));
            keys.push(key);
        }
        (self.bookmarks, self.bookmark_keys) = (Some(seen), keys);
        Ok(())
    }

    /// Notes the greatest value in `records` of each `max` bookmark.
    pub(super) fn mark_records(&self, records: &Records, scope: &Scope<'_>, marks: &mut Vec<Mark>) {
        for (bookmark, plan) in
            self.step.plan.response.bookmarks.iter().enumerate().filter(|(_, plan)| plan.is_max)
        {
            let mut greatest: Option<Vec<u8>> = None;
            for (index, record) in records.block.iter().enumerate() {
                let scope = record_scope(scope, records, index, record);
                let Some(value) = plan.from.value(&scope).filter(|value| &**value != b"null") else {
                    continue;
                };
                if greatest.as_ref().is_none_or(|best| expr::compare(&value, best) == Some(Ordering::Greater))
                {
                    greatest = Some(value.into_owned());
                }
            }
            marks.extend(greatest.map(|value| self.mark(bookmark, Some(value.into()))));
        }
    }

    /// Notes what `scope` has for each `value` bookmark.
    pub(super) fn mark_response(&self, scope: &Scope<'_>, marks: &mut Vec<Mark>) {
        self.mark_values(marks, |from| value_in(from, scope));
    }

    /// Notes each `value` bookmark from the last of a feed's `records` that has one.
    pub(super) fn mark_latest(&self, records: &Records, scope: &Scope<'_>, marks: &mut Vec<Mark>) {
        self.mark_values(marks, |from| {
            let value = |(index, record)| value_in(from, &record_scope(scope, records, index, record));
            let last = records.block.last()?;
            value((records.block.rows() - 1, last))
                .or_else(|| records.block.iter().enumerate().filter_map(value).last())
        });
    }

    fn mark_values(&self, marks: &mut Vec<Mark>, value_of: impl Fn(&Reference) -> Option<Bytes>) {
        for (bookmark, plan) in
            self.step.plan.response.bookmarks.iter().enumerate().filter(|(_, plan)| !plan.is_max)
        {
            marks.extend(value_of(&plan.from).map(|value| self.mark(bookmark, Some(value))));
        }
    }

    pub(super) fn mark(&self, bookmark: usize, value: Option<Bytes>) -> Mark {
        Mark { bookmark, key: self.bookmark_keys.get(bookmark).cloned().unwrap_or_default(), value }
    }
}

/// The value of a bookmark's reference, unless it is blank.
fn value_in(from: &Reference, scope: &Scope<'_>) -> Option<Bytes> {
    let value = from.value(scope).filter(|value| !matches!(&**value, b"null" | b"\"\""));
    value.map(|value| value.into_owned().into())
}

/// `scope`, looking at the record at `index` of `records`.
pub(super) fn record_scope<'a>(
    scope: &Scope<'a>,
    records: &'a Records,
    index: usize,
    record: &'a [u8],
) -> Scope<'a> {
    let event =
        event_of(records, index).map(|event| Event { name: &event.name, id: &event.id, data: record });
    Scope { event, ..scope.with_record(record) }
}

/// `text` as a JSON string.
pub fn text_record(text: &str) -> Vec<u8> {
    let mut record = Vec::new();
    span::write_string(&mut record, text);
    record
}

/// Adds `row` with a column `_error`.
pub fn write_with_error(row: &[u8], error: &str, out: &mut BlockBuilder) {
    let line = out.buffer();
    line.push(b'{');
    if span::kind(row) == span::Kind::Object {
        for (key, value) in span::members(row).filter(|(key, _)| !span::is_named(key, "_error")) {
            [key, b":", value, b","].iter().for_each(|part| line.extend_from_slice(part));
        }
    } else {
        [br#""value":"#, row, b","].iter().for_each(|part| line.extend_from_slice(part));
    }
    line.extend_from_slice(br#""_error":"#);
    span::write_string(line, &secret::mask(error));
    line.push(b'}');
    out.end_row();
}

/// `http` with the secrets in its body and headers masked.
fn masked_http<'a>(
    http: &expr::Http<'a>,
    room: &'a mut Option<(HeaderMap, Option<Vec<u8>>)>,
) -> expr::Http<'a> {
    let mut headers = http.headers.clone();
    for value in headers.values_mut() {
        if let Some(masked) = value.to_str().ok().and_then(|text| (*secret::mask(text)).try_into().ok()) {
            *value = masked;
        }
    }
    let body = http.body.map(|body| {
        let masked = secret::mask(&String::from_utf8_lossy(body)).into_owned();
        // A mask in the place of a number leaves the body no JSON, so it goes on as text.
        expr::body_value(masked.as_bytes(), &flumen_codecs::Limits::default()).into_owned()
    });
    let (headers, body) = room.insert((headers, body));
    expr::Http { headers, body: body.as_deref(), ..*http }
}

/// Replaces each record by what `map` adds for it, and keeps each event with its records.
fn map_records(
    records: &mut Records,
    mut map: impl FnMut(&[u8], &mut BlockBuilder) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (mut out, mut events) = (BlockBuilder::with_capacity(records.block.bytes().len()), Vec::new());
    for (index, record) in records.block.iter().enumerate() {
        let before = out.rows();
        map(record, &mut out)?;
        events.extend(event_of(records, index).into_iter().cycle().take(out.rows() - before).cloned());
    }
    (records.block, records.events) = (out.finish(), events);
    Ok(())
}

/// Adds the array `record` as an object with these names. Values that it lacks are null.
fn name_columns(columns: &[String], record: &[u8], out: &mut BlockBuilder) -> Result<(), Fault> {
    let misfit = |why: &str| Fault::parse(format!("{why}: {}", secret::excerpt(record, EXCERPT)));
    if span::kind(record) != span::Kind::Array {
        return Err(misfit("`columns` names the values of arrays, and this record is none; check `records`"));
    }
    let (row, mut values) = (out.buffer(), span::elements(record));
    for (index, name) in columns.iter().enumerate() {
        row.push(if index == 0 { b'{' } else { b',' });
        span::write_string(row, name);
        row.push(b':');
        span::write_compact(row, values.next().unwrap_or(b"null"));
    }
    if columns.is_empty() || values.next().is_some() {
        return Err(misfit("this record has more values than `columns` has names; name them all"));
    }
    row.push(b'}');
    out.end_row();
    Ok(())
}
