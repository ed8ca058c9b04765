//! Tests the schedules of replicas that share a database, and of a standalone host.

use std::{fs, time::UNIX_EPOCH};

use crate::support::{
    servers::{PASSWORD, PgBouncer, Postgres, Redis},
    *,
};

const TICK_LINE: &str = "| tick ";

fn build_replica(database_url: &str, interval_ms: u64) -> Launch {
    run("realtime-app").flags(format!(
        "--database main={database_url} --env EVERY_MS={interval_ms}"
    ))
}

/// Counts the job's runs in a log of text or JSON format.
fn count_runs(host: &Host) -> usize {
    let patterns = [TICK_LINE, r#""message":"tick "#];
    let counts = patterns.map(|pattern| host.log.find_lines(pattern).len());
    counts.iter().sum()
}

/// Waits for 12 more runs, which would take only 6 intervals if two hosts ran every tick.
#[track_caller]
pub fn assert_ticks_run_once(hosts: &[Host], interval_ms: u64) {
    let get_interval = || UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 / interval_ms;
    let count_all_runs = || hosts.iter().map(count_runs).sum::<usize>();
    let (first_interval, initial_count) = (get_interval(), count_all_runs());
    wait_until("12 more runs", || count_all_runs() >= initial_count + 12);
    let interval_count = get_interval() - first_interval;
    assert!(interval_count >= 10, "{interval_count} intervals");
}

#[test]
fn the_start_logs_that_schedules_are_per_host_if_nothing_is_shared() {
    let log = run("realtime-app")
        .flags("--env EVERY_MS=60000")
        .start()
        .stop();
    log.assert_logged_once("schedules are per host");
    run("realtime-app")
        .start()
        .stop()
        .assert_not_contains("schedules are");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_that_start_together_run_each_tick_once() {
    let postgres = Postgres::start();
    // Concurrent claims then fail to serialize, which the host must retry.
    let isolation = "alter role tester set default_transaction_isolation = serializable";
    postgres.run_psql(isolation);
    let launch = build_replica(&postgres.url(), 200);
    let by_url =
        run("realtime-app").flags(format!("--replicas {} --env EVERY_MS=200", postgres.url()));
    let hosts = [
        launch.clone().spawn(),
        launch.clone().spawn(),
        by_url.spawn(),
    ];
    for host in &hosts {
        host.log
            .wait_for_line("schedules are coordinated through PostgreSQL");
    }
    assert_ticks_run_once(&hosts, 200);

    postgres.run_psql("drop table sillo_schedules");
    assert_ticks_run_once(&hosts, 200);
    let [first, second, last] = hosts;
    for log in [first.stop(), second.stop()] {
        log.assert_not_contains("cannot coordinate");
    }
    last.log.wait_for_lines(count_runs(&last) + 2, TICK_LINE);

    let launch = launch.flags("--replicas off");
    launch
        .start()
        .stop()
        .assert_logged_once("schedules are per host");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn replicas_behind_a_transaction_pooler_run_each_tick_once() {
    let postgres = Postgres::start();
    let pgbouncer = PgBouncer::start(&postgres, 1);
    let launch = build_replica(&pgbouncer.get_url("postgres"), 200);
    let hosts = [launch.clone().spawn(), launch.spawn()];
    for host in &hosts {
        host.log.wait_for_line("listening on");
    }
    assert_ticks_run_once(&hosts, 200);
    for host in hosts {
        host.stop().assert_not_contains("cannot coordinate");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_overlaps_none_on_another_replica_even_if_its_lease_cannot_be_renewed() {
    let postgres = Postgres::start();
    postgres.run_psql(&format!(
        "create role holder superuser login password '{PASSWORD}'"
    ));
    let lease_holder = build_replica(&postgres.url().replace("tester", "holder"), 100);
    let lease_holder = lease_holder.flags("--env TICK_MS=3600000").start();
    lease_holder.log.wait_for_line(TICK_LINE);
    let other = build_replica(&postgres.url(), 100).start();
    let get_expiry = || postgres.run_psql("select lease_expires_at from sillo_schedules");
    let initial_expiry = get_expiry();
    wait_until("the lease is renewed", || get_expiry() != initial_expiry);

    // Another namespace has a lease of its own.
    let unrelated = build_replica(&postgres.url(), 100).flags("--namespace other");
    unrelated.start().log.wait_for_line(TICK_LINE);
    other.log.assert_not_contains(TICK_LINE);

    postgres.run_psql("alter role holder nologin");
    let disconnect =
        "select pg_terminate_backend(pid) from pg_stat_activity where usename = 'holder'";
    postgres.run_psql(disconnect);
    other.log.wait_for_line(TICK_LINE);
    (lease_holder.log).assert_contains_all(&["`work::tick` failed: aborted, because its lease"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_apps_busy_or_closed_pool_does_not_block_its_schedule() {
    let postgres = Postgres::start();
    let launch = run("scheduled-sql").flags(format!("--database main={}", postgres.url()));
    let host = launch.flags("--database-connections 1").start();
    for action in ["/hold-connection", "/close-pool"] {
        // Each responds after its job has run three more times.
        host.post(action, "").assert_status(204);
    }
    host.stop().assert_not_contains("unavailable");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_without_privileges_fails_the_start_until_the_manuals_sql_has_run() {
    let postgres = Postgres::start();
    let create_role = format!(
        "create role shop login password '{PASSWORD}'; revoke create on schema public from public"
    );
    postgres.run_psql(&create_role);
    let url = postgres.url().replace("tester", "shop");
    let launch = run("realtime-app").flags(format!("--replicas {url} --env EVERY_MS=100"));
    let log = launch.clone().assert_exit_code(3);
    log.assert_order(&["`sillo_schedules`", "permission denied", "`--replicas`"]);
    log.assert_not_contains(PASSWORD);

    let manual = fs::read_to_string(workspace().join("docs/replicas.md")).unwrap();
    let (_, sql) = manual.split_once("```sql").unwrap();
    postgres.run_psql(sql.split_once("```").unwrap().0);
    let host = launch.clone().start();
    host.log.wait_for_line(TICK_LINE);

    postgres.run_psql("update sillo_schedules set format = 2");
    let format_error = "a row has format 2, and this sillo-host reads format 1";
    host.log.wait_for_line(format_error);
    launch
        .clone()
        .assert_exit_code(3)
        .assert_contains_all(&[format_error]);

    let revoke = "delete from sillo_schedules; revoke update on sillo_schedules from shop";
    drop(host);
    postgres.run_psql(revoke);
    launch
        .assert_exit_code(3)
        .assert_contains_all(&["`update` privilege"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn auto_runs_schedules_per_host_if_the_database_is_not_writable() {
    let mut postgres = Postgres::start();
    let create_roles = format!(
        "create role shop login password '{PASSWORD}'; revoke create on schema public from public; \
         create role reader superuser login password '{PASSWORD}'; \
         alter role reader set default_transaction_read_only = on"
    );
    postgres.run_psql(&create_roles);
    for (role, reason) in [("shop", "permission denied"), ("reader", "read-only")] {
        let host = build_replica(&postgres.url().replace("tester", role), 100).start();
        host.log.wait_for_lines(2, TICK_LINE);
        let log = host.stop();
        assert_contains(&log.assert_logged_once("schedules are per host"), reason);
        log.assert_not_contains("schedules are coordinated");
    }

    // The check is deferred if the server is down at the start.
    let launch = build_replica(&postgres.url().replace("tester", "shop"), 100);
    postgres.kill();
    let host = launch.start();
    postgres.restart();
    host.log.wait_for_line(TICK_LINE);
    host.stop().assert_logged_once("schedules are per host");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_has_become_read_only_still_coordinates_schedules() {
    let postgres = Postgres::start();
    let launch = build_replica(&postgres.url(), 100);
    launch.clone().start().log.wait_for_line(TICK_LINE);
    let set_read_only = "alter role tester set default_transaction_read_only = on";
    postgres.run_psql(set_read_only);
    let host = launch.start();
    host.log.wait_for_line("the claim timed out");
    let log = host.stop();
    log.assert_not_contains(TICK_LINE);
    log.assert_not_contains("schedules are per host");
}

#[test]
#[ignore = "needs Redis"]
fn a_tick_that_falls_in_an_outage_runs_after_it_even_across_a_reload() {
    let (mut redis, config_file) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    redis.kill();
    let write_config = |variables: String| {
        let (component, url) = (guest("realtime-app").display(), redis.url());
        let keys =
            format!("component = '{component}'\nreplicas = '{url}'\nenv = {{ {variables} }}");
        fs::write(&config_file, format!("[apps.live]\n{keys}")).unwrap();
    };
    write_config(String::new());
    let launch = run_config(config_file.path());
    let host = launch.admin().start_until_ready();

    // Ticks are multiples of the interval since 1970, so the only one is in three seconds.
    let interval_ms = UNIX_EPOCH.elapsed().unwrap().as_millis() + 3000;
    write_config(format!("EVERY_MS = '{interval_ms}'"));
    host.signal(Signal::HUP);
    host.log.wait_for_line("Redis for replicas is unavailable");
    write_config(format!("EVERY_MS = '{interval_ms}', VERSION = '2'"));
    host.signal(Signal::HUP);
    host.log
        .wait_for_line("this version of the app is stopping");
    redis.restart();
    host.log.wait_for_line(TICK_LINE);
    host.stop().assert_logged_once(TICK_LINE);
}
