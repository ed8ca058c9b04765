//! Schema migrations: compares an app's SQL files with a database's history, and applies them.

mod history;
mod lock;
mod migrator;
mod rebuild;
mod script;
mod session;

use sha2::{Digest, Sha256};

pub use self::{
    history::{MigrationState, MigrationStatus, check_consistency},
    migrator::Migrator,
};
use super::{Error, ErrorKind};

pub struct Migration {
    pub version: i64,
    pub file: String,
    sql: String,
    /// The SHA-256 of `sql`, in hexadecimal.
    checksum: String,
}

impl Migration {
    /// Normalizes `sql`, so that a byte-order mark, the line endings and the whitespace at its end
    /// change neither its effect nor its checksum.
    pub fn new(version: i64, file: String, sql: &str) -> Self {
        let sql = sql.trim_start_matches('\u{feff}').trim_ascii_end();
        let sql = sql.replace("\r\n", "\n").replace('\r', "\n");
        Self {
            version,
            file,
            checksum: hex::encode(Sha256::digest(&sql)),
            sql,
        }
    }

    /// Returns whether the file has only comments and whitespace.
    pub fn is_empty(&self) -> bool {
        script::split_statements(&self.sql, false).next().is_none()
    }
}

fn new_rejection(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Rejected, message)
}
