//! Parses the command line and selects the scenarios, servers and studies to run.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Parser, value_parser};

use crate::groups::{self, Group};
use crate::scenarios::{self, Scenario};
use crate::servers::{self, Server};
use crate::studies::Study;
use crate::studies::compare::Baseline;
use crate::tenancy::exhaustion;

/// `--scenarios` accepts this name for the startup measurement, which applies no load.
const STARTUP: &str = "startup";

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Run a baseline sillo-host and the current one at the same time on the same core, and
    /// compare their CPU time per request
    Compare(Baseline),
}

#[derive(Parser)]
#[command(about)]
pub struct Options {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,

    /// Scenarios or groups to run, separated by commas [default: all, or `core` for `compare`]
    #[arg(long, global = true, value_name = "NAMES", value_delimiter = ',', value_parser = build_scenario_parser())]
    scenarios: Vec<String>,

    /// Servers to compare, separated by commas [default: all]
    #[arg(long, global = true, value_name = "NAMES", value_delimiter = ',', value_parser = build_server_parser())]
    servers: Vec<String>,

    /// Duration of one measurement
    #[arg(long, global = true, default_value = "2s", value_parser = parse_duration)]
    pub duration: Duration,

    /// Number of measurements per server and scenario
    #[arg(long, global = true, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    pub rounds: u16,

    /// Number of concurrent connections, unless the scenario sets its own
    #[arg(long, global = true, default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    pub connections: u16,

    /// Number of tenants in `tenants`
    #[arg(long, default_value_t = 10_000, value_parser = build_count_parser())]
    pub tenants: usize,

    /// Number of distinct components that those tenants run
    #[arg(long, default_value_t = 4000, value_parser = build_count_parser())]
    pub components: usize,

    /// Number of those components that are SDK apps, which take far longer to compile
    #[arg(long, default_value_t = 64, value_parser = build_count_parser())]
    pub sdk_components: usize,

    /// Empty the compile cache of `tenants` first, to time a cold start again
    #[arg(long)]
    pub cold: bool,

    /// Highest number of concurrent requests in `waiting`
    #[arg(long, default_value_t = 10_000, value_parser = build_count_parser())]
    pub waiting: usize,

    /// Resources to exhaust in `exhaustion`, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = build_resource_parser())]
    resources: Vec<String>,

    /// Number of distinct components in `spread`
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u16).range(2..))]
    pub spread: u16,

    /// Number of times that `reloads` replaces the component
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u16).range(2..10_000))]
    pub reloads: u16,

    /// Number of tenants that `deploys` creates through the admin API
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    pub api_tenants: u16,

    /// Number of those tenants that get two deploys and a rollback
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..10_000))]
    pub deploys: u16,

    /// Number of WebSockets in `ws-idle`
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u16).range(2..))]
    pub sockets: u16,

    /// Use sillo-host and the native peers from this directory instead of building them
    #[arg(long, global = true, value_name = "DIRECTORY")]
    pub programs: Option<PathBuf>,

    /// Use the existing files in the target directory; build and install nothing
    #[arg(long, global = true)]
    pub no_build: bool,
}

impl Options {
    /// Returns each selected scenario with the selected servers that it measures.
    pub fn select_comparisons(&self) -> Vec<(&'static Scenario, Vec<&'static Server>)> {
        groups::ALL
            .iter()
            .flat_map(|group| {
                group
                    .scenarios
                    .iter()
                    .filter(|scenario| self.is_scenario_selected(group, scenario.name))
            })
            .map(|&scenario| (scenario, self.select_servers(scenario.servers)))
            .filter(|(_, servers)| !servers.is_empty())
            .collect()
    }

    /// Returns the selected servers whose startup time is measured.
    pub fn select_startup_servers(&self) -> Vec<&'static Server> {
        if self.is_scenario_selected(&groups::CORE, STARTUP) {
            self.select_servers(scenarios::STARTUP_SERVERS)
        } else {
            Vec::new()
        }
    }

    /// Returns the selected studies.
    pub fn select_studies(&self) -> Vec<&'static Study> {
        groups::ALL
            .iter()
            .flat_map(|group| {
                group
                    .studies
                    .iter()
                    .filter(|study| self.is_scenario_selected(group, study.name))
            })
            .filter(|study| match study.servers {
                [] => is_selected(&self.servers, servers::POOLED.name),
                servers => !self.select_servers(servers).is_empty(),
            })
            .collect()
    }

    fn is_scenario_selected(&self, group: &Group, name: &str) -> bool {
        if self.subcommand.is_some() && self.scenarios.is_empty() {
            return group.name == groups::CORE.name;
        }
        is_selected(&self.scenarios, group.name) || is_selected(&self.scenarios, name)
    }

    pub fn is_resource_selected(&self, name: &str) -> bool {
        is_selected(&self.resources, name)
    }

    pub fn select_servers(&self, servers: &[&'static Server]) -> Vec<&'static Server> {
        let servers = servers.iter().copied();
        servers
            .filter(|server| is_selected(&self.servers, server.name))
            .collect()
    }
}

fn is_selected(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|selected| selected == name)
}

fn build_scenario_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(groups::ALL.iter().flat_map(Group::names).chain([STARTUP]))
}

fn build_server_parser() -> PossibleValuesParser {
    let scenarios = groups::ALL.iter().flat_map(|group| group.scenarios);
    let servers = scenarios.flat_map(|scenario| scenario.servers);
    let names: BTreeSet<_> = servers.map(|server| server.name).collect();
    PossibleValuesParser::new(names)
}

fn build_resource_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(exhaustion::CASES.iter().map(|case| case.name))
}

/// The upper bound keeps a component id at six digits.
fn build_count_parser() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(2..=500_000)
}

fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(
        duration >= Duration::from_secs(1),
        "the duration must be at least 1s, because CPU time has a resolution of 10ms"
    );
    Ok(duration)
}
