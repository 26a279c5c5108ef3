//! Goals that set flumen against itself: the cost of checkpoints, and the gain from a second core.

use crate::race::{Track, flumen_command};
use crate::report::{Goal, Metric, Race};
use crate::wide::features::CONNECTION;
use crate::workloads::{Agreement, EXPORT, Output, Rival, Workload, baseline};

/// A job timed with and without something, by the clock.
pub struct Control {
    /// What `--wide` takes, and the table shows.
    pub name: &'static str,
    job: String,
    prefix: &'static str,
    output: Output<'static>,
    /// Stands before the command of the run that is judged.
    launcher: &'static str,
    /// What the other run is, and its command.
    against: (&'static str, String),
    /// The most that the judged run may take, as a share of the other's time.
    limit: f64,
}

/// Every control.
pub fn all() -> Vec<Control> {
    const FILE: &str = "input.path = '{{ var.dir }}/www/export.ndjson'";
    const BATCHES: &str =
        "mode = 'send', url = '/ingest', concurrency = 8, batch = { size = 500, compress = 'gzip' }";
    // A checkpoint comes each second, so the export is fetched six times.
    let exports = format!(
        "{CONNECTION}\ninput.range = {{ from = 0, to = 6 }}\nstep = [{{ url = '/export.ndjson', concurrency = 1 }}]"
    );
    // A job that writes a file always takes checkpoints, and one that prints its rows never does.
    let printed = format!(r#"{} >"$OUT" && sync --data "$OUT""#, flumen_command(&exports, Output::Stdout));
    vec![
        Control {
            name: "checkpoints",
            job: exports,
            prefix: "",
            output: Output::File("ndjson"),
            launcher: "",
            against: ("none, then a sync", printed),
            limit: 1.05,
        },
        Control { prefix: "/gzip", ..two_cores("two-cores-gzip", EXPORT.job.into(), Output::Stdout) },
        two_cores("two-cores-parquet", FILE.into(), Output::File("parquet")),
        two_cores(
            "two-cores-batches",
            format!("{CONNECTION}\n{FILE}\nstep = [{{ {BATCHES} }}]"),
            Output::Sent,
        ),
    ]
}

fn two_cores(name: &'static str, job: String, output: Output<'static>) -> Control {
    let against = ("one core", flumen_command(&job, output));
    Control { name, job, prefix: "", output, launcher: "taskset -c 0,1", against, limit: 0.65 }
}

impl Control {
    /// Races the two runs.
    pub fn race(&self, track: &Track, failed: &mut Vec<String>) -> Option<Race> {
        let Self { name, ref job, prefix, output, launcher, against: (other, ref command), limit } = *self;
        let agreement = if output == Output::File("parquet") { Agreement::Values } else { Agreement::Bytes };
        let rivals = &[Rival { name: other, agreement, ..baseline(command) }];
        let goal = Goal { metric: Metric::Wall, ratio: limit.recip(), ..EXPORT.goal };
        track.race(&Workload { name, job, prefix, output, launcher, goal, rivals, ..EXPORT }, failed)
    }
}
