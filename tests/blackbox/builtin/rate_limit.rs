//! Tests the rate limit middleware.

use super::*;

#[test]
fn a_client_over_its_limit_gets_retry_after() {
    let host = run_with_layers("rate_limit").start();
    for (status, remaining) in [(200, "1"), (200, "0"), (429, "0")] {
        let reply = host.get("/hello");
        reply.assert_status(status);
        assert_eq!(reply.header("x-ratelimit-limit"), ["2"]);
        assert_eq!(reply.header("x-ratelimit-remaining"), [remaining]);
        assert_eq!(reply.header("x-ratelimit-reset").len(), 1);
    }
    let wait: u32 = host.get("/hello").header("retry-after")[0].parse().unwrap();
    assert!((1700..=1800).contains(&wait));
    host.get_with_headers("/hello", &[("x-forwarded-for", "192.0.2.1")])
        .assert_problem(429);
    host.get_with_headers("/hello", &[("x-key", "another")])
        .assert_ok();
}

#[test]
fn each_route_and_each_network_has_its_own_count() {
    let host = run_with_scoped_layers("route", "rate_limit")
        .flags("--trusted-proxy 127.0.0.1")
        .start();
    for (path, address, status) in [
        ("/hello", "2001:db8::1", 200),
        ("/hello", "2001:db8::2", 200),
        ("/hello", "2001:db8::3", 429),
        ("/hello", "2001:db8:0:1::1", 200),
        ("/echo", "2001:db8::1", 200),
    ] {
        host.get_with_headers(path, &[("x-forwarded-for", address)])
            .assert_status(status);
    }
}

#[test]
fn tokens_refill_over_time() {
    let keys = r#"middleware = [{ builtin = "rate_limit", limit = 1, window = "500ms" }]"#;
    let config = Config::new("layered", keys);
    let host = config.launch().start();
    for status in [429, 200] {
        wait_until("the status changes", || host.get("/hello").status == status);
    }
}

#[test]
fn counts_survive_a_reload() {
    for keys in [
        r#"env = { PLACE = "app", LAYERS = "rate_limit" }"#,
        r#"middleware = [{ builtin = "rate_limit", limit = 2, window = "1h" }]"#,
    ] {
        let config = Config::new("layered", keys);
        let host = config.launch().start();
        host.get("/hello").assert_ok();
        config.write("layered", &format!("{keys}\ndebug = true"));
        host.signal(Signal::HUP);
        host.log.wait_for_line("replaced");
        host.get("/hello").assert_ok();
        host.get("/hello").assert_problem(429);
    }
}

#[test]
fn a_zero_limit_or_window_is_rejected() {
    assert_settings_rejected(
        r#"builtin = "rate_limit", limit = 0, window = "1s""#,
        "at least 1",
    );
    assert_settings_rejected(
        r#"builtin = "rate_limit", limit = 1, window = "0s""#,
        "from 1ms",
    );
}
