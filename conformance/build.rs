//! Sets `cfg(suites)` and `cfg(peers)`, so that a test shows as ignored where what it needs is absent.

use std::env;
use std::path::{Path, PathBuf};

fn main() {
    let suites = folder("FLUMEN_SUITES", "../shared/suites");
    set_if_present("suites", &suites);
    // `ci/install` writes this file once every peer is installed.
    set_if_present("peers", &folder("FLUMEN_TOOLS", ".tools").join("installed"));
}

/// The folder that `variable` names, relative to the repository; hands it on to the crate.
fn folder(variable: &str, default: &str) -> PathBuf {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets the manifest folder"));
    let repository = package.parent().expect("the package is inside the repository");
    let folder = repository.join(env::var_os(variable).unwrap_or(default.into()));
    println!("cargo::rerun-if-env-changed={variable}");
    println!("cargo::rustc-env={variable}={}", folder.display());
    folder
}

fn set_if_present(cfg: &str, path: &Path) {
    println!("cargo::rustc-check-cfg=cfg({cfg})");
    println!("cargo::rerun-if-changed={}", path.display());
    if path.exists() {
        println!("cargo::rustc-cfg={cfg}");
    }
}
