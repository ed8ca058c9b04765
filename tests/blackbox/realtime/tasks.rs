//! Tests background tasks and their queue.

use crate::support::*;

#[test]
fn a_task_runs_after_its_response_and_can_publish() {
    let host = run("realtime-app").flags("--request-timeout 1s").start();
    let mut socket = host.open_websocket("/talk");
    socket.round_trip("join news");
    host.enqueue_job("Zoë", 1500, "publish").assert_status(204);
    host.log.assert_not_contains("Zoë ends");
    assert_eq!(socket.receive_text(), "Zoë");
}

#[test]
fn failures_are_logged_and_counted() {
    let host = run("realtime-app")
        .admin()
        .flags("--cpu-limit 100ms")
        .start();
    for then in ["fail", "panic", "spin", ""] {
        host.enqueue_job("job", 0, then).assert_status(204);
    }
    for cause in ["error", "trap", "cpu"] {
        assert_contains(
            &host.log.wait_for_line(&format!("cause={cause}")),
            "task `work::job` failed",
        );
    }
    host.wait_for_status("realtime_app", "tasks_running", 0);
    let count = |outcome| {
        host.get_metric(&format!(
            "sillo_tasks_total{{app=\"realtime_app\",outcome=\"{outcome}\"}}"
        ))
    };
    assert_eq!([count("succeeded"), count("failed")], [1.0, 3.0]);
    host.post("/unlisted", "").assert_problem(500);
    host.stop()
        .assert_contains_all(&["`work::tick` is not a task of the app"]);
}

#[test]
fn the_queue_is_bounded_and_keeps_its_order() {
    let host = run("realtime-app")
        .flags("--max-tasks 1 --max-task-queue 2")
        .start();
    for (name, millis) in [("a", 2000), ("b", 0), ("c", 0)] {
        host.enqueue_job(name, millis, "").assert_status(204);
    }
    let refusal = host.enqueue_job("d", 0, "");
    assert_contains(
        &refusal.assert_problem(503).to_string(),
        "task queue limit reached (--max-task-queue",
    );
    assert_eq!(refusal.header("retry-after"), ["1"]);
    let log = host.stop();
    log.assert_order(&["a ends", "b begins", "b ends", "c begins", "c ends", "down"]);
    log.assert_not_contains("d begins");
}

#[test]
fn a_startup_hooks_tasks_wait_for_startup_and_loops_get_the_shutdown_signal() {
    let host = run("realtime-app")
        .flags("--env AT_STARTUP=succeed")
        .start();
    host.log.wait_for_line("early ends, ready: true");
    host.stop()
        .assert_order(&["heartbeat told: true", "too late: true"]);

    let log = run("realtime-app")
        .flags("--env AT_STARTUP=fail")
        .assert_exit_code(3);
    log.assert_contains_all(&["task `work::job` was still queued"]);
    log.assert_not_contains("early begins");
}

/// Returns a config whose versions drain for about 1 s without progress, and run one task at a time.
fn format_serial_app(version: u32) -> String {
    let keys = format!(
        "env.VERSION = {version}\nlimits = {{ tasks = 1, task_queue = 20, request_timeout = '1s' }}"
    );
    "grace_period = '1s'\n".to_owned() + &format_app("worker", "realtime-app", &keys)
}

#[test]
fn a_replaced_or_removed_version_finishes_its_queue_and_is_reported_until_it_stops() {
    let other_app = format_probe("other", "");
    for next_config in [format_serial_app(2), "grace_period = '1s'\n".to_owned()] {
        let (config_dir, host) = serve_config(format_serial_app(1) + &other_app);
        // These take 5 s, and the drain's timeout is 2 s.
        for index in 0..20 {
            (host
                .app_client("worker")
                .enqueue_job(&format!("job{index}"), 250, ""))
            .assert_status(204);
        }
        config_dir.write_config(next_config + &other_app);
        assert_contains(&host.reload(0).concat(), "worker: still draining, with ");

        let status = host.get_app_status("worker");
        assert_eq!(
            (
                &status["tasks_running"],
                &status["draining"][0]["tasks_running"]
            ),
            (&json!(1), &json!(1))
        );
        assert_eq!(
            host.get_metric("sillo_versions_draining{app=\"worker\"}"),
            1.0
        );
        host.admin_command("status")
            .assert_exit_code(0)
            .assert_logged_once("is draining, with 0 requests");

        wait_until("the old version has stopped", || {
            host.get_app_status("worker")["draining"][0].is_null()
        });
        let log = host.stop();
        assert_eq!(log.find_lines(" ends, ready: true").len(), 20);
        log.assert_not_contains("aborted");
    }
}

#[test]
fn a_task_that_respawns_itself_cannot_keep_a_replaced_version_running() {
    let (config_dir, host) = serve_config(format_serial_app(1));
    host.app_client("worker")
        .enqueue_job("endless", 20, "respawn")
        .assert_status(204);
    config_dir.write_config(format_serial_app(2));
    host.reload(0);
    host.wait_for_status("worker", "draining", json!([]));
    host.log
        .wait_for_line("the drain ended with work in flight");
}
