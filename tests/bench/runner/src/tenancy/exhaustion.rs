//! Measures a tenant's errors and throughput while another exhausts one of the host's resources.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, PipeReader};
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::clients::{
    Demand, HoldingClients, build_background_runtime, get_start_delay, start_upstream,
};
use super::host::{Host, HostOptions, Workers};
use super::tenant_set::TenantSet;
use crate::admin::Metrics;
use crate::client::{TIMEOUT, build_agent};
use crate::goals::EXHAUSTION_THROUGHPUT_PERCENT as THROUGHPUT;
use crate::load::{Summary, wrk};
use crate::measure::Bench;
use crate::report::{evaluate_goals, print_table};
use crate::samples::Samples;
use crate::scenarios::JSON;
use crate::setup::RESOURCES_APP;

const NOISY_TENANT: &str = "noisy";
const NEIGHBOUR: &str = "neighbour";
const NOISY_DATABASE_COUNT: usize = 32;
/// The number of concurrent requests with which the neighbour uses the exhausted resource.
const PROBE_COUNT: usize = 8;
const PROBE_LOG_PATH: &str = "/log/probe-line";
/// At the default `--log-limit`, a tenant needs about 20 s to fill the log's buffer.
const EXHAUSTION_TIMEOUT: Duration = Duration::from_secs(30);
const EXHAUSTION_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Case {
    pub name: &'static str,
    /// An argument of sillo-host that changes a limit from its default.
    flag: Option<&'static str>,
    /// An argument of `prlimit`, from which the host derives a lower limit.
    rlimit: Option<&'static str>,
    demand: Demand,
    /// The number of the noisy tenant's clients. `None` is a tenth more than the instance limit.
    client_count: Option<usize>,
    /// A route of the neighbour that needs the resource.
    probe_path: &'static str,
    evidence: Evidence,
}

/// What shows that the resource is exhausted.
#[derive(Clone, Copy)]
enum Evidence {
    /// The gauge with this name is above half of its limit. The host keeps a reserve and a margin
    /// for growth, so one tenant cannot reach the limit itself.
    Gauge(&'static str),
    /// `sillo_refusals_total` has a series whose `limit` label contains this text.
    Refusal(&'static str),
}

const INSTANCES: Case = Case {
    name: "instances",
    flag: None,
    rlimit: None,
    demand: Demand::Stream("/hold/memory/0"),
    client_count: None,
    probe_path: "/wait/100",
    evidence: Evidence::Gauge("sillo_host_instances"),
};

/// The runner has the same limit on open files as the host, so it can exhaust only a lower one.
const IDLE_CONNECTIONS: Case = Case {
    name: "idle-connections",
    rlimit: Some("--nofile=4096"),
    demand: Demand::Connection("GET /json HTTP/1.1"),
    client_count: Some(4500),
    evidence: Evidence::Refusal("file_descriptor"),
    ..INSTANCES
};

pub const CASES: &[Case] = &[
    Case {
        name: "memory",
        flag: Some("--host-memory-limit=1GiB"),
        demand: Demand::Stream("/hold/memory/8"),
        client_count: Some(200),
        probe_path: "/allocate/2",
        evidence: Evidence::Gauge("sillo_host_memory_bytes"),
        ..INSTANCES
    },
    INSTANCES,
    IDLE_CONNECTIONS,
    Case {
        name: "stalled-uploads",
        demand: Demand::Connection("POST /echo HTTP/1.1\r\ncontent-length: 100"),
        ..IDLE_CONNECTIONS
    },
    Case {
        name: "subscribers",
        demand: Demand::Stream("/events"),
        client_count: Some(21_000),
        probe_path: "/events",
        evidence: Evidence::Refusal("subscriber"),
        ..INSTANCES
    },
    // The default `--outbound-concurrency` would refuse the calls first.
    Case {
        name: "descriptors",
        flag: Some("--outbound-concurrency=10000"),
        rlimit: IDLE_CONNECTIONS.rlimit,
        demand: Demand::Stream("/hold/calls/10"),
        client_count: Some(400),
        probe_path: "/call",
        evidence: Evidence::Gauge("sillo_host_descriptors"),
    },
    Case {
        name: "threads",
        demand: Demand::Stream("/hold/queries/db{n}"),
        client_count: Some(NOISY_DATABASE_COUNT),
        probe_path: "/query/db0",
        evidence: Evidence::Gauge("sillo_host_threads"),
        ..INSTANCES
    },
    Case {
        name: "log",
        demand: Demand::Stream("/hold/log"),
        client_count: Some(1),
        probe_path: PROBE_LOG_PATH,
        evidence: Evidence::Refusal("log_buffer"),
        ..INSTANCES
    },
];

struct Outcome {
    client_count: usize,
    /// Describes the case's evidence. It is `None` if the resource was not exhausted.
    evidence: Option<String>,
    /// The `limit` labels of `sillo_refusals_total`.
    refusing_limits: BTreeSet<String>,
    error_count: u64,
    rate_alone: f64,
    rate: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    let runtime = build_background_runtime()?;
    let tenant_set = create_tenants(bench, &start_upstream(&runtime)?)?;
    Host::fill_cache(bench, &tenant_set)?;
    let mut rows = Vec::new();
    let mut cases = CASES
        .iter()
        .filter(|case| bench.options.is_resource_selected(case.name));
    let result = cases.try_for_each(|case| {
        eprintln!("exhaustion: {}", case.name);
        rows.push(format_row(case, &run_case(bench, &tenant_set, case)?));
        Ok(())
    });
    print_table(
        &format!("{} beside a tenant that exhausts a resource", JSON.title),
        [
            "Resource",
            "Changed limits",
            "Noisy clients",
            "Exhaustion",
            "Refused by",
            "Errors",
            "Requests/s",
            "Retained",
            "Required",
            "Target",
            "Level met",
        ],
        rows.into_iter(),
    );
    result
}

fn create_tenants(bench: &Bench, upstream: &str) -> Result<TenantSet> {
    let mut tenant_set = TenantSet::new(bench.workspace, RESOURCES_APP)?;
    tenant_set.write_component("app", &bench.workspace.read_guest(RESOURCES_APP)?)?;
    for (name, database_count) in [(NEIGHBOUR, 1), (NOISY_TENANT, NOISY_DATABASE_COUNT)] {
        let format_grant = |index| format!("databases.db{index} = 'sqlite:{name}-{index}.db', ");
        let databases = String::from_iter((0..database_count).map(format_grant));
        let keys =
            format!("{databases}env.UPSTREAM = '{upstream}', allow_outbound = ['{upstream}']");
        tenant_set.add(name, "app", &keys);
    }
    Ok(tenant_set)
}

fn run_case(bench: &Bench, tenant_set: &TenantSet, case: &Case) -> Result<Outcome> {
    // The log's buffer fills only while standard error blocks, so the pipe is read only at the end.
    let log_pipe = (case.probe_path == PROBE_LOG_PATH).then(io::pipe);
    let (log_reader, stderr) = log_pipe.transpose()?.unzip();
    let options = HostOptions {
        flag: case.flag,
        rlimit: case.rlimit,
        stderr,
        ..HostOptions::new(Workers::One)
    };
    Host::start(bench, tenant_set, options)?.run(|host| {
        let mut outcome = measure_neighbour(bench, host, case)?;
        if let Some(log_reader) = log_reader {
            outcome.error_count += count_missing_probe_lines(log_reader);
        }
        Ok(outcome)
    })
}

fn measure_neighbour(bench: &Bench, host: &Host, case: &Case) -> Result<Outcome> {
    let options = bench.options;
    let client = host.create_client(&JSON, &[NEIGHBOUR.into()]);
    let measure_load = || {
        let (mut summaries, mut error_count) = (Samples::new(), 0);
        for _ in 0..options.rounds {
            let summary = wrk::count_failures(&client, options.connections, options.duration)?;
            error_count += summary.failure_count();
            summaries.push(summary);
        }
        anyhow::Ok((summaries.median(Summary::successes_per_second), error_count))
    };
    wrk::warm_up(&client, options.connections)?;
    let (rate_alone, error_count) = measure_load()?;
    ensure!(
        error_count == 0,
        "{error_count} requests failed before the noisy tenant had any"
    );

    let instance_limit = host.admin.metrics()?.get_limit("sillo_host_instances")?;
    let client_count = case
        .client_count
        .unwrap_or(instance_limit as usize * 11 / 10);
    let address = host.process.address;
    let _clients = HoldingClients::start(address, NOISY_TENANT, case.demand, client_count)?;
    sleep(get_start_delay(client_count));
    let evidence = wait_until_exhausted(host, case.evidence)?;

    let probe_error_count = count_failed_probes(host, case.probe_path);
    let (rate, error_count) = measure_load()?;
    let metrics = host.admin.metrics()?;
    Ok(Outcome {
        client_count,
        evidence,
        refusing_limits: metrics.list_refusing_limits().map(String::from).collect(),
        error_count: probe_error_count + error_count,
        rate_alone,
        rate,
    })
}

/// Waits until the noisy tenant has stopped growing and the host shows `evidence`, and describes
/// that. Returns `None` after `EXHAUSTION_TIMEOUT`.
fn wait_until_exhausted(host: &Host, evidence: Evidence) -> Result<Option<String>> {
    let (start_time, mut previous_usage) = (Instant::now(), 0);
    while start_time.elapsed() < EXHAUSTION_TIMEOUT {
        sleep(EXHAUSTION_POLL_INTERVAL);
        let app = host.admin.get_app(NOISY_TENANT)?;
        let usage = app.instances + app.subscribers;
        if usage <= previous_usage
            && let Some(description) = find_evidence(&host.admin.metrics()?, evidence)?
        {
            return Ok(Some(description));
        }
        previous_usage = usage;
    }
    Ok(None)
}

fn find_evidence(metrics: &Metrics, evidence: Evidence) -> Result<Option<String>> {
    Ok(match evidence {
        Evidence::Gauge(name) => {
            let (used, limit) = (metrics.get_gauge(name)?, metrics.get_limit(name)?);
            (used > limit / 2).then(|| format!("{used} of {limit}"))
        }
        Evidence::Refusal(text) => {
            let mut limits = metrics.list_refusing_limits();
            let is_refused = limits.any(|limit| limit.contains(text));
            is_refused.then(|| "refused".into())
        }
    })
}

/// Sends `PROBE_COUNT` concurrent requests on new connections, and returns how many failed.
fn count_failed_probes(host: &Host, path: &str) -> u64 {
    let url = format!("http://{}{path}", host.process.address);
    let send_probe = || build_agent().get(&url).header("host", NEIGHBOUR).call();
    // The responses are kept until all have arrived, because an event stream ends on drop.
    let results = thread::scope(|scope| {
        let probes = [(); PROBE_COUNT].map(|()| scope.spawn(send_probe));
        probes.map(|probe| probe.join().expect("a probe does not panic"))
    });
    let mut failure_count = 0;
    for result in results {
        let status = result.map(|response| response.status());
        if !matches!(status, Ok(status) if status == 200) {
            eprintln!("exhaustion: the neighbour's `{path}` failed: {status:?}");
            failure_count += 1;
        }
    }
    failure_count
}

fn count_missing_probe_lines(log_reader: PipeReader) -> u64 {
    let (sender, receiver) = mpsc::channel();
    let text = PROBE_LOG_PATH.trim_start_matches("/log/");
    // The thread ends when the host exits.
    thread::spawn(move || {
        let lines = BufReader::new(log_reader).lines().map_while(Result::ok);
        for _ in lines.filter(|line| line.ends_with(text)) {
            _ = sender.send(());
        }
    });
    let found = (0..PROBE_COUNT).take_while(|_| receiver.recv_timeout(TIMEOUT).is_ok());
    (PROBE_COUNT - found.count()) as u64
}

fn format_row(case: &Case, outcome: &Outcome) -> [String; 11] {
    let retained_percent = outcome.rate / outcome.rate_alone * 100.0;
    let level = match outcome {
        Outcome {
            error_count: 1.., ..
        } => "**neither**",
        Outcome { evidence: None, .. } => "**not exhausted**",
        _ => evaluate_goals(&[(THROUGHPUT, retained_percent)]),
    };
    let flag = case.flag.map(|flag| format!("`{flag}`"));
    let rlimit = case.rlimit.map(|rlimit| format!("`prlimit {rlimit}`"));
    [
        case.name.into(),
        Vec::from_iter(rlimit.into_iter().chain(flag)).join(", "),
        outcome.client_count.to_string(),
        outcome.evidence.clone().unwrap_or_default(),
        Vec::from_iter(outcome.refusing_limits.iter().cloned()).join(", "),
        outcome.error_count.to_string(),
        format!("{:.0}", outcome.rate),
        format!("{retained_percent:.0}%"),
        format!("0, {}%", THROUGHPUT.required),
        format!("0, {}%", THROUGHPUT.target),
        level.into(),
    ]
}
