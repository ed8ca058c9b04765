//! Tests that each app has an independent lifespan, and that only required apps block the host.

use crate::support::*;

#[test]
fn apps_of_one_component_share_no_state_statics_or_hooks() {
    let (_config_dir, host) = serve_config(format_probe("shop", "") + &format_probe("blog", ""));
    for (name, count) in [("shop", "1"), ("shop", "2"), ("blog", "1")] {
        assert_eq!(host.app_client(name).post("/count", "").assert_ok(), count);
        assert_eq!(
            host.app_client(name).get("/static-count").assert_ok(),
            count
        );
    }
    let log = host.stop();
    for line in [
        "shop | up 1",
        "blog | up 1",
        "shop | count=2",
        "blog | count=1",
    ] {
        log.assert_logged_once(line);
    }
}

#[test]
fn the_port_opens_without_an_optional_app_but_readiness_waits_for_its_first_attempt() {
    let config_dir = ConfigDirectory::new(
        format_probe("shop", "required = true") + &format_probe("slow", HANGING_STARTUP),
    );
    let host = config_dir.run().start();
    host.assert_serves("shop");
    host.wait_for_status("slow", "phase", "starting");
    host.app_client("slow").get("/name").assert_retryable_503();
    host.admin().get("/readyz").assert_problem(503);
    host.admin().get("/healthz").assert_ok();
    host.stop().assert_logged_once("shop | down 3");
}

#[test]
fn the_port_waits_for_a_required_app_while_the_others_start_concurrently() {
    let slow = format_probe("a-slow", &format!("required = true\n{HANGING_STARTUP}"));
    let config_dir = ConfigDirectory::new(slow + &format_probe("shop", ""));
    let host = config_dir.run().spawn();
    host.wait_for_status("shop", "phase", "serving");
    host.admin().get("/readyz").assert_problem(503);
    host.signal(Signal::TERM);
    let log = host.assert_exit_code(3);
    log.assert_not_contains("listening");
    log.assert_logged_once("shop | down 3");
}

#[test]
fn a_required_app_that_cannot_start_ends_the_host() {
    let broken = format_probe("broken", "required = true\nenv.FAIL = 'up2'");
    let log = ConfigDirectory::new(broken + &format_probe("slow", HANGING_STARTUP))
        .run()
        .assert_exit_code(3);
    log.assert_logged_once("broken: startup hook `hooks::up2` failed: boom");
    log.assert_not_contains("listening");

    let missing = format_app("lost", "missing", "required = true");
    let log = ConfigDirectory::new(missing + &format_probe("shop", ""))
        .run()
        .assert_exit_code(2);
    log.assert_logged_once("no such file");
    assert_eq!(log.get_guest_lines(), [""; 0]);
}

#[test]
fn an_optional_app_that_fails_returns_503_and_is_retried() {
    let broken = format_probe("broken", "env.PANIC = 'up2'");
    let (config_dir, host) = serve_config(
        [
            broken,
            format_app("late", "late", ""),
            format_probe("shop", ""),
        ]
        .concat(),
    );
    host.assert_serves("shop");
    for (name, error) in [("broken", "`hooks::up2`"), ("late", "no such file")] {
        host.app_client(name).get("/name").assert_retryable_503();
        assert_contains(host.get_app_status(name)["error"].as_str().unwrap(), error);
    }

    config_dir.copy_guest("late.wasm", "probe");
    host.wait_for_status("late", "phase", "serving");
    host.assert_serves("late");
    assert_eq!(host.get_app_status("late")["error"], Value::Null);
    host.log.wait_for_lines(2, "broken | exit a");
    host.admin().get("/readyz").assert_ok();
    host.stop().assert_not_contains("broken | down");
}

#[test]
fn the_retry_backoff_increases() {
    let (_config_dir, host) = serve_config(format_app("lost", "missing", ""));
    let parse_time =
        |line: &String| humantime::parse_rfc3339(line.split(' ').next().unwrap()).unwrap();
    let attempts = host.log.wait_for_lines(3, "no such file");
    let backoff = parse_time(&attempts[2])
        .duration_since(parse_time(&attempts[1]))
        .unwrap();
    assert!(backoff.as_millis() > 1500, "{backoff:?}");
}

#[test]
fn only_a_required_apps_shutdown_affects_the_exit_status() {
    for (required, status) in [(true, 1), (false, 0)] {
        let broken = format_probe(
            "broken",
            &format!("required = {required}\nenv.FAIL = 'down2'"),
        );
        let (_config_dir, host) = serve_config(broken + &format_probe("shop", "required = true"));
        host.signal(Signal::TERM);
        let log = host.assert_exit_code(status);
        log.assert_contains_all(&[
            "broken: shutdown hook `hooks::down2` failed",
            "shop | exit a",
        ]);
    }
}

#[test]
fn only_a_required_apps_readiness_check_takes_the_host_out_of_service() {
    let apps = format_app("core", "sdk-features", "required = true")
        + &format_app("extra", "sdk-features", "");
    let (_config_dir, host) = serve_config(apps);
    for (name, status) in [("extra", 200), ("core", 503)] {
        host.app_client(name)
            .put("/state/health", "\"failing\"")
            .assert_status(204);
        host.admin().get("/readyz").assert_status(status);
    }
}

#[test]
fn an_optional_app_that_outlasts_the_drain_does_not_skip_another_apps_hooks() {
    let apps = format_probe("slow", "") + &format_probe("shop", "required = true");
    let (_config_dir, host) = serve_config(apps);
    let blocked = host.start_blocked_request("slow");
    host.begin_drain();
    host.signal(Signal::TERM);
    blocked.wait_for_reply().assert_retryable_503();
    host.assert_exit_code(0)
        .assert_contains_all(&["shop | exit a", "slow | exit a"]);
}
