//! Shorthands for tests of how requests are made, where the rows only count them.

use crate::Reply;

/// A job that fetches `/item?n=N` for `rows` rows, one at a time unless `step` says otherwise.
pub fn job(base: &str, connection: &str, rows: usize, step: &str) -> String {
    let serial = if step.contains("concurrency") { "" } else { "concurrency = 1" };
    format!(
        "[connections.api]\nbase_url = '{base}'\n{connection}
        [input]\nrange = {{ from = 0, to = {rows}, step = 1 }}
        [[step]]\nurl = '/item'\nquery = {{ n = '{{{{ row.start }}}}' }}\n{serial}\n{step}"
    )
}

/// A reply with the one record `1`.
pub fn ok() -> Reply {
    Reply::json("[1]")
}
