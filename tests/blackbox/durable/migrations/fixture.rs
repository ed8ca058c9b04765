//! A database of either dialect, and commands for an app whose manifest has given migrations.

use std::path::PathBuf;

use rusqlite::{Connection, types::Value as SqliteValue};
use tempfile::TempDir;

use crate::support::{servers::Postgres, *};

pub enum TestDatabase {
    Sqlite(TempDir),
    Postgres(Postgres),
}

impl TestDatabase {
    pub fn new_sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub fn get_path(&self) -> PathBuf {
        match self {
            Self::Sqlite(directory) => directory.path().join("main.db"),
            Self::Postgres(_) => panic!("a PostgreSQL database has no path"),
        }
    }

    pub fn get_url(&self) -> String {
        match self {
            Self::Sqlite(_) => format!("sqlite:{}", self.get_path().display()),
            Self::Postgres(postgres) => postgres.url(),
        }
    }

    /// Runs one statement without the host, and returns its first column, with commas between rows.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        if let Self::Postgres(postgres) = self {
            return postgres.run_psql(sql).replace('\n', ",");
        }
        let connection = Connection::open(self.get_path()).unwrap();
        let mut statement = connection.prepare(sql).unwrap();
        let values = statement.query_map([], |row| row.get(0)).unwrap();
        let values = values.map(|value| match value.unwrap() {
            SqliteValue::Integer(number) => number.to_string(),
            SqliteValue::Text(text) => text,
            other => format!("{other:?}"),
        });
        Vec::from_iter(values).join(",")
    }

    pub fn list_applied_versions(&self) -> String {
        self.query("select version from sillo_migrations order by version")
    }

    /// Returns a statement that never ends.
    pub fn get_endless_statement(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => {
                "with recursive n(i) as (select 1 union all select 1 from n) select count(*) from n"
            }
            Self::Postgres(_) => "select pg_sleep(3600)",
        }
    }

    /// Waits until a migration holds the lock.
    pub fn wait_until_locked(&self) {
        wait_until("a migration holds the lock", || match self {
            Self::Sqlite(_) => {
                let connection = Connection::open(self.get_path()).unwrap();
                connection.busy_timeout(Default::default()).unwrap();
                let is_readable = || {
                    connection
                        .execute_batch("select 1 from sqlite_schema")
                        .is_ok()
                };
                connection.execute_batch("begin immediate").is_err() && is_readable()
            }
            Self::Postgres(_) => {
                self.query("select count(*) from pg_stat_activity where wait_event = 'PgSleep'")
                    == "1"
            }
        });
    }

    /// Returns a launch of `command` for an app whose migrations are `scripts`, numbered from 1.
    pub fn build_command(&self, command: &str, scripts: &[&str]) -> Launch {
        build_command(command, &self.get_url(), &build_manifest(scripts))
    }

    /// Runs `sillo-host migrate`, and asserts its exit code.
    #[track_caller]
    pub fn run_migrate(&self, scripts: &[&str], exit_code: i32) -> Log {
        (self.build_command("migrate", scripts)).assert_exit_code(exit_code)
    }
}

/// Returns a manifest whose migrations are `scripts`, in the files `1_step.sql` and so on.
pub fn build_manifest(scripts: &[&str]) -> Value {
    let entries = (1..).zip(scripts).map(|(version, sql)| {
        json!({"database": "main", "version": version, "file": format!("{version}_step.sql"), "sql": sql})
    });
    json!({ "migrations": Value::from_iter(entries) })
}

/// The guest `hostile` takes its manifest from a variable, so a test's migrations need no build.
pub fn build_command(command: &str, url: &str, manifest: &Value) -> Launch {
    (sillo_host(command).arg(guest("hostile")))
        .arg(format!("--database=main={url}"))
        .arg(format!("--env=MANIFEST={manifest}"))
}
