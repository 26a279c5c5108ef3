//! The test binary.
mod event_stream;
mod json_suite;
mod jsonpath;
mod link;
mod parquet_input;
mod support;
mod xpath;
