//! Tests that requests and tasks wait for memory and instances, and that idle tenants give them up.

use std::{fs, thread::sleep, time::Duration};

use crate::support::*;

/// An instance of `capacity-app` has a little more memory than this.
const INSTANCE_BYTES: usize = 5 * MIB;

fn format_capacity_app(name: &str, keys: &str) -> String {
    format_app(name, "capacity-app", keys)
}

/// Starts `count` requests to the app `name`, over HTTP/2 connections.
fn start_requests(host: &Host, name: &str, target: &str, count: usize) -> Vec<PendingReply> {
    const REQUESTS_PER_CONNECTION: usize = 50;
    let connect = |_| host.app_client(name).connect_http2();
    let clients = Vec::from_iter((0..count.div_ceil(REQUESTS_PER_CONNECTION)).map(connect));
    let start = |index: usize| {
        clients[index / REQUESTS_PER_CONNECTION]
            .request("GET", target)
            .start()
    };
    (0..count).map(start).collect()
}

#[track_caller]
fn assert_all_succeed(requests: Vec<PendingReply>) {
    for request in requests {
        let reply = request.wait_for_reply();
        assert!(matches!(reply.status, 200 | 204), "status {}", reply.status);
    }
}

fn get_usage(host: &Host, name: &str, key: &str) -> usize {
    host.get_app_status(name)[key].as_u64().unwrap() as usize
}

#[test]
fn by_default_a_thousand_requests_wait_at_once_and_reserve_only_what_they_hold() {
    let (_config_dir, host) = serve_config(format!(
        "memory = '1GiB'\n{}",
        format_capacity_app(
            "shop",
            &format!("limits.request_timeout = '{LONG_TIMEOUT}'")
        )
    ));
    let _requests = start_requests(&host, "shop", "/wait/3600000", 1000);
    host.wait_for_status("shop", "running", 1000);
    wait_until("each request reserves under 512 KiB", || {
        get_usage(&host, "shop", "memory_bytes") < 1000 * MIB / 2
    });
    host.app_client("shop").get("/finished").assert_ok();
    host.log.assert_not_contains("refused");
}

#[test]
fn waiting_requests_that_then_touch_all_their_memory_stay_within_the_limit() {
    let (limit, count) = (64 * MIB, 60);
    let (_config_dir, host) =
        serve_config(format_capacity_app("shop", "limits.total_memory = '64MiB'"));
    host.app_client("shop").get("/finished").assert_ok();
    let baseline_bytes = host.process().read_status_bytes("RssAnon");
    let requests = start_requests(&host, "shop", "/touch/700", count);
    let (mut peak_running, mut peak_bytes) = (0, 0);
    wait_until("all requests have finished", || {
        let running = get_usage(&host, "shop", "running");
        peak_running = peak_running.max(running);
        peak_bytes = peak_bytes.max(host.process().read_status_bytes("RssAnon"));
        running == 0 && peak_running > 0
    });
    assert_all_succeed(requests);
    assert!(
        peak_running * INSTANCE_BYTES > 2 * limit,
        "{peak_running} ran at once"
    );
    let growth = peak_bytes - baseline_bytes;
    assert!(
        growth < limit * 3 / 2,
        "resident memory grew by {growth} bytes"
    );
}

#[test]
fn requests_beyond_the_memory_or_instance_limit_are_queued_and_all_served() {
    for (host_keys, target) in [
        ("max_instances = 8", "/wait/50"),
        ("memory = '96MiB'", "/hold/4/50"),
    ] {
        let (_config_dir, host) =
            serve_config(format!("{host_keys}\n{}", format_capacity_app("shop", "")));
        assert_all_succeed(start_requests(&host, "shop", target, 100));
    }
}

#[test]
fn a_request_that_cannot_start_in_time_is_counted_and_logged_with_the_limit() {
    let app = format_probe("shop", "limits.request_timeout = '1s'");
    let (_config_dir, host) = serve_config(format!("max_instances = 5\n{app}"));
    let shop = host.app_client("shop");
    let start_download = |_| {
        shop.request("GET", "/stream/999999999")
            .start()
            .wait_for_head()
    };
    let _downloads =
        Vec::from_iter((host.get_metric("sillo_host_instances") as usize..5).map(start_download));
    shop.get("/name").assert_retryable_503();
    assert_contains(
        &host.log.wait_for_line("a request was refused"),
        "(--max-instances = 5)",
    );
    assert_eq!(
        host.get_metric(r#"sillo_refusals_total{app="shop",limit="instance"}"#),
        1.0
    );
}

#[test]
fn hundreds_of_slow_streams_and_uploads_do_not_stall_their_app() {
    let (_config_dir, host) =
        serve_config(format_capacity_app("ticks", "") + &format_probe("shop", ""));
    let streams = start_requests(&host, "ticks", "/ticks", 300);
    let _streams = Vec::from_iter(streams.into_iter().map(PendingReply::wait_for_head));
    host.app_client("ticks").get("/finished").assert_ok();
    let uploads = Vec::from_iter((0..300).map(|_| {
        let (upload, reply) = host
            .app_client("shop")
            .request("POST", "/echo")
            .start_upload();
        upload.send(vec![0; 100_000]);
        (upload, reply)
    }));
    host.wait_for_status("shop", "running", uploads.len());
    host.assert_serves("shop");
}

#[test]
fn a_tenant_that_exhausts_instances_or_memory_causes_its_neighbour_no_error() {
    for (host_keys, target) in [
        ("max_instances = 100", "/wait/20000"),
        ("memory = '256MiB'", "/hold/2/20000"),
    ] {
        let apps = format_capacity_app("heavy", "") + &format_app("shop", "hello", "");
        let (_config_dir, host) = serve_config(format!("{host_keys}\n{apps}"));
        let _requests = start_requests(&host, "heavy", target, 200);
        wait_until("`heavy` holds most of the resource", || {
            get_usage(&host, "heavy", "running") > 45 && get_usage(&host, "heavy", "queued") > 0
        });
        assert_all_succeed(start_requests(&host, "shop", "/hello/you", 100));
        assert!(get_usage(&host, "heavy", "queued") > 0);
    }
}

#[test]
fn accepted_tasks_wait_during_memory_pressure_and_each_runs_once() {
    let (_config_dir, host) =
        serve_config(format_capacity_app("shop", "limits.total_memory = '64MiB'"));
    let shop = host.app_client("shop");
    // This request leaves enough memory for an instance, but not for a task's growth.
    let pressure = shop.request("GET", "/hold/50/3000").start();
    wait_until("the request holds its memory", || {
        get_usage(&host, "shop", "memory_bytes") > 50 * MIB
    });
    assert!(shop.post("/tasks/100/8/1", "").status < 300);
    assert_all_succeed(vec![pressure]);
    wait_until("all tasks have ended", || {
        get_usage(&host, "shop", "tasks_running") + get_usage(&host, "shop", "tasks_queued") == 0
    });
    assert_eq!(shop.get("/finished").assert_ok(), "100");
    host.stop().assert_not_contains("failed");
}

#[test]
fn the_versions_of_a_tenant_share_its_memory_limit() {
    let format_config = |version| {
        format_capacity_app(
            "shop",
            &format!("limits.total_memory = '64MiB'\nenv.VERSION = {version}"),
        )
    };
    let (config_dir, host) = serve_config(format_config(0));
    let mut requests = Vec::new();
    for version in 1..=3 {
        requests.extend(start_requests(&host, "shop", "/hold/2/3000", 10));
        wait_until("requests are queued", || {
            get_usage(&host, "shop", "queued") > 0
                || get_usage(&host, "shop", "memory_bytes") > 24 * MIB
        });
        config_dir.write_config(format_config(version));
        assert_eq!(host.reload(0), ["shop: replaced"]);
        assert!(host.get_metric("sillo_host_memory_bytes") <= (64 * MIB) as f64);
    }
    assert_all_succeed(requests);
}

#[test]
fn parked_instances_leave_capacity_for_requests_and_for_reloads() {
    let format_config = |version: u32| {
        let apps =
            (0..20).map(|index| format_capacity_app(&format!("app{index}"), "env.CONTEXT = 1"));
        format!(
            "max_instances = 16\ndefaults.env.VERSION = {version}\n{}",
            apps.collect::<String>()
        )
    };
    let (config_dir, host) = serve_config(format_config(1));
    let names = (0..20).map(|index| format!("app{index}"));
    let (serving, failed): (Vec<_>, Vec<_>) =
        names.partition(|name| host.get_app_status(name)["phase"] == "serving");
    assert_eq!(serving.len(), 11);
    for name in &serving {
        assert_eq!(host.app_client(name).get("/finished").assert_ok(), "0");
    }
    let error = host.get_app_status(&failed[0])["error"].to_string();
    assert_contains(
        &error,
        "parked instance limit reached (three quarters of --max-instances = 12)",
    );
    let replaced = format!("[apps.{}]\n", serving[0]);
    config_dir
        .write_config(format_config(1).replace(&replaced, &format!("{replaced}env.OTHER = 1\n")));
    assert!(
        host.reload(1)
            .contains(&format!("{}: replaced", serving[0]))
    );
}

#[test]
fn an_idle_tenant_is_evicted_and_loaded_again_without_its_files_or_its_hooks() {
    let config_dir = ConfigDirectory::new("");
    config_dir.copy_guest("shop.wasm", "capacity-app");
    config_dir.write_config(format_app("shop", "shop", ""));
    let cache_directory = config_dir.path("cache");
    let host = config_dir
        .run()
        .arg("--cache-dir")
        .arg(&cache_directory)
        .start_until_ready();
    let shop = host.app_client("shop");
    assert!(shop.post("/tasks/3/0/0", "").status < 300);
    fs::remove_file(config_dir.path("shop.wasm")).unwrap();
    fs::remove_dir_all(&cache_directory).unwrap();
    assert_eq!(host.get_metric("sillo_host_components_loaded"), 1.0);
    // Instances and code are evicted after 30 seconds.
    sleep(Duration::from_secs(30));
    wait_until("the code is unmapped", || {
        host.get_metric("sillo_host_components_loaded") == 0.0
    });
    assert_eq!(host.get_metric("sillo_host_instances"), 0.0);
    for request in start_requests(&host, "shop", "/finished", 20) {
        assert_eq!(request.wait_for_reply().assert_ok(), "3");
    }
    assert_eq!(host.get_metric("sillo_host_components_loaded"), 1.0);
    host.stop().assert_logged_once("startup hook");
}

#[test]
fn a_waiting_instance_reserves_the_memory_of_its_handles() {
    let (_config_dir, host) = serve_config(format_capacity_app("shop", ""));
    let _request = start_requests(&host, "shop", "/timers/4000", 1);
    wait_until("the handles are reserved", || {
        get_usage(&host, "shop", "memory_bytes") > INSTANCE_BYTES + 8000 * 256
    });
}

#[test]
fn a_reload_lets_tasks_that_wait_for_memory_finish() {
    let format_config = |version| {
        let limits = "limits = { total_memory = '20MiB', request_timeout = '2s' }";
        let app = format_capacity_app("shop", &format!("{limits}\nenv.VERSION = {version}"));
        format!("grace_period = '2s'\n{app}")
    };
    let (config_dir, host) = serve_config(format_config(1));
    assert!(host.app_client("shop").post("/tasks/25/3/500", "").status < 300);
    config_dir.write_config(format_config(2));
    host.reload(0);
    host.wait_for_status("shop", "tasks_running", 0);
    let series = r#"sillo_tasks_total{app="shop",outcome="succeeded"}"#;
    assert_eq!(host.get_metric(series), 25.0);
}

#[test]
fn by_default_a_tenants_tasks_hold_at_most_a_quarter_of_the_hosts_memory() {
    let apps =
        format_capacity_app("heavy", "limits.memory = '16MiB'") + &format_capacity_app("shop", "");
    let (_config_dir, host) = serve_config(format!("memory = '256MiB'\n{apps}"));
    let line = host.log.assert_logged_once("limits memory=256MiB");
    assert_contains(&line, "descriptors=");
    assert!(
        host.app_client("heavy")
            .post("/tasks/60/8/600000", "")
            .status
            < 300
    );
    wait_until("the tasks hold memory", || {
        get_usage(&host, "heavy", "memory_bytes") > 40 * MIB
    });
    assert_all_succeed(start_requests(&host, "shop", "/hold/100/0", 1));
    assert!(get_usage(&host, "heavy", "memory_bytes") < 64 * MIB + 2 * INSTANCE_BYTES);
}
