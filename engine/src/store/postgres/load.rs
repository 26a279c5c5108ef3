//! Loading rows into a PostgreSQL table with `COPY`.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::Row;

use super::catalog::{self, Existing, Readings};
use super::qualified;
use super::session::Session;
use super::value::{MAX_NAME, Postgres, Reading};
use crate::secret::Secret;
use crate::store::table::{self, Column, Destination, Load, Origin, PROGRESS, list, misfit, quoted};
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

    fn exists(&self, table: &str) -> Result<bool> {
        catalog::exists(&self.session, table)
    }

    /// Creates, empties and alters the table as the rows need. Returns the table's name for each of their columns.
    fn fit(&self, columns: &[Column]) -> Result<Vec<String>> {
        let table = &self.table;
        let is_new = !self.exists(table)?;
        let mut sql = match (is_new, self.to.replace) {
            (true, _) => format!("CREATE TABLE {table} ();"),
            (false, true) => format!("TRUNCATE {table};"),
            (false, false) => String::new(),
        };
        let (existing, mut fitted) = (catalog::columns(&self.session, table)?, Vec::new());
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
            let origin = match found {
                None => {
                    let (kind, origin) = column.fresh::<Postgres>();
                    sql += &format!("ALTER TABLE {table} ADD COLUMN {name} {kind};");
                    origin
                }
                Some(found) => {
                    let Some((kind, origin)) =
                        column.changed::<Postgres>(&found.kind, found.origin, self.to.replace)?
                    else {
                        fitted.push(found.name.clone());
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
                    origin
                }
            };
            sql += &format!("COMMENT ON COLUMN {table}.{name} IS '{}';", origin.comment());
            fitted.push(column.name.to_owned());
        }
        self.session.execute(&sql).map_err(|error| error.during("cannot make the table fit the rows"))?;
        let key = self.key(columns, &fitted);
        if !key.is_empty() && !catalog::has_key(&self.session, table, &key)? {
            let (constraint, key) =
                (if is_new { "PRIMARY KEY" } else { "UNIQUE" }, list(key.into_iter().map(quoted)));
            let added = self.session.execute(&format!("ALTER TABLE {table} ADD {constraint} ({key})"));
            added.map_err(|error| error.during("`key` needs a unique index"))?;
        }
        Ok(fitted)
    }

    /// The table's names for the key's columns.
    fn key<'a>(&self, columns: &[Column], fitted: &'a [String]) -> Vec<&'a str> {
        let place = |name: &String| columns.iter().position(|column| column.name == name);
        self.to.key.iter().filter_map(|name| Some(fitted.get(place(name)?)?.as_str())).collect()
    }

    /// Counts the segment as loaded, unless it already is. The row lock waits out a commit still on its way.
    fn claim(&self, load: &Load) -> Result<bool> {
        let (progress, run) = (&self.progress, [self.to.run.as_str()]);
        let lock = format!(
            "INSERT INTO {progress} AS p VALUES ($1, 0) ON CONFLICT (run) DO UPDATE SET segments = p.segments RETURNING segments"
        );
        let follows = load.follows(count(&self.session.query(&lock, &run)?)?)?;
        if follows {
            self.session.query(
                &format!("UPDATE {progress} SET segments = {} WHERE run = $1", load.segments.end),
                &run,
            )?;
        }
        Ok(follows)
    }

    fn insert(&self, load: &Load, fitted: &[String]) -> Result<()> {
        let (table, names) = (&self.table, list(fitted.iter().map(|name| quoted(name))));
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
        let readings = self.readings(load, fitted)?;
        if !self.to.merge {
            return self.copy(&format!("{table} ({names})"), load, &readings);
        }
        self.session.execute(&format!(
            "CREATE TEMP TABLE _flumen_rows ON COMMIT DROP AS SELECT {names} FROM {table} WITH NO DATA;
             ALTER TABLE _flumen_rows ADD COLUMN _flumen_order bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000)"
        ))?;
        self.copy(&format!("_flumen_rows ({names})"), load, &readings)?;
        let key = self.key(&load.columns, fitted);
        let others = fitted.iter().filter(|name| !key.contains(&name.as_str()));
        let action = match list(others.map(|name| format!("{0} = excluded.{0}", quoted(name)))) {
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

    /// The table's column for each of the rows', and how it takes text until the transaction ends.
    fn readings(&self, load: &Load, fitted: &[String]) -> Result<Vec<(Reading, Existing)>> {
        // Another run may widen a column at any time until the table is locked. Unlike `LOCK`, preparing a
        // statement locks a foreign table too.
        self.session
            .execute(&format!("PREPARE _flumen AS SELECT FROM {}; DEALLOCATE _flumen", self.table))?;
        let mut existing = catalog::columns(&self.session, &self.table)?;
        let mut readings = Readings::new(&self.session);
        let read = |(column, name): (&Column, &String)| {
            let found = existing.extract_if(.., |other| other.name == *name).next().ok_or_else(|| {
                Error::new(format_args!(
                    "the table has no column left for `{}`; rename it in `fields`, or run the job again",
                    column.name
                ))
            })?;
            Ok((readings.of(&found)?.given(column.given), found))
        };
        load.columns.iter().zip(fitted).map(read).collect()
    }

    fn copy(&self, into: &str, load: &Load, readings: &[(Reading, Existing)]) -> Result<()> {
        let mut sink =
            pin!(self.session.wait(self.session.client.copy_in(&format!("COPY {into} FROM STDIN")))?);
        let mut text = Vec::new();
        load.each_row(|cells| {
            for (value, (reading, column)) in cells.iter().zip(readings) {
                reading
                    .write(value, &mut text)
                    .ok_or_else(|| misfit(&column.name, &column.kind, value, reading.is_float()))?;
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

    fn plain_columns(&mut self) -> Result<Vec<String>> {
        let columns = catalog::columns(&self.session, &self.table)?.into_iter();
        Ok(columns.filter(|column| !column.has_default).map(|column| column.name).collect())
    }

    fn progress(&mut self) -> Result<u64> {
        if !self.exists(&self.progress)? || !self.exists(&self.table)? {
            return Ok(0);
        }
        count(
            &self
                .session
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
        if !self.exists(&self.table)? {
            // The count outlives a table that was dropped.
            load.follows(0)?;
            self.forget()?;
        }
        let fitted = self.fit(&load.columns)?;
        self.session.execute(&format!("COMMIT; {begin}"))?;
        if self.claim(load)? {
            self.insert(load, &fitted)?;
        }
        self.session.execute("COMMIT")
    }

    fn forget(&mut self) -> Result<()> {
        self.session
            .query(&format!("DELETE FROM {} WHERE run = $1", self.progress), &[&self.to.run])
            .map(drop)
    }
}

/// The count of segments in the first row, if there is one.
fn count(rows: &[Row]) -> Result<u64> {
    Ok(rows.first().map_or(Ok(0), |row| row.try_get::<_, i64>(0))?.unsigned_abs())
}
