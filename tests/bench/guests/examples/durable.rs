//! Enqueues and runs jobs that only count themselves, and streams objects through the bucket `files`.
#![cfg(target_arch = "wasm32")]

use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use sillo_guest::prelude::*;

const FILES: Bucket = Bucket::from_static("files");
const BACKLOG: Queue = Queue::new("backlog").concurrency(32);
/// While this key of `app.state` exists, the backlog's running jobs wait, so that it does not drain.
const PAUSED_KEY: &str = "backlog.paused";
const PAUSE_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .job("count", count_job)
        .job("record-latency", record_latency)
        .job(Job::new("backlog").queue(BACKLOG), count_backlog_job)
        .post("/jobs", enqueue_job)
        .get("/jobs/completed", async |state: State| {
            format_number(&state, "completed")
        })
        .post("/latency", enqueue_timed_job)
        .get("/latency", async |state: State| {
            format_number(&state, "latency")
        })
        .post("/backlog/fill/{count:int}", fill_backlog)
        .post("/backlog/resume", async |state: State| {
            state.delete(PAUSED_KEY).map(drop)
        })
        .get("/backlog/completed", async |state: State| {
            format_number(&state, "backlog.completed")
        })
        .put("/objects/{key}", put_object)
        .get("/objects/{key}", get_object)
}

fn format_number(state: &State, key: &str) -> Result<String> {
    Ok(state.get::<u64>(key)?.unwrap_or(0).to_string())
}

async fn enqueue_job() -> Result<&'static str> {
    enqueue(count_job, ()).await?;
    Ok("queued")
}

async fn count_job(state: State) -> Result {
    state.increment("completed", 1).map(drop)
}

async fn enqueue_timed_job(state: State) -> Result {
    state.delete("latency")?;
    enqueue(record_latency, SystemTime::now()).await.map(drop)
}

/// Stores the microseconds since `enqueue_time`, which include the commit of the enqueue.
async fn record_latency(enqueue_time: SystemTime, state: State) -> Result {
    state.set(
        "latency",
        &u64::try_from(enqueue_time.elapsed()?.as_micros())?,
    )
}

async fn fill_backlog(Path(count): Path<usize>, state: State) -> Result {
    state.set(PAUSED_KEY, &true)?;
    let enqueues = (0..count).map(|_| enqueue(count_backlog_job, ()).into_future());
    try_join_all(enqueues).await.map(drop)
}

async fn count_backlog_job(state: State) -> Result {
    while state.get::<bool>(PAUSED_KEY)?.is_some() {
        sleep(PAUSE_POLL_INTERVAL).await;
    }
    state.increment("backlog.completed", 1).map(drop)
}

async fn put_object(Path(key): Path<String>, request: Request) -> Result {
    FILES.receive(key, request).await.map(drop)
}

async fn get_object(Path(key): Path<String>) -> Result<Response> {
    FILES.serve(key).await
}
