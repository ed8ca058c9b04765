//! Tests that a tenant which misuses the WIT fails only its own request or startup.

use crate::support::*;

#[test]
fn a_flood_or_a_contract_violation_fails_one_request_and_leaks_nothing() {
    let hostile = format_app("evil", "hostile", "limits.memory = '16MiB'");
    let (_config_dir, host) = serve_config(hostile + &format_probe("shop", ""));
    for (path, cause) in [
        ("/flood/memory", "memory limit"),
        ("/flood/stores", "handle"),
        ("/flood/timers", ""),
        ("/flood/streams", ""),
        ("/flood/bodies", "bodies at once"),
        ("/flood/random", ""),
        ("/chain/next-twice", "`chain.next` called twice"),
        ("/chain/next-too-far", "of 0 steps"),
        ("/chain/check", "without a preceding `progress.pending`"),
        ("/chain/resume", "without a pending `progress.run`"),
        ("/poll-nothing", ""),
        ("/header/value", "line break"),
        ("/header/name", "not a valid header name"),
        ("/header/huge", "a response has"),
    ] {
        let reply = host.app_client("evil").get(path);
        reply.assert_problem(500);
        assert_eq!(reply.header("x-forged"), [""; 0]);
        let entry = host.log.wait_for_line(&format!("path={path}"));
        assert_contains(&entry, "evil: request failed");
        assert_contains(&entry, cause);
        host.wait_for_status("evil", "memory_bytes", 0);
        host.assert_serves("shop");
    }
    host.app_client("evil").get("/").assert_ok();
    host.stop().assert_not_contains("panicked");
}

#[test]
fn a_false_content_length_cannot_corrupt_another_tenants_response() {
    let (_config_dir, host) =
        serve_config(format_app("evil", "hostile", "") + &format_probe("shop", ""));
    let mut socket = host.open_socket();
    socket.send_head("GET http://evil.test/header/length", &[]);
    socket.send_head("GET http://shop.test/name", &[]);
    assert_contains(&socket.read_head(), "content-length: 7\r\n");
    assert_eq!(socket.read_until("HTTP/1.1 200"), "hostileHTTP/1.1 200");
}

#[test]
fn an_invalid_manifest_fails_only_its_own_app() {
    let cases = [
        ("huge", "huge", "manifest is too large"),
        ("deep", "deep", "recursion limit"),
        ("hooks", "many-hooks", "1000 startup hooks"),
        ("next", "next", "outside a request"),
        ("empty", "", "manifest is not valid"),
        ("cut", r#"{"router":{"#, "manifest is not valid"),
        ("typed", r#"{"layers":[-1]}"#, "manifest is not valid"),
        (
            "check",
            r#"{"readiness":[{"id":0,"name":"a"}]}"#,
            "does not export",
        ),
        (
            "route",
            r#"{"router":{"routes":[{"methods":["GET"],"path":"/{","handler":0}]}}"#,
            "/{",
        ),
    ];
    let format_table =
        |(name, manifest, _)| format_app(name, "hostile", &format!("env.MANIFEST = '{manifest}'"));
    let spin = format_app(
        "spin",
        "hostile",
        "env.MANIFEST = 'spin'\nlimits.startup_timeout = '100ms'",
    );
    let (_config_dir, host) =
        serve_config(cases.map(format_table).concat() + &spin + &format_probe("shop", ""));
    for (name, _, error) in cases
        .into_iter()
        .chain([("spin", "", "timed out (--startup-timeout")])
    {
        assert_contains(host.get_app_status(name)["error"].as_str().unwrap(), error);
        host.app_client(name).get("/").assert_retryable_503();
    }
    host.assert_serves("shop");
    host.stop();
}

#[test]
fn a_tenants_strings_cannot_inject_a_metric_or_a_report_line() {
    let route = r#"{"router":{"routes":[{"methods":["GET"],"path":"/{a}/\"\\","handler":0}]}}"#;
    let hook = r#"{"startup":[{"id":0,"name":"a\nshop: started\u001b[2J"}]}"#;
    let format_table =
        |name, manifest| format_app(name, "hostile", &format!("env.MANIFEST = '{manifest}'"));
    let (_config_dir, host) =
        serve_config(format_table("route", route) + &format_table("hook", hook));
    host.app_client("route").get("/a/%22%5C").assert_ok();
    let series = r#"sillo_requests_total{app="route",route="/{a}/\"\\",status="200"}"#;
    assert_eq!(host.get_metric(series), 1.0);
    for report in [
        host.reload(1),
        host.admin_command("status").assert_exit_code(0).lines(),
        host.stop().lines(),
    ] {
        assert_contains(&report.concat(), r"a\nshop: started\u{1b}[2J");
    }
}
