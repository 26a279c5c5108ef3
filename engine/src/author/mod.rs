//! Writing jobs: detection, importers and curl.

pub mod draft;
#[cfg(feature = "cli")]
pub mod import;
