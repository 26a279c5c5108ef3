//! The state file: the last checkpoint, with its lock and its journal.
//!
//! Beside `STATE` stand `STATE.lock` while a run lasts, and `STATE.work/` with the journal and the rows that wait
//! for a table or a Parquet file. The file itself is [`MAGIC`], the format's version (4 bytes), the length of the
//! [`Header`] (8 bytes), the header as JSON, the run's bytes, and an XXH3 of all that (8 bytes). Integers are
//! little-endian.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::disk::{self, PRIVATE};
use super::error::At;
use super::output::OutputMark;
use super::{Error, Result, journal};

const MAGIC: &[u8] = b"flumen state\n";
const VERSION: u32 = 1;

/// A job's state on disk, locked against other runs until it is dropped.
#[derive(Debug)]
pub struct StateFile {
    path: PathBuf,
    saved: Option<(Header, Vec<u8>)>,
    journal: Vec<Vec<u8>>,
    /// Above the number of every checkpoint and journal file that is there.
    pub(super) next_number: u64,
    _lock: File,
}

/// What the store keeps in a checkpoint, beside the run's bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    /// Counts up over all runs. Journal files from this number on are not covered by the checkpoint.
    pub(super) number: u64,
    /// Where each output stood. None once the run is complete.
    pub(super) outputs: Vec<OutputMark>,
}

impl StateFile {
    /// Takes the lock, and reads the checkpoint if there is one.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let mut state = Self::open_blank(path)?;
        if let Some(mut file) = disk::existing(&state.path)? {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).at(&state.path)?;
            let (header, run) = decode(&bytes)
                .map_err(|error| error.during(format_args!("state file {}", state.path.display())))?;
            state.journal = journal::read(&state.work(), header.number)?;
            state.next_number = state.next_number.max(header.number.saturating_add(1));
            state.saved = Some((header, run.to_vec()));
        }
        Ok(state)
    }

    /// Takes the lock without reading the file, to start over after it was damaged.
    pub fn open_blank(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let lock = disk::lock(&disk::suffixed(&path, ".lock"), PRIVATE)
            .map_err(|error| error.during("cannot keep the job's state (`--state` chooses another place)"))?
            .ok_or_else(|| {
                Error::new(format_args!(
                    "another run of this job is in progress: it holds the lock on {}; wait for it, or stop it",
                    path.display()
                ))
            })?;
        let mut state = Self { path, saved: None, journal: Vec::new(), next_number: 0, _lock: lock };
        state.next_number = journal::numbers(&state.work())?.last().map_or(0, |last| last.saturating_add(1));
        Ok(state)
    }

    /// The bytes of the last durable checkpoint, or those that a complete run kept.
    pub fn checkpoint(&self) -> Option<&[u8]> {
        self.saved.as_ref().map(|(_, run)| run.as_slice())
    }

    /// The entries that were journalled after that checkpoint was taken, in order.
    pub fn journal(&self) -> &[Vec<u8>] {
        &self.journal
    }

    /// Whether there is no file, as before a job's first run and after most complete ones.
    pub fn is_blank(&self) -> bool {
        self.path.try_exists().is_ok_and(|exists| !exists)
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces the checkpoint's bytes, and leaves the outputs' marks and the journal as they are.
    pub fn amend(&self, run: &[u8]) -> Result<()> {
        let blank = Header { number: self.next_number, outputs: Vec::new() };
        self.save(self.saved.as_ref().map_or(&blank, |(header, _)| header), run)
    }

    pub(super) fn marks(&self) -> &[OutputMark] {
        self.saved.as_ref().map_or(&[], |(header, _)| &header.outputs)
    }

    pub(super) fn work(&self) -> PathBuf {
        disk::suffixed(&self.path, ".work")
    }

    /// Replaces the file atomically and durably, then drops the journal that it covers.
    pub(super) fn save(&self, header: &Header, run: &[u8]) -> Result<()> {
        let draft = disk::suffixed(&self.path, ".new");
        let mut file = disk::create(&draft, PRIVATE)?;
        file.write_all(&encode(header, run)?).and_then(|()| file.sync_all()).at(&draft)?;
        disk::rename(&draft, &self.path)?;
        journal::drop_before(&self.work(), header.number)
    }

    /// Removes the file durably, then the journal.
    pub(super) fn remove(&self) -> Result<()> {
        disk::remove(&self.path)?;
        disk::directory_of(&self.path)?.sync_all().at(&self.path)?;
        journal::drop_before(&self.work(), u64::MAX)
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        // Both are harmless if they stay, and the directory goes only if it is empty.
        _ = fs::remove_dir(self.work());
        _ = fs::remove_file(disk::suffixed(&self.path, ".lock"));
    }
}

fn encode(header: &Header, run: &[u8]) -> Result<Vec<u8>> {
    let header = serde_json::to_vec(header).map_err(Error::new)?;
    let mut bytes =
        [MAGIC, &VERSION.to_le_bytes(), &(header.len() as u64).to_le_bytes(), &header, run].concat();
    bytes.extend(XxHash3_64::oneshot(&bytes).to_le_bytes());
    Ok(bytes)
}

fn decode(bytes: &[u8]) -> Result<(Header, &[u8])> {
    let damaged = || Error::damaged("it is damaged; restore it, or start over with `--restart=all`");
    let (version, _) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
    let version = u32::from_le_bytes(*version);
    if version > VERSION {
        return Err(Error::damaged(format_args!(
            "it has format {version}, and this flumen reads format {VERSION}; \
             use a newer flumen, or start over with `--restart=all`"
        )));
    }
    let parts = || {
        let (body, sum) = bytes.split_last_chunk()?;
        (XxHash3_64::oneshot(body) == u64::from_le_bytes(*sum)).then_some(())?;
        let (len, rest) = body.get(MAGIC.len() + size_of::<u32>()..)?.split_first_chunk()?;
        let (header, run) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
        Some((serde_json::from_slice(header).ok()?, run))
    };
    parts().ok_or_else(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_damaged_byte_and_every_cut_is_noticed() {
        let bytes = encode(&Header { number: 7, outputs: Vec::new() }, b"position").unwrap();
        assert_eq!(decode(&bytes).unwrap().1, b"position");
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            assert!(decode(&changed).unwrap_err().is_damaged(), "byte {at}");
            assert!(decode(&bytes[..at]).unwrap_err().is_damaged(), "cut {at}");
        }
    }

    #[test]
    fn a_newer_format_is_named() {
        let error = decode(&[MAGIC, &2u32.to_le_bytes()].concat()).unwrap_err();
        assert!(error.to_string().contains("format 2"), "{error}");
    }

    #[test]
    fn the_lock_refuses_a_second_run_and_leaves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("job.state");
        let first = StateFile::open(&path).unwrap();
        assert!(StateFile::open(&path).unwrap_err().to_string().contains("another run"));
        drop(first);
        assert_eq!(disk::list(dir.path()).unwrap(), [""; 0]);
        assert_eq!(StateFile::open(&path).unwrap().checkpoint(), None);
    }
}
