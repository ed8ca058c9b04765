//! Tests that no acknowledged job is lost to an outage of PostgreSQL, or to a full disk.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use super::*;
use crate::support::servers::PASSWORD;

#[test]
#[ignore = "needs PostgreSQL"]
fn the_queue_recovers_after_postgres_is_killed_under_load() {
    let mut postgres = Postgres::start();
    let launch = run("probe").flags("--job-lease 2s --job-queue");
    let host = launch.arg(postgres.url()).start();
    let (is_done, accepted_count, refused_count) = (
        AtomicBool::new(false),
        AtomicUsize::new(0),
        AtomicUsize::new(0),
    );
    let send_jobs = |client: &Client, prefix: usize| {
        let keys = (0..5000).map(|index| format!("{prefix}-{index}"));
        Vec::from_iter(keys.take_while(|_| !is_done.load(Relaxed)).filter(|key| {
            let reply = post_job(client, key, "");
            if reply.status == 202 {
                accepted_count.fetch_add(1, Relaxed);
            } else {
                assert_not_contains(&reply.assert_status(503), "127.0.0.1");
                refused_count.fetch_add(1, Relaxed);
                thread::sleep(std::time::Duration::from_millis(20));
            }
            reply.status == 202
        }))
    };
    let wait_for_replies = |count: &AtomicUsize| {
        let expected = count.load(Relaxed) + 40;
        wait_until("40 more replies arrive", || count.load(Relaxed) >= expected);
    };
    let accepted = thread::scope(|scope| {
        let client = host.client();
        let senders = [0, 1, 2, 3].map(|prefix| scope.spawn(move || send_jobs(client, prefix)));
        wait_for_replies(&accepted_count);
        postgres.kill();
        wait_for_replies(&refused_count);
        host.get("/hello").assert_ok();
        postgres.restart();
        wait_for_replies(&accepted_count);
        is_done.store(true, Relaxed);
        senders.map(|sender| sender.join().unwrap()).concat()
    });
    wait_for_keys(&[&host], &accepted);
    let database = QueueDatabase::Postgres(postgres);
    database.wait_for_jobs(0, "state <> 'succeeded'");
    database.assert_usage_is_exact();
    let log = host.stop();
    log.assert_contains_all(&["the job queue is unavailable: "]);
    log.assert_not_contains(PASSWORD);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_starts_during_an_outage_and_then_runs_the_stored_jobs() {
    let mut postgres = Postgres::start();
    let launch = run("probe").arg("--job-queue").arg(postgres.url());
    enqueue_job(&launch.clone().start(), "stored", DELAYED);
    postgres.run_psql("update sillo_jobs set deadline = 0");
    postgres.kill();
    let host = launch.start();
    post_job(&host, "refused", "").assert_problem(503);
    postgres.restart();
    wait_for_keys(&[&host], &["stored"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_enqueue_times_out_while_postgres_does_not_respond() {
    let database = QueueDatabase::new_postgres();
    let host = database.run_probe("").start();
    thread::scope(|scope| {
        scope.spawn(|| database.run_script("begin; lock sillo_jobs; select pg_sleep(6); commit"));
        let sql = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
        wait_until("the table is locked", || database.fetch_integer(sql) == 1);
        post_job(&host, "refused", "").assert_problem(503);
    });
    host.log
        .wait_for_line("PostgreSQL did not respond within 3s");
    enqueue_job(&host, "accepted", "");
    wait_for_keys(&[&host], &["accepted"]);
}

#[test]
fn a_full_disk_loses_no_acknowledged_job() {
    for is_killed in [false, true] {
        let disk = SmallDisk::new(4 * MIB);
        let launch = run("probe").flags("--job-lease 1s --data-dir");
        let launch = disk.attach(launch.arg(disk.path()));
        let mut host = launch.clone().start();
        enqueue_job(&host, "first", "");
        disk.fill(400 << 10);
        let keys = (0..1000).map(|index| format!("key{index}"));
        let is_accepted = |key: &String| post_job(&host, key, "delay_ms=300").status == 202;
        let accepted = Vec::from_iter(keys.take_while(is_accepted));
        assert!((1..1000).contains(&accepted.len()), "{}", accepted.len());
        host.log.wait_for_line("the job queue is out of disk space");
        host.get("/hello").assert_ok();

        if is_killed {
            drop(host);
            host = launch.start();
        }
        disk.free();
        // This job starts after every other, including those whose leases must expire first.
        enqueue_job(&host, "last", "delay_ms=1500");
        wait_for_keys(&[&host], &["last"]);
        host.stop();
        let directory = tempfile::tempdir().unwrap();
        let path = disk.get_external_path("jobs/probe.db");
        std::fs::copy(path, get_sqlite_path(&directory)).unwrap();
        let database = QueueDatabase::Sqlite(directory);
        database.wait_for_jobs(accepted.len() as i64 + 2, "state = 'succeeded'");
        database.assert_usage_is_exact();
    }
}
