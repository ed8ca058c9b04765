//! Measures the latency from a file save to the new response, in a new app under `sillo-host dev`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Study;
use crate::client;
use crate::goals::SAVE_SECONDS;
use crate::measure::Bench;
use crate::process::{ServerProcess, find_free_addresses};
use crate::report::print_table;
use crate::samples::{Samples, iterate_rounds};
use crate::setup::{self, HOST};

pub const STUDY: Study = Study {
    name: "dev",
    requirements: &[HOST],
    servers: &[],
    run,
};

/// The app that `sillo-host new` generates returns this text from `/`.
const GREETING: &str = "Hello, World!";
/// The first build may compile all of the SDK's dependencies.
const BUILD_TIMEOUT: Duration = Duration::from_secs(900);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// This delay before each save lets the previous version stop.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);

fn run(bench: &Bench) -> Result<()> {
    let program = bench.workspace.host_binary();
    let parent = TempDir::new()?;
    let app = parent.path().join("saved-app");
    setup::run_command(Command::new(&program).arg("new").arg(&app))?;

    let (address, _) = find_free_addresses()?;
    let arguments: [OsString; 6] = [
        "env".into(),
        // With a persistent target directory, the dependencies are not rebuilt in each run.
        format!("CARGO_TARGET_DIR={}", bench.workspace.target.display()).into(),
        program.into(),
        "dev".into(),
        format!("--listen={address}").into(),
        format!("--cache-dir={}", bench.warm_cache.path().display()).into(),
    ];
    eprintln!("dev: building a new app");
    let mut host = ServerProcess::spawn(arguments, &app, address, &bench.cores)?;
    let samples = measure_saves(bench, &mut host, &app.join("src/lib.rs"));
    let samples = samples.with_context(|| host.format_failure("sillo-host dev"))?;

    let (seconds, (min, max)) = (samples.median(|&time| time), samples.range(|&time| time));
    let goal_status = if seconds <= SAVE_SECONDS {
        "target"
    } else {
        "**no**"
    };
    print_table(
        "From a save to the new response under `sillo-host dev`, on two cores",
        ["Seconds", "Range", "Target", "Level met"],
        [[
            format!("{seconds:.2}"),
            format!("{min:.2}–{max:.2}"),
            SAVE_SECONDS.to_string(),
            goal_status.into(),
        ]]
        .into_iter(),
    );
    Ok(())
}

fn measure_saves(bench: &Bench, host: &mut ServerProcess, source: &Path) -> Result<Samples<f64>> {
    let original = fs::read_to_string(source)?;
    ensure!(
        original.contains(GREETING),
        "the generated app's source does not contain `{GREETING}`"
    );
    wait_for_body(host, GREETING)?;
    let mut samples = Samples::new();
    for (number, ()) in iterate_rounds(STUDY.name, bench.options.rounds).enumerate() {
        sleep(SAVE_INTERVAL);
        let text = format!("Saved {number} times before");
        let save_time = Instant::now();
        fs::write(source, original.replace(GREETING, &text))?;
        wait_for_body(host, &text)?;
        samples.push(save_time.elapsed().as_secs_f64());
    }
    Ok(samples)
}

fn wait_for_body(host: &mut ServerProcess, text: &str) -> Result<()> {
    let (agent, url) = (client::build_agent(), format!("http://{}/", host.address));
    let body = || agent.get(&url).call()?.body_mut().read_to_string();
    let timeout = host.started.elapsed() + BUILD_TIMEOUT;
    host.wait_until(timeout, POLL_INTERVAL, || {
        body().is_ok_and(|body| body == text)
    })
}
