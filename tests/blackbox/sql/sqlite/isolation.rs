//! Tests that SQLite's memory and temporary files are bounded for each app.

use std::fs;

use tempfile::TempDir;

use crate::sql::fixture::*;

/// Returns a query that holds at least 50 MB of values at once.
fn format_wide_select() -> String {
    let columns = (0..10).map(|index| format!("cast(zeroblob(5000000) || {index} as blob)"));
    format!("select {}", Vec::from_iter(columns).join(", "))
}

fn get_charged_bytes(host: &Host) -> usize {
    host.get_metric("sillo_host_memory_bytes") as usize
}

fn list_files(directory: &TempDir) -> Vec<String> {
    let names = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn memory_is_charged_to_the_app_and_returned_to_the_system() {
    let directory = tempfile::tempdir().unwrap();
    let launch = run_sql_app(&format_sqlite_url(&directory)).flags("--statement-timeout 5s");
    let host = launch.admin().start();
    assert_eq!(host.fetch_one("select 1"), 1);
    let get_resident_bytes = || host.process().read_status_bytes("RssAnon");
    let (charged_before, resident_before) = (get_charged_bytes(&host), get_resident_bytes());

    // The last column keeps the other values live until the statement times out.
    let infinite = format!("{}, ({INFINITE_QUERY})", format_wide_select());
    let pending = host.request("POST", "/execute").body(infinite).start();
    wait_until("the values are charged and resident", || {
        get_charged_bytes(&host) > charged_before + 45 * MIB
            && get_resident_bytes() > resident_before + 40 * MIB
    });
    pending.wait_for_reply().assert_problem(504);
    assert_eq!(host.run_step(json!(["execute", format_wide_select()])), 1);
    wait_until("the memory is released", || {
        get_charged_bytes(&host) < charged_before + 8 * MIB
            && get_resident_bytes() < resident_before + 20 * MIB
    });
}

#[test]
fn a_sort_larger_than_the_memory_limit_spills_to_unnamed_files() {
    let directory = tempfile::tempdir().unwrap();
    let flags = "--memory-limit 8MiB --total-memory-limit 24MiB --statement-timeout 50s --request-timeout 55s";
    let host = run_sql_app(&format_sqlite_url(&directory))
        .flags(flags)
        .start();
    host.run_script(&format!(
        "create table t as {} select randomblob(500) as a from n",
        format_series_cte(60_000)
    ));
    host.run_script("create index by_a on t (a)");
    assert_eq!(
        host.fetch_one("select count(*) from (select 1 from t group by hex(a))"),
        60_000
    );
    host.run_script("drop index by_a");
    host.run_script("vacuum");
    assert_eq!(
        list_files(&directory),
        ["main.db", "main.db-shm", "main.db-wal"]
    );
}

#[test]
fn temporary_files_are_limited_in_number() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_sql_app(&format_sqlite_url(&directory))
        .flags("--statement-timeout 50s --request-timeout 55s")
        .start();
    // Each table is larger than its page cache, and so needs a file.
    let tables =
        (0..70).map(|index| format!("t{index} as materialized (select zeroblob(2200000))"));
    let names = (0..70).map(|index| format!("select 1 from t{index}"));
    let sql = format!(
        "with {} {}",
        Vec::from_iter(tables).join(", "),
        Vec::from_iter(names).join(" union all ")
    );
    assert_fails(
        &host.run_step(json!(["execute", sql])),
        "TooLarge",
        "temporary file count limit reached (64)",
    );
    assert!(host.process().count_descriptors() < 64);
    assert_eq!(host.fetch_one("select 1"), 1);
}

#[test]
fn an_app_at_its_memory_limit_does_not_affect_another() {
    let apps = [("small", "24MiB"), ("large", "256MiB")].map(|(name, limit)| {
        let limits = format!("limits = {{ memory = '8MiB', total_memory = '{limit}' }}");
        let keys = format!("databases.main = 'sqlite:{name}.db'\n{limits}");
        format_app(name, "sql-app", &keys)
    });
    let (_config_dir, host) = serve_config(apps.concat());
    let steps = json!([["execute", format_wide_select()], ["one", "select 1"]]).to_string();
    let [small, large] = ["small", "large"].map(|name| {
        host.app_client(name)
            .request("POST", "/steps")
            .body(steps.clone())
            .start()
    });
    let results = small.wait_for_reply().json();
    assert_fails(&results[0], "Busy", "is busy");
    assert_eq!(results[1], 1);
    assert_eq!(large.wait_for_reply().json(), json!([1, 1]));
    let line = host.log.wait_for_line("small: database `main` is busy");
    assert_contains(&line, "--total-memory-limit = 24.0 MiB");
    let series = r#"sillo_refusals_total{app="small",limit="app_memory"}"#;
    assert_eq!(host.get_metric(series), 1.0);
    host.log.assert_not_contains("panicked");
}

#[test]
fn sql_cannot_access_a_store_in_the_same_file() {
    let directory = tempfile::tempdir().unwrap();
    let url = format_sqlite_url(&directory);
    let store_host = run("probe").arg(format!("--store=shared={url}")).start();
    assert_eq!(store_host.post("/shared-count", "").assert_ok(), "1");
    let host = run_sql_app(&url).start();
    for sql in [
        "select count(*) from SILLO_ENTRIES",
        "create table copy as select * from sillo_stores",
        "insert into sillo_format values (2)",
        "update sillo_stores set used = 0",
        "delete from sillo_entries",
        "drop table sillo_entries",
        "drop trigger sillo_added",
        "drop index sillo_expiries",
        "alter table sillo_entries rename to mine",
        "create unique index one_key on sillo_entries (store)",
        "create trigger copy after insert on sillo_entries begin select 1; end",
    ] {
        assert_fails(
            &host.fetch_one(sql),
            "Rejected",
            "reserved for named stores",
        );
    }
    host.run_script("create table mine (a); alter table mine rename to ours; analyze");
    assert_eq!(host.fetch_one("select count(*) from sqlite_stat4"), 0);
    host.run_script("vacuum");
    assert_eq!(store_host.post("/shared-count", "").assert_ok(), "2");
}
