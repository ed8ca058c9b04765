//! Measures the latency of `sillo-test`: host startup and shutdown, and each request.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sillo_test::TestClient;

use super::Study;
use crate::client::Client;
use crate::measure::Bench;
use crate::report::print_table;
use crate::samples::{Samples, iterate_rounds};
use crate::scenarios::{ECHO_LARGE, JSON, Scenario};
use crate::setup::{BENCH_APP, HOST, Requirement, Workspace};

pub const STUDY: Study = Study {
    name: "test-client",
    requirements: &[HOST, Requirement::Guest(BENCH_APP)],
    servers: &[],
    run,
};

const ROUND_DURATION: Duration = Duration::from_millis(500);

/// Re-executes the runner with `SILLO_HOST` set to the host under test. `sillo-test` reads the
/// host's path only from that variable, and a process cannot safely change its own environment.
pub fn reexec_with_host_variable(workspace: &Workspace) -> Result<()> {
    let program = workspace.host_binary();
    if env::var_os("SILLO_HOST").is_some_and(|current| current == program) {
        return Ok(());
    }
    let mut runner = Command::new(env::current_exe()?);
    runner
        .args(env::args_os().skip(1))
        .env("SILLO_HOST", program);
    Err(runner.exec().into())
}

fn run(bench: &Bench) -> Result<()> {
    let start = || {
        let app = TestClient::builder().app(bench.workspace.wasm.join("bench_app.wasm"));
        let cache = bench.warm_cache.path().as_os_str();
        anyhow::Ok(app.flags(["--cache-dir".as_ref(), cache]).start()?)
    };
    let client = start()?;
    let lifecycle_ms = measure_median_ms(bench, || {
        start()?.get(JSON.path).send().assert_status(200);
        Ok(())
    })?;
    let mut rows = vec![[
        "Start, one request and stop".into(),
        lifecycle_ms,
        String::new(),
    ]];
    for scenario in [&JSON, &ECHO_LARGE] {
        rows.push(compare_clients(bench, &client, scenario)?);
    }
    let header = [
        "With `sillo-test`, on one core",
        "ms",
        "A plain HTTP client, ms",
    ];
    print_table("The test client", header, rows.into_iter());
    Ok(())
}

fn compare_clients(
    bench: &Bench,
    client: &TestClient,
    scenario: &'static Scenario,
) -> Result<[String; 3]> {
    let plain_client = Client::new(
        scenario,
        client.url().trim_start_matches("http://").parse()?,
    );
    let expected = plain_client.fetch_validated()?;
    let test_client_ms = measure_median_ms(bench, || {
        let request = client.request(scenario.method, scenario.path);
        let response = request.body(&*plain_client.body).try_send()?;
        ensure!(
            response.text() == expected,
            "`sillo-test` and the plain client received different bodies"
        );
        Ok(())
    })?;
    let plain_client_ms = measure_median_ms(bench, || plain_client.fetch_validated().map(drop))?;
    Ok([scenario.title.into(), test_client_ms, plain_client_ms])
}

fn measure_median_ms(bench: &Bench, operation: impl Fn() -> Result<()>) -> Result<String> {
    let mut samples = Samples::new();
    for () in iterate_rounds(STUDY.name, bench.options.rounds) {
        let (start_time, mut count) = (Instant::now(), 0);
        while start_time.elapsed() < ROUND_DURATION {
            operation()?;
            count += 1;
        }
        samples.push((start_time.elapsed() / count).as_secs_f64() * 1e3);
    }
    Ok(format!("{:.3}", samples.median(|&ms| ms)))
}
