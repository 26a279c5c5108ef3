//! Where rows come from.

use std::fmt;
use std::path::PathBuf;

use super::Range;
use crate::expr::Sql;
use crate::store::{ColumnType, Database, Format};

/// One input. The default is standard input.
#[derive(Clone, Debug, Default)]
pub struct InputSettings {
    /// Where the rows come from.
    pub source: Source,
    /// The columns to convert. A row with a value that does not fit is invalid.
    pub types: Vec<(String, ColumnType)>,
    /// The columns that `where` tests. An input that lists its columns must have them.
    pub tested: Vec<String>,
}

impl InputSettings {
    /// A file, read as its name and content suggest.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let file = FileSettings { path: Some(path.into()), ..FileSettings::default() };
        Self { source: Source::File(file), ..Self::default() }
    }
}

/// Where the rows of an input come from.
#[derive(Clone, Debug)]
pub enum Source {
    /// A file, a named pipe or standard input.
    File(FileSettings),
    /// A table or a query.
    Query(QuerySettings),
    /// The steps of a range.
    Range(Range),
}

impl Default for Source {
    fn default() -> Self {
        Source::File(FileSettings::default())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::File(file) => file.fmt(f),
            Source::Query(query) => query.fmt(f),
            Source::Range(_) => f.write_str("`input.range`"),
        }
    }
}

/// What to read from a database.
#[derive(Clone, Debug)]
pub struct QuerySettings {
    /// The database.
    pub database: Database,
    /// Its rows.
    pub select: Select,
}

/// Which rows of a database to read.
#[derive(Clone, Debug)]
pub enum Select {
    /// All of a table or a view. In PostgreSQL, `schema.table` names the schema too.
    Table(String),
    /// The result of a query.
    Query(Sql),
}

impl fmt::Display for QuerySettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.select {
            Select::Table(table) => write!(f, "table {table} in {}", self.database),
            Select::Query(_) => write!(f, "the query on {}", self.database),
        }
    }
}

/// How to read a file. gzip and zstd are known by their signatures, whatever the name.
#[derive(Clone, Debug, Default)]
pub struct FileSettings {
    /// The file, or `None` for standard input.
    pub path: Option<PathBuf>,
    /// By default the extension decides, and failing that the first line.
    pub format: Option<Format>,
    /// The delimiter of CSV. By default it is detected.
    pub delimiter: Option<u8>,
    /// A label such as `windows-1252`. By default UTF-8.
    pub encoding: Option<String>,
    /// How many lines stand above the header of CSV. By default a title is detected.
    pub skip_lines: Option<u64>,
}

impl FileSettings {
    /// The format, if the settings or the extension tell it.
    pub fn format(&self) -> Option<Format> {
        let is_csv = self.delimiter.is_some() || self.skip_lines.is_some();
        self.format.or_else(|| Format::of(self.path.as_ref()?)).or(is_csv.then_some(Format::Csv))
    }
}

impl fmt::Display for FileSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => path.display().fmt(f),
            None => f.write_str("standard input"),
        }
    }
}
