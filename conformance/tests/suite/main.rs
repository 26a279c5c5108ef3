//! The test binary.
mod auth;
mod event_stream;
mod json_suite;
mod jsonpath;
mod link;
mod oauth2;
mod parquet_input;
mod redirects;
mod retries;
mod support;
mod xpath;
