//! Tests the storage of durable jobs: its settings, quota and format, its replicas, and its faults.

mod faults;
mod format;
mod quota;
mod replicas;
mod settings;
mod tenancy;

use std::collections::BTreeSet;

use tempfile::TempDir;

use super::{QueueDatabase, get_sqlite_path};
use crate::support::{servers::Postgres, *};

/// This query parameter of `probe` delays a job for longer than any test runs.
const DELAYED: &str = "delay_ms=3600000";

impl QueueDatabase {
    /// Returns a launch of `probe` on this queue, with the additional `flags`.
    fn run_probe(&self, flags: &str) -> Launch {
        let launch = run("probe").arg("--job-queue").arg(self.get_url());
        launch.flags(flags)
    }

    #[track_caller]
    fn run_script(&self, sql: &str) {
        match self {
            Self::Sqlite(directory) => open_sqlite(directory).execute_batch(sql).unwrap(),
            Self::Postgres(server) => drop(server.run_psql(sql)),
        }
    }

    #[track_caller]
    fn fetch_integer(&self, sql: &str) -> i64 {
        match self {
            Self::Sqlite(directory) => {
                (open_sqlite(directory).query_row(sql, [], |row| row.get(0))).unwrap()
            }
            Self::Postgres(server) => server.run_psql(sql).parse().unwrap(),
        }
    }

    /// Waits until exactly `count` jobs match the SQL `condition`.
    #[track_caller]
    fn wait_for_jobs(&self, count: i64, condition: &str) {
        let sql = format!("select count(*) from sillo_jobs where {condition}");
        wait_until(&format!("{count} jobs have {condition}"), || {
            self.fetch_integer(&sql) == count
        });
    }

    /// Asserts that the quota's counters equal the sums of the jobs.
    #[track_caller]
    fn assert_usage_is_exact(&self) {
        for (counter, sum) in [
            (
                "job_count",
                "count(case when state <> 'succeeded' then 1 end)",
            ),
            ("byte_count", "coalesce(sum(size), 0)"),
        ] {
            let drift = self.fetch_integer(&format!(
                "select (select sum({counter}) from sillo_job_usage) - (select {sum} from sillo_jobs)"
            ));
            assert_eq!(drift, 0, "{counter}");
        }
    }
}

fn open_sqlite(directory: &TempDir) -> rusqlite::Connection {
    rusqlite::Connection::open(get_sqlite_path(directory)).unwrap()
}

/// Enqueues `probe`'s job for `key` with the query parameters `options`.
fn post_job(client: &Client, key: &str, options: &str) -> Reply {
    client.post(format!("/jobs/{key}?{options}"), "")
}

#[track_caller]
fn enqueue_job(client: &Client, key: &str, options: &str) {
    post_job(client, key, options).assert_status(202);
}

/// Returns the key of each run of `probe`'s job in `log`.
fn list_completed_keys(log: &Log) -> Vec<String> {
    let lines = log.get_guest_lines();
    let keys = lines
        .iter()
        .filter_map(|line| line.strip_prefix("job done "));
    keys.map(String::from).collect()
}

/// Waits until each of `keys` has run on one of `hosts`.
#[track_caller]
fn wait_for_keys(hosts: &[&Host], keys: &[impl AsRef<str>]) {
    wait_until("every job has run", || {
        let completed = hosts.iter().flat_map(|host| list_completed_keys(&host.log));
        let completed = BTreeSet::from_iter(completed);
        keys.iter().all(|key| completed.contains(key.as_ref()))
    });
}
