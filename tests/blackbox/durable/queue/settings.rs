//! Tests where a queue is stored, and the errors in its settings.

use std::fs;

use super::*;

#[test]
fn the_default_queue_is_created_at_the_first_enqueue_and_closed_when_idle() {
    let (config_dir, host) = serve_config(format_probe("shop", ""));
    assert!(!config_dir.path(".sillo").exists());
    enqueue_job(&host.app_client("shop"), "first", "");
    wait_for_keys(&[&host], &["first"]);
    wait_until("the queue's file is closed", || {
        let targets = host.process().list_descriptor_targets();
        !targets.iter().any(|target| target.contains("shop.db"))
    });
    let entries = fs::read_dir(config_dir.path(".sillo/jobs")).unwrap();
    let names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
    assert_eq!(names, ["shop.db"]);
}

#[test]
fn an_unusable_data_directory_fails_only_the_enqueue() {
    let config_dir = ConfigDirectory::new("");
    let data_dir = config_dir.path("host.toml/data");
    let host = run("probe").arg("--data-dir").arg(&data_dir).start();
    let body = post_job(&host, "key", "").assert_status(503);
    assert_not_contains(&body, "host.toml");
    host.log
        .wait_for_line("set `--data-dir` to a writable directory");
    host.get("/hello").assert_ok();
}

#[test]
fn invalid_settings_name_their_cause() {
    for (flags, message) in [
        ("--job-queue main", "database `main` is not granted"),
        (
            "--job-queue redis://:hunter2@host",
            "unsupported URL scheme",
        ),
        ("--job-queue jobs/queue.db", "expected `sqlite:PATH`"),
        ("--job-queue sqlite::memory:", "SQLite needs a file path"),
        ("--job-lease 10ms", "at least 1s"),
        ("--max-jobs 0", "expected a positive integer"),
    ] {
        let log = run("probe").flags(flags).assert_exit_code(2);
        log.assert_contains_all(&[message]);
        log.assert_not_contains("hunter2");
    }
    let defaults = "[defaults]\njob_queue = 'main'\n";
    let config_dir = ConfigDirectory::new([defaults, &format_probe("shop", "")].concat());
    let log = config_dir.command("check").assert_exit_code(2);
    log.assert_contains_all(&["apps.shop.job_queue", "database `main` is not granted"]);
}

#[test]
fn a_new_api_app_does_not_inherit_the_queue_that_a_deletion_left() {
    let (config_dir, host) = serve_config(NO_APPS);
    let operator = host.operator();
    let (queue_path, copy_path) = (
        config_dir.path(".sillo/jobs/shop.db"),
        config_dir.path("copy.db"),
    );
    operator.create_app("shop");
    operator.deploy("shop", "probe");
    enqueue_job(&host.app_client("shop"), "old", DELAYED);
    let queue = rusqlite::Connection::open(&queue_path).unwrap();
    (queue.execute("vacuum into $1", [copy_path.to_str()])).unwrap();
    drop(queue);
    assert!(operator.send("DELETE", "/apps/shop").status < 300);
    // A kill between the deletion's commit and the end of its drain leaves the same file.
    fs::rename(copy_path, &queue_path).unwrap();

    operator.create_app("shop");
    assert!(!queue_path.exists());
}

#[test]
fn deleting_an_api_app_keeps_a_queue_that_a_suspended_app_shares() {
    let (config_dir, host) = serve_config(NO_APPS);
    let operator = host.operator();
    operator.create_app("shop");
    operator.deploy("shop", "probe");
    enqueue_job(&host.app_client("shop"), "shared", DELAYED);
    let settings = serde_json::json!({ "public": false, "namespace": "shop" });
    (operator.send_json("PUT", "/apps/worker", &settings)).assert_status(201);
    operator.deploy("worker", "probe");
    (operator.send("POST", "/apps/worker/suspend")).assert_status(200);

    assert!(operator.send("DELETE", "/apps/shop").status < 300);
    assert!(config_dir.path(".sillo/jobs/shop.db").exists());
}

#[test]
fn deleting_an_api_app_removes_its_default_queue() {
    let (config_dir, host) = serve_config(NO_APPS);
    let (operator, shop) = (host.operator(), host.app_client("shop"));
    for run_count in 1..=2 {
        operator.create_app("shop");
        operator.deploy("shop", "probe");
        enqueue_job(&shop, "reused", "");
        host.log.wait_for_lines(run_count, "job done reused");
        assert!(operator.send("DELETE", "/apps/shop").status < 300);
        let entries = fs::read_dir(config_dir.path(".sillo/jobs")).unwrap();
        assert_eq!(entries.count(), 0);
    }
}
