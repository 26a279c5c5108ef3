//! Loading rows into a SQLite table.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use flumen_codecs::json::span;
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior};

use super::value::{Affinity, Sqlite};
use crate::store::columns::VALUE;
use crate::store::table::{self, Column, Destination, Load, Origin, PROGRESS, list, misfit, quoted};
use crate::store::{Error, Result};

/// The column of a table that no row has given one. It goes when a row does.
const PLACEHOLDER: &str = "\"value\" /* flumen: no rows so far */ TEXT";

/// A run's outputs take turns here, so that one's long transaction is not another's timeout.
static WRITING: Mutex<()> = Mutex::new(());

pub(in crate::store) struct Loader {
    connection: Connection,
    to: Destination,
}

/// The table as it is.
struct Existing {
    sql: String,
    strict: bool,
    /// Each column's name and declared type.
    columns: Vec<(String, String)>,
}

impl Loader {
    pub(in crate::store) fn open(path: &Path, to: Destination) -> Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let connection =
            super::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        // Off is SQLite's own default. On, `replace` would delete rows of other tables.
        connection.execute_batch("PRAGMA foreign_keys = OFF")?;
        // Only a new database takes this. It is then written in a quarter of the calls.
        connection.execute_batch("PRAGMA page_size = 16384")?;
        describe(&connection, &to.table)?;
        Ok(Self { connection, to })
    }
}

impl table::Loader for Loader {
    fn check_names(&self, names: &[String]) -> Result<()> {
        let mut folded = HashMap::new();
        for name in names {
            if let Some(other) = folded.insert(name.to_ascii_lowercase(), name) {
                return Err(Error::new(format_args!(
                    "SQLite takes `{other}` and `{name}` for one column; rename one of them in `fields`"
                )));
            }
            if name.contains('\0') {
                return Err(Error::new(format_args!(
                    "no column can be called {name:?}; rename it in `fields`"
                )));
            }
        }
        Ok(())
    }

    fn plain_columns(&mut self) -> Result<Vec<String>> {
        let plain = "SELECT name FROM pragma_table_info(?) WHERE coalesce(upper(dflt_value), 'NULL') = 'NULL' AND pk = 0";
        let mut plain = self.connection.prepare(plain)?;
        Ok(plain.query_map([&self.to.table], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn progress(&mut self) -> Result<u64> {
        progress(&self.connection, &self.to)
    }

    fn load(&mut self, load: &Load) -> Result<()> {
        let _turn = WRITING.lock();
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let to = &self.to;
        if !to.replace {
            if !load.follows(progress(&transaction, to)?)? {
                return Ok(());
            }
            transaction.execute_batch(&format!(
                "CREATE TABLE IF NOT EXISTS {PROGRESS} (run TEXT PRIMARY KEY, segments INTEGER NOT NULL)"
            ))?;
            transaction.execute(
                &format!("REPLACE INTO {PROGRESS} VALUES (?, ?)"),
                (&to.run, load.segments.end as i64),
            )?;
        }
        let types = fit(&transaction, to, &load.columns)?;
        size_cache(&transaction, to)?;
        insert(&transaction, to, load, &types)?;
        Ok(transaction.commit()?)
    }

    fn forget(&mut self) -> Result<()> {
        let _turn = WRITING.lock();
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute(&format!("DELETE FROM {PROGRESS} WHERE run = ?"), [&self.to.run])?;
        if !transaction.prepare(&format!("SELECT 1 FROM {PROGRESS}"))?.exists([])? {
            transaction.execute_batch(&format!("DROP TABLE {PROGRESS}"))?;
        }
        Ok(transaction.commit()?)
    }
}

fn progress(connection: &Connection, to: &Destination) -> Result<u64> {
    // The count outlives a table that was dropped.
    if describe(connection, PROGRESS)?.is_none() || describe(connection, &to.table)?.is_none() {
        return Ok(0);
    }
    let count = format!("SELECT coalesce(max(segments), 0) FROM {PROGRESS} WHERE run = ?");
    Ok(connection.query_row(&count, [&to.run], |row| row.get::<_, i64>(0))?.unsigned_abs())
}

fn describe(connection: &Connection, table: &str) -> Result<Option<Existing>> {
    let find =
        "SELECT s.type = 'table', s.sql, l.strict FROM sqlite_schema s JOIN pragma_table_list l USING (name)
                WHERE name = ? COLLATE NOCASE AND s.type IN ('table', 'view')";
    let found =
        connection.query_row(find, [table], |row| <(bool, String, bool)>::try_from(row)).optional()?;
    let Some((is_table, sql, strict)) = found else { return Ok(None) };
    if !is_table {
        return Err(table::not_a_table());
    }
    let mut columns = connection.prepare("SELECT name, type FROM pragma_table_xinfo(?)")?;
    let columns = columns.query_map([table], |row| row.try_into())?.collect::<Result<_, _>>()?;
    Ok(Some(Existing { sql, strict, columns }))
}

/// A column's definition. The comment stays in the schema, and tells later runs that they may change the type.
fn definition(name: &str, kind: &str, origin: Origin) -> String {
    // `ADD COLUMN` keeps the text up to the last token only, so there is always one after the comment.
    format!("{} /* {} */ {kind} NULL", quoted(name), origin.comment())
}

/// Creates, empties and alters the table as the rows need. Returns each column's type and affinity.
fn fit(connection: &Connection, to: &Destination, columns: &[Column]) -> Result<Vec<(String, Affinity)>> {
    let table = quoted(&to.table);
    let fresh = |column: &Column| {
        let (kind, origin) = column.fresh::<Sqlite>();
        definition(column.name, &kind, origin)
    };
    match describe(connection, &to.table)? {
        None if columns.is_empty() => {
            connection.execute_batch(&format!("CREATE TABLE {table} ({PLACEHOLDER})"))?
        }
        None => connection
            .execute_batch(&format!("CREATE TABLE {table} ({})", list(columns.iter().map(fresh))))?,
        Some(existing) => {
            if to.replace {
                connection.execute_batch(&format!("DELETE FROM {table}"))?;
            }
            retype(connection, to, columns, &existing)?;
            for column in columns.iter().filter(|column| existing.find(column.name).is_none()) {
                let added =
                    if existing.strict { format!("{} ANY", quoted(column.name)) } else { fresh(column) };
                connection.execute_batch(&format!("ALTER TABLE {table} ADD COLUMN {added}"))?;
            }
            let is_unused =
                !columns.is_empty() && !columns.iter().any(|column| column.name.eq_ignore_ascii_case(VALUE));
            if existing.sql.contains(PLACEHOLDER) && is_unused {
                connection.execute_batch(&format!("ALTER TABLE {table} DROP COLUMN {VALUE}"))?;
            }
        }
    }
    if !to.key.is_empty() && !has_key(connection, to)? {
        let index = quoted(&format!("{}_{}_key", to.table, to.key.join("_")));
        let key = list(to.key.iter().map(|name| quoted(name)));
        let created = connection.execute_batch(&format!("CREATE UNIQUE INDEX {index} ON {table} ({key})"));
        created.map_err(|error| Error::from(error).during("`key` needs a unique index"))?;
    }
    let existing = describe(connection, &to.table)?.ok_or_else(table::not_a_table)?;
    let kinds = columns.iter().map(|column| existing.find(column.name).map_or("", |(_, kind)| kind));
    Ok(kinds.map(|kind| (kind.to_owned(), Affinity::of(kind, existing.strict))).collect())
}

/// Changes the declared types that must change.
///
/// A column either has no value yet or loses its type, so the stored rows stay valid. For such changes SQLite's
/// manual has the schema's text edited, which keeps indexes and triggers and copies no row.
fn retype(connection: &Connection, to: &Destination, columns: &[Column], existing: &Existing) -> Result<()> {
    let mut sql = existing.sql.clone();
    for column in columns {
        let Some((name, kind)) = existing.find(column.name) else { continue };
        let marked = Origin::MARKED.into_iter().map(|origin| (definition(name, kind, origin), origin));
        let placeholder = (name == VALUE).then(|| (PLACEHOLDER.to_owned(), Origin::Unknown));
        // After a quote, it would be the end of a longer name.
        let locate = |(old, origin): (String, Origin)| {
            let (start, _) = sql.match_indices(&old).find(|&(start, _)| !sql[..start].ends_with('"'))?;
            Some((start..start + old.len(), origin))
        };
        if let Some((old, origin)) = marked.chain(placeholder).find_map(locate)
            && let Some((kind, origin)) = column.changed::<Sqlite>(kind, origin, to.replace)?
        {
            sql.replace_range(old, &definition(name, &kind, origin));
        }
    }
    if sql != existing.sql {
        let version: i32 = connection.pragma_query_value(None, "schema_version", |row| row.get(0))?;
        connection.execute_batch("PRAGMA writable_schema = ON")?;
        let update = "UPDATE sqlite_schema SET sql = ? WHERE type = 'table' AND name = ? COLLATE NOCASE";
        connection.execute(update, [&sql, &to.table])?;
        connection.pragma_update(None, "schema_version", version.wrapping_add(1))?;
        connection.execute_batch("PRAGMA writable_schema = RESET")?;
    }
    Ok(())
}

/// Whether the primary key or a unique index is on exactly the key's columns.
fn has_key(connection: &Connection, to: &Destination) -> Result<bool> {
    let mut unique = connection.prepare(
        "SELECT '', name FROM pragma_table_info(?1) WHERE pk > 0 UNION ALL
         SELECT l.name, coalesce(i.name, '') FROM pragma_index_list(?1) l, pragma_index_info(l.name) i
         WHERE l.\"unique\" AND NOT l.partial",
    )?;
    let mut indexes: HashMap<String, Vec<String>> = HashMap::new();
    for row in unique.query_map([&to.table], |row| row.try_into())? {
        let (index, column) = row?;
        indexes.entry(index).or_default().push(column);
    }
    let is_key = |name: &String| to.key.iter().any(|key| key.eq_ignore_ascii_case(name));
    Ok(indexes.values().any(|names| names.len() == to.key.len() && names.iter().all(is_key)))
}

/// A key or an index is written all over, which takes a large cache. Other rows only go on the table's end.
fn size_cache(connection: &Connection, to: &Destination) -> Result<()> {
    let ordered =
        "SELECT 1 FROM pragma_index_list(?1) UNION ALL SELECT 1 FROM pragma_table_info(?1) WHERE pk > 0";
    let kib = if connection.prepare(ordered)?.exists([&to.table])? { 16 << 10 } else { 1 << 10 };
    Ok(connection.pragma_update(None, "cache_size", -kib)?)
}

fn insert(
    connection: &Connection,
    to: &Destination,
    load: &Load,
    types: &[(String, Affinity)],
) -> Result<()> {
    let names = || load.columns.iter().map(|column| quoted(column.name));
    let mut sql = format!("INSERT INTO {} ", quoted(&to.table));
    sql += &match load.columns.len() {
        0 => "DEFAULT VALUES".to_owned(),
        count => format!("({}) VALUES ({})", list(names()), vec!["?"; count].join(", ")),
    };
    if to.merge {
        let key = list(to.key.iter().map(|name| quoted(name)));
        sql += &format!(
            " ON CONFLICT ({key}) DO UPDATE SET {}",
            list(names().map(|name| format!("{name} = excluded.{name}")))
        );
    }
    let mut statement = connection.prepare(&sql)?;
    load.each_row(|cells| {
        for (index, ((value, column), (kind, affinity))) in
            cells.iter().zip(&load.columns).zip(types).enumerate()
        {
            let converted = affinity
                .convert(value, column.given)
                .ok_or_else(|| misfit(column.name, kind, value, span::is_number(&span::unescape(value))))?;
            statement.raw_bind_parameter(index + 1, converted)?;
        }
        Ok(statement.raw_execute().map(drop)?)
    })
}

impl Existing {
    fn find(&self, name: &str) -> Option<&(String, String)> {
        self.columns.iter().find(|(other, _)| other.eq_ignore_ascii_case(name))
    }
}
