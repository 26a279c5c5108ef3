//! Names for operations and variables.

use std::collections::HashMap;

/// Hands out each name once.
#[derive(Default)]
pub(super) struct Unique(HashMap<String, usize>);

impl Unique {
    /// `wanted`, or that with `separator` and a number.
    pub fn claim(&mut self, wanted: &str, separator: &str) -> String {
        let mut name = wanted.to_owned();
        while self.0.contains_key(&name) {
            let count = self.0.entry(wanted.to_owned()).and_modify(|count| *count += 1).or_default();
            name = format!("{wanted}{separator}{count}");
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

/// `name` in letters, digits and `_`, starting with a letter.
pub(super) fn identifier(name: &str) -> String {
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let joined = words.join("_");
    if joined.starts_with(|c: char| c.is_ascii_alphabetic()) { joined } else { format!("value{joined}") }
}

/// `name` in lower case, without punctuation, for comparing.
pub(super) fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}
