//! Building rows from references.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use flumen_codecs::json::Projection;
use flumen_codecs::json::span::{self, Kind};
use flumen_codecs::{Block, BlockBuilder, Event};

use super::join::{Winner, join, object_row, write_member};
use super::operands::{Operands, Values};
use super::scope::{close, headers_value, string};
use super::{Error, Reference, References, Scope};

/// The name that spreads objects.
const SPREAD: &str = "*";

/// A step's `fields`: the columns of a row, and where each comes from.
#[derive(Clone, Debug)]
pub struct Fields {
    columns: Vec<Column>,
    spread: Option<Spread>,
    operands: Operands,
    /// Does all the work, if every column is a plain path.
    projection: Option<Projection>,
}

#[derive(Clone, Debug)]
struct Column {
    name: String,
    /// `"name":`
    label: Vec<u8>,
    /// One, or several that make an array.
    operands: Range<usize>,
}

#[derive(Clone, Debug)]
struct Spread {
    /// How many columns come before it.
    after: usize,
    operands: Range<usize>,
}

impl Fields {
    /// Columns in this order, each name once. The name `*` spreads its objects, of which a later one wins.
    /// Any other name with several references is an array of their values.
    pub fn new(fields: Vec<(String, Vec<Reference>)>) -> Self {
        let plain = fields.iter().map(|(name, references)| match &references[..] {
            [one] if name != SPREAD && one.path().is_some() => {
                Some((name.clone(), one.keys_in_record()?.to_vec()))
            }
            _ => None,
        });
        let projection = plain.collect::<Option<Vec<_>>>().map(|plain| Projection::new(&plain));
        let (mut columns, mut spread, mut all) = (Vec::new(), None, Vec::new());
        for (name, references) in fields {
            let operands = all.len()..all.len() + references.len();
            all.extend(references);
            if name == SPREAD {
                spread = Some(Spread { after: columns.len(), operands });
            } else {
                columns.push(Column { label: [&string(&name)[..], b":"].concat(), name, operands });
            }
        }
        Self { columns, spread, operands: Operands::new(all), projection }
    }

    /// Replaces each record with its fields. `events` are those of the block's last records.
    pub fn project(&self, block: &Block, scope: &Scope, events: &[Event]) -> Result<Block, Error> {
        if let Some(projection) = &self.projection {
            return Ok(projection.apply(block));
        }
        let share = if self.spread.is_some() { 1 } else { 4 };
        let mut rows = BlockBuilder::with_capacity(block.bytes().len() / share + 32 * block.rows());
        let mut result = Ok(());
        self.operands.each(block, scope, events, |_, values| {
            if result.is_ok() {
                result = self.write(values, rows.buffer());
                rows.end_row();
            }
        });
        result.map(|()| rows.finish())
    }

    /// Appends the fields in `scope` as one object.
    pub fn build(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<(), Error> {
        self.operands.one(scope, |values| self.write(values, out))
    }

    /// Appends the row in `scope` joined with the fields. A field takes the place of a column of its name.
    pub fn enrich(&self, scope: &Scope, out: &mut Vec<u8>) -> Result<(), Error> {
        let row = object_row(scope.row.unwrap_or(b"{}"))?;
        self.operands.one(scope, |values| {
            if self.spread.is_none() {
                return self.write_around(row, 0, values, out);
            }
            let mut fields = Vec::new();
            self.write(values, &mut fields)?;
            join(row, &fields, Winner::Second, out);
            Ok(())
        })
    }

    /// Every reference that the fields read.
    pub fn references(&self) -> References<'_> {
        self.operands.references()
    }

    fn write(&self, values: &Values, out: &mut Vec<u8>) -> Result<(), Error> {
        let Some(spread) = &self.spread else {
            return self.write_around(b"", self.columns.len(), values, out);
        };
        let mut object = Cow::Borrowed(&b""[..]);
        for index in spread.operands.clone() {
            let Some(value) = values.get(index).map_err(|error| error.at("fields"))? else { continue };
            match span::kind(&value) {
                Kind::Null => {}
                Kind::Object if object.is_empty() => object = value,
                Kind::Object => {
                    let mut joined = Vec::with_capacity(object.len() + value.len());
                    join(&object, &value, Winner::Second, &mut joined);
                    object = joined.into();
                }
                other => {
                    let (reference, noun) = (values.reference(index), other.noun());
                    let why =
                        format!("`*` spreads objects, but `{reference}` is {noun}; give it a column's name");
                    return Err(Error::new(why).at("fields"));
                }
            }
        }
        self.write_around(&object, spread.after, values, out)
    }

    /// Writes `before` columns, the members of `object` (which may be empty text), and the other columns.
    /// A name that is both a column and a member comes once, where it comes first, with the column's value.
    fn write_around(
        &self,
        object: &[u8],
        before: usize,
        values: &Values,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        out.push(b'{');
        self.columns[..before].iter().try_for_each(|column| column.write(values, out))?;
        // Stays unallocated unless a column replaces a member.
        let mut placed = Vec::new();
        for (key, value) in span::members(object) {
            match self.columns.iter().position(|column| span::is_named(key, &column.name)) {
                None => write_member(out, key, value),
                Some(at) if at < before || placed.contains(&at) => {}
                Some(at) => {
                    placed.push(at);
                    self.columns[at].write(values, out)?;
                }
            }
        }
        for at in (before..self.columns.len()).filter(|at| !placed.contains(at)) {
            self.columns[at].write(values, out)?;
        }
        close(out, b'}');
        Ok(())
    }
}

impl Column {
    #[inline]
    fn write(&self, values: &Values, out: &mut Vec<u8>) -> Result<(), Error> {
        let is_list = self.operands.len() != 1;
        out.extend_from_slice(&self.label);
        if is_list {
            out.push(b'[');
        }
        for index in self.operands.clone() {
            values.write(index, out).map_err(|error| error.at(&format!("fields.{}", self.name)))?;
            out.push(b',');
        }
        if is_list {
            close(out, b']');
            out.push(b',');
        }
        Ok(())
    }
}

/// The value of a `capture` step's variable: the response in `scope`, and the step's fields over that.
pub fn capture(scope: &Scope, fields: Option<&Fields>) -> Result<Bytes, Error> {
    let mut response = vec![b'{'];
    if let Some(http) = scope.http {
        let status = http.status.map_or("null".into(), |status| status.to_string());
        write_member(&mut response, br#""status""#, status.as_bytes());
        write_member(&mut response, br#""body""#, http.body.unwrap_or(b"null"));
        write_member(&mut response, br#""headers""#, &headers_value(http.headers));
        write_member(&mut response, br#""elapsed_ms""#, http.elapsed_ms.to_string().as_bytes());
    }
    close(&mut response, b'}');
    let Some(fields) = fields else { return Ok(response.into()) };
    let (mut own, mut variable) = (Vec::new(), Vec::new());
    fields.build(scope, &mut own)?;
    join(&response, &own, Winner::Second, &mut variable);
    Ok(variable.into())
}
