//! The wide results, as JSON and as Markdown.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::report::{Entrant, Metric, Race, Role};
use crate::wide::delays::Delay;

/// Everything that `--wide` measured.
#[derive(Default, Serialize)]
pub struct Findings {
    /// The processor.
    pub machine: String,
    /// The features, at each size.
    pub rankings: Vec<Ranking>,
    /// flumen against itself.
    pub controls: Vec<Race>,
    /// Start-up and latency.
    pub delays: Vec<Delay>,
}

/// The features at one size.
#[derive(Serialize)]
pub struct Ranking {
    /// The size.
    pub data: String,
    /// One for each feature that ran to its end.
    pub races: Vec<Race>,
}

impl Display for Ranking {
    /// Worst first, by the lower of the binary's and the library's ratio.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |race: &Race| {
            let ([binary, peer], library) = (race.pair()?, race.entrant(Role::Library)?);
            let ratios = [binary, library].map(|ours| race.ratio(ours, peer));
            let [of_binary, of_library] =
                ratios.map(|ratio| flag(format!("{ratio:.2}×"), ratio < race.goal.ratio));
            let [ours, theirs] = [binary, peer].map(|entrant| entrant.seconds(Metric::Cpu) * 1e3);
            let wall = peer.seconds(Metric::Wall) / binary.seconds(Metric::Wall);
            let memory = flag(format!("{:.0}", binary.peak_mib()), binary.peak_mib() > race.goal.peak_mib);
            let text = format!(
                "| {} | {} | {theirs:.1} | {ours:.1} | {of_binary} | {of_library} | {wall:.2}× | {memory} |",
                race.workload, peer.name
            );
            Some((ratios[0].min(ratios[1]), text))
        };
        let mut rows: Vec<_> = self.races.iter().filter_map(row).collect();
        rows.sort_by(|a, b| a.0.total_cmp(&b.0));
        writeln!(f, "\n{}. A ratio is the peer's median CPU time over flumen's.\n", self.data)?;
        writeln!(f, "| feature | peer | peer ms | binary ms | binary | library | binary, wall | peak MiB |")?;
        writeln!(f, "|---|---|--:|--:|--:|--:|--:|--:|")?;
        rows.iter().try_for_each(|(_, text)| writeln!(f, "{text}"))
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}. Bold misses its goal.", self.machine)?;
        self.rankings.iter().try_for_each(|ranking| write!(f, "{ranking}"))?;
        if !self.controls.is_empty() {
            writeln!(f, "\n| job | against | wall s | against it | share | goal | share of CPU |")?;
            writeln!(f, "|---|---|--:|--:|--:|--:|--:|")?;
        }
        for (race, pair) in self.controls.iter().filter_map(|race| Some((race, race.pair()?))) {
            let seconds = |metric| pair.map(|entrant: &Entrant| entrant.seconds(metric));
            let ([ours, theirs], cpu) = (seconds(Metric::Wall), seconds(Metric::Cpu));
            let (name, against, limit) = (&race.workload, &pair[1].name, race.goal.ratio.recip());
            let (share, cpu) =
                (flag(format!("{:.2}", ours / theirs), ours / theirs > limit), cpu[0] / cpu[1]);
            writeln!(
                f,
                "| {name} | {against} | {ours:.3} | {theirs:.3} | {share} | {limit:.2} | {cpu:.2} |"
            )?;
        }
        if !self.delays.is_empty() {
            writeln!(f, "\n| delay | ms | goal |\n|---|--:|--:|")?;
        }
        self.delays.iter().try_for_each(|Delay { name, milliseconds, goal_milliseconds }| {
            let figure = flag(format!("{milliseconds:.1}"), milliseconds > goal_milliseconds);
            writeln!(f, "| {name} | {figure} | {goal_milliseconds} |")
        })
    }
}

fn flag(figure: String, misses: bool) -> String {
    if misses { format!("**{figure}**") } else { figure }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Sample;
    use crate::workloads::EXPORT;

    #[test]
    fn the_worse_of_binary_and_library_ranks_a_feature() {
        let race = |name: &str, binary, library| {
            let entrants = [(Role::Flumen, binary), (Role::Baseline, 6.0), (Role::Library, library)];
            let entrants = entrants.map(|(role, cpu_seconds)| {
                let samples = vec![Sample { cpu_seconds, wall_seconds: 1.0, peak_mib: 9.0 }];
                Entrant { name: "x".into(), role, samples }
            });
            Race { workload: name.into(), goal: EXPORT.goal, entrants: entrants.into() }
        };
        let races = vec![race("good", 1.0, 1.0), race("poor", 3.0, 2.0), race("worst", 1.0, 12.0)];
        let table = Ranking { data: "some".into(), races }.to_string();
        assert_eq!(
            table.lines().skip(5).collect::<Vec<_>>(),
            [
                "| worst | x | 6000.0 | 1000.0 | 6.00× | **0.50×** | 1.00× | 9 |",
                "| poor | x | 6000.0 | 3000.0 | **2.00×** | 3.00× | 1.00× | 9 |",
                "| good | x | 6000.0 | 1000.0 | 6.00× | 6.00× | 1.00× | 9 |",
            ]
        );
    }
}
