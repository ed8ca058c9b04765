//! A service that stores each user's notes in SQLite or PostgreSQL. README.md says how to run it.

mod notes;
mod summary;

use std::env;

use sillo_guest::{auth::ApiKey, prelude::*};

const DATABASE: &str = "main";
const POOL_KEY: &str = "notes.db";

#[sillo_guest::app]
fn app() -> App {
    let ready = Route::get("/ready", check_database).error(503, "The database does not answer");
    App::new()
        .title("Notes")
        .auth(ApiKey::fixed(parse_api_keys()))
        .migrations(DATABASE, migrations!("migrations"))
        .on_startup(connect)
        .on_startup(summary::warm_cache)
        .on_shutdown(disconnect)
        .readiness(check_database)
        .route(ready)
        .mount(notes::router())
        .get("/summary", summary::read_summary)
        .get("/feed", notes::subscribe_to_feed)
}

/// Parses `API_KEYS`, whose format is `ada:KEY,grace:KEY`, into pairs of key and user.
fn parse_api_keys() -> Vec<(String, User)> {
    let keys = env::var("API_KEYS").unwrap_or_default();
    let pairs = keys
        .split(',')
        .filter_map(|pair| pair.trim().split_once(':'));
    pairs
        .map(|(name, key)| (key.into(), User::new(name)))
        .collect()
}

/// The database is required, so an error here keeps the app from starting.
async fn connect(state: State) -> Result {
    state.set(POOL_KEY, &Database::open(DATABASE).await?)
}

async fn disconnect(state: State) -> Result {
    get_database(&state)?.close().await?;
    info!("database closed");
    Ok(())
}

async fn check_database(state: State) -> Result {
    get_database(&state)?.ping().await
}

fn get_database(state: &State) -> Result<Database> {
    state.require(POOL_KEY)
}
