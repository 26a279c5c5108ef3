//! The side-by-side harness.

fn main() {}
