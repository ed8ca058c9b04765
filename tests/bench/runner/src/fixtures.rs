//! Creates the fixtures of a benchmark run: a TLS certificate, databases and a mock upstream.
//! Fixture processes listen on loopback and run on the load generator's core.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use tempfile::TempDir;
use tokio_postgres::NoTls;
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::async_client::{build_runtime, with_timeout};
use crate::process::{START_TIMEOUT, ServerProcess, find_free_addresses};
use crate::scenarios::calls;
use crate::setup::{self, Requirement, Workspace};

const SCHEMA: &str = include_str!("schema.sql");
/// PostgreSQL refuses to run as root, so a root runner starts it with this user and group id.
const NOBODY_ID: u32 = 65534;
const READY_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Fixtures {
    /// The values of `{data}`, `{pem}`, `{sqlite}`, `{postgres}`, `{redis}`, `{mock}` and `{calls}` in
    /// server commands. `{data}` is a directory that is removed after the run.
    pub values: Vec<(&'static str, String)>,
    pub certificate: Option<CertificateDer<'static>>,
    processes: Vec<ServerProcess>,
    core: usize,
    /// This directory is under `target/`, because the system temporary directory may be a tmpfs.
    directory: TempDir,
    /// The PostgreSQL cluster is in the system temporary directory, which `NOBODY_ID` can access.
    cluster_directory: TempDir,
}

impl Fixtures {
    pub fn start(
        workspace: &Workspace,
        requirements: &BTreeSet<Requirement>,
        core: usize,
    ) -> Result<Self> {
        fs::create_dir_all(&workspace.data_directory)?;
        let directory = TempDir::new_in(&workspace.data_directory)?;
        let mut fixtures = Self {
            values: vec![("{data}", directory.path().display().to_string())],
            certificate: None,
            processes: Vec::new(),
            core,
            directory,
            cluster_directory: TempDir::new()?,
        };
        for need in requirements {
            let value = match need {
                Requirement::Certificate => ("{pem}", fixtures.create_certificate()?),
                Requirement::Sqlite => ("{sqlite}", fixtures.create_sqlite_database()?),
                Requirement::Postgres => ("{postgres}", fixtures.start_postgres()?),
                Requirement::Redis => ("{redis}", fixtures.start_redis()?),
                Requirement::Mock => ("{mock}", fixtures.start_mock_upstream(workspace)?),
                Requirement::CallsConfig => (
                    "{calls}",
                    calls::write_config(workspace, fixtures.directory.path())?,
                ),
                Requirement::Host
                | Requirement::Peer(_)
                | Requirement::Guest(_)
                | Requirement::Wasmtime
                | Requirement::Python => continue,
            };
            fixtures.values.push(value);
        }
        Ok(fixtures)
    }

    /// Writes a self-signed certificate and its key to one PEM file, and returns the path.
    fn create_certificate(&mut self) -> Result<String> {
        let certified_key = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        let path = self.directory.path().join("loopback.pem");
        fs::write(
            &path,
            certified_key.cert.pem() + &certified_key.signing_key.serialize_pem(),
        )?;
        self.certificate = Some(certified_key.cert.der().clone());
        Ok(path.display().to_string())
    }

    fn create_sqlite_database(&self) -> Result<String> {
        let path = self.directory.path().join("items.db");
        rusqlite::Connection::open(&path)?.execute_batch(SCHEMA)?;
        Ok(format!("sqlite:{}", path.display()))
    }

    fn start_postgres(&mut self) -> Result<String> {
        let (bin_directory, cluster_directory) = (
            find_postgres_directory()?,
            self.cluster_directory.path().to_owned(),
        );
        let is_root = geteuid().is_root();
        if is_root {
            chown(&cluster_directory, Some(NOBODY_ID), Some(NOBODY_ID))?;
        }
        let command = |program: &str, flags: &str| {
            let user = format!("--reuid={NOBODY_ID} --regid={NOBODY_ID} --clear-groups");
            let mut arguments = vec!["setpriv".to_owned()];
            arguments.extend(user.split(' ').filter(|_| is_root).map(String::from));
            arguments.push(bin_directory.join(program).display().to_string());
            arguments.extend(flags.split(' ').map(String::from));
            arguments
        };
        let init = command(
            "initdb",
            "-D data -U bench --auth=trust --no-sync --no-locale -E UTF8",
        );
        let output = Command::new(&init[0])
            .args(&init[1..])
            .current_dir(&cluster_directory)
            .output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "initdb failed: {stderr}");

        let (address, _) = find_free_addresses()?;
        let settings = format!(
            "-D data -h 127.0.0.1 -p {} --unix_socket_directories=",
            address.port()
        );
        let url = format!("postgres://bench@{address}/postgres?sslmode=disable");
        let runtime = build_runtime()?;
        let execute = |sql| {
            runtime.block_on(with_timeout(async {
                let (client, connection) = tokio_postgres::connect(&url, NoTls).await?;
                tokio::spawn(connection);
                Ok(client.batch_execute(sql).await?)
            }))
        };
        let server = self.spawn_process(
            "PostgreSQL",
            command("postgres", &settings),
            &cluster_directory,
            address,
        )?;
        server.wait_until(START_TIMEOUT, READY_POLL_INTERVAL, || {
            execute("select 1").is_ok()
        })?;
        execute(SCHEMA)?;
        Ok(url)
    }

    fn start_redis(&mut self) -> Result<String> {
        setup::require_program("redis-server", "redis-server")?;
        let (address, _) = find_free_addresses()?;
        let port = address.port().to_string();
        let arguments = [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            &port,
            "--save",
            "",
        ];
        let directory = self.directory.path().to_owned();
        self.spawn_process(
            "Redis",
            arguments.map(String::from).into(),
            &directory,
            address,
        )?;
        Ok(format!("redis://{address}"))
    }

    fn start_mock_upstream(&mut self, workspace: &Workspace) -> Result<String> {
        let (address, _) = find_free_addresses()?;
        let program = workspace.bin.join("bench-hyper").display().to_string();
        self.spawn_process(
            "the mock upstream",
            vec![program, address.to_string()],
            &workspace.root,
            address,
        )?;
        Ok(format!("http://{address}"))
    }

    fn spawn_process(
        &mut self,
        title: &str,
        arguments: Vec<String>,
        directory: &Path,
        address: SocketAddr,
    ) -> Result<&mut ServerProcess> {
        let process = self.processes.push_mut(ServerProcess::spawn(
            arguments,
            directory,
            address,
            &[self.core],
        )?);
        process
            .wait_until_listening()
            .with_context(|| process.format_failure(title))?;
        Ok(process)
    }
}

impl Drop for Fixtures {
    fn drop(&mut self) {
        // After SIGKILL, PostgreSQL would leak its shared memory segments.
        self.processes.iter_mut().for_each(ServerProcess::interrupt);
    }
}

/// Finds the directory of `initdb` and `postgres`, which Debian does not put on `PATH`.
fn find_postgres_directory() -> Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(versions.map(|version| version.path().join("bin")))
        .find(|directory| directory.join("initdb").is_file())
        .context("cannot find initdb; install it with `sudo apt-get install postgresql`")
}
