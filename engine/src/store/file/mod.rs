//! The text formats, written to files, devices and standard output.

mod csv;
mod direct;
mod encoder;
mod live;
mod spread;
mod staged;
mod stream;

pub(super) mod publish;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub(super) use direct::Device;

use super::sink::{Opening, Sink};
use super::{OutputSettings, Result, Target, WriteMode, disk};

pub(super) fn open(opening: Opening) -> Result<Box<dyn Sink>> {
    let settings = opening.settings;
    Ok(match regular_file(&settings.target) {
        None => Box::new(direct::Direct::open(opening)?),
        Some(path) if settings.follow && settings.write == WriteMode::Append => {
            Box::new(live::Live::open(path, opening)?)
        }
        Some(path) => Box::new(staged::Staged::open(path, opening)?),
    })
}

/// The regular file, present or not, that `target` leads to. `None` for what can be neither renamed nor cut.
pub fn regular_file(target: &Target) -> Option<PathBuf> {
    let Target::File(path) = target else { return None };
    let is_descriptor =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|name| path.starts_with(name));
    let is_special = fs::metadata(path).is_ok_and(|about| !about.is_file());
    (!is_descriptor && !is_special).then(|| fs::canonicalize(path).unwrap_or_else(|_| path.clone()))
}

/// The mode for a file that will replace `path`, so that nobody new can read the rows.
pub(super) fn mode(path: &Path, settings: &OutputSettings) -> u32 {
    match fs::metadata(path) {
        _ if settings.rejects => disk::PRIVATE,
        Ok(about) => about.permissions().mode() & 0o777 | disk::PRIVATE,
        Err(_) => 0o666,
    }
}
