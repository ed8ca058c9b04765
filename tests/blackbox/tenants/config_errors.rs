//! Tests that a config error exits with code 2, and reports its file, line, key and fix.

use crate::support::*;

/// This table has three lines, so appended text starts on line 4.
const SHOP: &str = "[apps.shop]\ncomponent = 'probe.wasm'\nhosts = 'shop.test'\n";

#[track_caller]
fn assert_check_fails(config: impl AsRef<str>) -> Log {
    ConfigDirectory::new(config)
        .command("check")
        .assert_exit_code(2)
}

#[test]
fn an_invalid_key_of_an_app_is_named_with_its_fix() {
    for (line, key, hint) in [
        ("prefx = '/a'", "prefx", "did you mean `prefix`?"),
        ("zzz = 1", "zzz", "the valid keys are component, hosts"),
        ("limits = { memry = '1MiB' }", "limits.memry", "`memory`?"),
        ("limits.cpu = 200", "limits.cpu", "like `200ms`"),
        ("limits.cpu = '0s'", "limits.cpu", "more than zero"),
        ("limits.memory = 'lots'", "limits.memory", "like `64MiB`"),
        ("limits.concurrency = 0", "limits.concurrency", "from 1"),
        ("limits.queue = -1", "limits.queue", "non-negative integer"),
        ("limits = 5", "limits", "expected a table"),
        ("prefix = 'shop'", "prefix", "like `/shop`"),
        ("prefix = '/a/../b'", "prefix", "like `/shop`"),
        ("prefix = ['/a']", "prefix", "one value"),
        ("isolation = 'total'", "isolation", "pooled, request"),
        ("required = 'yes'", "required", "true or false"),
        ("env.'A=B' = 'c'", "env.A=B", "no `=`"),
        ("env.A = { env = 'SILLO_UNSET' }", "env.A.env", "set it"),
        ("env.A = { file = 'lost' }", "env.A.file", "cannot read"),
        ("env.A = {}", "env.A", "{ env = \"NAME\" }"),
    ] {
        let log = assert_check_fails(format!("{SHOP}{line}"));
        log.assert_order(&[&format!("host.toml:4: `apps.shop.{key}`"), hint]);
        assert_eq!(log.lines().len(), 1, "{line}");
    }
}

#[test]
fn an_invalid_key_of_the_host_is_named_with_its_fix() {
    for (line, key, hint) in [
        ("lisen = '127.0.0.1:0'", "lisen", "did you mean `listen`?"),
        ("listen = 8000", "listen", "like `127.0.0.1:8000`"),
        ("workers = 0", "workers", "from 1"),
        ("trusted_proxies = ['lb']", "trusted_proxies", "10.0.0.0/8"),
        ("admin_token = ''", "admin_token", "openssl rand"),
        ("include = 'lost/*.toml'", "include", "lost does not exist"),
        ("defaults.hosts = 'a.test'", "defaults.hosts", "unknown key"),
        ("tls = {}", "tls.certificates", "is missing; add"),
        ("apps.a = {}", "apps.a.component", "is missing; add"),
        ("apps.'a b'.component = 'a'", "apps.a b", "letters, digits"),
        ("shutdown_delay = '1h'", "shutdown_delay", "grace_period"),
    ] {
        let log = assert_check_fails(format!("# A comment.\n{line}"));
        log.assert_order(&[&format!("host.toml:2: `{key}`"), hint]);
    }
}

#[test]
fn hosts_that_are_not_host_names_are_refused() {
    for hosts in [
        "'https://a.test'",
        "'a.*.test'",
        "'*'",
        "''",
        "'bücher.test'",
    ] {
        let log = assert_check_fails(format_app_without_hosts(
            "shop",
            "probe",
            &format!("hosts = {hosts}"),
        ));
        log.assert_order(&["host.toml:4: `apps.shop.hosts`", "shop.example.com"]);
    }
    assert_check_fails(format_app_without_hosts("shop", "probe", "hosts = []"))
        .assert_logged_once("`apps.shop.hosts`: is empty");
}

#[test]
fn all_errors_are_reported_together_with_correct_line_numbers_under_crlf() {
    let config = format!("\u{feff}{SHOP}debug = 3\n\n[apps.shop.limits]\ncpu = 'x'\n");
    let config_dir = ConfigDirectory::new(config.replace('\n', "\r\n"));
    for launch in [config_dir.run(), config_dir.command("check")] {
        let log = launch.assert_exit_code(2);
        log.assert_logged_once("host.toml:4: `apps.shop.debug`");
        log.assert_logged_once("host.toml:7: `apps.shop.limits.cpu`");
        assert_eq!(log.lines().len(), 2);
    }
}

#[test]
fn a_file_that_is_not_toml_is_refused() {
    assert_check_fails(format!("{SHOP}debug =")).assert_logged_once("host.toml:4: not valid TOML");
    assert_check_fails(format!("{SHOP}{SHOP}")).assert_logged_once("host.toml:4: not valid TOML");
    let config_dir = ConfigDirectory::new("");
    config_dir.write("host.toml", b"\xff\xfea\0");
    config_dir
        .run()
        .assert_exit_code(2)
        .assert_logged_once("host.toml: the file is not UTF-8");
    std::fs::remove_file(config_dir.path("host.toml")).unwrap();
    config_dir
        .run()
        .assert_exit_code(2)
        .assert_order(&["cannot read", "host.toml"]);
}

#[test]
fn two_apps_cannot_have_the_same_host_and_prefix() {
    for (first, second) in [
        ("", ""),
        ("hosts = 'a.test'", "hosts = ['b.test', 'A.test.:80']"),
        ("hosts = '*.a.test'", "hosts = '*.A.test'"),
        ("prefix = '/a'", "prefix = '/%61/'"),
    ] {
        let apps = format_app_without_hosts("one", "probe", first)
            + &format_app_without_hosts("two", "probe", second);
        let log = assert_check_fails(format!("defaults.trust_group = 'ours'\n{apps}"));
        log.assert_order(&["host.toml:6: `apps.two`", "`one` is already at", "`prefix`"]);
    }
}

#[test]
fn apps_on_one_host_must_both_declare_their_trust() {
    for groups in [
        ["", ""],
        ["trust_group = 'a'", ""],
        ["trust_group = 'a'", "trust_group = 'b'"],
    ] {
        let format_table = |(name, group)| {
            let keys = format!("hosts = 'a.test'\nprefix = '/{name}'\n{group}");
            format_app_without_hosts(name, "probe", &keys)
        };
        let config: String = ["one", "two"]
            .into_iter()
            .zip(groups)
            .map(format_table)
            .collect();
        assert_check_fails(config).assert_order(&[
            "`apps.two`",
            "shares a.test",
            "`one`",
            "trust_group",
        ]);
    }
}

#[test]
fn an_included_file_reports_its_own_errors_and_may_define_only_apps() {
    let config_dir = ConfigDirectory::new(format!("include = 'tenants/*.toml'\n{SHOP}"));
    config_dir.write("tenants/again.toml", SHOP);
    config_dir.write("tenants/bossy.toml", "\nadmin_token = 'mine'");
    let log = config_dir.command("check").assert_exit_code(2);
    assert_contains(
        &log.assert_logged_once("again.toml:1: `apps.shop`"),
        "host.toml:2",
    );
    log.assert_logged_once("bossy.toml:2: `admin_token`: unknown key");
}

#[test]
fn an_empty_config_or_host_list_is_rejected() {
    assert_check_fails("").assert_logged_once("`apps`: is missing");
    assert_check_fails(format_app_without_hosts("shop", "probe", "hosts = []"))
        .assert_logged_once("`apps.shop.hosts`: is empty");
}
