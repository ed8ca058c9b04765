//! Tests the limits on the number and the size of a tenant's jobs.

use std::thread;

use super::*;

test_each_database!(
    the_job_limit_refuses_new_jobs_but_not_duplicates,
    the_size_limit_counts_retained_keys_until_they_expire,
    the_counters_recover_after_another_program_deletes_jobs,
    the_counters_follow_every_change_of_state,
);

fn the_job_limit_refuses_new_jobs_but_not_duplicates(database: &QueueDatabase) {
    let host = database.run_probe("--max-jobs 5").start();
    for key in ["a", "b", "c", "d", "e", "f"] {
        enqueue_job(&host, key, "");
        database.wait_for_jobs(0, "state <> 'succeeded'");
    }
    let requests = Vec::from_iter((0..20).map(|index| {
        let target = format!("/jobs/key{index}?{DELAYED}");
        host.request("POST", target).start()
    }));
    let statuses = Vec::from_iter(
        requests
            .into_iter()
            .map(|reply| reply.wait_for_reply().status),
    );
    let count_status = |expected| {
        statuses
            .iter()
            .filter(|status| **status == expected)
            .count()
    };
    assert_eq!((count_status(202), count_status(503)), (5, 15));
    let stored_index = statuses.iter().position(|status| *status == 202).unwrap();
    enqueue_job(&host, &format!("key{stored_index}"), "");
    host.stop().assert_contains_all(&["--max-jobs = 5"]);

    let host = database.run_probe("--max-jobs 5").start();
    post_job(&host, "after-restart", "").assert_problem(503);
    database.assert_usage_is_exact();
}

fn the_size_limit_counts_retained_keys_until_they_expire(database: &QueueDatabase) {
    let host = database.run_probe("--job-queue-limit 2KiB").start();
    let is_refused = |index| post_job(&host, &format!("key{index}"), "").status == 503;
    let stored_count = (0..20).position(is_refused).unwrap();
    assert!(stored_count > 3, "{stored_count}");
    host.log.wait_for_line("--job-queue-limit");
    database.wait_for_jobs(0, "state <> 'succeeded'");
    drop(host);

    database.run_script("update sillo_jobs set deadline = 1");
    let host = database.run_probe("--job-queue-limit 2KiB").start();
    database.wait_for_jobs(0, "1 = 1");
    enqueue_job(&host, "key0", "");
    database.wait_for_jobs(1, "state = 'succeeded'");
    // An expired key is free even before it has been purged.
    database.run_script("update sillo_jobs set deadline = enqueued_at");
    enqueue_job(&host, "key0", "");
    host.log.wait_for_lines(2, "job done key0");
    database.assert_usage_is_exact();
}

fn the_counters_recover_after_another_program_deletes_jobs(database: &QueueDatabase) {
    let host = database.run_probe("--max-jobs 2").start();
    enqueue_job(&host, "a", DELAYED);
    enqueue_job(&host, "b", DELAYED);
    database.run_script("delete from sillo_jobs");
    wait_until("the queue accepts a job", || {
        post_job(&host, "c", DELAYED).status == 202
    });
    database.assert_usage_is_exact();
}

fn the_counters_follow_every_change_of_state(database: &QueueDatabase) {
    let flags = format!("--database main={} --job-queue main", database.get_url());
    let host = run("jobs-app").flags(&flags).start();
    thread::scope(|scope| {
        for options in [
            "plain?label=a",
            "plain?key=retained",
            "plain?key=retained",
            "plain?transaction=commit",
            "plain?transaction=rollback",
            "plain?failures=1&error=permanent",
            "retried?failures=1&key=retried",
            "retried?failures=9",
        ] {
            let client = host.client();
            scope.spawn(move || client.post(format!("/jobs/{options}"), "").assert_ok());
        }
    });
    database.wait_for_jobs(0, "state not in ('failed', 'succeeded')");
    database.wait_for_jobs(2, "state = 'failed'");
    database.wait_for_jobs(2, "state = 'succeeded'");
    database.assert_usage_is_exact();
    drop(host);

    // The failed jobs fill the queue, also for a job in a transaction.
    let host = run("jobs-app").flags(flags).flags("--max-jobs 2").start();
    host.post("/jobs/plain", "").assert_problem(503);
    (host.post("/jobs/plain?transaction=commit", "")).assert_problem(503);
}

#[test]
fn an_oversized_key_is_refused_with_its_size() {
    let host = QueueDatabase::new_sqlite().run_probe("").start();
    post_job(&host, &"k".repeat(1025), "").assert_problem(500);
    (host.log).wait_for_line("the job's key is 1025 bytes, and must be 1 to 1024");
}
