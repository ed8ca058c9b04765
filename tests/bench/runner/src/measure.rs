//! Starts servers and measures them in interleaved rounds, with a new process for each sample.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::client::Client;
use crate::fixtures::Fixtures;
use crate::load::workload::{LoadMetrics, Workload};
use crate::options::Options;
use crate::process::{ServerProcess, bytes_to_mib, find_free_addresses};
use crate::samples::{Samples, iterate_rounds};
use crate::scenarios::{JSON, Scenario, Traffic};
use crate::servers::Server;
use crate::setup::{Requirement, Workspace};
use crate::token;

/// The samples of one server, one per round.
pub struct Series<T> {
    pub server: &'static Server,
    pub samples: Samples<T>,
}

pub struct StartupMetrics {
    pub cold: StartMetrics,
    pub warm: StartMetrics,
}

pub struct StartMetrics {
    pub first_response_ms: f64,
    pub idle_mib: f64,
}

pub struct Bench<'a> {
    pub workspace: &'a Workspace,
    pub options: &'a Options,
    /// The id of the server's core, followed by the id of the load generator's core.
    pub cores: [usize; 2],
    pub warm_cache: TempDir,
    fixtures: Fixtures,
}

impl<'a> Bench<'a> {
    /// Pins the calling thread, and so each load generator, to the last available core.
    pub fn new(
        workspace: &'a Workspace,
        options: &'a Options,
        requirements: &BTreeSet<Requirement>,
    ) -> Result<Self> {
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        let [server_core, .., load_core] = cores[..] else {
            bail!("the benchmark needs two cores: one for the server and one for wrk");
        };
        ensure!(
            core_affinity::set_for_current(load_core),
            "cannot pin to core {}",
            load_core.id
        );
        Ok(Self {
            workspace,
            options,
            cores: [server_core.id, load_core.id],
            warm_cache: TempDir::new()?,
            fixtures: Fixtures::start(workspace, requirements, load_core.id)?,
        })
    }

    /// Starts each server once, which fills its compile cache and detects a broken server early.
    pub fn fill_compile_caches(
        &self,
        servers: &[(&Server, Option<&'static Scenario>)],
    ) -> Result<()> {
        for &(server, scenario) in servers {
            self.with_server(server, |process| match scenario {
                Some(scenario) if matches!(scenario.traffic, Traffic::Http { .. }) => self
                    .create_client(scenario, process)?
                    .fetch_validated()
                    .map(drop),
                _ => Ok(()),
            })?;
        }
        Ok(())
    }

    pub fn measure_startup(
        &self,
        servers: &[&'static Server],
    ) -> Result<Vec<Series<StartupMetrics>>> {
        self.measure_interleaved("startup", servers, |server| {
            let cache = TempDir::new()?;
            let cold = self.measure_start(server, &JSON, cache.path())?;
            let warm = self.measure_start(server, &JSON, cache.path())?;
            Ok(StartupMetrics { cold, warm })
        })
    }

    pub fn measure_load(
        &self,
        scenario: &'static Scenario,
        servers: &[&'static Server],
    ) -> Result<Vec<Series<LoadMetrics>>> {
        self.measure_interleaved(scenario.name, servers, |server| {
            self.with_server(server, |process| self.apply_load(scenario, process))
        })
    }

    pub fn measure_start(
        &self,
        server: &Server,
        scenario: &'static Scenario,
        cache: &Path,
    ) -> Result<StartMetrics> {
        self.with_cache(server, cache, |process| {
            Client::new(scenario, process.address).fetch_validated()?;
            Ok(StartMetrics {
                first_response_ms: process.started.elapsed().as_secs_f64() * 1e3,
                idle_mib: bytes_to_mib(process.read_usage().resident_bytes),
            })
        })
    }

    pub fn apply_load(
        &self,
        scenario: &'static Scenario,
        process: &ServerProcess,
    ) -> Result<LoadMetrics> {
        let mut workload = self.warm_up(scenario, process)?;
        let load = workload.measure()?;
        match workload.wait_for_compiler() {
            true => workload.measure(),
            false => Ok(load),
        }
    }

    pub fn warm_up<'p>(
        &self,
        scenario: &'static Scenario,
        process: &'p ServerProcess,
    ) -> Result<Workload<'p>> {
        Workload::warm_up(
            self.create_client(scenario, process)?,
            process,
            self.options,
        )
    }

    fn create_client(
        &self,
        scenario: &'static Scenario,
        process: &ServerProcess,
    ) -> Result<Client> {
        Client::new(scenario, process.address).with_trust_root(self.fixtures.certificate.as_ref())
    }

    pub fn measure_interleaved<T>(
        &self,
        name: &str,
        servers: &[&'static Server],
        measure_server: impl Fn(&Server) -> Result<T>,
    ) -> Result<Vec<Series<T>>> {
        let new_series = |&server| Series {
            server,
            samples: Samples::new(),
        };
        let mut all_series: Vec<_> = servers.iter().map(new_series).collect();
        for () in iterate_rounds(name, self.options.rounds) {
            for series in &mut all_series {
                series.samples.push(measure_server(series.server)?);
            }
        }
        Ok(all_series)
    }

    /// Calls `operation` with a new server process that uses the warm compile cache.
    pub fn with_server<T>(
        &self,
        server: &Server,
        operation: impl FnOnce(&ServerProcess) -> Result<T>,
    ) -> Result<T> {
        self.with_cache(server, self.warm_cache.path(), operation)
    }

    fn with_cache<T>(
        &self,
        server: &Server,
        cache: &Path,
        operation: impl FnOnce(&ServerProcess) -> Result<T>,
    ) -> Result<T> {
        self.with_paths(server, cache, |path| path, operation)
    }

    /// Calls `operation` with a new server process. `map_path` can replace each program and component
    /// path in the server's command.
    pub fn with_paths<T>(
        &self,
        server: &Server,
        cache: &Path,
        map_path: impl Fn(PathBuf) -> PathBuf,
        operation: impl FnOnce(&ServerProcess) -> Result<T>,
    ) -> Result<T> {
        let mut process = self.spawn(server, cache, map_path)?;
        let result = process
            .wait_until_listening()
            .and_then(|()| operation(&process));
        result.with_context(|| process.format_failure(server.title))
    }

    fn spawn(
        &self,
        server: &Server,
        cache: &Path,
        map_path: impl Fn(PathBuf) -> PathBuf,
    ) -> Result<ServerProcess> {
        let (address, admin) = find_free_addresses()?;
        let Workspace {
            root,
            bin,
            wasm,
            peers,
            ..
        } = self.workspace;
        let mut values = vec![
            ("{port}", address.port().to_string()),
            ("{admin}", admin.to_string()),
            ("{workers}", server.workers.to_string()),
            ("{secret}", token::SECRET.into()),
            ("{cache}", cache.display().to_string()),
            ("{bin}", bin.display().to_string()),
            ("{wasm}", wasm.display().to_string()),
            ("{peers}", peers.display().to_string()),
        ];
        values.extend_from_slice(&self.fixtures.values);
        let expand_placeholders = |argument: &str| {
            values
                .iter()
                .fold(argument.to_owned(), |argument, (name, value)| {
                    argument.replace(name, value)
                })
        };
        let arguments = server
            .command
            .iter()
            .flat_map(|part| part.split_whitespace());
        let has_admin = arguments.clone().any(|argument| argument == "{admin}");
        let arguments = arguments.map(|argument| {
            match argument.starts_with("{bin}") || argument.starts_with("{wasm}") {
                true => map_path(expand_placeholders(argument).into()).into_os_string(),
                false => expand_placeholders(argument).into(),
            }
        });
        let arguments = Vec::from_iter(arguments);
        let mut process =
            ServerProcess::spawn(arguments, root, address, &self.cores[..server.workers])?;
        process.admin = has_admin.then_some(admin);
        Ok(process)
    }
}
