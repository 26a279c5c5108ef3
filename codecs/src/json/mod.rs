//! JSON on the original bytes: validation, splitting, projection and JSONPath.

mod path;
mod pick;
pub(crate) mod scanner;
pub mod span;
mod splitter;
mod validate;

pub use path::{Path, PathError};
pub use pick::{Picker, Projection, each_member};
pub use splitter::Splitter;
pub use validate::{validate, validate_on};

pub use crate::simd::Backend;

/// One step of a path that names at most one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// The member of an object with this name, unescaped.
    Name(String),
    /// The element of an array at this index, counted from zero.
    Index(usize),
}
