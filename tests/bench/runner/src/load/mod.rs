//! The load generators, which fail on any invalid response or socket error unless stated.

pub mod h2load;
pub mod messages;
pub mod websocket;
pub mod workload;
pub mod wrk;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::client::Client;

pub const WARM_UP_DURATION: Duration = Duration::from_millis(500);
/// At this interval, sampling has no measurable cost for the server or the load generator.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
pub struct Summary {
    pub requests: u64,
    pub duration_us: u64,
    p99_us: u64,
    wrong_responses: u64,
    socket_errors: u64,
}

impl Summary {
    /// Summarises a run that had no failures.
    fn from_latencies(mut latencies: Vec<Duration>, elapsed: Duration) -> Result<Self> {
        ensure!(!latencies.is_empty(), "under load: no response");
        let requests = latencies.len();
        let (_, p99, _) = latencies.select_nth_unstable(requests * 99 / 100);
        Ok(Self {
            requests: requests as u64,
            duration_us: elapsed.as_micros() as u64,
            p99_us: p99.as_micros() as u64,
            wrong_responses: 0,
            socket_errors: 0,
        })
    }

    pub fn requests_per_second(&self) -> f64 {
        self.requests as f64 / self.duration_us as f64 * 1e6
    }

    pub fn successes_per_second(&self) -> f64 {
        self.requests.saturating_sub(self.wrong_responses) as f64 / self.duration_us as f64 * 1e6
    }

    pub fn p99_ms(&self) -> f64 {
        self.p99_us as f64 / 1e3
    }

    pub fn failure_count(&self) -> u64 {
        self.wrong_responses + self.socket_errors
    }
}

/// Validates one complete response per `SAMPLE_INTERVAL` while a load generator runs.
fn sample_responses(client: &Client, duration: Duration) -> Result<()> {
    let deadline = Instant::now() + duration;
    while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
        sleep(remaining.min(SAMPLE_INTERVAL));
        client
            .fetch_validated()
            .context("in a response sampled under load")?;
    }
    Ok(())
}
