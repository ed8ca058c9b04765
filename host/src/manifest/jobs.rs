//! The manifest's entries for durable jobs, and their validation.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

const MAX_NAME_BYTES: usize = 128;
#[cfg(test)]
const NAME_PATTERN: &str = "^[A-Za-z0-9_.:/-]+$";
/// The longest backoff or timeout, which is one year.
pub const MAX_JOB_DELAY_MS: u64 = 365 * 24 * 60 * 60 * 1000;

/// The handler and options of a durable job. Stored jobs use those of the version that runs them.
#[derive(Clone, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct JobEntry {
    /// The id that the host passes to `run-task`.
    pub id: u32,
    /// The name by which stored jobs find this handler. It is unique among the app's components.
    #[cfg_attr(test, schemars(length(max = MAX_NAME_BYTES), pattern(NAME_PATTERN)))]
    pub name: String,
    /// The queue in which the job runs. The default is the queue `default`, with no limit.
    pub queue: Option<QueueEntry>,
    /// The maximum number of attempts, including the first.
    #[serde(default = "get_default::<20>")]
    #[cfg_attr(test, schemars(range(min = 1, max = u32::MAX)))]
    pub attempts: u64,
    /// The delay before the first retry, in milliseconds. It doubles with each further retry.
    #[serde(default = "get_default::<1000>")]
    #[cfg_attr(test, schemars(range(max = MAX_JOB_DELAY_MS)))]
    pub backoff_ms: u64,
    /// The delay at which the doubling stops, in milliseconds. It is at least `backoff_ms`.
    #[serde(default = "get_default::<3_600_000>")]
    #[cfg_attr(test, schemars(range(max = MAX_JOB_DELAY_MS)))]
    pub max_backoff_ms: u64,
    /// The time after which an attempt is aborted and fails, in milliseconds.
    #[serde(default = "get_default::<600_000>")]
    #[cfg_attr(test, schemars(range(min = 1, max = MAX_JOB_DELAY_MS)))]
    pub timeout_ms: u64,
    /// The priority of a job that is enqueued without one. Higher priorities start first.
    #[serde(default)]
    pub priority: i32,
}

/// A named queue. All jobs that name it must give it the same `concurrency`.
#[derive(Clone, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct QueueEntry {
    /// The name that identifies the queue across versions and replicas.
    #[cfg_attr(test, schemars(length(max = MAX_NAME_BYTES), pattern(NAME_PATTERN)))]
    pub name: String,
    /// The maximum number of the queue's jobs that run at once, in all versions and replicas.
    #[cfg_attr(test, schemars(range(min = 1)))]
    pub concurrency: Option<u32>,
}

fn get_default<const VALUE: u64>() -> u64 {
    VALUE
}

impl JobEntry {
    pub fn queue_name(&self) -> &str {
        self.queue.as_ref().map_or("default", |queue| &queue.name)
    }

    pub(super) fn validate(&self) -> Result<()> {
        validate_name("job", &self.name)?;
        (self.validate_options()).with_context(|| format!("invalid job `{}`", self.name))
    }

    fn validate_options(&self) -> Result<()> {
        for (member, value, min, max) in [
            ("attempts", self.attempts, 1, u32::MAX.into()),
            ("backoff_ms", self.backoff_ms, 0, MAX_JOB_DELAY_MS),
            (
                "max_backoff_ms",
                self.max_backoff_ms,
                self.backoff_ms,
                MAX_JOB_DELAY_MS,
            ),
            ("timeout_ms", self.timeout_ms, 1, MAX_JOB_DELAY_MS),
        ] {
            ensure!(
                (min..=max).contains(&value),
                "`{member}` is {value}; expected {min} to {max}"
            );
        }
        if let Some(QueueEntry { name, concurrency }) = &self.queue {
            validate_name("queue", name)?;
            ensure!(
                *concurrency != Some(0),
                "the `concurrency` of queue `{name}` is 0; expected at least 1"
            );
        }
        Ok(())
    }
}

fn validate_name(subject: &str, name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.:/-".contains(&byte);
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed),
        "invalid {subject} name {:?}; expected 1 to {MAX_NAME_BYTES} ASCII letters, digits or \
         characters of `_.:/-`",
        format!("{name:.200}")
    );
    Ok(())
}
