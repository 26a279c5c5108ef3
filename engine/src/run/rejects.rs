//! The file of rejects: what may stand in it, and how its lines are run again.

use std::path::PathBuf;

use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::{Block, Limits, json};

use super::Halt;
use super::plan::InputPlan;
use super::source::Intake;
use crate::exchange::Pile;
use crate::expr::{Globals, Scope};
use crate::secret;
use crate::store::{OutputSettings, Target, WriteMode};

/// What stands for the input in the rejects, where a step's name would.
pub(super) const INPUT: &str = "input";

/// `--replay`.
pub(super) struct Replay {
    /// The names of the stages.
    pub steps: Vec<String>,
    pub input: Option<InputPlan>,
    pub limits: Limits,
}

impl Replay {
    /// Sends the row of one reject to its step. What no step can take stays a reject.
    pub fn take(&self, line: &[u8], globals: &Globals, intake: &mut Intake) -> Result<(), String> {
        let (Some(step), Some(row)) = (span::member(line, "step").map(span::text), span::member(line, "row"))
        else {
            return Err("it lacks `step` or `row`; `--replay` takes a file of rejects".into());
        };
        let target = match self.steps.iter().position(|name| *name == step) {
            _ if is_record(line) => None,
            Some(0) => Some((0, Block::of(row))),
            Some(stage) => {
                let row = String::from_utf8_lossy(row);
                let row = secret::unseal(&row).ok_or(
                    "its row holds a credential that has changed; write the new one in place of `<sealed:…>`",
                )?;
                Some((stage, Block::of(row.as_bytes())))
            }
            None if step == INPUT => self.mended(row, globals).map(|block| (0, block)),
            None => {
                return Err(format!(
                    "the job has no step `{step}`; its steps are: {}",
                    self.steps.join(", ")
                ));
            }
        };
        match target {
            Some(target) => intake.rows.push(target),
            None => intake.effect.rejects.builder().push(line),
        }
        Ok(())
    }

    /// A line of the input as it would be read now, or `None` if it is still broken.
    fn mended(&self, row: &[u8], globals: &Globals) -> Option<Block> {
        let (input, text, mut row) = (self.input.as_ref()?, span::text(row), Vec::new());
        span::write_row(&mut row, json::validate(text.as_bytes(), &self.limits).ok()?);
        // A line of CSV can be a JSON number or string by chance.
        matches!(span::kind(&row), Kind::Object | Kind::Array).then_some(())?;
        let block = input.settings.convert(&row)?;
        input
            .filter
            .iter()
            .try_fold(block, |block, filter| filter.filter(&block, &Scope::new(globals), &[]).ok())
    }
}

/// `rejects`, with the credentials that a server echoed sealed. The first step's rows are the user's own, and stay.
pub(super) fn seal(rejects: &Pile, is_first: bool) -> Pile {
    let mut out = Pile::default();
    for line in rejects.iter() {
        let text = String::from_utf8_lossy(line);
        let sealed = (!is_first || is_record(line)).then(|| secret::seal(&text));
        // A number that happens to spell a credential is none.
        let is_json = |sealed: &[u8]| sealed == line || json::validate(sealed, &Limits::default()).is_ok();
        out.builder()
            .push(sealed.as_deref().map(str::as_bytes).filter(|sealed| is_json(sealed)).unwrap_or(line));
    }
    out
}

fn is_record(line: &[u8]) -> bool {
    span::member(line, "record").is_some()
}

/// Where the rejects of a run are until it completes.
pub(super) fn unpublished(rejects: &OutputSettings) -> Option<PathBuf> {
    if let Target::File(path) = &rejects.target { Some(path.with_added_extension("partial")) } else { None }
}

/// Refuses to begin where a run with other variables or input has left rejects that nothing would bring back.
pub(super) fn spare_unpublished(rejects: &OutputSettings) -> Result<(), Halt> {
    let holds_rows = |path: &PathBuf| path.metadata().is_ok_and(|about| about.len() > 0);
    unpublished(rejects).filter(|path| rejects.write == WriteMode::Append && holds_rows(path)).map_or(Ok(()), |path| {
        Err(Halt::Failed(format!(
            "{} holds the rejects of another run that has not completed; complete that run, move the file, or give \
             each run its own `rejects.path`",
            path.display()
        )))
    })
}
