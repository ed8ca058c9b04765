//! Tests SQL on SQLite and on PostgreSQL.

mod failover;
mod fixture;
mod grants;
mod migrations;
mod notes;
mod server;
mod sessions;
mod sqlite;
mod statements;
mod transactions;
mod types;

use self::fixture::*;
use crate::support::servers::{PgBouncer, Postgres};

/// Checks the behaviour that must be identical on both databases.
fn run_suite(url: &str) {
    let host = run_sql_app(url).flags("--result-limit 1MiB").start();
    statements::assert_parameters_bind_by_number_without_injection(&host);
    statements::assert_row_counts_and_constraint_errors(&host);
    statements::assert_invalid_sql_fails_only_its_statement(&host);
    statements::assert_cached_statements_follow_the_schema(&host);
    statements::assert_results_are_complete_up_to_the_limit(&host);
    statements::assert_one_handler_runs_concurrent_statements(&host);
    statements::assert_a_database_must_be_granted_and_open(&host);
    types::assert_every_type_round_trips(&host);
    types::assert_times_compare_with_the_database_clock(&host);
    types::assert_rows_decode_into_structs_tuples_and_scalars(&host);
    transactions::assert_transactions_are_atomic(&host);
    transactions::assert_a_failure_aborts_the_transaction_up_to_a_savepoint(&host);
    transactions::assert_concurrent_transactions_lose_no_update(&host);
    host.stop();

    let limits = "--statement-timeout 2s --request-timeout 4s --cpu-limit 500ms";
    let host = run_sql_app(url)
        .flags(limits)
        .flags("--database-connections 1")
        .start();
    transactions::assert_an_open_transaction_is_rolled_back_before_reuse(&host);
    transactions::assert_a_temporary_table_ends_with_its_transaction(&host);
    statements::assert_an_infinite_statement_is_cancelled(&host);
    host.stop();
}

#[test]
fn the_suite_passes_on_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    run_suite(&format_sqlite_url(&directory));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_suite_passes_on_postgres() {
    let postgres = Postgres::start();
    run_suite(&postgres.url());
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn the_suite_passes_through_pgbouncer() {
    let postgres = Postgres::start();
    let pgbouncer = PgBouncer::start(&postgres, 3);
    run_suite(&pgbouncer.get_url("postgres"));
}
