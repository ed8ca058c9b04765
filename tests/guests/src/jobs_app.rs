//! Durable jobs with each option. A job logs its attempts, and behaves as its arguments say.
#![cfg(target_arch = "wasm32")]

use std::{
    env,
    time::{Duration, UNIX_EPOCH},
};

use sillo_guest::{Enqueue, prelude::*, serde_json};

#[sillo_guest::app]
fn app() -> App {
    let millis = Duration::from_millis;
    let retried = Job::new("retried")
        .attempts(4)
        .backoff(millis(200), millis(400));
    let timed = Job::new("timed").attempts(2).timeout(millis(500));
    let limited = Queue::new("limited").concurrency(2);
    let app = App::new()
        .job("plain", run_job::<0>)
        .job(retried, run_job::<1>)
        .job(timed.backoff(Duration::ZERO, Duration::ZERO), run_job::<2>)
        .job(Job::new("urgent").priority(5), run_job::<3>)
        .job(Job::new("limited").queue(limited), run_job::<4>)
        .job(Job::new("bulk").queue(Queue::new("bulk")), run_job::<5>)
        .task(log_task)
        .command("enqueue", || enqueue_from_hook("command"))
        .post("/jobs/{name}", enqueue_job)
        .post("/unregistered", async || {
            enqueue(log_task, ()).await.map(drop)
        })
        .get("/errors", list_stored_errors);
    let app = match env::var("ENQUEUE_IN_HOOKS") {
        Ok(_) => app
            .on_startup(start)
            .on_shutdown(|| enqueue_from_hook("shutdown-job")),
        Err(_) => app,
    };
    let app = match env::var("SCHEDULE") {
        Ok(_) => app.schedule(Schedule::cron("0 0 29 2 *"), write_report),
        Err(_) => app,
    };
    let invalid = Job::new("invalid");
    let invalid = match get_setting("INVALID").as_str() {
        "name" => Job::new("send\nmail"),
        "attempts" => invalid.attempts(0),
        "backoff" => invalid.backoff(millis(2), millis(1)),
        "timeout" => invalid.timeout(Duration::ZERO),
        "concurrency" => invalid.queue(Queue::new("closed").concurrency(0)),
        "duplicate" => Job::new("plain"),
        "conflict" => invalid.queue(Queue::new("limited")),
        _ => return add_versioned_job(app),
    };
    app.job(invalid, || ())
}

fn add_versioned_job(app: App) -> App {
    match get_setting("VERSIONED").as_str() {
        "absent" => app,
        "incompatible" => app.job("versioned", |_: Vec<u8>| ()),
        "renamed" => app
            .job("renamed", run_job::<6>)
            .job("versioned", run_job::<6>),
        _ => app.job("versioned", run_job::<6>),
    }
}

#[model]
#[derive(Default)]
#[serde(default)]
struct Work {
    label: String,
    /// The job waits for this long, and then requests `url` unless it is empty.
    sleep_ms: u64,
    url: String,
    /// The number of attempts that fail, in the way that `error` names.
    failures: u32,
    error: String,
}

#[model]
struct Options {
    delay_ms: Option<u64>,
    at_ms: Option<u64>,
    priority: Option<i32>,
    key: Option<String>,
    /// `commit` or `rollback`.
    transaction: Option<String>,
}

fn get_setting(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// `INDEX` makes each job's handler a distinct function.
async fn run_job<const INDEX: u8>(work: Work, _: State, job: RunningJob) -> Result {
    let (label, version) = (&work.label, get_setting("VERSION"));
    info!(
        "{label} begins attempt={} last={} version={version} id={} time={}",
        job.attempt(),
        job.is_last_attempt(),
        job.id(),
        UNIX_EPOCH.elapsed()?.as_millis()
    );
    // A version that has `NO_SLEEP` finishes the jobs that another could not.
    if work.sleep_ms > 0 && env::var("NO_SLEEP").is_err() {
        sleep(Duration::from_millis(work.sleep_ms)).await;
    }
    if !work.url.is_empty() {
        client::get(&work.url).send().await?;
    }
    if job.attempt() <= work.failures {
        return Err(match work.error.as_str() {
            "panic" => panic!("{label} panics"),
            "permanent" => Error::internal("no retry can succeed").permanent(),
            "retry-after" => Error::new(429, "rate limited").header("Retry-After", 2),
            "secret" => {
                let message = format!("{}\0{}", get_setting("TOKEN"), "é".repeat(50_000));
                Error::internal(format_args!("the token is {message}")).permanent()
            }
            _ => Error::internal(format_args!("{label} fails")),
        });
    }
    info!("{label} ends");
    Ok(())
}

async fn write_report() -> Result {
    info!("report is written");
    match get_setting("SCHEDULE").as_str() {
        "fail" => Err(Error::internal("the report fails\x1b[2J")),
        _ => Ok(()),
    }
}

fn log_task() {
    info!("task runs, job={:?}", RunningJob::current());
}

async fn start() -> Result {
    enqueue_from_hook("startup-job").await?;
    sleep(Duration::from_millis(300)).await;
    info!("startup ends");
    spawn(log_task, ())
}

async fn enqueue_from_hook(label: &str) -> Result {
    let work = Work {
        label: label.into(),
        ..Work::default()
    };
    enqueue(run_job::<0>, work).await.map(drop)
}

fn prepare_enqueue(name: &str, work: Work) -> Enqueue<'static> {
    match name {
        "plain" => enqueue(run_job::<0>, work),
        "retried" => enqueue(run_job::<1>, work),
        "timed" => enqueue(run_job::<2>, work),
        "urgent" => enqueue(run_job::<3>, work),
        "limited" => enqueue(run_job::<4>, work),
        "bulk" => enqueue(run_job::<5>, work),
        _ => enqueue(run_job::<6>, work),
    }
}

async fn enqueue_job(
    Path(name): Path<String>,
    Query(work): Query<Work>,
    Query(options): Query<Options>,
) -> Result<Json<serde_json::Value>> {
    let label = work.label.clone();
    let mut job = prepare_enqueue(&name, work);
    if let Some(millis) = options.delay_ms {
        job = job.delay(Duration::from_millis(millis));
    }
    if let Some(millis) = options.at_ms {
        job = job.at(UNIX_EPOCH + Duration::from_millis(millis));
    }
    if let Some(priority) = options.priority {
        job = job.priority(priority);
    }
    if let Some(key) = options.key {
        job = job.key(key);
    }
    let enqueued = match options.transaction.as_deref() {
        None => job.await?,
        Some(ending) => {
            let transaction = Database::named("main").begin().await?;
            let enqueued = job.transaction(&transaction).await?;
            sleep(Duration::from_millis(200)).await;
            info!("{label} is about to {ending}");
            match ending {
                "commit" => transaction.commit().await?,
                _ => transaction.rollback().await?,
            }
            enqueued
        }
    };
    Ok(Json(
        serde_json::json!({ "id": enqueued.id, "is_duplicate": enqueued.is_duplicate }),
    ))
}

async fn list_stored_errors() -> Result<Json<Vec<String>>> {
    let sql = "select error from sillo_jobs where state = 'failed' order by id";
    let rows: Vec<(Vec<u8>,)> = Database::named("main").fetch_all(sql, ()).await?;
    let errors = rows.into_iter().map(|(error,)| String::from_utf8(error));
    Ok(Json(errors.collect::<Result<_, _>>()?))
}
