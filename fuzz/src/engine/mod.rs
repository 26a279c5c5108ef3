//! The targets that need the engine. None opens a socket, or a file outside a temporary folder.

mod curl;
mod expr;
mod import;
mod jks;
mod job;
mod state;
mod url;

use flumen::Env;
use flumen::internals::forget_secrets;

pub(crate) const TARGETS: &[(&str, crate::Target)] = &[
    ("condition", |data| afresh(expr::condition, data)),
    ("curl", |data| afresh(curl::curl, data)),
    ("import", |data| afresh(import::import, data)),
    ("jks", |data| afresh(jks::jks, data)),
    ("job", |data| afresh(job::job, data)),
    ("state", state::state),
    ("template", |data| afresh(expr::template, data)),
    ("url", |data| afresh(url::url, data)),
];

/// Keeps the secrets of one input from piling up and from changing what the next one does.
fn afresh(target: crate::Target, data: &[u8]) {
    target(data);
    forget_secrets();
}

/// Stands in for the environment of the process.
fn env() -> Env {
    Env::from_pairs([("TOKEN", "p@ss/word"), ("URL", "https://api.test/v1")])
}
