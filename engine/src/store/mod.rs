//! Inputs, outputs and the state file.
//!
//! A [`Store`] writes blocks to all the outputs of a run, and saves checkpoints that cover them together. However
//! a run stops, opening the store again with its [`StateFile`] brings every output to the last checkpoint.

mod columns;
mod disk;
mod error;
mod file;
pub mod input;
mod journal;
mod lane;
mod number;
mod output;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "postgres")]
mod postgres;
mod relay;
mod seen;
mod settings;
mod sink;
mod spool;
#[cfg(feature = "sqlite")]
mod sqlite;
mod state;
mod surrogates;
mod table;
#[cfg(all(test, feature = "parquet", feature = "sqlite"))]
mod tests;
mod types;
mod writer;

pub use error::{Error, Result};
pub use file::regular_file;
pub use output::Report;
pub use settings::{Compression, Database, Format, Formulas, OutputSettings, Target, WriteMode};
pub use state::StateFile;
pub use types::ColumnType;
pub use writer::Store;
