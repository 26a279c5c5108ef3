//! Half a surrogate pair, such as `"\ud800"`: JSON can carry it, and text cannot.

use flumen_codecs::Block;
use flumen_codecs::json::span::{self, Kind};

use super::columns::VALUE_KEY;
use super::{ColumnType, Database, Error, Format, OutputSettings, Result, Target};
use crate::secret;

/// Refuses a block with one in a name or a value that the output would store as text.
pub(super) fn check(settings: &OutputSettings, block: &Block) -> Result<()> {
    // Whether the output stores nested values, and the columns that `types` makes JSON, as they are spelt.
    let (keeps_nested, keeps_typed) = match (&settings.target, settings.format) {
        (Target::Table { database: Database::Postgres(_), .. }, _) => (false, false),
        (Target::Table { .. }, _) | (_, Format::Csv | Format::Tsv) => (true, true),
        (_, Format::Parquet) => (false, true),
        (_, Format::Ndjson | Format::Json) => return Ok(()),
    };
    if !span::has_half_pair(block.bytes()) {
        return Ok(());
    }
    for row in block {
        let bare = (span::kind(row) != Kind::Object).then_some((VALUE_KEY, row));
        for (key, value) in span::members(row).chain(bare) {
            let is_kept = || {
                keeps_nested && matches!(span::kind(value), Kind::Object | Kind::Array)
                    || keeps_typed && settings.type_of(&span::text(key)) == Some(ColumnType::Json)
            };
            let mend = if span::has_half_pair(key) {
                "rename it in `fields`, or write NDJSON"
            } else if !span::has_half_pair(value) || is_kept() {
                continue;
            } else if keeps_typed {
                "make it \"json\" in `types`, which keeps it"
            } else {
                "leave it out of `fields`, or write NDJSON"
            };
            return Err(Error::new(format_args!(
                "column `{}` has half a surrogate pair, which is no character, in {}; {mend}",
                secret::excerpt(&key[1..key.len() - 1], 60),
                secret::excerpt(if span::has_half_pair(key) { key } else { value }, 60),
            )));
        }
    }
    Ok(())
}
