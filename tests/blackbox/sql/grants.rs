//! Tests how the operator grants databases.

use super::fixture::*;

#[test]
fn each_app_of_a_config_file_has_its_own_databases_and_limits() {
    let format_table = |name, keys| format_app(name, "sql-app", keys);
    let config = [
        "[defaults]\ndatabase_limits.result = '1KiB'\n".into(),
        format_table(
            "a",
            "databases = { main = 'sqlite:a.db', extra = 'sqlite:extra.db' }",
        ),
        format_table(
            "b",
            "databases.main = { env = 'URL' }\ndatabase_limits.result = '1MiB'",
        ),
    ];
    let config_dir = ConfigDirectory::new(config.concat());
    let host = config_dir
        .run()
        .host_env("URL", "sqlite:b.db")
        .start_until_ready();
    let (a, b) = (host.app_client("a"), host.app_client("b"));

    a.run_script("create table only_a (x)");
    assert_fails(
        &b.fetch_one("select * from only_a"),
        "Rejected",
        "no such table",
    );
    assert_eq!(a.run_step(json!(["open", "extra"])), Value::Null);
    assert_fails(&b.run_step(json!(["open", "extra"])), "NotGranted", "extra");
    let long = "select hex(zeroblob(1000))";
    assert_fails(&a.fetch_one(long), "TooLarge", "1.0 KiB");
    assert_eq!(b.fetch_one(long), "0".repeat(2000));
    assert!(config_dir.path("a.db").exists() && config_dir.path("b.db").exists());
}

#[test]
fn the_error_for_an_invalid_url_does_not_quote_it() {
    for (grant, hint) in [
        (
            "postgres://u:hunter22@localhost/d?sslmode=require",
            "NAME=URL",
        ),
        (
            "main=mysql://u:hunter22@localhost/d",
            "`sqlite:PATH` or `postgres://",
        ),
        ("main=postgres://u:hunter22@localhost:port/d", "port"),
        (
            "main=postgres://u:hunter22@localhost/d?sslmode=on",
            "verify-full",
        ),
        (
            "main=postgres://u:hunter22@localhost/d?sslrootcert=none.pem",
            "none.pem",
        ),
        ("main=postgres://u:hunter22@/d", "one host"),
        ("main=postgres://u:a@b?hunter22=c@localhost/d", "%40"),
        ("main=sqlite:app.db?mode=rwc", "nothing after"),
        ("main=sqlite::memory:", "needs a file"),
    ] {
        let log = run("sql-app")
            .arg("--database")
            .arg(grant)
            .assert_exit_code(2);
        log.assert_contains_all(&["--database", hint]);
        log.assert_not_contains("hunter22");
    }
}

#[test]
fn startup_fails_without_a_database_that_a_hook_requires() {
    let log = run("sql-app").assert_exit_code(3);
    log.assert_contains_all(&["database `main` was not granted", "--database main=URL"]);

    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/missing/main.db", directory.path().display());
    let log = run_sql_app(&url).assert_exit_code(3);
    log.assert_contains_all(&["database `main` is unavailable", "missing/main.db"]);
}
