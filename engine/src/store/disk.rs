//! The file operations that crash safety rests on.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::Result;
use super::error::At;

/// The mode of a file that only its owner may read.
pub(super) const PRIVATE: u32 = 0o600;

/// Opens or creates a file, to read it and to write at its end.
pub(super) fn open(path: &Path, mode: u32) -> Result<File> {
    OpenOptions::new().read(true).append(true).create(true).mode(mode).open(path).at(path)
}

/// As [`open`], on a new and empty file.
pub(super) fn create(path: &Path, mode: u32) -> Result<File> {
    remove(path)?;
    open(path, mode)
}

/// As [`open`], with a lock that lasts until the file is closed. `None` if somebody else holds it.
pub(super) fn lock(path: &Path, mode: u32) -> Result<Option<File>> {
    fs::create_dir_all(parent(path)).at(parent(path))?;
    loop {
        let file = open(path, mode)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error).at(path),
            // The last holder may have removed or renamed the file before letting go of it.
            Ok(()) if is_at(&file, path) => return Ok(Some(file)),
            Ok(()) => {}
        }
    }
}

/// Whether `path` still leads to `file`.
pub(super) fn is_at(file: &File, path: &Path) -> bool {
    let identity = |about: fs::Metadata| (about.dev(), about.ino());
    file.metadata()
        .map(identity)
        .is_ok_and(|open| fs::metadata(path).map(identity).is_ok_and(|named| named == open))
}

/// Opens a file to read it, if there is one.
pub(super) fn existing(path: &Path) -> Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).at(path),
    }
}

/// Removes a file, if there is one.
pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.at(path),
    }
}

/// Renames a file so that the new name survives a power failure.
pub(super) fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at(to)?;
    directory_of(to)?.sync_all().at(parent(to))
}

/// The directory that holds `path`. Syncing it makes the name durable.
pub(super) fn directory_of(path: &Path) -> Result<File> {
    File::open(parent(path)).at(parent(path))
}

/// Creates a directory that only its owner may enter, if it is missing.
pub(super) fn private_directory(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
}

/// The names in a directory. A missing one has none.
pub(super) fn list(directory: &Path) -> Result<Vec<String>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| {
                entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
            })
            .at(directory),
    }
}

/// `path` with `suffix` added to its last segment.
pub(super) fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A length of a file and a hash of the bytes at both ends of it, to recognise the file later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) len: u64,
    hash: u64,
}

impl Extent {
    /// All that `file` holds now.
    pub(super) fn of(file: &File) -> Result<Self> {
        Self::first(file, file.metadata()?.len())
    }

    /// Whether `file` still starts with these bytes.
    pub(super) fn starts(self, file: &File) -> Result<bool> {
        Ok(file.metadata()?.len() >= self.len && Self::first(file, self.len)? == self)
    }

    fn first(file: &File, len: u64) -> Result<Self> {
        let side = len.min(4096);
        let mut ends = vec![0; 2 * side as usize];
        let (head, tail) = ends.split_at_mut(side as usize);
        file.read_exact_at(head, 0)?;
        file.read_exact_at(tail, len - side)?;
        Ok(Self { len, hash: XxHash3_64::oneshot(&ends) })
    }
}
