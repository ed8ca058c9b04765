//! Warms up a server with a scenario's load generator, then measures its CPU time per request.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::messages::MessageGenerator;
use super::{Summary, WARM_UP_DURATION, h2load, wrk};
use crate::client::Client;
use crate::options::Options;
use crate::process::{ServerProcess, Usage, bytes_to_mib};
use crate::scenarios::Traffic;

/// Above this connection count the duration is doubled, which amortises the cost of the
/// connections that wrk opens at the start of each run.
const HIGH_CONNECTION_COUNT: u16 = 1000;

/// The result of one measurement under load.
pub struct LoadMetrics {
    pub requests_per_second: f64,
    pub cpu_us_per_request: f64,
    pub p99_ms: f64,
    /// The server's CPU utilisation. If it is well under 100, the load generator limits the rate.
    pub utilization_percent: f64,
    pub idle_mib: f64,
    pub loaded_mib: f64,
}

/// A load generator and the warmed-up server process that it targets.
pub struct Workload<'a> {
    process: &'a ServerProcess,
    generator: Generator,
    connections: u16,
    duration: Duration,
    idle_usage: Usage,
}

enum Generator {
    Wrk(Client),
    H2load(Client),
    Messages(MessageGenerator),
}

impl<'a> Workload<'a> {
    /// Reads the idle memory of `process`, then applies the load of `client.scenario` for `WARM_UP_DURATION`.
    pub fn warm_up(client: Client, process: &'a ServerProcess, options: &Options) -> Result<Self> {
        let scenario = client.scenario;
        let connections = scenario.connections.unwrap_or(options.connections);
        let duration_factor = if connections > HIGH_CONNECTION_COUNT {
            2
        } else {
            1
        };
        if let Traffic::Http { .. } = scenario.traffic {
            client.fetch_validated()?;
        }
        let idle_usage = process.read_usage();
        let generator = match scenario.traffic {
            Traffic::Messages(pattern) => {
                let mut generator =
                    MessageGenerator::open(scenario, pattern, process.address, connections)?;
                generator.run(WARM_UP_DURATION)?;
                Generator::Messages(generator)
            }
            Traffic::Http { .. } if scenario.is_http2() => {
                h2load::measure(&client, connections, WARM_UP_DURATION)?;
                Generator::H2load(client)
            }
            Traffic::Http { .. } => {
                wrk::warm_up(&client, connections)?;
                process.wait_for_compiler();
                Generator::Wrk(client)
            }
        };
        Ok(Self {
            process,
            generator,
            connections,
            duration: options.duration * duration_factor,
            idle_usage,
        })
    }

    pub fn measure(&mut self) -> Result<LoadMetrics> {
        let before = self.process.read_usage();
        let summary = self.generate_load()?;
        let after = self.process.read_usage();

        let cpu = after.cpu.checked_sub(before.cpu);
        let cpu = cpu.context("one of the server's processes exited during the measurement")?;
        let cpu_us = cpu.as_micros() as f64;
        Ok(LoadMetrics {
            requests_per_second: summary.requests_per_second(),
            cpu_us_per_request: cpu_us / summary.requests as f64,
            p99_ms: summary.p99_ms(),
            utilization_percent: cpu_us / summary.duration_us as f64 * 100.0,
            idle_mib: bytes_to_mib(self.idle_usage.resident_bytes),
            loaded_mib: bytes_to_mib(after.resident_bytes),
        })
    }

    /// After a wrk run, waits for any snapshot compilation. Returns true if there was one, in
    /// which case the last measurement includes the compiler's CPU time and must be repeated.
    pub fn wait_for_compiler(&self) -> bool {
        matches!(self.generator, Generator::Wrk(_)) && self.process.wait_for_compiler()
    }

    fn generate_load(&mut self) -> Result<Summary> {
        match &mut self.generator {
            Generator::Messages(generator) => generator.run(self.duration),
            Generator::H2load(client) => h2load::measure(client, self.connections, self.duration),
            Generator::Wrk(client) => {
                let initial_count = client.fetch_counter()?;
                let summary = wrk::measure(client, self.connections, self.duration)?;
                if let (Some(initial), Some(last)) = (initial_count, client.fetch_counter()?) {
                    let (increase, requests) = (last - initial, summary.requests);
                    ensure!(
                        increase >= requests,
                        "the counter increased by {increase}, expected at least {requests}"
                    );
                }
                Ok(summary)
            }
        }
    }
}
