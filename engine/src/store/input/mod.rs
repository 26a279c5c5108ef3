//! The rows that enter a run: from a file, standard input, a database or a range.
//!
//! Each source is read in bounded, blocking steps. A [`Reader`] takes those steps itself where they cannot wait and
//! a thread would gain nothing, and otherwise has a thread take them ahead of it.

mod bytes;
#[cfg(feature = "parquet")]
mod parquet;
mod position;
mod query;
mod range;
mod settings;
#[cfg(test)]
mod tests;
mod text;
mod typed;

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use flumen_codecs::json::span;
use flumen_codecs::{Block, Limits};
use tokio::sync::mpsc;

pub use self::position::Position;
use self::position::Tracker;
pub(super) use self::query::Collector;
pub use self::range::Range;
pub use self::settings::{FileSettings, InputSettings, QuerySettings, Select, Source};
use self::typed::Types;
use super::Format;
use super::sink::Effort;
pub use super::{Error, Result};

/// About how many bytes one step reads.
const STEP: usize = 256 << 10;
/// How many steps of a file its thread passes on together, since each time wakes the job's.
const BURST: usize = 4;

/// The next part of an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    /// One or more rows.
    Rows(Block),
    /// One broken row. Reading goes on after it.
    Invalid {
        /// Where it is, and what is wrong with it.
        message: String,
        /// The row as it was read. It may hold secrets.
        text: String,
    },
}

impl InputSettings {
    /// Converts one row that was read earlier by `types`, or gives `None` if it does not fit them.
    pub fn convert(&self, row: &[u8]) -> Option<Block> {
        let (mut types, mut items) = (Types::new(self), Vec::new());
        let columns: Vec<_> = span::members(row).map(|(key, _)| span::text(key).into_owned()).collect();
        if matches!(&self.source, Source::File(file) if matches!(file.format(), Some(Format::Csv | Format::Tsv)))
        {
            types.bind(&columns, true).ok()?;
        }
        types.apply(Block::of(row), |_| String::new(), &mut items);
        if let Some(Item::Rows(block)) = items.pop() { Some(block) } else { None }
    }
}

/// Reads an input without blocking the runtime.
pub struct Reader {
    driver: Driver,
    ready: VecDeque<(Item, Position)>,
    /// How the input ends after `ready`, once that is known.
    end: Option<Result<()>>,
    position: Position,
    progress: Option<f64>,
    notice: Option<String>,
}

enum Driver {
    Inline(Box<Tracker>),
    Thread(mpsc::Receiver<Step>),
}

/// What one step of reading gave.
#[derive(Default)]
struct Step {
    items: Vec<(Item, Position)>,
    progress: Option<f64>,
    notice: Option<String>,
    end: Option<Result<()>>,
}

/// A source of rows, read from its start.
trait Rows: Send {
    /// Appends the items of about [`STEP`] bytes, and says whether more may follow. Those appended before an
    /// error are good.
    fn read(&mut self, out: &mut Vec<Item>) -> Result<bool>;

    /// Whether [`read`](Self::read) would now take no more than its [`effort`](Self::effort).
    fn poll_ready(&mut self, _cx: &mut Context) -> Poll<()> {
        Poll::Ready(())
    }

    fn effort(&self) -> Effort;

    /// The share that has been read.
    fn progress(&self) -> Option<f64>;

    /// Something that the user should know about how the input was understood.
    fn take_notice(&mut self) -> Option<String> {
        None
    }
}

impl Reader {
    /// Opens an input, to yield what comes after `from`.
    ///
    /// If the items before `from` are not those that it was taken after, an error that
    /// [`is_changed`](Error::is_changed) comes in place of the first item.
    pub fn open(settings: &InputSettings, limits: Limits, from: Option<Position>) -> Result<Self> {
        let types = Types::new(settings);
        let rows: Box<dyn Rows> = match &settings.source {
            Source::Query(query) => Box::new(query::Query::open(query, types, limits)?),
            Source::Range(range) => Box::new(range::Steps::new(range.clone(), types)?),
            Source::File(file) if file.format() != Some(Format::Parquet) => {
                Box::new(text::Text::open(file, types, limits)?)
            }
            #[cfg(feature = "parquet")]
            Source::File(file) => Box::new(parquet::Parquet::open(file, types, limits)?),
            #[cfg(not(feature = "parquet"))]
            Source::File(_) => return Err(Error::new("this build lacks the `parquet` feature")),
        };
        let effort = rows.effort();
        let tracker = Tracker::new(rows, settings.source.to_string(), from);
        let position = tracker.position();
        let driver = match effort {
            _ if effort.is_inline() => Driver::Inline(Box::new(tracker)),
            Effort::Works => Driver::spawn(tracker, BURST)?,
            _ => Driver::spawn(tracker, 1)?,
        };
        Ok(Self { driver, ready: VecDeque::new(), end: None, position, progress: None, notice: None })
    }

    /// The next item. Nothing follows an error.
    pub fn poll_next(&mut self, cx: &mut Context) -> Poll<Option<Result<Item>>> {
        loop {
            if let Some((item, position)) = self.ready.pop_front() {
                self.position = position;
                return Poll::Ready(Some(Ok(item)));
            }
            if let Some(end) = &mut self.end {
                return Poll::Ready(std::mem::replace(end, Ok(())).err().map(Err));
            }
            let step = match &mut self.driver {
                Driver::Inline(tracker) => ready!(tracker.poll_step(cx)),
                Driver::Thread(steps) => ready!(steps.poll_recv(cx)).unwrap_or_else(|| Step {
                    end: Some(Err(Error::new("the thread that reads the input stopped unexpectedly"))),
                    ..Step::default()
                }),
            };
            self.ready.extend(step.items);
            (self.end, self.progress) = (step.end, step.progress);
            self.notice = step.notice.or(self.notice.take());
            if self.ready.is_empty() && self.end.is_none() {
                // Passing over what an earlier run finished can take long, so other tasks get their turn.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }

    /// The position just after the items taken so far.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The share of the input that has been read, from 0 to 1, if its size is known.
    pub fn progress(&self) -> Option<f64> {
        self.progress
    }

    /// Something to tell the user about how the input was understood, such as a title that was passed over.
    pub fn take_notice(&mut self) -> Option<String> {
        self.notice.take()
    }
}

impl Driver {
    /// The thread is never joined, since it may wait on a pipe for good. It ends when nobody takes its step.
    fn spawn(mut tracker: Tracker, reads: usize) -> Result<Self> {
        let (sender, steps) = mpsc::channel(2);
        std::thread::Builder::new().name("input".into()).spawn(move || {
            loop {
                let step = tracker.step(reads);
                let is_last = step.end.is_some();
                if sender.blocking_send(step).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(Driver::Thread(steps))
    }
}
