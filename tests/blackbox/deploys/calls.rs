//! Tests calls between the apps of one host.

use crate::support::{servers::Mock, *};

const CYCLE_ERROR: &str = "part of a cycle of calls";

/// Returns the table of a `calls-app` at `NAME.test` that may call `callees`.
fn format_caller(name: &str, callees: &[&str], keys: &str) -> String {
    format_app(
        name,
        "calls-app",
        &format!("allow_apps = {callees:?}\n{keys}"),
    )
}

/// Starts the app `a`, which may call `b`.
fn serve_pair(caller_keys: &str, callee_keys: &str) -> (ConfigDirectory, Host) {
    serve_config(format_caller("a", &["b"], caller_keys) + &format_caller("b", &[], callee_keys))
}

/// Makes the app `a` call `url`, and returns the status and body, or the error.
#[track_caller]
fn fetch_from_a(host: &Host, url: &str) -> String {
    host.app_client("a").get(format!("/text?{url}")).assert_ok()
}

#[test]
fn a_call_passes_through_the_callees_chain_log_metrics_and_trace() {
    let callee_keys = "prefix = '/shop'\naccess_log = true\nmiddleware = [{ builtin = 'etag' }, \
                       { builtin = 'trusted_hosts', hosts = ['b.test'] }]";
    let (collector, proxy) = (Mock::start(), Mock::start());
    let caller_keys = format!("outbound_proxy = '{}'", proxy.url(""));
    let config = format_caller("a", &["b"], &caller_keys) + &format_caller("b", &[], callee_keys);
    let config_dir = ConfigDirectory::new(config);
    let launch = config_dir
        .run()
        .arg("--otlp-endpoint")
        .arg(collector.url(""));
    let host = launch
        .flags("--trusted-proxy 0.0.0.0/0")
        .start_until_ready();

    let trace_id = "0af7651916cd43dd8448eb211c80319c";
    let traceparent = format!("00-{trace_id}-b7ad6b7169203331-01");
    let headers = [
        ("traceparent", &*traceparent),
        ("x-set-x-forwarded-for", "192.0.2.1"),
    ];
    let reply = (host.app_client("a")).get_with_headers("/call?http://b.internal/about", &headers);
    let about = reply.json();
    assert_eq!(
        [&about["name"], &about["caller"], &about["host"]],
        ["b", "a", "b.internal"]
    );
    assert_eq!([&about["client"], &about["prefix"]], ["0.0.0.0", ""]);
    assert_contains(about["traceparent"].as_str().unwrap(), trace_id);
    assert_eq!(reply.header("etag").len(), 1);
    assert_eq!(proxy.count_connections(), 0);
    host.log
        .wait_for_line("b: request method=GET path=/about status=200");
    host.log.wait_for_line(" caller=a");
    let series = r#"sillo_requests_total{app="b",route="/about",status="200"}"#;
    assert_eq!(host.get_metric(series), 1.0);
    assert!(fetch_from_a(&host, "http://b.internal/none").starts_with("404 "));
}

#[test]
fn bodies_stream_in_both_directions_from_every_kind_of_guest() {
    let callers = [
        ("a", "calls-app", "call"),
        ("p2", "stock-wstd", "fetch"),
        ("p3", "stock-spin", "fetch"),
    ];
    let tables = callers.map(|(name, package, _)| format_app(name, package, "allow_apps = ['b']"));
    let (_config_dir, host) = serve_config(tables.concat() + &format_caller("b", &[], ""));
    for (name, _, route) in callers {
        let client = host.app_client(name);
        assert_eq!(
            client
                .get(format!("/{route}?http://b.internal/about"))
                .json()["caller"],
            name
        );
        let (target, body) = (
            format!("/{route}?http://b.internal/echo"),
            random_bytes(50_000),
        );
        assert_eq!(client.post(&target, body.clone()).body, body, "{name}");

        // This size exceeds what the host buffers before it calls a guest.
        let (upload, pending) = client.request("POST", &target).start_upload();
        upload.send(vec![1; MIB]);
        // wstd returns the response only once it has sent the entire request.
        let upload = (name != "p2").then_some(upload);
        let mut download = pending.wait_for_head();
        assert!(!download.chunk().is_empty());
        drop(upload);
        download.finish().unwrap().assert_ok();

        let broken = client.request("GET", format!("/{route}?http://b.internal/broken"));
        assert!(broken.start().try_wait_for_reply().is_err(), "{name}");
    }
    let head = [("x-method", "HEAD")];
    let reply = (host.app_client("a")).get_with_headers("/call?http://b.internal/name", &head);
    assert_eq!(reply.assert_ok(), "");
}

#[test]
fn trailers_and_compressed_streams_pass_through_a_call() {
    let (_config_dir, host) = serve_pair("", "middleware = [{ builtin = 'compression' }]");
    let mut socket = host.open_socket();
    socket.send(
        "POST /call?http://b.internal/trailers HTTP/1.1\r\nhost: a.test\r\nconnection: close\r\n\
         transfer-encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nx-checksum: 1\r\n\r\n",
    );
    assert_contains(&socket.read_to_close(), r#"Some("1") None"#);

    let request = (host.app_client("a")).request("POST", "/call?http://b.internal/echo");
    let request = request.header("x-set-accept-encoding", "gzip");
    let reply = request.body(vec![b'x'; MIB]).send();
    assert_eq!(reply.header("content-encoding"), ["gzip"]);
    let decoder = flate2::read::GzDecoder::new(&*reply.body);
    assert_eq!(std::io::read_to_string(decoder).unwrap(), "x".repeat(MIB));
}

#[test]
fn a_suspended_or_undeployed_callee_gives_503() {
    let (_config_dir, host) = serve_config(format_caller("a", &["b"], ""));
    let (operator, url) = (host.operator(), "http://b.internal/name");
    operator.create_app("b");
    assert!(fetch_from_a(&host, url).starts_with("503 "));
    operator.deploy("b", "calls-app");
    assert_eq!(fetch_from_a(&host, url), "200 b");
    operator.send("POST", "/apps/b/suspend").assert_ok();
    assert!(fetch_from_a(&host, url).starts_with("503 "));
}

#[test]
fn a_stock_component_can_be_the_callee() {
    let callees = [("p2", "stock-wstd"), ("p3", "stock-spin")];
    let tables = callees.map(|(name, package)| format_app(name, package, ""));
    let (_config_dir, host) =
        serve_config(tables.concat() + &format_caller("a", &["p2", "p3"], ""));
    for (name, _) in callees {
        let about = fetch_from_a(&host, &format!("http://{name}.internal/about"));
        assert_eq!(about, format!("201 GET http://{name}.internal/about None"));
        let target = format!("/call?http://{name}.internal/length");
        assert_eq!(
            host.app_client("a").post(target, vec![0; MIB]).assert_ok(),
            MIB.to_string()
        );
    }
}

#[test]
fn the_callee_has_its_own_limits_and_cpu_account() {
    let callee_keys = "limits = { body = '1KiB', cpu = '300ms' }";
    let stock_caller = format_app("p3", "stock-spin", "allow_apps = ['b']");
    let config = format_caller("a", &["b"], "") + &format_caller("b", &[], callee_keys);
    let (_config_dir, host) = serve_config(config + &stock_caller);
    let get_cpu_seconds = |name| host.get_app_status(name)["cpu_seconds"].as_f64().unwrap();
    for (name, route) in [("a", "call"), ("p3", "fetch")] {
        let (client, cpu_before) = (host.app_client(name), get_cpu_seconds("b"));
        client
            .get(format!("/{route}?http://b.internal/burn/60000"))
            .assert_problem(503);
        assert!(get_cpu_seconds("b") - cpu_before > 0.25, "{name}");
    }
    let (client, target) = (host.app_client("a"), "/call?http://b.internal/echo");
    client.post(target, vec![0; 2000]).assert_problem(413);
    client
        .request("POST", target)
        .send_chunked(vec![0; 2000])
        .assert_problem(413);
}

#[test]
fn the_callers_timeout_and_concurrency_apply() {
    let (_config_dir, host) = serve_pair("outbound_timeout = '2s'\noutbound_concurrency = 1", "");
    let client = host.app_client("a");
    let pending = client
        .request("GET", "/call?http://b.internal/sleep/10000")
        .start();
    host.wait_for_status("b", "running", 1);
    client
        .get("/call?http://b.internal/name")
        .assert_problem(503);
    pending.wait_for_reply().assert_problem(504);
    assert_eq!(fetch_from_a(&host, "http://b.internal/name"), "200 b");
}

#[test]
fn each_caller_has_its_own_rate_limit_bucket() {
    let keys = "middleware = [{ builtin = 'rate_limit', limit = 1, window = '1h' }]";
    let callers = ["a", "c"].map(|name| format_caller(name, &["b"], ""));
    let (_config_dir, host) = serve_config(callers.concat() + &format_caller("b", &[], keys));
    for (name, status) in [("a", 200), ("a", 429), ("c", 200)] {
        host.app_client(name)
            .get("/call?http://b.internal/name")
            .assert_status(status);
    }
}

#[test]
fn only_a_granted_name_on_plain_http_reaches_an_app() {
    let dotted =
        "[apps.'Pay.v2']\ncomponent = 'calls-app.wasm'\npublic = false\nenv.NAME = 'pay'\n";
    let config = format_caller("a", &["Pay.v2", "absent"], "") + &format_caller("b", &[], "");
    let (_config_dir, host) = serve_config(config + dotted);
    for origin in ["http://pay.v2.internal", "http://PAY.V2.Internal.:80"] {
        assert_eq!(fetch_from_a(&host, &format!("{origin}/name")), "200 pay");
    }
    host.with_authority("pay.v2.internal")
        .get("/name")
        .assert_problem(404);
    for origin in ["https://pay.v2.internal", "http://pay.v2.internal:8000"] {
        assert_contains(
            &fetch_from_a(&host, &format!("{origin}/name")),
            "--allow-app",
        );
        assert_contains(
            &host.log.wait_for_line(&format!("{origin}:")),
            "no TLS or port",
        );
    }
    let [existing, unknown] = ["b", "x"].map(|name| {
        let error = fetch_from_a(&host, &format!("http://{name}.internal/name"));
        let line = host.log.wait_for_line(&format!("`--allow-app {name}`"));
        let text = format!("{error} {}", line.split_once(" a: ").unwrap().1);
        text.replace(&format!("//{name}."), "//.")
            .replace(&format!("-app {name}"), "")
    });
    assert_eq!(existing, unknown);
    let reply = host.app_client("a").get("/call?http://absent.internal/");
    assert_eq!(
        reply.assert_problem(503)["detail"],
        "the app `absent` is not running"
    );
}

#[test]
fn an_outbound_grant_of_an_internal_host_still_leaves_the_process() {
    // The proxy receives the call, so the name is never resolved. It rejects the tunnel.
    let proxy = Mock::start();
    let keys = format!(
        "allow_outbound = ['http://b.internal']\noutbound_proxy = '{}'",
        proxy.url("")
    );
    let (_config_dir, host) =
        serve_config(format_caller("a", &[], &keys) + &format_caller("b", &[], ""));
    assert_contains(
        &fetch_from_a(&host, "http://b.internal/name"),
        "did not open a tunnel",
    );
    assert_eq!(proxy.count_connections(), 1);
    assert_eq!(host.get_app_status("b")["requests"], 0);
}

#[test]
fn the_callers_name_cannot_be_forged_and_is_not_passed_on() {
    let mock = Mock::start();
    let keys = format!("allow_outbound = ['{}']", mock.url(""));
    let config = format_caller("a", &["b"], "") + &format_caller("b", &["c"], &keys);
    let config_dir = ConfigDirectory::new(config + &format_caller("c", &[], ""));
    let host = config_dir
        .run()
        .flags("--trusted-proxy 127.0.0.1")
        .start_until_ready();
    let forged = [
        ("Sillo-Caller", "x"),
        ("sillo-caller", "y"),
        ("sillo_caller", "z"),
    ];
    for client in host.app_client("c").iter_protocols() {
        assert_eq!(
            client.get_with_headers("/about", &forged).json()["caller_field_count"],
            0
        );
    }
    let mut socket = host.open_socket();
    socket.send(
        "POST /trailers HTTP/1.1\r\nhost: c.test\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n\
         1\r\nx\r\n0\r\nx-checksum: 1\r\nsillo-caller: a\r\n\r\n",
    );
    assert_contains(&socket.read_to_close(), r#"Some("1") None"#);

    let (client, forged) = (
        host.app_client("a"),
        [("x-set-sillo-caller", "x"), ("x-set-sillo_caller", "x")],
    );
    let about = client
        .get_with_headers("/call?http://b.internal/about", &forged)
        .json();
    assert_eq!(
        (&about["caller"], &about["caller_field_count"]),
        (&json!("a"), &json!(1))
    );
    let about = client
        .get("/call?http://b.internal/call?http://c.internal/about")
        .json();
    assert_eq!(
        (&about["caller"], &about["caller_field_count"]),
        (&json!("b"), &json!(1))
    );
    let inspected = client.get(format!(
        "/call?http://b.internal/call?{}",
        mock.url("/inspect")
    ));
    assert_contains(&inspected.assert_ok(), "user-agent");
    assert_not_contains(&inspected.assert_ok(), "sillo-caller");
}

#[test]
fn only_a_redirect_within_the_callee_is_followed() {
    let callees = ["b", "c"].map(|name| format_caller(name, &[], ""));
    let (_config_dir, host) = serve_config(format_caller("a", &["b", "c"], "") + &callees.concat());
    for location in ["/name", "http://b.internal/name"] {
        assert_eq!(
            fetch_from_a(&host, &format!("http://b.internal/redirect?{location}")),
            "200 b"
        );
    }
    let error = fetch_from_a(&host, "http://b.internal/redirect?http://c.internal/name");
    assert_contains(&error, "the call to http://c.internal failed");
    host.log
        .wait_for_line("another origin has redirected to this app");
    assert_eq!(host.get_app_status("c")["requests"], 0);
}

#[test]
fn a_cycle_ends_in_an_error_and_its_fan_out_is_bounded() {
    const APP_COUNT: usize = 8;
    let format_member = |name: &str, next: &str| {
        format_caller(
            name,
            &[next],
            &format!("env.NEXT = '{next}'\nlimits.concurrency = 1"),
        )
    };
    let ring = (0..APP_COUNT).map(|index| {
        format_member(
            &format!("r{index}"),
            &format!("r{}", (index + 1) % APP_COUNT),
        )
    });
    let (_config_dir, host) = serve_config(String::from_iter(ring) + &format_member("a", "a"));
    assert_contains(&host.app_client("a").get("/hop/1").assert_ok(), CYCLE_ERROR);
    let text = host.app_client("r0").get("/hop/1").assert_ok();
    assert!(text.starts_with(&"200 ".repeat(APP_COUNT - 1)), "{text}");
    assert_contains(&text, CYCLE_ERROR);
    // Without a bound, the last app would get 4^7 requests.
    assert_contains(
        &host.app_client("r0").get("/hop/4").assert_ok(),
        CYCLE_ERROR,
    );
    assert!(host.get_app_status("r7")["requests"].as_u64().unwrap() < 50);
}

#[test]
fn two_requests_that_wait_for_each_others_permit_do_not_deadlock() {
    let keys = format!(
        "limits = {{ concurrency = 1, request_timeout = '{LONG_TIMEOUT}' }}\noutbound_timeout = '{LONG_TIMEOUT}'"
    );
    let (_config_dir, host) =
        serve_config(format_caller("a", &["b"], &keys) + &format_caller("b", &["a"], &keys));
    let pending = [("a", "b"), ("b", "a")].map(|(caller, callee)| {
        let target = format!("/delayed/1500?http://{callee}.internal/name");
        host.app_client(caller).request("GET", target).start()
    });
    let mut statuses = pending.map(|pending| pending.wait_for_reply().assert_ok()[..3].to_owned());
    statuses.sort();
    assert_eq!(statuses, ["200", "503"]);
}

#[test]
fn a_call_follows_the_callees_reloads() {
    let (config_dir, host) = serve_pair("", "");
    let caller = format_caller("a", &["b"], "");
    config_dir.write_config(
        caller.clone() + &format_caller("b", &[], "").replace("NAME = 'b'", "NAME = 'new'"),
    );
    host.reload(0);
    assert_eq!(fetch_from_a(&host, "http://b.internal/name"), "200 new");
    config_dir.write_config(&caller);
    host.reload(0);
    assert!(fetch_from_a(&host, "http://b.internal/name").starts_with("503 "));

    config_dir.write_config(caller + &format_caller("b", &[], HANGING_STARTUP));
    host.signal(Signal::HUP);
    host.wait_for_status("b", "phase", "starting");
    assert!(fetch_from_a(&host, "http://b.internal/name").starts_with("503 "));
}

#[test]
fn hooks_and_tasks_reach_a_callee_from_startup_to_shutdown() {
    let url = "http://b.internal/name";
    let caller_keys =
        format!("required = true\nenv.STARTUP_URL = '{url}'\nenv.SHUTDOWN_URL = '{url}'");
    let (_config_dir, host) = serve_pair(&caller_keys, "env.STARTUP_MS = 500");
    let client = host.app_client("a");
    client
        .post(format!("/later/1500?{url}"), "")
        .assert_status(202);
    let pending = client.request("GET", format!("/delayed/700?{url}")).start();
    host.wait_for_status("a", "running", 1);
    host.begin_drain();
    assert_eq!(pending.wait_for_reply().assert_ok(), "200 b");
    let lines = host.assert_exit_code(0).get_guest_lines();
    assert_eq!(lines, ["startup: 200 b", "task: 200 b", "shutdown: 200 b"]);
}

#[test]
fn a_startup_hook_waits_for_the_callee_of_its_callee() {
    let url = "http://b.internal/text?http://c.internal/name";
    let tables = [
        format_caller("a", &["b"], &format!("env.STARTUP_URL = '{url}'")),
        format_caller("b", &["c"], ""),
        format_caller("c", &[], "env.STARTUP_MS = 1000"),
    ];
    let (_config_dir, host) = serve_config(tables.concat());
    assert_eq!(host.stop().get_guest_lines(), ["startup: 200 200 c"]);
}

#[test]
fn callers_that_fill_the_start_queue_do_not_block_their_callee() {
    // The host starts at most 256 versions at once, in order of name.
    const CALLER_COUNT: usize = 280;
    let keys =
        format!("outbound_timeout = '{LONG_TIMEOUT}'\nenv.STARTUP_URL = 'http://z.internal/name'");
    let callers = (0..CALLER_COUNT).map(|index| format_caller(&format!("a{index}"), &["z"], &keys));
    let (_config_dir, host) =
        serve_config(String::from_iter(callers) + &format_caller("z", &[], ""));
    let lines = host.stop().get_guest_lines();
    assert_eq!(lines, ["startup: 200 z"; CALLER_COUNT]);
}

#[test]
fn apps_that_call_each_other_start_and_stop() {
    let tables = [("a", "b"), ("b", "a")].map(|(name, other)| {
        let keys = format!(
            "outbound_timeout = '{LONG_TIMEOUT}'\nenv.STARTUP_URL = 'http://{other}.internal/name'"
        );
        format_caller(name, &[other], &keys)
    });
    let (_config_dir, host) = serve_config(tables.concat());
    (host
        .app_client("a")
        .post("/later/500?http://b.internal/name", ""))
    .assert_status(202);
    host.stop()
        .assert_order(&["startup: 503", "startup: 200", "task: 200 b"]);
}

#[test]
fn check_rejects_an_impossible_name_and_inspect_shows_the_flag() {
    let config_dir = ConfigDirectory::new(format_caller("a", &["*", "b.", "c", "C"], ""));
    let log = config_dir.command("check").assert_exit_code(2);
    log.assert_contains_all(&[
        "an app name must be",
        "`b..internal` is not a host name",
        "`c` and `C`",
    ]);
    let log = sillo_host("inspect")
        .arg(guest("calls-app"))
        .assert_exit_code(0);
    assert_contains(
        &log.assert_logged_once("calls to other apps"),
        "--allow-app",
    );
}
