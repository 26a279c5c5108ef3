//! Bytes in, records out: the parsers of flumen. Nothing here touches a socket, a file or a clock.
//!
//! A [`Framer`] takes a body in chunks cut anywhere, and yields [`Block`]s of validated JSON records whose
//! digits, key order and escapes are those that arrived.

mod block;
mod csv;
mod error;
mod frame;
mod header;
mod lines;
mod ndjson;
mod simd;
mod sse;
#[cfg(test)]
mod testing;
mod text;
#[cfg(test)]
mod transcript;
mod whole;

pub mod challenge;
pub mod charset;
pub mod compression;
pub mod html;
pub mod json;
pub mod link;
#[doc(hidden)]
pub mod short;
pub mod xml;

pub use block::{Block, BlockBuilder, Rows};
pub use csv::{Csv, CsvOptions};
pub use error::{Error, ErrorKind};
pub use frame::{Ending, Event, Frame, Framer, Limits, Place, Records};
pub use lines::Lines;
pub use ndjson::Ndjson;
pub use sse::{Sse, SseData};
pub use whole::{Whole, WholeKind};
