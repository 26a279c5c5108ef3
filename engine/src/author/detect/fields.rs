//! Columns for records.

use std::collections::HashSet;

use flumen_codecs::Block;
use flumen_codecs::json::span::{self, Kind};

use crate::author::draft::{Table, Value};
use crate::paging::member_path;

/// How many levels of objects are spread into columns.
const DEPTH: usize = 2;

/// An inner object with more members is kept as one column: it may be a map, with other keys in other records.
const WIDEST_OBJECT: usize = 30;

/// Records with more members get no suggestion.
const WIDEST_RECORD: usize = 500;

/// A column for every member that any of `records` has.
pub(super) fn suggest(records: &Block) -> Table {
    let mut fields = Fields::default();
    let records: Vec<_> = records.iter().collect();
    if let Some(members) = members_of(&records, WIDEST_RECORD) {
        // The record's own names are taken first, so that it is a spread one that gives way.
        fields.reserved = members.iter().map(|(name, _)| name.clone()).collect();
        fields.add(members, "$", "", DEPTH);
    }
    fields.table
}

#[derive(Default)]
struct Fields {
    table: Table,
    reserved: HashSet<String>,
}

/// Names, each with the values that it has in the objects.
type Members<'a> = Vec<(String, Vec<&'a [u8]>)>;

impl Fields {
    fn add(&mut self, members: Members<'_>, path: &str, prefix: &str, depth: usize) {
        for (name, values) in members {
            let (path, mut column) = (member_path(path, &name), format!("{prefix}{name}"));
            let is_word = |(name, _): &(String, _)| name.starts_with(|c: char| !c.is_ascii_digit());
            match members_of(&values, WIDEST_OBJECT).filter(|inner| depth > 0 && inner.iter().all(is_word)) {
                Some(inner) => self.add(inner, &path, &format!("{column}_"), depth - 1),
                None => {
                    // A column called `*` would spread its value.
                    while column == "*" || !prefix.is_empty() && !self.reserved.insert(column.clone()) {
                        column.push('_');
                    }
                    self.table.add(column, Value::literal(&path));
                }
            }
        }
    }
}

/// The members of `values`, if all but the nulls are objects, and they have from one to `most` names.
fn members_of<'a>(values: &[&'a [u8]], most: usize) -> Option<Members<'a>> {
    let mut members = Members::new();
    for &object in values.iter().filter(|value| span::kind(value) != Kind::Null) {
        (span::kind(object) == Kind::Object).then_some(())?;
        for (key, value) in span::members(object) {
            let name = span::text(key);
            match members.iter().position(|(known, _)| *known == name) {
                Some(at) => members[at].1.push(value),
                None if members.len() == most => return None,
                None => members.push((name.into_owned(), vec![value])),
            }
        }
    }
    Some(members).filter(|members| !members.is_empty())
}
