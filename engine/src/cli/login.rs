//! `flumen login`.

use clap::Args;

use super::console::{Console, GOOD, failed, label, print, show, usage};
use super::run::JobArguments;
use super::{Exit, runtime};
use crate::client::{Level, Login, Shared};
use crate::job::Overrides;
use crate::net::Timeouts;
use crate::terminal;

#[derive(Debug, Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    job: JobArguments,
    /// The connection to log in to, if the job has several
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
}

pub(super) fn login(Arguments { job, connection }: Arguments) -> Result<Exit, Exit> {
    // The refresh token is not set yet.
    let job = job.load(Overrides { lenient: true, ..Overrides::default() }).map_err(|_| Exit::Usage)?;
    let connection = job.connection(connection.as_deref()).map_err(usage)?;
    let shared = Shared::new(Console::new(Level::Info));
    let token = runtime()?.block_on(async {
        let login = Login::start(&connection.client, &shared).await.map_err(usage)?;
        show(&format!(
            "Open this address in a browser on this machine:\n\n{}\n",
            terminal::inert(login.url())
        ));
        login.finish(&Timeouts::default()).await.map_err(failed)
    })?;
    label(
        GOOD,
        "logged in",
        "keep this refresh token secret, and give it to the job as `auth.refresh_token`",
    );
    print(format_args!("{}\n", terminal::inert(token.expose())))
}
