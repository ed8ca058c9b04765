//! Tests starts and reloads of many tenants at once.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, symlink},
    thread,
    time::Duration,
};

use crate::support::*;

/// Returns the tables of `count` apps, which are named `prefix` and a number.
fn format_apps(prefix: &str, count: usize, package: &str, keys: &str) -> String {
    String::from_iter(
        (0..count).map(|index| format_app(&format!("{prefix}{index}"), package, keys)),
    )
}

/// Returns the `raw-app` component with a custom section whose last byte is `marker`.
fn build_marked_component(marker: u8) -> Vec<u8> {
    let mut component = fs::read(guest("raw-app")).unwrap();
    component.extend([0, 3, 1, b'm', marker]);
    component
}

#[test]
fn tenants_that_change_together_all_roll_although_two_versions_of_each_would_not_fit() {
    const APP_COUNT: usize = 50;
    let format_config = |version| {
        let keys = format!("env.VERSION = {version}\nenv.STARTUP_MS = 20");
        let apps = format_apps("app", APP_COUNT, "probe", &keys);
        format!("memory = '300MiB'\n{apps}")
    };
    let (config_dir, host) = serve_config(format_config(1));
    config_dir.write_config(format_config(2));
    let report = host.reload(0);
    let replaced = report.iter().filter(|line| line.ends_with(": replaced"));
    assert_eq!(replaced.count(), APP_COUNT, "{report:?}");
    host.assert_serves("app49");
    let log = host.stop();
    for line in ["enter a", "up 3", "down 3", "exit a"] {
        assert_eq!(log.find_lines(line).len(), 2 * APP_COUNT, "{line}");
    }
}

#[test]
fn startup_hooks_that_wait_do_not_delay_other_tenants() {
    let waiting_apps = format_apps("app", 20, "probe", HANGING_STARTUP);
    let config_dir = ConfigDirectory::new(waiting_apps + &format_probe("shop", ""));
    let host = config_dir.run().flags("--workers 1").start();
    host.wait_for_status("shop", "phase", "serving");
    host.log.wait_for_lines(21, "up 1");
    host.log.assert_not_contains("failed");
}

#[test]
fn a_startup_timeout_does_not_run_while_busy_tenants_fill_the_batch() {
    // The batch has two versions, and each of these stays in it for longer than the timeout below.
    let busy_apps = format!(
        "memory = '128MiB'\n{}",
        format_apps("busy", 2, "probe", "env.HANG = 'up1'")
    );
    let config_dir = ConfigDirectory::new(&busy_apps);
    let queued_app = format_app("shop", "raw-app", "limits.startup_timeout = '1500ms'");
    guest("raw-app");
    let host = config_dir.run().start();
    host.log.wait_for_lines(2, "up 1");
    config_dir.write_config(busy_apps + &queued_app);
    host.signal(Signal::HUP);
    host.wait_for_status("shop", "phase", "serving");
    host.log.assert_not_contains("failed");
}

#[test]
fn a_reload_that_reported_an_exhausted_resource_is_not_retried_while_the_old_version_serves() {
    const MAX_INSTANCES: usize = 9;
    let format_config = |app| format!("max_instances = {MAX_INSTANCES}\n{app}");
    let (config_dir, host) = serve_config(format_config(format_probe("shop", "")));
    config_dir.copy_guest("next.wasm", "raw-app");
    let free_count = MAX_INSTANCES - host.get_metric("sillo_host_instances") as usize;
    let blocked = Vec::from_iter((0..free_count).map(|_| host.start_blocked_request("shop")));
    let next_version = format_app("shop", "next", "limits.startup_timeout = '2s'");
    config_dir.write_config(format_config(next_version));
    assert_contains(&host.reload(1).concat(), "--max-instances");

    blocked.into_iter().for_each(BlockedRequest::finish);
    // The first retry would begin after one second.
    thread::sleep(Duration::from_secs(2));
    host.log.assert_not_contains("retrying");
    let status = host.get_app_status("shop");
    assert_eq!(status["deploys"], 1);
    assert_contains(status["error"].as_str().unwrap(), "--max-instances");
    host.assert_serves("shop");
    assert_eq!(host.reload(0), ["shop: replaced"]);
}

#[test]
fn a_reload_reads_only_the_component_files_that_have_changed() {
    let config_dir = ConfigDirectory::new(format_apps("app", 3, "current", ""));
    let component = build_marked_component(1);
    config_dir.write("first.wasm", &component);
    config_dir.write("second.wasm", &component);
    let link = config_dir.path("current.wasm");
    symlink("first.wasm", &link).unwrap();
    let host = config_dir.start();
    let wait_until_cached = || {
        wait_until("a reload reads less than one component", || {
            let initial_bytes = host.process().count_read_bytes();
            assert_not_contains(&host.reload(0).concat(), "replaced");
            host.process().count_read_bytes() - initial_bytes < component.len()
        });
    };
    let assert_all_replaced = || {
        assert_eq!(
            host.reload(0),
            ["app0: replaced", "app1: replaced", "app2: replaced"]
        );
    };

    // Each write keeps the file's inode, size and modification time.
    wait_until_cached();
    let file = File::options().write(true).open(&link).unwrap();
    let modified_at = file.metadata().unwrap().modified().unwrap();
    for marker in [2, 1, 2] {
        file.write_all_at(&[marker], component.len() as u64 - 1)
            .unwrap();
        file.set_modified(modified_at).unwrap();
        assert_all_replaced();
    }

    wait_until_cached();
    fs::remove_file(&link).unwrap();
    symlink("second.wasm", &link).unwrap();
    assert_all_replaced();
}

#[test]
fn metrics_have_the_usage_and_limit_of_each_shared_resource() {
    let (_config_dir, host) = serve_config(format_app("shop", "raw-app", ""));
    for resource in ["instances", "connections", "descriptors", "threads"] {
        let usage = host.get_metric(&format!("sillo_host_{resource}"));
        assert!(usage < host.get_metric(&format!("sillo_host_{resource}_limit")));
    }
}
