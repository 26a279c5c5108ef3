//! Where a run's rows come from: its input, a replay of rejects, or nothing.

use std::path::Path;
use std::task::{Context, Poll, ready};

use flumen_codecs::json::{self, span};
use flumen_codecs::{Block, BlockBuilder, Limits};

use super::Halt;
use super::plan::{self, InputPlan};
use super::saved;
use crate::exchange::plan::Policy;
use crate::exchange::{Effect, text_record, write_with_error};
use crate::expr::{Globals, Scope};
use crate::secret;
use crate::store::input::{self, Item, Reader};

/// What stands for the input in the rejects, where a step's name would.
const INPUT: &str = "input";

pub(super) struct Source {
    kind: Kind,
    reader: Option<Reader>,
    pub saved: saved::Source,
    /// False until the input has shown itself to be the one that an earlier run read.
    pub is_proven: bool,
    /// Whether it is standard input, which cannot be read twice.
    pub is_fleeting: bool,
    repeats: bool,
    limits: Limits,
}

enum Kind {
    /// The first step runs once.
    Once,
    Input(Box<InputPlan>),
    /// With the names of the steps.
    Replay(Vec<String>),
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
    pub fn open(
        plan: plan::Source,
        steps: Vec<String>,
        mut saved: saved::Source,
        limits: Limits,
    ) -> Result<Self, Halt> {
        let settings = plan.replay.as_ref().or(plan.input.as_ref().map(|input| &input.settings));
        let reader = settings
            .map(|settings| Reader::open(settings, limits, saved.position))
            .transpose()
            .map_err(halt)?;
        let origin = settings.map(|settings| &settings.source);
        let is_fleeting = matches!(origin, Some(input::Source::File(file)) if !file.path.as_deref().is_some_and(Path::is_file));
        let is_stored = matches!(origin, Some(input::Source::File(_) | input::Source::Range(_)));
        let (is_proven, repeats) =
            (saved.position.is_none(), is_stored && !is_fleeting && plan.replay.is_none());
        // Even an input that was read to its end is checked.
        saved.is_done &= reader.is_none();
        let kind = match (plan.replay, plan.input) {
            (Some(_), _) => Kind::Replay(steps),
            (None, Some(input)) => Kind::Input(Box::new(input)),
            (None, None) => Kind::Once,
        };
        Ok(Self { kind, reader, saved, is_proven, is_fleeting, repeats, limits })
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
        (self.saved.is_done, self.is_proven, self.reader) = (true, true, None);
    }

    /// The next rows. After an error the position is still before them.
    pub fn poll_next(&mut self, cx: &mut Context<'_>, globals: &Globals) -> Poll<Result<Intake, Halt>> {
        let mut intake = Intake::default();
        let Some(reader) = &mut self.reader else {
            intake.rows.push((0, Block::of(b"null")));
            self.close();
            return Poll::Ready(Ok(intake));
        };
        let Some(item) = ready!(reader.poll_next(cx)).transpose().map_err(halt)? else {
            self.close();
            return Poll::Ready(Ok(intake));
        };
        let mut saved = saved::Source { position: Some(reader.position()), ..self.saved };
        match (&self.kind, item) {
            (Kind::Input(input), item) => take(input, item, globals, &mut saved, &mut intake)?,
            (Kind::Replay(steps), Item::Rows(block)) => {
                for line in &block {
                    saved.counts.rows_in += 1;
                    replay(steps, line, &self.limits, &mut intake).map_err(|why| {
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

/// Sends the row of one reject to its step. What no step can take stays a reject.
fn replay(steps: &[String], line: &[u8], limits: &Limits, intake: &mut Intake) -> Result<(), String> {
    let (Some(step), Some(row)) = (span::member(line, "step").map(span::text), span::member(line, "row"))
    else {
        return Err("it lacks `step` or `row`; `--replay` takes a file of rejects".into());
    };
    let mut mended = Vec::new();
    let target = match steps.iter().position(|name| *name == step) {
        _ if span::member(line, "record").is_some() => None,
        Some(stage) => Some((stage, row)),
        None if step == INPUT && span::kind(row) != span::Kind::String => Some((0, row)),
        None if step == INPUT => json::validate(span::text(row).as_bytes(), limits)
            .ok()
            .map(|row| span::write_row(&mut mended, row))
            .map(|()| (0, &mended[..])),
        None => return Err(format!("the job has no step `{step}`; its steps are: {}", steps.join(", "))),
    };
    match target {
        Some((stage, row)) => intake.rows.push((stage, Block::of(row))),
        None => intake.effect.rejects.builder().push(line),
    }
    Ok(())
}

fn halt(error: input::Error) -> Halt {
    if error.is_changed() { Halt::Stale(error.to_string()) } else { Halt::Failed(error.to_string()) }
}
