//! Tests named stores, and replicas that coordinate through Redis.

pub mod schedules;

mod acl;
mod durability;
mod eviction;
mod faults;
mod grants;
mod keyvalue;
mod model;
mod rate_limits;
mod replicas;
mod stored_data;
mod suite;
mod values;

use crate::support::*;

/// Returns a launch of `store-app` with the store `shared` at `url`.
fn run_store_app(url: &str) -> Launch {
    run("store-app").arg("--store").arg(format!("shared={url}"))
}

fn format_sqlite_url(directory: &tempfile::TempDir) -> String {
    format!("sqlite:{}", directory.path().join("stores.db").display())
}

/// Makes `store-app` run `steps` on `store`, and returns the result of each.
#[track_caller]
fn run_store_steps(host: &Client, store: &str, steps: Value) -> Vec<Value> {
    let results = host.post(format!("/{store}"), steps.to_string()).json();
    serde_json::from_value(results).unwrap()
}

#[track_caller]
fn increment_counter(host: &Client) -> u64 {
    host.post("/shared/count", "").assert_ok().parse().unwrap()
}
