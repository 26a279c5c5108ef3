//! JSON on the original bytes: validation, splitting, projection and JSONPath.

mod path;
pub mod span;

pub use path::{Path, PathError};

/// One step of a path that names at most one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// The member of an object with this name, unescaped.
    Name(String),
    /// The element of an array at this index, counted from zero.
    Index(usize),
}
