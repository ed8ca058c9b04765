//! A named store in a SQLite file, which other stores, apps and hosts may use too.

mod table;

use std::{ops::Range, path::Path, sync::Arc};

use async_trait::async_trait;
use rusqlite::{
    Connection,
    TransactionBehavior::{self, Deferred, Immediate},
};

use self::table::{Table, TransactionError};
use super::{
    StoreConfig,
    named::{Backend, ReservedValue, Ttl},
};
use crate::{
    capabilities::{
        sql::worker::{Access, BUSY_TIMEOUT, SqliteWorker, temp_files::TempQuota},
        state::{Error, add_to_counter},
    },
    quota::Budget,
    telemetry::log::{Level, LogOrigin},
};

pub(super) struct SqliteStore {
    worker: SqliteWorker,
    path: Box<Path>,
    config: Arc<StoreConfig>,
}

impl SqliteStore {
    pub fn new(path: &Path, config: &StoreConfig) -> Self {
        let descriptors = Budget::for_account(&config.context.accounts.descriptors);
        let temp_quota = TempQuota::new(path, Budget::unlimited(), descriptors);
        Self {
            worker: SqliteWorker::new(path, &config.context, temp_quota, table::create_schema),
            path: path.into(),
            config: Arc::new(config.clone()),
        }
    }

    /// Runs `body` in a transaction, which is durable before this returns.
    async fn run_transaction<T: Send + 'static>(
        &self,
        behavior: TransactionBehavior,
        key: &str,
        body: impl FnOnce(&mut Table<'_>, &str) -> Result<T, TransactionError> + Send + 'static,
    ) -> Result<T, Error> {
        let (config, key) = (Arc::clone(&self.config), key.to_owned());
        let work = move |connection: &mut Connection| {
            let transaction = connection.transaction_with_behavior(behavior)?;
            let result = body(&mut Table::open(&transaction, &config)?, &key)?;
            transaction.commit()?;
            Ok(result)
        };
        let access = match behavior {
            Immediate => Access::Write,
            _ => Access::Read,
        };
        let running = (self.worker).run_with_wait_timeout(BUSY_TIMEOUT, access, work);
        running.await.map_err(|error| match error {
            TransactionError::Store(error) => error,
            TransactionError::NotStarted(exceeded) => {
                let StoreConfig { name, context, .. } = &*self.config;
                exceeded.report(
                    &context.logger,
                    &format!("an operation on the store `{name}`"),
                );
                self.config.build_unavailable_error()
            }
            TransactionError::Sqlite(cause) => {
                let StoreConfig { name, context, .. } = &*self.config;
                let message = format_args!("the store `{name}` is unavailable: {cause}");
                let path = self.path.display();
                context.logger.without_buffer().log_rate_limited(
                    LogOrigin::Host,
                    Level::Error,
                    &message,
                    &[("file", &path)],
                );
                self.config.build_unavailable_error()
            }
        })
    }
}

#[async_trait]
impl Backend for SqliteStore {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let get = |table: &mut Table<'_>, key: &str| {
            Ok(table.get_live_entry(key)?.map(|entry| entry.value))
        };
        self.run_transaction(Deferred, key, get).await
    }

    async fn set(&self, key: &str, value: ReservedValue, ttl: Ttl) -> Result<(), Error> {
        self.run_transaction(Immediate, key, move |table, key| {
            table.put(key, value.bytes(), table.compute_expiry(ttl))
        })
        .await
    }

    async fn delete(&self, key: &str) -> Result<bool, Error> {
        self.run_transaction(Immediate, key, |table, key| table.remove(key))
            .await
    }

    async fn keys(&self, range: Range<Vec<u8>>) -> Result<Vec<String>, Error> {
        self.run_transaction(Deferred, "", |table, _| table.keys(range))
            .await
    }

    async fn increment(&self, key: &str, delta: i64, ttl: Ttl) -> Result<i64, Error> {
        self.run_transaction(Immediate, key, move |table, key| {
            let current = table.get_live_entry(key)?;
            let sum = add_to_counter(current.as_ref().map(|entry| &*entry.value), delta)?;
            let expires_at = current.map_or(table.compute_expiry(ttl), |entry| entry.expires_at);
            table.put(key, sum.to_string().as_bytes(), expires_at)?;
            Ok(sum)
        })
        .await
    }

    async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<ReservedValue>,
        value: Option<ReservedValue>,
        ttl: Ttl,
    ) -> Result<bool, Error> {
        self.run_transaction(Immediate, key, move |table, key| {
            let current = table.get_live_entry(key)?;
            if current.as_ref().map(|entry| &*entry.value)
                != expected.as_ref().map(ReservedValue::bytes)
            {
                return Ok(false);
            }
            let expires_at = current.map_or(table.compute_expiry(ttl), |entry| entry.expires_at);
            match value {
                Some(value) => table.put(key, value.bytes(), expires_at)?,
                None => drop(table.remove(key)?),
            }
            Ok(true)
        })
        .await
    }

    async fn expire(&self, key: &str, ttl: Ttl) -> Result<bool, Error> {
        self.run_transaction(Immediate, key, move |table, key| table.expire(key, ttl))
            .await
    }

    async fn close(&self) {
        self.worker.close().await;
    }
}
