//! Tests the collation `decimal` and the decimal functions.

use super::start_sql_app;
use crate::sql::fixture::*;

#[test]
fn decimals_compare_and_add_exactly() {
    let (_directory, host) = start_sql_app();
    host.run_script(
        "create table accounts (balance text collate decimal unique);
         insert into accounts values ('9.00'), ('100.00'), ('-0.10'), (null), ('50.1')",
    );
    assert_eq!(
        host.fetch_one("select max(balance) from accounts"),
        "100.00"
    );
    let sql = "select balance from accounts where balance >= $1 order by balance";
    assert_eq!(
        host.fetch_typed("decimal", sql, json!(["50.10"])),
        json!(["50.1", "100.00"])
    );
    assert_eq!(
        host.fetch_one("select decimal_sum(balance) from accounts"),
        "159.00"
    );
    let window =
        "select decimal_sum(balance) over (order by balance rows 1 preceding) from accounts";
    assert_eq!(
        host.fetch_column(window),
        json!(["0", "-0.10", "8.90", "59.10", "150.10"])
    );
    assert_fails(
        &host.fetch_one("insert into accounts values ('9')"),
        "UniqueViolation",
        "balance",
    );

    // Each expected value comes from the sqlite3 shell.
    for (expression, expected) in [
        ("decimal_add(0.1, 0.2)", json!("0.3")),
        (
            "decimal_add('99999999999999999999.99', '0.01')",
            json!("100000000000000000000.00"),
        ),
        ("decimal_add('0.000', 5)", json!("5.000")),
        ("decimal_sub('1.10', '1.10')", json!("0.00")),
        ("decimal_sub(1, '1e-3')", json!("0.999")),
        ("decimal_mul('1.50', '2.00')", json!("3.00")),
        ("decimal_mul('-1.5', '2.25')", json!("-3.375")),
        ("decimal_mul(100, 100)", json!("10000")),
        ("decimal_cmp('9', '100')", json!(-1)),
        ("decimal(' 01.50')", json!("1.50")),
        ("decimal('1e3')", json!("1000")),
        ("decimal_cmp(1, null)", Value::Null),
        ("decimal_sum(1) where 0", Value::Null),
    ] {
        assert_eq!(
            host.fetch_one(&format!("select {expression}")),
            expected,
            "{expression}"
        );
    }
}

#[test]
fn invalid_and_huge_decimals_are_rejected() {
    let (_directory, host) = start_sql_app();
    for expression in [
        "decimal_add('12 EUR', 1)",
        "decimal_add('', 1)",
        "decimal_add('1_0', 1)",
        "decimal_add('1.-5', 1)",
        "decimal_add('1e999999999999', 1)",
        "decimal_cmp(1, '1e-9223372036854775807')",
        "decimal_sum(replace(hex(zeroblob(100000)), '0', '9'))",
        "decimal_mul('1e999', '1e999')",
        "decimal(9e999)",
    ] {
        assert_fails(
            &host.fetch_one(&format!("select {expression}")),
            "Rejected",
            "at most 1000 digits",
        );
    }
    let sql = "select column1 from (values ('x'), ('1e999999999999'), ('10'), ('9'))
               order by column1 collate decimal";
    assert_eq!(
        host.fetch_column(sql),
        json!(["9", "10", "1e999999999999", "x"])
    );
}

#[test]
fn a_numeric_column_rejects_a_decimal_that_it_would_round() {
    let (_directory, host) = start_sql_app();
    host.run_script("create table t (exact text, price numeric(30, 2))");
    let long = json!(["12345678901234567890.12"]);
    for sql in [
        "insert into t values (null, $1)",
        "insert into t (price) values ($1)",
        "update t set exact = null, price = $1",
    ] {
        assert_fails(
            &host.fetch_typed("decimal", sql, long.clone()),
            "Rejected",
            "text collate decimal",
        );
    }
    let sql = "insert into t values ($1, 0) returning exact";
    assert_eq!(host.fetch_typed("decimal", sql, long.clone()), long);
    let sql = "update t set price = $1 returning price";
    assert_eq!(
        host.fetch_typed("decimal", sql, json!(["19.990000000000000000"])),
        json!(["19.99"])
    );
}

#[test]
fn a_numeric_column_of_a_related_table_does_not_reject_a_decimal() {
    let (_directory, host) = start_sql_app();
    host.run_script(
        "create table orders (id integer primary key, total numeric);
         create table payments (order_id references orders, total text collate decimal);
         insert into orders values (1, 0)",
    );
    let decimals = json!(["12345678901234567890.12"]);
    for sql in [
        "insert into payments (order_id, total) values (1, $1) returning total",
        "update payments set order_id = 1, total = $1 returning total",
    ] {
        assert_eq!(
            host.fetch_typed("decimal", sql, decimals.clone()),
            decimals,
            "{sql}"
        );
    }
}
