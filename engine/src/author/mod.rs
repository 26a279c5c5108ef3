//! Writing jobs: detection, importers and curl.

pub mod draft;
