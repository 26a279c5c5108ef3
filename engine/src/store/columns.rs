//! Rows as cells, for the outputs that have columns.

use std::collections::HashMap;

use flumen_codecs::json::{self, span};
use flumen_codecs::{Block, short};
use serde::{Deserialize, Serialize};

use super::{Error, OutputSettings, Result};

/// The column of a row that is no object.
pub(super) const VALUE: &str = "value";
/// [`VALUE`] as a JSON key.
pub(super) const VALUE_KEY: &[u8] = b"\"value\"";

const MAX_COLUMNS: usize = 10_000;
const ABSENT: usize = usize::MAX;

/// Column names, in the order in which they were first seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub(super) struct Columns {
    names: Vec<String>,
    /// Each name as a JSON string, which is how rows nearly always spell it.
    keys: Vec<Vec<u8>>,
    places: HashMap<Vec<u8>, usize>,
}

/// The values of one row, by column. A missing one is `null`.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    members: &'a [(&'a [u8], &'a [u8])],
    slots: &'a [usize],
}

impl<'a> Cells<'a> {
    pub(super) fn len(self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn get(self, place: usize) -> &'a [u8] {
        self.slots.get(place).and_then(|&slot| self.members.get(slot)).map_or(b"null", |member| member.1)
    }

    pub(super) fn iter(self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).map(move |place| self.get(place))
    }
}

impl Columns {
    pub(super) fn new(names: &[String]) -> Self {
        let mut columns = Self::default();
        names.iter().for_each(|name| _ = columns.add(name));
        columns
    }

    pub(super) fn names(&self) -> &[String] {
        &self.names
    }

    /// The JSON key of the column at `place`.
    #[inline]
    pub(super) fn key(&self, place: usize) -> Option<&[u8]> {
        self.keys.get(place).map(Vec::as_slice)
    }

    /// The place of the column that the JSON string `key` names.
    pub(super) fn find(&self, key: &[u8]) -> Option<usize> {
        self.places.get(&*span::unescape(key)).copied()
    }

    /// The place of the column `name`, which is added if it is new.
    pub(super) fn add(&mut self, name: &str) -> usize {
        *self.places.entry(name.into()).or_insert_with(|| {
            let mut key = Vec::new();
            span::write_string(&mut key, name);
            self.keys.push(key);
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }

    /// The place of the column that `key` names, which is added if it is new.
    pub(super) fn place(&mut self, key: &[u8]) -> Result<usize> {
        match self.find(key) {
            Some(place) => Ok(place),
            None if self.names.len() < MAX_COLUMNS => Ok(self.add(&span::text(key))),
            None => Err(Error::new(format_args!(
                "the rows have more than {MAX_COLUMNS} columns; choose some with `fields`, or write NDJSON"
            ))),
        }
    }

    /// Visits the rows of `block`, first adding the columns that are new in each.
    pub(super) fn each_row(
        &mut self,
        block: &Block,
        mut visit: impl FnMut(Cells) -> Result<()>,
    ) -> Result<()> {
        let mut slots = Vec::new();
        let mut in_order = Vec::new();
        let mut row_of = |row: &[u8], members: &[(&[u8], &[u8])]| {
            let bare = [(VALUE_KEY, row)];
            let members = if row.starts_with(b"{") { members } else { &bare };
            if members.len() == self.keys.len()
                && members.iter().zip(&self.keys).all(|((key, _), known)| short::equal(key, known))
            {
                in_order.extend(in_order.len()..members.len());
                return visit(Cells { members, slots: &in_order });
            }
            slots.clear();
            slots.resize(self.names.len(), ABSENT);
            let mut place = 0;
            for (slot, (key, _)) in members.iter().enumerate() {
                if !self.key(place).is_some_and(|known| short::equal(key, known)) {
                    place = self.place(key)?;
                    slots.resize(self.names.len(), ABSENT);
                }
                slots[place] = slot;
                place += 1;
            }
            visit(Cells { members, slots: &slots })
        };
        let mut outcome = Ok(());
        json::each_member(block, |row, members| {
            if outcome.is_ok() {
                outcome = row_of(row, members);
            }
        });
        outcome
    }
}

impl From<Vec<String>> for Columns {
    fn from(names: Vec<String>) -> Self {
        Self::new(&names)
    }
}

impl From<Columns> for Vec<String> {
    fn from(columns: Columns) -> Self {
        columns.names
    }
}

/// The columns to give a Parquet file when no row has named any.
pub(super) fn placeholders(settings: &OutputSettings) -> Vec<String> {
    match settings.types.as_slice() {
        [] => vec![VALUE.to_owned()],
        types => types.iter().map(|(name, _)| name.clone()).collect(),
    }
}
