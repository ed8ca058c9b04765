//! Background tasks and schedules. Tests match the names of `job`, `heartbeat` and `tick` in the
//! log.

use std::time::{Duration, UNIX_EPOCH};

use sillo_guest::prelude::*;

use crate::read_variable;

pub fn router() -> Router {
    let mut router = Router::new("")
        .task(job)
        .task(heartbeat)
        .on_startup(spawn_startup_tasks)
        .on_startup(finish_startup)
        .on_shutdown(|| println!("too late: {}", spawn(heartbeat, ()).is_err()))
        .post("/job", async |Json(order): Json<Job>| spawn(job, order))
        .post("/unlisted", async || spawn(tick, ()));
    if let Some(millis) = read_variable("EVERY_MS").and_then(|text| text.parse().ok()) {
        router = router.schedule(Schedule::every(Duration::from_millis(millis)), tick);
    }
    if let Some(expression) = read_variable("CRON") {
        let zone = read_variable("ZONE").unwrap_or("Asia/Kathmandu".into());
        router = router.schedule(
            Schedule::cron(expression.replace('_', " ")).time_zone(zone),
            tick,
        );
    }
    router
}

#[model]
#[derive(Default)]
#[serde(default)]
struct Job {
    name: String,
    millis: u64,
    then: String,
}

async fn job(Job { name, millis, then }: Job, state: State) -> Result {
    println!("{name} begins");
    sleep(Duration::from_millis(millis)).await;
    match &*then {
        "fail" => return Err(Error::internal("boom")),
        "panic" => panic!("boom"),
        "spin" => loop {
            std::hint::black_box(());
        },
        "chain" => spawn(
            job,
            Job {
                name: "second".into(),
                millis,
                then: String::new(),
            },
        )?,
        "respawn" => spawn(
            job,
            Job {
                name: name.clone(),
                millis,
                then: then.clone(),
            },
        )?,
        "publish" => Channel::new("news").publish(name.as_str())?,
        _ => {}
    }
    println!("{name} ends, ready: {}", state.require::<bool>("ready")?);
    Ok(())
}

async fn heartbeat() {
    while timeout(Duration::from_secs(3600), stopping())
        .await
        .is_none()
    {}
    println!("heartbeat told: {}", is_stopping());
}

fn spawn_startup_tasks() -> Result {
    if read_variable("AT_STARTUP").is_some() {
        spawn(
            job,
            Job {
                name: "early".into(),
                ..Job::default()
            },
        )?;
        spawn(heartbeat, ())?;
    }
    Ok(())
}

async fn finish_startup(state: State) -> Result {
    if let Some(outcome) = read_variable("AT_STARTUP") {
        sleep(Duration::from_millis(50)).await;
        assert_ne!(outcome, "fail");
    }
    state.set("ready", &true)
}

async fn tick() -> Result {
    println!("tick {}", UNIX_EPOCH.elapsed()?.as_millis());
    sleep(Duration::from_millis(
        read_variable("TICK_MS").map_or(Ok(0), |text| text.parse())?,
    ))
    .await;
    println!("tock");
    Ok(())
}
