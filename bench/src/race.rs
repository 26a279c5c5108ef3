//! Runs one workload: checks that the programs agree, then times them in turn.

use std::ffi::OsString;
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
use crate::workloads::{Agreement, Output, Rival, Workload, baseline};

/// The folder of this package.
pub const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// A name and a value in a program's environment.
pub type Variable = (&'static str, OsString);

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
    /// How often a timed run repeats its program, for those too quick for the clock.
    pub repeats: u8,
    /// More for the programs' environment, such as the URLs of other servers.
    pub variables: Vec<Variable>,
}

impl Track {
    /// Serves the data, for plain runs with no tools.
    pub fn new(data: Data, flumen: &Path, runs: u32) -> Result<Self> {
        let nginx = Nginx::start(&data.dir)?;
        Ok(Self { data, nginx, flumen: flumen.into(), runs, tools: false, repeats: 1, variables: Vec::new() })
    }

    /// If a program fails, or its output differs from flumen's, says why and adds the workload to `failed`.
    pub fn race(&self, workload: &Workload, failed: &mut Vec<String>) -> Option<Race> {
        let race = self.try_race(workload).inspect_err(|error| {
            eprintln!("{}: {error:#}", workload.name);
            failed.push(workload.name.into());
        });
        race.ok()
    }

    fn try_race(&self, workload: &Workload) -> Result<Race> {
        let scratch = self.scratch(workload);
        let command = format!("{} {}", workload.launcher, flumen_command(workload.job, workload.output));
        let flumen = Rival { name: "flumen", role: Role::Flumen, ..baseline(&command) };
        let rivals = workload.rivals.iter().filter(|rival| self.tools || rival.role != Role::Tool);
        let programs: Vec<&Rival> = iter::once(&flumen).chain(rivals).collect();
        let extension = match workload.output {
            Output::File(extension) | Output::Stored { extension, .. } => extension,
            Output::Stdout | Output::Sent => "ndjson",
        };
        let [ours, theirs] = ["ours", "theirs"].map(|name| scratch.join(name).with_extension(extension));
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        fs::create_dir_all(&scratch)?;
        fs::write(self.job(workload), workload.job)?;
        if !workload.setup.is_empty() {
            self.run(workload, &Rival { name: "the setup", ..baseline(workload.setup) }, &ours, false)?;
        }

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
            if theirs.exists() {
                fs::remove_file(&theirs)?;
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
        let (variables, scratch) = (self.variables(workload, prefix, out)?, self.scratch(workload));
        let repeats = if keep { 1 } else { self.repeats };
        let sample = process::measure(program.command, repeats, &variables, stdout, &scratch);
        if audits {
            self.nginx.take_received(out)?;
        }
        let sample = sample.with_context(|| format!("{} failed", program.name))?;
        if keep && let Output::Stored { dump, .. } = workload.output {
            let rows = scratch.join("dump");
            process::measure(dump, 1, &variables, File::create(&rows)?.into(), &scratch)
                .with_context(|| format!("cannot read what {} wrote", program.name))?;
            fs::rename(rows, out)?;
        }
        Ok(sample)
    }

    fn variables(&self, workload: &Workload, prefix: &str, out: &Path) -> Result<Vec<Variable>> {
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
            ("JOB", self.job(workload).into()),
        ];
        let backend = env::var_os("FLUMEN_SIMD").map(|backend| ("FLUMEN_SIMD", backend));
        Ok(variables.into_iter().chain(backend).chain(self.variables.iter().cloned()).collect())
    }

    fn job(&self, workload: &Workload) -> PathBuf {
        self.data.dir.join(workload.name).with_extension("toml")
    }

    fn scratch(&self, workload: &Workload) -> PathBuf {
        self.data.dir.join("scratch").join(workload.name)
    }
}

/// What follows `flumen run`. It sets only the variables that the job reads, since another draws a warning.
pub fn job_arguments(job: &str, output: Output) -> String {
    let options = [
        (job.contains("var.base"), r#" --var "base=$BASE""#),
        (job.contains("var.dir"), r#" --var "dir=$DIR""#),
        (matches!(output, Output::File(_)), r#" --output "$OUT""#),
    ];
    let options = options.into_iter().filter_map(|(applies, option)| applies.then_some(option));
    iter::once(r#""$JOB""#).chain(options).collect()
}

/// Runs the job with the binary. `--restart` keeps a run that was interrupted from shortening the next.
pub fn flumen_command(job: &str, output: Output) -> String {
    format!(r#""$FLUMEN" run {} -q --restart"#, job_arguments(job, output))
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
