//! Runs the target that `FLUMEN_FUZZ` names: under libFuzzer if cargo-fuzz built it, else once on each file given.
//!
//! All targets share this binary, so that the engine is linked once.

#![cfg_attr(fuzzing, no_main)]

use std::env;
use std::sync::LazyLock;

use flumen_fuzz::{Target, targets};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = env::var("FLUMEN_FUZZ").unwrap_or_default();
    let names: Vec<_> = targets().map(|(name, _)| name).collect();
    let found = targets().find(|(name, _)| *name == wanted);
    found.unwrap_or_else(|| panic!("set FLUMEN_FUZZ to one of: {}", names.join(", "))).1
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    env::args_os().skip(1).try_for_each(|path| std::fs::read(path).map(|data| TARGET(&data)))
}
