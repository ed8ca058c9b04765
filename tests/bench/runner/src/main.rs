//! Compares sillo-host with its peers. Tables go to standard output, progress to standard error.
//!
//! [`servers`], [`scenarios`] and [`goals`] declare the comparisons as data. Measurements with a
//! custom procedure are in [`studies`] and [`tenancy`]. [`groups`] lists all of them.

mod admin;
mod async_client;
mod client;
mod fixtures;
mod goals;
mod groups;
mod load;
mod measure;
mod options;
mod process;
mod report;
mod samples;
mod scenarios;
mod servers;
mod setup;
mod studies;
mod tenancy;
mod token;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::measure::Bench;
use crate::options::{Options, Subcommand};
use crate::setup::{HELLO, Requirement, Workspace};

fn main() -> Result<()> {
    let options = Options::parse();
    setup::require_program("wrk", "wrk")?;
    let comparisons = options.select_comparisons();
    if comparisons.iter().any(|(scenario, _)| scenario.is_http2()) {
        setup::require_program("h2load", "nghttp2-client")?;
    }
    process::raise_open_file_limit()?;
    let workspace = Workspace::locate(options.programs.as_deref())?;
    match &options.subcommand {
        Some(Subcommand::Compare(baseline)) => {
            studies::compare::run(&workspace, &options, baseline)
        }
        None => run_benchmark(&workspace, &options),
    }
}

fn run_benchmark(workspace: &Workspace, options: &Options) -> Result<()> {
    let (comparisons, startup_servers) = (
        options.select_comparisons(),
        options.select_startup_servers(),
    );
    let studies = options.select_studies();
    // Each server is listed once, with a scenario that it can serve.
    let mut servers: Vec<_> = startup_servers
        .iter()
        .map(|&server| (server, Some(&scenarios::JSON)))
        .collect();
    for (scenario, scenario_servers) in &comparisons {
        servers.extend(
            scenario_servers
                .iter()
                .map(|&server| (server, Some(*scenario))),
        );
    }
    let study_servers = studies
        .iter()
        .flat_map(|study| options.select_servers(study.servers));
    servers.extend(study_servers.map(|server| (server, None)));
    servers.sort_by_key(|(server, _)| server.command);
    servers.dedup_by_key(|(server, _)| server.command);
    ensure!(
        !servers.is_empty() || !studies.is_empty(),
        "none of the servers in --servers is used by the scenarios in --scenarios"
    );

    studies::test_client::reexec_with_host_variable(workspace)?;
    let reports_size = startup_servers.contains(&&servers::POOLED);
    let requirements: BTreeSet<_> = servers
        .iter()
        .flat_map(|(server, _)| server.requirements)
        .chain(studies.iter().flat_map(|study| study.requirements))
        .copied()
        .chain(reports_size.then_some(Requirement::Guest(HELLO)))
        .collect();
    if !options.no_build {
        workspace.prepare_requirements(&requirements)?;
    }

    let bench = Bench::new(workspace, options, &requirements)?;
    bench.fill_compile_caches(&servers)?;
    report::print_conditions(options);
    if !startup_servers.is_empty() {
        report::print_startup(&bench.measure_startup(&startup_servers)?);
    }
    if reports_size {
        report::print_hello_size(workspace.read_guest(HELLO)?.len());
    }
    let mut results = Vec::new();
    for (scenario, servers) in comparisons {
        let series = bench.measure_load(scenario, &servers)?;
        report::print_load(scenario, &series);
        results.push((scenario, series));
    }
    report::print_ratios(&results);
    report::print_gaps(&results);
    studies.iter().try_for_each(|study| (study.run)(&bench))
}
