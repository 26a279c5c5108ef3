//! References, templates and conditions: the one language of a job file.
//!
//! A [`Reference`] names a value in a [`Scope`]. A [`Template`] puts such values into text, escaped for the
//! place where they land; a [`Condition`] tests them; [`Fields`] build rows from them. Values are JSON bytes
//! throughout, so a number never loses a digit.

mod compare;
mod condition;
mod cursor;
mod escape;
mod fields;
mod join;
mod json_template;
mod like;
mod operands;
mod placeholder;
mod reference;
mod scope;
mod sql;
mod template;
#[cfg(test)]
mod tests;
pub mod time;

use flumen_codecs::json::PathError;

pub use compare::compare;
pub use condition::Condition;
pub(crate) use cursor::parse_keys;
pub use escape::Escape;
pub(crate) use escape::{scheme_len, text_of};
pub use fields::{Fields, capture};
pub use join::merge;
pub use json_template::JsonTemplate;
pub use reference::{Reference, Root};
pub use scope::{Env, Event, Globals, Http, Page, Scope, Subject, body_value};
pub use sql::Sql;
pub(crate) use template::each_item;
pub use template::{Outcome, Template};

/// The references that an expression reads.
pub type References<'a> = Box<dyn Iterator<Item = &'a Reference> + 'a>;

/// Why an expression could not be parsed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    /// The byte of the text at which it goes wrong.
    pub offset: usize,
    /// What is wrong there.
    pub message: String,
}

impl From<PathError> for SyntaxError {
    fn from(PathError { offset, message }: PathError) -> Self {
        Self { offset, message }
    }
}

/// Why an expression or a request could not be rendered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", setting.as_ref().map(|setting| format!("`{setting}`: ")).unwrap_or_default())]
pub struct Error {
    /// The step's setting that is at fault, such as `url` or `headers.X-Id`, where it is known.
    pub setting: Option<String>,
    /// Why, and what to do.
    pub message: String,
}

impl Error {
    /// An error that names no setting yet.
    pub fn new(message: impl ToString) -> Self {
        Self { setting: None, message: message.to_string() }
    }

    /// Names the setting at fault, unless one is named already.
    #[must_use]
    pub fn at(mut self, setting: &str) -> Self {
        self.setting.get_or_insert_with(|| setting.into());
        self
    }
}
