//! Reading a SQLite table or query as JSON objects.

use std::io::Write;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use flumen_codecs::json::span;
use rusqlite::OpenFlags;
use rusqlite::types::ValueRef;

use super::value::Affinity;
use crate::store::input::{Collector, Select};
use crate::store::table::quoted;
use crate::store::{Error, Result};

pub(in crate::store) fn read(path: &Path, select: &Select, out: &mut Collector) -> Result<()> {
    // Not read-only, so that it can roll back what a killed writer left.
    let connection = super::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch("PRAGMA query_only = ON")?;
    let (sql, values) = match select {
        Select::Table(table) => (format!("SELECT * FROM {}", quoted(table)), &[][..]),
        Select::Query(query) => (query.text('?'), &query.values[..]),
    };
    let mut statement = connection.prepare(&sql)?;
    let columns = out.columns(statement.column_names().map(str::to_owned).collect())?;
    let values = values.iter().map(|value| Affinity::None.convert(value, None));
    let mut rows = statement.query(rusqlite::params_from_iter(values))?;
    let label = |place| {
        [if place == 0 { &b""[..] } else { b"," }, columns.key(place).unwrap_or_default(), b":"].concat()
    };
    let labels: Vec<_> = (0..columns.names().len()).map(label).collect();
    while let Some(row) = rows.next()? {
        out.row(|out| {
            out.push(b'{');
            for (place, (label, name)) in labels.iter().zip(columns.names()).enumerate() {
                out.extend_from_slice(label);
                write_value(out, row.get_ref(place)?)
                    .map_err(|error| error.during(format_args!("column `{name}`")))?;
            }
            out.push(b'}');
            Ok(())
        })?;
    }
    Ok(())
}

fn write_value(out: &mut Vec<u8>, value: ValueRef) -> Result<()> {
    match value {
        ValueRef::Null => out.extend(b"null"),
        ValueRef::Integer(whole) => out.extend(itoa::Buffer::new().format(whole).as_bytes()),
        // In this range the quicker formatter gives the same spelling, which has no exponent.
        ValueRef::Real(double) if (1e-4..1e16).contains(&double.abs()) => {
            out.extend(zmij::Buffer::new().format_finite(double).as_bytes())
        }
        ValueRef::Real(double) if double.is_finite() => write!(out, "{double:?}")?,
        // This is how SQLite's own JSON spells infinity.
        ValueRef::Real(infinite) => out.extend(if infinite < 0.0 { &b"-9e999"[..] } else { b"9e999" }),
        ValueRef::Text(text) => {
            let text = simdutf8::basic::from_utf8(text)
                .map_err(|_| Error::new("its text is not UTF-8; cast it to BLOB in `query`"))?;
            span::write_string(out, text);
        }
        ValueRef::Blob(bytes) => span::write_string(out, &BASE64_STANDARD.encode(bytes)),
    }
    Ok(())
}
