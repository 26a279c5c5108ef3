//! Shorthands for tests of `fetch`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::{Outcome, Sandbox, Server, Value, json, rows};

/// The settings for pages of `data` with a cursor in `next`.
pub const BY_CURSOR: &str = "records = '$.data'\npaginate = { type = 'cursor', from = '$.next' }";

/// A job whose first step gets `/items` from `server`, with quick retries. `rest` follows the step's `url`.
pub fn fetch_job(server: &Server, rest: &str) -> String {
    rows::job(server, &format!("[[step]]\nurl = '/items'\n{rest}"))
}

/// Runs [`fetch_job`] in a sandbox of its own.
#[track_caller]
pub fn fetch(server: &Server, rest: &str) -> Outcome {
    Sandbox::new().job(fetch_job(server, rest)).run()
}

/// A record `{"id":N}` for each number.
pub fn numbered(ids: impl IntoIterator<Item = usize>) -> Vec<Value> {
    ids.into_iter().map(|id| json!({ "id": id })).collect()
}

/// `bytes` as one gzip member.
pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
