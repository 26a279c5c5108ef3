//! Replaces the secrets in imported text, and names the environment variables that stand for them.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::Text;
use super::names::{Unique, identifier};
use crate::secret::{MASK, find, is_secret};

/// The secrets of one request.
#[derive(Default)]
pub(super) struct Secrets {
    names: Unique,
    /// The variable for each name and value seen.
    known: HashMap<(String, Text), Text>,
    /// Every variable that was handed out, or that the source itself reads.
    pub variables: IndexSet<String>,
    /// References that fed a secret, and so hold one.
    pub feeds: HashSet<String>,
}

impl Secrets {
    /// A reference to the environment in place of `value`.
    ///
    /// Names start with `API_`, so that a definition cannot ask for a variable that is set for something else.
    pub fn hide(&mut self, name: &str, value: &Text) -> Text {
        if value.lone().is_some_and(|reference| reference.starts_with("env.")) {
            return value.clone();
        }
        self.feeds.extend(value.references().map(str::to_owned));
        let Self { names, known, variables, .. } = self;
        let upper = identifier(name).to_ascii_uppercase();
        let bare = upper.trim_start_matches("X_").trim_start_matches("API_");
        let name = format!("API_{}", if bare == "APIKEY" { "KEY" } else { bare });
        let variable = known.entry((name.clone(), value.clone())).or_insert_with(|| {
            let name = names.claim(&name, "_");
            variables.insert(name.clone());
            Text::reference(format!("env.{name}"))
        });
        variable.clone()
    }

    /// A reference for a secret that the source asks for and does not give.
    pub fn ask(&mut self, name: &str) -> Text {
        self.hide(name, &Text::default())
    }

    /// The value of a header, parameter or variable, without its secrets.
    pub fn guard(&mut self, name: &str, value: &Text) -> Text {
        if is_secret(name, value.outline()) { self.hide(name, value) } else { self.scrub(value) }
    }

    /// The secrets whose text, if it stands elsewhere too, is there by no chance: each with its reference, the
    /// longest first. Hiding a word such as `data` wherever it stands would break the job and give the word away.
    pub fn distinctive(&self) -> Vec<(&str, &str)> {
        let is_distinctive = |text: &str| {
            let is_mixed = text.contains(char::is_alphabetic) && text.contains(char::is_numeric);
            text.len() >= if is_mixed { 6 } else { 16 }
        };
        let known =
            self.known.iter().filter_map(|((_, value), variable)| value.literal().zip(variable.lone()));
        let mut found: Vec<_> = known.filter(|(text, _)| is_distinctive(text)).collect();
        found.sort_unstable_by_key(|&(text, reference)| (Reverse(text.len()), reference));
        found
    }

    /// Any text, without the secrets that are named or recognisable inside it.
    pub fn scrub(&mut self, text: &Text) -> Text {
        let (mut clean, mut start) = (Text::default(), 0);
        for (range, name) in find(text.outline()) {
            clean.append(&text.slice(start..range.start));
            start = range.end;
            clean.append(&self.hide(&name, &text.slice(range)));
        }
        clean.append(&text.slice(start..text.outline().len()));
        clean
    }
}

pub(super) fn holds_secret(text: &Text) -> bool {
    !find(text.outline()).is_empty()
}

/// Text to show, with a mask for each secret in it.
pub(super) fn masked(text: &str) -> String {
    let mut shown = text.to_owned();
    for (range, _) in find(text).into_iter().rev() {
        shown.replace_range(range, MASK);
    }
    shown
}
