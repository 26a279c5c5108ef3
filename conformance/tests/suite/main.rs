//! The test binary.
mod support;
