//! The file while it is written: its pages, its row groups, and what a checkpoint saves of them.
//!
//! A checkpoint holds the [`State`] without the bytes of its buffers. Those go to a log, one for each row group.

use std::fs::{self, File};
use std::io::Write;
use std::iter::once;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::batch::Batch;
use super::buffer::{self, Buffer};
use super::file::Writer;
use super::group::Group;
use super::pages::{Pages, Span};
use super::recode::{self, Pass};
use super::schema::Fields;
use super::unreadable;
use crate::store::spool::{End, Spool};
use crate::store::{Error, Result, sink};

/// Names what a [`State`] and the working files hold and mean. A change to any of that takes the next number.
const LAYOUT: u64 = 1;

pub(super) struct Draft {
    state: State,
    pages: Pages,
    /// A group that has ended while its pages are being compressed, and how many spans of its log follow them.
    ending: Option<(Box<RawValue>, usize)>,
    log: Spool,
    /// The logs before this one have been removed.
    removed: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    layout: u64,
    open: Group,
    /// For each group that has ended: where its [`Ended`] is among the pages.
    ended: Vec<Span>,
    /// How many bytes of rows wait for their batch to fill.
    waiting: usize,
    /// The pages of the open group.
    spans: Vec<Span>,
    pages: End,
    log: End,
}

/// A group that has ended, and where its pages and the log of its buffers are.
#[derive(Serialize, Deserialize)]
struct Ended<G> {
    group: G,
    pages: Vec<Span>,
    log: Vec<Span>,
}

impl State {
    /// Reads what a checkpoint saved, unless that has another layout.
    pub(super) fn read(saved: &Value) -> Result<Self> {
        if saved["layout"] != LAYOUT {
            return Err(Error::stale("the unfinished file was begun by another version of flumen"));
        }
        sink::read_mark(saved)
    }
}

impl Draft {
    /// Also returns the rows that were waiting.
    pub(super) fn open(directory: &Path, mut state: State) -> Result<(Self, Buffer)> {
        let pages =
            Pages::new(Spool::open(directory, "pages", state.pages)?, std::mem::take(&mut state.spans))?;
        let log = Spool::open(directory, "log", state.log)?;
        let mut rows = Buffer::zeroed(state.waiting);
        if state.log.len > 0 {
            let records = fs::read(log.require(state.log.segment)?)?;
            buffer::restore(once(&mut rows).chain(state.open.buffers()), &records).ok_or_else(unreadable)?;
        }
        Ok((Self { state, pages, ending: None, log, removed: 0 }, rows))
    }

    pub(super) fn fields(&self) -> &Fields {
        &self.state.open.fields
    }

    /// Takes `fields`, which have grown from its own, for the batches to come.
    pub(super) fn widen(&mut self, fields: &Fields) -> Result<()> {
        if self.state.open.is_large() && recode::makes_text(&self.state.open, fields) {
            self.end_group()?;
        }
        recode::widen(&mut self.state.open, fields, Pass::Interim, &mut self.pages)
    }

    pub(super) fn push(&mut self, batch: &Batch) -> Result<()> {
        self.state.open.push(batch, &mut self.pages)?;
        if self.state.open.is_full() { self.end_group() } else { Ok(()) }
    }

    /// Ends the open group, if it has rows.
    pub(super) fn end_group(&mut self) -> Result<()> {
        if self.state.open.batches.is_empty() {
            return Ok(());
        }
        self.record_ending()?;
        let (group, mut logged) = (&mut self.state.open, 0);
        group.end(&mut self.pages)?;
        group.buffers().for_each(Buffer::mark_unsaved);
        buffer::save(group.buffers(), |records| self.pages.stow(records).map(|_| logged += 1))?;
        self.pages.set_aside();
        self.ending = Some((to_raw_value(group).map_err(Error::new)?, logged));
        group.restart();
        self.log.rotate();
        Ok(())
    }

    /// Waits for the pages of the group that ended last, and adds it to the state.
    fn record_ending(&mut self) -> Result<()> {
        let Some((group, logged)) = self.ending.take() else { return Ok(()) };
        let mut pages = self.pages.take_aside()?;
        let log = pages.split_off(pages.len() - logged);
        self.pages.stow(serde_json::to_vec(&Ended { group, pages, log }).map_err(Error::new)?)?;
        self.state.ended.extend(self.pages.spans()?.pop());
        Ok(())
    }

    /// Logs what is new, with the `rows` that wait. Returns the state, and the files to sync for it.
    pub(super) fn save(&mut self, rows: &mut Buffer) -> Result<(&State, Vec<File>)> {
        self.record_ending()?;
        let state = &mut self.state;
        (state.layout, state.waiting) = (LAYOUT, rows.len());
        buffer::save(once(rows).chain(state.open.buffers()), |records| self.log.append(&records))?;
        state.spans.clone_from(self.pages.spans()?);
        let (pages, mut files) = self.pages.mark()?;
        (state.pages, state.log) = (pages, self.log.end());
        files.append(&mut self.log.handles()?);
        Ok((state, files))
    }

    /// Removes the logs that a durable checkpoint, whose own ends at `end`, does not need.
    pub(super) fn remove_logs_before(&mut self, end: End) -> Result<()> {
        (std::mem::replace(&mut self.removed, end.segment)..end.segment)
            .try_for_each(|log| self.log.remove(log))
    }

    /// Writes the groups that have ended as a file with the columns `fields`.
    pub(super) fn assemble(&mut self, fields: &Fields, out: impl Write + Send) -> Result<()> {
        let mut file = Writer::new(out, fields)?;
        for index in 0.. {
            // The last group is compressed while the others are copied.
            if index == self.state.ended.len() {
                self.record_ending()?;
            }
            let Some(&span) = self.state.ended.get(index) else { break };
            let Ended::<Group> { mut group, pages, log } =
                serde_json::from_slice(&self.pages.fetch(vec![span])?).map_err(|_| unreadable())?;
            *self.pages.spans()? = pages;
            if recode::is_needed(&group, fields) {
                buffer::restore(group.buffers(), &self.pages.fetch(log)?).ok_or_else(unreadable)?;
                recode::widen(&mut group, fields, Pass::Last, &mut self.pages)?;
                group.end(&mut self.pages)?;
            }
            file.append(&group, &mut self.pages)?;
        }
        file.close()
    }
}
