//! Tests the example `notes` with each of its config files, following its README.

use std::fs;

use tempfile::TempDir;

use crate::support::{servers::Postgres, *};

const COMPONENT_PATH: &str = "../../target/wasm32-wasip2/release/notes.wasm";

fn send_json(host: &Host, method: &str, target: &str, body: Value) -> Reply {
    let request = host
        .request(method, target)
        .header("x-api-key", "the-api-key-of-ada");
    let request = request.header("content-type", "application/json");
    request.body(body.to_string()).send()
}

/// Copies the example's `config` to `directory`, and returns a launch of `args` that uses it.
fn build_notes_command(directory: &TempDir, config: &str, url: &str, args: &str) -> Launch {
    let text = fs::read_to_string(workspace().join("examples/notes").join(config)).unwrap();
    let path = directory.path().join(config);
    fs::write(
        &path,
        text.replace(COMPONENT_PATH, guest("notes").to_str().unwrap()),
    )
    .unwrap();
    let launch = sillo_host(args).arg("--config").arg(&path);
    let launch = launch.host_env("API_KEYS", "ada:the-api-key-of-ada");
    launch.host_env("DATABASE_URL", url)
}

/// Runs the migrations, starts the app, and makes the assertions that hold on either database.
fn migrate_and_serve(directory: &TempDir, config: &str, url: &str) -> Host {
    let build_command = |args| build_notes_command(directory, config, url, args);
    let run = build_command("run --listen 127.0.0.1:0").admin();
    run.clone()
        .assert_exit_code(3)
        .assert_contains_all(&["`sillo-host migrate`"]);
    let migrate = build_command("migrate");
    migrate
        .clone()
        .assert_exit_code(0)
        .assert_order(&["applied 0001_notes.", "applied 0002_done.sql"]);
    migrate.assert_exit_code(0).assert_not_contains("applied");

    let host = run.start_until_ready();
    let feed = host
        .request("GET", "/feed")
        .header("x-api-key", "the-api-key-of-ada");
    let mut feed = feed.start().wait_for_head();
    let new_note = json!({ "title": "Milk" });
    send_json(&host, "POST", "/notes", new_note.clone()).assert_status(201);
    send_json(&host, "POST", "/notes", new_note).assert_problem(409);
    let done = json!({ "title": "Milk", "done": true });
    let note = send_json(&host, "PUT", "/notes/1", done).json();
    assert_eq!(
        send_json(&host, "GET", "/notes", Value::Null).json(),
        json!([note])
    );
    let summary = send_json(&host, "GET", "/summary", Value::Null).json();
    assert_eq!(summary, json!({ "notes": 1, "done": 1 }));
    let mut events = String::new();
    wait_until("the feed has the update", || {
        events += &String::from_utf8_lossy(&feed.chunk());
        events.contains("updated")
    });
    host
}

/// Returns the SQL with which version 0.1.0 of the example created its database, and one note.
fn format_released_database(id_type: &str) -> String {
    format!(
        "create table if not exists migrations (step integer primary key);
         insert into migrations values (1), (2);
         create table notes (id {id_type}, owner text not null, title text not null,
             text text not null, created_at timestamptz not null default current_timestamp,
             unique (owner, title));
         create index notes_by_owner on notes (owner, id);
         alter table notes add column done boolean not null default false;
         insert into notes (owner, title, text) values ('ada', 'Milk', '2 litres');"
    )
}

fn assert_baseline_keeps_notes(directory: &TempDir, config: &str, url: &str) {
    let build_command = |args| build_notes_command(directory, config, url, args);
    build_command("migrate")
        .assert_exit_code(1)
        .assert_logged_once("--baseline");
    build_command("migrate --baseline 2").assert_exit_code(0);
    let host = build_command("run --listen 127.0.0.1:0").start();
    let note = send_json(&host, "GET", "/notes/1", Value::Null).json();
    assert_eq!(note["text"], "2 litres");
    send_json(&host, "POST", "/notes", json!({ "title": "Eggs" })).assert_status(201);
}

#[test]
fn notes_adopts_a_released_sqlite_database() {
    let directory = tempfile::tempdir().unwrap();
    let connection = rusqlite::Connection::open(directory.path().join("notes.db")).unwrap();
    let sql = format_released_database("integer primary key autoincrement");
    connection.execute_batch(&sql).unwrap();
    drop(connection);
    assert_baseline_keeps_notes(&directory, "sqlite.toml", "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn notes_adopts_a_released_postgres_database() {
    let (directory, postgres) = (tempfile::tempdir().unwrap(), Postgres::start());
    postgres.run_psql(&format_released_database(
        "bigint primary key generated always as identity",
    ));
    assert_baseline_keeps_notes(&directory, "postgres.toml", &postgres.url());
}

#[test]
fn notes_runs_on_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    let log = migrate_and_serve(&directory, "sqlite.toml", "").stop();
    log.assert_order(&["cache warmed", "database closed"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn notes_runs_on_postgres_and_is_ready_only_while_the_server_is_up() {
    let (directory, mut postgres) = (tempfile::tempdir().unwrap(), Postgres::start());
    let host = migrate_and_serve(&directory, "postgres.toml", &postgres.url());
    postgres.kill();
    wait_until("/ready returns 503", || host.get("/ready").status == 503);
    postgres.restart();
    wait_until("/ready returns 204", || host.get("/ready").status == 204);
    send_json(&host, "DELETE", "/notes/1", Value::Null).assert_status(204);
    host.stop()
        .assert_order(&["serving cold", "database closed"]);
}
