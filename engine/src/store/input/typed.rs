//! `types` on an input. A row with a value that does not fit is invalid, and the others go on.

use flumen_codecs::json::{self, span};
use flumen_codecs::{Block, BlockBuilder, Limits};

use super::{Error, InputSettings, Item, Result};
use crate::secret;
use crate::store::ColumnType;
use crate::store::types::cast_row;

pub(super) struct Types {
    columns: Vec<(String, ColumnType)>,
    tested: Vec<String>,
    /// Whether every value is the text of a cell.
    are_cells: bool,
}

impl Types {
    pub(super) fn new(settings: &InputSettings) -> Self {
        Self { columns: settings.types.clone(), tested: settings.tested.clone(), are_cells: false }
    }

    /// Whether no column is converted.
    pub(super) fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Matches the names with the columns that the input has, in any letter case if that is unambiguous.
    pub(super) fn bind(&mut self, present: &[String], are_cells: bool) -> Result<()> {
        self.are_cells = are_cells;
        let typed = self.columns.iter_mut().map(|(name, _)| ("types", name));
        let names = typed.chain(self.tested.iter_mut().map(|name| ("where", name)));
        for (setting, name) in names.filter(|(_, name)| !present.contains(name)) {
            let mut alike =
                present.iter().filter(|column| column.to_lowercase() == name.trim().to_lowercase());
            let (Some(only), None) = (alike.next(), alike.next()) else {
                let present = present.join(", ");
                return Err(Error::new(format_args!(
                    "`{setting}` names `{name}`, but the columns are: {present}"
                )));
            };
            name.clone_from(only);
        }
        Ok(())
    }

    /// Appends the rows of `block`, converted. `place` says where the row with an index is.
    pub(super) fn apply(&self, block: Block, place: impl Fn(usize) -> String, out: &mut Vec<Item>) {
        if self.columns.is_empty() {
            return out.push(Item::Rows(block));
        }
        let mut rows = BlockBuilder::with_capacity(block.bytes().len());
        for (index, row) in block.iter().enumerate() {
            let len = rows.len();
            match cast_row(&self.columns, row, rows.buffer(), |kind, value, out| self.cast(kind, value, out))
            {
                Ok(()) => rows.end_row(),
                Err(((name, kind), value)) => {
                    rows.buffer().truncate(len);
                    out.extend((len > 0).then(|| Item::Rows(rows.finish())));
                    let message = format!(
                        "{}: column `{name}` holds {}, but its type is {kind}; write {}, or change `types`",
                        place(index),
                        secret::excerpt(value, 60),
                        spelling(*kind),
                    );
                    out.push(Item::Invalid { message, text: String::from_utf8_lossy(row).into_owned() });
                }
            }
        }
        out.extend((!rows.is_empty()).then(|| Item::Rows(rows.finish())));
    }

    fn cast(&self, kind: ColumnType, value: &[u8], out: &mut Vec<u8>) -> bool {
        match kind {
            ColumnType::Json if self.are_cells => match span::unescape(value).trim_ascii() {
                b"" => out.extend(b"null"),
                text => {
                    return json::validate(text, &Limits::default())
                        .map(|json| span::write_row(out, json))
                        .is_ok();
                }
            },
            ColumnType::Integer
                if value.starts_with(b"\"") && is_doubtful(span::unescape(value).trim_ascii()) =>
            {
                return false;
            }
            _ => return kind.cast(value, out),
        }
        true
    }
}

/// Whether text could stand for another integer than it spells: `1.000` is a thousand in much of the world, and
/// `1.23E+11` is what a spreadsheet leaves of a long id.
fn is_doubtful(text: &[u8]) -> bool {
    matches!(text, [.., b'.', _, _, _]) || text.iter().any(|byte| b"eE".contains(byte))
}

fn spelling(kind: ColumnType) -> &'static str {
    match kind {
        ColumnType::Integer => "a whole number of 64 bits in plain digits",
        ColumnType::Float | ColumnType::Decimal(_) => {
            "a number that fits it, like 1234.5, with no other separator"
        }
        ColumnType::Boolean => "true or false",
        ColumnType::Timestamp => "a time like 2026-01-31T12:00:00Z, to the microsecond at most",
        ColumnType::Date => "a date like 2026-01-31",
        ColumnType::Text | ColumnType::Json => "valid JSON",
    }
}
