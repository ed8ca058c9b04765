//! Tests store backends that are down, hang or reject commands.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use super::{increment_counter, run_store_app};
use crate::support::{servers::Redis, *};

#[track_caller]
fn assert_unavailable(reply: &Reply) {
    let problem = reply.assert_problem(503);
    assert_eq!(problem["detail"], "the store `shared` is unavailable");
    assert_eq!(reply.header("retry-after"), ["1"]);
}

#[track_caller]
fn wait_for_recovery(host: &Host) {
    wait_until("the store is available", || {
        host.post("/shared/count", "").status == 200
    });
}

#[test]
#[ignore = "needs Redis"]
fn redis_can_be_killed_and_restarted_under_load_and_no_write_is_applied_twice() {
    let mut redis = Redis::start_durable();
    let host = run_store_app(&redis.url()).start();
    let (client, done) = (host.client(), AtomicBool::new(false));
    let (successes, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
    // Each write increments a unique key, so no value can exceed 1.
    let write = |writer: usize| {
        let mut acknowledged = Vec::new();
        for n in (0..50_000).take_while(|_| !done.load(Relaxed)) {
            let key = format!("{writer}-{n}");
            let step = json!([{ "op": "increment", "key": key }]);
            let result = super::run_store_steps(client, "shared", step).remove(0);
            if result == 1 {
                successes.fetch_add(1, Relaxed);
                acknowledged.push(key);
            } else {
                assert_contains(&result.to_string(), "the store `shared` is unavailable");
                failures.fetch_add(1, Relaxed);
            }
        }
        acknowledged
    };
    let acknowledged = thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|writer| scope.spawn(move || write(writer)));
        let wait_for_more = |counter: &AtomicUsize| {
            let target_count = counter.load(Relaxed) + 50;
            wait_until("more requests end", || counter.load(Relaxed) > target_count);
        };
        for _ in 0..3 {
            wait_for_more(&successes);
            redis.kill();
            wait_for_more(&failures);
            assert_unavailable(&host.post("/shared/count", ""));
            redis.restart();
        }
        wait_for_more(&successes);
        done.store(true, Relaxed);
        writers.map(|writer| writer.join().unwrap()).concat()
    });
    let stored: Vec<String> = redis.query("KEYS sillo:{store_app:shared}:value:*");
    let values: Vec<u32> = redis.query(&format!("MGET {}", stored.join(" ")));
    assert!(values.iter().all(|value| *value == 1));
    let is_stored = |key| stored.contains(&format!("sillo:{{store_app:shared}}:value:{key}"));
    assert!(acknowledged.iter().all(is_stored));
    (host.stop()).assert_order(&[
        "Redis for the store `shared` is unavailable",
        "is available again",
    ]);
}

#[test]
#[ignore = "needs Redis"]
fn a_stopped_or_full_redis_fails_requests_fast_and_blocks_no_others() {
    let mut redis = Redis::start();
    let host = run_store_app(&redis.url()).flags("--workers 1").start();
    assert_eq!(increment_counter(&host), 1);
    // A connection that closed while idle does not fail the next request.
    redis.restart();
    host.post("/app/count", "").assert_ok();
    assert_eq!(increment_counter(&host), 1);

    redis.signal(Signal::STOP);
    let start_time = Instant::now();
    let stuck = Vec::from_iter((0..8).map(|_| host.request("POST", "/shared/count").start()));
    host.post("/app/count", "").assert_ok();
    host.log.assert_not_contains("timed out after");
    stuck
        .into_iter()
        .for_each(|request| assert_unavailable(&request.wait_for_reply()));
    assert!(start_time.elapsed() < Duration::from_secs(15));
    host.log.wait_for_line("is unavailable: timed out after 3s");
    redis.signal(Signal::CONT);
    wait_for_recovery(&host);
    let counted = increment_counter(&host);
    assert!(counted <= 1 + 8 + 2, "counted to {counted}");

    redis.query::<()>("CONFIG SET maxmemory 1");
    assert_unavailable(&host.post("/shared/count", ""));
    assert_contains(&host.log.wait_for_line("refused a command"), "maxmemory");
    redis.query::<()>("CONFIG SET maxmemory 0");
    assert_eq!(increment_counter(&host), counted + 1);
}

#[test]
fn a_file_that_cannot_be_opened_gives_503_until_it_can() {
    let directory = tempfile::tempdir().unwrap();
    let missing = directory.path().join("missing");
    let host = run_store_app(&format!("sqlite:{}/stores.db", missing.display())).start();
    assert_unavailable(&host.post("/shared/count", ""));
    assert_contains(
        &host.log.wait_for_line("is unavailable: "),
        "missing/stores.db",
    );
    std::fs::create_dir(missing).unwrap();
    assert_eq!(increment_counter(&host), 1);
}
