//! Writing jobs: detection, importers and curl.

pub mod curl;
pub mod detect;
pub mod draft;
pub mod import;
pub mod trial;
