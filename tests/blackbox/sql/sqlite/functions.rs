//! Tests the text functions that the host replaces.

use rusqlite::Connection;

use super::start_sql_app;
use crate::sql::fixture::*;

#[test]
fn replaced_functions_give_the_results_of_sqlites_own() {
    let (_directory, host) = start_sql_app();
    let arguments =
        "with a(v) as (values (null), (''), ('a'), ('aa'), ('aaébaéa'), ('éa'), ('🦀é'),
        (' 1f-2E '), (' -'), ('1f2'), (121), (1), (2.5), (x''), (x'61'), (x'c3a961'),
        ('a' || char(0) || 'b'), (char(0) || 'b'))";
    let reference = Connection::open_in_memory().unwrap();
    for call in [
        "instr(x.v, y.v)",
        "replace(x.v, y.v, 'zé')",
        "replace('aba', x.v, y.v)",
        "trim(x.v, y.v)",
        "ltrim(x.v, y.v)",
        "rtrim(x.v, y.v)",
        "unhex(x.v, y.v)",
    ] {
        let sql = format!(
            "{arguments} select quote(x.v) || quote(y.v) || typeof({call}) || hex({call})
             from a x cross join a y"
        );
        let mut statement = reference.prepare(&sql).unwrap();
        let expected = statement
            .query_map([], |row| row.get::<_, String>(0))
            .unwrap();
        let actual = host.fetch_column(&sql);
        for (index, expected) in expected.enumerate() {
            assert_eq!(actual[index], expected.unwrap(), "{call}");
        }
    }
}

#[test]
fn text_functions_on_huge_values_finish_or_are_interrupted() {
    let directory = tempfile::tempdir().unwrap();
    let flags = "--database-connections 1 --statement-timeout 5s";
    let host = run_sql_app(&format_sqlite_url(&directory))
        .flags(flags)
        .start();
    let select = |expression: &str| {
        host.fetch_one(&format!("with v(x) as materialized (select printf('%.*c', 1000000, '-')) select {expression} from v"))
    };
    assert_eq!(select("instr(x, substr(x, 500000) || 'x')"), 0);
    assert_eq!(
        select("length(replace(x, substr(x, 500000) || 'x', ''))"),
        1_000_000
    );
    assert_fails(&select("replace(x, '-', x)"), "TooLarge", "--result-limit");
    assert_eq!(
        select("trim(x, hex(x) || hex(x) || '-')")["error"],
        "TimedOut"
    );
    // The pool has one reader, so this shows that the call has ended.
    assert_eq!(host.fetch_one("select 1"), 1);
}

/// Asserts that `sql`, which has one text column, gives the same rows as in unmodified SQLite.
#[track_caller]
fn assert_same_rows_as_sqlite(host: &Host, sql: &str) {
    let reference = Connection::open_in_memory().unwrap();
    let mut statement = reference.prepare(sql).unwrap();
    let rows = statement.query_map([], |row| row.get::<_, String>(0));
    let actual = host.fetch_column(sql);
    assert!(actual.is_array(), "{actual}");
    for (index, expected) in rows.unwrap().enumerate() {
        assert_eq!(actual[index], expected.unwrap());
    }
}

#[test]
fn long_patterns_match_as_in_sqlite() {
    let (_directory, host) = start_sql_app();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut format_values = |alphabet: &str, max_length: usize, count: usize| {
        let alphabet = Vec::from_iter(alphabet.chars());
        let values = (0..count).map(|_| {
            let length = rng.usize(..=max_length);
            let text = (0..length).map(|_| alphabet[rng.usize(..alphabet.len())]);
            format!("('{}')", String::from_iter(text))
        });
        format!("values (null), (1), {}", Vec::from_iter(values).join(", "))
    };
    for (call, alphabet) in [
        ("like(p, t)", "aAbéÉ%%_"),
        ("like(p, t, 'b')", "aAb%%_"),
        ("like(p, t, '%')", "aA%_"),
        ("like(p, t, '_')", "aA%_"),
        ("glob(p, t)", "aAbé**?"),
        ("glob(p, t)", "ac[[]]^-*"),
        ("glob('*[' || p || ']', t)", "abc]^-"),
    ] {
        let (patterns, texts) = (
            format_values(alphabet, 6, 150),
            format_values(alphabet, 4, 40),
        );
        // The long pattern makes the whole statement use the replacements.
        let sql = format!(
            "with x(p) as ({patterns}), y(t) as ({texts})
             select quote(p) || quote(t) || quote({call}) || (t like hex(zeroblob(100)))
             from x cross join y where t is not null"
        );
        assert_same_rows_as_sqlite(&host, &sql);
    }
    let too_long = host.fetch_one("select 'a' like hex(zeroblob(501))");
    assert_fails(&too_long, "Rejected", "too complex");
}

#[test]
fn a_write_with_a_long_pattern_is_applied_once_and_short_patterns_still_use_an_index() {
    let (_directory, host) = start_sql_app();
    host.run_script(
        "create table t (name text primary key, n); insert into t values ('a', 0), ('b', 0)",
    );
    // The second row is the first to evaluate the pattern.
    let update =
        "update t set n = n + 1 + case name when 'b' then name like hex(zeroblob(100)) else 0 end";
    host.run_script(update);
    host.run_step(json!(["execute", update]));
    host.run_steps(json!([["begin"], ["execute", update], ["commit"]]));
    assert_eq!(host.fetch_column("select n from t"), json!([3, 3]));
    let explain = "explain query plan select n from t where name glob 'a*'";
    let plan = host.run_step(json!(["all", explain]));
    assert_contains(&plan.to_string(), "USING INDEX");
}

#[test]
fn json_patch_gives_the_results_of_sqlites_own() {
    let (_directory, host) = start_sql_app();
    let documents = r#"with d(v) as (values (null), (1), (2.50), ('null'), ('"a"'), ('[1, {"a": null}]'),
        ('{}'), ('{"a": 1.0e2, "b": null}'), ('{"a": null, "c": {"d": null, "e": []}}'),
        ('{"a": {"b": 1}, "a": 2}'), ('{"a": null, "a": null}'), ('{"a": {"b": null}, "a": {"c": 1}}'),
        ('{"\u0061": {"é\n": 3}, "": 0}'), ('{a: {"\xe9\x0a": 0x10}, c: ''x'',}'), (jsonb('{"c": {"e": 5}}')),
        (json_object('c', json_object('d', hex(zeroblob(200))), 'a"', hex(zeroblob(40000)))))"#;
    for call in [
        "json_patch(x.v, y.v)",
        "json_array(json_patch(x.v, y.v))",
        "json(jsonb_patch(x.v, y.v)) || typeof(jsonb_patch(x.v, y.v))",
    ] {
        let sql = format!("{documents} select quote({call}) from d x cross join d y");
        assert_same_rows_as_sqlite(&host, &sql);
    }
    for arguments in ["'{', '{}'", "'{}', 'x'", "'{}', x'5c1761000000'"] {
        let result = host.fetch_one(&format!("select json_patch({arguments})"));
        assert_fails(&result, "Rejected", "malformed JSON");
    }
    host.run_script(
        r#"create table t (a, b as (json_patch(a, '{"y": 2}')) stored); insert into t values ('{}');
           update t set a = json_patch(a, '{"x": 1}')"#,
    );
    assert_eq!(host.fetch_one("select b from t"), r#"{"x":1,"y":2}"#);
}

#[test]
fn slow_calls_on_huge_values_end_at_the_statement_timeout() {
    let directory = tempfile::tempdir().unwrap();
    let flags = "--database-connections 1 --statement-timeout 1s";
    let host = run_sql_app(&format_sqlite_url(&directory))
        .flags(flags)
        .start();
    let series = Vec::from_iter((0..1000).map(|index| format!("length(upper(x || {index}))")));
    for expression in [
        "x like '%' || hex(zeroblob(498)) || 'x'".into(),
        "x glob '*' || replace(hex(zeroblob(150)), '0', '[0]') || 'x'".into(),
        format!("max({})", series.join(", ")),
    ] {
        let sql = format!(
            "with v(x) as materialized (select hex(zeroblob(4000000))) select {expression} from v"
        );
        assert_eq!(host.fetch_one(&sql)["error"], "TimedOut", "{sql:.200}");
        // The pool has one reader, so this shows that the call has ended.
        assert_eq!(host.fetch_one("select 1"), 1);
    }
    // In SQLite's own function, this takes minutes.
    let patch = format!(
        "{}, v(x) as materialized (select json_group_object(i, i) from n)
         select json_patch(x, x) = x from v",
        format_series_cte(200_000)
    );
    let result = host.fetch_one(&patch);
    assert!(result == 1 || result["error"] == "TimedOut", "{result}");
    assert_eq!(host.fetch_one("select 1"), 1);
}
