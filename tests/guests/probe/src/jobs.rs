//! A durable job that fails a chosen number of attempts.

use std::time::Duration;

use sillo_guest::prelude::*;

pub fn router() -> Router {
    Router::new("")
        .job(Job::new("print-key").attempts(u32::MAX), print_key)
        .post("/jobs/{key}", enqueue_job)
}

#[model]
struct JobOptions {
    #[serde(default)]
    delay_ms: u64,
    #[serde(default)]
    failures: u32,
}

async fn enqueue_job(
    Path(key): Path<String>,
    Query(options): Query<JobOptions>,
) -> Result<StatusCode> {
    enqueue(print_key, (key.clone(), options.failures))
        .key(key)
        .delay(Duration::from_millis(options.delay_ms))
        .await?;
    Ok(StatusCode::ACCEPTED)
}

async fn print_key((key, failures): (String, u32), job: RunningJob) -> Result {
    if job.attempt() <= failures {
        return Err(Error::internal(format_args!(
            "attempt {} of job {key} fails on request",
            job.attempt()
        )));
    }
    println!("job done {key}");
    Ok(())
}
