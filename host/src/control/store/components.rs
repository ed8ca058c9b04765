//! The components in a PostgreSQL store, from which each host of a fleet downloads them.
//!
//! A component is kept while an app's history or an upload's lease refers to it. Both are added,
//! and components are deleted, only under the revision counter's lock.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio::{fs::File, io::AsyncReadExt};
use tokio_util::sync::CancellationToken;

use super::{Query, Revision, Store, build_revision_query};
use crate::capabilities::sql::Value;

/// A component is split into rows of this size, which bounds the memory and time of a statement.
const CHUNK_BYTES: u64 = 1 << 20;

pub(super) const SCHEMA: &str = "
    create table if not exists sillo_component_chunks (
        digest text not null, chunk_index bigint not null, data bytea not null,
        primary key (digest, chunk_index));
    create table if not exists sillo_uploads (
        id text primary key, digest text not null, host_id text not null,
        expires_at timestamptz not null, revision bigint)";

const ADD_LEASE: &str = "insert into sillo_uploads values ($1, $2, $3, now() + interval '1 hour')";
const ADD_CHUNK: &str =
    "insert into sillo_component_chunks values ($1, $2, $3) on conflict do nothing";
const ANNOUNCE_UPLOAD: &str =
    "update sillo_uploads set revision = (select revision from sillo_control) where id = $1";
const DELETE_UNUSED_CHUNKS: &str = "
    delete from sillo_component_chunks where digest = $1
        and not exists (select 1 from sillo_app_components where digest = $1)
        and not exists (select 1 from sillo_uploads where digest = $1)";

pub(super) fn build_collection_query(digest: &str) -> Query {
    Query::new(DELETE_UNUSED_CHUNKS).bind_text(digest)
}

impl Store {
    /// Stores the component at `path` under the lease `lease_id`, and announces it to the hosts
    /// other than `host_id`. `cancelled` stops it between chunks, so that none is added after it returns.
    pub async fn upload_component(
        &self,
        lease_id: &str,
        host_id: &str,
        digest: &str,
        path: &Path,
        cancelled: &CancellationToken,
    ) -> Result<()> {
        let add_lease = Query::new(ADD_LEASE).bind_text(lease_id);
        let sql = "select count(*) from sillo_component_chunks where digest = $1";
        let queries = vec![
            build_revision_query(),
            add_lease.bind_text(digest).bind_text(host_id),
            Query::new(sql).bind_text(digest),
        ];
        let results = self.run_transaction(queries).await?;
        let row = results.into_iter().flatten().flatten().last();
        let stored_count = row
            .context("the store's format has changed")?
            .take_integer()?;
        let mut file = File::open(path).await?;
        let chunk_count = file.metadata().await?.len().div_ceil(CHUNK_BYTES) as i64;
        if stored_count < chunk_count {
            for index in 0..chunk_count {
                ensure!(!cancelled.is_cancelled(), "the upload was cancelled");
                let mut chunk = Vec::new();
                (&mut file)
                    .take(CHUNK_BYTES)
                    .read_to_end(&mut chunk)
                    .await?;
                let query = Query::new(ADD_CHUNK).bind_text(digest).bind_integer(index);
                self.fetch_rows(query.bind(Value::Bytes(chunk))).await?;
            }
        }
        let announce = Query::new(ANNOUNCE_UPLOAD).bind_text(lease_id);
        let queries = vec![build_revision_query(), announce];
        self.run_transaction(queries).await.map(drop)
    }

    /// Ends a lease, and deletes its component unless something else refers to it.
    pub async fn release_upload(&self, lease_id: &str, digest: &str) -> Result<()> {
        let queries = vec![
            build_revision_query(),
            Query::new("delete from sillo_uploads where id = $1").bind_text(lease_id),
            build_collection_query(digest),
        ];
        self.run_transaction(queries).await.map(drop)
    }

    /// Ends the leases that a host has failed to end, because of a crash or an outage.
    pub async fn release_expired_uploads(&self) -> Result<()> {
        let sql = "select id, digest from sillo_uploads where expires_at < now()";
        for mut row in self.fetch_rows(Query::new(sql)).await? {
            let (lease_id, digest) = (row.take_text()?, row.take_text()?);
            self.release_upload(&lease_id, &digest).await?;
        }
        Ok(())
    }

    /// Returns the digests that hosts other than `host_id` have announced after `revision`, and
    /// are still deploying.
    pub async fn list_uploads(&self, host_id: &str, revision: Revision) -> Result<Vec<String>> {
        let sql = "select distinct digest from sillo_uploads where host_id <> $1 and revision > $2";
        let query = Query::new(sql).bind_text(host_id).bind_integer(revision);
        let rows = self.fetch_rows(query).await?.into_iter();
        rows.map(|mut row| row.take_text()).collect()
    }

    /// Returns `None` if `index` is past the component's last chunk.
    pub async fn read_chunk(&self, digest: &str, index: i64) -> Result<Option<Vec<u8>>> {
        let sql = "select data from sillo_component_chunks where digest = $1 and chunk_index = $2";
        let query = Query::new(sql).bind_text(digest).bind_integer(index);
        let row = self.fetch_rows(query).await?.pop();
        row.map(|mut row| row.take_bytes()).transpose()
    }
}
