//! The test binary.
mod jsonpath;
mod link;
mod parquet_input;
mod support;
mod xpath;
