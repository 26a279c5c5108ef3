//! JSONTestSuite, on every back end of the scanner.

use bytes::Bytes;
use flumen_codecs::json::{Backend, Splitter, validate_on};
use flumen_codecs::{Ending, Framer, Limits};
use flumen_conformance::suites;

/// Whether a splitter finds a document in `chunks`.
fn splits(backend: Backend, chunks: [&[u8]; 2]) -> bool {
    let (mut splitter, mut frames) = (Splitter::new(Vec::new(), Limits::default()).on(backend), Vec::new());
    let pushed =
        chunks.iter().try_for_each(|chunk| splitter.push(Bytes::copy_from_slice(chunk), &mut frames));
    pushed.and_then(|()| splitter.finish(Ending::Certain, &mut frames)).is_ok()
        && splitter.envelope().is_some()
}

#[test]
#[cfg_attr(not(suites), ignore = "needs the public suites")]
fn every_document_is_accepted_or_rejected_at_every_split() {
    let (mut accepted, mut rejected) = (0, 0);
    for entry in suites().join("json-test-suite/test_parsing").read_dir().unwrap() {
        let entry = entry.unwrap();
        let (name, bytes) = (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap());
        let is_valid = name.starts_with("y_");
        for backend in Backend::available() {
            let verdict = validate_on(backend, &bytes, &Limits::default());
            assert_eq!(verdict.is_ok(), is_valid, "{name} on {backend:?}: {verdict:?}");
            for at in 0..=bytes.len() {
                assert_eq!(
                    splits(backend, bytes.split_at(at).into()),
                    is_valid,
                    "{name} on {backend:?} at {at}"
                );
            }
        }
        *if is_valid { &mut accepted } else { &mut rejected } += 1;
    }
    assert_eq!((accepted, rejected), (95, 186));
}
