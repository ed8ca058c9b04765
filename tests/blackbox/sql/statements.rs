//! Checks statements, errors and limits, as part of the shared SQL suite.

use super::fixture::*;

pub fn assert_parameters_bind_by_number_without_injection(host: &Host) {
    let injection = "'); drop table words; -- $2 \\ é";
    let sql = "select $2 as b, $1 as a, $2 as again, '$3' as quoted";
    assert_eq!(
        host.run_step(json!(["one", sql, injection, "two"])),
        json!({ "a": injection, "b": "two", "again": "two", "quoted": "$3" })
    );
    for step in [json!(["one", sql, "a"]), json!(["one", sql, "a", "b", "c"])] {
        assert_fails(&host.run_step(step), "Rejected", "takes 2 parameters");
    }
}

pub fn assert_row_counts_and_constraint_errors(host: &Host) {
    host.run_script(
        "create table teams (id integer primary key, name text not null unique);
         -- A comment; with a semicolon.
         create table players (team integer references teams, age integer check (age > 0));",
    );
    let counts = host.run_steps(json!([
        [
            "execute",
            "insert into teams values (1, $1), (2, $2)",
            "a",
            "b"
        ],
        ["execute", "create index by_age on players (age)"],
        ["execute", "update teams set name = 'c' where id = $1", 9],
        [
            "one",
            "insert into teams values (3, 'c'), (4, 'd') returning id"
        ],
        ["execute", "delete from teams where id > 2"],
    ]));
    assert_eq!(counts, json!([2, 0, 0, 3, 2]));
    for (row, kind) in [
        ("teams values (1, 'z')", "UniqueViolation"),
        ("teams values (5, 'a')", "UniqueViolation"),
        ("teams values (5, null)", "NotNullViolation"),
        ("players values (9, 20)", "ForeignKeyViolation"),
        ("players values (1, 0)", "CheckViolation"),
    ] {
        let result = host.run_step(json!(["execute", format!("insert into {row}")]));
        assert_fails(&result, kind, "constraint");
    }
    assert_fails(
        &host.fetch_one("select id from teams where id = 9"),
        "NoRows",
        "no row",
    );
}

pub fn assert_invalid_sql_fails_only_its_statement(host: &Host) {
    for (sql, kind, message) in [
        ("selec 1".into(), "Rejected", "syntax error"),
        ("select * from nowhere".into(), "Rejected", "nowhere"),
        ("select \"misspelt\"".into(), "Rejected", "misspelt"),
        ("select 1; select 2".into(), "Rejected", "statement"),
        ("end;".repeat(200_000), "Rejected", "statement"),
        ("select 1\0".into(), "Rejected", "NUL"),
        (" ".repeat(MIB + 1), "TooLarge", "at most"),
    ] {
        assert_fails(&host.fetch_one(&sql), kind, message);
    }
    assert_eq!(host.fetch_one("select 1;"), 1);

    let reply = host.post("/execute", "select * from unheard_of");
    assert_not_contains(&reply.assert_problem(500).to_string(), "unheard_of");
    assert_contains(&host.log.wait_for_line("unheard_of"), "sql_app/lib.rs");
}

pub fn assert_cached_statements_follow_the_schema(host: &Host) {
    host.run_script("create table grown (a integer); insert into grown values (1)");
    let read = || host.run_step(json!(["all", "select * from grown"]));
    assert_eq!(read(), json!([{ "a": 1 }]));
    host.run_script("alter table grown add column b text default 'new'");
    assert_eq!(read(), json!([{ "a": 1, "b": "new" }]));

    // The 125 distinct statements exceed a connection's statement cache.
    let steps = (0..250).map(|n| json!(["one", format!("select {}", n % 125)]));
    let expected: Value = (0..250).map(|n| n % 125).collect();
    assert_eq!(host.run_steps(steps.collect()), expected);
}

pub fn assert_results_are_complete_up_to_the_limit(host: &Host) {
    let format_rows_query = |count| {
        format!(
            "{} select i, 'row ' || i as t from n",
            format_series_cte(count)
        )
    };
    let expected = (1..=10_000).map(|i| json!({ "i": i, "t": format!("row {i}") }));
    assert!(host.run_step(json!(["all", format_rows_query(10_000)])) == Value::from_iter(expected));

    assert_fails(
        &host.run_step(json!(["all", format_rows_query(100_000)])),
        "TooLarge",
        "--result-limit",
    );
    assert_eq!(host.fetch_one(&format_rows_query(100_000))["i"], 1);
    let one_value = json!(["one", "select $1 || $1", "x".repeat(600_000)]);
    assert_fails(&host.run_step(one_value), "TooLarge", "--result-limit");
    let parameter = json!(["one", "select length($1)", "x".repeat(MIB)]);
    assert_fails(&host.run_step(parameter), "TooLarge", "--result-limit");
    assert_eq!(host.fetch_one("select 1"), 1);
}

pub fn assert_one_handler_runs_concurrent_statements(host: &Host) {
    let steps: Value = (0..50)
        .map(|n| json!(["one", "select 2 * $1", n]))
        .collect();
    let results = host.post("/together", steps.to_string()).json();
    assert_eq!(results, Value::from_iter((0..50).map(|n| 2 * n)));
}

pub fn assert_a_database_must_be_granted_and_open(host: &Host) {
    let refused = host.run_step(json!(["open", "other"]));
    assert_fails(&refused, "NotGranted", "`other` was not granted");
    assert_fails(&refused, "NotGranted", "--database other=URL");

    assert_eq!(
        host.run_steps(json!([["ping"], ["close"]])),
        json!([null, null])
    );
    for step in [
        json!(["one", "select 1"]),
        json!(["begin"]),
        json!(["ping"]),
    ] {
        assert_fails(
            &host.run_step(step),
            "Closed",
            "database `main` has been closed",
        );
    }
    let reopened = host.run_steps(json!([["open", "main"], ["one", "select 1"]]));
    assert_eq!(reopened, json!([null, 1]));
}

/// The pool has one connection, so the next statement succeeds only if it was released.
pub fn assert_an_infinite_statement_is_cancelled(host: &Host) {
    let problem = host.post("/execute", INFINITE_QUERY).assert_problem(504);
    assert_eq!(problem["detail"], "database `main` timed out");
    host.log.wait_for_line("--statement-timeout");
    assert_eq!(host.fetch_one("select 1"), 1);

    let dropped = host.run_steps(json!([["abandon", INFINITE_QUERY], ["one", "select 2"]]));
    assert_eq!(dropped, json!([null, 2]));
}
