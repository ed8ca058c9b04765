//! Tests the manifest's migrations at a version's load and startup, and `deploy --migrate`.

use super::{CREATE_LOG, INSERT_THREE, INSERT_TWO, fixture::*};
use crate::support::*;

const RUN: &str = "run --listen 127.0.0.1:0";

#[test]
fn pending_migrations_fail_the_startup_before_any_hook_and_later_ones_do_not() {
    let database = TestDatabase::new_sqlite();
    let mut manifest = build_manifest(&[CREATE_LOG]);
    // The guest's startup hook always fails.
    manifest["startup"] = json!([{"id": 0, "name": "log_in"}]);
    let launch = build_command(RUN, &database.get_url(), &manifest);
    let log = launch.clone().assert_exit_code(3);
    log.assert_contains_all(&["`1_step.sql`", "`sillo-host migrate`"]);
    log.assert_not_contains("log_in");

    database.run_migrate(&[CREATE_LOG, INSERT_TWO], 0);
    launch.assert_exit_code(3).assert_contains_all(&["log_in"]);
    database
        .build_command(RUN, &[CREATE_LOG])
        .start()
        .get("/")
        .assert_ok();
}

#[test]
fn a_tenant_starts_unaided_or_by_a_reload_once_its_migrations_are_applied() {
    let format_config = |scripts: &[&str]| {
        let manifest = build_manifest(scripts);
        let keys = format!("databases.main = 'sqlite:main.db'\nenv.MANIFEST = '''{manifest}'''");
        format_app("shop", "hostile", &keys)
    };
    let (config, host) = serve_config(format_config(&[CREATE_LOG]));
    host.app_client("shop").get("/").assert_problem(503);
    config.command("migrate").assert_exit_code(0);
    host.wait_for_status("shop", "phase", "serving");

    config.write_config(format_config(&[CREATE_LOG, INSERT_TWO]));
    assert_contains(&host.reload(1).join("\n"), "`2_step.sql`");
    host.app_client("shop").get("/").assert_ok();
    config.command("migrate --app shop").assert_exit_code(0);
    host.reload(0);
}

#[test]
fn only_a_deploy_with_the_flag_applies_migrations() {
    let (database, (_config, host)) = (TestDatabase::new_sqlite(), serve_config(NO_APPS));
    let configure_app = |command: &str, scripts: &[&str]| {
        (host.admin_command(command))
            .arg(format!("--env=MANIFEST={}", build_manifest(scripts)))
            .arg(format!("--set=databases.main={}", database.get_url()))
    };
    let deploy = |flags: &str| {
        host.admin_command("deploy --app shop")
            .arg(guest("hostile"))
            .flags(flags)
    };
    let create = configure_app(
        "apps create shop --host shop.test",
        &[CREATE_LOG, "select absent"],
    );
    create.assert_exit_code(0);
    deploy("")
        .assert_exit_code(1)
        .assert_logged_once("`sillo-host deploy --migrate`");
    let log = deploy("--migrate").assert_exit_code(1);
    log.assert_logged_once("`2_step.sql` of database `main` failed at line 1");

    configure_app("apps update shop", &[CREATE_LOG, INSERT_TWO]).assert_exit_code(0);
    deploy("--migrate").assert_exit_code(0);
    host.app_client("shop").get("/").assert_ok();
    let update = configure_app("apps update shop", &[CREATE_LOG, INSERT_TWO, INSERT_THREE]);
    update
        .assert_exit_code(1)
        .assert_logged_once("pending migrations");
    assert_eq!(database.list_applied_versions(), "1,2");
}

#[test]
fn each_database_has_its_own_migrations_and_the_files_of_its_dialect() {
    let (main, archive) = (TestDatabase::new_sqlite(), TestDatabase::new_sqlite());
    let mut manifest = build_manifest(&[CREATE_LOG]);
    let entries = ["postgres", "sqlite"].map(|dialect| {
        let sql = format!("create table archived as select '{dialect}'");
        json!({"database": "archive", "version": 7, "file": "7_archive.sql", "dialect": dialect, "sql": sql})
    });
    manifest["migrations"]
        .as_array_mut()
        .unwrap()
        .extend(entries);
    let migrate = build_command("migrate", &main.get_url(), &manifest);
    migrate
        .clone()
        .assert_exit_code(2)
        .assert_logged_once("--database archive=URL");
    migrate
        .arg(format!("--database=archive={}", archive.get_url()))
        .assert_exit_code(0);
    assert_eq!(archive.query("select * from archived"), "sqlite");
    assert_eq!(main.list_applied_versions(), "1");

    let outline = build_command("inspect --json", &main.get_url(), &manifest).capture_output(0);
    let expected = json!({"database": "main", "file": "1_step.sql"});
    assert_eq!(outline.parse_json()["migrations"][2], expected);
}

#[test]
fn a_manifest_with_a_duplicate_number_or_a_missing_variant_is_invalid() {
    for (key, value, expected) in [
        ("version", json!(1), "have the same number"),
        ("dialect", json!("sqlite"), "has no file for postgres"),
        ("file", json!("x".repeat(513)), "limit of 512 bytes"),
    ] {
        let mut manifest = build_manifest(&[CREATE_LOG, INSERT_TWO]);
        manifest["migrations"][1][key] = value;
        let launch = build_command("check", "sqlite:unused.db", &manifest);
        launch.assert_exit_code(2).assert_contains_all(&[expected]);
    }
}
