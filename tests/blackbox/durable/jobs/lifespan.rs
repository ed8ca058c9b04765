//! Tests jobs at startup, at shutdown, and across versions.

use super::*;

test_each_database!(
    jobs_from_hooks_and_commands_run_only_while_a_version_serves,
    a_draining_version_finishes_its_jobs_and_claims_no_more,
    a_job_that_the_drain_deadline_aborts_is_released_at_once,
    a_reload_moves_jobs_to_the_new_version,
    a_job_without_a_handler_is_kept_for_a_later_version,
    arguments_that_do_not_deserialize_fail_the_job,
);

fn jobs_from_hooks_and_commands_run_only_while_a_version_serves(database: &QueueDatabase) {
    let exec = sillo_host("exec").flags(database.format_flags());
    let log = exec
        .arg(guest("jobs-app"))
        .arg("enqueue")
        .assert_exit_code(0);
    log.assert_not_contains("begins");

    let host = database.run("--env ENQUEUE_IN_HOOKS=1").start();
    wait_for_runs(&host, "plain", "succeeded", 2);
    host.log.wait_for_line("task runs, job=None");
    let series = r#"sillo_task_runs_total{app="jobs_app",name="log_task",outcome="succeeded"}"#;
    host.wait_for_status("jobs_app", "tasks_running", 0);
    assert_eq!(host.get_metric(series), 1.0);
    let log = host.stop();
    log.assert_order(&["startup ends", "command begins"]);
    log.assert_order(&["startup ends", "startup-job begins"]);
    log.assert_not_contains("shutdown-job begins");

    database
        .run("")
        .start()
        .log
        .wait_for_line("shutdown-job ends");
}

fn a_draining_version_finishes_its_jobs_and_claims_no_more(database: &QueueDatabase) {
    let host = database.run("--shutdown-delay 3s").start();
    enqueue(&host, "plain", "running", "sleep_ms=2000");
    host.log.wait_for_line("running begins");
    host.signal(Signal::TERM);
    host.wait_for_status("jobs_app", "phase", "draining");
    enqueue(&host, "plain", "late", "");
    let log = host.assert_exit_code(0);
    log.assert_logged_once("running ends");
    log.assert_not_contains("late begins");

    let host = database.run("").start();
    host.log.wait_for_line("late ends");
    host.stop().assert_not_contains("running begins");
}

fn a_job_that_the_drain_deadline_aborts_is_released_at_once(database: &QueueDatabase) {
    let host = database.run("--job-lease 10m").start();
    enqueue(&host, "plain", "long", &format!("sleep_ms={HOUR_MS}"));
    host.log.wait_for_line("long begins");
    // A second signal ends the drain at once.
    host.begin_drain();
    host.stop()
        .assert_logged_once("job `plain` was aborted at the end of the drain");

    let host = database.run("--job-lease 10m --grace-period 3s").start();
    host.log.wait_for_line("long begins attempt=1");
    host.stop()
        .assert_logged_once("job `plain` was aborted at the end of the drain");

    let host = database.run("--env NO_SLEEP=1").start();
    host.log.wait_for_line("long ends");
    host.log.assert_logged_once("long begins attempt=1");
}

fn a_reload_moves_jobs_to_the_new_version(database: &QueueDatabase) {
    let format_config = |keys: &str| {
        let app = database.format_app(keys);
        format!("grace_period = '2s'\n{app}limits.request_timeout = '2s'")
    };
    let (config_dir, host) = serve_config(format_config("env.VERSION = 1"));
    let client = host.app_client("shop");
    for _ in 0..2 {
        enqueue(&client, "limited", "long", &format!("sleep_ms={HOUR_MS}"));
    }
    enqueue(&client, "plain", "short", "sleep_ms=1500");
    host.log.wait_for_lines(3, "version=1");
    enqueue(&client, "limited", "blocked", "");
    config_dir.write_config(format_config("env.VERSION = 2\nenv.NO_SLEEP = 1"));
    host.reload(0);
    enqueue(&client, "plain", "new", "");
    wait_for_runs(&host, "limited", "succeeded", 3);
    wait_for_runs(&host, "limited", "interrupted", 2);
    let log = host.stop();
    log.assert_logged_once("short begins");
    log.assert_contains_all(&["short ends", "new begins attempt=1 last=false version=2"]);
    // The old version's jobs count against the queue's limit until they are released.
    log.assert_order(&[
        "was aborted",
        "blocked begins attempt=1 last=false version=2",
    ]);
    assert_eq!(
        log.find_lines("long begins attempt=1 last=false version=2")
            .len(),
        2
    );
}

/// Stores a job named `versioned` that no host has started.
fn store_versioned_job(database: &QueueDatabase) {
    let host = database
        .run("--shutdown-delay 1m --grace-period 2m")
        .start();
    host.signal(Signal::TERM);
    host.wait_for_status("jobs_app", "phase", "draining");
    enqueue(&host, "versioned", "stored", "priority=9");
}

fn a_job_without_a_handler_is_kept_for_a_later_version(database: &QueueDatabase) {
    store_versioned_job(database);
    let host = database.run("--env VERSIONED=absent --max-tasks 1").start();
    enqueue(&host, "plain", "other", "");
    host.log.wait_for_line("other ends");
    host.stop().assert_not_contains("stored");

    let host = database.run("--env VERSIONED=renamed").start();
    host.log.wait_for_line("stored begins attempt=1");
    enqueue(&host, "versioned", "fresh", "");
    wait_for_runs(&host, "versioned", "succeeded", 1);
    wait_for_runs(&host, "renamed", "succeeded", 1);
}

fn arguments_that_do_not_deserialize_fail_the_job(database: &QueueDatabase) {
    store_versioned_job(database);
    let host = database.run("--env VERSIONED=incompatible").start();
    wait_for_runs(&host, "versioned", "failed", 1);
    assert_contains(
        &host.get("/errors").assert_ok(),
        "the stored arguments do not deserialize as `alloc::vec::Vec<u8>`: invalid type: map",
    );
}

#[test]
fn jobs_wait_for_instances_without_using_attempts() {
    let database = QueueDatabase::new_sqlite();
    let host = database.run("--total-memory-limit 12MiB").start();
    for _ in 0..30 {
        let target = "/jobs/plain?label=crowded&sleep_ms=100&delay_ms=1000";
        wait_until("the job is enqueued", || {
            host.post(target, "").status == 200
        });
    }
    host.log.wait_for_lines(30, "crowded ends");
    host.stop().assert_not_contains("attempt=2");
}

#[test]
fn a_due_job_loads_an_evicted_tenant_again() {
    let database = QueueDatabase::new_sqlite();
    let config_dir = ConfigDirectory::new(database.format_app(""));
    let host = config_dir.start();
    enqueue(
        &host.app_client("shop"),
        "plain",
        "delayed",
        &format!("delay_ms={HOUR_MS}"),
    );
    // Instances and code are evicted after 30 seconds.
    std::thread::sleep(std::time::Duration::from_secs(30));
    wait_until("the code is unmapped", || {
        host.get_metric("sillo_host_components_loaded") == 0.0
    });
    config_dir
        .command("exec --app shop")
        .arg("enqueue")
        .assert_exit_code(0);
    host.log.wait_for_line("command ends");
    host.stop().assert_not_contains("delayed begins");
}
