//! Tests the limits on the values that a guest passes to the host.

use super::*;

/// This size is most of an instance's default memory limit.
const HUGE_SIZE: usize = 100 * MIB;

#[test]
fn a_host_call_over_a_limit_is_rejected_with_the_cause() {
    let host = MemoryLimitedHost::start(run("limits-app").admin().flags("--isolation request"));
    // The size of a store entry includes its key and 128 bytes of overhead.
    for (resource, limit, huge_size, status, reason) in [
        ("headers", 256, 1_000_000, 500, "limits are 256"),
        ("head-bytes", 64 * KIB, HUGE_SIZE / 2, 500, "and 65536"),
        ("request-header", 63 * KIB, HUGE_SIZE, 422, "and 65536"),
        ("rewrite", 8 * KIB, HUGE_SIZE / 3, 422, ""),
        (
            "extensions",
            64 * KIB,
            HUGE_SIZE / 5,
            500,
            "over 65536 bytes",
        ),
        ("key", KIB, HUGE_SIZE, 422, "1024"),
        ("request-state", MIB - 129, HUGE_SIZE, 422, "Full(1048576)"),
        (
            "app-state",
            64 * MIB - 129,
            HUGE_SIZE,
            422,
            "Full(67108864)",
        ),
        ("memory", 120 * MIB, 2000 * MIB, 500, "memory limit"),
        ("handles", 9_990, 10_000_000, 500, "handle limit"),
        ("bodies", 32, 1_000_000, 500, "32 bodies"),
        ("write", MIB, HUGE_SIZE, 500, "the limit is 1048576"),
        ("random", 64 * KIB, 4000 * MIB, 500, "65536"),
        ("message", MIB, HUGE_SIZE, 422, "--message-limit"),
        ("event-name", 512, HUGE_SIZE, 422, "512 bytes"),
        ("channel-name", 512, HUGE_SIZE, 422, "512 bytes"),
        ("channels", 1000, 1_000_000, 422, "1000 channels"),
    ] {
        // The request or the instance has already used part of these three limits.
        let over_limit = match resource {
            "request-header" => 64 * KIB,
            "memory" => 128 * MIB,
            "handles" => 10_001,
            _ => limit + 1,
        };
        // The test client accepts only 100 headers over HTTP/1.1, and only small headers over
        // HTTP/2.
        let client = host
            .iter_protocols()
            .nth(usize::from(resource == "headers"));
        let at_limit = client.unwrap().get(format!("/{resource}/{limit}"));
        let expected = if resource == "extensions" { 422 } else { 200 };
        assert_eq!(at_limit.status, expected, "{resource}");
        for size in [over_limit, huge_size] {
            let path = format!("/{resource}/{size}");
            let refusal = assert_fast(|| host.get(&path))
                .assert_problem(status)
                .to_string();
            let message = match status {
                500 => host.log.wait_for_line(&format!("path={path}")),
                _ => refusal,
            };
            assert_contains(&message, reason);
        }
    }
    host.assert_peak_memory_and_stop(512);
}

#[test]
fn long_text_is_truncated() {
    let host = MemoryLimitedHost::start(run("limits-app").admin().flags("--isolation request"));
    let prefix = "x".repeat(16 * KIB);
    for (length, end) in [(16 * KIB, ""), (16 * KIB + 1, "…"), (HUGE_SIZE, "…")] {
        let problem = assert_fast(|| host.get(format!("/detail/{length}"))).assert_problem(422);
        assert!(problem["detail"] == format!("{prefix}{end}"));
        assert_fast(|| host.get(format!("/log/{length}"))).assert_ok();
    }
    assert_fast(|| host.get("/log-fields/100000")).assert_ok();
    let guest_lines = host.assert_peak_memory_and_stop(400).get_guest_lines();
    assert!(guest_lines[..3] == ["", "…", "…"].map(|end| format!("{prefix}{end}")));
    assert!(guest_lines[3].ends_with(" field31=x"));
}

#[test]
fn a_body_over_1_mib_gets_no_etag() {
    let config_dir = ConfigDirectory::new(format_app(
        "a",
        "limits-app",
        "middleware = [{ builtin = 'etag' }]",
    ));
    let host = MemoryLimitedHost::start(config_dir.run());
    let count_tags = |length| {
        host.app_client("a")
            .get(format!("/body/{length}"))
            .header("etag")
            .len()
    };
    assert_eq!([MIB, MIB + 1].map(count_tags), [1, 0]);
}

#[test]
fn a_tenants_metric_cardinality_is_bounded() {
    let format_route = |path: &str| format!(r#"{{"methods":["GET"],"path":"{path}","handler":0}}"#);
    let long = format!("/{}", "a".repeat(160));
    let routes = [
        format_route("/r#"),
        format_route(&long),
        format_route("/status/{n}"),
    ];
    let [many, with_long_path, status] = &routes;
    let manifest = format!(r#"{{"router":{{"routes":[<600*{many},>{with_long_path},{status}]}}}}"#);
    let launch = run("limits-app").admin().arg("--env");
    let host = MemoryLimitedHost::start(launch.arg(format!("MANIFEST={manifest}")));
    let client = host.connect_http2();
    client.get(long).assert_ok();
    for status in 400..500 {
        client
            .get(format!("/status/{status}"))
            .assert_status(status);
    }
    for route in 0..600 {
        client.get(format!("/r{route}")).assert_ok();
    }
    let page = host.admin().get("/metrics").assert_ok();
    let series = page
        .lines()
        .filter(|line| line.starts_with("sillo_requests_total"));
    let (statuses, routes): (Vec<_>, Vec<_>) = series.partition(|line| line.contains("/status/"));
    assert_eq!(statuses.len(), 16);
    assert!((490..=500).contains(&routes.len()), "{}", routes.len());
    assert_not_contains(&page, "aaaa");
    let other =
        host.get_metric(r#"sillo_requests_total{app="limits_app",route="other",status="200"}"#);
    assert_eq!(other as usize + routes.len() - 1, 601);
}

#[test]
fn a_statement_has_at_most_32766_parameters() {
    let directory = tempfile::tempdir().unwrap();
    let grant = format!(
        "--database=main=sqlite:{}/main.db",
        directory.path().display()
    );
    let host = MemoryLimitedHost::start(run("sql-app").admin().arg(grant));
    let select_last = |count: usize| {
        let start = [json!("one"), json!(format!("select ?{count}"))];
        let step = Vec::from_iter(start.into_iter().chain((1..=count).map(Value::from)));
        assert_fast(|| host.post("/steps", json!([step]).to_string())).json()[0].take()
    };
    assert_eq!(select_last(32_766), 32_766);
    assert_contains(&select_last(32_767).to_string(), "32766");
    host.assert_peak_memory_and_stop(200);
}
