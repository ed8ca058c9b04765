//! Tests cached statements after another session changes the schema.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use super::fixture::*;
use crate::support::servers::{PgBouncer, Postgres};

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_parameter_has_the_type_that_its_column_has_now() {
    let postgres = Postgres::start();
    let pgbouncer = PgBouncer::start(&postgres, 1);
    let migrator = run_sql_app(&postgres.url()).start();
    for url in [postgres.url(), pgbouncer.get_url("postgres")] {
        let host = run_sql_app(&url).flags("--database-connections 1").start();
        for (old_type, new_type, value, expected_text) in [
            (
                "real",
                "double precision",
                json!(1234567.891),
                "1234567.891",
            ),
            (
                "date",
                "timestamptz",
                json!("2027-01-31T12:30:00Z"),
                "2027-01-31 12:30:00+00",
            ),
            (
                "real[]",
                "double precision[]",
                json!([1234567.891]),
                "{1234567.891}",
            ),
            ("text[]", "text", json!(["a"]), "[\"a\"]"),
            ("int[]", "jsonb", json!([]), "[]"),
            ("jsonb", "text[]", json!(["a"]), "{a}"),
            ("bytea", "bytea", json!("a\0b"), "\\x610062"),
            ("text", "bytea", json!("\\x41"), "\\x5c783431"),
        ] {
            migrator.run_script(&format!(
                "drop table if exists t; create table t (v {old_type})"
            ));
            let insert = json!(["execute", "insert into t values ($1)", value]);
            let count = json!(["one", "select count(*) from t where v = $1", value]);
            let steps = json!([insert, insert, count, count]);
            assert_eq!(
                host.run_steps(steps.clone()),
                json!([1, 1, 2, 2]),
                "{old_type}"
            );
            migrator.run_script(&format!(
                "truncate t; alter table t alter v type {new_type} using null"
            ));
            assert_eq!(host.run_steps(steps), json!([1, 1, 2, 2]), "{new_type}");
            assert_eq!(
                migrator.fetch_one("select distinct v::text from t"),
                expected_text
            );
        }

        // In a transaction the host cannot repeat the statement, so the transaction fails, once.
        migrator.run_script("drop table t; create table t (v text[])");
        let steps = json!([
            ["begin"],
            ["execute", "insert into t values ($1)", ["a"]],
            ["commit"]
        ]);
        for _ in 0..2 {
            host.run_steps(steps.clone());
        }
        migrator.run_script("truncate t; alter table t alter v type text");
        assert_fails(
            &host.run_steps(steps.clone())[1],
            "Conflict",
            "try the transaction again",
        );
        assert_eq!(host.run_steps(steps), json!([null, 1, null]));
        assert_eq!(
            host.run_step(json!(["all", "select * from t"])),
            json!([{ "v": "[\"a\"]" }])
        );

        // A transaction's own migration does not fail it.
        for (verb, new_type) in [("script", "text[]"), ("execute", "text")] {
            let results = host.run_steps(json!([
                ["begin"],
                [
                    verb,
                    format!("alter table t alter v type {new_type} using null")
                ],
                ["execute", "insert into t values ($1)", ["a"]],
                ["commit"]
            ]));
            assert_eq!(results[2], 1, "{results}");
        }

        migrator.run_script(
            "drop type if exists mood; create type mood as enum ('calm');
             alter table t add m mood default 'calm'",
        );
        assert_eq!(
            host.run_step(json!(["all", "select * from t"]))[0]["m"],
            "calm"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_statement_serves_a_schema_for_each_tenant() {
    let postgres = Postgres::start();
    let host = run_sql_app(&postgres.url())
        .flags("--database-connections 1")
        .start();
    for schema in ["a", "b", "c"] {
        let results = host.run_steps(json!([
            ["script", format!("create schema {schema}; set search_path = {schema}; create type tag as enum ('x'); create table t (tags tag[])")],
            ["begin"],
            ["execute", format!("set local search_path = {schema}")],
            ["execute", "insert into t values ($1)", ["x"]],
            ["one", "select tags from t"],
            ["commit"],
        ]));
        assert_eq!(results, json!([null, null, 0, 1, ["x"], null]), "{schema}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_select_that_starts_to_write_does_so_once() {
    let postgres = Postgres::start();
    let host = run_sql_app(&postgres.url())
        .flags("--database-connections 1")
        .start();
    host.run_script(
        "create table t (id int);
         create function store(ids int[]) returns int language sql
             as 'insert into t select unnest(ids); select cardinality(ids)'",
    );
    let store = |ids: Value| host.run_step(json!(["one", "select store($1)", ids]));
    assert_eq!(
        [store(json!([])), store(json!([1, 2])), store(json!([3]))],
        [0, 2, 1]
    );
    assert_eq!(host.fetch_one("select count(*) from t"), 3);

    let unreadable = host.fetch_one("insert into t values (4) returning point(1, 2) as p");
    assert_fails(&unreadable, "Rejected", "cannot be read");
    assert_eq!(host.fetch_one("select count(*) from t"), 3);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_repeated_statement_takes_one_round_trip() {
    let postgres = Postgres::start();
    let (proxy_port, round_trip_count) = start_counting_proxy(postgres.port);
    let url = (postgres.url()).replace(&format!(":{}/", postgres.port), &format!(":{proxy_port}/"));
    let host = run_sql_app(&url).flags("--database-connections 1").start();
    host.run_script("create table t (id int)");
    let insert = json!(["execute", "insert into t values ($1)", 1]);
    for (steps, expected) in [
        (json!([insert]), 1),
        (
            json!([["one", "select count(*) from t where id = $1", 1]]),
            1,
        ),
        (
            json!([["all", "select id from t where id = any($1)", [1, 2]]]),
            1,
        ),
        (
            json!([["script", "delete from t; insert into t values (1)"]]),
            1,
        ),
        (json!([["begin"], insert, ["commit"]]), 3),
    ] {
        host.run_steps(steps.clone());
        round_trip_count.store(0, SeqCst);
        assert_not_contains(&host.run_steps(steps.clone()).to_string(), "error");
        assert_eq!(round_trip_count.load(SeqCst), expected, "{steps}");
    }
}

/// Forwards one connection, and counts how often the client sends after the server has.
fn start_counting_proxy(server_port: u16) -> (u16, Arc<AtomicUsize>) {
    fn forward(mut source: &TcpStream, mut destination: &TcpStream, on_read: impl Fn()) {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            on_read();
            let _ = destination.write_all(&buffer[..length]);
        }
        let _ = destination.shutdown(Shutdown::Both);
    }

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let round_trip_count = Arc::<AtomicUsize>::default();
    let counter = Arc::clone(&round_trip_count);
    thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
        let has_answer = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| forward(&server, &client, || has_answer.store(true, SeqCst)));
            forward(&client, &server, || {
                counter.fetch_add(has_answer.swap(false, SeqCst).into(), SeqCst);
            });
        });
    });
    (port, round_trip_count)
}
