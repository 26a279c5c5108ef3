//! What the side-by-side benchmark and the micro-benchmarks share.

pub mod shape;
