//! How often a step has made each request, which a derived idempotency key needs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

/// Counts requests by their hash. The hashes are kept in a file beside the state, so that a checkpoint need only
/// say how many of them it covers.
#[derive(Debug, Default)]
pub(super) struct Occurrences {
    counts: HashMap<u64, u32>,
    total: u64,
    file: Option<(File, PathBuf)>,
    unwritten: Vec<u8>,
}

impl Occurrences {
    /// Continues after the first `total` hashes in the file at `path`.
    pub fn open(path: PathBuf, total: u64) -> io::Result<Self> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path)?;
        let mut counts = HashMap::new();
        let mut reader = io::BufReader::new(&file);
        for _ in 0..total {
            let mut hash = [0; 8];
            reader.read_exact(&mut hash)?;
            *counts.entry(u64::from_le_bytes(hash)).or_default() += 1;
        }
        file.set_len(total * 8)?;
        file.seek(io::SeekFrom::End(0))?;
        Ok(Self { counts, total, file: Some((file, path)), unwritten: Vec::new() })
    }

    /// Counts a request, and says how many like it came before.
    pub fn count(&mut self, hash: u64) -> u64 {
        self.total += 1;
        if self.file.is_some() {
            self.unwritten.extend(hash.to_le_bytes());
        }
        let count = self.counts.entry(hash).or_default();
        *count = count.saturating_add(1);
        u64::from(*count - 1)
    }

    /// Makes the hashes durable, and says how many there are.
    pub fn sync(&mut self) -> io::Result<u64> {
        if let Some((file, _)) = self.file.as_mut().filter(|_| !self.unwritten.is_empty()) {
            file.write_all(&std::mem::take(&mut self.unwritten))?;
            file.sync_data()?;
        }
        Ok(self.total)
    }

    /// Removes the file of a run that has completed.
    pub fn remove(&mut self) {
        // The next run empties one that stays.
        self.file.take().into_iter().for_each(|(_, path)| _ = fs::remove_file(path));
    }
}
