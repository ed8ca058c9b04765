//! Tests that a value either round-trips unchanged, or fails to be written with an error that names
//! it.

use super::{format_sqlite_url, run_store_app, run_store_steps};
use crate::support::{servers::Redis, *};

#[test]
fn values_round_trip_alike_in_app_state_and_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    check_against_app_state(&format_sqlite_url(&directory));
}

#[test]
#[ignore = "needs Redis"]
fn values_round_trip_alike_in_app_state_and_redis() {
    let redis = Redis::start();
    check_against_app_state(&redis.url());
}

fn check_against_app_state(url: &str) {
    let host = run_store_app(url).start();
    let [in_memory, named] = ["app", "shared"].map(|store| {
        check_edge_cases(&host, store);
        check_bytes(&host, store);
        check_counter_limits(&host, store);
        check_random_records(&host, store)
    });
    assert_eq!(in_memory, named);

    // As JSON, each byte takes three digits and a comma.
    host.post("/shared/byte-array", vec![255; 400_000])
        .assert_problem(500);
    let line = host.log.wait_for_line("`set_bytes`");
    assert_contains(&line, "the encoded value has 1600001 bytes");
    assert_contains(&line, "at most 1048576 bytes");
}

#[test]
fn a_write_over_a_stores_quota_is_counted_as_a_refusal() {
    let directory = tempfile::tempdir().unwrap();
    let launch = run_store_app(&format_sqlite_url(&directory)).admin();
    let host = launch
        .flags("--state-limit 1KiB --store-limit 1KiB")
        .start();
    for store in ["app", "shared"] {
        let steps = json!([{ "op": "set", "key": "a", "value": "x".repeat(2000) }]);
        assert!(run_store_steps(&host, store, steps)[0]["error"].is_string());
    }
    host.log
        .wait_for_line("a write was refused: the store's quota");
    let series = r#"sillo_refusals_total{app="store_app",limit="store"}"#;
    assert_eq!(host.get_metric(series), 2.0);
}

fn check_random_records(host: &Host, store: &str) -> Value {
    let seeds = json!(Vec::from_iter(0..150)).to_string();
    let round_trips = host.post(format!("/{store}/random-records"), seeds).json();
    let mut rejected_count = 0;
    for (seed, round_trip) in round_trips.as_array().unwrap().iter().enumerate() {
        let written = round_trip["written"].as_str().unwrap();
        let mut lossy_values = vec!["NaN", "inf", "Some(None)"];
        lossy_values.retain(|value| written.contains(value));
        if lossy_values.is_empty() {
            assert_eq!(round_trip["read"], written, "seed {seed}: {round_trip}");
        } else {
            let error = round_trip["error"].as_str().unwrap_or_default();
            let is_named = |value| error.contains(&format!("{value}` cannot be stored"));
            assert!(lossy_values.iter().any(is_named), "{seed}: {round_trip}");
            assert_eq!(round_trip["read"], Value::Null, "seed {seed}");
            rejected_count += 1;
        }
    }
    assert!((10..75).contains(&rejected_count), "{rejected_count}");
    round_trips
}

fn check_edge_cases(host: &Host, store: &str) {
    let cases = host.post(format!("/{store}/edge-cases"), "").json();
    for (name, expected_error) in [
        ("nan", "state key `typed`: `NaN` cannot be stored"),
        ("newtype", "k[1]: `inf` cannot be stored"),
        ("tuple", "[1]: `-inf` cannot be stored"),
        ("struct", "ratio: `NaN` cannot be stored"),
        ("some_none", "[0]: `Some(None)` cannot be stored"),
        ("some_null", "`Some(null)` cannot be stored"),
        ("some_wrapper", "`Some(None)` cannot be stored"),
        ("some_marker", "`Some(Marker)` cannot be stored"),
        ("too_deep", "nests more than 127"),
        ("update", "`NaN` cannot be stored"),
        ("swap", "`NaN` cannot be stored"),
    ] {
        assert_contains(&cases[name]["error"].to_string(), expected_error);
        assert_eq!(cases[name]["read"], Value::Null, "{name}");
    }
    for name in ["deepest", "nulls", "null_text"] {
        assert_eq!(cases[name]["error"], Value::Null, "{name}");
        assert_eq!(
            cases[name]["read"],
            cases[name]["written"].as_str().unwrap()
        );
    }
}

fn check_bytes(host: &Host, store: &str) {
    for length in [0, 1, 400_000, MIB] {
        let reply = host.post(format!("/{store}/bytes"), random_bytes(length));
        assert_eq!(reply.status, 200, "{length} bytes");
        assert!(reply.body == random_bytes(length), "{length} bytes");
    }
}

fn check_counter_limits(host: &Host, store: &str) {
    for (initial, increment, expected_sum) in [
        (json!(i64::MAX - 1), 1, Some(i64::MAX)),
        (json!(i64::MIN + 1), -1, Some(i64::MIN)),
        (json!(i64::MAX), i64::MIN, Some(-1)),
        (json!(1_i64 << 53), 1, Some((1 << 53) + 1)),
        (json!(i64::MAX), 1, None),
        (json!(-1), i64::MIN, None),
        (json!(u64::MAX), i64::MIN, None),
        (json!(1.0), 1, None),
    ] {
        let steps = json!([
            { "op": "set", "key": "n", "value": initial },
            { "op": "increment", "key": "n", "value": increment },
            { "op": "get", "key": "n" },
        ]);
        let results = run_store_steps(host, store, steps);
        match expected_sum {
            Some(sum) => assert_eq!(results[1..], [sum, sum]),
            None => {
                let expected_error = format!("adding {increment} would overflow");
                assert_contains(&results[1].to_string(), &expected_error);
                assert_eq!(results[2], initial);
            }
        }
    }
}
