//! Runs sillo-host with the config file of a `TenantSet`.

use std::io::PipeWriter;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::tenant_set::TenantSet;
use crate::admin::Admin;
use crate::client::Client;
use crate::measure::Bench;
use crate::process::{START_TIMEOUT, ServerProcess, find_free_addresses};
use crate::scenarios::Scenario;

const PROGRAM: &str = "sillo-host";
/// The host starts with this soft open-file limit, which is the usual default on Linux.
const OPEN_FILE_LIMIT: u32 = 1024;
const COMPILE_TIMEOUT: Duration = Duration::from_secs(20);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The host's worker count. A second worker shares its core with wrk.
#[derive(Clone, Copy)]
pub enum Workers {
    One = 1,
    Two = 2,
}

pub struct HostOptions {
    pub workers: Workers,
    /// An additional argument of sillo-host.
    pub flag: Option<&'static str>,
    /// An additional argument of `prlimit`.
    pub rlimit: Option<&'static str>,
    /// If this is `None`, the log goes to a temporary file.
    pub stderr: Option<PipeWriter>,
}

impl HostOptions {
    pub fn new(workers: Workers) -> Self {
        Self {
            workers,
            flag: None,
            rlimit: None,
            stderr: None,
        }
    }
}

pub struct Host {
    pub process: ServerProcess,
    pub admin: Admin,
    pub startup_time: Duration,
}

impl Host {
    /// Calls `operation` with a new host, after all its tenants have started.
    pub fn with_tenants<T>(
        bench: &Bench,
        tenant_set: &TenantSet,
        workers: Workers,
        operation: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        Self::start(bench, tenant_set, HostOptions::new(workers))?.run(operation)
    }

    /// Returns a new host, after all its tenants have started.
    pub fn start(bench: &Bench, tenant_set: &TenantSet, options: HostOptions) -> Result<Self> {
        let mut host = Self::spawn(bench, tenant_set, options)?;
        let result = host.wait_until_serving(tenant_set);
        host.run(|_| result)?;
        Ok(host)
    }

    /// Calls `operation`, and adds the host's last output to its error.
    pub fn run<T>(&self, operation: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        operation(self).with_context(|| self.process.format_failure(PROGRAM))
    }

    /// Compiles the uncached components on both cores.
    pub fn fill_cache(bench: &Bench, tenant_set: &TenantSet) -> Result<()> {
        eprintln!(
            "filling the compile cache for {} components",
            tenant_set.names.len()
        );
        Self::start(bench, tenant_set, HostOptions::new(Workers::Two)).map(drop)
    }

    pub fn create_client(&self, scenario: &'static Scenario, tenants: &[String]) -> Client {
        Client::new(scenario, self.process.address).with_hosts(tenants.into())
    }

    fn spawn(bench: &Bench, tenant_set: &TenantSet, options: HostOptions) -> Result<Self> {
        let (address, admin) = find_free_addresses()?;
        let cores = &bench.cores[..options.workers as usize];
        let mut command = Command::new("prlimit");
        command
            .arg(format!("--nofile={OPEN_FILE_LIMIT}:"))
            .args(options.rlimit)
            .arg(bench.workspace.host_binary())
            .args(["run", "--config", tenant_set.write_config()?])
            .arg(format!("--listen={address}"))
            .arg(format!("--admin={admin}"))
            .arg(format!("--workers={}", cores.len()))
            .args(options.flag)
            .arg("--cache-dir")
            .arg(&tenant_set.cache);
        let arguments = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        let (directory, stderr) = (tenant_set.directory(), options.stderr);
        Ok(Self {
            process: ServerProcess::spawn_with_stderr(
                arguments, directory, address, cores, stderr,
            )?,
            admin: Admin::new(admin),
            startup_time: Duration::ZERO,
        })
    }

    fn wait_until_serving(&mut self, tenant_set: &TenantSet) -> Result<()> {
        let timeout = START_TIMEOUT + COMPILE_TIMEOUT * tenant_set.names.len() as u32;
        self.process
            .wait_until(timeout, READY_POLL_INTERVAL, || self.admin.is_ready())?;
        self.startup_time = self.process.started.elapsed();
        // `/readyz` succeeds after each tenant's first start attempt, even if the attempt failed.
        let mut failed_apps = self.admin.list_apps()?;
        failed_apps.retain(|app| app.phase != "serving");
        if let Some(app) = failed_apps.first() {
            bail!(
                "{} of {} tenants did not start, such as `{}`: {}",
                failed_apps.len(),
                tenant_set.names.len(),
                app.name,
                app.error.as_ref().unwrap_or(&app.phase)
            );
        }
        Ok(())
    }
}
