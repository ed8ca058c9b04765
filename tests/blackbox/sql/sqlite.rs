//! Tests that SQLite is confined and its resource use is limited.

mod decimals;
mod functions;
mod isolation;
mod session_state;
mod stored_data;
mod times;

use std::fs;

use super::fixture::*;

/// Starts `sql-app` on a new database, in a directory that must outlive the host.
fn start_sql_app() -> (tempfile::TempDir, Host) {
    let directory = tempfile::tempdir().unwrap();
    let host = run_sql_app(&format_sqlite_url(&directory)).start();
    (directory, host)
}

#[test]
fn sql_reaches_no_other_file_and_no_setting_of_the_host() {
    let directory = tempfile::tempdir().unwrap();
    let other_directory = tempfile::tempdir().unwrap();
    let host = run_sql_app(&format_sqlite_url(&directory)).start();
    host.run_script("create table t (a)");
    let (dir, file) = (
        other_directory.path().display(),
        other_directory.path().join("other.db"),
    );
    let file = file.display();
    for sql in [
        format!("attach '{file}' as other"),
        format!("attach '' || '{file}' as other"),
        format!("attach 'file:{file}?mode=rwc' as other"),
        format!("vacuum into '{file}'"),
        format!("vacuum main into (select '{file}')"),
        format!("select load_extension('{file}')"),
        format!("pragma temp_store_directory = '{dir}'"),
        "attach '' as scratch".into(),
        "select fts3_tokenizer('simple')".into(),
        "create virtual table old using fts3(body)".into(),
        "select * from pragma_database_list".into(),
        "pragma main.JOURNAL_MODE = off".into(),
        "pragma synchronous(0)".into(),
        "pragma writable_schema = on".into(),
        "pragma hard_heap_limit = 1".into(),
        "pragma max_page_count = 1000000000".into(),
        "pragma cache_size = 1000000".into(),
        "pragma temp_store = file".into(),
        "delete from sqlite_schema".into(),
    ] {
        for verb in ["all", "script"] {
            assert_eq!(
                host.run_step(json!([verb, sql]))["error"],
                "Rejected",
                "{sql}"
            );
        }
    }
    assert_eq!(fs::read_dir(&other_directory).unwrap().count(), 0);

    // Ordinary maintenance statements and full-text search still work.
    host.run_script("vacuum");
    host.run_script(
        "pragma user_version = 3; analyze;
         create virtual table pages using fts5(body); insert into pages values ('quick fox')",
    );
    assert_eq!(host.fetch_one("select count(*) from pages('fox')"), 1);
    assert_eq!(
        host.fetch_one("select name from pragma_table_info('t')"),
        "a"
    );
    assert_eq!(host.fetch_one("pragma user_version"), 3);
    assert_fails(
        &host.fetch_one("attach '' as scratch"),
        "Rejected",
        "attached",
    );
    assert_eq!(host.fetch_one("pragma temp_store"), 1);
    assert_fails(
        &host.run_step(json!(["one", "select $1", "NaN"])),
        "Rejected",
        "NaN",
    );

    // A setting lasts as long as its script.
    host.run_script(
        "create table parent (id integer primary key); create table child (id references parent);
         pragma foreign_keys = off; insert into child values (1)",
    );
    let orphan = host.run_step(json!(["execute", "insert into child values (2)"]));
    assert_fails(&orphan, "ForeignKeyViolation", "constraint");
}

#[test]
fn sql_is_limited_in_memory_depth_and_disk_use() {
    let directory = tempfile::tempdir().unwrap();
    let limits = "--database-file-limit 2MiB --statement-timeout 50s --request-timeout 55s";
    let host = (run_sql_app(&format_sqlite_url(&directory)).flags(limits))
        .flags("--total-memory-limit 256MiB")
        .start();

    assert_fails(
        &host.fetch_one("select randomblob(100000000)"),
        "TooLarge",
        "--result-limit",
    );
    let columns = (0..100).map(|n| format!("zeroblob(16000000) || {n}"));
    let wide = format!("select {}", Vec::from_iter(columns).join(", "));
    assert_fails(&host.fetch_one(&wide), "Busy", "is busy");
    host.log.wait_for_line("--total-memory-limit");
    let infinite = "with recursive n(i) as (select 1 union all select i + 1 from n)";
    let sort = format!("{infinite} select zeroblob(1000000) || i from n order by 1");
    let sort = json!(["execute", sort]);
    assert_fails(&host.run_step(sort), "TooLarge", "temporary files");

    let ctes = (1..=20_000).map(|n| format!(", c{n} as (select * from c{})", n - 1));
    let chain = format!(
        "with c0 as (select 1){} select * from c20000",
        String::from_iter(ctes)
    );
    let nested = format!(
        "select {}1{}",
        "(select ".repeat(50_000),
        ")".repeat(50_000)
    );
    for sql in [chain, nested] {
        assert_eq!(host.fetch_one(&sql)["error"], "Rejected");
    }

    let fill = format!(
        "create table big as {} select zeroblob(100000) from n",
        format_series_cte(50)
    );
    assert_fails(&host.fetch_one(&fill), "TooLarge", "--database-file-limit");

    // While a read is in progress, each write grows the write-ahead log.
    host.run_script("create table big (a); insert into big values (1)");
    let _reading = host
        .request("POST", "/execute")
        .body(format!("{INFINITE_QUERY}, big"))
        .start();
    let rewrite = json!(["execute", "update big set a = randomblob(900000)"]);
    let refused = (0..200).any(|_| host.run_step(rewrite.clone())["error"] == "Busy");
    let log = fs::metadata(directory.path().join("main.db-wal")).unwrap();
    assert!(refused && log.len() < 35 << 20, "{}", log.len());
    host.log.wait_for_line("write-ahead log");
    assert_eq!(host.fetch_one("select 1"), 1);
    host.log.assert_not_contains("panicked");
}

#[test]
fn one_apps_temporary_tables_and_uninterruptible_calls_do_not_affect_another_app() {
    let format_config = |timeout: &str| {
        let [b, a] = ["b", "a"].map(|name| {
            let keys =
                format!("databases.main = 'sqlite:{name}.db'\ndatabase_limits.file = '32MiB'");
            format_app(name, "sql-app", &keys)
        });
        let limits = "database_limits.connections = 1\ndatabase_limits.statement_timeout";
        format!("{b}{a}{limits} = '{timeout}'")
    };
    let (config_dir, host) = serve_config(format_config("3s"));
    let (a, b) = (host.app_client("a"), host.app_client("b"));

    // One table uses more than half of an app's temporary file limit.
    let build_fill_step = |table: &str| {
        let rows = format_series_cte(40);
        let sql = format!("create temp table {table} as {rows} select zeroblob(1000000) from n");
        json!(["execute", sql])
    };
    let results = a.run_steps(json!([
        ["begin"],
        build_fill_step("one"),
        build_fill_step("two")
    ]));
    assert!(results[1].is_number(), "{results}");
    assert_eq!(results[2]["error"], "TooLarge");
    assert!(b.run_steps(json!([["begin"], build_fill_step("one")]))[1].is_number());

    // This single call takes minutes. It yields the CPU, and a new version cannot start another.
    a.run_script(
        "create virtual table pages using fts5(body);
         insert into pages values (replace(hex(zeroblob(100000)), '0', 'a '))",
    );
    let stuck = "select snippet(pages, 0, '', '', '', 5) from pages('a')";
    assert_eq!(a.fetch_one(stuck)["error"], "TimedOut");
    wait_until("the thread has the lowest priority", || {
        (host.process().list_nice_values("app-blocking")).contains(&19)
    });
    config_dir.write_config(format_config("4s"));
    host.signal(Signal::HUP);
    host.log.wait_for_line("cannot interrupt");
    assert_eq!(b.fetch_one("select 1"), 1);
    host.stop();
}

#[test]
fn long_statements_block_no_worker_and_no_other_database() {
    let directory = tempfile::tempdir().unwrap();
    let other = format!(
        "--database=other=sqlite:{}/other.db",
        directory.path().display()
    );
    let limits = format!("--workers 1 --database-connections 1 --statement-timeout {LONG_TIMEOUT}");
    let host = run_sql_app(&format_sqlite_url(&directory))
        .arg(other)
        .flags(limits)
        .start();

    let _blocked = host
        .request("POST", "/execute")
        .body(INFINITE_QUERY)
        .start();
    wait_until("the pool is full", || {
        host.fetch_one("select 1")["error"] == "Busy"
    });
    host.log.wait_for_line("no connection became available");
    let results = host.run_steps(json!([["open", "other"], ["one", "select 2"]]));
    assert_eq!(results, json!([null, 2]));
}

#[test]
fn an_acknowledged_write_survives_sigkill() {
    let directory = tempfile::tempdir().unwrap();
    let launch = run_sql_app(&format_sqlite_url(&directory));
    let host = launch.clone().start();
    host.run_script("create table t (a); insert into t values ('kept')");
    assert_eq!(host.fetch_one("pragma synchronous"), 2);
    drop(host);

    let host = launch.start();
    assert_eq!(host.fetch_one("select a from t"), "kept");
    host.stop();
    assert_eq!(
        fs::read_dir(&directory).unwrap().count(),
        1,
        "a clean stop leaves one file"
    );
}

#[test]
fn a_write_beyond_the_process_file_size_limit_fails_and_the_host_keeps_serving() {
    let directory = tempfile::tempdir().unwrap();
    // 40,000 blocks of 512 or 1,024 bytes leave room for the component's compiled code.
    let launch = run_sql_app(&format_sqlite_url(&directory));
    let host = launch
        .with_shell_script(r#"ulimit -f 40000 && exec "$0" "$@""#)
        .start();
    host.run_script("create table t (data); insert into t values (1)");
    let insert = format!(
        "{} insert into t select zeroblob(1000000) from n",
        format_series_cte(50)
    );
    assert_fails(
        &host.run_step(json!(["script", insert])),
        "Unavailable",
        "database `main` is unavailable",
    );
    host.log.wait_for_line("disk I/O error");
    host.run_script("insert into t values (2)");
    host.stop();
}
