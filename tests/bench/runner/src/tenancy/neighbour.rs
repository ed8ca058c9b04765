//! Measures a tenant's throughput and latency while a noisy neighbour saturates the CPU.

use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::host::{Host, Workers};
use super::tenant_set::TenantSet;
use crate::goals::{NEIGHBOUR_P99_MS as P99, NEIGHBOUR_THROUGHPUT_PERCENT as THROUGHPUT};
use crate::load::{Summary, wrk};
use crate::measure::Bench;
use crate::report::{evaluate_goals, print_table};
use crate::samples::{Samples, iterate_rounds};
use crate::scenarios::{BURN, JSON};
use crate::setup::{BENCH_APP, BENCH_NOISY};

const NOISY_TENANT: &str = "bench-noisy";
/// The limits are high, so that the host interrupts no spinning request during the measurement.
const NOISY_LIMITS: &str = "limits = { cpu = '3600s', request_timeout = '3600s' }";
const NOISY_REQUESTS: u16 = 64;
const NOISE_TIMEOUT: Duration = Duration::from_secs(10);
const NOISE_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The noisy tenant's activity in each element of a `Round`.
const NOISE_MODES: [&str; 3] = ["idle", "flooding", "spinning"];
type Round = [Sample; 3];

struct Sample {
    neighbour: Summary,
    noisy_cpu_percent: f64,
    noisy_requests_per_second: f64,
}

struct Configuration {
    workers: Workers,
    connections: u16,
    samples: Samples<Round>,
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut tenant_set = TenantSet::from_copies(bench.workspace, BENCH_APP, 1)?;
    tenant_set.write_component(NOISY_TENANT, &bench.workspace.read_guest(BENCH_NOISY)?)?;
    tenant_set.add(NOISY_TENANT, NOISY_TENANT, NOISY_LIMITS);
    Host::fill_cache(bench, &tenant_set)?;

    let default_connections = bench.options.connections;
    let mut configurations = [
        (Workers::One, default_connections),
        (Workers::Two, default_connections),
        (Workers::One, 1),
    ]
    .map(|(workers, connections)| Configuration {
        workers,
        connections,
        samples: Samples::new(),
    });
    for () in iterate_rounds("neighbour", bench.options.rounds) {
        for configuration in &mut configurations {
            let measure = |host: &Host| {
                measure_round(
                    host,
                    &tenant_set,
                    configuration.connections,
                    bench.options.duration,
                )
            };
            configuration.samples.push(Host::with_tenants(
                bench,
                &tenant_set,
                configuration.workers,
                measure,
            )?);
        }
    }
    print_report(&configurations);
    Ok(())
}

fn measure_round(
    host: &Host,
    tenant_set: &TenantSet,
    connections: u16,
    duration: Duration,
) -> Result<Round> {
    let (neighbour, noisy) = tenant_set.names.split_at(1);
    let client = host.create_client(&JSON, neighbour);
    wrk::warm_up(&client, connections)?;
    let sample = || {
        let (before, start_time) = (host.admin.get_app(NOISY_TENANT)?, Instant::now());
        let neighbour = wrk::measure(&client, connections, duration)?;
        let (after, seconds) = (
            host.admin.get_app(NOISY_TENANT)?,
            start_time.elapsed().as_secs_f64(),
        );
        Ok(Sample {
            neighbour,
            noisy_cpu_percent: (after.cpu_seconds - before.cpu_seconds) / seconds * 100.0,
            noisy_requests_per_second: (after.requests - before.requests) as f64 / seconds,
        })
    };
    let alone = sample()?;
    let (_, flooded) = wrk::run_during(&host.create_client(&BURN, noisy), NOISY_REQUESTS, sample)?;
    wait_until_running(host, 0)?;
    Ok([alone, flooded, run_while_spinning(host, sample)?])
}

fn run_while_spinning<T>(host: &Host, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    let spin = |_| {
        let mut connection = TcpStream::connect(host.process.address)?;
        write!(
            connection,
            "GET /spin HTTP/1.1\r\nhost: {NOISY_TENANT}\r\n\r\n"
        )?;
        Ok(connection)
    };
    let _connections = (0..NOISY_REQUESTS).map(spin).collect::<Result<Vec<_>>>()?;
    wait_until_running(host, NOISY_REQUESTS)?;
    let result = operation()?;
    let running = host.admin.get_app(NOISY_TENANT)?.running;
    ensure!(
        running == NOISY_REQUESTS,
        "{running} requests are still spinning, expected {NOISY_REQUESTS}"
    );
    Ok(result)
}

fn wait_until_running(host: &Host, requests: u16) -> Result<()> {
    let start_time = Instant::now();
    loop {
        let running = host.admin.get_app(NOISY_TENANT)?.running;
        if running == requests {
            return Ok(());
        }
        ensure!(
            start_time.elapsed() < NOISE_TIMEOUT,
            "the noisy tenant has {running} running requests after {NOISE_TIMEOUT:?}, expected {requests}"
        );
        sleep(NOISE_POLL_INTERVAL);
    }
}

fn print_report(configurations: &[Configuration]) {
    let format_row = |configuration: &Configuration, mode_index: usize| {
        let median = |metric: fn(&Sample) -> f64| {
            configuration
                .samples
                .median(|round| metric(&round[mode_index]))
        };
        let rate = |sample: &Sample| sample.neighbour.requests_per_second();
        let retained_percent = configuration
            .samples
            .median(|round| rate(&round[mode_index]) / rate(&round[0]) * 100.0);
        let p99 = median(|sample| sample.neighbour.p99_ms());
        let unless_idle = |cell: String| if mode_index == 0 { String::new() } else { cell };
        [
            (configuration.workers as u8).to_string(),
            configuration.connections.to_string(),
            NOISE_MODES[mode_index].into(),
            format!("{:.0}", median(rate)),
            unless_idle(format!("{retained_percent:.0}%")),
            format!("{p99:.2}"),
            format!("{:.0}%", median(|sample| sample.noisy_cpu_percent)),
            format!("{:.0}", median(|sample| sample.noisy_requests_per_second)),
            unless_idle(format!("{}%, {} ms", THROUGHPUT.required, P99.required)),
            unless_idle(format!("{}%, {} ms", THROUGHPUT.target, P99.target)),
            unless_idle(evaluate_goals(&[(THROUGHPUT, retained_percent), (P99, p99)]).into()),
        ]
    };
    print_table(
        &format!(
            "{} beside a tenant that floods with {}, or spins in {NOISY_REQUESTS}",
            JSON.title, BURN.title
        ),
        [
            "Workers",
            "Connections",
            "Noisy tenant",
            "Requests/s",
            "Retained",
            "p99, ms",
            "Noisy CPU",
            "Noisy requests/s",
            "Required",
            "Target",
            "Level met",
        ],
        configurations.iter().flat_map(|configuration| {
            (0..NOISE_MODES.len()).map(move |mode_index| format_row(configuration, mode_index))
        }),
    );
}
