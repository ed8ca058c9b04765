//! Runs one test suite against `app.state`, SQLite and Redis.

use super::{
    format_sqlite_url, increment_counter,
    model::{self, Model, QUOTA},
    run_store_app, run_store_steps,
};
use crate::support::{servers::Redis, *};

#[test]
fn the_suite_passes_on_app_state() {
    run_suite(run("store-app"), "app");
}

#[test]
fn the_suite_passes_on_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    run_named_store_suite(&format_sqlite_url(&directory));
}

#[test]
#[ignore = "needs Redis"]
fn the_suite_passes_on_redis() {
    let redis = Redis::start();
    run_named_store_suite(&redis.url());
}

fn run_suite(launch: Launch, store: &str) {
    let quotas = format!("--state-limit {QUOTA} --store-limit {QUOTA} --namespace small");
    let small = launch.clone().flags(quotas).start();
    assert_matches_model(&small, store);
    let host = launch.flags("--workers 4").start();
    assert_keys_are_paginated(&host, store);
    assert_expiries_are_preserved_or_replaced(&host, store);
    assert_concurrent_writes_are_not_lost(&host, store);
    host.stop();
}

pub(super) fn run_named_store_suite(url: &str) {
    run_suite(run_store_app(url), "shared");
    assert_value_limit_and_lowered_quota(url);
    assert_apps_and_stores_are_isolated(url);
}

fn assert_matches_model(host: &Host, store: &str) {
    let (mut model, mut refusals) = (Model::default(), Vec::new());
    for seed in 0..4 {
        let steps = model::generate_steps(seed, 400);
        let results = run_store_steps(host, store, json!(steps));
        assert_eq!(results.len(), steps.len());
        for (index, (step, result)) in steps.iter().zip(results).enumerate() {
            let expected = model.apply(step);
            let is_match = match &expected {
                Ok(value) => result == *value,
                Err(part) => result["error"].as_str().is_some_and(|e| e.contains(part)),
            };
            assert!(
                is_match,
                "seed {seed}, step {index}: {step} gave {result}, not {expected:?}"
            );
            refusals.extend(expected.err());
        }
    }
    refusals.sort_unstable();
    refusals.dedup();
    assert_eq!(refusals.len(), 3, "the steps reach every kind of refusal");
}

/// The first page of keys has expired by the time that the keys are listed.
fn assert_keys_are_paginated(host: &Host, store: &str) {
    let format_key = |n| format!("k{n:04}");
    let sets = (0..2100).map(|n| json!({ "op": "set", "key": format_key(n), "value": 1 }));
    let expiries = (0..1050).map(|n| json!({ "op": "expire", "key": format_key(n), "ttl": 1 }));
    let steps = Vec::from_iter(sets.chain(expiries));
    // The steps are split across requests, because each write waits for the disk.
    for steps in steps.chunks(300) {
        run_store_steps(host, store, json!(steps));
    }
    let listing = json!([{ "op": "sleep", "ttl": 4 }, { "op": "keys", "key": "k" }]);
    let expected = Vec::from_iter((1050..2100).map(format_key));
    assert_eq!(run_store_steps(host, store, listing)[1], json!(expected));
}

fn assert_expiries_are_preserved_or_replaced(host: &Host, store: &str) {
    let mut steps = Vec::new();
    for (op, key) in [
        ("increment", "e-counted"),
        ("swap", "e-swapped"),
        ("expire", "e-kept"),
        ("set", "e-set"),
    ] {
        steps.push(json!({ "op": "set", "key": key, "value": 9, "ttl": 2000 }));
        steps.push(json!({ "op": op, "key": key, "value": 1, "expected": 9 }));
    }
    let results = run_store_steps(host, store, json!(steps));
    assert_eq!(
        json!(results),
        json!([null, 10, null, true, null, true, null, null])
    );
    let after = json!([{ "op": "sleep", "ttl": 2010 }, { "op": "keys", "key": "e-" }]);
    assert_eq!(
        run_store_steps(host, store, after)[1],
        json!(["e-kept", "e-set"])
    );
}

fn assert_concurrent_writes_are_not_lost(host: &Host, store: &str) {
    let post = |action: &str, body: u32| {
        let request = host.request("POST", format!("/{store}/{action}"));
        request.body(body.to_string()).start()
    };
    let counts = Vec::from_iter((0..100).map(|n| post("count", n)));
    let pushes = Vec::from_iter((0..20).map(|n| post("push", n)));
    let counts = counts
        .into_iter()
        .map(|request| request.wait_for_reply().assert_ok());
    let mut counts: Vec<u32> = counts.map(|count| count.parse().unwrap()).collect();
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=100));
    for push in pushes {
        push.wait_for_reply().assert_status(204);
    }
    let list = run_store_steps(host, store, json!([{ "op": "get", "key": "list" }])).remove(0);
    let mut list: Vec<u32> = serde_json::from_value(list).unwrap();
    list.sort_unstable();
    assert_eq!(list, Vec::from_iter(0..20));
}

fn assert_value_limit_and_lowered_quota(url: &str) {
    // The size of a JSON string includes its two quotes.
    let set = |bytes: usize| json!({ "op": "set", "key": "big", "value": "x".repeat(bytes - 2) });
    let get = json!({ "op": "get", "key": "big" });
    let results = run_store_steps(
        &run_store_app(url).start(),
        "shared",
        json!([set(MIB), set(MIB + 1), get]),
    );
    assert_contains(&results[1].to_string(), "at most 1048576 bytes");
    assert_eq!(results[2].to_string().len(), MIB);

    let host = run_store_app(url).flags("--store-limit 1KiB").start();
    let results = run_store_steps(&host, "shared", json!([set(2000), set(2001)]));
    assert_eq!(results[0], Value::Null);
    assert_contains(&results[1].to_string(), "quota of 1024 bytes");
}

/// This check expects that the counter in the store `shared` of `store-app` is 100.
fn assert_apps_and_stores_are_isolated(url: &str) {
    let config = [
        format!("[defaults]\nstores = {{ shared = '{url}', other = '{url}' }}\n"),
        format_app("store_app", "store-app", ""),
        format_app("renamed", "store-app", "namespace = 'store_app'"),
        format_app("neighbour", "store-app", ""),
    ];
    let (_config_dir, host) = serve_config(config.concat());
    let list_keys =
        |app: &str, store| run_store_steps(&host.app_client(app), store, json!([{ "op": "keys" }]));
    assert_eq!(list_keys("neighbour", "shared"), [json!([])]);
    assert_eq!(list_keys("store_app", "other"), [json!([])]);
    let counts =
        ["store_app", "neighbour", "renamed"].map(|app| increment_counter(&host.app_client(app)));
    assert_eq!(counts, [101, 1, 102]);
}
