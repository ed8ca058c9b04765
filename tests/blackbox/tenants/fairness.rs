//! Tests that a CPU-bound tenant does not starve the others. The benchmark measures their latency.

use crate::support::*;

const LONG_LIMITS: &str = "limits = { cpu = '1h', request_timeout = '1h', startup_timeout = '1h' }";

/// Configures `shop` and `other` on a single worker, so that they must share it. Also returns the
/// config without `other`.
fn configure_with_shop(other: &str) -> (ConfigDirectory, String) {
    let base = format!("workers = 1\n{}", format_probe("shop", "required = true"));
    (ConfigDirectory::new(format!("{base}{other}")), base)
}

fn start_requests(count: usize, client: &Client, path: &str) -> Vec<PendingReply> {
    let start = |_| client.request("GET", path).start();
    (0..count).map(start).collect()
}

#[track_caller]
fn assert_others_respond(host: &Host) {
    (0..20).for_each(|_| host.assert_serves("shop"));
    host.app_client("shop").get("/sleep/1").assert_ok();
    host.admin().get("/healthz").assert_ok();
}

#[test]
fn neighbours_and_probes_respond_while_a_tenant_spins_in_many_requests() {
    for (package, path) in [("probe", "/spin"), ("hostile", "/flood/imports")] {
        let (config_dir, _) = configure_with_shop(&format_app("hog", package, LONG_LIMITS));
        let host = config_dir.start();
        let _spinners = start_requests(64, &host.app_client("hog"), path);
        host.wait_for_status("hog", "running", 64);
        assert_others_respond(&host);
        host.admin().get("/readyz").assert_ok();
        assert_eq!(host.get_app_status("hog")["running"], 64);
    }
}

#[test]
fn more_spinners_than_workers_are_each_stopped_at_the_limit_and_charged() {
    let (config_dir, _) = configure_with_shop(&format_probe("hog", "limits.cpu = '50ms'"));
    let host = config_dir.start();
    let spinners = start_requests(8, &host.app_client("hog"), "/spin");
    assert_others_respond(&host);
    for spinner in spinners {
        spinner.wait_for_reply().assert_problem(503);
    }
    assert_eq!(
        host.get_metric(r#"sillo_failures_total{app="hog",cause="cpu"}"#),
        8.0
    );
    assert!(host.get_metric(r#"sillo_cpu_seconds_total{app="hog"}"#) >= 0.4);
    host.wait_for_status("hog", "running", 0);
}

#[test]
fn neighbours_respond_while_a_tenant_spins_in_a_startup_hook() {
    let (config_dir, _) = configure_with_shop(&format_probe(
        "hog",
        &format!("env.HANG = 'up2'\n{LONG_LIMITS}"),
    ));
    let host = config_dir.run().start();
    host.log.wait_for_line("hog | up 2");
    assert_others_respond(&host);
    assert_eq!(host.get_app_status("hog")["phase"], "starting");
    host.stop();
}

#[test]
fn neighbours_respond_while_a_removed_tenant_spins_in_a_shutdown_hook() {
    let (config_dir, without_hog) = configure_with_shop(&format_probe("hog", "env.HANG = 'down2'"));
    let host = config_dir
        .run()
        .flags(format!("--grace-period {LONG_TIMEOUT}"))
        .start_until_ready();
    config_dir.write_config(without_hog);
    assert_eq!(host.reload(0), ["hog: removed", "shop: unchanged"]);
    host.log.wait_for_line("hog | down 2");
    assert_others_respond(&host);
    host.log.assert_not_contains("hog | down 3");
}
