//! The test binary.
mod auth;
mod event_stream;
mod job_file;
mod json_suite;
mod jsonpath;
mod link;
mod oauth2;
mod outputs;
mod parquet_input;
mod pool;
mod proxy;
mod redirects;
mod retries;
mod support;
mod tables;
mod tls;
mod xpath;
