//! Tests that a reload drops no request, and that a failed reload changes nothing.

use std::{
    sync::mpsc::{self, TryRecvError},
    thread,
};

use crate::support::*;

fn format_shop(version: u32, keys: &str) -> String {
    format_probe("shop", &format!("env.VERSION = {version}\n{keys}"))
}

/// Returns the table of an app named `store` at the address of `shop`.
fn format_store(keys: &str) -> String {
    format_app_without_hosts("store", "probe", &format!("hosts = 'shop.test'\n{keys}"))
}

#[track_caller]
fn get_version(host: &Host) -> String {
    host.app_client("shop").get("/env/VERSION").assert_ok()
}

#[test]
fn sighup_replaces_a_component_whose_content_changed_and_touches_no_other() {
    let config_dir =
        ConfigDirectory::new(format_app("shop", "shop", "") + &format_app("blog", "blog", ""));
    config_dir.copy_guest("shop.wasm", "probe");
    config_dir.copy_guest("blog.wasm", "probe");
    let host = config_dir.start();
    host.app_client("blog").post("/count", "").assert_ok();
    let before = host.get_app_status("shop")["version"].clone();

    config_dir.copy_guest("shop.wasm", "raw-app");
    config_dir.copy_guest("blog.wasm", "probe");
    host.signal(Signal::HUP);
    assert_contains(
        &host.log.wait_for_line("reload done"),
        "replaced=1 removed=0 unchanged=1",
    );
    assert_contains(
        &host.app_client("shop").get("/name").assert_ok(),
        "Get /name",
    );
    assert_ne!(host.get_app_status("shop")["version"], before);
    assert_eq!(host.app_client("blog").post("/count", "").assert_ok(), "2");
    host.log.wait_for_line("shop | exit a");
    host.log.assert_logged_once("blog | up 1");
    host.log.assert_not_contains("blog | down");
}

#[test]
fn sighup_reloads_the_one_app_of_a_command_line() {
    let config_dir = ConfigDirectory::new("");
    config_dir.copy_guest("app.wasm", "raw-app");
    let host = run_path(config_dir.path("app.wasm")).start();
    config_dir.copy_guest("app.wasm", "probe");
    host.signal(Signal::HUP);
    host.log.wait_for_line("reload done");
    assert_eq!(host.get("/name").assert_ok(), "probe");
    host.stop().assert_logged_once("raw shutdown");
}

#[test]
fn a_changed_middleware_file_replaces_its_app() {
    let config_dir = ConfigDirectory::new(format_probe("shop", "middleware = 'layer.wasm'"));
    config_dir.copy_guest("layer.wasm", "probe-middleware");
    let host = config_dir.start();
    config_dir.copy_guest("layer.wasm", "raw-middleware");
    assert_eq!(host.reload(0), ["shop: replaced"]);
    assert_eq!(
        host.app_client("shop").get("/hello").header("x-order"),
        ["A", "B", "C", "raw"]
    );
}

#[test]
fn open_connections_switch_to_the_new_version_and_its_empty_state() {
    let (config_dir, host) = serve_config(format_shop(1, ""));
    let (mut socket, http2) = (host.open_socket(), host.app_client("shop").connect_http2());
    for number in 1..=2 {
        config_dir.write_config(format_shop(number, ""));
        host.reload(0);
        socket
            .send_head("GET http://shop.test/env/VERSION", &[])
            .read_head();
        assert_eq!(socket.read_until(&number.to_string()).len(), 1);
        assert_eq!(http2.get("/env/VERSION").assert_ok(), number.to_string());
        assert_eq!(http2.post("/count", "").assert_ok(), "1");
    }
    assert_eq!(host.get_app_status("shop")["requests"], 6);
}

#[test]
fn the_old_version_finishes_its_requests_and_then_runs_its_hooks() {
    let (config_dir, host) = serve_config(format_shop(1, ""));
    host.app_client("shop").post("/count", "").assert_ok();
    let blocked = host.start_blocked_request("shop");
    config_dir.write_config(format_shop(2, ""));
    host.reload(0);
    assert_eq!(get_version(&host), "2");
    host.log.assert_not_contains("down 1");
    blocked.finish();
    host.log.wait_for_line("exit a");
    host.log
        .assert_order(&["up 3", "up 3", "down 1", "count=1", "exit b", "exit a"]);
}

#[test]
fn an_old_versions_infinite_stream_is_aborted_at_the_deadline() {
    let config_dir = ConfigDirectory::new(format_shop(1, "limits.request_timeout = '2s'"));
    let host = config_dir
        .run()
        .flags("--grace-period 1s")
        .start_until_ready();
    let infinite = host
        .app_client("shop")
        .request("GET", "/stream/999999999")
        .start();
    let infinite = infinite.wait_for_head();
    config_dir.write_config(format_shop(2, ""));
    host.reload(0);
    host.log
        .wait_for_line("shop: the drain ended with work in flight");
    assert!(infinite.finish().is_err());
    assert_eq!(get_version(&host), "2");
}

#[test]
fn the_old_version_keeps_serving_after_a_failed_version_or_a_bad_config() {
    let (config_dir, host) = serve_config(format_shop(1, "required = true"));
    config_dir.write("junk.wasm", "junk");
    let failures = [
        (
            format_shop(2, "env.FAIL = 'up2'"),
            "shop: failed: startup hook `hooks::up2` failed: boom",
        ),
        (String::new(), "`apps`: is missing"),
        (format_app("shop", "junk", ""), "not WebAssembly"),
        (format_app("shop", "missing", ""), "no such file"),
        (
            format_shop(2, "prefx = '/a'"),
            "host.toml:6: `apps.shop.prefx`",
        ),
        (
            format_shop(2, "") + &format_store(""),
            "the config was not applied",
        ),
    ];
    for (index, (config, error)) in failures.into_iter().enumerate() {
        config_dir.write_config(config);
        assert_contains(&host.reload(1).concat(), error);
        assert_eq!(
            host.app_client("shop").post("/count", "").assert_ok(),
            (index + 1).to_string()
        );
        host.admin().get("/readyz").assert_ok();
    }
    config_dir.write_config(format_shop(1, "required = true"));
    assert_eq!(host.reload(0), ["shop: unchanged"]);
    assert_eq!(host.get_app_status("shop")["error"], Value::Null);
    host.stop().assert_logged_once("down 1");
}

#[test]
fn a_version_that_fails_does_not_move_the_old_one_from_its_address() {
    let (config_dir, host) = serve_config(format_shop(1, ""));
    config_dir.write_config(format_shop(2, "prefix = '/v2'\nenv.FAIL = 'up2'"));
    host.reload(1);
    assert_eq!(get_version(&host), "1");
}

#[test]
fn a_reload_adds_moves_and_removes_apps() {
    let (config_dir, host) = serve_config(format_probe("old", "") + &format_probe("shop", ""));
    host.app_client("shop").post("/count", "").assert_ok();
    config_dir.write_config(format_probe("new", "") + &format_probe("shop", "prefix = '/moved'"));
    assert_eq!(
        host.reload(0),
        ["new: started", "old: removed", "shop: unchanged"]
    );
    host.assert_serves("new");
    host.app_client("old").get("/name").assert_problem(404);
    assert_eq!(
        host.app_client("shop").post("/moved/count", "").assert_ok(),
        "2"
    );
    host.log.wait_for_line("old | exit a");
    wait_until("the removed tenant has no metrics", || {
        !host
            .admin()
            .get("/metrics")
            .assert_ok()
            .contains("app=\"old\"")
    });
}

#[test]
fn a_renamed_app_takes_over_its_address_only_once_it_has_started() {
    let (config_dir, host) = serve_config(format_shop(1, ""));
    config_dir.write_config(format_store("env.FAIL = 'up2'"));
    assert_contains(&host.reload(1).concat(), "store: failed");
    host.assert_serves("shop");
    config_dir.write_config(format_store(""));
    assert_eq!(host.reload(0), ["shop: removed", "store: started"]);
    assert_eq!(host.app_client("shop").get("/name").assert_ok(), "store");
}

#[test]
fn a_setting_of_the_process_is_reported_as_needing_a_restart() {
    let (config_dir, host) = serve_config(format_shop(1, ""));
    config_dir.write_config(format!("max_connections = 5\n{}", format_shop(2, "")));
    assert_contains(&host.reload(1).concat(), "only at a restart");
    assert_eq!(get_version(&host), "2");
}

#[test]
fn no_request_fails_across_many_reloads_and_no_resource_leaks() {
    let (config_dir, host) = serve_config(format_shop(0, "isolation = 'request'"));
    let baseline = host.get_resource_usage();
    thread::scope(|scope| {
        let clients = [
            host.app_client("shop"),
            host.app_client("shop").connect_http2(),
            host.app_client("shop").connect_http2(),
        ];
        // Dropping a sender stops its thread, even after a failed assertion.
        let _senders = clients.map(|client| {
            let (sender, receiver) = mpsc::channel::<()>();
            scope.spawn(move || {
                while receiver.try_recv() == Err(TryRecvError::Empty) {
                    client.get("/name").assert_ok();
                    client.get("/sleep/1").assert_ok();
                }
            });
            sender
        });
        for number in 1..=24 {
            config_dir.write_config(if number % 4 == 1 {
                format_store("")
            } else {
                format_shop(number, "")
            });
            host.reload(0);
        }
    });
    config_dir.write_config(format_shop(0, "isolation = 'request'"));
    host.reload(0);
    host.log.wait_for_lines(25, "exit a");
    wait_until("the old versions are released", || {
        host.get_resource_usage() == baseline
    });
}

/// Returns once version 1 is serving and version 2 is blocked in its first hook.
fn start_stuck_reload() -> (ConfigDirectory, Host, Host) {
    let (config_dir, host) = serve_config(format_shop(1, "required = true"));
    config_dir.write_config(format_shop(
        2,
        &format!("required = true\n{HANGING_STARTUP}"),
    ));
    let reload = host.admin_command("reload").spawn();
    host.log.wait_for_lines(2, "up 1");
    assert_eq!(get_version(&host), "1");
    host.admin().get("/readyz").assert_ok();
    (config_dir, host, reload)
}

#[test]
fn a_stop_during_a_reload_unwinds_both_versions_and_answers_the_reload() {
    let (_config_dir, host, reload) = start_stuck_reload();
    let log = host.stop();
    reload.assert_exit_code(1).assert_logged_once("by shutdown");
    log.assert_logged_once("down 1");
    assert_eq!(log.find_lines("exit a").len(), 2);
}

#[test]
fn a_later_reload_cancels_a_stuck_one() {
    let (config_dir, host, reload) = start_stuck_reload();
    config_dir.write_config(format_shop(3, ""));
    host.signal(Signal::HUP);
    reload
        .assert_exit_code(1)
        .assert_logged_once("cancelled by a newer reload");
    wait_until("the third version serves", || get_version(&host) == "3");
    host.log.wait_for_lines(2, "exit a");
}

#[test]
fn a_stuck_app_does_not_block_another_apps_deploy() {
    let (config_dir, host) = serve_config(format_shop(1, ""));
    config_dir.write_config(
        format_probe("a-slow", HANGING_STARTUP) + &format_shop(2, "") + &format_probe("new", ""),
    );
    host.signal(Signal::HUP);
    wait_until("the second version serves", || get_version(&host) == "2");
    wait_until("the new app serves", || {
        host.app_client("new").get("/name").status == 200
    });
    host.admin().get("/readyz").assert_ok();
}

#[test]
fn sighup_during_startup_or_a_drain_is_safe() {
    let config_dir = ConfigDirectory::new(format_shop(1, "required = true\nenv.STARTUP_MS = 300"));
    let host = config_dir.run().spawn();
    host.log.wait_for_line("up 1");
    host.signal(Signal::HUP);
    host.log.wait_for_line("reload done");
    let blocked = host.start_blocked_request("shop");
    config_dir.write_config(format_shop(2, ""));
    host.begin_drain();
    host.signal(Signal::HUP);
    blocked.finish();
    host.assert_exit_code(0).assert_logged_once("up 1");
}

#[test]
fn a_reload_requested_during_a_drain_is_rejected_immediately() {
    let (_config_dir, host) = serve_config(format_shop(1, ""));
    let blocked = host.start_blocked_request("shop");
    host.begin_drain();
    host.admin_command("reload")
        .assert_exit_code(2)
        .assert_logged_once("the host is stopping");
    blocked.finish();
    host.assert_exit_code(0);
}

#[test]
fn a_failed_app_takes_no_wider_address_and_blocks_no_other_change() {
    let (config_dir, host) = serve_config(
        format_probe("shop", "")
            + &format_app_without_hosts("old", "probe", "hosts = 'old.example'"),
    );
    let wide = format_app_without_hosts("wide", "probe", "hosts = '*.test'\nenv.FAIL = 'up2'");
    config_dir
        .write_config(wide + &format_app_without_hosts("new", "probe", "hosts = 'new.example'"));
    let report = host.reload(1).join("\n");
    assert_contains(&report, "`shop` keeps its hosts");
    assert_contains(&report, "old: removed");
    host.assert_serves("shop");
    let request = host.request("GET", "/name").header("host", "new.example");
    assert_eq!(request.send().assert_ok(), "new");
}

#[test]
fn a_required_app_that_a_reload_fails_to_add_leaves_the_host_ready() {
    let (config_dir, host) = serve_config(format_shop(1, ""));
    config_dir.write_config(
        format_shop(1, "") + &format_probe("new", "required = true\nenv.FAIL = 'up2'"),
    );
    host.reload(1);
    host.admin().get("/readyz").assert_ok();
}

#[test]
fn a_reload_lets_a_request_outlast_the_grace_period() {
    let format_config = |version| format!("grace_period = '1s'\n{}", format_shop(version, ""));
    let (config_dir, host) = serve_config(format_config(1));
    let slow = host
        .app_client("shop")
        .request("GET", "/sleep/3000")
        .start();
    host.wait_for_status("shop", "running", 1);
    config_dir.write_config(format_config(2));
    host.reload(0);
    assert_eq!(slow.wait_for_reply().assert_ok(), "slept");
}
