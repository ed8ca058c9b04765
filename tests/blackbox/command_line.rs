//! Tests usage output, defaults and invalid flags.

use crate::support::*;

#[test]
fn the_help_gives_the_documented_defaults() {
    let help = sillo_host("run --help").assert_exit_code(0).text();
    let help = Vec::from_iter(help.split_whitespace()).join(" ");
    for (flag, default) in [
        ("--listen <", "127.0.0.1:8000"),
        ("--workers <", "auto"),
        ("--isolation <", "pooled"),
        ("--startup-timeout <", "60s"),
        ("--grace-period <", "25s"),
        ("--request-timeout <", "30s"),
        ("--cpu-limit <", "10s"),
        ("--memory-limit <", "128MiB"),
        ("--body-limit <", "16MiB"),
    ] {
        let (_, entry) = help.split_once(flag).expect(flag);
        let (entry, _) = entry.split_once(" --").unwrap();
        assert_contains(entry, &format!("[default: {default}]"));
    }
}

#[test]
fn the_version_flag_prints_the_package_version() {
    let version = sillo_host("--version").assert_exit_code(0).text();
    assert_eq!(version, concat!("sillo-host ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn a_missing_subcommand_or_app_shows_the_usage() {
    for args in ["", "run", "serve"] {
        sillo_host(args)
            .assert_exit_code(2)
            .assert_logged_once("Usage:");
    }
}

#[test]
fn an_invalid_flag_is_named_with_its_fix_before_any_hook() {
    for (flag, value, hint) in [
        ("--grace-perod", "1s", "--grace-period"),
        ("--cpu-limit", "10", "like `200ms`"),
        ("--request-timeout", "0s", "more than zero"),
        ("--memory-limit", "lots", "like `64MiB`"),
        ("--admin", "9000", "like `127.0.0.1:8000`"),
        ("--env", "NAME", "KEY=VALUE"),
        ("--isolation", "strict", "pooled, request"),
        ("--log-format", "xml", "text, json"),
        ("--workers", "0", "from 1 to 1024"),
        ("--max-concurrency", "0", "from 1"),
        ("--max-concurrency", "1000001", "to 1000000"),
        ("--shutdown-delay", "25s", "--grace-period"),
    ] {
        let log = run("probe").arg(flag).arg(value).assert_exit_code(2);
        log.assert_contains_all(&[flag, hint]);
        log.assert_not_contains("enter a");
    }
}

#[test]
fn limits_too_large_to_reach_are_accepted() {
    let mut launch = run("probe");
    for flag in [
        "cpu-limit",
        "request-timeout",
        "client-timeout",
        "grace-period",
    ] {
        launch = launch.flags(format!("--{flag} 100000000years"));
    }
    for flag in [
        "memory",
        "body",
        "state",
        "log",
        "total-memory",
        "host-memory",
    ] {
        launch = launch.flags(format!("--{flag}-limit 1000PiB"));
    }
    let host = launch.start();
    assert_eq!(host.get("/sleep/5").assert_ok(), "slept");
    assert_eq!(host.post("/echo", "body").assert_ok(), "body");
    host.stop();
}

#[test]
fn the_admin_port_is_off_by_default() {
    run("hello").start().stop().assert_not_contains("admin on");
}

#[test]
fn a_project_directory_is_built_and_served() {
    // Building the guest first compiles its dependencies, and ensures that cargo's lock is free.
    guest("hello");
    let host = run_path(workspace().join("examples/hello")).start();
    assert_eq!(host.get("/").assert_ok(), "Hello, World!");
}

#[test]
fn a_directory_that_builds_no_component_is_rejected_with_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
    let launch = run_path(&directory).host_env("CARGO_TARGET_DIR", directory.path().join("target"));
    let assert_run_fails = || launch.clone().assert_exit_code(2);
    assert_run_fails().assert_logged_once("has no Cargo.toml");

    write(
        "Cargo.toml",
        "package.name = 'a'\nlib.path = 'lib.rs'\n[workspace]",
    );
    write("lib.rs", "compile_error!(\"a typo\");");
    assert_run_fails().assert_order(&["a typo", "cargo failed"]);

    write("lib.rs", "");
    assert_run_fails().assert_logged_once("crate-type = [\"cdylib\"]");
}
