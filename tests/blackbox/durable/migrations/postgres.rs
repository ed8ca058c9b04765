//! Tests what is particular to PostgreSQL: poolers, function bodies and concurrent index builds.

use super::{CREATE_LOG, INSERT_TWO, assert_concurrent_runs_succeed, fixture::*};
use crate::support::servers::{PgBouncer, Postgres};

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn the_lock_holds_through_a_pooler_and_during_a_concurrent_index_build() {
    let postgres = Postgres::start();
    let pgbouncer = PgBouncer::start(&postgres, 3);
    let database = TestDatabase::Postgres(postgres);
    let build_indexes = "-- Two indexes.\n-- no-transaction\nselect pg_sleep(1);\n\
        create index concurrently first on log (entry);\n\
        create index concurrently second on log (entry);";
    let scripts = [CREATE_LOG, build_indexes, INSERT_TWO];
    assert_concurrent_runs_succeed(&database, &pgbouncer.get_url("postgres"), &scripts);
    let count_indexes =
        "select count(*) from pg_index where indrelid = 'log'::regclass and indisvalid";
    assert_eq!(database.query(count_indexes), "2");
    assert_eq!(database.query("select entry from log"), "two");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_index_that_a_failed_build_left_invalid_is_not_recorded_as_applied() {
    let database = TestDatabase::Postgres(Postgres::start());
    let setup = format!("{CREATE_LOG}; {INSERT_TWO}; {INSERT_TWO}");
    let create = "create unique index concurrently if not exists entries on log (entry);";
    let log = database.run_migrate(&[&setup, create], 1);
    log.assert_logged_once("start the file with the line `-- no-transaction`");

    let script = format!("-- no-transaction\n{create}");
    database
        .run_migrate(&[&setup, &script], 1)
        .assert_logged_once("failed at line 2");
    database.query("delete from log");
    let log = database.run_migrate(&[&setup, &script], 1);
    log.assert_logged_once("index `entries` is invalid");
    assert_eq!(database.list_applied_versions(), "1");

    let script = format!("-- no-transaction\ndrop index concurrently if exists entries;\n{create}");
    database.run_migrate(&[&setup, &script], 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn function_bodies_and_the_settings_of_a_dump_work() {
    let database = TestDatabase::Postgres(Postgres::start());
    let dump = r"
        \restrict t0cdshD84rUSu3Vc
        SET statement_timeout = 0;
        SELECT pg_catalog.set_config('search_path', '', false);
        CREATE TABLE public.log (entry text);
        CREATE FUNCTION public.first() RETURNS text LANGUAGE plpgsql AS $body$
        BEGIN RETURN E'a\';'; END;
        $body$;
        CREATE FUNCTION public.second() RETURNS text BEGIN ATOMIC SELECT 'b'; END;
        \unrestrict t0cdshD84rUSu3Vc";
    database.run_migrate(&[dump, "insert into log values (first() || second())"], 0);
    assert_eq!(database.query("select entry from log"), "a';b");
}
