//! Where rows go, and how.

use std::fmt;
use std::path::{Path, PathBuf};

use super::ColumnType;
use crate::secret::Secret;

/// One output. The default is NDJSON on standard output.
#[derive(Clone, Debug, Default)]
pub struct OutputSettings {
    /// Where the rows go.
    pub target: Target,
    /// The format of a file or of standard output.
    pub format: Format,
    /// The compression of a text format.
    pub compression: Option<Compression>,
    /// What becomes of the rows that are already there.
    pub write: WriteMode,
    /// The run adds rows to those of earlier runs by writing a file of its own, so it may not replace one.
    pub must_be_new: bool,
    /// The columns whose type is given rather than inferred.
    pub types: Vec<(String, ColumnType)>,
    /// What CSV and TSV do with text that a spreadsheet would run.
    pub formulas: Formulas,
    /// The columns, in order, if the job fixes all of them. They exist even when there is no row.
    pub columns: Vec<String>,
    /// The run follows a feed and may never complete, so rows are appended to the file itself as they come.
    pub follow: bool,
    /// The run reads a pipe, which may never end and cannot be read again, so no rows wait for its end.
    pub is_piped: bool,
    /// The output holds rejects: only its owner may read it, and it does not exist without a row.
    pub rejects: bool,
}

impl OutputSettings {
    /// A file, with the format and compression that its extensions name. NDJSON if they name none.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let (format, compression) = (Format::of(&path).unwrap_or_default(), Compression::of(&path));
        Self { target: Target::File(path), format, compression, ..Self::default() }
    }

    /// A file of rejects.
    pub fn rejects(path: impl Into<PathBuf>) -> Self {
        Self { format: Format::Ndjson, rejects: true, ..Self::file(path) }
    }

    /// The type that the job gives to a column.
    pub fn type_of(&self, column: &str) -> Option<ColumnType> {
        self.types.iter().find(|(name, _)| name == column).map(|&(_, given)| given)
    }
}

/// Where the rows of an output go.
#[derive(Clone, Debug, Default)]
pub enum Target {
    /// Standard output.
    #[default]
    Stdout,
    /// A file, a device or a named pipe.
    File(PathBuf),
    /// A table, which is created if it is missing.
    Table {
        /// The database that holds it.
        database: Database,
        /// Its name. In PostgreSQL, `schema.table` names the schema too.
        table: String,
        /// The columns that identify a row.
        key: Vec<String>,
    },
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Stdout => f.write_str("standard output"),
            Target::File(path) => path.display().fmt(f),
            Target::Table { database, table, .. } => write!(f, "table {table} in {database}"),
        }
    }
}

/// A database to read or write. It is displayed without credentials.
#[derive(Clone, Debug, PartialEq)]
pub enum Database {
    /// A SQLite file.
    Sqlite(PathBuf),
    /// A PostgreSQL connection URL.
    Postgres(Secret),
}

impl Database {
    /// Reads `sqlite:FILE`, with a file relative to `dir`, or `postgres://…`.
    pub fn parse(text: &str, dir: &Path) -> Result<Self, String> {
        match text.split_once(':') {
            Some(("sqlite", file)) => match file.strip_prefix("//").unwrap_or(file) {
                "" | ":memory:" => Err("name the database's file: `sqlite:FILE`".into()),
                file => Ok(Database::Sqlite(dir.join(file))),
            },
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => {
                Ok(Database::Postgres(Secret::new(text.to_owned())))
            }
            _ => Err("expected `sqlite:FILE` or `postgres://USER:PASSWORD@HOST/DATABASE`".into()),
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Database::Sqlite(path) => path.display().fmt(f),
            Database::Postgres(url) => match postgres_place(url.expose()) {
                Some(place) => write!(f, "PostgreSQL at {place}"),
                None => f.write_str("PostgreSQL"),
            },
        }
    }
}

/// The host and database of a URL. `None` if a stray `@` could make part of a password pass for them.
pub(super) fn postgres_place(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("//")?;
    let (login, place) = rest.split_once('@').unwrap_or(("", rest));
    let is_in_query = login.split_once('?').is_some_and(|(_, query)| query.contains('='));
    place.split('?').next().filter(|_| !is_in_query && !place.contains('@'))
}

/// The format of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// One JSON value a line.
    #[default]
    Ndjson,
    /// One JSON array.
    Json,
    /// Comma-separated values, with a header.
    Csv,
    /// Tab-separated values, quoted as in CSV.
    Tsv,
    /// Parquet.
    Parquet,
}

impl Format {
    /// The format of this name or extension.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "ndjson" | "jsonl" => Some(Format::Ndjson),
            "json" => Some(Format::Json),
            "csv" => Some(Format::Csv),
            "tsv" => Some(Format::Tsv),
            "parquet" => Some(Format::Parquet),
            _ => None,
        }
    }

    /// The format that a file's extension names, before any `.gz` or `.zst`.
    pub fn of(path: &Path) -> Option<Self> {
        let plain = if Compression::of(path).is_some() { Path::new(path.file_stem()?) } else { path };
        Self::from_name(plain.extension()?.to_str()?)
    }

    /// Whether rows can be added to a complete file.
    pub fn can_append(self) -> bool {
        !matches!(self, Format::Json | Format::Parquet)
    }
}

/// The compression of a text file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// gzip.
    Gzip,
    /// Zstandard.
    Zstd,
}

impl Compression {
    /// The compression that a file's last extension names.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "gz" => Some(Compression::Gzip),
            "zst" => Some(Compression::Zstd),
            _ => None,
        }
    }
}

/// What becomes of the rows that an output already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    /// They go when the run completes.
    #[default]
    Replace,
    /// They stay.
    Append,
    /// They stay, unless a new row has the same key. Only for tables.
    Merge,
}

/// What CSV and TSV do with text that a spreadsheet would run as a formula.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Formulas {
    /// Put an apostrophe before it.
    #[default]
    Guard,
    /// Write it as it came.
    Keep,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_password_passes_for_a_host() {
        for url in ["postgres://u:p?/w@db/shop?sslmode=require", "postgres://db/shop?password=p%40ss"] {
            assert_eq!(postgres_place(url), Some("db/shop"), "{url}");
        }
        for url in
            ["postgres://u:p@s?s@db/shop", "postgres://u:p@ss@db/shop", "postgres://db/shop?password=p@ss"]
        {
            assert_eq!(postgres_place(url), None, "{url}");
        }
    }
}
