//! Tests that rows written by release 0.1.0 keep their meaning.
//!
//! That release wrote `written-by-0.1.0.db`. `archive` has the rows of `written-by-0.1.0.json`,
//! which its SQL test guest stored through the route `/types`. `stamped` has three rows of
//! `current_timestamp`.

use std::fs;

use crate::sql::fixture::*;

#[test]
fn rows_of_the_first_release_are_read_sorted_and_matched() {
    let directory = tempfile::tempdir().unwrap();
    let database = include_bytes!("written-by-0.1.0.db");
    fs::write(directory.path().join("main.db"), database).unwrap();
    let rows: Vec<Value> = serde_json::from_str(include_str!("written-by-0.1.0.json")).unwrap();
    let host = run_sql_app(&format_sqlite_url(&directory)).start();
    assert_eq!(host.fetch_one("pragma integrity_check"), "ok");

    // The values of each column that has an order ascend from the first row to the last.
    for (column, type_name, sort_key) in [
        ("small", "i16", "small"),
        ("big", "i64", "big"),
        ("ratio", "f64", "ratio"),
        ("price", "decimal", "price collate decimal"),
        ("words", "string", "words"),
        ("octets", "bytes", "octets"),
        ("flag", "bool", "flag, rowid"),
        ("day", "date", "day"),
        ("clock", "time", "clock"),
        ("local", "naive", "local"),
        ("moment", "utc", "moment"),
        ("id", "uuid", "id"),
        ("document", "json", "rowid"),
        ("point", "json", "rowid"),
        ("tags", "strings", "rowid"),
        ("maybe", "option", "maybe"),
    ] {
        let values = Vec::from_iter(rows.iter().map(|row| &row[column]));
        let sql = format!("select {column} from archive order by {sort_key}");
        assert_eq!(
            host.fetch_typed(type_name, &sql, json!([])),
            json!(values),
            "{column}"
        );
        for value in &values {
            let expected = (1..=rows.len()).filter(|id| values[id - 1] == *value);
            let sql = format!("select rowid from archive where {column} is $1 order by rowid");
            let ids = host.fetch_ids(type_name, &sql, json!([value]));
            assert_eq!(ids, Value::from_iter(expected), "{column} is {value}");
        }
    }

    let times = host.fetch_typed("utc", "select at from stamped order by at", json!([]));
    for id in 1..=3 {
        let sql = "select id from stamped where at = $1";
        assert_eq!(
            host.fetch_ids("utc", sql, json!([times[id - 1]])),
            json!([id])
        );
    }
}
