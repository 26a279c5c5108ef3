//! `[output]`, a step's `output`, `[rejects]` and `--output`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::identity::in_real_folder;
use super::node::{Node, Span};
use super::reader::Reader;
use super::vars::Need;
use crate::store::{Compression, Database, Format, Formulas, OutputSettings, Target, WriteMode};

/// Extensions that say nothing against NDJSON.
const PLAIN_EXTENSIONS: [&str; 4] = ["", "txt", "log", "out"];

/// What a job does, as far as it bears on its outputs.
#[derive(Clone, Copy)]
pub(super) struct Flow {
    /// A step follows a feed.
    pub follows: bool,
    /// Why each run adds to the rows of the runs before, if it does: "has a bookmark".
    pub adds_because: Option<&'static str>,
    /// The run itself finds another name for a file that it cannot append to.
    pub moves_aside: bool,
}

/// A file or table that a run reads or writes.
pub(super) struct Claim {
    /// What uses it: "the input".
    pub user: String,
    pub span: Option<Span>,
    pub target: Target,
}

impl Reader<'_> {
    /// An output table, or with `given`, what the command line puts in its place.
    pub fn output(&self, node: &Node, given: Option<&Path>, flow: Flow) -> Option<OutputSettings> {
        let modes =
            [("replace", WriteMode::Replace), ("append", WriteMode::Append), ("merge", WriteMode::Merge)];
        // A replay has only some of the rows, so it must not replace the rest.
        let is_replay = self.overrides.replay.is_some();
        let write =
            self.choose(node, "write", &modes).filter(|write| !is_replay || *write != WriteMode::Replace);
        let types = self.types(node);
        let formulas = self.choose(node, "formulas", &[("guard", Formulas::Guard), ("keep", Formulas::Keep)]);
        let given_database = given.and_then(|given| Database::parse(given.to_str()?, Path::new("")).ok());
        let settings = match (given, given_database) {
            (_, Some(_)) if node.get("table").is_none() => self.fail(
                None,
                "`--output` names a database, and the job names no table",
                "add `table` to `[output]`",
            ),
            (_, Some(database)) => self.table_output(node, Some(database), write),
            (Some(path), None) => {
                self.file_output(node, None, path, write.filter(|write| *write != WriteMode::Merge), flow)
            }
            (None, None) => match self.one_of(node, &["path", "database"]) {
                Some(database) if database.name == "database" => {
                    self.refuse(
                        node,
                        &["format", "formulas"],
                        "with `database`",
                        "it describes a file; remove it",
                    );
                    self.table_output(node, self.database(database), write)
                }
                path_node => {
                    self.refuse(
                        node,
                        &["table", "key"],
                        "without `database`",
                        "add `database = \"sqlite:FILE\"`, or remove it",
                    );
                    let path = path_node.map_or(Some("-".into()), |path| self.path(path))?;
                    self.file_output(node, Some(path_node.unwrap_or(node)), &path, write, flow)
                }
            },
        };
        Some(OutputSettings {
            types,
            formulas: formulas.unwrap_or_default(),
            follow: flow.follows,
            ..settings?
        })
    }

    fn table_output(
        &self,
        node: &Node,
        database: Option<Database>,
        write: Option<WriteMode>,
    ) -> Option<OutputSettings> {
        let table = self.required(node, "table", "\"orders\"").and_then(|table| self.text(table));
        let has_key = !node.items_of("key").is_empty();
        let write = write.unwrap_or(if has_key { WriteMode::Merge } else { WriteMode::Append });
        let at = node.nearest("write").span;
        match write {
            WriteMode::Merge if !has_key => {
                self.error(at, "a merge needs to know what identifies a row", "add `key = \"id\"`")
            }
            WriteMode::Replace if self.overrides.shard.is_some() => {
                self.error(
                    at,
                    "each shard would replace the rows of the others",
                    "use \"append\" or \"merge\" with `--shard`",
                );
            }
            _ => {}
        }
        let target =
            Target::Table { key: self.list(node, "key", Self::text), database: database?, table: table? };
        Some(OutputSettings { target, write, ..OutputSettings::default() })
    }

    /// `written` is where the job gives the path, unless the command line does.
    fn file_output(
        &self,
        node: &Node,
        written: Option<&Node>,
        path: &Path,
        write: Option<WriteMode>,
        flow: Flow,
    ) -> Option<OutputSettings> {
        let at = written.map(|written| written.span);
        let (named, implied) = (self.file_format(node), Format::of(path));
        let format = if written.is_some() { named.or(implied) } else { implied.or(named) };
        let compression = Compression::of(path);
        let (_, extensions) = split_extensions(path);
        let extension =
            extensions.split('.').rev().nth(usize::from(compression.is_some())).unwrap_or_default();
        if node.get("format").is_none() && implied.is_none() && !PLAIN_EXTENSIONS.contains(&extension) {
            let help = "end it in .ndjson, .json, .csv, .tsv or .parquet, or set `format`; \
                        a database is `database = \"sqlite:FILE\"`";
            return self.fail(at, format!("flumen does not write .{extension} files"), help);
        }
        let format = format.unwrap_or_default();
        if format == Format::Parquet && compression.is_some() {
            self.error(at, "Parquet is compressed inside", "end the name in .parquet");
        }
        if written.is_some() && !matches!(format, Format::Csv | Format::Tsv) {
            self.refuse(node, &["formulas"], "with a file that is not CSV or TSV", "remove it");
        }
        if path == "-" {
            if written.is_some() {
                self.refuse(node, &["write"], "with standard output", "add a `path`, or remove it");
            }
            return Some(OutputSettings { format, ..OutputSettings::default() });
        }
        if write == Some(WriteMode::Merge) {
            self.error(
                node.nearest("write").span,
                "only a table can be merged into",
                "use `database`, `table` and `key`, or \"append\"",
            );
        }
        let path = self.for_shard(path);
        let write =
            write.unwrap_or(if flow.adds_because.is_some() { WriteMode::Append } else { WriteMode::Replace });
        let must_be_new = write == WriteMode::Append && !format.can_append();
        if must_be_new
            && !flow.moves_aside
            && written.is_some_and(|written| !self.needs(written).contains(&Need::Run))
        {
            let why = flow
                .adds_because
                .map_or(String::new(), |reason| format!("this run {reason}, so it adds rows, and "));
            let kind = if format == Format::Parquet { "a Parquet file" } else { "a JSON array" };
            let help = "put {{ run.started }} in the name, or write NDJSON, CSV or a table";
            self.error(at, format!("{why}{kind} cannot be appended to"), help);
        }
        let write = if must_be_new { WriteMode::Replace } else { write };
        Some(OutputSettings { format, write, must_be_new, ..OutputSettings::file(path) })
    }

    /// Whether `given` is another spelling of what the job's `table`, "input" or "output", names itself.
    pub fn is_own(&self, table: &str, given: &Path) -> Option<bool> {
        let setting = |key| self.root.get(table)?.get(key);
        let is_given = |own: &Path, given: &Path| real(own) == real(given);
        Some(match (setting("path"), setting("database"), table) {
            (Some(path), ..) => is_given(&self.path(path)?, given),
            (None, Some(own), "output") => {
                match (self.database(own)?, Database::parse(given.to_str()?, Path::new("")).ok()?) {
                    (Database::Sqlite(own), Database::Sqlite(given)) => is_given(&own, &given),
                    (own, given) => own == given,
                }
            }
            _ => table == "output" && given == "-",
        })
    }

    /// `[rejects]`, for a job called `name`. `adds` says that a run does not replace what earlier runs did.
    pub fn rejects(&self, name: &str, adds: bool, flow: Flow) -> Option<OutputSettings> {
        let path = match self.root.get("rejects").and_then(|rejects| rejects.get("path")) {
            Some(node) if node.scalar() == Some("-") => {
                return self.fail(node.span, "rejects go to a file", "give its path");
            }
            Some(node) => self.path(node)?,
            None => self.sources[0].dir.join(format!("{name}.rejects.ndjson")),
        };
        let path = self.for_shard(&path);
        let place = |path: &Path| place_of(&Target::File(path.into()));
        // Only a replay of the file itself has seen all that it replaces.
        let adds = self.overrides.replay.as_ref().map_or(adds, |replay| place(replay) != place(&path));
        let write = if adds { WriteMode::Append } else { WriteMode::Replace };
        Some(OutputSettings { write, follow: flow.follows, ..OutputSettings::rejects(path) })
    }

    /// `path` with this run's shard before its extensions, unless it is a device or a pipe.
    pub fn for_shard(&self, path: &Path) -> PathBuf {
        let Some(shard) = self.overrides.shard.filter(|_| !is_special(path)) else { return path.to_owned() };
        let (mut stem, extensions) = split_extensions(path);
        stem.push(format!(".{}-of-{}{extensions}", shard.index, shard.count));
        path.with_file_name(stem)
    }

    /// Reports each of `claims` that is the same file or table as one before it.
    pub fn check_claims(&self, claims: &[Claim]) {
        let places: Vec<_> = claims.iter().map(|claim| place_of(&claim.target)).collect();
        for (index, claim) in claims.iter().enumerate().filter(|(index, _)| places[*index].is_some()) {
            if let Some(first) = places[..index].iter().position(|place| *place == places[index]) {
                let message = format!("{} and {} are both {}", claims[first].user, claim.user, claim.target);
                self.error(claim.span.or(claims[first].span), message, "give each its own");
            }
        }
    }
}

/// A file's name as its stem and the rest: one extension, and then any `.gz` or `.zst`.
fn split_extensions(path: &Path) -> (OsString, String) {
    let mut stem = Path::new(path.file_name().unwrap_or_default());
    let mut extensions = String::new();
    for _ in 0..=usize::from(Compression::of(path).is_some()) {
        if let Some(extension) = stem
            .extension()
            .and_then(|extension| extension.to_str())
            .filter(|extension| extension.starts_with(char::is_alphabetic))
        {
            extensions = format!(".{extension}{extensions}");
            stem = Path::new(stem.file_stem().unwrap_or_default());
        }
    }
    (stem.into(), extensions)
}

fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// The file that `path` leads to, present or not.
fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| in_real_folder(path))
}

/// What is equal for two spellings of one target. `None` for a device, which can be shared.
fn place_of(target: &Target) -> Option<(PathBuf, String)> {
    match target {
        Target::Stdout => Some(Default::default()),
        Target::File(path) => (!is_special(path)).then(|| (real(path), String::new())),
        Target::Table { database: Database::Sqlite(path), table, .. } => {
            Some((real(path), table.to_lowercase()))
        }
        Target::Table { database, table, .. } => Some((database.to_string().into(), table.clone())),
    }
}
