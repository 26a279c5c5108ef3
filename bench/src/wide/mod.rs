//! `--wide`: every feature beside a peer, ranked, and the goals that no peer measures.

mod controls;
mod delays;
mod features;
mod files;
mod findings;
mod servers;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use self::findings::{Findings, Ranking};
use self::servers::{Postgres, Proxy};
use crate::data::Recipe;
use crate::is_chosen;
use crate::race::Track;

/// Records in the small data.
const SMALL: u32 = 1000;
/// A small run takes a few ticks of the clock, so a sample is the mean of this many.
const SMALL_REPEATS: u8 = 40;

/// All that `--wide` takes.
pub fn names() -> Vec<&'static str> {
    let features = features::all().into_iter().map(|feature| feature.name);
    features.chain(controls::all().into_iter().map(|control| control.name)).chain([delays::NAME]).collect()
}

/// What to measure, and on what.
pub struct Survey<'a> {
    /// Some of [`names`], or none for all.
    pub features: &'a [String],
    /// The data of the controls. The large data is a fifth of it.
    pub recipe: &'a Recipe,
    /// Where data is kept.
    pub cache: &'a Path,
    /// The binary to time.
    pub flumen: &'a Path,
    /// The program that runs a job through the library.
    pub library: &'a Path,
    /// How many timed runs each program gets.
    pub runs: u32,
}

impl Survey<'_> {
    /// Measures, and prints the tables. What has no result is added to `failed`.
    pub fn run(&self, machine: String, failed: &mut Vec<String>) -> Result<Findings> {
        let mut findings = Findings { machine, rankings: self.rank(failed)?, ..Findings::default() };
        let mut controls = controls::all();
        controls.retain(|control| is_chosen(self.features, control.name));
        if !controls.is_empty() {
            let track = self.track(self.recipe)?;
            findings.controls = controls.iter().filter_map(|control| control.race(&track, failed)).collect();
        }
        if is_chosen(self.features, delays::NAME) {
            let track = self.track(&self.sized(SMALL))?;
            findings.delays = delays::measure(self.flumen, &track.data.dir).context(delays::NAME)?;
        }
        print!("{findings}");
        Ok(findings)
    }

    fn rank(&self, failed: &mut Vec<String>) -> Result<Vec<Ranking>> {
        let mut features = features::all();
        features.retain(|feature| is_chosen(self.features, feature.name));
        if features.is_empty() {
            return Ok(Vec::new());
        }
        fs::create_dir_all(self.cache)?;
        let (proxy, postgres) = (Proxy::start(self.cache)?, Postgres::start()?);
        let mut rankings = Vec::new();
        for (size, records, repeats) in
            [("Large", self.recipe.records / 5, 1), ("Small", SMALL, SMALL_REPEATS)]
        {
            let recipe = self.sized(records);
            let track = Track {
                repeats,
                variables: vec![proxy.variable(), postgres.variable(), ("LIBRARY", self.library.into())],
                ..self.track(&recipe)?
            };
            files::make(&recipe, &track.data.dir)?;
            let data = format!("{size}: {}", track.data.description);
            eprintln!("{data}");
            let races = features.iter().filter_map(|feature| feature.race(&track, failed)).collect();
            rankings.push(Ranking { data, races });
        }
        Ok(rankings)
    }

    fn sized(&self, records: u32) -> Recipe {
        let mut recipe = self.recipe.clone();
        recipe.records = records;
        recipe
    }

    fn track(&self, recipe: &Recipe) -> Result<Track> {
        Track::new(recipe.make(self.cache)?, self.flumen, self.runs)
    }
}
