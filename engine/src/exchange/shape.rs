//! From records to rows: `where` and `fields`.

use flumen_codecs::json::span;
use flumen_codecs::{Block, BlockBuilder, Records};

use super::call::Exchange;
use super::plan::Mode;
use super::seam::event_of;
use crate::expr::{self, Event, Scope};

impl Exchange<'_> {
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
