//! Bytes in, records out: the parsers of flumen. Nothing here touches a socket, a file or a clock.
//!
//! A [`Framer`] takes a body in chunks cut anywhere, and yields [`Block`]s of validated JSON records whose
//! digits, key order and escapes are those that arrived.

mod block;
mod error;
mod frame;
mod ndjson;
mod simd;
mod sse;
mod text;

pub mod json;

pub use block::{Block, BlockBuilder, Rows};
pub use error::{Error, ErrorKind};
pub use frame::{Ending, Event, Frame, Framer, Limits, Place, Records};
pub use ndjson::Ndjson;
pub use sse::{Sse, SseData};
