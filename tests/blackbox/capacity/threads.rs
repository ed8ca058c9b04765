//! Tests that threads are bounded for the host, and that an idle SQLite connection holds nothing.

use std::{fs, time::Duration};

use crate::support::*;

const INFINITE_QUERY: &str =
    "with recursive n(i) as (select 1 union all select 1 from n) select count(*) from n";

fn format_sql_app(name: &str, statement_timeout: &str) -> String {
    let keys = format!(
        "databases.main = 'sqlite:{name}.db'\n\
         database_limits.statement_timeout = '{statement_timeout}'"
    );
    format_app(name, "sql-app", &keys)
}

/// Starts a host that finds `thread_count` threads available to it.
#[track_caller]
fn start_with_limits(launch: Launch, thread_count: usize, descriptor_count: usize) -> Host {
    // The limit counts all of a user's threads. It does not apply to root, which the host then
    // treats as having no others; any other user becomes root in a user namespace.
    let script = r#"
        [ "$(id -u)" = 0 ] || isolate="unshare --map-root-user"
        exec $isolate prlimit $LIMITS "$0" "$@""#;
    let limits = format!("--nproc={thread_count} --nofile={descriptor_count}");
    let launch = launch.host_env("LIMITS", limits);
    launch.with_shell_script(script).start_until_ready()
}

#[test]
fn more_sqlite_tenants_than_threads_or_descriptors_start_reload_and_become_idle() {
    let names = Vec::from_iter((0..100).map(|index| format!("app{index}")));
    let format_config =
        |timeout| String::from_iter(names.iter().map(|name| format_sql_app(name, timeout)));
    let config_dir = ConfigDirectory::new(format_config("50s"));
    let launch = config_dir.run().flags("--workers 2");
    let host = start_with_limits(launch, 64, 256);
    for name in &names {
        let client = host.app_client(name);
        client.post("/execute", "create table t (a)").assert_ok();
        assert!(host.process().count_threads() <= 64);
    }
    config_dir.write_config(format_config("55s"));
    host.reload(0);

    // SQLite removes a write-ahead log when the last connection to its database closes.
    wait_until("every connection is closed", || {
        (names.iter()).all(|name| !config_dir.path(&format!("{name}.db-wal")).exists())
    });
    // The component's code holds descriptors too, but fewer than a connection's three.
    wait_until("the apps hold no thread and no SQLite file", || {
        host.get_metric("sillo_host_threads") == 0.0
            && host.get_metric("sillo_host_descriptors") < 3.0
    });
    wait_until("the idle threads exit", || {
        host.process().list_nice_values("app-blocking").is_empty()
    });
    let client = host.app_client("app7");
    let row_count = client.post("/execute", "insert into t values (1)");
    assert_eq!(row_count.assert_ok(), "1");
}

#[test]
fn a_transaction_survives_the_closing_of_idle_connections() {
    let (config_dir, host) =
        serve_config(format_sql_app("holder", "50s") + &format_sql_app("idle", "50s"));
    let holder = host.app_client("holder");
    holder.post("/execute", "create table t (a)").assert_ok();
    let steps = json!([
        ["begin"],
        ["execute", "create temp table pending as select 7 as a"],
        ["sleep", "8000"],
        ["execute", "insert into t select a from pending"],
        ["commit"],
        ["one", "select a from t"],
    ]);
    let results = holder.post("/steps", steps.to_string()).json();
    assert_eq!(results[5], 7, "{results}");
    wait_until("the other app's connection is closed", || {
        !config_dir.path("idle.db-wal").exists()
    });
}

#[test]
fn a_statement_waits_for_a_thread_until_its_timeout() {
    let config_dir = ConfigDirectory::new(String::from_iter([
        format_sql_app("first", "6s"),
        format_sql_app("second", "6s"),
        format_sql_app("short", "1s"),
        format_sql_app("long", "50s"),
    ]));
    // The workers' part of the limit leaves the apps the minimum of two threads.
    let host = start_with_limits(config_dir.run().flags("--workers 16"), 36, 1024);
    let start_query = |name, sql| {
        let request = host.app_client(name).request("POST", "/execute");
        request.body(sql).start()
    };

    // One app cannot take the last thread.
    let _first = [(); 4].map(|()| start_query("first", INFINITE_QUERY));
    host.wait_for_status("first", "running", 4);
    start_query("long", "select 1").wait_for_reply().assert_ok();

    let _second = start_query("second", INFINITE_QUERY);
    wait_until("a statement times out without a thread", || {
        start_query("short", "select 1").wait_for_reply().status == 503
    });
    let message = "short: database `main` is busy: thread limit reached";
    assert_contains(&host.log.wait_for_line(message), "RLIMIT_NPROC");
    let series = r#"sillo_refusals_total{app="short",limit="thread"}"#;
    assert_eq!(host.get_metric(series), 1.0);
    start_query("long", "select 1").wait_for_reply().assert_ok();
}

#[test]
fn writers_that_wait_for_a_files_lock_hold_no_thread() {
    let sql_apps = ["holder", "sql0", "sql1"]
        .map(|name| format_app(name, "sql-app", "databases.main = 'sqlite:shared.db'"));
    let store_apps = ["store0", "store1"]
        .map(|name| format_app(name, "store-app", "stores.shared = 'sqlite:shared.db'"));
    let config_dir = ConfigDirectory::new(sql_apps.concat() + &store_apps.concat());
    // The apps have two threads, so either pair of writers could take both.
    let host = start_with_limits(config_dir.run().flags("--workers 16"), 36, 1024);
    let start_request = |name: &str, path: &str, body: &str| {
        let request = host.app_client(name).request("POST", path);
        request.body(body.to_owned()).start()
    };
    let increment = json!([{ "op": "increment", "key": "count" }]).to_string();
    let holder = host.app_client("holder");
    holder.post("/execute", "create table t (a)").assert_ok();
    let create_schema = start_request("store0", "/shared", &increment);
    assert_eq!(create_schema.wait_for_reply().json(), json!([1]));

    let steps = json!([["begin"], ["sleep", "2000"], ["commit"]]);
    let transaction = start_request("holder", "/steps", &steps.to_string());
    let observer = rusqlite::Connection::open(config_dir.path("shared.db")).unwrap();
    observer.busy_timeout(Duration::ZERO).unwrap();
    wait_until("the transaction holds the lock", || {
        observer.execute_batch("begin immediate; rollback").is_err()
    });
    let insert = "insert into t values (1)";
    let inserts = ["sql0", "sql1"].map(|name| start_request(name, "/execute", insert));
    let increments = ["store0", "store1"].map(|name| start_request(name, "/shared", &increment));

    let results = transaction.wait_for_reply().json();
    assert_eq!(results, json!([null, null, null]));
    let row_counts = inserts.map(|request| request.wait_for_reply().assert_ok());
    assert_eq!(row_counts, ["1", "1"]);
    let counts = increments.map(|request| request.wait_for_reply().json());
    assert_eq!(counts, [json!([2]), json!([1])]);
}

#[test]
fn a_thread_that_the_system_refuses_is_an_error_that_names_the_limit() {
    // The kernel does not apply the limit to root, so root runs the host as a user without
    // processes. That user may be unable to traverse the paths, so the files are passed open.
    let script = r#"
        [ "$(id -u)" = 0 ] && switch_user="setpriv --reuid=61234 --regid=61234 --clear-groups"
        exec $switch_user prlimit --nproc=$LIMIT /proc/self/fd/8 "$@" 8<"$0" 9<"$APP""#;
    let directory = tempfile::tempdir().unwrap();
    let app = directory.path().join("app.wasm");
    fs::write(&app, wat::parse_str("(component)").unwrap()).unwrap();
    // The limits run out at the log, each worker, the blocking pool, the ticker and the compiler.
    for limit in 1..=6 {
        let log = run_path("/proc/self/fd/9")
            .flags("--workers 2")
            .host_env("LIMIT", limit.to_string())
            .host_env("APP", &app)
            .with_shell_script(script)
            .assert_exit_code(2);
        log.assert_contains_all(&["cannot start the", "RLIMIT_NPROC"]);
        log.assert_not_contains("panicked");
    }
}
