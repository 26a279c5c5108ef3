//! One output: its sink, and what is the same for every kind of sink.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flumen_codecs::Block;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::At;
use super::sink::{Opening, Sink};
use super::{Error, Format, OutputSettings, Result, Target, WriteMode, disk, file, surrogates, table, types};

const WORK_PREFIX: &str = "flumen-rows-";

/// What a complete run wrote to one output, counting the attempts that it continued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The output, as messages name it.
    pub target: String,
    /// How many rows it was given.
    pub rows: u64,
    /// How many CSV cells got an apostrophe so that a spreadsheet does not run them.
    pub formulas_guarded: u64,
}

/// An output's part of a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct OutputMark {
    identity: String,
    /// Names the output's working directory, so that an abandoned run's files never pass for a later run's.
    id: u64,
    rows: u64,
    pub(super) sink: Value,
}

pub(super) struct Output {
    pub(super) sink: Box<dyn Sink>,
    settings: OutputSettings,
    work: PathBuf,
    /// Whether `work` outlives it.
    pub(super) is_resumable: bool,
    mark: OutputMark,
}

impl Output {
    /// Opens the outputs, at `marks` if the run that left them is resumed. Their working directories go in `work`.
    pub(super) fn open_all(
        all: &[OutputSettings],
        work: &Path,
        marks: &[OutputMark],
        resume: bool,
    ) -> Result<Vec<Self>> {
        let resume = resume && !marks.is_empty();
        let mut outputs: Vec<Self> = Vec::new();
        for settings in all {
            let identity = identity(settings);
            // Files in different directories, and tables in different databases, can have one name.
            let namesakes = outputs.iter().filter(|output| output.mark.identity == identity).count();
            let mark = marks.iter().filter(|mark| mark.identity == identity).nth(namesakes);
            // A job may be mended to reject the row that failed it.
            let is_added = settings.rejects && marks.len() < all.len();
            let resume = resume && !is_added;
            let opened = if resume && mark.is_none() {
                Err(Error::stale("the checkpoint was taken with other outputs"))
            } else {
                Self::open(settings, identity, work, mark, resume)
            };
            match opened {
                Ok(output) => outputs.push(output),
                Err(error) => {
                    outputs.iter_mut().for_each(|output| _ = output.sink.close(false));
                    return Err(error.during(format_args!("cannot write {}", settings.target)));
                }
            }
        }
        Ok(outputs)
    }

    fn open(
        settings: &OutputSettings,
        identity: String,
        work: &Path,
        last: Option<&OutputMark>,
        resume: bool,
    ) -> Result<Self> {
        // A feed's bookmarks moved with each checkpoint, so its table gets those rows even if the run starts over.
        let is_fed = settings.follow && settings.write != WriteMode::Replace;
        if let Some(last) =
            last.filter(|_| !resume && is_fed && matches!(settings.target, Target::Table { .. }))
        {
            match Self::open(
                settings,
                identity.clone(),
                work,
                Some(&OutputMark { rows: 0, ..last.clone() }),
                true,
            ) {
                Err(error) if error.is_stale() => {}
                continued => return continued,
            }
        }
        let mark = match last {
            Some(last) if resume => last.clone(),
            _ => OutputMark { identity, id: fastrand::u64(..), rows: 0, sink: Value::Null },
        };
        let work = work.join(format!("{WORK_PREFIX}{:016x}", mark.id));
        let sink = open_sink(Opening { settings, work: &work, mark: last.map(|last| &last.sink), resume })?;
        Ok(Self { sink, settings: settings.clone(), work, is_resumable: true, mark })
    }

    /// Removes the working directories in `work` that belong to none of `outputs`.
    pub(super) fn sweep(outputs: &[Self], work: &Path) -> Result<()> {
        let names = disk::list(work)?;
        let paths = names.iter().filter(|name| name.starts_with(WORK_PREFIX)).map(|name| work.join(name));
        let mut abandoned = paths.filter(|path| outputs.iter().all(|output| output.work != *path));
        abandoned.try_for_each(|path| fs::remove_dir_all(&path).at(&path))
    }

    pub(super) fn write(&mut self, block: &Block) -> Result<()> {
        self.mark.rows += block.rows() as u64;
        let is_typed = !self.settings.types.is_empty();
        let cast = is_typed.then(|| types::cast_block(&self.settings, block)).transpose()?;
        let block = cast.as_ref().unwrap_or(block);
        surrogates::check(&self.settings, block)?;
        self.sink.write(block)
    }

    pub(super) fn is_table(&self) -> bool {
        matches!(self.settings.target, Target::Table { .. })
    }

    /// The mark of the rows written so far, and the files to sync before it is saved.
    pub(super) fn prepare(&mut self) -> Result<(OutputMark, Vec<File>)> {
        let prepared = self.sink.prepare()?;
        Ok((OutputMark { sink: prepared.mark, ..self.mark.clone() }, prepared.files))
    }

    /// Seals the output, and syncs what publishing it with no checkpoint rests on.
    pub(super) fn seal_alone(&mut self) -> Result<()> {
        self.sink.seal()?;
        // The database keeps a table's rows, and publishing a file syncs its directory.
        let files = if self.is_table() { Vec::new() } else { self.sink.prepare()?.files };
        let is_directory = |file: &File| file.metadata().is_ok_and(|about| about.is_dir());
        Ok(files.iter().filter(|file| !is_directory(file)).try_for_each(File::sync_data)?)
    }

    pub(super) fn close(&mut self, complete: bool) -> Result<Report> {
        self.sink.close(complete)?;
        self.is_resumable &= !complete;
        let formulas_guarded = self.sink.formulas_guarded();
        Ok(Report { target: self.settings.target.to_string(), rows: self.mark.rows, formulas_guarded })
    }

    /// Names the output in one of its errors.
    pub(super) fn blame(&self, error: Error) -> Error {
        error.during(format_args!("cannot write {}", self.settings.target))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if !self.is_resumable {
            // It may never have been created, and the next run sweeps up what stays.
            _ = fs::remove_dir_all(&self.work);
        }
    }
}

/// What must be the same for a mark to apply to an output, whatever directory the run was started in.
fn identity(settings: &OutputSettings) -> String {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let place = match &settings.target {
        Target::Stdout => "-".to_owned(),
        Target::File(path) => name(path),
        Target::Table { table, .. } => table.clone(),
    };
    format!("{place} {:?} {:?}", settings.format, settings.write)
}

fn open_sink(opening: Opening) -> Result<Box<dyn Sink>> {
    let settings = opening.settings;
    match (&settings.target, settings.write) {
        (Target::Table { key, .. }, WriteMode::Merge) if key.is_empty() => {
            Err(Error::new("`write = \"merge\"` needs a `key`"))
        }
        (Target::Table { database, table, key }, _) => table::open(database, table, key, opening),
        (_, WriteMode::Merge) => Err(Error::new("`write = \"merge\"` needs a `database` and a `table`")),
        (Target::File(_), WriteMode::Append) if !settings.format.can_append() => Err(Error::new(
            "a Parquet file or a JSON array cannot be appended to; put `{{ run.started }}` in its `path`",
        )),
        #[cfg(feature = "parquet")]
        _ if settings.format == Format::Parquet => super::parquet::open(opening),
        #[cfg(not(feature = "parquet"))]
        _ if settings.format == Format::Parquet => Err(Error::new("this build lacks the `parquet` feature")),
        _ => file::open(opening),
    }
}
