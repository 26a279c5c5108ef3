mod files;
mod messages;
mod mistakes;
mod plans;
mod secrets;

use super::*;

/// The environment of every test.
fn overrides() -> Overrides {
    Overrides { env: Env::from_pairs([("TOKEN", "tok-from-env"), ("SIZE", "25")]), ..Overrides::default() }
}

fn with_vars(vars: &[(&str, &str)]) -> Overrides {
    Overrides { vars: vars.iter().map(|&(name, text)| (name.into(), text.into())).collect(), ..overrides() }
}

fn load_with(text: &str, overrides: Overrides) -> Job {
    Job::parse(text, "jobs", overrides).unwrap()
}

fn load(text: &str) -> Job {
    load_with(text, overrides())
}

fn refusal(text: &str, overrides: Overrides) -> String {
    Job::parse(text, "jobs", overrides).expect_err(text).to_string()
}

/// What a run that has made these captures passes to the planner.
fn globals(job: &Job, captures: &[(&str, &'static str)]) -> Globals {
    let mut globals =
        Globals { run_started: "2026-03-04T05:06:07Z".parse().ok(), ..job.outline().globals.clone() };
    globals.vars.extend(captures.iter().map(|&(name, json)| (name.to_owned(), json.into())));
    globals
}

fn pipeline(job: &Job) -> Pipeline {
    job.pipeline(&globals(job, &[])).unwrap()
}

/// A job of one step with these further lines.
fn step(lines: &str) -> String {
    format!("[[step]]\nurl = 'https://api.test/items'\n{lines}\n")
}
