//! Tests that a statement either takes effect or fails, and leaves no state for the next request.

use super::start_sql_app;
use crate::sql::fixture::*;

const PARENT_CHILD_SCHEMA: &str = "create table parents (id integer primary key, name text);
    create table children (parent integer references parents on delete cascade);
    insert into parents values (1, 'a'); insert into children values (1), (1)";
const REBUILD: &str = "create table new_parents (id integer primary key, name text not null);
    insert into new_parents select * from parents;
    drop table parents;
    alter table new_parents rename to parents";

fn count_children(host: &Host) -> Value {
    host.fetch_one("select count(*) from children")
}

#[test]
fn a_table_rebuild_keeps_child_rows_or_fails() {
    let (_directory, host) = start_sql_app();
    host.run_script(PARENT_CHILD_SCHEMA);
    let disable = "pragma foreign_keys = off";
    for step in [json!(["execute", disable]), json!(["script", disable])] {
        let results = host.run_steps(json!([step, ["begin"], ["script", REBUILD], ["commit"]]));
        assert_fails(&results[0], "Rejected", "Database::execute_script");
        assert_fails(
            &results[2],
            "Rejected",
            "would delete or change rows of `children`",
        );
        let results = host.run_steps(json!([["begin"], step, ["script", REBUILD], ["commit"]]));
        assert_fails(&results[1], "Rejected", "no effect inside a transaction");
    }
    for script in [
        format!("begin; {disable}; {REBUILD}; commit"),
        format!("begin; pragma defer_foreign_keys = on; {REBUILD}; commit"),
    ] {
        assert_fails(
            &host.run_step(json!(["script", script])),
            "Rejected",
            "execute_script",
        );
    }
    assert_fails(
        &host.fetch_one("drop table parents"),
        "Rejected",
        "drop `children` first",
    );
    assert_eq!(count_children(&host), 2);

    let to_script = |body| format!("{disable}; begin; {body}; pragma foreign_key_check; commit");
    let orphaning = to_script(format!("{REBUILD}; delete from parents"));
    assert_fails(
        &host.run_step(json!(["script", orphaning])),
        "ForeignKeyViolation",
        "`children`",
    );
    host.run_script(&to_script(REBUILD.into()));
    assert_eq!(count_children(&host), 2);
    assert_fails(
        &host.fetch_one("insert into parents values (2, null)"),
        "NotNullViolation",
        "name",
    );

    // Foreign keys are on again, and a table whose children are empty can be dropped.
    host.run_script("delete from parents");
    assert_eq!(count_children(&host), 0);
    host.run_script("drop table parents; drop table children");
    let temporary = PARENT_CHILD_SCHEMA.replace("create table", "create temp table");
    host.run_script(&format!(
        "{temporary}; delete from children; drop table parents"
    ));
}

#[test]
fn a_table_rebuild_may_defer_foreign_keys_before_it_disables_them() {
    let (_directory, host) = start_sql_app();
    host.run_script(PARENT_CHILD_SCHEMA);
    host.run_script(&format!(
        "PRAGMA defer_foreign_keys=ON; PRAGMA foreign_keys=OFF; {REBUILD};
         PRAGMA foreign_keys=ON; PRAGMA defer_foreign_keys=OFF;"
    ));
    assert_eq!(count_children(&host), 2);
    assert_fails(
        &host.fetch_one("insert into parents values (2, null)"),
        "NotNullViolation",
        "name",
    );
}

#[test]
fn a_cached_drop_is_checked_again() {
    let (_directory, host) = start_sql_app();
    let drop_parents = json!(["execute", "drop table if exists parents"]);
    assert_eq!(host.run_step(drop_parents.clone()), 0);
    host.run_script(PARENT_CHILD_SCHEMA);
    for _ in 0..2 {
        assert_fails(
            &host.run_step(drop_parents.clone()),
            "Rejected",
            "rows of `children`",
        );
    }
    assert_eq!(count_children(&host), 2);
}

#[test]
fn a_statement_that_would_have_no_effect_is_rejected() {
    let (_directory, host) = start_sql_app();
    host.run_script(PARENT_CHILD_SCHEMA);
    for (sql, message) in [
        ("pragma defer_foreign_keys = on", "call `begin`"),
        ("/* */ PRAGMA main.Foreign_Keys(0)", "execute_script"),
        ("pragma foreign_keys = of", "takes `on` or `off`"),
        ("pragma user_version = 20260131120000", "32-bit integer"),
        ("pragma application_id = 'shop'", "32-bit integer"),
        ("pragma temp.user_version = 1", "not authorized"),
        ("pragma wal_checkpoint(truncat)", "one of"),
        ("create temp table scratch (a)", "one transaction"),
        ("create table temp.scratch (a)", "one transaction"),
        ("create temp view scratch as select 1", "one transaction"),
        (
            "create virtual table temp.scratch using fts5(a)",
            "one transaction",
        ),
        (
            "create trigger temp.scratch after insert on parents begin select 1; end",
            "one transaction",
        ),
    ] {
        for verb in ["execute", "script"] {
            assert_fails(&host.run_step(json!([verb, sql])), "Rejected", message);
        }
    }
    assert_fails(
        &host.fetch_one("pragma data_version"),
        "Rejected",
        "connections",
    );
    let too_early = "pragma defer_foreign_keys = on; select 1; begin; commit";
    assert_fails(
        &host.run_step(json!(["script", too_early])),
        "Rejected",
        "call `begin`",
    );

    // These forms take effect.
    assert_eq!(
        host.run_step(json!(["execute", "pragma foreign_keys = on"])),
        0
    );
    host.run_script(
        "create temp table ids as select 7 as id; insert into parents select id, 'b' from ids",
    );
    assert_fails(
        &host.fetch_one("insert into ids values (1)"),
        "Rejected",
        "no such table",
    );
    let (defer, orphan) = (
        "pragma defer_foreign_keys = on",
        "insert into children values (8)",
    );
    let insert_parent = "insert into parents values (8, 'c')";
    host.run_script(&format!(
        "{defer}; begin; {orphan}; {insert_parent}; commit; delete from parents where id = 8"
    ));
    let results = host.run_steps(json!([
        ["begin"],
        ["execute", defer],
        ["execute", orphan],
        ["execute", "pragma defer_foreign_keys = off"],
    ]));
    assert_fails(&results[3], "Rejected", "violations");
    let results = host.run_steps(json!([
        ["begin"],
        ["execute", defer],
        ["execute", orphan],
        ["execute", insert_parent],
        ["commit"]
    ]));
    assert_eq!(results, json!([null, 0, 1, 1, null]));
    assert_fails(
        &host.fetch_one("insert into children values (9)"),
        "ForeignKeyViolation",
        "constraint",
    );
}

#[test]
fn write_counters_do_not_reach_the_next_call() {
    let (_directory, host) = start_sql_app();
    host.run_script(PARENT_CHILD_SCHEMA);
    let insert = json!(["execute", "insert into parents (name) values ('b'), ('c')"]);
    let counters = json!(["one", "select changes() as last, total_changes() as total"]);
    let insert_child = json!([
        "one",
        "insert into children values (last_insert_rowid()) returning parent"
    ]);
    let results = host.run_steps(json!([
        ["begin"],
        counters,
        insert,
        insert_child,
        counters,
        ["commit"]
    ]));
    let (before, after) = (
        json!({ "last": 0, "total": 0 }),
        json!({ "last": 1, "total": 3 }),
    );
    assert_eq!(results, json!([null, before, 2, 3, after, null]));

    assert_fails(
        &host.run_step(insert_child.clone()),
        "Rejected",
        "returning id",
    );
    assert_fails(
        &host.fetch_one("select last_insert_rowid()"),
        "Rejected",
        "returning id",
    );
    assert_fails(
        &host.run_steps(json!([["begin"], insert_child]))[1],
        "Rejected",
        "returning id",
    );
    assert_fails(&host.run_step(counters), "Rejected", "`execute` returns");

    host.run_script(
        "create view names as select name from parents;
         create trigger add_name instead of insert on names begin
           insert into parents (name) values (new.name);
           insert into children select last_insert_rowid() where changes() = 1;
         end",
    );
    assert_eq!(
        host.run_step(json!(["execute", "insert into names values ('d')"])),
        0
    );
    assert_eq!(host.fetch_one("select max(parent) from children"), 4);
}

#[test]
fn a_statement_gives_the_same_result_in_either_pool() {
    let (_directory, host) = start_sql_app();
    host.run_script(PARENT_CHILD_SCHEMA);
    // The first statement is a read routed to the writer. `pragma_optimize` is a write routed to a
    // reader.
    assert_eq!(
        host.fetch_one("with a(b) as (select 'delete') select b from a"),
        "delete"
    );
    host.run_script("create index by_name on parents (name)");
    assert_eq!(
        host.fetch_column("select * from pragma_optimize(0x10002)"),
        json!([])
    );
    assert_eq!(
        host.fetch_one("select count(*) from sqlite_stat1 where idx = 'by_name'"),
        1
    );
}
