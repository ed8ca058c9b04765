//! Tests the settings of the admin API's apps, and that those apps and the config's leave each other alone.

use std::fs;

use super::fixture::*;
use crate::support::*;

#[track_caller]
fn put_app(host: &Host, name: &str, settings: Value) -> Reply {
    (host.operator()).send_json("PUT", format!("/apps/{name}"), &settings)
}

#[track_caller]
fn deploy_probe(host: &Host, name: &str) {
    host.operator().create_app(name);
    host.operator().deploy(name, "probe");
}

#[test]
fn a_host_starts_with_no_app_only_if_its_admin_api_can_add_one() {
    let config_dir = ConfigDirectory::new("");
    let data_dir = config_dir.path("data");
    let launch = sillo_host("run --listen 127.0.0.1:0 --env REGION=north").admin();
    let launch = launch.arg("--data-dir").arg(&data_dir);
    let without_token = launch.clone().without_host_env("SILLO_ADMIN_TOKEN");
    (without_token.assert_exit_code(2)).assert_logged_once("set SILLO_ADMIN_TOKEN");

    let host = (launch.host_env("SILLO_ADMIN_TOKEN", ADMIN_TOKEN)).start_until_ready();
    assert!(!data_dir.exists());
    deploy_probe(&host, "shop");
    assert!(data_dir.is_dir());
    assert_eq!(
        host.app_client("shop").get("/env/REGION").assert_ok(),
        "north"
    );
}

#[test]
fn a_config_needs_no_apps_but_a_partially_written_one_is_not_applied() {
    let defaults = "data_dir = 'state'\ndefaults.env.REGION = 'north'\n";
    let (config_dir, host) = serve_config(defaults);
    deploy_probe(&host, "shop");
    assert!(config_dir.path("state").is_dir());
    config_dir.write_config("");
    assert_contains(&host.reload(1).concat(), "the config file is empty");
    config_dir.write_config([defaults, &format_probe("blog", "")].concat());
    assert_eq!(host.reload(0), ["blog: started"]);
    config_dir.write_config(defaults);
    assert_contains(&host.reload(1).concat(), "`apps`: is missing");
    host.assert_serves("blog");
    assert_eq!(
        host.app_client("shop").get("/env/REGION").assert_ok(),
        "north"
    );
}

#[test]
fn the_flags_of_a_single_app_do_not_reach_the_apps_of_the_api() {
    let data_dir = tempfile::tempdir().unwrap();
    let launch = run("probe").admin().flags("--env KEY=private --data-dir");
    let launch = launch.arg(data_dir.path());
    let host = (launch.host_env("SILLO_ADMIN_TOKEN", ADMIN_TOKEN)).start_until_ready();
    deploy_probe(&host, "shop");
    assert_eq!(host.get("/env/KEY").assert_ok(), "private");
    host.app_client("shop").get("/env/KEY").assert_status(404);
}

#[test]
fn the_new_keys_of_the_host_are_validated_without_quoting_a_secret() {
    for (line, error) in [
        (
            "control_store = 'mysql://u:hunter2@h/d'",
            "expected `postgres://",
        ),
        ("control_store = { env = 'SILLO_UNSET' }", "is unset"),
        ("metrics_token = 'hunter2 '", "`apps`: is missing"),
        ("metrics_token = 'hunter2 x'", "no spaces"),
        (
            "admin_tls = { cert = 'a.pem' }",
            "`admin_tls.key`: is missing",
        ),
        ("defaults.public = false", "`defaults.public`: unknown key"),
    ] {
        let log = ConfigDirectory::new(line)
            .command("check")
            .assert_exit_code(2);
        log.assert_logged_once(error);
        log.assert_not_contains("hunter2");
    }
    let launch = run("probe").flags("--control-store mysql://u:hunter2@h/d");
    launch.assert_exit_code(2).assert_not_contains("hunter2");
}

#[test]
fn an_app_that_is_not_public_has_no_address_and_conflicts_with_none() {
    let format_private = |name| format_app_without_hosts(name, "probe", "public = false");
    let private_apps = format_private("one") + &format_private("two");
    let (config_dir, host) = serve_config(&private_apps);
    assert_eq!(host.get_app_status("one")["phase"], "serving");
    assert_eq!(host.get_app_status("one")["public"], false);
    host.get("/name").assert_problem(404);
    host.with_authority("one.internal")
        .get("/name")
        .assert_problem(404);

    config_dir.write_config(private_apps + &format_app_without_hosts("site", "probe", ""));
    host.reload(0);
    assert_eq!(host.get("/name").assert_ok(), "site");
    config_dir.write_config(format_private("site"));
    assert_eq!(host.reload(0)[1], "site: unchanged");
    host.get("/name").assert_problem(404);

    config_dir.write_config(format_probe("one", "public = false"));
    let log = config_dir.command("check").assert_exit_code(2);
    log.assert_logged_once("`apps.one.public`: an app that is not public has no address");
}

#[test]
fn json_settings_keep_their_text_and_mask_their_secrets() {
    let (_config_dir, host) = start_empty_host();
    let text = "a\"b\\c\n\t\u{7f}\u{1}é😀'''#";
    let env = json!({ "TEXT": text, "a.b c": 1, "KEY": { "secret": "hunter2" }, "UNSET": null });
    let middleware = json!([{ "builtin": "request_id" }]);
    let settings =
        json!({ "hosts": "shop.test", "env": env, "namespace": "ours", "middleware": middleware });
    put_app(&host, "shop", settings).assert_status(201);
    host.operator().deploy("shop", "probe");
    let shop = host.app_client("shop");
    assert_eq!(shop.get("/env/TEXT").assert_ok(), text);
    assert_eq!(shop.get("/env/a.b%20c").assert_ok(), "1");
    assert_eq!(shop.get("/env/KEY").assert_ok(), "hunter2");
    shop.get("/env/UNSET").assert_status(404);
    assert_eq!(shop.get("/log/hunter2").header("x-request-id").len(), 1);
    host.log.wait_for_line("<<[secret]>>");
}

#[test]
fn an_error_in_json_settings_names_its_key_and_quotes_no_secret() {
    let (_config_dir, host) = start_empty_host();
    let nested = (0..100).fold(json!("hunter2"), |inner, _| json!([inner]));
    for (settings, error) in [
        (
            json!({ "prefx": "/a" }),
            "`prefx`: unknown key; did you mean",
        ),
        (json!({ "component": "a.wasm" }), "`component`: "),
        (json!({ "limits": { "cpu": 200 } }), "`limits.cpu`: "),
        (
            json!({ "limits": "hunter2" }),
            "`limits`: expected an object",
        ),
        (
            json!({ "env": { "A": ["hunter2"] } }),
            "`env.A`: expected a string",
        ),
        (
            json!({ "env": { "A": { "secret": "hunter2\0" } } }),
            "`env.A`: ",
        ),
        (
            json!({ "env": { "A": { "secrt": "hunter2" } } }),
            "`env.A.secrt`",
        ),
        (
            json!({ "stores": { "a": "ftp://:hunter2@h" } }),
            "`stores.a`: ",
        ),
        (
            json!({ "hosts": [null] }),
            "`hosts`: an array must not contain null",
        ),
        (json!({ "public": false, "prefix": "/a" }), "`public`: "),
        (json!({ "hosts": nested }), "invalid settings"),
    ] {
        let problem = put_app(&host, "shop", settings).assert_problem(422);
        assert_contains(&problem.to_string(), error);
        assert_not_contains(&problem.to_string(), "hunter2");
    }
    assert_eq!(host.get_app_status("shop"), Value::Null);
}

#[test]
fn neither_origin_takes_the_name_or_address_of_the_other_even_after_a_restart() {
    let blog = format_probe("blog", "");
    let (config_dir, host) = serve_config(&blog);
    deploy_probe(&host, "shop");
    put_app(&host, "blog", json!({ "hosts": "other.test" })).assert_problem(409);
    put_app(&host, "new", json!({ "hosts": "blog.test" })).assert_problem(409);
    put_app(&host, "shop", json!({ "hosts": "blog.test" })).assert_problem(409);
    assert_eq!(host.get_app_status("new"), Value::Null);

    let by_name = format_app_without_hosts("shop", "probe", "hosts = 'other.test'");
    let by_address = format_app_without_hosts("store", "probe", "hosts = 'shop.test'");
    config_dir.write_config([blog, by_name, by_address].concat());
    let assert_conflicts = |host: &Host| {
        let error = host.get_app_status("./host.toml")["error"].to_string();
        assert_contains(&error, "the name `shop` belongs to an app of the admin API");
        let error = host.get_app_status("store")["error"].to_string();
        assert_contains(&error, "the app `shop` is already at shop.test");
        assert_eq!(host.get_app_status("shop")["origin"], "api");
        host.assert_serves("shop");
        host.assert_serves("blog");
    };
    host.reload(1);
    assert_conflicts(&host);
    host.stop();
    let host = config_dir.start();
    assert_conflicts(&host);

    config_dir.write_config(NO_APPS);
    assert_eq!(host.reload(0), ["blog: removed", "store: removed"]);
    host.assert_serves("shop");
}

#[test]
fn a_slow_reload_reserves_its_addresses_and_undoes_no_change_through_the_api() {
    let (config_dir, host) = serve_config(format_probe("blog", ""));
    deploy_probe(&host, "old");
    let keys = "hosts = 'moved.test'\nenv.STARTUP_MS = 2500";
    config_dir.write_config(format_app_without_hosts("blog", "probe", keys));
    let slow_reload = host.admin_command("reload").spawn();
    host.log.wait_for_lines(2, "blog | up 1");
    put_app(&host, "new", json!({ "hosts": "moved.test" })).assert_problem(409);
    deploy_probe(&host, "new");
    host.operator()
        .send("DELETE", "/apps/old")
        .assert_status(204);
    slow_reload.assert_exit_code(0);
    assert_eq!(host.app_client("moved").get("/name").assert_ok(), "blog");
    host.assert_serves("new");
    host.app_client("old").get("/name").assert_problem(404);
}

#[test]
fn a_slow_change_through_the_api_reserves_its_address_and_survives_a_reload() {
    let (config_dir, host) = start_empty_host();
    deploy_probe(&host, "shop");
    let settings = json!({ "hosts": "moved.test", "env": { "NAME": "shop", "STARTUP_MS": 2500 } });
    let request = host.operator().request("PUT", "/apps/shop");
    let slow_change = request.body(settings.to_string()).start();
    host.log.wait_for_lines(2, "shop | up 1");
    put_app(&host, "new", json!({ "hosts": "moved.test" })).assert_problem(409);
    config_dir.write_config(format_probe("moved", "") + &format_probe("blog", ""));
    let report = host.reload(1);
    assert_eq!(report[0], "blog: started");
    assert_contains(&report[1], "the app `shop` is already at moved.test");
    slow_change.wait_for_reply().assert_ok();
    assert_eq!(host.app_client("moved").get("/name").assert_ok(), "shop");
    host.assert_serves("blog");
}

#[test]
fn a_reload_gives_the_apps_of_the_api_new_defaults_and_secrets() {
    let (config_dir, host) = serve_config("defaults.env.REGION = 'north'");
    config_dir.write("key", "first-key");
    let settings = json!({ "hosts": "shop.test", "env": { "KEY": { "file": "key" } } });
    put_app(&host, "shop", settings).assert_status(201);
    host.operator().deploy("shop", "probe");
    let get_variable = |name| (host.app_client("shop").get(format!("/env/{name}"))).assert_ok();
    config_dir.write_config("defaults.env.REGION = 'south'");
    assert_eq!(host.reload(0), ["shop: replaced"]);
    assert_eq!(get_variable("REGION"), "south");
    config_dir.write("key", "second-key");
    host.operator().send("POST", "/reload?app=shop").assert_ok();
    assert_eq!(get_variable("KEY"), "second-key");

    fs::remove_file(config_dir.path("key")).unwrap();
    assert_contains(&host.reload(1).concat(), "shop: failed: `env.KEY.file`");
    assert_eq!(get_variable("KEY"), "second-key");
    host.stop();
    let host = config_dir.start();
    host.app_client("shop").get("/name").assert_problem(503);
    config_dir.write("key", "third-key");
    assert_eq!(host.reload(0), ["shop: started"]);
}

#[test]
fn a_failed_deploy_is_not_retried_but_a_restored_version_is() {
    let (config_dir, host) = serve_config("defaults.env.FAIL = 'up2'");
    for name in ["shop", "blog"] {
        host.operator().create_app(name);
    }
    let upload = host.operator().upload("shop", read_guest("probe"));
    upload.assert_problem(422);
    let settings = json!({ "hosts": "blog.test", "env": { "FAIL": "" }, "hooks": "hook.wasm" });
    config_dir.copy_guest("hook.wasm", "probe-hook");
    put_app(&host, "blog", settings).assert_ok();
    host.operator().deploy("blog", "probe");
    assert_eq!(host.get_app_status("shop")["phase"], "undeployed");
    host.stop().assert_not_contains("retrying");

    fs::remove_file(config_dir.path("hook.wasm")).unwrap();
    let host = config_dir.start();
    // This deploy interrupts the retries, which must then resume.
    let upload = host.operator().upload("blog", read_guest("hello"));
    upload.assert_problem(422);
    config_dir.copy_guest("hook.wasm", "probe-hook");
    host.wait_for_status("blog", "phase", "serving");
    assert_eq!(host.app_client("blog").get("/name").assert_ok(), "probe");
}

#[test]
fn readiness_waits_for_the_first_attempt_of_a_restored_app() {
    let (config_dir, host) = start_empty_host();
    deploy_probe(&host, "shop");
    host.stop();
    config_dir.write_config(format!("defaults.{HANGING_STARTUP}"));
    let host = config_dir.run().start();
    host.log.wait_for_line("shop | up 1");
    host.admin().get("/readyz").assert_problem(503);
    config_dir.write_config(NO_APPS);
    host.reload(0);
    host.wait_until_ready();
    host.assert_serves("shop");
}
