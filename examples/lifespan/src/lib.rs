//! A required resource in a lifespan context, an optional warm-up, and a readiness check.
//!
//! Try it with `--admin 127.0.0.1:9000 --env FEATURED=ada`, and press Ctrl-C to see the order.
//! `tests/client/` tests it with `sillo-test`.

use std::time::Instant;

use sillo_guest::prelude::*;

#[model]
struct Person {
    name: String,
}

/// The state that the lifespan context yields. Each field becomes a key of `app.state`.
#[model]
struct Directory {
    #[serde(rename = "directory.users")]
    users: Vec<Person>,
}

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .title("Directory")
        .lifespan(directory)
        .on_startup(warm_cache)
        .on_shutdown(flush_metrics)
        .readiness(has_users)
        .get("/users", list_users)
        .get("/featured", get_featured_user)
}

/// Runs setup before `serve_with` and teardown after it. Locals such as `opened` span both.
async fn directory(lifespan: Lifespan) -> Result<()> {
    let opened = Instant::now();
    let users = ["ada", "grace"].map(|name| Person { name: name.into() });
    info!("directory opened");
    let users = users.into();
    lifespan.serve_with(&Directory { users }).await?;
    info!("directory closed after {:.1?}", opened.elapsed());
    Ok(())
}

/// The cache is optional, so its failure must not keep the app from starting.
async fn warm_cache(state: State) {
    if let Err(error) = preload_featured(&state) {
        warn!("cache warm-up failed; serving cold: {error}");
    }
}

fn preload_featured(state: &State) -> Result<()> {
    let name = std::env::var("FEATURED")?;
    state.set("directory.featured", &Person { name })
}

/// Runs after the last response, and before the context exits.
async fn flush_metrics(state: State) -> Result<()> {
    let listings: i64 = state.get("directory.listings")?.unwrap_or(0);
    info!(listings; "metrics flushed");
    state.delete("directory.listings")?;
    state.set("metrics.listings", &listings)
}

async fn has_users(state: State) -> Result<()> {
    state.require::<Vec<Person>>("directory.users").map(drop)
}

async fn list_users(state: State) -> Result<Json<Vec<Person>>> {
    state.increment("directory.listings", 1)?;
    state.require("directory.users").map(Json)
}

async fn get_featured_user(state: State) -> Result<Json<Person>> {
    let user = state.get("directory.featured")?;
    user.map(Json).ok_or_else(Error::not_found)
}
