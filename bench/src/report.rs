//! The results, as JSON and as Markdown.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Everything that one invocation measured.
#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The processor.
    pub machine: String,
    /// The shape and size of the data.
    pub data: String,
    /// One for each workload that ran to its end.
    pub races: Vec<Race>,
}

/// The results of one workload.
#[derive(Serialize, Deserialize)]
pub struct Race {
    /// Its name.
    pub workload: String,
    /// What flumen had to reach.
    pub goal: Goal,
    /// flumen, the baseline, and then floors and tools.
    pub entrants: Vec<Entrant>,
}

/// flumen must beat the baseline by `ratio`, within `peak_mib`, and take no longer by the clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Goal {
    /// Which time the ratio is of.
    pub metric: Metric,
    /// The baseline's time over flumen's.
    pub ratio: f64,
    /// The most memory that flumen may hold.
    pub peak_mib: f64,
}

/// A kind of time.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// User and system time.
    Cpu,
    /// Time by the clock.
    Wall,
}

/// Why a program is in the table.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The subject.
    Flumen,
    /// The subject, as a crate in another program.
    Library,
    /// What the goal is measured against.
    Baseline,
    /// Moves the same bytes, and does nothing with them.
    Floor,
    /// What users have today.
    Tool,
}

/// One program's runs.
#[derive(Serialize, Deserialize)]
pub struct Entrant {
    /// Its name.
    pub name: String,
    /// Why it ran.
    pub role: Role,
    /// Each timed run.
    pub samples: Vec<Sample>,
}

/// What one run cost.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    /// User and system time.
    pub cpu_seconds: f64,
    /// Time by the clock.
    pub wall_seconds: f64,
    /// Peak resident memory.
    pub peak_mib: f64,
}

/// The middle one of these times, or the mean of the middle two.
pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    let middle = [times.len().saturating_sub(1) / 2, times.len() / 2];
    middle.iter().map(|&index| times.get(index).unwrap_or(&f64::NAN) / 2.0).sum()
}

impl Entrant {
    /// The median time of its runs.
    pub fn seconds(&self, metric: Metric) -> f64 {
        let time =
            |sample: &Sample| if metric == Metric::Cpu { sample.cpu_seconds } else { sample.wall_seconds };
        median(self.samples.iter().map(time).collect())
    }

    /// The highest peak of any run.
    pub fn peak_mib(&self) -> f64 {
        self.samples.iter().map(|sample| sample.peak_mib).fold(0.0, f64::max)
    }
}

impl Race {
    /// The first program in this role.
    pub fn entrant(&self, role: Role) -> Option<&Entrant> {
        self.entrants.iter().find(|entrant| entrant.role == role)
    }

    /// flumen and its baseline.
    pub fn pair(&self) -> Option<[&Entrant; 2]> {
        Some([self.entrant(Role::Flumen)?, self.entrant(Role::Baseline)?])
    }

    /// How many times as long as `flumen` the other took, in the time that the goal is about.
    pub fn ratio(&self, flumen: &Entrant, other: &Entrant) -> f64 {
        other.seconds(self.goal.metric) / flumen.seconds(self.goal.metric)
    }

    fn verdict(&self, flumen: &Entrant, baseline: &Entrant) -> String {
        let shortfalls = [
            ("ratio", self.ratio(flumen, baseline) < self.goal.ratio),
            ("wall time", flumen.seconds(Metric::Wall) > baseline.seconds(Metric::Wall)),
            ("memory", flumen.peak_mib() > self.goal.peak_mib),
        ];
        let missed: Vec<&str> =
            shortfalls.iter().filter(|(_, missed)| *missed).map(|(what, _)| *what).collect();
        if missed.is_empty() { "met".into() } else { format!("**missed**: {}", missed.join(", ")) }
    }
}

impl Display for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some([flumen, baseline]) = self.pair() else { return Ok(()) };
        let wall = if self.goal.metric == Metric::Wall { " wall" } else { "" };
        for entrant in &self.entrants {
            let ratio = format!("{:.2}×{wall}", self.ratio(flumen, entrant));
            let goal = format!("{}×{wall}, {}", self.goal.ratio, self.verdict(flumen, baseline));
            let (workload, role, ratio, goal) = match entrant.role {
                Role::Flumen => (self.workload.as_str(), "", String::new(), String::new()),
                Role::Baseline => ("", " (baseline)", format!("**{ratio}**"), goal),
                Role::Floor => ("", " (floor)", ratio, String::new()),
                Role::Library | Role::Tool => ("", "", ratio, String::new()),
            };
            let (name, memory) = (&entrant.name, entrant.peak_mib());
            let [cpu, wall] = [Metric::Cpu, Metric::Wall].map(|metric| entrant.seconds(metric));
            writeln!(
                f,
                "| {workload} | {name}{role} | {cpu:.3} | {wall:.3} | {memory:.0} | {ratio} | {goal} |"
            )?;
        }
        Ok(())
    }
}

impl Report {
    /// What stands above the rows of the races.
    pub fn heading(&self) -> String {
        format!(
            "{}; {}. Times are medians, on one core. A ratio is that program's CPU time over flumen's.\n\n\
             | workload | program | CPU s | wall s | peak MiB | ratio | goal |\n|---|---|--:|--:|--:|--:|---|",
            self.machine, self.data
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entrant(role: Role, cpu: &[f64], wall_seconds: f64, peak_mib: f64) -> Entrant {
        let samples = cpu.iter().map(|&cpu_seconds| Sample { cpu_seconds, wall_seconds, peak_mib }).collect();
        Entrant { name: "x".into(), role, samples }
    }

    #[test]
    fn a_goal_takes_the_median_ratio_the_wall_time_and_the_memory() {
        for (cpu, wall, memory, expected) in [
            (&[9.0, 1.0, 0.5][..], 1.0, 64.0, "| **3.00×** | 3×, met |"),
            (&[1.0, 2.0], 1.0, 64.0, "| **2.00×** | 3×, **missed**: ratio |"),
            (&[1.0], 4.0, 65.0, "| **3.00×** | 3×, **missed**: wall time, memory |"),
        ] {
            let goal = Goal { metric: Metric::Cpu, ratio: 3.0, peak_mib: 64.0 };
            let entrants =
                vec![entrant(Role::Flumen, cpu, wall, memory), entrant(Role::Baseline, &[3.0], 3.0, 9.0)];
            let rows = Race { workload: "export".into(), goal, entrants }.to_string();
            assert!(rows.trim_end().ends_with(expected), "{rows}");
        }
    }
}
