//! Shorthands for tests whose rows are `{"id":N}`: inputs, sends, rejects and outputs.

use std::ops::Range;

use crate::{Outcome, Reply, Request, Sandbox, Server, Value};

/// A job whose only connection is `server`, with quick retries.
pub fn job(server: &Server, rest: &str) -> String {
    format!("[connections.api]\nbase_url = '{}'\nretry = {{ delay = '1ms' }}\n{rest}", server.url(""))
}

/// A job that reads `in.ndjson`, and whose first step begins with `step`.
pub fn over_input(server: &Server, step: &str) -> String {
    job(server, &format!("[input]\npath = 'in.ndjson'\n[[step]]\n{step}"))
}

/// A line `{"id":N}` for each of `ids`.
pub fn lines(ids: impl IntoIterator<Item = usize>) -> String {
    ids.into_iter().map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

/// A sandbox with these rows in `in.ndjson`.
pub fn with_input(ids: Range<usize>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.ndjson", lines(ids));
    sandbox
}

/// The `id` of each line.
pub fn ids(lines: &str) -> Vec<usize> {
    lines.lines().map(|line| id(&serde_json::from_str(line).unwrap())).collect()
}

/// The `id` of a row, which must have one.
pub fn id(row: &Value) -> usize {
    row["id"].as_u64().unwrap_or_else(|| panic!("no id in {row}")) as usize
}

/// Asserts that the summary has each member of `expected`.
#[track_caller]
pub fn assert_counts(outcome: &Outcome, expected: Value) {
    let summary = outcome.summary();
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&summary[name], value, "`{name}` in {summary:#}");
    }
}

/// A step that asks for `/?id=N` for each row.
pub const ENRICH: &str = "mode = 'enrich'\nurl = '/'\nquery = { id = '{{ row.id }}' }";

/// A step that posts each row to `/`.
pub const SEND: &str = "mode = 'send'\nurl = '/'";

/// The IDs in a request: of its one row, or of its batch.
pub fn ids_in(request: &Request) -> Vec<usize> {
    match request.json() {
        Value::Array(rows) => rows.iter().map(id).collect(),
        row => vec![id(&row)],
    }
}

/// The IDs in all requests, in the order in which they came.
pub fn received(server: &Server) -> Vec<usize> {
    server.requests().iter().filter(|request| request.method == "POST").flat_map(ids_in).collect()
}

/// The IDs of the rows in a file of rejects.
pub fn rejected(sandbox: &Sandbox, name: &str) -> Vec<usize> {
    sandbox.read(name).lines().map(|line| id(&serde_json::from_str::<Value>(line).unwrap()["row"])).collect()
}

/// Runs a job that fetches `rows`, with `output` as the body of its `[output]`.
pub fn write(sandbox: &Sandbox, output: &str, rows: &[impl ToString]) -> Outcome {
    let rows: Vec<String> = rows.iter().map(ToString::to_string).collect();
    let server = Server::start(move |_| Reply::ndjson(&rows));
    sandbox.job(format!("[[step]]\nurl = '{}'\n[output]\n{output}", server.url("/rows"))).run()
}
