//! The servers beside nginx, on loopback and on core 0.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::process;
use crate::race::Variable;

/// A running tinyproxy. It stops when dropped.
pub struct Proxy {
    child: Child,
    port: u16,
}

impl Proxy {
    /// Keeps its configuration in `dir`.
    pub fn start(dir: &Path) -> Result<Self> {
        let ([port], config) = (process::free_ports()?, dir.join("tinyproxy.conf"));
        fs::write(&config, format!("Port {port}\nListen 127.0.0.1\nMaxClients 1000\nLogLevel Critical\n"))?;
        let child = on_core_0("tinyproxy").args(["-d", "-c"]).arg(config).stdout(Stdio::null()).spawn()?;
        let mut proxy = Self { child, port };
        process::await_ports("tinyproxy", &mut proxy.child, &[port])?;
        Ok(proxy)
    }

    /// Its URL, as `PROXY`.
    pub fn variable(&self) -> Variable {
        ("PROXY", format!("http://127.0.0.1:{}", self.port).into())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A throwaway PostgreSQL cluster, without TLS or fsync. It is removed when dropped.
pub struct Postgres {
    child: Child,
    url: String,
}

impl Postgres {
    /// Debian's `pg_virtualenv` keeps a cluster while a command runs, and `cat` runs until its input closes.
    pub fn start() -> Result<Self> {
        const SCRIPT: &str = r#"echo "postgres://$PGUSER:$PGPASSWORD@127.0.0.1:$PGPORT/postgres"; cat"#;
        let [port] = process::free_ports()?;
        let mut command = on_core_0("pg_virtualenv");
        command.args(["-t", "-i", "-E UTF8 --no-locale", "-o", "ssl=off", "sh", "-c", SCRIPT]);
        let mut child =
            command.env("PGPORT", port.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let url = child.stdout.as_mut().and_then(|stdout| {
            BufReader::new(stdout).lines().map_while(Result::ok).find(|line| line.starts_with("postgres://"))
        });
        Ok(Self { url: url.context("PostgreSQL does not start; run ci/install")?, child })
    }

    /// Its URL, as `POSTGRES`.
    pub fn variable(&self) -> Variable {
        ("POSTGRES", self.url.clone().into())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its input first.
        _ = self.child.wait();
    }
}

fn on_core_0(program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", "0", program]);
    command
}
