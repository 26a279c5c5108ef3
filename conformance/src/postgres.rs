//! A throwaway PostgreSQL cluster.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Identity, Peer, output_of, wait_until};

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65534;

/// A new cluster, where the user `flumen` logs in by SCRAM with [`Postgres::PASSWORD`].
pub struct Postgres(Peer);

impl Postgres {
    /// The password of the user `flumen`.
    pub const PASSWORD: &str = "tundra-quartz-7";

    /// Starts a cluster without TLS.
    pub fn start() -> Self {
        Self::launch(None)
    }

    /// Starts a cluster that offers TLS with this identity.
    pub fn start_tls(identity: &Identity) -> Self {
        Self::launch(Some(identity))
    }

    fn launch(tls: Option<&Identity>) -> Self {
        let mut peer = Peer::start(|port, folder| {
            let user = (folder.dir().metadata().unwrap().uid() == 0).then_some(NOBODY);
            chown(folder.dir(), user, user).unwrap();
            let write_private = |name, text: &str| {
                let path = folder.write(name, text);
                fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
                chown(path, user, user).unwrap();
            };
            let command = |name, args: &str| {
                let mut command = Command::new(program(name));
                command.args(args.split(' ')).current_dir(folder.dir());
                if let Some(user) = user {
                    command.uid(user).gid(user);
                }
                command
            };
            write_private("password", Self::PASSWORD);
            let init = "-D data -U flumen -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync";
            output_of(&mut command("initdb", init));
            let mut server = command("postgres", &format!("-D data -F -h 127.0.0.1 -p {port}"));
            server.arg("--unix_socket_directories=");
            if let Some(identity) = tls {
                write_private("data/server.crt", &identity.certificate);
                write_private("data/server.key", &identity.key);
                server.arg("--ssl=on");
            }
            server
        });
        // SIGTERM would wait for every client to leave.
        peer.stop_signal = "QUIT";
        let postgres = Self(peer);
        wait_until("PostgreSQL takes queries", || postgres.psql("select").output().unwrap().status.success());
        postgres
    }

    /// The `postgres://` URL, password included.
    pub fn url(&self) -> String {
        format!("postgres://flumen:{}@127.0.0.1:{}/postgres", Self::PASSWORD, self.port())
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.0.port()
    }

    /// Runs SQL through psql, and returns a line for each row, with `|` between its columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        output_of(&mut self.psql(sql)).lines().map(str::to_owned).collect()
    }

    fn psql(&self, sql: &str) -> Command {
        let mut psql = Command::new(program("psql"));
        psql.env_clear().args(["-XAtq", "-c", sql, &self.url()]);
        psql
    }
}

/// Debian keeps the server's programs off the PATH, in a folder for each version.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir(Path::new("/usr/lib/postgresql")).expect("PostgreSQL is installed");
    let folders = versions.map(|version| version.unwrap().path().join("bin"));
    folders.filter(|bin| bin.join("initdb").exists()).max().expect("the server is installed").join(name)
}
