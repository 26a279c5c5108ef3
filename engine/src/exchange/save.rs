//! `save`: a body streamed to a file, which gets its name only when it is whole and the job has accepted it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flumen_codecs::json::span;
use flumen_codecs::{Block, BlockBuilder};
use twox_hash::XxHash3_64;

use super::idempotency::hash_of;
use crate::client::Request;

/// How many names of one step are remembered.
const MOST_NAMES: usize = 1 << 18;

/// For each name that a step has saved under, the request whose response it holds, both as hashes.
#[derive(Debug, Default)]
pub(super) struct Names(HashMap<u64, u64>);

#[derive(Debug)]
pub(super) struct Saver {
    file: File,
    /// The name as the job gives it.
    name: String,
    path: PathBuf,
    partial: Partial,
    bytes: u64,
}

/// Removes an unfinished file.
#[derive(Debug)]
struct Partial(PathBuf);

impl Names {
    /// Fails if the response to another `request`, or another `page`, has that name.
    pub fn claim(&mut self, name: &str, request: &Request, page: u64) -> Result<(), String> {
        let mut hasher = XxHash3_64::new();
        (hash_of(request), &request.private_query, page).hash(&mut hasher);
        request.headers.iter().chain(&request.private_headers).for_each(|header| header.hash(&mut hasher));
        let (key, request) = (XxHash3_64::oneshot(name.as_bytes()), hasher.finish());
        if self.0.get(&key).is_some_and(|&owner| owner != request) {
            return Err(format!(
                "two different responses would be saved as {name}; make `save` differ, as with `{{{{ row.id }}}}` \
                 or `{{{{ page.number }}}}`"
            ));
        }
        if self.0.len() < MOST_NAMES {
            self.0.insert(key, request);
        }
        Ok(())
    }
}

impl Saver {
    /// `unit` keeps apart two rows that save under one name at the same time.
    pub fn create(base: &Path, name: String, unit: u64) -> Result<Self, String> {
        let (path, partial) = (base.join(&name), base.join(format!("{name}.{unit}.partial")));
        let file = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&partial));
        let file = file.map_err(|error| describe(&path, &error))?;
        Ok(Self { file, name, path, partial: Partial(partial), bytes: 0 })
    }

    pub fn write(&mut self, chunk: &[u8]) -> Result<(), String> {
        self.bytes += chunk.len() as u64;
        self.file.write_all(chunk).map_err(|error| describe(&self.path, &error))
    }

    /// Puts the file in place.
    pub async fn publish(self) -> Result<(), String> {
        let Self { file, path, partial, .. } = self;
        let target = path.clone();
        let published =
            tokio::task::spawn_blocking(move || file.sync_data().and_then(|()| partial.rename(&target)))
                .await;
        published.map_err(io::Error::other).flatten().map_err(|error| describe(&path, &error))
    }

    /// The record that tells of the file.
    pub fn record(&self) -> Block {
        let mut record = BlockBuilder::default();
        record.buffer().extend_from_slice(br#"{"path":"#);
        span::write_string(record.buffer(), &self.name);
        record.buffer().extend_from_slice(format!(r#","bytes":{}}}"#, self.bytes).as_bytes());
        record.end_row();
        record.finish()
    }
}

impl Partial {
    fn rename(self, target: &Path) -> io::Result<()> {
        fs::rename(&self.0, target)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        // It is already gone after a rename, and nothing reads one that stays.
        let _ = fs::remove_file(&self.0);
    }
}

fn describe(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}; check `save` and the disk", path.display())
}
