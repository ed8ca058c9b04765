//! Tests the validation of a manifest's jobs, and `inspect`.

use super::*;

#[test]
fn inspect_shows_jobs_and_queues() {
    let launch = sillo_host("inspect").arg(guest("jobs-app"));
    let text = launch.clone().assert_exit_code(0).text();
    let tables = Vec::from_iter(text.split_whitespace()).join(" ");
    for row in [
        "plain default 20 1s to 1h 10m 0 jobs_app",
        "retried default 4 200ms to 400ms 10m 0",
        "limited limited (concurrency 2) 20",
        "durable jobs (always)",
    ] {
        assert_contains(&tables, row);
    }
    let json = launch.arg("--json").assert_exit_code(0).text();
    let queue = &serde_json::from_str::<Value>(&json).unwrap()["job_queues"][2];
    assert_eq!(
        (&queue["concurrency"], &queue["jobs"][0]["name"]),
        (&json!(2), &json!("limited"))
    );
}

#[test]
fn an_invalid_job_fails_the_load() {
    for (fault, expected) in [
        (
            "name",
            r#"invalid job name "send\nmail"; expected 1 to 128 ASCII letters"#,
        ),
        (
            "attempts",
            "invalid job `invalid`: `attempts` is 0; expected 1 to 4294967295",
        ),
        ("backoff", "`max_backoff_ms` is 1; expected 2 to "),
        ("timeout", "`timeout_ms` is 0; expected 1 to "),
        (
            "concurrency",
            "the `concurrency` of queue `closed` is 0; expected at least 1",
        ),
        ("duplicate", "the job name `plain` is used twice"),
        (
            "conflict",
            "queue `limited` is 2 for job `limited`, but none for job `invalid`",
        ),
    ] {
        let launch = run("jobs-app").flags(format!("--env INVALID={fault}"));
        launch.assert_exit_code(2).assert_contains_all(&[expected]);
    }
}
