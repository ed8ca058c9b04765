//! Tests `sillo-host backup`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Instant,
};

use rusqlite::Connection;

use crate::support::*;

fn query_text(path: &Path, sql: &str) -> String {
    let connection = Connection::open(path).unwrap();
    connection.query_row(sql, [], |row| row.get(0)).unwrap()
}

fn list_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().display().to_string()));
    names.sort();
    names
}

#[test]
fn a_database_is_copied_consistently_under_constant_writes() {
    let (config, host) = serve_config(format_app(
        "shop",
        "sql-app",
        "databases.main = 'sqlite:main.db'",
    ));
    let client = host.app_client("shop");
    let execute = |sql: &str| client.post("/execute", sql.to_owned()).assert_ok();
    execute("create table accounts (balance integer, padding blob)");
    execute(
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < 5000) \
         insert into accounts select 0, zeroblob(3000) from n",
    );
    // Each transfer writes the file's first and last pages, and keeps the sum at 0.
    let transfer =
        "update accounts set balance = balance + iif(rowid = 1, 1, -1) where rowid in (1, 5000)";
    execute(transfer);
    let (is_done, deadline) = (AtomicBool::new(false), Instant::now() + TEST_TIMEOUT);
    let backups = tempfile::tempdir().unwrap();
    let copy = backups.path().join("copy.db");
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) && Instant::now() < deadline {
                execute(transfer);
            }
        });
        for _ in 0..3 {
            config
                .command("backup --database main --force")
                .arg(&copy)
                .assert_exit_code(0);
            assert_eq!(list_names(backups.path()), ["copy.db"]);
            assert_eq!(query_text(&copy, "pragma integrity_check"), "ok");
            let summary =
                "select concat_ws(' ', count(*), sum(balance), max(balance) > 0) from accounts";
            assert_eq!(query_text(&copy, summary), "5000 0 1");
        }
        is_done.store(true, Relaxed);
    });
    assert_eq!(query_text(&copy, "pragma journal_mode"), "delete");
    assert_eq!(
        fs::metadata(&copy).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn a_restored_store_has_the_values_of_its_backup() {
    let (config, host) = serve_config(format_app(
        "shop",
        "store-app",
        "stores.cache = 'sqlite:cache.db'",
    ));
    let increment = |host: &Host| host.app_client("shop").post("/cache/count", "").assert_ok();
    assert_eq!(increment(&host), "1");
    let backup = config.command("backup --app shop --store cache");
    backup.arg(config.path("copy.db")).assert_exit_code(0);
    assert_eq!(increment(&host), "2");
    host.stop();

    let restore = sillo_host("backup --force").arg(config.path("copy.db"));
    restore.arg(config.path("cache.db")).assert_exit_code(0);
    assert_eq!(increment(&config.start()), "2");
}

#[test]
fn the_job_queue_is_found_in_the_data_directory_or_in_its_database() {
    for (keys, file) in [
        ("", ".sillo/jobs/shop.db"),
        ("namespace = 'shared'", ".sillo/jobs/shared.db"),
        (
            "databases.main = 'sqlite:main.db'\njob_queue = 'main'",
            "main.db",
        ),
    ] {
        let config =
            ConfigDirectory::new(format!("[apps.shop]\ncomponent = 'unused.wasm'\n{keys}"));
        config.write(file, "");
        let connection = Connection::open(config.path(file)).unwrap();
        connection
            .execute_batch("create table marker as select 'found'")
            .unwrap();
        let copy = config.path("copy.db");
        config
            .command("backup --job-queue")
            .arg(&copy)
            .assert_exit_code(0);
        assert_eq!(query_text(&copy, "select * from marker"), "found");
    }
}

#[test]
fn a_refused_or_failed_backup_changes_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let get_path = |name: &str| directory.path().join(name);
    let connection = Connection::open(get_path("main.db")).unwrap();
    let setup = "pragma journal_mode = wal; create table big as select zeroblob(2000000)";
    connection.execute_batch(setup).unwrap();
    drop(connection);
    let text = "This text is long enough to be read as the header of a database. ".repeat(9);
    for name in ["old.db", "open.db-wal"] {
        fs::write(get_path(name), &text).unwrap();
    }
    std::os::unix::fs::symlink("main.db", get_path("link.db")).unwrap();
    let names = list_names(directory.path());
    let build_backup = |source: &str, destination: &str| {
        let source = format!("sqlite:{}", get_path(source).display());
        sillo_host("backup").arg(source).arg(get_path(destination))
    };
    for (source, destination, flags, expected) in [
        ("main.db", "old.db", "", "`--force` replaces it"),
        ("main.db", "link.db", "--force", "the source's own files"),
        (
            "main.db",
            "main.db-wal",
            "--force",
            "the source's own files",
        ),
        ("main.db", "open.db", "--force", "open.db-wal exists"),
        ("main.db", "absent/copy.db", "", "destination's directory"),
        ("absent.db", "copy.db", "", "No such file"),
        ("old.db", "copy.db", "", "not a database"),
    ] {
        let log = build_backup(source, destination)
            .flags(flags)
            .assert_exit_code(1);
        log.assert_logged_once(expected);
        assert_eq!(list_names(directory.path()), names);
    }
    // The file size limit has the effect of a full disk.
    let limited = build_backup("main.db", "old.db").flags("--force");
    let limited = limited.with_shell_script(r#"exec prlimit --fsize=500000 "$0" "$@""#);
    limited
        .assert_exit_code(1)
        .assert_logged_once("cannot copy");
    assert_eq!(list_names(directory.path()), names);
    assert_eq!(fs::read_to_string(get_path("old.db")).unwrap(), text);
}

#[test]
fn a_server_or_an_unknown_name_is_refused() {
    let url = "postgres://user:the-password@127.0.0.1/shop";
    let config = ConfigDirectory::new(format!(
        "[apps.shop]\ncomponent = 'unused.wasm'\ndatabases.main = '{url}'"
    ));
    for (launch, expected) in [
        (sillo_host("backup").arg(url), "pg_dump"),
        (config.command("backup --database main"), "pg_dump"),
        (
            config.command("backup --store cache"),
            "has no store `cache`",
        ),
        (config.command("backup"), "--database"),
    ] {
        let log = launch.arg(config.path("copy.db")).assert_exit_code(2);
        log.assert_contains_all(&[expected]);
        log.assert_not_contains("the-password");
    }
}
