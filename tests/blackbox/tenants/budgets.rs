//! Tests that overload returns 503 only to the tenant that causes it, and is temporary.

use crate::support::*;

#[test]
fn an_apps_total_memory_limit_bounds_the_sum_of_its_instances() {
    let (_config_dir, host) = serve_config(
        format_probe("hog", "limits.total_memory = '32MiB'") + &format_probe("shop", ""),
    );
    host.app_client("hog")
        .get("/alloc/40")
        .assert_retryable_503();
    host.app_client("shop").get("/alloc/40").assert_ok();
    host.app_client("hog").get("/alloc/4").assert_ok();
    assert!(host.get_metric(r#"sillo_memory_bytes{app="hog"}"#) <= (32 * MIB) as f64);
    assert_eq!(
        host.get_metric(r#"sillo_failures_total{app="hog",cause="overload"}"#),
        1.0
    );
}

#[test]
fn the_hosts_memory_evicts_idle_instances_before_it_refuses() {
    let host_keys = "memory = '48MiB'\ndefaults.limits.total_memory = '1GiB'\n";
    let (_config_dir, host) = serve_config(
        [
            host_keys,
            &format_probe("hog", ""),
            &format_probe("shop", ""),
        ]
        .concat(),
    );
    assert_eq!(
        host.get_metric("sillo_host_memory_limit_bytes"),
        (48 * MIB) as f64
    );
    for name in ["hog", "shop", "hog"] {
        host.app_client(name).get("/alloc/24").assert_ok();
    }
    host.app_client("hog")
        .get("/alloc/60")
        .assert_retryable_503();
    host.assert_serves("shop");
    assert!(host.get_metric("sillo_host_memory_bytes") <= (48 * MIB) as f64);
}

#[test]
fn a_full_state_rejects_only_its_own_apps_writes() {
    let apps = [
        format_app("quota", "sdk-features", "limits.state = '64KiB'"),
        format_app("total", "sdk-features", "limits.total_memory = '16MiB'"),
        format_app("shop", "sdk-features", ""),
    ];
    let (_config_dir, host) = serve_config(apps.concat());
    let value = json!("x".repeat(MIB / 2)).to_string();
    let put = |name, key: usize| {
        host.app_client(name)
            .put(format!("/state/{key}"), value.clone())
    };
    put("quota", 0).assert_problem(500);
    let mut writes = (0..32).map(|key| put("total", key));
    writes
        .find(|reply| reply.status != 204)
        .unwrap()
        .assert_retryable_503();
    put("shop", 0).assert_status(204);
    assert!(host.get_metric(r#"sillo_state_bytes{app="shop"}"#) >= (MIB / 2) as f64);
}

#[test]
fn a_full_queue_refuses_only_its_own_apps_requests() {
    let busy = format_probe("busy", "limits = { concurrency = 1, queue = 1 }");
    let (_config_dir, host) = serve_config(busy + &format_probe("shop", ""));
    let blocked = host.start_blocked_request("busy");
    let queued = host.app_client("busy").request("GET", "/name").start();
    host.wait_for_status("busy", "queued", 1);
    assert_eq!(host.get_metric(r#"sillo_requests_queued{app="busy"}"#), 1.0);
    host.app_client("busy").get("/name").assert_retryable_503();
    host.assert_serves("shop");
    blocked.finish();
    assert_eq!(queued.wait_for_reply().assert_ok(), "busy");
}

#[test]
fn a_log_flood_is_dropped_and_counted_and_hides_no_other_line() {
    let (_config_dir, host) = serve_config(
        format_app("loud", "hostile", "limits.log = '100B'") + &format_probe("shop", ""),
    );
    host.app_client("loud").get("/flood/log").assert_ok();
    host.app_client("loud")
        .get("/secret/trap")
        .assert_problem(500);
    host.app_client("shop").get("/log/heard").assert_ok();
    let log = host.stop();
    log.assert_logged_once("shop | <<heard>>");
    log.assert_logged_once("loud: request failed");
    let count = |line: &String| {
        line.rsplit_once("lines=")
            .unwrap()
            .1
            .parse::<usize>()
            .unwrap()
    };
    let dropped: usize = log.find_lines("loud: lines over").iter().map(count).sum();
    let logged = log.find_lines("loud | ").len();
    assert!((1..200).contains(&logged), "{logged}");
    assert_eq!(logged + dropped, 4000);
}

#[test]
fn at_the_instance_limit_the_least_recently_used_instance_is_evicted() {
    let names = ["a", "b", "c"];
    let apps = names.map(|name| format_app(name, "hostile", "")).concat();
    let (_config_dir, host) = serve_config(format!("max_instances = 2\n{apps}"));
    names
        .iter()
        .for_each(|name| host.wait_for_status(name, "phase", "serving"));
    for name in ["a", "b", "a", "c"] {
        host.app_client(name).get("/").assert_ok();
    }
    assert_eq!(
        names.map(|name| host.get_app_status(name)["instances"].clone()),
        [1, 0, 1]
    );
}

#[test]
fn with_every_instance_busy_a_request_gets_503_but_a_reload_succeeds() {
    let host_keys = "max_instances = 30\ndefaults.limits.queue = 0\n";
    let format_config = |version| format!("{host_keys}{}", format_probe("shop", version));
    let (config_dir, host) = serve_config(format_config(""));
    let for_requests = 27 - host.get_metric("sillo_host_instances") as usize;
    let blocked: Vec<_> = (0..for_requests)
        .map(|_| host.start_blocked_request("shop"))
        .collect();
    host.app_client("shop").get("/name").assert_retryable_503();
    config_dir.write_config(format_config("env.VERSION = 2"));
    assert_eq!(host.reload(0), ["shop: replaced"]);
    blocked.into_iter().for_each(BlockedRequest::finish);
    host.assert_serves("shop");
}

#[test]
fn a_request_acquires_the_instances_of_all_its_components_or_none() {
    let layered = format_app("layered", "raw-app", "middleware = 'probe-middleware.wasm'");
    let (_config_dir, host) = serve_config(format!(
        "max_instances = 9\ndefaults.limits.queue = 0\n{}{layered}",
        format_probe("shop", "")
    ));
    let free = 9 - host.get_metric("sillo_host_instances") as usize;
    let mut blocked: Vec<_> = (1..free)
        .map(|_| host.start_blocked_request("shop"))
        .collect();
    let refused = host.app_client("layered").get("/");
    refused.assert_retryable_503();
    assert_eq!(refused.header("x-order"), [""; 0]);
    assert_eq!(host.get_metric("sillo_host_instances"), 8.0);
    blocked.drain(..2).for_each(BlockedRequest::finish);
    assert_eq!(
        host.app_client("layered").get("/").header("x-order"),
        ["outer"]
    );
}

#[test]
fn instances_and_memory_return_to_baseline_however_a_request_ends() {
    let keys =
        "isolation = 'request'\nlimits.memory = '8MiB'\nmiddleware = 'probe-middleware.wasm'";
    let (_config_dir, host) = serve_config(format_probe("shop", keys));
    let (baseline, shop) = (host.get_resource_usage(), host.app_client("shop"));
    for path in ["/hello", "/panic", "/alloc/16", "/stream-panic", "/missing"] {
        drop(shop.request("GET", path).start().try_wait_for_reply());
    }
    shop.request("GET", "/hello")
        .header("x-deny", "1")
        .send()
        .assert_status(403);
    shop.request("GET", "/stream/999999999")
        .start()
        .wait_for_head()
        .chunk();
    host.wait_for_status("shop", "running", 0);
    drop(host.start_blocked_request("shop"));
    wait_until("resource usage returns to the baseline", || {
        host.get_resource_usage() == baseline
    });
}

#[test]
fn the_host_raises_its_soft_limit_on_open_files() {
    let config_dir = ConfigDirectory::new(format_probe("shop", ""));
    let host = config_dir
        .run()
        .with_shell_script(r#"ulimit -Sn 64 && exec "$0" "$@""#)
        .start_until_ready();
    let mut sockets: Vec<_> = (0..100).map(|_| host.open_socket()).collect();
    for socket in &mut sockets {
        assert_eq!(socket.send_head("GET /", &[]).read_status(), 404);
    }
    host.log.assert_not_contains("cannot accept");
}
