//! Joining the members of two objects.

use std::collections::HashMap;

use flumen_codecs::json::span::{self, Kind};

use super::Error;
use super::scope::close;

/// Beyond this many members, joining objects looks names up by hash.
const FEW_MEMBERS: usize = 16;

/// Appends `row` with those members of `object` that it lacks: what `enrich` does without `fields`.
pub fn merge(row: &[u8], object: &[u8], out: &mut Vec<u8>) -> Result<(), Error> {
    let row = object_row(row)?;
    match span::kind(object) {
        Kind::Object => join(row, object, Winner::First, out),
        Kind::Null => span::write_compact(out, row),
        other => {
            return Err(Error::new(format!(
                "the response is {}, which has no members to join the row; name a column for it with \
                 `fields = {{ result = \"$\" }}`",
                other.noun()
            )));
        }
    }
    Ok(())
}

/// `row`, if it can take more columns.
pub(super) fn object_row(row: &[u8]) -> Result<&[u8], Error> {
    match span::kind(row) {
        Kind::Object => Ok(row),
        other => Err(Error::new(format!(
            "the row is {}, and only an object can take more columns; make it one in the step before with \
             `fields = {{ value = \"$\" }}`, or use `mode = \"fetch\"` with `fields = {{ value = \"row\", .. }}`",
            other.noun()
        ))),
    }
}

/// Whose value a name in both objects gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Winner {
    First,
    Second,
}

/// Appends one object with the members of `first`, then those that only `second` has.
pub(super) fn join(first: &[u8], second: &[u8], winner: Winner, out: &mut Vec<u8>) {
    let others: Vec<_> =
        span::members(second).map(|(key, value)| (span::unescape(key), key, value)).collect();
    let index: Option<HashMap<&[u8], usize>> = (others.len() > FEW_MEMBERS)
        .then(|| others.iter().enumerate().map(|(at, (name, ..))| (&name[..], at)).collect());
    // Where a name is repeated, this is its last member.
    let find = |name: &[u8]| match &index {
        Some(index) => index.get(name).copied(),
        None => others.iter().rposition(|(other, ..)| **other == *name),
    };
    let mut shared = vec![false; others.len()];
    out.push(b'{');
    for (key, mut value) in span::members(first) {
        if let Some(at) = find(&span::unescape(key)) {
            shared[at] = true;
            value = if winner == Winner::Second { others[at].2 } else { value };
        }
        write_member(out, key, value);
    }
    for (at, (name, key, value)) in others.iter().enumerate() {
        if !shared[at] && find(name) == Some(at) {
            write_member(out, key, value);
        }
    }
    close(out, b'}');
}

#[inline]
pub(super) fn write_member(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    out.extend_from_slice(key);
    out.push(b':');
    span::write_compact(out, value);
    out.push(b',');
}
