//! Tests what is particular to SQLite: the table rebuild and the sandbox.

use super::{CREATE_LOG, fixture::*};
use crate::support::*;

const SCHEMA: &str = "
    create table users (id integer primary key, name text);
    create table posts (user_id integer references users (id) on delete cascade);
    create view names as select name from users;
    create trigger count_post after insert on posts begin
        update users set name = name || ';' where id = new.user_id;
    end;
    insert into users values (1, 'ada'), (2, 'grace');
    insert into posts values (1), (2);";

const REBUILD: &str = "
    create table new_users (id integer primary key, name text not null);
    insert into new_users select id, name from users;
    drop table users;
    alter table new_users rename to users;";

#[test]
fn a_rebuild_keeps_the_rows_views_and_triggers_that_refer_to_the_table() {
    let from_manual = format!(
        "PRAGMA foreign_keys=OFF;\nBEGIN TRANSACTION;\n\
         SELECT type, sql FROM sqlite_schema WHERE tbl_name='users';{REBUILD}\n\
         PRAGMA foreign_key_check;\nCOMMIT;\nPRAGMA foreign_keys=ON;"
    );
    let from_prisma = format!(
        "PRAGMA defer_foreign_keys=ON;\nPRAGMA foreign_keys=OFF;{REBUILD}\n\
         PRAGMA foreign_keys=ON;\nPRAGMA defer_foreign_keys=OFF;"
    );
    let database = TestDatabase::new_sqlite();
    let scripts = [SCHEMA, REBUILD, &from_manual, &from_prisma];
    database.run_migrate(&scripts, 0);
    assert_eq!(database.query("select user_id from posts"), "1,2");
    assert_eq!(database.query("select name from names"), "ada;,grace;");

    // A migration that drops no table has foreign keys on.
    let delete = "delete from users where id = 1; insert into posts values (2)";
    database.run_migrate(&[&scripts[..], &[delete]].concat(), 0);
    assert_eq!(database.query("select user_id from posts"), "2,2");
    assert_eq!(database.query("select name from names"), "grace;;");
}

#[test]
fn a_delete_cascades_in_a_migration_that_drops_only_unreferenced_tables() {
    let database = TestDatabase::new_sqlite();
    let replace_user = "
        create table staged as select 1 as id, 'eve' as name;
        create virtual table search using fts5 (name);
        insert into search select name from users;
        delete from users where id = 1;
        insert into users select * from staged;
        drop table staged;
        drop table if exists main.\"Search\";";
    let rebuild_child = "
        create table new_posts (user_id integer not null references users on delete cascade);
        insert into new_posts select * from posts;
        drop table posts;
        alter table new_posts rename to posts;";
    database.run_migrate(&[SCHEMA, replace_user, rebuild_child], 0);
    assert_eq!(database.query("select user_id from posts"), "2");

    // The parent's foreign key is created by the same migration.
    let database = TestDatabase::new_sqlite();
    database.run_migrate(&[&format!("{SCHEMA}{REBUILD}")], 0);
    assert_eq!(database.query("select user_id from posts"), "1,2");
}

#[test]
fn the_output_of_the_schema_command_is_accepted() {
    let schema = "CREATE TABLE users(id integer primary key autoincrement);\n\
        CREATE TABLE sqlite_sequence(name,seq);\nCREATE TABLE sqlite_stat1(tbl,idx,stat);";
    let database = TestDatabase::new_sqlite();
    database.run_migrate(&[schema, "insert into users default values"], 0);
    assert_eq!(database.query("select seq from sqlite_sequence"), "1");
}

#[test]
fn a_rebuild_that_breaks_a_foreign_key_is_rolled_back() {
    let database = TestDatabase::new_sqlite();
    let loses_row = REBUILD.replace("from users", "from users where id = 1");
    let renames_first = "delete from posts; alter table users rename to old_users;
        create table users (id integer primary key, name text); drop table old_users;";
    for (script, expected) in [
        (
            &*loses_row,
            "a row of `posts` would violate its foreign key to `users`",
        ),
        (renames_first, "`posts` has a foreign key to `old_users`"),
    ] {
        database
            .run_migrate(&[SCHEMA, script], 1)
            .assert_logged_once(expected);
        assert_eq!(
            database.query("select id from users join posts on user_id = id"),
            "1,2"
        );
    }
}

#[test]
fn a_migration_has_the_sandbox_and_the_limits_of_a_request() {
    let database = TestDatabase::new_sqlite();
    let other_path = database.get_path().with_file_name("other.db");
    for (script, expected) in [
        (
            &*format!("attach '{}' as other", other_path.display()),
            "cannot use other files",
        ),
        ("pragma writable_schema = on", "cannot use other files"),
        ("pragma max_page_count = 1000000", "cannot use other files"),
        (
            "create table sillo_entries (key)",
            "reserved for named stores",
        ),
        (
            "insert into log values (zeroblob(2000000))",
            "--database-file-limit",
        ),
    ] {
        let launch =
            database.build_command("migrate --database-file-limit 1MiB", &[CREATE_LOG, script]);
        let log = launch.assert_exit_code(1);
        assert_contains(&log.assert_logged_once("failed at line 1"), expected);
    }
    assert!(!other_path.exists());
}

#[test]
fn the_status_creates_no_file_and_a_missing_directory_is_named() {
    let database = TestDatabase::new_sqlite();
    database
        .build_command("migrate --status", &[CREATE_LOG])
        .assert_exit_code(3);
    assert!(!database.get_path().exists());

    let url = database.get_url().replace("main.db", "absent/main.db");
    let log = build_command("migrate", &url, &build_manifest(&[CREATE_LOG])).assert_exit_code(1);
    log.assert_contains_all(&["absent/main.db, whose directory must exist"]);
}
