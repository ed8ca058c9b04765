//! Exhausts or closes the pool of the database `main`, and then waits for its scheduled task.
#![cfg(target_arch = "wasm32")]

use std::time::Duration;

use sillo_guest::prelude::*;

const INTERVAL: Duration = Duration::from_millis(50);
const RUN_COUNT_KEY: &str = "runs";

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .schedule(Schedule::every(INTERVAL), count_run)
        .post("/hold-connection", hold_connection)
        .post("/close-pool", close_pool)
}

fn count_run(state: State) -> Result {
    state.increment(RUN_COUNT_KEY, 1).map(drop)
}

async fn hold_connection(state: State) -> Result {
    let transaction = Database::open("main").await?.begin().await?;
    wait_for_three_runs(&state).await?;
    transaction.commit().await
}

async fn close_pool(state: State) -> Result {
    Database::open("main").await?.close().await?;
    wait_for_three_runs(&state).await
}

async fn wait_for_three_runs(state: &State) -> Result {
    state.set(RUN_COUNT_KEY, &0)?;
    while state.require::<i64>(RUN_COUNT_KEY)? < 3 {
        sleep(INTERVAL).await;
    }
    Ok(())
}
