//! Tests that equal times compare as equal, whether SQLite's clock or a parameter wrote them.

use super::start_sql_app;
use crate::sql::fixture::*;

/// Rows 2 to 4 are one instant: as `current_timestamp`, `datetime('subsec')` and the SDK write it.
const EVENTS: &str = "create table events (id integer primary key, at timestamptz);
    create index by_time on events (at);
    insert into events (at) values ('2026-01-31 11:59:59.999999Z'), ('2026-01-31 12:00:00'),
      ('2026-01-31 12:00:00.000'), ('2026-01-31 12:00:00.000000Z'), ('2026-01-31 12:00:00.000001Z'),
      ('2026-01-31 12:00:01'), (null)";
const NOON: &str = "2026-01-31T12:00:00Z";
const STORED_NOON: &str = "2026-01-31 12:00:00.000000Z";

#[test]
fn each_form_of_comparison_matches_every_format_of_a_time() {
    let (_directory, host) = start_sql_app();
    host.run_script(EVENTS);
    for (condition, expected) in [
        ("at = $1", json!([2, 3, 4])),
        ("$1 == e.\"at\"", json!([2, 3, 4])),
        ("at is ?", json!([2, 3, 4])),
        ("at=?and id>2", json!([3, 4])),
        ("at is not $1", json!([1, 5, 6, 7])),
        ("at <> $1", json!([1, 5, 6])),
        ("not at = $1", json!([1, 5, 6])),
        ("at < $1", json!([1])),
        ("at <= $1", json!([1, 2, 3, 4])),
        ("at > /* $1 */ $1 and '$1' <> ''", json!([5, 6])),
        ("at >= $1 or id = 7", json!([2, 3, 4, 5, 6, 7])),
        ("$1 > at", json!([1])),
        ("$1 is null or ($1 <= [at] and id < 4)", json!([2, 3])),
        ("at between $1 and $1", json!([2, 3, 4])),
        ("at not between $1 and $1", json!([1, 5, 6])),
        ("$1 between at and at", json!([2, 3, 4])),
        ("at in ('x', $1)", json!([2, 3, 4])),
        ("at not in ($1)", json!([1, 5, 6])),
        ("(at, id) > ($1, 2)", json!([3, 4, 5, 6])),
        ("($1, 4) > (at, id)", json!([1, 2, 3])),
        ("(id, at) = (2, $1)", json!([2])),
        (
            "at between $1 and datetime('2027-01-01')",
            json!([2, 3, 4, 5, 6]),
        ),
        ("at between date('2026-01-01') and $1", json!([1, 2, 3, 4])),
        ("at not between (select '2026-') and $1", json!([5, 6])),
        ("case when id > 2 and at = $1 then 1 end", json!([3, 4])),
        ("iif(at between $1 and $1, 1, 0)", json!([2, 3, 4])),
        (
            "(select 2, b, id from (select '' as b)) = (2, $1, 2)",
            json!([]),
        ),
        ("at < $1 or at = $1 and id < 4", json!([1, 2, 3])),
    ] {
        let sql = format!("select id from events e where {condition} order by id");
        // A guest in another language passes back the text that it has read.
        for type_name in ["utc", "string"] {
            assert_eq!(
                host.fetch_ids(type_name, &sql, json!([NOON])),
                expected,
                "{type_name}: {condition}"
            );
        }
    }
    let update = "update events set at = $1, id = id + 10 where at = $1 returning at || ''";
    let stored = "2026-01-31 12:00:00.000000Z";
    assert_eq!(
        host.fetch_typed("string", update, json!([stored])),
        json!([stored, stored, stored])
    );
}

#[test]
fn a_comparison_with_a_time_uses_the_index() {
    let (_directory, host) = start_sql_app();
    host.run_script(EVENTS);
    for condition in [
        "at = $1",
        "$1 < at",
        "at between $1 and $1",
        "at in ($1)",
        "case when id then 1 end and at > $1",
        "(at, id) > ($1, 2)",
    ] {
        let sql = format!("explain query plan select id from events where {condition} order by at");
        let plan = host.run_step(json!(["one", sql, "2026-01-31 12:00:00.000000Z"]));
        assert_contains(
            &plan.to_string(),
            "SEARCH events USING COVERING INDEX by_time",
        );
    }
}

#[test]
fn a_comparison_with_a_time_uses_every_column_and_bound_of_an_index() {
    let (_directory, host) = start_sql_app();
    host.run_script(
        "create table totals (at timestamptz, account integer, total, primary key (at, account));
         create table visits (account integer, at timestamptz, path, primary key (account, at))",
    );
    for (query, expected) in [
        (
            "totals where at = $1 and account = 1",
            "(at=? AND account=?)",
        ),
        (
            "visits where (account, at) = (1, $1)",
            "(account=? AND at=?)",
        ),
        (
            "totals where at between $1 and datetime('now')",
            "(at>? AND at<?)",
        ),
        (
            "totals where at between datetime('now', '-1 day') and $1",
            "(at>? AND at<?)",
        ),
    ] {
        let sql = format!("explain query plan select * from {query}");
        let plan = host.run_step(json!(["one", sql, STORED_NOON]));
        assert_contains(&plan.to_string(), expected);
    }
}

#[test]
fn equality_matches_every_format_of_a_fraction() {
    let (_directory, host) = start_sql_app();
    host.run_script(
        "create table events (id integer primary key, at timestamptz);
         insert into events (at) values ('2026-01-31 12:00:00.250'), ('2026-01-31 12:00:00'),
           ('2026-01-31 12:00:00.250000Z'), ('2026-01-31 12:00:00.250001Z')",
    );
    for condition in ["at = $1", "at in ($1)"] {
        let sql = format!("select id from events where {condition} order by id");
        for type_name in ["utc", "string"] {
            let ids = host.fetch_ids(type_name, &sql, json!(["2026-01-31T12:00:00.25Z"]));
            assert_eq!(ids, json!([1, 3]), "{type_name}: {condition}");
        }
    }
}

#[test]
fn a_comparison_with_a_time_changes_no_other_collation_and_no_column_name() {
    let (_directory, host) = start_sql_app();
    host.run_script(
        "create table payments (at timestamptz, amount text collate decimal);
         insert into payments values ('2026-01-31 12:00:00', '9'), ('2026-01-31 13:00:00', '100')",
    );
    for query in [
        "max(case when at >= $1 then amount collate decimal end) from payments",
        "amount from payments where amount > case when at >= $1 then '50' end",
        "amount from payments where amount > iif(1 and (at >= $1), '50', null)",
    ] {
        let rows = host.fetch_typed("string", &format!("select {query}"), json!([STORED_NOON]));
        assert_eq!(rows, json!(["100"]), "{query}");
    }
    let sql = "select count(*) filter (where at > $1), min(at) = $1 from payments";
    assert_eq!(
        host.run_step(json!(["all", sql, STORED_NOON])),
        json!([{ "count(*) filter (where at > $1)": 1, "min(at) = $1": 1 }])
    );
}

#[test]
fn keyset_paging_visits_each_row_of_the_databases_clock_once() {
    let (_directory, host) = start_sql_app();
    host.run_script(&format!(
        "create table stamps (id integer primary key, utc timestamptz default current_timestamp,
           naive timestamp default (datetime('now', 'subsec')), time time default current_time);
         {} insert into stamps (id) select i from n",
        format_series_cte(5)
    ));
    for column in ["utc", "naive", "time"] {
        for id in 1..=5 {
            let cursor = host.fetch_typed(
                column,
                &format!("select {column} from stamps where id = {id}"),
                json!([]),
            );
            for (operator, expected) in [
                (">", Vec::from_iter(id + 1..=5)),
                ("<", Vec::from_iter(1..id)),
            ] {
                let sql = format!(
                    "select id from stamps where ({column}, id) {operator} ($1, {id}) order by {column}, id"
                );
                assert_eq!(
                    host.fetch_ids(column, &sql, cursor.clone()),
                    json!(expected),
                    "{sql}"
                );
            }
        }
    }
}

#[test]
fn an_expression_is_read_as_a_time_or_as_its_text() {
    let (_directory, host) = start_sql_app();
    host.run_script(EVENTS);
    for (type_name, expected) in [
        ("utc", "2026-01-31T12:00:01Z"),
        ("naive", "2026-01-31T12:00:01"),
        ("string", "2026-01-31 12:00:01"),
    ] {
        assert_eq!(
            host.fetch_typed(type_name, "select max(at) from events", json!([])),
            json!([expected])
        );
    }
    assert_fails(
        &host.fetch_typed("date", "select max(at) from events", json!([])),
        "Conversion",
        "max(at)",
    );
    assert_eq!(
        host.fetch_one("select count(distinct at collate datetime) from events"),
        4
    );
}
