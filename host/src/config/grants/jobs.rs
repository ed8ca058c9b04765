//! Reads `--job-queue` and the queue's limits from flags and the config file.

use std::{path::Path, time::Duration};

use super::urls::{self, RedactingParser, parse_name};
use crate::{
    capabilities::{
        queue::{Grants, Limits, Location},
        sql,
    },
    config::{
        document::Section,
        values::{parse_duration, parse_size},
    },
};

/// A shorter lease could expire during one commit.
const MIN_LEASE: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct JobOptions {
    /// Where durable jobs are stored: sqlite:PATH, postgres://…, or the name of a granted database
    /// [default: a SQLite file in --data-dir]
    #[arg(long, value_name = "URL", value_parser = RedactingParser(|text| parse_location(text, Path::new(""))))]
    job_queue: Option<Location>,
    /// Maximum number of stored jobs, including failed ones [default: 5000000]
    #[arg(long, value_name = "N", value_parser = parse_job_count)]
    max_jobs: Option<usize>,
    /// Quota for the stored jobs and their retained keys [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    job_queue_limit: Option<usize>,
    /// Time after which the jobs of a host that has died run again [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_lease)]
    job_lease: Option<Duration>,
}

impl JobOptions {
    pub(super) fn read(app: &mut Section<'_>) -> Self {
        let directory = app.get_directory();
        Self {
            job_queue: urls::read_url(app, "job_queue", |text| parse_location(text, directory)),
            max_jobs: app.read_value("max_jobs", parse_job_count),
            job_queue_limit: app.read_value("job_queue_limit", parse_size),
            job_lease: app.read_value("job_lease", parse_lease),
        }
    }

    pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
        Self {
            job_queue: self.job_queue.clone().or(defaults.job_queue.clone()),
            max_jobs: self.max_jobs.or(defaults.max_jobs),
            job_queue_limit: self.job_queue_limit.or(defaults.job_queue_limit),
            job_lease: self.job_lease.or(defaults.job_lease),
        }
    }

    pub(super) fn resolve_defaults(self) -> Grants {
        Grants {
            location: self.job_queue.map(Box::new),
            limits: Limits {
                max_jobs: self.max_jobs.unwrap_or(5_000_000),
                max_bytes: self.job_queue_limit.unwrap_or(1 << 30),
                lease_duration: self.job_lease.unwrap_or(Duration::from_secs(10)),
            },
        }
    }
}

/// Parses the `job_queue` setting. Paths in a URL are relative to `directory`.
fn parse_location(text: &str, directory: &Path) -> Result<Location, String> {
    let text = text.trim();
    if text.contains(':') {
        let location = sql::Location::parse(text, directory);
        return location
            .map(Location::Url)
            .map_err(|error| error.to_string());
    }
    parse_name(text).map(Location::Database).map_err(|_| {
        "expected `sqlite:PATH`, `postgres://USER:PASSWORD@HOST/DATABASE` or the name of a granted \
         database"
            .into()
    })
}

fn parse_job_count(text: &str) -> Result<usize, &'static str> {
    let count = text.trim().parse().ok().filter(|count| *count > 0);
    count.ok_or("expected a positive integer")
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = parse_duration(text)?;
    match lease >= MIN_LEASE {
        true => Ok(lease),
        false => Err(format!("the lease must be at least {MIN_LEASE:?}")),
    }
}
