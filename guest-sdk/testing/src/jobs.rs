//! Runs the app's durable jobs.

use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};

use crate::{TestClient, error::Context, process::Request};

/// The outcome of one attempt of a job.
///
/// ```no_run
/// let client = sillo_test::TestClient::start()?;
/// client.post("/users").body("ada@example.test").send();
/// let attempts = client.run_due_jobs();
/// assert_eq!(attempts[0].assert_success().name, "send-welcome");
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct JobAttempt {
    /// The job's id.
    pub id: u64,
    /// The name under which the app registered the job.
    pub name: String,
    /// The name of the job's queue.
    pub queue: String,
    /// The number of this attempt, from 1.
    pub attempt: u32,
    /// The error's message, or `None` if the job succeeded.
    pub error: Option<String>,
    /// The delay before the next attempt, or `None` if the job succeeded or has failed permanently.
    pub retry_delay: Option<Duration>,
    arguments: String,
}

impl JobAttempt {
    /// Deserializes the job's arguments.
    ///
    /// # Panics
    ///
    /// Panics if they are not the JSON of a `T`.
    #[track_caller]
    pub fn arguments<T: DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.arguments).or_panic(format_args!("cannot decode {self:#?}"))
    }

    /// Asserts that the job succeeded, and returns the attempt.
    ///
    /// # Panics
    ///
    /// Panics if it failed. The message includes the error.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.error.is_none(), "the job failed: {self:#?}");
        self
    }
}

impl TestClient {
    /// Runs one attempt of each job that is due, one at a time, and returns the outcomes in that
    /// order. A job that these enqueue waits for the next call.
    ///
    /// # Panics
    ///
    /// Panics if the queue fails, the client's timeout expires, or the host has exited.
    #[track_caller]
    pub fn run_due_jobs(&self) -> Vec<JobAttempt> {
        self.run_jobs(false)
    }

    /// Does the same as [`run_due_jobs`](Self::run_due_jobs), but also runs delayed jobs and
    /// retries without waiting for their time.
    ///
    /// # Panics
    ///
    /// Panics if the queue fails, the client's timeout expires, or the host has exited.
    #[track_caller]
    pub fn run_pending_jobs(&self) -> Vec<JobAttempt> {
        self.run_jobs(true)
    }

    #[track_caller]
    fn run_jobs(&self, include_delayed: bool) -> Vec<JobAttempt> {
        let attempts = self.call(&Request::RunJobs {
            include_delayed,
            timeout: self.settings.timeout,
        });
        attempts.or_panic("cannot run the jobs")
    }
}
