//! What happened between checkpoints.
//!
//! File `journal-N` holds the entries made after checkpoint N was taken and before the next one was. An entry is
//! its length (8 bytes), its XXH3 (8 bytes) and its bytes.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_64;

use super::Result;
use super::disk::{self, PRIVATE};
use super::error::At;

const PREFIX: &str = "journal-";

/// Appends entries to the file of the latest checkpoint.
#[derive(Debug)]
pub(super) struct Journal {
    directory: PathBuf,
    file: Option<(u64, File)>,
    frame: Vec<u8>,
}

impl Journal {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory, file: None, frame: Vec::new() }
    }

    /// Appends an entry that follows checkpoint `number`, in one write.
    pub(super) fn append(&mut self, number: u64, entry: &[u8]) -> Result<()> {
        let file = match &mut self.file {
            Some((current, file)) if *current == number => file,
            slot => {
                disk::private_directory(&self.directory)?;
                &mut slot.insert((number, disk::open(&path(&self.directory, number), PRIVATE)?)).1
            }
        };
        self.frame.clear();
        self.frame.extend((entry.len() as u64).to_le_bytes());
        self.frame.extend(XxHash3_64::oneshot(entry).to_le_bytes());
        self.frame.extend_from_slice(entry);
        file.write_all(&self.frame).at(&self.directory)
    }
}

/// The entries made since checkpoint `number` was taken. A file is read up to a torn entry.
pub(super) fn read(directory: &Path, number: u64) -> Result<Vec<Vec<u8>>> {
    let mut entries = Vec::new();
    for number in numbers(directory)?.into_iter().filter(|&other| other >= number) {
        let bytes = fs::read(path(directory, number)).at(directory)?;
        let mut rest = bytes.as_slice();
        while let Some((entry, after)) = split_entry(rest) {
            entries.push(entry.to_vec());
            rest = after;
        }
    }
    Ok(entries)
}

/// Removes the files that checkpoint `number` covers.
pub(super) fn drop_before(directory: &Path, number: u64) -> Result<()> {
    let covered = numbers(directory)?.into_iter().filter(|&other| other < number);
    covered.map(|number| path(directory, number)).try_for_each(|path| disk::remove(&path))
}

/// The numbers of the files that exist, in order.
pub(super) fn numbers(directory: &Path) -> Result<Vec<u64>> {
    let names = disk::list(directory)?;
    let mut numbers: Vec<u64> =
        names.iter().filter_map(|name| name.strip_prefix(PREFIX)?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

fn path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("{PREFIX}{number}"))
}

fn split_entry(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let (entry, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
    (XxHash3_64::oneshot(entry) == u64::from_le_bytes(*sum)).then_some((entry, rest))
}
