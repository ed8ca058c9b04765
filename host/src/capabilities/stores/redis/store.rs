//! A named store on Redis. `store.lua` describes the layout, and runs every operation but `get`.

use std::{ops::Range, sync::LazyLock};

use async_trait::async_trait;
use redis::{Cmd, FromRedisValue, Value};

use super::{Client, RedisUrl, Script, build_key_prefix, sweep::SweepThrottle};
use crate::capabilities::{
    state::{ENTRY_OVERHEAD_BYTES, Error, KEYS_PER_PAGE},
    stores::{
        FORMAT, StoreConfig,
        named::{Backend, ReservedValue, Ttl, build_key_range},
    },
};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let constants = format!(
        "local FORMAT, OVERHEAD, PAGE = '{FORMAT}', {ENTRY_OVERHEAD_BYTES}, {KEYS_PER_PAGE}"
    );
    Script::new([&constants, include_str!("store.lua")].join("\n").leak())
});

pub struct RedisStore {
    client: Client,
    prefix: String,
    config: StoreConfig,
    sweep_throttle: SweepThrottle,
}

impl RedisStore {
    pub(in crate::capabilities::stores) fn new(url: &RedisUrl, config: &StoreConfig) -> Self {
        let purpose = format!("the store `{}`", config.name);
        Self {
            client: Client::new(url, purpose, &config.context),
            prefix: build_key_prefix(&[&config.namespace, &config.name]),
            config: config.clone(),
            sweep_throttle: SweepThrottle::default(),
        }
    }

    fn build_command(&self, operation: &str, key: impl AsRef<[u8]>, ttl: Ttl) -> Cmd {
        let mut command = SCRIPT.build_command(&self.prefix);
        command.arg(operation).arg(key.as_ref());
        command.arg(ttl.unwrap_or(-1)).arg(self.config.quota);
        command
    }

    async fn run_script<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        let build_error = || self.config.build_unavailable_error();
        let reply = self.client.execute(command, Some(&SCRIPT)).await;
        match reply.map_err(|_| build_error())? {
            Value::SimpleString(refusal) => Err(match refusal.strip_prefix("format ") {
                Some(format) => self.config.build_format_error(format),
                None if refusal == "full" => Error::Full {
                    quota: self.config.quota,
                },
                None => Error::NotACounter,
            }),
            value => T::from_redis_value(value).map_err(|_| build_error()),
        }
    }

    /// Runs a command that the quota can refuse. Evicted keys count against the quota until they
    /// are found, so a refused command, which has changed no value, is repeated after a sweep.
    async fn run_write<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        match self.run_script(command).await {
            Err(Error::Full { .. }) => {}
            result => return result,
        }
        Box::pin(self.sweep_throttle.run_sweep(self.sweep_evicted_keys())).await?;
        self.run_script(command).await
    }

    /// Releases the quota of every key whose value was evicted. Each command scans one page.
    async fn sweep_evicted_keys(&self) -> Result<(), Error> {
        let Range { mut start, end } = build_key_range("", None);
        loop {
            let mut command = self.build_command("sweep", &start, None);
            match self
                .run_script::<Option<Vec<u8>>>(command.arg(&end))
                .await?
            {
                Some(last_key) => start = [last_key, vec![0]].concat(),
                None => return Ok(()),
            }
        }
    }
}

#[async_trait]
impl Backend for RedisStore {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let mut command = redis::cmd("MGET");
        command.arg([&self.prefix, "format"].concat());
        command.arg([&self.prefix, "value:", key].concat());
        let reply = self
            .client
            .execute::<(Option<String>, _)>(&command, None)
            .await;
        match reply.map_err(|_| self.config.build_unavailable_error())? {
            (Some(format), _) if format.parse() != Ok(FORMAT) => {
                Err(self.config.build_format_error(format))
            }
            (_, value) => Ok(value),
        }
    }

    async fn set(&self, key: &str, value: ReservedValue, ttl: Ttl) -> Result<(), Error> {
        self.run_write(self.build_command("set", key, ttl).arg(value.bytes()))
            .await
    }

    async fn delete(&self, key: &str) -> Result<bool, Error> {
        self.run_script(&self.build_command("delete", key, None))
            .await
    }

    async fn keys(&self, Range { mut start, end }: Range<Vec<u8>>) -> Result<Vec<String>, Error> {
        let mut page = Vec::new();
        // To bound its run time, each call scans one page of the index, even if many keys expired.
        while page.len() < KEYS_PER_PAGE {
            let mut command = self.build_command("keys", &start, None);
            let (keys, last_key): (Vec<String>, Option<Vec<u8>>) =
                self.run_script(command.arg(&end)).await?;
            page.extend(keys);
            let Some(last_key) = last_key else { break };
            start = [last_key, vec![0]].concat();
        }
        page.truncate(KEYS_PER_PAGE);
        Ok(page)
    }

    async fn increment(&self, key: &str, delta: i64, ttl: Ttl) -> Result<i64, Error> {
        self.run_write(self.build_command("increment", key, ttl).arg(delta))
            .await
    }

    async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<ReservedValue>,
        value: Option<ReservedValue>,
        ttl: Ttl,
    ) -> Result<bool, Error> {
        let mut command = self.build_command("swap", key, ttl);
        for operand in [&expected, &value] {
            let bytes = operand.as_ref().map_or(&[][..], ReservedValue::bytes);
            command.arg(operand.is_some()).arg(bytes);
        }
        self.run_write(&command).await
    }

    async fn expire(&self, key: &str, ttl: Ttl) -> Result<bool, Error> {
        self.run_script(&self.build_command("expire", key, ttl))
            .await
    }

    async fn close(&self) {
        self.client.close();
    }
}
