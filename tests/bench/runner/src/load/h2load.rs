//! Generates HTTP/2 load with h2load, which reports each status but only the total body length.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::{Summary, sample_responses};
use crate::client::Client;

const STREAMS_PER_CONNECTION: u16 = 8;

/// Sends GET requests without the scenario's headers, with `in_flight` concurrent requests.
pub fn measure(client: &Client, in_flight: u16, duration: Duration) -> Result<Summary> {
    let body_bytes = client.fetch_validated()?.len() as u64;
    let log = NamedTempFile::new()?;
    let h2load = Command::new("h2load")
        .arg(format!(
            "--clients={}",
            in_flight.div_ceil(STREAMS_PER_CONNECTION)
        ))
        .arg(format!("--max-concurrent-streams={STREAMS_PER_CONNECTION}"))
        .arg(format!("--duration={}ms", duration.as_millis()))
        .arg(format!("--log-file={}", log.path().display()))
        .arg(&client.url)
        .stdout(Stdio::piped())
        .spawn()?;
    let sample_result = sample_responses(client, duration);
    let output = h2load.wait_with_output()?;
    sample_result?;
    ensure!(
        output.status.success(),
        "h2load exited with {}",
        output.status
    );

    let latencies = parse_latencies(
        &fs::read_to_string(log.path())?,
        client.scenario.expected_status,
    )?;
    let summary = Summary::from_latencies(latencies, duration)?;
    let report = String::from_utf8_lossy(&output.stdout);
    // Requests still in flight at the end of the run may also have received their bodies.
    let max_responses = summary.requests + u64::from(in_flight + STREAMS_PER_CONNECTION);
    let expected = summary.requests * body_bytes..=max_responses * body_bytes;
    ensure!(
        report.contains(" 0 failed, 0 errored, 0 timeout")
            && parse_data_bytes(&report).is_some_and(|bytes| expected.contains(&bytes)),
        "under load, requests failed or the bodies were not {expected:?} bytes:\n{report}"
    );
    Ok(summary)
}

/// Parses h2load's log, whose lines hold a request's start time, status and latency in microseconds.
fn parse_latencies(log: &str, expected_status: u16) -> Result<Vec<Duration>> {
    let parse_latency = |line: &str| {
        let mut fields = line.split('\t').skip(1).map(str::parse::<u64>);
        let (status, micros) = (fields.next()?.ok()?, fields.next()?.ok()?);
        (status == u64::from(expected_status)).then(|| Duration::from_micros(micros))
    };
    log.lines()
        .map(|line| {
            parse_latency(line).with_context(|| format!("under load, h2load logged `{line}`"))
        })
        .collect()
}

/// Parses the body byte count from a report line such as `traffic: …, 2.64KB (2700) data`.
fn parse_data_bytes(report: &str) -> Option<u64> {
    let (before, _) = report.split_once(") data")?;
    before.rsplit_once('(')?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_status_fails_the_run() {
        let expected = [31, 45].map(Duration::from_micros);
        assert_eq!(
            parse_latencies("1\t200\t31\n2\t200\t45\n", 200).unwrap(),
            expected
        );
        assert!(parse_latencies("1\t200\t31\n2\t503\t45\n", 200).is_err());
        assert!(parse_latencies("1\t-1\t31\n", 200).is_err());
    }
}
