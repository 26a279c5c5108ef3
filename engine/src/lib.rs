//! A high-throughput HTTP ingestion engine: bulk exports, paged APIs, enrichment and batched sends from a short job.
//!
//! A [`Job`] is [run](Job::run) to its outputs, or read as a [stream](Job::stream) of rows:
//!
//! ```no_run
//! use flumen::{Job, Options, Overrides};
//! use futures_util::TryStreamExt;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let job = r#"
//!     [[step]]
//!     url = "https://api.example.com/items"
//!     paginate = { type = "link" }
//! "#;
//! let mut blocks = Job::parse(job, ".", Overrides::default())?.stream(Options::default());
//! while let Some(block) = blocks.try_next().await? {
//!     println!("{} rows", block.rows());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The connection pool ([`net`]), the framers ([`codecs`]) and the paginator ([`paging`]) work on their own too.

#![forbid(unsafe_code)]
// Code that several features share is idle without them. The full build still reports what is truly unused.
#![cfg_attr(
    not(all(feature = "cli", feature = "parquet", feature = "postgres", feature = "sqlite")),
    allow(unused)
)]

pub mod net;
pub mod paging;

#[cfg(feature = "cli")]
mod author;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod client;
mod exchange;
mod expr;
#[doc(hidden)]
pub mod internals;
mod job;
mod run;
mod secret;
mod store;
mod terminal;

pub use flumen_codecs as codecs;

pub use crate::client::{Level, Observer};
pub use crate::expr::Env;
pub use crate::job::{Blocks, Diagnostics, Incomplete, Job, Overrides};
pub use crate::run::plan::{Restart, Shard};
pub use crate::run::{Control, Counts, Options, Outcome, Progress, StepProgress, StepSummary, Summary};
pub use crate::secret::Secret;

/// How many threads can run at once.
fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
