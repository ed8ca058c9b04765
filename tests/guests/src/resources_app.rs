//! An app that uses each of the resources that tenants share, for the soak test and the benchmark.
//! A `/hold` route keeps its resource until the client disconnects, so its response ends only if
//! the host refuses the resource. `UPSTREAM` is the origin of a server with `/hello` and `/hang`.
#![cfg(target_arch = "wasm32")]

use std::{
    env,
    hint::black_box,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use sillo_guest::{prelude::*, serde_json::json};

const ENDLESS_QUERY: &str =
    "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n";

const READERS_PER_DATABASE: usize = 4;

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .on_startup(async || println!("hook startup"))
        .on_shutdown(async || println!("hook shutdown"))
        .get("/json", async || Json(json!({"message": "Hello, World!"})))
        .get("/wait/{millis}", wait_for_timer)
        .get("/allocate/{mib}", async |Path(mib): Path<usize>| {
            Json(allocate_memory(mib).len())
        })
        .get("/call", async || call_upstream("hello").await)
        .get("/query/{database}", async |Path(database): Path<String>| {
            run_query(database, "select 1").await.map(Json)
        })
        .get("/log/{text}", async |Path(text): Path<String>| {
            info!("{text}");
            text
        })
        .post("/echo", async |text: String| text)
        .get("/events", async || Sse::channel("events"))
        .get("/hold/memory/{mib}", async |Path(mib): Path<usize>| {
            Sse::stream(move |_| hold_memory(mib))
        })
        .get("/hold/calls/{count}", async |Path(count): Path<usize>| {
            Sse::stream(move |_| run_concurrently(count, || call_upstream("hang")))
        })
        .get("/hold/queries/{name}", async |Path(name): Path<String>| {
            let run_endless_query = move || run_query(name.clone(), ENDLESS_QUERY);
            Sse::stream(|_| run_concurrently(READERS_PER_DATABASE, run_endless_query))
        })
        .get("/hold/log", async || Sse::stream(|_| flood_log()))
}

/// Returns the start and the end of the wait.
async fn wait_for_timer(Path(millis): Path<u64>) -> Json<[SystemTime; 2]> {
    let start_time = SystemTime::now();
    sleep(Duration::from_millis(millis)).await;
    Json([start_time, SystemTime::now()])
}

/// Writes to every page, so that the memory is resident.
fn allocate_memory(mib: usize) -> Vec<u8> {
    black_box(vec![1; mib << 20])
}

async fn hold_memory(mib: usize) -> Result {
    let _memory = allocate_memory(mib);
    sleep(Duration::from_secs(3600)).await;
    Ok(())
}

/// Runs `operation` `count` times at once. A failure of one does not cancel the others.
async fn run_concurrently<T, F>(count: usize, operation: impl Fn() -> F) -> Result
where
    F: Future<Output = Result<T>>,
{
    let results = join_all((0..count).map(|_| operation())).await;
    results.into_iter().try_for_each(|result| result.map(drop))
}

async fn call_upstream(route: &str) -> Result<String> {
    let url = format!("{}/{route}", env::var("UPSTREAM")?);
    client::get(url).send().await?.text().await
}

async fn run_query(database: String, sql: &str) -> Result<i64> {
    Database::open(&database).await?.fetch_one(sql, ()).await
}

/// Logs about 8 MiB per second.
async fn flood_log() -> Result {
    let line = "x".repeat(1024);
    loop {
        (0..80).for_each(|_| info!("{line}"));
        sleep(Duration::from_millis(10)).await;
    }
}
