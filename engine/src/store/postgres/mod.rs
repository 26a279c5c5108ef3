//! PostgreSQL tables and queries.

mod catalog;
mod interval;
mod load;
mod read;
mod session;
mod time;
mod value;

pub(super) use load::Loader;
pub(super) use read::read;

use super::table::quoted;

/// The quoted name of `table`, and the prefix that names its schema, if it starts with one.
fn qualified(table: &str) -> (String, String) {
    let is_plain = |name: &str| {
        !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
    };
    match table.split_once('.') {
        Some((schema, name)) if is_plain(schema) => {
            (format!("{}.{}", quoted(schema), quoted(name)), quoted(schema) + ".")
        }
        _ => (quoted(table), String::new()),
    }
}
