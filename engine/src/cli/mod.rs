//! The command line. Rows go to standard output, and everything else to standard error.

mod console;
mod demo;
mod get;
mod import;
mod init;
mod login;
mod preview;
mod progress;
mod report;
mod request;
mod run;
mod trial;
mod watch;
mod words;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use tokio::runtime::{Builder, Runtime};

use self::console::{failed, print};

const EXAMPLES: &str = "\
Examples:
  flumen demo                                       See a job run, with no set-up
  flumen get https://api.example.com/items          Every page, a JSON row on each line
  flumen init https://api.example.com/items > items.toml
  flumen test items.toml                            One request, its response and its rows
  flumen run items.toml -o items.parquet

Exit codes: 0 complete, 1 failed, 2 bad job or usage, 130 interrupted.";

const RUN_EXAMPLES: &str = "\
Examples:
  flumen run orders.toml --var since=2026-01-01 -o orders.csv
  flumen run enrich.toml --input ids.csv --shard 0/4 --summary summary.json
  flumen run enrich.toml --replay enrich.rejects.ndjson

After Ctrl-C or a failure, the same command continues from the last checkpoint.";

const GET_EXAMPLES: &str = r#"Examples:
  flumen get https://api.example.com/export.ndjson.gz -o export.parquet
  flumen get https://api.example.com/users -H "Authorization: Bearer $TOKEN" --limit 10
  flumen get https://api.example.com/users --field id='$.id' --field city='$.address.city'"#;

const INIT_EXAMPLES: &str = r#"Examples:
  flumen init https://api.example.com/users -H "X-API-Key: $KEY" > users.toml
  flumen init https://api.example.com/graphql -d @query.json --yes

Secrets in the request become references to environment variables."#;

const TEST_EXAMPLES: &str = "\
Examples:
  flumen test orders.toml
  flumen test orders.toml --step customers";

const IMPORT_EXAMPLES: &str = "\
Examples:
  flumen import openapi.yaml --list orders
  flumen import openapi.yaml --pick listOrders > orders.toml
  flumen import 'curl https://api.example.com/items'";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(flumen completions bash)
  flumen completions fish > ~/.config/fish/completions/flumen.fish";

/// Pulls bulk exports and paged APIs, enriches rows, and sends them in batches.
#[derive(Debug, Parser)]
#[command(name = "flumen", bin_name = "flumen", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a job, or continue one that stopped
    #[command(after_help = RUN_EXAMPLES)]
    Run(run::Arguments),
    /// Read every record at a URL, detecting its format and paging
    #[command(after_help = GET_EXAMPLES)]
    Get(get::Arguments),
    /// Send one request, and print a job with the detected paging, records and fields
    #[command(after_help = INIT_EXAMPLES)]
    Init(init::Arguments),
    /// Print a job from OpenAPI, Swagger, Postman, HAR or a curl command
    #[command(after_help = IMPORT_EXAMPLES)]
    Import(import::Arguments),
    /// Find every error in a job that needs no request
    Check(run::JobArguments),
    /// Send the first row's request, and show it with its response and rows; write nothing
    #[command(after_help = TEST_EXAMPLES)]
    Test(trial::Arguments),
    /// Print the first row's request as a curl command, with its secrets masked
    Curl(trial::Arguments),
    /// Log in by OAuth2 in a browser, and print the refresh token
    Login(login::Arguments),
    /// Run a real job against a built-in sample API
    Demo(demo::Arguments),
    /// Print the JSON Schema of job files, for editors
    Schema,
    /// Print completions for a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: Shell },
}

/// How the process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Complete = 0,
    Failed = 1,
    Usage = 2,
    Interrupted = 130,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let exit = match Arguments::parse().command {
        Command::Run(arguments) => run::run(arguments),
        Command::Get(arguments) => get::get(arguments),
        Command::Init(arguments) => init::init(arguments),
        Command::Import(arguments) => import::import(arguments),
        Command::Check(arguments) => run::check(arguments),
        Command::Test(arguments) => trial::test(arguments),
        Command::Curl(arguments) => trial::curl(arguments),
        Command::Login(arguments) => login::login(arguments),
        Command::Demo(arguments) => demo::demo(arguments),
        Command::Schema => print(format_args!("{}\n", crate::job::schema().trim_end())),
        Command::Completions { shell } => {
            // Not straight to standard output, where a closed pipe would be a panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "flumen", &mut script);
            print(String::from_utf8_lossy(&script))
        }
    };
    ExitCode::from(exit.unwrap_or_else(|exit| exit) as u8)
}

fn runtime() -> Result<Runtime, Exit> {
    Builder::new_current_thread().enable_all().build().map_err(failed)
}
