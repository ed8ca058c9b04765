//! Generates HTTP/1.1 load with wrk. Except in `count_failures`, any invalid response or socket
//! error is an error.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{Summary, WARM_UP_DURATION, sample_responses};
use crate::client::{Client, TIMEOUT};

/// This limit stops wrk only if the runner is killed before it can send SIGINT.
const MAX_DURATION: Duration = Duration::from_secs(3600);

enum Validation<'a> {
    /// wrk compares every status and body, which slows it down.
    EveryResponse { body: &'a str },
    /// wrk counts only error statuses, while the runner samples complete responses.
    Sample,
}

/// Applies full load for `WARM_UP_DURATION`, validating every response.
pub fn warm_up(client: &Client, connections: u16) -> Result<()> {
    let body = &client.fetch_from_each_host()?;
    run_for(
        client,
        connections,
        WARM_UP_DURATION,
        Validation::EveryResponse { body },
    )
    .map(drop)
}

pub fn measure(client: &Client, connections: u16, duration: Duration) -> Result<Summary> {
    run_for(client, connections, duration, Validation::Sample)
}

/// Applies load for `duration`, and only counts error statuses and socket errors.
pub fn count_failures(client: &Client, connections: u16, duration: Duration) -> Result<Summary> {
    let (summary, ()) = run_wrk(client, connections, duration, Validation::Sample, || {
        sleep(duration);
        Ok(())
    })?;
    Ok(summary)
}

/// Applies load until `operation` returns, validating every response.
pub fn run_during<T>(
    client: &Client,
    connections: u16,
    operation: impl FnOnce() -> Result<T>,
) -> Result<(Summary, T)> {
    let body = &client.fetch_from_each_host()?;
    let validation = Validation::EveryResponse { body };
    let (summary, result) = run_wrk(client, connections, MAX_DURATION, validation, operation)?;
    Ok((ensure_no_failure(summary)?, result))
}

fn run_for(
    client: &Client,
    connections: u16,
    duration: Duration,
    validation: Validation,
) -> Result<Summary> {
    let operation = || sample_responses(client, duration);
    let (summary, ()) = run_wrk(client, connections, duration, validation, operation)?;
    ensure_no_failure(summary)
}

fn run_wrk<T>(
    client: &Client,
    connections: u16,
    max_duration: Duration,
    validation: Validation,
    operation: impl FnOnce() -> Result<T>,
) -> Result<(Summary, T)> {
    let directory = tempfile::tempdir()?;
    let write_file = |name: &str, content: &str| {
        let path = directory.path().join(name);
        fs::write(&path, content).map(|()| path)
    };
    let mut wrk = Command::new("wrk");
    wrk.arg("--threads=1")
        .arg(format!("--connections={connections}"));
    // wrk accepts only whole seconds, so it gets a longer duration and is stopped with SIGINT.
    wrk.arg(format!("--duration={}", max_duration.as_secs() + 2));
    wrk.arg(format!("--timeout={}", TIMEOUT.as_secs()));
    for (name, value) in &client.headers {
        wrk.arg(format!("--header={name}: {value}"));
    }
    wrk.arg("--script")
        .arg(write_file("wrk.lua", include_str!("wrk.lua"))?);
    wrk.args([&client.url, "--", client.scenario.method])
        .arg(write_file("request", &client.body)?)
        .arg(write_file("hosts", &client.hosts.join("\n"))?);
    if let Validation::EveryResponse { body } = validation {
        wrk.arg(write_file("expected", body)?)
            .arg(client.scenario.expected_status.to_string())
            .args(client.scenario.expected_body.is_none().then_some("counter"));
    }

    let wrk = wrk.stdout(Stdio::piped()).spawn()?;
    let result = operation();
    kill_process(Pid::from_child(&wrk), Signal::INT)?;
    let output = wrk.wait_with_output()?;
    let result = result?;
    ensure!(output.status.success(), "wrk exited with {}", output.status);
    Ok((
        parse_summary(&String::from_utf8_lossy(&output.stdout))?,
        result,
    ))
}

/// Parses the JSON summary that `wrk.lua` prints as the last line of `output`.
fn parse_summary(output: &str) -> Result<Summary> {
    serde_json::from_str(output.lines().last().unwrap_or_default())
        .with_context(|| format!("cannot read the output of wrk:\n{output}"))
}

fn ensure_no_failure(summary: Summary) -> Result<Summary> {
    let Summary {
        requests,
        wrong_responses,
        socket_errors,
        ..
    } = summary;
    ensure!(
        requests > 0 && summary.failure_count() == 0,
        "under load: {requests} responses, {wrong_responses} wrong, {socket_errors} socket errors"
    );
    Ok(summary)
}
