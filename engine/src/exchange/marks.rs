//! A unit's bookmarks: the values that its requests see, and the news that its responses bring.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bytes::Bytes;
use flumen_codecs::Records;

use super::call::Exchange;
use super::fault::Fault;
use super::shape::record_scope;
use super::step::Step;
use super::unit::Mark;
use crate::expr::{self, Reference, Scope};

impl Exchange<'_> {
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

    /// Adds `news` to `marks`, of which only the one that counts is kept for each bookmark.
    pub(super) fn fold_marks(&self, marks: &mut Vec<Mark>, news: &[Mark]) {
        for new in news {
            match marks.iter_mut().find(|old| old.bookmark == new.bookmark) {
                Some(old) if !self.step.replaces(new, old.value.as_ref()) => {}
                Some(old) => *old = new.clone(),
                None => marks.push(new.clone()),
            }
        }
    }

    /// Lets the unit's next request see `marks`.
    pub(super) fn move_bookmarks(&mut self, marks: impl Iterator<Item = Mark>) {
        let (step, Some(seen)) = (self.step, &mut self.bookmarks) else { return };
        for mark in marks {
            let plan = step.plan.response.bookmarks.get(mark.bookmark);
            let plan = plan.filter(|plan| step.replaces(&mark, seen.get(&plan.name)));
            seen.extend(plan.map(|plan| plan.name.clone()).zip(mark.value));
        }
    }

    /// Puts the unit's bookmarks back to their start, and gives the marks that do so for the run.
    pub(super) fn forget_bookmarks(&mut self) -> Vec<Mark> {
        let plans = &self.step.plan.response.bookmarks;
        if let Some(seen) = &mut self.bookmarks {
            seen.extend(
                plans
                    .iter()
                    .map(|plan| (plan.name.clone(), plan.start.clone().unwrap_or_else(|| "null".into()))),
            );
        }
        (0..plans.len()).map(|bookmark| self.mark(bookmark, None)).collect()
    }

    fn mark(&self, bookmark: usize, value: Option<Bytes>) -> Mark {
        Mark { bookmark, key: self.bookmark_keys.get(bookmark).cloned().unwrap_or_default(), value }
    }
}

impl Step {
    /// Whether `new` takes the place of its bookmark's `old` value. A `max` only rises.
    fn replaces(&self, new: &Mark, old: Option<&Bytes>) -> bool {
        let is_max = self.plan.response.bookmarks.get(new.bookmark).is_some_and(|plan| plan.is_max);
        let values = new.value.as_ref().zip(old).filter(|_| is_max);
        values.is_none_or(|(new, old)| expr::compare(new, old) == Some(Ordering::Greater))
    }
}

/// The value of a bookmark's reference, unless it is blank.
fn value_in(from: &Reference, scope: &Scope<'_>) -> Option<Bytes> {
    let value = from.value(scope).filter(|value| !matches!(&**value, b"null" | b"\"\""));
    value.map(|value| value.into_owned().into())
}
