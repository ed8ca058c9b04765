//! Tests `sillo-host exec`.

use super::fixture::*;

fn run_exec(args: &str) -> Launch {
    sillo_host("exec").arg(guest("api-app")).flags(args)
}

#[test]
fn a_command_gets_its_arguments_and_an_empty_state_and_no_hook_runs() {
    let log = run_exec("report one -- --two")
        .arg("a b")
        .assert_exit_code(0);
    assert_eq!(
        log.get_guest_lines(),
        [r#"["report", "one", "--two", "a b"] with 0 keys"#]
    );
}

#[test]
fn a_command_can_emit_events() {
    assert_eq!(
        run_exec("announce").assert_exit_code(0).get_guest_lines(),
        ["shipped"]
    );
}

#[test]
fn a_command_that_fails_or_panics_exits_with_1() {
    run_exec("fail")
        .assert_exit_code(1)
        .assert_contains_all(&["no such table"]);
    run_exec("panic")
        .assert_exit_code(1)
        .assert_contains_all(&["gave up"]);
}

#[test]
fn an_unknown_command_exits_with_2_and_names_the_known_ones() {
    run_exec("migrate")
        .assert_exit_code(2)
        .assert_contains_all(&["no command `migrate`", "report, announce"]);
    run_exec("")
        .assert_exit_code(2)
        .assert_contains_all(&["report, announce"]);
    run_exec("report --env VARIANT=plain")
        .assert_exit_code(2)
        .assert_contains_all(&["has no commands"]);
}

#[test]
fn a_signal_fails_a_running_command() {
    let host = run_exec("wait").spawn();
    host.log.wait_for_line("waiting");
    host.signal(Signal::TERM);
    host.assert_exit_code(1)
        .assert_contains_all(&["stopped by SIGTERM"]);
}

#[test]
fn a_config_with_several_apps_requires_the_app_flag() {
    let config_dir = ConfigDirectory::new(
        format_app("blog", "api-app", "") + &format_app("shop", "api-app", ""),
    );
    let run_exec = |args| config_dir.command("exec").flags(args);
    run_exec("report")
        .assert_exit_code(2)
        .assert_contains_all(&["--app", "blog, shop"]);
    assert_contains(
        &run_exec("--app shop report")
            .assert_exit_code(0)
            .assert_logged_once("0 keys"),
        "shop",
    );
}
