//! The `flumen` binary, which as it ends copies its status from `/proc` to the file that `FLUMEN_STATUS` names.
//!
//! Only the process itself knows its peak memory: a sample can come too early or too late, and the figure from `wait4`
//! is never below the test process's own.

#[path = "../../engine/src/main.rs"]
mod binary;

use std::process::ExitCode;
use std::{env, fs};

fn main() -> ExitCode {
    let code = binary::main();
    if let (Some(path), Ok(status)) = (env::var_os("FLUMEN_STATUS"), fs::read("/proc/self/status")) {
        fs::write(path, status).expect("the sandbox has made the file");
    }
    code
}
