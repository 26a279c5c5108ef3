//! Runs one workload: checks that the programs agree, then times them in turn.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

use anyhow::{Context, Result, ensure};

use crate::data::Data;
use crate::nginx::Nginx;
use crate::process;
use crate::report::{Entrant, Race, Role, Sample};
use crate::workloads::{Agreement, Output, Rival, Workload};

/// The folder of this package.
pub const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// What every workload runs on.
pub struct Track {
    /// The files.
    pub data: Data,
    /// Their server.
    pub nginx: Nginx,
    /// The binary to time.
    pub flumen: PathBuf,
    /// How many timed runs each program gets.
    pub runs: u32,
    /// Whether the tools run too.
    pub tools: bool,
}

impl Track {
    /// Fails if a program does, or if one's output differs from flumen's.
    pub fn race(&self, workload: &Workload) -> Result<Race> {
        let scratch = self.scratch(workload);
        let flumen = flumen(workload.output);
        let rivals = workload.rivals.iter().filter(|rival| self.tools || rival.role != Role::Tool);
        let programs: Vec<&Rival> = iter::once(&flumen).chain(rivals).collect();
        let extension = if let Output::File(extension) = workload.output { extension } else { "ndjson" };
        let [ours, theirs] = ["ours", "theirs"].map(|name| scratch.join(name).with_extension(extension));
        fs::create_dir_all(&scratch)?;

        // These runs also warm the page cache.
        let mut entrants = Vec::new();
        for program in &programs {
            let is_flumen = program.role == Role::Flumen;
            let keep = program.agreement != Agreement::None;
            let sample = self.run(workload, program, if is_flumen { &ours } else { &theirs }, keep)?;
            if !is_flumen {
                compare(workload.output, program.agreement, &ours, &theirs).with_context(|| {
                    format!("flumen and {} disagree; both outputs are in {}", program.name, scratch.display())
                })?;
            }
            let samples = program.once.then_some(sample).into_iter().collect();
            entrants.push(Entrant { name: program.name.into(), role: program.role, samples });
        }

        for _ in 0..self.runs {
            for (program, entrant) in programs.iter().zip(&mut entrants).filter(|(program, _)| !program.once)
            {
                // Old outputs go first, or the kernel would write them back during the run.
                fs::remove_dir_all(&scratch)?;
                fs::create_dir(&scratch)?;
                entrant.samples.push(self.run(workload, program, &ours, false)?);
            }
        }
        fs::remove_dir_all(&scratch)?;
        Ok(Race { workload: workload.name.into(), goal: workload.goal, entrants })
    }

    /// With `keep`, the rows end up in `out` wherever the program puts them.
    fn run(&self, workload: &Workload, program: &Rival, out: &Path, keep: bool) -> Result<Sample> {
        let audits = keep && workload.output == Output::Sent;
        let prefix = if audits { "/audit" } else { workload.prefix };
        let stdout =
            if keep && workload.output == Output::Stdout { File::create(out)?.into() } else { Stdio::null() };
        let variables = [
            ("BASE", (self.nginx.origin(workload.transport) + prefix).into()),
            ("DIR", self.data.dir.clone().into()),
            ("OUT", out.into()),
            ("ROWS", self.data.rows.to_string().into()),
            ("PAGES", self.data.pages.to_string().into()),
            ("BENCH", env::current_exe()?.into()),
            ("PYTHON", python().into()),
            ("PEERS", format!("{PACKAGE}/peers").into()),
            ("FLUMEN", self.flumen.clone().into()),
            ("JOB", format!("{PACKAGE}/jobs/{}.toml", workload.job).into()),
        ];
        let backend = env::var_os("FLUMEN_SIMD").map(|backend| ("FLUMEN_SIMD", backend));
        let variables: Vec<_> = variables.into_iter().chain(backend).collect();
        let sample = process::measure(program.command, &variables, stdout, &self.scratch(workload));
        if audits {
            self.nginx.take_received(out)?;
        }
        sample.with_context(|| format!("{} failed", program.name))
    }

    fn scratch(&self, workload: &Workload) -> PathBuf {
        self.data.dir.join("scratch").join(workload.name)
    }
}

/// `--restart` keeps a run that was interrupted from shortening the next.
fn flumen(output: Output) -> Rival {
    let command = match output {
        Output::File(_) => {
            r#""$FLUMEN" run "$JOB" -q --restart --var "base=$BASE" --var "dir=$DIR" --output "$OUT""#
        }
        _ => r#""$FLUMEN" run "$JOB" -q --restart --var "base=$BASE" --var "dir=$DIR""#,
    };
    Rival { name: "flumen", role: Role::Flumen, command, agreement: Agreement::Bytes, once: false }
}

fn python() -> PathBuf {
    let tools = env::var_os("FLUMEN_TOOLS").unwrap_or(".tools".into());
    Path::new(PACKAGE).join("..").join(tools).join("venv/bin/python")
}

fn compare(output: Output, agreement: Agreement, ours: &Path, theirs: &Path) -> Result<()> {
    match agreement {
        Agreement::None => Ok(()),
        Agreement::Values => process::run(
            Command::new(python()).arg(format!("{PACKAGE}/peers/same_rows.py")).args([theirs, ours]),
        ),
        Agreement::Bytes => {
            let [mut ours, mut theirs] = [hash_lines(ours)?, hash_lines(theirs)?];
            if output == Output::Sent {
                ours.sort_unstable();
                theirs.sort_unstable();
            }
            ensure!(!theirs.is_empty(), "there is no output");
            ensure!(ours.len() == theirs.len(), "{} lines against {}", ours.len(), theirs.len());
            let same = ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
            ensure!(same == ours.len(), "line {} differs", same + 1);
            Ok(())
        }
    }
}

fn hash_lines(path: &Path) -> io::Result<Vec<u64>> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    BufReader::new(File::open(path)?).split(b'\n').map(|line| Ok(hasher.hash_one(line?))).collect()
}
