//! Measures the rate of durable jobs against sillo's queue on Redis, their latency, and the effect
//! of a backlog.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ureq::Agent;

use super::Study;
use crate::client::{self, Client, TIMEOUT};
use crate::goals::{BACKLOG_RATE_PERCENT, JOB_LATENCY_MS, JOB_RATE};
use crate::load::{WARM_UP_DURATION, wrk};
use crate::measure::{Bench, Series};
use crate::process::ServerProcess;
use crate::report::{evaluate_goals, format_ratio_cells, print_table};
use crate::samples::{Samples, iterate_rounds};
use crate::scenarios::{PLAINTEXT, Scenario};
use crate::servers::{GRANIAN, GRANIAN_SERVE, POOLED, SILLO_HOST, Server};
use crate::setup::{BENCH_DURABLE, HOST, Requirement};

pub const RATE_STUDY: Study = Study {
    name: "jobs",
    requirements: &[],
    servers: &[&SQLITE, &POSTGRES, &GRANIAN_REDIS],
    run: run_rate_study,
};

pub const BACKLOG_STUDY: Study = Study {
    name: "job-backlog",
    requirements: &[],
    servers: &[&SQLITE, &POSTGRES],
    run: run_backlog_study,
};

pub const GUEST: &str = "{wasm}/examples/bench_durable.wasm";
/// Each process gets an empty queue, because its port is in the directory and the namespace.
const QUEUE_FLAGS: &str =
    "--data-dir {data}/jobs-{port} --namespace jobs-{port} --max-jobs 2000000";

const SQLITE: Server = Server {
    title: "sillo-host on SQLite",
    requirements: &[HOST, Requirement::Guest(BENCH_DURABLE)],
    command: &[SILLO_HOST, QUEUE_FLAGS, GUEST],
    ..POOLED
};

const POSTGRES: Server = Server {
    title: "sillo-host on PostgreSQL",
    requirements: &[
        HOST,
        Requirement::Guest(BENCH_DURABLE),
        Requirement::Postgres,
    ],
    command: &[SILLO_HOST, QUEUE_FLAGS, "--job-queue {postgres}", GUEST],
    ..POOLED
};

const GRANIAN_REDIS: Server = Server {
    title: "sillo on granian and Redis",
    requirements: &[Requirement::Python, Requirement::Redis],
    command: &[
        "env REDIS={redis} KEY_PREFIX=jobs-{port}:",
        GRANIAN_SERVE,
        "jobs:app",
    ],
    ..GRANIAN
};

const ENQUEUE: Scenario = Scenario {
    method: "POST",
    path: "/jobs",
    expected_body: Some(|| "queued".into()),
    ..PLAINTEXT
};

const LATENCY_SAMPLE_COUNT: usize = 200;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SMALL_BACKLOG: u64 = 20_000;
const LARGE_BACKLOG: u64 = 1_000_000;
const FILL_CLIENT_COUNT: u64 = 4;
const JOBS_PER_FILL_REQUEST: u64 = 100;

struct RateMetrics {
    jobs_per_second: f64,
    cpu_us_per_job: f64,
}

/// The rates of one server, in jobs per second, before and after it is given `LARGE_BACKLOG` jobs.
struct BacklogMetrics {
    other_queue: [f64; 2],
    drain: [f64; 2],
}

/// A client for the routes of `bench_durable`.
struct JobApp<'a> {
    bench: &'a Bench<'a>,
    process: &'a ServerProcess,
    agent: Agent,
}

fn run_rate_study(bench: &Bench) -> Result<()> {
    let servers = bench.options.select_servers(RATE_STUDY.servers);
    let rates = bench.measure_interleaved(RATE_STUDY.name, &servers, |server| {
        bench.with_server(server, |process| {
            JobApp::start(bench, process)?.measure_rate()
        })
    })?;
    print_rates(&rates);

    let mut rows = Vec::new();
    for server in servers.into_iter().filter(|server| server.is_product()) {
        let samples = bench.with_server(server, |process| {
            let app = JobApp::start(bench, process)?;
            let samples = (0..LATENCY_SAMPLE_COUNT).map(|_| app.measure_latency_ms());
            samples.collect::<Result<Samples<f64>>>()
        })?;
        let p99 = samples.p99(|&latency| latency);
        rows.push([
            server.title.into(),
            format!("{:.1}", samples.median(|&latency| latency)),
            format!("{p99:.1}"),
            format!("{}", JOB_LATENCY_MS.required),
            evaluate_goals(&[(JOB_LATENCY_MS, p99)]).into(),
        ]);
    }
    print_table(
        "From the call of `enqueue` to the start of the job, on an idle queue",
        ["Server", "Median, ms", "p99, ms", "Required", "Level met"],
        rows.into_iter(),
    );
    Ok(())
}

fn run_backlog_study(bench: &Bench) -> Result<()> {
    let mut rows = Vec::new();
    for server in bench.options.select_servers(BACKLOG_STUDY.servers) {
        let metrics = bench.with_server(server, |process| {
            JobApp::start(bench, process)?.measure_backlog()
        })?;
        for (case, [small, large]) in [
            ("Enqueue and run, in another queue", metrics.other_queue),
            ("Run the backlog", metrics.drain),
        ] {
            let percent = large / small * 100.0;
            rows.push([
                server.title.into(),
                case.into(),
                format!("{small:.0}"),
                format!("{large:.0}"),
                format!("{percent:.0}%"),
                evaluate_goals(&[(BACKLOG_RATE_PERCENT, percent)]).into(),
            ]);
        }
    }
    print_table(
        "Jobs per second, by the number of due jobs in the backlog",
        [
            "Server",
            "Work",
            &SMALL_BACKLOG.to_string(),
            &LARGE_BACKLOG.to_string(),
            "Retained",
            "Level met",
        ],
        rows.into_iter(),
    );
    Ok(())
}

impl<'a> JobApp<'a> {
    /// Warms up `process`, and waits until its queue is empty.
    fn start(bench: &'a Bench<'a>, process: &'a ServerProcess) -> Result<Self> {
        let agent = client::build_agent();
        let app = Self {
            bench,
            process,
            agent,
        };
        app.enqueue_and_run(WARM_UP_DURATION)?;
        process.wait_for_compiler();
        Ok(app)
    }

    fn measure_rate(&self) -> Result<RateMetrics> {
        let (cpu_before, start_time) = (self.process.read_usage().cpu, Instant::now());
        let job_count = self.enqueue_and_run(self.bench.options.duration)? as f64;
        let seconds = start_time.elapsed().as_secs_f64();
        let cpu = self.process.read_usage().cpu.saturating_sub(cpu_before);
        Ok(RateMetrics {
            jobs_per_second: job_count / seconds,
            cpu_us_per_job: cpu.as_micros() as f64 / job_count,
        })
    }

    /// Enqueues jobs for `duration`, waits until as many have run, and returns their number.
    fn enqueue_and_run(&self, duration: Duration) -> Result<u64> {
        let initial_count = self.fetch_number("/jobs/completed")?;
        let client = Client::new(&ENQUEUE, self.process.address);
        let job_count = wrk::measure(&client, self.bench.options.connections, duration)?.requests;
        self.wait_for_number("/jobs/completed", initial_count + job_count)?;
        Ok(job_count)
    }

    fn measure_latency_ms(&self) -> Result<f64> {
        self.post("/latency")?;
        Ok(self.wait_for_number("/latency", 1)? as f64 / 1e3)
    }

    fn measure_backlog(&self) -> Result<BacklogMetrics> {
        let (small_other, small_drain) = self.measure_with_backlog(SMALL_BACKLOG)?;
        self.wait_for_number("/backlog/completed", SMALL_BACKLOG)?;
        let (large_other, large_drain) = self.measure_with_backlog(LARGE_BACKLOG)?;
        Ok(BacklogMetrics {
            other_queue: [small_other, large_other],
            drain: [small_drain, large_drain],
        })
    }

    /// Returns the rate of another queue beside a paused backlog of `job_count` jobs, and then the
    /// rate at which `SMALL_BACKLOG` of those jobs run.
    fn measure_with_backlog(&self, job_count: u64) -> Result<(f64, f64)> {
        self.fill_backlog(job_count)?;
        let rounds = iterate_rounds(BACKLOG_STUDY.name, self.bench.options.rounds);
        let rates: Samples<_> = rounds
            .map(|()| self.measure_rate())
            .collect::<Result<_>>()?;

        self.post("/backlog/resume")?;
        let paused_count = self.fetch_number("/backlog/completed")? / SMALL_BACKLOG * SMALL_BACKLOG;
        let first_count = self.wait_for_number("/backlog/completed", paused_count + 1)?;
        let start_time = Instant::now();
        let last_count =
            self.wait_for_number("/backlog/completed", paused_count + SMALL_BACKLOG)?;
        Ok((
            rates.median(|rate| rate.jobs_per_second),
            (last_count - first_count) as f64 / start_time.elapsed().as_secs_f64(),
        ))
    }

    fn fill_backlog(&self, job_count: u64) -> Result<()> {
        let path = format!("/backlog/fill/{JOBS_PER_FILL_REQUEST}");
        let request_count = job_count / JOBS_PER_FILL_REQUEST / FILL_CLIENT_COUNT;
        let (agent, url) = (&self.agent, self.format_url(&path));
        let fill = || (0..request_count).try_for_each(|_| post(agent, &url));
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..FILL_CLIENT_COUNT).map(|_| scope.spawn(fill)));
            (threads.into_iter())
                .try_for_each(|thread| thread.join().expect("`fill` does not panic"))
        })
    }

    /// Polls `path` until its number is at least `minimum`, and fails if that stops changing.
    fn wait_for_number(&self, path: &str, minimum: u64) -> Result<u64> {
        let (mut last_number, mut last_change) = (0, Instant::now());
        loop {
            sleep(POLL_INTERVAL);
            let number = self.fetch_number(path)?;
            if number >= minimum {
                return Ok(number);
            }
            if number != last_number {
                (last_number, last_change) = (number, Instant::now());
            }
            ensure!(
                last_change.elapsed() < TIMEOUT,
                "{path} has been {number} for {TIMEOUT:?}; expected at least {minimum}"
            );
        }
    }

    fn fetch_number(&self, path: &str) -> Result<u64> {
        let response = self.agent.get(self.format_url(path)).call()?;
        Ok(client::read_success_body(response)?.parse()?)
    }

    fn post(&self, path: &str) -> Result<()> {
        post(&self.agent, &self.format_url(path))
    }

    fn format_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.process.address)
    }
}

fn post(agent: &Agent, url: &str) -> Result<()> {
    client::read_success_body(agent.post(url).send_empty()?).map(drop)
}

fn print_rates(results: &[Series<RateMetrics>]) {
    let get_rate =
        |series: &Series<RateMetrics>| series.samples.median(|metrics| metrics.jobs_per_second);
    let peer = results.iter().find(|series| !series.server.is_product());
    let format_row = |series: &Series<RateMetrics>| {
        let peer = peer.filter(|_| series.server.is_product());
        let ratio = peer.map(|peer| get_rate(series) / get_rate(peer));
        let [ratio, required, goal_status] = format_ratio_cells(JOB_RATE, ratio);
        let cpu_us = series.samples.median(|metrics| metrics.cpu_us_per_job);
        [
            series.server.title.into(),
            format!("{:.0}", get_rate(series)),
            format!("{cpu_us:.1}"),
            ratio,
            required,
            goal_status,
        ]
    };
    print_table(
        "An empty job, enqueued by a request and then run",
        [
            "Server",
            "Jobs/s",
            "CPU/job, µs",
            "Relative to sillo",
            "Required",
            "Level met",
        ],
        results.iter().map(format_row),
    );
}
