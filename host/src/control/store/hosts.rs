//! The hosts in a PostgreSQL store, and the state that each reports for each app.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use anyhow::Result;

use super::{Query, Store};
use crate::control::types::{FleetEntry, HostAppState, HostInfo};

pub(super) const SCHEMA: &str = "
    create table if not exists sillo_hosts (
        id text primary key, name text not null,
        started_at text not null, last_seen_at timestamptz not null);
    create table if not exists sillo_host_apps (
        host_id text not null references sillo_hosts on delete cascade,
        app text not null, state text not null, primary key (host_id, app))";

/// A host is listed until this many seconds after its last heartbeat.
const LIVENESS_SECONDS: i64 = 10;

const LIST_HOSTS: &str = "
    select id, name, started_at, extract(epoch from last_seen_at)::bigint,
        (select json_object_agg(app, state::json)::text from sillo_host_apps where host_id = id)
    from sillo_hosts where last_seen_at > now() - make_interval(secs => $1) order by name, id";
const LIST_APP_STATES: &str = "
    select name, (select state from sillo_host_apps where host_id = id and app = $2)
    from sillo_hosts where last_seen_at > now() - make_interval(secs => $1) order by name, id";
const WRITE_APP_STATES: &str = "
    with states as (select key, value from json_each_text($2::text::json)),
    deleted as (
        delete from sillo_host_apps
        where host_id = $1 and app in (select key from states where value is null))
    insert into sillo_host_apps select $1, key, value from states where value is not null
    on conflict (host_id, app) do update set state = excluded.state";

pub(in crate::control) struct HostIdentity {
    pub id: String,
    pub name: String,
    pub started_at: String,
}

impl Store {
    /// Records a heartbeat. Returns whether the host was new, and so has reported no app.
    pub async fn record_heartbeat(&self, host: &HostIdentity) -> Result<bool> {
        let sql = "update sillo_hosts set last_seen_at = now() where id = $1 returning id";
        let rows = self.fetch_rows(Query::new(sql).bind_text(&host.id)).await?;
        if rows.is_empty() {
            let query = Query::new("insert into sillo_hosts values ($1, $2, $3, now())");
            let query = query.bind_text(&host.id).bind_text(&host.name);
            self.fetch_rows(query.bind_text(&host.started_at)).await?;
        }
        Ok(rows.is_empty())
    }

    /// Stores the state of each app in `states` on the host `host_id`. `None` removes it.
    pub async fn write_app_states(
        &self,
        host_id: &str,
        states: BTreeMap<String, Option<HostAppState>>,
    ) -> Result<()> {
        // Each state is sent as a string, which PostgreSQL does not decode further: it cannot decode
        // the `\u0000` that a guest's error may contain.
        let mut encoded_states = BTreeMap::new();
        for (name, state) in states {
            encoded_states.insert(name, state.as_ref().map(serde_json::to_string).transpose()?);
        }
        let query = Query::new(WRITE_APP_STATES).bind_text(host_id);
        let query = query.bind_text(&serde_json::to_string(&encoded_states)?);
        self.fetch_rows(query).await.map(drop)
    }

    pub async fn remove_host(&self, host_id: &str) -> Result<()> {
        let query = Query::new("delete from sillo_hosts where id = $1").bind_text(host_id);
        self.fetch_rows(query).await.map(drop)
    }

    /// Removes the entries that killed processes have left under the name of `host`. A live host with
    /// that name adds its entry again at its next heartbeat.
    pub async fn remove_previous_entries(&self, host: &HostIdentity) -> Result<()> {
        let query = Query::new("delete from sillo_hosts where name = $1").bind_text(&host.name);
        self.fetch_rows(query).await.map(drop)
    }

    pub async fn remove_departed_hosts(&self) -> Result<()> {
        let sql = "delete from sillo_hosts where last_seen_at < now() - interval '5 minutes'";
        self.fetch_rows(Query::new(sql)).await.map(drop)
    }

    pub async fn list_hosts(&self) -> Result<Vec<HostInfo>> {
        let query = Query::new(LIST_HOSTS).bind_integer(LIVENESS_SECONDS);
        let hosts = self.fetch_rows(query).await?.into_iter().map(|mut row| {
            let (id, name, started_at) = (row.take_text()?, row.take_text()?, row.take_text()?);
            let seconds = Duration::from_secs(row.take_integer()?.try_into()?);
            let last_seen_at = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + seconds);
            Ok(HostInfo {
                id,
                name,
                started_at,
                last_seen_at: last_seen_at.to_string(),
                apps: parse_or_default(row.take_optional_text()?)?,
            })
        });
        hosts.collect()
    }

    pub async fn list_app_states(&self, app: &str) -> Result<Vec<FleetEntry>> {
        let query = (Query::new(LIST_APP_STATES).bind_integer(LIVENESS_SECONDS)).bind_text(app);
        let entries = self.fetch_rows(query).await?.into_iter().map(|mut row| {
            Ok(FleetEntry {
                host: row.take_text()?,
                state: parse_or_default(row.take_optional_text()?)?,
            })
        });
        entries.collect()
    }
}

fn parse_or_default<T: serde::de::DeserializeOwned + Default>(json: Option<String>) -> Result<T> {
    Ok(json.map_or_else(|| Ok(T::default()), |json| serde_json::from_str(&json))?)
}
