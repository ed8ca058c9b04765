//! Tests durable jobs as an app uses them, on SQLite and on PostgreSQL.

mod faults;
mod lifespan;
mod manifests;
mod options;

use super::QueueDatabase;
use crate::support::*;

/// The delay or duration, in milliseconds, of a job that no test waits for.
const HOUR_MS: u64 = 3_600_000;

impl QueueDatabase {
    /// Grants the database as `main`, and keeps the queue in it.
    fn format_flags(&self) -> String {
        format!("--database main={} --job-queue main", self.get_url())
    }

    /// Returns the config table of `jobs-app` on this queue, as the app `shop` with additional `keys`.
    fn format_app(&self, keys: &str) -> String {
        let url = self.get_url();
        format_app(
            "shop",
            "jobs-app",
            &format!("databases.main = '{url}'\njob_queue = 'main'\n{keys}"),
        )
    }

    /// Returns a launch of `jobs-app` on this queue, with an admin port and the additional `flags`.
    fn run(&self, flags: &str) -> Launch {
        run("jobs-app")
            .admin()
            .flags(self.format_flags())
            .flags(flags)
    }
}

/// Enqueues the job `name` with the query parameters `options`, and returns the response.
#[track_caller]
fn enqueue(client: &Client, name: &str, label: &str, options: &str) -> Value {
    let reply = client.post(format!("/jobs/{name}?label={label}&{options}"), "");
    reply.assert_ok();
    reply.json()
}

/// Returns the number after `name=` in a log line.
#[track_caller]
fn parse_field(line: &str, name: &str) -> u64 {
    let (_, rest) = line.split_once(&format!(" {name}=")).unwrap();
    rest.split(' ').next().unwrap().parse().unwrap()
}

/// Waits until the metrics count `count` runs of the job `name` with `outcome`. Those outcomes have
/// then been stored.
#[track_caller]
fn wait_for_runs(host: &Host, name: &str, outcome: &str, count: usize) {
    let sample = format!(r#",name="{name}",outcome="{outcome}"}} {count}"#);
    let is_match =
        |line: &str| line.starts_with("sillo_job_runs_total{") && line.ends_with(&sample);
    wait_until(&format!("a job metric ends with {sample}"), || {
        host.admin()
            .get("/metrics")
            .assert_ok()
            .lines()
            .any(is_match)
    });
}

fn find_all_lines(hosts: &[Host], pattern: &str) -> Vec<String> {
    Vec::from_iter(hosts.iter().flat_map(|host| host.log.find_lines(pattern)))
}
