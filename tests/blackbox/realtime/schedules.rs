//! Tests cron and interval schedules on one host.

use crate::support::*;

/// Returns the start time of each run, in Unix milliseconds.
fn parse_tick_times(log: &Log) -> Vec<u64> {
    let guest_lines = log.get_guest_lines();
    guest_lines
        .iter()
        .filter_map(|line| line.strip_prefix("tick ")?.parse().ok())
        .collect()
}

#[track_caller]
fn assert_no_overlap(log: &Log) {
    let guest_lines = log.get_guest_lines();
    let marks = Vec::from_iter(
        guest_lines
            .iter()
            .filter_map(|line| line.get(..4))
            .filter(|mark| matches!(*mark, "tick" | "tock")),
    );
    assert!(
        marks.chunks(2).all(|run| run == ["tick", "tock"]),
        "{marks:?}"
    );
}

#[test]
fn a_cron_job_runs_once_per_tick_with_several_workers() {
    let host = run("realtime-app")
        .flags("--workers 4 --env CRON=*_*_*_*_*_*")
        .start();
    host.log.wait_for_lines(3, "tock");
    let seconds = Vec::from_iter(
        parse_tick_times(&host.stop())
            .iter()
            .map(|millis| millis / 1000),
    );
    assert!(seconds.is_sorted_by(|a, b| a < b), "{seconds:?}");
}

#[test]
fn a_job_never_overlaps_itself_even_across_reloads() {
    let format_config = |version| {
        format_app(
            "a",
            "realtime-app",
            &format!("env.V = '{version}'\nenv.EVERY_MS = '20'\nenv.TICK_MS = '150'"),
        )
    };
    let (config_dir, host) = serve_config(format_config(0));
    for version in 1..=4 {
        host.log.wait_for_lines(version, "tock");
        config_dir.write_config(format_config(version));
        host.reload(0);
    }
    let log = host.stop();
    assert_no_overlap(&log);
    log.assert_contains_all(&[
        "schedule `work::tick` skips a tick: the previous run is still in progress",
    ]);
}

#[test]
fn two_versions_do_not_both_run_a_tick() {
    const INTERVAL_MS: u64 = 50;
    let format_config = |version| {
        format_app(
            "a",
            "realtime-app",
            &format!("env.V = '{version}'\nenv.EVERY_MS = '{INTERVAL_MS}'"),
        )
    };
    let (config_dir, host) = serve_config(format_config(0));
    for version in 1..=10 {
        // This task keeps the old version running alongside the new one.
        host.app_client("a")
            .enqueue_job("hold", 300, "")
            .assert_status(204);
        config_dir.write_config(format_config(version));
        host.reload(0);
        host.log.wait_for_lines(version, "tock");
    }
    let ticks = parse_tick_times(&host.stop());
    // A late run can share an interval with the next, but the total cannot exceed the interval
    // count.
    let intervals = ticks.last().unwrap() / INTERVAL_MS - ticks[0] / INTERVAL_MS + 2;
    assert!(ticks.len() as u64 <= intervals, "{ticks:?}");
}

#[test]
fn an_invalid_schedule_fails_the_load() {
    for (settings, expected_error) in [
        ("CRON=61_*_*_*_*", "`61 * * * *` is not a cron expression"),
        ("CRON=0_0_30_2_*", "is never due"),
        (
            "CRON=0_0_*_*_* --env ZONE=Mars/Olympus",
            "`Mars/Olympus` is not a time zone",
        ),
        ("EVERY_MS=0", "interval is 0ms, but must be at least 10ms"),
    ] {
        let log = run("realtime-app")
            .flags(format!("--env {settings}"))
            .assert_exit_code(2);
        log.assert_contains_all(&["invalid schedule for `work::tick`", expected_error]);
    }
}
