//! Tests tenants that share a queue's database, and an app that can write the queue's tables.

use super::*;

test_each_database!(
    tenants_in_one_database_have_their_own_jobs_keys_and_quotas,
    malformed_rows_do_not_stop_other_jobs,
);

fn tenants_in_one_database_have_their_own_jobs_keys_and_quotas(database: &QueueDatabase) {
    let (_config_dir, host) = serve_config(format!(
        "[defaults]\njob_queue = '{}'\n{}{}{}",
        database.get_url(),
        format_probe("full", "max_jobs = 1"),
        format_probe("shop", ""),
        format_probe("worker", "namespace = 'shop'"),
    ));
    let [full, shop, worker] = ["full", "shop", "worker"].map(|name| host.app_client(name));
    enqueue_job(&full, "shared", DELAYED);
    post_job(&full, "second", "").assert_problem(503);
    enqueue_job(&shop, "shared", "");
    enqueue_job(&worker, "shared", "");
    database.wait_for_jobs(1, "namespace = 'shop' and state = 'succeeded'");
    database.wait_for_jobs(1, "namespace = 'full' and state = 'scheduled'");
    let line = host.stop().assert_logged_once("job done shared");
    assert_not_contains(&line, "full");
}

#[test]
fn a_notification_file_is_never_another_tenants_queue() {
    let (config_dir, host) = serve_config(format!(
        "{}{}",
        format_probe("first", "namespace = 'x.db.db-notify-x'"),
        format_probe("second", "namespace = 'x.db'"),
    ));
    for name in ["first", "second"] {
        enqueue_job(&host.app_client(name), name, DELAYED);
    }
    host.stop();
    assert!(config_dir.path(".sillo/jobs/x.db.db-notify-x.db").exists());
}

fn malformed_rows_do_not_stop_other_jobs(database: &QueueDatabase) {
    let host = database.run_probe("").start();
    enqueue_job(&host, "first", "");
    database.run_script(
        "insert into sillo_jobs (namespace, name, state, priority, run_at, enqueued_at, deadline,
            size, failure_count, trace_parent)
        values ('probe', 'print-key', 'ready', 9223372036854775807, -1, -1, null, -5, -3, 'x'),
            ('probe', 'print-key', 'running', 0, 0, 0, -9223372036854775807, 0, 0, null),
            ('probe', 'print-key', 'scheduled', 0, 0, 0, 9223372036854775807, 0, 0, null),
            ('probe', 'print-key', 'unknown', 0, 0, 0, 0, 0, 0, null)",
    );
    enqueue_job(&host, "second", "");
    wait_for_keys(&[&host], &["first", "second"]);
    host.stop().assert_not_contains("the job queue");
}

#[test]
fn an_apps_trigger_does_not_run_on_the_hosts_connection() {
    let database = QueueDatabase::new_sqlite();
    let host = database.run_probe("").start();
    enqueue_job(&host, "first", "");
    database.run_script(
        "create trigger refuse before update on sillo_jobs begin select raise(abort, 'no'); end",
    );
    enqueue_job(&host, "second", "");
    database.wait_for_jobs(2, "state = 'succeeded'");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tenants_on_one_server_share_its_connections() {
    let database = QueueDatabase::new_postgres();
    let names = Vec::from_iter((0..30).map(|index| format!("app{index}")));
    let apps = String::from_iter(names.iter().map(|name| format_probe(name, "")));
    let url = database.get_url();
    let (_config_dir, host) = serve_config(format!("[defaults]\njob_queue = '{url}'\n{apps}"));
    for name in &names {
        enqueue_job(&host.app_client(name), name, "");
    }
    wait_for_keys(&[&host], &names);
    let connection_count = database.fetch_integer(
        "select count(*) from pg_stat_activity where application_name like 'sillo-host%'",
    );
    assert!(connection_count <= 9, "{connection_count}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn serializable_transactions_that_enqueue_do_not_conflict() {
    let database = QueueDatabase::new_postgres();
    database.run_script("alter role tester set default_transaction_isolation = 'serializable'");
    let flags = format!("--database main={} --job-queue main", database.get_url());
    let host = run("jobs-app").flags(flags).start();
    let start = |_| {
        let target = "/jobs/plain?label=job&transaction=commit";
        host.request("POST", target).start()
    };
    for request in Vec::from_iter((0..6).map(start)) {
        request.wait_for_reply().assert_ok();
    }
    host.log.wait_for_lines(6, "job ends");
}
