//! Tests several processes on one queue.

use std::thread;

use super::*;
use crate::support::servers::{PASSWORD, PgBouncer};

test_each_database!(
    replicas_create_the_tables_together_and_run_each_job_once,
    an_idle_server_runs_the_job_of_a_command,
);

/// Starts three hosts at once on the queue `url`, and sends each of 100 keys to all of them.
fn check_replicas(database: &QueueDatabase, url: &str) {
    let hosts = [(); 3].map(|()| run("probe").arg("--job-queue").arg(url).spawn());
    let keys = Vec::from_iter((0..100).map(|index| format!("key{index}")));
    thread::scope(|scope| {
        for client in hosts.each_ref().map(Host::client) {
            scope.spawn(|| keys.iter().for_each(|key| enqueue_job(client, key, "")));
        }
    });
    database.wait_for_jobs(100, "state = 'succeeded'");
    database.assert_usage_is_exact();
    let logs = hosts.map(Host::stop);
    assert_eq!(logs.iter().flat_map(list_completed_keys).count(), 100);
    logs.iter()
        .for_each(|log| log.assert_not_contains("the job queue"));
}

/// Runs two commands that each enqueue a job, beside an idle server with the same `flags`.
fn check_commands(flags: &str) {
    let host = run("jobs-app").flags(flags).start();
    for count in 1..=2 {
        let exec = sillo_host("exec").flags(flags).arg(guest("jobs-app"));
        exec.arg("enqueue").assert_exit_code(0);
        host.log.wait_for_lines(count, "command ends");
    }
}

fn replicas_create_the_tables_together_and_run_each_job_once(database: &QueueDatabase) {
    check_replicas(database, &database.get_url());
}

fn an_idle_server_runs_the_job_of_a_command(database: &QueueDatabase) {
    check_commands(&format!("--job-queue {}", database.get_url()));
}

#[test]
fn a_server_notices_a_data_directory_that_a_command_creates() {
    let directory = tempfile::tempdir().unwrap();
    check_commands(&format!(
        "--data-dir {}/new/data",
        directory.path().display()
    ));
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn replicas_work_through_a_transaction_pooler() {
    let postgres = Postgres::start();
    let pooler = PgBouncer::start(&postgres, 3);
    let (database, url) = (
        QueueDatabase::Postgres(postgres),
        pooler.get_url("postgres"),
    );
    check_replicas(&database, &url);
    check_commands(&format!("--job-queue {url}"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_that_another_transaction_had_locked_runs_after_its_rollback() {
    let database = QueueDatabase::new_postgres();
    let host = database.run_probe("").start();
    enqueue_job(&host, "locked", DELAYED);
    database.run_script("update sillo_jobs set state = 'ready', deadline = null");
    drop(host);
    thread::scope(|scope| {
        let lock = "begin; select from sillo_jobs for update; select pg_sleep(3); rollback";
        scope.spawn(|| database.run_script(lock));
        let sql = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
        wait_until("the row is locked", || database.fetch_integer(sql) == 1);
        let host = database.run_probe("").start();
        enqueue_job(&host, "unlocked", "");
        wait_for_keys(&[&host], &["unlocked", "locked"]);
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_needs_to_create_only_tables_that_are_missing() {
    let database = QueueDatabase::new_postgres();
    database.run_script(&format!("create role worker login password '{PASSWORD}'"));
    let url = database.get_url().replace("tester", "worker");
    let launch = run("probe").arg("--job-queue").arg(url);
    let log = launch.clone().assert_exit_code(3);
    log.assert_contains_all(&["may create and write its tables", "permission denied"]);
    log.assert_not_contains(PASSWORD);

    database.run_probe("").start().stop();
    database.run_script(
        "grant select, insert, update, delete on all tables in schema public to worker",
    );
    let host = launch.start();
    enqueue_job(&host, "key", "");
    wait_for_keys(&[&host], &["key"]);
}
