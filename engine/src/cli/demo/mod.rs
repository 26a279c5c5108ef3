//! `flumen demo`: a real job against a sample API in this process.

mod api;

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};

use clap::Args;
use tokio::runtime::Runtime;

use super::console::{NOTABLE, failed, label, print, safe, say};
use super::run::{RunArguments, Runner, shown};
use super::{Exit, runtime};
use crate::job::{Job, Overrides};

const JOB: &str = include_str!("job.toml");
const JOB_FILE: &str = "flumen-demo.toml";
const OUTPUT_FILE: &str = "flumen-demo.csv";

/// The port that the job file names.
const PORT: u16 = 8642;

#[derive(Debug, Args)]
pub(super) struct Arguments {
    /// Run no job, and serve the API until Ctrl-C
    #[arg(long, conflicts_with = "RunArguments")]
    serve: bool,
    /// The API's port on 127.0.0.1 [default: 8642, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    run: RunArguments,
}

pub(super) fn demo(Arguments { serve, port, run }: Arguments) -> Result<Exit, Exit> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = port.map_or_else(|| bind(PORT).or_else(|_| bind(0)), bind);
    let listener =
        listener.map_err(|error| failed(format_args!("cannot listen: {error}; choose another --port")))?;
    let address = listener.local_addr().map_err(failed)?;
    let api = format!("http://{address}");
    let is_ours = write_job().map_err(|error| failed(format_args!("cannot write {JOB_FILE}: {error}")))?;
    if serve {
        let runtime = runtime()?;
        let var = if address.port() == PORT { String::new() } else { format!(" --var api={api}") };
        label(NOTABLE, "serving", format_args!("{api} until Ctrl-C; in another terminal, try"));
        say(format_args!(
            "  flumen get {api}/orders\n  flumen test {JOB_FILE}{var}\n  flumen run {JOB_FILE}{var}"
        ));
        let Err(error) = runtime.block_on(api::serve(adopt(listener, &runtime)?));
        return Err(failed(error));
    }

    let runner = Runner::new(&run, format!("flumen run {JOB_FILE}"), std::iter::once(&JOB_FILE.into()))?;
    runner.runtime.spawn(api::serve(adopt(listener, &runner.runtime)?));
    if !run.quiet {
        let job = if is_ours { JOB_FILE.into() } else { format!("your {JOB_FILE}") };
        label(NOTABLE, "demo", format_args!("running {job} against a sample API at {api}"));
    }
    let job =
        shown(Job::load(JOB_FILE, Overrides { vars: vec![("api".into(), api)], ..runner.overrides.clone() }));
    let exit = runner.complete(job)?;
    if exit == Exit::Complete && is_ours && !run.quiet {
        say(format_args!("\n{OUTPUT_FILE} begins:"));
        let rows = fs::read_to_string(OUTPUT_FILE).map_err(failed)?;
        rows.lines().take(4).try_for_each(|row| print(safe(row) + "\n").map(drop))?;
        say(format_args!("\nEdit {JOB_FILE} and run `flumen demo` again, or try a real API: flumen get URL"));
    }
    Ok(exit)
}

/// Writes the job unless there is one, and says whether the file is unedited.
fn write_job() -> io::Result<bool> {
    match File::create_new(JOB_FILE) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Ok(fs::read(JOB_FILE)? == JOB.as_bytes())
        }
        file => file?.write_all(JOB.as_bytes()).map(|()| true),
    }
}

fn adopt(listener: TcpListener, runtime: &Runtime) -> Result<tokio::net::TcpListener, Exit> {
    let _inside = runtime.enter();
    listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener)).map_err(failed)
}
