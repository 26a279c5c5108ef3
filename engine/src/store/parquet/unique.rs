//! Dropping the members that a later one of the same name overrides.

use flumen_codecs::json::span::{self, Kind};

use super::schema::{Fields, Node, Shape, lines};
use crate::store::columns::VALUE_KEY;

/// The rows of NDJSON, which fit `fields`, with one member of each name wherever members are columns.
pub(super) fn rows(rows: &[u8], fields: &Fields) -> Vec<u8> {
    let mut out = Vec::with_capacity(rows.len());
    for row in lines(rows) {
        match (span::kind(row), fields.columns.find(VALUE_KEY)) {
            (Kind::Object, _) | (_, None) => write_object(&mut out, row, fields),
            (_, Some(place)) => write_value(&mut out, row, &fields.nodes[place]),
        }
        out.push(b'\n');
    }
    out
}

fn write_object(out: &mut Vec<u8>, object: &[u8], fields: &Fields) {
    let mut members: Vec<_> =
        span::members(object).map(|(key, value)| (fields.columns.find(key), key, value)).collect();
    members.reverse();
    members.sort_by_key(|&(place, ..)| place);
    members.dedup_by_key(|&mut (place, ..)| place);
    out.push(b'{');
    for (index, (place, key, value)) in members.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend(key.iter().chain(b":"));
        match place {
            Some(place) => write_value(out, value, &fields.nodes[place]),
            None => out.extend_from_slice(value),
        }
    }
    out.push(b'}');
}

fn write_value(out: &mut Vec<u8>, value: &[u8], node: &Node) {
    match (&node.shape, span::kind(value)) {
        (Shape::Struct(fields), Kind::Object) => write_object(out, value, fields),
        (Shape::List(item), Kind::Array) => {
            out.push(b'[');
            for (index, element) in span::elements(value).enumerate() {
                out.extend((index > 0).then_some(b','));
                write_value(out, element, item);
            }
            out.push(b']');
        }
        _ => out.extend_from_slice(value),
    }
}
