//! Runs a private PostgreSQL server on a free loopback port, until it is dropped.

use std::{
    fs::{self, File, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::geteuid;
use tempfile::TempDir;

use super::daemon::{Daemon, retry_on_free_ports};
use crate::support::*;

pub const PASSWORD: &str = "correct-horse-battery";
/// PostgreSQL refuses to run as root, so it runs with this user and group id instead.
const NOBODY: u32 = 65534;

pub struct Postgres {
    directory: TempDir,
    pub port: u16,
    settings: Vec<&'static str>,
    server: Daemon,
}

impl Postgres {
    pub fn start() -> Self {
        Self::new().start_on_free_port()
    }

    pub fn start_with_tls(certificate_pem: &str, key_pem: &str, settings: &[&'static str]) -> Self {
        let mut postgres = Self::new();
        postgres.write("data/server.crt", certificate_pem);
        postgres.write("data/server.key", key_pem);
        postgres.settings.push("--ssl=on");
        postgres.settings.extend(settings);
        postgres.start_on_free_port()
    }

    /// Starts a hot standby that replicates from this server.
    pub fn start_standby(&self) -> Self {
        let standby = Self::without_data();
        let mut backup = standby.command("pg_basebackup");
        backup.args([
            "--pgdata=data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ]);
        let status = backup.arg("--dbname").arg(self.url()).status().unwrap();
        assert!(status.success(), "pg_basebackup failed");
        standby.start_on_free_port()
    }

    pub fn url(&self) -> String {
        self.get_url_with_host("127.0.0.1")
    }

    pub fn get_url_with_host(&self, host: &str) -> String {
        format!("postgres://tester:{PASSWORD}@{host}:{}/postgres", self.port)
    }

    /// Returns the directory that contains the server's Unix socket.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Runs `sql` as the superuser, and returns its output.
    #[track_caller]
    pub fn run_psql(&self, sql: &str) -> String {
        let mut command = Command::new("psql");
        command.args(["--no-psqlrc", "--no-align", "--tuples-only"]);
        let output = command.args(["--command", sql, &self.url()]).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Sends SIGKILL to the postmaster. Each backend exits when it detects that.
    pub fn kill(&mut self) {
        self.server.stop(Signal::KILL);
    }

    /// Restarts the server with the same port and data directory.
    pub fn restart(&mut self) {
        // The server cannot start until all of its old backends have exited.
        wait_until("PostgreSQL restarts", || self.try_start());
    }

    fn without_data() -> Self {
        let postgres = Self {
            directory: tempfile::tempdir().unwrap(),
            port: 0,
            settings: vec![
                "--listen_addresses=127.0.0.1",
                "--shared_buffers=16MB",
                "--fsync=off",
                "--timezone=UTC",
            ],
            server: Daemon::default(),
        };
        chown_to_server_user(postgres.directory());
        postgres
    }

    fn new() -> Self {
        let postgres = Self::without_data();
        postgres.write("password", PASSWORD);
        let mut initdb = postgres.command("initdb");
        initdb.args([
            "--username=tester",
            "--pwfile=password",
            "--auth=scram-sha-256",
        ]);
        initdb.args(["--no-sync", "--no-locale", "--encoding=UTF8"]);
        assert!(initdb.status().unwrap().success(), "initdb failed");
        postgres
    }

    fn start_on_free_port(mut self) -> Self {
        retry_on_free_ports(|port| {
            self.port = port;
            self.try_start()
        });
        self
    }

    fn try_start(&mut self) -> bool {
        let mut command = self.command("postgres");
        command.args(&self.settings).arg("-k").arg(self.directory());
        command.args(["-p", &self.port.to_string()]);
        let status_file = self.directory().join("data/postmaster.pid");
        self.server.start(&mut command, |id| {
            let status = fs::read_to_string(&status_file).unwrap_or_default();
            status.starts_with(&format!("{id}\n")) && status.contains("ready ")
        })
    }

    /// Returns a command that runs in the server's directory, as its user, and writes to its log.
    pub(super) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(find_program(program));
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.directory().join("log"));
        let log = log.unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        command.current_dir(self.directory()).env("PGDATA", "data");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub(super) fn write(&self, name: &str, content: &str) {
        let path = self.directory().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown_to_server_user(&path);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGQUIT requests an immediate shutdown, which also terminates the backends.
        self.server.stop(Signal::QUIT);
        if std::thread::panicking() {
            let log = fs::read_to_string(self.directory().join("log")).unwrap_or_default();
            eprintln!("--- PostgreSQL\n{log:.6000}");
        }
    }
}

fn chown_to_server_user(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// Searches Debian's PostgreSQL directories, then `PATH`, then `/usr/sbin`.
fn find_program(program: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let debian = versions.flatten().map(|version| version.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = debian
        .chain(std::env::split_paths(&path))
        .chain(["/usr/sbin".into()]);
    let found = directories
        .map(|f| f.join(program))
        .find(|file| file.exists());
    found.unwrap_or_else(|| {
        panic!("this test needs `{program}`; on Debian, `apt-get install postgresql pgbouncer`")
    })
}
