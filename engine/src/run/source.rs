//! Where a run's rows come from: its input, a replay of rejects, or nothing.

use std::future::poll_fn;
use std::path::Path;
use std::task::{Context, Poll, ready};

use flumen_codecs::{Block, BlockBuilder, Limits};

use super::Halt;
use super::plan::{self, InputPlan};
use super::rejects::{INPUT, Replay};
use super::saved;
use crate::exchange::plan::Policy;
use crate::exchange::{Effect, text_record, write_with_error};
use crate::expr::{Globals, Scope};
use crate::secret;
use crate::store::input::{self, InputSettings, Item, Position, Reader};

pub(super) struct Source {
    kind: Kind,
    reader: Option<Reader>,
    /// A broken line that goes on past all steps, and so must not overtake the rows in them.
    waiting: Option<Item>,
    pub saved: saved::Source,
    /// False until the input has shown itself to be the one that an earlier run read.
    pub is_proven: bool,
    /// Whether it is standard input, which cannot be read twice.
    pub is_fleeting: bool,
    repeats: bool,
}

enum Kind {
    /// The first step runs once.
    Once,
    Input(Box<InputPlan>),
    Replay(Box<Replay>),
}

/// What one read brought.
#[derive(Default)]
pub(super) struct Intake {
    /// Rows, each with the index of the stage that takes them.
    pub rows: Vec<(usize, Block)>,
    /// What became of broken lines. Its rows are past all steps.
    pub effect: Effect,
}

impl Source {
    /// One that `is_over` has given all its rows in an earlier run, and is not opened again.
    pub fn open(
        plan: plan::Source,
        steps: Vec<String>,
        mut saved: saved::Source,
        limits: Limits,
        is_over: bool,
    ) -> Result<Self, Halt> {
        let open = |settings| Reader::open(settings, limits, saved.position);
        let reader = plan.settings().filter(|_| !is_over).map(open).transpose().map_err(halt)?;
        let (is_proven, is_fleeting, repeats) =
            (saved.position.is_none(), plan.is_fleeting(), plan.repeats());
        // Even an input that was read to its end is checked.
        saved.is_done &= reader.is_none();
        let kind = match (plan.replay, plan.input) {
            (Some(_), input) => Kind::Replay(Box::new(Replay { steps, input, limits })),
            (None, Some(input)) => Kind::Input(Box::new(input)),
            (None, None) => Kind::Once,
        };
        Ok(Self { kind, reader, waiting: None, saved, is_proven, is_fleeting, repeats })
    }

    /// `input.limit`.
    pub fn limit(&self) -> Option<u64> {
        if let Kind::Input(input) = &self.kind { input.limit } else { None }
    }

    /// Whether its next row waits for those before it to be written.
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn is_replay(&self) -> bool {
        matches!(self.kind, Kind::Replay(_))
    }

    /// Whether the same position always gives the same rows.
    pub fn repeats(&self) -> bool {
        self.repeats
    }

    pub fn progress(&self) -> Option<f64> {
        self.reader.as_ref().map_or(Some(1.0).filter(|_| !matches!(self.kind, Kind::Once)), Reader::progress)
    }

    /// Something to tell the user about how the input was understood.
    pub fn take_notice(&mut self) -> Option<String> {
        self.reader.as_mut()?.take_notice()
    }

    /// Reads no further.
    pub fn close(&mut self) {
        (self.saved.is_done, self.is_proven, self.reader, self.waiting) = (true, true, None, None);
    }

    /// The next rows. After an error the position is still before them.
    ///
    /// While it [`is_waiting`](Self::is_waiting), it wakes nobody: the caller asks again when rows have left.
    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        globals: &Globals,
        has_caught_up: impl FnOnce() -> bool,
    ) -> Poll<Result<Intake, Halt>> {
        let mut intake = Intake::default();
        let Some(reader) = &mut self.reader else {
            intake.rows.push((0, Block::of(b"null")));
            self.close();
            return Poll::Ready(Ok(intake));
        };
        let next = match self.waiting.take() {
            None => ready!(reader.poll_next(cx)).transpose().map_err(halt)?,
            waiting => waiting,
        };
        self.saved.is_exhausted = next.is_none();
        let Some(item) = next else {
            self.close();
            return Poll::Ready(Ok(intake));
        };
        if matches!((&self.kind, &item), (Kind::Input(input), Item::Invalid { .. }) if input.on_error == Policy::Continue)
            && !has_caught_up()
        {
            (self.waiting, self.is_proven) = (Some(item), true);
            return Poll::Pending;
        }
        let position = reader.position();
        let sent_through = self.saved.sent_through.filter(|through| through.items() > position.items());
        let mut saved = saved::Source { position: Some(position), sent_through, ..self.saved };
        match (&self.kind, item) {
            (Kind::Input(input), item) => take(input, item, globals, &mut saved, &mut intake)?,
            (Kind::Replay(replay), Item::Rows(block)) => {
                for line in &block {
                    saved.counts.rows_in += 1;
                    replay.take(line, globals, &mut intake).map_err(|why| {
                        Halt::Failed(format!("reject {} cannot be replayed: {why}", saved.counts.rows_in))
                    })?;
                }
            }
            (_, Item::Invalid { message, .. }) => return Poll::Ready(Err(Halt::Failed(message))),
            (Kind::Once, Item::Rows(_)) => {}
        }
        saved.counts.add(&intake.effect);
        (self.saved, self.is_proven) = (saved, true);
        if self.saved.is_done {
            self.close();
        }
        Poll::Ready(Ok(intake))
    }
}

impl plan::Source {
    fn settings(&self) -> Option<&InputSettings> {
        self.replay.as_ref().or(self.input.as_ref().map(|input| &input.settings))
    }

    /// Whether it is a pipe, which cannot be read twice.
    pub(super) fn is_fleeting(&self) -> bool {
        let origin = self.settings().map(|settings| &settings.source);
        matches!(origin, Some(input::Source::File(file)) if !file.path.as_deref().is_some_and(Path::is_file))
    }

    /// Whether it is a file or a range. Rejects and tables may be changed by the run itself.
    pub(super) fn is_stored(&self) -> bool {
        let origin = self.settings().map(|settings| &settings.source);
        self.replay.is_none() && matches!(origin, Some(input::Source::File(_) | input::Source::Range(_)))
    }

    pub(super) fn is_range(&self) -> bool {
        matches!(self.settings().map(|settings| &settings.source), Some(input::Source::Range(_)))
    }

    /// Whether the same position always gives the same rows.
    pub(super) fn repeats(&self) -> bool {
        self.is_stored() && !self.is_fleeting()
    }

    /// Reads up to `position`, to prove that the rows before it are the same. Says whether more follow.
    pub(super) async fn confirm(&self, position: Option<Position>, limits: Limits) -> Result<bool, Halt> {
        let Some(settings) = self.settings() else { return Ok(false) };
        let mut reader = Reader::open(settings, limits, position).map_err(halt)?;
        Ok(poll_fn(|cx| reader.poll_next(cx)).await.transpose().map_err(halt)?.is_some())
    }
}

/// Applies the shard, `where` and `limit`, in this order.
fn take(
    input: &InputPlan,
    item: Item,
    globals: &Globals,
    saved: &mut saved::Source,
    intake: &mut Intake,
) -> Result<(), Halt> {
    let mut is_ours = || {
        saved.read += 1;
        input.shard.is_none_or(|shard| (saved.read - 1) % shard.count == shard.index)
    };
    let taken = match item {
        Item::Rows(mut block) => {
            if input.shard.is_some() {
                let mut ours = BlockBuilder::default();
                block.iter().filter(|_| is_ours()).for_each(|row| ours.push(row));
                block = ours.finish();
            }
            if let Some(filter) = &input.filter {
                block = filter
                    .filter(&block, &Scope::new(globals), &[])
                    .map_err(|error| Halt::Failed(format!("input: {error}")))?;
            }
            if let Some(limit) = input.limit {
                block = block.split_to(usize::try_from(limit - saved.counts.rows_in).unwrap_or(usize::MAX));
            }
            let rows = block.rows();
            intake.rows.push((0, block));
            rows
        }
        Item::Invalid { .. } if !is_ours() || input.limit == Some(saved.counts.rows_in) => 0,
        Item::Invalid { message, text } => {
            let effect = &mut intake.effect;
            match input.on_error {
                Policy::Fail => {
                    let quote = secret::excerpt(text.as_bytes(), 300);
                    let advice =
                        "mend the line, or set it aside with `on_error = \"reject\"` on the first step";
                    return Err(Halt::Failed(format!("{message}: {quote}; {advice}")));
                }
                Policy::Skip => effect.skipped += 1,
                Policy::Reject => effect.reject(INPUT, &text_record(&text), &message, None, false),
                Policy::Continue => {
                    write_with_error(b"{}", &message, effect.rows.builder());
                    effect.continued += 1;
                }
            }
            1
        }
    };
    saved.counts.rows_in += taken as u64;
    saved.is_done = input.limit == Some(saved.counts.rows_in);
    intake.effect.has_gap = saved.is_done;
    Ok(())
}

fn halt(error: input::Error) -> Halt {
    if error.is_changed() { Halt::Stale(error.to_string()) } else { Halt::Failed(error.to_string()) }
}
