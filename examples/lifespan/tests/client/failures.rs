//! The errors that `TestClient` reports for a faulty app or test.

use std::time::Duration;

use sillo_test::{Result, TestClient};

use crate::{assert_contains, configure_guest};

#[test]
fn a_failed_startup_is_an_error_with_the_hosts_message() {
    let error = configure_guest("probe")
        .env("FAIL", "up2")
        .start()
        .unwrap_err();
    for part in ["did not start", "up2` failed", "boom", "exit a"] {
        assert_contains(&error, part);
    }
}

#[test]
fn a_bad_flag_component_or_crate_is_named() {
    let builder = TestClient::builder;
    for (builder, part) in [
        (builder().flags(["--grace-perod=1s"]), "--grace-period"),
        (builder().hook("missing.wasm"), "missing.wasm"),
        (builder().app("src"), "has no Cargo.toml"),
    ] {
        assert_contains(builder.start().unwrap_err(), part);
    }
}

#[test]
#[should_panic(expected = "`NaN` cannot be stored")]
fn a_seed_that_json_cannot_represent_panics() {
    let _ = TestClient::builder().state("ratio", &f64::NAN);
}

#[test]
fn a_seed_past_the_state_limit_is_an_error() {
    let limited = TestClient::builder().flags(["--state-limit", "1KiB"]);
    let error = limited.state("big", &"x".repeat(2000)).start().unwrap_err();
    assert_contains(error, "`big`: --state-limit allows only 1024 bytes");
}

#[test]
fn stop_reports_a_failed_shutdown_hook() -> Result {
    let stopped = configure_guest("probe")
        .env("FAIL", "down1")
        .start()?
        .stop();
    assert!(!stopped.is_clean);
    assert_contains(stopped.log, "boom");
    Ok(())
}

#[test]
#[should_panic = "the shutdown was not clean"]
fn a_failed_shutdown_hook_panics_when_the_client_is_dropped() {
    configure_guest("probe")
        .env("FAIL", "down1")
        .start()
        .unwrap();
}

#[test]
fn a_truncated_or_timed_out_response_is_an_error() -> Result {
    let client = configure_guest("probe")
        .timeout(Duration::from_secs(1))
        .start()?;
    let broken = client.get("/stream-panic").try_send();
    assert_contains(broken.unwrap_err(), "GET /stream-panic");
    assert_contains(client.get("/sleep/2000").try_send().unwrap_err(), "timeout");
    Ok(())
}
