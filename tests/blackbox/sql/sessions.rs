//! Tests PostgreSQL's session state, with direct connections and through a transaction pooler.

use std::thread;

use super::fixture::*;
use crate::support::servers::{PgBouncer, Postgres};

/// This query returns each kind of setting, lock and object that a session can retain.
const SESSION_STATE: &str = "select current_user::text as role,
    coalesce(current_setting('app.tenant', true), '') as tenant,
    current_setting('application_name') as name,
    (select count(*) from pg_locks where locktype = 'advisory') as locks,
    (select count(*) from pg_prepared_statements) as prepared,
    (select count(*) from pg_cursors where is_holdable) as cursors,
    to_regclass('pg_temp.scratch') is not null as has_temporary_table";

/// With one backend, each statement runs on the session of the one before it.
fn for_each_deployment(check: impl Fn(&Host)) {
    let postgres = Postgres::start();
    let direct = run_sql_app(&postgres.url())
        .flags("--database-connections 1")
        .start();
    direct.run_script("create role visitor");
    direct.run_script("create database pooled");
    check(&direct);
    let pgbouncer = PgBouncer::start(&postgres, 1);
    check(&run_sql_app(&pgbouncer.get_url("pooled")).start());
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn no_session_state_reaches_the_next_request() {
    for_each_deployment(|host| {
        host.run_script(
            "create function enter(tenant text) returns int language plpgsql as $$ begin
                 perform set_config('app.tenant', tenant, false);
                 execute 'prepare kept as select 1';
                 execute 'declare kept cursor with hold for select 1';
                 create temp table scratch (a int);
                 set role visitor;
                 return 1;
             end $$;
             create function lock_and_fail() returns int language plpgsql as $$ begin
                 perform pg_advisory_lock(1);
                 raise 'on purpose';
             end $$;
             create table documents (tenant text);
             insert into documents values ('ada');
             alter table documents enable row level security;
             create policy own on documents using (tenant = current_setting('app.tenant', true));
             grant select on documents to visitor",
        );
        let initial_state = host.fetch_one(SESSION_STATE);
        assert_eq!(initial_state["name"], "sillo-host sql_app");
        let count_visible = || {
            let steps = json!([
                ["begin"],
                ["execute", "set local role visitor"],
                ["one", "select count(*) from documents"],
                ["commit"]
            ]);
            host.run_steps(steps)[2].take()
        };
        let enter = "select enter('ada')";
        // The second `one` runs with the statement metadata that the first has cached.
        for verb in ["one", "one", "execute", "script"] {
            for steps in [
                json!([[verb, enter]]),
                json!([["begin"], [verb, enter], ["commit"]]),
                json!([["begin"], [verb, enter], ["rollback"]]),
                json!([
                    ["begin"],
                    [verb, enter],
                    [verb.replace("one", "execute"), "commit"]
                ]),
            ] {
                let results = host.run_steps(steps.clone());
                assert_not_contains(&results.to_string(), "error");
                assert_eq!(count_visible(), 0, "{steps}");
                assert_eq!(host.fetch_one(SESSION_STATE), initial_state, "{steps}");
            }
            let failed = host.run_step(json!([verb, "select lock_and_fail()"]));
            assert_fails(&failed, "Rejected", "on purpose");
            assert_eq!(host.fetch_one(SESSION_STATE), initial_state);
        }

        host.run_script("create sequence tickets");
        assert_eq!(host.fetch_one("select nextval('tickets')"), 1);
        assert_fails(
            &host.fetch_one("select lastval()"),
            "Rejected",
            "not yet defined",
        );
    });
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn sql_that_the_reset_would_undo_is_an_error() {
    for_each_deployment(|host| {
        host.run_script(
            "create table jobs (id int, is_done bool default false);
             create function claim() returns bool return pg_try_advisory_lock(7);
             create function subscribe() returns void language sql as 'listen news'",
        );
        for (sql, message) in [
            (
                "select pg_try_advisory_lock(1)",
                "pg_try_advisory_xact_lock",
            ),
            ("select pg_advisory_lock_shared(1, 2)", "call `begin`"),
            ("select claim()", "advisory lock"),
            ("select pg_advisory_xact_lock(1)", "call `begin`"),
            (
                "select set_config('app.tenant', 'ada', false)",
                "`set_config`",
            ),
            (
                "select pg_try_advisory_lock(1) as is_locked",
                "advisory lock",
            ),
            ("set search_path = other", "call `begin`"),
            ("set local role visitor", "call `begin`"),
            ("prepare later as select 1", "`prepare`"),
            (
                "declare later cursor with hold for select 1",
                "`declare cursor`",
            ),
            ("create temp table scratch (a int)", "temporary table"),
            ("select 1 as a into temp scratch", "temporary table"),
            ("rollback", "no transaction to end"),
            ("begin", "left a transaction open"),
            ("listen news", "`listen` is not supported"),
            ("select subscribe()", "`listen` is not supported"),
        ] {
            for verb in ["execute", "execute", "script"] {
                assert_fails(&host.run_step(json!([verb, sql])), "Rejected", message);
            }
        }
        let listen = host.run_step(json!(["script", "select 1; listen news; select 2"]));
        assert_fails(&listen, "Rejected", "`listen` is not supported");
        let results = host.run_steps(json!([["begin"], ["execute", "listen news"], ["commit"]]));
        assert_fails(&results[1], "Rejected", "`listen` is not supported");
        assert_fails(&results[2], "Rejected", "can only be rolled back");

        // This statement takes a lock only if a job exists, and then its write is rolled back too.
        let claim_job = json!([
            "execute",
            "update jobs set is_done = true where pg_try_advisory_lock(id)"
        ]);
        assert_eq!(host.run_steps(json!([claim_job, claim_job])), json!([0, 0]));
        host.run_script("insert into jobs values (1)");
        assert_fails(&host.run_step(claim_job), "Rejected", "advisory lock");
        assert_eq!(host.fetch_one("select is_done from jobs"), false);

        let aliased = host.fetch_one("select pg_try_advisory_xact_lock(1) as is_locked");
        assert_fails(&aliased, "Rejected", "call `begin`");
        let copy = json!(["execute", "copy (delete from jobs returning id) to stdout"]);
        assert_fails(&host.run_step(copy), "Rejected", "`copy` is not supported");
        assert_eq!(host.fetch_one("select count(*) from jobs"), 1);

        // A lock or temporary table may serve a statement that has a lasting effect.
        host.run_script(
            "create function summarize() returns int language plpgsql as $$ begin
                 create temp table scratch (a int);
                 return 1;
             end $$",
        );
        let results = host.run_steps(json!([
            ["execute", "create table report as select summarize() as id"],
            ["execute", "with new as (insert into report values (2) returning id) select pg_advisory_xact_lock(id) from new"],
            ["script", "do $$ begin perform pg_advisory_lock(1); insert into report values (3); end $$"],
            ["one", "select count(*) from report"],
        ]));
        assert_eq!(results, json!([1, 1, null, 3]));

        // These forms are accepted.
        let results = host.run_steps(json!([
            ["execute", "update jobs set is_done = true where pg_try_advisory_xact_lock(id)"],
            ["script", "select pg_advisory_lock(1); set role visitor; select 1"],
            ["script", "create temp table scratch as select 2 as id; insert into jobs select * from scratch"],
            ["execute", "vacuum jobs"],
            ["script", "create index concurrently on jobs (id)"],
            ["begin"],
            ["execute", "set transaction isolation level serializable"],
            ["one", "select pg_try_advisory_xact_lock(1)"],
            ["one", "select count(*) from pg_locks where locktype = 'advisory'"],
            ["commit"],
        ]));
        assert_eq!(
            results,
            json!([1, null, null, 0, null, null, 0, true, 1, null])
        );

        host.run_script("do $$ begin raise warning 'check the import'; end $$");
        host.log.wait_for_line("check the import");
    });
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn hosts_that_share_a_pooler_each_run_their_own_statements() {
    let postgres = Postgres::start();
    let pgbouncer = PgBouncer::start(&postgres, 2);
    let hosts = [0, 1].map(|_| run_sql_app(&pgbouncer.get_url("postgres")).start());
    hosts[0].run_script("create table ledger (id int8); insert into ledger values (1), (2)");

    let run_statements = |host: &Host, offset: i64| {
        let add = |index: i64| {
            json!([
                "one",
                format!("select $1::int8 + {}", offset + index % 10),
                index
            ])
        };
        let delete = json!(["execute", "delete from ledger where id = $1", -1]);
        let steps = (0..75).flat_map(|index| [add(index), delete.clone()]);
        let expected = (0..75).flat_map(|index| [offset + index % 10 + index, 0]);
        assert_eq!(host.run_steps(steps.collect()), Value::from_iter(expected));
    };
    thread::scope(|scope| {
        for client_index in 0..8 {
            let host = &hosts[client_index % 2];
            scope.spawn(move || run_statements(host, 1000 * client_index as i64));
        }
    });
    assert_eq!(hosts[1].fetch_one("select count(*) from ledger"), 2);

    let sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    hosts[0].run_step(json!(["abandon", "select pg_sleep(1000)"]));
    wait_until("the statement is cancelled", || {
        hosts[1].fetch_one(sleeping) == 0
    });

    // PgBouncer applies a client's encoding with `set`, which a reset undoes.
    hosts[0].run_script("create database latin encoding 'LATIN1' template template0");
    let latin = run_sql_app(&pgbouncer.get_url("latin")).start();
    let step = json!([
        "one",
        "select length($1) as length, chr(233) as letter",
        "é"
    ]);
    for _ in 0..3 {
        assert_eq!(
            latin.run_step(step.clone()),
            json!({ "length": 1, "letter": "é" })
        );
    }
}
