//! Tests a Redis server that evicts keys, as under `maxmemory-policy volatile-lru`.

use super::{run_store_app, run_store_steps};
use crate::support::{servers::Redis, *};

const PREFIX: &str = "sillo:{store_app:shared}:";
const TTL_MS: u64 = 3_600_000;

/// Sets each key to a JSON string of `size` bytes, and asserts that every write succeeds.
#[track_caller]
fn set_keys(host: &Host, keys: impl Iterator<Item = String>, size: usize) {
    let value = "x".repeat(size - 2);
    let steps = keys.map(|key| json!({ "op": "set", "key": key, "value": value, "ttl": TTL_MS }));
    for result in run_store_steps(host, "shared", steps.collect()) {
        assert_eq!(result, Value::Null);
    }
}

#[test]
#[ignore = "needs Redis"]
fn evicted_keys_fill_neither_the_quota_nor_the_servers_memory() {
    // With the larger quota, the metadata of evicted keys would exhaust `maxmemory` first.
    for quota in ["3MiB", "256MiB"] {
        let redis = Redis::start_with_settings("maxmemory 3mb\nmaxmemory-policy volatile-lru");
        let host = run_store_app(&redis.url())
            .arg("--store-limit")
            .arg(quota)
            .start();
        set_keys(&host, ["hot".to_owned()].into_iter(), 10);
        for batch in 0..30 {
            let keys = (0..200).map(|index| format!("{batch}-{index}-{}", "k".repeat(200)));
            set_keys(&host, keys, 800);
            run_store_steps(&host, "shared", json!([{ "op": "get", "key": "hot" }]));
        }
        let stats: String = redis.query("INFO stats");
        assert_not_contains(&stats, "evicted_keys:0");
        let indexed_count: usize = redis.query(&format!("ZCARD {PREFIX}index"));
        let live_count = redis.query::<usize>("DBSIZE");
        assert!(
            indexed_count < 2 * live_count,
            "{indexed_count}, {live_count}"
        );
    }
}

#[test]
#[ignore = "needs Redis"]
fn a_full_store_finds_a_single_evicted_key_among_thousands() {
    const KEY_COUNT: usize = 2100;
    const ENTRY_COST: usize = 4 + 10 + 128;
    let redis = Redis::start();
    let quota = format!("--store-limit {}", KEY_COUNT * ENTRY_COST);
    let host = run_store_app(&redis.url()).flags(quota).start();
    set_keys(&host, (0..KEY_COUNT).map(|index| format!("{index:04}")), 10);

    assert_eq!(redis.query::<u32>(&format!("DEL {PREFIX}value:2050")), 1);
    set_keys(&host, ["next".to_owned()].into_iter(), 10);
    let results = run_store_steps(&host, "shared", json!([{ "op": "increment", "key": "" }]));
    assert_contains(&results[0].to_string(), "quota of");
    let used_bytes: usize = redis.query(&format!("HGET {PREFIX}costs total"));
    assert_eq!(used_bytes, KEY_COUNT * ENTRY_COST);
}

#[test]
#[ignore = "needs Redis"]
fn eviction_neither_repeats_a_tick_nor_overlaps_a_run() {
    let redis = Redis::start();
    let launch =
        run("realtime-app").flags(format!("--replicas {} --env EVERY_MS=100", redis.url()));
    // A `volatile-` policy may evict any key that has an expiry.
    let evict_volatile_keys = || {
        for key in redis.query::<Vec<String>>("KEYS *") {
            if redis.query::<i64>(&format!("PTTL {key}")) >= 0 {
                redis.query::<()>(&format!("DEL {key}"));
            }
        }
    };
    let slow = launch.clone().flags("--env TICK_MS=3600000").start();
    slow.log.wait_for_line("| tick ");
    slow.signal(Signal::STOP);
    evict_volatile_keys();
    let other = launch.clone().start();
    other
        .log
        .wait_for_line("the previous run is still in progress");
    other.log.assert_not_contains("| tick ");
    drop((slow, other));

    // These commands simulate a replica with a faster clock that has run the next ten minutes of
    // ticks.
    let claim_key = "sillo:{realtime_app}:1:jobs:/work::tick:tick:claim";
    redis.query::<()>(&format!("HINCRBY {claim_key} tick 600000"));
    redis.query::<()>(&format!("HDEL {claim_key} lease_id lease_expires_at"));
    evict_volatile_keys();
    redis.query::<()>("CONFIG RESETSTAT");
    let late = launch.start();
    wait_until("the host has attempted three claims", || {
        let stats: String = redis.query("INFO commandstats");
        let calls = stats.split_once("cmdstat_evalsha:calls=");
        calls.is_some_and(|(_, rest)| !rest.starts_with("1,") && !rest.starts_with("2,"))
    });
    late.log.assert_not_contains("| tick ");

    // A claim from a clock that is far ahead blocks the job for an hour only.
    redis.query::<()>(&format!("HINCRBY {claim_key} claimed_at -3600000"));
    late.log.wait_for_line("| tick ");
}
