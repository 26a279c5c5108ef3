//! What makes two runs the same: which state file they share, and whether one can continue the other.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_64;

use super::node::{Node, Value};
use super::reader::Reader;
use super::vars::Need;
use crate::secret::is_credential_name;

/// Keys that can be mended without making a stopped run's position meaningless.
#[rustfmt::skip]
const MENDABLE: &[&str] = &[
    "tls", "proxy", "http", "timeout", "pool", "redirects", "cookies", "trust", "rate", "retry", "on", "on_error",
    "concurrency", "ordered", "pause", "poll", "limit", "total", "batch", "max_pages", "until", "formulas",
];
/// Tables of the user's own names, in which a name can mark a credential.
const PARAMETERS: &[&str] = &["headers", "query", "matrix", "form", "json"];
/// Other tables of the user's own names.
const NAMED: &[&str] = &["fields", "types", "bookmark"];

/// Two hashes of a job as it is about to run.
pub(super) struct Identity {
    /// Of its variables, input, output and shard: runs that differ in these have separate states.
    pub setup: u64,
    /// Of those, and all else that gives a position its meaning.
    pub fingerprint: u64,
    /// What shapes its requests and rows, other than as a credential.
    pub needs: BTreeSet<Need>,
}

/// A hash of settings, and what their values depend on.
struct Digest<'a> {
    reader: &'a Reader<'a>,
    hasher: XxHash3_64,
    needs: BTreeSet<Need>,
    /// The variables of its ways to log in.
    accounts: BTreeSet<Need>,
}

impl Identity {
    /// `secrets` is what feeds the job's credentials, which may change between runs.
    pub fn of(reader: &Reader, secrets: &BTreeSet<Need>) -> Self {
        let (needs, accounts) = Default::default();
        let mut digest = Digest { reader, hasher: XxHash3_64::new(), needs, accounts };
        for step in reader.root.items_of("step") {
            let name = reader.get(step, "name", Reader::text).unwrap_or_default();
            if reader.is_capture(step) && secrets.contains(&Need::Var(name)) {
                digest.add_login(step);
            } else {
                reader.connection_of(step).into_iter().chain([step]).for_each(|table| digest.add_keys(table));
            }
        }
        ["input", "output"]
            .iter()
            .filter_map(|key| reader.root.get(key))
            .for_each(|table| digest.add_keys(table));

        let overrides = reader.overrides;
        let needs = digest.needs.union(&digest.accounts).filter(|need| !secrets.contains(need));
        let values: Vec<_> = needs.filter_map(|need| value_of(reader, need)).collect();
        let place = |table, given: &Option<PathBuf>| {
            let written = |key| reader.root.get(table)?.get(key)?.scalar().map(without_login);
            given.as_deref().map(in_real_folder).ok_or(["path", "database", "table"].map(written))
        };
        let shard = overrides.shard.map(|shard| (shard.index, shard.count));
        let setup =
            hash(&(values, place("input", &overrides.input), place("output", &overrides.output), shard));
        let replay = overrides.replay.as_deref().map(in_real_folder);
        Self { setup, fingerprint: hash(&(digest.hasher.finish(), setup, replay)), needs: digest.needs }
    }
}

impl Digest<'_> {
    /// Adds a table of our own keys, whose order is only layout.
    fn add_keys(&mut self, table: &Node) {
        let mut entries: Vec<_> =
            table.entries().iter().filter(|entry| !MENDABLE.contains(&&*entry.name)).collect();
        entries.sort_by_key(|entry| &entry.name);
        for entry in entries {
            match entry.name.as_str() {
                "auth" => self.add_login(entry),
                name if entry.is_table() && !PARAMETERS.contains(&name) && !NAMED.contains(&name) => {
                    name.hash(&mut self.hasher);
                    self.add_keys(entry);
                }
                name => self.add_value(entry, name),
            }
        }
    }

    /// Adds a value that stands at or under `key`.
    fn add_value(&mut self, node: &Node, key: &str) {
        node.name.hash(&mut self.hasher);
        if node.name.contains("{{") {
            self.needs.extend(self.reader.needs(&node.key_as_value()));
        }
        match &node.value {
            Value::Array(inner) | Value::Table(inner) => {
                inner.iter().for_each(|inner| self.add_value(inner, key))
            }
            _ if PARAMETERS.contains(&key) && is_credential_name(&node.name) => {}
            _ => {
                node.scalar().map(without_login).hash(&mut self.hasher);
                // A header from the environment is a credential, whatever its name.
                let counts = |need: &Need| key != "headers" || !matches!(need, Need::Env(_));
                self.needs.extend(self.reader.needs(node).into_iter().filter(counts));
            }
        }
    }

    /// Of a way to log in, only the variables count: they may choose the account.
    fn add_login(&mut self, node: &Node) {
        self.accounts.extend(self.reader.needs(node).into_iter().filter(|need| matches!(need, Need::Var(_))));
    }
}

/// The name and value of a variable, unless it says nothing of its own about which run this is.
fn value_of<'a>(reader: &Reader, need: &'a Need) -> Option<(&'a str, String)> {
    let (name, value) = match need {
        // One that is made of others is told apart by them, and may differ by run.
        Need::Var(name) if reader.declared(name).is_some_and(|var| !reader.needs(var).is_empty()) => {
            return None;
        }
        Need::Var(name) => (name, String::from_utf8_lossy(reader.globals.vars.get(name)?).into_owned()),
        Need::Env(name) if !is_credential_name(name) => (name, reader.globals.env.get(name)?),
        Need::Env(_) | Need::Run => return None,
    };
    Some((name, without_login(&value)))
}

pub(super) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = XxHash3_64::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `path` from the root, with the links and `..` resolved in as much of its folder as exists.
pub(super) fn in_real_folder(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolve = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
    // The folder of a process's descriptors has its ID in it.
    let real = path.ancestors().skip(1).find_map(resolve).filter(|real| !real.starts_with("/proc"));
    real.unwrap_or(path)
}

/// `text` without the user and password of a URL in it.
fn without_login(text: &str) -> String {
    let login = text
        .split_once("://")
        .and_then(|(scheme, rest)| Some((scheme, rest, rest.split('/').next()?.rfind('@')?)));
    login.map_or_else(|| text.to_owned(), |(scheme, rest, at)| format!("{scheme}://{}", &rest[at..]))
}
