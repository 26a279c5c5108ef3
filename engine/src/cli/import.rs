//! `flumen import`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::Exit;
use super::console::{print, usage, warn};
use crate::author::import::{Definition, Operation, is_command};
use crate::job::{Job, Overrides};
use crate::net::Url;

const MAX_SOURCE_MIB: u64 = 256;
/// Longer names and paths do not widen their column.
const MAX_COLUMN: usize = 48;

#[derive(Debug, clap::Args)]
pub(super) struct Arguments {
    /// A file, a URL, `-` for standard input, or a curl command in quotes
    source: String,
    /// List the requests, or those that have every word of FILTER
    #[arg(long, value_name = "FILTER", num_args = 0..=1, default_missing_value = "")]
    list: Option<String>,
    /// Print the job for this request: a listed name, or "METHOD /path"
    #[arg(long, value_name = "NAME", conflicts_with = "list")]
    pick: Option<String>,
}

pub(super) fn import(arguments: Arguments) -> Result<Exit, Exit> {
    let (bytes, url) = read(&arguments.source)?;
    let definition = Definition::parse(&bytes, url).map_err(usage)?;
    if let Some(filter) = &arguments.list {
        definition.notes().iter().for_each(warn);
        return match &definition.list(filter)[..] {
            [] => Err(usage(format_args!("no request matches `{filter}`; --list alone shows all"))),
            operations => print(table(operations)),
        };
    }
    let operation = definition.pick(arguments.pick.as_deref()).map_err(usage)?;
    let imported = definition.import(operation).map_err(usage)?;
    imported.notes.iter().for_each(warn);
    let toml = imported.draft.to_string();
    let printed = print(&toml);
    if Job::parse(&toml, Path::new("job.toml"), Overrides { lenient: true, ..Overrides::default() }).is_err()
    {
        warn("the job needs mending before it runs; `flumen check` shows where");
    }
    printed
}

/// The source's bytes, and its URL if it has one.
fn read(source: &str) -> Result<(Vec<u8>, Option<Url>), Exit> {
    if source.starts_with("http://") || source.starts_with("https://") {
        let (bytes, url) = super::request::download(source)?;
        return Ok((bytes.into(), Some(url)));
    }
    let bytes = match source {
        "-" => read_all(io::stdin()),
        _ if is_command(source) && !Path::new(source).exists() => Ok(source.into()),
        _ => File::open(source).and_then(read_all),
    };
    bytes.map(|bytes| (bytes, None)).map_err(|why| usage(format_args!("cannot read {source}: {why}")))
}

fn read_all(reader: impl Read) -> io::Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), MAX_SOURCE_MIB << 20);
    if reader.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is over the limit of {MAX_SOURCE_MIB} MiB")));
    }
    Ok(bytes)
}

fn table(operations: &[&Operation]) -> String {
    let width = |column: fn(&Operation) -> &str| {
        let widths = operations.iter().map(|operation| column(operation).chars().count());
        widths.max().unwrap_or_default().min(MAX_COLUMN)
    };
    let (names, methods, paths) = (width(|it| &it.name), width(|it| &it.method), width(|it| &it.path));
    let mut table = String::new();
    for Operation { name, method, path, summary, .. } in operations {
        let line = format!("{name:names$}  {method:methods$}  {path:paths$}  {summary}");
        table.extend([line.trim_end(), "\n"]);
    }
    table
}
