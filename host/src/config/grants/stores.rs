//! The settings for an app's named stores, and for the servers that coordinate its replicas.

use std::{collections::BTreeMap, path::Path};

use anyhow::bail;

use super::urls::{self, RedactingParser, parse_name};
use crate::{
    capabilities::{
        sql,
        stores::{Grants, Location, RedisUrl, ScheduleDatabase},
    },
    config::{document::Section, values::parse_size},
};

const DEFAULT_QUOTA_BYTES: usize = 256 << 20;

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct StoreOptions {
    /// A store that outlives the process, at sqlite:PATH or redis://HOST; repeatable
    #[arg(long = "store", value_name = "NAME=URL", value_parser = RedactingParser(parse_named_store))]
    stores: Vec<(String, Location)>,
    /// Quota for the keys and values of each named store [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    store_limit: Option<usize>,
    /// Apps with the same namespace share stores, and are replicas [default: the app's name]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    namespace: Option<String>,
    /// How replicas coordinate: a redis:// URL for channels, rate limits and schedules, a
    /// postgres:// URL for schedules, off, or auto for a granted Redis store or else a granted
    /// PostgreSQL database [default: auto]
    #[arg(long, value_name = "URL", value_parser = RedactingParser(|text| parse_replicas(text, Path::new(""))))]
    replicas: Option<Replicas>,
}

#[derive(Clone, PartialEq)]
enum Replicas {
    Auto,
    Off,
    Redis(RedisUrl),
    Postgres(sql::Location),
}

impl StoreOptions {
    pub(super) fn read(app: &mut Section<'_>) -> Self {
        let namespace = app.read_value("namespace", parse_name);
        let directory = app.get_directory();
        Self {
            stores: urls::read_named_urls(app, "stores", Location::parse),
            store_limit: app.read_value("store_limit", parse_size),
            namespace,
            replicas: urls::read_url(app, "replicas", |text| parse_replicas(text, directory)),
        }
    }

    pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
        Self {
            stores: [&defaults.stores[..], &self.stores].concat(),
            store_limit: self.store_limit.or(defaults.store_limit),
            namespace: self.namespace.clone().or(defaults.namespace.clone()),
            replicas: self.replicas.clone().or(defaults.replicas.clone()),
        }
    }

    pub(super) fn resolve_defaults(self, databases: &sql::Grants) -> Grants {
        // If two stores have the same name, the last one applies.
        let stores = BTreeMap::from_iter(self.stores);
        let store_redis_url = stores.values().find_map(Location::as_redis).cloned();
        let is_required = matches!(self.replicas, Some(Replicas::Postgres(_)));
        let (replicas, database_location) = match self.replicas.unwrap_or(Replicas::Auto) {
            Replicas::Auto if store_redis_url.is_some() => (store_redis_url, None),
            Replicas::Auto => (None, find_schedule_database(databases)),
            Replicas::Off => (None, None),
            Replicas::Redis(url) => (Some(url), None),
            Replicas::Postgres(location) => (store_redis_url, Some(location)),
        };
        Grants {
            replicas,
            schedule_database: database_location.map(|location| ScheduleDatabase {
                location,
                is_required,
            }),
            stores,
            namespace: self.namespace,
            quota: self.store_limit.unwrap_or(DEFAULT_QUOTA_BYTES),
        }
    }
}

fn parse_named_store(text: &str) -> Result<(String, Location), String> {
    urls::parse_named_url(text, Location::parse)
}

/// Returns the PostgreSQL database named `main`, or else the first by name.
fn find_schedule_database(databases: &sql::Grants) -> Option<sql::Location> {
    let locations = &databases.locations;
    let mut candidates = locations.get("main").into_iter().chain(locations.values());
    let is_postgres = |location: &&sql::Location| matches!(location, sql::Location::Postgres(_));
    candidates.find(is_postgres).cloned()
}

/// Parses the `replicas` setting. Paths in a URL are relative to `directory`.
fn parse_replicas(text: &str, directory: &Path) -> anyhow::Result<Replicas> {
    let text = text.trim();
    match (text, text.split_once("://")) {
        ("auto", _) => Ok(Replicas::Auto),
        ("off", _) => Ok(Replicas::Off),
        (_, Some(("postgres" | "postgresql", _))) => sql::Location::parse(text, directory)
            .map(Replicas::Postgres)
            .map_err(anyhow::Error::msg),
        (_, Some(_)) => Ok(Replicas::Redis(text.parse()?)),
        _ => bail!(
            "expected `auto`, `off` or a URL such as `redis://HOST` or `postgres://HOST/DATABASE`"
        ),
    }
}
