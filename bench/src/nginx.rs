//! The server: nginx on loopback, on core 0.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};

use crate::process;

/// How a client talks to the server.
#[derive(Clone, Copy)]
pub enum Transport {
    /// HTTP/1.1.
    Plain,
    /// HTTP/1.1 over TLS 1.3.
    Tls,
    /// HTTP/2 over TLS 1.3.
    Http2,
}

/// A running nginx. It stops when dropped.
pub struct Nginx {
    child: Child,
    dir: PathBuf,
    /// Indexed by [`Transport`].
    ports: [u16; 3],
    _lock: File,
}

impl Nginx {
    /// Serves `dir/www`, with a certificate that `dir/ca.pem` vouches for.
    pub fn start(dir: &Path) -> Result<Self> {
        let lock = File::create(dir.join("lock"))?;
        lock.try_lock().context("another benchmark is running on this data")?;
        write_certificates(dir)?;
        let mut config = include_str!("../nginx.conf").to_owned();
        let ports = process::free_ports()?;
        for (placeholder, port) in ["PLAIN_PORT", "TLS_PORT", "HTTP2_PORT"].into_iter().zip(ports) {
            config = config.replace(placeholder, &port.to_string());
        }
        fs::write(dir.join("nginx.conf"), config)?;
        let child = command(dir).spawn().context("cannot start nginx; run ci/install")?;
        let mut nginx = Self { child, dir: dir.to_owned(), ports, _lock: lock };
        process::await_ports("nginx", &mut nginx.child, &ports)?;
        Ok(nginx)
    }

    /// Its scheme, host and port for this transport.
    pub fn origin(&self, transport: Transport) -> String {
        let scheme = if matches!(transport, Transport::Plain) { "http" } else { "https" };
        format!("{scheme}://127.0.0.1:{}", self.ports[transport as usize])
    }

    /// Moves the bodies posted to `/audit/ingest` since the last call to the file `to`.
    pub fn take_received(&self, to: &Path) -> Result<()> {
        // nginx logs a request just after answering it. Its one worker has done so once it answers another.
        process::run(Command::new("curl").args(["-qs", "--noproxy", "*", &self.origin(Transport::Plain)]))?;
        let log = self.dir.join("received.log");
        fs::copy(&log, to)?;
        Ok(fs::write(log, "")?)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        if process::run(command(&self.dir).args(["-s", "stop"])).is_ok() {
            _ = self.child.wait();
        }
    }
}

fn command(dir: &Path) -> Command {
    let mut nginx = Command::new("/usr/sbin/nginx");
    nginx.args(["-e", "error.log", "-g", "error_log error.log;", "-c", "nginx.conf", "-p"]).arg(dir);
    nginx
}

fn write_certificates(dir: &Path) -> Result<()> {
    const NEW_KEY: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30";
    const CA: &str = "-keyout ca.key -out ca.pem -subj /CN=flumen-bench";
    const SERVER: &str = "-keyout server.key -out server.pem -subj /CN=localhost -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for subject in [CA, SERVER] {
        process::run(
            Command::new("openssl").args(NEW_KEY.split(' ')).args(subject.split(' ')).current_dir(dir),
        )?;
    }
    Ok(())
}
