//! Checks transactions, as part of the shared SQL suite.

use super::fixture::*;

const INSERT: &str = "insert into entries values ($1)";
const COUNT: &str = "select count(*) from entries";

fn reset_entries(host: &Host) {
    host.run_script("drop table if exists entries; create table entries (id integer primary key)");
}

pub fn assert_transactions_are_atomic(host: &Host) {
    reset_entries(host);
    for (end, count) in [("rollback", 0), ("commit", 2)] {
        let results = host.run_steps(json!([
            ["begin"],
            ["execute", INSERT, 1],
            ["script", "insert into entries values (2)"],
            ["one", COUNT],
            // Other connections neither see the uncommitted rows nor block on them.
            ["keep"],
            ["one", COUNT],
            ["resume"],
            [end],
            ["one", COUNT],
        ]));
        assert_eq!(
            results,
            json!([null, 1, null, 2, null, 0, null, null, count])
        );
    }
}

pub fn assert_a_failure_aborts_the_transaction_up_to_a_savepoint(host: &Host) {
    reset_entries(host);
    let results = host.run_steps(json!([
        ["begin"],
        ["execute", INSERT, 1],
        ["execute", INSERT, 1],
        ["execute", INSERT, 2],
        ["commit"],
        ["one", COUNT],
    ]));
    assert_fails(&results[2], "UniqueViolation", "entries");
    assert_fails(&results[3], "Rejected", "can only be rolled back");
    assert_fails(&results[4], "Rejected", "can only be rolled back");
    assert_eq!(results[5], 0);

    let results = host.run_steps(json!([
        ["begin"],
        ["execute", INSERT, 1],
        ["execute", "savepoint s"],
        ["execute", INSERT, 1],
        ["execute", "/* undo */ ROLLBACK to s"],
        ["execute", INSERT, 2],
        ["commit"],
        ["one", COUNT],
    ]));
    assert_eq!(results[7], 2, "{results}");
}

pub fn assert_concurrent_transactions_lose_no_update(host: &Host) {
    host.run_script("create table counter (n integer); insert into counter values (0)");
    let steps = json!([
        ["begin"],
        ["execute", "update counter set n = n + 1"],
        ["commit"]
    ]);
    let send = |_| {
        host.request("POST", "/steps")
            .body(steps.to_string())
            .start()
    };
    for pending in Vec::from_iter((0..30).map(send)) {
        assert_eq!(pending.wait_for_reply().json(), json!([null, 1, null]));
    }
    assert_eq!(host.fetch_one("select n from counter"), 30);
}

/// The pool has one connection, so the next write gets the same connection or its replacement.
pub fn assert_an_open_transaction_is_rolled_back_before_reuse(host: &Host) {
    reset_entries(host);
    let assert_rolled_back = |case: &str| {
        let results = host.run_steps(json!([
            ["execute", INSERT, 1],
            ["execute", "delete from entries"]
        ]));
        assert_eq!(results, json!([1, 1]), "after {case}");
    };
    for (last, status) in [
        (json!(["one", "select 1"]), 200),
        (json!(["abandon", INFINITE_QUERY]), 200),
        (json!(["panic"]), 500),
        (json!(["spin"]), 503),
        (json!(["hang"]), 504),
        (json!(["keep"]), 200),
    ] {
        let steps = json!([["begin"], ["execute", INSERT, 1], last]);
        host.post("/steps", steps.to_string()).assert_status(status);
        assert_rolled_back(&last.to_string());
    }
    let stale = host.run_steps(json!([["resume"], ["execute", INSERT, 1], ["commit"]]));
    assert_fails(&stale[1], "Closed", "the transaction has ended");
    assert_fails(&stale[2], "Closed", "the transaction has ended");

    let unfinished = host.run_step(json!(["script", "begin; insert into entries values (1)"]));
    assert_fails(&unfinished, "Rejected", "left a transaction open");
    assert_rolled_back("a script's own `begin`");
    let failed = host.run_step(json!([
        "script",
        "begin; insert into entries values (1), (1); commit"
    ]));
    assert_fails(&failed, "UniqueViolation", "entries");
    assert_rolled_back("a script that failed");
}

/// The pool has one connection for writes.
pub fn assert_a_temporary_table_ends_with_its_transaction(host: &Host) {
    let insert = json!(["execute", "insert into mine values (1)"]);
    let create = json!(["execute", "create temp table mine (a integer)"]);
    for _ in 0..2 {
        let results = host.run_steps(json!([["begin"], create, insert, ["commit"], insert]));
        assert_eq!(results[2], 1, "{results}");
        assert_fails(&results[4], "Rejected", "mine");
    }
}
