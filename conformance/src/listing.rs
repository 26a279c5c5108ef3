//! Shorthands for tests of `fetch`.

use crate::{Outcome, Sandbox, Server, Value, json};

/// A job whose first step gets `/items` from `server`, with quick retries. `rest` follows the step's `url`.
pub fn fetch_job(server: &Server, rest: &str) -> String {
    format!(
        "[connections.api]\nbase_url = '{}'\nretry = {{ delay = '1ms' }}\n[[step]]\nurl = '/items'\n{rest}",
        server.url("")
    )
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
