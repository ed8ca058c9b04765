//! The migration files that a manifest declares.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::MAX_NAME_BYTES;

pub const MAX_MIGRATION_FILES: usize = 4096;

/// A migration file. Each version needs one file without a `dialect`, or one for each dialect.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct MigrationEntry {
    /// The name under which the database is granted.
    #[cfg_attr(test, schemars(length(max = MAX_NAME_BYTES)))]
    pub database: String,
    /// The migration's number. A database's migrations are applied in ascending order.
    pub version: i64,
    /// The file's name, for messages and the history table.
    #[cfg_attr(test, schemars(length(max = MAX_NAME_BYTES)))]
    pub file: String,
    /// The only dialect to which the file applies.
    #[cfg_attr(test, schemars(with = "Option<String>", extend("enum" = ["sqlite", "postgres", null])))]
    pub dialect: Option<Dialect>,
    /// The file's content.
    pub sql: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
        }
    }
}

/// Checks that each version of each database has exactly one file for each dialect.
pub(super) fn check_migrations(entries: &[MigrationEntry]) -> Result<()> {
    let mut files_by_version = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        ensure!(
            entry.database.len().max(entry.file.len()) <= MAX_NAME_BYTES,
            "a migration's database or file name exceeds the limit of {MAX_NAME_BYTES} bytes"
        );
        let key = (&entry.database, entry.version);
        files_by_version.entry(key).or_default().push(entry);
    }
    for ((database, version), files) in files_by_version {
        for dialect in [Dialect::Sqlite, Dialect::Postgres] {
            let mut files =
                (files.iter()).filter(|file| file.dialect.unwrap_or(dialect) == dialect);
            match (files.next(), files.next()) {
                (Some(_), None) => {}
                (Some(first), Some(second)) => bail!(
                    "migrations `{}` and `{}` of database `{database}` have the same number",
                    first.file,
                    second.file
                ),
                (None, _) => bail!(
                    "migration {version} of database `{database}` has no file for {}",
                    dialect.name()
                ),
            }
        }
    }
    Ok(())
}
