//! Tests temporarily read-only servers, and URLs with several hosts.

use super::fixture::*;
use crate::support::servers::{PASSWORD, Postgres};

const PORT: &str = "select inet_server_port()";

fn get_cluster_url(ports: &[u16], target_session_attrs: &str) -> String {
    let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}"))).join(",");
    format!(
        "postgres://tester:{PASSWORD}@{hosts}/postgres?target_session_attrs={target_session_attrs}"
    )
}

#[test]
#[ignore = "needs PostgreSQL"]
fn connections_from_a_read_only_period_are_replaced() {
    let postgres = Postgres::start();
    let operator = run_sql_app(&postgres.url()).start();
    let set_read_only = |value: &str| {
        let alter = format!("alter role tester set default_transaction_read_only = {value}");
        operator.run_script(&format!("begin read write; {alter}; commit"));
    };
    operator.run_script("create table t (id int)");
    let insert = json!(["execute", "insert into t values (1)"]);
    let transaction = json!([["begin"], insert, ["commit"]]);
    let start_with_full_pool = || {
        set_read_only("on");
        let host = run_sql_app(&postgres.url())
            .flags("--database-connections 3")
            .start();
        let sleeps = vec![json!(["execute", "select pg_sleep(0.2)"]); 3];
        host.post("/together", json!(sleeps).to_string())
            .assert_status(200);
        host
    };

    let host = start_with_full_pool();
    host.post("/execute", "insert into t values (1)")
        .assert_problem(503);
    host.log.wait_for_line("the server is read-only");
    assert_eq!(host.fetch_one("select count(*) from t"), 0);
    set_read_only("off");
    let results = host.post("/together", json!(vec![&insert; 6]).to_string());
    assert_eq!(results.json(), json!(vec![1; 6]));
    assert_eq!(host.fetch_one("select count(*) from t"), 6);

    // A transaction cannot be retried, so the first one fails and the later ones succeed.
    let host = start_with_full_pool();
    set_read_only("off");
    assert_fails(
        &host.run_steps(transaction.clone())[1],
        "Unavailable",
        "unavailable",
    );
    for _ in 0..4 {
        assert_eq!(host.run_steps(transaction.clone()), json!([null, 1, null]));
    }

    let results = host.run_steps(json!([
        ["begin"],
        ["execute", "set transaction read only"],
        insert
    ]));
    assert_fails(&results[2], "Rejected", "read-only transaction");

    // The server notifies a previously writable connection of the change.
    operator.run_script("alter role tester reset default_transaction_read_only");
    let host = run_sql_app(&postgres.url())
        .flags("--database-connections 1")
        .start();
    operator.run_script("alter system set default_transaction_read_only = on");
    operator.fetch_one("select pg_reload_conf()");
    wait_until("the session is read-only", || {
        host.fetch_one("show transaction_read_only") == "on"
    });
    assert_fails(
        &host.run_steps(transaction)[1],
        "Unavailable",
        "unavailable",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn target_session_attrs_follows_a_promotion() {
    let mut primary = Postgres::start();
    let standby = primary.start_standby();
    // Nothing listens on port 1.
    let standby_first = [1, standby.port, primary.port];
    let primary_first = [1, primary.port, standby.port];
    let cases = [
        (get_cluster_url(&standby_first, "any"), standby.port),
        (get_cluster_url(&standby_first, "primary"), primary.port),
        (get_cluster_url(&primary_first, "read-only"), standby.port),
        (get_cluster_url(&primary_first, "standby"), standby.port),
        (
            get_cluster_url(&primary_first, "prefer-standby"),
            standby.port,
        ),
        (
            get_cluster_url(&[primary.port], "prefer-standby"),
            primary.port,
        ),
    ];
    let mut launch = run_sql_app(&get_cluster_url(&standby_first, "read-write"));
    for (index, (url, _)) in cases.iter().enumerate() {
        launch = launch.arg(format!("--database=case{index}={url}"));
    }
    let host = launch.start();
    for (index, (url, expected_port)) in cases.iter().enumerate() {
        let results = host.run_steps(json!([["open", format!("case{index}")], ["one", PORT]]));
        assert_eq!(results[1], *expected_port, "{url}");
    }
    assert_eq!(host.fetch_one(PORT), primary.port);

    primary.kill();
    wait_until("no server is writable", || {
        host.fetch_one(PORT)["error"] == "Unavailable"
    });
    host.log
        .wait_for_line("the server is read-only; see `target_session_attrs`");
    let promoted = host.run_steps(json!([["open", "case0"], ["one", "select pg_promote()"]]));
    assert_eq!(promoted[1], true);
    wait_until("the pool finds the new primary", || {
        host.fetch_one(PORT) == standby.port
    });
    host.run_script("create table t (id int)");
    host.stop().assert_not_contains(PASSWORD);
}
