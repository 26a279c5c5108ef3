//! Writing jobs: detection, importers and curl.
