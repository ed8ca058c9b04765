//! Measures how many requests can wait in one app's handlers at once, and the memory of each.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::clients::{build_background_runtime, get_start_delay};
use super::host::{Host, Workers};
use super::tenant_set::TenantSet;
use crate::goals::WAITING_REQUESTS;
use crate::measure::Bench;
use crate::report::{evaluate_goals, print_table};
use crate::setup::RESOURCES_APP;

/// The last request must start its wait before the first one has waited this long.
const WAIT_DURATION: Duration = Duration::from_secs(6);
/// The time from the first request to the memory reading.
const SAMPLE_DELAY: Duration = Duration::from_millis(5500);
/// This exceeds the host's request timeout, so that a queued request gets the host's response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(45);

/// The start and the end of one request's wait, as its handler reports them.
type Interval = [SystemTime; 2];

struct Attempt {
    sent_count: usize,
    served_count: usize,
    /// The number of served requests that were waiting in their handlers at the memory reading.
    concurrent_count: usize,
    charged_bytes: f64,
    resident_bytes: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    // A host's only tenant is exempt from the sharing rule, so an idle one is added.
    let tenant_set = TenantSet::from_copies(bench.workspace, RESOURCES_APP, 2)?;
    Host::fill_cache(bench, &tenant_set)?;
    let make_attempt = |count| {
        eprintln!("waiting: sending {count} requests");
        Host::with_tenants(bench, &tenant_set, Workers::Two, |host| {
            send_requests(host, &tenant_set.names[0], count)
        })
    };

    let (required_count, max_count) = (WAITING_REQUESTS.required as usize, bench.options.waiting);
    let mut attempts = Vec::new();
    if required_count < max_count {
        attempts.push(make_attempt(required_count)?);
    }
    let last = attempts.push_mut(make_attempt(max_count)?);
    if (1..max_count).contains(&last.concurrent_count) {
        let count = last.concurrent_count;
        attempts.push(make_attempt(count)?);
    }
    print_report(&attempts);
    Ok(())
}

fn send_requests(host: &Host, tenant: &str, count: usize) -> Result<Attempt> {
    let read_memory = || {
        let resident_bytes = host.process.read_usage().resident_bytes;
        let charged_bytes = host.admin.metrics()?.get_gauge("sillo_host_memory_bytes")?;
        anyhow::Ok((charged_bytes as f64, resident_bytes as f64))
    };
    let (runtime, address) = (build_background_runtime()?, host.process.address);
    // The first request maps the app's code, which is no part of a request's memory.
    runtime.block_on(send_request(address, tenant.into(), Duration::ZERO))?;
    let (charged_before, resident_before) = read_memory()?;

    let requests = Vec::from_iter((0..count).map(|index| {
        let request = send_request(address, tenant.into(), WAIT_DURATION);
        runtime.spawn(async move {
            tokio::time::sleep(get_start_delay(index)).await;
            timeout(RESPONSE_TIMEOUT, request).await?
        })
    }));
    sleep(SAMPLE_DELAY);
    let sample_time = SystemTime::now();
    let (charged_bytes, resident_bytes) = read_memory()?;

    let (mut intervals, mut first_error) = (Vec::new(), None);
    for result in runtime.block_on(join_all(requests)) {
        match result? {
            Ok(interval) => intervals.push(interval),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    if let Some(error) = first_error {
        eprintln!("waiting: the first failure was: {error:#}");
    }
    let is_waiting = |[start, end]: &&Interval| (*start..*end).contains(&sample_time);
    Ok(Attempt {
        sent_count: count,
        served_count: intervals.len(),
        concurrent_count: intervals.iter().filter(is_waiting).count(),
        charged_bytes: charged_bytes - charged_before,
        resident_bytes: resident_bytes - resident_before,
    })
}

async fn send_request(address: SocketAddr, tenant: String, duration: Duration) -> Result<Interval> {
    let millis = duration.as_millis();
    let request =
        format!("GET /wait/{millis} HTTP/1.1\r\nhost: {tenant}\r\nconnection: close\r\n\r\n");
    let (mut stream, mut response) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    let (head, body) = response
        .split_once("\r\n\r\n")
        .context("the host closed the connection without a response")?;
    ensure!(
        head.starts_with("HTTP/1.1 200"),
        "expected status 200, found `{head:.12}` with the body `{body:.200}`"
    );
    Ok(serde_json::from_str(body)?)
}

fn print_report(attempts: &[Attempt]) {
    let format_row = |attempt: &Attempt| {
        let concurrent_count = attempt.concurrent_count as f64;
        let format_kib = |bytes: f64| format!("{:.0}", bytes / 1024.0 / concurrent_count);
        let level = match attempt.served_count == attempt.sent_count {
            true => evaluate_goals(&[(WAITING_REQUESTS, concurrent_count)]),
            false => "**neither**",
        };
        [
            attempt.sent_count.to_string(),
            attempt.served_count.to_string(),
            attempt.concurrent_count.to_string(),
            format_kib(attempt.charged_bytes),
            format_kib(attempt.resident_bytes),
            WAITING_REQUESTS.required.to_string(),
            WAITING_REQUESTS.target.to_string(),
            level.into(),
        ]
    };
    print_table(
        &format!("Requests to one app that each wait for {WAIT_DURATION:?}"),
        [
            "Sent",
            "Served",
            "Waiting at once",
            "Charged per request, KiB",
            "Resident per request, KiB",
            "Required",
            "Target",
            "Level met",
        ],
        attempts.iter().map(format_row),
    );
}
