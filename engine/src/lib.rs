//! A high-throughput HTTP ingestion engine.

#![forbid(unsafe_code)]

// Every module is public until the library's face is drawn.
pub mod client;
pub mod exchange;
pub mod expr;
pub mod job;
pub mod net;
pub mod paging;
pub mod run;
pub mod secret;
pub mod store;
pub mod terminal;

pub mod author;
#[cfg(feature = "cli")]
pub mod cli;

#[doc(hidden)]
pub mod fuzzing;
