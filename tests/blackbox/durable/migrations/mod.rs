//! Tests migrations. This file has the behavior that is the same on SQLite and PostgreSQL.

mod fixture;
mod postgres;
mod sqlite;
mod startup;

use self::fixture::*;
use crate::support::{servers::Postgres, *};

const CREATE_LOG: &str = "create table log (entry text)";
const INSERT_TWO: &str = "insert into log values ('two')";
const INSERT_THREE: &str = "insert into log values ('three')";

/// Defines a test on each dialect for each of the functions.
macro_rules! test_on_both_dialects {
    ($($name:ident,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn on_sqlite() {
                $name(&TestDatabase::new_sqlite());
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                $name(&TestDatabase::Postgres(Postgres::start()));
            }
        }
    )*};
}

test_on_both_dialects! {
    pending_migrations_are_listed_and_applied_once,
    a_failure_names_its_line_and_rolls_back_its_file,
    unusual_syntax_does_not_hide_a_commit,
    a_migration_cannot_drop_the_history,
    edited_and_out_of_order_migrations_are_reported,
    line_endings_and_a_byte_order_mark_change_nothing,
    concurrent_runs_apply_each_migration_once,
    a_kill_leaves_nothing_and_releases_the_lock,
    only_the_migration_timeout_stops_a_long_migration,
    a_baseline_adopts_an_existing_schema,
}

/// Returns the states that `migrate --status` reports, and asserts its exit code.
#[track_caller]
fn list_states(database: &TestDatabase, scripts: &[&str], exit_code: i32) -> String {
    let launch = database.build_command("migrate --status --json", scripts);
    let statuses = launch.capture_output(exit_code).parse_json();
    let statuses = statuses.as_array().unwrap().iter();
    Vec::from_iter(statuses.map(|status| status["state"].as_str().unwrap())).join(",")
}

fn pending_migrations_are_listed_and_applied_once(database: &TestDatabase) {
    let scripts = [CREATE_LOG, INSERT_TWO, INSERT_THREE];
    assert_eq!(list_states(database, &scripts[..2], 3), "pending,pending");
    let log = database.run_migrate(&scripts[..2], 0);
    log.assert_order(&["applied 1_step.sql", "applied 2_step.sql"]);
    let table = (database.build_command("migrate --status", &scripts)).assert_exit_code(3);
    assert_contains(&table.assert_logged_once("2_step.sql"), "applied  20");
    assert_contains(&table.assert_logged_once("3_step.sql"), "pending");
    assert_eq!(database.query("select entry from log"), "two");

    database.run_migrate(&scripts, 0);
    database
        .run_migrate(&scripts, 0)
        .assert_not_contains("applied");
    assert_eq!(database.query("select entry from log"), "two,three");
    assert_eq!(
        list_states(database, &scripts[..2], 0),
        "applied,applied,unknown"
    );

    database.query("update sillo_migrations set format = 2 where version = 3");
    let log = database.run_migrate(&scripts, 1);
    log.assert_contains_all(&["has format 2", "upgrade sillo-host"]);
}

fn a_failure_names_its_line_and_rolls_back_its_file(database: &TestDatabase) {
    for (last_statement, expected) in [
        ("insert into absent\nvalues (1);", "absent"),
        ("rollback;", "in one transaction"),
        ("select '\0';", "NUL"),
    ] {
        let script = format!("BEGIN;\n{INSERT_TWO}; -- it's;\nCOMMIT;\n\n{last_statement}");
        let log = database.run_migrate(&[CREATE_LOG, &script, INSERT_THREE], 1);
        let line = log.assert_logged_once("`2_step.sql` of database `main` failed at line 5");
        assert_contains(&line, expected);
        assert_eq!(database.query("select count(*) from log"), "0");
        assert_eq!(database.list_applied_versions(), "1");
    }
    database.run_migrate(&[CREATE_LOG, INSERT_TWO, "-- Nothing to do."], 0);
    assert_eq!(database.list_applied_versions(), "1,2,3");
}

fn unusual_syntax_does_not_hide_a_commit(database: &TestDatabase) {
    let prefixes: &[&str] = match database {
        TestDatabase::Sqlite(_) => &["\u{feff}"],
        TestDatabase::Postgres(_) => &[
            "select begin atomic from (select 1 as begin) numbers;",
            "select E'a' -- continued\n'\\'';",
        ],
    };
    for prefix in prefixes {
        let script = format!("{INSERT_TWO}; {prefix}commit; select absent");
        let log = database.run_migrate(&[CREATE_LOG, &script], 1);
        log.assert_logged_once("absent");
        assert_eq!(database.query("select count(*) from log"), "0");
        assert_eq!(database.list_applied_versions(), "1");
    }
}

fn a_migration_cannot_drop_the_history(database: &TestDatabase) {
    let script = match database {
        TestDatabase::Sqlite(_) => "drop table log; drop table sillo_migrations",
        TestDatabase::Postgres(_) => "drop schema public cascade; create schema public",
    };
    let log = database.run_migrate(&[CREATE_LOG, script], 1);
    log.assert_logged_once("must not drop or rename the table `sillo_migrations`");
    assert_eq!(database.list_applied_versions(), "1");
}

fn edited_and_out_of_order_migrations_are_reported(database: &TestDatabase) {
    let scripts = [CREATE_LOG, INSERT_TWO, INSERT_THREE];
    let mut manifest = build_manifest(&scripts);
    manifest["migrations"].as_array_mut().unwrap().remove(1);
    build_command("migrate", &database.get_url(), &manifest).assert_exit_code(0);
    let log = database.run_migrate(&scripts, 1);
    log.assert_contains_all(&["`2_step.sql` is out of order", "already has `3_step.sql`"]);
    assert_eq!(
        list_states(database, &scripts, 1),
        "applied,out-of-order,applied"
    );

    let edited = ["create table log (entry text) -- A comment."];
    for (command, exit_code) in [("migrate", 1), ("run --listen 127.0.0.1:0", 3)] {
        let log = (database.build_command(command, &edited)).assert_exit_code(exit_code);
        log.assert_contains_all(&["`1_step.sql` was edited", "--baseline main=1"]);
    }
    (database.build_command("migrate --baseline main=1", &edited)).assert_exit_code(0);
    assert_eq!(list_states(database, &edited, 0), "applied,unknown");
    assert_eq!(database.query("select entry from log"), "three");
}

fn line_endings_and_a_byte_order_mark_change_nothing(database: &TestDatabase) {
    let unix = "-- A comment.\ninsert into log values ('a\nb');";
    let windows = format!("\u{feff}{}\r\n", unix.replace('\n', "\r\n"));
    database.run_migrate(&[CREATE_LOG, &windows], 0);
    assert_eq!(database.query("select length(entry) from log"), "3");
    assert_eq!(
        list_states(database, &[CREATE_LOG, unix], 0),
        "applied,applied"
    );
}

/// Runs four processes at once on `url`, which is that of `database` or of a pooler before it.
fn assert_concurrent_runs_succeed(database: &TestDatabase, url: &str, scripts: &[&str]) {
    let launch = build_command("migrate", url, &build_manifest(scripts));
    let processes = [(); 4].map(|()| launch.clone().spawn());
    let logs = processes.map(|process| process.assert_exit_code(0));
    let applied_count: usize = logs
        .iter()
        .map(|log| log.find_lines("applied ").len())
        .sum();
    assert_eq!(applied_count, scripts.len());
    let recorded_count = database.query("select count(*) from sillo_migrations");
    assert_eq!(recorded_count, scripts.len().to_string());
}

fn concurrent_runs_apply_each_migration_once(database: &TestDatabase) {
    let slow_insert = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 30000) \
        insert into log select max(i) from n";
    let scripts = [&[CREATE_LOG][..], &[slow_insert; 20]].concat();
    assert_concurrent_runs_succeed(database, &database.get_url(), &scripts);
    assert_eq!(database.query("select count(*) from log"), "20");
}

fn a_kill_leaves_nothing_and_releases_the_lock(database: &TestDatabase) {
    database.run_migrate(&[CREATE_LOG], 0);
    let endless = format!("{INSERT_TWO}; {}", database.get_endless_statement());
    let interrupted = database
        .build_command("migrate", &[CREATE_LOG, &endless])
        .spawn();
    database.wait_until_locked();
    interrupted.signal(Signal::TERM);
    interrupted
        .assert_exit_code(1)
        .assert_logged_once("stopped by SIGTERM");

    let killed = database
        .build_command("migrate", &[CREATE_LOG, &endless])
        .spawn();
    database.wait_until_locked();
    assert_eq!(
        list_states(database, &[CREATE_LOG, &endless], 3),
        "applied,pending"
    );
    let waiting = database
        .build_command("migrate", &[CREATE_LOG, INSERT_THREE])
        .spawn();
    waiting.log.wait_for_line("waiting for the migration lock");
    killed.signal(Signal::KILL);
    waiting.assert_exit_code(0);
    assert_eq!(database.query("select entry from log"), "three");
}

fn only_the_migration_timeout_stops_a_long_migration(database: &TestDatabase) {
    database.run_migrate(&[CREATE_LOG], 0);
    if let TestDatabase::Postgres(postgres) = database {
        postgres.run_psql("alter role tester set statement_timeout = '2s'");
    }
    let command = "migrate --statement-timeout 2s --migration-timeout 4s";
    let launch = database.build_command(command, &[CREATE_LOG, database.get_endless_statement()]);
    let log = launch.assert_exit_code(1);
    log.assert_logged_once("failed at line 1: timed out after 4s; `--migration-timeout`");
    assert_eq!(database.list_applied_versions(), "1");
}

fn a_baseline_adopts_an_existing_schema(database: &TestDatabase) {
    let scripts = [CREATE_LOG, INSERT_TWO, INSERT_THREE];
    let run_baseline = |argument: &str, exit_code| {
        let launch = database.build_command(&format!("migrate --baseline {argument}"), &scripts);
        launch.assert_exit_code(exit_code)
    };
    run_baseline("2", 1).assert_logged_once("has no tables");
    database.query(CREATE_LOG);
    database
        .run_migrate(&scripts, 1)
        .assert_logged_once("--baseline VERSION");
    run_baseline("7", 1).assert_logged_once("has no migration 7");
    run_baseline("other=2", 1).assert_logged_once("DATABASE is `main`");
    run_baseline("two", 2);
    run_baseline("0002", 0);
    assert_eq!(
        list_states(database, &scripts, 3),
        "applied,applied,pending"
    );
    database.run_migrate(&scripts, 0);
    assert_eq!(database.query("select entry from log"), "three");
}
