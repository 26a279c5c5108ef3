//! Support for black-box tests: a scripted server, a sandbox for the binary, and real peers.
//!
//! ```no_run
//! use flumen_conformance::{Reply, Sandbox, Server, json};
//!
//! let server = Server::start(|_| Reply::json(json!([{"id": 1}, {"id": 2}])));
//! let sandbox = Sandbox::new();
//! sandbox.job(format!("[[step]]\nurl = '{}'", server.url("/items"))).run().assert_rows([r#"{"id":1}"#, r#"{"id":2}"#]);
//! assert_eq!(server.targets(), ["/items"]);
//! ```
//!
//! A test that needs something outside the repository says so, and shows as ignored without it:
//!
//! - `#[cfg_attr(not(suites), ignore = "needs the public suites")]` for [`suites`];
//! - `#[cfg_attr(not(peers), ignore = "needs ci/install")]` for a [`Peer`], a [`tool`] or another program.
//!
//! Everything here panics on failure, as a test should.

mod certificates;
mod listing;
mod outcome;
mod peer;
mod postgres;
mod process;
pub mod requests;
pub mod rows;
mod sandbox;
mod server;

use std::path::Path;

pub use certificates::{Authority, Identity};
pub use listing::{BY_CURSOR, fetch, fetch_job, gzip, numbered};
pub use outcome::Outcome;
pub use peer::{Peer, free_port, tool};
pub use postgres::Postgres;
pub use process::{output_of, wait_until};
pub use sandbox::{Invocation, Running, Sandbox};
pub use serde_json::{Value, json};
pub use server::{Reply, Request, Server};

/// The folder of public test suites: `FLUMEN_SUITES`, or `../shared/suites` beside the repository.
pub fn suites() -> &'static Path {
    Path::new(env!("FLUMEN_SUITES"))
}
