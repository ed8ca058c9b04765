//! Durable jobs, mail, buckets, migrations and backups.

/// Defines, for each named `fn(&QueueDatabase)`, a test on SQLite and a test on PostgreSQL.
macro_rules! test_each_database {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn on_sqlite() {
                super::$name(&super::QueueDatabase::new_sqlite());
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn on_postgres() {
                super::$name(&super::QueueDatabase::new_postgres());
            }
        }
    )+};
}

mod backups;
mod buckets;
mod invoices;
mod jobs;
mod jobs_command;
mod mail;
mod migrations;
mod queue;

use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::servers::Postgres;

/// The database of a queue, which a test can also query itself.
enum QueueDatabase {
    Sqlite(TempDir),
    Postgres(Postgres),
}

impl QueueDatabase {
    fn new_sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    fn new_postgres() -> Self {
        Self::Postgres(Postgres::start())
    }

    fn get_url(&self) -> String {
        match self {
            Self::Sqlite(directory) => format!("sqlite:{}", get_sqlite_path(directory).display()),
            Self::Postgres(server) => server.url(),
        }
    }
}

fn get_sqlite_path(directory: &TempDir) -> PathBuf {
    directory.path().join("queue.db")
}
