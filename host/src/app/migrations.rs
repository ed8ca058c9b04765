//! The migrations that an app declares, and their part in its startup.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use serde::Serialize;

use super::{App, StartupError};
use crate::{
    capabilities::sql::migrations::{
        Migration, MigrationState, MigrationStatus, Migrator, check_consistency,
    },
    manifest::{Dialect, MigrationEntry},
    quota::Reservation,
    runtime::Failure,
    telemetry::Cause,
};

/// How long `close` waits for a database to cancel an abandoned statement.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a version's startup does about pending migrations.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum MigrationMode {
    /// The startup fails.
    #[default]
    Verify,
    Apply,
    /// Like `Apply`, except that empty files at the end are left pending: a developer has just
    /// created them, and has yet to write their SQL.
    Develop,
}

/// The migrations of a version's manifest, which it holds only until its startup.
pub(super) struct DeclaredMigrations {
    /// Each database's files in order of version, with the dialect to which each is restricted.
    files: BTreeMap<String, Vec<(Option<Dialect>, Migration)>>,
    mode: MigrationMode,
    reservation: Reservation,
}

#[derive(Serialize)]
pub struct MigrationOutline {
    pub database: String,
    pub file: String,
}

impl DeclaredMigrations {
    /// Returns `None` if there are no `entries`. Their SQL is charged to `reservation`.
    pub fn from_entries(
        entries: Vec<MigrationEntry>,
        mode: MigrationMode,
        mut reservation: Reservation,
    ) -> Result<Option<Box<Self>>> {
        if entries.is_empty() {
            return Ok(None);
        }
        reservation.try_resize(entries.iter().map(|entry| entry.sql.len()).sum())?;
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            let migration = Migration::new(entry.version, entry.file, &entry.sql);
            (files.entry(entry.database).or_default()).push((entry.dialect, migration));
        }
        for list in files.values_mut() {
            list.sort_by_key(|(_, migration)| migration.version);
        }
        Ok(Some(Box::new(Self {
            files,
            mode,
            reservation,
        })))
    }
}

/// An app's migrations, and the connections to their databases.
pub struct AppMigrator {
    databases: Vec<DatabaseMigrations>,
    _reservation: Option<Reservation>,
}

struct DatabaseMigrations {
    name: String,
    migrator: Migrator,
    /// The files of the database's dialect, in order of version.
    migrations: Vec<Migration>,
}

impl AppMigrator {
    /// Returns the status of every migration, by database and version.
    pub async fn list_statuses(&self) -> Result<Vec<MigrationStatus>> {
        let mut statuses = Vec::new();
        for database in &self.databases {
            let result = database.migrator.list_statuses(&database.migrations).await;
            statuses.extend(result.context("cannot read the migration history")?);
        }
        Ok(statuses)
    }

    /// Applies the pending migrations of `statuses`, or none if any is edited or out of order.
    pub async fn apply_pending(&self, statuses: &[MigrationStatus]) -> Result<()> {
        check_consistency(statuses)?;
        for status in list_pending(statuses) {
            let database = self.find_database(Some(&status.database))?;
            let migration = &database.migrations[database.find_index(status.version)?];
            (database
                .migrator
                .apply_migration(migration, &database.migrations))
            .await?;
        }
        Ok(())
    }

    /// Records the migrations up to `version` as applied to `database`, or to the only database.
    pub async fn record_baseline(&self, database: Option<&str>, version: i64) -> Result<()> {
        let database = self.find_database(database)?;
        let migrations = &database.migrations[..=database.find_index(version)?];
        Ok(database.migrator.record_baseline(migrations).await?)
    }

    pub async fn close(&self) {
        let close_all = join_all((self.databases.iter()).map(|database| database.migrator.close()));
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, close_all).await;
    }

    fn find_database(&self, name: Option<&str>) -> Result<&DatabaseMigrations> {
        let found = match (name, &self.databases[..]) {
            (_, []) => bail!("the app has no migrations"),
            (None, [only]) => Some(only),
            (_, all) => all.iter().find(|database| Some(&*database.name) == name),
        };
        found.with_context(|| {
            let names = Vec::from_iter(self.databases.iter().map(|database| &*database.name));
            let names = names.join("` or `");
            format!("expected `--baseline DATABASE=VERSION`, where DATABASE is `{names}`")
        })
    }
}

impl DatabaseMigrations {
    fn find_index(&self, version: i64) -> Result<usize> {
        let index = (self.migrations).binary_search_by_key(&version, |migration| migration.version);
        (index.ok()).with_context(|| format!("database `{}` has no migration {version}", self.name))
    }
}

fn list_pending(statuses: &[MigrationStatus]) -> impl Iterator<Item = &MigrationStatus> {
    (statuses.iter()).filter(|status| status.state == MigrationState::Pending)
}

impl App {
    /// Replaces the mode of the version's settings. It has no effect once the startup has begun.
    pub fn set_migration_mode(&self, mode: MigrationMode) {
        if let Some(declared) = &mut *self.migrations.lock() {
            declared.mode = mode;
        }
    }

    pub(super) fn list_migration_outlines(&self) -> Vec<MigrationOutline> {
        let declared = self.migrations.lock();
        let mut outlines = Vec::new();
        for (database, files) in declared.iter().flat_map(|declared| &declared.files) {
            outlines.extend(files.iter().map(|(_, migration)| MigrationOutline {
                database: database.clone(),
                file: migration.file.clone(),
            }));
        }
        outlines
    }

    /// Moves the migrations out of the version. Fails if one of their databases is not granted.
    pub fn take_migrator(&self) -> Result<AppMigrator> {
        let mut app_migrator = AppMigrator {
            databases: Vec::new(),
            _reservation: None,
        };
        let Some(declared) = self.migrations.lock().take() else {
            return Ok(app_migrator);
        };
        for (name, files) in declared.files {
            let database = self.capabilities().databases.get(&name);
            let database = database.context("the app has migrations")?;
            let files = files.into_iter().filter(|(dialect, _)| {
                dialect.is_none_or(|dialect| dialect.name() == database.dialect())
            });
            let mut migrations = Vec::from_iter(files.map(|(_, migration)| migration));
            while declared.mode == MigrationMode::Develop
                && migrations.pop_if(|last| last.is_empty()).is_some()
            {}
            app_migrator.databases.push(DatabaseMigrations {
                name,
                migrator: Migrator::new(&database, self.settings().limits.migration_timeout),
                migrations,
            });
        }
        app_migrator._reservation = Some(declared.reservation);
        Ok(app_migrator)
    }

    /// Applies or verifies the migrations until `interrupt` completes, and logs any failure.
    pub(super) async fn run_startup_migrations(
        &self,
        interrupt: impl Future<Output = Failure>,
    ) -> Result<(), StartupError> {
        let Some(mode) = (self.migrations.lock().as_ref()).map(|declared| declared.mode) else {
            return Ok(());
        };
        let run = async {
            let migrator = self.take_migrator()?;
            let result = tokio::select! {
                result = migrate_at_startup(&migrator, mode) => result,
                failure = interrupt => Err(failure.into()),
            };
            migrator.close().await;
            result
        };
        // The box keeps the startup's future small for an app without migrations.
        Box::pin(run).await.map_err(|error: anyhow::Error| {
            let cause = error.downcast_ref().map(|failure: &Failure| failure.cause);
            let message = self.logger.redact(format_args!("{error:#}"));
            self.logger.error(&message, &[]);
            StartupError(Failure::new(cause.unwrap_or(Cause::Error), message))
        })
    }
}

async fn migrate_at_startup(migrator: &AppMigrator, mode: MigrationMode) -> Result<()> {
    let statuses = migrator.list_statuses().await?;
    let edited = (statuses.iter()).find(|status| status.state == MigrationState::Edited);
    match (mode, edited) {
        (MigrationMode::Verify, _) => ensure_none_pending(&statuses),
        (MigrationMode::Develop, Some(status)) => bail!(
            "migration `{}` was edited after it was applied to database `{}`. To keep the data, \
             undo the edit and put the change in a new migration. To start again, stop `sillo-host \
             dev`, and delete the SQLite file or recreate the PostgreSQL database",
            status.file,
            status.database
        ),
        _ => migrator.apply_pending(&statuses).await,
    }
}

fn ensure_none_pending(statuses: &[MigrationStatus]) -> Result<()> {
    check_consistency(statuses)?;
    match list_pending(statuses).next() {
        Some(first) => bail!(
            "database `{}` has pending migrations, starting with `{}`; apply them with `sillo-host \
             migrate`, or for an app of the admin API with `sillo-host deploy --migrate`",
            first.database,
            first.file
        ),
        None => Ok(()),
    }
}
