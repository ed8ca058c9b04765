//! The Redis and Valkey backend: the client, key prefixes and Lua scripts.

mod client;
mod connection;
mod store;
mod subscription;
mod sweep;
mod url;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use self::connection::RedisConnection;

pub(super) use self::{client::Client, store::RedisStore, subscription::Subscription};
pub use self::{
    client::RedisUnavailable,
    subscription::Listener,
    url::{RedisUrl, RedisUrlError},
};

/// Returns a key prefix that is unique to the list `names`.
pub(super) fn build_key_prefix(names: &[&str]) -> String {
    const SPECIAL: &AsciiSet = &CONTROLS.add(b'%').add(b':').add(b'{').add(b'}');
    let encode = |name: &&str| utf8_percent_encode(name, SPECIAL).to_string();
    // The braces form a hash tag, which keeps the keys on one shard behind a sharding proxy.
    let names = Vec::from_iter(names.iter().map(encode));
    format!("sillo:{{{}}}:", names.join(":"))
}

/// A Lua script that the server runs atomically. Unlike with `redis::Script`, a call does not
/// allocate for each argument.
pub(super) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub fn new(source: &'static str) -> Self {
        let hash = redis::Script::new(source).get_hash().into();
        Self { source, hash }
    }

    /// Builds a command that calls the script with `key`. The caller appends the arguments.
    pub fn build_command(&self, key: &str) -> redis::Cmd {
        let mut command = redis::Cmd::with_capacity(12, 256);
        command.arg("EVALSHA").arg(&self.hash).arg("1").arg(key);
        command
    }
}
