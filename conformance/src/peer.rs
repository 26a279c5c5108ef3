//! Real servers that we did not write, started on loopback for one test.

use std::fs::File;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, thread};

use crate::Sandbox;
use crate::process::{PATIENCE, has_ended, holds_within, signal};

/// A port on 127.0.0.1 where nothing listens: for a peer, or for a refused connection.
///
/// It lies below the range that the system hands out, so no other test takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..12_000).into());
    (0..1000)
        .map(|_| 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 12_000) as u16)
        // Probing by `connect` opens no listener that a child being spawned could hold on to.
        .find(|&port| !is_listening(port))
        .expect("a port is free")
}

fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// A command for a program that `ci/install` provides, from PyPI (`python` too), npm or Debian.
/// It uses no proxy.
pub fn tool(name: &str) -> Command {
    let tools = Path::new(env!("FLUMEN_TOOLS"));
    let inherited = env::var_os("PATH").unwrap_or_default();
    let ours = [tools.join("venv/bin"), tools.join("node_modules/.bin")];
    let path = ours.into_iter().chain(env::split_paths(&inherited)).chain(["/usr/sbin".into()]);
    let mut command = Command::new(name);
    command.env("PATH", env::join_paths(path).unwrap());
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    command
}

/// A running server. It stops when dropped, and prints its log if the test has failed.
pub struct Peer {
    child: Child,
    port: u16,
    folder: Sandbox,
    pub(crate) stop_signal: &'static str,
}

impl Peer {
    /// Starts the command that `prepare` makes from a free port and a new folder (its working
    /// directory), and waits until that port answers. The server must stay in the foreground.
    #[track_caller]
    pub fn start(prepare: impl FnOnce(u16, &Sandbox) -> Command) -> Self {
        let (port, folder) = (free_port(), Sandbox::new());
        let mut command = prepare(port, &folder);
        let log = File::options().create(true).append(true).open(folder.path("peer.log")).unwrap();
        command.current_dir(folder.dir()).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let mut peer = Self { child, port, folder, stop_signal: "TERM" };
        let answered = holds_within(PATIENCE, || has_ended(&mut peer.child) || is_listening(port));
        assert!(answered && !has_ended(&mut peer.child), "{command:?} did not start");
        peer
    }

    /// Starts nginx with the echo module. `http` returns the inside of the `http` block, which must
    /// listen on the port; relative paths in it are in the folder.
    #[track_caller]
    pub fn nginx(http: impl FnOnce(u16, &Sandbox) -> String) -> Self {
        Self::start(|port, folder| {
            let http = http(port, folder);
            // With no master process, nginx keeps the user who started it, even root.
            let config = format!(
                "load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
                daemon off; master_process off; pid nginx.pid; error_log stderr;
                events {{ worker_connections 1024; }}
                http {{
                    access_log off; default_type application/json;
                    types {{ application/x-ndjson ndjson; text/event-stream sse; text/csv csv; }}
                    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
                    uwsgi_temp_path temp; scgi_temp_path temp;
                    {http}
                }}"
            );
            let mut nginx = tool("nginx");
            nginx
                .args(["-e", "stderr", "-p"])
                .arg(folder.dir())
                .arg("-c")
                .arg(folder.write("nginx.conf", config));
            nginx
        })
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The `http` URL of `path`; `""` gives the origin.
    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Its working directory.
    pub fn folder(&self) -> &Sandbox {
        &self.folder
    }

    /// What it has written to standard output and standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.path("peer.log")).unwrap()).into_owned()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Asking first lets a server take its own children with it.
        signal(&mut self.child, self.stop_signal);
        holds_within(Duration::from_secs(5), || has_ended(&mut self.child));
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- log of the peer on port {}\n{}", self.port, self.log());
        }
    }
}
