//! `PATH.partial`, and the last step that puts its rows into `PATH`.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::store::disk::{self, Extent};
use crate::store::error::At;
use crate::store::{Error, OutputSettings, Result};

/// The file that holds a run's rows until it completes. Its lock keeps other jobs off the same output.
#[derive(Debug)]
pub(in crate::store) struct Partial {
    pub(in crate::store) file: File,
    pub(super) target: PathBuf,
    path: PathBuf,
    mode: u32,
}

/// How a sealed output is published. It is saved in the checkpoint, so that it can be carried out again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::store) enum Plan {
    /// Rename the partial file, or else the `rewritten` one, which holds `content`.
    Rename { rewritten: bool, content: Extent },
    /// After `base`, add `glue` and then `content` from byte `skip` on.
    Append { base: Extent, glue: Vec<u8>, content: Extent, skip: u64 },
    /// Remove the output.
    Remove,
    /// Leave the output as it is.
    Keep,
}

/// Takes the lock on a file that only one job at a time may write.
pub(super) fn lock(path: &Path, mode: u32) -> Result<File> {
    disk::lock(path, mode)?.ok_or_else(locked)
}

/// Refuses a file that a feed is appending to. If it were replaced, the feed's rows would go to a nameless file.
fn check_unlocked(path: &Path) -> Result<()> {
    let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    if File::open(path).is_ok_and(is_locked) { Err(locked()) } else { Ok(()) }
}

fn locked() -> Error {
    Error::new("it is locked: another run or output is writing it; wait for that, or choose another `path`")
}

impl Partial {
    pub(in crate::store) fn open(target: PathBuf, settings: &OutputSettings) -> Result<Self> {
        check_unlocked(&target)?;
        let (path, mode) = (disk::suffixed(&target, ".partial"), super::mode(&target, settings));
        Ok(Self { file: lock(&path, mode)?, target, path, mode })
    }

    /// Cuts the file back to what a checkpoint covered.
    pub(super) fn rewind(&self, extent: Extent) -> Result<()> {
        if !extent.starts(&self.file)? {
            return Err(self.changed());
        }
        self.file.set_len(extent.len).at(&self.path)
    }

    /// The handles to sync so that the file and its name are durable.
    pub(in crate::store) fn handles(&self) -> Result<Vec<File>> {
        Ok(vec![self.file.try_clone()?, disk::directory_of(&self.path)?])
    }

    /// Starts a file that is published in place of this one.
    pub(super) fn rewrite(&self) -> Result<File> {
        disk::create(&self.rewritten(), self.mode)
    }

    /// Checks that `plan`, from an earlier run, can still be carried out or has been.
    pub(in crate::store) fn check(&self, plan: &Plan) -> Result<()> {
        let possible = match plan {
            Plan::Rename { rewritten, content } => {
                holds(&self.source(*rewritten), *content)? || holds(&self.target, *content)?
            }
            Plan::Append { content, .. } => holds(&self.path, *content)? && self.appended(plan)?.is_some(),
            Plan::Remove | Plan::Keep => true,
        };
        if possible { Ok(()) } else { Err(self.changed()) }
    }

    pub(in crate::store) fn publish(&self, plan: &Plan) -> Result<()> {
        match plan {
            Plan::Rename { rewritten, content } if holds(&self.source(*rewritten), *content)? => {
                check_unlocked(&self.target)?;
                disk::rename(&self.source(*rewritten), &self.target)
            }
            Plan::Rename { .. } | Plan::Keep => self.check(plan),
            Plan::Remove => disk::remove(&self.target),
            Plan::Append { base, glue, skip, .. } => {
                let mut target = lock(&self.target, self.mode)?;
                self.check(plan)?;
                let mut rows = &self.file;
                let mut append = || {
                    target.set_len(base.len)?;
                    target.write_all(glue)?;
                    rows.seek(SeekFrom::Start(*skip))?;
                    io::copy(&mut rows, &mut target)?;
                    target.sync_data()
                };
                // If the disk is full, the file is left as it was.
                Ok(append().inspect_err(|_| _ = target.set_len(base.len))?)
            }
        }
    }

    /// Refuses to rename a file over an output that no longer has the `len` bytes that the file was made from.
    pub(super) fn check_base(&self, plan: &Plan, len: u64) -> Result<()> {
        let is_due = matches!(plan, Plan::Rename { .. }) && self.renamed(plan)?.is_none();
        if is_due && self.target_len()? != len { Err(self.changed()) } else { Ok(()) }
    }

    /// The length of the output, which is zero if there is none.
    pub(super) fn target_len(&self) -> Result<u64> {
        disk::existing(&self.target)?.map_or(Ok(0), |file| Ok(file.metadata()?.len()))
    }

    /// Takes back what an abandoned run had appended when it stopped.
    pub(super) fn undo(&self, plan: &Plan) -> Result<()> {
        match self.appended(plan)? {
            Some(len) => lock(&self.target, self.mode)?.set_len(len).at(&self.target),
            None => Ok(()),
        }
    }

    /// The output, if `plan` renamed a file to it and nothing has changed it since.
    pub(super) fn renamed(&self, plan: &Plan) -> Result<Option<File>> {
        match *plan {
            Plan::Rename { rewritten, content }
                if holds(&self.target, content)? && !holds(&self.source(rewritten), content)? =>
            {
                disk::existing(&self.target)
            }
            _ => Ok(None),
        }
    }

    /// Removes the file after a `complete` run, or if it is empty.
    pub(in crate::store) fn close(&self, complete: bool) -> Result<()> {
        if complete {
            disk::remove(&self.rewritten())?;
        }
        // After the rename, the name may already be another run's.
        if (complete || self.file.metadata()?.len() == 0) && disk::is_at(&self.file, &self.path) {
            disk::remove(&self.path)?;
        }
        Ok(())
    }

    /// The output's length before an append, if all that follows is the start of what this plan adds.
    fn appended(&self, plan: &Plan) -> Result<Option<u64>> {
        let Plan::Append { base, glue, content, skip } = plan else { return Ok(None) };
        let Some(mut target) = disk::existing(&self.target)? else { return Ok(None) };
        if !holds(&self.path, *content)? || !base.starts(&target)? {
            return Ok(None);
        }
        let mut rows = &self.file;
        rows.seek(SeekFrom::Start(*skip))?;
        target.seek(SeekFrom::Start(base.len))?;
        Ok(starts_with(glue.as_slice().chain(rows), target)?.then_some(base.len))
    }

    fn source(&self, rewritten: bool) -> PathBuf {
        if rewritten { self.rewritten() } else { self.path.clone() }
    }

    fn rewritten(&self) -> PathBuf {
        disk::suffixed(&self.path, ".new")
    }

    fn changed(&self) -> Error {
        _ = self.close(false);
        Error::stale(format_args!(
            "it or {} was changed or removed after the last checkpoint",
            self.path.display()
        ))
    }
}

fn holds(path: &Path, content: Extent) -> Result<bool> {
    disk::existing(path)?.map_or(Ok(false), |file| Ok(Extent::of(&file)? == content))
}

fn starts_with(whole: impl Read, start: impl Read) -> io::Result<bool> {
    let (mut whole, mut start) = (BufReader::new(whole), BufReader::new(start));
    loop {
        let (found, wanted) = (whole.fill_buf()?, start.fill_buf()?);
        let len = found.len().min(wanted.len());
        if len == 0 || found[..len] != wanted[..len] {
            return Ok(wanted.is_empty());
        }
        whole.consume(len);
        start.consume(len);
    }
}
