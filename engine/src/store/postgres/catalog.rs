//! What the server's catalog says about a table and the types of its columns.

use std::collections::HashMap;

use tokio_postgres::Row;
use tokio_postgres::types::{Kind, Type};

use super::session::Session;
use super::value::{Postgres, Reading};
use crate::store::seen::Seen;
use crate::store::table::{self, Origin, Types};
use crate::store::{Error, Result};

/// How deep domains, arrays, ranges and composite types may stand in each other.
const MAX_NESTING: usize = 64;

/// A type's OID, and its modifier, such as a precision.
type TypeId = (u32, i32);

/// A column of a table.
pub(super) struct Existing {
    pub(super) name: String,
    pub(super) kind: String,
    pub(super) origin: Origin,
    pub(super) has_default: bool,
    type_id: TypeId,
}

/// Whether there is a table of this quoted name. Anything else of that name is an error.
pub(super) fn exists(session: &Session, table: &str) -> Result<bool> {
    let sql = "SELECT relkind IN ('r', 'p', 'f') FROM pg_class WHERE oid = to_regclass($1)";
    match session.query(sql, &[table])?.first().map(|row| row.try_get(0)).transpose()? {
        Some(false) => Err(table::not_a_table()),
        is_table => Ok(is_table.is_some()),
    }
}

pub(super) fn columns(session: &Session, table: &str) -> Result<Vec<Existing>> {
    let sql = "SELECT attname::text, format_type(atttypid, atttypmod),
                 coalesce(col_description(attrelid, attnum), ''), atttypid, atttypmod, atthasdef OR attidentity <> ''
               FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
    let read = |row: &Row| {
        let (kind, comment): (String, &str) = (row.try_get(1)?, row.try_get(2)?);
        let origin = match Origin::MARKED.into_iter().find(|origin| origin.comment() == comment) {
            // The comment outlives a change of type, and this one was not flumen's.
            Some(Origin::Unknown) if kind != Postgres::inferred(&Seen::default()) => Origin::User,
            marked => marked.unwrap_or(Origin::User),
        };
        Ok(Existing {
            name: row.try_get(0)?,
            kind,
            origin,
            has_default: row.try_get(5)?,
            type_id: (row.try_get(3)?, row.try_get(4)?),
        })
    };
    session.query(sql, &[table])?.iter().map(read).collect()
}

/// Whether a unique index is on exactly these columns.
pub(super) fn has_key(session: &Session, table: &str, key: &[&str]) -> Result<bool> {
    let sql = "SELECT array(SELECT attname::text FROM pg_attribute
                            WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))
               FROM pg_index WHERE indrelid = to_regclass($1)
                 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL";
    let is_key = |names: Vec<&str>| names.len() == key.len() && names.iter().all(|name| key.contains(name));
    Ok(session.query(sql, &[table])?.iter().any(|row| row.try_get(0).is_ok_and(is_key)))
}

/// Finds out how columns take text, asking once for each type that is not a plain built-in one.
pub(super) struct Readings<'a> {
    session: &'a Session,
    known: HashMap<TypeId, Reading>,
}

impl<'a> Readings<'a> {
    pub(super) fn new(session: &'a Session) -> Self {
        Self { session, known: HashMap::new() }
    }

    pub(super) fn of(&mut self, column: &Existing) -> Result<Reading> {
        if Type::from_oid(column.type_id.0)
            .is_some_and(|kind| *kind.kind() == Kind::Simple && kind != Type::MONEY)
        {
            return Ok(Reading::of(&column.kind));
        }
        self.of_type(column.type_id, 0)
            .map_err(|error| error.during(format_args!("column `{}`", column.name)))
    }

    fn of_type(&mut self, id @ (oid, modifier): TypeId, depth: usize) -> Result<Reading> {
        if let Some(known) = self.known.get(&id) {
            return Ok(known.clone());
        }
        if depth > MAX_NESTING {
            return Err(Error::new(format_args!(
                "its type has more than {MAX_NESTING} levels; alter the column to a simpler one"
            )));
        }
        // `rngmultitypid` is read by name, since servers before version 14 lack it.
        let sql = format!(
            "SELECT 'domain', typbasetype, typtypmod, 0 FROM pg_type WHERE oid = {oid} AND typtype = 'd'
             UNION ALL SELECT 'array', typelem, {modifier}, 0 FROM pg_type
               WHERE oid = {oid} AND typinput = 'array_in'::regproc
             UNION ALL SELECT 'range', rngsubtype, -1, 0 FROM pg_range r
               WHERE rngtypid = {oid} OR to_jsonb(r) ->> 'rngmultitypid' = '{oid}'
             UNION ALL SELECT 'record', atttypid, atttypmod, attnum FROM pg_type t, pg_attribute
               WHERE t.oid = {oid} AND attrelid = typrelid AND attnum > 0 AND NOT attisdropped
             ORDER BY 4"
        );
        let rows = self.session.query(&sql, &[])?;
        let inner = rows.iter().map(|row| self.of_type((row.try_get(1)?, row.try_get(2)?), depth + 1));
        let inner = inner.collect::<Result<Vec<_>>>()?;
        let reading = match (rows.first().map(|row| row.try_get::<_, &str>(0)).transpose()?, &inner[..]) {
            (Some("domain"), [base]) => base.clone(),
            (Some("array"), [element]) => Reading::Array(element.clone().into()),
            (Some("range"), [bound]) => Reading::Parts(bound.clone().into()),
            (Some(_), _) => Reading::Record(inner),
            (None, _) => match self
                .session
                .text(&format!("SELECT format_type({oid}::oid, {modifier})"), &[])?
            {
                kind if kind == "money" => Reading::money(&self.session.text("SELECT 0::money::text", &[])?),
                kind => Reading::of(&kind),
            },
        };
        self.known.insert(id, reading.clone());
        Ok(reading)
    }
}
