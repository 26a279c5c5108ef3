//! A job's files: reading them, and joining those that one includes.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use super::keys::ROOT;
use super::node::{Node, Span, Value};
use super::problem::Problem;
use super::reader::{Reader, Stage};
use super::{Overrides, shape};

/// One file of a job.
#[derive(Clone)]
pub(super) struct Source {
    /// Its path, as messages show it.
    pub label: String,
    /// The folder that the paths written in it start from.
    pub dir: PathBuf,
    /// Its canonical path, if it is a file.
    pub identity: Option<PathBuf>,
    pub text: String,
}

impl Source {
    pub fn new(label: String, dir: &Path, text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text).to_owned();
        Self { label, dir: dir.to_owned(), identity: None, text }
    }

    /// Reads a file. `named_at` is where another file includes it.
    pub fn read(path: &Path, named_at: Option<Span>) -> Result<Self, Problem> {
        let label = path.display().to_string();
        let unread = |why: &dyn Display| Problem::new(named_at, format!("cannot read {label}: {why}"));
        let bytes = fs::read(path).map_err(|error| {
            unread(&error).help(match named_at {
                Some(_) => "the path starts from the folder of the file that includes it",
                None => "give the path of a job file; `flumen init URL` writes a new one",
            })
        })?;
        // A byte order mark wins, as in the UTF-16 that `>` writes in Windows PowerShell.
        let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
            return Err(unread(&"it is not UTF-8 text").help("save the file as UTF-8"));
        };
        let dir = path.parent().unwrap_or(Path::new(""));
        Ok(Self { identity: fs::canonicalize(path).ok(), ..Self::new(label, dir, &text) })
    }
}

/// Parses `sources[0]` and all that it includes, which join `sources`, into one tree of the right shape.
pub(super) fn gather(sources: &mut Vec<Source>, overrides: &Overrides) -> Result<Node, Vec<Problem>> {
    gather_file(sources, &mut vec![0], overrides)
}

/// Gathers the last file of `chain`, in which each file includes the next.
fn gather_file(
    sources: &mut Vec<Source>,
    chain: &mut Vec<usize>,
    overrides: &Overrides,
) -> Result<Node, Vec<Problem>> {
    let file = sources.len() - 1;
    let own = Node::parse(&sources[file].text, file).map_err(|problem| vec![problem])?;
    let mut problems = Vec::new();
    shape::check(&own, &ROOT, &mut problems);
    if !problems.is_empty() {
        return Err(problems);
    }
    let Some(include) = own.get("include") else { return Ok(own) };

    let globals = overrides.globals();
    let reader = Reader::new(sources, &own, overrides, &globals, Stage::Outline);
    let paths: Option<Vec<_>> =
        include.items().iter().map(|item| Some((reader.path(item)?, item.span))).collect();
    let paths = paths.ok_or_else(|| reader.into_problems())?;

    let mut joined = Node::empty_table();
    for (path, span) in paths {
        let source = Source::read(&path, Some(span)).map_err(|problem| vec![problem])?;
        match sources.iter().position(|known| known.identity.is_some() && known.identity == source.identity) {
            Some(known) if chain.contains(&known) => {
                let problem = Problem::new(
                    span,
                    format!("{} includes itself, by way of this line", sources[known].label),
                );
                return Err(vec![problem.help("remove one `include` of the circle")]);
            }
            Some(_) => continue,
            None => chain.push(sources.len()),
        }
        sources.push(source);
        overlay(&mut joined, gather_file(sources, chain, overrides)?, 2);
        chain.pop();
    }
    overlay(&mut joined, own, 2);
    Ok(joined)
}

/// Lays `over` on `base`: steps are appended, and tables are joined key by key for `depth` levels.
fn overlay(base: &mut Node, over: Node, depth: usize) {
    match (&mut base.value, over.value) {
        (Value::Array(steps), Value::Array(more)) if over.name == "step" && depth == 1 => steps.extend(more),
        (Value::Table(entries), Value::Table(more)) if depth > 0 => {
            let depth = if over.name == "connections" { depth } else { depth - 1 };
            for entry in more {
                match entries.iter_mut().find(|known| known.name == entry.name) {
                    Some(known) => overlay(known, entry, depth),
                    None => entries.push(entry),
                }
            }
        }
        (_, value) => *base = Node { value, ..over },
    }
}
