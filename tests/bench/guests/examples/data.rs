//! Serves routes that use the database `DATABASE`, the store `shared` and the URL `UPSTREAM`.
#![cfg(target_arch = "wasm32")]

use std::{env, sync::LazyLock};

use sillo_guest::prelude::*;

const SELECT_ITEM: &str = "select id, name, price, stock from items where id = $1";
const SELECT_ALL_ITEMS: &str = "select id, name, price, stock from items order by id";
const INCREMENT_SALES: &str = "update sales set total = total + 1 returning total";

static UPSTREAM: LazyLock<String> = LazyLock::new(|| env::var("UPSTREAM").unwrap_or_default());

#[model]
struct Item {
    id: i64,
    name: String,
    price: f64,
    stock: i64,
}

#[model]
struct UpstreamMessage {
    message: String,
}

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .on_startup(connect)
        .get("/items/{id:int}", get_item)
        .get("/items", list_items)
        .post("/sales", increment_sales)
        .post("/visits", increment_visits)
        .get("/relay", relay)
        .get("/relay/{count}", relay_repeatedly)
}

async fn connect(state: State) -> Result {
    match env::var("DATABASE") {
        Ok(name) => state.set("db", &Database::open(&name).await?),
        Err(_) => Ok(()),
    }
}

async fn get_item(Path(id): Path<i64>, state: State) -> Result<Json<Item>> {
    let db: Database = state.require("db")?;
    db.fetch_one(SELECT_ITEM, (id,)).await.map(Json)
}

async fn list_items(state: State) -> Result<Json<Vec<Item>>> {
    let db: Database = state.require("db")?;
    db.fetch_all(SELECT_ALL_ITEMS, ()).await.map(Json)
}

async fn increment_sales(state: State) -> Result<String> {
    let db: Database = state.require("db")?;
    Ok(db.fetch_one::<i64>(INCREMENT_SALES, ()).await?.to_string())
}

async fn increment_visits() -> Result<String> {
    Ok(State::named("shared")?.increment("visits", 1)?.to_string())
}

async fn relay() -> Result<Json<UpstreamMessage>> {
    let response = client::get(&*UPSTREAM).send().await?;
    response.error_for_status()?.json().await.map(Json)
}

/// Makes `count` calls in sequence, and returns the last response.
async fn relay_repeatedly(Path(count): Path<u8>) -> Result<Json<UpstreamMessage>> {
    for _ in 1..count {
        relay().await?;
    }
    relay().await
}
