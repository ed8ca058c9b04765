//! Tests the options of a job and of an enqueue.

use std::{collections::BTreeSet, time::UNIX_EPOCH};

use super::*;

test_each_database!(
    a_job_runs_at_its_due_time,
    failures_are_retried_with_backoff_until_the_last_attempt,
    a_timeout_fails_the_attempt,
    an_error_can_be_permanent_or_delay_its_retry,
    higher_priorities_start_first,
    a_key_makes_an_enqueue_idempotent,
    a_job_in_a_transaction_exists_only_if_that_commits,
    a_concurrency_limit_holds_across_hosts,
    a_backlog_in_one_queue_does_not_block_another,
    two_hosts_run_each_job_of_a_backlog_once,
    a_busy_host_releases_the_jobs_that_it_has_prefetched,
);

fn get_unix_millis() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// Waits for `count` attempts of the job `label`, and returns their start times.
fn wait_for_start_times(host: &Host, label: &str, count: usize) -> Vec<u64> {
    let lines = host.log.wait_for_lines(count, &format!("{label} begins"));
    Vec::from_iter(lines.iter().map(|line| parse_field(line, "time")))
}

fn a_job_runs_at_its_due_time(database: &QueueDatabase) {
    let host = database.run("").start();
    let now = get_unix_millis();
    enqueue(&host, "plain", "never", &format!("delay_ms={}", u64::MAX));
    enqueue(&host, "plain", "delayed", "delay_ms=700");
    enqueue(&host, "plain", "timed", &format!("at_ms={}", now + 900));
    let id = enqueue(&host, "plain", "overdue", "at_ms=1")["id"].clone();
    assert!(wait_for_start_times(&host, "delayed", 1)[0] >= now + 700);
    assert!(wait_for_start_times(&host, "timed", 1)[0] >= now + 900);
    let line = host
        .log
        .wait_for_line("overdue begins attempt=1 last=false");
    assert_eq!(parse_field(&line, "id"), id);
    wait_for_runs(&host, "plain", "succeeded", 3);
    let series = r#"sillo_job_duration_seconds_count{app="jobs_app",name="plain"}"#;
    assert_eq!(host.get_metric(series), 3.0);
    host.stop().assert_not_contains("never begins");
}

fn failures_are_retried_with_backoff_until_the_last_attempt(database: &QueueDatabase) {
    let host = database.run("").start();
    enqueue(&host, "retried", "doomed", "failures=9");
    enqueue(&host, "retried", "flaky", "failures=2&error=panic");
    let times = wait_for_start_times(&host, "doomed", 4);
    for (pair, min_delay) in times.windows(2).zip([150, 300, 300]) {
        assert!(pair[1] - pair[0] >= min_delay, "{times:?}");
    }
    wait_for_runs(&host, "retried", "failed", 1);
    wait_for_runs(&host, "retried", "succeeded", 1);
    wait_for_runs(&host, "retried", "retried", 5);
    assert_contains(&host.get("/errors").assert_ok(), "doomed fails");
    let log = host.stop();
    log.assert_order(&["flaky panics", "flaky begins attempt=3", "flaky ends"]);
    log.assert_order(&[
        "doomed begins attempt=4 last=true",
        "is not retried: doomed fails",
    ]);
    let lines = log.find_lines("ms: doomed fails");
    let parse_delay = |line: &String| {
        let (_, rest) = line.split_once("retried in ").unwrap();
        rest.split_once("ms").unwrap().0.parse::<f64>().unwrap()
    };
    let delays = Vec::from_iter(lines.iter().map(parse_delay));
    assert_eq!(delays.len(), 3);
    for (delay, nominal) in delays.iter().zip([200.0, 400.0, 400.0]) {
        assert!(
            (nominal * 0.75..=nominal * 1.25).contains(delay),
            "{delays:?}"
        );
    }
    assert_ne!(delays, [200.0, 400.0, 400.0], "the delays have no jitter");
}

fn a_timeout_fails_the_attempt(database: &QueueDatabase) {
    let host = database.run("").start();
    enqueue(&host, "timed", "slow", &format!("sleep_ms={HOUR_MS}"));
    wait_for_runs(&host, "timed", "failed", 1);
    wait_for_runs(&host, "timed", "retried", 1);
    let expected = json!(["timed out (the job's timeout = 500ms)"]);
    assert_eq!(host.get("/errors").json(), expected);
    host.stop()
        .assert_contains_all(&["attempt=2 cause=timeout"]);
}

fn an_error_can_be_permanent_or_delay_its_retry(database: &QueueDatabase) {
    let (_config_dir, host) =
        serve_config(database.format_app("env.TOKEN.secret = 'hunter2-hunter2'"));
    let client = host.app_client("shop");
    enqueue(
        &client,
        "retried",
        "throttled",
        "failures=1&error=retry-after",
    );
    enqueue(&client, "plain", "hopeless", "failures=1&error=permanent");
    enqueue(&client, "plain", "leaky", "failures=1&error=secret");
    wait_for_runs(&host, "plain", "failed", 2);
    let errors = client.get("/errors").json();
    assert_contains(errors[0].as_str().unwrap(), "no retry can succeed");
    let long_error = errors[1].as_str().unwrap();
    assert!(long_error.starts_with("the token is ") && long_error.len() <= 4096);
    assert_not_contains(long_error, "hunter2");
    let times = wait_for_start_times(&host, "throttled", 2);
    assert!(times[1] - times[0] >= 2000, "{times:?}");
    host.stop().assert_logged_once("hopeless begins");
}

fn higher_priorities_start_first(database: &QueueDatabase) {
    let host = database.run("--max-tasks 1").start();
    enqueue(
        &host,
        "plain",
        "blocker",
        &format!("sleep_ms={HOUR_MS}&priority=-9"),
    );
    host.log.wait_for_line("blocker begins");
    for (name, label, options) in [
        ("urgent", "fifth", "priority=-1"),
        ("plain", "third", ""),
        ("plain", "fourth", ""),
        ("urgent", "second", ""),
        ("plain", "first", "priority=6"),
    ] {
        enqueue(&host, name, label, options);
    }
    host.log.assert_logged_once(" begins");
    drop(host);
    let host = database.run("--max-tasks 1").start();
    host.log.wait_for_line("fifth ends");
    let order = [
        "first ends",
        "second ends",
        "third ends",
        "fourth ends",
        "fifth ends",
    ];
    host.log.assert_order(&order);
}

fn a_key_makes_an_enqueue_idempotent(database: &QueueDatabase) {
    let host = database.run("").start();
    let original = enqueue(&host, "plain", "original", "key=Zo%C3%AB&delay_ms=300");
    assert_eq!(original["is_duplicate"], false);
    let duplicate = json!({ "id": original["id"], "is_duplicate": true });
    assert_eq!(enqueue(&host, "plain", "copy", "key=Zo%C3%AB"), duplicate);
    wait_for_runs(&host, "plain", "succeeded", 1);
    assert_eq!(enqueue(&host, "plain", "copy", "key=Zo%C3%AB"), duplicate);
    enqueue(&host, "urgent", "other-name", "key=Zo%C3%AB");
    host.log.wait_for_line("other-name ends");
    host.stop().assert_not_contains("copy begins");
}

fn a_job_in_a_transaction_exists_only_if_that_commits(database: &QueueDatabase) {
    let host = database.run("").start();
    enqueue(&host, "plain", "discarded", "transaction=rollback&key=k");
    enqueue(&host, "plain", "kept", "transaction=commit&key=k");
    host.log.wait_for_line("kept ends");
    let log = host.stop();
    log.assert_order(&["kept is about to commit", "kept begins"]);
    log.assert_not_contains("discarded begins");
}

fn a_concurrency_limit_holds_across_hosts(database: &QueueDatabase) {
    let hosts = [(); 2].map(|()| database.run("").start());
    for index in 0..8 {
        enqueue(&hosts[index % 2], "limited", "limited", "sleep_ms=300");
    }
    wait_until("8 jobs end", || {
        find_all_lines(&hosts, "limited ends").len() == 8
    });
    let lines = find_all_lines(&hosts, "limited begins");
    let mut times = Vec::from_iter(lines.iter().map(|line| parse_field(line, "time")));
    times.sort_unstable();
    assert!(
        times.windows(3).all(|times| times[2] - times[0] >= 300),
        "{times:?}"
    );
}

fn a_backlog_in_one_queue_does_not_block_another(database: &QueueDatabase) {
    let host = database.run("--max-tasks 6").start();
    for _ in 0..10 {
        enqueue(
            &host,
            "bulk",
            "bulk",
            &format!("sleep_ms={HOUR_MS}&priority=9"),
        );
    }
    host.log.wait_for_lines(4, "bulk begins");
    for name in ["plain", "limited", "plain"] {
        enqueue(&host, name, "quick", "");
    }
    host.log.wait_for_lines(3, "quick ends");
    host.wait_for_status("jobs_app", "jobs_running", 4);
    assert_eq!(host.log.find_lines("bulk begins").len(), 4);
}

fn two_hosts_run_each_job_of_a_backlog_once(database: &QueueDatabase) {
    const JOB_COUNT: usize = 200;
    let hosts = [(); 2].map(|()| database.run("--max-tasks 4").start());
    let options = format!("at_ms={}", get_unix_millis() + 2000);
    for index in 0..JOB_COUNT {
        enqueue(&hosts[index % 2], "plain", "short", &options);
    }
    wait_until("every job ends", || {
        find_all_lines(&hosts, "short ends").len() >= JOB_COUNT
    });
    let lines = hosts
        .map(|host| host.stop().find_lines("short begins"))
        .concat();
    let ids = BTreeSet::from_iter(lines.iter().map(|line| parse_field(line, "id")));
    assert_eq!([ids.len(), lines.len()], [JOB_COUNT; 2]);
}

fn a_busy_host_releases_the_jobs_that_it_has_prefetched(database: &QueueDatabase) {
    let busy = database.run("--max-tasks 1").start();
    let due = format!("at_ms={}", get_unix_millis() + 1500);
    for _ in 0..4 {
        enqueue(&busy, "urgent", "short", &due);
    }
    enqueue(
        &busy,
        "urgent",
        "long",
        &format!("{due}&sleep_ms={HOUR_MS}"),
    );
    enqueue(&busy, "plain", "last", &due);
    busy.log.wait_for_line("long begins");
    database
        .run("")
        .start()
        .log
        .wait_for_line("last begins attempt=1");
}

#[test]
fn an_invalid_enqueue_names_its_cause() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display();
    let flags = format!("--data-dir {path} --database main=sqlite:{path}/main.db");
    let host = run("jobs-app").flags(flags).start();
    host.post("/unregistered", "").assert_problem(500);
    host.post("/jobs/plain?transaction=commit", "")
        .assert_problem(500);
    let log = host.stop();
    log.assert_contains_all(&[
        "`log_task` is not a job of the app",
        "--job-queue",
        "jobs_app.rs",
    ]);
}

#[test]
fn probe_retries_a_job_once_for_each_key() {
    let directory = tempfile::tempdir().unwrap();
    let host = run("probe").arg("--data-dir").arg(directory.path()).start();
    for target in ["/jobs/a?failures=1", "/jobs/a", "/jobs/b?delay_ms=100"] {
        host.post(target, "").assert_status(202);
    }
    host.log.wait_for_lines(2, "job done");
    let log = host.stop();
    log.assert_order(&["attempt 1 of job a fails", "job done a"]);
    log.assert_logged_once("job done a");
}
