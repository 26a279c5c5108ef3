//! Checks a file's keys, and whether each holds a table, a list or a single value. The values are checked later,
//! when they are read.

use super::keys::{self, Key, Kind, Table};
use super::node::{Node, Value};
use super::problem::{Problem, closest, either};
use crate::expr::Template;

/// What other tools call our keys.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("auth", &["authentication", "authorization", "credentials"]),
    ("base_url", &["url", "host", "server"]),
    ("concurrency", &["parallel", "threads", "workers"]),
    ("connections", &["connection", "client"]),
    ("every", &["interval"]),
    ("fields", &["select", "mapping"]),
    ("from", &["cursor_path", "cursor", "path"]),
    ("into", &["param", "cursor_param", "offset_param", "page_param"]),
    ("json", &["data", "payload"]),
    ("key", &["primary_key"]),
    ("paginate", &["pagination", "paginator", "paging"]),
    ("path", &["file", "filename"]),
    ("query", &["params", "parameters", "sql"]),
    ("rate", &["rate_limit"]),
    ("records", &["data_path", "data_selector", "record_path", "records_path"]),
    ("retry", &["retries", "max_retries"]),
    ("size", &["limit", "page_size", "per_page", "rows"]),
    ("step", &["request", "requests"]),
    ("times", &["attempts", "count", "max", "retries"]),
    ("url", &["endpoint", "path"]),
    ("username", &["user", "login"]),
    ("value", &["key", "api_key"]),
    ("vars", &["variables"]),
    ("where", &["filter"]),
    ("write", &["mode"]),
];

/// Adds a problem for each key under `node` that `kind` lacks, and each value of the wrong shape.
pub(super) fn check(node: &Node, kind: &Kind, problems: &mut Vec<Problem>) {
    let name = &node.name;
    let problem = match (kind, &node.value) {
        (Kind::Any, _) => return,
        (Kind::OrPlaceholder(_), Value::Text(text)) if Template::parse(text).is_ok_and(|it| it.is_lone()) => {
            return;
        }
        (Kind::OrPlaceholder(table), _) => return check(node, table, problems),
        (Kind::Table(table) | Kind::Either(_, table), Value::Table(_)) => {
            return check_table(node, table, problems);
        }
        (Kind::Tables(table), Value::Array(items)) => {
            return items.iter().for_each(|item| check(item, &Kind::Table(table), problems));
        }
        (Kind::Map(inner, _), Value::Table(entries)) => {
            return entries.iter().for_each(|entry| check(entry, inner, problems));
        }
        (Kind::List(inner), _) => return node.items().iter().for_each(|item| check(item, inner, problems)),
        (Kind::Tables(table), Value::Table(_)) => {
            Problem::new(node.key, format!("`{name}` is a list of tables"))
                .help(format!("write `{}`, with double brackets, above each one", table.example))
        }
        (Kind::Table(table), Value::Array(items)) if items.iter().all(Node::is_table) => {
            Problem::new(node.key, format!("`{name}` is one table, not a list of them"))
                .help(format!("use single brackets, or write `{}`", table.example))
        }
        (
            Kind::Table(Table { example, .. }) | Kind::Tables(Table { example, .. }) | Kind::Map(_, example),
            _,
        ) => not_a_table(node, example),
        (Kind::Either(Kind::False, table), Value::Text(text)) if !text.contains("{{") => {
            not_a_table(node, table.example)
        }
        (Kind::Either(_, table), Value::Array(_)) => not_a_table(node, table.example),
        (_, Value::Table(_)) if name == "auth" => {
            Problem::new(node.key, "a step has no credentials of its own")
                .help("move `auth` under `[connections.NAME]`; on a step, only `auth = false` has a meaning")
        }
        (_, Value::Table(_)) if name == "body" => Problem::new(node.key, "`body` is text")
            .help("for a JSON body, call this key `json`; for a form, `form`"),
        (_, Value::Table(_)) => Problem::new(node.key, format!("`{name}` takes a single value, not a table"))
            .help("a name with a dot in it needs quotes: \"a.b\" = 1"),
        (_, Value::Array(_)) => Problem::new(node.span, format!("`{name}` takes a single value, not a list"))
            .help("remove the brackets"),
        _ => return,
    };
    problems.push(problem);
}

fn not_a_table(node: &Node, example: &str) -> Problem {
    Problem::new(node.span, format!("`{}` must be a table", node.name))
        .help(format!("for example: `{example}`"))
}

fn check_table(node: &Node, table: &Table, problems: &mut Vec<Problem>) {
    for entry in node.entries() {
        match table.key(&entry.name) {
            Some(key) => check(entry, &key.kind, problems),
            None => problems.push(unknown(entry, table)),
        }
    }
}

fn unknown(entry: &Node, table: &Table) -> Problem {
    let name = entry.name.as_str();
    let problem = Problem::new(entry.key, format!("unknown key `{name}` in {}", table.place));
    let inner = table.keys.iter().find(|key| {
        matches!(key.kind, Kind::Table(inner) | Kind::Either(_, inner)
            if !inner.place.starts_with('[') && inner.key(name).is_some())
    });
    let homes: Vec<_> =
        keys::tables().iter().filter(|other| other.key(name).is_some()).map(|other| other.place).collect();
    problem.help(match (synonym(table, name), inner, homes.as_slice()) {
        (Some(key), ..) => format!("did you mean `{}`?", key.name),
        (_, Some(outer), _) => format!("it belongs inside `{0}`: {0} = {{ {name} = … }}", outer.name),
        (_, _, [first, ..]) if !first.starts_with(['[', '`']) => {
            format!("it belongs at {first}, above every `[table]`")
        }
        (_, _, [_, ..]) => format!("it belongs under {}", homes.join(" or ")),
        _ => match intended(table, name) {
            Some(key) => format!("did you mean `{}`?", key.name),
            None if table.keys.len() > 24 => {
                "docs/job-reference.md lists the keys, as does `flumen schema`".to_owned()
            }
            None => format!("use {}", either(table.keys.iter().map(|key| key.name))),
        },
    })
}

/// The key of `table` that the unknown `name` probably stands for.
pub(super) fn intended(table: &Table, name: &str) -> Option<&'static Key> {
    synonym(table, name).or_else(|| table.key(closest(name, table.keys.iter().map(|key| key.name))?))
}

fn synonym(table: &Table, name: &str) -> Option<&'static Key> {
    SYNONYMS.iter().filter(|(_, others)| others.contains(&name)).find_map(|(ours, _)| table.key(ours))
}
