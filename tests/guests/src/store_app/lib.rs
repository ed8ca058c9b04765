//! An app that runs the requested operations on any store. The store name `app` selects
//! `app.state`.
#![cfg(target_arch = "wasm32")]

mod values;

use std::time::Duration;

use sillo_guest::{
    prelude::*,
    serde_json::{Value, json},
};

#[sillo_guest::app]
fn app() -> App {
    let limit = || RateLimit::new(5, Duration::from_secs(3600));
    App::new()
        .post("/{store}", run_steps)
        .post("/{store}/count", increment_count)
        .post("/{store}/push", push_item)
        .post("/{store}/random-records", values::write_random_records)
        .post("/{store}/edge-cases", values::write_edge_cases)
        .post("/{store}/bytes", values::write_bytes)
        .post("/{store}/byte-array", values::write_byte_array)
        .route(Route::get("/limited", async || "ok").through(limit().key_header("x-client")))
        .route(
            Route::get("/limited-within", async || "ok")
                .through(limit())
                .through(call_next),
        )
}

async fn call_next(request: Request, next: Next) -> Result<Response> {
    next.run(request).await
}

fn open_store(name: &str, app: State) -> Result<State> {
    match name {
        "app" => Ok(app),
        name => State::named(name),
    }
}

async fn increment_count(Path(store): Path<String>, app: State) -> Result<Json<i64>> {
    open_store(&store, app)?.increment("count", 1).map(Json)
}

async fn push_item(Path(store): Path<String>, app: State, Json(item): Json<u32>) -> Result<()> {
    let push = |list: Option<Vec<u32>>| [list.unwrap_or_default(), vec![item]].concat();
    open_store(&store, app)?.update("list", push).map(drop)
}

/// Runs each step, `{"op", "key", "value", "expected", "ttl"}`, and returns its result or
/// `{"error"}`.
async fn run_steps(
    Path(store): Path<String>,
    app: State,
    Json(steps): Json<Vec<Value>>,
) -> Result<Json<Vec<Value>>> {
    let store = open_store(&store, app)?;
    let to_json = |error: Error| json!({ "error": error.to_string() });
    let results = steps
        .iter()
        .map(|step| run_step(&store, step).unwrap_or_else(to_json));
    Ok(Json(results.collect()))
}

fn run_step(store: &State, step: &Value) -> Result<Value> {
    let (key, value) = (step["key"].as_str().unwrap_or(""), &step["value"]);
    let ttl = step["ttl"].as_u64().map(Duration::from_millis);
    let store = ttl.map_or(store.clone(), |ttl| store.expiring(ttl));
    let get_field = |name| Some(&step[name]).filter(|value| !value.is_null());
    Ok(match step["op"].as_str().ok_or("a step has an `op`")? {
        "get" => json!(store.get::<Value>(key)?),
        "set" => json!(store.set(key, value)?),
        "delete" => json!(store.delete(key)?),
        "keys" => json!(store.keys(key)?),
        "increment" => json!(store.increment(key, value.as_i64().unwrap_or(1))?),
        "swap" => json!(store.compare_and_swap(key, get_field("expected"), get_field("value"))?),
        "expire" => json!(store.expire(key, ttl)?),
        "sleep" => json!(ttl.map(std::thread::sleep)),
        other => return Err(Error::bad_request(other)),
    })
}
