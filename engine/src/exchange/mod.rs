//! One row's requests: the loop that attempts, frames, judges, retries, polls and resumes.

pub mod request;
