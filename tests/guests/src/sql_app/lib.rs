//! An app that stores the database `main` in `app.state`, and runs the SQL that tests send.
#![cfg(target_arch = "wasm32")]

mod steps;
mod typed;
mod types;

use sillo_guest::prelude::*;

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .on_startup(async |state: State| state.set("db", &Database::open("main").await?))
        .on_shutdown(async |state: State| get_database(&state)?.close().await)
        .readiness(async |state: State| get_database(&state)?.ping().await)
        .post("/execute", execute)
        .post("/steps", steps::run_sequentially)
        .post("/together", steps::run_concurrently)
        .post("/types", types::run_round_trip)
        .post("/around-now", types::compare_with_now)
        .post("/shapes", types::decode_first_row)
        .post("/typed/{type}", typed::run_request)
}

fn get_database(state: &State) -> Result<Database> {
    state.require("db")
}

/// Propagates any SQL error, so that the response is the one that an ordinary app's client gets.
async fn execute(state: State, sql: String) -> Result<String> {
    Ok(get_database(&state)?.execute(&sql, ()).await?.to_string())
}
