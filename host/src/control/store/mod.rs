//! The tables that hold the API's apps and the audit log, in SQLite or PostgreSQL.
//!
//! Each write first advances one revision counter, and holds its row lock until the commit. So
//! revisions are in commit order, and a reader that has seen one has seen all earlier ones.

mod components;
mod hosts;
mod postgres;
mod query;
mod sqlite;

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};

pub(super) use self::hosts::HostIdentity;
use self::{
    postgres::PostgresBackend,
    query::{Query, Row},
    sqlite::SqliteBackend,
};
use super::{record::AppRecord, types::AuditEntry};
use crate::{
    app::TenantState,
    capabilities::sql::{Location, Value},
};

/// The version of the tables, of the JSON in them, and of the data directory's layout.
const FORMAT: i64 = 1;
/// The number of audit entries that an app keeps for the operator, and again for its tokens.
const MAX_AUDIT_ENTRIES: i64 = 1000;
/// A deleted app's tombstone and audit entries are kept for at least this long.
const DELETED_APP_RETENTION: Duration = Duration::from_hours(90 * 24);
const PAGE_LENGTH: usize = 200;

const SCHEMA: &str = "
    create table if not exists sillo_control (format bigint not null, revision bigint not null);
    insert into sillo_control select 1, 0 where not exists (select 1 from sillo_control);
    create table if not exists sillo_apps (
        name text primary key, revision bigint not null, record text);
    create index if not exists sillo_apps_by_revision on sillo_apps (revision);
    create index if not exists sillo_deleted_apps on sillo_apps (revision) where record is null;
    create table if not exists sillo_app_components (
        app text not null, digest text not null, primary key (app, digest));
    create index if not exists sillo_app_components_by_digest on sillo_app_components (digest);
    create table if not exists sillo_audit (
        revision bigint primary key, app text not null, is_operator bigint not null,
        entry text not null);
    create index if not exists sillo_audit_by_app on sillo_audit (app, is_operator, revision)";
/// Concurrent runs of `create table if not exists` can fail, so hosts take this lock first.
const LOCK_SCHEMA: &str = "select 1 from pg_advisory_xact_lock(hashtext('sillo_control'))";

const ADVANCE_REVISION: &str = "
    update sillo_control set revision = case when revision < $1 then $1 else revision + 1 end
    where format = $2 returning revision";
const WRITE_APP_IF_UNCHANGED: &str = "
    insert into sillo_apps values ($1, (select revision from sillo_control), $2)
    on conflict (name) do update set revision = excluded.revision, record = excluded.record
    where sillo_apps.revision = $3 returning revision";
const CHECK_NO_LATER_CHANGE: &str =
    "select 1 where not exists (select 1 from sillo_apps where revision > $1)";
const COPY_APP: &str = "
    insert into sillo_apps values ($1, $2, $3)
    on conflict (name) do update set revision = excluded.revision, record = excluded.record";
const ADD_REFERENCE: &str = "insert into sillo_app_components values ($1, $2)";
const INSERT_AUDIT_ENTRY: &str =
    "insert into sillo_audit values ((select revision from sillo_control), $1, $2, $3)";
const TRIM_AUDIT_ENTRIES: &str = "
    delete from sillo_audit where app = $1 and is_operator = $2 and revision <= (
        select revision from sillo_audit where app = $1 and is_operator = $2
        order by revision desc limit 1 offset $3)";
const PURGE_DELETED_APPS: [&str; 2] = [
    "delete from sillo_audit
     where app in (select name from sillo_apps where record is null and revision < $1)",
    "delete from sillo_apps where record is null and revision < $1",
];

/// A position in the order of writes. It is at least the time of the write, in microseconds since
/// the Unix epoch, so a store that is restored from a backup never reuses one.
pub(super) type Revision = i64;

#[derive(Clone)]
pub(super) struct StoredRecord {
    pub name: String,
    /// The revision of the last write, or 0 if there has been none.
    pub revision: Revision,
    /// This is `None` if the app does not exist.
    pub record: Option<AppRecord>,
}

impl StoredRecord {
    pub fn new_missing(name: String) -> Self {
        Self {
            name,
            revision: 0,
            record: None,
        }
    }

    fn from_row(mut row: Row) -> Result<Self> {
        let (name, revision) = (row.take_text()?, row.take_integer()?);
        // serde's message could quote a secret.
        let parse = |json: String| {
            let record = serde_json::from_str(&json).ok();
            record.with_context(|| format!("the stored record of app `{name}` is corrupt"))
        };
        let record = row.take_optional_text()?.map(parse).transpose()?;
        Ok(Self {
            name,
            revision,
            record,
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the store has format version {0}, but this sillo-host supports only version {FORMAT}; upgrade sillo-host"
)]
pub(super) struct UnsupportedFormat(i64);

/// Every statement is the same for both databases, except in `components` and `hosts`.
pub(super) struct Store(Backend);

enum Backend {
    Sqlite(SqliteBackend),
    Postgres(PostgresBackend),
}

impl Store {
    /// Blocks on file I/O.
    pub fn open_sqlite(path: &Path) -> Result<Self> {
        Ok(Self(Backend::Sqlite(SqliteBackend::open(path)?)))
    }

    pub fn new_postgres(location: &Location, owner: &TenantState) -> Result<Self> {
        PostgresBackend::new(location, owner).map(|backend| Self(Backend::Postgres(backend)))
    }

    pub async fn close(&self) {
        if let Backend::Postgres(backend) = &self.0 {
            backend.close().await;
        }
    }

    /// Creates the tables if the database has none.
    pub async fn create_schema(&self) -> Result<()> {
        let (find_table, scripts) = match self.0 {
            Backend::Sqlite(_) => (
                "select 1 from sqlite_schema where name = 'sillo_control'",
                vec![SCHEMA],
            ),
            Backend::Postgres(_) => (
                "select 1 where to_regclass('sillo_control') is not null",
                vec![LOCK_SCHEMA, SCHEMA, components::SCHEMA, hosts::SCHEMA],
            ),
        };
        if self.fetch_rows(Query::new(find_table)).await?.is_empty() {
            let scripts = scripts.into_iter().map(Query::new_script);
            self.run_transaction(scripts.collect()).await?;
        }
        Ok(())
    }

    /// Returns the latest revision, or `UnsupportedFormat`.
    pub async fn read_revision(&self) -> Result<Revision> {
        let query = Query::new("select format, revision from sillo_control");
        let row = self.fetch_rows(query).await?.pop();
        let mut row = row.context("the table `sillo_control` is empty")?;
        let format = row.take_integer()?;
        ensure!(format == FORMAT, UnsupportedFormat(format));
        row.take_integer()
    }

    pub async fn read_app(&self, name: &str) -> Result<StoredRecord> {
        let row = self.fetch_rows(build_app_query(name)).await?.pop();
        parse_app_row(name, row)
    }

    pub async fn read_apps(&self, names: &[&str]) -> Result<Vec<StoredRecord>> {
        let queries = names.iter().map(|name| build_app_query(name)).collect();
        let results = self.run_transaction(queries).await?.unwrap_or_default();
        let results = names.iter().zip(results);
        (results.map(|(name, mut rows)| parse_app_row(name, rows.pop()))).collect()
    }

    /// Returns the next page of the apps that changed after `cursor`, and advances `cursor` past
    /// them. Returns `None` after the last page.
    pub async fn read_changes(&self, cursor: &mut Revision) -> Result<Option<Vec<StoredRecord>>> {
        let sql = "select name, revision, record from sillo_apps
                   where revision > $1 order by revision limit $2";
        let query = (Query::new(sql).bind_integer(*cursor)).bind_integer(PAGE_LENGTH as i64);
        let rows = self.fetch_rows(query).await?.into_iter();
        let page: Vec<_> = rows.map(StoredRecord::from_row).collect::<Result<_>>()?;
        let Some(last) = page.last() else {
            return Ok(None);
        };
        *cursor = last.revision;
        Ok(Some(page))
    }

    /// Replaces `old` with `new`, and adds `entry` to the audit log, in one transaction. Returns
    /// `None`, and writes nothing, if the app has changed since `old` was read, or if any app has
    /// changed after `latest_allowed`.
    pub async fn write_app(
        &self,
        old: &StoredRecord,
        new: Option<&AppRecord>,
        entry: &AuditEntry,
        latest_allowed: Option<Revision>,
    ) -> Result<Option<Revision>> {
        let name = &old.name;
        let mut queries = vec![build_revision_query()];
        let check_changes =
            |revision| Query::new_condition(CHECK_NO_LATER_CHANGE).bind_integer(revision);
        queries.extend(latest_allowed.map(check_changes));
        let write = Query::new_condition(WRITE_APP_IF_UNCHANGED).bind_text(name);
        queries.push(write.bind(encode_record(new)?).bind_integer(old.revision));
        let [old_digests, new_digests] = [old.record.as_ref(), new].map(AppRecord::list_digests);
        for digest in new_digests.difference(&old_digests) {
            queries.push(Query::new(ADD_REFERENCE).bind_text(name).bind_text(digest));
        }
        for digest in old_digests.difference(&new_digests) {
            let sql = "delete from sillo_app_components where app = $1 and digest = $2";
            queries.push(Query::new(sql).bind_text(name).bind_text(digest));
            if let Backend::Postgres(_) = self.0 {
                queries.push(components::build_collection_query(digest));
            }
        }
        queries.extend(build_audit_queries(entry)?);
        if new.is_none() {
            let cutoff = get_clock_revision() - DELETED_APP_RETENTION.as_micros() as i64;
            queries.extend(PURGE_DELETED_APPS.map(|sql| Query::new(sql).bind_integer(cutoff)));
        }
        let Some(results) = self.run_transaction(queries).await? else {
            // A newer format also fails the transaction's conditions.
            return self.read_revision().await.map(|_| None);
        };
        let row = results.into_iter().flatten().next();
        row.map(|mut row| row.take_integer()).transpose()
    }

    /// Writes `records` of the control store to this local copy, and marks the copy as having been
    /// complete if `is_complete`. Returns the digests that those apps referred to before.
    pub async fn copy_apps(
        &self,
        records: &[StoredRecord],
        is_complete: bool,
    ) -> Result<Vec<String>> {
        let mut queries = Vec::new();
        for stored in records {
            let (name, record) = (&stored.name, stored.record.as_ref());
            let copy = (Query::new(COPY_APP).bind_text(name)).bind_integer(stored.revision);
            queries.push(match record {
                Some(_) => copy.bind(encode_record(record)?),
                None => Query::new("delete from sillo_apps where name = $1").bind_text(name),
            });
            let sql = "delete from sillo_app_components where app = $1 returning digest";
            queries.push(Query::new(sql).bind_text(name));
            for digest in AppRecord::list_digests(record) {
                queries.push(Query::new(ADD_REFERENCE).bind_text(name).bind_text(digest));
            }
        }
        queries.extend(is_complete.then(|| Query::new("update sillo_control set revision = 1")));
        let results = self.run_transaction(queries).await?.unwrap_or_default();
        let rows = results.into_iter().flatten();
        rows.map(|mut row| row.take_text()).collect()
    }

    /// Returns those of `digests` that are in no app's history.
    pub async fn select_unused(&self, digests: Vec<String>) -> Result<Vec<String>> {
        let sql = "select 1 from sillo_app_components where digest = $1 limit 1";
        let queries = (digests.iter()).map(|digest| Query::new(sql).bind_text(digest));
        let results = self.run_transaction(queries.collect()).await?;
        let results = digests.into_iter().zip(results.unwrap_or_default());
        Ok(Vec::from_iter(results.filter_map(|(digest, rows)| {
            rows.is_empty().then_some(digest)
        })))
    }

    pub async fn add_audit_entry(&self, entry: &AuditEntry) -> Result<()> {
        let mut queries = vec![build_revision_query()];
        queries.extend(build_audit_queries(entry)?);
        self.run_transaction(queries).await.map(drop)
    }

    /// Returns the newest `limit` entries, of `app` or of all apps, with the newest first.
    pub async fn list_audit_entries(
        &self,
        app: Option<&str>,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        let query = match app {
            Some(app) => {
                let sql = "select entry from sillo_audit where app = $1
                           order by revision desc limit $2";
                Query::new(sql).bind_text(app)
            }
            None => Query::new("select entry from sillo_audit order by revision desc limit $1"),
        };
        let query = query.bind_integer(limit.try_into().unwrap_or(i64::MAX));
        let rows = self.fetch_rows(query).await?.into_iter();
        (rows.map(|mut row| Ok(serde_json::from_str(&row.take_text()?)?))).collect()
    }

    async fn fetch_rows(&self, query: Query) -> Result<Vec<Row>> {
        match &self.0 {
            Backend::Sqlite(backend) => {
                let results = backend.run_transaction(vec![query]).await?;
                Ok(results.into_iter().flatten().next().unwrap_or_default())
            }
            Backend::Postgres(backend) => backend.fetch_rows(query).await,
        }
    }

    /// Returns the rows of each query, or `None` if a condition has rolled the transaction back.
    async fn run_transaction(&self, queries: Vec<Query>) -> Result<Option<Vec<Vec<Row>>>> {
        match &self.0 {
            Backend::Sqlite(backend) => backend.run_transaction(queries).await,
            Backend::Postgres(backend) => backend.run_transaction(queries).await,
        }
    }
}

fn get_clock_revision() -> Revision {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros() as Revision
}

/// Returns the query with which each write begins.
fn build_revision_query() -> Query {
    let query = Query::new_condition(ADVANCE_REVISION);
    query
        .bind_integer(get_clock_revision())
        .bind_integer(FORMAT)
}

fn build_app_query(name: &str) -> Query {
    Query::new("select name, revision, record from sillo_apps where name = $1").bind_text(name)
}

fn parse_app_row(name: &str, row: Option<Row>) -> Result<StoredRecord> {
    row.map_or_else(
        || Ok(StoredRecord::new_missing(name.into())),
        StoredRecord::from_row,
    )
}

fn encode_record(record: Option<&AppRecord>) -> Result<Value> {
    let json = record.map(serde_json::to_string).transpose()?;
    Ok(json.map_or(Value::Null, Value::Text))
}

/// An app's tokens can displace only each other's entries, never the operator's or another app's.
fn build_audit_queries(entry: &AuditEntry) -> Result<[Query; 2]> {
    let is_operator = i64::from(entry.actor == "operator");
    let build_query = |sql| {
        Query::new(sql)
            .bind_text(&entry.app)
            .bind_integer(is_operator)
    };
    Ok([
        build_query(INSERT_AUDIT_ENTRY).bind_text(&serde_json::to_string(entry)?),
        build_query(TRIM_AUDIT_ENTRIES).bind_integer(MAX_AUDIT_ENTRIES),
    ])
}
