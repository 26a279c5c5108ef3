//! The test binary.
mod jsonpath;
mod link;
mod support;
mod xpath;
