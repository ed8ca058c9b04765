//! Compares the CPU time per request of the current sillo-host with that of a baseline binary.
//!
//! Both hosts run at the same time on the same core, each under its own load generator, so a change
//! in the machine's speed affects both equally and cancels out of the ratio.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::load::workload::{LoadMetrics, Workload};
use crate::measure::{Bench, Series};
use crate::options::Options;
use crate::process::ServerProcess;
use crate::report;
use crate::scenarios::Scenario;
use crate::setup::Workspace;

#[derive(clap::Args)]
pub struct Baseline {
    /// The baseline sillo-host binary
    #[arg(value_name = "BASELINE", value_parser = resolve_path)]
    host: PathBuf,

    /// Directory of the baseline's components [default: those of the current host]
    #[arg(long, value_name = "DIRECTORY", value_parser = resolve_path)]
    guests: Option<PathBuf>,
}

/// The results of the baseline and of the current host, in that order.
type Round = [LoadMetrics; 2];

impl Baseline {
    /// Maps the path of the current host, or of one of its components, to the baseline's file.
    fn map_path(&self, workspace: &Workspace, path: PathBuf) -> PathBuf {
        match (&self.guests, path.strip_prefix(&workspace.wasm)) {
            _ if path == workspace.host_binary() => self.host.clone(),
            (Some(directory), Ok(relative_path)) => find_component(directory, relative_path),
            _ => path,
        }
    }
}

pub fn run(workspace: &Workspace, options: &Options, baseline: &Baseline) -> Result<()> {
    let mut comparisons = options.select_comparisons();
    comparisons.retain_mut(|(_, servers)| {
        servers.retain(|server| server.is_product());
        !servers.is_empty()
    });
    ensure!(
        !comparisons.is_empty(),
        "--scenarios and --servers select no load scenario that runs sillo-host"
    );
    let servers = comparisons.iter().flat_map(|(_, servers)| servers);
    let requirements: BTreeSet<_> = servers
        .flat_map(|server| server.requirements)
        .copied()
        .collect();
    if !options.no_build {
        workspace.prepare_requirements(&requirements)?;
    }

    let bench = Bench::new(workspace, options, &requirements)?;
    let baseline_cache = TempDir::new()?;
    let map_path = |path| baseline.map_path(workspace, path);
    let mut rows = Vec::new();
    for (scenario, servers) in comparisons {
        let results = bench.measure_interleaved(scenario.name, &servers, |server| {
            bench.with_paths(server, baseline_cache.path(), map_path, |baseline_host| {
                bench.with_server(server, |current_host| {
                    measure_round(&bench, scenario, [baseline_host, current_host])
                })
            })
        })?;
        rows.extend(results.iter().map(|series| format_row(scenario, series)));
    }
    report::print_conditions(options);
    report::print_table(
        "CPU time per request or delivery, with both hosts on the same core",
        [
            "Scenario",
            "Server",
            "Baseline, µs",
            "Current, µs",
            "Current / baseline",
            "Range",
        ],
        rows.into_iter(),
    );
    Ok(())
}

fn measure_round(
    bench: &Bench,
    scenario: &'static Scenario,
    hosts: [&ServerProcess; 2],
) -> Result<Round> {
    let mut workloads = run_concurrently(hosts, |host| bench.warm_up(scenario, host))?;
    let round = run_concurrently(workloads.each_mut(), Workload::measure)?;
    let was_compiling = run_concurrently(workloads.each_mut(), |workload| {
        Ok(workload.wait_for_compiler())
    })?;
    match was_compiling.contains(&true) {
        true => run_concurrently(workloads.each_mut(), Workload::measure),
        false => Ok(round),
    }
}

/// Calls `task` for the baseline's input and the current host's input, on one thread each.
fn run_concurrently<I: Send, O: Send>(
    inputs: [I; 2],
    task: impl Fn(I) -> Result<O> + Sync,
) -> Result<[O; 2]> {
    let [baseline, current] = thread::scope(|scope| {
        inputs
            .map(|input| scope.spawn(|| task(input)))
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    Ok([
        baseline.context("cannot measure the baseline host")?,
        current.context("cannot measure the current host")?,
    ])
}

fn format_row(scenario: &Scenario, Series { server, samples }: &Series<Round>) -> [String; 6] {
    let compute_ratio =
        |[baseline, current]: &Round| current.cpu_us_per_request / baseline.cpu_us_per_request;
    let (min, max) = samples.range(compute_ratio);
    [
        scenario.name.into(),
        server.title.into(),
        format!(
            "{:.2}",
            samples.median(|[baseline, _]| baseline.cpu_us_per_request)
        ),
        format!(
            "{:.2}",
            samples.median(|[_, current]| current.cpu_us_per_request)
        ),
        format!("{:.3}x", samples.median(compute_ratio)),
        format!("{min:.3}–{max:.3}"),
    ]
}

/// Finds a component in `directory`, which is either flat or has cargo's `examples/` subdirectory.
fn find_component(directory: &Path, relative_path: &Path) -> PathBuf {
    let path = directory.join(relative_path);
    match relative_path.file_name() {
        Some(file_name) if !path.exists() => directory.join(file_name),
        _ => path,
    }
}

/// Makes a path absolute, because servers run in the repository root. Fails if it does not exist.
fn resolve_path(path: &str) -> io::Result<PathBuf> {
    fs::canonicalize(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn component_lookup_prefers_cargo_layout_and_falls_back_to_flat_directory() {
        let directory = TempDir::new().unwrap();
        let (directory, relative_path) = (directory.path(), Path::new("examples/bench_api.wasm"));
        assert_eq!(
            find_component(directory, relative_path),
            directory.join("bench_api.wasm")
        );

        fs::create_dir(directory.join("examples")).unwrap();
        fs::write(directory.join(relative_path), "").unwrap();
        assert_eq!(
            find_component(directory, relative_path),
            directory.join(relative_path)
        );
    }
}
