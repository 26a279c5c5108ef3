//! Reading a PostgreSQL table or query as JSON objects. The server spells them, with every digit.

use std::error::Error;
use std::pin::{Pin, pin};
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use flumen_codecs::json::span;
use futures_util::{FutureExt, TryStreamExt};
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Row, RowStream};

use super::qualified;
use super::session::Session;
use super::value::Reading;
use crate::secret::Secret;
use crate::store::Result;
use crate::store::input::{Collector, Select};

/// How long rows are left to gather once all that had arrived are read. The server sends 8 KiB at a time, and to wake
/// for each of those costs more than its rows do.
const GATHER: Duration = Duration::from_micros(400);

pub(in crate::store) fn read(url: &Secret, select: &Select, out: &mut Collector) -> Result<()> {
    let session = Session::connect(url)?;
    // A scan that always starts at the beginning, alone, gives the same order to a run that resumes.
    session.execute(
        "BEGIN READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL extra_float_digits = 3;
         SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0",
    )?;
    let (sql, values) = match select {
        Select::Table(table) => (whole(&session, &qualified(table).0)?, &[][..]),
        Select::Query(query) => (query.text('$'), &query.values[..]),
    };
    let described = session.wait(session.client.prepare(&sql))?;
    out.columns(described.columns().iter().map(|column| column.name().to_owned()).collect())?;
    let is_compact = described.columns().iter().all(|column| is_spelt_compactly(column.type_()));
    let sql = sql.trim_end_matches(|letter: char| letter == ';' || letter.is_whitespace());
    let sql = format!("SELECT row_to_json(_flumen_row)::text FROM ({sql}\n) _flumen_row");
    let mut rows =
        pin!(session.wait(session.client.query_raw(&sql, values.iter().map(|value| Parameter(value))))?);
    session.wait(async {
        while let Some(row) = next_row(rows.as_mut()).await? {
            let Json(json) = row.try_get(0)?;
            let taken = out.row(|out| {
                if is_compact {
                    out.extend_from_slice(json)
                } else {
                    span::write_compact(out, json)
                }
                Ok(())
            });
            if taken.is_err() {
                return Ok(taken);
            }
        }
        Ok(Ok(()))
    })?
}

async fn next_row(mut rows: Pin<&mut RowStream>) -> Result<Option<Row>, tokio_postgres::Error> {
    if let Some(row) = rows.try_next().now_or_never() {
        return row;
    }
    // The connection's task may have more to read.
    tokio::task::yield_now().await;
    if let Some(row) = rows.try_next().now_or_never() {
        return row;
    }
    thread::sleep(GATHER);
    rows.try_next().await
}

/// Whether `row_to_json` puts no whitespace in a value of this type. One that is not built in may hold JSON, or have a
/// cast to it.
fn is_spelt_compactly(kind: &Type) -> bool {
    match kind.kind() {
        Kind::Array(element) => is_spelt_compactly(element),
        Kind::Simple => Type::from_oid(kind.oid()).is_some() && ![Type::JSON, Type::JSONB].contains(kind),
        _ => false,
    }
}

/// A row as the server spelt it, in valid UTF-8.
struct Json<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Json<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(simdutf8::basic::from_utf8(raw)?.as_bytes()))
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::TEXT
    }
}

/// The query for all of `table`, in the order of its primary key if it has one.
fn whole(session: &Session, table: &str) -> Result<String> {
    let order = "SELECT coalesce(' ORDER BY ' || string_agg(quote_ident(attname), ', '
                                                           ORDER BY array_position(conkey, attnum)), '')
                 FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
                 WHERE conrelid = to_regclass($1) AND contype = 'p'";
    let order = session.text(order, &[table])?;
    Ok(format!("SELECT * FROM {table}{order}"))
}

/// A JSON value, bound as text for the server to read as whatever type the query needs there.
#[derive(Debug)]
struct Parameter<'a>(&'a [u8]);

impl ToSql for Parameter<'_> {
    fn to_sql(&self, wanted: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match (span::kind(self.0), wanted.kind()) {
            (span::Kind::Null, _) => return Ok(IsNull::Yes),
            (span::Kind::Array, Kind::Array(_)) => {
                let mut literal = Vec::new();
                Reading::Exact.write_array(self.0, &mut literal);
                out.extend_from_slice(&literal);
            }
            _ => out.extend_from_slice(&span::unescape(self.0)),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
