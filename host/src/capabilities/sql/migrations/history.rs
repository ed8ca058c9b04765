//! The table `sillo_migrations`, which has a row for each applied migration.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Migration, new_rejection, session::Session};
use crate::capabilities::sql::{Result, Value};

/// The version of the table's layout, which each row records. A later format must keep the columns
/// of `SELECT_ROWS`, so that this host can detect it.
const FORMAT: i64 = 1;

const CREATE_TABLE: &str = "create table sillo_migrations (version bigint primary key, \
    file text not null, checksum text not null, applied_at text not null, format integer not null)";
const SELECT_ROWS: &str =
    "select format, version, file, checksum, applied_at from sillo_migrations";
const UPSERT_ROW: &str = "insert into sillo_migrations (version, file, checksum, applied_at, format) \
    values ($1, $2, $3, $4, $5) \
    on conflict (version) do update set file = excluded.file, checksum = excluded.checksum";

#[derive(Clone, Copy, PartialEq)]
pub enum MigrationState {
    Applied,
    Pending,
    /// The file's checksum differs from the recorded one.
    Edited,
    /// The migration is pending, but one with a higher version has been applied.
    OutOfOrder,
    /// The database has the migration and the app does not, as after a rollback.
    Unknown,
}

impl MigrationState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::Pending => "pending",
            Self::Edited => "edited",
            Self::OutOfOrder => "out-of-order",
            Self::Unknown => "unknown",
        }
    }
}

impl Serialize for MigrationState {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The field names are the keys of `migrate --json`.
#[derive(Serialize)]
pub struct MigrationStatus {
    pub database: String,
    pub version: i64,
    pub file: String,
    pub state: MigrationState,
    pub applied_at: Option<String>,
}

struct HistoryRow {
    file: String,
    checksum: String,
    applied_at: String,
}

/// The rows of the table, by version.
#[derive(Default)]
pub(super) struct History(BTreeMap<i64, HistoryRow>);

impl History {
    /// Returns `None` if the table does not exist.
    pub async fn read(session: &mut Session<'_>) -> Result<Option<Self>> {
        if find_table_id(session).await?.is_none() {
            return Ok(None);
        }
        let rows = session.fetch_all(SELECT_ROWS).await?;
        let rows = (rows.iter()).map(|row| parse_row(row, session.get_database_name()));
        Ok(Some(Self(rows.collect::<Result<_>>()?)))
    }

    /// Reads the table, or creates it. `session` must hold the migration lock.
    pub async fn read_or_create(session: &mut Session<'_>) -> Result<Self> {
        let history = Self::read(session).await?;
        if history.is_none() {
            session.run_script(CREATE_TABLE).await?;
        }
        Ok(history.unwrap_or_default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get_state(&self, migration: &Migration) -> MigrationState {
        let latest_version = self.0.keys().next_back();
        match self.0.get(&migration.version) {
            Some(row) if row.checksum == migration.checksum => MigrationState::Applied,
            Some(_) => MigrationState::Edited,
            None if latest_version > Some(&migration.version) => MigrationState::OutOfOrder,
            None => MigrationState::Pending,
        }
    }

    /// Returns the status of each of `migrations` and of each other row, in order of version.
    pub fn list_statuses(&self, database: &str, migrations: &[Migration]) -> Vec<MigrationStatus> {
        let recorded =
            (self.0.iter()).map(|(version, row)| (*version, (&row.file, MigrationState::Unknown)));
        let declared = (migrations.iter()).map(|migration| {
            (
                migration.version,
                (&migration.file, self.get_state(migration)),
            )
        });
        let mut states = BTreeMap::from_iter(recorded);
        states.extend(declared);
        Vec::from_iter(
            states
                .into_iter()
                .map(|(version, (file, state))| MigrationStatus {
                    database: database.into(),
                    version,
                    file: file.clone(),
                    state,
                    applied_at: self.0.get(&version).map(|row| row.applied_at.clone()),
                }),
        )
    }
}

/// Returns the table's id in the database's catalog, or `None` if it does not exist.
pub(super) async fn find_table_id(session: &mut Session<'_>) -> Result<Option<i64>> {
    let sql = match session.is_postgres() {
        true => {
            "select oid::bigint from pg_catalog.pg_class \
             where relname = 'sillo_migrations' and pg_catalog.pg_table_is_visible(oid)"
        }
        false => "select rowid from sqlite_schema where name = 'sillo_migrations'",
    };
    Ok(match session.fetch_first(sql).await?.as_deref() {
        Some([Value::Integer(id)]) => Some(*id),
        _ => None,
    })
}

/// Fails if a migration has dropped or renamed the table, after which every migration would run
/// again. The lookup by `table_id` does not depend on the migration's role or search path.
pub(super) async fn check_table_exists(session: &mut Session<'_>, table_id: i64) -> Result<()> {
    let query = match session.is_postgres() {
        true => "select 1 from pg_catalog.pg_class where relname = 'sillo_migrations' and oid",
        false => "select 1 from sqlite_schema where name = 'sillo_migrations' and rowid",
    };
    let sql = format!("{query} = {table_id}");
    match session.fetch_first(&sql).await? {
        Some(_) => Ok(()),
        None => Err(new_rejection(
            "a migration must not drop or rename the table `sillo_migrations`, which records the \
             migrations that have been applied",
        )),
    }
}

fn parse_row(row: &[Value], database: &str) -> Result<(i64, HistoryRow)> {
    use Value::{Integer, Text};
    match row {
        [
            Integer(FORMAT),
            Integer(version),
            Text(file),
            Text(checksum),
            Text(applied_at),
        ] => {
            let row = HistoryRow {
                file: file.clone(),
                checksum: checksum.clone(),
                applied_at: applied_at.clone(),
            };
            Ok((*version, row))
        }
        [Integer(format), ..] if *format > FORMAT => Err(new_rejection(format_args!(
            "table `sillo_migrations` of database `{database}` has format {format}, and this host \
             reads format {FORMAT}; upgrade sillo-host"
        ))),
        _ => Err(new_rejection(format_args!(
            "table `sillo_migrations` of database `{database}` has a malformed row"
        ))),
    }
}

pub(super) async fn record_migration(
    session: &mut Session<'_>,
    migration: &Migration,
) -> Result<()> {
    let params = vec![
        Value::Integer(migration.version),
        Value::Text(migration.file.clone()),
        Value::Text(migration.checksum.clone()),
        Value::Text(format!("{:.0}", jiff::Timestamp::now())),
        Value::Integer(FORMAT),
    ];
    session.execute(UPSERT_ROW, params).await
}

/// Fails if a migration of `statuses` is edited or out of order.
pub fn check_consistency(statuses: &[MigrationStatus]) -> Result<()> {
    for status in statuses {
        let (database, file, version) = (&status.database, &status.file, status.version);
        let message = match status.state {
            MigrationState::Edited => format!(
                "migration `{file}` was edited after it was applied to database `{database}`; \
                 restore it, and put the change in a new migration. If the schema already matches \
                 the file, accept it with `sillo-host migrate --baseline {database}={version}`"
            ),
            MigrationState::OutOfOrder => {
                let applied = (statuses.iter())
                    .rfind(|other| other.database == *database && other.applied_at.is_some());
                format!(
                    "migration `{file}` is out of order: database `{database}` lacks it, but \
                     already has `{:.255}`; give it a higher number",
                    applied.map_or("", |applied| &applied.file)
                )
            }
            _ => continue,
        };
        return Err(new_rejection(message));
    }
    Ok(())
}
