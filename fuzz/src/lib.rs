//! The fuzz targets: plain functions that take any bytes, and panic if a parser gets them wrong.
//!
//! `ci/fuzz` runs them under libFuzzer. The test of this crate replays the inputs in `seeds/`.

mod codecs;
#[cfg(feature = "engine")]
mod engine;
mod input;

/// The body of a target.
pub type Target = fn(&[u8]);

/// Every target, with its name.
pub fn targets() -> impl Iterator<Item = (&'static str, Target)> {
    let targets = codecs::TARGETS.iter();
    #[cfg(feature = "engine")]
    let targets = targets.chain(engine::TARGETS);
    targets.copied()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn every_target_passes_its_seeds() {
        for (name, target) in super::targets() {
            let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
            for seed in fs::read_dir(seeds).unwrap_or_else(|error| panic!("no seeds for {name}: {error}")) {
                let path = seed.unwrap().path();
                println!("{}", path.display());
                target(&fs::read(path).unwrap());
            }
        }
    }
}
