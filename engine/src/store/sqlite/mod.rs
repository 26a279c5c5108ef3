//! SQLite tables and queries.

mod load;
mod read;
mod value;

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};

pub(super) use load::Loader;
pub(super) use read::read;

use super::{Error, Result};

/// How long another program's lock is waited for.
const PATIENCE: Duration = Duration::from_secs(30);

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(PATIENCE)?;
    Ok(connection)
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let advice = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => "; close the program that holds it, and run the job again",
            Some(ErrorCode::DiskFull) => "; free some space and run the job again",
            _ => "",
        };
        Error::new(format_args!("{error}{advice}"))
    }
}
