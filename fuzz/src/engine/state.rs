//! The state file and its journal.

use std::fs;
use std::path::Path;

use flumen::internals::{StateFile, recode_checkpoint, recode_entry};
use twox_hash::XxHash3_64;

use crate::input::line;

/// The lines are the store's header, the checkpoint and the journal's entries. They get true checksums, which a
/// fuzzer would never find. The input also serves as a file with none, and as the journal's torn end.
pub(super) fn state(data: &[u8]) {
    let mut rest = data;
    let (header, checkpoint) = (line(&mut rest), line(&mut rest));
    let entries: Vec<_> = rest.split(|&byte| byte == b'\n').collect();
    assert_settles(recode_checkpoint, checkpoint);
    entries.iter().for_each(|entry| assert_settles(recode_entry, entry));

    let (length, sum) = (
        |bytes: &[u8]| (bytes.len() as u64).to_le_bytes(),
        |bytes: &[u8]| XxHash3_64::oneshot(bytes).to_le_bytes(),
    );
    let body = [b"flumen state\n\x01\0\0\0", &length(header)[..], header, checkpoint].concat();
    let journal = entries.iter().flat_map(|entry| [&length(entry)[..], &sum(entry), entry].concat());
    let dir = tempfile::tempdir().unwrap();
    let (path, work) = (dir.path().join("state"), dir.path().join("state.work"));
    fs::create_dir(&work).unwrap();
    fs::write(work.join(format!("journal-{}", u64::MAX)), [&journal.collect::<Vec<_>>(), data].concat())
        .unwrap();

    if let Some(state) = open(&path, &[&body[..], &sum(&body)].concat()) {
        assert_eq!(state.checkpoint(), Some(checkpoint));
        assert!(state.journal().iter().take(entries.len()).eq(&entries));
    }
    open(&path, &[b"flumen state\n", data].concat());
}

/// A file that does not open is reported as damaged.
fn open(path: &Path, bytes: &[u8]) -> Option<StateFile> {
    fs::write(path, bytes).unwrap();
    StateFile::open(path).inspect_err(|error| assert!(error.is_damaged(), "{error}")).ok()
}

/// Whatever can be read is written in a form that is read back the same.
fn assert_settles(recode: fn(&[u8]) -> Result<Vec<u8>, String>, bytes: &[u8]) {
    if let Ok(written) = recode(bytes) {
        assert_eq!(recode(&written), Ok(written));
    }
}
