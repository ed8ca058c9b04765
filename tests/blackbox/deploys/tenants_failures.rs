//! Tests that an error in an included file, a secret or a pull fails only the apps that it concerns.

use std::{fs, net::TcpListener};

use crate::support::*;

const INCLUDE: &str = "include = 'tenants/*.toml'\n";
const MISSING_SECRET: &str = "env.KEY = { file = 'key.secret' }";

/// Returns the table of a `probe` app in a file of the directory `tenants`. It has four lines before `keys`.
fn format_included(name: &str, keys: &str) -> String {
    format_app(name, "../probe", keys)
}

/// Returns a config that includes one file for each pair of an app's name and its additional keys.
fn create_tenant_files(apps: &[(&str, &str)]) -> ConfigDirectory {
    let config_dir = ConfigDirectory::new(INCLUDE);
    for (name, keys) in apps {
        config_dir.write(&format!("tenants/{name}.toml"), format_included(name, keys));
    }
    config_dir
}

fn serve_shop_and_blog() -> (ConfigDirectory, Host) {
    let config_dir = create_tenant_files(&[("shop", ""), ("blog", "")]);
    let host = config_dir.start();
    (config_dir, host)
}

#[track_caller]
fn get_error(host: &Host, name: &str) -> String {
    let status = host.get_app_status(name);
    let error = status["error"].as_str();
    error
        .unwrap_or_else(|| panic!("no error in {status}"))
        .into()
}

#[track_caller]
fn reload_app(host: &Host, name: &str, expected_status: u16) -> Value {
    let reply = host.operator().send("POST", format!("/reload?app={name}"));
    serde_json::from_str(&reply.assert_status(expected_status)).unwrap()
}

#[test]
fn at_start_each_error_fails_its_own_app_and_check_reports_them_all() {
    let config_dir = create_tenant_files(&[
        ("good", ""),
        ("typo", "prefx = '/a'"),
        ("secret", MISSING_SECRET),
        ("syntax", "debug ="),
    ]);
    let fallback = format_app_without_hosts("fallback", "probe", "");
    let main = format_probe("main", "databases.main = { env = 'SILLO_UNSET' }");
    config_dir.write_config([INCLUDE, &fallback, &main].concat());
    config_dir.write("tenants/bin ary.toml", b"\xff\xfe");
    config_dir.write("tenants/lost.toml", format_app("lost", "missing", ""));
    let errors = [
        ("typo", "typo.toml:5: `apps.typo.prefx`"),
        ("secret", "secret.toml:5: `apps.secret.env.KEY.file`"),
        ("syntax", "syntax.toml:5: not valid TOML"),
        ("main", "`SILLO_UNSET` is unset"),
        ("./tenants/bin%20ary.toml", "the file is not UTF-8"),
        ("lost", "missing.wasm: no such file"),
    ];
    let host = config_dir.start();
    host.assert_serves("good");
    let status_output = host.admin_command("status").assert_exit_code(0);
    let check_output = config_dir.command("check").assert_exit_code(2);
    assert_eq!(check_output.lines().len(), errors.len());
    for (name, error) in errors {
        assert_contains(&get_error(&host, name), error);
        status_output.assert_logged_once(error);
        check_output.assert_logged_once(error);
        host.log.wait_for_line(error);
    }
    // Requests for a failed app must not reach the app that has no `hosts`.
    for name in ["typo", "secret", "syntax", "main"] {
        assert_eq!(host.get_app_status(name)["phase"], "failed");
        host.app_client(name).get("/name").assert_problem(503);
    }

    config_dir.write("tenants/key.secret", "the-key");
    config_dir.write("tenants/bin ary.toml", format_included("binary", ""));
    let report = host.reload(1);
    assert!(report.contains(&"secret: started".into()), "{report:?}");
    assert_not_contains(&report.concat(), "bin%20ary");
    host.assert_serves("binary");
    assert_eq!(host.get_app_status("secret")["error"], Value::Null);
    assert_eq!(host.get_app_status("./tenants/bin%20ary.toml"), Value::Null);
}

#[test]
fn an_app_whose_hosts_are_misspelled_is_given_no_address() {
    let config_dir = ConfigDirectory::new(INCLUDE);
    let shop = format_app_without_hosts("shop", "../probe", "hots = 'shop.test'");
    config_dir.write("tenants/apps.toml", shop + &format_included("blog", ""));
    let host = config_dir.start();
    host.assert_serves("blog");
    host.app_client("other").get("/name").assert_problem(404);
    assert_contains(&get_error(&host, "shop"), "did you mean `hosts`?");
}

#[test]
fn an_error_in_a_required_app_fails_the_start_before_any_hook() {
    for (keys, error) in [
        (MISSING_SECRET, "key.secret"),
        ("prefx = '/a'", "`apps.shop.prefx`"),
        ("debug =", "not valid TOML"),
    ] {
        let keys = format!("required = true\n{keys}");
        let config_dir = create_tenant_files(&[("shop", &keys), ("blog", "")]);
        let log = config_dir.run().assert_exit_code(2);
        log.assert_logged_once(error);
        log.assert_not_contains("up 1");
    }
}

#[test]
fn a_missing_secret_of_the_host_or_the_defaults_rejects_the_config() {
    for line in [
        "defaults.env.KEY = { file = 'lost' }",
        "metrics_token = { file = 'lost' }",
    ] {
        let config_dir = create_tenant_files(&[("shop", "prefx = '/a'")]);
        config_dir.write_config([INCLUDE, line].concat());
        let log = config_dir.run().assert_exit_code(2);
        log.assert_order(&["host.toml:2", "cannot read", "`apps.shop.prefx`"]);
    }
}

#[test]
fn a_serving_app_survives_every_defect_of_its_file_while_the_others_deploy() {
    let (config_dir, host) = serve_shop_and_blog();
    let moved = "prefix = '/moved'\n";
    let defects = [
        (format_included("shop", &[moved, "zzz = 1"].concat()), "zzz"),
        (
            format_included("shop", &[moved, MISSING_SECRET].concat()),
            "key.secret",
        ),
        (format_included("shop", "debug ="), "not valid TOML"),
        ("[ap".into(), "not valid TOML"),
        ("listen = 1".into(), "`listen`: unknown key"),
        ("[apps.other]\n".into(), "no longer defines this app"),
        (String::new(), "is empty"),
        ("\u{feff}# A comment.\r\n".into(), "is empty"),
    ];
    for (index, (text, error)) in defects.iter().enumerate() {
        config_dir.write("tenants/shop.toml", text);
        let blog = format_included("blog", &format!("env.VERSION = {index}"));
        config_dir.write("tenants/blog.toml", blog);
        let report = host.reload(1);
        assert_eq!(report[0], "blog: replaced");
        assert_contains(report.last().unwrap(), "shop: failed: ");
        assert_contains(report.last().unwrap(), error);
        assert_contains(&get_error(&host, "shop"), error);
        let count = host.app_client("shop").post("/count", "").assert_ok();
        assert_eq!(count, (index + 1).to_string());
        host.admin().get("/readyz").assert_ok();
    }

    let path = config_dir.path("tenants/shop.toml");
    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink("lost", &path).unwrap();
    assert_contains(&host.reload(1).concat(), "shop: failed: cannot read");
    config_dir.write("tenants/shop.toml", format_included("shop", ""));
    assert_eq!(host.reload(0), ["blog: unchanged", "shop: unchanged"]);
    assert_eq!(host.get_app_status("shop")["error"], Value::Null);
}

#[test]
fn deleting_a_file_or_emptying_its_apps_table_removes_its_app() {
    let (config_dir, host) = serve_shop_and_blog();
    config_dir.write("tenants/new.toml", "");
    fs::remove_file(config_dir.path("tenants/shop.toml")).unwrap();
    assert_eq!(host.reload(0), ["blog: unchanged", "shop: removed"]);
    config_dir.write("tenants/blog.toml", NO_APPS);
    assert_eq!(host.reload(0), ["blog: removed"]);
}

#[test]
fn a_secret_that_goes_missing_in_the_main_file_fails_only_its_app() {
    let shop = format_probe("shop", "stores.main = { file = 'url' }");
    let config_dir = ConfigDirectory::new(&shop);
    config_dir.write("url", "sqlite:store.db");
    let host = config_dir.start();
    config_dir.write_config(shop + &format_probe("blog", ""));
    config_dir.write("url", "");
    assert_eq!(host.reload(1)[0], "blog: started");
    fs::remove_file(config_dir.path("url")).unwrap();
    assert_contains(&host.reload(1)[1], "cannot read");
    host.assert_serves("shop");
}

#[test]
fn a_new_file_takes_neither_the_name_nor_the_address_of_a_serving_app() {
    let (config_dir, host) = serve_shop_and_blog();
    // These files are read before `shop.toml`.
    let by_name = format_included("shop", "env.FROM = 'a'");
    config_dir.write("tenants/a.toml", by_name);
    let by_address = format_app_without_hosts("early", "../probe", "hosts = 'shop.test'");
    config_dir.write("tenants/b.toml", by_address);
    let report = host.reload(1);
    assert_contains(&report[0], "a.toml:1: `apps.shop`: the name `shop` belongs");
    assert_contains(
        &report[2],
        "b.toml:1: `apps.early`: the app `shop` is already",
    );
    assert_eq!(
        [&report[1], &report[3]],
        ["blog: unchanged", "shop: unchanged"]
    );
    assert_contains(&get_error(&host, "./tenants/a.toml"), "./tenants/shop.toml");
    assert_contains(&get_error(&host, "early"), "shop.test");
    host.assert_serves("shop");

    config_dir.write("tenants/shop.toml", "");
    host.reload(1);
    host.app_client("shop").get("/env/FROM").assert_status(404);

    for name in ["shop", "b"] {
        fs::remove_file(config_dir.path(&format!("tenants/{name}.toml"))).unwrap();
    }
    assert_eq!(
        host.reload(0),
        ["blog: unchanged", "early: removed", "shop: replaced"]
    );
    assert_eq!(host.app_client("shop").get("/env/FROM").assert_ok(), "a");
}

#[test]
fn an_app_that_cannot_move_keeps_its_address_and_two_files_can_swap_theirs() {
    let (config_dir, host) = serve_shop_and_blog();
    let write_app = |name: &str, address: &str| {
        let keys = format!("hosts = '{address}.test'");
        let table = format_app_without_hosts(name, "../probe", &keys);
        config_dir.write(&format!("tenants/{name}.toml"), table);
    };
    write_app("shop", "blog");
    write_app("new", "shop");
    let report = host.reload(1);
    assert_contains(&report[1], "the app `shop` is already at shop.test");
    assert_contains(&report[2], "the app `blog` is already at blog.test");
    host.assert_serves("shop");
    host.assert_serves("blog");

    write_app("blog", "shop");
    write_app("new", "new");
    host.reload(0);
    assert_eq!(host.app_client("shop").get("/name").assert_ok(), "blog");
    assert_eq!(host.app_client("blog").get("/name").assert_ok(), "shop");
}

#[test]
fn a_renamed_app_with_a_missing_secret_leaves_the_old_one_serving() {
    let (config_dir, host) = serve_shop_and_blog();
    let keys = format!("hosts = 'shop.test'\n{MISSING_SECRET}");
    let store = format_app_without_hosts("store", "../probe", &keys);
    config_dir.write("tenants/shop.toml", store);
    assert_contains(&host.reload(1).concat(), "`shop` keeps its hosts");
    host.assert_serves("shop");
    assert_contains(&get_error(&host, "store"), "key.secret");
}

#[test]
fn a_reload_of_one_app_touches_no_other_and_succeeds_by_its_outcome_alone() {
    let (config_dir, host) = serve_shop_and_blog();
    config_dir.write_config(format!("{INCLUDE}workers = 7\nadmin_token = 'next'"));
    config_dir.write("tenants/broken.toml", "[ap");
    config_dir.write("tenants/new.toml", format_included("new", ""));
    fs::remove_file(config_dir.path("tenants/blog.toml")).unwrap();
    let shop = format_included("shop", "env.VERSION = 2\nprefix = '/v2'");
    config_dir.write("tenants/shop.toml", shop);
    assert_eq!(
        reload_app(&host, "shop", 200),
        json!({ "apps": { "shop": { "outcome": "replaced" } }, "errors": [] })
    );
    let version = host.app_client("shop").get("/v2/env/VERSION").assert_ok();
    assert_eq!(version, "2");
    host.assert_serves("blog");
    host.app_client("new").get("/name").assert_problem(404);

    let errors = reload_app(&host, "unknown", 409)["errors"].to_string();
    assert_contains(&errors, "no app `unknown`");
    assert_contains(&errors, "broken.toml:1: not valid TOML");
    // `blog` is serving at this address until it is reloaded itself.
    let new = format_app_without_hosts("new", "../probe", "hosts = 'blog.test'");
    config_dir.write("tenants/new.toml", new);
    assert_contains(&reload_app(&host, "new", 409).to_string(), "already at");
    for (name, outcome) in [("blog", "removed"), ("new", "started")] {
        let expected = json!({ name: { "outcome": outcome } });
        assert_eq!(reload_app(&host, name, 200)["apps"], expected);
    }
    assert_eq!(host.app_client("blog").get("/name").assert_ok(), "new");
}

#[test]
fn a_reload_of_one_app_neither_cancels_a_slow_reload_nor_is_undone_by_it() {
    let (config_dir, host) = serve_shop_and_blog();
    let shop = format_included("shop", "prefix = '/slow'\nenv.STARTUP_MS = 2000");
    config_dir.write("tenants/shop.toml", shop);
    let slow_reload = host.admin_command("reload").spawn();
    host.log.wait_for_lines(2, "shop | up 1");
    let blog = format_included("blog", "prefix = '/fast'");
    config_dir.write("tenants/blog.toml", blog);
    reload_app(&host, "blog", 200);
    slow_reload.assert_exit_code(0);
    host.app_client("shop").get("/slow/name").assert_ok();
    host.app_client("blog").get("/fast/name").assert_ok();
}

#[test]
fn a_rejected_reload_of_one_app_does_not_lose_the_address_that_it_is_taking_over() {
    let (config_dir, host) = serve_shop_and_blog();
    let keys = "hosts = 'shop.test'\nenv.STARTUP_MS = 2000";
    let store = format_app_without_hosts("store", "../probe", keys);
    config_dir.write("tenants/shop.toml", &store);
    let slow_reload = host.admin_command("reload").spawn();
    host.log.wait_for_line("store | up 1");
    config_dir.write("tenants/shop.toml", format!("{store}{MISSING_SECRET}"));
    reload_app(&host, "store", 409);
    slow_reload.assert_exit_code(0);
    assert_eq!(host.app_client("shop").get("/name").assert_ok(), "store");
}

#[test]
fn a_registry_that_does_not_respond_delays_no_other_app() {
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = registry.local_addr().unwrap();
    let format_pulled_app = |index| {
        format!("[apps.a{index}]\ncomponent = 'oci://{address}/a{index}'\npublic = false\n")
    };
    let pulled_apps = String::from_iter((0..40).map(format_pulled_app));
    let config_dir = ConfigDirectory::new(pulled_apps.clone() + &format_probe("shop", ""));
    let host = config_dir.run().start();
    host.wait_for_status("shop", "phase", "serving");
    config_dir.write_config(pulled_apps + &format_probe("shop", "env.VERSION = 2"));
    host.signal(Signal::HUP);
    host.wait_for_status("shop", "deploys", 2);
    assert_eq!(host.get_app_status("a0")["phase"], "loading");

    drop(registry);
    host.wait_until_ready();
    assert_contains(&get_error(&host, "a0"), "cannot pull oci://");
    host.assert_serves("shop");
    host.stop();
}
