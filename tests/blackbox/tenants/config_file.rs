//! Tests valid config files.

use crate::support::*;

#[test]
fn a_byte_order_mark_and_crlf_do_not_change_the_config() {
    let config = "listen = '127.0.0.1:0'\nadmin = '127.0.0.1:0'\n".to_owned()
        + &format_probe("shop", "env.TEXT = '''\none\ntwo'''");
    let config_dir = ConfigDirectory::new(format!("\u{feff}{}", config.replace('\n', "\r\n")));
    let host = config_dir
        .command("run")
        .host_env("SILLO_ADMIN_TOKEN", ADMIN_TOKEN)
        .start_until_ready();
    host.assert_serves("shop");
    assert_eq!(
        host.app_client("shop").get("/env/TEXT").assert_ok(),
        "one\ntwo"
    );
    config_dir.write_config(config);
    assert_eq!(host.reload(0), ["shop: unchanged"]);
}

#[test]
fn an_app_inherits_the_defaults_that_it_does_not_override() {
    let defaults = "[defaults]
        env = { REGION = 'north', TIER = 'free' }
        limits = { body = '1KiB', request_timeout = '1h' }
        isolation = 'request'\n";
    let own = "env.TIER = 'paid'\nlimits.body = '1MiB'\nisolation = 'pooled'";
    let (_config_dir, host) = serve_config(
        [
            defaults,
            &format_probe("plain", ""),
            &format_probe("own", own),
        ]
        .concat(),
    );
    for (name, tier, echo, second_count) in [("plain", "free", 413, "1"), ("own", "paid", 200, "2")]
    {
        let client = host.app_client(name);
        client.get("/static-count").assert_ok();
        assert_eq!(client.get("/static-count").assert_ok(), second_count);
        assert_eq!(client.get("/env/REGION").assert_ok(), "north");
        assert_eq!(client.get("/env/TIER").assert_ok(), tier);
        client.post("/echo", vec![0; 2000]).assert_status(echo);
    }
}

#[test]
fn the_defaults_components_wrap_an_apps_own() {
    let defaults = "[defaults]\nhooks = 'probe-hook.wasm'\nmiddleware = 'probe-middleware.wasm'\n";
    let own = "hooks = []\nmiddleware = ['raw-middleware.wasm']";
    let (_config_dir, host) = serve_config([defaults, &format_probe("shop", own)].concat());
    let reply = host.app_client("shop").get("/hello");
    assert_eq!(reply.header("x-order"), ["A", "B", "C", "raw", "outer"]);
    host.stop()
        .assert_order(&["shop/probe-hook | hook up", "shop | up 1"]);
}

#[test]
fn a_flag_overrides_the_defaults_but_not_an_apps_own_key() {
    let apps = format_probe("plain", "") + &format_probe("own", "limits.body = '1MiB'");
    let config_dir = ConfigDirectory::new(format!("defaults.limits.body = '1MiB'\n{apps}"));
    let host = config_dir
        .run()
        .flags("--body-limit 1KiB")
        .start_until_ready();
    host.app_client("plain")
        .post("/echo", vec![0; 2000])
        .assert_problem(413);
    host.app_client("own")
        .post("/echo", vec![0; 2000])
        .assert_ok();
}

#[test]
fn a_glob_includes_a_file_per_tenant_whose_paths_are_relative_to_it() {
    let config_dir =
        ConfigDirectory::new("include = 'tenants/*.toml'\ndefaults.env.REGION = 'north'");
    config_dir.write("tenants/shop.toml", format_app("shop", "../probe", ""));
    config_dir.write("tenants/.shop.toml", "an editor's leftovers");
    config_dir.write("tenants/notes.txt", "not a config");
    let host = config_dir.start();
    assert_eq!(
        host.app_client("shop").get("/env/REGION").assert_ok(),
        "north"
    );

    config_dir.write("tenants/blog.toml", format_app("blog", "../probe", ""));
    assert_eq!(host.reload(0), ["blog: started", "shop: unchanged"]);
    host.assert_serves("blog");
}

#[test]
fn a_host_with_no_apps_yet_is_ready_and_starts_one_on_reload() {
    let (config_dir, host) = serve_config(NO_APPS);
    host.app_client("shop").get("/name").assert_problem(404);
    config_dir.write_config(format_probe("shop", ""));
    assert_eq!(host.reload(0), ["shop: started"]);
    host.assert_serves("shop");
}

#[test]
fn check_accepts_a_valid_config_and_runs_no_hook() {
    let config_dir =
        ConfigDirectory::new(format_probe("shop", "env.FAIL = 'up1'") + &format_probe("blog", ""));
    let log = config_dir.command("check").assert_exit_code(0);
    log.assert_logged_once("valid apps=2");
    assert_eq!(log.lines().len(), 1);
}

#[test]
fn check_names_every_app_whose_component_cannot_be_served() {
    let apps = [
        ("good", "probe"),
        ("lost", "missing"),
        ("odd", "probe-hook"),
    ];
    let config_dir = ConfigDirectory::new(
        apps.map(|(name, package)| format_app(name, package, ""))
            .concat(),
    );
    let log = config_dir.command("check").assert_exit_code(2);
    assert_contains(
        &log.assert_logged_once("`lost`"),
        "missing.wasm: no such file",
    );
    assert_contains(&log.assert_logged_once("`odd`"), "hook");
    assert_eq!(log.lines().len(), 2);
}
