//! Tests that fresh instances do not repeat the values that seed random number generators.

use std::{collections::HashSet, time::Instant};

use super::*;

#[test]
fn fresh_instances_share_one_monotonic_clock_and_no_random_state() {
    for package in STOCK_GUESTS.into_iter().chain(["streaming-app"]) {
        let host = run(package).flags("--isolation request").start();
        let read_values = || -> [u64; 3] {
            let text = host.get("/entropy").assert_ok();
            let values = Vec::from_iter(text.split(' ').map(|value| value.parse().unwrap()));
            values.try_into().unwrap()
        };
        let [first_time, ..] = read_values();
        let start = Instant::now();
        let samples = Vec::from_iter((0..50).map(|_| read_values()));
        let elapsed_nanos = start.elapsed().as_nanos();
        let [last_time, ..] = read_values();
        assert!(samples.is_sorted_by(|a, b| a[0] < b[0]), "{package}");
        assert!(
            u128::from(last_time - first_time) >= elapsed_nanos,
            "{package}"
        );
        let distinct_values = HashSet::<_>::from_iter(samples.as_flattened());
        assert_eq!(distinct_values.len(), 3 * samples.len(), "{package}");
    }
}
