//! Writing jobs: detection, importers and curl.

pub mod curl;
pub mod detect;
pub mod draft;
#[cfg(feature = "cli")]
pub mod import;
pub mod trial;
