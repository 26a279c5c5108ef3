//! Loading rows into a PostgreSQL table with `COPY`.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::qualified;
use super::session::Session;
use super::value::{MAX_NAME, Postgres, Reading};
use crate::secret::Secret;
use crate::store::table::{self, Column, Destination, Load, MEND, Origin, PROGRESS, list, quoted};
use crate::store::types::misfit;
use crate::store::{Error, Result};

const CHUNK: usize = 128 << 10;
/// Jobs that share a database take turns to create and alter tables, under this advisory lock.
const LOCK: i64 = i64::from_be_bytes(*b"\0\0flumen");

pub(in crate::store) struct Loader {
    url: Secret,
    session: Session,
    to: Destination,
    /// The quoted names of the table, and of the progress table beside it.
    table: String,
    progress: String,
}

/// A column of the table.
#[derive(Clone)]
struct Existing {
    name: String,
    kind: String,
    origin: Origin,
}

impl Loader {
    pub(in crate::store) fn open(url: &Secret, to: Destination) -> Result<Self> {
        let (table, schema) = qualified(&to.table);
        if to.table.split('.').any(|name| name.len() > MAX_NAME) {
            return Err(Error::new(format_args!(
                "PostgreSQL's names have at most {MAX_NAME} bytes; shorten `table`"
            )));
        }
        let loader = Self {
            url: url.clone(),
            session: Session::connect(url)?,
            to,
            table,
            progress: schema + PROGRESS,
        };
        loader.exists(&loader.table)?;
        Ok(loader)
    }

    /// Runs a query whose parameters are all text.
    fn query(&self, sql: &str, texts: &[&str]) -> Result<Vec<Row>> {
        let parameters: Vec<_> = texts.iter().map(|text| (text as _, Type::TEXT)).collect();
        self.session.wait(self.session.client.query_typed(sql, &parameters))
    }

    fn exists(&self, table: &str) -> Result<bool> {
        let found = self
            .query("SELECT relkind IN ('r', 'p', 'f') FROM pg_class WHERE oid = to_regclass($1)", &[table])?;
        match found.first().map(|row| row.try_get(0)).transpose()? {
            Some(false) => Err(table::not_a_table()),
            is_table => Ok(is_table.is_some()),
        }
    }

    /// A domain counts as the type under it.
    fn columns(&self) -> Result<Vec<Existing>> {
        let sql = "SELECT attname::text, coalesce(col_description(attrelid, attnum), ''),
                     CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END
                   FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
                   WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let read = |row: &Row| {
            let comment: &str = row.try_get(1)?;
            let origin = Origin::MARKED.into_iter().find(|origin| origin.comment() == comment);
            Ok(Existing {
                name: row.try_get(0)?,
                kind: row.try_get(2)?,
                origin: origin.unwrap_or(Origin::User),
            })
        };
        self.query(sql, &[&self.table])?.iter().map(read).collect()
    }

    /// Creates, empties and alters the table as the rows need. Returns the table's column for each of theirs.
    fn fit(&self, columns: &[Column]) -> Result<Vec<Existing>> {
        let table = &self.table;
        let is_new = !self.exists(table)?;
        let mut sql = match (is_new, self.to.replace) {
            (true, _) => format!("CREATE TABLE {table} ();"),
            (false, true) => format!("TRUNCATE {table};"),
            (false, false) => String::new(),
        };
        let (existing, mut fitted) = (self.columns()?, Vec::new());
        for column in columns {
            // A table made with unquoted names has them in lower case.
            let lower = column.name.to_ascii_lowercase();
            let folded = |other: &&Existing| {
                other.name == lower
                    && other.origin == Origin::User
                    && columns.iter().all(|column| column.name != lower)
            };
            let found = existing
                .iter()
                .find(|other| other.name == column.name)
                .or_else(|| existing.iter().find(folded));
            let name = quoted(column.name);
            let (kind, origin) = match found {
                None => {
                    let (kind, origin) = column.fresh::<Postgres>();
                    sql += &format!("ALTER TABLE {table} ADD COLUMN {name} {kind};");
                    (kind, origin)
                }
                Some(found) => {
                    let Some((kind, origin)) =
                        column.changed::<Postgres>(&found.kind, found.origin, self.to.replace)?
                    else {
                        fitted.push(found.clone());
                        continue;
                    };
                    if kind != found.kind {
                        let using = if kind == "jsonb" {
                            format!("to_jsonb({name})")
                        } else {
                            format!("{name}::text::{kind}")
                        };
                        sql += &format!("ALTER TABLE {table} ALTER COLUMN {name} TYPE {kind} USING {using};");
                    }
                    (kind, origin)
                }
            };
            sql += &format!("COMMENT ON COLUMN {table}.{name} IS '{}';", origin.comment());
            fitted.push(Existing { name: column.name.to_owned(), kind, origin });
        }
        self.session.execute(&sql).map_err(|error| error.during("cannot make the table fit the rows"))?;
        let key = self.key(columns, &fitted);
        if !key.is_empty() && !self.has_key(&key)? {
            let (constraint, key) =
                (if is_new { "PRIMARY KEY" } else { "UNIQUE" }, list(key.into_iter().map(quoted)));
            let added = self.session.execute(&format!("ALTER TABLE {table} ADD {constraint} ({key})"));
            added.map_err(|error| error.during("`key` needs a unique index"))?;
        }
        Ok(fitted)
    }

    /// The table's names for the key's columns.
    fn key<'a>(&self, columns: &[Column], fitted: &'a [Existing]) -> Vec<&'a str> {
        let place = |name: &String| columns.iter().position(|column| column.name == name);
        self.to.key.iter().filter_map(|name| Some(fitted.get(place(name)?)?.name.as_str())).collect()
    }

    fn has_key(&self, key: &[&str]) -> Result<bool> {
        let sql = "SELECT array(SELECT attname::text FROM pg_attribute
                                WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))
                   FROM pg_index WHERE indrelid = to_regclass($1)
                     AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL";
        let is_key =
            |names: Vec<&str>| names.len() == key.len() && names.iter().all(|name| key.contains(name));
        Ok(self.query(sql, &[&self.table])?.iter().any(|row| row.try_get(0).is_ok_and(is_key)))
    }

    /// Counts the segment as loaded, unless it already is. The row lock waits out a commit still on its way.
    fn claim(&self, load: &Load) -> Result<bool> {
        let (progress, run) = (&self.progress, [self.to.run.as_str()]);
        let lock = format!(
            "INSERT INTO {progress} AS p VALUES ($1, 0) ON CONFLICT (run) DO UPDATE SET segments = p.segments RETURNING segments"
        );
        let follows = load.follows(count(&self.query(&lock, &run)?)?)?;
        if follows {
            self.query(
                &format!("UPDATE {progress} SET segments = {} WHERE run = $1", load.segments.end),
                &run,
            )?;
        }
        Ok(follows)
    }

    fn insert(&self, load: &Load, fitted: &[Existing]) -> Result<()> {
        let (table, names) = (&self.table, list(fitted.iter().map(|column| quoted(&column.name))));
        if fitted.is_empty() {
            let mut rows = 0u64;
            load.each_row(|_| {
                rows += 1;
                Ok(())
            })?;
            return self
                .session
                .execute(&format!("INSERT INTO {table} SELECT FROM generate_series(1, {rows})"));
        }
        if !self.to.merge {
            return self.copy(&format!("{table} ({names})"), load, fitted);
        }
        self.session.execute(&format!(
            "CREATE TEMP TABLE _flumen_rows ON COMMIT DROP AS SELECT {names} FROM {table} WITH NO DATA;
             ALTER TABLE _flumen_rows ADD COLUMN _flumen_order bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000)"
        ))?;
        self.copy(&format!("_flumen_rows ({names})"), load, fitted)?;
        let key = self.key(&load.columns, fitted);
        let others = fitted.iter().filter(|column| !key.contains(&column.name.as_str()));
        let action = match list(others.map(|column| format!("{0} = excluded.{0}", quoted(&column.name)))) {
            updates if updates.is_empty() => "NOTHING".to_owned(),
            updates => format!("UPDATE SET {updates}"),
        };
        let key = list(key.into_iter().map(quoted));
        self.session.execute(&format!(
            "INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE
             SELECT DISTINCT ON ({key}) {names} FROM _flumen_rows ORDER BY {key}, _flumen_order DESC
             ON CONFLICT ({key}) DO {action}"
        ))
    }

    fn copy(&self, into: &str, load: &Load, fitted: &[Existing]) -> Result<()> {
        let columns = load.columns.iter().zip(fitted);
        let readings: Vec<_> =
            columns.map(|(column, fit)| (Reading::of(&fit.kind, column.given), fit)).collect();
        let mut sink =
            pin!(self.session.wait(self.session.client.copy_in(&format!("COPY {into} FROM STDIN")))?);
        let mut text = Vec::new();
        load.each_row(|cells| {
            for (value, (reading, column)) in cells.iter().zip(&readings) {
                reading
                    .write(value, &mut text)
                    .ok_or_else(|| misfit(&column.name, &column.kind, value, MEND))?;
                text.push(b'\t');
            }
            text.pop();
            text.push(b'\n');
            if text.len() >= CHUNK {
                self.session.wait(
                    sink.send(Bytes::from(std::mem::replace(&mut text, Vec::with_capacity(2 * CHUNK)))),
                )?;
            }
            Ok(())
        })?;
        self.session.wait(sink.send(text.into()))?;
        self.session.wait(sink.finish()).map(drop)
    }
}

impl table::Loader for Loader {
    fn check_names(&self, names: &[String]) -> Result<()> {
        match names.iter().find(|name| name.is_empty() || name.len() > MAX_NAME || name.contains('\0')) {
            Some(name) => Err(Error::new(format_args!(
                "PostgreSQL's names have 1 to {MAX_NAME} bytes and no NUL; rename column {name:?} in `fields`"
            ))),
            None => Ok(()),
        }
    }

    fn progress(&mut self) -> Result<u64> {
        if !self.exists(&self.progress)? || !self.exists(&self.table)? {
            return Ok(0);
        }
        count(
            &self
                .query(&format!("SELECT segments FROM {} WHERE run = $1", self.progress), &[&self.to.run])?,
        )
    }

    fn load(&mut self, load: &Load) -> Result<()> {
        // Servers and firewalls end a connection that has been idle, as this one may have been for hours.
        if self.session.wait(self.session.client.check_connection()).is_err() {
            self.session = Session::connect(&self.url)?;
        }
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL TimeZone = 'UTC';";
        if self.to.replace {
            self.session.execute(begin)?;
            self.insert(load, &self.fit(&load.columns)?)?;
            return self.session.execute("COMMIT");
        }
        self.session.execute(&format!("{begin} SELECT pg_advisory_xact_lock({LOCK})"))?;
        if !self.exists(&self.progress)? {
            let create =
                format!("CREATE TABLE {} (run text PRIMARY KEY, segments bigint NOT NULL)", self.progress);
            self.session
                .execute(&create)
                .map_err(|error| error.during(format_args!("cannot run `{create}`")))?;
        }
        let fitted = self.fit(&load.columns)?;
        self.session.execute(&format!("COMMIT; {begin}"))?;
        if self.claim(load)? {
            self.insert(load, &fitted)?;
        }
        self.session.execute("COMMIT")
    }

    fn forget(&mut self) -> Result<()> {
        self.query(&format!("DELETE FROM {} WHERE run = $1", self.progress), &[&self.to.run]).map(drop)
    }
}

/// The count of segments in the first row, if there is one.
fn count(rows: &[Row]) -> Result<u64> {
    Ok(rows.first().map_or(Ok(0), |row| row.try_get::<_, i64>(0))?.unsigned_abs())
}
