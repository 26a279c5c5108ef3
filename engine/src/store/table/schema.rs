//! The columns of a table: their names in SQL, their types, and when a type changes.

use crate::store::seen::Seen;
use crate::store::{ColumnType, Error, Result, types};

/// A column of the rows.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) struct Column<'a> {
    pub(in crate::store) name: &'a str,
    pub(in crate::store) seen: Seen,
    pub(in crate::store) given: Option<ColumnType>,
}

/// Who chose the type of a table's column. It is kept as a comment on the column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Origin {
    User,
    Unknown,
    Inferred,
    Given,
}

/// A database's names for types.
pub(in crate::store) trait Types {
    /// For a type in `types`.
    fn given(given: ColumnType) -> String;
    /// For a new column that holds what was `seen`.
    fn inferred(seen: &Seen) -> &'static str;
    /// For a column of type `present` that must also hold what was `seen`.
    fn widened<'a>(present: &'a str, seen: &Seen) -> &'a str;
}

impl Origin {
    pub(in crate::store) const MARKED: [Self; 3] = [Self::Unknown, Self::Inferred, Self::Given];

    pub(in crate::store) fn comment(self) -> &'static str {
        match self {
            Self::User => "",
            Self::Unknown => "flumen: only nulls so far",
            Self::Inferred => "flumen: type inferred",
            Self::Given => "flumen: type from the job",
        }
    }
}

impl Column<'_> {
    /// The type of a new column for these values.
    pub(in crate::store) fn fresh<T: Types>(&self) -> (String, Origin) {
        match self.given {
            Some(given) => (T::given(given), Origin::Given),
            None if self.seen == Seen::default() => (T::inferred(&self.seen).to_owned(), Origin::Unknown),
            None => (T::inferred(&self.seen).to_owned(), Origin::Inferred),
        }
    }

    /// The type that an existing column must change to, if any. One that flumen did not make never changes.
    pub(in crate::store) fn changed<T: Types>(
        &self,
        present: &str,
        origin: Origin,
        emptied: bool,
    ) -> Result<Option<(String, Origin)>> {
        let wanted = match (origin, self.given) {
            (Origin::User, _) | (Origin::Given, None) => return Ok(None),
            (Origin::Inferred, None) if self.seen == Seen::default() => return Ok(None),
            (Origin::Inferred, None) => (T::widened(present, &self.seen).to_owned(), origin),
            (Origin::Inferred | Origin::Given, Some(given)) if !emptied && T::given(given) != present => {
                return Err(Error::new(format_args!(
                    "`types` makes column `{}` {given}, but it already holds values of another type; \
                     alter the column to {}, or use `write = \"replace\"`",
                    self.name,
                    T::given(given),
                )));
            }
            _ => self.fresh::<T>(),
        };
        Ok((wanted != (present.to_owned(), origin)).then_some(wanted))
    }
}

/// An identifier, quoted.
pub(in crate::store) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The items with commas between them.
pub(in crate::store) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// The error for a target that is no table.
pub(in crate::store) fn not_a_table() -> Error {
    Error::new("it is a view or another object that holds no rows of its own; name a table in `table`")
}

/// The error for a value that a table's column cannot hold. `may_round` is for a column of floats.
pub(in crate::store) fn misfit(column: &str, kind: &str, value: &[u8], may_round: bool) -> Error {
    let rounding = if may_round { ", or allow rounding with \"float\" in `types`" } else { "" };
    types::misfit(column, kind, value, &format!("alter the column to a type that can{rounding}"))
}
